"""The steps of EM for a mixture of trees (Meilă and Jordan, 2000)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from pgm_ext._kernels import trees_dependency, trees_pairs
from pgm_ext._utils.checks import check_memory
from pgm_ext._utils.frames import Codes, Schema
from pgm_ext._utils.numerics import safe_log
from pgm_ext._utils.states import MISSING
from pgm_ext._utils.types import FloatArray
from pgm_ext.inference.solver import Expectations
from pgm_ext.learning.em import EngineFactory
from pgm_ext.learning.pair_counts import PairCounter
from pgm_ext.learning.trees import (
    NO_PARENT,
    conditional_tables,
    edge_gains,
    fit_forests,
    maximum_forests,
)
from pgm_ext.models.mixture_of_trees.parameters import MixtureParameters, as_rows, normalize
from pgm_ext.models.mixture_of_trees.rows import Rows, subsample

INITS = ("annealed", "clusters", "random")

# A component does not count a row for which it is less responsible than this.
_NEGLIGIBLE = 1e-9
_CLUSTERING_STEPS = 40
_HOTTEST, _COLDEST = 0.33, 0.75  # inverse temperatures


class Smoothing(NamedTuple):
    """The imaginary rows in each component: some like the whole table's, and some uniform."""

    shrinkage: float
    uniform: float


