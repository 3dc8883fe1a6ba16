"""The two steps of EM for a dynamic tree (Adams and Williams, 2003).

Node i has the state x_i and the choice z_i of a parent. Over all images, and the nodes that share a
table, the E-step sums

    n(j, k) = Σ q(z_i = c, x_c = j, x_i = k),    r(k) = Σ q(z_i = none, x_i = k),

and each node's q(z_i). The M-step sets the table's row j ∝ n(j, ·) and the root prior ∝ r. Tied
affinities have no closed form, so each class a takes steps of iterative scaling,

    a ← a + log(Σ q(z_i in the class) / Σ p(z_i in the class)).

A Gaussian output gives each state the mean and covariance of the pixels, weighted by q(x_i).
"""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from pgm_ext._utils.types import FloatArray, IntArray, Seed
from pgm_ext.errors import ImpossibleEvidenceError
from pgm_ext.inference.engines.variational import LoopyBeliefPropagation
from pgm_ext.inference.forest.feasible import has_zeros
from pgm_ext.inference.forest.fixed import draw_prior, gibbs_sweep, lift
from pgm_ext.inference.forest.messages import is_loop_free
from pgm_ext.inference.solver import Expectations, WarmStart
from pgm_ext.learning.em import EngineFactory, add_statistics
from pgm_ext.models.dynamic_tree.leaves import Leaves, observe, pixels_of
from pgm_ext.models.dynamic_tree.outputs import ErrorSums
from pgm_ext.models.dynamic_tree.parameters import TreeParameters, log_priors
from pgm_ext.models.dynamic_tree.seeding import seed_counts
from pgm_ext.models.dynamic_tree.smoothing import Smoothing
from pgm_ext.networks.forest import LayeredForest
from pgm_ext.networks.forest_layers import ForestLayer, ForestStatistics, count_state

_Result = TypeVar("_Result", bound=Expectations)  # type: ignore[type-arg]

# No probability that starts positive falls below this, so that new images stay possible.
_FLOOR = 1e-6
_JITTER = 0.05  # of the logs of the first tables, which breaks ties between states
_SCALING_STEPS, _SCALING_TOL = 20, 1e-3
_MOST_SAVED_BYTES = 2**30
# An E-step that resumes from the last one's messages needs few sweeps.
_RESUMED_SWEEPS, _FRESH_SWEEPS = 5, 25
E_STEP_TOL = 1e-4
_BURN_IN, _DRAWS = 10, 4  # sweeps of a sampler before the first E-step, and in each
_UNAVERAGED_STEPS = 20  # after which the counts of successive E-steps are blended, ever more


class TreeCounts(NamedTuple):
    """Expectations that add up over images."""

    tables: tuple[FloatArray, ...]  # laid out like `TreeParameters.tables`
    choices: tuple[FloatArray, ...]  # per layer below the top, (C + 1, n)
    output: ErrorSums | None = None

    @classmethod
    def of(cls, statistics: ForestStatistics, n_images: int) -> Self:
        """Add up the statistics of a batch over its images, but for those of the output."""
        top, *rest = (x if x.ndim == 2 else np.moveaxis(x, -1, 0) for x in statistics.counts)
        split = (rows.reshape(len(rows), n_images, -1) for rows in statistics.choices[1:])
        return cls((top[..., -1:, :], *rest), tuple(rows.sum(axis=1) for rows in split))

    def scaled(self, factor: float) -> Self:
        """Return the counts of the tables and the choices, times `factor`."""
        tables, choices = (tuple(factor * x for x in part) for part in (self.tables, self.choices))
        return type(self)(tables, choices)

    def with_output(
        self, parameters: TreeParameters, batch: Leaves, statistics: ForestStatistics
    ) -> Self:
        """Add the sums that any Gaussians are learned from."""
        if parameters.output is None:
            return self
        sums = parameters.output.error_sums(pixels_of(batch), statistics.beliefs[-1])
        return self._replace(output=sums)


class Chain(NamedTuple):
    """A Gibbs sampler on a batch, which goes on from one E-step to the next."""

    n_steps: int
    choices: Sequence[IntArray]
    counts: TreeCounts


Start: TypeAlias = tuple[WarmStart | None, Chain | None]
"""Where the engine and any sampler left off on a batch."""


