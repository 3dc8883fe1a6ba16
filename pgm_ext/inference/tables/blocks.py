"""Disjoint blocks of variables, each compiled for exact inference given the others."""

from functools import cached_property

import numpy as np

from pgm_ext._kernels import tables_blocks
from pgm_ext._utils.checks import MEMORY_LIMIT, check_memory
from pgm_ext._utils.numerics import offsets_of
from pgm_ext._utils.types import IntArray
from pgm_ext.networks.graph import FactorGraph

NO_BLOCK = -1
_BYTES_PER_ENTRY = 32  # a conditional, a joint, a message and a few indices
_MOST_ICM_SWEEPS = 100  # a guard: the sweeps stop as soon as one gains nothing


class Blocks:
    """A bucket tree for each block of a reduced graph.

    Step i eliminates the variable ``order[i]``. Its clique is its separator and then itself, and
    its parent is the step of the separator's first variable to go. A term is a factor as one block
    sees it. Every ``x_offsets`` says where each piece of its array starts.

    Parameters
    ----------
    graph
        The graph of a `Reduction`.
    labels
        Each variable's block, or `NO_BLOCK`.

    Attributes
    ----------
    block_offsets, term_offsets
        The steps of each block, and the terms of each step.
    entry_offsets, row_offsets
        Each step's part of the arrays over the states of cliques, and of separators.
    lifts
        For each step, the row that each entry of its parent's table selects.
    maps
        For each term, the entry of its factor that each entry of its step's table selects, with
        the variables of other blocks in state 0.
    edge_terms
        The term that each edge of the graph belongs to.
    mass_offsets
        Each term's part of an array that holds a table shaped like its factor's.
    """

    def __init__(self, graph: FactorGraph, labels: IntArray) -> None:
        self.graph, self.labels = graph, labels
        self._eliminate()
        steps = np.full(graph.n_variables, NO_BLOCK)
        steps[self.order] = np.arange(len(self.order))
        self._link_steps(steps)
        self._place_terms(steps)

    def _eliminate(self) -> None:
        graph, labels = self.graph, self.labels
        sizes = np.bincount(labels[labels != NO_BLOCK])
        limits = np.full(len(sizes), MEMORY_LIMIT / _BYTES_PER_ENTRY)
        done = tables_blocks.Elimination(graph, labels, limits)
        advice = "That is a lower bound. Choose smaller or sparser clusters."
        check_memory(_BYTES_PER_ENTRY * done.costs.sum(), "The clusters' tables", advice=advice)

        members, self.clique_offsets = done.cliques()
        self.order = members[self.clique_offsets[:-1]]
        self.block_offsets = offsets_of(sizes[sizes > 0])
        self.cliques = np.roll(members, -1)  # each variable moves from first to last in its clique
        self.cliques[self.clique_offsets[1:] - 1] = self.order
        entries = np.multiply.reduceat(graph.cardinalities[self.cliques], self.clique_offsets[:-1])
        self.entry_offsets = offsets_of(entries)
        self.row_offsets = offsets_of(entries // graph.cardinalities[self.order])
        self.n_entries, self.n_rows = int(self.entry_offsets[-1]), int(self.row_offsets[-1])

    def _link_steps(self, steps: IntArray) -> None:
        starts, own = self.clique_offsets[:-1], self.clique_offsets[1:] - 1
        later = steps[self.cliques]
        later[own] = len(self.order)
        self.parents = np.where(own > starts, np.minimum.reduceat(later, starts), -1)
        strides = np.ones(len(self.cliques), dtype=np.intp)
        for back in range(2, (own - starts).max(initial=0) + 1):
            axes = (own - back)[own - back >= starts]
            strides[axes] = strides[axes + 1] * self.graph.cardinalities[self.cliques[axes + 1]]
        self.lift_offsets = offsets_of(np.append(np.diff(self.entry_offsets), 0)[self.parents])
        self.lifts = tables_blocks.project(
            self.graph.cardinalities,
            *(self.cliques, self.clique_offsets, self.parents),
            *(self.cliques, strides, starts, own, self.lift_offsets),
        )

    def _place_terms(self, steps: IntArray) -> None:
        """Give each term to the step of its first variable to go."""
        graph = self.graph
        edges = np.flatnonzero(self.labels[graph.scopes] != NO_BLOCK)
        edges = edges[np.argsort(steps[graph.scopes[edges]], kind="stable")]
        codes = graph.edge_factors[edges] * graph.n_variables + self.labels[graph.scopes[edges]]
        _, firsts, terms = np.unique(codes, return_index=True, return_inverse=True)
        self.edge_terms = np.full(len(graph.scopes), -1)
        self.edge_terms[edges] = firsts.argsort().argsort()[terms]
        leading = edges[np.sort(firsts)]
        hosts, self.term_factors = steps[graph.scopes[leading]], graph.edge_factors[leading]
        self.term_offsets = offsets_of(np.bincount(hosts))
        self.mass_offsets = offsets_of(np.diff(graph.table_offsets)[self.term_factors])
        self.map_offsets = offsets_of(np.diff(self.entry_offsets)[hosts])
        check_memory(4 * self.map_offsets[-1], "The indices of the clusters' tables")
        starts, ends = (graph.scope_offsets[self.term_factors + end] for end in (0, 1))
        self.maps = tables_blocks.project(
            graph.cardinalities,
            *(self.cliques, self.clique_offsets, hosts),
            *(graph.scopes, graph.strides, starts, ends, self.map_offsets),
        )

    @property
    def independent(self) -> bool:
        """Whether no factor spans two blocks, given that every variable is in one."""
        return len(self.term_factors) == len(self.graph.scope_offsets) - 1

    @cached_property
    def entries(self) -> IntArray:
        """For each term and entry of its factor, that entry's place in `graph.log_values`."""
        return _ranges(self.graph.table_offsets[self.term_factors], np.diff(self.mass_offsets))

    @cached_property
    def edge_states(self) -> tuple[IntArray, IntArray, IntArray]:
        """For each edge and entry of its factor: its place among masses, the edge and its state."""
        graph = self.graph
        sizes = np.diff(graph.table_offsets)[graph.edge_factors]
        edges = np.arange(len(sizes)).repeat(sizes)
        within = _ranges(np.zeros_like(sizes), sizes)
        states = within // graph.strides[edges] % graph.cardinalities[graph.scopes[edges]]
        return self.mass_offsets[self.edge_terms[edges]] + within, edges, states

    @cached_property
    def places(self) -> IntArray:
        """For each term and entry of its factor, where the term keeps that entry's mass."""
        at, edges, states = self.edge_states
        shifts = np.bincount(at, states * self.graph.strides[edges]).astype(np.intp)
        return self.mass_offsets[:-1].repeat(np.diff(self.mass_offsets)) + shifts


def block_icm(graph: FactorGraph, passes: list[tables_blocks.Passes], states: IntArray) -> float:
    """Block ICM: set blocks of `states` to their best while that helps; return the log weight."""
    log_weight = graph.log_weight(states)
    for _ in range(_MOST_ICM_SWEEPS):
        for kernel in passes:
            kernel.maximise(states)
        before, log_weight = log_weight, graph.log_weight(states)
        if log_weight <= before:
            break
    return log_weight


def _ranges(starts: IntArray, lengths: IntArray) -> IntArray:
    """Join the ranges that have these starts and lengths."""
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(lengths)
