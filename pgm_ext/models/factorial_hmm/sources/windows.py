"""What a total looks like around each step: its edges, its pulses and its roughness."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pgm_ext._utils.types import BoolArray, FloatArray

# Lengths in steps. They grow geometrically, so that some suit any sampling rate.
_LAGS = (1, 2, 4, 8, 16, 32)
_SPANS = (5, 21, 81, 321)
_PULSES = (3, 5, 9, 17, 33, 65, 129, 257)
_SIDES = (5, 17, 65)
_CONTEXTS = (9, 27, 81)
_REACH = 400  # no feature looks further
_BLOCK = 2**16  # steps that are described at once

# The features of the step itself come first, and then those of its context. Saved forests refer to
# them by position, so any change needs a new file format.
N_OWN_FEATURES = 1 + 2 * len(_LAGS + _SIDES) + 3 * len(_SPANS) + len(_PULSES)
N_FEATURES = N_OWN_FEATURES + 6 * len(_CONTEXTS)


def fill(values: FloatArray, reach: float = np.inf) -> FloatArray:
    """Give each missing value the nearest one that is present, if that is within `reach` steps."""
    missing = np.isnan(values)
    if missing.all() or not missing.any():
        return values
    distances, [nearest] = ndimage.distance_transform_edt(missing, return_indices=True)
    return np.where(distances <= reach, values[nearest], np.nan)


def activity(total: FloatArray) -> FloatArray:
    """Return how far each step, or its neighbour, stands above the lowest reading nearby."""
    return ndimage.maximum_filter1d(total - ndimage.minimum_filter1d(total, _SPANS[-1] // 2), 3)


def describe(total: FloatArray, wanted: BoolArray) -> Iterator[NDArray[np.float32]]:
    """Yield the features of the `wanted` steps of a total with none missing, a block at a time.

    They are on a square-root scale, on which random cuts fall among small loads as well as large.
    """
    for first in range(0, len(total), _BLOCK):
        margin = min(first, _REACH)
        steps = margin + np.flatnonzero(wanted[first : first + _BLOCK])
        rows = np.empty((N_FEATURES, len(steps)), np.float32)
        block = total[first - margin : first + _BLOCK + _REACH]
        for row, feature in zip(rows, _features(block), strict=True):
            row[:] = feature[steps]
        yield np.ascontiguousarray(np.copysign(np.sqrt(abs(rows)), rows).T)


def _features(y: FloatArray) -> Iterator[FloatArray]:
    lowest, highest = ndimage.minimum_filter1d, ndimage.maximum_filter1d
    yield y
    for lag in _LAGS:
        yield from (y - around for around in _either_side(y, lag))
    for width in _SPANS:
        yield from (y - lowest(y, width), highest(y, width) - y, y - _median(y, width))
    for width in _PULSES:  # the top-hat transform: the height of any pulse that is narrower
        yield y - highest(lowest(y, width), width)
    for width in _SIDES:
        yield from (y - floor for floor in _either_side(lowest(y, width), width // 2))
    jumps = np.sqrt(abs(np.diff(y, prepend=y[0])))
    load = np.sqrt(y - lowest(y, _PULSES[-1]))
    for width in _CONTEXTS:
        roughness = ndimage.uniform_filter1d(jumps, width)
        yield from (roughness, _median(jumps, width // 2 | 1), *_either_side(roughness, width))
        yield from _either_side(ndimage.uniform_filter1d(load, width), width)


def _either_side(values: FloatArray, lag: int) -> tuple[FloatArray, FloatArray]:
    padded = np.pad(values, lag, "edge")
    return padded[: len(values)], padded[2 * lag :]


def _median(values: FloatArray, width: int) -> FloatArray:
    padded = np.pad(values, width, "edge")  # SciPy's quick method needs a window's worth of values
    return ndimage.median_filter(padded, width)[width:-width]
