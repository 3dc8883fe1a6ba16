"""The settings that both searches share."""

import math
import time
from dataclasses import dataclass, field

import numpy as np

from pgm_ext._utils.checks import check_choice, check_count, check_number
from pgm_ext._utils.numerics import draw_key
from pgm_ext._utils.types import Seed

METHODS = ("annealing", "steepest", "kernel_ascent", "kernel_annealing")


@dataclass(frozen=True)
class Options:
    """Checked settings, named as in `search_forest`. The clock starts when they are made."""

    method: str
    seed: Seed
    max_evaluations: int | None
    max_seconds: float | None
    n_restarts: int | None
    temperature: float | None
    bandwidth: float | None
    screening: bool
    n_jobs: int | None
    started: float = field(default_factory=time.time)

    def __post_init__(self) -> None:
        check_choice(self.method, "method", METHODS)
        check_choice(self.screening, "screening", (True, False))
        for name in ("max_evaluations", "n_restarts"):
            if getattr(self, name) is not None:
                check_count(getattr(self, name), name)
        for name in ("max_seconds", "temperature", "bandwidth"):
            if getattr(self, name) is not None:
                check_number(getattr(self, name), name, above=0)
        if self.screening and not self.anneals:
            raise ValueError(f"screening needs a method that anneals, not {self.method!r}.")

    @property
    def anneals(self) -> bool:
        """Whether the method tries one random move at a time."""
        return self.method.endswith("annealing")

    def budget(self, default: int) -> float:
        """Return the evaluations allowed: no limit if only seconds were given."""
        return self.max_evaluations or (math.inf if self.max_seconds else default)

    def seconds_left(self) -> float:
        """Return the time until the deadline, which is infinite if there is none."""
        return self.started + self.max_seconds - time.time() if self.max_seconds else math.inf

    def generators(self, n_walks: int) -> list[np.random.Generator]:
        """Return a source of randomness for each walk."""
        rng = np.random.default_rng(self.seed)
        return [np.random.default_rng(draw_key(rng)) for _ in range(n_walks)]
