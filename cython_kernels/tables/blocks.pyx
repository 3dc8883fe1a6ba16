"""Exact inference inside blocks of variables, given the states or the beliefs of the others.

Blocked Gibbs sampling, block ICM and structured mean field give block B the distribution

    q_B(x_B) ∝ exp β Σ_f E[log ψ_f | x_B],

with the expectation under the other blocks' states or distributions. block_passes.pxd solves it.
All tables are flat, and pgm_ext.inference.tables.blocks.Blocks describes their offsets.

Jensen, Kjærulff and Kong, "Blocking Gibbs sampling in very large probabilistic expert
systems", 1995.
Xing, Jordan and Russell, "A generalized mean field algorithm for variational inference in
exponential families", 2003.
"""

import numpy as np

from pgm_ext._kernels.tables_elimination import Eliminator

from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t, uint64_t

from common.buffers cimport data_of, doubles, integers
from common.draws cimport random_bits
from common.vecmath cimport fill, largest
from tables.block_passes cimport (
    Plan, Tables, collect, distribute, draw, expected_logs, flip_clusters, load, store_masses,
)
from tables.factor_graph cimport Graph, entry_at, next_entry, table_size, view


def interactions(graph, double depth):
    """Return the range of each factor's log table once its main effects are taken out.

    Entries count as at most `depth` below the table's peak.
    """
    cdef Graph g = view(graph)
    result = np.zeros(g.n_factors)
    cdef double[::1] out = result, means = np.zeros(g.message_offsets[g.scope_offsets[g.n_factors]])
    cdef Py_ssize_t[::1] digits = np.zeros(graph.largest_arity, dtype=np.intp)
    cdef Py_ssize_t factor, entry, edge, first, size, subtracting
    cdef double floor, value, low, high
    cdef double* mean
    with nogil:
        for factor in range(g.n_factors):
            first, size = g.scope_offsets[factor], table_size(&g, factor)
            floor = largest(g.log_values + g.table_offsets[factor], size) - depth
            for subtracting in range(2):
                low, high = INFINITY, -INFINITY
                for entry in range(g.table_offsets[factor], g.table_offsets[factor + 1]):
                    value = max(g.log_values[entry] - floor, 0)
                    for edge in range(first, g.scope_offsets[factor + 1]):
                        mean = &means[g.message_offsets[edge] + digits[edge - first]]
                        if subtracting:
                            value -= mean[0]
                        else:
                            mean[0] += value * g.cardinalities[g.scopes[edge]] / size
                    low, high = min(low, value), max(high, value)
                    next_entry(&g, factor, &digits[0])
            out[factor] = high - low
    return result


cdef class Elimination:
    """Weighted min-fill inside each block, which gives up on a block that passes its allowance.

    `labels` is each variable's block, or -1 for none. `costs` holds the entries in each block's
    tables, or a lower bound above its allowance.
    """

    cdef readonly object costs
    cdef object eliminator

    def __init__(self, graph, labels, allowances):
        self.eliminator = Eliminator(graph, labels, True, 0, 0)
        self.costs = self.eliminator.run_blocks(allowances)

    def cliques(self):
        """Return what `Eliminator.cliques` does, block by block. No cost may pass its allowance."""
        return self.eliminator.cliques()


def project(
    const Py_ssize_t[::1] cardinalities,
    const Py_ssize_t[::1] cliques,
    const Py_ssize_t[::1] clique_offsets,
    const Py_ssize_t[::1] hosts,
    const Py_ssize_t[::1] members,
    const Py_ssize_t[::1] strides,
    const Py_ssize_t[::1] starts,
    const Py_ssize_t[::1] ends,
    const Py_ssize_t[::1] map_offsets,
):
    """Return, for each guest table, the place in it that each entry of its host clique selects.

    Guest j is over ``members[starts[j]:ends[j]]``, with those `strides`. A member that the host
    lacks stays in state 0. A host of -1 is none.
    """
    maps = np.zeros(map_offsets[hosts.shape[0]], dtype=np.int32)
    cdef int32_t[::1] out = maps
    cdef Py_ssize_t guest, axis, j, k, size, stride, n_states, place
    cdef int32_t* table
    with nogil:
        for guest in range(hosts.shape[0]):
            if hosts[guest] < 0:
                continue
            table, size = &out[map_offsets[guest]], 1
            for axis in range(clique_offsets[hosts[guest]], clique_offsets[hosts[guest] + 1]):
                stride, n_states = 0, cardinalities[cliques[axis]]
                for j in range(starts[guest], ends[guest]):
                    stride = strides[j] if members[j] == cliques[axis] else stride
                for j in range(size - 1, -1, -1):
                    place = table[j]
                    for k in range(n_states):
                        table[j * n_states + k] = place + k * stride
                size *= n_states
    return maps


def indicators(graph, const Py_ssize_t[::1] states):
    """Return 1 for the entry of each factor that a joint state selects, and 0 for the others."""
    cdef Graph g = view(graph)
    result = np.zeros(g.table_offsets[g.n_factors])
    cdef double[::1] out = result
    cdef Py_ssize_t factor
    for factor in range(g.n_factors):
        out[entry_at(&g, factor, &states[0])] = 1
    return result


def swendsen_wang(
    graph,
    const double[::1] chances,
    const double[::1] log_excess,
    Py_ssize_t[::1] states,
    Py_ssize_t first,
    Py_ssize_t second,
    uint64_t key,
):
    """Bond factors at random, and let each bonded cluster swap the states `first` and `second`."""
    cdef Graph g = view(graph)
    cdef Py_ssize_t[::1] scratch = np.empty(2 * g.n_variables + g.n_factors, dtype=np.intp)
    cdef double[::1] gains = np.zeros(g.n_variables)
    with nogil:
        flip_clusters(
            &g, &chances[0], &log_excess[0], &states[0], first, second, random_bits(key, 0),
            &scratch[0], &gains[0],
        )


