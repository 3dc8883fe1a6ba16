"""Belief propagation on factor tables."""

import numpy as np

from pgm_ext._kernels import tables_sweeps
from pgm_ext._utils.convergence import Convergence, iterate, warn_unconverged
from pgm_ext._utils.numerics import offsets_of
from pgm_ext._utils.types import FloatArray, IntArray, Kind
from pgm_ext.inference.acceleration import Damping
from pgm_ext.inference.engines.variational import LoopyBeliefPropagation
from pgm_ext.inference.explanation import Decoding
from pgm_ext.inference.max_product import DECODING_SWEEPS, MAX_PRODUCT_DAMPING, best_reading
from pgm_ext.inference.results import modes_of
from pgm_ext.inference.sweeps import Run, VariationalEngineT
from pgm_ext.inference.tables.annealing import TableSweeps, icm
from pgm_ext.networks.evidence import Evidence
from pgm_ext.networks.graph import FactorGraph
from pgm_ext.networks.possible import find_possible_state, require_possible_state
from pgm_ext.networks.reduction import Reduction
from pgm_ext.networks.tables import FactorTables

_SWEEPS_PER_READING = 5


def _along_chains(graph: FactorGraph, order: IntArray) -> IntArray:
    """Replace the links of each chain of counters by one pass forwards and one back.

    The first only relays the counters' messages, so together they send what the whole factor would.
    """
    if not graph.n_counters:
        return order
    # A counter's factors are its own, and the links on either side unless evidence has cut them.
    slots = graph.incident_offsets[-graph.n_counters - 1 :]
    follows = np.zeros(len(graph.scope_offsets) - 1, dtype=bool)
    follows[graph.edge_factors[graph.incident[slots[1:][np.diff(slots) == 3] - 1]]] = True
    [heads] = np.nonzero(~follows)
    firsts = order[~follows[order]]
    n_relays = np.diff(heads, append=len(follows))[np.searchsorted(heads, firsts)] - 1
    n_steps = 2 * n_relays + 1
    from_turn = np.arange(n_steps.sum()) - (offsets_of(n_steps)[:-1] + n_relays).repeat(n_steps)
    links = (firsts + n_relays).repeat(n_steps) - abs(from_turn)
    return np.where(from_turn < 0, ~links, links)


class Messages(Run):
    """Log messages from factors to variables, updated one factor at a time.

    Sweeps alternate in direction, so that evidence crosses a long path at once. On a tree a sweep
    goes both ways, undamped, and is exact. With `weights`, one for each factor, a table is raised
    to the inverse of its weight and a message counts in a belief to the power of it.
    """

    def __init__(
        self,
        reduction: Reduction,
        damping: float | None,
        *,
        maximize: bool = False,
        start: FloatArray | None = None,
        weights: FloatArray | None = None,
    ) -> None:
        self.reduction, self.maximize = reduction, maximize
        self.damping = Damping(damping)
        self.graph = graph = reduction.graph
        factors = graph.traversal.factors
        self.order = factors[factors >= graph.n_variables]  # the unary messages never change
        self.schedules = [_along_chains(graph, self.order[::step]) for step in (-1, 1)]
        self.n_sweeps, self.weights = 0, weights

        peaks = np.maximum.reduceat(graph.log_values, graph.table_offsets[:-1])
        self.centred = graph.log_values - peaks.repeat(np.diff(graph.table_offsets))
        self.exponents = None  # the weight of each entry of the messages
        if weights is not None:
            self.centred /= weights.repeat(np.diff(graph.table_offsets))
            self.exponents = weights[graph.edge_factors].repeat(np.diff(graph.message_offsets))
        # Round a loop of zeros a message can run away. No true one goes below the total spread.
        spread = -self.centred.sum(where=self.centred > -np.inf)
        self.floor = -(spread + graph.n_states + 1000)

        n_messages = graph.message_offsets[-1]
        resumes = start is not None and len(start) == n_messages
        self.messages = np.array(start) if resumes else np.zeros(n_messages)
        self.probabilities = np.zeros(graph.n_states)
        self._heat(1.0)

    def _heat(self, beta: float) -> None:
        self.beta = beta
        self.damping.forget()
        self.log_values = beta * self.centred
        self.values = None if self.maximize else np.exp(self.log_values)
        self.messages[: self.graph.n_states] = self.log_values[: self.graph.n_states]
        self._add_up()

    def _add_up(self) -> float:
        """Sum the messages afresh, so that rounding does not build up; return the beliefs' move."""
        terms = self.messages if self.exponents is None else self.exponents * self.messages
        self.totals = np.bincount(self.graph.message_states, terms).astype(float, copy=False)
        before, self.probabilities = self.probabilities, np.empty(len(self.totals))
        self.normalisers = tables_sweeps.normalise(
            self.graph.state_offsets, self.totals, self.probabilities
        )
        return abs(self.probabilities - before).max(initial=0)

    def sweep(self, beta: float) -> float:
        """Update every message."""
        if beta != self.beta:
            self._heat(beta)
        if self.graph.traversal.is_forest:
            return self._send(np.concatenate([self.order[::-1], self.order]), 0.0)
        change = self._send(self.schedules[self.n_sweeps % 2], self.damping.value)
        self.damping.observe(change)
        return change

    def _send(self, order: IntArray, damping: float) -> float:
        """Update the messages of the factors in `order`; return the largest change."""
        self.n_sweeps += 1
        change = tables_sweeps.propagate(
            self.graph,
            order,
            self.log_values,
            self.values,
            self.messages,
            self.totals,
            damping,
            self.floor * max(self.beta, 1),
            self.weights,
        )
        return max(change, self._add_up())

    def _tables(self) -> FloatArray:
        """Return the log tables, each over its factor's weight."""
        if self.weights is None:
            return self.graph.log_values
        return self.graph.log_values / self.weights.repeat(np.diff(self.graph.table_offsets))

    def _factor_beliefs(self) -> tuple[FloatArray, FloatArray]:
        """Return the factors' beliefs, and the log of what normalised each."""
        graph = self.graph
        log_beliefs = self.totals - self.normalisers.repeat(graph.cardinalities)
        cavities = log_beliefs[graph.message_states] - self.messages
        logs = self._tables() + tables_sweeps.outer_sums(graph, cavities)
        return logs, tables_sweeps.normalise(graph.table_offsets, logs, logs)

    def objective(self) -> float:
        """Return the Bethe estimate of log Z."""
        _, per_factor = self._factor_beliefs()
        return float(self.reduction.log_constant + per_factor.sum() + self.normalisers.sum())

    def beliefs(self) -> FloatArray:
        """Return the variables' beliefs."""
        return self.reduction.expand_beliefs(self.probabilities)

    def statistics(self) -> FloatArray:
        """Return the factors' beliefs."""
        return self.reduction.expand_factor_marginals(self._factor_beliefs()[0])

    def state(self) -> FloatArray:
        """Return the messages."""
        return self.messages


