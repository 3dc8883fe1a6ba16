"""The choices around EM that held-out rows make: smoothing, sparsity, the start and the size."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from pgm_ext._utils.frames import Schema
from pgm_ext._utils.progress import track
from pgm_ext._utils.types import FloatArray
from pgm_ext.learning.em import ExpectationMaximization, Fit
from pgm_ext.learning.pair_counts import PairCounter
from pgm_ext.learning.penalty import N_FOLDS
from pgm_ext.models.mixture_of_trees.parameters import MixtureParameters
from pgm_ext.models.mixture_of_trees.rows import Rows, distinct_rows, join, subsample
from pgm_ext.models.mixture_of_trees.training import INITS, MixtureTask, Smoothing

AUTO_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)

_SHRINKAGES = (0.0, 2.0, 5.0, 12.0, 30.0, 70.0, 150.0, 300.0, 700.0)
_UNIFORMS = (0.01, 0.1, 1.0, 4.0, 16.0)
# In nats per parameter; the best of many chance edges gains about ten. The first forbids all edges.
_EDGE_PENALTIES = (1e9, 16.0, 8.0, 4.0, 2.0)
_FIRST_GUESS = Smoothing(12.0, 1.0)
# EM goes on to fit the rows more closely than trees on fixed clusters do, and so needs more.
_EM_ALLOWANCE = 1.5
# A search affords as many M-steps as handle this many pair counts; each has a fixed cost too.
_SEARCH_BUDGET, _STEP_OVERHEAD = 1.2e8, 1e5
_FEWEST_ROUNDS, _MOST_ROUNDS = 5, 30
_TOL_PER_COLUMN, _SMALLEST_TOL = 2e-5, 1e-4
_PILOT_ITERATIONS = 30
_N_ERRORS = 1.5  # by which whole trees must lead forests that cross-validation preferred
_FEW_STARTS, _MANY_STARTS = 3, 16
_SMALL_FIT, _LARGE_TABLE = 2**19, 2**22  # in indicators over all components, and in cells
_ROWS_PER_BATCH, _MOST_BATCHES, _MOST_MOMENTS = 4096, 8, 2**22


@dataclass(frozen=True)
class Settings:
    """A mixture's options. None leaves the choice to held-out rows."""

    shared: bool
    penalty: float | None
    shrinkage: float | None
    uniform: float | None
    init: str | None


class _Trial(NamedTuple):
    """A split of the rows, the clusters of its training part, and their moments."""

    train: Rows
    held: Rows
    clusters: MixtureParameters
    moments: FloatArray


