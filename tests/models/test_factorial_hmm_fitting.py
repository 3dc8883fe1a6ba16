"""Fitting a factorial HMM by EM."""

from functools import partial, reduce

import numpy as np
import pandas as pd
import pytest
from hmmlearn.hmm import GaussianHMM
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from pgm_ext.inference import (
    AutoInference,
    BeamSearch,
    ExactInference,
    Gibbs,
    MeanField,
    StructuredMeanField,
)
from pgm_ext.learning import ExpectationMaximization
from pgm_ext.models import FactorialHMM

QUICK = ExpectationMaximization()


def sticky(means, covariance, state_variances=None):
    sizes = list(map(len, means))
    start, transitions = [np.ones(k) / k for k in sizes], [0.9 * np.eye(k) + 0.1 / k for k in sizes]
    return FactorialHMM.from_parameters(start, transitions, means, covariance, state_variances)


def planar(seed=0):
    rng = np.random.default_rng(seed)
    return sticky([2 * rng.normal(size=(k, 2)) for k in (2, 3)], [[0.5, 0.3], [0.3, 0.5]])


def with_holes(y):
    return np.where(np.random.default_rng(0).random(y.shape) < 0.25, np.nan, y)


def steps(n, engine=None):
    return ExpectationMaximization(engine=engine, max_iter=n, tol=0)


def joint_levels(model):
    return np.sort(reduce(np.add.outer, [w[:, 0] for w in model.parameters_.means]), axis=None)


@pytest.mark.parametrize("means", [[[0, 3], [0, 5]], [[0, 2], [0, 5], [0, 11, 30]]])
def test_defaults_recover_the_model(means):
    truth = sticky(means, 0.09)
    y = truth.sample(1500, seed=1).observations
    model = FactorialHMM(truth.n_states).fit(y)
    assert model.converged_
    assert model.score(y) == pytest.approx(model.trace_[-1])
    assert model.score(y) > truth.score(y)
    assert_allclose(joint_levels(model), joint_levels(truth), atol=0.1)
    assert all(w[0, 0] == 0 for w in model.parameters_.means[1:])


def test_an_iteration_on_one_chain_is_baum_welch():
    model = sticky([[[0, 0], [2, 1], [1, -2]]], [[1, 0.3], [0.3, 1]])
    sequences = [model.sample(n, seed=n).observations for n in (40, 25)]
    peer = GaussianHMM(3, "tied", n_iter=1, init_params="", covars_prior=0, covars_weight=-3)
    before = model.parameters_
    peer.startprob_, peer.transmat_ = before.start[0], before.transitions[0]
    peer.means_, peer.covars_ = before.means[0], before.covariance
    peer.fit(np.vstack(sequences), [40, 25])
    after = model.fit(sequences, steps(1), warm_start=True).parameters_
    assert_allclose(after.start[0], peer.startprob_)
    assert_allclose(after.transitions[0], peer.transmat_)
    assert_allclose(after.means[0], peer.means_)
    assert_allclose(after.covariance, peer.covars_[0])


@pytest.mark.parametrize("engine", [ExactInference, StructuredMeanField, MeanField])
@pytest.mark.parametrize("spoil", [np.array, with_holes])
def test_em_is_monotone(engine, spoil):
    sequences = [spoil(planar().sample(n, seed=n).observations) for n in (120, 1, 60)]
    trace = planar(1).fit(sequences, steps(20, engine), warm_start=True).trace_
    assert np.diff(trace).min() > -1e-7
    assert trace[-1] > trace[0] + 1


