"""The scores seen so far, and two estimates of the surface through them.

References
----------
Nadaraya, "On estimating regression", 1964.
Srinivas, Krause, Kakade and Seeger, "Gaussian process optimization in the bandit setting: no regret
and experimental design", 2010.
"""

from collections.abc import Hashable, Sequence

import numpy as np

from pgm_ext._utils.types import FloatArray
from pgm_ext.structure.search.space import Point, PointDistance

_SMOOTHED = 100  # the latest points that smoothing averages over
_FITTED = 150  # and that the regression is fitted to
_RIDGE = 1e-3  # keeps the Gram matrix of near-equal structures invertible
_EXPLORATION = 2.0  # standard deviations


class Surface:
    """Every evaluated point, in order. Scores stay alike over a distance of `length_scale`.

    Both estimates are of the score less its prior, which is then added exactly.
    """

    def __init__(self, distance: PointDistance, length_scale: float) -> None:
        self.distance, self.length_scale = distance, length_scale
        self.points: list[Point] = []
        self.scores: list[float] = []
        self.index: dict[Hashable, int] = {}
        self.best = 0
        self._possible: list[Point] = []
        self._residuals: list[float] = []
        self._gram = np.empty((0, 0))
        self._n_fitted = 0

    def __contains__(self, point: Point) -> bool:
        return point.key in self.index

    def __getitem__(self, point: Point) -> float:
        return self.scores[self.index[point.key]]

    def __len__(self) -> int:
        return len(self.points)

    def add(self, point: Point, score: float) -> None:
        """Record the score of a new point."""
        self.index[point.key] = len(self)
        self.points.append(point)
        self.scores.append(score)
        if score > self.scores[self.best]:
            self.best = len(self) - 1
        if score > -np.inf:
            self._possible.append(point)
            self._residuals.append(score - point.log_prior)

    def smoothed(self, points: Sequence[Point], bandwidth: float) -> list[float]:
        """Return the Nadaraya-Watson average of evaluated points and the latest others.

        A score of -inf is neither smoothed nor spread.
        """
        if not self._possible:
            return [self[point] for point in points]
        distances = self.distance.between(points, self._possible[-_SMOOTHED:])
        # A point weighs 1 in its own average, whether or not it is among the latest.
        weights = np.exp(-0.5 * (distances / bandwidth) ** 2) * (distances > 0)
        priors = np.array([point.log_prior for point in points])
        own = np.array([self[point] for point in points]) - priors
        mean = (own + weights @ self._residuals[-_SMOOTHED:]) / (1 + weights.sum(axis=1))
        return list(priors + mean)

    def upper_confidence_bound(self, points: Sequence[Point]) -> FloatArray:
        """Return μ + 2σ for new points, by Gaussian process regression.

        An average of nearby scores is much the same for all neighbours of one structure. A
        regression can tell them apart, as it credits each change with what it did elsewhere.
        """
        priors = np.array([point.log_prior for point in points])
        if len(self._possible) < 2:
            return priors
        known, residuals = self._possible[-_FITTED:], np.array(self._residuals[-_FITTED:])
        residuals -= residuals.mean()
        cross = self._kernel(points, known)
        gram = self._updated_gram(known) + _RIDGE * np.eye(len(known))
        solved = np.linalg.solve(gram, np.column_stack([residuals, cross.T]))
        # An edit distance need not give a positive definite kernel, hence the guards.
        variances = (
            abs(residuals @ solved[:, 0]) / len(known) * (1 - (cross.T * solved[:, 1:]).sum(0))
        )
        bounds: FloatArray = priors + cross @ solved[:, 0] + _EXPLORATION * variances.clip(0) ** 0.5
        return bounds

    def _kernel(self, sources: Sequence[Point], targets: Sequence[Point]) -> FloatArray:
        return np.exp(-self.distance.between(sources, targets) / self.length_scale)

    def _updated_gram(self, known: Sequence[Point]) -> FloatArray:
        """Return the kernel among `known`, measuring only from those that are new."""
        if n_new := min(len(self._possible) - self._n_fitted, len(known)):
            n_kept = len(known) - n_new
            gram, dropped = np.empty((len(known), len(known))), len(self._gram) - n_kept
            gram[:n_kept, :n_kept] = self._gram[dropped:, dropped:]
            gram[n_kept:] = self._kernel(known[n_kept:], known)
            gram[:, n_kept:] = gram[n_kept:].T
            self._gram, self._n_fitted = gram, len(self._possible)
        return self._gram
