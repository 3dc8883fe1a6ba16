"""Clustering by the modes of a Gaussian kernel density."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClusterMixin

from pgm_ext._utils.checks import (
    as_covariance,
    as_floats,
    check_count,
    check_entries,
    check_memory,
    check_number,
)
from pgm_ext._utils.convergence import Convergence, warn_unconverged
from pgm_ext._utils.stored import check_indices, check_weights
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.cluster._inputs import (
    LARGEST_WHITENED,
    by_feature,
    middle_of,
    nearest,
    rank_by_mass,
    read_points,
    read_weights,
    record_features,
    whiten,
)
from pgm_ext.cluster.base import Clusterer, check_coordinates, check_points
from pgm_ext.cluster.density import COUNTING_TOL, find_modes, index_density, spatial_order
from pgm_ext.cluster.peaks import Peaks, find_peaks

N_MATRICES = 5  # of (n_features, n_features), that a fit holds at once
NARROWING, MOST_NARROWINGS, N_TRIAL_STEPS = 0.85, 5, 50


@dataclass(frozen=True, eq=False)
class MeanShiftParameters:
    """A kernel density, its modes and their clusters, in z with x = origin + factor @ z."""

    origin: FloatArray
    factor: FloatArray
    points: FloatArray
    weights: FloatArray
    modes: FloatArray
    clusters: IntArray

    def __post_init__(self) -> None:
        n_features = check_coordinates(self.origin, self.factor, full=True)
        n_points = check_points(self.points, "points", n_features)
        check_entries(self.points, abs(self.points) < LARGEST_WHITENED, "points", "under 1e100")
        check_weights(self.weights, "weights", (n_points,))
        check_number(self.weights.max(), "The largest weight", above=0, maximum=1)
        n_modes = check_points(self.modes, "modes", n_features)
        check_indices(self.clusters, "clusters", (n_modes,), n_modes)

    def restore(self, points: FloatArray) -> FloatArray:
        """Return points in the data's coordinates."""
        return self.origin + points @ self.factor.T


