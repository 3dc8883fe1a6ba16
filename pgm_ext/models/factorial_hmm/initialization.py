"""Starting points for EM, found by a short search on an excerpt of the data.

The likelihood has many local optima, in which chains trade parts of one another's levels. The
search redraws a few chains at a time, runs a few EM iterations, and keeps any improvement.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.inference import BeamSearch, Engine, ExactInference, StructuredMeanField
from pgm_ext.learning.em import EngineFactory, ExpectationMaximization
from pgm_ext.models.factorial_hmm.batches import Sequences, join
from pgm_ext.models.factorial_hmm.parameters import FactorialParameters
from pgm_ext.models.factorial_hmm.training import Training
from pgm_ext.networks.chains import CoupledChains

_EXCERPT_STEPS = 1000
_N_PIECES = 10
_TRIALS_PER_CHAIN = 4
_MOST_TRIALS = 40
_LLOYD_ITERATIONS = 5


class SearchedTraining(Training):
    """An EM task that takes only the structure from `origin`, and searches for a start."""

    def initial(
        self, batches: Sequence[Sequences], rng: np.random.Generator
    ) -> FactorialParameters:
        """Return the best of a few trials per chain."""
        excerpt = _excerpt(batches, rng)
        engine = _trial_engine(self.origin, len(excerpt))
        estimator = ExpectationMaximization(engine=engine, max_iter=15, tol=2e-3)
        proposer, data = _Proposer(self, excerpt, engine, rng), [join([excerpt])]
        n_trials = min(_TRIALS_PER_CHAIN * len(self.origin.names), _MOST_TRIALS)
        best = estimator.climb(self, data, proposer.afresh(from_jumps=False))
        for trial in range(1, n_trials):
            from_jumps = trial % 2 == 1
            if trial < n_trials // 3:
                proposal = proposer.afresh(from_jumps)
            else:
                proposal = proposer.near(best.parameters, from_jumps)
            fit = estimator.climb(self, data, proposal)
            best = max(best, fit, key=lambda fit: fit.trace[-1])
        return best.parameters


def _trial_engine(parameters: FactorialParameters, n_steps: int) -> EngineFactory:
    """Return exact inference where it is cheap, and otherwise a rough approximation."""
    if parameters.n_outputs == 1:  # where mean field cannot tell the chains apart
        rough: partial[Engine] = partial(BeamSearch, width=20)
        break_even = 5 * 10**7
    else:
        rough = partial(StructuredMeanField, max_iter=4, tol=0, annealing=False)
        break_even = 6 * 10**6
    exact_work = n_steps * parameters.n_joint_states * int(parameters.offsets[-1])
    return ExactInference if exact_work <= break_even else rough


def flat_parameters(
    names: tuple[Hashable, ...], sizes: Sequence[int], values: FloatArray, state_variances: bool
) -> FactorialParameters:
    """Return a model of the given structure in which every joint state has the data's mean."""
    centre = np.nanmean(values, axis=0)
    return FactorialParameters(
        names,
        tuple(np.full(k, 1 / k) for k in sizes),
        tuple(np.full((k, k), 1 / k) for k in sizes),
        tuple(np.tile(centre * (m == 0), (k, 1)) for m, k in enumerate(sizes)),
        np.diag(np.nanvar(values, axis=0)),
        tuple(np.zeros(k) for k in sizes) if state_variances else None,
    )


def _excerpt(batches: Sequence[Sequences], rng: np.random.Generator) -> FloatArray:
    """Join stretches from all over the data into one short sequence."""
    values = np.vstack([batch.values for batch in batches])
    values = values[~np.isnan(values).all(axis=1)]
    if len(values) <= _EXCERPT_STEPS:
        return values
    length, stride = _EXCERPT_STEPS // _N_PIECES, len(values) // _N_PIECES
    starts = stride * np.arange(_N_PIECES) + rng.integers(stride - length + 1, size=_N_PIECES)
    return values[np.add.outer(starts, np.arange(length)).ravel()]


