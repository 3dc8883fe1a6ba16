"""The choice of a penalty on held-out rows, for models with many weights to a row."""

import math
from collections.abc import Callable

import numpy as np

from pgm_ext._utils.types import FloatArray

N_FOLDS = 5

# A fit loses about weights / (2 · rows) nats a row to noise; below this ratio that is negligible.
_MOST_WEIGHTS_PER_ROW = 0.05
_HELD_OUT_ROWS = 200  # enough to rank penalties that differ fourfold
_GROWTH = 4
_MOST_PER_ROW = 10  # a penalty beyond this leaves the weights at zero
_MOST_REPEATS = 10**6


def deal(weights: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Return each row's weight in each fold, (N_FOLDS, n). Its repeats are dealt independently."""
    repeats = np.ceil(np.minimum(weights, _MOST_REPEATS)).astype(np.intp)
    return rng.multinomial(repeats, [1 / N_FOLDS] * N_FOLDS).T * (weights / repeats)


def folds_needed(n_weights: float, n_rows: float) -> int:
    """Return how many of `N_FOLDS` folds to hold out in turn: none if there are rows to spare."""
    if n_rows < N_FOLDS or n_weights <= _MOST_WEIGHTS_PER_ROW * n_rows:
        return 0
    return min(math.ceil(_HELD_OUT_ROWS * N_FOLDS / n_rows), N_FOLDS)


def best_penalty(score: Callable[[float], float], least: float, n_rows: float) -> float:
    """Raise the penalty from `least` for as long as its held-out `score` rises."""
    penalty, best = least, score(least)
    while penalty < _MOST_PER_ROW * n_rows and (found := score(_GROWTH * penalty)) > best:
        penalty, best = _GROWTH * penalty, found
    return penalty
