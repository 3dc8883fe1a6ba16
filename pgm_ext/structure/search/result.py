"""What a search returns."""

from collections.abc import Sequence
from dataclasses import dataclass

import networkx as nx
import numpy as np

from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.structure.search.space import Metric, Point, PointDistance


@dataclass(frozen=True, eq=False, repr=False)
class Visited:
    """The distinct structures that a search kept. ``visited[i]`` builds one as a graph.

    Attributes
    ----------
    scores
        The true score of each.
    path
        The structures, by index, through which one walk came to the best.
    """

    points: Sequence[Point]
    scores: FloatArray
    path: IntArray
    distance: PointDistance

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, index: int) -> nx.Graph:
        return self.distance.draw(self.points[index])

    def distances(
        self, indices: Sequence[int] | IntArray | None = None, metric: Metric = "edit"
    ) -> FloatArray:
        """Return the square matrix of distances between some of the structures, or all.

        Parameters
        ----------
        indices
            The structures; by default all.
        metric
            "edit", "parents" or a `TreeMetric`.
        """
        points = self.points if indices is None else [self.points[index] for index in indices]
        return self.distance.using(metric).between(points, points)


@dataclass(frozen=True, eq=False, repr=False)
class SearchResult:
    """The best structure that a search saw. Nothing proves that there is no better one.

    Attributes
    ----------
    forest, tree
        Two names for the structure.
    log_joint, score
        Two names for its true score, never a smoothed or predicted one.
    n_evaluations
        The number of scores worked out.
    trace, evaluations
        The best score so far, and the number of evaluations by then.
    visited
        The structures seen, with their `scores` and the `path` to the best.

    Examples
    --------
    >>> from pgm_ext.structure.search import search_trees
    >>> result = search_trees(nx.path_graph(4, nx.DiGraph), lambda tree: tree.out_degree(0))
    >>> result
    SearchResult(score=3, n_evaluations=16)
    >>> list(result.visited[result.visited.path[0]].edges)
    [(0, 1), (1, 2), (2, 3)]
    """

    forest: nx.Graph
    log_joint: float
    n_evaluations: int
    trace: FloatArray
    evaluations: IntArray
    visited: Visited

    @classmethod
    def of(cls, visited: Visited, trace: FloatArray, evaluations: IntArray) -> "SearchResult":
        """Return the result that holds the best of `visited`."""
        best = int(np.argmax(visited.scores))
        score = float(visited.scores[best])
        return cls(visited[best], score, int(evaluations[-1]), trace, evaluations, visited)

    @property
    def tree(self) -> nx.Graph:
        """The same as `forest`."""
        return self.forest

    @property
    def score(self) -> float:
        """The same as `log_joint`."""
        return self.log_joint

    def __repr__(self) -> str:
        return f"SearchResult(score={self.score:.6g}, n_evaluations={self.n_evaluations})"
