import copy
import itertools
import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError

from pgm_ext import TooLargeError
from pgm_ext.inference import LoopyBeliefPropagation
from pgm_ext.learning.pair_counts import PairCounter
from pgm_ext.structure import BayesianTree, OrderMCMC, chow_liu
from tests.oracles import dependency as oracle
from tests.structure.planted import planted_sums

pytestmark = pytest.mark.kernel

SIZES = [2, 3, 2, 4, 2]
LEARNERS = [
    chow_liu,
    lambda frame: BayesianTree().fit(frame).causal_graph_,
    lambda frame: OrderMCMC(n_samples=100, tol=1).fit(frame).causal_graph_,
]


@given(st.lists(st.integers(1, 20), min_size=1, max_size=4), st.booleans())
def test_pair_counts(sizes, weighted):
    rows = oracle.dependent_rows(50, sizes, 0)
    weights = np.random.default_rng(0).random(50) if weighted else None
    span, each = range(len(sizes)), weights if weighted else 1
    expected = np.block([[oracle.pair_table(rows, sizes, u, v, each) for v in span] for u in span])
    assert_allclose(PairCounter(np.array(sizes)).count(rows, weights), expected, atol=1e-12)


@given(st.integers(0, 99), st.sampled_from([0, 0.5, 3]), st.integers(0, 4))
def test_chow_liu_finds_the_best_tree(seed, pseudo_count, root):
    rows, weights = oracle.dependent_rows(60, SIZES, seed), np.random.default_rng(seed).random(60)
    tables = {
        pair: oracle.pair_table(rows, SIZES, *pair, weights) + pseudo_count
        for pair in itertools.permutations(range(5), 2)
    }
    gains = {pair: oracle.information(table) for pair, table in tables.items()}
    network = chow_liu(rows, pseudo_count, sample_weight=weights, root=root)
    best = max(sum(map(gains.get, tree)) for tree in oracle.spanning_trees(5))
    assert sum(map(gains.get, network.edges)) == pytest.approx(best)
    assert network.check_model()
    assert network.get_roots() == [root]
    for parent, child in network.edges:
        table = tables[child, parent]
        assert_allclose(network.get_cpds(child).values, table / table.sum(axis=0), atol=1e-12)


@pytest.mark.parametrize(("name", "expected"), [("nltcs", -6.759044665), ("dna", -87.734776128)])
def test_chow_liu_on_public_data(shared_data, name, expected):
    train, test = (
        np.loadtxt(shared_data / "density" / f"{name}.{part}.data.gz", int, delimiter=",")
        for part in ("train", "test")
    )
    assert oracle.log_likelihoods(chow_liu(train), test).mean() == pytest.approx(expected, abs=1e-6)


def test_constant_and_independent_columns_stay():
    frame = pd.DataFrame({"a": [0, 0, 1, 1] * 9, "b": [0, 0, 1, 1] * 9, "c": [0, 1] * 18, "k": 5})
    assert nx.is_arborescence(chow_liu(frame))
    forest = chow_liu(frame, forest=True, root="b")
    assert (list(forest.nodes), list(forest.edges)) == (list("abck"), [("b", "a")])
    assert forest.check_model()


@pytest.mark.parametrize("learn", LEARNERS)
def test_names_are_not_positions(learn):
    level = pd.Categorical(["hi", "lo"] * 30, ["lo", "unused", "hi"])
    network = learn(pd.DataFrame({2: [40, 7] * 30, 0: level, 1: [False, True] * 30}))
    assert network.states == {2: [7, 40], 0: ["lo", "unused", "hi"], 1: [False, True]}
    assert LoopyBeliefPropagation(network).map_query(evidence={2: 40}) == {0: "hi", 1: False}


@pytest.mark.parametrize("learn", LEARNERS)
@pytest.mark.parametrize("table", [[[0]], [[1, 2, 3]], [[0], [1]], [[1, 1]] * 10])
def test_degenerate_tables(learn, table):
    network = learn(table)
    assert network.check_model()
    assert len(network) == len(table[0])


@pytest.mark.parametrize("learn", LEARNERS)
def test_empty_cells_are_refused_by_name(learn):
    with pytest.raises(ValueError, match="empty cells in column 'b'"):
        learn(pd.DataFrame({"a": [0, 1], "b": ["x", None]}))


@pytest.mark.parametrize(
    "options",
    [{"pseudo_count": -1}, {"root": 9}, {"sample_weight": [1, -1]}, {"sample_weight": [0, 0]}],
)
def test_bad_options(options):
    with pytest.raises(ValueError, match=r"pseudo_count|variable 9|sample_weight"):
        chow_liu([[0, 1], [1, 0]], **options)


def test_too_many_states_are_refused():
    with pytest.raises(TooLargeError, match="pairs of"):
        chow_liu(np.tile(np.arange(200)[:, None], (2, 100)))


@pytest.mark.parametrize(("n_rows", "noise"), [(150, 0.7), (200_000, 0.3), (200_000, 0.99)])
def test_bayesian_tree_equals_enumeration(n_rows, noise):
    rows = oracle.dependent_rows(n_rows, SIZES, 1, noise)
    rows[:, 4] = rows[:, 2]  # a tie, however many the rows
    chances, edges, log_evidence = oracle.tree_posterior(rows, SIZES, 2.5)
    model = BayesianTree(2.5).fit(rows)
    assert_allclose(model.edge_probabilities_, edges, rtol=0, atol=1e-8)
    assert model.log_evidence_ == pytest.approx(log_evidence, abs=1e-8, rel=0)
    assert chances[sorted_edges(model.causal_graph_)] == pytest.approx(max(chances.values()))


