"""Choosing a kernel's width from the data."""

import numpy as np

from pgm_ext._utils.types import FloatArray
from pgm_ext.cluster.density import kernel_counts

# Tuned to the `TUNING` sets of tests/cluster/planted.py, and to s1, aggregation and flame.
LEAST_COUNT = 3.0  # of neighbours under a typical point's kernel; it binds in many dimensions
OVERSMOOTHING = 1.28  # modes need a wider kernel than the density does
TOLERANCE = 0.016  # in nats per point, over d²: in few dimensions the maximum is flat and noisy
TRIMMED = 0.1  # the fraction of the points, the loneliest, that do not vote

N_PROBES = 400
CLEAR_FALL = 0.1  # in nats per point, after which no wider kernel is tried
RATIO, MOST_TRIALS = 1.12, 200  # of successive bandwidths


def automatic_bandwidth(
    points: FloatArray, weights: FloatArray, own: FloatArray, distances: FloatArray
) -> float:
    """Return a little more than the bandwidth h of the best leave-one-out likelihood (Duin 1976).

    That is the largest h at which mean(log c_i) - d log h is about at its maximum, where c_i is the
    kernel count at point i less its `own` weight, and the median c_i is not negligible. The points
    are in spatial order, and `distances` are those to each one's nearest neighbours.
    """
    loneliness = distances[:, -1]
    probes = np.flatnonzero(loneliness <= np.quantile(loneliness, 1 - TRIMMED, method="higher"))
    probes = probes[:: 1 + len(probes) // N_PROBES]
    least_count = min(LEAST_COUNT, (weights.sum() - own.max()) / 4)
    chosen, best = float(np.median(distances[:, 0])) / 6, -np.inf
    for bandwidth in chosen * RATIO ** np.arange(MOST_TRIALS):
        counts = kernel_counts(points, weights, bandwidth, points[probes]) - own[probes]
        if np.median(counts) < least_count:
            continue
        likelihood = np.log(counts.clip(1e-6)).mean() - points.shape[1] * np.log(bandwidth)
        if likelihood >= best - TOLERANCE / points.shape[1] ** 2:
            chosen, best = float(bandwidth), max(best, likelihood)
        elif likelihood < best - CLEAR_FALL:
            break
    return OVERSMOOTHING * chosen
