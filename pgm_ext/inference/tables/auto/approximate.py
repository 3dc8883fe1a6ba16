"""The best approximation that a budget allows, for a part that cannot be solved exactly."""

import math
from enum import StrEnum
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from pgm_ext._utils.convergence import Convergence
from pgm_ext._utils.numerics import draw_key
from pgm_ext._utils.progress import track
from pgm_ext._utils.types import FloatArray
from pgm_ext.errors import TooLargeError
from pgm_ext.inference.budget import Budget, propagation_work
from pgm_ext.inference.diagnostics import LARGE_ERROR
from pgm_ext.inference.sweeps import Run
from pgm_ext.inference.tables.auto.block_sampling import sample_blocks
from pgm_ext.inference.tables.auto.diagnostics import TableDiagnostics
from pgm_ext.inference.tables.auto.sampled import SMALL_ERROR, Sampled, mean_error
from pgm_ext.inference.tables.auto.tempering import temper
from pgm_ext.inference.tables.propagation import Messages
from pgm_ext.inference.tables.regions.recipes import choose_regions
from pgm_ext.inference.tables.regions.runs import RegionMessages
from pgm_ext.inference.tables.replicas import sweep_work
from pgm_ext.networks.reduction import Reduction

_TOL, _REGION_TOL = 1e-6, 1e-4
# Each stage's part of what is left of the budget. The last stage, a sampler, takes the rest.
_STAGE_SHARE, _JOIN_GRAPH_SHARE = 0.3, 0.25
_FEWEST_SWEEPS, _MOST_SWEEPS, _MOST_REGION_SWEEPS = 5, 300, 100
_WORK_PER_SET, _USUAL_REGION_ENTRIES = 1500, 2**23  # in building a join graph, and its size
_ONE_SWEEP_ERROR = 0.2  # about a sampler's mean error, times the root of its sweeps
_MANY_ZEROS = 0.05  # of the entries; with more, tempering gives way to blocked Gibbs
_LARGEST_CONFLICT = 1.0  # nats, between the messages' log Z and what the samples allow


class Algorithm(StrEnum):
    """What can solve a part, by the name that a posterior's `method` gives it."""

    JUNCTION_TREE = "ExactInference"
    CONDITIONING = "CutsetConditioning"
    PROPAGATION = "LoopyBeliefPropagation"
    JOIN_GRAPH = "GeneralizedBeliefPropagation"
    TEMPERING = "ParallelTempering"
    GIBBS = "Gibbs"
    BRANCHING = "BranchAndBound"


class PartAnswer(NamedTuple):
    """Marginals and log Z of the graph that a part was reduced from.

    Attributes
    ----------
    beliefs, statistics
        The marginals of the variables, and those of the factors if they were asked for.
    """

    algorithm: Algorithm
    log_partition: float
    beliefs: FloatArray
    statistics: FloatArray | None
    converged: bool = True
    n_iter: int = 1


