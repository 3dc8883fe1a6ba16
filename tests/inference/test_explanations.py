"""`explain`, the k best and marginal MAP, beyond the contract that every engine keeps."""

import gzip
import itertools
import math
import warnings
from dataclasses import replace
from importlib.resources import files

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pgmpy.factors.discrete import DiscreteFactor
from pgmpy.readwrite import BIFReader
from sklearn.exceptions import ConvergenceWarning

from pgm_ext import ApproximationWarning, ImpossibleEvidenceError, TooLargeError
from pgm_ext._utils.convergence import time_limited
from pgm_ext.factors import CardinalityFactor, ParityFactor
from pgm_ext.inference import (
    AutoInference,
    Decoding,
    Engine,
    ExactInference,
    LoopyBeliefPropagation,
    MeanField,
    Solver,
    TreeReweightedBeliefPropagation,
)
from pgm_ext.inference.budget import Budget, work_within
from pgm_ext.inference.policy import AutoSolver
from pgm_ext.inference.tables.junction_tree import JunctionTree
from pgm_ext.inference.tables.splitting import rank_by_splitting
from pgm_ext.models import FactorialHMM, GridMRF, MixtureOfTrees, PositionEncodingDynamicTree
from pgm_ext.networks import Evidence, FactorTables, as_form
from pgm_ext.networks.graph import FactorGraph
from tests.oracles import chain_outputs, chains, directed, dynamic
from tests.oracles.forests import random_model
from tests.oracles.forms import FORMS, assert_honest, possible_case
from tests.oracles.positions import given_forest, random_geometry
from tests.oracles.tables import Enumeration, ising, markov, random_evidence, random_markov, seeds

pytestmark = [
    pytest.mark.kernel,
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]
silent = pytest.mark.filterwarnings("error::pgm_ext.ApproximationWarning")
approximating = pytest.mark.filterwarnings("ignore::pgm_ext.ApproximationWarning")


def weights_of(found):
    return [best.log_weight for best in found]


@silent
@settings(max_examples=150)
@given(seeds, st.sampled_from([0, 0.2]), st.sampled_from([1, 2, 5, 30, 10**12]))
def test_the_k_best_with_ties_zeros_and_evidence(seed, zeros, k):
    model = random_markov(seed, zeros=zeros)
    for factor in model.factors:
        factor.values = np.ceil(factor.values)
    known = random_evidence(model, seed)
    truth = Enumeration.of(model, *known)
    for engine in ExactInference(model), AutoInference(model):
        if truth.possible:
            assert_honest(engine.explanations(k, *known), truth, exactly=k)
        else:
            with pytest.raises(ImpossibleEvidenceError):
                engine.explanations(k, *known)


@approximating
@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=15)
@given(seed=seeds, zeros=st.sampled_from([0, 0.25]), limit=st.sampled_from([300, 1500, 5000]))
def test_nothing_false_is_claimed_without_the_memory_to_be_exact(form, seed, zeros, limit):
    case = possible_case(form, seed, zeros=zeros)
    engine, asked = AutoInference(case.network, memory_limit=limit), case.free[::2]
    best = engine.explain(**case.known)
    assert_honest([best], case.truth)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = engine.explanations(6, **case.known)
    warned = any(w.category is ApproximationWarning for w in caught)
    assert_honest(found, case.truth, exactly=None if warned else 6)
    assert found[0].log_weight >= best.log_weight - 1e-9
    assert case.truth.probability(engine.map_query(asked, **case.known)) > 0


def test_checkpoints_do_not_change_the_ranking():
    graph = FactorGraph.of(as_form(ising(10, 1, 1, 0)))
    whole = JunctionTree(graph, quick=True)
    tight = JunctionTree(graph, quick=True, memory_limit=whole.n_bytes - 8)
    assert tight.elimination.kept is not None
    assert np.array_equal(tight.rank(25), whole.rank(25))


