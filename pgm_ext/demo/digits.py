"""Fit a tree of hidden states to handwritten digits, and fill in missing pixels."""

import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from sklearn.datasets import load_digits

from pgm_ext._utils.types import FloatArray
from pgm_ext.models import DynamicTree

if TYPE_CHECKING:
    from matplotlib.figure import SubFigure

_N_TRAINING, _N_SHOWN, _MISSING = 1300, 10, 0.3


def run() -> Callable[["SubFigure"], None]:
    """Print the error on the holes in unseen digits, and return what draws some of them."""
    training, unseen = np.split(load_digits().images, [_N_TRAINING])
    missing = np.random.default_rng(0).random(unseen.shape) < _MISSING
    holed = np.where(missing, np.nan, unseen)
    print(f"\nA tree for {len(training):,} digits, tried on others with {_MISSING:.0%} missing")
    started = time.perf_counter()
    model = DynamicTree((8, 8), 16, span=1, roots=False, tied=False, output="gaussian")
    filled = model.fit(training).impute(holed).astype(float)
    print(f"Fitted it and filled in the holes in {time.perf_counter() - started:.1f} s.")
    for name, guess in {"the tree": filled, "each pixel's mean": training.mean(axis=0)}.items():
        print(f"Squared error of {name}: {((unseen - guess)[missing] ** 2).mean():.1f}")
    return partial(_draw, {"with holes": holed, "filled in": filled, "truth": unseen})


def _draw(rows: dict[str, FloatArray], panel: "SubFigure") -> None:
    for axes, (name, images) in zip(panel.subplots(len(rows), _N_SHOWN), rows.items(), strict=True):
        axes[0].set_ylabel(name, fontsize=9)
        for ax, image in zip(axes, images, strict=False):
            ax.imshow(image, cmap="gray_r", vmin=0, vmax=16)
            ax.set(xticks=[], yticks=[], facecolor="#fcbba1")
    panel.suptitle("Missing pixels, filled in by a tree")
