"""Edit distance as functions of networkx graphs."""

import math
from collections.abc import Hashable, Iterable, Sequence
from itertools import compress
from typing import TypeAlias, Unpack, cast

import networkx as nx

from pgm_ext._utils.types import FloatArray
from pgm_ext.structure.edit_distance.costs import CostOptions, NodeCost, NodeMatch, PairCost
from pgm_ext.structure.edit_distance.metric import TreeMetric
from pgm_ext.structure.edit_distance.script import EditScript, write_edits

Roots: TypeAlias = Hashable | list[Hashable]

_NAMES = ("the first tree", "the second tree")


def tree_edit_distance(
    a: nx.Graph,
    b: nx.Graph,
    label: Hashable = "label",
    ordered: bool = True,
    *,
    edge_label: Hashable = None,
    root: Roots = None,
    upper_bound: float | None = None,
    node_match: NodeMatch = None,
    node_subst_cost: PairCost = None,
    node_del_cost: NodeCost = None,
    node_ins_cost: NodeCost = None,
    edge_subst_cost: PairCost = None,
) -> float | None:
    """Return the least cost of deleting, inserting and relabelling nodes to turn `a` into `b`.

    Time is at most cubic in the number of nodes, and memory quadratic.

    Parameters
    ----------
    a, b
        Trees or forests, with edges from parent to child. Children, and the roots of a forest,
        are in the order in which they were added.
    label
        The node attribute to compare, which every node must have. None compares shapes alone.
    ordered
        If false, ignore the order of siblings and return the constrained distance, in which
        disjoint subtrees map to disjoint subtrees. It bounds the general unordered distance,
        which is NP-hard, from above.
    edge_label
        An edge attribute to compare too, which every edge must have. An edge belongs to the node
        below it: the two are deleted, inserted or relabelled in one edit. That a root has no edge
        counts as a label of its own.
    root
        For undirected trees: a node that they all have, or a pair with one for each.
    upper_bound
        Return None if the distance is greater. A small bound saves most of the work.
    node_match, node_subst_cost
        Functions of two nodes' attribute dicts that replace the comparison of labels: whether they
        are equal, or the cost of matching them (inf forbids it). The second takes precedence.
    node_del_cost, node_ins_cost
        A number, or a function of a node's attribute dict; 1 by default. Each function is called
        once for each distinct dict, or pair of them.
    edge_subst_cost
        A function of two edges' attribute dicts that replaces the comparison of their labels; a
        root against an edge costs 1. With this or `node_subst_cost`, a match costs the sum of
        what its nodes and its edges cost.

    Raises
    ------
    TooLargeError
        If the pair needs more than 2 GiB.

    References
    ----------
    Zhang and Shasha, "Simple fast algorithms for the editing distance between trees and related
    problems", 1989.
    Pawlik and Augsten, "RTED: a robust algorithm for the tree edit distance", 2011.
    Zhang, "A constrained edit distance between unordered labeled trees", 1996.

    Examples
    --------
    >>> from pgm_ext.readwrite.bracket import parse_bracket
    >>> a, b = parse_bracket("{r{a}{b}}"), parse_bracket("{r{b}{a}}")
    >>> tree_edit_distance(a, b), tree_edit_distance(a, b, ordered=False)
    (2.0, 0.0)
    """
    metric = TreeMetric(
        label,
        ordered,
        edge_label=edge_label,
        node_match=node_match,
        node_subst_cost=node_subst_cost,
        node_del_cost=node_del_cost,
        node_ins_cost=node_ins_cost,
        edge_subst_cost=edge_subst_cost,
    )
    root_a, root_b = _each_root(root, (a, b))
    source, target = metric.prepare(a, root_a, _NAMES[0]), metric.prepare(b, root_b, _NAMES[1])
    distance: float = metric.distances(source, [target], upper_bound=upper_bound).item()
    return None if distance == math.inf else distance


