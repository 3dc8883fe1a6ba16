"""The turns of the methods, each longer than the last, until the gap closes or the budget ends."""

import itertools

import numpy as np

from pgm_ext._utils.progress import track
from pgm_ext._utils.types import Seed
from pgm_ext.inference.budget import Budget, replanning_work
from pgm_ext.inference.explanation import Decoding
from pgm_ext.inference.tables.junction_tree import TreeCache
from pgm_ext.inference.tables.optimum.ascent import ascend
from pgm_ext.inference.tables.optimum.bounds import Bounds
from pgm_ext.inference.tables.optimum.branching import close
from pgm_ext.inference.tables.optimum.cores import CoreSearch
from pgm_ext.inference.tables.optimum.local_search import CutsetSearch, anneal, propagate
from pgm_ext.networks.reduction import Reduction

_FIRST_TURN = 10  # times the cost of planning a tree
_LAST_CALL = 10  # with fewer turns' worth of budget, a tree may have it all: later it could not
_GROWTH = 3
_PROPAGATION_SHARE = 0.1  # of the budget
_WORTH_RESTARTING = 0.5  # of the gap
# Each method's part of what is left of the turn. The cutsets take the rest.
_CORE_SHARE, _BRANCHING_SHARE, _ANNEALING_SHARE = 0.3, 0.4, 0.6


def maximise(reduction: Reduction, trees: TreeCache, budget: Budget, seed: Seed) -> Decoding:
    """Return the most probable state that a budget finds, with the lowest bound that it proves.

    The memory limit is that of the `trees`.
    """
    graph = reduction.graph
    tree = trees.plan(graph, quick=True)
    if tree.fits and tree.work <= _FIRST_TURN * replanning_work(graph):
        states = tree.decode(graph.log_values)
        log_weight = reduction.log_constant + graph.log_weight(states)
        return Decoding(reduction.expand_states(states), log_weight, log_weight)
    bounds = Bounds(reduction)
    _take_turns(bounds, budget, tree.memory_limit, np.random.default_rng(seed))
    return bounds.result()


def _take_turns(
    bounds: Bounds, budget: Budget, memory_limit: float, rng: np.random.Generator
) -> None:
    cores, cutsets = CoreSearch(bounds, memory_limit), CutsetSearch(bounds, memory_limit, rng)
    work, propagated = _FIRST_TURN * replanning_work(bounds.graph), False
    for _ in track(itertools.count(), "Most probable state"):
        ascend(bounds, budget.part(min(work, budget.left / 2)))
        # A turn takes all that remains if the next would have less.
        turn, gap = budget.part(work if 2 * work < budget.left else budget.left), bounds.gap
        cores.run(turn.share(_CORE_SHARE))
        if bounds.gap >= _WORTH_RESTARTING * gap:  # otherwise there is more to prune first
            tree_work = budget.left if budget.left < _LAST_CALL * work else 2 * work
            close(bounds, memory_limit, tree_work, turn.share(_BRANCHING_SHARE))
            if not propagated:
                propagate(bounds, budget.share(_PROPAGATION_SHARE))
            anneal(bounds, turn.share(_ANNEALING_SHARE), rng)
            cutsets.run(turn)
            work, propagated = work * _GROWTH, True
        if bounds.settled or budget.left <= 0:
            return
