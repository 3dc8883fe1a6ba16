"""Small numerical helpers."""

import numpy as np
from numpy.typing import ArrayLike

from pgm_ext._utils.types import FloatArray, IntArray


def safe_log(values: ArrayLike) -> FloatArray:
    """Take logarithms, with log 0 = -inf and no warning."""
    with np.errstate(divide="ignore"):
        return np.log(values)


def offsets_of(sizes: ArrayLike) -> IntArray:
    """Return where each of the consecutive pieces starts, and last where they end."""
    sizes = np.asarray(sizes)
    offsets = np.zeros(sizes.size + 1, dtype=np.intp)
    sizes.cumsum(out=offsets[1:])
    return offsets


def draw_key(rng: np.random.Generator) -> int:
    """Draw the key of a stream of random numbers for a kernel."""
    return int(rng.integers(2**63))