@pytest.mark.parametrize(
    "truth", [planar(), sticky([[0, 4], [0, 9]], 0.2, [[0.1, 1.0], [0.1, 2.0]])]
)
def test_em_with_missing_cells_ends_where_the_likelihood_is_flat(truth):
    y = with_holes(truth.sample(200, seed=0).observations)
    model = truth.copy().fit(y, steps(500), warm_start=True)
    assert np.diff(model.trace_).min() > -1e-7
    found = model.parameters_
    rng = np.random.default_rng(0)
    directions = [rng.normal(size=means.shape) for means in found.means]

    def nudged(step):
        means = [w + step * d for w, d in zip(found.means, directions, strict=True)]
        covariance = found.covariance * (1 + step * (1 + np.eye(found.n_outputs)))
        variances = found.state_variances and [v * (1 - step) for v in found.state_variances]
        arguments = (found.start, found.transitions, means, covariance, variances)
        return FactorialHMM.from_parameters(*arguments).score(y)

    assert (nudged(1e-5) - nudged(-1e-5)) / 2e-5 == pytest.approx(0, abs=0.02)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "engine",
    [AutoInference, BeamSearch, MeanField, StructuredMeanField, partial(Gibbs, n_samples=50)],
)
def test_every_engine_can_be_the_e_step(engine):
    y = planar().sample(300, seed=0).observations
    model = FactorialHMM([2, 3]).fit(y, steps(5, engine))
    assert len(model.trace_) == 5
    assert model.score(y) > planar().score(y) - 30


def test_state_variances_are_learned_from_a_total():
    truth = sticky([[0, 10], [0, 30]], 0.1, [[0, 1], [0, 4]])
    y = truth.sample(1500, seed=0).observations
    model = FactorialHMM([2, 2], state_variances=True).fit(y)
    assert model.score(y) > truth.score(y) - 2
    assert_allclose(joint_levels(model), [0, 10, 30, 40], atol=0.3)


@pytest.mark.parametrize(("origin", "unit"), [(0, 1), (1e9, 1), (0, 1e-6), (0, 1e100)])
def test_origin_and_units_make_no_difference(origin, unit):
    found = FactorialHMM([2]).fit(origin + unit * np.array([0, 1, 10, 11])).parameters_
    assert_allclose((found.means[0][:, 0] - origin) / unit, [0.5, 10.5], rtol=1e-6)
    assert_allclose(found.covariance / unit**2, 0.25, rtol=1e-6)


def test_each_column_has_its_own_units():
    y = planar().sample(200, seed=0).observations
    plain = FactorialHMM([2, 3]).fit(y, QUICK)
    scaled = FactorialHMM([2, 3]).fit(y * [1e8, 1e-8] + [1e12, 0], QUICK)
    assert scaled.trace_[-1] == pytest.approx(plain.trace_[-1], abs=1e-5)


@pytest.mark.parametrize(
    "y",
    [
        [np.array([value]) for value in (0.0, 0.1, 5.0, 5.2)],
        np.full(10, 0.1),
        np.zeros(10),
        [3.0],
        np.column_stack([np.arange(12) % 3, np.full(12, 7), np.arange(12) % 3]),
        [np.full(3, np.nan), np.array([1.0, 2.0])],
    ],
)
def test_degenerate_data_give_a_valid_model(y):
    model = FactorialHMM([2, 3]).fit(y, QUICK)
    assert np.isfinite(model.score(y))
    for table in model.parameters_.transitions:
        assert_allclose(table.sum(axis=1), 1)


def test_noiseless_levels_are_found_exactly():
    y = np.tile(np.repeat([0, 100, 400, 300], 6), 5)
    assert_allclose(joint_levels(FactorialHMM([2, 2]).fit(y)), [0, 100, 300, 400], atol=1e-3)


def test_columns_are_matched_by_name():
    frame = pd.DataFrame(planar().sample(80, seed=0).observations, columns=["u", "v"])
    swapped = frame[["v", "u"]]
    model = FactorialHMM([2]).fit([frame, swapped], QUICK)
    assert model.score(swapped.assign(note="x")) == model.score(frame.to_numpy())
    assert model.trace_[-1] == pytest.approx(2 * model.score(frame))
    with pytest.raises(ValueError, match="no column 'v'"):
        model.score(frame[["u"]])


def test_fits_repeat_whatever_the_workers():
    sequences = [planar().sample(50, seed=seed).observations for seed in range(3)]
    originals = np.array(sequences)
    state = np.random.get_state()[1].copy()  # noqa: NPY002

    def trace(**options):
        estimator = ExpectationMaximization(n_init=2, **options)
        return FactorialHMM([2, 2], seed=5).fit(sequences, estimator).trace_

    expected = trace()
    assert_array_equal(trace(n_jobs=3), expected)
    assert_array_equal(trace(n_jobs=2), expected)
    assert_array_equal(sequences, originals)
    assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002


