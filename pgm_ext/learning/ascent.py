"""The two loops that follow a gradient: L-BFGS on all the data, and steps on minibatches.

Both raise ``(Σ objective − penalty · ‖weights‖² / 2) / n_observations``.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Generic, NamedTuple, TypeAlias

import numpy as np
from scipy.optimize import OptimizeResult, minimize
from sklearn.exceptions import ConvergenceWarning

from pgm_ext._kernels import learning_steps
from pgm_ext._utils.convergence import Convergence, warn
from pgm_ext._utils.parallel import parallel_map
from pgm_ext._utils.progress import track
from pgm_ext._utils.types import FloatArray, Kind
from pgm_ext.learning.checkpoints import better_weights, checkpoint_steps, has_levelled
from pgm_ext.learning.em import Fit, add_statistics, weakest_kind
from pgm_ext.learning.task import Batch, Gradient, GradientTask, Schedule, TaskState, Weights

_HISTORY = 20  # the pairs of steps and gradient changes that L-BFGS keeps
_EVALUATIONS_PER_ITERATION = 25  # above SciPy's 20 to a line search, so that `max_iter` decides
_SQUARES_MEMORY = 500  # the steps over which squared gradients are averaged
_FAST_DECAY = 0.95  # Tieleman and Hinton's


class Step(NamedTuple):
    """What one evaluation on a batch is given.

    Attributes
    ----------
    weights, shifted
        The weights, and the same plus any fast weights. Later steps overwrite both.
    state
        That of the last `Gradient` under this batch's key, or None.
    key
        The key of a stream of random numbers, new for each evaluation.
    remaining
        The fraction of a stochastic run that is still to come.
    """

    weights: Weights
    shifted: Weights
    state: TaskState
    key: int
    remaining: float = 1.0


Objective: TypeAlias = Callable[[Batch, Step], Gradient]


class BatchSum(Generic[Batch]):
    """An objective summed over batches, which remembers the state that each one left."""

    def __init__(self, objective: Objective[Batch], n_jobs: int | None) -> None:
        self.objective, self.n_jobs = objective, n_jobs
        self.states: dict[int, TaskState] = {}

    def __call__(
        self,
        parts: Mapping[int, Batch],
        weights: Weights,
        shifted: Weights,
        keys: Iterator[int],
        remaining: float = 1.0,
    ) -> Gradient:
        """Evaluate the parts in parallel, and add up the results in order."""
        if len(parts) == 1:  # a small minibatch takes less time than the general way's overhead
            [(name, batch)] = parts.items()
            result = self.objective(
                batch, Step(weights, shifted, self.states.get(name), next(keys), remaining)
            )
            self.states[name] = result.state
            return result
        work = [
            (batch, Step(weights, shifted, self.states.get(name), next(keys), remaining))
            for name, batch in parts.items()
        ]
        results = parallel_map(partial(_apply, self.objective), work, self.n_jobs, "Batches")
        values, objectives, kinds, states, _ = zip(*results, strict=True)
        self.states.update(zip(parts, states, strict=True))
        return Gradient(add_statistics(values), math.fsum(objectives), weakest_kind(kinds))


def _apply(objective: Objective[Batch], item: tuple[Batch, Step]) -> Gradient:
    return objective(*item)


def random_keys(rng: np.random.Generator) -> Iterator[int]:
    """Yield keys for streams of random numbers, without end."""
    while True:
        yield from rng.integers(2**63, size=256).tolist()


def _penalized(weights: Weights, n_exempt: int) -> Weights:
    """Return the weights with zeros for the last `n_exempt`, which pay no penalty."""
    paying = weights.copy()
    paying[len(weights) - n_exempt :] = 0
    return paying


def maximize_lbfgs(
    total: Callable[[Weights], Gradient],
    start: Weights,
    n_observations: float,
    *,
    penalty: float,
    max_iter: int,
    tol: float,
    n_exempt: int = 0,
) -> Fit[Weights]:
    """Maximise a deterministic objective, until no entry of its gradient exceeds `tol`."""
    kinds: set[Kind | None] = set()
    trace: list[float] = []

    def loss(weights: FloatArray) -> tuple[float, FloatArray]:
        result = total(weights)
        kinds.add(result.kind)
        paying = _penalized(weights, n_exempt)
        value = penalty * (paying @ paying) / 2 - result.objective
        return float(value) / n_observations, (penalty * paying - result.values) / n_observations

    def record(intermediate_result: OptimizeResult) -> None:
        trace.append(-intermediate_result.fun)
        next(ticks, None)

    options = {
        "maxiter": max_iter,
        "maxfun": _EVALUATIONS_PER_ITERATION * max_iter,
        "gtol": tol,
        "maxcor": _HISTORY,
    }
    with closing(tick for tick in track(range(max_iter), "L-BFGS")) as ticks:
        next(ticks)
        outcome = minimize(
            loss,
            start.astype(float),
            jac=True,
            method="L-BFGS-B",
            callback=record,
            options=options | {"ftol": 0},
        )
    return Fit(
        outcome.x.astype(start.dtype),
        np.array(trace or [-outcome.fun]),
        weakest_kind(list(kinds)),
        Convergence(bool(abs(outcome.jac).max() <= tol), len(trace)),
    )


def maximize_stochastic(
    task: GradientTask[Batch],
    batches: Sequence[Batch],
    objective: Objective[Batch],
    schedule: Schedule,
    rng: np.random.Generator,
    *,
    penalty: float,
    fast_weights: bool = False,
    checked: bool = True,
    tol: float | None = None,
    n_jobs: int | None = None,
) -> Fit[Weights]:
    """Take a step per minibatch, with a rate that falls in a straight line to zero.

    Each weight's gradient is divided by its recent root mean square (RMSProp), so one rate suits
    weights of all kinds. Fast weights take the same steps, and decay quickly. A `tol`
    ends the run after an epoch whose mean gradient has no larger entry, and it has not converged
    otherwise.

    If the task is watched and the run `checked`, the result is the most likely of the last weights,
    some checkpoints and the task's rivals. It has converged if it is the last, its trace is level,
    and it matches the data.
    """
    weights = np.array(task.initial(batches, rng))
    shifted = weights.copy() if fast_weights else weights
    squares = np.zeros(len(weights), dtype=np.float32)
    n_observations = sum(map(task.size, batches)) or 1
    total, keys = BatchSum(objective, n_jobs), random_keys(rng)
    trace, kinds, n_steps = [], set(), 0
    kept: list[Weights] = []
    within_tol = False
    for epoch in track(range(schedule.n_epochs), "Epochs"):
        steps = task.minibatches(batches, schedule.batch_size, rng)
        value, marks = 0.0, checkpoint_steps(len(steps) * schedule.n_epochs)
        gradient = None if tol is None else np.zeros(len(weights))
        for index, parts in enumerate(track(steps, "Minibatches")):
            remaining = 1 - (epoch + index / len(steps)) / schedule.n_epochs
            result = total(parts, weights, shifted, keys, remaining)
            value += result.objective
            if gradient is not None:
                gradient += result.values
            kinds.add(result.kind)
            n_steps += 1
            learning_steps.ascend(
                weights,
                shifted if fast_weights else None,
                squares,
                np.ascontiguousarray(result.values, weights.dtype),
                len(steps) / n_observations,
                penalty / n_observations,
                1 / min(n_steps, _SQUARES_MEMORY),
                schedule.learning_rate * remaining,
                _FAST_DECAY,
                task.n_exempt,
            )
            if checked and task.watched and n_steps in marks:
                kept.append(weights.copy())
        if not np.isfinite(weights).all():
            raise FloatingPointError("The weights overflowed; lower learning_rate.")
        watched = task.monitor(weights, batches)
        trace.append(value / n_observations if watched is None else watched)
        if tol and gradient is not None:
            gradient -= penalty * _penalized(weights, task.n_exempt)
            if within_tol := bool(abs(gradient).max() <= tol * n_observations):
                break
    n_epochs, converged = len(trace), not task.watched if tol is None else within_tol
    if checked and task.watched:
        zero = np.zeros_like(weights)
        if tol is None:
            converged = has_levelled(trace, task.monitor(zero, batches) or 0.0)
        others = [zero, *kept, *task.rivals(batches, penalty)]
        if (better := better_weights(task, batches, weights, others, penalty, rng)) is not None:
            weights, converged = better, False
            trace.append(task.monitor(weights, batches) or 0.0)
            warn(
                "Stochastic training did not end at its most likely weights, so those were kept "
                "instead. Persistent chains, more sweeps or a lower learning_rate may do better.",
                ConvergenceWarning,
            )
        elif not task.matches_data(weights, batches, rng):
            converged = False
            warn(
                "Stochastic training ended with much of the model's mass in other modes than the "
                "data's. More epochs or a lower learning_rate may do better.",
                ConvergenceWarning,
            )
    outcome = Convergence(converged, n_epochs)
    return Fit(weights, np.array(trace), weakest_kind(list(kinds)), outcome)