cdef class Passes:
    """Sweeps over the blocks, with working tables of their own.

    After a sweep, `conditionals` holds each variable's distribution given its separator. After one
    that gave marginals, `joints` and `rows` hold those of the cliques and the separators.
    """

    cdef readonly object conditionals, joints, rows
    cdef object graph, blocks
    cdef Graph g
    cdef Plan plan
    cdef Tables tables

    def __init__(self, graph, blocks, conditionals=None):
        self.graph, self.blocks, self.g = graph, blocks, view(graph)
        self.plan.n_blocks = len(blocks.block_offsets) - 1
        self.plan.lifts = <const int32_t*>data_of(blocks.lifts, sizeof(int32_t))
        self.plan.maps = <const int32_t*>data_of(blocks.maps, sizeof(int32_t))
        self.plan.block_offsets = integers(blocks.block_offsets)
        self.plan.order = integers(blocks.order)
        self.plan.cliques = integers(blocks.cliques)
        self.plan.clique_offsets = integers(blocks.clique_offsets)
        self.plan.entry_offsets = integers(blocks.entry_offsets)
        self.plan.row_offsets = integers(blocks.row_offsets)
        self.plan.parents = integers(blocks.parents)
        self.plan.lift_offsets = integers(blocks.lift_offsets)
        self.plan.term_offsets = integers(blocks.term_offsets)
        self.plan.term_factors = integers(blocks.term_factors)
        self.plan.edge_terms = integers(blocks.edge_terms)
        self.plan.mass_offsets = integers(blocks.mass_offsets)
        self.plan.map_offsets = integers(blocks.map_offsets)
        self.joints, self.rows = np.zeros(blocks.n_entries), np.zeros(blocks.n_rows)
        self.conditionals = np.zeros(blocks.n_entries) if conditionals is None else conditionals
        self.tables.conditionals = doubles(self.conditionals)
        self.tables.joints, self.tables.rows = doubles(self.joints), doubles(self.rows)

    def sample(
        self,
        Py_ssize_t[::1] states,
        double beta,
        uint64_t key,
        double[::1] sums=None,
        const Py_ssize_t[::1] slots=None,
    ):
        """Redraw each block given the others; False if one had no possible state.

        The conditional probability of state s is added to ``sums[slots[s]]``.
        """
        cdef Py_ssize_t block
        cdef bint possible = True
        key = random_bits(key, 0)
        with nogil:
            for block in range(self.plan.n_blocks):
                load(&self.g, &self.plan, &self.tables, block, &states[0], NULL, beta)
                possible &= collect(&self.g, &self.plan, &self.tables, block, False)
                draw(&self.g, &self.plan, &self.tables, block, &states[0], key)
                if sums is not None:
                    distribute(&self.g, &self.plan, &self.tables, block, &sums[0], &slots[0])
        return possible

    def redraw(self, Py_ssize_t[::1] states, uint64_t key):
        """Draw every block from the `conditionals` as they stand."""
        cdef Py_ssize_t block
        key = random_bits(key, 0)
        with nogil:
            for block in range(self.plan.n_blocks):
                draw(&self.g, &self.plan, &self.tables, block, &states[0], key)

    def maximise(self, Py_ssize_t[::1] states):
        """Set each block to its best state given the others."""
        cdef Py_ssize_t block
        with nogil:
            for block in range(self.plan.n_blocks):
                load(&self.g, &self.plan, &self.tables, block, &states[0], NULL, 1)
                collect(&self.g, &self.plan, &self.tables, block, True)
                draw(&self.g, &self.plan, &self.tables, block, &states[0], 0)

    def mean_field(
        self,
        const Py_ssize_t[::1] places,
        double[::1] masses,
        double[::1] potentials,
        double[::1] beliefs,
        double beta,
        double damping,
        bint backwards,
    ):
        """Update each block given the others' `masses`, and add the marginals to `beliefs`.

        Returns the largest change in a mass.
        """
        cdef const Plan* plan = &self.plan
        cdef double[::1] fresh = np.empty(potentials.shape[0] + 1)
        cdef Py_ssize_t turn, block, first, last, term, j, start, end
        cdef double change = 0, kept
        with nogil:
            for turn in range(plan.n_blocks):
                block = plan.n_blocks - 1 - turn if backwards else turn
                first = plan.term_offsets[plan.block_offsets[block]]
                last = plan.term_offsets[plan.block_offsets[block + 1]]
                start, end, kept = plan.mass_offsets[first], plan.mass_offsets[last], damping
                fill(&fresh[start], 0, end - start)
                for term in range(first, last):
                    expected_logs(&self.g, plan, term, &places[0], &masses[0], &fresh[0])
                # A mixture of logs could never revive a state, so such a step is not damped.
                for j in range(start, end):
                    kept = 0 if potentials[j] == -INFINITY < fresh[j] else kept
                for j in range(start, end):
                    potentials[j] = (
                        kept * potentials[j] + (1 - kept) * fresh[j] if kept else fresh[j]
                    )
                    fresh[j] = masses[j]
                load(&self.g, plan, &self.tables, block, NULL, &potentials[0], beta)
                collect(&self.g, plan, &self.tables, block, False)
                distribute(&self.g, plan, &self.tables, block, &beliefs[0], NULL)
                fill(&masses[start], 0, end - start)
                store_masses(plan, &self.tables, block, &masses[0])
                for j in range(start, end):
                    change = max(change, fabs(masses[j] - fresh[j]))
        return change
