"""The junction tree on factor tables, and the automatic choice between it and propagation."""

import math
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import assume, given
from numpy.testing import assert_allclose, assert_array_equal
from pgmpy.factors.discrete import DiscreteFactor, TabularCPD
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork
from pgmpy.readwrite import BIFReader
from scipy.special import logsumexp

from pgm_ext import ImpossibleEvidenceError, TooLargeError
from pgm_ext.inference import ExactInference
from pgm_ext.inference.tables import ordering
from pgm_ext.inference.tables.junction_tree import JunctionTree
from pgm_ext.models import FactorialHMM
from pgm_ext.networks.domain import Domain
from pgm_ext.networks.forms import as_form
from pgm_ext.networks.graph import FactorGraph
from pgm_ext.networks.tables import FactorTables
from pgm_ext.readwrite.uai import read_uai, read_uai_evidence
from tests.oracles.tables import (
    EQ,
    Enumeration,
    ising,
    markov,
    random_evidence,
    random_markov,
    seeds,
)

pytestmark = pytest.mark.kernel


def dense_graph(seed, scale):
    """Return a graph with cliques of many blocks, and the log weight of every joint state."""
    rng = np.random.default_rng(seed)
    sizes = rng.permutation([2, 2, 2, 2, 2, 3, 3, 5, 9])
    scopes = [rng.choice(9, rng.integers(1, 5), replace=False) for _ in range(14)]
    tables = [scale * rng.normal(size=sizes[scope]) for scope in scopes]
    for table in tables:
        table[rng.random(table.shape) < 0.05] = -np.inf
    states = np.indices(sizes)
    logs = sum(table[*states[scope]] for scope, table in zip(scopes, tables, strict=True))
    groups = [scope[None] for scope in scopes], [table[None] for table in tables]
    form = FactorTables.from_groups(Domain(range(9), sizes), *groups)
    return FactorGraph.of(form), scopes, logs


def bayesian(parents, seed):
    """Return a binary network from each variable's parents, with random CPDs."""
    rng, model = np.random.default_rng(seed), DiscreteBayesianNetwork()
    model.add_nodes_from(parents)
    for child, given_ in parents.items():
        model.add_edges_from((parent, child) for parent in given_)
        columns = rng.dirichlet([1, 1], 2 ** len(given_)).T
        model.cpds.append(TabularCPD(child, 2, columns, given_ or None, [2] * len(given_) or None))
    return model


@pytest.mark.parametrize("scale", [1, 60, 500])
@pytest.mark.parametrize("seed", range(6))
def test_large_cliques_match_enumeration_at_any_scale(seed, scale):
    graph, scopes, logs = dense_graph(seed, scale)
    tree, joint = JunctionTree(graph), np.exp(logs - logsumexp(logs))
    found = tree.marginals(factors=True)
    assert found.log_partition == tree.log_partition() == pytest.approx(logsumexp(logs), abs=1e-9)
    for result, wanted in ((found.variables, np.arange(9)[:, None]), (found.factors, scopes)):
        expected = [np.einsum(joint, range(9), scope.tolist()) for scope in wanted]
        assert_allclose(result, np.concatenate(expected, axis=None), atol=1e-11)
    assert logs[*tree.decode()] == logs.max()
    assert joint[*tree.sample(20, key=1).T].min() > 1e-12


@pytest.mark.parametrize("seed", range(4))
def test_logs_give_the_answers_of_scaled_values(seed):
    graph, _, logs = dense_graph(seed, 1)
    tree, nearly = JunctionTree(graph), np.maximum(graph.log_values, -2000)
    for found, expected in zip(tree.marginals(nearly)[:2], tree.marginals()[:2], strict=True):
        assert_allclose(found, expected, atol=1e-11)
    assert tree.log_partition(nearly) == pytest.approx(logsumexp(logs), abs=1e-9)


@pytest.mark.parametrize("n_leaves", [300, 800, 1200, 3000])
def test_a_hub_whose_leaves_pull_both_ways(n_leaves):
    leaves = [
        (["hub", i], [8, 1, 0.5, 0.5] if i % 2 else [0.5, 0.5, 8, 1]) for i in range(n_leaves)
    ]
    posterior = ExactInference(markov((["hub"], [3, 7]), *leaves)).infer()
    assert_allclose(posterior["hub"].values, [0.3, 0.7])
    assert_allclose(posterior[1].values[0], 0.3 * 8 / 9 + 0.7 / 2)
    assert posterior.log_partition == pytest.approx(math.log(10) + n_leaves * math.log(3), abs=1e-8)


def test_a_tree_runs_on_new_values():
    (graph, _, logs), tree = dense_graph(0, 2), JunctionTree(dense_graph(0, 1)[0])
    assert tree.log_partition(graph.log_values) == pytest.approx(logsumexp(logs))
    assert tree.log_partition(np.full_like(graph.log_values, -np.inf)) == -math.inf
    with pytest.raises(ValueError, match="log_values must have shape"):
        tree.marginals(graph.log_values[1:])


