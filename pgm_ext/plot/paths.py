"""The paths that points take under mean shift."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from numpy.typing import ArrayLike

from pgm_ext._utils.checks import as_floats, check_count, check_shape
from pgm_ext.plot._axes import axes_or_new


def plot_paths(
    paths: Sequence[ArrayLike], labels: ArrayLike | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw paths in the plane, each from a dot to a cross.

    Parameters
    ----------
    paths
        An (n_steps + 1, 2) array for each point, as from `GaussianMeanShift.paths`.
    labels
        The cluster of each path, which sets its colour.
    ax
        The axes to draw on; by default a new figure's.
    """
    lines = [as_floats(path, f"paths[{i}]", (None, 2)) for i, path in enumerate(paths)]
    check_count(min(map(len, lines), default=0), "The length of the shortest of paths")
    clusters = np.zeros(len(lines)) if labels is None else np.asarray(labels)
    check_shape(clusters, "labels", (len(lines),))
    colours = colormaps["tab10"](np.unique(clusters, return_inverse=True)[1] % 10)
    starts, ends = np.array([line[[0, -1]] for line in lines]).transpose(1, 2, 0)
    ax = axes_or_new(ax)
    ax.add_collection(LineCollection(lines, colors=colours, linewidths=0.6, alpha=0.5))
    ax.scatter(starts[0], starts[1], s=6, c=colours)
    ax.scatter(ends[0], ends[1], c="black", marker="x", zorder=3)
    return ax
