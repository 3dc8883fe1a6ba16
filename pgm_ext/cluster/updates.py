"""The two M-steps of a Gaussian mixture: point estimates for EM, distributions for mean field."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import digamma, gammaln

from pgm_ext._utils.numerics import safe_log
from pgm_ext._utils.types import BoolArray, FloatArray, Kind
from pgm_ext.cluster.covariances import CovarianceModel
from pgm_ext.cluster.gaussians import Choices, ChoosingTask, Moments, log_determinants, outer
from pgm_ext.cluster.shrinkage import Shrinkage

LEAST_COUNT = 0.1  # a component with fewer points is empty


@dataclass(frozen=True, eq=False)
class Mixture:
    """A mixture during its fit: what the E-step reads, and what a user will."""

    weights: FloatArray
    covariances: FloatArray
    choices: Choices
    penalty: float = 0.0

    @classmethod
    def of(cls, weights: FloatArray, means: FloatArray, covariances: FloatArray) -> "Mixture":
        """Take the parameters as certain."""
        return cls(weights, covariances, Choices.among(means, covariances, safe_log(weights)))

    @property
    def means(self) -> FloatArray:
        """(n_components, n_features)."""
        return self.choices.means

    @property
    def variances(self) -> FloatArray:
        """(n_components, n_features) the covariances' diagonals."""
        spreads = self.covariances
        return spreads.diagonal(axis1=1, axis2=2) if spreads.ndim == 3 else spreads


class MaximumLikelihoodTask(ChoosingTask):
    """EM's updates. `start` draws the first mixture from the task, the batches and a generator.

    With responsibilities r and n_k = Σ_i r_ik, they are π_k = n_k / n, μ_k = Σ_i r_ik x_i / n_k and
    Σ_k = Σ_i r_ik (x_i − μ_k)(x_i − μ_k)ᵀ / n_k, to which any `shrinkage` adds imagined points.
    It may also fix μ_k.
    """

    kind: Kind = "exact"

    def __init__(
        self,
        model: CovarianceModel,
        start: Callable[..., Mixture],
        shrinkage: Shrinkage | None = None,
    ) -> None:
        self.model, self.full, self.start, self.shrinkage = model, model.full, start, shrinkage

    def initial(self, batches: Sequence[FloatArray], rng: np.random.Generator) -> Mixture:
        """Draw a starting point."""
        return self.start(self, batches, rng)

    def maximize(self, parameters: Mixture, statistics: Moments) -> Mixture:
        """Re-estimate the mixture."""
        return self.update(parameters.means, statistics)

    def update(self, means: FloatArray, moments: Moments) -> Mixture:
        """Return the best mixture for moments that were taken about `means`."""
        scatter, counts, prior = moments.scatter(), moments.counts, self.shrinkage
        weights, centroids = counts / counts.sum(), means + moments.shifts()
        if prior is None:
            return Mixture.of(weights, centroids, self.model.estimate(scatter, counts))
        means = np.where(np.isnan(prior.means), centroids, prior.means)
        scatter += outer(counts[:, None] * (centroids - means), centroids - means, like=scatter)
        scatter += prior.scatter(full=self.full)
        mixture = Mixture.of(weights, means, self.model.estimate(scatter, counts + prior.counts))
        return replace(mixture, penalty=prior.penalty(mixture.choices.whiteners) / counts.sum())

    def in_use(self, mixture: Mixture, n_points: int) -> BoolArray:
        """Say which components to keep: all."""
        return np.ones(len(mixture.weights), dtype=bool)


@dataclass(frozen=True, eq=False)
class Prior:
    """Dirichlet on the weights, and Normal-Wishart on each mean and precision."""

    concentration: float
    mean: FloatArray
    mean_precision: float
    degrees_of_freedom: float
    scatter: FloatArray


