"""Plain annealing on forests, whose moves run in the kernel."""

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
from pgm_ext.structure.search.space import Point, Ruler

_SWEEPS = 100  # moves in a restart, for each neighbour
_FEWEST_MOVES = 200_000
_MOST_RESTARTS = 48
_STAGES = 24  # of a restart, after each of which its forest is kept
_WARM, _COLD = 1.0, 0.03  # nats
_FIRST_COOLING = 0.75  # its share of a restart; a second, milder one then refines the best forest
_MILD = 0.25  # the second's first temperature, as a share of the first's
_QUENCH = 0.9  # the share of a cooling after which no move goes downhill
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
        warm = self.options.temperature or self._warmth(n_moves)
        step = math.ceil(min(n_moves / _STAGES / 2, _WORK / (flat.tables[0].size + 30)))
        stages: list[_Stage] = []
        done, refining = 0, False
        while True:
            late = (time.time() - began) / seconds if seconds > 0 else 1
            progress = max(done / n_moves if n_moves else 1, late)
            if progress * _STAGES >= len(stages) or progress >= 1:
                point = flat.point(walker.present())
                stages.append(_Stage(point, walker.score(), walker.best_score, done))
            if progress >= 1:
                break
            if progress >= _FIRST_COOLING and not refining:
                refining = True
                walker.go_to(walker.best())
            size = int(min(step, n_moves - done))
            walker.anneal(size, _temperature(warm, progress), draw_key(rng))
            done += size
        score = walker.go_to(walker.best())
        return [*stages, _Stage(flat.point(walker.best()), score, score, done)]

    def _warmth(self, n_moves: float) -> float:
        """Return a first temperature: higher for many images, lower if there is no time to cool."""
        sweeps = n_moves / max(self.flat.n_neighbours, 1)
        return _WARM * math.sqrt(self.flat.evidence.shape[1] * min(1, (sweeps + 0.1) / _SWEEPS))


def _temperature(warm: float, progress: float) -> float:
    """Return the temperature after a share of a restart."""
    cold, share = min(_COLD, warm / 10), progress / _FIRST_COOLING
    if share >= 1:
        warm, share = warm * _MILD, (progress - _FIRST_COOLING) / (1 - _FIRST_COOLING)
    return warm * math.pow(cold / warm, share / _QUENCH) if share < _QUENCH else 0.0


def anneal_forest(
    flat: FlatForest, ruler: Ruler, start: IntArray | None, options: Options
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
    shares = [
        budget if budget == math.inf else (budget + number) // n_restarts - 1
        for number in range(n_restarts)
    ]
    n_rounds = math.ceil(n_restarts / effective_n_jobs(options.n_jobs))
    cooling = _Cooling(flat, options, options.seconds_left() / n_rounds)
    restarts = list(map(_Restart, starts, shares, rngs))
    runs = parallel_map(cooling, restarts, options.n_jobs, "Annealing")
    return _joined([run for run in runs if run], flat.offset, ruler)


def _joined(runs: Sequence[Sequence[_Stage]], offset: float, ruler: Ruler) -> SearchResult:
    """Return the restarts as though they had run one after another."""
    stages = [stage for run in runs for stage in run]
    distinct = {stage.point.key: stage for stage in stages}
    index = {key: number for number, key in enumerate(distinct)}
    scores = np.array([stage.score for stage in distinct.values()])
    best = list(distinct)[scores.argmax()]
    walks = ([stage.point.key for stage in run] for run in runs)
    walk = next(keys for keys in walks if best in keys)
    path = np.array([index[key] for key in walk[: walk.index(best) + 1]])
    visited = Visited([stage.point for stage in distinct.values()], scores + offset, path, ruler)
    # Between stages the kernel sums changes, so its record may be off in the last digits.
    trace = np.maximum.accumulate([stage.best_score for stage in stages]).clip(max=scores.max())
    trace[-1] = scores.max()
    spent = [np.diff([stage.n_moves for stage in run], prepend=-1) for run in runs]
    return SearchResult.of(visited, trace + offset, np.concatenate(spent).cumsum())
