"""Exact methods for the remainder: a junction tree, or branch and bound under mini-buckets."""

import math
from contextlib import suppress

import numpy as np

from pgm_ext._kernels.tables_buckets import MEMO_BYTES, MiniBuckets
from pgm_ext._kernels.tables_elimination import Eliminator
from pgm_ext._utils.types import IntArray
from pgm_ext.errors import ImpossibleEvidenceError
from pgm_ext.inference.budget import TABLE_BYTES, Budget, replanning_work
from pgm_ext.inference.tables.junction_tree import JunctionTree
from pgm_ext.inference.tables.optimum.bounds import Bounds
from pgm_ext.networks.graph import FactorGraph

_ELIMINATION_SHARE, _MEMO_SHARE = 0.5, 0.25  # of the work, and of the memory
_WORK_PER_MEMO = 200
_N_DEEPENINGS = 6
_MOST_PLANS, _PLAN_WORK = 4, 50  # of mini-buckets, and the cost of one for each edge


def close(bounds: Bounds, memory_limit: float, tree_work: float, budget: Budget) -> None:
    """Solve the remainder by a junction tree of up to `tree_work`, or else search on a budget."""
    if bounds.settled:
        return
    graph, planning = bounds.remainder, replanning_work(bounds.remainder)
    tree = JunctionTree(graph, memory_limit=memory_limit, most_work=max(tree_work, planning))
    budget.spend(planning)
    if tree.fits:
        with suppress(ImpossibleEvidenceError):
            bounds.offer_remaining(tree.decode())
        bounds.cap(-math.inf)
        budget.spend(tree.work)
    elif budget.left > _MOST_PLANS * _PLAN_WORK * len(graph.scopes):
        _branch(bounds, memory_limit, budget)


def _branch(bounds: Bounds, memory_limit: float, budget: Budget) -> None:
    """Search ever further below the bound, which lowers that even if the search cannot finish."""
    graph, work = bounds.remainder, budget.left
    memory = max(memory_limit, TABLE_BYTES * len(graph.log_values))
    order = _order(graph, work / graph.n_variables)
    buckets = _plan(graph, order, budget, (1 - _MEMO_SHARE) * memory / 8)
    if buckets is None:
        return
    bound = buckets.send(1 + int(min(work / _WORK_PER_MEMO, _MEMO_SHARE * memory / MEMO_BYTES)))
    bounds.cap(bound)
    bounds.offer_remaining(buckets.trace_back(math.inf, 0))
    budget.spend(buckets.work)
    loss, tie = 0.0, bounds.tie / graph.n_variables
    for n_left in range(_N_DEEPENINGS, 0, -1):
        if bounds.settled:
            return
        before, limit = buckets.searched, loss + (bounds.allowance(bound) - loss) / n_left
        loss = buckets.search(limit, tie, budget.left)
        if loss < limit:
            bounds.offer_remaining(buckets.trace_back(loss + bounds.tie, work))
        budget.spend(buckets.searched - before)
        if math.isnan(loss):
            return
        bounds.cap(bound - loss)


def _order(graph: FactorGraph, largest: float) -> IntArray:
    """Return min-fill's order, but with a cutset last that keeps its cliques to `largest` entries.

    The busiest variable of that is on top. Orders with a smaller junction tree give looser bounds.
    """
    degrees = np.diff(graph.incident_offsets)
    ranks = Eliminator(graph, None, True, 0, 0).run_within(largest, np.ones(len(degrees)))
    late = graph.n_variables + degrees
    return np.argsort(late if ranks is None else np.where(ranks < 0, late, ranks), kind="stable")


def _plan(
    graph: FactorGraph, order: IntArray, budget: Budget, most_entries: float
) -> MiniBuckets | None:
    """Return about the largest mini-buckets within the limits, or None if there are none."""
    work = _ELIMINATION_SHARE * budget.left
    largest, found = min(work, most_entries) / graph.n_variables / 4, None
    for _ in range(_MOST_PLANS):
        buckets = MiniBuckets(graph, order, largest)
        budget.spend(_PLAN_WORK * len(graph.scopes))
        excess = max(buckets.work / max(work, 1), buckets.n_entries / most_entries)
        if excess <= 1:
            found = buckets
            if excess > 0.4:
                break
        elif found is not None:
            break
        largest *= 0.8 / excess if excess <= 1 else min(0.8 / excess, 0.3)
    return found
