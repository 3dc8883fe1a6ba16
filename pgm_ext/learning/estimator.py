"""What the gradient estimators share: their options, and the way to each loop."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from pgmpy.models import DiscreteMarkovNetwork
from sklearn.exceptions import ConvergenceWarning

from pgm_ext._utils.checks import check_count, check_number
from pgm_ext._utils.convergence import Convergence, warn, warn_unconverged
from pgm_ext._utils.frames import TableLike
from pgm_ext._utils.internals import BaseParameterEstimator
from pgm_ext._utils.progress import showing_progress
from pgm_ext._utils.types import Seed
from pgm_ext.learning.ascent import (
    BatchSum,
    Objective,
    maximize_lbfgs,
    maximize_stochastic,
    random_keys,
)
from pgm_ext.learning.em import Fit
from pgm_ext.learning.fields.problem import FieldProblem
from pgm_ext.learning.task import Batch, Gradient, GradientTask, Schedule, Weights

_MAX_ITER, _TOL = 1000, 1e-6  # of L-BFGS
_FEWEST_CHECKED_STEPS = 2000  # a shorter run that was asked for would be slowed by its check


@dataclass(eq=False, kw_only=True)
class GradientEstimator(BaseParameterEstimator, ABC):
    """The base of the estimators that follow a gradient. An option left at None is the model's.

    Parameters
    ----------
    penalty
        The precision of a Gaussian prior on the weights: ``penalty * ‖weights‖² / 2`` is taken
        from the objective summed over all rows, so it matters less as the data grow. Where rows
        are few for the weights, the default is chosen on held-out ones.
    n_epochs, batch_size
        The passes over the data, and the rows in one stochastic step.
    learning_rate
        About how far the first steps move a weight. The rate then falls linearly to zero.
    n_jobs
        The number of workers for independent batches, as in joblib. Results do not depend on it.
    show_progress
        Show a bar if the fit takes more than two seconds.
    """

    penalty: float | None = None
    n_epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    n_jobs: int | None = None
    show_progress: bool = True

    _tunes_penalty: ClassVar[bool] = True
    _tags: ClassVar[dict[str, object]] = {
        "supported_model_types": (DiscreteMarkovNetwork,),
        "supports_latent_variables": True,
        "supports_weighted_data": True,
    }

    def __post_init__(self) -> None:
        BaseParameterEstimator.__init__(self)
        self.check_options()

    def check_options(self) -> None:
        """Refuse invalid options."""
        if self.penalty is not None:
            check_number(self.penalty, "penalty", minimum=0)
        if self.learning_rate is not None:
            check_number(self.learning_rate, "learning_rate", above=0)
        for name in ("n_epochs", "batch_size"):
            if getattr(self, name) is not None:
                check_count(getattr(self, name), name)

    def fit(
        self,
        model: DiscreteMarkovNetwork,
        data: TableLike,
        sample_weight: ArrayLike | None = None,
        *,
        seed: Seed = 0,
    ) -> Self:
        """Estimate the factors of a Markov network, which is left as it is; return the estimator.

        As in pgmpy, `parameters_` then holds the factors and `state_names_` their states.
        `weights_` and `trace_` are those of a `MarkovRandomField`.
        """
        problem = FieldProblem(model, data, sample_weight)
        fit = self.run(problem.task, problem.batches, seed)
        found, schema = problem.parameters(fit.parameters), problem.schema
        self.parameters_, self.weights_, self.trace_ = found.to_factors(), found.weights, fit.trace
        self.state_names_ = dict(zip(schema.columns, map(list, schema.states), strict=True))
        return self

    def run(self, task: GradientTask[Batch], batches: Sequence[Batch], seed: Seed) -> Fit[Weights]:
        """Fit a task's weights to the batches."""
        self.check_options()
        with showing_progress(self.show_progress):
            return self.maximize(task, batches, np.random.default_rng(seed))

    @abstractmethod
    def maximize(
        self, task: GradientTask[Batch], batches: Sequence[Batch], rng: np.random.Generator
    ) -> Fit[Weights]:
        """Raise this estimator's objective."""

    def maximize_by_steps(
        self,
        task: GradientTask[Batch],
        batches: Sequence[Batch],
        objective: Objective[Batch],
        rng: np.random.Generator,
        *,
        fast_weights: bool = False,
        max_epochs: int | None = None,
        tol: float | None = None,
    ) -> Fit[Weights]:
        """Raise `objective`, which must pickle, by stochastic steps."""
        default = task.schedule(batches, self.batch_size)
        n_epochs = self.n_epochs or default.n_epochs
        schedule = Schedule(
            min(n_epochs, max_epochs or n_epochs),
            self.batch_size or default.batch_size,
            self.learning_rate or default.learning_rate,
        )
        n_steps = schedule.n_epochs * sum(map(task.size, batches)) / schedule.batch_size
        fit = maximize_stochastic(
            task,
            batches,
            objective,
            schedule,
            rng,
            penalty=self._penalty(task, batches, rng),
            fast_weights=fast_weights,
            checked=self.n_epochs is None or n_steps >= _FEWEST_CHECKED_STEPS,
            tol=tol,
            n_jobs=self.n_jobs,
        )
        if tol is not None:
            warn_unconverged(fit.convergence, tol, type(self).__name__)
        elif schedule.n_epochs < n_epochs:
            message = f"stopped at max_iter={max_epochs}, short of its {n_epochs:,} epochs."
            warn(f"{type(self).__name__} {message}", ConvergenceWarning)
            return replace(fit, convergence=Convergence(False, schedule.n_epochs))
        return fit

    def _penalty(
        self, task: GradientTask[Batch], batches: Sequence[Batch], rng: np.random.Generator
    ) -> float:
        if self.penalty is not None:
            return self.penalty
        # Whoever sets the length of a run has not asked for trial runs as well.
        tuned = self._tunes_penalty and self.n_epochs is None
        return task.choose_penalty(batches, rng) if tuned else task.penalty