def tree_edit_script(
    a: nx.Graph,
    b: nx.Graph,
    label: Hashable = "label",
    ordered: bool = True,
    *,
    edge_label: Hashable = None,
    root: Roots = None,
    upper_bound: float | None = None,
    **costs: Unpack[CostOptions],
) -> EditScript | None:
    """Return a cheapest sequence of edits that turns `a` into `b`, with its mapping of nodes.

    The method and its sources are those of `tree_edit_distance`.

    Parameters
    ----------
    a, b, label, ordered, edge_label, root
        As in `tree_edit_distance`.
    upper_bound
        Return None if the distance is greater.
    **costs
        `node_match` and the options that end in ``_cost``, as there.

    Examples
    --------
    >>> from pgm_ext.readwrite.bracket import format_bracket, parse_bracket
    >>> a, b = parse_bracket("{r{a}{b}}"), parse_bracket("{r{x{a}{c}}}")
    >>> script = tree_edit_script(a, b)
    >>> [(edit.kind, edit.attributes) for edit in script]
    [('relabel', {'label': 'c'}), ('insert', {'label': 'x'})]
    >>> format_bracket(script.apply(a))
    '{r{x{a}{c}}}'
    """
    metric = TreeMetric(label, ordered, edge_label=edge_label, **costs)
    root_a, root_b = _each_root(root, (a, b))
    source, target = map(metric.prepare, (a, b), (root_a, root_b), _NAMES)
    alignment = metric.align(source, target, upper_bound=upper_bound)
    if alignment is None:
        return None
    mapping, operations = write_edits(metric, (a, b), (source, target), alignment)
    return EditScript(alignment.distance, mapping, operations, (root_a, root_b))


def pairwise_tree_edit_distance(
    trees: Iterable[nx.Graph],
    others: Iterable[nx.Graph] | None = None,
    *,
    label: Hashable = "label",
    ordered: bool = True,
    edge_label: Hashable = None,
    root: Roots = None,
    upper_bound: float | None = None,
    n_jobs: int | None = None,
    **costs: Unpack[CostOptions],
) -> FloatArray:
    """Return the distance from each of `trees` to each of `others`, or to each of `trees`.

    The array suits scikit-learn's ``metric="precomputed"``: fit on that of the training trees,
    and predict from that of ``(new_trees, training_trees)``.

    Parameters
    ----------
    trees, others
        The trees of the rows and of the columns. Each is prepared once.
    label, ordered, edge_label
        As in `tree_edit_distance`, which gives the method and its sources.
    root
        For undirected trees: a node that they all have, or a list with one for each.
    upper_bound
        Greater distances are inf.
    n_jobs
        The workers that share the rows.
    **costs
        `node_match` and the options that end in ``_cost``, as there.

    Examples
    --------
    >>> from pgm_ext.readwrite.bracket import parse_bracket
    >>> pairwise_tree_edit_distance(map(parse_bracket, ["{a}", "{a{b}{c}}"]))
    array([[0., 2.],
           [2., 0.]])
    """
    if isinstance(trees, nx.Graph) or isinstance(others, nx.Graph):
        raise TypeError("Expected lists of trees; tree_edit_distance compares a single pair.")
    metric = TreeMetric(label, ordered, edge_label=edge_label, **costs)
    graphs = {f"trees[{index}]": tree for index, tree in enumerate(trees)}
    n_rows = len(graphs)
    if others is not None:
        graphs |= {f"others[{index}]": tree for index, tree in enumerate(others)}
    roots = _each_root(root, list(graphs.values()))
    prepared = list(map(metric.prepare, graphs.values(), roots, graphs))
    targets = None if others is None else prepared[n_rows:]
    return metric.pairwise(prepared[:n_rows], targets, upper_bound=upper_bound, n_jobs=n_jobs)


def _each_root(root: Roots, graphs: Sequence[nx.Graph]) -> list[Hashable | None]:
    """Read `root` as a node of every undirected graph if it is one, or else as a node for each."""
    if root is None:
        return [None] * len(graphs)
    wanted = [isinstance(graph, nx.Graph) and not graph.is_directed() for graph in graphs]
    undirected = list(compress(graphs, wanted))
    shared = bool(undirected) and all(root in graph for graph in undirected)
    if not shared and isinstance(root, list | tuple) and len(root) == len(graphs):
        return list(root)
    node = cast(Hashable, root)
    return [node if wants or not undirected else None for wants in wanted]
