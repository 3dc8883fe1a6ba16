"""Moves that redraw all but a random cutset at once, which zeros seldom block."""

import math

import numpy as np

from pgm_ext._kernels.elimination import Eliminator
from pgm_ext._utils.numerics import draw_key, safe_log
from pgm_ext._utils.progress import track
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.inference.tables.budget import Budget, replanning_work
from pgm_ext.inference.tables.conditioning import unpadded
from pgm_ext.inference.tables.junction_tree import JunctionTree
from pgm_ext.inference.tables.sampled import SMALL_ERROR, Sampled, mean_error, variances_of
from pgm_ext.networks.evidence import FREE, Evidence
from pgm_ext.networks.graph import FactorGraph
from pgm_ext.networks.reduction import Reduction, find_possible_state

_SCATTERS = (0.0, 0.5, 1.0, 1.5)
_N_CHAINS, _FEWEST_ROUNDS, _ROUNDS_PER_CHECK = len(_SCATTERS), 10, 100
_USUAL_MOVES = 2000
_BURN_IN = 0.15
_CUT_WEIGHT = 1e-3  # of a move's estimate for a variable in its cutset, which is just its state
_PRIORITY_NOISE = 0.7
_RATE_STEP = 0.1
_PATIENCE = 20


class Mover:
    """Draws cutsets that leave junction trees small enough for the budget to pay for many.

    `ranks` is a good elimination order for the whole graph, if one is known.
    """

    def __init__(
        self,
        graph: FactorGraph,
        ranks: IntArray | None,
        budget: Budget,
        memory_limit: float,
        rng: np.random.Generator,
    ) -> None:
        self.graph, self.budget, self.rng, self._ranks = graph, budget, rng, ranks
        self._overhead = 2 * replanning_work(graph)
        self._work = min(max(budget.left / _USUAL_MOVES, self._overhead), memory_limit / 8)
        self._largest = self._work / graph.n_variables  # the limit on a clique
        self._cut_rates = np.zeros(graph.n_variables)
        self.n_moves = int(budget.left / (self._overhead + self._work))

    def free(self, states: IntArray) -> tuple[Reduction, JunctionTree, IntArray] | None:
        """Hold a new cutset at `states`; return what remains, its tree, and ranks, -1 if cut.

        Returns None if the graph is too dense.
        """
        graph, rng = self.graph, self.rng
        eliminator = Eliminator(graph, self._ranks, True, 1.0, draw_key(rng))
        priorities = rng.lognormal(0, _PRIORITY_NOISE, graph.n_variables)
        # Without relief the busiest variables would be in every cutset, and never move.
        ranks = eliminator.run_within(self._largest, priorities * (1 - self._cut_rates))
        if ranks is None:
            return None
        # Neither rates nor limit depend on the states, so every move keeps the posterior.
        self._cut_rates += _RATE_STEP * ((ranks < 0) - self._cut_rates)
        growth = min(math.sqrt(self._work / max(eliminator.work, 1)), 2)
        self._largest = min(self._largest * growth, self._work)
        given = Reduction(graph, Evidence(np.where(ranks < 0, states, FREE)))
        tree = JunctionTree(given.graph, memory_limit=math.inf, ranks=ranks[given.renamed >= 0])
        self.budget.spend(self._overhead + 3 * eliminator.n_steps + 1.5 * tree.work)
        return given, tree, ranks

    def climb(self, states: IntArray) -> IntArray:
        """Maximise over all but a cutset, again and again while that improves a possible state."""
        height, n_failures = self.graph.log_weight(states), 0
        while n_failures < _PATIENCE and self.budget.left > 0 and (move := self.free(states)):
            states = move[0].expand_states(move[1].decode())
            before, height = height, self.graph.log_weight(states)
            n_failures = 0 if height > before + 1e-9 else n_failures + 1
        return states


def sample_cutsets(mover: Mover, guess: FloatArray) -> Sampled | None:
    """Average the exact marginals given each cutset, in independent chains.

    They start near `guess`, an array of marginals, and ever more widely scattered. Returns None if
    the budget allows too few moves, or if no possible state turns up.
    """
    graph, budget, rng = mover.graph, mover.budget, mover.rng
    if mover.n_moves < _N_CHAINS * _FEWEST_ROUNDS:
        return None
    noises = np.array(_SCATTERS)[:, None] * rng.gumbel(size=(_N_CHAINS, graph.n_states))
    starts = [find_possible_state(graph, safe_log(guess + 1e-9) + noise) for noise in noises]
    found = [states for states in starts if states is not None]
    if not found:
        return None
    chains = [found[chain % len(found)] for chain in range(_N_CHAINS)]
    sums, weights = np.zeros((2, _N_CHAINS, graph.n_states))
    entries, n_kept, after_burn_in = (
        np.zeros(len(graph.log_values)),
        0,
        budget.left * (1 - _BURN_IN),
    )
    for _ in track(range(2 * mover.n_moves // _N_CHAINS), "Cutset Gibbs"):
        kept = budget.left <= after_burn_in
        for chain, states in enumerate(chains):
            if (move := mover.free(states)) is None:
                return None
            given, tree, ranks = move
            marginals, drawn = tree.marginals_and_sample(draw_key(rng))
            chains[chain] = given.expand_states(drawn)
            if kept:
                assert marginals.factors is not None
                weight = np.where(ranks < 0, _CUT_WEIGHT, 1).repeat(graph.cardinalities)
                sums[chain] += weight * unpadded(graph, given.expand_beliefs(marginals.variables))
                weights[chain] += weight
                entries += given.expand_factor_marginals(marginals.factors)
        n_kept += kept
        if n_kept and budget.left <= 0:
            break
        checks = kept and n_kept % _ROUNDS_PER_CHECK == 0
        if checks and mean_error(graph, variances_of(sums / weights)) < SMALL_ERROR:
            break
    if not n_kept:
        return None
    estimates, best = sums / weights, max(chains, key=graph.log_weight)
    entries /= n_kept * _N_CHAINS
    return Sampled(estimates.mean(axis=0), variances_of(estimates), entries, None, best)
