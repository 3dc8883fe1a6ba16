"""From pair counts to the most likely trees (Chow and Liu, 1968), and on to pgmpy networks."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import networkx as nx
import numpy as np
from pgmpy.factors.discrete import TabularCPD
from pgmpy.models import DiscreteBayesianNetwork

from pgm_ext._kernels import trees_pairs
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
    gains = edge_gains(counter, counts)
    if penalty is not None:
        freedom = counter.cardinalities - 1.0
        gains -= penalty * freedom[:, None] * freedom
    if shared:
        gains = gains.sum(axis=0, keepdims=True)
    parents, orders = maximum_forests(gains, root, -np.inf if penalty is None else 0)
    if shared:
        parents, orders = np.tile(parents, (len(counts), 1)), np.tile(orders, (len(counts), 1))
    return Forests(parents, orders, conditional_tables(counter, counts, parents))


def edge_gains(counter: PairCounter, counts: FloatArray) -> FloatArray:
    """Return each pair's mutual information times the number of rows, (n, n) or (K, n, n).

    Margins come from each pair's own table, since smoothing may differ from pair to pair.
    """
    gains = np.empty(counts.shape[:-2] + counter.cardinalities.shape * 2)
    trees_pairs.edge_gains(counter.offsets, np.ascontiguousarray(counts, float), gains)
    return gains


def maximum_forests(
    gains: FloatArray, root: int = 0, floor: float = -np.inf
) -> tuple[IntArray, IntArray]:
    """Return the parents and orders of maximum spanning forests; an edge gains over `floor`.

    `gains` is (K, n, n). A piece that lacks `root` is rooted at its first node. Of equal gains, the
    earlier in the upper triangle wins.
    """
    parents, orders = np.empty(gains.shape[:2], np.intp), np.empty(gains.shape[:2], np.intp)
    trees_pairs.maximum_forests(np.ascontiguousarray(gains, float), root, floor, parents, orders)
    return parents, orders


def conditional_tables(counter: PairCounter, counts: FloatArray, parents: IntArray) -> FloatArray:
    """Return the tables of one forest, or of K forests given stacks of `counts` and `parents`.

    A parent's state that has no count gives a uniform column.
    """
    tables = np.empty((*parents.shape[:-1], counter.n_states, counter.most_states))
    counts, parents = np.ascontiguousarray(counts, float), np.ascontiguousarray(parents, np.intp)
    trees_pairs.conditional_tables(counter.offsets, counts, parents, tables)
    return tables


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