@pytest.mark.parametrize("scale", [1, 400])
@pytest.mark.parametrize("some", [False, True])
def test_checkpoints_save_memory_and_change_nothing(scale, some):
    graph = FactorGraph.of(as_form(ising(9, 1, 1, seed=0)))
    maximised = np.arange(81) % 30 == 0 if some else None
    whole = JunctionTree(graph, maximised=maximised, quick=True)
    lean = JunctionTree(graph, maximised=maximised, quick=True, memory_limit=whole.n_bytes - 1)
    values = scale * graph.log_values
    assert lean.n_bytes < 0.9 * whole.n_bytes
    for found, expected in zip(
        *(t.marginals(values, factors=True) for t in (lean, whole)), strict=True
    ):
        assert_allclose(found, expected, atol=1e-11)
    assert_array_equal(lean.decode(values), whole.decode(values))
    frequencies = lean.sample(2000, 0, values).mean(axis=0)
    assert_allclose(frequencies, whole.marginals(values).variables[1::2], atol=0.05)


@pytest.mark.parametrize("scale", [1, 500])
@pytest.mark.parametrize("seed", range(6))
def test_lean_plans_match_enumeration(monkeypatch, seed, scale):
    monkeypatch.setattr(ordering, "_LEAN_ENTRIES", 0)
    monkeypatch.setattr(ordering, "_LEAN_SHARE", math.inf)
    graph, _, logs = dense_graph(seed, scale)
    tree, joint = JunctionTree(graph), np.exp(logs - logsumexp(logs))
    expected = [np.einsum(joint, range(9), [v]) for v in range(9)]
    assert_allclose(tree.marginals().variables, np.concatenate(expected), atol=1e-11)
    assert logs[*tree.decode()] == logs.max()
    best = JunctionTree(graph, maximised=np.arange(9) < 3).decode()[:3]
    sums = joint.sum(axis=tuple(range(3, 9)))
    assert sums[*best] == pytest.approx(sums.max())


def test_the_plan_for_a_grid_of_22_by_22_holds_under_half_a_gigabyte():
    tree = JunctionTree(FactorGraph.of(as_form(ising(22, 1, 1, seed=0))))
    assert 8 * ordering.lean_plan(tree.graph, tree.elimination, None).n_entries < 5e8


@given(seeds)
def test_marginal_map_matches_enumeration(seed):
    model = random_markov(seed, zeros=0.1)
    evidence, virtual = random_evidence(model, seed)
    truth = Enumeration.of(model, evidence, virtual)
    assume(truth.possible)
    asked = [variable for variable in model if variable not in evidence][::2]
    best = ExactInference(model).map_query(asked, evidence, virtual)
    assert truth.probability(best) == pytest.approx(truth.joint(asked).max())


def test_marginal_map_does_not_build_the_joint():
    links = [([i, i + 1], [3, 1, 1, 3]) for i in range(199)]
    best = ExactInference(markov(([0], [1, 2]), *links)).map_query(range(0, 200, 2))
    assert best == dict.fromkeys(range(0, 200, 2), 1)


@given(seeds)
def test_pruning_barren_variables_changes_no_answer(seed):
    rng = np.random.default_rng(seed)
    names = list("abcdefg")
    model = bayesian(
        {v: [u for u in names[:i] if rng.random() < 0.3] for i, v in enumerate(names)}, seed
    )
    observed, weighted, *asked = rng.permutation(names)[:4].tolist()
    known = {observed: 0}, [DiscreteFactor([weighted], [2], [0.2, 0.7])]
    engine, truth = ExactInference(model), Enumeration.of(model, *known)
    assert engine.log_partition(*known) == pytest.approx(truth.log_partition)
    assert_allclose(engine.query(asked, *known).values, truth.joint(asked))
    for variable, marginal in engine.query(asked, *known, joint=False).items():
        assert_allclose(marginal.values, truth.joint([variable]))
    best = engine.map_query(asked, *known)
    assert truth.probability(best) == pytest.approx(truth.joint(asked).max())


def test_all_marginals_of_a_network_whose_whole_tree_is_too_large():
    rng, causes = np.random.default_rng(0), [f"c{i}" for i in range(80)]
    effects = {f"e{i}": rng.choice(causes, 4, replace=False).tolist() for i in range(200)}
    model, evidence = bayesian({cause: [] for cause in causes} | effects, 0), {"e0": 1, "e1": 0}
    posterior, peer = ExactInference(model).infer(evidence), VariableElimination(model)
    with pytest.raises(TooLargeError):
        ExactInference(model).decode(evidence)
    for variable in [*list(model)[5::20], *effects["e0"]]:
        assert_allclose(posterior[variable].values, peer.query([variable], evidence).values)
    assert_allclose(posterior.marginals.sum(axis=1), 1)
    likelihood = peer.query(list(evidence)).get_value(**evidence)
    assert posterior.log_partition == pytest.approx(math.log(likelihood))