class MeanFieldTask(MaximumLikelihoodTask):
    """Variational Bayes: the prior adds counts, and uncertainty makes a component less attractive.

    `Mixture.covariances` are the inverses of the expected precisions. The updates and the ELBO
    are those of Bishop (2006), "Pattern Recognition and Machine Learning", section 10.2.
    """

    kind = "lower_bound"

    def __init__(self, model: CovarianceModel, start: Callable[..., Mixture], prior: Prior) -> None:
        super().__init__(model, start)
        self.prior = prior

    def update(self, means: FloatArray, moments: Moments) -> Mixture:
        """Return the best distribution over mixtures for moments that were taken about `means`."""
        prior, counts, n_features = self.prior, moments.counts, means.shape[1]
        concentrations, strengths = prior.concentration + counts, prior.mean_precision + counts
        centroids = means + moments.shifts()
        pulls = (centroids - prior.mean) * (prior.mean_precision / strengths)[:, None]
        scatter = moments.scatter()
        scatter += outer(pulls * counts[:, None], centroids - prior.mean, like=scatter)
        covariances = self.model.estimate(scatter, counts, prior.scatter, prior.degrees_of_freedom)

        log_weights = digamma(concentrations) - digamma(concentrations.sum())
        choices = Choices.among(centroids - pulls, covariances, log_weights)
        deficits, precision_divergence = self._precision_terms(choices.whiteners, counts)
        log_scales = choices.log_scales + 0.5 * (deficits - n_features / strengths)
        divergence = (
            self._weight_divergence(concentrations, log_weights)
            + self._mean_divergence(choices, strengths)
            + precision_divergence
        )
        return Mixture(
            concentrations / concentrations.sum(),
            covariances,
            replace(choices, log_scales=log_scales),
            divergence / counts.sum(),
        )

    def in_use(self, mixture: Mixture, n_points: int) -> BoolArray:
        """Say which components to keep: those that have not been emptied."""
        total = n_points + self.prior.concentration * len(mixture.weights)
        return mixture.weights * total - self.prior.concentration >= LEAST_COUNT

    def _weight_divergence(self, concentrations: FloatArray, log_weights: FloatArray) -> float:
        before = np.full_like(concentrations, self.prior.concentration)
        normalisers = [gammaln(a.sum()) - gammaln(a).sum() for a in (concentrations, before)]
        return normalisers[0] - normalisers[1] + (concentrations - before) @ log_weights

    def _mean_divergence(self, choices: Choices, strengths: FloatArray) -> float:
        offsets, ratios = choices.means - self.prior.mean, self.prior.mean_precision / strengths
        white = np.einsum("kab,kb->ka" if self.full else "ka,ka->ka", choices.whiteners, offsets)
        spreads = offsets.shape[1] * (ratios - 1 - np.log(ratios)).sum()
        return 0.5 * (spreads + self.prior.mean_precision * (white**2).sum())

    def _precision_terms(
        self, whiteners: FloatArray, counts: FloatArray
    ) -> tuple[FloatArray | float, float]:
        """Return E log|Λ| - log|E Λ| for each component, and the Wisharts' divergence."""
        if self.model.known is not None:
            return 0.0, 0.0
        prior, n_features = self.prior, whiteners.shape[1]
        # A diagonal precision is many Wisharts of size 1. A spherical one is a single one, which
        # every feature informs.
        repeats = n_features if self.model.name == "spherical" else 1
        lags = np.arange(n_features) / 2 if self.full else np.zeros(n_features // repeats)

        def log_normaliser(freedom: FloatArray, log_determinant: FloatArray) -> FloatArray:
            half = repeats * freedom / 2
            scale = freedom / 2 * (log_determinant + n_features * np.log(half))
            return scale - gammaln(half[:, None] - lags).sum(axis=1)

        freedom, before = (
            prior.degrees_of_freedom + self.model.pool(counts),
            prior.degrees_of_freedom,
        )
        half = repeats * freedom[:, None] / 2
        deficits = repeats * (digamma(half - lags) - np.log(half)).sum(axis=1)
        log_sizes, expected = log_determinants(whiteners), prior.scatter / before
        if self.full:
            traces = ((whiteners @ prior.scatter) * whiteners).sum(axis=(1, 2))
            prior_log_size = np.linalg.slogdet(expected)[1]
        else:
            traces, prior_log_size = whiteners**2 @ prior.scatter, np.log(expected).sum()
        divergences = (
            0.5 * ((freedom - before) * (deficits - log_sizes) - freedom * n_features + traces)
            + log_normaliser(freedom, log_sizes)
            - log_normaliser(np.array([before]), prior_log_size)
        )
        return deficits, divergences[0] if self.model.name == "tied" else divergences.sum()
