import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from pgm_ext import ApproximationWarning, ImpossibleEvidenceError
from pgm_ext.inference import AutoInference, BeamSearch, ExactInference, StructuredMeanField
from pgm_ext.inference.budget import affords_forward_backward
from pgm_ext.inference.chains import auto
from tests.oracles.chains import Enumeration, make_chains, random_chains

pytestmark = pytest.mark.filterwarnings("error")

SLOW = {"sizes": (3,) * 13, "n_steps": 30, "stay": 0.97, "noise": 0.02, "n_outputs": 4}
FAST = {"sizes": (3,) * 25, "n_steps": 10, "n_outputs": 4, "noise": 3}
QUERIES = {
    "infer": lambda engine: engine.infer().marginals,
    "decode": lambda engine: engine.decode(),
    "log_partition": lambda engine: engine.log_partition(),
    "joint": lambda engine: engine.query([(0, 1), (1, 2)]).values,
    "marginals": lambda engine: engine.query([(0, 1)], joint=False)[0, 1].values,
    "marginal_map": lambda engine: list(engine.map_query([(0, 1), (1, 2)]).values()),
}


def cramped(network):
    return AutoInference(network, memory_limit=1)


def test_small_models_are_solved_exactly_and_silently():
    network = random_chains((2, 3), 4)
    truth, engine = Enumeration(network), AutoInference(network)
    posterior = engine.infer()
    assert (posterior.method, posterior.kind) == ("ExactInference", "exact")
    assert_allclose(posterior.marginals, truth.marginals, atol=1e-12)
    assert_allclose(engine.log_partition(), truth.log_partition)
    assert_array_equal(engine.decode(), truth.best_path)
    joint = truth.joint([0, 5])
    assert_allclose(engine.query([(0, 0), (1, 2)]).values, joint, atol=1e-12)
    assert joint[*engine.map_query([(0, 0), (1, 2)]).values()] == joint.max()
    assert_allclose(engine.expect().statistics.products, truth.statistics()["products"])


def test_k15_length_alone_does_not_force_an_approximation():
    flat = np.full((3, 3), 1 / 3)
    network = make_chains([flat[0]] * 10, [flat] * 10, [[0, 1, 2]] * 10, 1, np.zeros(100_000))
    assert affords_forward_backward(network, work=0)


def test_state_variances_leave_the_beam_alone():
    with pytest.warns(ApproximationWarning, match="BeamSearch.*memory_limit"):
        assert cramped(random_chains(state_variances=True)).infer().method == "BeamSearch"


def test_k22_many_chains_are_exact_on_a_short_sequence():
    network = random_chains((2,) * 19, 3)
    assert AutoInference(network).log_partition() == ExactInference(network).log_partition()


def test_a_beam_that_depends_on_its_width_is_not_converged():
    network = random_chains((3,) * 20, 8, noise=3, state_variances=True)
    with pytest.warns(ApproximationWarning), pytest.warns(ConvergenceWarning, match="checks"):
        assert not AutoInference(network).infer().converged


@pytest.mark.parametrize("query", QUERIES)
@pytest.mark.parametrize(("case", "winner"), [(SLOW, BeamSearch), (FAST, StructuredMeanField)])
def test_every_query_goes_to_the_higher_bound_and_warns_once(case, winner, query):
    network = random_chains(**case)
    options = {} if winner is BeamSearch else {"annealing": True, "beam_width": 0}
    with pytest.warns(ApproximationWarning, match=winner.__name__) as caught:
        answer = QUERIES[query](cramped(network))
    assert [warning.filename for warning in caught] == [__file__]
    assert_array_equal(answer, QUERIES[query](winner(network, **options)))


def test_expect_is_silent_and_resumes():
    engine = AutoInference(random_chains(**FAST))
    first = engine.expect()
    second = engine.expect(start=first.state)
    assert first.state is not None
    assert second.log_partition >= first.log_partition - 1e-9


def test_k1_impossible_evidence():
    network = make_chains([[0.5, 0.5]] * 20, [np.eye(2)] * 20, [[0, 1]] * 20, 1, np.zeros(3))
    engine, evidence = cramped(network), {(0, 0): 0, (0, 2): 1}
    with pytest.raises(ImpossibleEvidenceError):
        engine.infer(evidence)
    assert engine.log_partition(evidence) == -np.inf


def test_k20_pickle_keeps_the_answers():
    engine = cramped(random_chains(**SLOW))
    copy = pickle.loads(pickle.dumps(engine))
    assert copy.expect().log_partition == engine.expect().log_partition


@pytest.mark.parametrize("limit", [0, -1, np.nan, "1 GB"])
def test_k18_bad_memory_limit(limit):
    with pytest.raises(ValueError, match="memory_limit"):
        AutoInference(random_chains(), memory_limit=limit)


def test_k9_only_the_winner_warns_about_convergence(monkeypatch):
    monkeypatch.setattr(auto, "_SWEEP_BUDGET", 0)
    monkeypatch.setattr(auto, "_LEAST_SWEEPS", 1)
    with pytest.warns(ApproximationWarning):
        assert cramped(random_chains(**SLOW)).infer().converged
    with pytest.warns(ApproximationWarning), pytest.warns(ConvergenceWarning):
        assert not AutoInference(random_chains(**FAST)).infer().converged
