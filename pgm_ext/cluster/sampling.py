"""A sample of bounded size that stands for the data, whatever their order, ties and weights."""

import math

import numpy as np
from scipy.spatial import KDTree

from pgm_ext._utils.types import FloatArray
from pgm_ext.cluster.density import spaced_evenly

LEAST_EQUAL_GAPS = 4  # between a feature's values, for it to count as rounded
N_PROBES = 300
FEW_POINTS = 15  # distinct ones, whose repeats are all that there is to go by
SIZE, SMALL_SIZE, MOST_CHEAP_FEATURES = 5000, 2000, 3


def sample_size(data: FloatArray) -> int:
    """Return the most points that a sample holds, which keeps the time linear in the data."""
    if data.shape[1] > MOST_CHEAP_FEATURES:
        return SMALL_SIZE
    return max(SIZE, 20 * math.isqrt(len(data)))


def representatives(points: FloatArray, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return distinct points, and weights that count independent observations.

    Rounding is undone by spreading each point over its cell. Other repeats say no more about the
    density than one point does, so weights are scaled to Kish's effective sample size. The random
    numbers are always the same.
    """
    rng, size = np.random.default_rng(0), sample_size(points)
    order = np.lexsort(points.T[::-1])
    points = points[order]
    firsts = np.flatnonzero(np.append(True, (points[1:] != points[:-1]).any(axis=1)))
    points, weights = points[firsts], np.add.reduceat(weights[order], firsts)
    steps = np.array([_rounding_step(feature) for feature in points.T])
    if weights.sum() > len(points) and _fills_lattice(points, weights, steps):
        n_observations = round(min(weights.sum() / max(weights.min(), 1), 4 * size))
        points, weights = spaced_evenly(points, weights, n_observations), np.ones(n_observations)
    elif len(points) <= FEW_POINTS and weights.min() >= 1:
        return points, weights.clip(max=size)
    weights = weights / weights.max()
    if len(points) > size:  # priority sampling (Duffield, Lund and Thorup 2007)
        priorities = weights / (1 - rng.random(len(points)))
        threshold = np.partition(priorities, -size - 1)[-size - 1]
        kept = priorities > threshold
        points, weights = points[kept], np.maximum(weights[kept], threshold)
    usual = np.minimum(weights, np.quantile(weights, 0.99, method="lower"))
    weights, usual = weights / usual.max(), usual / usual.max()
    return points + steps * (rng.random(points.shape) - 0.5), weights * usual.sum() / (
        usual @ usual
    )


def _rounding_step(feature: FloatArray) -> float:
    """Return the unit to which a feature was rounded, or 0."""
    gaps = np.diff(np.unique(feature))
    least = gaps.min(initial=np.inf)
    return float(least) if (gaps < 1.01 * least).sum() >= LEAST_EQUAL_GAPS else 0.0


def _fills_lattice(points: FloatArray, weights: FloatArray, steps: FloatArray) -> bool:
    """Say whether most points have a neighbour in the next cell, so rounding explains ties."""
    if not steps.any():
        return False
    probes = spaced_evenly(points, weights, N_PROBES)
    reach = 1.01 * float(np.linalg.norm(steps))
    distances = KDTree(points).query(probes, [2], distance_upper_bound=reach)[0]
    return bool(np.isfinite(distances).mean() > 0.5)
