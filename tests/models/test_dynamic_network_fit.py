"""Fitting a `DynamicNetwork`, and keeping what it has learned."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pgmpy.factors.discrete import TabularCPD
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import pgm_ext
from pgm_ext.errors import ApproximationWarning, TooLargeError
from pgm_ext.inference import ExactInference, Gibbs, StructuredMeanField
from pgm_ext.learning import ExpectationMaximization
from pgm_ext.models import DynamicNetwork
from tests.oracles.dynamic import Enumeration, coupled_chains, random_network

EDGES = [(("x", 0), ("x", 1)), (("x", 0), ("y", 0))]
ONCE = ExpectationMaximization(max_iter=1, tol=0)


def planted(*shape, seed=0):
    return coupled_chains(np.random.default_rng(seed), *shape, DynamicNetwork)


def test_complete_sequences_are_counted_with_a_sensor_tied_over_all_steps():
    frames = [
        pd.DataFrame({"x": list("aab"), "y": [True, False, False]}),
        pd.DataFrame({"x": list("ab"), "y": [True, True]}),
    ]
    model = DynamicNetwork(EDGES, equivalent_sample_size=0).fit(frames)
    assert model.get_cpds(("y", 1)).state_names == {("y", 1): [False, True], ("x", 1): ["a", "b"]}
    assert_allclose(model.get_cpds(("x", 0)).values, [1, 0])
    assert_allclose(model.get_cpds(("x", 1)).values[:, 0], [1 / 3, 2 / 3])
    for time in 0, 1:
        assert_allclose(model.get_cpds(("y", time)).values, [[1 / 3, 1 / 2], [2 / 3, 1 / 2]])
    assert model.trace_[-1] == pytest.approx(model.score(frames))
    assert_allclose(DynamicNetwork(EDGES).fit(frames).get_cpds(("x", 0)).values, [5 / 6, 1 / 6])


@pytest.mark.parametrize("seed", range(8))
def test_an_iteration_normalises_the_enumerated_counts_and_keeps_zeros(seed):
    rng = np.random.default_rng(seed)
    plain = random_network(rng, 3)
    model = DynamicNetwork.from_pgmpy(plain).set_params(equivalent_sample_size=0)
    frame = model.sample(3, seed).mask(rng.random((3, 3)) < 0.7)
    truth, before = Enumeration(plain, frame), model.parameters_.values
    model.fit(frame, ONCE)
    assert not model.parameters_.values[before == 0].any()
    for cpd in model.cpds:
        if len({time for _, time in cpd.variables}) == 2:
            counts = sum(truth.marginal(*((v, s + t) for v, s in cpd.variables)) for t in (0, 1))
            assert_allclose(cpd.values * counts.sum(axis=0), counts, atol=1e-12)


def test_the_default_fit_finds_a_planted_network():
    truth = planted(2, 2, 3)
    train, test = (truth.sample(n, n)[["y0", "y1"]] for n in (1500, 5000))
    train = train.mask(np.random.default_rng(0).random(train.shape) < 0.1)
    model = DynamicNetwork(truth.edges).fit([train[:1000], train[1000:]])
    assert model.converged_
    assert model.parameters_.states[model.parameters_.names.index("y0")] == (0, 1, 2)
    assert np.diff(model.trace_).min(initial=0) > -1e-9
    assert (truth.score(test) - model.score(test)) / len(test) < 0.03


def test_given_cpds_keep_their_labels_and_zeros_through_restarts():
    truth = planted(1, 3, 4)
    onward = [[0.8, 0, 0.2], [0.2, 0.8, 0], [0, 0.2, 0.8]]
    truth.add_cpds(TabularCPD(("x0", 1), 3, onward, [("x0", 0)], [3]))
    frame, before = truth.sample(2000, 0)[["y0"]], truth.parameters_.values
    for estimator in None, ExpectationMaximization(n_init=4):
        after = clone(truth).fit(frame, estimator).parameters_.values
        assert_array_equal(after == 0, before == 0)
        assert abs(after - before).mean() < 0.08


def test_uniform_cpds_are_no_trap():
    truth = planted(1, 2, 3)
    frame, model = truth.sample(1000, 0)[["y0"]], truth.copy()
    for cpd in model.cpds:
        cpd.values[:] = 1 / cpd.variable_card
    assert model.fit(frame).score(frame) > truth.score(frame) - 1


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_any_engine_can_be_the_e_step():
    truth = planted(2, 2, 3)
    frames = [truth.sample(n, n)[["y0", "y1"]] for n in (40, 25)]
    expected = clone(truth).fit(frames, ExpectationMaximization(max_iter=3, tol=0))
    for engine, tolerance in (ExactInference, 1e-10), (StructuredMeanField, 0.1), (Gibbs, 0.1):
        model = clone(truth).fit(frames, ExpectationMaximization(engine=engine, max_iter=3, tol=0))
        assert abs(model.parameters_.values - expected.parameters_.values).mean() < tolerance


def test_a_wide_network_is_fitted_by_its_bound():
    truth = planted(26, 2, 3)
    frame, estimator = truth.sample(40, 0), ExpectationMaximization(max_iter=3, tol=0)
    with pytest.warns(ApproximationWarning, match="E-step"):
        model = clone(truth).fit(frame.filter(like="y"), estimator)
    assert np.diff(model.trace_).min() > 0
    assert DynamicNetwork(truth.edges).fit(frame).converged_


def test_the_length_of_a_step_is_learned():
    hours = pd.date_range("2024-01-01", periods=8, freq="h")
    model = DynamicNetwork(EDGES[:1]).fit(pd.DataFrame({"x": list("aaabbbab")}, hours))
    sparse, spread = pd.DataFrame({"x": ["a", "b"]}, hours[[0, 2]]), {"x": ["a", None, "b"]}
    assert model.score(sparse) == model.score(pd.DataFrame(spread))
    assert model.forecast(sparse[:1], 2).index.equals(hours[1:3])


def test_states_can_be_declared():
    frame = pd.DataFrame({"y": list("uvuu")})
    model = DynamicNetwork(EDGES, n_states={"x": ["off", "on", "out"], "y": list("uvw")})
    with pytest.raises(NotFittedError, match=r"\('x', 0\) has no CPD"):
        model.smooth(frame)
    assert model.fit(frame, ONCE).parameters_.states == (("off", "on", "out"), ("u", "v", "w"))
    with pytest.raises(ValueError, match="'z'"):
        DynamicNetwork(EDGES, n_states={"z": 2}).fit(frame)
    with pytest.raises(TooLargeError):
        DynamicNetwork(EDGES, n_states={"x": 4096}).fit(frame)


@pytest.mark.parametrize("stage", ["bare", "partial", "given", "fitted"])
def test_a_file_and_a_pickle_hold_the_model_at_any_stage(stage, tmp_path):
    model = DynamicNetwork.from_pgmpy(random_network(np.random.default_rng(3), 4))
    frame = model.sample(30, 0).iloc[:, 1:]
    model.remove_cpds(*model.cpds[{"bare": 0, "partial": 2}.get(stage, 8) :])
    if stage == "fitted":
        model.fit(frame, ONCE)
    pgm_ext.save(model, tmp_path / "model")
    for twin in pgm_ext.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert twin.get_params() == model.get_params()
        assert twin.cpds == model.cpds
        refitted = (each.copy().fit(frame, ONCE).parameters_.values for each in (twin, model))
        assert_allclose(*refitted, atol=1e-14)
