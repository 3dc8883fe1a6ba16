"""Exact inference on factor tables."""

import copy
import reprlib
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from pgm_ext._utils.progress import track
from pgm_ext._utils.types import BoolArray, FloatArray, IntArray
from pgm_ext.errors import ImpossibleEvidenceError
from pgm_ext.inference.engines.exact import ExactInference
from pgm_ext.inference.explanation import Decoding, in_order
from pgm_ext.inference.results import IMPOSSIBLE, Posterior, Score
from pgm_ext.inference.solver import Expectations, Solver
from pgm_ext.inference.tables.barren import Pruner, part_overhead
from pgm_ext.inference.tables.junction_tree import JunctionTree, Marginals, TreeCache
from pgm_ext.inference.weights import virtual_log_weight
from pgm_ext.networks.directed import draw_forwards, find_barren
from pgm_ext.networks.evidence import FREE, Evidence
from pgm_ext.networks.graph import FactorGraph
from pgm_ext.networks.reduction import Reduction
from pgm_ext.networks.tables import FactorTables

_PARTS_WORTH_SEEKING = 16  # a tree that costs less than this many parts is left whole
_FORWARD_WORK = 4000  # of setting up one variable's forward draws, measured on alarm
_FEW_SAMPLES = 4000  # from here on, forward draws are quicker than even a small tree
_CELLS_PER_BLOCK = 2**18


@ExactInference.solves(FactorTables)
class ExactTables(Solver[FactorTables, ExactInference]):
    """A junction tree on what remains given the evidence."""

    exact = True
    _ranks: IntArray | None = None  # each variable's place in an elimination order that is given

    def __init__(self, network: FactorTables, engine: ExactInference) -> None:
        super().__init__(network, engine)
        self.graph = FactorGraph.of(network)
        self.trees = TreeCache(engine.memory_limit)

    def infer(self, evidence: Evidence) -> Posterior:
        """Return every marginal, and log Z."""
        reduction = Reduction(self.graph, evidence)
        beliefs, log_partition = self._solve(reduction, range(len(self.domain)), evidence)
        return Posterior(
            domain=self.domain,
            beliefs=beliefs,
            log_partition=log_partition,
            kind="exact",
            method=self.method,
        )

    def marginals(self, positions: Sequence[int], evidence: Evidence) -> list[FloatArray]:
        """Return the marginals of some variables, from no more of the network than they need."""
        beliefs, _ = self._solve(self.reduce_for(positions, evidence), positions, evidence)
        return pick_beliefs(self.graph, beliefs, positions)

    def expect(self, evidence: Evidence, start: None = None) -> Expectations[FloatArray, None]:
        """Return the factors' marginals, and log Z."""
        reduction = Reduction(self.graph, evidence)
        graph = reduction.graph
        found = self.trees.plan(graph).marginals(graph.log_values, factors=True)
        assert found.factors is not None
        statistics = reduction.expand_factor_marginals(found.factors)
        return Expectations(statistics, reduction.log_constant + found.log_partition, "exact")

    def log_partition(self, evidence: Evidence) -> Score:
        """Return log Z from one pass; -inf if the evidence is impossible."""
        try:
            reduction = self.reduce_for([], evidence)
        except ImpossibleEvidenceError:
            return IMPOSSIBLE
        graph = reduction.graph
        value = self._plan(reduction, graph).log_partition(graph.log_values)
        return Score(reduction.log_constant + value, "exact")

    def decode(self, evidence: Evidence) -> IntArray:
        """Return the most probable joint state."""
        reduction = Reduction(self.graph, evidence)
        graph = reduction.graph
        return reduction.expand_states(self._plan(reduction, graph).decode(graph.log_values))

    def weigh(self, states: IntArray, evidence: Evidence) -> float:
        """Return the log weight of a joint state, from the graph at hand."""
        return self.graph.log_weight(states) + virtual_log_weight(evidence, states)

    def rank(self, k: int, evidence: Evidence) -> list[Decoding]:
        """Return the `k` most probable joint states, from one pass and a trace back for each."""
        reduction = Reduction(self.graph, evidence)
        graph = reduction.graph
        rows = self._plan(reduction, graph).rank(k, graph.log_values)
        weights = [reduction.log_constant + graph.log_weight(row) for row in rows]
        return in_order(map(Decoding, reduction.expand_states(rows), weights), k)

    def marginal_map(self, positions: Sequence[int], evidence: Evidence) -> Sequence[int]:
        """Sum the other variables out first, and then maximise over these."""
        reduction = self.reduce_for(positions, evidence)
        graph = reduction.graph
        maximised = np.isin(np.arange(graph.n_variables), reduction.renamed[list(positions)])
        states = self._plan(reduction, graph, maximised).decode(graph.log_values)
        return reduction.expand_states(states)[list(positions)].tolist()

    def joint(self, positions: Sequence[int], evidence: Evidence) -> FloatArray:
        """Return the marginal of an added factor of ones, which puts the variables in a clique."""
        if len(positions) == 1:
            return self.marginals(positions, evidence)[0]
        shape, reduction = self.joint_shape(positions), self.reduce_for(positions, evidence)
        graph = with_query(reduction, positions)
        found = self._plan(reduction, graph).marginals(graph.log_values, factors=True)
        return read_query(reduction, positions, found, shape)

    def sample(self, n_samples: int, evidence: Evidence, key: int) -> IntArray:
        """Return independent joint states, (n_samples, n), from the random stream `key`."""
        if self.network.conditional and n_samples < _FEW_SAMPLES:
            reduction = Reduction(self.graph, evidence)
            graph = reduction.graph
            tree = self.trees.plan(graph, quick=True)
            if tree.fits and tree.work <= _FORWARD_WORK * graph.n_variables:
                return _expand(reduction, tree.sample(n_samples, key, graph.log_values))
        return self.sample_by(
            lambda graph: self.trees.plan(graph).sample(n_samples, key, graph.log_values),
            evidence,
            key,
        )

    def sample_by(
        self, draw: Callable[[FactorGraph], IntArray], evidence: Evidence, key: int
    ) -> IntArray:
        """Have `draw` sample all that remains but the barren variables, and then draw those."""
        reduction = self.reduce_for([], evidence)
        states = _expand(reduction, draw(reduction.graph))
        if self.network.conditional:
            draw_forwards(self.network, find_barren(self.graph, evidence), states, key)
        return states

    def following(
        self, order: Sequence[int] | None, positions: Sequence[int], evidence: Evidence
    ) -> Self:
        """Put the variables at `positions` last, and first any that have no bearing on them."""
        if order is None:
            return self
        ranks = np.zeros(len(self.domain), dtype=np.intp)
        ranks[list(order)] = np.arange(1, len(order) + 1)
        ranks[list(positions)] = len(order) + 1
        reduction = self.reduce_for(positions, evidence)
        [remaining], components = np.nonzero(reduction.renamed >= 0), reduction.graph.components
        bearing = np.isin(components, components[np.isin(remaining, positions)])
        if missing := remaining[bearing & (ranks[remaining] == 0)].tolist():
            names = reprlib.repr([self.domain.variables[i] for i in missing])
            raise ValueError(f"elimination_order lacks {names}, which this query must eliminate.")
        solver = copy.copy(self)
        solver._ranks = ranks
        return solver

    def reduce_for(self, positions: Sequence[int], evidence: Evidence) -> Reduction:
        """Apply the evidence, for a query about just these variables."""
        n_relevant = len(positions) + np.count_nonzero(evidence.states != FREE)
        if not self.network.conditional or n_relevant == len(self.domain):
            return Reduction(self.graph, evidence)
        pruner = Pruner(self.graph, evidence, self.engine.memory_limit)
        return pruner.reduce(np.array(positions, dtype=np.intp))

    def _plan(
        self, reduction: Reduction, graph: FactorGraph, maximised: BoolArray | None = None
    ) -> JunctionTree:
        """Return a tree for a graph over the variables that a reduction leaves."""
        ranks = None if self._ranks is None else self._ranks[reduction.renamed >= 0]
        return self.trees.plan(graph, maximised, ranks=ranks)

    def _solve(
        self, reduction: Reduction, targets: Sequence[int], evidence: Evidence
    ) -> tuple[FloatArray, float]:
        """Return marginals over all the states, of which the targets' hold, and log Z."""
        if not self.network.conditional or len(targets) == 1 or self._ranks is not None:
            return _run(self._plan(reduction, reduction.graph), reduction)
        tree = self.trees.plan(reduction.graph, quick=True)
        if tree.fits and tree.work <= _PARTS_WORTH_SEEKING * part_overhead(self.graph):
            return _run(tree, reduction)
        pruner = Pruner(self.graph, evidence, self.engine.memory_limit)
        beliefs = np.zeros(self.graph.n_states)
        for group in track(pruner.split(np.array(targets)), "Junction trees"):
            part, needed = (
                pruner.reduce(group),
                pruner.needed(group).repeat(self.graph.cardinalities),
            )
            found, log_partition = _run(self.trees.plan(part.graph), part)
            beliefs[needed] = found[needed]
        return beliefs, log_partition


