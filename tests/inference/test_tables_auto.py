"""AutoInference beyond one junction tree: parts, conditioning, and the approximations."""

import itertools
import math
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from pgm_ext import ApproximationWarning, ImpossibleEvidenceError
from pgm_ext._kernels.tables_elimination import Eliminator, anneal_order
from pgm_ext.inference import AutoInference, ExactInference, LoopyBeliefPropagation, budget
from pgm_ext.inference.tables.auto.block_sampling import sample_blocks
from pgm_ext.inference.tables.auto.conditioning import Conditioning
from pgm_ext.inference.tables.auto.tempering import temper
from pgm_ext.inference.tables.junction_tree import JunctionTree
from pgm_ext.models import GridMRF
from pgm_ext.networks.evidence import Evidence
from pgm_ext.networks.forms import as_form
from pgm_ext.networks.graph import FactorGraph
from pgm_ext.networks.reduction import Reduction
from tests.oracles.tables import Enumeration, ising, markov, random_markov

pytestmark = [
    pytest.mark.kernel,
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]


@pytest.fixture(autouse=True)
def small_budget(monkeypatch):
    monkeypatch.setattr(budget, "DEFAULT_SECONDS", 0.3)


def reduced(model):
    tables = as_form(model)
    return Reduction(FactorGraph.of(tables), Evidence.parse(tables.domain)).graph


def complete(n, seed=0, zeros=0.0, name="x"):
    """Factors that join every pair of `n` binary variables; state 0 everywhere is possible."""
    rng = np.random.default_rng(seed)
    pairs = itertools.combinations([f"{name}{i}" for i in range(n)], 2)
    return [
        (list(pair), rng.lognormal(0, 0.7, 4) * [1, 1, 1, rng.random() >= zeros]) for pair in pairs
    ]


def error(found, truth):
    return abs(found.marginals - truth.marginals).sum(axis=1).mean() / 2


@pytest.mark.parametrize("zeros", [0, 0.2])
def test_conditioning_is_exact_for_every_query(zeros):
    model, evidence = markov(*complete(12, zeros=zeros)), {"x3": 0}
    truth, engine = Enumeration.of(model, evidence), AutoInference(model, memory_limit=8000)
    posterior = engine.infer(evidence)
    assert (posterior.method, posterior.kind) == ("CutsetConditioning", "exact")
    for value in (posterior.log_partition, engine.log_partition(evidence)):
        assert value == pytest.approx(truth.log_partition)
    for variable in model:
        assert_allclose(posterior[variable].values, truth.joint([variable]), atol=1e-12)
    pair = ["x7", "x1"]
    assert_allclose(engine.query(pair, evidence).values, truth.joint(pair), atol=1e-12)
    assert truth.probability(engine.map_query(pair, evidence)) == truth.joint(pair).max()
    assert truth.weights[*engine.decode(evidence)] == truth.weights.max()
    expected = ExactInference(model).expect(evidence).statistics
    assert_allclose(engine.expect(evidence).statistics, expected, atol=1e-12)


def test_conditioning_finds_impossible_evidence():
    triangle = [(pair, [0, 1, 1, 0]) for pair in (["x0", "x1"], ["x1", "x2"], ["x0", "x2"])]
    engine = AutoInference(markov(*complete(12), *triangle), memory_limit=8000)
    assert engine.log_partition() == -math.inf
    for query in (engine.infer, engine.decode):
        with pytest.raises(ImpossibleEvidenceError):
            query()


def test_conditioning_keeps_within_its_limits():
    tree = JunctionTree(reduced(markov(*complete(14))), memory_limit=2e4)
    planned = Conditioning.plan(tree, 1e9)
    assert all(rest.n_bytes <= 2e4 for _, rest in planned._trees())
    assert Conditioning.plan(tree, planned.work / 2) is None


def test_a_frustrated_grid_is_far_better_than_by_propagation():
    model = ising(9, 3, 0.5, seed=0)
    engine, exact = AutoInference(model, memory_limit=1), ExactInference(model)
    with pytest.warns(ApproximationWarning, match="ParallelTempering.*would need") as caught:
        posterior = engine.infer()
    assert caught[0].filename == __file__
    assert (posterior.method, posterior.kind) == ("ParallelTempering", "estimate")
    assert error(posterior, exact.infer()) < 0.02
    assert error(LoopyBeliefPropagation(model).infer(), exact.infer()) > 0.1
    assert posterior.log_partition == pytest.approx(exact.log_partition(), abs=0.5)
    assert_allclose(engine.expect().statistics, exact.expect().statistics, atol=0.08)
    with pytest.warns(ApproximationWarning):
        again, joint = engine.infer(), engine.query(["x0", "x1"])
    assert_array_equal(again.marginals, posterior.marginals)
    assert_array_equal(engine.decode(), exact.decode())
    assert_allclose(joint.values, exact.query(["x0", "x1"]).values, atol=0.05)


