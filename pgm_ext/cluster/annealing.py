"""Deterministic annealing: one component that splits as it cools."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from pgm_ext._utils.types import FloatArray
from pgm_ext.cluster.gaussians import ChoosingTask, Moments, per_count
from pgm_ext.cluster.updates import Mixture
from pgm_ext.learning.em import ExpectationMaximization, add_statistics

COOLING = 0.8
SETTLING = ExpectationMaximization(max_iter=50, tol=1e-4)


@dataclass
class FixedTemperature(ChoosingTask):
    """EM for components that all have the covariance `temperature` times the identity."""

    temperature: float

    def mixture(self, weights: FloatArray, means: FloatArray) -> Mixture:
        """Return the mixture at this temperature."""
        return Mixture.of(weights, means, np.full(means.shape, self.temperature))

    def initial(self, batches: Sequence[FloatArray], rng: np.random.Generator) -> Mixture:
        """Return one component, on a point."""
        return self.mixture(np.ones(1), batches[0][:1])

    def maximize(self, parameters: Mixture, statistics: Moments) -> Mixture:
        """Move each mean to the weighted mean of its points."""
        weights = statistics.counts / statistics.counts.sum()
        return self.mixture(weights, parameters.means + statistics.shifts())


def anneal(
    batches: Sequence[FloatArray], n_components: int, coldest: float, rng: np.random.Generator
) -> Mixture:
    """Grow a mixture of round components by cooling it, but not below `coldest`.

    A component is unstable once the temperature falls below its points' largest variance. The most
    unstable splits along that axis, one at a time, and the rest settle around it. An early split
    can prove needless, so cooling goes on to half as many components again, and the surplus is
    then merged away.
    """
    mixture, temperature = FixedTemperature(coldest).initial(batches, rng), np.inf
    while len(mixture.weights) < n_components + n_components // 2:
        weights, means, critical = _split(mixture, batches, rng)
        temperature = max(min(temperature, COOLING * critical), coldest)
        mixture = _settle(batches, weights, means, temperature)
    while len(mixture.weights) > n_components:
        mixture = _settle(batches, *_merge(mixture), temperature)
    return mixture


def _split(
    mixture: Mixture, batches: Sequence[FloatArray], rng: np.random.Generator
) -> tuple[FloatArray, FloatArray, float]:
    """Return weights and means with the widest component halved, and its critical temperature."""
    moments = add_statistics([mixture.choices.moments(batch, full=True)[0] for batch in batches])
    variances, axes = np.linalg.eigh(per_count(moments.scatter(), moments.counts))
    widest = variances[:, -1].argmax()
    deviations = np.sqrt(variances[widest].clip(0))
    direction = 0.05 * rng.normal(size=len(deviations))
    direction[-1] += 0.5
    offset = axes[widest] @ (deviations * direction)
    weights, means = mixture.weights.copy(), mixture.means + moments.shifts()
    weights[widest] /= 2
    means = np.vstack([means, means[widest] + offset])
    means[widest] -= offset
    return np.append(weights, weights[widest]), means, deviations[-1] ** 2


def _merge(mixture: Mixture) -> tuple[FloatArray, FloatArray]:
    """Return weights and means with the pair joined whose union adds the least variance."""
    weights, means = mixture.weights + 1e-100, mixture.means.copy()
    costs = cdist(means, means, "sqeuclidean") / np.add.outer(1 / weights, 1 / weights)
    np.fill_diagonal(costs, np.inf)
    kept, gone = np.unravel_index(costs.argmin(), costs.shape)
    weights[kept] += weights[gone]
    means[kept] += weights[gone] / weights[kept] * (means[gone] - means[kept])
    return np.delete(weights, gone), np.delete(means, gone, axis=0)


def _settle(
    batches: Sequence[FloatArray], weights: FloatArray, means: FloatArray, temperature: float
) -> Mixture:
    task = FixedTemperature(temperature)
    return SETTLING.run_from(task, batches, task.mixture(weights, means)).parameters
