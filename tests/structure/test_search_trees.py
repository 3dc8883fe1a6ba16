import copy
import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from pgm_ext.readwrite.bracket import parse_bracket
from pgm_ext.structure import TreeMetric, tree_edit_distance
from pgm_ext.structure.search import quadratic_mutual_information, search_trees
from tests.oracles.search import rooted_trees

VARIANTS = [
    {},
    {"screening": True},
    {"method": "steepest"},
    {"method": "kernel_ascent"},
    {"method": "kernel_annealing"},
]


def chain(n_nodes):
    return nx.path_graph(n_nodes, nx.DiGraph)


def weighted(n_nodes, seed=0, crowding=0.0):
    weights = np.random.default_rng(seed).normal(size=(n_nodes, n_nodes))

    def score(tree):
        crowd = crowding * sum(degree**2 for _, degree in tree.out_degree)
        return sum(weights[edge] for edge in sorted(tree.edges)) - crowd

    return score


@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_every_method_finds_the_optimum_and_scores_no_tree_twice(options):
    score, seen = weighted(6, crowding=0.3), []

    def recording(tree):
        assert nx.is_arborescence(tree)
        seen.append(frozenset(tree.edges))
        return score(tree)

    result = search_trees(chain(6), recording, max_evaluations=300, **options)
    assert result.score == score(result.tree) == max(map(score, rooted_trees(6)))
    assert len(seen) == len(set(seen)) == result.n_evaluations == len(result.trace) <= 300
    assert result.visited.path[0] == 0


@pytest.mark.parametrize(
    ("start", "ordered", "count"),
    [
        (chain(1), False, 1),
        (chain(2), True, 1),
        (chain(4), False, 16),
        (chain(4), True, 30),
        (nx.DiGraph({0: [2], 1: [3]}), False, 8),
        (nx.empty_graph(3, nx.DiGraph), False, 1),
    ],
)
def test_trees_of_one_shape_stay_distinct(start, ordered, count):
    assert search_trees(start, lambda _: 0, ordered=ordered).n_evaluations == count


@pytest.mark.parametrize("scale", [2.0**-30, 2.0**30])
@pytest.mark.parametrize("options", VARIANTS[:2], ids=str)
def test_the_walk_ignores_the_scale_of_the_score(scale, options):
    score, options = weighted(9), options | {"max_evaluations": 100}
    scaled = search_trees(chain(9), lambda tree: scale * score(tree), **options)
    assert (scaled.trace == scale * search_trees(chain(9), score, **options).trace).all()


def test_screening_saves_evaluations():
    gains = [
        search_trees(chain(12), weighted(12, seed, 0.3), max_evaluations=120, screening=on).score
        for seed in range(4)
        for on in (True, False)
    ]
    assert np.mean(gains[::2]) > np.mean(gains[1::2]) + 0.5


def test_attributes_travel_and_the_start_is_untouched():
    start = chain(4)
    start.graph["name"] = "chain"
    nx.set_node_attributes(start, {node: [node] for node in start}, "items")
    nx.set_edge_attributes(start, {edge: edge[1] for edge in start.edges}, "length")
    before = copy.deepcopy(start)

    def vandal(tree):
        value = tree.out_degree(0)
        tree.nodes[1].clear()
        tree.clear()
        return value

    result = pickle.loads(pickle.dumps(search_trees(start, vandal)))
    assert nx.utils.graphs_equal(start, before)
    assert list(result.tree.edges(data="length")) == [(0, 1, 1), (0, 2, 2), (0, 3, 3)]
    assert (result.tree.graph, dict(result.tree.nodes)) == (start.graph, dict(start.nodes))


def test_an_undirected_tree_stays_undirected():
    result = search_trees(nx.path_graph(5), lambda tree: tree.degree(4), root=2)
    assert not result.tree.is_directed()
    assert result.score == 4


def test_ordered_moves_reach_a_target_order():
    start, target = parse_bracket("{r{a{b}}{c}{d}}"), parse_bracket("{r{d{c}{b}}{a}}")
    assert search_trees(start, lambda t: -tree_edit_distance(t, target), ordered=True).score == 0


def relabel_one(tree, rng):
    tree.nodes[list(tree)[rng.integers(len(tree))]]["label"] = "abc"[rng.integers(3)]
    return tree


def grow_or_prune(tree, _):
    for node in tree if len(tree) < 5 else ():
        grown = tree.copy()
        grown.add_edge(node, len(tree))
        yield grown
    if len(tree) > 1:
        yield tree.subgraph(range(len(tree) - 1))


@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_own_moves_may_change_labels_and_nodes(options):
    start, target = parse_bracket("{a{a}{a}}"), parse_bracket("{c{b}{a}}")
    options = options | {"max_evaluations": 26}
    result = search_trees(
        start, lambda tree: -tree_edit_distance(tree, target), moves=relabel_one, **options
    )
    assert result.score == 0
    assert {label for _, label in start.nodes(data="label")} == {"a"}
    assert (
        search_trees(chain(1), nx.dag_longest_path_length, moves=grow_or_prune, **options).score
        == 4
    )


@pytest.mark.parametrize("metric", ["parents", "edit", TreeMetric(None)])
@pytest.mark.parametrize("options", VARIANTS[1::2], ids=str)
def test_results_do_not_depend_on_n_jobs(options, metric):
    options = options | {"max_evaluations": 30, "n_restarts": 3, "metric": metric}
    one, two = (search_trees(chain(6), weighted(6), n_jobs=n, **options) for n in (1, 2))
    assert one.visited.scores.tolist() == two.visited.scores.tolist()


