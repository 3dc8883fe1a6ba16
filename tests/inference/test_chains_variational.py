import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pgmpy.factors.discrete import DiscreteFactor
from pgmpy.models import DiscreteMarkovNetwork
from scipy.special import entr
from scipy.stats import norm
from sklearn.exceptions import ConvergenceWarning

from pgm_ext.errors import ImpossibleEvidenceError
from pgm_ext.inference import ExactInference, MeanField, StructuredMeanField
from pgm_ext.models import FactorialHMM
from tests.oracles.chains import Enumeration, log_joint, make_chains, random_chains

pytestmark = pytest.mark.kernel
both = pytest.mark.parametrize("engine", [MeanField, StructuredMeanField])

LEFT_TO_RIGHT = [[0.6, 0.4, 0], [0, 0.7, 0.3], [0, 0, 1]]
ALTERNATING = [[0, 1], [1, 0]]


def with_zeros():
    return make_chains(
        [[1, 0, 0], [0.5, 0.5]],
        [LEFT_TO_RIGHT, ALTERNATING],
        [[0, 1, 2], [0, 0.7]],
        0.5,
        [2.1, 0.2, 2.5, 0.4],
    )


@both
@given(
    sizes=st.sampled_from([(2, 3), (2, 2, 2), (1, 4), (5,)]),
    n_steps=st.integers(1, 3),
    n_outputs=st.integers(1, 3),
    noise=st.sampled_from([0.01, 0.5, 3]),
    missing=st.sampled_from([0, 0.4]),
    damping=st.sampled_from([None, 0.6]),
    seed=st.integers(0, 999),
)
def test_bound_rises_and_stays_below_exact(
    engine, sizes, n_steps, n_outputs, noise, missing, damping, seed
):
    network = random_chains(sizes, n_steps, n_outputs, seed=seed, noise=noise, missing=missing)
    posterior = engine(network, damping=damping, max_iter=12, tol=0).infer()
    assert posterior.kind == "lower_bound"
    assert posterior.trace[-1] == posterior.log_partition
    assert np.diff(posterior.trace).min() > -1e-9
    assert posterior.log_partition <= Enumeration(network).log_partition + 1e-9
    assert_allclose(posterior.marginals.sum(axis=2), 1, atol=1e-12)


@pytest.mark.parametrize("network", [random_chains(n_outputs=2, missing=0.3), with_zeros()])
def test_mean_field_bound_and_statistics_match_their_definitions(network):
    oracle, engine = Enumeration(network), MeanField(network, max_iter=2, tol=0)
    posterior = engine.infer()
    q = posterior.marginals[np.arange(4)[:, None], np.arange(2), oracle.paths].prod(axis=(1, 2))
    assert_allclose(posterior.log_partition, q[q > 0] @ oracle.log_joint[q > 0] + entr(q).sum())
    oracle.probabilities = q
    assert_statistics(engine.expect().statistics, oracle.statistics())


@pytest.mark.parametrize("network", [random_chains(n_outputs=2, missing=0.3), with_zeros()])
def test_structured_matches_coordinate_ascent_over_whole_paths(network):
    oracle, engine = Enumeration(network), StructuredMeanField(network, tol=1e-13)
    result = engine.expect()
    # The weights of each chain's paths, starting from the engine's marginals.
    marginals = engine.infer().marginals
    labels = [np.unique(oracle.paths[:, :, m], axis=0, return_inverse=True) for m in range(2)]
    q = [marginals[np.arange(4), m, paths].prod(axis=1) for m, (paths, _) in enumerate(labels)]
    table = np.empty([len(weights) for weights in q])
    table[labels[0][1].ravel(), labels[1][1].ravel()] = oracle.log_joint
    possible = [np.isfinite(table).any(axis=1), np.isfinite(table).any(axis=0)]
    table[np.isinf(table)] = 0
    for m in [0, 1] * 200:
        q[m] = np.exp((table.T if m else table) @ q[1 - m]) * possible[m]
        q[m] /= q[m].sum()
    bound = q[0] @ table @ q[1] + entr(q[0]).sum() + entr(q[1]).sum()
    assert_allclose(result.log_partition, bound, atol=1e-9)
    oracle.probabilities = q[0][labels[0][1].ravel()] * q[1][labels[1][1].ravel()]
    assert_statistics(result.statistics, oracle.statistics())


