"""Factor tables with the evidence applied, and all that follows from it by the zeros."""

from functools import cached_property

import numpy as np

from pgm_ext._kernels import tables_forms, tables_structure
from pgm_ext._utils.types import BoolArray, FloatArray, IntArray
from pgm_ext.errors import ImpossibleEvidenceError
from pgm_ext.networks.evidence import Evidence
from pgm_ext.networks.graph import FactorGraph


class Reduction:
    """The smaller graph that remains given the evidence, and the way back from it.

    States that the evidence and the zeros rule out are dropped until the graph is arc consistent
    (Mackworth, 1977), variables left with one state go, and factors over the same variables merge.
    This takes time linear in the tables, unless zeros make it revisit them. An array over states is
    laid out by `state_offsets`, in either graph.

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
        self._original = original
        allowed = tables_forms.allow_states(original, evidence.states)
        virtual = _virtual_weights(original, evidence)
        if virtual is not None:
            allowed &= virtual > -np.inf
        has_zeros = _prune(original, allowed)
        self._merge(allowed, virtual)
        # Factors that merge can rule out together what none of them does alone.
        while has_zeros:
            remaining = np.ones(self.graph.n_states, dtype=bool)
            if not _prune(self.graph, remaining) or remaining.all():
                break
            allowed[allowed & (self.renamed >= 0).repeat(original.cardinalities)] = remaining
            self._merge(allowed, virtual)

    def _merge(self, allowed: BoolArray, virtual: FloatArray | None) -> None:
        """Build the graph over the `allowed` states."""
        original = self._original
        ranked = tables_forms.rank_states(original, allowed)
        if ranked is None:
            raise ImpossibleEvidenceError
        self._ranks, self.renamed, cardinalities = ranked
        scopes, scope_offsets, table_offsets, targets = tables_forms.merge_scopes(
            original, self.renamed, cardinalities
        )
        self._places, sums = tables_forms.merge_tables(original, *ranked, targets, table_offsets)
        if virtual is not None:
            remains = (self.renamed >= 0).repeat(original.cardinalities)
            sums[: cardinalities.sum()] += virtual[allowed & remains]
            sums[-1] += virtual[allowed & ~remains].sum()
        self.log_constant = float(sums.item(-1))
        n = original.n_counters and int(np.count_nonzero(self.renamed[-original.n_counters :] >= 0))
        self.graph = FactorGraph(cardinalities, scopes, scope_offsets, sums[:-1], table_offsets, n)

    @cached_property
    def _allowed(self) -> tuple[IntArray, IntArray]:
        """The original variable and index of each state that is not ruled out."""
        original, places = self._original, np.flatnonzero(self._ranks >= 0)
        owners = np.arange(original.n_variables).repeat(original.cardinalities)[places]
        return owners, places - original.state_offsets[owners]

    def allowed_states(self, position: int) -> IntArray:
        """Return the states that remain to an original variable."""
        first, stop = self._original.state_offsets[position : position + 2]
        return np.flatnonzero(self._ranks[first:stop] >= 0)

    @property
    def slots(self) -> IntArray:
        """The place of each remaining state among the original ones."""
        remains = (self.renamed >= 0).repeat(self._original.cardinalities)
        return (remains & (self._ranks >= 0)).nonzero()[0]

    def expand_beliefs(self, beliefs: FloatArray) -> FloatArray:
        """Turn probabilities over the remaining states into ones over the original states."""
        full = (self._ranks >= 0).astype(np.float64)
        full[self.slots] = beliefs
        return full

    def restrict_beliefs(self, full: FloatArray) -> FloatArray:
        """Pick the remaining states' entries from an array over the original states."""
        return full[self.slots]

    def expand_states(self, states: IntArray) -> IntArray:
        """Turn joint states of the remaining variables, along the last axis, into original ones."""
        owners, indices = self._allowed
        kept = self.renamed[owners] >= 0
        full = np.empty((*states.shape[:-1], self._original.n_variables), dtype=np.intp)
        full[..., self.renamed < 0] = indices[~kept]
        full[..., self.renamed >= 0] = indices[kept][states + self.graph.state_offsets[:-1]]
        return full

    def expand_factor_marginals(self, marginals: FloatArray) -> FloatArray:
        """Turn the marginals of the remaining factors into those of the original ones."""
        return np.concatenate([marginals, [1, 0]])[self._places]


def _virtual_weights(graph: FactorGraph, evidence: Evidence) -> FloatArray | None:
    """Return the virtual evidence, if there is any, as log weights over the states."""
    if not (given := evidence.log_likelihoods):
        return None
    weights, weighted = np.zeros(graph.n_states), np.zeros(graph.n_variables, dtype=bool)
    weighted[positions := sorted(given)] = True
    weights[weighted.repeat(graph.cardinalities)] = np.concatenate([given[i] for i in positions])
    return weights


def _prune(graph: FactorGraph, allowed: BoolArray) -> bool:
    """Clear the `allowed` flags that arc consistency rules out; say whether there are zeros."""
    zeros = tables_forms.find_zeros(graph.log_values, graph.table_offsets)
    if zeros is not None and not tables_structure.Constraints(graph, allowed, zeros).prune():
        raise ImpossibleEvidenceError
    return zeros is not None