class GaussianMeanShift(ClusterMixin, Clusterer):
    """Clusters as the basins of a Gaussian kernel density.

    Each point repeats x ← Σ w_i N(x | x_i, Σ) x_i / Σ w_i N(x | x_i, Σ), and belongs to the mode
    that it reaches. For large data in up to four dimensions a step takes constant time. Otherwise
    it sums over the points within about six bandwidths, so that under a given `bandwidth` the time
    can be quadratic in the points. Memory is linear.

    Parameters
    ----------
    bandwidth
        The kernel's standard deviation, one for each feature, or its (n_features, n_features)
        *covariance* Σ. Every mode is then a cluster. None chooses one standard deviation from the
        data, and joins the modes that only noise divides; the density is then that of a sample.
    max_iter
        The most steps from each point. Reaching it gives a `ConvergenceWarning`.
    tol
        The accuracy, in bandwidths. Modes are located to within `tol`, those closer together than
        ten times that are one, and a step omits groups of points with under `tol**2` of its weight.

    Attributes
    ----------
    cluster_centers_
        (n_clusters, n_features) each cluster's heaviest mode, the heaviest cluster first.
    labels_
        (n_samples,) the cluster of each point's mode.
    bandwidth_
        The bandwidth used.
    n_iter_, converged_
        The most steps that a point took, and whether all arrived.

    References
    ----------
    Comaniciu and Meer, "Mean shift: a robust approach toward feature space analysis", 2002.
    Chazal, Guibas, Oudot and Skraba, "Persistence-based clustering in Riemannian manifolds", 2013.

    Examples
    --------
    The point at 2.5 is nearer to the mode on its right, but ascends to the left.

    >>> model = GaussianMeanShift(1.0).fit([[0]] * 20 + [[2.5]] + [[4]] * 3)
    >>> model.cluster_centers_.round(3).tolist()
    [[0.006], [3.789]]
    >>> model.predict([[2.5], [3.5]]).tolist()
    [0, 1]
    """

    parameters_: MeanShiftParameters

    def __init__(
        self, bandwidth: ArrayLike | None = None, *, max_iter: int = 10_000, tol: float = 1e-4
    ) -> None:
        self.bandwidth = bandwidth
        self.max_iter = max_iter
        self.tol = tol

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the modes of (n_samples, n_features) points. A weight of 2 counts a point twice."""
        self._check_options()
        data = read_points(self, X, fitting=True)
        weights = read_weights(sample_weight, X, len(data))
        check_memory(
            N_MATRICES * 8 * data.shape[1] ** 2,
            f"The kernel's matrices for {data.shape[1]:,} features",
            advice="Reduce the features first, as with PCA.",
        )
        counted, peaks = np.flatnonzero(weights), None
        if self.bandwidth is None:
            peaks = find_peaks(data[counted], weights[counted])
            bandwidth: ArrayLike = _separating_bandwidth(peaks)
        else:
            bandwidth = by_feature(self.bandwidth, X, "bandwidth", square=True)
        factor = _kernel_factor(bandwidth, data.shape[1])
        origin = middle_of(data) if peaks is None else peaks.origin

        starts = whiten(data, origin, factor)
        order = spatial_order(starts)
        order = order[weights[order] > 0]
        starts, weights = starts.take(order, axis=0), weights[order] / weights.max()
        kernels = starts, weights
        if peaks is not None:
            kernels = peaks.points / factor[0, 0], peaks.weights / peaks.weights.max()
        modes, arrivals, outcome = find_modes(*kernels, starts, self.max_iter, self.tol)
        groups = np.arange(len(modes)) if peaks is None else peaks.under(origin + modes @ factor.T)
        clusters, chief_modes = _number_clusters(modes, np.bincount(arrivals, weights), groups)

        fitted = MeanShiftParameters(origin, factor, *kernels, modes, clusters)
        labels = np.full(len(data), -1, dtype=np.intp)
        labels[order] = clusters[arrivals]
        if len(order) < len(data):
            labels[labels < 0] = self._label(fitted, data[labels < 0])
        self._learn(
            parameters_=fitted,
            cluster_centers_=fitted.restore(modes[chief_modes]),
            labels_=labels,
            bandwidth_=as_floats(bandwidth, "bandwidth")[()],
            converged_=outcome.converged,
            n_iter_=outcome.n_iter,
        )
        record_features(self, X, data.shape[1])
        return self

    def predict(self, X: ArrayLike) -> IntArray:
        """Return the cluster of the mode that each point ascends to.

        One that ends where no training point did, as on a saddle, takes the mode nearest its end.
        """
        data = read_points(self, X)
        return self._label(self.parameters_, data)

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

    def _check_options(self) -> None:
        check_count(self.max_iter, "max_iter")
        check_number(self.tol, "tol", minimum=1e-12, maximum=0.1)

    def _label(self, fitted: MeanShiftParameters, data: FloatArray) -> IntArray:
        starts = whiten(data, fitted.origin, fitted.factor)
        order = spatial_order(starts)
        ends, arrivals, _ = find_modes(
            fitted.points, fitted.weights, starts[order], self.max_iter, self.tol
        )
        labels = np.empty_like(arrivals)
        labels[order] = fitted.clusters[nearest(ends, fitted.modes)][arrivals]
        return labels


def _separating_bandwidth(peaks: Peaks) -> float:
    """Narrow the peaks' kernel until none of them drains into another, as in many dimensions.

    Each trial is of a slightly wider kernel, since a peak that only just drains does so slowly.
    """
    tops, bandwidth = np.unique(peaks.modes), peaks.bandwidth
    for _ in range(MOST_NARROWINGS if len(tops) > 1 else 0):
        wider = bandwidth / NARROWING
        density = index_density(peaks.points / wider, peaks.weights, COUNTING_TOL)
        places = peaks.points[tops] / wider
        for _ in range(N_TRIAL_STEPS):
            density.step(places)
        if (peaks.under(peaks.origin + wider * places) == tops).all():
            break
        bandwidth *= NARROWING
    return bandwidth


def _number_clusters(
    modes: FloatArray, masses: FloatArray | IntArray, groups: IntArray
) -> tuple[IntArray, IntArray]:
    """Number groups of modes by mass; return each mode's number and each group's heaviest mode."""
    order = rank_by_mass(modes, masses.round(9))
    _, firsts = np.unique(groups[order], return_index=True)
    groups, chiefs = np.unique(groups, return_inverse=True)[1], order[firsts]
    ranking = rank_by_mass(modes[chiefs], np.bincount(groups, masses).round(9))
    return np.argsort(ranking)[groups], chiefs[ranking]


def _kernel_factor(bandwidth: ArrayLike, n_features: int) -> FloatArray:
    """Return the Cholesky factor of the kernel's covariance."""
    matrix = as_covariance(bandwidth, "bandwidth", n_features)
    return np.linalg.cholesky(matrix).astype(float) if np.ndim(bandwidth) == 2 else matrix
