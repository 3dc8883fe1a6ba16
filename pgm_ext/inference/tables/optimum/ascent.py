"""Sequential dual ascent (SRMP), with rounding and with pruning by reduced cost."""

import math

import numpy as np

from pgm_ext._kernels.tables_dual import Dual
from pgm_ext.inference.budget import Budget, dual_sweep_work, replanning_work
from pgm_ext.inference.tables.optimum.bounds import Bounds

_FIRST_RUN, _LONGEST_RUN = 4, 32  # sweeps between checks
_CHECK_SWEEPS = 3  # the cost of a check
_LEAST_GAIN, _PATIENCE = 0.01, 2  # of the gap, in one of so many runs
_WORTH_PRUNING = 0.25  # of the states; it loses the momentum
_MOST_STEEPNESS = 1e4  # of an entry, over the log weight sought


def ascend(bounds: Bounds, budget: Budget, most_sweeps: float = math.inf) -> None:
    """Sweep while that narrows the gap, and then prune the remainder.

    However small the budget, there is a finite bound.
    """
    if not _is_precise(bounds):
        most_sweeps = 0
    dual, lowest, length, n_idle = Dual(bounds.remainder), math.inf, _FIRST_RUN, 0
    while not bounds.settled:
        graph, per_sweep = bounds.remainder, dual_sweep_work(bounds.remainder)
        n_sweeps = int(min(length, most_sweeps, 1 + budget.left / per_sweep))
        dual.sweep(n_sweeps)
        bounds.offer_remaining(dual.round())
        bound, tables, reduced_costs = dual.reparametrise()
        bounds.cap(bound)
        budget.spend((n_sweeps + _CHECK_SWEEPS) * per_sweep)
        if bounds.settled:
            return
        allowance, level = bounds.allowance(bound), bounds.offset + bound
        # Until there is a possible state, the size of the bound stands in for the gap.
        gap = allowance if allowance < math.inf else 1 + abs(level)
        n_idle = n_idle + 1 if lowest - level < _LEAST_GAIN * gap else 0
        if level > lowest:  # the momentum has overshot (O'Donoghue and Candès, 2015)
            dual.streak = 0
        lowest, length = min(lowest, level), min(2 * length, _LONGEST_RUN)
        most_sweeps -= n_sweeps
        done = n_idle >= _PATIENCE or budget.left <= 0 or most_sweeps <= 0
        if done or (reduced_costs >= allowance).mean() > _WORTH_PRUNING:
            bounds.prune(bound, tables, reduced_costs)
            budget.spend(replanning_work(graph))
            if done:
                return
            dual = Dual(bounds.remainder)


def _is_precise(bounds: Bounds) -> bool:
    """Say whether messages would keep the digits of a proof. If not, pruning has to come first."""
    logs, scale = bounds.remainder.log_values, max(1, bounds.lower, -bounds.upper)
    return bool(np.abs(logs).max(initial=0, where=logs > -np.inf) <= _MOST_STEEPNESS * scale)
