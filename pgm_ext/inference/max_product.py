"""What decoding shares across forms: the outer loop of max-product, and the limit on ICM."""

import itertools
import math
from collections.abc import Callable

from pgm_ext._utils.convergence import Convergence, iterate
from pgm_ext._utils.types import IntArray
from pgm_ext.inference.sweeps import Run

MAX_PRODUCT_DAMPING = 0.5
"""With more by default, max-product meets worse states on spin glasses."""

GUIDING_SWEEPS, DECODING_SWEEPS = 20, 100
"""The sweeps of messages that find another method's start, and that decode for it."""

MOST_ICM_SWEEPS = 100
"""A guard on iterated conditional modes (Besag, 1986), which otherwise stops at a local optimum."""


def best_reading(
    run: Run, read_off: Callable[[], tuple[float, IntArray]], period: int, max_iter: int, tol: float
) -> tuple[float, IntArray, Convergence]:
    """Sweep `run`, and return the highest log weight that `read_off` gives, with its state.

    It reads every `period` sweeps, since where messages oscillate the last need not be the best.
    """
    best: tuple[float, IntArray | None] = (-math.inf, None)
    sweeps = itertools.count(1)

    def step() -> float:
        nonlocal best
        change = run.sweep(1.0)
        if next(sweeps) % period == 0 and (reading := read_off())[0] > best[0]:
            best = reading
        return change

    outcome = iterate(step, max_iter, tol, "Max-product")
    weight, states = best
    last = read_off()
    return (*last, outcome) if states is None or last[0] > weight else (weight, states, outcome)
