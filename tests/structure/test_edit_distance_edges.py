import math

import networkx as nx
import numpy as np
import pytest

from pgm_ext.readwrite import parse_bracket
from pgm_ext.structure import (
    TreeMetric,
    pairwise_tree_edit_distance,
    search_trees,
    tree_edit_distance,
    tree_edit_script,
)
from tests.oracles.edit_distance import by_enumeration, by_recursion, shaped_tree, unit

pytestmark = pytest.mark.kernel


def draw(n, rng):
    tree = shaped_tree(rng.choice(["random", "forest", "deep"]), n, rng, n_labels=2)
    nx.set_edge_attributes(tree, {edge: int(rng.integers(3)) for edge in tree.edges}, "label")
    return tree


def folded(tree):
    """Label each node with its own label and that of the edge above it, for the oracles."""
    above = {child: label for _, child, label in tree.edges(data="label")}
    result = tree.copy()
    for node, data in result.nodes(data=True):
        data["label"] = data["label"], above.get(node)
    return result


def priced(between_nodes, between_edges, deletion=1):
    def cost(x, y):
        if x is None or y is None:
            return 1 if x is None else deletion
        edges = unit if None in (x[1], y[1]) else between_edges
        return between_nodes(x[0], y[0]) + edges(x[1], y[1])

    return cost


def rise(x, y):
    """A cost that is not symmetric, and charges nothing for some changes."""
    return 0.4 * max(y - x, 0)


def on_labels(cost):
    return lambda x, y: cost(x["label"], y["label"])


COSTS = {
    "unit": (unit, {}),
    "match": (unit, {"node_match": on_labels(lambda x, y: x == y)}),
    "deletion": (lambda x, y: 0.7 if y is None else unit(x, y), {"node_del_cost": 0.7}),
    "nodes": (priced(rise, unit), {"node_subst_cost": on_labels(rise)}),
    "edges": (priced(unit, rise, 2), {"edge_subst_cost": on_labels(rise), "node_del_cost": 2}),
}


def check_pair(a, b, expected, **options):
    options["edge_label"] = "label"
    assert tree_edit_distance(a, b, **options) == pytest.approx(expected)
    script = tree_edit_script(a, b, upper_bound=expected, **options)
    assert sum(edit.cost for edit in script) == pytest.approx(expected)
    assert nx.utils.graphs_equal(script.apply(a), b)
    if expected:
        assert tree_edit_distance(a, b, upper_bound=0.99 * expected, **options) is None


@pytest.mark.parametrize("costs", COSTS)
@pytest.mark.parametrize("kind", ["ordered", "constrained"])
def test_tiny_forests_match_enumeration(kind, costs):
    (cost, options), rng = COSTS[costs], np.random.default_rng(0)
    for _ in range(30):
        a, b = (draw(rng.integers(6), rng) for _ in range(2))
        expected = by_enumeration(folded(a), folded(b), kind, cost)
        check_pair(a, b, expected, ordered=kind == "ordered", **options)


@pytest.mark.parametrize("costs", COSTS)
def test_larger_forests_match_the_recurrence(costs):
    (cost, options), rng = COSTS[costs], np.random.default_rng(1)
    trees = [draw(n, rng) for n in (12, 15, 16)]
    expected = [[by_recursion(folded(a), folded(b), cost) for b in trees] for a in trees]
    matrix = pairwise_tree_edit_distance(trees, edge_label="label", **options)
    np.testing.assert_allclose(matrix, expected)
    check_pair(*trees[:2], expected[0][1], **options)


@pytest.mark.parametrize("kind", [nx.DiGraph, nx.Graph, nx.MultiDiGraph, nx.MultiGraph])
def test_edges_count_only_when_asked_for(kind):
    a, b = (kind([(0, 1, {"kind": [x]}), (1, 2, {"kind": None})]) for x in "xy")
    options = {"label": None, "root": 0}
    assert tree_edit_distance(a, b, **options) == 0
    [edit] = tree_edit_script(a, b, edge_label="kind", **options)
    assert (edit.kind, edit.node, edit.edge_attributes) == ("relabel", 1, {"kind": ["y"]})
    assert tree_edit_distance(a, b, edge_subst_cost=lambda *_: 0.25, **options) == 0.5


def test_a_script_keeps_no_hold_on_its_trees():
    a, b = (draw(8, np.random.default_rng(seed)) for seed in (0, 1))
    script, expected = tree_edit_script(a, b, edge_label="label"), b.copy()
    nx.set_edge_attributes(b, -1, "label")
    assert nx.utils.graphs_equal(script.apply(a), expected)


def test_keys_tell_edges_apart():
    metric = TreeMetric(None, ordered=False, edge_label="weight")
    trees = [nx.DiGraph() for _ in range(3)]
    for tree, (left, right) in zip(trees, [(1, 2), (2, 1), (2, 2)], strict=True):
        tree.add_weighted_edges_from([(0, 1, left), (0, 2, right)])
    first, swapped, other = (metric.key(metric.prepare(tree)) for tree in trees)
    assert first == swapped != other


def test_mistakes_are_named():
    tree = parse_bracket("{a{b}}")
    with pytest.raises(
        ValueError, match="edge above node 1 of the first tree has no attribute 'x'"
    ):
        tree_edit_distance(tree, tree, edge_label="x")
    with pytest.raises(ValueError, match=r"edge_subst_cost .* nan"):
        tree_edit_distance(tree, tree, edge_subst_cost=lambda *_: math.nan)
    with pytest.raises(TypeError, match="edge_subst_cost must be a function"):
        tree_edit_distance(tree, tree, edge_subst_cost=1)


def test_a_search_measures_distance_on_edges():
    def flip(tree, rng):
        tree.edges[0, rng.integers(1, 4)]["weight"] ^= 1
        return tree

    start = nx.DiGraph((0, leaf, {"weight": 0}) for leaf in (1, 2, 3))
    metric = TreeMetric(None, ordered=False, edge_label="weight")
    result = search_trees(
        start, lambda tree: tree.size("weight"), moves=flip, metric=metric, screening=True
    )
    scores = result.visited.scores
    assert result.score == 3
    assert (result.visited.distances(metric=metric) == abs(scores[:, None] - scores)).all()


@pytest.mark.parametrize("option", ["label", "edge_label"])
def test_a_list_of_attributes_is_refused_by_name(option):
    with pytest.raises(TypeError, match=f"^{option} must be the name of one attribute"):
        TreeMetric(**{option: ["role"]})
