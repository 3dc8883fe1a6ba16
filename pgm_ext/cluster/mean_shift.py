"""Clustering by the modes of a Gaussian kernel density."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClusterMixin

from pgm_ext._utils.checks import as_floats, check_count, check_memory, check_number
from pgm_ext._utils.convergence import Convergence, warn_unconverged
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.cluster._inputs import (
    middle_of,
    nearest,
    rank_by_mass,
    read_covariance,
    read_points,
    read_weights,
    record_features,
    whiten,
)
from pgm_ext.cluster.bandwidth import automatic_bandwidth
from pgm_ext.cluster.density import climb, index_density, spatial_order


@dataclass(frozen=True, eq=False)
class MeanShiftParameters:
    """A kernel density and its modes, in coordinates z with x = origin + factor @ z."""

    origin: FloatArray
    factor: FloatArray
    points: FloatArray
    weights: FloatArray
    modes: FloatArray

    def restore(self, points: FloatArray) -> FloatArray:
        """Return points in the data's coordinates."""
        return self.origin + points @ self.factor.T


class GaussianMeanShift(ClusterMixin, BaseEstimator):
    """Clusters as the basins of a Gaussian kernel density.

    Each point repeats x ← Σ w_i N(x | x_i, Σ) x_i / Σ w_i N(x | x_i, Σ), and belongs to the mode
    that it climbs to. A step costs as much as the points within about six bandwidths, or a constant
    for large data in up to three dimensions. Memory is linear in the points.

    Parameters
    ----------
    bandwidth
        The kernel's standard deviation, one for each feature, or its (n_features, n_features)
        *covariance* Σ. None chooses one standard deviation from the data.
    max_iter
        The most steps from each point. Reaching it gives a `ConvergenceWarning`.
    tol
        The accuracy, in bandwidths. Modes are located to within `tol`, those closer together than
        ten times that are one, and a step omits groups of points with under `tol**2` of its weight.

    Attributes
    ----------
    cluster_centers_
        (n_clusters, n_features) modes, the heaviest cluster first.
    labels_
        (n_samples,) the mode of each point.
    bandwidth_
        The bandwidth used.
    n_iter_, converged_
        The most steps that a point took, and whether all arrived.

    Examples
    --------
    The point at 2.5 is nearer to the mode on its right, but climbs to the left.

    >>> model = GaussianMeanShift(1.0).fit([[0]] * 20 + [[2.5]] + [[4]] * 3)
    >>> model.cluster_centers_.round(3).tolist()
    [[0.006], [3.789]]
    >>> model.predict([[2.5], [3.5]]).tolist()
    [0, 1]
    """

    def __init__(
        self, bandwidth: ArrayLike | None = None, *, max_iter: int = 10_000, tol: float = 1e-4
    ) -> None:
        self.bandwidth = bandwidth
        self.max_iter = max_iter
        self.tol = tol

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the modes of (n_samples, n_features) points. A weight of 2 counts a point twice."""
        check_count(self.max_iter, "max_iter")
        check_number(self.tol, "tol", minimum=1e-12, maximum=0.1)
        data = read_points(self, X, fitting=True)
        weights = read_weights(sample_weight, len(data))
        counted = np.flatnonzero(weights)
        bandwidth = self.bandwidth
        if bandwidth is None:
            bandwidth = automatic_bandwidth(data[counted], weights[counted])
        factor, origin = _kernel_factor(bandwidth, data.shape[1]), middle_of(data)

        points = whiten(data, origin, factor)
        order = spatial_order(points)
        order = order[weights[order] > 0]
        points, weights = points.take(order, axis=0), weights[order] / weights.max()
        modes, labels, outcome = climb(points, weights, points, self.max_iter, self.tol)
        ranking = rank_by_mass(modes, np.bincount(labels, weights).round(9))

        self.parameters_ = MeanShiftParameters(origin, factor, points, weights, modes[ranking])
        self.cluster_centers_ = self.parameters_.restore(modes[ranking])
        self.bandwidth_ = as_floats(bandwidth, "bandwidth")[()]
        self.converged_, self.n_iter_ = outcome
        self.labels_ = np.full(len(data), -1, dtype=np.intp)
        self.labels_[order] = np.argsort(ranking)[labels]
        if len(order) < len(data):
            self.labels_[self.labels_ < 0] = self._label(data[self.labels_ < 0])
        record_features(self, X, data.shape[1])
        return self

    def predict(self, X: ArrayLike) -> IntArray:
        """Return the mode that each point climbs to.

        One that ends where no training point did, as on a saddle, takes the mode nearest its end.
        """
        return self._label(read_points(self, X))

    def paths(self, X: ArrayLike) -> list[FloatArray]:
        """Return each point's path, (n_steps + 1, n_features), until a step is shorter than tol."""
        data, fitted = read_points(self, X), self.parameters_
        density = index_density(fitted.points, fitted.weights, self.tol)
        points, moving = whiten(data, fitted.origin, fitted.factor), np.arange(len(data))
        owners, places, n_bytes = [moving], [data], 0
        while len(moving) and len(places) <= self.max_iter:
            n_bytes += 4 * points.nbytes
            check_memory(n_bytes, "The paths", advice="Ask for fewer at a time.")
            unfinished = density.step(points) >= self.tol
            owners.append(moving)
            places.append(fitted.restore(points))
            points, moving = points[unfinished], moving[unfinished]
        warn_unconverged(Convergence(not len(moving), self.max_iter), self.tol, "Mean shift")
        owner = np.concatenate(owners)
        steps = np.concatenate(places)[np.argsort(owner, kind="stable")]
        return np.split(steps, np.bincount(owner).cumsum()[:-1])

    def _label(self, data: FloatArray) -> IntArray:
        fitted = self.parameters_
        starts = whiten(data, fitted.origin, fitted.factor)
        order = spatial_order(starts)
        ends, arrivals, _ = climb(
            fitted.points, fitted.weights, starts[order], self.max_iter, self.tol
        )
        labels = np.empty_like(arrivals)
        labels[order] = nearest(ends, fitted.modes)[arrivals]
        return labels


def _kernel_factor(bandwidth: ArrayLike, n_features: int) -> FloatArray:
    """Return the Cholesky factor of the kernel's covariance."""
    matrix = read_covariance(bandwidth, "bandwidth", n_features)
    return np.linalg.cholesky(matrix).astype(float) if np.ndim(bandwidth) == 2 else matrix
