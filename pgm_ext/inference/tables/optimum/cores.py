"""Exact search among the states of low reduced cost, where the best one usually lies.

Balas and Zemel (1980) call such a part of a problem its core. Solving it gives a good state, and
shows that any better one lies further below the dual's bound.

The variables to which a core leaves a choice are those that the dual has not decided. The
reparametrised tables θ' peak at zero, so the factors F among those variables give another bound,

    max log w ≤ bound + max Σ_{f ∈ F} θ'_f,

which is tight once F holds every conflict, however many small ones the gap adds up (Haller, Swoboda
and Savchynskyy, "Exact MAP-inference by confining combinatorial search with LP relaxation", 2018).
"""

import math

import numpy as np

from pgm_ext._kernels.tables_dual import Dual
from pgm_ext._utils.types import BoolArray, FloatArray
from pgm_ext.errors import ImpossibleEvidenceError
from pgm_ext.inference.budget import Budget, replanning_work
from pgm_ext.inference.tables.junction_tree import JunctionTree
from pgm_ext.inference.tables.optimum.bounds import Bounds
from pgm_ext.inference.tables.optimum.branching import close

_DEEPER, _SHALLOWER = 2, 0.6
_TREE_EXCESS = 2  # of a tree's work over the budget, as it is sure to finish


class CoreSearch:
    """Each core admits higher reduced costs than the last, or lower ones if that was too hard."""

    def __init__(self, bounds: Bounds, memory_limit: float) -> None:
        self._bounds, self._memory_limit = bounds, memory_limit
        self._depth: float | None = None

    def run(self, budget: Budget) -> None:
        """Solve cores until the budget is spent, or the next would be the whole remainder."""
        bounds, graph = self._bounds, self._bounds.remainder
        if bounds.settled:
            return
        bound, tables, costs = Dual(graph).reparametrise()
        if self._depth is None:
            rivals = np.sort(costs)[graph.n_variables :]
            self._depth = min(float(np.median(rivals)), bounds.allowance(bound) / 4) + bounds.tie
        while not bounds.settled and self._depth < min(bounds.allowance(bound), costs.max()):
            depth, tree_work = float(costs[costs >= self._depth].min()), _TREE_EXCESS * budget.left
            with bounds.core(bound, costs, depth) as core:
                budget.spend(replanning_work(graph))
                close(core, self._memory_limit, tree_work, budget)
            if core.settled and not bounds.settled:
                undecided = np.add.reduceat(costs < depth, graph.state_offsets[:-1]) > 1
                bounds.cap(bound + self._peak(tables, undecided, tree_work, budget))
            self._depth = depth * (_DEEPER if core.settled else _SHALLOWER)
            if budget.left <= 0 or not core.settled:
                return

    def _peak(self, tables: FloatArray, among: BoolArray, most: float, budget: Budget) -> float:
        """Return the largest sum of the tables `among` some variables; inf if it takes too long."""
        graph, planning = self._bounds.remainder, replanning_work(self._bounds.remainder)
        inner = np.logical_and.reduceat(among[graph.scopes], graph.scope_offsets[:-1])
        graph = graph.with_values(tables).select(inner)
        limit, most = self._memory_limit, max(most, planning)
        tree = JunctionTree(graph, memory_limit=limit, most_work=most, quick=True)
        budget.spend(planning + tree.fits * tree.work)
        try:
            return graph.log_weight(tree.decode()) if tree.fits else math.inf
        except ImpossibleEvidenceError:
            return -math.inf
