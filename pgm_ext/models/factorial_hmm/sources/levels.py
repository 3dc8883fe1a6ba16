"""The best division of numbers into a few levels."""

import numpy as np

from pgm_ext._utils.types import FloatArray

_N_BINS = 200


def level_edges(values: FloatArray, n_levels: int) -> FloatArray:
    """Return the lowest value of each level, for the least squared error: k-means on a line.

    Dynamic programming finds the optimum among cuts at evenly spaced values and ranks, so the
    result needs no seed. There are fewer levels where there are fewer distinct values.
    """
    ordered = np.sort(values)
    spaced = np.linspace(ordered[0], ordered[-1], _N_BINS)
    ranked = ordered[:: max(len(ordered) // _N_BINS, 1)]
    cuts = np.union1d(np.searchsorted(ordered, np.append(spaced, ranked)), len(ordered))
    sums = np.append(0, np.cumsum(ordered - ordered.mean()))[cuts]

    # The squared error that a level from cut i to cut j takes away.
    counts = cuts - cuts[:, None]
    gains = np.where(counts > 0, (sums - sums[:, None]) ** 2 / np.maximum(counts, 1), -np.inf)
    best, choices = gains[0], []
    for _ in range(min(n_levels, len(cuts) - 1) - 1):
        extended = best[:, None] + gains
        choices.append(extended.argmax(axis=0))
        best = extended.max(axis=0)
    chosen = [len(cuts) - 1]
    for choice in reversed(choices):
        chosen.append(choice[chosen[-1]])
    return ordered[cuts[[0, *chosen[:0:-1]]]]
