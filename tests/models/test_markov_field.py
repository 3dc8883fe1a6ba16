import copy
import pickle
from functools import partial

import joblib
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pgmpy.factors.discrete import DiscreteFactor
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteMarkovNetwork
from scipy.special import logsumexp, softmax
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from pgm_ext.errors import ApproximationWarning, ImpossibleEvidenceError, TooLargeError
from pgm_ext.factors import LogLinearFactor
from pgm_ext.inference import ExactInference, Gibbs, LoopyBeliefPropagation
from pgm_ext.learning import ContrastiveDivergence, MaximumLikelihood, PseudoLikelihood
from pgm_ext.learning.fields import training
from pgm_ext.models.markov_field import MarkovRandomField, sums
from tests.oracles import undirected as oracle

GRID = list(nx.convert_node_labels_to_integers(nx.grid_2d_graph(4, 4)).edges)
LOOP = [(0, 1), (1, 2), (2, 3), (3, 0)]


def random_field(edges, n_states=2, seed=0):
    rng, model = np.random.default_rng(seed), MarkovRandomField(edges)
    for edge in edges:
        shape = [n_states] * len(edge)
        model.add_factors(DiscreteFactor(edge, shape, rng.lognormal(0, 0.7, shape)))
    return model


def pair_frame(first, second):
    """Rows in the proportions 1, 2, 4, 1."""
    rows = [(a, b) for a in first for b in second]
    return pd.DataFrame([rows[i] for i in [0, 1, 1, 2, 2, 2, 2, 3]] * 50, columns=["a", "b"])


@pytest.fixture(scope="module")
def grid_data():
    truth = random_field(GRID)
    train, test = truth.sample(2000, seed=0), truth.sample(3000, seed=1)
    return train, test, MarkovRandomField(GRID).fit(train).score(test)


def test_exact_likelihood_matches_the_moments(grid_data):
    train = grid_data[0]
    engine = ExactInference(MarkovRandomField(GRID).fit(train, MaximumLikelihood(penalty=0)))
    for u, v in GRID:
        counts = pd.crosstab(train[u], train[v], normalize=True)
        assert_allclose(engine.query([u, v]).values, counts, atol=1e-5)


@pytest.mark.parametrize(
    "estimator",
    [
        ContrastiveDivergence(),
        ContrastiveDivergence(persistent=True),
        ContrastiveDivergence(fast_weights=True),
        PseudoLikelihood(),
        PseudoLikelihood(batch_size=200, n_epochs=60),
        MaximumLikelihood(batch_size=200, n_epochs=60),
        MaximumLikelihood(engine=LoopyBeliefPropagation, tol=1e-4),
        MaximumLikelihood(engine=partial(Gibbs, n_samples=20, burn_in=0, n_chains=2), n_epochs=15),
    ],
)
def test_estimators_come_close_to_exact_likelihood(grid_data, estimator):
    train, test, best = grid_data
    assert MarkovRandomField(GRID).fit(train, estimator).score(test) > best - 0.02


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.floats(0, 1))
def test_score_and_predictions_match_enumeration(seed, missing):
    model, rng = random_field([*LOOP, (1, 3, 4)], 3, seed), np.random.default_rng(seed)
    rows = np.where(rng.random((6, 5)) < missing, -1, rng.integers(3, size=(6, 5)))[[0, *range(6)]]
    frame, (states, logs) = pd.DataFrame(rows).mask(rows < 0), oracle.network_joint(model)
    assert_allclose(model.score(frame), oracle.log_likelihood((states, logs), rows) / 7, atol=1e-9)
    masked = np.array([np.where(oracle.matches(states, row), logs, -np.inf) for row in rows])
    assert np.array_equal(model.predict(frame), states[masked.argmax(axis=1)])
    for name, column in model.predict_probability(frame).items():
        variable, state = map(int, name.split("_"))
        assert_allclose(column, softmax(masked, 1) @ (states[:, variable] == state), atol=1e-9)


