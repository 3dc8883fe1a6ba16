"""The best approximation that a budget allows, for a part that cannot be solved exactly."""

import math
from typing import NamedTuple

import numpy as np

from pgm_ext._kernels import tables_structure
from pgm_ext._utils.numerics import draw_key
from pgm_ext._utils.progress import track
from pgm_ext._utils.types import BoolArray, FloatArray, IntArray
from pgm_ext.errors import TooLargeError
from pgm_ext.inference.regions.recipes import choose_regions
from pgm_ext.inference.regions.runs import RegionMessages
from pgm_ext.inference.sweeps import Run
from pgm_ext.inference.tables.block_sampling import sample_blocks
from pgm_ext.inference.tables.budget import Budget
from pgm_ext.inference.tables.climbing import climb_cutsets
from pgm_ext.inference.tables.junction_tree import JunctionTree
from pgm_ext.inference.tables.propagation import Messages, max_product
from pgm_ext.inference.tables.sampled import SMALL_ERROR, Sampled, mean_error
from pgm_ext.inference.tables.tempering import sweep_work, temper
from pgm_ext.networks.graph import FactorGraph
from pgm_ext.networks.reduction import Reduction

PROPAGATION = "LoopyBeliefPropagation"

_TOL, _ROUGH_TOL = 1e-6, 1e-3
_FEWEST_SWEEPS, _MOST_SWEEPS, _MOST_REGION_SWEEPS = 5, 300, 100
_WORK_PER_ENTRY = 10  # in a sweep of belief propagation
_WORK_PER_SET, _USUAL_REGION_ENTRIES = 1500, 2**23  # in building a join graph, and its size
_N_PATCHES, _PATCH_WORK = 4, 2**20
_PATCH_SIZES = (128, 64, 32, 24, 18, 12, 8, 6, 4, 3, 2, 1)
_ONE_SWEEP_ERROR = 0.2  # about a sampler's mean error, times the root of its sweeps
_MANY_ZEROS = 0.05
_LARGE_ERROR = 0.02


class Answer(NamedTuple):
    """Marginals and log Z of the graph that a part was reduced from.

    Attributes
    ----------
    beliefs, statistics
        The (n, K) marginals of the variables, and those of the factors if they were asked for.
    """

    method: str
    log_partition: float
    beliefs: FloatArray
    statistics: FloatArray | None
    converged: bool = True
    n_iter: int = 1