def assert_statistics(statistics, expected):
    assert_allclose(statistics.marginals, expected["marginals"], atol=1e-9)
    assert_allclose(statistics.products, expected["products"], atol=1e-9)
    for ours, theirs in zip(statistics.transitions, expected["transitions"], strict=True):
        assert_allclose(ours, theirs, atol=1e-9)


@pytest.mark.parametrize("size", [2, 3, 4, 5])
def test_structured_is_exact_on_one_chain_with_evidence(size):
    network = random_chains((size,), 4, 2, missing=0.2, seed=size)
    likelihood = np.arange(size) * 2.0
    weights = np.zeros((4, 1, size))
    with np.errstate(divide="ignore"):
        weights[1, 0], weights[3, 0] = np.log(np.eye(size)[1]), np.log(likelihood)
    known = {(0, 1): 1}, [DiscreteFactor([(0, 3)], [size], likelihood)]
    oracle, engine = Enumeration(network, weights), StructuredMeanField(network)
    posterior = engine.infer(*known)
    assert_allclose(posterior.marginals, oracle.marginals, atol=1e-12)
    assert_allclose(posterior.log_partition, oracle.log_partition, atol=1e-12)
    assert_allclose(engine.query([(0, 2), (0, 3)], *known).values, oracle.joint([2, 3]), atol=1e-12)
    assert_array_equal(engine.decode(*known), oracle.best_path)


@both
def test_evidence_on_every_variable_gives_the_joint_probability(engine):
    network, path = random_chains(), np.array([[0, 2], [1, 1], [1, 0], [0, 0]])
    posterior = engine(network).infer(path)
    assert_allclose(posterior.log_partition, log_joint(network, [path])[0])
    assert_array_equal(posterior.marginals, np.eye(3)[path])


@both
@pytest.mark.parametrize("damping", [None, 0.5])
def test_zeros_leave_a_finite_bound_and_a_possible_path(engine, damping):
    network = with_zeros()
    solver = engine(network, damping=damping)
    posterior = solver.infer({(0, 3): 2})
    assert -np.inf < posterior.log_partition <= Enumeration(network).log_partition
    assert np.diff(posterior.trace).min(initial=0) > -1e-12
    assert_array_equal(posterior.marginals[0, 0], [1, 0, 0])
    path = solver.decode({(0, 3): 2})
    assert path[3, 0] == 2
    assert np.isfinite(log_joint(network, [path])[0])


@both
@pytest.mark.parametrize("switch", [0, 1e-320, 1e-60])
def test_a_state_that_falls_far_behind_can_still_win(engine, switch):
    y = np.repeat([0.0, 3.0], [400, 800])
    network = make_chains([[0.5, 0.5]], [[[1, switch], [switch, 1]]], [[0, 3]], 1, y)
    posterior = engine(network).infer()
    assert_allclose(posterior.marginals[-1, 0], [0, 1], atol=1e-12)
    assert_allclose(posterior.marginals[0, 0], [1, 0] if switch else [0, 1], atol=1e-12)
    if not switch:
        assert_allclose(posterior.log_partition, np.log(0.5) + norm.logpdf(y, 3).sum())


@both
@pytest.mark.parametrize("query", ["infer", "decode", "expect"])
@pytest.mark.parametrize("evidence", [{(0, 0): 1}, {(1, 1): 0, (1, 3): 1}, {(0, 1): 2}])
def test_impossible_evidence(engine, query, evidence):
    with pytest.raises(ImpossibleEvidenceError):
        getattr(engine(with_zeros()), query)(evidence)


@both
def test_virtual_evidence_of_zero_is_impossible(engine):
    with pytest.raises(ImpossibleEvidenceError):
        engine(random_chains()).infer(virtual_evidence=[DiscreteFactor([(0, 2)], [2], [0, 0])])


@both
def test_state_variances_are_refused(engine):
    with pytest.raises(ValueError, match=r"state_variances.*ExactInference, BeamSearch, Gibbs"):
        engine(random_chains(state_variances=True))


@both
def test_running_out_of_sweeps_is_not_convergence(engine):
    with pytest.warns(ConvergenceWarning):
        assert not engine(random_chains((3, 3, 3), 50, noise=0.5), max_iter=1).infer().converged


