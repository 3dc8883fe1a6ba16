"""Factor tables with the indices by which kernels walk them as a graph."""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from pgm_ext._kernels import tables_forms, tables_structure
from pgm_ext._utils.numerics import offsets_of
from pgm_ext._utils.types import BoolArray, FloatArray, IntArray
from pgm_ext.networks.tables import FactorTables


class Traversal(NamedTuple):
    """A breadth-first walk over a factor graph."""

    variables: IntArray
    factors: IntArray
    is_forest: bool


class FactorGraph:
    """The arrays of `FactorTables`, without names, and indexed by edge.

    An edge joins a factor to a variable of its scope; edge e leads to the variable ``scopes[e]``.

    Attributes
    ----------
    n_variables, n_states
        The number of variables, and of their states together.
    n_counters
        How many of the last variables are counters, each between two consecutive factors.
    state_offsets
        Where each variable starts in an array that has an entry per state.
    edge_factors, strides
        Each edge's factor, and the step in that factor's table from one state to the next.
    message_offsets
        Where each edge starts in an array that has an entry per edge and state.
    incident, incident_offsets
        The edges of variable v are ``incident[incident_offsets[v]:incident_offsets[v + 1]]``.
    """

    def __init__(
        self,
        cardinalities: IntArray,
        scopes: IntArray,
        scope_offsets: IntArray,
        log_values: FloatArray,
        table_offsets: IntArray,
        n_counters: int = 0,
    ) -> None:
        self.cardinalities = cardinalities
        self.scopes = scopes
        self.scope_offsets = scope_offsets
        self.log_values = log_values
        self.table_offsets = table_offsets
        self.n_variables, self.n_counters = len(cardinalities), n_counters
        (
            self.state_offsets,
            self.message_offsets,
            self.edge_factors,
            self.strides,
            self.incident,
            self.incident_offsets,
        ) = tables_forms.index_edges(cardinalities, scopes, scope_offsets)
        self.n_states: int = self.state_offsets.item(-1)

    @classmethod
    def of(cls, tables: FactorTables) -> Self:
        """Index the general form."""
        return cls(
            tables.domain.cardinalities,
            tables.scopes,
            tables.scope_offsets,
            tables.log_values,
            tables.table_offsets,
            tables.domain.n_counters,
        )

    @cached_property
    def largest_arity(self) -> int:
        """The most variables in one scope."""
        return _largest_gap(self.scope_offsets)

    @cached_property
    def largest_table(self) -> int:
        """The most entries in one table."""
        return _largest_gap(self.table_offsets)

    @cached_property
    def widest_scope(self) -> int:
        """The most states, summed over the variables of one scope."""
        return _largest_gap(self.message_offsets[self.scope_offsets])

    @cached_property
    def message_states(self) -> IntArray:
        """For each edge and state, the place of that state in an array over states."""
        shifts = self.state_offsets[self.scopes] - self.message_offsets[:-1]
        return np.arange(self.message_offsets[-1]) + shifts.repeat(self.cardinalities[self.scopes])

    @cached_property
    def has_zeros(self) -> BoolArray:
        """Whether each factor holds a zero."""
        found = tables_forms.find_zeros(self.log_values, self.table_offsets)
        return np.zeros(len(self.table_offsets) - 1, dtype=bool) if found is None else found

    @cached_property
    def traversal(self) -> Traversal:
        """The breadth-first order, in which every factor of a tree comes after its parent."""
        variables, factors, n_components = tables_structure.breadth_first(self)
        is_forest = len(self.scopes) == len(variables) + len(factors) - n_components
        return Traversal(variables, factors, is_forest)

    @cached_property
    def peripheral_order(self) -> IntArray:
        """The variables in breadth-first order from a far end of the graph."""
        return tables_structure.breadth_first(self, self.traversal.variables[::-1].copy())[0]

    @cached_property
    def components(self) -> IntArray:
        """The number of each variable's connected component."""
        firsts = self.scopes[self.scope_offsets[self.edge_factors]]
        return tables_structure.components(self.n_variables, firsts, self.scopes)

    def with_values(self, log_values: FloatArray) -> Self:
        """Return this graph with other entries in its tables."""
        structure = self.cardinalities, self.scopes, self.scope_offsets
        return type(self)(*structure, log_values, self.table_offsets, self.n_counters)

    def with_factor(self, scope: IntArray) -> Self:
        """Return this graph with a last factor of ones over `scope`, unless that is empty."""
        if not len(scope):
            return self
        size = self.cardinalities[scope].prod()
        return type(self)(
            self.cardinalities,
            np.append(self.scopes, scope),
            np.append(self.scope_offsets, len(self.scopes) + len(scope)),
            np.append(self.log_values, np.zeros(size)),
            np.append(self.table_offsets, len(self.log_values) + size),
            self.n_counters,
        )

    def select(self, factors: BoolArray) -> Self:
        """Return the graph of the flagged factors, over the same variables."""
        arities, sizes = np.diff(self.scope_offsets), np.diff(self.table_offsets)
        return type(self)(
            self.cardinalities,
            self.scopes[factors.repeat(arities)],
            offsets_of(arities[factors]),
            self.log_values[factors.repeat(sizes)],
            offsets_of(sizes[factors]),
        )

    def log_weight(self, states: IntArray) -> float:
        """Return the log of the factors' product at a joint state."""
        return tables_structure.log_weight(self, states)


def _largest_gap(offsets: IntArray) -> int:
    return int((offsets[1:] - offsets[:-1]).max(initial=1))
