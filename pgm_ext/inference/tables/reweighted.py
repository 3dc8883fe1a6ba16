"""Tree-reweighted belief propagation on factor tables."""

from typing import NamedTuple, Self

import numpy as np

from pgm_ext._kernels import tables_blocks, tables_structure, tables_sweeps
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.inference.acceleration import Damping, Extrapolation
from pgm_ext.inference.budget import Budget
from pgm_ext.inference.engines.reweighted import TreeReweightedBeliefPropagation
from pgm_ext.inference.explanation import Decoding, better_of
from pgm_ext.inference.max_product import DECODING_SWEEPS
from pgm_ext.inference.sweeps import Run
from pgm_ext.inference.tables.optimum.ascent import ascend
from pgm_ext.inference.tables.optimum.bounds import Bounds
from pgm_ext.inference.tables.partition import HARD
from pgm_ext.inference.tables.propagation import Messages, MessageSweeps, max_product
from pgm_ext.networks.evidence import Evidence
from pgm_ext.networks.graph import FactorGraph
from pgm_ext.networks.reduction import Reduction
from pgm_ext.networks.tables import FactorTables

_FEWEST_FORESTS = 24
_SATURATION = 3.0  # beyond about this strength, a tie carries no more information
_FIRST_DAMPING = 0.3  # without any the messages can diverge; more only slows the extrapolation


class Cover(NamedTuple):
    """Spanning forests of a reduced graph that hold every factor between them.

    Attributes
    ----------
    forests
        Each as the edges from its factors to their parent variables, the leaves first.
    weights
        The share of the forests that hold each factor; 1 for the unary ones.
    """

    forests: list[IntArray]
    weights: FloatArray

    @classmethod
    def of(cls, graph: FactorGraph) -> Self:
        """Grow forests that prefer strong factors which earlier forests left out.

        At weak coupling the bound exceeds log Z by a sum of strength² / weight, less a constant,
        and each forest is a Frank-Wolfe step on that sum.
        """
        n = graph.n_variables
        strengths = np.tanh(tables_blocks.interactions(graph, HARD)[n:] / _SATURATION) + 1e-9
        fewest = 1 if graph.traversal.is_forest else _FEWEST_FORESTS
        forests, counts = tables_structure.cover_by_forests(graph, strengths, fewest)
        return cls(forests, counts / len(forests))


class ReweightedMessages(Messages):
    """Messages that count by their factors' weights.

    Strong couplings make the plain iteration creep, so each sweep starts from an extrapolation of
    the last few. That needs every sweep to be the same map, so it goes both ways.
    """

    def __init__(
        self, reduction: Reduction, damping: float | None, start: FloatArray | None = None
    ) -> None:
        self.cover = Cover.of(reduction.graph)
        super().__init__(reduction, damping, start=start, weights=self.cover.weights)
        self.damping = Damping(damping, _FIRST_DAMPING)
        self.both_ways = np.concatenate([self.order[::-1], self.order])
        self.history: Extrapolation | None = None
        self.message_sizes = np.diff(reduction.graph.message_offsets)

    def sweep(self, beta: float) -> float:
        """Update every message twice; return how far the factors disagreed with the beliefs."""
        graph = self.graph
        if graph.traversal.is_forest:
            return super().sweep(beta)
        assert self.exponents is not None
        if beta != self.beta:
            self._heat(beta)
            self.history = None
        if self.history is None:
            self.history = Extrapolation(len(self.messages))
        else:
            self.messages += self.history.log_step()
            self._add_up()
        damping = self.damping.value
        before = self.messages.copy()
        self._send(self.both_ways, damping)

        beliefs, moves = self.probabilities[graph.message_states], self.messages - before
        # A constant added to a message changes nothing.
        means = np.add.reduceat(beliefs * moves, graph.message_offsets[:-1])
        moves -= means.repeat(self.message_sizes)
        self.history.record(self.messages, moves * np.sqrt(beliefs * self.exponents))
        # Two damped updates go 1 - damping² of the way to the factor's own marginal.
        wanted = self.totals[graph.message_states] + moves / (1 - damping**2)
        tables_sweeps.normalise(graph.message_offsets, wanted, wanted)
        return abs(wanted - beliefs).max()

    def objective(self) -> float:
        """Return the forests' mean log Z, which is an upper bound whatever the messages are.

        A forest takes each variable's total, and its own tables less their messages. Averaged over
        the forests the messages cancel, and the model's log-potentials remain.
        """
        graph = self.graph
        tables = self._tables() - tables_sweeps.outer_sums(graph, self.messages)
        unary = self.totals + tables[: graph.n_states]
        mean = tables_sweeps.mean_log_partition(graph, self.cover.forests, tables, unary)
        return self.reduction.log_constant + mean


@TreeReweightedBeliefPropagation.solves(FactorTables)
class TableReweighted(MessageSweeps[TreeReweightedBeliefPropagation]):
    """Reweighted sum-product on the factor graph."""

    kind = "upper_bound"

    def start(self, evidence: Evidence, state: FloatArray | None = None) -> Run:
        """Begin with uniform messages, or with those of `state`."""
        return ReweightedMessages(self.reduce(evidence), self.engine.damping, state)

    def decode(self, evidence: Evidence) -> IntArray:
        """Return the states of `explain`."""
        return self.explain(evidence).states

    def explain(self, evidence: Evidence) -> Decoding:
        """Take the state of max-product; on a loopy graph, bound and improve it by dual ascent."""
        engine, reduction = self.engine, self.reduce(evidence)
        n_sweeps = min(engine.max_iter, DECODING_SWEEPS)
        states, _ = max_product(reduction, n_sweeps, engine.tol, engine.damping)
        if reduction.graph.traversal.is_forest:
            states = reduction.expand_states(states)
            log_weight = self.weigh(states, evidence)
            return Decoding(states, log_weight, log_weight)
        bounds = Bounds(reduction)
        bounds.offer(states)
        ascend(bounds, Budget.of(None), engine.max_iter)
        found = bounds.result()
        if engine.annealing and not found.optimal:
            for states in self._freeze(evidence):
                found = better_of(found, Decoding(states, self.weigh(states, evidence)))
        return found
