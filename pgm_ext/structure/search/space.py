"""What the search loop asks of a space of structures, and how far apart two structures are."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeAlias

import networkx as nx
import numpy as np
from numpy.typing import NDArray

from pgm_ext._utils.checks import check_choice, check_memory
from pgm_ext._utils.types import FloatArray
from pgm_ext.structure.edit_distance import PreparedTree, TreeMetric

Metric: TypeAlias = Literal["parents", "edit"] | TreeMetric

_MOST_PREPARED = 5000  # trees cached for edit distances
_BLOCK = 2**22  # parents compared at once


@dataclass(frozen=True, eq=False, slots=True)
class Point:
    """One structure, which never changes.

    Attributes
    ----------
    key
        Equal just for equal structures.
    parents
        A code for the parent of each of the space's nodes; None if the structure has other nodes.
    log_prior
        The part of the score that is known without an evaluation.
    detail
        Whatever else the space that made it needs to draw it; nothing else reads it.
    """

    key: Hashable
    parents: NDArray[np.integer] | None
    log_prior: float = 0.0
    detail: Any = None


class Space(Protocol):
    """Structures, the moves between them, and their scores."""

    n_nodes: int
    n_neighbours: int  # of a typical structure
    n_structures: float  # or an upper bound
    distance: "PointDistance"

    def first(self, walk: int, rng: np.random.Generator) -> Point:
        """Return the point from which a walk sets out."""

    def propose(self, point: Point, rng: np.random.Generator) -> Point:
        """Return a random neighbour, or `point` if it has none."""

    def neighbours(self, point: Point, rng: np.random.Generator) -> Iterable[Point]:
        """Return the points one move away."""

    def evaluate(self, points: Sequence[Point]) -> list[float]:
        """Return the true scores."""


class PointDistance:
    """Distances between points: the number of re-parented nodes, or an edit distance.

    `draw` turns a point into a graph. The metric "edit" has unit costs, and compares nodes by their
    attribute `label`, or by name if that is None.
    """

    def __init__(
        self,
        draw: Callable[[Point], nx.Graph],
        metric: Metric,
        label: Hashable = None,
        ordered: bool = True,
    ) -> None:
        if not isinstance(metric, TreeMetric):
            check_choice(metric, "metric, unless it is a TreeMetric,", ("parents", "edit"))
        self.draw, self.metric, self.label, self.ordered = draw, metric, label, ordered
        self._by_name = metric == "edit" and label is None
        self._edit = (
            metric if isinstance(metric, TreeMetric) else TreeMetric(label or "label", ordered)
        )
        self._prepared: dict[Hashable, PreparedTree] = {}

    def using(self, metric: Metric) -> "PointDistance":
        """Return the distance in the same space under another metric."""
        return PointDistance(self.draw, metric, self.label, self.ordered)

    def between(self, sources: Sequence[Point], targets: Sequence[Point]) -> FloatArray:
        """Return the distance from each source to each target."""
        if self.metric != "parents":
            others = None if targets is sources else list(map(self._prepare, targets))
            return self._edit.pairwise(list(map(self._prepare, sources)), others)
        n, m = len(sources), len(targets)
        check_memory(16 * n * m, f"The distances between {n:,} and {m:,} structures")
        rows, columns = _stack(sources), _stack(targets)
        step = max(1, _BLOCK // columns.size)
        blocks = (rows[at : at + step, None] != columns for at in range(0, len(rows), step))
        return np.concatenate([block.sum(axis=2, dtype=float) for block in blocks])

    def _prepare(self, point: Point) -> PreparedTree:
        if point.key not in self._prepared:
            if len(self._prepared) >= _MOST_PREPARED:
                self._prepared.clear()
            graph = self.draw(point)
            if self._by_name:
                nx.set_node_attributes(graph, {node: node for node in graph}, "label")
            self._prepared[point.key] = self._edit.prepare(graph)
        return self._prepared[point.key]


def _stack(points: Sequence[Point]) -> NDArray[np.integer]:
    rows = [point.parents for point in points if point.parents is not None]
    if len(rows) < len(points):
        raise ValueError('metric="parents" needs trees with the same nodes; use "edit".')
    return np.array(rows)