def sorted_edges(graph):
    return tuple(sorted(tuple(sorted(edge)) for edge in graph.edges))


def test_priors_samples_and_predictions():
    rows = oracle.dependent_rows(25, SIZES, 2, 0.8)
    prior = np.ones((5, 5))
    prior[[0, 1, 3, 4], [1, 0, 4, 3]] = 0
    prior[[2, 3], [3, 2]] = 9
    chances, edges, log_evidence = oracle.tree_posterior(rows, SIZES, 20, prior)
    for form in ({(1, 0): 0, (3, 4): 0, (2, 3): 9}, pd.DataFrame(prior)[::-1], prior):
        model = BayesianTree(20, edge_prior=form).fit(rows)
        assert_allclose(model.edge_probabilities_, edges, atol=1e-12)
        assert model.log_evidence_ == pytest.approx(log_evidence)
    seen = oracle.frequencies(map(sorted_edges, model.sample_trees(10_000, seed=0)))
    assert set(seen) <= set(chances)
    assert max(abs(seen[tree] - chance) for tree, chance in chances.items()) < 0.012
    longer = [oracle.tree_posterior(np.r_[rows, [row]], SIZES, 20, prior)[2] for row in rows[:2]]
    assert_allclose(model.score_samples(rows[:2]), np.array(longer) - log_evidence)


def test_a_wide_table_with_strong_edges():
    model = BayesianTree().fit(oracle.dependent_rows(2000, [2] * 120, 0, 0.2))
    assert model.edge_probabilities_.to_numpy().sum() == pytest.approx(2 * 119)
    assert all(map(nx.is_tree, model.sample_trees(3)))


def test_weights_count_as_repeats():
    rows, repeats = oracle.dependent_rows(20, SIZES, 0), np.arange(20) % 3 + 1
    weighted = BayesianTree().fit(rows, sample_weight=repeats)
    repeated = BayesianTree().fit(rows.repeat(repeats, axis=0))
    assert weighted.log_evidence_ == pytest.approx(repeated.log_evidence_)


@pytest.mark.parametrize("prior", [{(0, 1): 0}, {(0, 1): -1}, [[0, 1], [2, 0]], np.ones((3, 3))])
def test_bad_edge_priors(prior):
    with pytest.raises(ValueError, match="edge_prior"):
        BayesianTree(edge_prior=prior).fit([[0, 1], [1, 0]])


@pytest.mark.parametrize("model", [BayesianTree(), OrderMCMC(n_samples=50, tol=1)])
def test_copies(model):
    with pytest.raises(NotFittedError):
        _ = pickle.loads(pickle.dumps(model)).edge_probabilities_
    model = model.copy().fit(oracle.dependent_rows(50, SIZES, 0))
    for twin in (model.copy(), copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert type(twin) is type(model)
        assert twin.edge_probabilities_.equals(model.edge_probabilities_)
        assert twin.adjacency_matrix_.equals(model.adjacency_matrix_)


def test_weights_are_matched_by_index():
    frame = pd.DataFrame(oracle.dependent_rows(40, SIZES, 0)).sample(frac=1, random_state=0)
    weights = pd.Series(np.arange(40.0) ** 2)
    for learn in (
        lambda w: chow_liu(frame, sample_weight=w).get_cpds(0).values,
        lambda w: BayesianTree().fit(frame, sample_weight=w).log_evidence_,
    ):
        assert_allclose(learn(weights), learn(weights.to_numpy()[frame.index]))


def test_a_prior_that_contradicts_itself_is_refused():
    twice = pd.DataFrame(np.ones((2, 2)), [0, 0], [0, 1])
    for prior, message in (({(0, 1): 1, (1, 0): 2}, "different weights"), (twice, "once")):
        with pytest.raises(ValueError, match=message):
            BayesianTree(edge_prior=prior).fit([[0, 1], [1, 0]])


def test_draws_are_fresh_without_a_seed_and_results_are_read_only():
    rows = oracle.dependent_rows(6, [2] * 6, 0)
    trees, orders = BayesianTree().fit(rows), OrderMCMC(n_samples=50, tol=1).fit(rows)
    for model, draw in ((trees, trees.sample_trees), (orders, orders.sample_dags)):
        assert len({tuple(draw()[0].edges) for _ in range(20)}) > 1
        assert len({tuple(draw(seed=1)[0].edges) for _ in range(3)}) == 1
        for name in ("edge_probabilities_", "causal_graph_", "equivalent_sample_size_"):
            with pytest.raises(AttributeError):
                setattr(model, name, None)


@pytest.mark.parametrize("model", [BayesianTree(), OrderMCMC(1, n_samples=20, tol=1)])
def test_the_default_prior_suits_few_rows_of_many_states(model):
    rows, _ = planted_sums(2150, 12, 12, 1, 0.6, stickiness=0.4)
    network = model.fit(rows[:150]).causal_graph_
    assert model.equivalent_sample_size_ > 1
    assert oracle.log_likelihoods(network, rows[150:]).mean() > -12 * np.log(12) + 1
    assert model.fit(rows[:150] % 2).equivalent_sample_size_ == 1
