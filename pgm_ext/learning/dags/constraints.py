"""The edges that a network must have, and those that it must not."""

import reprlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

import networkx as nx
import numpy as np

from pgm_ext._utils.checks import check_count, check_memory
from pgm_ext._utils.types import BoolArray, IntArray, Variable

Edges: TypeAlias = Iterable[tuple[Variable, Variable]]

_BYTES_PER_PAIR = 16  # of columns, in these flags and in a search


@dataclass(frozen=True, eq=False)
class EdgeConstraints:
    """What is known of a network beforehand. Some network satisfies it.

    Attributes
    ----------
    required, optional
        Flags, [child, parent]: the edges that must be there, and the others that may.
    max_parents
        The most parents of a column, the required ones included.
    columns
        The columns' names.
    """

    required: BoolArray
    optional: BoolArray
    max_parents: int
    columns: Sequence[Variable]

    @classmethod
    def of(
        cls, columns: Sequence[Variable], required: Edges, forbidden: Edges, max_parents: int | None
    ) -> Self:
        """Read (parent, child) pairs of column names, and refuse what no network can satisfy."""
        limit = len(columns)
        check_memory(_BYTES_PER_PAIR * limit**2, f"The edges among {limit:,} columns")
        if max_parents is not None:
            limit = min(limit, check_count(max_parents, "max_parents", minimum=0))
        needed, barred = (
            _flags(columns, required, "required"),
            _flags(columns, forbidden, "forbidden"),
        )
        if (both := needed & barred).any():
            child, parent = np.argwhere(both)[0].tolist()
            edge = f"{columns[parent]!r} -> {columns[child]!r}"
            raise ValueError(f"The edge {edge} is both required and forbidden.")
        graph = _graph(needed)
        if not nx.is_directed_acyclic_graph(graph):
            cycle = [repr(columns[parent]) for parent, _ in nx.find_cycle(graph)]
            raise ValueError(f"The required edges form a cycle: {' -> '.join(cycle + cycle[:1])}.")
        optional = ~(needed | barred | np.eye(len(columns), dtype=bool))
        constraints = cls(needed, optional, limit, columns)
        constraints.check_room(limit, "max_parents")
        return constraints

    def check_room(self, limit: int, option: str) -> None:
        """Refuse an `option` that leaves some column no room for its required parents."""
        counts = self.required.sum(axis=1)
        if counts.max() > limit:
            raise ValueError(
                f"Column {self.columns[counts.argmax()]!r} has {counts.max()} required parents, "
                f"but {option} is {limit}."
            )

    @property
    def required_parents(self) -> tuple[tuple[int, ...], ...]:
        """Each column's parents in the smallest network allowed."""
        return tuple(tuple(row.nonzero()[0].tolist()) for row in self.required)


def random_order(edges: BoolArray, rng: np.random.Generator) -> IntArray:
    """Return a random order with parents first, given acyclic flags [child, parent]."""
    keys = rng.permutation(len(edges))
    if not edges.any():
        return keys
    ranks = np.argsort(keys).tolist()
    return np.fromiter(
        nx.lexicographical_topological_sort(_graph(edges), ranks.__getitem__), np.intp
    )


def _graph(edges: BoolArray) -> "nx.DiGraph[int]":
    graph: nx.DiGraph[int] = nx.empty_graph(len(edges), nx.DiGraph)
    graph.add_edges_from(np.argwhere(edges.T).tolist())
    return graph


def _flags(columns: Sequence[Variable], edges: Edges, name: str) -> BoolArray:
    places = {column: place for place, column in enumerate(columns)}
    flags = np.zeros((len(columns), len(columns)), bool)
    expected = f"{name} must be a list of (parent, child) pairs"
    if isinstance(edges, str | dict) or not isinstance(edges, Iterable):
        raise ValueError(f"{expected}, not {reprlib.repr(edges)}.")
    for edge in edges:
        if not isinstance(edge, tuple | list | np.ndarray) or len(edge) != 2:
            raise ValueError(f"{expected}, but holds {reprlib.repr(edge)}.")
        parent, child = (_place(places, end, name) for end in edge)
        flags[child, parent] = True
    return flags


def _place(places: Mapping[Variable, int], column: Variable, name: str) -> int:
    try:
        return places[column]
    except (KeyError, TypeError):
        raise ValueError(f"{name} names {column!r}, which is not a column of the table.") from None