def test_running_out_of_iterations_is_reported():
    y = planar().sample(100, seed=0).observations
    with pytest.warns(ConvergenceWarning):
        model = planar(1).fit(y, ExpectationMaximization(max_iter=1), warm_start=True)
    assert not model.converged_


@pytest.mark.parametrize(
    ("y", "estimator", "message"),
    [
        (pd.DataFrame({"u": [1, 2], "v": np.nan}), None, "Column 'v' has no observed value"),
        ([np.zeros((3, 2)), np.zeros((3, 1))], None, r"Sequence 1.*\(any, 2\), not \(3, 1\)"),
        ([1e200, 0], None, "units"),
        ([1, 2], "MLE", "estimator must be"),
    ],
)
def test_a_failed_fit_leaves_the_model_as_it_was(y, estimator, message):
    model = planar()
    before = model.parameters_
    with pytest.raises((TypeError, ValueError), match=message):
        model.fit(y, estimator)
    assert model.parameters_ is before
    assert not hasattr(model, "trace_")


def test_chorales_with_constant_columns_stay_finite(shared_data):
    frame = pd.read_csv(shared_data / "chorales" / "uci_chorales.csv")
    melodies = [part.drop(columns="chorale") for _, part in frame.groupby("chorale")]
    model = FactorialHMM([2, 3]).fit(melodies[:2], QUICK)
    assert np.isfinite(model.score(melodies))


@pytest.mark.parametrize("n_outputs", [1, 3])
def test_starts_are_found_for_a_model_too_large_for_exact_inference(n_outputs):
    y = np.random.default_rng(0).normal(size=(8, n_outputs))
    model = FactorialHMM([4] * 11).fit(y, steps(1, partial(BeamSearch, width=5)))
    assert np.isfinite(model.trace_).all()


@pytest.mark.parametrize("case", ["plain", "gaps", "state variances", "one way", "far apart"])
def test_joined_sequences_give_the_fit_of_separate_ones(case):
    rng = np.random.default_rng(0)
    one_way = case in ("one way", "far apart")
    table = [[0.9, 0.1], [0, 1]] if one_way else [[0.9, 0.1], [0.3, 0.7]]
    variances = [[0.1, 0.3], [0.2, 0.1]] if case == "state variances" else None
    noise = 1e-4 if case == "far apart" else 0.5  # the quick pass gives up on the first
    model = FactorialHMM.from_parameters(
        [[0.8, 0.2], [0.4, 0.6]], [table] * 2, [[0, 1], [0, 3]], noise, variances
    )
    sequences = [rng.normal(2, 2, (n_steps, 1)) for n_steps in (1, 30, 2, 100, 1, 17)]
    if case == "gaps":
        sequences[1][::3] = sequences[4][:] = np.nan
    joined, apart = (
        model.copy().fit(
            sequences, ExpectationMaximization(engine=engine, max_iter=3, tol=0), warm_start=True
        )
        for engine in (None, partial(ExactInference))
    )
    np.testing.assert_allclose(joined.trace_, apart.trace_, rtol=1e-10)
    assert joined.trace_[-1] == pytest.approx(joined.score(sequences), rel=1e-10)
    np.testing.assert_allclose(joined.parameters_.start, apart.parameters_.start, atol=1e-10)


def test_a_default_gibbs_e_step_is_short_and_reaches_the_exact_fit():
    lengths = []

    class Watched(Gibbs):
        def check_options(self):
            lengths.append((self.n_samples, self.burn_in))

    table = [[0.9, 0.1], [0.3, 0.7]]
    model = FactorialHMM.from_parameters([[0.5, 0.5]] * 2, [table] * 2, [[0, 2], [0, 5]], 0.5)
    y = model.sample(300, seed=0).observations
    exact, sampled = (
        model.copy().fit(y, ExpectationMaximization(engine=e, max_iter=10, tol=0), warm_start=True)
        for e in (None, Watched)
    )
    assert lengths == [(20, None)] + [(20, 5)] * 10
    assert sampled.score(y) == pytest.approx(exact.score(y), abs=0.2)
