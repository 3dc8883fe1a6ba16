"""The two steps of EM for a dynamic tree, and its score."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pgm_ext._utils.types import FloatArray, Kind
from pgm_ext.errors import ImpossibleEvidenceError
from pgm_ext.inference.engines.variational import LoopyBeliefPropagation
from pgm_ext.inference.solver import Expectations
from pgm_ext.learning.em import EngineFactory
from pgm_ext.models.dynamic_tree.leaves import observe
from pgm_ext.models.dynamic_tree.parameters import TreeParameters, log_priors
from pgm_ext.networks.forest import LayeredForest

# No probability that starts positive falls below this, so that new images stay possible.
_FLOOR = 1e-6
_JITTER = 0.05  # of the logs of the first tables, which breaks ties between states
_SCALING_STEPS, _SCALING_TOL = 20, 1e-3
_MOST_SAVED_BYTES = 2**30
# An E-step that resumes from the last one's messages needs few sweeps.
_RESUMED_SWEEPS, _FRESH_SWEEPS = 10, 25


class TreeCounts(NamedTuple):
    """Expectations that add up over images."""

    tables: FloatArray  # (L, K + 1, K): as in `ForestStatistics`
    choices: tuple[FloatArray, ...]  # per layer below the top, (C + 1, n)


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
    """

    origin: TreeParameters
    jitter: bool
    resumes: bool

    @classmethod
    def on(cls, origin: TreeParameters, n_images: int, *, jitter: bool) -> Self:
        """Return the task for so many images."""
        n_bytes = 8 * n_images * origin.n_states * sum(slots.size for slots in origin.candidates)
        return cls(origin, jitter, n_bytes <= _MOST_SAVED_BYTES / 2)  # the old and the new

    def size(self, batch: NDArray[Any]) -> float:
        """Count the leaves."""
        return math.prod(batch.shape[:2])

    def initial(self, batches: Sequence[NDArray[Any]], rng: np.random.Generator) -> TreeParameters:
        """Return the origin, perturbed if that is wanted."""
        if not self.jitter:
            return self.origin
        cpts, root_priors = (
            _normalised(table * rng.lognormal(0, _JITTER, table.shape), table)
            for table in (self.origin.cpts, self.origin.root_priors)
        )
        return replace(self.origin, cpts=cpts, root_priors=root_priors)

    def expect(
        self,
        parameters: TreeParameters,
        batch: NDArray[Any],
        engine: EngineFactory | None,
        start: Any,
    ) -> Expectations:
        """Run the engine, by default belief propagation, on the batch as one forest."""
        max_iter = _FRESH_SWEEPS if start is None else _RESUMED_SWEEPS
        engine = engine or partial(LoopyBeliefPropagation, max_iter=max_iter, tol=1e-4)
        try:
            result = engine(LayeredForest(observe(parameters.layers(), batch))).expect(start=start)
        except ImpossibleEvidenceError:
            raise ImpossibleEvidenceError(
                "An image has probability zero under the parameters that fit starts from."
            ) from None
        counts, choices, _ = result.statistics
        sums = tuple(rows.reshape(len(rows), len(batch), -1).sum(axis=1) for rows in choices[1:])
        state = result.state if self.resumes else None
        return result._replace(statistics=TreeCounts(counts, sums), state=state)

    def maximize(self, parameters: TreeParameters, statistics: TreeCounts) -> TreeParameters:
        """Normalise the counts, and match each class of affinities to its share of the choices."""
        layers = parameters.affinities, parameters.classes, statistics.choices
        return replace(
            parameters,
            affinities=tuple(map(fit_affinities, *layers)),
            cpts=_normalised(statistics.tables[1:, :-1], parameters.cpts),
            root_priors=_normalised(statistics.tables[:, -1], parameters.root_priors),
        )


def fit_affinities(
    affinities: FloatArray, classes: NDArray[np.int32], choices: FloatArray
) -> FloatArray:
    """Raise Σ choices · log prior by iterative scaling, none of whose steps lowers it."""

    def per_class(values: FloatArray) -> FloatArray:
        return np.bincount(classes.ravel() + 1, values.ravel(), len(affinities) + 1)[1:]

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
    shares = np.divide(counts, totals, old.copy(), where=totals > 0)
    shares = np.maximum(shares, np.minimum(old, _FLOOR))
    return shares / shares.sum(axis=-1, keepdims=True)


class Score(float):
    """A mean log-likelihood in nats, whose `kind` is "exact", "lower_bound" or "estimate"."""

    kind: Kind | None

    def __new__(cls, value: float, kind: Kind | None = None) -> Self:
        """Label `value`."""
        score = super().__new__(cls, value)
        score.kind = kind
        return score

    def __repr__(self) -> str:
        return f"Score({float(self)!r}, kind={self.kind!r})"

    def __str__(self) -> str:
        return str(float(self))
