"""Exact search among the states of low reduced cost, where the best one usually lies.

Balas and Zemel (1980) call such a part of a problem its core.
"""

import numpy as np

from pgm_ext._kernels.tables_dual import Dual
from pgm_ext.inference.budget import Budget, replanning_work
from pgm_ext.inference.tables.optimum.bounds import Bounds
from pgm_ext.inference.tables.optimum.branching import close


class CoreSearch:
    """Each core takes in twice the reduced costs of the last, or half if that was too hard.

    Solving one gives a good state, and shows that no better one is so near the dual's bound.
    """

    def __init__(self, bounds: Bounds, memory_limit: float) -> None:
        self._bounds, self._memory_limit = bounds, memory_limit
        self._depth: float | None = None

    def run(self, budget: Budget) -> None:
        """Solve cores until the budget is spent, or they come near to the whole remainder."""
        bounds, graph = self._bounds, self._bounds.remainder
        if bounds.settled:
            return
        bound, _, costs = Dual(graph).reparametrise()
        if self._depth is None:
            rivals = np.sort(costs)[graph.n_variables :]
            self._depth = min(float(np.median(rivals)), bounds.allowance(bound) / 4) + bounds.tie
        while not bounds.settled and self._depth < min(bounds.allowance(bound), costs.max()):
            with bounds.core(bound, costs, self._depth) as core:
                budget.spend(replanning_work(graph))
                close(core, self._memory_limit, budget)
            self._depth *= 2 if core.settled else 0.5
            if budget.left <= 0 or not core.settled:
                return
