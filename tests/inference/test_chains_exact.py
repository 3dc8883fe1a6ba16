import copy
import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pgmpy.factors.discrete import DiscreteFactor
from scipy.special import logsumexp

from pgm_ext import ImpossibleEvidenceError, TooLargeError
from pgm_ext._kernels.chains_exact import ScaledPass
from pgm_ext.inference import ExactInference
from pgm_ext.inference.chains.exact import exact_bytes
from pgm_ext.inference.chains.passes import Pass
from pgm_ext.networks.evidence import Evidence
from tests.oracles.chains import (
    Enumeration,
    log_emissions,
    log_joint,
    make_chains,
    product_chain,
    random_chains,
)

pytestmark = pytest.mark.kernel


@pytest.fixture(params=["scaled", "logs"])
def either_pass(request, monkeypatch):
    def giving_up(kernel, *args, **options):
        forward = Pass(kernel, *args, **options)
        if kernel is ScaledPass:
            forward.log_mass = -np.inf
        return forward

    if request.param == "logs":
        monkeypatch.setattr("pgm_ext.inference.chains.passes.Pass", giving_up)


def close(found, expected):
    assert_allclose(found, expected, rtol=1e-10, atol=1e-10)


def log_partition(engine, evidence=None):
    return engine.solver.log_partition(Evidence.parse(engine.network.domain, evidence))


def check_against_enumeration(network):
    truth, engine = Enumeration(network), ExactInference(network)
    posterior = engine.infer()
    close(posterior.marginals, truth.marginals)
    close([posterior.log_partition, log_partition(engine)], truth.log_partition)
    close(log_joint(network, [engine.decode()]), truth.log_joint.max())
    found = engine.expect().statistics._asdict()
    for name, expected in truth.statistics().items():
        for part, expected_part in zip(found[name], expected, strict=True):
            close(part, expected_part)


def dense_smoothing(network):
    """Forward-backward in logs on the product chain: log Z, and the (T, S) posterior."""
    chain, emissions = product_chain(network.parameters), log_emissions(network)
    with np.errstate(divide="ignore"):
        alpha, links = emissions + np.log(chain.start), np.log(chain.transitions)
    beta = np.zeros_like(alpha)
    for t in range(1, len(alpha)):
        alpha[t] = np.logaddexp.reduce(alpha[t - 1, :, None] + links) + emissions[t]
        beta[-t - 1] = np.logaddexp.reduce(links + beta[-t] + emissions[-t], axis=1)
    log_z = logsumexp(alpha[-1])
    return log_z, np.exp(alpha + beta - log_z)


def chain_marginals(network, joint):
    states = product_chain(network.parameters).states
    return np.tensordot(joint, np.eye(states.max() + 1)[states], 1)


@pytest.mark.usefixtures("either_pass")
@pytest.mark.parametrize(
    ("sizes", "n_steps"),
    [
        ((1,), 3), ((5,), 4), ((11,), 3), ((2, 3), 4), ((3, 1, 2), 3), ((2, 3), 1), ((1,) * 20, 2),
        ((4, 5), 2), ((9, 2), 2), ((2, 3, 4, 2), 2), ((5, 2, 3, 3), 2),
    ],
)  # fmt: skip
@pytest.mark.parametrize(
    "options",
    [{}, {"n_outputs": 3, "missing": 0.4}, {"state_variances": True, "missing": 0.3}],
    ids=["plain", "missing", "variances"],
)
def test_matches_enumeration(sizes, n_steps, options):
    check_against_enumeration(random_chains(sizes, n_steps, **options))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from([0, 1e-300, 1e-120, 1e-30]), st.floats(-2, 0))
def test_rare_transitions_and_low_noise_match_enumeration(seed, rare, log_noise):
    rng = np.random.default_rng(seed)

    def rows(n, k):
        table = np.where(rng.random((n, k)) < 0.5, rare, rng.random((n, k)))
        table[range(n), rng.integers(k, size=n)] += 0.1
        return table / table.sum(axis=1, keepdims=True)

    start, transitions = [rows(1, k)[0] for k in (2, 3)], [rows(k, k) for k in (2, 3)]
    means = [rng.normal(size=k) for k in (2, 3)]
    noise = 100.0**log_noise
    check_against_enumeration(make_chains(start, transitions, means, noise, rng.normal(size=4)))


@pytest.mark.parametrize("sizes", [(5,), (2, 3, 4), (3,) * 4, (17, 2), (6, 6)])
def test_matches_hmmlearn_on_the_product_chain(sizes):
    hmm = pytest.importorskip("hmmlearn.hmm")
    network = random_chains(sizes, 300, 2, stay=0.7)
    chain, engine = product_chain(network.parameters), ExactInference(network)
    peer = hmm.GaussianHMM(len(chain.start), "full")
    peer.startprob_, peer.transmat_ = chain.start, chain.transitions
    peer.means_, peer.covars_ = chain.means, chain.covariances
    log_z, joint = peer.score_samples(network.observations)
    close(engine.infer().log_partition, log_z)
    close(engine.infer().marginals, chain_marginals(network, joint))
    assert_array_equal(engine.decode(), chain.states[peer.predict(network.observations)])


