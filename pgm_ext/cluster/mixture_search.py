"""Where a mixture starts, and how mean field rids it of components."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from sklearn.cluster import kmeans_plusplus

from pgm_ext._utils.types import FloatArray
from pgm_ext.cluster._inputs import middle_of
from pgm_ext.cluster.annealing import FixedTemperature, anneal
from pgm_ext.cluster.gaussians import per_count
from pgm_ext.cluster.lbg import lloyd
from pgm_ext.cluster.metric import within_cluster_whitener
from pgm_ext.cluster.regrouping import regroup
from pgm_ext.cluster.shrinkage import PLAIN_COUNT, Shrinkage, is_scarce
from pgm_ext.cluster.updates import LEAST_COUNT, MaximumLikelihoodTask, Mixture
from pgm_ext.learning.em import ExpectationMaximization, Fit, add_statistics

SEEDING_ROWS, N_SEEDING_TRIALS = 5000, 12
LLOYD_ITERATIONS = 10
TRIAL_ITERATIONS = 20
SHORT_EM = ExpectationMaximization(max_iter=10, tol=1e-3)
COLD = 1e-6  # a temperature at which choices are hard, where clusters have unit width
LEAST_ELONGATION = 2.0  # of the metric, below which k-means would find much the same
LEAST_GAIN = 0.05  # in nats per point; the plain start often makes up a smaller lead


@dataclass(frozen=True, eq=False)
class Start:
    """Draws a first mixture from k-means or annealing, and overrides the parts that are given."""

    n_components: int
    annealing: bool
    variances: FloatArray  # the `local_variances`
    weights: FloatArray | None
    means: FloatArray | None
    covariances: FloatArray | None

    def __call__(
        self, task: MaximumLikelihoodTask, batches: Sequence[FloatArray], rng: np.random.Generator
    ) -> Mixture:
        """Return the mixture."""
        if not (self.weights is None or self.means is None or self.covariances is None):
            return Mixture.of(self.weights, self.means, self.covariances)
        cold = FixedTemperature(float(task.model.floor.min()))
        if self.means is not None:
            rough = cold.mixture(np.ones(self.n_components), self.means)
        else:
            rough = self._search(task, cold, batches, rng)
        moments = add_statistics([rough.choices.moments(b, full=task.full)[0] for b in batches])
        drawn = task.update(rough.means, moments)
        if self.weights is None and self.means is None and self.covariances is None:
            return drawn
        # A given mean that is nearest to no point still gets a chance to attract some.
        empty = moments.counts < LEAST_COUNT
        covariances = drawn.covariances.copy()
        covariances[empty] = np.average(covariances, axis=0, weights=drawn.weights)
        return Mixture.of(
            np.maximum(drawn.weights, empty / moments.counts.sum())
            if self.weights is None
            else self.weights,
            drawn.means if self.means is None else self.means,
            covariances if self.covariances is None else self.covariances,
        )

    def _search(
        self,
        task: MaximumLikelihoodTask,
        cold: FixedTemperature,
        batches: Sequence[FloatArray],
        rng: np.random.Generator,
    ) -> Mixture:
        """Place round components, and let short runs of EM on a sample judge the alternatives.

        Round components cut across long clusters, so k-means also runs in a metric in which the
        clusters are round. They halve large clusters too, so each partition is also regrouped.
        """
        points, size = np.concatenate(batches), max(SEEDING_ROWS, 100 * self.n_components)
        sample = _sample_with_outliers(points, size, rng) if len(points) > size else points
        if self.annealing:
            plain = anneal(batches, self.n_components, cold.temperature, rng)
        else:
            plain = self._k_means(cold, sample, rng)
        if self.n_components == 1:
            return plain

        @cache
        def objective(rough: Mixture) -> float:
            moments, judge = rough.choices.moments(sample, full=task.full)[0], task
            scarce = is_scarce(moments.counts, task.model)
            # A component on too few points for its covariance has a likelihood that means nothing.
            if scarce.any() and task.kind == "exact" and task.shrinkage is None:
                prior = Shrinkage.uniform(0.0, self.n_components, self.variances)
                prior = replace(prior, counts=np.where(scarce, PLAIN_COUNT, 0.0))
                judge = MaximumLikelihoodTask(task.model, task.start, prior)
            first = judge.update(rough.means, moments)
            return float(SHORT_EM.run_from(judge, [sample], first).trace[-1]) / len(sample)

        def improved(rough: Mixture, coordinates: FloatArray) -> Mixture:
            cells = regroup(coordinates, rough.choices.favourites(sample), self.n_components)
            if cells is None:
                return rough
            means = np.array([sample[rows].mean(axis=0) for rows in cells])
            weights = np.array([len(rows) / len(sample) for rows in cells])
            return max(rough, Mixture.of(weights, means, rough.covariances), key=objective)

        origin = middle_of(sample)
        plain = improved(plain, sample - origin)
        if task.model.name == "spherical":
            return plain
        whitener = within_cluster_whitener(sample, self.n_components, task.model, rng)
        if whitener is None or np.linalg.cond(whitener) < LEAST_ELONGATION:
            return plain
        whitened, colourer = (sample - origin) @ whitener.T, np.linalg.inv(whitener)
        white = self._k_means(FixedTemperature(COLD), whitened, rng)
        shape = COLD * colourer @ colourer.T
        shapes = np.stack([shape if task.full else shape.diagonal()] * self.n_components)
        shaped = Mixture.of(white.weights, origin + white.means @ colourer.T, shapes)
        shaped = improved(shaped, whitened)
        return shaped if objective(shaped) > objective(plain) + LEAST_GAIN else plain

    def _k_means(
        self, cold: FixedTemperature, sample: FloatArray, rng: np.random.Generator
    ) -> Mixture:
        """Run scikit-learn's k-means from k-means++ seeds."""
        centred = sample - middle_of(sample)
        _, chosen = kmeans_plusplus(
            centred,
            self.n_components,
            n_local_trials=N_SEEDING_TRIALS,
            random_state=int(rng.integers(2**31)),
        )
        labels, _ = lloyd(centred, centred[chosen], LLOYD_ITERATIONS)
        seeds, counts = sample[chosen], np.bincount(labels, minlength=len(chosen)).astype(float)
        sums = [np.bincount(labels, column, len(seeds)) for column in (sample - seeds[labels]).T]
        means = seeds + per_count(np.column_stack(sums), counts)
        # Its distances lose their digits beside a far outlier, and the seeds are then better.
        options = (
            cold.mixture(counts / len(sample), means),
            cold.mixture(np.ones(len(seeds)), seeds),
        )
        return max(options, key=lambda option: option.choices.log_totals(sample).sum())


