"""Factor tables with the evidence applied, and all that follows from it by the zeros."""

import numpy as np

from pgm_ext._kernels import tables_structure
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.errors import ImpossibleEvidenceError
from pgm_ext.networks.evidence import FREE, Evidence
from pgm_ext.networks.graph import FactorGraph

_SEARCH_ROUNDS = 40


class Reduction:
    """The smaller graph that remains given the evidence, and the way back from it.

    States that the evidence and the zeros rule out are dropped until the graph is arc consistent,
    variables left with one state go, and factors over the same variables merge. This takes time
    linear in the tables, unless zeros make it revisit them.

    Attributes
    ----------
    graph
        What remains, possibly nothing. Its first factors are one over each variable, so
        ``graph.log_values[:graph.n_states]`` are the unary weights. Its scopes are sorted.
    log_constant
        What must be added to the log partition function of `graph`.
    renamed
        Each original variable's position in `graph`, or -1 if its state is settled.

    Raises
    ------
    ImpossibleEvidenceError
        If some variable is left with no state.
    """

    def __init__(self, original: FactorGraph, evidence: Evidence) -> None:
        starts, sizes = original.state_offsets[:-1], original.cardinalities
        self._original = original
        self._owners = np.arange(original.n_variables).repeat(sizes)
        self._states = np.arange(original.n_states) - starts[self._owners]

        soft = np.zeros(original.n_states)
        for position, log_likelihood in evidence.log_likelihoods.items():
            soft[starts[position] : starts[position] + sizes[position]] = log_likelihood
        observed = evidence.states[self._owners]
        allowed = ((observed == FREE) | (observed == self._states)) & (soft > -np.inf)
        consistent = (
            not original.has_zeros.any()
            or tables_structure.Constraints(original, allowed, original.has_zeros).prune()
        )
        counts = np.add.reduceat(allowed, starts, dtype=np.intp)
        if not (consistent and counts.all()):
            raise ImpossibleEvidenceError

        self._allowed = allowed
        free = counts > 1
        self.renamed = np.where(free, free.cumsum() - 1, -1)
        self._kept = np.flatnonzero(allowed & free[self._owners])
        self._settled = np.flatnonzero(allowed & ~free[self._owners])

        cardinalities = counts[free]
        scopes, scope_offsets, table_offsets, targets = tables_structure.merge_scopes(
            original, self.renamed, cardinalities
        )
        ranks = np.where(
            allowed, allowed.cumsum() - 1 - (counts.cumsum() - counts)[self._owners], -1
        )
        self._places = tables_structure.map_entries(
            original, self.renamed, ranks, targets, cardinalities, table_offsets
        )
        sums = np.bincount(self._places, original.log_values, table_offsets[-1] + 2).astype(float)
        sums[: len(self._kept)] += soft[self._kept]
        self.log_constant = float(sums[-2] + soft[self._settled].sum())
        self.graph = FactorGraph(cardinalities, scopes, scope_offsets, sums[:-2], table_offsets)

    def allowed_states(self, position: int) -> IntArray:
        """Return the states that remain to an original variable."""
        first, stop = self._original.state_offsets[position : position + 2]
        return np.flatnonzero(self._allowed[first:stop])

    def expand_beliefs(self, beliefs: FloatArray) -> FloatArray:
        """Turn probabilities over the remaining states into the original (n, K) marginals."""
        full = np.zeros((self._original.n_variables, self._original.cardinalities.max()))
        full[self._owners[self._settled], self._states[self._settled]] = 1
        full[self._owners[self._kept], self._states[self._kept]] = beliefs
        return full

    def restrict_beliefs(self, full: FloatArray) -> FloatArray:
        """Pick the remaining states' entries from an (n, K) array."""
        return full[self._owners[self._kept], self._states[self._kept]]

    def expand_states(self, states: IntArray) -> IntArray:
        """Turn joint states of the remaining variables, along the last axis, into original ones."""
        full = np.empty((*states.shape[:-1], self._original.n_variables), dtype=np.intp)
        full[..., self.renamed < 0] = self._states[self._settled]
        full[..., self.renamed >= 0] = self._states[self._kept][
            states + self.graph.state_offsets[:-1]
        ]
        return full

    def expand_factor_marginals(self, marginals: FloatArray) -> FloatArray:
        """Turn the marginals of the remaining factors into those of the original ones."""
        return np.concatenate([marginals, [1, 0]])[self._places]


def find_possible_state(graph: FactorGraph, preference: FloatArray) -> IntArray | None:
    """Search an arc-consistent graph for a joint state of positive weight.

    Each variable tries its states in the order of `preference`, an array over states. The problem
    is NP-hard, so the search restarts with the variables that caused most dead ends in front, and
    after a fixed amount of work returns None.

    Raises
    ------
    ImpossibleEvidenceError
        If the search shows that there is no such state.
    """
    allowed = np.ones(graph.n_states, dtype=bool)
    constraints = tables_structure.Constraints(graph, allowed, graph.has_zeros)
    states = np.empty(graph.n_variables, dtype=np.intp)
    conflicts = np.zeros(graph.n_variables)
    order = graph.traversal.variables
    # Enough to reach the bottom without a dead end: a factor is read again per state removed.
    descent = 2 * len(graph.log_values) * min(graph.widest_scope, 32)
    for attempt in range(_SEARCH_ROUNDS):
        found = constraints.search(
            order, preference, descent + 1e4 * 1.2**attempt, states, conflicts
        )
        if found:
            return states
        if found is not None:
            raise ImpossibleEvidenceError
        order = order[np.argsort(-conflicts[order], kind="stable")]
    return None
