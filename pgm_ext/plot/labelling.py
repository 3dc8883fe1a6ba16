"""A picture of an image, its labels, and the regions of the forest behind them."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from numpy.typing import ArrayLike

from pgm_ext._utils.checks import check_count, check_shape
from pgm_ext._utils.images import read_image
from pgm_ext.inference.forest.posterior import ForestPosterior
from pgm_ext.inference.results import Posterior
from pgm_ext.plot._axes import axes_or_new, literal
from pgm_ext.plot.forests import segments_below


def plot_labelling(
    image: ArrayLike, posterior: Posterior, *, height: int = 4, ax: Axes | None = None
) -> Axes:
    """Draw an image, its most probable labels and the forest's regions, side by side.

    Parameters
    ----------
    image
        (H, W) or (H, W, 3).
    posterior
        From `DeformableCRF.infer`, or from an engine on `DeformableCRF.given`.
    height
        A region holds the pixels that share an ancestor this many layers up, or a lower root. Each
        is drawn in a colour of its own.
    ax
        The axes to draw on; by default those of a new figure.
    """
    if not isinstance(posterior, ForestPosterior):
        raise TypeError("posterior must be that of a forest, such as DeformableCRF.infer gives.")
    picture, labels = read_image(image, "image").astype(float), posterior.marginals.argmax(axis=-1)
    check_shape(picture[..., 0], "image", labels.shape)
    picture = (picture - picture.min()) / (np.ptp(picture) or 1) * np.ones(3)
    top = len(posterior.network.layers) - 1 - check_count(height, "height")
    regions = segments_below(posterior, max(top, 0))
    tints = np.random.default_rng(0).random((regions.max() + 1, 3))
    names = posterior.network.domain.states(0)
    colours = colormaps["tab10" if len(names) <= 10 else "turbo"].resampled(max(len(names), 10))
    panels = picture, colours(labels)[..., :3], 0.6 * tints[regions] + 0.4 * picture

    ax = axes_or_new(ax, figsize=(10, 3))
    step = 1.04 * labels.shape[1]
    for index, panel in enumerate(panels):
        left = index * step
        ax.imshow(panel.clip(0, 1), extent=(left, left + labels.shape[1], len(labels), 0))
    ax.set(xlim=(0, 2 * step + labels.shape[1]), yticks=[], frame_on=False)
    ax.set_xticks(np.arange(3) * step + labels.shape[1] / 2, ["image", "labels", "regions"])
    ax.tick_params(length=0)
    shown = np.unique(labels).tolist()
    ax.legend(
        [Patch(color=colours(state)) for state in shown],
        [literal(names[state]) for state in shown],
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        frameon=False,
    )
    return ax
