"""The upper bound of tree-reweighted belief propagation."""

import math

import networkx as nx
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from scipy.special import entr

from pgm_ext import ApproximationWarning
from pgm_ext.inference import ExactInference, StructuredMeanField, TreeReweightedBeliefPropagation
from pgm_ext.inference.tables.reweighted import Cover
from pgm_ext.models import GridMRF
from pgm_ext.networks.evidence import Evidence
from tests.oracles.spins import frustrated, log_partition, spin_model
from tests.oracles.tables import EQ, Enumeration, ising, markov, random_markov, seeds

pytestmark = pytest.mark.kernel


def reduced(model):
    solver = TreeReweightedBeliefPropagation(model).solver
    return solver.reduce(Evidence.parse(solver.domain, None, None)).graph


def test_frustrated_models_converge_to_an_interval_round_the_truth():
    for seed in range(200):
        glass = frustrated(seed)
        engine = TreeReweightedBeliefPropagation(spin_model(*glass))
        upper, lower = engine.infer(), StructuredMeanField(engine.network, clusters=[]).infer()
        assert upper.converged
        assert lower.log_partition - 1e-9 <= log_partition(*glass) <= upper.log_partition + 1e-9


@given(seeds, st.sampled_from([0, 0.2]), st.sampled_from([0, 3, 300]))
def test_any_messages_give_a_bound(seed, zeros, scale):
    model = random_markov(seed, zeros=zeros)
    truth = Enumeration.of(model)
    assume(truth.possible)
    engine = TreeReweightedBeliefPropagation(model, max_iter=1, damping=0.9)
    start = engine.expect().state
    start.point[:] = scale * np.random.default_rng(seed).normal(size=len(start.point))
    assert truth.log_partition - 1e-9 <= engine.expect(start=start).log_partition < math.inf


@given(seeds)
def test_weights_come_from_spanning_forests_that_cover_every_factor(seed):
    graph = reduced(random_markov(seed))
    cover, n = Cover.of(graph), graph.n_variables
    whole = nx.Graph(zip((-1 - graph.edge_factors).tolist(), graph.scopes.tolist(), strict=True))
    counts = np.zeros(len(cover.weights))
    for links in cover.forests:
        factors = {*range(n), *graph.edge_factors[links].tolist()}
        nodes = [*range(n), *(-1 - factor for factor in factors)]
        assert not nx.cycle_basis(whole.subgraph(nodes))
        for other in set(whole) - set(nodes):
            assert nx.cycle_basis(whole.subgraph([*nodes, other]))
        counts[list(factors)] += 1
    assert counts.all()
    assert_allclose(cover.weights, counts / len(cover.forests))


def test_more_forests_are_grown_until_every_factor_is_in_one():
    model = markov(*((["a", "b", i], np.arange(1, 9) ** 0.1) for i in range(60)))
    assert_allclose(Cover.of(reduced(model)).weights[-60:], 1 / 60)
    bound = TreeReweightedBeliefPropagation(model).log_partition()
    assert ExactInference(model).log_partition() <= bound < math.inf


def test_symmetric_loop_reaches_the_optimum_of_the_convex_free_energy():
    def free_energy(agreement):
        information = math.log(2) - entr(agreement) - entr(1 - agreement)
        return -4 * (agreement * math.log(3) + math.log(2) - 0.75 * information)

    best = minimize_scalar(free_energy, bounds=(0, 1), options={"xatol": 1e-10})
    loop = markov(*((edge, [3, 1, 1, 3]) for edge in ("ab", "bc", "cd", "da")))
    result = TreeReweightedBeliefPropagation(loop).expect()
    assert (result.log_partition, result.kind) == (pytest.approx(-best.fun), "upper_bound")
    assert 2 * result.statistics[0] == pytest.approx(best.x)


def test_statistics_are_locally_consistent_and_attain_the_bound():
    model = ising(4, 1, 0.5, seed=0)
    engine = TreeReweightedBeliefPropagation(model, tol=1e-10)
    result, posterior = engine.expect(), engine.infer()
    pairs, weights = result.statistics[32:].reshape(-1, 2, 2), Cover.of(reduced(model)).weights
    graph, value = reduced(model), entr(posterior.marginals).sum()
    scopes = map(frozenset, graph.scopes[16:].reshape(-1, 2).tolist())
    weight_of = dict(zip(scopes, weights[16:], strict=True))
    for factor, pair in zip(model.factors[16:], pairs, strict=True):
        ends = [engine.variables.index(variable) for variable in factor.variables]
        assert_allclose([pair.sum(axis=1), pair.sum(axis=0)], posterior.marginals[ends], atol=1e-8)
        information = entr(posterior.marginals[ends]).sum() - entr(pair).sum()
        value -= weight_of[frozenset(ends)] * information
    value += result.statistics @ np.log(np.concatenate([f.values for f in model.factors], None))
    assert result.log_partition == pytest.approx(value, abs=1e-6)


def test_resuming_from_a_solution_keeps_its_bound():
    model = ising(5, 1, 0.5, seed=1)
    done = TreeReweightedBeliefPropagation(model).expect()
    again = TreeReweightedBeliefPropagation(model, max_iter=1).expect(start=done.state)
    assert again.log_partition == pytest.approx(done.log_partition)


def test_loop_of_equalities():
    loop = markov(("a", [1, 3]), ("ab", EQ), ("bc", EQ), ("ca", EQ))
    posterior = TreeReweightedBeliefPropagation(loop).infer()
    assert posterior.log_partition == pytest.approx(math.log(4))
    assert_allclose(posterior["c"].values, [0.25, 0.75], atol=1e-5)


def test_evidence_that_cuts_the_loops_makes_it_exact():
    model, evidence = ising(3, 1, 1, seed=0), {"x1": 0, "x4": 1}
    posterior = TreeReweightedBeliefPropagation(model).infer(evidence)
    assert posterior.kind == "exact"
    assert posterior.log_partition == pytest.approx(Enumeration.of(model, evidence).log_partition)


@pytest.mark.parametrize("strength", [-300, 0.7, 300])
def test_grids_are_bounded_at_every_sweep(strength):
    grid = GridMRF(np.random.default_rng(0).normal(size=(4, 5, 3)), strength)
    posterior = TreeReweightedBeliefPropagation(grid, max_iter=30, tol=0).infer()
    assert posterior.marginals.shape == (4, 5, 3)
    assert posterior.trace.min() >= ExactInference(grid).log_partition() - 1e-9
    assert posterior.trace[-1] <= posterior.trace[0]


def test_a_frustrated_triangle_has_the_bound_of_its_relaxation():
    differ = np.exp([0, 1, 1, 0])
    model = markov(*((list(pair), differ) for pair in ("ab", "bc", "ca")))
    with pytest.warns(ApproximationWarning, match="up to 1 below"):
        best = TreeReweightedBeliefPropagation(model).explain()
    assert_allclose([best.log_weight, best.upper_bound], [2, 3])


def test_a_grid_with_forbidden_pairs_is_decoded_with_a_proof():
    steps = abs(np.subtract.outer(range(4), range(4)))
    unary = np.random.default_rng(0).normal(size=(6, 7, 4))
    model = GridMRF(unary, np.where(steps > 1, -np.inf, -0.5 * steps))
    best = TreeReweightedBeliefPropagation(model).explain()
    assert best.optimal
    assert np.array_equal(best.states, ExactInference(model).decode())
