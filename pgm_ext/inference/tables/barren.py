"""Pruning of Bayesian networks: a variable with no observed or queried descendant sums to 1."""

from typing import NamedTuple

import numpy as np

from pgm_ext._utils.types import BoolArray, IntArray
from pgm_ext.inference.tables.junction_tree import JunctionTree
from pgm_ext.networks.directed import find_barren
from pgm_ext.networks.evidence import FREE, Evidence
from pgm_ext.networks.graph import FactorGraph
from pgm_ext.networks.reduction import Reduction

_MOST_PLANNING = 2 * 10**9  # in clique entries, as are all costs here
_MISFIT_PENALTY = 1000


class Cover(NamedTuple):
    """Sets of targets, and what it costs to give each a junction tree of its own."""

    groups: list[IntArray]
    cost: float


def part_overhead(graph: FactorGraph) -> int:
    """Return the cost, in clique entries, of pruning a network and planning for what remains."""
    return 40_000 + 200 * graph.n_variables + 2 * len(graph.log_values)


class Pruner:
    """The parts of a Bayesian network that queries need, given one set of evidence."""

    def __init__(self, graph: FactorGraph, evidence: Evidence, memory_limit: float) -> None:
        self.graph, self.evidence, self.memory_limit = graph, evidence, memory_limit
        self._children = graph.scopes[graph.scope_offsets[:-1]]

    def needed(self, targets: IntArray) -> BoolArray:
        """Flag the targets, the variables with evidence, and all their ancestors."""
        return ~find_barren(self.graph, self.evidence, targets)

    def reduce(self, targets: IntArray) -> Reduction:
        """Apply the evidence to what the targets need. The other variables count as in state 0."""
        needed = self.needed(targets)
        evidence = Evidence(self.evidence.states * needed, self.evidence.log_likelihoods)
        return Reduction(self.graph.select(needed[self._children]), evidence)

    def split(self, targets: IntArray) -> list[IntArray]:
        """Return groups of variables whose ancestors include all the targets.

        Barren variables join their parents in cliques that no single marginal needs, so several
        small trees can cost far less than one. The groups come from halving while that pays.
        """
        graph, needed = self.graph, self.needed(targets)
        n_factors = np.bincount(
            graph.scopes[needed[self._children][graph.edge_factors]], minlength=graph.n_variables
        )
        sinks = (n_factors == 1) & (self.evidence.states == FREE)
        sinks[list(self.evidence.log_likelihoods)] = False
        order = graph.traversal.variables  # neighbours, which share ancestors, stay together
        least = self._cost(targets[:0])
        n_plans = _MOST_PLANNING // part_overhead(graph)
        return self._cover(order[sinks[order]], least, n_plans).groups

    def _cover(self, sinks: IntArray, least: float, n_plans: int) -> Cover:
        """Return the cheaper of one tree and the covers of the halves; no tree is under `least`."""
        whole = Cover([sinks], self._cost(sinks))
        if len(sinks) < 2 or n_plans < 2 or whole.cost <= 4 * least:
            return whole
        first = self._cover(sinks[: len(sinks) // 2], least, n_plans // 2)
        if first.cost + least >= whole.cost:
            return whole
        second = self._cover(sinks[len(sinks) // 2 :], least, n_plans // 2)
        halves = Cover(first.groups + second.groups, first.cost + second.cost)
        return halves if halves.cost < whole.cost else whole

    def _cost(self, targets: IntArray) -> float:
        tree = JunctionTree(self.reduce(targets).graph, memory_limit=self.memory_limit, quick=True)
        return part_overhead(self.graph) + tree.work * (1 if tree.fits else _MISFIT_PENALTY)