@pytest.mark.parametrize("names", [[1, 0], [1, 2], [True, False], ["y", "x"], [(0, 1), (0, 0)]])
def test_state_names_are_not_positions(names):
    frame = pair_frame(names, [7, 40])
    network = DiscreteMarkovNetwork([("a", "b")])
    network.add_factors(DiscreteFactor(["b", "a"], [2, 2], np.ones(4)))
    for model in (MarkovRandomField([("a", "b")]), MarkovRandomField.from_network(network)):
        model.fit(frame, MaximumLikelihood(penalty=0))
        found = VariableElimination(model).query(["b"], {"a": names[0]}, show_progress=False)
        assert_allclose(found.values / found.values.sum(), [1 / 3, 2 / 3], atol=1e-4)
        assert model.predict(frame[["a"]].iloc[[0, 3]])["b"].tolist() == [40, 7]
        assert set(model.sample(50, seed=0)["a"]) == set(names)
        assert model.sample(1).dtypes.equals(frame.dtypes)


def test_estimator_fits_a_plain_network_and_leaves_it_alone():
    network, frame = DiscreteMarkovNetwork([("a", "b")]), pair_frame("xy", [0, 1])
    estimator = MaximumLikelihood(penalty=0).fit(network, frame[:4], sample_weight=[1, 1, 1, 4])
    assert not network.factors
    assert estimator.state_names_ == {"a": ["x", "y"], "b": [0, 1]}
    assert_allclose(estimator.parameters_[0].values, [[0.25, 0.5], [1, 0]], atol=1e-4)


def test_tied_weights_are_recovered_in_any_units():
    def field(weight, unit):
        model = MarkovRandomField()
        features = {"agree": lambda a, b: unit * (a == b)}
        model.add_factors(*(LogLinearFactor(e, [3, 3], features, [weight]) for e in GRID))
        return model

    frame = field(0.8, 1).sample(2000, seed=0)
    for unit in (1, 1e6):
        model = field(0, unit).fit(frame).fit(frame)
        assert model.weights_ == {"agree": pytest.approx(0.8 / unit, rel=0.03)}
        assert {type(factor) for factor in model.factors} == {DiscreteFactor}
        assert model.check_model()


def test_log_linear_factor_keeps_its_features_until_its_table_changes():
    factor = LogLinearFactor(["a", "b"], [2, 2], {"agree": np.eye(2)}, [np.log(3)])
    for twin in (factor.copy(), pickle.loads(pickle.dumps(factor))):
        assert twin.weights == factor.weights
        twin.marginalize(["b"])
        assert type(twin) is DiscreteFactor
        assert_allclose(twin.values, [4, 4])
    assert type(factor.normalize(inplace=False)) is DiscreteFactor
    assert type(factor) is LogLinearFactor
    with pytest.raises(ValueError, match=r"'agree' must have shape \(2, 3\)"):
        LogLinearFactor(["a", "b"], [2, 3], {"agree": np.eye(2)})


@pytest.mark.parametrize(
    "estimator", [None, PseudoLikelihood(tol=1e-4), ContrastiveDivergence(n_epochs=100)]
)
def test_hidden_variable_and_missing_cells(estimator):
    star, truth = [(leaf, "h") for leaf in range(5)], MarkovRandomField(latents=["h"])
    truth.add_factors(*(DiscreteFactor(edge, [2, 2], [6, 1, 1, 6]) for edge in star))
    frame, test = truth.sample(1500, seed=0), truth.sample(2000, seed=1)
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.2)
    model = MarkovRandomField(star, ["h"]).fit(frame, estimator)
    assert model.score(test) > truth.score(test) - 0.02


def test_degenerate_data_give_a_finite_model():
    frame = pd.DataFrame({"a": [0] * 10, "b": ["x"] * 10, "other": np.linspace(0, 1, 10)})
    model = MarkovRandomField([("a", "b")], state_names={"a": [0, 1]}).fit(frame)
    assert -0.1 < model.score(frame) < 0
    assert -10 < model.score(frame.assign(a=1)) < -2
    assert model.score(frame.assign(a=np.nan, b=None)) == pytest.approx(0)


