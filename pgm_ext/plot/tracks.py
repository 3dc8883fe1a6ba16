"""The course of a tracked box."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from numpy.typing import ArrayLike

from pgm_ext._utils.checks import as_floats, check_count
from pgm_ext.plot._axes import axes_or_new


def plot_track(
    boxes: ArrayLike,
    frame: ArrayLike | None = None,
    *,
    every: int = 10,
    color: str = "red",
    ax: Axes | None = None,
) -> Axes:
    """Draw the line through the centres of boxes, and some of the boxes.

    Parameters
    ----------
    boxes
        (n_frames, 4) rows of (x, y, width, height), such as `MeanShiftTracker.boxes`.
    frame
        An image to draw on.
    every
        The number of frames from one drawn box to the next. The last is always drawn.
    color
        The colour of the line and the boxes.
    ax
        The axes to draw on; by default a new figure's.
    """
    track = as_floats(boxes, "boxes", (None, 4))
    shown = np.vstack([track[: -1 : check_count(every, "every")], track[-1:]])
    ax = axes_or_new(ax)
    if frame is not None:
        image = np.asarray(frame)
        ax.imshow(image, cmap="gray", extent=(0, image.shape[1], image.shape[0], 0))
    ax.plot(*(track[:, :2] + track[:, 2:] / 2).T, color=color)
    for x, y, width, height in shown:
        ax.add_patch(Rectangle((x, y), width, height, fill=False, edgecolor=color, linewidth=0.8))
    ax.yaxis.set_inverted(True)
    return ax