@dataclass(frozen=True, eq=False)
class Training:
    """The `EMTask` of a dynamic tree. A batch is part of the result of `read_leaves`.

    Attributes
    ----------
    origin
        Where to start. Its zeros stay zero.
    jitter
        Whether to perturb its tables first.
    resumes
        Whether there is memory to keep each batch's messages between E-steps.
    key
        The seed of the samplers.
    smoothing
        The prior on the parameters, if there is one.
    clusters
        Whether the first tables come from the images instead. That takes a `smoothing`.
    """

    origin: TreeParameters
    jitter: bool
    resumes: bool
    key: int = 0
    smoothing: Smoothing | None = None
    clusters: bool = False

    @classmethod
    def on(cls, origin: TreeParameters, n_images: int, *, jitter: bool, seed: Seed = 0) -> Self:
        """Return the task for so many images."""
        pairs = zip(origin.sizes, origin.candidates, strict=False)
        n_bytes = 8 * n_images * sum(n_states * slots.size for n_states, slots in pairs)
        resumes = n_bytes <= _MOST_SAVED_BYTES / 2  # the old and the new
        return cls(origin, jitter, resumes, int(np.random.default_rng(seed).integers(2**63)))

    def size(self, batch: Leaves) -> float:
        """Count the leaves."""
        return math.prod(batch.shape[:2])

    def initial(self, batches: Sequence[Leaves], rng: np.random.Generator) -> TreeParameters:
        """Return the origin, with its tables perturbed or taken from the images if so wanted."""
        if self.clusters:
            return self._with_counts(self.origin, seed_counts(self.origin, batches, rng))
        if not self.jitter:
            return self.origin
        tables = self.origin.tables()
        noisy = [table * rng.lognormal(0, _JITTER, table.shape) for table in tables]
        return self.origin.with_tables(list(map(_normalised, noisy, tables)))

    def expect(
        self,
        parameters: TreeParameters,
        batch: Leaves,
        engine: EngineFactory | None,
        start: Start | None,
    ) -> Expectations[TreeCounts, Start]:
        """Run the engine on the batch as one forest.

        With no `engine`, the objective is that of belief propagation. Around loops its counts
        favour sharper tables than the truth, so they come from a sampler instead, unless zeros
        might trap it or the tables are too many for its few draws.
        """
        layers = observe(parameters.layers(), batch, parameters.output)
        state, chain = start or (None, None)
        samples = engine is None and parameters.is_uniform
        samples = samples and not is_loop_free(layers) and not has_zeros(layers)
        max_iter = _FRESH_SWEEPS if state is None else _RESUMED_SWEEPS
        engine = engine or partial(LoopyBeliefPropagation, max_iter=max_iter, tol=E_STEP_TOL)
        try:
            result = engine(LayeredForest(layers)).expect(start=state)
        except ImpossibleEvidenceError:
            raise ImpossibleEvidenceError(
                "An image has probability zero under the parameters that fit starts from."
            ) from None
        chain = self._sample(layers, batch, chain) if samples else None
        counts = chain.counts if chain else TreeCounts.of(result.statistics, len(batch))
        state = result.state if self.resumes else None
        counts = counts.with_output(parameters, batch, result.statistics)
        resumable: Expectations[TreeCounts, Start] = Expectations(
            counts, result.log_partition, result.kind, (state, chain), result.mean_log_weight
        )
        return self.penalised(resumable, parameters, len(batch))

    def penalised(self, result: _Result, parameters: TreeParameters, n_images: int) -> _Result:
        """Take some images' share of any penalty off the objective of their `result`."""
        if self.smoothing is None:
            return result
        objective = result.objective - n_images * self.smoothing.penalty(parameters)
        if result.log_partition is None:
            return result._replace(mean_log_weight=objective)
        return result._replace(log_partition=objective)

    def maximize(self, parameters: TreeParameters, statistics: TreeCounts) -> TreeParameters:
        """Normalise the counts, and match each class of affinities to its expected choices."""
        layers = parameters.affinities, parameters.classes, statistics.choices
        learned = replace(parameters, affinities=tuple(map(fit_affinities, *layers)))
        if self.smoothing and parameters.output and statistics.output:
            output = self.smoothing.fit_output(parameters.output, statistics.output)
            learned = replace(learned, output=output)
        return self._with_counts(learned, statistics.tables)

    def _with_counts(self, old: TreeParameters, counts: Sequence[FloatArray]) -> TreeParameters:
        if self.smoothing is not None:
            counts = list(map(np.add, counts, self.smoothing.counts))
        return old.with_tables(list(map(_normalised, counts, old.tables())))

    def _sample(self, layers: Sequence[ForestLayer], batch: Leaves, chain: Chain | None) -> Chain:
        """Advance a batch's chain, and blend the counts of its draws into the earlier ones."""
        n_steps = chain.n_steps + 1 if chain else 1
        rng = np.random.default_rng([self.key, n_steps, zlib.crc32(batch.tobytes())])
        choices = chain.choices if chain else draw_prior(layers, rng).choices
        leaves, draws = lift(layers[-1], layers[-1].log_evidence), []
        for sweep in range(0 if chain else -_BURN_IN, _DRAWS):
            state = gibbs_sweep(layers, choices, rng, leaves)
            choices = state.choices
            if sweep >= 0:
                draws.append(state)
        gain = min(_UNAVERAGED_STEPS / n_steps, 1)
        earlier = [chain.counts.scaled(1 - gain)] if chain else []
        fresh = TreeCounts.of(count_state(layers, *draws), len(batch)).scaled(gain / _DRAWS)
        return Chain(n_steps, choices, add_statistics([fresh, *earlier]))


def fit_affinities(
    affinities: FloatArray, classes: NDArray[np.int32], choices: FloatArray
) -> FloatArray:
    """Raise Σ choices · log prior by iterative scaling, none of whose steps lowers it."""

    def per_class(values: FloatArray) -> FloatArray:
        sums = np.bincount(classes.ravel() + 1, values.ravel(), len(affinities) + 1)
        return sums[1:].astype(float)

    n_images = choices.sum(axis=0)
    wanted = per_class(np.maximum(choices, _FLOOR * n_images))
    for _ in range(_SCALING_STEPS):
        expected = per_class(np.exp(log_priors(affinities, classes)) * n_images)
        steps = np.log(np.divide(wanted, expected, np.ones(len(wanted)), where=expected > 0))
        affinities = affinities + steps
        if abs(steps).max() < _SCALING_TOL:
            break
    return affinities - affinities[wanted > 0].max()


def _normalised(counts: FloatArray, old: FloatArray) -> FloatArray:
    """Turn counts into distributions that keep the zeros of `old`, and its rows that have none."""
    totals = counts.sum(axis=-1, keepdims=True)
    rows = np.divide(counts, totals, old.copy(), where=totals > 0)
    rows = np.maximum(rows, np.minimum(old, _FLOOR))
    return rows / rows.sum(axis=-1, keepdims=True)
