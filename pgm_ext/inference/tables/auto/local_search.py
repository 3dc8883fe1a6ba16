"""Large-neighbourhood local search: each move maximises over all but a random cutset."""

import math

import numpy as np

from pgm_ext._kernels.tables_elimination import Eliminator
from pgm_ext._utils.numerics import draw_key
from pgm_ext._utils.types import IntArray
from pgm_ext.inference.budget import Budget, replanning_work
from pgm_ext.inference.tables.junction_tree import JunctionTree
from pgm_ext.networks.evidence import FREE, Evidence
from pgm_ext.networks.graph import FactorGraph
from pgm_ext.networks.reduction import Reduction

_USUAL_MOVES, _PATIENCE = 200, 20
_PRIORITY_NOISE, _RATE_STEP = 0.7, 0.1


def search_cutsets(
    graph: FactorGraph,
    states: IntArray,
    budget: Budget,
    memory_limit: float,
    rng: np.random.Generator,
) -> IntArray:
    """Improve a possible state, until several cutsets in a row fail to or the budget is spent."""
    overhead = 2 * replanning_work(graph)
    work = min(max(budget.left / _USUAL_MOVES, overhead), memory_limit / 8)  # of one tree
    largest, cut_rates = work / graph.n_variables, np.zeros(graph.n_variables)
    value, n_failures = graph.log_weight(states), 0
    while n_failures < _PATIENCE and budget.left > 0:
        # Without the rates, the busiest variables would be in every cutset and never move.
        priorities = rng.lognormal(0, _PRIORITY_NOISE, graph.n_variables) * (1 - cut_rates)
        eliminator = Eliminator(graph, None, True, 1.0, draw_key(rng))
        ranks = eliminator.run_within(largest, priorities)
        if ranks is None:
            break
        cut_rates += _RATE_STEP * ((ranks < 0) - cut_rates)
        largest = min(largest * math.sqrt(work / max(eliminator.work, work / 4)), work)
        given = Reduction(graph, Evidence(np.where(ranks < 0, states, FREE)))
        tree = JunctionTree(given.graph, memory_limit=math.inf, ranks=ranks[given.renamed >= 0])
        budget.spend(overhead + 3 * eliminator.n_steps + tree.work)
        states = given.expand_states(tree.decode())
        before, value = value, graph.log_weight(states)
        n_failures = 0 if value > before + 1e-9 else n_failures + 1
    return states
