"""Priors for components that have few points for their dimensions, or a constant feature.

The likeliest covariance of n points in d dimensions is singular if n ≤ d, and otherwise loses at
least d(d + 1) / 4n nats on each new point.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pgm_ext._utils.types import BoolArray, FloatArray, IntArray
from pgm_ext.cluster.covariances import CovarianceModel
from pgm_ext.cluster.gaussians import Choices, log_determinants
from pgm_ext.cluster.pooling import FEWEST_VALIDATED, Pooled
from pgm_ext.learning.shrinkage import choose_prior

# With d + 1 points for each feature the loss is a quarter of a nat. This cap leaves it at 0.03 nats
# for each feature.
MOST_POINTS_PER_FEATURE = 10
# A small component explains few new points, so among large ones it matters only if nearly singular.
SINGULAR_POINTS_PER_FEATURE = 3
PLAIN_COUNT = 3.0  # the imagined points of a prior that is not chosen
WEAK_CORRELATIONS = 8.0  # imagined points for each real one, from which a matrix is about diagonal
FEWEST_DEVIANTS = 2.5  # points that carry a variance, below which it is an accident


@dataclass(frozen=True, eq=False)
class Shrinkage:
    """Inverse-Wishart priors, under which Σ_k = (scatter_k + ν_k diag(t_k)) / (n_k + ν_k).

    Attributes
    ----------
    counts, variances
        ν, (K,), and t, (K, d). A component with no prior has ν = 0.
    means
        (K, d) the means that are held fixed, and NaN for the rest.
    """

    counts: FloatArray
    variances: FloatArray
    means: FloatArray

    def scatter(self, *, full: bool) -> FloatArray:
        """Return the sums of squares of the imagined points, as matrices or their diagonals."""
        sums = self.counts[:, None] * self.variances
        return sums[:, :, None] * np.eye(sums.shape[1]) if full else sums

    def penalty(self, whiteners: FloatArray) -> float:
        """Return minus the log prior, up to a constant: Σ_k ν_k KL(N(0, t_k) ‖ N(0, Σ_k))."""
        scales = np.sqrt(self.variances)
        white = whiteners * (scales[:, None] if whiteners.ndim == 3 else scales)
        traces = (white**2).reshape(len(white), -1).sum(axis=1)
        return float(self.counts @ (traces - scales.shape[1] + log_determinants(white)) / 2)

    @classmethod
    def uniform(cls, count: float, n_components: int, variances: FloatArray) -> Self:
        """Return the same prior for every component."""
        tiled = np.tile(variances, (n_components, 1))
        return cls(np.full(n_components, count), tiled, np.full(tiled.shape, np.nan))

    def extended(
        self,
        scarce: BoolArray,
        points: FloatArray,
        labels: IntArray,
        model: CovarianceModel,
        pooled: Pooled | None,
    ) -> Self:
        """Add priors for the `scarce` components, whose `variances` must be a typical cluster's.

        A matrix gets the prior that best predicts held-out points of its component. Unless those
        show correlations, the `pooled` estimates are used, if there are any.
        """
        counts, variances, means = self.counts.copy(), self.variances.copy(), self.means.copy()
        counts[scarce], everyone = PLAIN_COUNT, np.arange(len(counts))
        groups = everyone[None] if model.name == "tied" and scarce.any() else everyone[scarce, None]
        for group in groups:
            inside = np.isin(labels, group)
            n_points, prior = int(inside.sum()), None
            if model.full and n_points - len(group) + 1 >= FEWEST_VALIDATED:
                # A feature that happens not to vary among so few points gets a typical one's part.
                floors = variances[group[0]] / n_points
                members = (labels[inside, None] == group).astype(float)
                prior = choose_prior(points[inside], floors, members)
            if prior and (pooled is None or prior.strength < WEAK_CORRELATIONS):
                counts[group] = prior.strength * n_points / len(group)
                variances[group] = prior.variances
            elif pooled and model.full:
                # A point adds d variances along one axis, which takes d imagined points to offset.
                counts[group] = WEAK_CORRELATIONS * max(n_points, points.shape[1]) / len(group)
                variances[group], means[group] = pooled.blended[group], pooled.means[group]
            elif pooled:
                counts[group] = pooled.n_imagined
                variances[group], means[group] = pooled.variances[group], pooled.means[group]
        return type(self)(counts, variances, means)

    def widened(self, flat: BoolArray, own: FloatArray, typical: FloatArray) -> Self:
        """Give `flat` features a `typical` variance; in a new prior the others keep their `own`."""
        new = flat.any(axis=1) & (self.counts == 0)
        counts = np.where(new, PLAIN_COUNT, self.counts)
        variances = np.where(new[:, None], own, self.variances)
        least = flat * typical * PLAIN_COUNT / np.where(counts > 0, counts, 1)[:, None]
        return replace(self, counts=counts, variances=np.maximum(variances, least))


def flat_features(
    points: FloatArray,
    choices: Choices,
    own: FloatArray,
    typical: FloatArray,
    model: CovarianceModel,
) -> BoolArray:
    """Say which features are constant within each component, but for a point or two.

    Their likeliest variances, `own`, make any new value all but impossible. The deviations u have
    (Σ u²)² / Σ u⁴ effective points. Copies of a single point are left to the floor.
    """
    labels, flat = choices.favourites(points), np.zeros(own.shape, dtype=bool)
    squares = (points - choices.means[labels]) ** 2 / typical
    for component in range(len(own)):
        rows = squares if model.name == "tied" else squares[labels == component]
        floored = own[component] <= 2 * model.floor
        fewest = min(FEWEST_DEVIANTS, len(rows) / 4)
        accidental = rows.sum(axis=0) ** 2 < fewest * (rows**2).sum(axis=0)
        flat[component] = (floored | accidental) & ~floored.all()
    return flat


def is_scarce(counts: FloatArray, model: CovarianceModel) -> BoolArray:
    """Say which components have too few points for the likeliest covariance."""
    n_features = 1 if model.name == "spherical" else len(model.floor)
    per_feature = min(n_features + 1, MOST_POINTS_PER_FEATURE)
    spent = len(counts) - 1 if model.name == "tied" else 0  # on the other components' means
    sizes = model.pool(counts).round() - spent
    if model.full and sizes.mean() >= per_feature * n_features:
        per_feature = min(per_feature, SINGULAR_POINTS_PER_FEATURE)
    return (sizes < per_feature * (n_features if model.full else 1)) & (model.known is None)


def typical_variances(points: FloatArray, n_components: int, local: FloatArray) -> FloatArray:
    """Draw `local_variances` towards the overall ones, if few points were left to gauge them."""
    n_spare = max(len(points) - n_components, 0)
    weight = PLAIN_COUNT / (PLAIN_COUNT + n_spare)
    overall = (points - points[0]).var(axis=0)
    return np.asarray(local * np.maximum(overall / local, 1) ** weight)
