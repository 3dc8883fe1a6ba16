"""The most probable state of factor tables: every bound and every proof, against enumeration."""

import itertools
import math
import warnings
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pgmpy.factors.discrete import DiscreteFactor

from pgm_ext import ApproximationWarning, ImpossibleEvidenceError
from pgm_ext._kernels.tables_buckets import MiniBuckets
from pgm_ext._kernels.tables_dual import Dual, fuse
from pgm_ext.inference import AutoInference, ExactInference, budget
from pgm_ext.inference.budget import Budget
from pgm_ext.inference.tables.optimum.ascent import ascend
from pgm_ext.inference.tables.optimum.bounds import Bounds
from pgm_ext.inference.tables.optimum.branching import close
from pgm_ext.inference.tables.optimum.cores import CoreSearch
from pgm_ext.inference.tables.optimum.local_search import CutsetSearch, anneal
from pgm_ext.networks.evidence import Evidence
from pgm_ext.networks.forms import as_form
from pgm_ext.networks.graph import FactorGraph
from pgm_ext.networks.reduction import Reduction
from pgm_ext.readwrite import read_uai, read_uai_evidence
from tests.oracles.tables import NE, ising, markov, seeds

pytestmark = pytest.mark.kernel

SLACK = 1e-7
NO_TREE = 1  # bytes


@pytest.fixture(autouse=True, scope="module")
def small_budget():
    with patch.object(budget, "DEFAULT_SECONDS", 1):
        yield


def enumerated(sizes, tables):
    """The sum of some (scope, log table) pairs, with an axis per variable."""
    total, grid = np.zeros(sizes), np.indices(sizes, sparse=True)
    for scope, table in tables:
        total = total + np.reshape(table, [sizes[v] for v in scope])[*(grid[v] for v in scope)]
    return total


def log_weights(graph):
    scopes = np.split(graph.scopes, graph.scope_offsets[1:-1])
    tables = np.split(graph.log_values, graph.table_offsets[1:-1])
    return enumerated(graph.cardinalities.tolist(), zip(scopes, tables, strict=True))


@dataclass
class Case:
    """A frustrated model, often with zeros, ties or evidence, and every joint state's weight."""

    model: object
    evidence: dict
    virtual: list
    logs: np.ndarray

    @classmethod
    def of(cls, seed):
        rng = np.random.default_rng(seed)
        n, zeros = int(rng.integers(6, 12)), rng.choice([0, 0, 0.05, 0.2])
        sizes, tied = rng.choice([1, 2, 2, 2, 2, 3, 3, 4], n).tolist(), rng.random() < 0.4
        scale, scopes = rng.choice([0.01, 1, 1, 30]), [[v] for v in range(n)]
        for _ in range(rng.integers(n, 4 * n)):
            scopes.append(rng.choice(n, rng.choice([2, 2, 2, 3, 4]), replace=False).tolist())
        tables = []
        for scope in scopes:
            shape = [sizes[v] for v in scope]
            table = rng.integers(2, size=shape) if tied else rng.normal(size=shape)
            barred = rng.random(shape) < zeros * (len(scope) - 1) / len(scope)
            tables.append((scope, np.where(barred, -np.inf, scale * table)))
        factors = [DiscreteFactor(scope, t.shape, np.exp(t)) for scope, t in tables]
        evidence, virtual = {}, []
        for v, draw in enumerate(rng.random(n)):
            if draw < 0.08:
                evidence[v] = int(rng.integers(sizes[v]))
                tables.append(([v], np.where(np.arange(sizes[v]) == evidence[v], 0, -np.inf)))
            elif draw < 0.16:
                virtual.append(DiscreteFactor([v], [sizes[v]], rng.uniform(0.1, 1, sizes[v])))
                tables.append(([v], np.log(virtual[-1].values)))
        return cls(markov(*factors), evidence, virtual, enumerated(sizes, tables))

    def reduction(self):
        """What the evidence leaves; None if the zeros alone settle everything."""
        with suppress(ImpossibleEvidenceError):
            reduction = reduced(self.model, self.evidence, self.virtual)
            return reduction if reduction.graph.n_variables else None
        assert self.logs.max() == -np.inf
        return None

    def check(self, bounds):
        best, states = self.logs.max(), bounds.reduction.expand_states(bounds.states)
        assert bounds.lower == pytest.approx(self.logs[*states], abs=SLACK)
        assert max(bounds.lower, bounds.upper) >= best - SLACK
        assert not bounds.settled or bounds.lower == pytest.approx(best, abs=10 * SLACK)


