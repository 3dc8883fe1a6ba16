"""Priors on the covariances of components that have few points for their dimensions.

The likeliest covariance of n points in d dimensions is singular if n ≤ d, and otherwise loses at
least d(d + 1) / 4n nats on each new point.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from pgm_ext._utils.types import BoolArray, FloatArray
from pgm_ext.cluster.covariances import CovarianceModel
from pgm_ext.cluster.gaussians import Choices, log_determinants
from pgm_ext.learning.shrinkage import choose_prior

# With d + 1 points for each feature the loss is a quarter of a nat. This cap leaves it at 0.03 nats
# for each feature.
MOST_POINTS_PER_FEATURE = 10
# A small component explains few new points, so among large ones it matters only if nearly singular.
SINGULAR_POINTS_PER_FEATURE = 3
FEWEST_VALIDATED = 5  # points, below which they cannot choose a prior
PLAIN_COUNT = 3.0  # the imagined points of a prior that is not chosen


@dataclass(frozen=True, eq=False)
class Shrinkage:
    """Inverse-Wishart priors, under which Σ_k = (scatter_k + ν_k diag(t_k)) / (n_k + ν_k).

    Attributes
    ----------
    counts, variances
        ν, (K,), and t, (K, d). A component with no prior has ν = 0.
    """

    counts: FloatArray
    variances: FloatArray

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
        return cls(np.full(n_components, count), np.tile(variances, (n_components, 1)))

    def extended(
        self,
        scarce: BoolArray,
        choices: Choices,
        batches: Sequence[FloatArray],
        model: CovarianceModel,
    ) -> Self:
        """Add priors for the `scarce` components, whose `variances` must be a typical cluster's.

        A matrix gets the prior that best predicts held-out points of its component.
        """
        counts, variances = self.counts.copy(), self.variances.copy()
        counts[scarce] = PLAIN_COUNT
        points = np.concatenate(batches)
        labels, everyone = choices.favourites(points), np.arange(len(counts))
        groups = everyone[None] if model.name == "tied" and scarce.any() else everyone[scarce, None]
        for group in groups if model.full else ():
            members = labels[:, None] == group
            inside = members.any(axis=1)
            n_points = int(inside.sum())
            if n_points - len(group) + 1 < FEWEST_VALIDATED:
                continue
            # A feature that happens not to vary among so few points gets a typical one's part.
            floors = variances[group[0]] / n_points
            if prior := choose_prior(points[inside], floors, members[inside].astype(float)):
                counts[group] = prior.strength * n_points / len(group)
                variances[group] = prior.variances
        return type(self)(counts, variances)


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
