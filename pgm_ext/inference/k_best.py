"""The k most probable states: exactly where that fits, and else from around the best one found."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from pgm_ext._utils.convergence import warn
from pgm_ext._utils.progress import track
from pgm_ext._utils.types import IntArray
from pgm_ext.errors import ApproximationWarning, TooLargeError
from pgm_ext.inference.budget import Budget
from pgm_ext.inference.engines.base import Engine
from pgm_ext.inference.engines.exact import ExactInference
from pgm_ext.inference.explanation import Decoding, gap_of, in_order
from pgm_ext.inference.rationed import Rationed
from pgm_ext.inference.tables.auto.policy import AutoTables
from pgm_ext.inference.tables.splitting import rank_by_splitting
from pgm_ext.networks.evidence import FREE, Evidence
from pgm_ext.networks.forest_positions import PositionedForest

_SECONDS_PER_MOVE = 0.02
_SHRINKAGE = 0.8  # of a neighbourhood that does not fit
_SHARE = 0.2  # of the budget, for the search
_PATIENCE = 3  # rounds that change nothing


def k_best(engine: Engine, k: int, evidence: Evidence) -> list[Decoding]:
    """Return up to `k` distinct possible states, best first, with a warning unless exact."""
    solver = engine.solver
    if k == 1:
        return [solver.conclude(evidence)]
    if isinstance(engine, ExactInference):
        return solver.rank(k, evidence)
    with suppress(TooLargeError):
        return solver.rank(k, evidence)
    budget = Budget.of(getattr(engine, "time_limit", None))
    first = solver.explain(evidence)
    network = engine.network
    proposer = (
        replace(engine, model=network.forest) if isinstance(network, PositionedForest) else engine
    )
    ranker = Rationed(proposer, _SECONDS_PER_MOVE)
    if proposer is engine:
        with suppress(TooLargeError):
            return ranker.rank(k, evidence)

    best, rng = [first], np.random.default_rng(engine.seed)
    budget = Budget(_SHARE * budget.work, budget.deadline)
    if isinstance(solver, AutoTables) and np.isneginf(solver.network.log_values).any():
        # Zeros can freeze every neighbourhood.
        listed, proved = rank_by_splitting(solver, k, first, evidence, budget.share(0.5))
        best = in_order(listed, k, first.upper_bound)
        if proved:
            return best
    search, n_idle = _Neighbourhoods(ranker, k, evidence), 0
    while n_idle < _PATIENCE and best[0].log_weight > -math.inf:
        before = [found.log_weight for found in best]
        for near in search.around(best[0].states, rng, budget):
            if proposer is not engine:  # the proposals lack the density of the positions
                near = [Decoding(x, solver.weigh(x, evidence)) for x, _, _ in near]
            distinct = {found.states.tobytes(): found for found in (*near, *best)}
            best = in_order(distinct.values(), k, first.upper_bound)
        n_idle = n_idle + 1 if before == [found.log_weight for found in best] else 0
        if budget.left <= 0:
            break
    if len(best) < k or not best[-1].optimal:
        warn(
            f"This is an approximation by {solver.method}: the states are too many to rank "
            f"exactly, so this list of {len(best):,} comes from around the best found, and others "
            f"may belong in it. The log weight of the last {gap_of(best[-1])}.",
            ApproximationWarning,
        )
    return best


class _Neighbourhoods:
    """Random sets of variables, as large as can be ranked exactly with the others held fixed."""

    def __init__(self, ranker: Rationed, k: int, evidence: Evidence) -> None:
        self._ranker, self._k, self._evidence = ranker, k, evidence
        n_own = len(ranker.domain) - ranker.domain.n_counters  # counters follow from the others
        [self._free] = np.nonzero(evidence.states[:n_own] == FREE)
        self._size = len(self._free)

    def around(
        self, centre: IntArray, rng: np.random.Generator, budget: Budget
    ) -> Iterator[list[Decoding]]:
        """Yield the best states in neighbourhoods that together hold every free variable."""
        order, n_covered = rng.permutation(self._free), 0
        for _ in track(range(2 * len(order) + 1), "Neighbourhoods"):
            if n_covered >= len(order) or not self._size or (n_covered and budget.left <= 0):
                return
            held = np.roll(order, -n_covered)[self._size :].tolist()
            given = self._evidence.observing(held, centre[held].tolist())
            budget.spend(self._ranker.work)
            try:
                near = self._ranker.rank(self._k, given)
            except TooLargeError:
                self._size = int(_SHRINKAGE * self._size)
            else:
                n_covered += self._size
                yield near