def reduced(model, *evidence):
    tables = as_form(model)
    return Reduction(FactorGraph.of(tables), Evidence.parse(tables.domain, *evidence))


@settings(max_examples=100)
@given(seeds, st.sampled_from([NO_TREE, 3000, 1e9]), st.sampled_from([1e-9, 1e-3, 0.01, 1]))
def test_no_bound_or_proof_is_false(seed, memory_limit, seconds):
    case = Case.of(seed)
    engine, best = AutoInference(case.model, memory_limit=memory_limit), case.logs.max()
    with (
        patch.object(budget, "DEFAULT_SECONDS", seconds),
        warnings.catch_warnings(record=True, action="always") as caught,
    ):
        if best == -np.inf:
            with pytest.raises(ImpossibleEvidenceError):
                engine.explain(case.evidence, case.virtual)
            return
        found = engine.explain(case.evidence, case.virtual)
    assert found.log_weight == pytest.approx(case.logs[*found.states], abs=SLACK)
    assert -np.inf < found.log_weight <= best + SLACK <= found.upper_bound + 2 * SLACK < np.inf
    assert not found.optimal or found.log_weight == pytest.approx(best, abs=10 * SLACK)
    assert found.optimal or seconds < 1
    assert [w.category for w in caught] == [ApproximationWarning] * (not found.optimal)


@settings(max_examples=60)
@given(seeds, st.sampled_from([1e7, 1e15, 1e30, 1e300]))
def test_vast_penalties_do_not_round_a_proof_into_being(seed, penalty):
    case = Case.of(seed)
    if case.logs.max() == -np.inf:
        return
    tables = as_form(case.model)
    soft = replace(tables, log_values=np.maximum(tables.log_values, -penalty))
    found = AutoInference(soft, memory_limit=NO_TREE).explain(case.evidence, case.virtual)
    assert found.optimal
    assert found.log_weight == pytest.approx(case.logs.max(), abs=10 * SLACK)


def test_each_method_keeps_the_bounds_true_and_closes_gaps_that_the_others_leave():
    tally = Counter()
    for seed in range(150):
        if (reduction := (case := Case.of(seed)).reduction()) is None:
            continue
        bounds = Bounds(reduction)
        ascend(bounds, Budget(1e6))
        case.check(bounds)
        if bounds.settled:
            tally["ascent"] += 1
            continue
        tally["pruning"] += bounds.remainder.n_states < reduction.graph.n_states
        gap = bounds.gap
        CoreSearch(bounds, [NO_TREE, 1e9][seed % 2]).run(Budget(1e6 * (seed % 3)))
        case.check(bounds)
        tally["cores"] += bounds.gap < gap
        tally["branching"] += not bounds.settled
        close(bounds, NO_TREE, 0, Budget(1e8))
        case.check(bounds)
        assert bounds.settled
    assert len(tally) == 4
    assert min(tally.values()) >= 10, tally


@settings(max_examples=60)
@given(seeds, st.integers(0, 12))
def test_a_reparametrisation_keeps_every_weight_and_its_costs_are_bounds(seed, n_sweeps):
    if (reduction := Case.of(seed).reduction()) is None:
        return
    graph, logs, dual = reduction.graph, log_weights(reduction.graph), Dual(reduction.graph)
    dual.sweep(n_sweeps)
    bound, tables, costs = dual.reparametrise()
    shifted = log_weights(graph.with_values(tables))
    np.testing.assert_allclose(bound + shifted, logs, atol=SLACK)
    assert tables.max() == pytest.approx(0, abs=SLACK)
    for v, own in enumerate(np.split(costs, graph.state_offsets[1:-1])):
        assert (np.moveaxis(logs, v, 0).reshape(len(own), -1).max(1) <= bound - own + SLACK).all()


