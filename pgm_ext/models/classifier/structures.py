"""Each variable's parents in a classifier. The class is the last variable."""

import reprlib
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import networkx as nx
import numpy as np
import pandas as pd

from pgm_ext._utils.checks import check_memory
from pgm_ext._utils.states import MISSING
from pgm_ext._utils.types import IntArray, Variable
from pgm_ext.learning.dags import search_dag
from pgm_ext.learning.network_counts import Rows
from pgm_ext.learning.pair_counts import PairCounter
from pgm_ext.learning.trees import NO_PARENT, edge_gains, maximum_forests

Parents: TypeAlias = tuple[tuple[int, ...], ...]
Edge: TypeAlias = tuple[Variable, Variable]

NAMED_STRUCTURES = ("naive", "tan", "learned")
DEFAULT_TARGET = "class"
_MOST_PARENTS = 3  # more gained nothing on the tables on which the cuts were tuned
_BYTES_PER_COUNT = 48  # in all the arrays that one class's gains need
_FAINT = 1e-6  # rows, which keep a pair that is never seen together from having no table
_DECIMALS = 6  # of a gain, so that rounding breaks no ties


def naive(n_features: int) -> Parents:
    """Make the class the only parent of every feature."""
    return ((n_features,),) * n_features + ((),)


def tree_augmented(rows: Rows, sizes: IntArray) -> Parents:
    """Add the spanning tree of greatest n I(u; v | class), each over the n rows that show u and v.

    Chance alone gives half a nat for each degree of freedom among the states that a class shows.
    That is taken off, lest a column with many states become everybody's parent.
    """
    target, n_classes, sizes = len(sizes) - 1, int(sizes[-1]), sizes[:-1]
    codes, classes = rows.codes[:, :-1], rows.codes[:, -1]
    has_gaps = codes.min(axis=0) == MISSING
    n_states = int((sizes + has_gaps).sum())
    check_memory(
        _BYTES_PER_COUNT * n_states**2,
        f"Counting the pairs of {n_states:,} states in {target:,} columns",
        advice='Select fewer columns, or use structure="naive".',
    )
    # An empty cell is counted as a first state of its own, which is then left out.
    with_gaps, counter = PairCounter(sizes + has_gaps), PairCounter(sizes)
    shown = np.flatnonzero(with_gaps.state_of >= has_gaps[with_gaps.column_of])
    gains = np.zeros((target, target))
    for label in range(n_classes):
        own = classes == label
        counts = with_gaps.count(codes[own] + has_gaps.astype(codes.dtype), rows.weights[own])
        freedom = np.maximum(counter.sum_states(np.sign(counts.diagonal()[shown])) - 1, 0)
        gains -= 0.5 * np.outer(freedom, freedom)
        if has_gaps.any():
            counts = counts[np.ix_(shown, shown)] + counter.spread(_FAINT)
            totals = counter.sum_blocks(counts)
            gains += edge_gains(counter, counts) * (totals / totals.min())
        else:
            gains += edge_gains(counter, counts)
    gains[sizes == 1] = gains[:, sizes == 1] = -np.inf
    [tree], _ = maximum_forests(gains.round(_DECIMALS)[None])
    return (*((target,) if up == NO_PARENT else (target, up) for up in tree.tolist()), ())


def learned(
    rows: Rows, sizes: IntArray, max_parents: int | None, rng: np.random.Generator
) -> Parents:
    """Search all networks by the K2 score, which keeps edges that the BIC finds too costly."""
    rows = rows.merged()
    rows = rows[np.lexsort(rows.codes.T)]  # so that the order of the rows breaks no ties
    most = max_parents or _MOST_PARENTS
    return search_dag(
        rows.codes, sizes, score="k2", max_parents=most, weights=rows.weights, seed=rng
    )


def as_edges(structure: object) -> list[Edge]:
    """Return a given structure as pairs, which form no cycle."""
    if isinstance(structure, str) or not isinstance(structure, Iterable):
        raise ValueError(
            f"structure must be one of {NAMED_STRUCTURES} or a list of edges, not {structure!r}."
        )
    edges = []
    for edge in structure:
        if isinstance(edge, str) or not isinstance(edge, Sequence | np.ndarray) or len(edge) != 2:
            raise ValueError(f"Each edge of structure must be (parent, child), not {edge!r}.")
        edges.append((edge[0], edge[1]))
    if not nx.is_directed_acyclic_graph(graph := nx.DiGraph(edges)):
        raise ValueError(f"structure must have no cycle, but has {nx.find_cycle(graph)}.")
    return list(dict.fromkeys(edges))


def name_target(y: object, columns: Sequence[Variable], edges: list[Edge] | None) -> Variable:
    """Name the class as the `edges` do, or else as `y` does, or else "class"."""
    name = y.name if isinstance(y, pd.Series) and y.name not in columns else None
    if edges is None:
        spare = DEFAULT_TARGET
        while spare in columns:
            spare += "_"
        return spare if name is None else name
    known = set(columns)
    strangers = list(dict.fromkeys(node for edge in edges for node in edge if node not in known))
    if len(strangers) != 1 or (name is not None and strangers[0] not in (name, DEFAULT_TARGET)):
        raise ValueError(
            f"The edges must join columns of X and the class, {name or DEFAULT_TARGET!r}; "
            f"their nodes outside X are {reprlib.repr(strangers)}."
        )
    return strangers[0]


def from_edges(edges: list[Edge], names: Sequence[Variable]) -> Parents:
    """Return the parents that the `edges` give to each of the `names`."""
    places = {name: place for place, name in enumerate(names)}
    parents: list[list[int]] = [[] for _ in names]
    for parent, child in edges:
        parents[places[child]].append(places[parent])
    return tuple(map(tuple, parents))
