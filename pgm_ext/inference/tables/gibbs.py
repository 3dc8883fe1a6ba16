"""Blocked Gibbs sampling on factor tables."""

from functools import partial
from typing import cast

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from pgm_ext._kernels import tables_blocks
from pgm_ext._utils.convergence import warn
from pgm_ext._utils.numerics import draw_key, safe_log
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.errors import ImpossibleEvidenceError
from pgm_ext.inference.engines.gibbs import Gibbs
from pgm_ext.inference.max_product import GUIDING_SWEEPS
from pgm_ext.inference.results import Posterior
from pgm_ext.inference.sampling import Sampler, SamplingSolver, Starter
from pgm_ext.inference.sweeps import ROUGH_TOL
from pgm_ext.inference.tables.base import TableSolver
from pgm_ext.inference.tables.blocks import Blocks, block_icm
from pgm_ext.inference.tables.partition import Ties
from pgm_ext.inference.tables.propagation import max_product
from pgm_ext.networks.directed import draw_forwards, find_barren
from pgm_ext.networks.evidence import Evidence
from pgm_ext.networks.graph import FactorGraph
from pgm_ext.networks.possible import find_possible_state
from pgm_ext.networks.reduction import Reduction
from pgm_ext.networks.tables import FactorTables

_GROWTH, _TIGHT_GROWTH = 2, 16  # the limits on a block's tables, as in `Ties`
_WEAKEST_TIE = 1.0  # below this, variables mix as well when drawn one at a time
_TIE_NOISE = 0.3  # in the log of a strength, so that partitions differ
_MOST_PARTITIONS, _PARTITION_BUDGET = 12, 10**6  # the budget is in table entries
_SWEEPS_PER_PARTITION = 100  # about what it costs to choose one
_SWEEPS_PER_FLIP = 4  # between Swendsen-Wang moves
_HOTTEST = 0.1


class _Schedule:
    """What the chains of one query share.

    Attributes
    ----------
    solved, conditionals
        The connected components that are one block each, and the tables to draw them from.
    known
        The marginals of those components and of the settled variables; 0 for the others.
    partitions
        Several ways to split the other components into blocks, to be taken in turn.
    """

    def __init__(
        self, original: FactorGraph, evidence: Evidence, n_partitions: int, rng: np.random.Generator
    ) -> None:
        self.original, self.reduction = original, Reduction(original, evidence)
        self.graph = graph = self.reduction.graph
        ties = Ties(graph, _GROWTH, _TIGHT_GROWTH)
        self.solved = Blocks(graph, ties.solved)
        passes, beliefs = tables_blocks.Passes(graph, self.solved), np.zeros(graph.n_states)
        states = np.zeros(graph.n_variables, dtype=np.intp)
        if not passes.sample(states, 1, 0, beliefs, np.arange(graph.n_states)):
            raise ImpossibleEvidenceError
        self.conditionals, self.known = passes.conditionals, self.reduction.expand_beliefs(beliefs)
        self.slots, self.most_states = self.reduction.slots, int(original.cardinalities.max())
        self.partitions: list[Blocks] = []
        if ties.unsolved.any():
            self._partition(ties, n_partitions, rng)
            self._prepare_bonds()

    def _partition(self, ties: Ties, n_partitions: int, rng: np.random.Generator) -> None:
        for _ in range(n_partitions):
            strengths = ties.strengths * rng.lognormal(0, _TIE_NOISE, len(ties.strengths))
            strengths[strengths < _WEAKEST_TIE] = 0
            self.partitions.append(Blocks(self.graph, ties.partition(strengths)))
            if ties.strengths.max() < _WEAKEST_TIE / 2:
                break  # every block is a single variable, and would be again

    def _prepare_bonds(self) -> None:
        """Split each entry into its factor's least and an excess; unary factors are all excess."""
        logs, offsets = self.graph.log_values, self.graph.table_offsets
        floors = np.minimum.reduceat(logs, offsets[:-1]).repeat(np.diff(offsets))
        floors[: self.graph.n_states] = -np.inf
        self.chances = -np.expm1(floors - np.where(logs > -np.inf, logs, 0))
        self.log_excess = logs + safe_log(self.chances)

    def scattered_state(self, rng: np.random.Generator) -> IntArray:
        """Return a random state of the reduced graph, possible wherever that is not `solved`."""
        graph = self.graph
        if not (self.partitions and graph.has_zeros.any()):
            return rng.integers(graph.cardinalities, dtype=np.intp)
        states = find_possible_state(graph, rng.random(graph.n_states))
        if states is None:
            states, _ = max_product(self.reduction, GUIDING_SWEEPS, ROUGH_TOL)
            warn(
                "The zeros leave Gibbs no scattered starts, so its chains may agree and be stuck.",
                ConvergenceWarning,
            )
        return states

    def reduced_state(self, states: IntArray) -> IntArray | None:
        """Return a state of the whole graph as one of the reduced graph, if it is possible."""
        chosen = np.zeros(self.original.n_states)
        chosen[self.original.state_offsets[:-1] + states] = 1
        kept = np.flatnonzero(self.reduction.restrict_beliefs(chosen))
        if len(kept) < self.graph.n_variables:
            return None
        reduced = kept - self.graph.state_offsets[:-1]
        return reduced if self.graph.log_weight(reduced) > -np.inf else None