class _Effort(NamedTuple):
    """How much searching a fit can afford. Without `thorough`, only smoothing is tried, once."""

    thorough: bool
    trial_rounds: int  # of annealing; a start that is kept gets twice as many
    n_starts: int
    n_batches: int
    tol: float

    @classmethod
    def of(cls, counter: PairCounter, n_components: int, rows: Rows) -> "_Effort":
        n_rows, n_columns = rows.codes.shape
        n_steps = _SEARCH_BUDGET / (n_components * counter.n_states**2 + _STEP_OVERHEAD)
        thorough = n_steps >= N_FOLDS * _FEWEST_ROUNDS
        n_rounds = np.clip(min(n_steps / N_FOLDS, n_columns / 2), _FEWEST_ROUNDS, _MOST_ROUNDS)
        n_starts = 1
        if thorough and n_components > 1 and rows.codes.size <= _LARGE_TABLE:
            is_small = n_components * counter.n_states * (counter.n_states + n_rows) <= _SMALL_FIT
            n_starts = _MANY_STARTS if is_small else _FEW_STARTS
        affordable = _MOST_MOMENTS // (n_components * counter.n_moments**2)
        n_batches = max(min(n_rows // _ROWS_PER_BATCH, _MOST_BATCHES, affordable), 1)
        tol = max(_TOL_PER_COLUMN * n_columns, _SMALLEST_TOL)
        return cls(thorough, int(n_rounds), n_starts, n_batches, tol)


def fit_mixture(
    schema: Schema,
    rows: Rows,
    n_components: int,
    settings: Settings,
    estimator: ExpectationMaximization | None,
    rng: np.random.Generator,
) -> tuple[Fit[MixtureParameters], Smoothing]:
    """Settle what `settings` leave open on a sample of the rows, and then run EM on them all."""
    counter = PairCounter.of(schema, 2 * n_components)
    effort = _Effort.of(counter, n_components, rows)
    task = MixtureTask(
        schema,
        counter,
        n_components,
        settings.penalty,
        settings.shared,
        annealing_rounds=2 * effort.trial_rounds,
    )
    task, smoothing = _tune(task, subsample([rows], counter.n_states, rng), settings, effort, rng)
    estimator = estimator or ExpectationMaximization(tol=effort.tol, n_init=effort.n_starts)
    task = replace(task, total_weight=task.size(rows))
    return estimator.run(task, rows.batches(effort.n_batches), rng), smoothing


def score_sizes(
    schema: Schema,
    rows: Rows,
    sizes: Iterable[int] | None,
    settings: Settings,
    estimator: ExpectationMaximization | None,
    rng: np.random.Generator,
) -> dict[int, float]:
    """Return the mean held-out log-likelihood of mixtures of each size.

    Without `sizes`, they grow until two in a row bring no gain.
    """
    train, held = rows.hold_out(rng)
    scores: dict[int, float] = {}
    for size in track(sizes or AUTO_SIZES, "Sizes"):
        fit, _ = fit_mixture(schema, train, size, settings, estimator, rng)
        scores[size] = _log_likelihood(fit.parameters, held) / float(held.weights.sum())
        if sizes is None and np.argmax(list(scores.values())) < len(scores) - 2:
            break
    return scores


def _log_likelihood(parameters: MixtureParameters, rows: Rows) -> float:
    return float(rows.weights @ parameters.log_likelihoods(rows.codes))


def _tune(
    task: MixtureTask, sample: Rows, settings: Settings, effort: _Effort, rng: np.random.Generator
) -> tuple[MixtureTask, Smoothing]:
    """Return the task with its prior and its kind of start, and the smoothing behind that prior."""
    folds = sample.folds(rng)
    can_hold_out = len(folds) > 1
    n_trials = (
        len(folds) if effort.thorough and None in (settings.shrinkage, settings.uniform) else 1
    )
    trials = [_trial(task, folds, index, rng) for index in range(n_trials)]
    first, judges = trials[0], trials if can_hold_out else []
    task = replace(task, init=settings.init or "clusters")
    is_open = task.n_components > 1 and can_hold_out and effort.thorough and settings.init is None
    smoothing = _choose_smoothing(task, judges, settings)
    inits = INITS if is_open else [task.init]
    may_prune = settings.penalty is None and None in (settings.shrinkage, settings.uniform)
    sparser = _sparser(task, judges, smoothing, settings) if may_prune else None
    pilot, weights = partial(_pilot, trial=first, effort=effort, rng=rng), first.held.weights
    whole = None
    if is_open or (sparser and task.n_components > 1):
        pilots = {init: pilot(replace(task, init=init), smoothing) for init in inits}
        task = replace(task, init=max(pilots, key=lambda init: weights @ pilots[init]))
        whole = pilots[task.init]
    # Fixed clusters can hide edges that EM finds, as those of an exclusive or.
    if sparser and (whole is None or not _is_gain(whole - pilot(*sparser), weights)):
        task, smoothing = sparser
    moments = first.moments + task.moments(first.clusters, first.held)[0]
    return task.smoothed(moments, smoothing), smoothing


def _trial(task: MixtureTask, folds: list[Rows], index: int, rng: np.random.Generator) -> _Trial:
    train = distinct_rows(*join(folds[:index] + folds[index + 1 :] or folds))
    clusters = task.cluster(train, rng)
    return _Trial(train, folds[index], clusters, task.moments(clusters, train)[0])


def _cross_validate(task: MixtureTask, trials: list[_Trial], smoothing: Smoothing) -> float:
    """Return the held-out log-likelihood of trees that are grown on fixed clusters."""
    fits = (task.smoothed(t.moments, smoothing).maximize(None, t.moments) for t in trials)
    return sum(map(_log_likelihood, fits, (trial.held for trial in trials)))


def _sparser(
    task: MixtureTask, trials: list[_Trial], smoothing: Smoothing, settings: Settings
) -> tuple[MixtureTask, Smoothing] | None:
    """Return the best penalty on edges with its own smoothing, if that beats whole trees."""
    # Whole trees ask for smoothing that would hide what chance edges cost, so judge without it.
    tasks = [task, *(replace(task, penalty=value) for value in _EDGE_PENALTIES)]
    best = max(tasks, key=lambda each: _cross_validate(each, trials, _FIRST_GUESS))
    if best is task:
        return None
    own = _choose_smoothing(best, trials, settings)
    wins = _cross_validate(best, trials, own) > _cross_validate(task, trials, smoothing)
    return (best, own) if wins else None


def _choose_smoothing(task: MixtureTask, trials: list[_Trial], settings: Settings) -> Smoothing:
    """Cross-validate each kind of imaginary row in turn."""

    @cache
    def score(shrinkage: float, uniform: float) -> float:
        return _cross_validate(task, trials, Smoothing(shrinkage, uniform))

    shrinkage = _FIRST_GUESS.shrinkage if settings.shrinkage is None else settings.shrinkage
    uniform = settings.uniform or _FIRST_GUESS.uniform
    if settings.shrinkage is None:
        shrinkage = _local_search(_SHRINKAGES, shrinkage, lambda value: score(value, uniform))
    if settings.uniform is None:
        uniform = _local_search(_UNIFORMS, uniform, lambda value: score(shrinkage, value))
    return Smoothing(shrinkage * (_EM_ALLOWANCE if settings.shrinkage is None else 1), uniform)


def _local_search(grid: tuple[float, ...], start: float, score: Callable[[float], float]) -> float:
    """Step along `grid` from `start` for as long as the score rises."""
    place = grid.index(start)
    for step in (1, -1):
        while 0 <= place + step < len(grid) and score(grid[place + step]) > score(grid[place]):
            place += step
    return grid[place]


def _pilot(
    task: MixtureTask,
    smoothing: Smoothing,
    trial: _Trial,
    effort: _Effort,
    rng: np.random.Generator,
) -> FloatArray:
    """Run EM briefly, and return the log-likelihood of each of the trial's held-out rows."""
    estimator = ExpectationMaximization(max_iter=_PILOT_ITERATIONS, tol=effort.tol)
    task = replace(task.smoothed(trial.moments, smoothing), annealing_rounds=effort.trial_rounds)
    # Random starts vary the most, so where they are cheap the best of several competes.
    n_starts = _MANY_STARTS if task.init == "random" and effort.n_starts == _MANY_STARTS else 1
    starts = (task.grow(trial.clusters, trial.train, rng) for _ in range(n_starts))
    fits = (estimator.run_from(task, [trial.train], start) for start in starts)
    return max(fits, key=lambda fit: fit.trace[-1]).parameters.log_likelihoods(trial.held.codes)


def _is_gain(differences: FloatArray, weights: FloatArray) -> bool:
    """Say whether the rows' weighted sum of differences is above zero by more than chance."""
    return bool(weights @ differences > _N_ERRORS * np.sqrt(weights @ differences**2))
