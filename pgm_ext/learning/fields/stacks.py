"""Inference on the missing cells of many rows at once, as one disconnected network."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from pgm_ext._kernels import learning_fields
from pgm_ext._utils.checks import check_memory
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.inference import ExactInference
from pgm_ext.inference.solver import Expectations
from pgm_ext.inference.tables.junction_tree import JunctionTree
from pgm_ext.learning.em import EngineFactory
from pgm_ext.learning.task import TaskState, repeated
from pgm_ext.networks.domain import Domain
from pgm_ext.networks.graph import FactorGraph
from pgm_ext.networks.tables import FactorTables

_STACK_ENTRIES = 2**16
_BYTES_PER_ENTRY = 100  # with the graph's indices and a junction tree


class Network:
    """A structure on which inference runs again and again, with new tables each time."""

    def __init__(self, graph: FactorGraph) -> None:
        self.graph = graph

    @cached_property
    def tree(self) -> JunctionTree:
        """The plan of exact inference."""
        return JunctionTree(self.graph)

    def is_affordable(self, most_work: float) -> bool:
        """Say whether exact inference fits in memory, and takes at most so many clique entries."""
        return self.tree.fits and self.tree.work <= most_work

    def tables(self, log_values: FloatArray) -> FactorTables:
        """Return the form that engines take."""
        graph = self.graph
        domain = Domain(range(graph.n_variables), graph.cardinalities)
        return FactorTables(
            domain, graph.scopes, graph.scope_offsets, log_values, graph.table_offsets
        )

    def expect(
        self, log_values: FloatArray, engine: EngineFactory | None, start: TaskState = None
    ) -> Expectations[FloatArray, TaskState]:
        """Return the factors' marginals and log Z, which are exact without an `engine`."""
        if engine is None or engine is ExactInference:
            found = self.tree.marginals(log_values, factors=True)
            assert found.factors is not None
            return Expectations(found.factors, found.log_partition, "exact")
        return engine(self.tables(log_values)).expect(start=start)

    def __getstate__(self) -> dict[str, object]:
        return {"graph": self.graph}


@dataclass(frozen=True, eq=False)
class Stack:
    """What remains of a network given each of some rows, side by side.

    Attributes
    ----------
    rows, variables
        The cell that each of the stack's variables stands for.
    places
        Where each of its table entries lies in the original tables.
    row_weight
        The weight of each of its rows.
    """

    network: Network
    rows: IntArray
    variables: IntArray
    places: IntArray
    row_weight: float

    @classmethod
    def of(cls, graph: FactorGraph, codes: IntArray, items: IntArray, row_weight: float) -> Self:
        """Stack the (row, focus) `items`, as `Stacker` describes them."""
        variables, owners, scopes, scope_offsets, places, table_offsets = learning_fields.Stacker(
            graph
        ).stack(codes, items)
        stacked = FactorGraph(
            graph.cardinalities[variables],
            scopes,
            scope_offsets,
            np.zeros(len(places)),
            table_offsets,
        )
        return cls(Network(stacked), items[owners, 0], variables, places, row_weight)

    def expect(
        self, log_values: FloatArray, engine: EngineFactory | None, start: TaskState = None
    ) -> Expectations[FloatArray, TaskState]:
        """Return the rows' weighted sum of log Z, and its gradient by the original `log_values`."""
        found = self.network.expect(log_values[self.places], engine, start)
        gradient = np.bincount(self.places, found.statistics, len(log_values))
        return repeated(found, self.row_weight, np.asarray(self.row_weight * gradient, float))


def incomplete_rows(codes: IntArray) -> IntArray:
    """Return an item for all the missing cells of each row that has any."""
    rows = np.flatnonzero((codes < 0).any(axis=1))
    return np.column_stack([rows, np.full_like(rows, -1)])


def split_items(
    graph: FactorGraph, codes: IntArray, items: IntArray, row_weights: FloatArray, held: bool = True
) -> list[tuple[IntArray, float]]:
    """Group items into stacks of bounded size and, as log Z comes only as a total, of one weight.

    If all are to be `held` at once, refuse those that would not fit in memory.
    """
    if not len(items):
        return []
    items = items[np.argsort(row_weights[items[:, 0]], kind="stable")]
    sizes, weights = learning_fields.Stacker(graph).measure(codes, items), row_weights[items[:, 0]]
    if held:
        advice = "ContrastiveDivergence needs no such tables."
        check_memory(_BYTES_PER_ENTRY * sizes.sum(), "Summing out the missing cells", advice=advice)
    cuts = 1 + np.flatnonzero(np.diff(sizes.cumsum() // _STACK_ENTRIES) + np.diff(weights))
    return list(zip(np.split(items, cuts), weights[[0, *cuts]].tolist(), strict=True))
