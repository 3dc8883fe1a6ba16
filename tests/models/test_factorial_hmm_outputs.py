"""The factorial HMM's Poisson and categorical outputs, and its kinds of covariance."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone

import pgm_ext
from pgm_ext.errors import ImpossibleEvidenceError, TooLargeError
from pgm_ext.inference import (
    AutoInference,
    BeamSearch,
    ExactInference,
    Gibbs,
    LoopyBeliefPropagation,
    MeanField,
    StructuredMeanField,
)
from pgm_ext.inference.chains.beam import PrunedBeam
from pgm_ext.learning import ExpectationMaximization
from pgm_ext.models import FactorialHMM
from pgm_ext.networks.evidence import Evidence
from tests.oracles.chain_outputs import Paths
from tests.planted_chains import planted_chains, small_case

DISCRETE = ["poisson", "categorical"]
STICKY = [[0.9, 0.1], [0.1, 0.9]]
HALVES = [[0.5, 0.5]] * 2

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def assert_statistics(result, oracle, tolerance=1e-9):
    np.testing.assert_allclose(result.statistics.marginals, oracle.marginals, atol=tolerance)
    np.testing.assert_allclose(
        result.statistics.responses, oracle.responses(), tolerance, tolerance
    )


@pytest.mark.kernel
@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    st.sampled_from(DISCRETE),
    st.lists(st.integers(1, 3), min_size=1, max_size=2),
    st.integers(0, 999),
)
def test_exact_inference_and_a_beam_that_drops_nothing_agree_with_enumeration(output, sizes, seed):
    model, y = small_case(output, sizes, seed)
    network, oracle = model.given(y), Paths(model.parameters_, y)
    nothing = Evidence.parse(network.domain)
    for solver in (
        ExactInference(network).solver,
        PrunedBeam(network, BeamSearch(network, width=64)),
    ):
        result = solver.expect(nothing)
        assert result.log_partition == pytest.approx(oracle.log_partition, abs=1e-9)
        assert_statistics(result, oracle)
        np.testing.assert_array_equal(solver.decode(nothing), oracle.best_path.ravel())


@pytest.mark.kernel
@pytest.mark.parametrize("output", DISCRETE)
def test_gibbs_sampling_agrees_with_enumeration(output):
    model, y = small_case(output, [2, 2, 2], 1)
    result = Gibbs(model.given(y), n_samples=1500, seed=0).expect()
    assert_statistics(result, Paths(model.parameters_, y), 0.06)


@pytest.mark.parametrize("output", DISCRETE)
@pytest.mark.parametrize("engine", [AutoInference, ExactInference])
def test_a_chain_can_be_observed(output, engine):
    model, y = small_case(output, [2, 3], 2)
    path = Paths(model.parameters_, y).best_path[:, 0].tolist()
    oracle = Paths(model.parameters_, y, {(0, t): k for t, k in enumerate(path)})
    result = engine(model.given(y)).expect({("chain_0", t): k for t, k in enumerate(path)})
    assert result.log_partition == pytest.approx(oracle.log_partition)
    assert_statistics(result, oracle)


@pytest.mark.parametrize("output", DISCRETE)
def test_an_engine_of_factor_tables_is_exact_on_one_chain(output):
    model, y = small_case(output, [3], 3)
    result = LoopyBeliefPropagation(model.given(y), tol=1e-12).expect()
    oracle = Paths(model.parameters_, y)
    assert result.log_partition == pytest.approx(oracle.log_partition)
    assert_statistics(result, oracle, 1e-6)


@pytest.mark.parametrize("output", DISCRETE)
def test_a_narrow_beam_gives_a_close_lower_bound(output):
    model = planted_chains(output, [2] * 8, 10, seed=0, stay=0.98)
    y = model.sample(200, seed=0).observations
    assert 0 <= model.score(y) - model.score(y, engine=partial(BeamSearch, width=64)) < 5


@pytest.mark.parametrize("output", DISCRETE)
@pytest.mark.parametrize("engine", [MeanField, StructuredMeanField])
def test_mean_field_names_the_output_that_it_lacks_a_bound_for(output, engine):
    model, y = small_case(output, [2, 2], 0)
    with pytest.raises(ValueError, match=f"has a {output} output"):
        model.score(y, engine=engine)


@pytest.mark.parametrize("engine", [ExactInference, partial(BeamSearch, width=2), Gibbs])
def test_a_rate_of_zero_rules_out_a_count(engine):
    rates = [[[0, 0, 0], [3, 0, 0]], [[0, 0, 0], [0, 3, 0]]]
    model = FactorialHMM.from_parameters(HALVES, [STICKY] * 2, rates, output="poisson")
    on = model.predict_proba(np.array([[0, 0, 0], [2, 1, 0]]), engine=engine)[1, :, 1]
    np.testing.assert_allclose(on, 1)
    with pytest.raises(ImpossibleEvidenceError):
        model.predict_proba(np.array([[0, 0, 1]]), engine=engine)
    assert model.score(np.array([[0, 0, 1]])) == -np.inf


def test_the_beam_finds_the_few_joint_states_that_zero_rates_allow():
    # Each chain has an output of its own, so the likelihood is a product over single chains.
    rates = [[0 * row, 4 * row] for row in np.eye(24)]
    model = FactorialHMM.from_parameters([[0.5, 0.5]] * 24, [STICKY] * 24, rates, output="poisson")
    single = FactorialHMM.from_parameters([[0.5, 0.5]], [STICKY], [[0, 4]], output="poisson")
    y = model.sample(30, seed=0).observations
    assert 0 <= single.score(list(y.T)) - model.score(y, engine=BeamSearch) < 0.2 * len(y)


def test_a_beam_that_loses_every_path_does_not_call_the_counts_impossible():
    model = FactorialHMM.from_parameters([[0.5, 0.5]], [np.eye(2)], [[0, 1]], output="poisson")
    with pytest.raises(ValueError, match="larger width"):
        model.score([0, 1], engine=partial(BeamSearch, width=1))


@pytest.mark.parametrize("output", DISCRETE)
@pytest.mark.parametrize("y", [[[0, 0]], [[0, 1]] * 30, [[0, np.nan], [np.nan, 2], [0, 0]]])
def test_degenerate_data_give_a_model_that_allows_new_values(output, y):
    options = {"n_categories": 3} if output == "categorical" else {}
    model = FactorialHMM([2, 3], output=output, **options).fit(np.array(y))
    assert model.score(np.array(y)) > -2 * len(y)
    assert np.isfinite(model.score([[2, 2]]))


def test_one_count_is_split_by_the_chains_rates():
    model = FactorialHMM.from_parameters(
        HALVES, [STICKY] * 2, [[0, 100], [0, 1000]], output="poisson"
    )
    np.testing.assert_allclose(model.disaggregate([0, 90, 1000])["chain_1"], [0, 0, 1000])


@pytest.mark.parametrize("output", DISCRETE)
@pytest.mark.parametrize("cell", [-1, 2.5, 1e17])
def test_a_cell_that_is_no_count_is_named(output, cell):
    model = planted_chains(output, [2], 2, seed=0)
    frame = pd.DataFrame({"a": [0, 1, 1], "b": [1, 0, cell]})
    for call in model.score, model.filter, FactorialHMM([2], output=output).fit:
        with pytest.raises(ValueError, match="in row 2, column 'b'"):
            call(frame)


def test_categories_that_the_data_lack_can_be_declared():
    y = np.arange(40) // 10 % 2
    with pytest.raises(ValueError, match=r"has 2 in row 0.*from 0 to 1"):
        FactorialHMM([2], output="categorical").fit(y).score([2])
    assert -40 < FactorialHMM([2], output="categorical", n_categories=3).fit(y).score([2]) < -5
    with pytest.raises(TooLargeError, match="categories"):
        FactorialHMM([2], output="categorical").fit(y * 999_000)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"means": [[0, -1], [0, 1]], "output": "poisson"}, r"means\[0\] must be non-negative"),
        ({"means": [[0, 1], [0, 1]], "output": "categorical"}, "must hold logits"),
        ({"means": [[0, 1], [0, 1]], "output": "poisson", "covariance": 1}, "takes no covariance"),
        ({"means": [[0, 1], [0, 1]]}, "needs a covariance"),
        ({"means": [[0, 1], [0, 1]], "output": "binomial"}, "output must be one of"),
        ({"means": np.ones((2, 2, 2)), "covariance": 1}, "covariance sets the number of outputs"),
        (
            {"means": np.ones((2, 2, 2)), "covariance": STICKY, "covariance_type": "diag"},
            "must be diagonal",
        ),
        (
            {"means": np.ones((2, 2)), "output": "poisson", "covariance_type": "diag"},
            "is for a gaussian",
        ),
        (
            {"means": np.ones((2, 2, 4)), "output": "categorical", "n_categories": 3},
            "n_categories is 3",
        ),
    ],
)
def test_parameters_must_suit_the_output(options, message):
    with pytest.raises(ValueError, match=message):
        FactorialHMM.from_parameters(HALVES, [STICKY] * 2, **options)


@pytest.mark.parametrize("output", DISCRETE)
def test_samples_have_the_model_s_means(output):
    model = planted_chains(output, [1, 1], 2, seed=0)
    y = model.sample(20_000, seed=0).observations
    found = y.mean(axis=0) if output == "poisson" else np.eye(4)[y.astype(int)].mean(axis=0).ravel()
    np.testing.assert_allclose(found, Paths(model.parameters_, y[:1]).means[0], 0.02, 0.01)


@pytest.mark.parametrize(
    "options",
    [
        {"output": "poisson"},
        {"output": "categorical"},
        {"covariance_type": "diag"},
        {"covariance_type": "spherical"},
    ],
)
def test_em_is_monotone_with_missing_cells_and_the_fit_can_be_saved(options, tmp_path):
    truth = planted_chains(options.get("output", "gaussian"), [2, 3], 3, seed=1)
    y = truth.sample(300, seed=1).observations
    y[np.random.default_rng(0).random(y.shape) < 0.2] = np.nan
    parts = [y[:100], y[100:]]
    model = FactorialHMM([2, 3], init="random", **options)
    model.fit(parts, ExpectationMaximization(max_iter=25))
    assert np.diff(model.trace_).min() > -1e-8
    assert model.score(parts) == pytest.approx(model.trace_[-1])
    pgm_ext.save(model, tmp_path / "model.npz")
    loaded = pgm_ext.load(tmp_path / "model.npz")
    assert loaded.get_params() == clone(model).get_params()
    assert loaded.score(y) == model.score(y)
    loaded.fit(parts, ExpectationMaximization(max_iter=2), warm_start=True)
    assert loaded.trace_[-1] > model.trace_[-1]


def test_assigned_parameters_must_suit_the_options():
    for output, options, message in [
        ("poisson", {}, "a gaussian output"),
        ("gaussian", {"covariance_type": "diag"}, "diagonal"),
        ("categorical", {"output": "categorical", "n_categories": 3}, "n_categories"),
    ]:
        with pytest.raises(ValueError, match=message):
            FactorialHMM([2], **options).parameters_ = small_case(output, [2], 0)[0].parameters_


def test_one_state_has_the_sample_s_variances():
    y = np.random.default_rng(0).normal(size=(200, 3)) @ [[1, 1, 0], [0, 2, 1], [0, 0, 3]]
    for kind, variances in ("diag", y.var(axis=0)), ("spherical", y.var(axis=0).mean()):
        model = FactorialHMM([1], covariance_type=kind).fit(y)
        np.testing.assert_allclose(model.parameters_.covariance, variances * np.eye(3))
        means = model.parameters_.means
        twin = FactorialHMM.from_parameters([[1]], [[[1]]], means, variances, covariance_type=kind)
        assert twin.bic(y) == pytest.approx(model.bic(y))


@pytest.mark.parametrize("output", DISCRETE)
def test_planted_chains_are_recovered(output):
    truth = planted_chains(output, [2, 2, 2], 6, seed=5)
    train, test = (truth.sample(1500, seed=seed).observations for seed in (0, 1))
    model = FactorialHMM([2, 2, 2], output=output).fit(train, ExpectationMaximization())
    assert truth.score(test) - model.score(test) < 0.05 * len(test)


@pytest.mark.parametrize("output", DISCRETE)
@pytest.mark.parametrize("engine", [partial(BeamSearch, width=3), partial(Gibbs, n_samples=5)])
def test_approximate_e_steps_learn(output, engine):
    truth = planted_chains(output, [2, 2], 6, seed=0)
    y = truth.sample(400, seed=0).observations
    estimator = ExpectationMaximization(engine=engine, max_iter=30, n_init=2)
    model = FactorialHMM([2, 2], output=output, init="random").fit(y, estimator)
    assert truth.score(y) - model.score(y) < 0.05 * len(y)


def test_a_random_start_does_not_depend_on_the_engine():
    # On one chain structured mean field is exact, so equal starts give equal traces.
    y = planted_chains("gaussian", [3], 2, seed=0).sample(200, seed=0).observations
    first, second, other = (
        FactorialHMM([3], init="random", seed=seed)
        .fit(y, ExpectationMaximization(engine=engine, max_iter=3))
        .trace_
        for engine, seed in [(ExactInference, 0), (StructuredMeanField, 0), (ExactInference, 1)]
    )
    np.testing.assert_allclose(first, second)
    assert abs(first[0] - other[0]) > 1


@pytest.mark.parametrize(
    ("output", "n_free"), [("gaussian", 22), ("poisson", 19), ("categorical", 35)]
)
def test_bic_counts_the_free_parameters_and_the_observed_steps(output, n_free):
    # Starts and transitions have 3 + 8. There are 4 levels, of 2 means or 6 free logits.
    model = planted_chains(output, [2, 3], 2, seed=0)
    y = model.sample(11, seed=0).observations
    y[4] = np.nan
    assert model.bic(y) == pytest.approx(n_free * np.log(10) - 2 * model.score(y))
