"""From pair counts to the most likely trees (Chow and Liu, 1968), and on to pgmpy networks."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import networkx as nx
import numpy as np
from pgmpy.factors.discrete import TabularCPD
from pgmpy.models import DiscreteBayesianNetwork
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree

from pgm_ext._utils.frames import Schema
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.learning.pair_counts import PairCounter

NO_PARENT = -1


class Forests(NamedTuple):
    """K directed forests over the same n columns, whose S states are numbered together.

    Attributes
    ----------
    parents
        (K, n): each column's parent, or `NO_PARENT`.
    orders
        (K, n): the columns, with parents before children.
    tables
        (K, S, most states): P(state | parent's state). A root uses the first column.
    """

    parents: IntArray
    orders: IntArray
    tables: FloatArray


def fit_forests(
    counter: PairCounter,
    counts: FloatArray,
    *,
    penalty: float | None = None,
    shared: bool = False,
    root: int = 0,
) -> Forests:
    """Return the most likely tree for each of the smoothed pair `counts`, (K, S, S).

    With a `penalty`, in nats per parameter, only edges that gain more than they cost are kept.
    With `shared`, all the trees have one structure.
    """
    groups = counter.groups(len(counts))
    gains = np.concatenate([edge_gains(counter, counts[group]) for group in groups])
    if penalty is not None:
        gains -= penalty * np.outer(counter.cardinalities - 1, counter.cardinalities - 1)
    if shared:
        gains = gains.sum(axis=0, keepdims=True)
    if penalty is not None:
        gains[gains <= 0] = -np.inf
    parents, orders = maximum_forests(gains, root)
    if shared:
        parents, orders = np.tile(parents, (len(counts), 1)), np.tile(orders, (len(counts), 1))
    return Forests(parents, orders, conditional_tables(counter, counts, parents))


def edge_gains(counter: PairCounter, counts: FloatArray) -> FloatArray:
    """Return each pair's mutual information times the number of rows, (n, n) or (K, n, n).

    Margins come from each pair's own table, since smoothing may differ from pair to pair.
    """
    margins = counter.sum_states(counts).mT
    totals = counter.sum_states(margins)
    singles = counter.sum_states(_x_log_x(margins))
    gains = counter.sum_blocks(_x_log_x(counts)) - singles - singles.mT + _x_log_x(totals)
    least = totals.min(axis=(-2, -1), keepdims=True)
    return gains * np.divide(least, totals, out=np.zeros_like(totals), where=totals > 0)


def _x_log_x(values: FloatArray) -> FloatArray:
    logs = np.maximum(values, np.finfo(float).tiny)
    np.log(logs, out=logs)
    logs *= values
    return logs


def maximum_forests(gains: FloatArray, root: int = 0) -> tuple[IntArray, IntArray]:
    """Return the parents and orders of maximum spanning forests; a gain of -inf is no edge.

    `gains` is (K, n, n). A piece that lacks `root` is rooted at its first node.
    """
    n_graphs, n, _ = gains.shape
    graph, u, v = np.nonzero(np.triu(gains > -np.inf, 1))
    values = gains[graph, u, v]
    # scipy minimises, and reads zero as no edge.
    highest, lowest = values.max(initial=0), values.min(initial=0)
    costs = 1 + (highest - values) / (highest - lowest or 1)
    # One hub joins every node at a greater cost, so that one search serves all the pieces.
    hub = n_graphs * n
    spokes = np.tile(np.where(np.arange(n) == root, 3, 4 + np.arange(n)), n_graphs)
    sources = np.concatenate([graph * n + u, np.full(hub, hub)])
    targets = np.concatenate([graph * n + v, np.arange(hub)]).astype(np.int32)
    starts = np.searchsorted(sources, np.arange(hub + 2)).astype(np.int32)
    joined = sparse.csr_array((np.concatenate([costs, spokes]), targets, starts), (hub + 1,) * 2)
    visits, above = breadth_first_order(minimum_spanning_tree(joined), hub, directed=False)
    parents = np.where(above[:hub] == hub, NO_PARENT, above[:hub] % n)
    orders = visits[1:][np.argsort(visits[1:] // n, kind="stable")] % n
    return parents.reshape(-1, n).astype(np.intp), orders.reshape(-1, n).astype(np.intp)


def conditional_tables(counter: PairCounter, counts: FloatArray, parents: IntArray) -> FloatArray:
    """Return the tables of one forest, or of K forests given stacks of `counts` and `parents`.

    A parent's state that has no count gives a uniform column.
    """
    # A root takes the margin of its table with a child, which is smoothed as the others are.
    partners, linked = np.indices(parents.shape)[-1], parents != NO_PARENT
    *forests, children = np.nonzero(linked)
    partners[(*forests, parents[linked])] = children
    partner = np.where(linked, parents, partners)[..., counter.column_of, None]
    given = np.arange(counter.cardinalities.max())
    columns = np.minimum(counter.offsets[partner] + given, counter.n_states - 1)
    tables = np.take_along_axis(counts, columns, axis=-1) * (given < counter.cardinalities[partner])
    at_root = ~linked[..., counter.column_of]
    tables[at_root] = tables[at_root].sum(axis=1, keepdims=True)
    tables += (counter.sum_states(tables) == 0)[..., counter.column_of, :]
    return np.ascontiguousarray(tables / counter.sum_states(tables)[..., counter.column_of, :])


def tree_network(schema: Schema, parents: IntArray, tables: FloatArray) -> DiscreteBayesianNetwork:
    """Return one forest as a pgmpy network."""
    sizes = schema.cardinalities
    families = [[] if parent == NO_PARENT else [parent] for parent in parents.tolist()]
    widths = np.where(parents == NO_PARENT, 1, sizes[parents])
    blocks = np.split(tables, np.cumsum(sizes)[:-1])
    cut = (block[:, :width] for block, width in zip(blocks, widths, strict=True))
    return bayesian_network(schema, families, cut)


def bayesian_network(
    schema: Schema, families: Iterable[Sequence[int]], tables: Iterable[FloatArray]
) -> DiscreteBayesianNetwork:
    """Return a network from each column's parents, which form no cycle, and its CPD's values."""
    network = DiscreteBayesianNetwork()
    network.add_nodes_from(schema.columns)
    edges = []
    for child, (parents, table) in enumerate(zip(families, tables, strict=True)):
        states = {schema.columns[v]: list(schema.states[v]) for v in (child, *parents)}
        name, *given = states
        sizes = [len(states[parent]) for parent in given]
        # add_cpds and add_edge search the whole network on every call.
        network.cpds.append(TabularCPD(name, len(table), table, given or None, sizes, states))
        edges += [(parent, name) for parent in given]
    nx.DiGraph.add_edges_from(network, edges, weight=None)
    return network
