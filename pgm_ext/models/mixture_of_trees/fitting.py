"""The choices around EM that held-out rows make: smoothing, annealing and the mixture's size."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from pgm_ext._utils.frames import Schema
from pgm_ext._utils.progress import track
from pgm_ext._utils.types import FloatArray
from pgm_ext.learning.em import ExpectationMaximization, Fit
from pgm_ext.learning.pair_counts import PairCounter
from pgm_ext.models.mixture_of_trees.parameters import MixtureParameters
from pgm_ext.models.mixture_of_trees.rows import N_FOLDS, Rows, distinct_rows, join, subsample
from pgm_ext.models.mixture_of_trees.training import MixtureTask, Smoothing

AUTO_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)

_SHRINKAGES = (0.0, 2.0, 5.0, 12.0, 30.0, 70.0, 150.0, 300.0, 700.0)
_UNIFORMS = (0.01, 0.1, 1.0, 4.0, 16.0)
_FIRST_GUESS = Smoothing(12.0, 1.0)
# A search affords as many M-steps as handle this many pair counts; each has a fixed cost too.
_SEARCH_BUDGET, _STEP_OVERHEAD = 1.2e8, 1e5
_FEWEST_ROUNDS, _MOST_ROUNDS = 5, 30
_TOL_PER_COLUMN, _SMALLEST_TOL = 2e-5, 1e-4
_PILOT_ITERATIONS = 30
_MOST_CELLS_FOR_RESTARTS = 2**22
_ROWS_PER_BATCH, _MOST_BATCHES, _MOST_MOMENTS = 4096, 8, 2**22


@dataclass(frozen=True)
class Settings:
    """A mixture's options. None leaves the choice to held-out rows."""

    shared: bool
    penalty: float | None
    shrinkage: float | None
    uniform: float | None
    annealing: bool | None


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
    task = MixtureTask(
        schema, counter, n_components, settings.penalty, settings.shared, np.zeros(()), 1.0
    )
    n_steps = _SEARCH_BUDGET / (n_components * counter.n_states**2 + _STEP_OVERHEAD)
    n_rounds = int(np.clip(n_steps / N_FOLDS, _FEWEST_ROUNDS, _MOST_ROUNDS))
    is_cheap = n_steps >= N_FOLDS * _FEWEST_ROUNDS
    tol = max(_TOL_PER_COLUMN * len(schema.columns), _SMALLEST_TOL)

    sample = subsample([rows], counter.n_states, rng)
    folds, clusters = sample.folds(rng), task.cluster(sample, rng)
    if not is_cheap and len(folds) > 1:
        folds = [folds[0], join(folds[1:])]
    parts = np.array([task.moments(clusters, fold)[0] for fold in folds])
    smoothing = _choose_smoothing(task, parts, folds if is_cheap else folds[:1], settings)
    can_anneal = n_components > 1 and len(folds) > 1 and sample.weights.sum() >= 10 * N_FOLDS
    annealing = settings.annealing
    if can_anneal and annealing is None and is_cheap:
        pilot = task.smoothed(parts[1:].sum(axis=0), smoothing)
        annealing = _annealing_helps(pilot, folds, n_rounds, tol, rng)
    task = replace(
        task.smoothed(parts.sum(axis=0), smoothing),
        total_weight=task.size(rows),
        annealing_rounds=n_rounds if annealing and can_anneal else 0,
    )
    del parts

    restart = n_components > 1 and is_cheap and rows.codes.size <= _MOST_CELLS_FOR_RESTARTS
    estimator = estimator or ExpectationMaximization(tol=tol, n_init=3 if restart else 1)
    affordable = _MOST_MOMENTS // (n_components * counter.n_moments**2)
    n_batches = max(min(len(rows.codes) // _ROWS_PER_BATCH, _MOST_BATCHES, affordable), 1)
    return estimator.run(task, rows.batches(n_batches), rng), smoothing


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


def _choose_smoothing(
    task: MixtureTask, parts: FloatArray, held: list[Rows], settings: Settings
) -> Smoothing:
    """Cross-validate trees on fixed clusters, whose moments in each fold are `parts`."""

    @cache
    def score(shrinkage: float, uniform: float) -> float:
        total = 0.0
        for index, fold in enumerate(held):
            rest = np.delete(parts, index, axis=0).sum(axis=0)
            trial = task.smoothed(rest, Smoothing(shrinkage, uniform))
            total += _log_likelihood(trial.maximize(None, rest), fold)
        return total

    shrinkage = _FIRST_GUESS.shrinkage if settings.shrinkage is None else settings.shrinkage
    uniform = settings.uniform or _FIRST_GUESS.uniform
    if len(parts) > 1 and settings.shrinkage is None:
        shrinkage = _climb(_SHRINKAGES, shrinkage, lambda value: score(value, uniform))
    if len(parts) > 1 and settings.uniform is None:
        uniform = _climb(_UNIFORMS, uniform, lambda value: score(shrinkage, value))
    return Smoothing(shrinkage, uniform)


def _climb(ladder: tuple[float, ...], start: float, score: Callable[[float], float]) -> float:
    """Step along `ladder` from `start` for as long as the score rises."""
    place = ladder.index(start)
    for step in (1, -1):
        while 0 <= place + step < len(ladder) and score(ladder[place + step]) > score(
            ladder[place]
        ):
            place += step
    return ladder[place]


def _annealing_helps(
    task: MixtureTask, folds: list[Rows], n_rounds: int, tol: float, rng: np.random.Generator
) -> bool:
    """Fit all folds but the first from the same clusters both ways, and compare on the first."""
    batches, seed = [distinct_rows(*join(folds[1:]))], rng.integers(2**63)
    estimator = ExpectationMaximization(max_iter=_PILOT_ITERATIONS, tol=tol)
    scores = []
    for rounds in (0, n_rounds):
        start = replace(task, annealing_rounds=rounds).initial(batches, np.random.default_rng(seed))
        scores.append(_log_likelihood(estimator.climb(task, batches, start).parameters, folds[0]))
    return scores[1] >= scores[0]