def test_rounded_cpds_are_normalised():
    model = bayesian({"a": [], "b": ["a"]}, 0)
    model.cpds[1].values[:] = [[0.33, 0.5], [0.666, 0.5]]
    posterior = ExactInference(model).infer()
    assert_allclose(posterior["a"].values, model.cpds[0].values)
    assert posterior.log_partition == pytest.approx(0, abs=1e-12)


def test_subnormal_potentials_count():
    posterior = ExactInference(markov(("a", [1e-320, 3e-320]))).infer()
    assert_allclose(posterior["a"].values, [0.25, 0.75], atol=1e-3)


def test_factors_are_as_pgmpy_builds_them():
    names = {"a": ["x", "y"], "b": [1, 0]}
    expected = DiscreteFactor(["a", "b"], [2, 2], [0.25, 0.25, 0.5, 0], names)
    assert repr(vars(ExactInference(markov(expected)).query(["a", "b"]))) == repr(vars(expected))


def test_samples_follow_the_posterior_and_carry_names():
    model = random_markov(5, zeros=0.1)
    known = random_evidence(model, 5)
    engine, truth = ExactInference(model), Enumeration.of(model, *known)
    frame = engine.sample(20_000, *known)
    for states, share in frame.value_counts(normalize=True).items():
        expected = truth.probability(dict(zip(frame, states, strict=True)))
        assert expected > 0
        assert share == pytest.approx(expected, abs=0.012)
    assert frame.equals(engine.sample(20_000, *known))
    assert not frame.equals(engine.sample(20_000, *known, seed=1))


def test_bad_requests_for_samples():
    engine = ExactInference(markov(("ab", EQ)))
    with pytest.raises(ImpossibleEvidenceError):
        engine.sample(1, {"a": 0, "b": 1})
    with pytest.raises(ValueError, match="n_samples"):
        engine.sample(0)
    with pytest.raises(TooLargeError):
        engine.sample(10**12)


def test_chains_are_sampled_through_their_tables():
    sticky = [[0.9, 0.1], [0.1, 0.9]]
    model = FactorialHMM.from_parameters([[0.5, 0.5]] * 2, [sticky] * 2, [[0, 1], [0, 2]], 1.0)
    engine = ExactInference(model.given([0.1, 0.9, 3.1]))
    assert_allclose(engine.sample(5000).mean(), engine.infer().marginals[..., 1].ravel(), atol=0.03)


def test_threads_share_an_engine_whose_cache_overflows():
    model = ising(5, 1, 1, seed=0)
    cases = [{f"x{i % 25}": i % 2} for i in range(100)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(ExactInference(model).log_partition, cases))
    assert found == [ExactInference(model).log_partition(evidence) for evidence in cases]


@pytest.mark.parametrize(("side", "limit"), [(12, 2e4), (60, 1e30)])
def test_oversized_trees_are_refused_with_their_size(side, limit):
    with pytest.raises(TooLargeError, match=r"junction tree would need \d"):
        ExactInference(ising(side, 1, 1, seed=0), memory_limit=limit).infer()


def test_a_dense_graph_is_refused():
    pairs = np.stack(np.triu_indices(200, 1), axis=1)
    domain = Domain(range(200), np.full(200, 2))
    with pytest.raises(TooLargeError, match="part of the junction tree"):
        ExactInference(
            FactorTables.from_groups(domain, [pairs], [np.ones((len(pairs), 2, 2))])
        ).infer()


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs timers")
def test_a_signal_interrupts_a_pass():
    graph = FactorGraph.of(as_form(ising(21, 1, 1, seed=0)))
    tree = JunctionTree(graph, memory_limit=4e8)
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
    try:
        with pytest.raises(KeyboardInterrupt):
            tree.marginals()
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


@pytest.mark.parametrize("name", ["asia", "sachs", "alarm"])
def test_marginals_equal_pgmpys(shared_data, name):
    model = BIFReader(shared_data / "bn" / f"{name}.bif").get_model()
    engine, peer = ExactInference(model), VariableElimination(model)
    evidence = engine.sample().iloc[0, ::5].to_dict()
    posterior = engine.infer(evidence)
    for variable in set(model) - set(evidence):
        expected = peer.query([variable], evidence).values
        assert_allclose(posterior[variable].values, expected, atol=1e-6)


@pytest.mark.parametrize("name", ["CSP_12", "Grids_12", "Pedigree_11", "Promedus_24"])
def test_uai_answers(shared_data, name):
    path = shared_data / "uai" / f"{name}.uai"
    posterior = ExactInference(read_uai(path)).infer(read_uai_evidence(f"{path}.evid"))
    found = np.concatenate([[len(f.values), *f.values] for f in posterior.values()])
    marginals, log10_z = (
        path.with_suffix(f".uai.{end}").read_text().split() for end in ("MAR", "PR")
    )
    assert_allclose(found, np.array(marginals[2:], float), atol=1e-6)
    assert posterior.log_partition / math.log(10) == pytest.approx(float(log10_z[-1]), rel=1e-5)
