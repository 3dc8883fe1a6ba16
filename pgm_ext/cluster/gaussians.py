"""The E-step that mixtures and trees share: points choose softly among Gaussians.

Covariances are (n_components, n_features, n_features) matrices, or their diagonals.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from pgm_ext._kernels import cluster_sums
from pgm_ext._utils.checks import check_memory
from pgm_ext._utils.types import FloatArray, IntArray, Kind
from pgm_ext.inference.solver import Expectations

BATCH_SIZE = 16_384
LOG_2PI = float(np.log(2 * np.pi))


class Moments(NamedTuple):
    """Responsibility-weighted sums of 1, u and u u', with u measured from each component's mean.

    Measuring from the means keeps the digits that sums of x x' lose far from the origin.
    """

    counts: FloatArray
    first: FloatArray
    second: FloatArray

    def shifts(self) -> FloatArray:
        """Return the step from each mean to the weighted mean of its points."""
        return per_count(self.first, self.counts)

    def scatter(self) -> FloatArray:
        """Return the sums of squares about the weighted means."""
        return self.second - outer(self.first, self.shifts(), like=self.second)


@dataclass(frozen=True, eq=False)
class Choices:
    """Component k attracts x in proportion to exp(log_scale - |whitener (x - mean)|² / 2)."""

    means: FloatArray
    whiteners: FloatArray
    log_scales: FloatArray

    @classmethod
    def among(
        cls, means: FloatArray, covariances: FloatArray, log_weights: FloatArray
    ) -> "Choices":
        """Weigh normalised Gaussian densities."""
        if covariances.ndim == 3:
            whiteners = np.tril(np.linalg.inv(np.linalg.cholesky(covariances)))
        else:
            whiteners = covariances**-0.5
        log_scales = log_weights - 0.5 * (log_determinants(whiteners) + means.shape[1] * LOG_2PI)
        return cls(np.ascontiguousarray(means), whiteners, log_scales)

    def moments(self, points: FloatArray, *, full: bool) -> tuple[Moments, float]:
        """Return the moments, `full` or diagonal, and the sum of `log_totals`."""
        n_components, n_features = self.means.shape
        counts, first = np.zeros(n_components), np.zeros(self.means.shape)
        second = np.zeros((n_components, n_features, n_features) if full else self.means.shape)
        log_totals = self._run(points, None, counts, first, second.reshape(n_components, -1))
        return Moments(counts, first, second), float(log_totals.sum())

    def log_totals(self, points: FloatArray) -> FloatArray:
        """Return the log of each point's total attraction."""
        return self._run(points)

    def responsibilities(self, points: FloatArray) -> FloatArray:
        """Return each point's (n_components,) responsibilities, r_k ∝ the attraction of k."""
        check_memory(8 * len(points) * len(self.means), "The responsibilities")
        result = np.empty((len(points), len(self.means)))
        self._run(points, result)
        return result

    def favourites(self, points: FloatArray) -> IntArray:
        """Return each point's likeliest component."""
        batches = in_batches(points, 1 + 2**20 // len(self.means))
        return np.concatenate([self.responsibilities(batch).argmax(axis=1) for batch in batches])

    def _run(self, points: FloatArray, *outputs: FloatArray | None) -> FloatArray:
        log_totals = np.empty(len(points))
        whiteners = np.ascontiguousarray(self.whiteners.reshape(len(self.means), -1))
        cluster_sums.expect(points, self.means, whiteners, self.log_scales, log_totals, *outputs)
        return log_totals


class Chooser(Protocol):
    """The parameters that the E-step reads."""

    @property
    def choices(self) -> Choices:
        """The Gaussians among which points choose."""

    @property
    def penalty(self) -> float:
        """What the objective subtracts for each point."""


class ChoosingTask:
    """The E-step of an EM task: the objective is Σ_i (log Σ_k attraction_k(x_i) − penalty)."""

    full: bool = False
    kind: Kind = "lower_bound"

    def size(self, batch: FloatArray) -> float:
        """Count the points."""
        return len(batch)

    def expect(
        self, parameters: Chooser, batch: FloatArray, engine: object, start: object
    ) -> Expectations[Moments, None]:
        """Sum the moments of a batch, and its part of the objective."""
        moments, log_total = parameters.choices.moments(batch, full=self.full)
        return Expectations(moments, log_total - parameters.penalty * len(batch), self.kind)


def in_batches(points: FloatArray, size: int = BATCH_SIZE) -> list[FloatArray]:
    """Cut the rows into views of a fixed size, so that sums do not depend on the workers."""
    return [points[start : start + size] for start in range(0, len(points), size)]


def log_determinants(whiteners: FloatArray) -> FloatArray:
    """Return the log determinant of each covariance."""
    diagonals = whiteners.diagonal(axis1=1, axis2=2) if whiteners.ndim == 3 else whiteners
    return -2 * np.log(diagonals).sum(axis=1)


def outer(left: FloatArray, right: FloatArray, *, like: FloatArray) -> FloatArray:
    """Return outer products row by row, or their diagonals if `like` holds diagonals."""
    return left[:, :, None] * right[:, None, :] if like.ndim == 3 else left * right


def per_count(sums: FloatArray, counts: FloatArray) -> FloatArray:
    """Divide each component's sums by its count; an empty component gets zeros."""
    return (sums.T / np.maximum(counts, 1e-300)).T