@dataclass(frozen=True, eq=False)
class MixtureTask:
    """EM for the log-likelihood plus a log prior, which the M-step maximises exactly.

    The prior is the log-likelihood of some imaginary rows under each component, less `penalty` nats
    for each parameter of each edge.

    Attributes
    ----------
    prior
        The pair counts of the imaginary rows.
    total_weight
        The number of rows in all the batches.
    init, annealing_rounds
        Which of `INITS` gives a start, and how long annealing lasts.
    """

    schema: Schema
    counter: PairCounter
    n_components: int
    penalty: float | None
    shared: bool
    prior: FloatArray | None = None
    total_weight: float = 1.0
    init: str = "clusters"
    annealing_rounds: int = 1

    def size(self, batch: Rows) -> float:
        """Count the rows in a batch."""
        return float(batch.weights.sum())

    def smoothed(self, moments: FloatArray, smoothing: Smoothing) -> Self:
        """Return the task for rows whose components have these `moments`."""
        pooled = self.counter.expand(moments.sum(axis=0))
        total = float(moments[:, 0, 0].sum())
        prior = smoothing.shrinkage / total * pooled + self.counter.spread(smoothing.uniform)
        return replace(self, prior=prior, total_weight=total)

    def initial(self, batches: Sequence[Rows], rng: np.random.Generator) -> MixtureParameters:
        """Find a start on a sample of the rows."""
        sample = subsample(batches, self.counter.n_states, rng)
        return self.grow(self.cluster(sample, rng), sample, rng)

    def grow(
        self, clusters: MixtureParameters, sample: Rows, rng: np.random.Generator
    ) -> MixtureParameters:
        """Turn clusters into trees, in the way that `init` names."""
        if self.init == "annealed":
            return self._anneal(clusters, sample, rng)
        moments, _ = self.moments(clusters, sample)
        if self.init == "random":
            moments, _ = self.moments(self._random_trees(moments.sum(axis=0), rng), sample)
        return self.maximize(None, moments)

    def _random_trees(self, pooled: FloatArray, rng: np.random.Generator) -> MixtureParameters:
        """Fit all the rows with each of some trees that take strong edges at random."""
        counter, n_trees = self.counter, self.n_components
        counts = counter.expand(pooled, self.prior)
        gains = edge_gains(counter, counts)
        parents, orders = maximum_forests(gains * rng.exponential(size=(n_trees, *gains.shape)))
        tables = conditional_tables(counter, counts[None], parents)
        weights = np.full(n_trees, 1 / n_trees)
        return MixtureParameters(self.schema, weights, parents, orders, tables)

    def _anneal(
        self, clusters: MixtureParameters, sample: Rows, rng: np.random.Generator
    ) -> MixtureParameters:
        # A tree fits its own rows too well to let them go, so here it never judges those.
        folds = sample.folds(rng)
        parts = np.array([self.moments(clusters, fold)[0] for fold in folds])
        for beta in np.geomspace(
            _HOTTEST, _COLDEST, self.annealing_rounds if len(folds) > 1 else 0
        ):
            for index, fold in enumerate(folds):
                parts[index] = 0
                parts[index] = self.moments(self.maximize(None, parts.sum(axis=0)), fold, beta)[0]
        return self.maximize(None, parts.sum(axis=0))

    def cluster(self, rows: Rows, rng: np.random.Generator) -> MixtureParameters:
        """Fit components without edges, which finds clusters far more surely than trees do."""
        counter, n = self.counter, len(self.schema.columns)
        check_memory(32 * len(rows.codes) * self.n_components, f"{self.n_components:,} components")
        start = rng.dirichlet(np.ones(self.n_components), len(rows.codes))
        weights = rows.weights / min(rows.weights.mean(), 1)
        fitted = trees_pairs.latent_classes(
            counter.offsets, as_rows(rows.codes), weights, start, _CLUSTERING_STEPS
        )
        counts, sizes = fitted[:-1], fitted[-1]
        tables = counts / np.add.reduceat(counts, counter.offsets[:-1])[counter.column_of]
        parents = np.full((self.n_components, n), NO_PARENT)
        orders = np.tile(np.arange(n), (self.n_components, 1))
        tables = np.ascontiguousarray(tables.T)[..., None]
        return MixtureParameters(self.schema, sizes / sizes.sum(), parents, orders, tables)

    def expect(
        self, parameters: MixtureParameters, batch: Rows, engine: EngineFactory | None, start: None
    ) -> Expectations[FloatArray, None]:
        """Return each component's expected moments, and the batch's part of the objective."""
        moments, log_likelihood = self.moments(parameters, batch)
        log_prior = self.log_prior(parameters) * self.size(batch) / self.total_weight
        return Expectations(moments, log_likelihood + log_prior, "exact")

    def moments(
        self, parameters: MixtureParameters, batch: Rows, beta: float = 1
    ) -> tuple[FloatArray, float]:
        """Return the (K, R, R) moments and the log-likelihood, at inverse temperature `beta`."""
        moments = np.zeros((self.n_components, self.counter.n_moments, self.counter.n_moments))
        trees, log_weights, log_likelihood = parameters.kernel(), safe_log(parameters.weights), 0.0
        for rows in self.counter.chunks(len(batch.codes)):
            codes, weights = as_rows(batch.codes[rows]), batch.weights[rows]
            shares, log_likelihoods = normalize(beta * (trees.log_likelihoods(codes) + log_weights))
            log_likelihood += float(weights @ log_likelihoods)
            shares[shares <= _NEGLIGIBLE] = 0
            shares *= weights[:, None]
            if codes.min() == MISSING:
                has_gap = codes.min(axis=1) == MISSING
                self._add_gappy_rows(trees, codes[has_gap], shares[has_gap], moments)
                codes, shares = codes[~has_gap], shares[~has_gap]
            self.counter.add_moments(codes, shares, moments)
        return moments, log_likelihood

    def maximize(
        self, parameters: MixtureParameters | None, statistics: FloatArray
    ) -> MixtureParameters:
        """Fit a tree to each component's moments."""
        counts = self.counter.expand(statistics, self.prior)
        forests = fit_forests(self.counter, counts, penalty=self.penalty, shared=self.shared)
        sizes = statistics[:, 0, 0]
        return MixtureParameters(self.schema, sizes / sizes.sum(), *forests)

    def log_prior(self, parameters: MixtureParameters) -> float:
        """Return the part of the objective that does not depend on the rows."""
        offsets, parents, result = self.counter.offsets, parameters.parents, 0.0
        if self.prior is not None:
            result += trees_pairs.log_likelihood(offsets, self.prior, parents, parameters.tables)
        if self.penalty:
            freedom = self.counter.cardinalities - 1
            result -= self.penalty * int((freedom * freedom[parents])[parents != NO_PARENT].sum())
        return result

    def _add_gappy_rows(
        self, trees: trees_dependency.Trees, codes: Codes, shares: FloatArray, moments: FloatArray
    ) -> None:
        counter = self.counter
        for component, share in enumerate(shares.T):
            if len(counted := np.flatnonzero(share)):
                rows, weights = as_rows(codes[counted]), share[counted]
                covariances = np.zeros((counter.n_states, counter.n_states))
                beliefs = trees.beliefs(component, rows, weights, covariances)
                moments[component] += counter.expected_moments(beliefs, covariances, weights)