@silent
def test_a_long_chain_matches_list_viterbi():
    network, k = chains.random_chains((2, 2), 150, stay=0.8), 20
    chain, emissions = chains.product_chain(network.parameters), chains.log_emissions(network)
    lists = np.full((k, 4), -np.inf)
    lists[0] = np.log(chain.start) + emissions[0]
    for row in emissions[1:]:
        extended = (lists[:, :, None] + np.log(chain.transitions)).reshape(-1, 4)
        lists = np.sort(extended, axis=0)[-k:] + row
    found = AutoInference(network).explanations(k)
    assert_allclose(weights_of(found), np.sort(lists, axis=None)[::-1][:k])
    assert_allclose(weights_of(found), chains.log_joint(network, [best.states for best in found]))


@pytest.mark.parametrize("options", [{"state_variances": True}, {"n_outputs": 3}])
def test_the_weight_of_a_path_with_gaps(options):
    network = chains.random_chains((2, 3), 12, missing=0.3, **options)
    best = ExactInference(network).explain()
    assert_allclose([best.log_weight], chains.log_joint(network, [best.states]))


@pytest.mark.parametrize("output", ["poisson", "categorical"])
def test_the_weight_of_a_path_with_a_discrete_output(output):
    rng, options = np.random.default_rng(0), {"n_categories": (2, 3)} if output != "poisson" else {}
    links, means = rng.dirichlet([1, 1], (2, 2)), rng.random((2, 2, 5 if options else 2))
    model = FactorialHMM.from_parameters([[0.5, 0.5]] * 2, links, means, output=output, **options)
    y = np.array([[1, 2], [np.nan, 0], [np.nan, np.nan], [0, 1]])
    engine = ExactInference(model.given(y))
    for best in engine.explain(), *engine.explanations(3):
        expected = math.log(0.25) + np.log(links[[0, 1], best.states[:-1], best.states[1:]]).sum()
        for row, sums in zip(y, means[[0, 1], best.states].sum(axis=1), strict=True):
            expected += chain_outputs.log_emission(model.parameters_, row, sums)
        assert best.log_weight == pytest.approx(expected)


@approximating
@pytest.mark.parametrize("seed", range(4))
def test_positions_are_integrated_out_and_nothing_is_proved(seed):
    rng = np.random.default_rng(seed)
    discrete, geometry = random_model(rng), random_geometry(rng, 3)
    model = PositionEncodingDynamicTree.from_parameters(*discrete, *geometry)
    [image], [positions] = model.sample(1, rng, return_positions=True)
    positions[0] = np.nan
    network = model.given(np.eye(2)[image], positions)
    layers, engine = network.forest.layers, AutoInference(network)
    found = engine.explanations(8)
    assert len({best.indices.tobytes() for best in found}) == 8
    for best in engine.explain(), MeanField(network).explain(), *found:
        choices = network.forest.split_state(best.indices).choices
        parents = [
            layer.parents_of(chosen) % (above.n_nodes + 1)
            for above, layer, chosen in zip(layers, layers[1:], choices[1:], strict=False)
        ]
        density = given_forest([x.n_nodes for x in layers], geometry, parents, positions)[0]
        plain = ExactInference(network.forest).log_partition(dict(best))
        assert best.log_weight == pytest.approx(plain + density)
        assert best.upper_bound == math.inf


@silent
def test_a_mixture_of_trees_ranks_its_components_too():
    frame = pd.DataFrame(np.random.default_rng(0).integers(3, size=(60, 4)), columns=list("abcd"))
    network = as_form(MixtureOfTrees(2).fit(frame))
    known = {"b": 1}, [DiscreteFactor(["c"], [3], [0.2, 0, 3])]
    truth = Enumeration.of(network.to_markov_network(), *known)
    for engine in ExactInference(network), AutoInference(network):
        assert_honest([engine.explain(*known)], truth, exactly=1)
        assert_honest(engine.explanations(25, *known), truth, exactly=25)