@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_minus_infinity_rules_trees_out(options):
    def score(tree):
        return -np.inf if tree.has_edge(0, 1) else tree.out_degree(0)

    assert search_trees(chain(5), score, **options).score == 3


def test_a_deep_tree_needs_no_recursion():
    result = search_trees(chain(10_000), lambda tree: tree.out_degree(0), max_evaluations=3)
    assert nx.is_arborescence(result.tree)


@pytest.mark.parametrize(
    ("start", "options", "error", "message"),
    [
        (chain(3), {"score": lambda _: np.nan}, ValueError, r"nan.*\(0, 1\)"),
        (chain(3), {"score": lambda _: np.inf}, ValueError, "returned inf"),
        (chain(3), {"score": lambda _: None}, TypeError, "returned None"),
        (chain(3), {"score": 3}, TypeError, "score"),
        (chain(3), {"moves": lambda *_: None}, TypeError, "from moves"),
        (chain(3), {"moves": lambda *_: nx.cycle_graph(3, nx.DiGraph)}, ValueError, "cycle"),
        (chain(3), {"moves": "swap"}, ValueError, "'regraft'.*'swap'"),
        (nx.DiGraph([(0, 2), (1, 2)]), {}, ValueError, "two parents"),
        (nx.DiGraph(), {}, ValueError, "no nodes"),
        (nx.path_graph(3), {}, ValueError, "root"),
    ],
)
def test_bad_input_is_named(start, options, error, message):
    with pytest.raises(error, match=message):
        search_trees(start, **({"score": len} | options))


def test_qmi_matches_quadrature():
    u, noise = np.random.default_rng(0).normal(size=(2, 12))
    v, grid = u**2 + noise, np.arange(-10, 12, 0.05)
    first, second = (norm.pdf(grid[:, None], x, 0.6) for x in (u, v))
    gap = first @ second.T / 12 - np.outer(first.mean(axis=1), second.mean(axis=1))
    assert quadratic_mutual_information(u, v, 0.6) == pytest.approx((gap**2).sum() * 0.05**2)


def test_normalised_qmi():
    u, v = np.random.default_rng(0).random((2, 1100))
    coins = [np.column_stack([p, 1 - p]) for p in (u, (u + v) / 2)]
    binary = quadratic_mutual_information(*coins, discrete=True, normalize=True)
    assert binary == pytest.approx(np.corrcoef(u, u + v)[0, 1] ** 2)
    assert quadratic_mutual_information(u, 1e9 - 1e3 * u, normalize=True) == pytest.approx(1)
    assert quadratic_mutual_information(u, np.full(1100, 0.1), normalize=True) == 0


@pytest.mark.parametrize(
    ("arguments", "culprit"),
    [(([1, 2], [1]), "v"), (([np.nan], [1]), "u"), (([], []), "u"), (([1], [1], 0), "bandwidth")],
)
def test_qmi_names_bad_input(arguments, culprit):
    with pytest.raises(ValueError, match=culprit):
        quadratic_mutual_information(*arguments)


def test_qmi_pairs_series_by_index():
    u = pd.Series(np.linspace(-1, 1, 30))
    shuffled = (u**2).sample(frac=1, random_state=0)
    assert quadratic_mutual_information(u, shuffled) == quadratic_mutual_information(u, u**2)


@pytest.mark.parametrize(
    "options", [{}, {"method": "steepest"}, {"ordered": True, "n_restarts": 2}]
)
@pytest.mark.parametrize(("branching", "height", "best"), [(2, 3, -17), (3, 2, -14)])
def test_a_score_that_fixes_the_numbers_of_children(branching, height, best, options):
    start = nx.balanced_tree(branching, height, nx.DiGraph)
    leaves = [node for node in start if not start.out_degree(node)]
    places = dict(zip(leaves, np.random.default_rng(3).permutation(len(leaves)), strict=True))

    def score(tree):
        assert nx.is_arborescence(tree)
        if dict(tree.out_degree) != dict(start.out_degree):
            return -np.inf
        below = [[places[v] for v in nx.descendants(tree, top) if v in places] for top in tree]
        return -sum(max(group) - min(group) for group in below if group)

    assert search_trees(start, score, max_evaluations=2000, **options).score == best


@pytest.mark.parametrize("penalty", [-1e9, -500, None])
def test_huffman_s_code_is_found_under_a_finite_penalty_or_with_no_check(penalty):
    start = nx.balanced_tree(2, 3, nx.DiGraph)
    weights = dict(zip(range(7, 15), [1, 64, 2, 16, 1, 8, 32, 4], strict=True))

    def score(tree):
        if dict(tree.out_degree) != dict(start.out_degree):
            return penalty  # None is an error
        depths = nx.shortest_path_length(tree, 0)
        return -sum(weight * depths[leaf] for leaf, weight in weights.items())

    result = search_trees(start, score, moves=None if penalty else "regraft", max_evaluations=3000)
    assert result.score == -(2 + 4 + 8 + 16 + 32 + 64 + 128)


def test_a_coarse_score_is_not_taken_for_a_penalty():
    def score(tree):
        return {1: 0, 2: -1}.get(max(dict(tree.out_degree).values()), 1)

    assert search_trees(nx.path_graph(6, nx.DiGraph), score).score == 1


def test_a_score_that_allows_only_paths_to_one_leaf():
    def score(tree):
        is_path = max(dict(tree.out_degree).values()) == 1
        return -sum(abs(a - b) for a, b in tree.edges) if is_path else -np.inf

    assert search_trees(nx.path_graph([0, 5, 2, 7, 4, 1, 6, 3, 8], nx.DiGraph), score).score == -8
