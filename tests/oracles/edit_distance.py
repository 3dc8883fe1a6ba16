"""Tree edit distance from its definitions, and trees of known shapes."""

from functools import cache
from itertools import combinations, permutations

import networkx as nx


def from_parents(parents, labels):
    tree = nx.DiGraph()
    tree.add_nodes_from((node, {"label": label}) for node, label in enumerate(labels))
    tree.add_edges_from((parent, node) for node, parent in enumerate(parents) if parent >= 0)
    return tree


def shaped_tree(shape, n, rng, n_labels=3):
    def parent(node):
        pair = (node - 1) // 2  # a comb adds two children at a time
        if shape in ("left", "right", "zigzag"):
            follows_left = shape == "left" or (shape == "zigzag" and pair % 2)
            return max(0, 2 * pair - follows_left)
        lowest = {"random": 0, "forest": -1, "deep": max(0, node - 4), "chain": node - 1}
        return pair if shape == "binary" else int(rng.integers(lowest[shape], node))

    parents = [parent(node) if node else -1 for node in range(n)]
    return from_parents(parents, rng.integers(n_labels, size=n).tolist())


def roots(tree):
    return tuple(node for node in tree if not tree.pred[node])


def unit(x, y):
    return float(x != y)


def by_recursion(a, b, cost=unit):
    """The ordered distance by the recurrence on forests. `cost` takes labels, or None."""

    @cache
    def distance(f, g):
        options = []
        if f:
            x, below_x = a.nodes[f[-1]]["label"], tuple(a[f[-1]])
            options.append(distance(f[:-1] + below_x, g) + cost(x, None))
        if g:
            y, below_y = b.nodes[g[-1]]["label"], tuple(b[g[-1]])
            options.append(distance(f, g[:-1] + below_y) + cost(None, y))
        if f and g:
            options.append(distance(f[:-1], g[:-1]) + distance(below_x, below_y) + cost(x, y))
        return min(options, default=0)

    return distance(roots(a), roots(b))


def by_enumeration(a, b, kind, cost=unit):
    """The cheapest of all "ordered", "unordered" or "constrained" mappings."""
    x, y = (nx.get_node_attributes(tree, "label") for tree in (a, b))
    up_a, up_b = ({node: nx.ancestors(tree, node) for node in tree} for tree in (a, b))
    order_a, order_b = (
        [node for root in roots(tree) for node in nx.dfs_preorder_nodes(tree, root)]
        for tree in (a, b)
    )

    def under_lca(up, first, second, third):
        return (up[first] | {first}) & (up[second] | {second}) <= up[third]

    def valid(pairs):
        if any((u in up_a[v]) != (s in up_b[t]) for (u, s), (v, t) in permutations(pairs, 2)):
            return False
        return kind != "constrained" or all(
            under_lca(up_a, u, v, w) == under_lca(up_b, r, s, t)
            for (u, r), (v, s), (w, t) in permutations(pairs, 3)
        )

    choose = combinations if kind == "ordered" else permutations
    return min(
        sum(cost(x[u], y[v]) for u, v in zip(us, vs, strict=True))
        + sum(cost(x[u], None) for u in a if u not in us)
        + sum(cost(None, y[v]) for v in b if v not in vs)
        for size in range(min(len(a), len(b)) + 1)
        for us in combinations(order_a, size)
        for vs in choose(order_b, size)
        if valid(list(zip(us, vs, strict=True)))
    )