def test_a_dynamic_network_is_unrolled_as_far_as_the_evidence():
    model = dynamic.coupled_chains(np.random.default_rng(0), 1, 2, 2)
    engine, seen = AutoInference(model), {("y0", 2): 1}
    truth = dynamic.Enumeration(model, pd.DataFrame({"y0": [None, None, 1]}))
    found = engine.explanations(100, seen)
    assert len(found) == 2**5
    assert found[0] == engine.explain(seen)
    assert np.exp(weights_of(found)).sum() == pytest.approx(truth.likelihood)


@given(seeds)
def test_an_intervention_is_explained_in_the_mutilated_network(seed):
    model = directed.random_bayesian(seed, zeros=0.1)
    do = {variable: model.states[variable][-1] for variable in list(model)[-1:]}
    truth, engine = Enumeration.of(directed.intervened(model, do)), AutoInference(model)
    assert_honest([engine.explain(do=do)], truth, exactly=1)
    assert_honest(engine.explanations(4, do=do), truth, exactly=4)


@approximating
@pytest.mark.parametrize("limit", [2**30, 400])
def test_the_counters_of_a_constraint_never_show(limit):
    rng, names = np.random.default_rng(0), list("abcdefgh")
    fields = [DiscreteFactor([name], [2], rng.random(2)) for name in names]
    odd = np.indices([2] * 8).sum(axis=0) % 2
    truth = Enumeration.of(markov(*fields, (names, odd)), {"a": 1})
    engine = AutoInference(markov(*fields, ParityFactor(names, 1)), memory_limit=limit)
    found = engine.explanations(9, {"a": 1})
    assert_honest(found, truth, exactly=9 if limit > 400 else None)
    assert found[0].states.shape == (8,)
    chance = truth.probability(engine.map_query(names[1:7], {"a": 1}))
    assert chance >= truth.probability({name: found[0][name] for name in names[1:7]}) - 1e-12


def test_an_explanation_is_a_frozen_mapping():
    unary = np.log([[[1, 2], [3, 1]]])
    engine = AutoInference(GridMRF(unary, np.zeros((2, 2))))
    best = engine.explain([[np.nan, 1]])
    assert best == {(0, 0): 1, (0, 1): 1}
    assert (5, 5) not in best
    assert repr(best) == "<Explanation of 2 variables, log weight 0.693147, optimal>"
    with pytest.raises(ValueError, match="read-only"):
        best.states[0, 0] = 0
    assert engine.explanations(5, [[1, 1]]) == [best]


def test_bad_numbers_of_explanations_are_refused():
    engine = ExactInference(ising(7, 1, 1, 0))
    for k in 0, -1, 2.5, None, {"x0": 1}:
        with pytest.raises((ValueError, TypeError), match="k must"):
            engine.explanations(k)
    with pytest.raises(TooLargeError, match="1,000,000,000 explanations"):
        engine.explanations(10**9)
    assert len(engine.explanations(np.int64(3))) == 3
    with pytest.raises(TooLargeError, match="junction tree"):
        replace(engine, memory_limit=100).explanations(2)


class Loose(Engine):
    """An engine whose bound is 1.25 too high."""


@Loose.solves(FactorTables)
class LooseSolver(Solver):
    def infer(self, evidence):
        return ExactInference(self.network).solver.infer(evidence)

    def explain(self, evidence):
        states, log_weight, _ = super().explain(evidence)
        return Decoding(states, log_weight, log_weight + 1.25)


@pytest.mark.parametrize("query", ["explain", "decode", "map_query"])
def test_an_open_gap_gives_one_warning_with_its_size(query):
    with pytest.warns(ApproximationWarning, match="by Loose.*up to 1.25 below") as caught:
        getattr(Loose(ising(2, 1, 1, 0)), query)()
    assert len(caught) == 1


@silent
def test_auto_inference_warns_without_a_bound_and_a_named_engine_does_not():
    network = chains.random_chains((2,) * 30, 5)
    with pytest.warns(ApproximationWarning, match="no proved bound") as caught:
        best = AutoInference(network).explain()
    assert len(caught) == 1
    assert best.upper_bound == MeanField(network).explain().upper_bound == math.inf


