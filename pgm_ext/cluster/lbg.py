"""Vector quantisation by the splitting method of Linde, Buzo and Gray."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from sklearn.base import ClusterMixin
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from pgm_ext._utils.checks import check_count, check_entries, check_number
from pgm_ext._utils.convergence import Convergence, warn_unconverged
from pgm_ext._utils.numerics import offsets_of
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.cluster._inputs import middle_of, nearest, read_points, read_weights, record_features
from pgm_ext.cluster.base import Clusterer, check_points
from pgm_ext.cluster.gaussians import per_count

DEFAULT_SIZE = 8
N_POWER_STEPS = 4  # towards a principal axis, which need only be rough, as k-means follows


@dataclass(frozen=True, eq=False)
class Codebook:
    """(n_codewords, n_features) codewords."""

    codewords: FloatArray

    def __post_init__(self) -> None:
        check_points(self.codewords, "codewords", None)


class LBG(ClusterMixin, Clusterer):
    """A codebook grown from one codeword, by splitting cells and refining with k-means.

    The objective is the distortion, the mean squared distance from a point to its codeword. Each
    round cuts, across their principal axes, the cells that gain at least half as much as the best.
    Nothing is random. A k-means iteration costs O(n_samples n_clusters n_features).

    Parameters
    ----------
    n_clusters
        The size at which to stop; fewer if the data have fewer distinct points. None sets no limit
        if `distortion` is given, and otherwise means 8.
    distortion
        Stop once the distortion is at most this.
    max_iter
        The most k-means iterations in a round.
    tol
        A round ends once the codewords' mean squared move is this fraction of the distortion.

    Attributes
    ----------
    cluster_centers_, labels_
        The codewords, none with an empty cell, and each point's code.
    distortion_
        The distortion of the training points.
    trace_, sizes_
        The distortion and the number of codewords after each round.
    n_iter_, converged_
        The k-means iterations of the last round, and whether they met `tol`.

    References
    ----------
    Linde, Buzo and Gray, "An algorithm for vector quantizer design", 1980.

    Examples
    --------
    >>> model = LBG(distortion=0.25).fit([[0], [1], [10], [11]])
    >>> model.decode(model.encode([[2], [9]])).tolist()
    [[0.5], [10.5]]
    """

    parameters_: Codebook

    def __init__(
        self,
        n_clusters: int | None = None,
        *,
        distortion: float | None = None,
        max_iter: int = 300,
        tol: float = 2e-4,
    ) -> None:
        self.n_clusters = n_clusters
        self.distortion = distortion
        self.max_iter = max_iter
        self.tol = tol

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Grow a codebook for (n_samples, n_features) points."""
        check_count(self.max_iter, "max_iter")
        check_number(self.tol, "tol", minimum=0)
        data = read_points(self, X, fitting=True)
        size = DEFAULT_SIZE if self.distortion is None else len(data)
        size = check_count(size if self.n_clusters is None else self.n_clusters, "n_clusters")
        target = check_number(self.distortion or 0, "distortion", minimum=0)
        given = read_weights(sample_weight, X, len(data))
        origin = middle_of(data)
        points, weights = data[given > 0] - origin, given[given > 0] / given.sum()

        cells, n_iter = _Cells(points, weights, np.zeros(len(points), np.intp)), 0
        history = [(len(cells.centres), cells.distortion)]
        while len(cells.centres) < size and cells.distortion > target:
            refined, n_iter = self._refine(cells.split(size, target))
            if refined.distortion >= cells.distortion:  # only rounding errors were left
                break
            cells = refined
            history.append((len(cells.centres), cells.distortion))

        labels = nearest(data, origin + cells.centres)
        used, labels = np.unique(labels, return_inverse=True)
        codewords, (sizes, trace) = origin + cells.centres[used], zip(*history, strict=True)
        errors = ((data - codewords[labels]) ** 2).sum(axis=1)
        warn_unconverged(Convergence(n_iter < self.max_iter, n_iter), self.tol, "LBG")
        self._learn(
            parameters_=Codebook(codewords),
            cluster_centers_=codewords,
            labels_=labels,
            sizes_=np.array(sizes),
            trace_=np.array(trace),
            distortion_=float(np.average(errors, weights=given)),
            converged_=n_iter < self.max_iter,
            n_iter_=max(n_iter, 1),
        )
        record_features(self, X, data.shape[1])
        return self

    def encode(self, X: ArrayLike) -> IntArray:
        """Return the index of each point's nearest codeword."""
        data = read_points(self, X)
        return nearest(data, self.parameters_.codewords)

    def decode(self, codes: ArrayLike) -> FloatArray:
        """Return the codewords for an integer array of any shape."""
        check_is_fitted(self, "parameters_")
        indices, codewords = np.asarray(codes), self.parameters_.codewords
        if indices.size and indices.dtype.kind not in "iu":
            raise ValueError(f"codes must be integers, not {indices.dtype}.")
        valid = (indices >= 0) & (indices < len(codewords))
        check_entries(indices, valid, "codes", f"from 0 to {len(codewords) - 1}")
        return codewords.take(indices.astype(np.intp), axis=0)

    def predict(self, X: ArrayLike) -> IntArray:
        """Return `encode(X)`."""
        return self.encode(X)

    def score(self, X: ArrayLike, y: object = None) -> float:
        """Return minus the distortion."""
        data, codewords = read_points(self, X), self.parameters_.codewords
        return -float(((data - codewords[nearest(data, codewords)]) ** 2).sum(axis=1).mean())

    def _refine(self, cells: "_Cells") -> tuple["_Cells", int]:
        # KMeans sums the moves, and measures them against the variance of all the data.
        tol = self.tol * len(cells.centres) * cells.distortion / cells.points.var(axis=0).mean()
        labels, n_iter = lloyd(cells.points, cells.centres, self.max_iter, tol, cells.weights)
        refined = _Cells(cells.points, cells.weights, labels)
        # Its distances lose digits where the cells are tiny beside the data.
        return min(refined, cells, key=lambda option: option.distortion), n_iter


