"""Iterated local search, by steepest ascent or simulated annealing, on any space.

A walk is a generator that yields the points whose scores it needs. The walks advance in step and
share one record, so that no structure is scored twice, a round's scores can be worked out in
parallel, and the result does not depend on which finishes first.
"""

import itertools
import math
from collections import deque
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np
from joblib import effective_n_jobs

from pgm_ext._utils.progress import track
from pgm_ext.structure.search.options import Options
from pgm_ext.structure.search.result import SearchResult, Visited
from pgm_ext.structure.search.space import Point, Space
from pgm_ext.structure.search.surface import Surface

Requests: TypeAlias = Iterator[Sequence[Point]]

_BATCH = 64  # neighbours asked for at once
_POOL = 32  # proposals among which screening picks one
_SWEEPS = 10  # proposals in a cycle of annealing, for each neighbour
_INITIAL_TEMPERATURE = 0.35  # of a cycle, over the lower quartile of recent drops in score
_COOLING = 0.05  # its last temperature, over its first
_WIDEST, _NARROWEST = 1.0, 0.2  # its first and last bandwidths
_ASCENT_BANDWIDTH = 0.4
_RECENT_DROPS = 64
_FROZEN = 4  # rejections in a row, for each neighbour, that end a cycle
_MOST_SMOOTHED_STEPS = 100  # of an ascent, which may go round in circles as the surface shifts
_MOST_PROBES = 1000  # evaluations that look for a possible move, within a quarter of the budget
_PATIENCE = 20  # cycles in a row that meet little that is new, after which a walk gives up


def search(
    space: Space, options: Options, default_budget: int, fallbacks: Sequence[Space] = ()
) -> SearchResult:
    """Walk until the budget is spent, or the walks find little that is new.

    `fallbacks` hold the same points with other moves. The walks take the first space in which the
    start has a possible neighbour.
    """
    budget = min(options.budget(default_budget), space.n_structures)
    surface = Surface(space.distance, space.n_nodes)
    walks = [
        _Walk(space, surface, options, budget, rng)
        for rng in options.generators(options.n_restarts or 1)
    ]
    rounds = itertools.zip_longest(
        *(walk.run(number, fallbacks) for number, walk in enumerate(walks)), fillvalue=()
    )
    path: list[Point] = []
    for requests in track(rounds, "Searching"):
        new = {point.key: point for batch in requests for point in batch if point not in surface}
        n_before = len(surface)
        _evaluate(space, surface, options, list(new.values())[: int(min(budget - n_before, 1e9))])
        if surface.best >= n_before:
            best = surface.points[surface.best]
            finder = next(w for w, batch in zip(walks, requests, strict=True) if best in batch)
            path = [*finder.path, best]
        if len(surface) >= budget or options.seconds_left() <= 0:
            break
    scores = np.array(surface.scores)
    steps = np.array([surface.index[point.key] for point in path])
    visited = Visited(surface.points, scores, steps, space.distance.using("parents"))
    return SearchResult.of(visited, np.maximum.accumulate(scores), np.arange(len(scores)) + 1)


def _evaluate(space: Space, surface: Surface, options: Options, points: list[Point]) -> None:
    """Score new points; against a deadline, no more at once than there are workers."""
    step = effective_n_jobs(options.n_jobs) if options.max_seconds else len(points) + 1
    for at in range(0, len(points), step):
        part = points[at : at + step]
        for point, score in zip(part, space.evaluate(part), strict=True):
            surface.add(point, score)
        if options.seconds_left() <= 0:
            return