class Approximation:
    """Belief propagation if it passes its checks, and else the best of several methods."""

    def __init__(
        self, part: Reduction, budget: Budget, memory_limit: float, rng: np.random.Generator
    ) -> None:
        self.part, self.graph = part, part.graph
        self.budget, self.memory_limit = budget, memory_limit
        self.rng = rng
        self._sweep_work = propagation_work(self.graph)
        self._many_zeros = np.isinf(self.graph.log_values).mean() > _MANY_ZEROS

    def answer(self, factors: bool) -> PartAnswer:
        """Return the marginals with the lowest estimated error."""
        run = Messages(self.part, None)
        outcome = _settle(run, self.budget.share(_STAGE_SHARE), self._sweep_work, _MOST_SWEEPS)
        n_samples = self.budget.left / sweep_work(self.graph) + 1
        allowed = min(max(_ONE_SWEEP_ERROR / math.sqrt(n_samples), SMALL_ERROR), LARGE_ERROR)
        error = self._error(run, allowed) if outcome.converged else math.inf
        best = _answer_of(run, Algorithm.PROPAGATION, factors, outcome)
        if error < allowed:  # no sampler could beat that
            return best
        finer = self._join_graph(factors)
        if finer is not None and finer.converged >= best.converged:
            best = finer
        guess = self.part.restrict_beliefs(best.beliefs)
        algorithm, sampled = self._sample(guess, factors)
        if sampled is None:
            if best is not finer and not outcome.converged:
                more = _settle(run, self.budget, self._sweep_work, _MOST_SWEEPS)
                outcome = Convergence(more.converged, outcome.n_iter + more.n_iter)
                best = _answer_of(run, Algorithm.PROPAGATION, factors, outcome)
                error = self._error(run, LARGE_ERROR) if more.converged else math.inf
            return best._replace(converged=best.converged and error < LARGE_ERROR)
        return self._choose(best, error, algorithm, sampled, factors)

    def _choose(
        self, best: PartAnswer, error: float, algorithm: Algorithm, sampled: Sampled, factors: bool
    ) -> PartAnswer:
        """Return the `best` messages' answer or the sampler's; `error` is belief propagation's."""
        precise = mean_error(self.graph, sampled.variances) < LARGE_ERROR
        log_partition, consistent = self._log_partition(best, sampled)
        if self._is_nearer(best, sampled):
            if error < LARGE_ERROR or best.algorithm is Algorithm.JOIN_GRAPH:
                log_partition = best.log_partition
            converged = best.converged and (precise or error < LARGE_ERROR) and consistent
            return best._replace(log_partition=log_partition, converged=converged)
        return PartAnswer(
            algorithm,
            log_partition,
            self.part.expand_beliefs(sampled.beliefs),
            self.part.expand_factor_marginals(sampled.entries) if factors else None,
            precise and consistent,
        )

    def _log_partition(self, messages: PartAnswer, sampled: Sampled) -> tuple[float, bool]:
        """Return the sampler's log Z, or else the messages' within bounds; say if it lay near them.

        log Z = E[log w] + H is at least any one log weight, and H at most the marginals' entropies.
        """
        constant = self.part.log_constant
        if sampled.log_partition is not None:
            return constant + sampled.log_partition, True
        least = constant + self.graph.log_weight(sampled.best)
        most = constant + sampled.mean_log_weight + float(entr(sampled.beliefs).sum())
        value = max(min(messages.log_partition, most), least)
        return value, abs(value - messages.log_partition) < _LARGEST_CONFLICT

    def _error(self, run: Messages, tolerance: float) -> float:
        share = self.budget.share(_STAGE_SHARE)
        return TableDiagnostics(run).error(tolerance, self.rng, share, self._sweep_work)

    def _join_graph(self, factors: bool) -> PartAnswer | None:
        """Pass messages between bounded clusters, if the limits leave room for that."""
        budget, building = (
            self.budget.share(_JOIN_GRAPH_SHARE),
            _WORK_PER_SET * len(self.graph.scopes),
        )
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
        outcome = _settle(run, budget, per_sweep, _MOST_REGION_SWEEPS, _REGION_TOL)
        return _answer_of(run, Algorithm.JOIN_GRAPH, factors, outcome)

    def _sample(self, guess: FloatArray, factors: bool) -> tuple[Algorithm, Sampled | None]:
        """Run the sampler that suits the graph: single variables can hardly move among zeros."""
        if not self._many_zeros:
            sampled = temper(self.graph, self.budget, draw_key(self.rng))
            if sampled is not None or not self.graph.has_zeros.any():
                return Algorithm.TEMPERING, sampled
        return Algorithm.GIBBS, sample_blocks(self.graph, guess, self.budget, self.rng, factors)

    def _is_nearer(self, answer: PartAnswer, sampled: Sampled) -> bool:
        """Whether an answer seems nearer the truth than the sampler's.

        Their squared distance is on average the sum of their squared errors.
        """
        gaps = self.part.restrict_beliefs(answer.beliefs) - sampled.beliefs
        return bool(gaps @ gaps < 2 * sampled.variances.sum())


def _settle(
    run: Run, budget: Budget, sweep_work: float, most_sweeps: int, tol: float = _TOL
) -> Convergence:
    """Sweep until nothing moves or the budget is spent."""
    for n_iter in track(range(1, most_sweeps + 1), "Message passing"):
        budget.spend(sweep_work)
        if run.sweep(1.0) < tol:
            return Convergence(True, n_iter)
        if budget.left <= 0 and n_iter >= _FEWEST_SWEEPS:
            break
    return Convergence(False, n_iter)


def _answer_of(
    run: Messages | RegionMessages, algorithm: Algorithm, factors: bool, outcome: Convergence
) -> PartAnswer:
    statistics = run.statistics() if factors else None
    return PartAnswer(algorithm, run.objective(), run.beliefs(), statistics, *outcome)