def test_large_fields_say_that_they_approximate(monkeypatch, grid_data):
    train, test, best = grid_data
    monkeypatch.setattr("pgm_ext.models.markov_field.model._MOST_EXACT_WORK", 0)
    with pytest.warns(ApproximationWarning, match="ContrastiveDivergence"):
        model = MarkovRandomField(GRID).fit(train)
    monkeypatch.setattr(sums, "_MOST_WORK", 0)
    with pytest.warns(ApproximationWarning, match="standard error"):
        assert model.score(test) == pytest.approx(best, abs=0.05)
    with pytest.warns(ApproximationWarning, match="annealed"):
        assert_allclose(model.sample(4000, seed=0, n_sweeps=50).mean(), train.mean(), atol=0.04)


def test_zeros():
    model = random_field(LOOP)
    model.factors[0].values[0, 1] = 0
    found = model.log_partition(n_sweeps=500)
    assert abs(found.value - logsumexp(oracle.network_joint(model)[1])) < 4 * found.error < 0.3
    assert model.score([[0, 1, 0, 0]]) == -np.inf
    with pytest.raises(ImpossibleEvidenceError):
        model.predict([[0, 1, 0, np.nan]])


def test_results_depend_on_the_seed_alone(monkeypatch, grid_data):
    monkeypatch.setattr(training, "_BATCH_WORK", 2000)
    frame = grid_data[0][:200].mask(np.eye(200, 16, dtype=bool))
    before = frame.copy()

    def fitted(estimator):
        return MarkovRandomField(GRID).fit(frame, estimator).parameters_.log_values

    with joblib.parallel_config(backend="threading"):
        assert np.array_equal(*(fitted(MaximumLikelihood(n_jobs=n, tol=1e-3)) for n in (1, 2)))
    assert np.array_equal(*(fitted(ContrastiveDivergence(n_epochs=3)) for _ in range(2)))
    assert frame.equals(before)


@pytest.mark.parametrize(
    "clone", [MarkovRandomField.copy, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))]
)
def test_copies(clone):
    frame, model = pair_frame("xy", [0, 1]), MarkovRandomField([("a", "b")])
    early, late = clone(model), clone(model.fit(frame))
    assert type(early) is type(late) is MarkovRandomField
    assert early.fit(frame).score(frame) == late.score(frame) == model.score(frame)


def test_bad_input_is_named():
    frame, model = pair_frame("xy", [0, 1]), MarkovRandomField([("a", "b")])
    with pytest.raises(NotFittedError):
        model.score(frame)
    with pytest.raises(ValueError, match="no column 'b'"):
        model.fit(frame[["a"]])
    with pytest.raises(TypeError, match="instance"):
        model.fit(frame, PseudoLikelihood)
    with pytest.raises(ValueError, match="k must be"):
        ContrastiveDivergence(k=0)
    with pytest.warns(ConvergenceWarning):
        assert not model.fit(frame, MaximumLikelihood(max_iter=1)).converged_
    with pytest.raises(ValueError, match="'a' holds the unknown state 'z'"):
        model.score(frame.assign(a="z"))
    with pytest.raises(TooLargeError, match="table entries"):
        MarkovRandomField([range(40)]).fit(np.eye(40))


def test_many_rows_with_gaps_get_the_answers_of_a_few():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(3, size=(600, 4)).cumsum(axis=1) // 2, columns=list("abcd"))
    model = MarkovRandomField([("a", "b"), ("b", "c"), ("c", "d"), ("d", "a")]).fit(frame)
    holed = frame.mask(rng.random(frame.shape) < 0.3)
    few = holed[:40]
    assert model.predict(holed)[:40].equals(model.predict(few))
    assert np.allclose(model.predict_proba(holed)[:40], model.predict_proba(few))
    assert np.allclose(model.score_samples(holed)[:40], model.score_samples(few))
