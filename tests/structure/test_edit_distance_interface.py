import copy
import math
import pickle
import signal
from collections import Counter
from types import SimpleNamespace

import joblib
import networkx as nx
import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from sklearn.neighbors import KNeighborsClassifier

from pgm_ext import TooLargeError
from pgm_ext.readwrite.bracket import format_bracket, parse_bracket
from pgm_ext.structure.edit_distance import (
    TreeMetric,
    pairwise_tree_edit_distance,
    tree_edit_distance,
    tree_edit_script,
)
from tests.oracles.edit_distance import from_parents, shaped_tree

TREE = parse_bracket("{r{a{c}}{b}}")


def draw(shape, n, n_trees=2):
    rng = np.random.default_rng(0)
    return [shaped_tree(shape, n, rng) for _ in range(n_trees)]


def test_numbering_does_not_count_but_empty_labels_do():
    assert tree_edit_distance(from_parents([-1, 0, 0, 1], "rabc"), TREE) == 0
    assert tree_edit_distance(parse_bracket("{r{}}"), parse_bracket("{r}")) == 1


@pytest.mark.parametrize("ordered", [True, False])
def test_a_deep_chain(ordered):
    chain, node = from_parents(range(-1, 9999), "a" * 10_000), parse_bracket("{a}")
    assert tree_edit_distance(chain, node, ordered=ordered) == 9999
    assert len(tree_edit_script(node, chain, ordered=ordered).apply(node)) == 10_000


