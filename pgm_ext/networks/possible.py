"""The search for a joint state of positive weight in an arc-consistent graph."""

import math
from collections.abc import Iterator

import numpy as np

from pgm_ext._kernels import tables_structure
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.errors import ImpossibleEvidenceError
from pgm_ext.networks.graph import FactorGraph
from pgm_ext.networks.parities import solve_parities

# A search restarts with a geometrically growing allowance (Walsh, 1999), in table entries read.
# Together these come to about 7e7 entries beyond the descents themselves.
_SEARCH_ROUNDS, _FIRST_ALLOWANCE, _ALLOWANCE_GROWTH = 40, 1e4, 1.2
_MOST_REREADINGS = 32  # of one factor, that a descent without a dead end is allowed

# For elimination over GF(2), in words of 64 bits added: a fraction of a second, and half a minute.
_USUAL_WORDS, _MOST_WORDS = 1e8, 1e10


class _Search:
    """The ways to a possible state. Each returns None if it gives up."""

    def __init__(self, graph: FactorGraph) -> None:
        self._graph, allowed = graph, np.ones(graph.n_states, dtype=bool)
        self._constraints = tables_structure.Constraints(graph, allowed, graph.has_zeros)

    def _run(
        self, order: IntArray, preference: FloatArray, allowance: float, conflicts: FloatArray
    ) -> IntArray | None:
        states, backtrack = np.empty(self._graph.n_variables, dtype=np.intp), allowance < math.inf
        found = self._constraints.search(order, preference, allowance, states, conflicts, backtrack)
        if found is False:
            raise ImpossibleEvidenceError
        return states if found else None

    def descend(self, preference: FloatArray, order: IntArray) -> IntArray | None:
        """Give each variable in turn the best state that is left to it, up to a dead end."""
        return self._run(order, preference, math.inf, np.zeros(self._graph.n_variables))

    def constant(self) -> IntArray | None:
        """Try every variable in its first state, and then in its last. Counters follow suit."""
        ranks, order = np.arange(float(self._graph.n_states)), np.arange(self._graph.n_variables)
        return _first(self.descend(sign * ranks, order) for sign in (-1, 1))

    def near(self, preference: FloatArray, most_words: float) -> IntArray | None:
        """Descend; then solve the parity equations that the zeros imply; then backtrack."""
        graph = self._graph
        if (states := self.descend(preference, graph.traversal.variables)) is not None:
            return states
        solution, complete = solve_parities(graph, preference, most_words)
        if complete:  # backtracking is no match for elimination here
            return solution
        if (states := self._backtrack(preference)) is not None or solution is None:
            return states
        guide = np.zeros(graph.n_states)
        guide[graph.state_offsets[:-1] + solution] = 1
        return self._backtrack(guide)

    def _backtrack(self, preference: FloatArray) -> IntArray | None:
        """Restart with the variables that caused most dead ends in front."""
        graph = self._graph
        order, conflicts = graph.traversal.variables, np.zeros(graph.n_variables)
        # Enough to reach the bottom without a dead end: a factor is read again per state removed.
        descent = 2 * len(graph.log_values) * min(graph.widest_scope, _MOST_REREADINGS)
        for attempt in range(_SEARCH_ROUNDS):
            allowance = descent + _FIRST_ALLOWANCE * _ALLOWANCE_GROWTH**attempt
            if (states := self._run(order, preference, allowance, conflicts)) is not None:
                return states
            order = order[np.argsort(-conflicts[order], kind="stable")]
        return None


def _first(attempts: Iterator[IntArray | None]) -> IntArray | None:
    return next((states for states in attempts if states is not None), None)


def find_possible_state(graph: FactorGraph, preference: FloatArray) -> IntArray | None:
    """Return a possible state that follows `preference`, an array over states, where it can.

    The problem is NP-hard, so after a fixed amount of work the result is None.

    Raises
    ------
    ImpossibleEvidenceError
        If the search shows that there is no such state.
    """
    return _Search(graph).near(preference, _MOST_WORDS)


def require_possible_state(graph: FactorGraph, preference: FloatArray) -> IntArray:
    """Return any possible state at all, for a method that cannot do without one."""
    states = find_possible_state(graph, preference)
    if states is None and (states := _Search(graph).constant()) is None:
        raise ValueError(
            "The zeros in the factors are too restrictive: a search found no state of positive "
            "probability, nor showed that there is none. Observe more variables, or put small "
            "weights in place of some zeros."
        )
    return states


def check_possible(graph: FactorGraph) -> None:
    """Raise `ImpossibleEvidenceError` if a short search shows that no state is possible."""
    # Arc consistency has settled the question for a tree.
    if graph.has_zeros.any() and not graph.traversal.is_forest:
        search = _Search(graph)
        if search.constant() is None:
            search.near(graph.log_values[: graph.n_states], _USUAL_WORDS)
