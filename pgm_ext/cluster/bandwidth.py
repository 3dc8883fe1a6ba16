"""Choosing a kernel's width from the data."""

import numpy as np
from scipy.spatial.distance import cdist

from pgm_ext._utils.types import FloatArray
from pgm_ext.cluster.density import spaced_evenly

N_PROBES, N_NEIGHBOURS = 200, 4000


def automatic_bandwidth(points: FloatArray, weights: FloatArray) -> float:
    """Return the smaller of two rules of thumb, which repeats and whole weights affect alike.

    The first is the best width for estimating the gradient of a Gaussian with the data's variance.
    It blurs separate clusters together, which the second does not: the median distance from a
    point to its n**0.6-th neighbour. In many dimensions the first would leave every point on its
    own, so the result is never far below the second.
    """
    order = np.lexsort(points.T)
    points, weights = points[order], weights[order]
    n_distinct = 1 + np.any(points[1:] != points[:-1], axis=1).sum()
    if n_distinct == 1:
        return 1.0
    n_points, n_features = max(weights.sum(), n_distinct), points.shape[1]
    offsets = points - np.average(points, axis=0, weights=weights)
    deviation = np.sqrt(np.average(offsets**2, axis=0, weights=weights).mean())
    normal = deviation * (4 / (n_points * (n_features + 4))) ** (1 / (n_features + 6))

    probes = spaced_evenly(points, weights, N_PROBES)
    neighbours = spaced_evenly(points, weights, min(N_NEIGHBOURS, round(n_points)))
    rank = min(int(len(neighbours) * n_points**-0.4) + 1, len(neighbours) - 1)
    local = np.median(np.partition(cdist(probes, neighbours), rank, axis=1)[:, rank])
    return float(np.clip(normal, 0.3 * local, local) or normal)
