import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pgmpy.factors.discrete import DiscreteFactor

from pgm_ext import ImpossibleEvidenceError, TooLargeError
from pgm_ext.inference import BeamSearch, ExactInference
from pgm_ext.inference.chains import beam
from tests.oracles.chains import Enumeration, log_joint, make_chains, random_chains

pytestmark = pytest.mark.kernel

CASES = {
    "plain": {"sizes": (2, 3, 2), "n_steps": 4},
    "one step": {"sizes": (3, 2, 2, 3), "n_steps": 1},
    "one chain": {"sizes": (4,), "n_steps": 5},
    "a constant chain": {"sizes": (2, 1, 3), "n_steps": 4, "stay": 0.9},
    "missing cells": {"sizes": (3, 2), "n_steps": 5, "n_outputs": 3, "missing": 0.5},
    "variances": {"sizes": (2, 3), "n_steps": 5, "state_variances": True, "missing": 0.3},
    "little noise": {"sizes": (2, 2, 2), "n_steps": 4, "noise": 1e-3},
}


def searching(network, width=200):
    """Return an engine that runs the search even where its beam could hold every state."""
    engine = BeamSearch(network, width=width)
    engine.solver = beam.PrunedBeam(network, engine)
    return engine


def stuck_chains(n_chains, observations):
    means = [[0, 2.0**m] for m in range(n_chains)]
    return make_chains([[0.5, 0.5]] * n_chains, [np.eye(2)] * n_chains, means, 0.01, observations)


@pytest.mark.parametrize("build", [searching, BeamSearch])
@pytest.mark.parametrize("case", CASES)
def test_wide_beam_matches_enumeration(case, build):
    network = random_chains(**CASES[case])
    truth, engine = Enumeration(network), build(network)
    posterior = engine.infer()
    assert (posterior.kind, posterior.method) == ("lower_bound", "BeamSearch")
    assert_allclose(posterior.log_partition, truth.log_partition, rtol=1e-9)
    assert_allclose(engine.log_partition(), truth.log_partition, rtol=1e-9)
    assert_allclose(posterior.marginals, truth.marginals, atol=1e-9)
    assert_array_equal(engine.decode(), truth.best_path)
    statistics = engine.expect().statistics._asdict()
    for name, expected in truth.statistics().items():
        for found, wanted in zip(statistics[name], expected, strict=True):
            assert_allclose(found, wanted, atol=1e-9, err_msg=name)


def test_hard_and_virtual_evidence_match_enumeration():
    network = random_chains((2, 3), 4, seed=1)
    log_weights = np.zeros((4, 2, 3))
    log_weights[2, 1, :2] = -np.inf
    log_weights[1, 0, :2] = np.log([3.0, 0.5])
    truth, engine = Enumeration(network, log_weights), searching(network)
    known = {(1, 2): 2}, [DiscreteFactor([(0, 1)], [2], [3.0, 0.5])]
    posterior = engine.infer(*known)
    assert_allclose(posterior.log_partition, truth.log_partition, rtol=1e-12)
    assert_allclose(posterior.marginals, truth.marginals, atol=1e-12)
    assert_array_equal(engine.decode(*known), truth.best_path)
    assert_allclose(engine.query([(0, 0), (1, 3)], *known).values, truth.joint([0, 7]), atol=1e-12)


@given(seed=st.integers(0, 999), width=st.integers(1, 50), variances=st.booleans())
def test_narrow_beam_is_a_bound_with_consistent_statistics(seed, width, variances):
    network = random_chains((3, 2, 4, 3), 12, seed=seed, stay=0.5, state_variances=variances)
    engine = BeamSearch(network, width=width)
    statistics, bound, *_ = engine.expect()
    assert -np.inf < bound <= ExactInference(network).log_partition() + 1e-9
    marginals = np.split(statistics.marginals, network.parameters.offsets[1:-1], axis=1)
    for chain, counts in zip(marginals, statistics.transitions, strict=True):
        assert_allclose(counts.sum(axis=1), chain[:-1].sum(axis=0), atol=1e-9)
        assert_allclose(counts.sum(axis=0), chain[1:].sum(axis=0), atol=1e-9)
    assert_allclose(statistics.products[0].diagonal(), statistics.marginals.sum(axis=0), atol=1e-9)