@pytest.mark.usefixtures("either_pass")
def test_hard_and_virtual_evidence():
    network = random_chains((2, 3), 4, seed=1)
    weights = np.zeros((4, 2, 3))
    weights[0, 1, :2] = weights[2, 0, 0] = -np.inf
    weights[3, 1] = np.log([2e300, 5e300, 1e300])
    known = {(1, 0): 2, (0, 2): 1}, [DiscreteFactor([(1, 3)], [3], [2e300, 5e300, 1e300])]
    truth, engine = Enumeration(network, weights), ExactInference(network)
    posterior = engine.infer(*known)
    close(posterior.marginals, truth.marginals)
    close(posterior.log_partition, truth.log_partition)
    assert_array_equal(posterior.marginals[2, 0], [0, 1, 0])
    assert_array_equal(engine.decode(*known), truth.best_path)
    close(engine.query([(1, 3), (0, 0), (1, 1)], *known).values, truth.joint([7, 0, 3]))


@pytest.mark.usefixtures("either_pass")
@pytest.mark.parametrize("seed", range(5))
def test_joints_and_marginal_maps_sum_out_the_rest(seed):
    network = random_chains((2, 3), 5, seed=seed, noise=2, stay=0.5)
    truth, engine = Enumeration(network), ExactInference(network)
    for positions in [3], [9], [3, 2], [9, 8], [0, 7], [7, 1, 4, 5], [1, 3, 5, 7, 9], range(1, 10):
        table, names = truth.joint(positions), [network.domain.variables[i] for i in positions]
        close(engine.query(names).values, table)
        found = engine.map_query(names)
        assert tuple(found[name] for name in names) == np.unravel_index(table.argmax(), table.shape)


def test_marginal_map_of_a_whole_chain():
    network = random_chains((3,), 300, stay=0.8)
    one = network.parameters
    silent = [[0.4, 0.6]], [[[0.9, 0.1], [0.3, 0.7]]], [np.zeros((2, 1))]
    parts = ([*a, *b] for a, b in zip((one.start, one.transitions, one.means), silent, strict=True))
    engine = ExactInference(make_chains(*parts, one.covariance, network.observations))
    found = engine.map_query([(0, t) for t in range(300)])
    assert_array_equal(list(found.values()), ExactInference(network).decode()[:, 0])


def test_joint_of_every_chain_at_one_step():
    network = random_chains((2,) * 7, 30)
    joint = ExactInference(network).query([(m, 12) for m in range(7)])
    close(joint.values.ravel(), dense_smoothing(network)[1][12])


def test_a_joint_over_too_many_steps_is_refused():
    with pytest.raises(TooLargeError, match="131,072"):
        ExactInference(random_chains((2,), 20)).query([(0, t) for t in range(18)])


def test_impossible_evidence():
    engine = ExactInference(make_chains([[0.5, 0.5]], [np.eye(2)], [[0, 1]], 1, [0, 0, 0]))
    evidence = {(0, 0): 0, (0, 2): 1}
    for call in (engine.infer, engine.decode, engine.expect):
        with pytest.raises(ImpossibleEvidenceError):
            call(evidence)
    with pytest.raises(ImpossibleEvidenceError):
        engine.map_query([(0, 1)], evidence)
    with pytest.raises(ImpossibleEvidenceError):
        engine.infer(virtual_evidence=[DiscreteFactor([(0, 1)], [2], [0, 0])])
    assert log_partition(engine, evidence) == -np.inf


def test_zeros_stay_exact():
    engine = ExactInference(make_chains([[0, 1]], [np.eye(2)], [[0, 1]], 1, [0, 0]))
    assert_array_equal(engine.infer().marginals[:, 0], [[0, 1], [0, 1]])
    assert_array_equal(engine.decode(), [[1], [1]])


@pytest.mark.parametrize("leak", [0, 5e-324, 1e-300, 1e-150, 1e-70])
@pytest.mark.parametrize("checkpointed", [False, True])
def test_a_state_that_falls_far_behind_can_still_win(leak, checkpointed):
    readings = np.repeat([0.0, 2.0], [400, 800])
    network = make_chains([[0.5, 0.5]], [[[1, leak], [leak, 1]]], [[0, 2]], 1, readings)
    engine = ExactInference(network, memory_limit=exact_bytes(network) if checkpointed else 1e9)
    log_z, joint = dense_smoothing(network)
    assert_allclose(engine.infer().marginals[:, 0], joint, atol=1e-8)
    close([engine.infer().log_partition, log_partition(engine)], log_z)
    assert engine.decode()[-1] == 1
    assert_allclose(engine.query([(0, 0), (0, 399)]).values.sum(axis=0), joint[399], atol=1e-8)
    if not leak:
        assert_allclose(engine.infer().marginals[:, 0, 1], 1)
        assert engine.decode().all()