def lloyd(
    points: FloatArray,
    centres: FloatArray,
    max_iter: int,
    tol: float = 0.0,
    weights: FloatArray | None = None,
) -> tuple[IntArray, int]:
    """Run scikit-learn's k-means from `centres`; return the labels and the number of iterations."""
    k_means = KMeans(len(centres), init=centres, n_init=1, max_iter=max_iter, tol=tol)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # of empty cells
        k_means.fit(points, sample_weight=weights)
    return k_means.labels_, k_means.n_iter_


class _Cells:
    """A partition of points whose weights sum to 1, without its empty cells."""

    def __init__(self, points: FloatArray, weights: FloatArray, labels: IntArray) -> None:
        self.points, self.weights = points, weights
        self.labels = (np.cumsum(np.bincount(labels) > 0) - 1)[labels]
        self.members = csr_array((weights, self.labels, offsets_of(np.ones_like(labels)))).T
        self.masses = np.bincount(self.labels, weights).astype(float)
        # Measuring from a member makes the centre of identical points exact.
        anchors = np.empty((len(self.masses), points.shape[1]))
        anchors[self.labels] = points
        offsets = points - anchors.take(self.labels, axis=0)
        self.centres = anchors + per_count(self.members @ offsets, self.masses)
        self.offsets = points - self.centres.take(self.labels, axis=0)
        self.errors = np.einsum("ij,ij->i", self.offsets, self.offsets)
        self.distortion = float(weights @ self.errors)

    def split(self, size: int, target: float) -> "_Cells":
        """Halve the best cells, but no more than it takes to reach `size` or `target`."""
        n_cells, beyond = len(self.centres), self._along_principal_axes() > 0
        halves = self.labels + n_cells * beyond
        masses = np.bincount(halves, self.weights, 2 * n_cells).reshape(2, n_cells)
        pulls = self.members @ (self.offsets * beyond[:, None])
        gains = per_count((pulls**2).sum(axis=1) * self.masses, masses.prod(axis=0))
        gains[~masses.all(axis=0)] = 0
        best = np.argsort(-gains, kind="stable")
        n_needed = 1 + np.searchsorted(gains[best].cumsum(), self.distortion - target)
        chosen = np.zeros(n_cells, dtype=bool)
        chosen[best[: min(size - n_cells, n_needed, (gains >= gains.max() / 2).sum())]] = True
        return _Cells(self.points, self.weights, np.where(chosen[self.labels], halves, self.labels))

    def _along_principal_axes(self) -> FloatArray:
        """Project the offsets, by power iteration from each cell's farthest point."""
        largest = np.zeros(len(self.centres))
        np.maximum.at(largest, self.labels, self.errors)
        farthest = self.errors == largest[self.labels]
        axes = np.empty_like(self.centres)
        axes[self.labels[farthest]] = self.offsets[farthest]
        for _ in range(N_POWER_STEPS):
            axes = per_count(axes, abs(axes).max(axis=1))
            along = np.einsum("ij,ij->i", self.offsets, axes.take(self.labels, axis=0))
            axes = self.members @ (self.offsets * along[:, None])
        return along
