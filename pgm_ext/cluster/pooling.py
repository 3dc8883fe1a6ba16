"""Means and variances that clusters borrow from each other, where columns outnumber their points.

The mean of n points in d dimensions loses about d / 2n nats on each new point, and their variances
lose as much again. Empirical Bayes recovers most of that (Efron and Morris 1973).
"""

from typing import NamedTuple

import numpy as np
from scipy.special import digamma, fdtri

from pgm_ext._utils.types import FloatArray, IntArray

FEWEST_FEATURES = 3  # in fewer, shrinking a mean does not pay (Stein 1956)
FEWEST_SPARE = 2  # points beyond one for each cluster, to gauge the noise from
TRIAL_COUNTS = np.geomspace(1000, 1, 7)  # a tie goes to the first
FEWEST_VALIDATED = 5  # points, below which they cannot choose a prior


class Pooled(NamedTuple):
    """Each cluster's mean, and a prior of `n_imagined` points with `variances`."""

    means: FloatArray
    variances: FloatArray
    n_imagined: float
    blended: FloatArray  # the variances under that prior


def is_wide(n_points: int, n_components: int, n_features: int) -> bool:
    """Say whether the average component has fewer points than features, and pooling can help."""
    enough = n_features >= FEWEST_FEATURES and n_points >= n_components + FEWEST_SPARE
    return enough and n_points < n_components * n_features


def pool(points: FloatArray, labels: IntArray, n_clusters: int, floors: FloatArray) -> Pooled:
    """Return the clusters' pooled means and variances.

    The variances are those of a new point about its cluster's estimated mean, at least `floors`.
    """
    members = np.eye(n_clusters)[labels]
    origin = points[0] + (points - points[0]).mean(axis=0)
    points, sizes = points - origin, members.sum(axis=0)[:, None]
    centroids = members.T @ points / sizes.clip(1)
    kept = _reliabilities(points - members @ centroids, centroids, sizes)
    errors = points - members @ (kept * centroids)
    squares, freedom = errors**2, len(points) - 1
    scatter = members.T @ squares

    # The noise is the scatter within clusters, and the part of that between them which is not kept.
    shared = np.maximum((errors * points).sum(axis=0) / freedom, floors)
    uncertainties = kept / sizes.clip(1) + (1 - kept) / len(points)  # of means, over the noise
    expected = (sizes - kept - (1 - kept) * sizes / len(points)).clip(0).sum(axis=1)
    widths = ((scatter / shared).sum(axis=1) + points.shape[1]) / (expected + points.shape[1])
    inflation = (1 + uncertainties) * max(freedom, 3) / (max(freedom, 3) - 2)  # Student's t
    variances = np.maximum(widths[:, None] * shared * inflation, floors)

    def held_out_loss(count: float) -> float:
        others = members @ (scatter + count * variances) - squares
        spreads = others / (members @ sizes - 1 + count)
        losses = np.log(spreads) + (members @ inflation) * squares / spreads
        return float((losses * (members @ sizes >= FEWEST_VALIDATED)).sum())

    count = float(min(TRIAL_COUNTS, key=held_out_loss))
    blended = (scatter + count * variances) / (sizes + count)
    return Pooled(origin + kept * centroids, variances, count, blended)


def _reliabilities(errors: FloatArray, centroids: FloatArray, sizes: FloatArray) -> FloatArray:
    """Return the part n B / (1 + n B) to keep of each centroid's offset from the overall mean.

    B is the variance of the true means over that of the noise, by analysis of variance. Features
    share one F ratio, except those whose own is too large for chance.
    """
    n_points, n_features = errors.shape
    n_used = np.count_nonzero(sizes)
    among, within = n_used - 1, n_points - n_used
    between, noise = (sizes * centroids**2).sum(axis=0), (errors**2).sum(axis=0)
    usable = (between > 0) & (noise > 0)
    if not among or not usable.any():
        return np.ones_like(centroids)
    ratios = between[usable] / noise[usable]
    bias = digamma(among / 2) - digamma(within / 2)
    common = max(1.0, np.exp(np.log(ratios).mean() - bias))
    ratios *= within / among
    ratios[ratios < common * fdtri(among, within, 1 - 0.5 / n_features)] = common
    signals = sizes * (ratios - 1) * among / (n_points - (sizes**2).sum() / n_points)
    kept = np.ones_like(centroids)
    kept[:, usable] = signals / (1 + signals)
    return kept
