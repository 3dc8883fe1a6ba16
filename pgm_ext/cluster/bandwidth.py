"""Choosing a kernel's width from the data."""

import numpy as np

from pgm_ext._utils.types import FloatArray
from pgm_ext.cluster.density import kernel_counts

# Tuned to the `TUNING` sets of tests/cluster/planted.py, and to s1, aggregation and flame.
LEAST_COUNT = 3.0  # of neighbours under a typical point's kernel; it binds in many dimensions
OVERSMOOTHING = 1.35  # modes need a wider kernel than the density does
TRIMMED = 0.1  # the fraction of the points, the loneliest, that do not vote

N_PROBES = 400
RATIO, MOST_TRIALS = 1.12, 200  # of successive bandwidths


def automatic_bandwidth(
    points: FloatArray, weights: FloatArray, own: FloatArray, distances: FloatArray
) -> float:
    """Return a little more than the bandwidth h of the best leave-one-out likelihood.

    That is the first maximum of Σ log c_i - n d log h at which the median c_i is not negligible,
    where c_i is the kernel count at point i less its `own` weight (Duin 1976). The points are in
    spatial order, and `distances` are those to each one's nearest neighbours.
    """
    loneliness = distances[:, -1]
    probes = np.flatnonzero(loneliness <= np.quantile(loneliness, 1 - TRIMMED, method="higher"))
    probes = probes[:: 1 + len(probes) // N_PROBES]
    least_count = min(LEAST_COUNT, (weights.sum() - own.max()) / 4)
    bandwidth, best = float(np.median(distances[:, 0])) / 4, -np.inf
    for _ in range(MOST_TRIALS):
        counts = kernel_counts(points, weights, bandwidth, points[probes]) - own[probes]
        if np.median(counts) >= least_count:
            likelihood = np.log(counts.clip(1e-6)).mean() - points.shape[1] * np.log(bandwidth)
            if likelihood < best:
                break
            best = likelihood
        bandwidth *= RATIO
    return OVERSMOOTHING * bandwidth / RATIO