class Approximation:
    """Belief propagation if it passes its checks, and else the best of several methods."""

    def __init__(self, part: Reduction, budget: Budget, memory_limit: float, key: int) -> None:
        self.part, self.graph = part, part.graph
        self.budget, self.memory_limit = budget, memory_limit
        self.rng = np.random.default_rng(key)
        self._sweep_work = _WORK_PER_ENTRY * len(self.graph.log_values) + 10_000
        self._many_zeros = np.isinf(self.graph.log_values).mean() > _MANY_ZEROS

    def answer(self, factors: bool) -> Answer:
        """Return the marginals with the lowest estimated error."""
        run, converged, n_iter, trusted = self._propagate()
        best = _answer_of(run, PROPAGATION, factors, converged, n_iter)
        if trusted:
            return best
        finer = self._join_graph(factors)
        if finer is not None and finer.converged >= best.converged:
            best = finer
        guess = self.part.restrict_beliefs(best.beliefs)
        method, sampled = self._sample(self.budget, guess, factors)
        if sampled is None and not best.converged and best.method == PROPAGATION:
            converged, n_more = _settle(run, self.budget, self._sweep_work, _MOST_SWEEPS)
            return _answer_of(run, PROPAGATION, factors, converged, n_iter + n_more)
        if sampled is None or self._is_nearer(best, sampled):
            return best
        part, own = self.part, sampled.log_partition
        return Answer(
            method,
            best.log_partition if own is None else part.log_constant + own,
            part.expand_beliefs(sampled.beliefs),
            part.expand_factor_marginals(sampled.entries) if factors else None,
            mean_error(self.graph, sampled.variances) < _LARGE_ERROR,
        )

    def decode(self) -> tuple[str, IntArray]:
        """Return the method and the best state found: by max-product, or from it or a sample."""
        n_sweeps = int(self.budget.left / 4 / self._sweep_work)
        n_sweeps = min(max(n_sweeps, _FEWEST_SWEEPS), _MOST_SWEEPS)
        states, outcome = max_product(self.part, n_sweeps, _TOL)
        self.budget.spend(outcome.n_iter * self._sweep_work)
        run, _, _, trusted = self._propagate()
        if outcome.converged and trusted:
            return PROPAGATION, states
        starts = {PROPAGATION: states}
        method, sampled = self._sample(self.budget.share(0.3), run.probabilities, False)
        if sampled is not None and self.graph.log_weight(sampled.best) > -math.inf:
            starts[method] = sampled.best
        ends = [(name, self._climb(start)) for name, start in starts.items()]
        return max(ends, key=lambda end: self.graph.log_weight(end[1]))

    def _propagate(self) -> tuple[Messages, bool, int, bool]:
        """Run belief propagation; say if it converged, in how many sweeps, and if it will do."""
        run = Messages(self.part, None)
        converged, n_iter = _settle(run, self.budget.share(0.3), self._sweep_work, _MOST_SWEEPS)
        n_samples = self.budget.left / sweep_work(self.graph) + 1
        allowed = max(_ONE_SWEEP_ERROR / math.sqrt(n_samples), SMALL_ERROR)
        trusted = converged and self._patch_gap(run) < allowed and self._mode_gap(run) < allowed
        return run, converged, n_iter, trusted

    def _patch_gap(self, run: Messages) -> float:
        """Return the mean distance from the exact marginals of patches, given their messages."""
        graph, gaps = self.graph, []
        incoming = graph.edge_factors.repeat(graph.cardinalities[graph.scopes])
        for _ in range(_N_PATCHES):
            origins = np.roll(np.arange(graph.n_variables), self.rng.integers(graph.n_variables))
            places = np.argsort(tables_structure.breadth_first(graph, origins)[0])
            for size in _PATCH_SIZES:
                inside, patch = restricted(graph, places < size)
                if (tree := JunctionTree(patch, quick=True)).work <= _PATCH_WORK:
                    break
            held = (places < size).repeat(graph.cardinalities)
            outside = np.where(inside[incoming], 0, run.messages)
            logs = patch.log_values.copy()
            logs[: patch.n_states] += np.bincount(graph.message_states, outside)[held]
            gap = abs(tree.marginals(logs).variables - run.probabilities[held]).sum() / 2
            gaps.append(gap / patch.n_variables)
        return float(np.mean(gaps))

    def _mode_gap(self, run: Messages) -> float:
        """Return the mean distance from where the opposite messages lead."""
        graph = self.graph
        peaks = np.maximum.reduceat(run.messages, graph.message_offsets[:-1])
        opposite = np.minimum(peaks.repeat(np.diff(graph.message_offsets)) - run.messages, 10)
        rival = Messages(self.part, None, start=opposite)
        _settle(rival, self.budget.share(0.3), self._sweep_work, _MOST_SWEEPS, _ROUGH_TOL)
        return float(abs(rival.probabilities - run.probabilities).sum() / 2 / graph.n_variables)

    def _join_graph(self, factors: bool) -> Answer | None:
        """Pass messages between bounded clusters, if the limits leave room for that."""
        budget, building = self.budget.share(0.25), _WORK_PER_SET * len(self.graph.scopes)
        if building + _FEWEST_SWEEPS * _USUAL_REGION_ENTRIES > budget.left:
            return None
        budget.spend(building)
        try:
            regions = choose_regions(self.graph, "join_graph")
            if 8 * regions.n_entries > self.memory_limit:
                return None
            run = RegionMessages(self.part, regions, None)
        except TooLargeError:
            return None
        per_sweep = regions.n_entries + self._sweep_work
        outcome = _settle(run, budget, per_sweep, _MOST_REGION_SWEEPS, 1e-4)
        return _answer_of(run, "GeneralizedBeliefPropagation", factors, *outcome)

    def _sample(
        self, budget: Budget, guess: FloatArray, factors: bool
    ) -> tuple[str, Sampled | None]:
        """Run the sampler that suits the graph: single variables can hardly move among zeros."""
        if not self._many_zeros:
            sampled = temper(self.graph, budget, draw_key(self.rng))
            if sampled is not None or not self.graph.has_zeros.any():
                return "ParallelTempering", sampled
        return "Gibbs", sample_blocks(self.graph, guess, budget, self.rng, factors)

    def _climb(self, states: IntArray) -> IntArray:
        budget = self.budget.share(0.5)
        return climb_cutsets(self.graph, states, budget, self.memory_limit, self.rng)

    def _is_nearer(self, answer: Answer, sampled: Sampled) -> bool:
        """Whether an answer seems nearer the truth than the sampler's.

        Their squared distance is on average the sum of their squared errors.
        """
        gaps = self.part.restrict_beliefs(answer.beliefs) - sampled.beliefs
        return bool(gaps @ gaps < 2 * sampled.variances.sum())


def _settle(
    run: Run, budget: Budget, sweep_work: float, most_sweeps: int, tol: float = _TOL
) -> tuple[bool, int]:
    """Sweep until nothing moves or the budget is spent; say if it converged, and the sweeps."""
    for n_iter in track(range(1, most_sweeps + 1), "Message passing"):
        budget.spend(sweep_work)
        if run.sweep(1.0) < tol:
            return True, n_iter
        if budget.left <= 0 and n_iter >= _FEWEST_SWEEPS:
            break
    return False, n_iter


def _answer_of(run: Run, method: str, factors: bool, converged: bool, n_iter: int) -> Answer:
    statistics = run.statistics() if factors else None
    return Answer(method, run.objective(), run.beliefs(), statistics, converged, n_iter)


def restricted(graph: FactorGraph, members: BoolArray) -> tuple[BoolArray, FactorGraph]:
    """Flag the factors that lie within some variables, and return the graph of just those."""
    inside = np.logical_and.reduceat(members[graph.scopes], graph.scope_offsets[:-1])
    kept, renamed = graph.select(inside), np.cumsum(members) - 1
    arrays = renamed[kept.scopes], kept.scope_offsets, kept.log_values, kept.table_offsets
    return inside, FactorGraph(graph.cardinalities[members], *arrays)