def pick_beliefs(
    graph: FactorGraph, beliefs: FloatArray, positions: Sequence[int]
) -> list[FloatArray]:
    """Return some variables' parts of an array over the graph's states."""
    return [beliefs[graph.state_offsets[i] : graph.state_offsets[i + 1]] for i in positions]


def with_query(reduction: Reduction, positions: Sequence[int]) -> FactorGraph:
    """Return the reduced graph, with a last factor of ones over what remains of some variables."""
    renamed = reduction.renamed[list(positions)]
    return reduction.graph.with_factor(renamed[renamed >= 0])


def read_query(
    reduction: Reduction, positions: Sequence[int], found: Marginals, shape: tuple[int, ...]
) -> FloatArray:
    """Return those variables' joint, from the factors' marginals in that graph."""
    assert found.factors is not None
    table, values = np.zeros(shape), found.factors[len(reduction.graph.log_values) :]
    states = [reduction.allowed_states(position) for position in positions]
    table[np.ix_(*states)] = values.reshape([len(kept) for kept in states]) if len(values) else 1
    return table


def _expand(reduction: Reduction, states: IntArray) -> IntArray:
    """Turn samples of what remains into ones of every variable, each variable's contiguous."""
    n_variables = len(reduction.renamed)
    full = np.empty((len(states), n_variables), dtype=np.intp, order="F")
    n_rows = _CELLS_PER_BLOCK // n_variables + 1  # so that the temporaries stay small
    for first in range(0, len(states), n_rows):
        full[first : first + n_rows] = reduction.expand_states(states[first : first + n_rows])
    return full


def _run(tree: JunctionTree, reduction: Reduction) -> tuple[FloatArray, float]:
    found = tree.marginals(reduction.graph.log_values)
    return reduction.expand_beliefs(found.variables), reduction.log_constant + found.log_partition