@both
@pytest.mark.parametrize("damping", [None, 0.5])
def test_a_warm_start_continues_the_ascent(engine, damping):
    network = random_chains((3, 2, 3), 60, 2, noise=0.4, missing=0.1)
    solver = engine(network, max_iter=1, damping=damping, beam_width=0)
    first = solver.expect()
    before = first.state.point.copy()
    second = solver.expect(start=first.state)
    assert first.log_partition < second.log_partition
    assert second.log_partition < solver.expect(start=second.state).log_partition
    assert_array_equal(first.state.point, before)
    with pytest.raises(ValueError, match=r"\(60, 8\)"):
        solver.expect(start=before[1:])
    with pytest.raises(ValueError, match="sum to 1"):
        solver.expect(start=2 * before)


def test_mean_field_drops_a_warm_start_that_the_model_forbids():
    engine = MeanField(with_zeros())
    uniform = np.tile([1 / 3] * 3 + [1 / 2] * 2, (4, 1))
    assert np.isfinite(engine.expect(start=uniform).log_partition)


@both
def test_twin_chains_do_not_rest_on_the_saddle_between_them(engine):
    network = make_chains([[0.5, 0.5]] * 2, [np.full((2, 2), 0.5)] * 2, [[0, 1]] * 2, 0.01, [1, 1])
    bound = engine(network).infer().log_partition
    assert_allclose(bound, Enumeration(network).log_partition - 2 * np.log(2))


@both
def test_missing_output_adds_nothing(engine):
    def infer(y):
        return engine(make_chains([[0.3, 0.7]], [[[0.3, 0.7]] * 2], [[0, 0]], 1, y)).infer()

    assert_allclose(infer([0, np.nan, 0]).log_partition, -1.837877, atol=1e-6)
    assert_allclose(infer([np.nan] * 3).log_partition, 0, atol=1e-12)
    assert_allclose(infer([np.nan] * 3).marginals[:, 0], [[0.3, 0.7]] * 3)


@both
def test_results_repeat_and_survive_pickling(engine):
    solver = engine(random_chains((2, 3, 2), 1500, 2, stay=0.9, missing=0.01), max_iter=5, tol=0)
    expected = solver.infer().marginals
    assert_array_equal(solver.infer().marginals, expected)
    assert_array_equal(pickle.loads(pickle.dumps(solver)).infer().marginals, expected)


def quiet_chains(n_chains, seed):
    levels = [[0, w] for w in np.random.default_rng(seed).uniform(50, 2000, n_chains)]
    sticky = [[0.97, 0.03], [0.03, 0.97]]
    model = FactorialHMM.from_parameters([[0.5, 0.5]] * n_chains, [sticky] * n_chains, levels, 25)
    return model.given(model.sample(200, seed=seed).observations)


@both
@pytest.mark.parametrize(("n_chains", "width"), [(6, None), (6, 30), (12, None)])
def test_a_beam_start_finds_the_posterior_that_a_plain_start_misses(engine, n_chains, width):
    network = quiet_chains(n_chains, seed=1)
    exact = ExactInference(network)

    def error(solver):
        return abs(solver.infer().marginals - exact.infer().marginals).sum(axis=2).mean() / 2

    started = engine(network, beam_width=width)
    assert error(started) < 0.06
    assert error(engine(network, beam_width=0)) > 0.2
    assert (started.decode() == exact.decode()).mean() > 0.97


@both
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@given(noise=st.sampled_from([0.01, 0.5, 3]), width=st.integers(1, 20), seed=st.integers(0, 999))
def test_a_beam_start_is_never_worse(engine, noise, width, seed):
    network = random_chains((2, 3, 3), 8, 2, seed=seed, noise=noise, missing=0.2)
    started, plain = (engine(network, beam_width=w, max_iter=20) for w in (width, 0))
    evidence = {(1, 4): 2}
    assert started.log_partition(evidence) >= plain.log_partition(evidence)
    paths = [solver.decode(evidence) for solver in (started, plain)]
    assert paths[0][4, 1] == 2
    assert np.subtract(*log_joint(network, paths)) > -1e-9


@both
def test_only_chains_have_a_beam(engine):
    pair = DiscreteMarkovNetwork([("a", "b")])
    pair.add_factors(DiscreteFactor(["a", "b"], [2, 2], [1, 2, 3, 4]))
    assert engine(pair, beam_width=0).log_partition() == engine(pair).log_partition()
    with pytest.raises(ValueError, match="beam_width=5 needs the coupled chains"):
        engine(pair, beam_width=5)
    with pytest.raises(ValueError, match="beam_width"):
        engine(random_chains(), beam_width=-1)