def test_a_beam_of_one_is_bounded_by_its_own_path():
    network = random_chains((3, 2, 4), 20, 2)
    engine = BeamSearch(network, width=1)
    assert_allclose(engine.log_partition(), log_joint(network, [engine.decode()])[0], rtol=1e-12)


@pytest.mark.parametrize("variances", [False, True])
def test_pruned_beam_is_close_on_slow_chains(variances):
    network = random_chains((3,) * 7, 150, stay=0.97, noise=0.02, state_variances=variances)
    posterior, truth = BeamSearch(network, width=300).infer(), ExactInference(network).infer()
    assert 0 <= truth.log_partition - posterior.log_partition < 1
    assert abs(posterior.marginals - truth.marginals).mean() < 0.01


def test_checkpoints_change_nothing(monkeypatch):
    network = random_chains((3,) * 5, 50, 2, stay=0.8, missing=0.2)
    kept = BeamSearch(network, width=20).expect({(0, 30): 1})
    monkeypatch.setattr(beam, "_KEPT_BYTES", 0)
    redone = BeamSearch(network, width=20).expect({(0, 30): 1})
    assert kept.log_partition == redone.log_partition
    assert_array_equal(kept.statistics.marginals, redone.statistics.marginals)
    assert_array_equal(kept.statistics.products, redone.statistics.products)


def test_k1_impossible_evidence():
    engine = BeamSearch(stuck_chains(3, np.zeros(5)), width=2)
    evidence = {(0, 0): 0, (0, 4): 1}
    assert engine.log_partition(evidence) == -np.inf
    for query in (engine.infer, engine.decode, engine.expect):
        with pytest.raises(ImpossibleEvidenceError):
            query(evidence)


def test_k2_late_evidence_against_the_output_is_still_possible():
    network = stuck_chains(5, np.zeros(30))
    posterior = BeamSearch(network, width=1).infer({(m, 29): 1 for m in range(5)})
    assert_array_equal(posterior.marginals[..., 1], 1)
    assert_allclose(posterior.log_partition, log_joint(network, np.ones((1, 30, 5), int))[0])


def test_k2_every_chain_may_have_to_change_at_once():
    network = make_chains(
        [[1, 0]] * 70, [[[0, 1], [1, 0]]] * 70, [[0, 1]] * 70, 1, np.array([0, 70, 0])
    )
    posterior = BeamSearch(network, width=3).infer()
    assert_array_equal(posterior.marginals[..., 1].T, [[0, 1, 0]] * 70)
    assert_allclose(posterior.log_partition, -1.5 * np.log(2 * np.pi))


def test_k3_a_state_far_behind_can_still_win():
    network = stuck_chains(3, np.repeat([0.0, 1.0], [400, 800]))
    posterior = BeamSearch(network, width=4).infer()
    assert_array_equal(posterior.marginals[..., 1], [[1, 0, 0]] * 1200)
    assert_allclose(posterior.log_partition, ExactInference(network).log_partition())


def test_k12_nothing_observed_gives_the_prior():
    network = random_chains((2, 3), 3, missing=1, state_variances=True)
    posterior = searching(network).infer()
    assert_allclose(posterior.log_partition, 0, atol=1e-12)
    assert_allclose(posterior.marginals[0, 1], network.parameters.start[1])


def test_ties_among_identical_chains_leave_the_beam_full():
    flat = np.full((2, 2), 0.5)
    network = make_chains([flat[0]] * 40, [flat] * 40, [[0, 0]] * 40, 1, [np.nan])
    assert_allclose(BeamSearch(network, width=500).log_partition(), np.log(500 / 2**40))


def test_k15_an_oversized_beam_is_refused():
    with pytest.raises(TooLargeError, match="width 1,000,000,000"):
        BeamSearch(random_chains((3,) * 30), width=10**9)


@pytest.mark.parametrize("width", [0, 2.5, None, True])
def test_k18_bad_width(width):
    with pytest.raises(ValueError, match="width"):
        BeamSearch(random_chains(), width=width)