@pytest.mark.parametrize("ordered", [True, False])
def test_a_pair_too_large_is_refused_with_its_size(ordered):
    chain = from_parents(range(-1, 29_999), "a" * 30_000)
    with pytest.raises(TooLargeError, match=r"30,000 and 30,000 nodes would need .* GiB"):
        tree_edit_distance(chain, chain, ordered=ordered)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (nx.DiGraph([(0, 1), (1, 0)]), "0 of the second tree lies on or below a cycle"),
        (nx.DiGraph([(0, 0)]), "cycle"),
        (nx.DiGraph([(0, 2), (1, 2)]), "2 of the second tree has two parents"),
        (nx.MultiDiGraph([(0, 1), (0, 1)]), "parallel edges from 0 to 1"),
        (nx.path_graph(2), "root must be one of its nodes"),
        (nx.Graph([(0, 1), (1, 2), (2, 0)], root=0), "cycle"),
        (nx.Graph([(0, 1), (2, 3)], root=0), "2 of the second tree is not connected"),
    ],
)
def test_other_graphs_are_refused(graph, message):
    with pytest.raises(ValueError, match=message):
        tree_edit_distance(TREE, graph, label=None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "lable"}, r"no attribute 'lable'; it has \['label'\]"),
        ({"label": "lable", "node_del_cost": lambda _: 1}, "no attribute 'lable'"),
        ({"node_del_cost": -1}, "node_del_cost .* -1"),
        ({"node_ins_cost": lambda _: math.inf}, "node_ins_cost .* inf for {'label': 'r'}"),
        ({"node_subst_cost": lambda *_: math.nan}, "node_subst_cost .* nan"),
        ({"node_subst_cost": lambda *_: None}, "node_subst_cost .* None"),
        ({"upper_bound": -1}, "upper_bound"),
        ({"ordered": "no"}, "ordered"),
        ({"root": 1}, "1 is not a root"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        tree_edit_distance(TREE, TREE, **options)


def test_undirected_trees_hang_from_their_roots():
    path, fork = nx.path_graph(3), parse_bracket("{{}{}}")
    assert tree_edit_distance(path, path, label=None, root=0) == 0
    assert tree_edit_distance(path, path, label=None, root=(0, 1)) == 2
    assert tree_edit_distance(path, fork, label=None, root=(1, None)) == 0
    assert tree_edit_distance(path, fork, label=None, root=1) == 0
    script = tree_edit_script(path, path, label=None, root=(0, 1))
    assert list(script.apply(path).edges) == [(1, 0), (1, 2)]


@pytest.mark.parametrize(
    "make",
    [
        lambda x: [x, [math.nan * x]],
        lambda x: {"key": {x}},
        lambda x: np.array([x, np.nan]),
        lambda x: SimpleNamespace(value=x),
    ],
)
@pytest.mark.parametrize("options", [{}, {"node_del_cost": lambda _: 1}])
def test_unhashable_labels_compare_by_value(make, options):
    a, b = (from_parents([-1, 0], map(make, values)) for values in ((1, 2), (1, 3)))
    assert tree_edit_distance(a, b, **options) == 1


def test_costs_are_evaluated_once_for_each_pair_of_labels():
    calls = Counter()

    def cost(*nodes):
        calls[tuple(node["label"] for node in nodes)] += 1
        return 1

    pairwise_tree_edit_distance(draw("random", 30, 5), node_subst_cost=cost, node_del_cost=cost)
    assert list(calls.values()) == [1] * 12


def test_costs_see_every_attribute():
    a, b = parse_bracket("{a{a}}"), parse_bracket("{a{a}}")
    b.nodes[1]["color"] = "red"
    match = nx.isomorphism.categorical_node_match("color", None)
    assert (tree_edit_distance(a, b), tree_edit_distance(a, b, node_match=match)) == (0, 1)


@pytest.mark.parametrize("ordered", [True, False])
def test_huge_costs_do_not_swamp_small_ones(ordered):
    a, b = parse_bracket("{r{a}{b}{c}}"), parse_bracket("{r{c}{b}{a}}")
    distance = tree_edit_distance(a, b, ordered=ordered, node_del_cost=1e20, node_ins_cost=1e20)
    assert distance == (2 if ordered else 0)
    leaf = parse_bracket("{a}")
    costs = {"node_del_cost": lambda node: 1e20 if node["label"] == "a" else 1}
    assert tree_edit_distance(a, leaf, ordered=ordered, **costs) == 3


def test_wide_nodes_are_paired_optimally():
    costs = np.random.default_rng(0).random((30, 40))
    a, b = (from_parents([-1] * n, range(n)) for n in costs.shape)
    distance = tree_edit_distance(
        a, b, ordered=False, node_subst_cost=lambda x, y: costs[x["label"], y["label"]]
    )
    assert distance == pytest.approx(costs[linear_sum_assignment(costs)].sum() + 10)


@pytest.mark.parametrize("backend", ["threading", "loky"])
@pytest.mark.parametrize("options", [{}, {"node_del_cost": lambda node: 1 + node["label"]}])
def test_pairwise_equals_single_calls_on_any_backend(backend, options):
    trees = [*draw("random", 12, 4), nx.DiGraph()]
    expected = [[tree_edit_distance(a, b, **options) for b in trees] for a in trees]
    with joblib.parallel_config(backend=backend):
        assert pairwise_tree_edit_distance(trees, n_jobs=2, **options).tolist() == expected
    assert pairwise_tree_edit_distance([], trees, **options).shape == (0, 5)
    assert pairwise_tree_edit_distance(trees, [], **options).shape == (5, 0)


def test_pairwise_suits_scikit_learn():
    train, new = draw("chain", 20) + draw("binary", 20), draw("binary", 18, 1)
    model = KNeighborsClassifier(1, metric="precomputed")
    model.fit(pairwise_tree_edit_distance(train), list("ccbb"))
    assert model.predict(pairwise_tree_edit_distance(new, train)).tolist() == ["b"]


def test_scripts_pickle_and_leave_their_inputs_alone():
    a, b = draw("random", 15)
    before = copy.deepcopy(a)
    script = pickle.loads(pickle.dumps(tree_edit_script(a, b)))
    assert format_bracket(script.apply(a)) == format_bracket(b)
    assert nx.utils.graphs_equal(a, before)
    with pytest.raises(ValueError, match="another tree"):
        script.apply(TREE)


def test_prepared_trees_are_reusable():
    metric = TreeMetric(node_ins_cost=2)
    trees = [metric.prepare(parse_bracket(text)) for text in ("{a}", "{a{b}}", "{c}")]
    assert metric.distances(trees[0], trees).tolist() == [0, 2, 1]
    assert metric.distances(trees[1], trees, upper_bound=1).tolist() == [1, 0, math.inf]


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
def test_ctrl_c_gets_through():
    metric = TreeMetric()
    a, b = map(metric.prepare, draw("zigzag", 4000))
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            metric.distances(a, [b])
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert any("spend" in entry.name for entry in caught.traceback)