def max_product(
    reduction: Reduction, max_iter: int, tol: float, damping: float | None = None
) -> tuple[IntArray, Convergence]:
    """Return the best state of the reduced graph that max-product meets; it is a possible one."""
    graph = reduction.graph
    run = Messages(reduction, MAX_PRODUCT_DAMPING if damping is None else damping, maximize=True)
    last: tuple[float, IntArray] | None = None

    def read_off() -> tuple[float, IntArray]:
        nonlocal last
        # A reading costs a few sweeps, so the last one stands while every belief peaks at it.
        if last is None or (modes_of(run.totals, graph.cardinalities) != last[1]).any():
            order = graph.traversal.variables
            states = tables_sweeps.read_off(graph, order, run.messages, run.totals)
            last = icm(graph, states), states
        return last

    weight, best, outcome = best_reading(run, read_off, _SWEEPS_PER_READING, max_iter, tol)
    if weight == -np.inf:
        # Where zeros keep max-product from settling, sum-product often knows more.
        guide = Messages(reduction, damping)
        iterate(lambda: guide.sweep(1.0), min(max_iter, DECODING_SWEEPS), tol, "Sum-product")
        first = find_possible_state(graph, guide.totals)
        search = require_possible_state if first is None else find_possible_state
        found = [states for states in (search(graph, run.totals), first) if states is not None]
        best = max(found, key=lambda states: icm(graph, states))
    return best, outcome


class MessageSweeps(TableSweeps[VariationalEngineT]):
    """A solver that runs `Messages`, and so is exact if the evidence leaves a forest."""

    def kind_of(self, run: Run, converged: bool) -> Kind:
        """Say "exact" on a forest."""
        assert isinstance(run, Messages)
        return "exact" if run.graph.traversal.is_forest else self.kind


@LoopyBeliefPropagation.solves(FactorTables)
class TablePropagation(MessageSweeps[LoopyBeliefPropagation]):
    """Sum-product and max-product on the factor graph."""

    kind = "estimate"

    def start(self, evidence: Evidence, state: FloatArray | None = None) -> Run:
        """Begin with uniform messages."""
        return Messages(self.reduce(evidence), self.engine.damping, start=state)

    def search(self, evidence: Evidence) -> IntArray:
        """Run max-product."""
        engine, reduction = self.engine, self.reduce(evidence)
        states, outcome = max_product(reduction, engine.max_iter, engine.tol, engine.damping)
        warn_unconverged(outcome, engine.tol, self.method)
        return reduction.expand_states(states)

    def explain(self, evidence: Evidence) -> Decoding:
        """Say that the state of max-product is the best on a forest."""
        found = super().explain(evidence)
        if Reduction(self.graph, evidence).graph.traversal.is_forest:
            return found._replace(upper_bound=found.log_weight)
        return found
