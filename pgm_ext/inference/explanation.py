"""The most probable state, with what is proved about it."""

import math
from typing import NamedTuple

from pgm_ext._utils.types import IntArray

_ROUNDING = 1e-9  # of a log weight, relative to its size


class Decoding(NamedTuple):
    """What a solver finds: a joint state x, and the interval log w(x) ≤ max log w ≤ `upper_bound`.

    The weight w is the product of the factors and the virtual evidence. Where nothing is proved,
    `upper_bound` is inf.
    """

    states: IntArray  # of every variable, by position, the observed ones too
    log_weight: float
    upper_bound: float = math.inf

    @property
    def optimal(self) -> bool:
        """Whether the bound meets the weight, to rounding."""
        return closed(self.log_weight, self.upper_bound)


def closed(log_weight: float, upper_bound: float) -> bool:
    """Say whether `upper_bound` proves a possible state of `log_weight` to be the best."""
    slack = _ROUNDING * max(1.0, abs(log_weight))
    return math.isfinite(log_weight) and upper_bound - log_weight <= slack