def test_the_best_emission_is_unreachable():
    start, transitions = [[1, 0], [0.3, 0.7]], [np.eye(2), [[0.9, 0.1], [0.2, 0.8]]]
    network = make_chains(start, transitions, [[0, 1], [0, 0]], 1e-14, [0, 1, 1])
    posterior = ExactInference(network).infer()
    close(posterior.marginals[:, 0], [[1, 0]] * 3)
    close(posterior.marginals[:, 1, 0], [0.3, 0.41, 0.487])
    assert posterior.log_partition == pytest.approx(-1e14)


def test_zeros_alone_do_not_force_the_slow_pass():
    cycle = 0.9 * np.eye(3) + 0.1 * np.roll(np.eye(3), 1, axis=1)
    readings = np.tile(np.repeat([0, 1, 2], 10), 50)
    network = make_chains([[1, 0, 0]], [cycle], [[0, 1, 2]], 1e-4, readings)
    forward = Pass(ScaledPass, network, Evidence.parse(network.domain), 1e9)
    close(forward.log_mass, dense_smoothing(network)[0])


def test_missing_readings():
    gap = ExactInference(make_chains([[1]], [[[1]]], [[0]], 1, [0, np.nan, 0])).infer()
    assert gap.log_partition == pytest.approx(-1.837877)
    network = random_chains((2, 3), 2, missing=1, state_variances=True)
    blank, parameters = ExactInference(network).infer(), network.parameters
    close(blank.log_partition, 0)
    close(blank.marginals[1, 1], parameters.start[1] @ parameters.transitions[1])


@pytest.mark.parametrize(("origin", "unit"), [(1e9, 1), (0, 1e-6)])
def test_origin_and_units(origin, unit):
    def infer(origin, unit):
        means, readings = np.array([0.5, 10.5]) * unit, np.array([0, 1, 5.5, 11]) * unit
        model = [[0.5, 0.5]], [[[0.9, 0.1], [0.3, 0.7]]], [means + origin], 9 * unit**2
        return ExactInference(make_chains(*model, readings + origin)).infer()

    close(infer(origin, unit).marginals, infer(0, 1).marginals)
    close(infer(origin, unit).log_partition, infer(0, 1).log_partition - 4 * np.log(unit))


@pytest.mark.usefixtures("either_pass")
@pytest.mark.parametrize("options", [{"n_outputs": 2}, {"state_variances": True}])
def test_checkpoints_change_nothing(options):
    network = random_chains((3, 2, 5), 203, missing=0.2, **options)
    roomy, lean = (ExactInference(network, memory_limit=n) for n in (1e9, exact_bytes(network)))
    evidence = {(0, 11): 1, (2, 150): 4}
    assert_array_equal(lean.infer(evidence).marginals, roomy.infer(evidence).marginals)
    assert_array_equal(lean.decode(evidence), roomy.decode(evidence))
    close(log_partition(lean, evidence), roomy.infer(evidence).log_partition)
    np.testing.assert_equal(lean.expect().statistics, roomy.expect().statistics)


def test_memory_stays_within_the_limit():
    network = random_chains((3,) * 8, 300)
    engine = ExactInference(network, memory_limit=exact_bytes(network))
    for call in (engine.infer, engine.decode, engine.expect):
        tracemalloc.start()
        call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 1.05 * engine.memory_limit
    with pytest.raises(TooLargeError, match="MiB"):
        ExactInference(network, memory_limit=exact_bytes(network) - 1).infer()


@pytest.mark.parametrize("n_chains", [30, 1000])
def test_an_oversized_query_is_refused_with_its_size(n_chains):
    engine = ExactInference(random_chains((3,) * n_chains, 5))
    for call in (engine.infer, engine.decode, engine.expect, lambda: log_partition(engine)):
        with pytest.raises(TooLargeError, match=rf"{n_chains} chains .* GiB"):
            call()


def test_copies_give_the_same_answers():
    engine = ExactInference(random_chains())
    expected = engine.infer().marginals
    for twin in (engine, copy.deepcopy(engine), pickle.loads(pickle.dumps(engine))):
        assert_array_equal(twin.infer().marginals, expected)


@pytest.mark.parametrize("reading", [1e200, -1e300])
def test_a_reading_whose_density_overflows_is_impossible(reading):
    network = make_chains([[0.5, 0.5]], [np.full((2, 2), 0.5)], [[-1, 1]], 1, [0, reading])
    assert log_partition(ExactInference(network)) == -np.inf
    with pytest.raises(ImpossibleEvidenceError):
        ExactInference(network).decode()


@pytest.mark.parametrize("sizes", [(1, 1), (1, 3)])
@pytest.mark.parametrize("positions", [[0, 2], [4, 1], [3, 0, 5]])
def test_queries_on_chains_of_one_state(sizes, positions):
    network = random_chains(sizes, 3)
    table, engine = Enumeration(network).joint(positions), ExactInference(network)
    names = [network.domain.variables[i] for i in positions]
    close(engine.query(names).values, table)
    found = engine.map_query(names)
    assert table[*(found[name] for name in names)] == table.max()
