"""Simulated annealing on forests, whose moves run in the kernel `forest_search`.

A restart cools geometrically and ends greedily. It then reheats its best forest, less, and cools
again.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from joblib import effective_n_jobs

from pgm_ext._utils.numerics import draw_key
from pgm_ext._utils.parallel import parallel_map
from pgm_ext._utils.types import IntArray
from pgm_ext.structure.search.forest_space import FlatForest
from pgm_ext.structure.search.options import Options
from pgm_ext.structure.search.result import SearchResult, Visited
from pgm_ext.structure.search.space import Point, PointDistance

_SWEEPS = 100  # moves in a restart, for each neighbour
_FEWEST_MOVES = 200_000  # in a default budget, which small forests spend on restarts
_MOST_RESTARTS = 48
_STAGES = 24  # of a restart, after each of which its forest is kept
_INITIAL_TEMPERATURE, _FINAL_TEMPERATURE = 1.0, 0.03  # in nats, for one image
_FIRST_COOLING = 0.75  # its fraction of a restart
_REHEATING = 0.25  # the second cooling's initial temperature, over the first's
_QUENCH = 0.9  # the fraction of a cooling after which no move goes downhill
_WORK = 2_000_000  # table entries times moves in one call, between which Ctrl-C is heard


class _Stage(NamedTuple):
    """Where a restart stood after some moves."""

    point: Point
    score: float
    best_score: float
    n_moves: int


class _Restart(NamedTuple):
    start: IntArray | None
    n_moves: float
    rng: np.random.Generator


@dataclass(frozen=True)
class _Cooling:
    """One restart, as a function that pickles. Its last stage holds its best forest."""

    flat: FlatForest
    options: Options
    seconds: float

    def __call__(self, restart: _Restart) -> list[_Stage]:
        flat, (start, n_moves, rng) = self.flat, restart
        seconds, began = min(self.seconds, self.options.seconds_left()), time.time()
        if seconds <= 0 and start is None:
            return []
        walker = flat.walker(flat.draw_prior(rng) if start is None else start)
        initial = self.options.temperature or self._initial_temperature(n_moves)
        step = math.ceil(min(n_moves / _STAGES / 2, _WORK / (flat.tables[0].size + 30)))
        stages: list[_Stage] = []
        done, reheated = 0, False
        while True:
            late = (time.time() - began) / seconds if seconds > 0 else 1
            progress = max(done / n_moves if n_moves else 1, late)
            if progress * _STAGES >= len(stages) or progress >= 1:
                point = flat.point(walker.present())
                stages.append(_Stage(point, walker.score(), walker.best_score, done))
            if progress >= 1:
                break
            if progress >= _FIRST_COOLING and not reheated:
                reheated = True
                walker.go_to(walker.best())
            size = int(min(step, n_moves - done))
            walker.anneal(size, _temperature(initial, progress), draw_key(rng))
            done += size
        score = walker.go_to(walker.best())
        return [*stages, _Stage(flat.point(walker.best()), score, score, done)]

    def _initial_temperature(self, n_moves: float) -> float:
        """Return a first temperature: higher for many images, lower if there is no time to cool."""
        sweeps = n_moves / max(self.flat.n_neighbours, 1)
        return _INITIAL_TEMPERATURE * math.sqrt(
            self.flat.evidence.shape[1] * min(1, (sweeps + 0.1) / _SWEEPS)
        )


def _temperature(initial: float, progress: float) -> float:
    """Return the temperature after a fraction of a restart."""
    final, fraction = min(_FINAL_TEMPERATURE, initial / 10), progress / _FIRST_COOLING
    if fraction >= 1:
        initial, fraction = initial * _REHEATING, (progress - _FIRST_COOLING) / (1 - _FIRST_COOLING)
    return initial * math.pow(final / initial, fraction / _QUENCH) if fraction < _QUENCH else 0.0


def anneal_forest(
    flat: FlatForest, distance: PointDistance, start: IntArray | None, options: Options
) -> SearchResult:
    """Share the budget among restarts: the first from `start`, and the others from the prior."""
    cycle = _SWEEPS * max(flat.n_neighbours, 1)
    usual = max(_FEWEST_MOVES, cycle)
    budget = options.budget(usual) if flat.n_neighbours else 1
    fitting = min((usual if budget == math.inf else budget) // cycle, _MOST_RESTARTS)
    n_restarts = int(min(options.n_restarts or max(fitting, 1), budget))
    rngs = options.generators(n_restarts)
    starts = [flat.draw_prior(rngs[0]) if start is None else start, *[None] * (n_restarts - 1)]
    # Each restart spends one evaluation on the forest that it starts from.
    allowances = [
        budget if budget == math.inf else (budget + number) // n_restarts - 1
        for number in range(n_restarts)
    ]
    n_rounds = math.ceil(n_restarts / effective_n_jobs(options.n_jobs))
    cooling = _Cooling(flat, options, options.seconds_left() / n_rounds)
    restarts = list(map(_Restart, starts, allowances, rngs))
    runs = parallel_map(cooling, restarts, options.n_jobs, "Annealing")
    return _joined([run for run in runs if run], flat.offset, distance)


def _joined(
    runs: Sequence[Sequence[_Stage]], offset: float, distance: PointDistance
) -> SearchResult:
    """Return the restarts as though they had run one after another."""
    stages = [stage for run in runs for stage in run]
    distinct = {stage.point.key: stage for stage in stages}
    index = {key: number for number, key in enumerate(distinct)}
    scores = np.array([stage.score for stage in distinct.values()])
    best = list(distinct)[scores.argmax()]
    walks = ([stage.point.key for stage in run] for run in runs)
    walk = next(keys for keys in walks if best in keys)
    path = np.array([index[key] for key in walk[: walk.index(best) + 1]])
    visited = Visited([stage.point for stage in distinct.values()], scores + offset, path, distance)
    # Between stages the kernel sums changes, so its record may be off in the last digits.
    trace = np.maximum.accumulate([stage.best_score for stage in stages]).clip(max=scores.max())
    trace[-1] = scores.max()
    spent = [np.diff([stage.n_moves for stage in run], prepend=-1) for run in runs]
    return SearchResult.of(visited, trace + offset, np.concatenate(spent).cumsum())