class _BlockSampler(Sampler):
    """Redraws blocks that change from sweep to sweep, and now and then flips bonded clusters."""

    def __init__(
        self, schedule: _Schedule, rng: np.random.Generator, states: IntArray | None = None
    ) -> None:
        self._schedule, self._rng, graph = schedule, rng, schedule.graph
        resumed = None if states is None else schedule.reduced_state(states)
        self._states = schedule.scattered_state(rng) if resumed is None else resumed
        self._solved = tables_blocks.Passes(graph, schedule.solved, schedule.conditionals)
        self._passes = [tables_blocks.Passes(graph, blocks) for blocks in schedule.partitions]
        self._has_known = schedule.known.any()
        self._key = draw_key(rng)  # it counts the sweeps too
        self._drawn = resumed is not None

    def sweep(self, beta: float = 1.0, sums: FloatArray | None = None) -> None:
        self._key, self._drawn = self._key + 1, False
        if sums is not None and self._has_known:
            sums += self._schedule.known
        if not self._passes:
            return
        if beta == 1 and self._key % _SWEEPS_PER_FLIP == 0:
            self._flip_clusters()
        passes = self._passes[self._key % len(self._passes)]
        passes.sample(self._states, beta, self._key, sums, self._schedule.slots)

    def _flip_clusters(self) -> None:
        shared, n_states = self._schedule, self._schedule.most_states
        first, second = self._rng.permutation(n_states)[:2].tolist()
        bonds = shared.chances, shared.log_excess
        key = draw_key(self._rng)
        tables_blocks.swendsen_wang(shared.graph, *bonds, self._states, first, second, key)

    def _present(self) -> IntArray:
        """Return the reduced state. Nothing depends on solved components, so they wait till now."""
        if not self._drawn:
            self._solved.redraw(self._states, self._key)
            self._drawn = True
        return self._states

    def states(self) -> IntArray:
        return self._schedule.reduction.expand_states(self._present())

    def log_weight(self) -> float:
        shared = self._schedule
        return shared.reduction.log_constant + shared.graph.log_weight(self._present())

    def statistics(self) -> FloatArray:
        return tables_blocks.indicators(self._schedule.original, self.states())

    def icm(self) -> None:
        graph = self._schedule.graph
        tables_blocks.Passes(graph, self._schedule.solved).maximise(self._present())
        block_icm(graph, self._passes, self._states)


@Gibbs.solves(FactorTables)
class SampledTables(TableSolver[Gibbs], SamplingSolver[FactorTables]):
    """Exact draws of blocks of low treewidth. A sweep is linear in the size of the tables."""

    def starter(self, evidence: Evidence) -> Starter:
        """Reduce the graph and choose the blocks, once for all the chains."""
        return partial(_BlockSampler, self._schedule(evidence))

    def _schedule(self, evidence: Evidence) -> _Schedule:
        rng = np.random.default_rng(self.engine.seed)
        n_sweeps = self.engine.n_chains * (self.burn_in + self.n_samples)
        affordable = min(
            _PARTITION_BUDGET // len(self.graph.log_values), n_sweeps // _SWEEPS_PER_PARTITION
        )
        n_partitions = min(max(affordable, 2), _MOST_PARTITIONS)
        return _Schedule(self.graph, evidence, n_partitions, rng)

    def start(
        self, evidence: Evidence, rng: np.random.Generator, states: IntArray | None = None
    ) -> Sampler:
        """Begin at `states`, unless they have become impossible, or else at a random state."""
        return self.starter(evidence)(rng, states)

    def infer(self, evidence: Evidence) -> Posterior:
        """Run no chain where each component is one block, as every sweep would add the same."""
        schedule = self._schedule(evidence)
        if schedule.partitions:
            return self.estimate(partial(_BlockSampler, schedule))
        return self.posterior(schedule.known, converged=True, n_sweeps=self.n_samples)

    def decode(self, evidence: Evidence) -> IntArray:
        """Run no chain where each component is one block, as ICM then finds the best state."""
        schedule = self._schedule(evidence)
        if schedule.partitions:
            return self.climb(partial(_BlockSampler, schedule))
        sampler = _BlockSampler(schedule, np.random.default_rng(self.engine.seed))
        sampler.icm()
        return sampler.states()

    def sample(self, n_rows: int, evidence: Evidence) -> IntArray:
        """Run the chains without the barren variables, and draw those forwards afterwards."""
        if not self.network.conditional or not (barren := find_barren(self.graph, evidence)).any():
            return super().sample(n_rows, evidence)
        engine, given = self.engine._without(barren, evidence)
        states = cast(SampledTables, engine.solver).sample(n_rows, given)
        draw_forwards(self.network, barren, states, cast(int, self.engine.seed))
        return states

    def belief_shape(self) -> tuple[int, ...]:
        """Lay the marginals end to end."""
        return (self.graph.n_states,)

    def hottest(self) -> float:
        """Begin where even tight ties are loose."""
        return _HOTTEST
