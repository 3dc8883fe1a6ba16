"""Marginal MAP: the states q of some variables that maximise Z(q) = Σ_y w(q, y).

It can be out of reach where Z(q) for one q, and even every marginal, is cheap. So candidates are
judged by Z(q), and improved by exact moves on a part of q (Park and Darwiche, 2004).
"""

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from pgm_ext._utils.convergence import time_limited
from pgm_ext._utils.types import IntArray
from pgm_ext.errors import TooLargeError
from pgm_ext.inference.budget import DEFAULT_SECONDS, Budget, work_within
from pgm_ext.inference.engines.base import Engine
from pgm_ext.inference.explanation import closed
from pgm_ext.inference.policy import Answer, AutoSolver, Declined, Query, T, Task
from pgm_ext.inference.rationed import Rationed
from pgm_ext.inference.solver import Solver, pass_work
from pgm_ext.networks.evidence import FREE, Evidence

_SHARE = 0.25  # of the budget: for decimation, for the joint state, for judging, and for the moves
_NAMED_SECONDS = 2.0  # the budget beside an engine that the user has named
_SECONDS_PER_MOVE = 0.02  # unless even one variable takes longer
_PATIENCE = 3  # rounds of moves that gain nothing


def most_probable(
    solver: Solver[Any, Any], positions: Sequence[int], evidence: Evidence
) -> Sequence[int]:
    """Return the most probable states of some variables that a solver can find."""
    if len(positions) == np.count_nonzero(evidence.states == FREE):
        return solver.best_state(evidence).take(positions).tolist()
    if isinstance(solver, AutoSolver):
        return _search(solver, positions, evidence)
    found = solver.marginal_map(positions, evidence)
    if solver.exact:
        return found
    return _Judge(solver.engine, positions, evidence, _NAMED_SECONDS).against_joint(found, solver)


def _search(solver: AutoSolver[Any], positions: Sequence[int], evidence: Evidence) -> Sequence[int]:
    """Be exact if that fits; else improve on the best of decimation and the projected state."""
    engine = solver.engine
    seconds = _SHARE * (engine.time_limit or DEFAULT_SECONDS)

    def by_exact_marginals(query: Query[T], budget: Budget) -> Answer[T] | Declined:
        n_rounds = min(int(work_within(seconds) / pass_work(solver.network)), len(positions))
        if not n_rounds:
            return Declined.TIME
        try:
            found = Rationed(engine, seconds / n_rounds).decimate(positions, evidence, n_rounds)
        except TooLargeError:
            return Declined.TIME
        return Answer(cast(T, found), "local search from exact marginals", len(positions) == 1)

    *first, last = solver.methods()

    def by_approximation(query: Query[T], budget: Budget) -> Answer[T] | Declined:
        return last(query, budget.share(2 * _SHARE))

    exact_methods = dict.fromkeys([*first, *solver.exact_samplers()])
    methods = [*exact_methods, by_exact_marginals, by_approximation]
    query = Query(Task.MARGINAL_MAP, evidence, lambda s, e: s.marginal_map(positions, e), positions)
    with time_limited(engine.time_limit and 2 * seconds):
        answer, obstacle = solver.choose(query, methods)
    if answer.exact:
        return answer.value
    solver.admit(answer, obstacle)
    judge = _Judge(engine, positions, evidence, seconds)
    starts = [answer.value, judge.projected(answer.value, solver)]
    return judge.best_of([judge.climb(start) for start in dict.fromkeys(map(tuple, starts))])


class _Judge:
    """Compares and improves the states q of the variables at `positions`."""

    def __init__(
        self, engine: Engine, positions: Sequence[int], evidence: Evidence, seconds: float
    ) -> None:
        self._engine, self._positions, self._evidence = engine, list(positions), evidence
        self._seconds, self._exact = seconds, Rationed(engine, seconds / 2)

    def against_joint(self, found: Sequence[int], solver: Solver[Any, Any]) -> Sequence[int]:
        """Return `found`, unless the solver's most probable joint state has a better q."""
        return self.best_of([found, self.projected(found, solver)])

    def projected(self, found: Sequence[int], solver: Solver[Any, Any]) -> Sequence[int]:
        """Return the q of the most probable joint state, or `found` if that cannot be beaten."""
        if len(found) == 1 and self._exact_score(found) is None:
            return found  # the peak of an estimate, which no other estimate could overrule
        try:
            if isinstance(solver, AutoSolver):
                best = solver.explain(self._evidence, self._joint_budget(found, solver))
            else:
                best = solver.explain(self._evidence)
        except TooLargeError:  # a joint state needs the barren variables, which `found` did not
            return found
        return best.states[self._positions].tolist()

    def _joint_budget(self, found: Sequence[int], solver: AutoSolver[Any]) -> Budget:
        """Return a share, or the whole where the answer is promised to match that of `explain`."""
        time_limit = solver.engine.time_limit
        promised = time_limit is None and self._exact_score(found) is not None
        return Budget.of(time_limit).share(1 if promised else _SHARE)

    def best_of(self, candidates: Sequence[Sequence[int]]) -> Sequence[int]:
        """Return the first with the largest Z(q), which is estimated only if it must be."""
        distinct = list(dict.fromkeys(map(tuple, candidates)))
        if len(distinct) == 1:
            return distinct[0]
        judge = Rationed(self._engine, self._seconds / 2, approximate=True)
        return max(distinct, key=lambda states: judge.log_partition(self._given(states)))

    def climb(self, start: Sequence[int]) -> Sequence[int]:
        """Give random blocks of q their best states in turn, each as large as is cheap."""
        score = self._exact_score(start)
        if score is None or score == -math.inf:
            return start
        states, rng = np.array(start), np.random.default_rng(self._engine.seed)
        budget = Budget.of(getattr(self._engine, "time_limit", None))
        budget = Budget(work_within(self._seconds / 2), budget.share(_SHARE / 2).deadline)
        per_move = min(_SECONDS_PER_MOVE, self._seconds / 2)
        mover, size, n_idle = Rationed(self._engine, per_move), len(states), 0
        while n_idle < _PATIENCE and budget.left > 0:
            order, n_done = rng.permutation(len(states)), 0
            while n_done < len(order) and budget.left > 0:
                block = np.roll(order, -n_done)[:size]
                budget.spend(mover.work)
                try:
                    states[block] = self._move(mover, states, block)
                    n_done += size
                except TooLargeError:
                    if size == 1 and per_move >= self._seconds / 2:
                        return states.tolist()
                    if size == 1:
                        per_move = min(4 * per_move, self._seconds / 2)
                        mover = Rationed(self._engine, per_move)
                    size = max(2 * size // 3, 1)
            before, score = score, self._exact_score(states.tolist())
            if score is None:
                break
            n_idle = n_idle + 1 if closed(before, score) else 0
        return states.tolist()

    def _move(self, mover: Rationed, states: IntArray, block: IntArray) -> Sequence[int]:
        """Return the best states of a block of q, given the rest of it."""
        positions = np.array(self._positions)
        rest = np.delete(positions, block).tolist(), np.delete(states, block).tolist()
        return mover.marginal_map(positions[block].tolist(), self._evidence.observing(*rest))

    def _exact_score(self, states: Sequence[int]) -> float | None:
        try:
            return self._exact.log_partition(self._given(states))
        except TooLargeError:
            return None

    def _given(self, states: Sequence[int]) -> Evidence:
        return self._evidence.observing(self._positions, states)