class _Proposer:
    """Draws the means of chains from the data. It measures distance in standard deviations."""

    def __init__(
        self, task: Training, excerpt: FloatArray, engine: EngineFactory, rng: np.random.Generator
    ) -> None:
        self.origin, self.floors = task.origin, task.floors
        self.excerpt, self.engine, self.rng = excerpt, engine, rng
        self.scale = np.sqrt(np.maximum(self.origin.covariance.diagonal(), self.floors))
        centre = pd.Series(self.origin.means[0][0])
        self.filled = pd.DataFrame(excerpt).ffill().fillna(centre).to_numpy()

    def afresh(self, from_jumps: bool) -> FactorialParameters:
        """Draw every chain."""
        chains = self.rng.permutation(len(self.origin.names)).tolist()
        return self._redraw(self.origin, chains, self.filled, from_jumps)

    def near(self, parameters: FactorialParameters, from_jumps: bool) -> FactorialParameters:
        """Draw one or two chains again, to explain what the others leave."""
        order = self.rng.permutation(len(parameters.names)).tolist()
        n_redrawn = self.rng.integers(1, 3)
        network = CoupledChains(parameters, self.excerpt)
        marginals = self.engine(network).infer().marginals
        kept = (
            marginals[:, m, : parameters.sizes[m]] @ parameters.means[m] for m in order[n_redrawn:]
        )
        return self._redraw(parameters, order[:n_redrawn], self.filled - sum(kept), from_jumps)

    def _redraw(
        self,
        parameters: FactorialParameters,
        chains: list[int],
        target: FloatArray,
        from_jumps: bool,
    ) -> FactorialParameters:
        means, transitions = list(parameters.means), list(parameters.transitions)
        centre = target.mean(axis=0)
        residuals = (target - centre) / self.scale
        jumps = np.diff(residuals, axis=0, prepend=residuals[:1])
        explained = np.zeros_like(jumps[:1])
        for m in chains:
            size = len(means[m])
            if from_jumps:
                levels, explained = self._levels_from_jumps(jumps, explained, size)
            else:
                levels = self._cluster(residuals, size)
            path = _nearest(residuals, levels)
            residuals = residuals - levels[path]
            means[m] = levels * self.scale + (centre if m == chains[0] else 0)
            stay = np.mean(np.diff(path, prepend=path[0]) == 0)
            transitions[m] = (1 - 0.9 * stay) / size + 0.9 * stay * np.eye(size)
        noise = np.maximum(np.mean(residuals**2, axis=0) * self.scale**2, self.floors)
        variances = None
        if parameters.state_variances is not None:
            noise = np.maximum(noise / (len(means) + 1), self.floors)
            variances = tuple(np.full(len(levels), noise[0]) for levels in means)
        return replace(
            self.origin,
            transitions=tuple(transitions),
            means=tuple(means),
            covariance=np.diag(noise),
            state_variances=variances,
        )

    def _cluster(self, points: FloatArray, size: int) -> FloatArray:
        """Return the centres of k-means, seeded as in k-means++."""
        centres = points[self.rng.integers(len(points), size=1)]
        for _ in range(size - 1):
            centres = np.vstack([centres, self._far_from(points, centres)])
        for _ in range(_LLOYD_ITERATIONS):
            members = np.arange(size)[:, None] == _nearest(points, centres)
            counts = members.sum(axis=1, keepdims=True)
            centres = np.where(counts > 0, members @ points / np.maximum(counts, 1), centres)
        return centres

    def _levels_from_jumps(
        self, jumps: FloatArray, explained: FloatArray, size: int
    ) -> tuple[FloatArray, FloatArray]:
        """Return levels that differ by jumps in the data, and the jumps explained so far.

        Slow chains mostly move one at a time, so a jump is a difference within one chain.
        """
        levels = np.zeros_like(jumps[:1])
        for _ in range(size - 1):
            level = self.rng.choice(levels) + self._far_from(jumps, explained)
            explained = np.vstack([explained, level - levels, levels - level])
            levels = np.vstack([levels, level])
        return levels - levels.mean(axis=0), explained

    def _far_from(self, points: FloatArray, others: FloatArray) -> FloatArray:
        """Draw a point, in proportion to its squared distance from the nearest of `others`."""
        weights = cdist(points, others, "sqeuclidean").min(axis=1) + np.finfo(float).tiny
        return self.rng.choice(points, p=weights / weights.sum())


def _nearest(points: FloatArray, centres: FloatArray) -> IntArray:
    return cdist(points, centres, "sqeuclidean").argmin(axis=1)