def test_a_weakly_coupled_grid_keeps_propagation_and_evidence_makes_it_exact():
    model = ising(12, 0.2, 1, seed=0)
    engine, exact = AutoInference(model, memory_limit=2e4), ExactInference(model)
    with pytest.warns(ApproximationWarning, match="LoopyBelief"):
        posterior, joint = engine.infer(), engine.query(["x0", "x1"])
    assert posterior.method == "LoopyBeliefPropagation"
    assert error(posterior, exact.infer()) < 1e-3
    assert_allclose(joint.values, exact.query(["x0", "x1"]).values, atol=1e-3)
    posterior = engine.infer({f"x{i}": 0 for i in range(144) if i % 3 == 0})
    assert (posterior.method, posterior.kind) == ("ExactInference", "exact")


def test_propagation_is_not_trusted_in_one_of_two_modes():
    pairs = itertools.combinations([f"x{i}" for i in range(14)], 2)
    model = markov(*((list(pair), [2, 1, 1, 2]) for pair in pairs), (["x0"], [1, 2]))
    with pytest.warns(ApproximationWarning):
        posterior = AutoInference(model, memory_limit=1).infer()
    assert error(posterior, ExactInference(model).infer()) < 0.04


def test_parts_that_fit_stay_exact():
    small = complete(4, name="y")
    engine, truth = AutoInference(markov(*complete(40), *small)), Enumeration.of(markov(*small))
    with pytest.warns(ApproximationWarning):
        posterior = engine.infer()
    assert posterior.method.startswith("ExactInference + ")
    assert posterior.kind == "estimate"
    assert_allclose(posterior["y1"].values, truth.joint(["y1"]))
    with warnings.catch_warnings(action="error"):
        assert_allclose(engine.query(["y2", "y0"]).values, truth.joint(["y2", "y0"]))


def test_many_parts_that_fit_only_one_at_a_time():
    factors = [factor for i in range(70) for factor in complete(3 + i % 7, i, name=f"p{i}_")]
    model = markov(*factors)
    posterior, truth = AutoInference(model, memory_limit=3e4).infer(), ExactInference(model).infer()
    assert posterior.kind == "exact"
    assert_allclose(posterior.marginals, truth.marginals)
    assert posterior.log_partition == pytest.approx(truth.log_partition)


def test_zeros_are_respected_by_the_approximations():
    model = markov(*complete(18, zeros=0.3))
    engine, exact = AutoInference(model, memory_limit=1000), ExactInference(model)
    with pytest.warns(ApproximationWarning):
        posterior, states = engine.infer(), engine.decode()
    assert error(posterior, exact.infer()) < 0.03
    assert_array_equal(states, exact.decode())
    assert not engine.expect().statistics[as_form(model).log_values == -np.inf].any()


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("zeros", [0, 0.1])
def test_samplers_agree_with_the_junction_tree(seed, zeros):
    graph = reduced(markov(*random_markov(seed, zeros=zeros).factors, *complete(4, name="z")))
    truth, rng = JunctionTree(graph).marginals(factors=True), np.random.default_rng(seed)
    tempered = temper(graph, budget.Budget(2e7), seed)
    assert tempered.log_partition == pytest.approx(truth.log_partition, abs=0.15)
    blocked = sample_blocks(graph, truth.variables, budget.Budget(3e7), rng, True)
    for sampled, tolerance in ((tempered, 0.02), (blocked, 0.03)):
        assert_allclose(sampled.beliefs, truth.variables, atol=tolerance)
        assert_allclose(sampled.entries, truth.factors, atol=tolerance)


@pytest.mark.parametrize("seed", range(3))
def test_annealing_improves_an_order_and_cutsets_bound_its_cliques(seed):
    graph, rng = reduced(ising(8, 1, 1, seed)), np.random.default_rng(seed)
    ranks = rng.permutation(64)
    stages = anneal_order(graph, ranks, np.linspace(2, 14, 500), seed)
    assert JunctionTree(graph, ranks=stages).work < JunctionTree(graph, ranks=ranks).work / 20
    ranks = Eliminator(graph, None, True, 1, seed).run_within(32, np.ones(64))
    given = Reduction(graph, Evidence(np.where(ranks < 0, 0, -1)))
    assert 0 < (ranks < 0).sum() < 20
    assert (
        np.diff(JunctionTree(given.graph, ranks=ranks[ranks >= 0]).elimination.offsets).max() <= 5
    )


def test_a_time_limit_that_has_passed_still_gives_an_answer():
    assert AutoInference(ising(3, 1, 1, seed=0), time_limit=1e-9).infer().kind == "exact"
    unary = np.random.default_rng(0).normal(size=(60, 60, 3))
    for model in (ising(16, 3, 1, seed=0), GridMRF(unary, 1.0)):
        with pytest.warns(ApproximationWarning), pytest.warns(ConvergenceWarning):
            posterior = AutoInference(model, time_limit=1e-9).infer()
        assert not posterior.converged
        assert_allclose(posterior.marginals.sum(axis=-1), 1)


@pytest.mark.parametrize("limit", [0, -1, math.nan, "soon"])
def test_bad_time_limit(limit):
    with pytest.raises((TypeError, ValueError), match="time_limit"):
        AutoInference(ising(2, 1, 1, seed=0), time_limit=limit)
