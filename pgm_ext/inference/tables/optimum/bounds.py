"""The best state found so far, and what is left of a graph that could beat it."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

import numpy as np

from pgm_ext._kernels.tables_dual import fuse
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.errors import ImpossibleEvidenceError
from pgm_ext.inference.explanation import Decoding, closed
from pgm_ext.inference.tables.annealing import icm
from pgm_ext.networks.evidence import FREE, Evidence
from pgm_ext.networks.graph import FactorGraph
from pgm_ext.networks.possible import require_possible_state
from pgm_ext.networks.reduction import Reduction

_TIE = 1e-11  # relative to a log weight: far below what `closed` allows, and far above rounding


class Bounds:
    """An interval around the largest log weight, which only ever narrows.

    Attributes
    ----------
    graph
        The graph of the `reduction`.
    states, lower
        Its best joint state so far, and the log weight of that, with the reduction's constant.
    remainder, offset
        A reduced graph that holds every better state, at its log weight less `offset`.
    upper
        A bound on the log weight of those.
    """

    def __init__(self, reduction: Reduction) -> None:
        self.reduction, self.graph = reduction, reduction.graph
        self.states = np.zeros(self.graph.n_variables, dtype=np.intp)
        self.lower = reduction.log_constant + self.graph.log_weight(self.states)
        self.remainder, self.offset = self.graph, reduction.log_constant
        self.upper = math.inf
        self._prunings: tuple[Reduction, ...] = ()  # the latest first
        self._ranks = np.empty_like(self.states)
        # A sweep carries news furthest in breadth-first order, whatever the variables' numbers.
        graph, order = self.graph, self.graph.peripheral_order
        self._ranks[order] = np.arange(graph.n_variables)
        renumbered = graph.cardinalities[order], self._ranks[graph.scopes], graph.scope_offsets
        self._narrow(FactorGraph(*renumbered, graph.log_values, graph.table_offsets))

    @property
    def settled(self) -> bool:
        """Whether the state is proved to be the best, or every state to be impossible."""
        return self.upper == -math.inf or closed(self.lower, self.upper)

    @property
    def gap(self) -> float:
        """How much a better state could gain."""
        return 0.0 if self.settled else self.upper - self.lower

    @property
    def tie(self) -> float:
        """A gain too small to seek."""
        return _TIE * max(1.0, abs(self.lower if self.lower > -math.inf else self.upper))

    def allowance(self, bound: float) -> float:
        """Return how far below a `bound` on the remainder a state can be, and still be better."""
        return self.offset + bound - self.lower - self.tie

    def cap(self, bound: float) -> None:
        """Record that no state of the remainder has a log weight over `bound` in it."""
        self.upper = min(self.upper, self.offset + bound)

    def offer(self, states: IntArray) -> None:
        """Take from a joint state of `graph` whatever improves the best one."""
        self.states = fuse(self.graph, self.states, states)
        self.lower = self.reduction.log_constant + self.graph.log_weight(self.states)

    def offer_remaining(self, states: IntArray) -> None:
        """Do the same for a joint state of the remainder."""
        for pruning in self._prunings:
            states = pruning.expand_states(states)
        states = states[self._ranks]
        icm(self.graph, states)
        self.offer(states)

    def prune(self, bound: float, tables: FloatArray, reduced_costs: FloatArray) -> None:
        """Take the remainder's reparametrised tables, without what cannot be in a better state."""
        graph, allowance = self.remainder, self.allowance(bound)
        tables[tables <= -allowance] = -np.inf
        tables[: graph.n_states][reduced_costs >= allowance] = -np.inf
        self.offset += bound
        self._narrow(graph.with_values(tables))

    @contextmanager
    def core(self, bound: float, reduced_costs: FloatArray, depth: float) -> Iterator[Self]:
        """Lend the bounds of a smaller problem, without the states that cost `depth` or more.

        A joint state that it leaves out lies at least that far below the remainder's `bound`.
        """
        core, graph = copy.copy(self), self.remainder
        tables = graph.log_values.copy()
        tables[: graph.n_states][reduced_costs >= depth] = -np.inf
        core._narrow(graph.with_values(tables))
        yield core
        self.offer(core.states)
        self.cap(max(core.upper - self.offset, bound - depth))

    def result(self) -> Decoding:
        """Return the best state of the graph that was reduced, which is a possible one."""
        if self.lower == -math.inf:
            if self.settled:
                raise ImpossibleEvidenceError
            graph = self.graph
            self.offer(require_possible_state(graph, graph.log_values[: graph.n_states]))
        states = self.reduction.expand_states(self.states)
        return Decoding(states, self.lower, max(self.lower, self.upper))

    def _narrow(self, graph: FactorGraph) -> None:
        """Make the remainder what the zeros leave of a graph."""
        try:
            pruning = Reduction(graph, Evidence(np.full(graph.n_variables, FREE, dtype=np.intp)))
        except ImpossibleEvidenceError:
            self.cap(-math.inf)
            return
        self.remainder, self.offset = pruning.graph, self.offset + pruning.log_constant
        if pruning.graph.n_states < graph.n_states:
            self._prunings = (pruning, *self._prunings)
        if not self.remainder.n_variables:
            self.offer_remaining(np.empty(0, dtype=np.intp))
            self.cap(-math.inf)
