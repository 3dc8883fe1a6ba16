"""The checks of an approximation, which estimate its mean total variation from the truth.

- **Patches** see local error. Small parts of the network are solved exactly, with the rest
  standing in through its messages.
- **A rival run** sees a missed mode. It starts from the opposite of the beliefs, and should come
  back to them.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pgm_ext._utils.progress import track
from pgm_ext._utils.types import FloatArray
from pgm_ext.inference.budget import Budget
from pgm_ext.inference.sweeps import ROUGH_TOL, Run

LARGE_ERROR = 0.02
"""The mean total variation from which an answer does not count as converged."""

N_PATCHES = 4

# A mode matters only if a few nats in all oppose it, which in a large network is little for each
# variable. A harder push would also reach modes of no weight, such as a noisy image's negative.
_TOTAL_PUSH, _WEAKEST_PUSH, _STRONGEST_PUSH = 400, 0.1, 10
_TILT = 0.05  # nats between the first state and the last, to leave a symmetric saddle
_MOST_SWEEPS, _SWEEPS_PER_LOOK = 300, 5


class Patch(NamedTuple):
    """The exact and the approximate marginals of some free variables, laid out alike."""

    exact: FloatArray
    approximate: FloatArray
    n_variables: int


def distance(first: FloatArray, second: FloatArray, n_variables: int) -> float:
    """Return the mean total variation between the marginals of some variables."""
    return float(abs(first - second).sum()) / 2 / max(n_variables, 1)


def patch_error(patches: Iterable[Patch]) -> float:
    """Return the mean over the patches of their variables' mean error."""
    return float(np.mean([distance(*patch) for patch in patches]))


def opposed(shortfalls: FloatArray, places: FloatArray, push: float) -> FloatArray:
    """Return log messages that favour the states whose log beliefs fall short of the best.

    `places` run from 0 for a variable's first state to 1 for its last.
    """
    return np.minimum(shortfalls, push) + _TILT * places


class Diagnostics(ABC):
    """The checks of one finished run of belief propagation, on `n_free` unobserved variables."""

    def __init__(self, run: Run, n_free: int) -> None:
        self._run, self.n_free = run, n_free

    @abstractmethod
    def patches(self, rng: np.random.Generator) -> Iterable[Patch]:
        """Solve some random patches exactly."""

    @abstractmethod
    def rival(self, push: float) -> Run:
        """Begin a run from `opposed` messages."""

    def error(
        self, tolerance: float, rng: np.random.Generator, budget: Budget, sweep_work: float = 0
    ) -> float:
        """Estimate the mean error, as closely as it takes to compare it with `tolerance`."""
        if not self.n_free:
            return 0.0
        local = patch_error(self.patches(rng))
        if local >= max(tolerance, LARGE_ERROR):
            return local
        return max(local, self.mode_gap(tolerance, budget, sweep_work))

    def mode_gap(self, tolerance: float, budget: Budget, sweep_work: float = 0) -> float:
        """Return the mean distance from where a rival run ends, or comes within `tolerance`."""
        push = min(max(_TOTAL_PUSH / max(self.n_free, 1), _WEAKEST_PUSH), _STRONGEST_PUSH)
        rival, beliefs = self.rival(push), self._run.beliefs()
        for _ in track(range(_MOST_SWEEPS // _SWEEPS_PER_LOOK), "Checking"):
            settled = any(rival.sweep(1.0) < ROUGH_TOL for _ in range(_SWEEPS_PER_LOOK))
            budget.spend(_SWEEPS_PER_LOOK * sweep_work)
            gap = distance(rival.beliefs(), beliefs, self.n_free)
            if settled or gap < tolerance / 2 or budget.left <= 0:
                break
        return gap
