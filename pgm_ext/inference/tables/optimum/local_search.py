"""Local search for the lower bound: max-product, large neighbourhoods, and simulated annealing."""

import math

import numpy as np

from pgm_ext._kernels.tables_elimination import Eliminator
from pgm_ext._kernels.tables_tempering import N_RUNGS, Replicas
from pgm_ext._utils.numerics import draw_key
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.errors import ImpossibleEvidenceError
from pgm_ext.inference.budget import Budget, propagation_work, replanning_work
from pgm_ext.inference.tables.junction_tree import JunctionTree
from pgm_ext.inference.tables.optimum.bounds import Bounds
from pgm_ext.inference.tables.propagation import max_product
from pgm_ext.inference.tables.replicas import softened, sweep_work
from pgm_ext.networks.evidence import FREE, Evidence
from pgm_ext.networks.graph import FactorGraph
from pgm_ext.networks.reduction import Reduction

_FEWEST_MOVES = 20  # in one turn, unless it is too short for them
_PRIORITY_NOISE, _RATE_STEP = 0.7, 0.1
_FEWEST_SWEEPS, _MOST_STEPS = 10, 200  # of annealing: in all, and its temperatures
_HOTTEST, _COLDEST = 0.5, 0.1  # times the median cost of one change, and times a low one
_LOW_QUANTILE = 0.1
_MOST_PROPAGATION_SWEEPS, _TOL = 60, 1e-6


def propagate(bounds: Bounds, budget: Budget) -> None:
    """Offer the state of max-product if there are zeros, among which the other moves get stuck."""
    if bounds.settled or not bounds.graph.has_zeros.any():
        return
    per_sweep = propagation_work(bounds.graph)
    n_sweeps = min(1 + int(budget.left / per_sweep), _MOST_PROPAGATION_SWEEPS)
    try:
        states, outcome = max_product(bounds.reduction, n_sweeps, _TOL)
    except ImpossibleEvidenceError:
        raise
    except ValueError:  # its search found no possible state, which branching still may
        return
    budget.spend(outcome.n_iter * per_sweep)
    bounds.offer(states)


class CutsetSearch:
    """Each move maximises exactly over all the variables but a random cutset."""

    def __init__(self, bounds: Bounds, memory_limit: float, rng: np.random.Generator) -> None:
        self._bounds, self._memory_limit, self._rng = bounds, memory_limit, rng
        self._cut_rates = np.zeros(bounds.graph.n_variables)

    def run(self, budget: Budget) -> None:
        """Improve the best state, if that is possible, until the budget is spent."""
        bounds, graph, rng = self._bounds, self._bounds.graph, self._rng
        overhead = 2 * replanning_work(graph)
        work = min(max(budget.left / _FEWEST_MOVES, overhead), self._memory_limit / 8)  # of a tree
        largest = work / graph.n_variables
        while budget.left > 0 and bounds.lower > -math.inf and not bounds.settled:
            # Without the rates, the busiest variables would be in every cutset and never move.
            noise = rng.lognormal(0, _PRIORITY_NOISE, graph.n_variables)
            eliminator = Eliminator(graph, None, True, 1.0, draw_key(rng))
            ranks = eliminator.run_within(largest, noise * (1 - self._cut_rates))
            if ranks is None:
                return
            self._cut_rates += _RATE_STEP * ((ranks < 0) - self._cut_rates)
            largest = min(largest * math.sqrt(work / max(eliminator.work, work / 4)), work)
            given = Reduction(graph, Evidence(np.where(ranks < 0, bounds.states, FREE)))
            tree = JunctionTree(given.graph, memory_limit=math.inf, ranks=ranks[given.renamed >= 0])
            budget.spend(overhead + 3 * eliminator.n_steps + tree.work)
            bounds.offer(given.expand_states(tree.decode()))


def anneal(bounds: Bounds, budget: Budget, rng: np.random.Generator) -> None:
    """Cool many chains from random states, as slowly as the budget allows, and offer them all."""
    graph, per_sweep = bounds.graph, sweep_work(bounds.graph)
    if bounds.settled or budget.left < _FEWEST_SWEEPS * per_sweep:
        return
    soft = softened(graph)
    costs = _costs_of_changes(graph, bounds.states)
    costs = costs[(costs > bounds.tie) & (costs < math.inf)]
    low, median = np.quantile(costs, [_LOW_QUANTILE, 0.5]) if len(costs) else (1, 1)
    hottest, coldest = _HOTTEST * median, _COLDEST * low
    replicas, work = Replicas(soft, draw_key(rng)), budget.left
    n_sweeps = math.ceil(work / per_sweep / _MOST_STEPS)
    while (left := budget.left) > 0:
        temperature = coldest * (hottest / coldest) ** (left / work)
        replicas.run(np.full(N_RUNGS, 1 / temperature), n_sweeps)
        budget.spend(n_sweeps * per_sweep)
    for states in (replicas.best, *replicas.all_states.T):
        bounds.offer(states.astype(np.intp))


def _costs_of_changes(graph: FactorGraph, states: IntArray) -> FloatArray:
    """Return by how much each state of each variable, taken alone, would change the log weight."""
    steps = graph.strides * states[graph.scopes]
    entries = graph.table_offsets[:-1] + np.add.reduceat(steps, graph.scope_offsets[:-1])
    edges = np.arange(len(steps)).repeat(np.diff(graph.message_offsets))
    others = np.arange(len(edges)) - graph.message_offsets[edges]
    present = entries[graph.edge_factors[edges]]
    changed = present - steps[edges] + others * graph.strides[edges]
    with np.errstate(invalid="ignore"):  # NaN, where the state meets a zero before and after
        changes = graph.log_values[changed] - graph.log_values[present]
    return np.fabs(np.bincount(graph.message_states, changes))
