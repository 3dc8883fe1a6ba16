"""Pictures of the marginals of an image's pixels."""

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from scipy.special import entr

from pgm_ext._utils.checks import as_probabilities, check_choice, check_count
from pgm_ext._utils.types import FloatArray
from pgm_ext.inference.results import Posterior
from pgm_ext.plot._axes import axes_or_new


def plot_marginals(
    marginals: Posterior | ArrayLike,
    show: str | int = "mode",
    *,
    cmap: str = "viridis",
    colorbar: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw one number of each pixel's marginal, on a scale that covers all it could be.

    Parameters
    ----------
    marginals
        A posterior over an image, or its (H, W, K) marginals.
    show
        "mode" for the most probable state, "mean" for the expected state index, "entropy" for the
        uncertainty in nats, or a state's index for its probability.
    cmap, colorbar
        The name of the colour map, and whether to draw its key.
    ax
        Where to draw; by default on a new figure.
    """
    values = marginals.marginals if isinstance(marginals, Posterior) else marginals
    image, top, label = _summarise(as_probabilities(values, "marginals", (None,) * 3), show)
    ax = axes_or_new(ax)
    drawn = ax.imshow(image, cmap=cmap, vmin=0, vmax=top or 1, interpolation="nearest")
    ax.set(xticks=[], yticks=[])
    if colorbar:
        key = ax.figure.colorbar(drawn, cax=ax.inset_axes((1.03, 0, 0.04, 1)), label=label)
        if show == "mode":
            key.ax.locator_params(axis="y", integer=True)
    return ax


def _summarise(marginals: FloatArray, show: str | int) -> tuple[FloatArray, float, str]:
    """Return the image to draw, the most that it could hold, and its name."""
    n_states = marginals.shape[2]
    if not isinstance(show, str):
        if check_count(show, "show", minimum=0) >= n_states:
            raise ValueError(f"show must be a state below {n_states}, not {show}.")
        return marginals[..., show], 1, f"Probability of state {show}"
    check_choice(show, "show", ["mode", "mean", "entropy"])
    if show == "entropy":
        return entr(marginals).sum(axis=2), np.log(n_states), "Entropy (nats)"
    if show == "mean":
        return marginals @ np.arange(n_states), n_states - 1, "Expected state"
    return marginals.argmax(axis=2), n_states - 1, "Most probable state"