class _Walk:
    """Cycles of ascent or annealing, each from a perturbed copy of the walk's best point."""

    def __init__(
        self,
        space: Space,
        surface: Surface,
        options: Options,
        budget: float,
        rng: np.random.Generator,
    ) -> None:
        self.space, self.surface, self.options = space, surface, options
        self.budget, self.rng = budget, rng
        self.smooths = options.method.startswith("kernel")
        self.path: list[Point] = []
        self.drops: deque[float] = deque(maxlen=_RECENT_DROPS)

    def run(self, number: int, fallbacks: Sequence[Space]) -> Requests:
        """Yield the points to be scored, and go on once they have been."""
        point, n_idle = self.space.first(number, self.rng), 0
        while n_idle < _PATIENCE:
            n_before = len(self.surface)
            yield [point]
            self.path.append(point)
            if fallbacks and self.surface[point] > -math.inf:
                yield from self._choose_space(fallbacks)
            fallbacks = ()
            yield from self._anneal() if self.options.anneals else self._steepest_ascent()
            is_fresh = len(self.surface) - n_before > self.space.n_neighbours
            n_idle = 0 if is_fresh or self.surface.best >= n_before else n_idle + 1
            # The path goes back to its peak, so that it leads to whatever is found next.
            del self.path[1 + int(np.argmax([self.surface[step] for step in self.path])) :]
            point = self._perturbed(self.path[-1])

    def _choose_space(self, fallbacks: Sequence[Space]) -> Requests:
        """Take other moves if all of these meet one wall: -inf, or a penalty that stands for it."""
        top, walls = self.surface[self.path[0]], set()
        for point in self._probes(self.space):
            yield [point]
            walls.add(self.surface[point])
            if len(walls) > 1 or self.surface[point] >= top:
                return
        wall = min(walls, default=-math.inf)
        for space in fallbacks:
            for point in self._probes(space):
                yield [point]
                score = self.surface[point]
                # A finite wall may be just one step of a coarse score, which also has many ties.
                if score > wall and (score != top or wall == -math.inf):
                    self.space = space
                    return

    def _probes(self, space: Space) -> Iterator[Point]:
        """Yield the start's neighbours that have other parents, for a share of the budget."""
        start, limit = self.path[0], len(self.surface) + min(self.budget / 4, _MOST_PROBES)
        rng = np.random.default_rng(0)  # all the walks try the same, and so share the cost
        drawn = (space.propose(start, rng) for _ in range(space.n_neighbours))
        for point in itertools.chain(drawn, space.neighbours(start, rng)):
            if len(self.surface) >= limit:
                return
            if not np.all(point.parents == start.parents):
                yield point

    def _perturbed(self, point: Point) -> Point:
        """Make from two moves to a few for every node, evenly on a log scale."""
        for _ in range(round(2 * (2 * self.space.n_nodes) ** self.rng.random())):
            point = self.space.propose(point, self.rng)
        return point

    def _objective(self, points: Sequence[Point], bandwidth: float) -> list[float]:
        if self.smooths:
            return self.surface.smoothed(points, bandwidth)
        return [self.surface[point] for point in points]

    def _steepest_ascent(self) -> Requests:
        for _ in range(_MOST_SMOOTHED_STEPS) if self.smooths else itertools.count():
            points = [self.path[-1]]
            neighbours = iter(self.space.neighbours(points[0], self.rng))
            while batch := list(itertools.islice(neighbours, _BATCH)):
                yield batch
                points += batch
            highest = np.argmax(
                self._objective(points, self.options.bandwidth or _ASCENT_BANDWIDTH)
            )
            if not highest:
                return
            self.path.append(points[highest])

    def _anneal(self) -> Requests:
        widest = self.options.bandwidth or _WIDEST
        n_rejected = 0
        for progress in self._schedule():
            here = self.path[-1]
            there = self._propose(here)
            if there not in self.surface:
                yield [there]
            if 0 < (drop := self.surface[here] - self.surface[there]) < math.inf:
                self.drops.append(drop)
            bandwidth = widest * min(1, _NARROWEST / widest) ** progress
            before, after = self._objective([here, there], bandwidth)
            allowance = self._temperature() * _COOLING**progress * self.rng.exponential()
            n_rejected += 1
            if after >= before - allowance and there.key != here.key:
                self.path.append(there)
                n_rejected = 0
            elif n_rejected > _FROZEN * self.space.n_neighbours:
                return

    def _schedule(self) -> Iterator[float]:
        """Yield the fraction of a cycle that has passed, in steps, evaluations or seconds."""
        n_steps = _SWEEPS * max(self.space.n_neighbours, 5)
        n_before, seconds = len(self.surface), self.options.seconds_left()
        for step in range(n_steps):
            spent = (len(self.surface) - n_before) / (self.budget - n_before)
            if self.options.max_seconds:
                if (left := self.options.seconds_left()) <= 0:
                    return
                spent = max(spent, 1 - left / seconds)
            yield max(step / n_steps, spent)

    def _temperature(self) -> float:
        if self.options.temperature or not self.drops:
            return self.options.temperature or 0.0
        return _INITIAL_TEMPERATURE * sorted(self.drops)[len(self.drops) // 4]

    def _propose(self, here: Point) -> Point:
        """Draw a neighbour; if it would cost an evaluation, screening may pick a better one."""
        there = self.space.propose(here, self.rng)
        if not self.options.screening or there in self.surface:
            return there
        drawn = [there, *(self.space.propose(here, self.rng) for _ in range(_POOL - 1))]
        pool = list({point.key: point for point in drawn if point not in self.surface}.values())
        return pool[np.argmax(self.surface.upper_confidence_bound(pool))]
