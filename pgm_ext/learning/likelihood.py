"""Maximum likelihood and maximum pseudo-likelihood."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, TypeAlias

import numpy as np

from pgm_ext._utils.types import Kind
from pgm_ext.inference.solver import Expectations
from pgm_ext.learning.ascent import Objective, Step
from pgm_ext.learning.em import EngineFactory, check_engine, is_sampler
from pgm_ext.learning.estimator import DeterministicEstimator
from pgm_ext.learning.task import Batch, Gradient, GradientTask, TaskState, Weights

_Phase: TypeAlias = Callable[
    [Weights, Batch, EngineFactory | None, TaskState], Expectations[Weights, TaskState]
]


@dataclass(eq=False, kw_only=True)
class MaximumLikelihood(DeterministicEstimator):
    """Maximise the likelihood, whose gradient is E_data[T] − E_model[T] for the statistics T.

    An engine gives both expectations. With an approximate one, the objective is that engine's
    approximation to the likelihood. With `Gibbs` the gradient is noisy, so steps are stochastic.

    Parameters
    ----------
    engine
        An engine class, or a `functools.partial` of one. None lets the model choose.
    max_iter, tol
        The most iterations of L-BFGS (1,000), and the largest gradient per row at which it stops
        (1e-6). If given, they also limit the epochs of stochastic steps.
    penalty, n_epochs, batch_size, learning_rate, n_jobs, show_progress
        As in `ContrastiveDivergence`. Any of the middle three selects stochastic steps.
    """

    engine: EngineFactory | None = None

    def check_options(self) -> None:
        """Refuse invalid options."""
        super().check_options()
        check_engine(self.engine)

    def objective(self, task: GradientTask[Batch]) -> Objective[Batch]:
        """Return the log-likelihood of a batch."""
        return partial(_log_likelihood, task, self.engine)

    def is_stochastic(self, task: GradientTask[Batch]) -> bool:
        """Say whether to take stochastic steps, as a sampler's noise requires."""
        return is_sampler(self.engine) or super().is_stochastic(task)

    def total(
        self, task: GradientTask[Batch], batches: Sequence[Batch], rng: np.random.Generator
    ) -> Callable[[Weights], Gradient]:
        """Return the log-likelihood of all the data, with one free run if the batches share it."""
        if task.conditional:
            return super().total(task, batches, rng)
        clamped = self._summed(partial(_phase, task.clamped, self.engine), batches, rng)
        free = self._summed(partial(_phase, task.free, self.engine), batches[:1], rng)
        scale = sum(map(task.size, batches)) / task.size(batches[0])
        return lambda weights: difference(clamped(weights), free(weights), scale)


@dataclass(eq=False, kw_only=True)
class PseudoLikelihood(DeterministicEstimator):
    """Maximise Σ_i log P(x_i | the row's other cells), in which Z cancels (Besag, 1975).

    It is consistent, and on complete rows needs no inference: an iteration is linear in the data.

    Parameters
    ----------
    max_iter, tol, penalty, n_epochs, batch_size, learning_rate, n_jobs, show_progress
        As in `MaximumLikelihood`.

    References
    ----------
    Besag (1975). Statistical analysis of non-lattice data. The Statistician 24.
    """

    # This objective hardly sees the masses of distant modes, so a strong penalty would set them.
    _tunes_penalty: ClassVar[bool] = False

    def objective(self, task: GradientTask[Batch]) -> Objective[Batch]:
        """Return the log pseudo-likelihood of a batch."""
        return partial(_pseudo_likelihood, task)


def difference(clamped: Gradient, free: Gradient, scale: float = 1.0) -> Gradient:
    """Return one log partition function less `scale` times another."""
    kind: Kind | None = clamped.kind if free.kind == "exact" else "estimate"
    return Gradient(
        clamped.values - scale * free.values,
        clamped.objective - scale * free.objective,
        kind,
        (clamped.state, free.state),
    )


def _phase(
    phase: _Phase[Batch], engine: EngineFactory | None, batch: Batch, step: Step
) -> Gradient:
    if engine is not None and is_sampler(engine):
        engine = partial(engine, seed=step.key)  # type: ignore[call-arg]
    result = phase(step.weights, batch, engine, step.state)
    return Gradient(result.statistics, result.objective, result.kind, result.state)


def _log_likelihood(
    task: GradientTask[Batch], engine: EngineFactory | None, batch: Batch, step: Step
) -> Gradient:
    clamped_state, free_state = step.state or (None, None)
    return difference(
        _phase(task.clamped, engine, batch, step._replace(state=clamped_state)),
        _phase(task.free, engine, batch, step._replace(state=free_state)),
    )


def _pseudo_likelihood(task: GradientTask[Batch], batch: Batch, step: Step) -> Gradient:
    return task.pseudo_likelihood(step.weights, batch, step.state)