@settings(max_examples=150)
@given(seeds, st.sampled_from([1, 8, 40]), st.sampled_from([1, 7, 1000]))
def test_branching_is_exact_whatever_its_order_buckets_and_memory(seed, largest, n_memos):
    if (reduction := Case.of(seed).reduction()) is None:
        return
    graph, logs, rng = reduction.graph, log_weights(reduction.graph), np.random.default_rng(seed)
    buckets = MiniBuckets(graph, rng.permutation(graph.n_variables), largest)
    bound, best = buckets.send(n_memos), logs.max()
    assert bound >= best - SLACK
    if best == -np.inf:
        assert bound == -np.inf or buckets.search(math.inf, 0, 1e9) == math.inf
        return
    buckets.search(math.inf, 0, rng.integers(500))  # what a cut search remembers must be true too
    if (least := bound - best) > SLACK:
        assert least / 2 <= buckets.search(least / 2, 0, 1e9) <= least + SLACK
    assert buckets.search(least + 1, 0, 1e9) == pytest.approx(least, abs=SLACK)
    assert logs[*buckets.trace_back(least + SLACK, 1e9)] == pytest.approx(best, abs=SLACK)


def test_fusion_takes_the_better_of_each_disagreement():
    graph = reduced(markov(("ab", [1, 1, 1, 5]), ("bc", [1] * 4), ("cd", [1, 3, 1, 1]))).graph
    assert fuse(graph, np.array([1, 1, 0, 0]), np.array([0, 0, 0, 1])).tolist() == [1, 1, 0, 1]


@pytest.mark.parametrize("search", ["cutsets", "annealing"])
def test_local_search_reaches_the_most_probable_state(search):
    model, rng = ising(8, 1, 1, seed=0), np.random.default_rng(0)
    bounds = Bounds(reduced(model))
    if search == "cutsets":
        CutsetSearch(bounds, 2e4, rng).run(Budget(1e7))
    else:
        anneal(bounds, Budget(1e7), rng)
    assert bounds.lower == pytest.approx(ExactInference(model).explain().log_weight)


def test_a_grid_is_proved_in_far_less_memory_than_its_tree():
    model = ising(14, 1, 0.5, seed=0)
    found, truth = AutoInference(model, memory_limit=3e5).explain(), ExactInference(model).explain()
    assert found.optimal
    assert found == truth


def test_many_small_conflicts_are_closed_apart():
    model = ising(40, 0.3, 0.6, seed=0)
    bounds = Bounds(reduced(model))
    ascend(bounds, Budget(1e7))
    assert bounds.gap > 0.5
    CoreSearch(bounds, 1e9).run(Budget(1e7))
    assert bounds.settled
    with patch.object(CoreSearch, "run"):
        assert bounds.lower == pytest.approx(AutoInference(model).explain().upper_bound)


def test_an_open_gap_is_reported_and_repeats(monkeypatch):
    monkeypatch.setattr(budget, "DEFAULT_SECONDS", 0.05)
    rng, pairs = np.random.default_rng(0), itertools.combinations(range(60), 2)
    engine = AutoInference(markov(*((pair, rng.lognormal(size=4)) for pair in pairs)))
    with pytest.warns(ApproximationWarning, match="BranchAndBound.*time_limit.*may be up to"):
        found, again = engine.explain(), engine.decode()
    assert found.log_weight + 1 < found.upper_bound < np.inf
    np.testing.assert_array_equal(found.states, again)


def test_a_contradiction_that_propagation_misses_is_found():
    cycle = [([f"x{i}", f"x{(i + 1) % 9}"], NE) for i in range(9)]
    with pytest.raises(ImpossibleEvidenceError):
        AutoInference(markov(*ising(30, 1, 1, seed=0).factors, *cycle)).explain()


@pytest.mark.parametrize(
    ("name", "log10_weight"),
    [("Promedas_11", -20.9955), ("ProteinFolding_11", 1961.8453), ("Segmentation_15", -165.2026)],
)
def test_uai_tasks_are_proved(shared_data, name, log10_weight):
    folder = shared_data / "uai_map"
    evidence = read_uai_evidence(path) if (path := folder / f"{name}.uai.evid").exists() else {}
    found = AutoInference(read_uai(folder / f"{name}.uai.gz")).explain(evidence)
    assert found.optimal
    assert found.log_weight / math.log(10) == pytest.approx(log10_weight, abs=1e-4)