@dataclass(eq=False, kw_only=True)
class DeterministicEstimator(GradientEstimator):
    """An estimator whose objective can be evaluated, and so be maximised by L-BFGS.

    Giving `n_epochs`, `batch_size` or `learning_rate` selects stochastic steps instead.

    Parameters
    ----------
    max_iter
        The most iterations of L-BFGS, by default 1,000; or the most epochs of stochastic steps.
        Stopping short gives a `ConvergenceWarning`.
    tol
        Stop once no entry of the gradient per observation is larger than this: by default 1e-6
        under L-BFGS. Stochastic steps test each epoch's mean gradient, if it is given.
    """

    max_iter: int | None = None
    tol: float | None = None

    def check_options(self) -> None:
        """Refuse invalid options."""
        super().check_options()
        if self.max_iter is not None:
            check_count(self.max_iter, "max_iter")
        if self.tol is not None:
            check_number(self.tol, "tol", minimum=0)

    @abstractmethod
    def objective(self, task: GradientTask[Batch]) -> Objective[Batch]:
        """Return the function, which must pickle, that evaluates one batch."""

    def maximize(
        self, task: GradientTask[Batch], batches: Sequence[Batch], rng: np.random.Generator
    ) -> Fit[Weights]:
        """Raise the objective by L-BFGS, or by stochastic steps."""
        if self.is_stochastic(task):
            return self.maximize_by_steps(
                task, batches, self.objective(task), rng, max_epochs=self.max_iter, tol=self.tol
            )
        tol = _TOL if self.tol is None else self.tol
        fit = maximize_lbfgs(
            self.total(task, batches, rng),
            task.initial(batches, rng),
            sum(map(task.size, batches)) or 1,
            penalty=self._penalty(task, batches, rng),
            max_iter=self.max_iter or _MAX_ITER,
            tol=tol,
            n_exempt=task.n_exempt,
        )
        warn_unconverged(fit.convergence, tol, type(self).__name__)
        return fit

    def is_stochastic(self, task: GradientTask[Batch]) -> bool:
        """Say whether to take stochastic steps."""
        return task.minibatched or any((self.n_epochs, self.batch_size, self.learning_rate))

    def total(
        self, task: GradientTask[Batch], batches: Sequence[Batch], rng: np.random.Generator
    ) -> Callable[[Weights], Gradient]:
        """Return the function that evaluates all the data."""
        return self._summed(self.objective(task), batches, rng)

    def _summed(
        self, objective: Objective[Batch], batches: Sequence[Batch], rng: np.random.Generator
    ) -> Callable[[Weights], Gradient]:
        total, keys = BatchSum(objective, self.n_jobs), random_keys(rng)
        parts = dict(enumerate(batches))
        return lambda weights: total(parts, weights, weights, keys)


def check_estimator(estimator: object) -> GradientEstimator | None:
    """Return `estimator`, if it is None or an instance of a gradient estimator."""
    if not isinstance(estimator, GradientEstimator | None):
        raise TypeError(
            "estimator must be an instance such as ContrastiveDivergence(), MaximumLikelihood() "
            f"or PseudoLikelihood(); got {estimator!r}."
        )
    return estimator
