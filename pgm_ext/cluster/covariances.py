"""The shapes that a mixture's covariances can take."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from pgm_ext._utils.checks import as_covariance, as_floats, check_entries
from pgm_ext._utils.types import FloatArray
from pgm_ext.cluster.gaussians import per_count

COVARIANCE_TYPES = ("full", "tied", "diag", "spherical")
LARGEST_CONDITION = 1e12  # of a covariance, so that its Cholesky factor keeps a few digits


@dataclass(frozen=True, eq=False)
class CovarianceModel:
    """A covariance type, with a floor for each feature's variance or else a `known` matrix."""

    name: str
    floor: FloatArray
    known: FloatArray | None = None

    @property
    def full(self) -> bool:
        """Whether covariances are held as matrices."""
        return self.name in ("full", "tied")

    def pool(self, counts: FloatArray) -> FloatArray:
        """Return how many points inform each component's covariance."""
        return np.full_like(counts, counts.sum()) if self.name == "tied" else counts

    def estimate(
        self,
        scatter: FloatArray,
        counts: FloatArray,
        prior_scatter: FloatArray | float = 0.0,
        prior_count: float = 0.0,
    ) -> FloatArray:
        """Return the best covariances of this type that respect the floor."""
        if self.known is not None:
            return np.broadcast_to(self.known, scatter.shape)
        total = scatter.sum(axis=0, keepdims=True) if self.name == "tied" else scatter
        best = per_count(total + prior_scatter, self.pool(counts)[: len(total)] + prior_count)
        if self.name == "spherical":
            best = np.maximum(best.mean(axis=1, keepdims=True), self.floor.mean())
        else:
            best = self._raise_to_floor(best) if self.full else np.maximum(best, self.floor)
        return np.broadcast_to(best, scatter.shape)

    def _raise_to_floor(self, matrices: FloatArray) -> FloatArray:
        # Clipping eigenvalues is the constrained maximum, so the objective still cannot fall.
        units = np.outer(np.sqrt(self.floor), np.sqrt(self.floor))
        scaled = (matrices + matrices.mT) / (2 * units)
        traces = scaled.trace(axis1=1, axis2=2)[:, None]
        least = np.maximum(1, traces / LARGEST_CONDITION)
        try:
            np.linalg.cholesky(scaled - least[:, None] * np.eye(len(units)))
        except np.linalg.LinAlgError:
            values, vectors = np.linalg.eigh(scaled)
            scaled += (vectors * (least - values).clip(0)[:, None]) @ vectors.mT
        return scaled * units

    def restrict(self, matrix: FloatArray) -> FloatArray:
        """Return the part of one matrix that this type can hold."""
        if self.name == "spherical":
            return np.full(len(matrix), matrix.diagonal().mean())
        return matrix if self.full else matrix.diagonal()

    def compact(self, covariances: FloatArray) -> FloatArray:
        """Return a copy in scikit-learn's shape for this type."""
        if self.name == "tied":
            return covariances[0].copy()
        return (covariances[:, 0] if self.name == "spherical" else covariances).copy()

    def n_free(self, compact: FloatArray) -> int:
        """Count the free parameters of covariances in scikit-learn's shape."""
        if self.known is not None:
            return 0
        n_features = len(self.floor)
        return compact.size // n_features * (n_features + 1) // 2 if self.full else compact.size

    def read_precisions(self, precisions: ArrayLike, n_components: int) -> FloatArray:
        """Return covariances, given `precisions_init` in scikit-learn's shape."""
        name, n_features = "precisions_init", len(self.floor)
        shape = (n_components, n_features, n_features)[: 3 if self.full else 2]
        values = as_floats(precisions, name, self.compact(np.empty(shape)).shape)
        if not self.full:
            check_entries(values, values > 0, name, "positive")
            return np.broadcast_to(1 / values.reshape(n_components, -1), shape)
        as_covariance(values, name, n_features, stack=values.shape[:-2])
        return np.broadcast_to(np.linalg.inv(values), shape)


def local_variances(points: FloatArray, n_components: int) -> FloatArray:
    """Gauge each feature's variance within clusters, which sets the scale of floors and priors.

    The overall variance would not do, since it grows with the distance between clusters.
    """
    sample = points[:: 1 + len(points) // 2000]
    owners, distances = np.zeros(len(sample), np.intp), np.full(len(sample), np.inf)
    for _ in range(min(n_components, (len(sample) + 1) // 2)):
        farthest = distances.argmax()
        new = cdist(sample[farthest : farthest + 1], sample)[0]
        owners[new < distances], distances = farthest, np.minimum(new, distances)
    variances = ((sample - sample[owners]) ** 2).mean(axis=0) / 2
    if not variances.all():
        variances = np.where(variances > 0, variances, (points - points[0]).var(axis=0))
    return np.where(variances > 0, variances, variances.mean() or 1.0)
