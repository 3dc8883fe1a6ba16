"""The structures that a search visited, as a surface over the plane."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize

from pgm_ext._utils.checks import check_count
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.plot._axes import axes_or_new
from pgm_ext.structure.search.result import SearchResult, Visited
from pgm_ext.structure.search.space import Metric

_EDIT_BUDGET = 5000  # structures times their nodes, whose square is about the distances' cost
_FEWEST_POINTS = 12  # that still make a picture


def plot_surface(
    result: SearchResult,
    *,
    metric: Metric | None = None,
    max_points: int = 200,
    ax: Axes | None = None,
) -> Axes:
    """Draw visited structures, placed by edit distance and coloured by score, and the path.

    The places come from classical scaling, so distances in the plane are only approximate. The
    path runs from a square to a star at the best structure. Scores of -inf are grey.

    Parameters
    ----------
    result
        From `search_forest` or `search_trees`.
    metric
        "edit", "parents" or a `TreeMetric`. By default "edit", with fewer points for larger trees;
        above 400 nodes "parents", if the structures share their nodes.
    max_points
        The most structures to draw, taken evenly from the path and from the rest.
    ax
        The axes to draw on; by default a new figure's.

    References
    ----------
    Torgerson, "Multidimensional scaling: I. Theory and method", 1952.
    """
    max_points, visited = check_count(max_points, "max_points", minimum=2), result.visited
    if metric is None:
        affordable = _EDIT_BUDGET // len(result.forest)
        if affordable < _FEWEST_POINTS and all(p.parents is not None for p in visited.points):
            metric = "parents"
        else:
            metric, max_points = "edit", min(max_points, max(affordable, _FEWEST_POINTS))
    shown, path = _thinned(visited, max_points)
    (x, y), scores = _embedded(visited.distances(shown, metric)), visited.scores[shown]
    possible = scores > -np.inf
    # A few very poor structures would otherwise leave all the rest one colour.
    limits = np.quantile(scores[possible], [0.1, 1]) if possible.any() else (0, 1)
    order = np.flatnonzero(possible)[scores[possible].argsort()]
    ax = axes_or_new(ax)
    dots = ax.scatter(x[order], y[order], c=scores[order], s=22, norm=Normalize(*limits))
    ax.scatter(x[~possible], y[~possible], c="lightgrey", s=12, zorder=0)
    steps = shown.searchsorted(path)
    x, y = x[steps], y[steps]
    ax.plot(x, y, color="tab:red", linewidth=0.8, alpha=0.7, label="path")
    ax.plot(x[0], y[0], "s", color="tab:red", fillstyle="none", markersize=10, label="start")
    ax.plot(x[-1], y[-1], "*", color="tab:red", markersize=13, label="best")
    ax.figure.colorbar(dots, ax=ax, label="score", extend="min")
    ax.set_xlabel("re-parented nodes" if metric == "parents" else "edit distance")
    ax.set_aspect("equal", adjustable="datalim")
    ax.legend()
    return ax


def _thinned(visited: Visited, max_points: int) -> tuple[IntArray, IntArray]:
    """Return the sorted structures to draw, and the path through them."""
    path = _evenly(visited.path, max(2, max_points // 3))
    on_path = np.unique(path)
    others = np.setdiff1d(np.arange(len(visited)), on_path)
    return np.union1d(on_path, _evenly(others, max_points - len(on_path))), path


def _evenly(values: IntArray, most: int) -> IntArray:
    return values[np.linspace(0, len(values) - 1, min(most, len(values))).round().astype(int)]


def _embedded(distances: FloatArray) -> FloatArray:
    """Return (2, n) places by classical multidimensional scaling."""
    squares = ((distances + distances.T) / 2) ** 2
    squares -= squares.mean(axis=0)
    squares -= squares.mean(axis=1, keepdims=True)
    values, vectors = np.linalg.eigh(-squares / 2)
    axes = (vectors * values.clip(0) ** 0.5).T[::-1][:2]
    return np.pad(axes, ((0, 2 - len(axes)), (0, 0)))
