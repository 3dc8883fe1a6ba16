"""Posteriors over forests: the links, the segments that they make, and the nodes' positions."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.typing import ColorType
from numpy.typing import ArrayLike

from pgm_ext._utils.checks import as_floats, check_choice, check_count, check_number, check_shape
from pgm_ext._utils.images import PixelRange
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.inference.forest.positions import PositionPosterior
from pgm_ext.inference.forest.posterior import ForestPosterior
from pgm_ext.networks.forest_layers import root_labels
from pgm_ext.plot._axes import axes_or_new
from pgm_ext.plot.ellipses import plot_ellipses

_WIDEST_LINE = 3.0


def plot_forest(
    posterior: ForestPosterior, *, threshold: float = 0.02, ax: Axes | None = None
) -> Axes:
    """Draw a forest above a one-dimensional signal.

    A link is as wide as it is probable, and a node's ring as its being a root. A node's colour
    mixes those of its states by their probabilities. Nodes with one-dimensional positions stand
    at those, with bars of two standard deviations; others are spaced evenly.

    Parameters
    ----------
    posterior
        From an engine, on a dynamic tree whose leaves have shape (W,).
    threshold
        Links less probable than this are left out.
    ax
        The axes to draw on; by default a new figure's.

    Examples
    --------
    >>> from pgm_ext.inference import ExactInference
    >>> from pgm_ext.models import DynamicTree
    >>> ax = plot_forest(ExactInference(DynamicTree((4,), 2).given([0, 0, 1, 1])).infer())
    >>> ax.get_ylabel()
    'layer'
    """
    sizes = [layer.n_nodes for layer in _checked(posterior, 1).network.layers]
    threshold = check_number(threshold, "threshold", minimum=0, maximum=1)
    ax = axes_or_new(ax)
    across = [(np.arange(size) + 0.5) * sizes[-1] / size - 0.5 for size in sizes]
    if isinstance(posterior, PositionPosterior) and posterior.positions[0].shape[-1] == 1:
        across = [means.ravel() for means in posterior.positions]
        reach = 2 * np.sqrt(np.concatenate(posterior.position_covariances, axis=None))
        depths = np.arange(len(sizes)).repeat(sizes)
        ax.errorbar(np.concatenate(across), depths, xerr=reach, fmt="none", color="0.75", zorder=0)
    points = [np.column_stack([x, np.full(len(x), depth)]) for depth, x in enumerate(across)]
    ax.add_collection(_links(posterior, points, 0, threshold, "0.25"))
    as_root = np.concatenate([np.ones(sizes[0]), *(p[:, -1] for p in posterior.parents)])
    x, y = np.vstack(points).T
    ax.scatter(
        x,
        y,
        s=min(90, 2500 / sizes[-1]),
        c=np.vstack([_colours(beliefs) for beliefs in posterior.node_marginals]),
        edgecolors="black",
        linewidths=(_WIDEST_LINE * as_root).tolist(),
        zorder=3,
    )
    ax.set(ylabel="layer", yticks=range(len(sizes)), ylim=(len(sizes) - 0.7, -0.3))
    return ax


def plot_segments(
    posterior: ForestPosterior,
    image: ArrayLike | None = None,
    *,
    layer: int = 0,
    color: ColorType = "black",
    ax: Axes | None = None,
) -> Axes:
    """Outline the trees of the forest of most probable parents, over an image.

    Parameters
    ----------
    posterior
        From an engine, on a dynamic tree whose leaves have shape (H, W).
    image
        (H, W), or (H, W, 3 or 4) colours in any range; by default the leaves' marginals, in mixed
        colours. Missing pixels are left blank.
    layer
        Cut the forest above this layer, counting from the top, for finer segments.
    color
        That of the outlines.
    ax
        The axes to draw on; by default a new figure's.

    Examples
    --------
    >>> from pgm_ext.inference import LoopyBeliefPropagation
    >>> from pgm_ext.models import DynamicTree
    >>> network = DynamicTree((4, 4), 2).given([[0, 0, 1, 1]] * 4)
    >>> ax = plot_segments(LoopyBeliefPropagation(network).infer(), layer=1)
    >>> len(ax.collections[0].get_segments())
    8
    """
    layers = _checked(posterior, 2).network.layers
    layer = _check_layer(layer, len(layers))
    segments = segments_below(posterior, layer)
    picture = _colours(posterior.marginals) if image is None else _picture(image)
    check_shape(picture, "image", (*segments.shape, None)[: max(picture.ndim, 2)])
    ax = axes_or_new(ax)
    ax.imshow(picture, cmap="gray", interpolation="nearest")
    borders = np.concatenate([_borders(segments)[..., ::-1], _borders(segments.T)])
    ax.add_collection(LineCollection(list(borders), colors=color, capstyle="projecting"))
    return ax


def plot_positions(
    posterior: PositionPosterior,
    *,
    layer: int = 0,
    n_std: float = 2.0,
    threshold: float = 0.1,
    ax: Axes | None = None,
) -> Axes:
    """Draw the nodes in the plane: leaves as dots, and hidden nodes as ellipses, with their links.

    A position is read as (row, column), as in an image. Colours and line widths are as in
    `plot_forest`.

    Parameters
    ----------
    posterior
        From an engine, on a position-encoding tree with D = 2.
    layer
        Leave out the layers above this one, counting from the top.
    n_std
        The Mahalanobis distance of the ellipses.
    threshold
        Links less probable than this are left out.
    ax
        The axes to draw on; by default a new figure's.

    Examples
    --------
    >>> from pgm_ext.inference import StructuredMeanField
    >>> from pgm_ext.models import PositionEncodingDynamicTree
    >>> network = PositionEncodingDynamicTree((4, 4), 2).given([[0, 0, 1, 1]] * 4)
    >>> bool(plot_positions(StructuredMeanField(network).infer()).yaxis_inverted())
    True
    """
    if not isinstance(posterior, PositionPosterior):
        raise TypeError(f"posterior must be of a position-encoding tree; got {posterior!r}.")
    check_choice(posterior.positions[0].shape[-1], "The number of axes of the positions", [2])
    layer = _check_layer(layer, len(posterior.positions))
    threshold = check_number(threshold, "threshold", minimum=0, maximum=1)
    points = [means.reshape(-1, 2)[:, ::-1] for means in posterior.positions]
    colours = [_colours(beliefs).reshape(-1, 3) for beliefs in posterior.node_marginals]
    ax = axes_or_new(ax)
    ax.add_collection(_links(posterior, points, layer, threshold, "0.6"))
    for depth in range(layer, len(points) - 1):
        spreads = posterior.position_covariances[depth].reshape(-1, 2, 2)[:, ::-1, ::-1]
        plot_ellipses(
            points[depth], spreads, n_std=n_std, ax=ax, edgecolors=colours[depth], linewidths=2
        )
    x, y = points[-1].T
    ax.scatter(x, y, s=min(30, 6000 / len(x)), c=colours[-1], zorder=3)
    ax.set_aspect("equal")
    ax.yaxis.set_inverted(True)
    return ax


def segments_below(posterior: ForestPosterior, layer: int) -> IntArray:
    """Number each leaf by its tree, once the most probable forest is cut above `layer`."""
    layers, (_, *choices) = (
        posterior.network.layers[layer:],
        posterior.forest_state().choices[layer:],
    )
    return root_labels(layers, [np.full(layers[0].n_nodes, layers[0].n_candidates), *choices])


def _checked(posterior: object, n_axes: int) -> ForestPosterior:
    if not isinstance(posterior, ForestPosterior):
        raise TypeError(f"posterior must be of a dynamic tree; got {posterior!r}.")
    if len(shape := posterior.network.layers[-1].shape) != n_axes:
        wanted = ("(W,)", "(H, W)")[n_axes - 1]
        raise ValueError(f"This picture needs leaves of shape {wanted}, not {shape}.")
    return posterior


def _check_layer(layer: int, n_layers: int) -> int:
    check_choice(check_count(layer, "layer", minimum=0), "layer", range(n_layers))
    return layer


def _picture(image: ArrayLike) -> FloatArray:
    """Return an image with NaN for missing pixels, and any colours from 0 to 1 for matplotlib."""
    picture = as_floats(image, "image", missing=True)
    known = ~np.isnan(picture)
    if picture.ndim < 3 or not known.any():
        return picture
    black, white = PixelRange.of(np.asarray(image)[known] if known.all() else picture[known])
    return np.clip((picture - black) / (white - black), 0, 1)


def _colours(beliefs: FloatArray) -> FloatArray:
    """Mix a colour per state by the probabilities along the last axis."""
    n_states = beliefs.shape[-1]
    if n_states <= 10:
        colours = colormaps["tab10"](np.arange(n_states))
    else:
        colours = colormaps["turbo"](np.linspace(0, 1, n_states))
    return np.clip(beliefs @ colours[:, :3], 0, 1)


def _links(
    posterior: ForestPosterior, points: list[FloatArray], first: int, threshold: float, colour: str
) -> LineCollection:
    """Return the links below layer `first`, between the nodes at each layer's (n, 2) points."""
    lines, weights = [np.zeros((0, 2, 2))], [np.zeros(0)]
    for depth in range(first, len(points) - 1):
        slots, chances = posterior.candidates[depth], posterior.parents[depth][:, :-1]
        kept = np.nonzero((slots >= 0) & (chances >= threshold))
        lines.append(np.stack([points[depth][slots[kept]], points[depth + 1][kept[0]]], axis=1))
        weights.append(chances[kept])
    widths = _WIDEST_LINE * min(1, (16 / len(points[-1])) ** 0.5) * np.concatenate(weights)
    return LineCollection(list(np.concatenate(lines)), linewidths=widths, colors=colour, zorder=0.5)


def _borders(segments: IntArray) -> FloatArray:
    """Return the (m, 2, 2) ends, as (row, column), of the sides between unlike pixels in a row."""
    lefts = np.argwhere(segments[:, 1:] != segments[:, :-1])
    return lefts[:, None] + np.array([[-0.5, 0.5], [0.5, 0.5]])
