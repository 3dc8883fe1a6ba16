"""Tree edit distance, against x-ted, edist and apted."""

from functools import partial
from itertools import combinations

import networkx as nx
import numpy as np

from benchmarks.harness import (
    Table,
    data_folder,
    duration,
    megabytes,
    peak_memory,
    race,
    speedup,
    timed,
)
from pgm_ext.readwrite.bracket import format_bracket, parse_bracket
from pgm_ext.structure.edit_distance import (
    TreeMetric,
    pairwise_tree_edit_distance,
    tree_edit_distance,
)
from tests.oracles.edit_distance import shaped_tree

# Shape, nodes, whether x-ted and edist finish in seconds, whether apted does.
PAIRS = [
    ("random", 200, True, True),
    ("random", 1000, True, False),
    ("binary", 1023, True, False),
    ("right", 1001, True, False),
    ("left", 151, True, True),
    ("zigzag", 101, True, True),
    ("zigzag", 201, True, False),
    ("zigzag", 1001, False, False),
]
N_SAMPLED_PAIRS = 5000


def draw(shape, n, n_trees=2):
    rng = np.random.default_rng(0)
    return [shaped_tree(shape, n, rng, n_labels=10) for _ in range(n_trees)]


def peers(trees):
    """Return x-ted and edist as functions of two indices, with the trees already converted."""
    from edist.ted import standard_ted
    from xted import x_ted_compute

    for_xted, for_edist = [], []
    for tree in trees:
        index = {node: place for place, node in enumerate(nx.dfs_preorder_nodes(tree, 0))}
        labels = [str(tree.nodes[node]["label"]) for node in index]
        for_xted.append(([index.get(next(iter(tree.pred[n]), None), -1) for n in index], labels))
        for_edist.append((labels, [[index[child] for child in tree[n]] for n in index]))
    return (
        lambda i, j: x_ted_compute(*for_xted[i], *for_xted[j]),
        lambda i, j: standard_ted(*for_edist[i], *for_edist[j]),
    )


def time_apted(trees, expected):
    from apted import APTED
    from apted.helpers import Tree

    converted = [Tree.from_text(format_bracket(tree)) for tree in trees]
    distance, seconds = timed(lambda: APTED(*converted).compute_edit_distance())
    assert distance == expected
    return duration(seconds)


def single_pairs():
    table = Table(
        "Edit distance of one pair",
        "Unit costs, ten labels. Our time includes converting the networkx graphs; the peers' does"
        " not. The speed-up is over the faster of x-ted and edist. A dash was too slow to run.",
        ["Shape", "Nodes", "pgm_ext", "x-ted", "edist", "apted", "Speed-up"],
    )
    for shape, n, with_peers, with_apted in PAIRS:
        trees = draw(shape, n)
        ours = partial(tree_edit_distance, *trees)
        theirs = [partial(peer, 0, 1) for peer in peers(trees)] if with_peers else []
        distance = ours()
        assert all(peer() == distance for peer in theirs)
        own, *others = race(ours, *theirs, budget=1)
        apted = time_apted(trees, distance) if with_apted else "-"
        gain = speedup(min(others), own) if others else "-"
        table.add(shape, n, duration(own), *(list(map(duration, others)) or "--"), apted, gain)
    return table


def small_pairs():
    table = Table(
        "Edit distance of small trees",
        "The mean over 100 pairs of random trees. `tree_edit_distance` converts the networkx"
        " graphs, while `TreeMetric`, like the peers, is given converted trees.",
        ["Nodes", "x-ted", "edist", "tree_edit_distance", "Speed-up", "TreeMetric", "Speed-up"],
    )
    pairs, metric = [(i, i + 1) for i in range(100)], TreeMetric()
    for n in (10, 20, 40):
        trees = draw("random", n, 101)
        prepared = list(map(metric.prepare, trees))
        calls = [
            partial(loop, call, pairs)
            for call in (
                *peers(trees),
                lambda i, j, trees=trees: tree_edit_distance(trees[i], trees[j]),
                lambda i, j, trees=prepared: metric.distances(trees[i], [trees[j]]).item(),
            )
        ]
        assert all(call() == calls[0]() for call in calls)
        *others, whole, kept = (seconds / len(pairs) for seconds in race(*calls))
        cells = [(duration(own), speedup(min(others), own)) for own in (whole, kept)]
        table.add(n, *map(duration, others), *cells[0], *cells[1])
    return table


def loop(peer, pairs):
    return [peer(i, j) for i, j in pairs]


def all_pairs():
    table = Table(
        "Edit distances of all pairs",
        f"One core. Each peer loops over converted trees, on at most {N_SAMPLED_PAIRS:,} pairs"
        " drawn at random, and its time is scaled to all pairs.",
        ["Trees", "pgm_ext", "x-ted", "edist", "Speed-up"],
    )
    lines = (data_folder("ted") / "sentiment_dev.bracket").read_text("utf-8").splitlines()
    sets = {
        "100 random, of 40 nodes": draw("random", 40, 100),
        "1,101 sentiment parses": [parse_bracket(line) for line in lines],
    }
    for name, trees in sets.items():
        matrix, own = timed(partial(pairwise_tree_edit_distance, trees))
        pairs = np.random.default_rng(0).permutation(list(combinations(range(len(trees)), 2)))
        sample, others = pairs[:N_SAMPLED_PAIRS], []
        for peer in peers(trees):
            distances, seconds = timed(partial(loop, peer, sample.tolist()))
            assert distances == matrix[tuple(sample.T)].tolist()
            others.append(seconds * len(pairs) / len(sample))
        table.add(name, duration(own), *map(duration, others), speedup(min(others), own))
    return table


def large_pair(shape):
    tree_edit_distance(*draw(shape, 10_000))


def large_pairs():
    table = Table(
        "Edit distance of two trees of 10,000 nodes",
        "The peak resident memory of the whole process.",
        ["Shape", "Time", "Memory"],
    )
    for shape in ("random", "right"):
        n_bytes, seconds = peak_memory(large_pair, shape)
        table.add(shape, duration(seconds), megabytes(n_bytes))
    return table


def bounds():
    table = Table(
        "Edit distance with an upper bound",
        "Trees of 1,000 nodes. A near pair differs in five labels; a far pair is independent.",
        ["Shape", "Pair", "No bound", "upper_bound=10"],
    )
    for shape in ("random", "zigzag"):
        tree, far = draw(shape, 1000)
        near = tree.copy()
        nx.set_node_attributes(near, dict.fromkeys(range(0, 1000, 200), -1), "label")
        for name, other, expected in (("near", near, 5), ("far", far, None)):
            free = partial(tree_edit_distance, tree, other)
            bounded = partial(free, upper_bound=10)
            assert bounded() == expected
            table.add(shape, name, *map(duration, race(free, bounded, budget=0.3)))
    return table


def run():
    yield single_pairs()
    yield small_pairs()
    yield bounds()
    yield large_pairs()
    yield all_pairs()
