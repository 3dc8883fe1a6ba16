import math
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pgm_ext.readwrite.bracket import format_bracket, parse_bracket
from pgm_ext.structure.edit_distance import (
    TreeMetric,
    metric,
    pairwise_tree_edit_distance,
    tree_edit_distance,
    tree_edit_script,
)
from tests.oracles.edit_distance import by_enumeration, by_recursion, shaped_tree, unit

pytestmark = pytest.mark.kernel

SHAPES = ["random", "forest", "deep", "chain", "left", "right", "zigzag", "binary"]


def draw_costs(rng, custom):
    """An oracle's cost, and our options for it. It is neither symmetric nor a metric."""
    if not custom:
        return unit, {}
    table = rng.uniform(0.2, 2, (4, 4))
    table[0, 1] = math.inf

    def cost(x, y):
        return table[3 if x is None else x, 3 if y is None else y]

    return cost, {
        "node_subst_cost": lambda x, y: cost(x["label"], y["label"]),
        "node_del_cost": lambda x: cost(x["label"], None),
        "node_ins_cost": lambda y: cost(None, y["label"]),
    }


def check_pair(a, b, expected, ordered=True, **costs):
    assert tree_edit_distance(a, b, ordered=ordered, **costs) == pytest.approx(expected)
    script = tree_edit_script(a, b, ordered=ordered, upper_bound=expected, **costs)
    assert sum(edit.cost for edit in script) == pytest.approx(expected)
    result = script.apply(a)
    assert set(result.edges) == set(b.edges)
    assert dict(result.nodes(data=True)) == dict(b.nodes(data=True))
    assert not ordered or format_bracket(result) == format_bracket(b)
    if expected:
        assert (
            tree_edit_distance(a, b, ordered=ordered, upper_bound=expected * 0.99, **costs) is None
        )


@pytest.mark.parametrize("custom", [False, True])
@pytest.mark.parametrize("kind", ["ordered", "constrained"])
def test_tiny_forests_match_enumeration(kind, custom):
    rng = np.random.default_rng(0)
    for _ in range(80):
        a, b = (shaped_tree(rng.choice(SHAPES[:3]), rng.integers(7), rng) for _ in range(2))
        cost, options = draw_costs(rng, custom)
        check_pair(a, b, by_enumeration(a, b, kind, cost), kind == "ordered", **options)


def test_constrained_distance_bounds_the_general_one():
    a, b = parse_bracket("{r{x{a}{b}}{c}}"), parse_bracket("{r{a}{b}{c}}")
    assert by_enumeration(a, b, "unordered") == 1
    assert tree_edit_distance(a, b, ordered=False) == by_enumeration(a, b, "constrained") == 3


@pytest.mark.parametrize("custom", [False, True])
@pytest.mark.parametrize("patience", [0, math.inf])
def test_every_shape_matches_the_recurrence(monkeypatch, patience, custom):
    monkeypatch.setattr(metric, "PATIENCE", patience)
    rng = np.random.default_rng(1)
    for shapes in product(SHAPES, repeat=2):
        a, b = (shaped_tree(shape, rng.integers(5, 22), rng) for shape in shapes)
        cost, options = draw_costs(rng, custom)
        check_pair(a, b, by_recursion(a, b, cost), **options)


@pytest.mark.parametrize("custom", [False, True])
def test_chosen_paths_agree_with_one_sided_sweeps(monkeypatch, custom):
    rng = np.random.default_rng(2)
    for shapes in product(["random", "deep", "zigzag", "left"], repeat=2):
        a, b = (shaped_tree(shape, rng.integers(100, 220), rng) for shape in shapes)
        options = draw_costs(rng, custom)[1]
        monkeypatch.setattr(metric, "PATIENCE", math.inf)
        expected = tree_edit_distance(a, b, **options)
        monkeypatch.setattr(metric, "PATIENCE", 0)
        check_pair(a, b, expected, **options)


@pytest.mark.parametrize("costs", [{}, {"node_del_cost": 0.7, "node_ins_cost": 1.1}])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_tight_bound_keeps_the_distance_of_near_trees(shape, costs):
    rng = np.random.default_rng(3)
    for _ in range(5):
        a = shaped_tree(shape, 120, rng)
        b = a.copy()
        for tree in (a, a, b, b):
            tree.remove_node(rng.choice([node for node in tree if not tree[node]]))
            tree.nodes[rng.choice(list(tree))]["label"] = 7
        check_pair(a, b, tree_edit_distance(a, b, **costs), **costs)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.booleans())
def test_metric_axioms(seed, ordered):
    rng = np.random.default_rng(seed)
    trees = [shaped_tree(shape, rng.integers(25), rng, 2) for shape in SHAPES]
    d = pairwise_tree_edit_distance(trees, trees, ordered=ordered)
    assert np.array_equal(d, d.T)
    assert np.all(d[:, None] <= d[:, :, None] + d)
    space = TreeMetric(ordered=ordered)
    keys = [space.key(space.prepare(tree)) for tree in trees]
    assert (d == 0).tolist() == [[x == y for x in keys] for y in keys]
    check_pair(trees[0], trees[1], d[0, 1], ordered)


def test_reference_distances(shared_data):
    lines = (shared_data / "ted" / "ted_test_data.txt").read_text().splitlines()
    cases = list(zip(lines[1::4], lines[2::4], lines[3::4], strict=True))
    assert len(cases) == 81
    for a, b, distance in cases:
        check_pair(parse_bracket(a), parse_bracket(b), float(distance))


def test_reference_join_counts(shared_data):
    lines = (shared_data / "ted" / "join_test_data_20.txt").read_text().splitlines()
    trees = [parse_bracket(line) for line in lines]
    counts = (shared_data / "ted" / "join_test_results_20.txt").read_text().split()
    for bound, count in enumerate(counts, start=1):
        matrix = pairwise_tree_edit_distance(trees, upper_bound=bound)
        assert np.triu(np.isfinite(matrix), 1).sum() == int(count)
