"""Gaussians in the plane, as ellipses."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from numpy.typing import ArrayLike

from pgm_ext._utils.checks import as_floats, check_entries, check_number
from pgm_ext.plot._axes import axes_or_new


def plot_ellipses(
    means: ArrayLike,
    covariances: ArrayLike,
    *,
    n_std: float = 2.0,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draw one contour of each Gaussian.

    Parameters
    ----------
    means
        (n, 2) centres, as (x, y).
    covariances
        (n, 2, 2) matrices; a singular one is drawn as a line or a point.
    n_std
        The Mahalanobis distance of the contour.
    ax
        The axes to draw on; by default a new figure's.
    **style
        Options of matplotlib's `PolyCollection`, such as `edgecolors`, with one value for all
        the ellipses or one for each.

    Examples
    --------
    >>> ax = plot_ellipses([[0, 0]], [[[4, 1], [1, 1]]], edgecolors="red")
    >>> len(ax.collections)
    1
    """
    centres = as_floats(means, "means", (None, 2))
    variances, axes = np.linalg.eigh(as_floats(covariances, "covariances", (len(centres), 2, 2)))
    valid = variances >= -1e-9 * variances[:, -1:]
    check_entries(variances, valid, "The eigenvalues of covariances", "non-negative")
    radii = check_number(n_std, "n_std", above=0) * np.sqrt(variances.clip(0))
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    outlines = centres[:, None] + (circle * radii[:, None]) @ axes.mT
    ellipses = PolyCollection(list(outlines), facecolors="none", edgecolors="black")
    ellipses.set(**style)
    ax = axes_or_new(ax)
    ax.add_collection(ellipses)
    ax.autoscale_view()
    return ax