@approximating
@pytest.mark.parametrize("engine", [LoopyBeliefPropagation, TreeReweightedBeliefPropagation])
@given(seeds, st.sampled_from([0, 0.2]), st.sampled_from([1, 100]))
def test_messages_prove_the_state_wherever_their_marginals_are_exact(engine, seed, zeros, max_iter):
    model = random_markov(seed, zeros=zeros)
    for factor in model.factors:
        factor.values = np.ceil(factor.values)
    known, built = random_evidence(model, seed), engine(model, max_iter=max_iter)
    if (truth := Enumeration.of(model, *known)).possible:
        best = built.explain(*known)
        assert_honest([best], truth)
        if built.infer(*known).kind == "exact":
            assert best.optimal
        else:
            assert math.isfinite(best.upper_bound) == (engine is TreeReweightedBeliefPropagation)


def test_the_search_finds_the_k_best_that_do_not_fit():
    model = ising(9, 0.4, 1, 0)
    with pytest.warns(ApproximationWarning, match="others may belong") as caught:
        found = AutoInference(model, memory_limit=15_000).explanations(8)
    assert len(caught) == 1
    assert_allclose(weights_of(found), weights_of(ExactInference(model).explanations(8)))


@given(seeds, st.sampled_from([0, 0.3]), st.integers(1, 3))
def test_variables_fixed_in_few_rounds_stay_possible(seed, zeros, n_rounds):
    case = possible_case("tables", seed, zeros=zeros)
    engine = ExactInference(case.network)
    domain, asked = engine.network.domain, case.free[::-1]
    positions = [domain.index(variable) for variable in asked]
    known = Evidence.parse(domain, case.known["evidence"], case.known["virtual_evidence"])
    states = engine.solver.decimate(positions, known, n_rounds)
    found = {v: domain.states(at)[k] for v, at, k in zip(asked, positions, states, strict=True)}
    assert case.truth.probability(found) > 0


def test_a_round_whose_likeliest_states_conflict_is_split():
    odd = DiscreteFactor(range(6), [2] * 6, np.indices([2] * 6).sum(axis=0) % 2)
    solver = ExactInference(markov(odd)).solver
    assert sum(solver.decimate(range(6), Evidence.parse(solver.domain, None), 1)) % 2 == 1


@pytest.mark.parametrize(("seconds", "n_runs"), [(None, 1 + 4), (-1, 1 + 1)])
def test_a_round_is_one_run_and_the_last_comes_when_time_is_out(monkeypatch, seconds, n_runs):
    solver, runs = MeanField(ising(6, 0.1, 1, 0)).solver, []
    for name in "marginals", "check_possible":
        method = getattr(solver, name)
        monkeypatch.setattr(solver, name, lambda *a, method=method: runs.append(a) or method(*a))
    with time_limited(seconds):
        states = solver.decimate(range(0, 36, 2), Evidence.parse(solver.domain, None), 4)
    assert (len(states), len(runs)) == (18, n_runs)


def test_marginal_map_climbs_to_the_best_state_where_only_marginals_fit():
    """The leaves of a chain: summing the chain out first joins them all."""
    rng, leaves = np.random.default_rng(3), [f"y{i}" for i in range(16)]
    pairs = [*itertools.pairwise(range(16)), *enumerate(leaves)]
    model = markov(*(([str(a), str(b)], rng.random(4) ** 2 + 0.02) for a, b in pairs))
    exact = ExactInference(model)
    with pytest.warns(ApproximationWarning, match="exact marginals") as caught:
        found = AutoInference(model, memory_limit=20_000).map_query(leaves)
    assert len(caught) == 1
    assert found == exact.map_query(leaves) != {y: exact.explain()[y] for y in leaves}