def _sample_with_outliers(points: FloatArray, size: int, rng: np.random.Generator) -> FloatArray:
    """Sample half uniformly and half by squared distance, so small far clusters are not missed."""
    offsets = points - middle_of(points)
    distances = np.einsum("ij,ij->i", offsets, offsets)
    chances = distances + (distances.mean() or 1.0)
    return points[rng.choice(len(points), size, p=chances / chances.sum())]


def prune(
    em: ExpectationMaximization,
    task: MaximumLikelihoodTask,
    batches: Sequence[FloatArray],
    fit: Fit[Mixture],
) -> Fit[Mixture]:
    """Empty one component at a time, the lightest first, for as long as that raises the ELBO.

    The updates alone do so too, but can take thousands of iterations to join two halves of one
    cluster.
    """
    n_points, trial_em = sum(map(len, batches)), replace(em, max_iter=TRIAL_ITERATIONS)
    needed = np.zeros(len(fit.parameters.weights), dtype=bool)
    while True:
        mixture = fit.parameters
        alive = task.in_use(mixture, n_points)
        candidates = np.flatnonzero(alive & ~needed)
        if alive.sum() < 2 or not len(candidates):
            return fit
        victim = candidates[mixture.weights[candidates].argmin()]
        log_scales = mixture.choices.log_scales.copy()
        log_scales[victim] = -np.inf
        without = replace(mixture, choices=replace(mixture.choices, log_scales=log_scales))
        trial = trial_em.run_from(task, batches, without)
        needed[victim] = True
        if trial.trace[-1] > fit.trace[-1]:
            rest = em.run_from(task, batches, trial.parameters)
            fit = replace(rest, trace=np.concatenate([fit.trace, rest.trace]))