@approximating
@pytest.mark.parametrize("engine", [AutoInference, LoopyBeliefPropagation])
def test_marginal_map_on_barley_is_no_worse_than_the_projected_state(engine):
    packed = files("pgmpy") / "utils" / "example_models" / "barley.bif.gz"
    model = BIFReader(string=gzip.decompress(packed.read_bytes()).decode()).get_model()
    seen = {"bgbyg": "x4_0_4_5", "protein": "x9_5_10_0", "s2225": "x1_5", "s2528": "x15_20"}
    seen |= {"slt22": "x3_5", "spndx": "x9_10", "tkv": "x40_42_5", "udb": "x55_60"}
    asked = ["nopt", "aar_mod", "ksort", "ngodn", "jordinf", "dgv5980", "forfrugt", "aks_m2"]
    asked += ["nplac", "potnmin", "sorttkv", "aks_vgt"]
    built, score = engine(model), ExactInference(model).log_partition
    best = built.explain(seen)
    projected = score(seen | {variable: best[variable] for variable in asked})
    assert score(seen | built.map_query(asked, seen)) >= projected - 1e-9


def test_slow_runs_leave_fewer_rounds_and_share_one_warning():
    engine = LoopyBeliefPropagation(ising(6, 5, 0.1, 0), max_iter=500, damping=0, tol=1e-300)
    solver, known = engine.solver, Evidence.parse(engine.network.domain, None)
    with pytest.warns(ConvergenceWarning, match="of its [12] runs") as caught:
        states = solver.decimate(range(12), known, 12)
    assert (len(states), len(caught)) == (12, 1)


def test_the_runs_of_a_joint_share_one_warning():
    engine = LoopyBeliefPropagation(ising(4, 0.5, 1, 0), max_iter=1)
    with pytest.warns(ConvergenceWarning, match="in 7 of its 7 runs") as caught:
        engine.query(list(engine.variables)[:3])
    assert len(caught) == 1


@approximating
@pytest.mark.parametrize(("side", "share"), [(8, 1), (30, 0.25)])
def test_marginal_map_hurries_the_joint_state_unless_it_can_judge_exactly(monkeypatch, side, share):
    budgets = []

    def record(self, evidence, budget):
        budgets.append(budget.work)
        raise TooLargeError("Enough.")

    monkeypatch.setattr(AutoSolver, "explain", record)
    engine = AutoInference(ising(side, 0.1, 1, 0), memory_limit=200_000)
    engine.map_query(list(engine.variables)[::2][:32])
    assert budgets == [pytest.approx(share * work_within(None))]


@given(seeds, st.sampled_from([0.1, 0.4]), st.sampled_from([2, 5, 60]), st.sampled_from([2e6, 1e9]))
def test_splitting_is_proved_only_if_it_holds_the_k_best(seed, zeros, k, work):
    case = possible_case("tables", seed, zeros=zeros)
    solver = AutoInference(case.network).solver
    known = Evidence.parse(solver.domain, case.known["evidence"], case.known["virtual_evidence"])
    listed, proved = rank_by_splitting(solver, k, solver.explain(known), known, Budget(work))
    assert len({found.states.tobytes() for found in listed}) == len(listed)
    assert proved or work < 1e9
    if proved:
        logs = np.log(np.sort(case.truth.weights[case.truth.weights > 0])[::-1])
        assert_allclose(weights_of(listed[:k]), logs[:k], atol=1e-9)


@silent
def test_the_best_assignments_are_ranked_without_a_junction_tree():
    n, gains = 7, np.random.default_rng(0).normal(size=(7, 7))
    cells = np.arange(n * n).reshape(n, n)
    lines = [CardinalityFactor.exactly(line) for line in (*cells, *cells.T)]
    fields = [DiscreteFactor([i], [2], [1, np.exp(gain)]) for i, gain in enumerate(gains.flat)]
    found = AutoInference(markov(*lines, *fields), memory_limit=10_000).explanations(6)
    totals = gains[np.arange(n), list(itertools.permutations(range(n)))].sum(axis=1)
    assert_allclose(weights_of(found), np.sort(totals)[::-1][:6])
