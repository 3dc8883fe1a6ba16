# cython: auto_pickle=False
"""Parallel tempering on a factor graph without zeros, with one replica in each vector lane.

The replicas of rung r sample exp(β_r S(x)) by Gibbs sweeps, where the score S is the log of the
factors' product. Neighbouring rungs exchange their states with probability

    min(1, exp((β_r - β_(r+1)) (S_(r+1) - S_r))).

States are (n_variables, WIDTH), with the replicas innermost.

Hukushima and Nemoto, "Exchange Monte Carlo method and application to spin glass simulations", 1996.
Houdayer, "A cluster Monte Carlo algorithm for 2-dimensional spin glasses", 2001.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY, exp
from libc.stdint cimport int32_t, uint32_t, uint64_t

from common.columns cimport softmax_columns
from common.draws cimport pick_columns, random_bits, uniform
from common.interrupt cimport count_work
from common.vecmath cimport fill, out_ptr, vexp
from tables.factor_graph cimport Graph, view

cdef enum:
    RUNGS = 32  # lanes r and RUNGS + r hold the two replicas of rung r; rung 0 is the coldest
    WIDTH = 2 * RUNGS
    EDGES_PER_INTERRUPT = 1 << 17

N_RUNGS = RUNGS


@cython.final
cdef class Replicas:
    """Two ladders of Gibbs chains, which exchange states along each ladder and clusters across.

    Attributes
    ----------
    best
        The most probable state that rung 0 has held.
    all_states
        The present state of every replica, (n_variables, 2 * N_RUNGS).
    """

    cdef readonly object best, all_states
    cdef object graph
    cdef Graph g
    cdef int32_t[:, ::1] states
    cdef double[:, ::1] logits
    cdef uint32_t[::1] differing, reached, fresh  # a bit for each rung
    cdef Py_ssize_t[::1] queue, best_states
    cdef double betas[WIDTH]
    cdef double scores[WIDTH]  # the log weight of each replica
    cdef double best_score
    cdef uint64_t key, n_draws
    cdef Py_ssize_t unchecked

    def __cinit__(self, graph, uint64_t key):
        self.graph, self.g, self.key, self.best_score = graph, view(graph), key, -INFINITY
        n, sizes = graph.n_variables, graph.cardinalities[:, None]
        self.all_states = np.random.default_rng(key).integers(0, sizes, (n, WIDTH), np.int32)
        self.states = self.all_states
        self.logits = np.empty((sizes.max(), WIDTH))
        self.differing, self.reached, self.fresh = np.zeros((3, n), dtype=np.uint32)
        self.queue = np.empty(n, dtype=np.intp)
        self.best_states = self.best = np.zeros(n, dtype=np.intp)

    def run(self, const double[::1] ladder, Py_ssize_t n_sweeps):
        """Sweep at the inverse temperatures of `ladder`, and return three averages.

        They are rung 0's conditionals, laid out by `state_offsets`; its factors' entries, laid out
        by `table_offsets`; and every rung's log weight after each sweep, (n_sweeps, 2, N_RUNGS).
        """
        cdef double[::1] per_state = np.zeros(self.g.state_offsets[self.g.n_variables])
        cdef double[::1] per_entry = np.zeros(self.g.table_offsets[self.g.n_factors])
        cdef double[:, ::1] scores = np.empty((n_sweeps, WIDTH))
        cdef Py_ssize_t sweep, v, r
        with nogil:
            for r in range(WIDTH):
                self.betas[r] = ladder[r % RUNGS]
            for sweep in range(n_sweeps):
                self.trade_cluster()
                for v in range(self.g.n_variables):
                    self.redraw(v, &per_state[self.g.state_offsets[v]])
                self.weigh(&per_entry[0])
                for r in range(WIDTH):
                    scores[sweep, r] = self.scores[r]
                self.exchange(sweep % 2)
        return (
            np.divide(per_state, 2 * n_sweeps),
            np.divide(per_entry, 2 * n_sweeps),
            np.reshape(scores, (n_sweeps, 2, RUNGS)),
        )

    cdef inline void locate(
        self, Py_ssize_t factor, Py_ssize_t skipped, int32_t* places
    ) noexcept nogil:
        """Find each replica's entry of a factor, with the edge `skipped` in state 0."""
        cdef Py_ssize_t edge, r
        cdef int32_t stride
        cdef const int32_t* states
        for r in range(WIDTH):
            places[r] = 0
        for edge in range(self.g.scope_offsets[factor], self.g.scope_offsets[factor + 1]):
            if edge != skipped:
                states, stride = &self.states[self.g.scopes[edge], 0], self.g.strides[edge]
                for r in range(WIDTH):
                    places[r] += stride * states[r]

    cdef inline void add_edge(self, Py_ssize_t edge, Py_ssize_t n_states) noexcept nogil:
        """Add a factor's rows to `logits`, give or take a constant for each replica."""
        cdef const Graph* g = &self.g
        cdef Py_ssize_t factor = g.edge_factors[edge], step = g.strides[edge], k, other
        cdef const double* table = g.log_values + g.table_offsets[factor]
        cdef Py_ssize_t size = g.table_offsets[factor + 1] - g.table_offsets[factor]
        cdef Py_ssize_t arity = g.scope_offsets[factor + 1] - g.scope_offsets[factor]
        cdef int32_t places[WIDTH]
        if arity <= 2 and size == n_states * arity:  # at most one other variable, of two states
            other = g.scope_offsets[factor] + g.scope_offsets[factor + 1] - 1 - edge
            for k in range(1, n_states):
                add_either(
                    &self.logits[k, 0],
                    &self.states[g.scopes[other], 0],
                    table[k * step] - table[0],
                    table[k * step + (arity - 1) * g.strides[other]]
                    - table[(arity - 1) * g.strides[other]],
                )
        else:
            self.locate(factor, edge, places)
            for k in range(n_states):
                add_entries(&self.logits[k, 0], table + k * step, places)

    cdef int redraw(self, Py_ssize_t v, double* sums) except -1 nogil:
        """Draw a variable in every replica, and add rung 0's conditionals to `sums`."""
        cdef const Graph* g = &self.g
        cdef Py_ssize_t slot, k, n_states = g.cardinalities[v]
        cdef double* weights = &self.logits[0, 0]
        fill(weights, 0, n_states * WIDTH)
        for slot in range(g.incident_offsets[v], g.incident_offsets[v + 1]):
            self.add_edge(g.incident[slot], n_states)
        if n_states == 2:
            draw_binary(weights, self.betas, self.key, self.n_draws, &self.states[v, 0])
        else:
            draw_any(weights, n_states, self.betas, self.key, self.n_draws, &self.states[v, 0])
        self.n_draws += WIDTH
        for k in range(n_states):
            sums[k] += weights[k * WIDTH] + weights[k * WIDTH + RUNGS]
        cdef Py_ssize_t n_edges = 1 + g.incident_offsets[v + 1] - g.incident_offsets[v]
        return count_work(&self.unchecked, n_states * n_edges, EDGES_PER_INTERRUPT)

    cdef void weigh(self, double* counts) noexcept nogil:
        """Work out `scores`; count the entries that rung 0 selects, and keep its best state."""
        cdef const Graph* g = &self.g
        cdef Py_ssize_t factor, v
        cdef int32_t places[WIDTH]
        fill(self.scores, 0, WIDTH)
        for factor in range(g.n_factors):
            self.locate(factor, -1, places)
            add_entries(self.scores, g.log_values + g.table_offsets[factor], places)
            counts[g.table_offsets[factor] + places[0]] += 1
            counts[g.table_offsets[factor] + places[RUNGS]] += 1
        cdef Py_ssize_t lane = RUNGS if self.scores[RUNGS] > self.scores[0] else 0
        if self.scores[lane] > self.best_score:
            self.best_score = self.scores[lane]
            for v in range(g.n_variables):
                self.best_states[v] = self.states[v, lane]

    cdef void exchange(self, Py_ssize_t parity) noexcept nogil:
        """Let every other pair of neighbouring rungs swap states, by Metropolis's rule."""
        cdef Py_ssize_t r, v, j, n_swaps = 0
        cdef Py_ssize_t swaps[RUNGS]
        cdef double gain
        cdef int32_t* states
        for r in range(parity, WIDTH - 1, 2):
            gain = (self.betas[r] - self.betas[r + 1]) * (self.scores[r + 1] - self.scores[r])
            if r + 1 != RUNGS and uniform(self.key, self.n_draws + r) < exp(min(gain, 0)):
                swaps[n_swaps] = r
                n_swaps += 1
        self.n_draws += WIDTH
        for v in range(self.g.n_variables):
            states = &self.states[v, 0]
            for j in range(n_swaps):
                r = swaps[j]
                states[r], states[r + 1] = states[r + 1], states[r]

    cdef void trade_cluster(self) noexcept nogil:
        """On each rung, swap the connected set of disagreements around one random variable.

        The two replicas' log weights keep their sum, so no such move is refused (Houdayer's move).
        """
        cdef Py_ssize_t v, n = self.g.n_variables
        cdef int32_t r
        cdef uint32_t bits
        cdef int32_t change
        cdef int32_t* states
        for v in range(n):
            states, bits = &self.states[v, 0], 0
            for r in range(RUNGS):
                bits |= <uint32_t>(states[r] != states[RUNGS + r]) << r
            self.differing[v], self.reached[v] = bits, 0
        self.flood(random_bits(self.key, self.n_draws) % <uint64_t>n)
        self.n_draws += 1
        for v in range(n):
            states, bits = &self.states[v, 0], self.reached[v]
            for r in range(RUNGS if bits else 0):
                change = (states[r] ^ states[RUNGS + r]) & -<int32_t>(bits >> r & 1)
                states[r] ^= change
                states[RUNGS + r] ^= change

    cdef void flood(self, Py_ssize_t origin) noexcept nogil:
        """Spread `reached` through `differing`, on all the rungs at once."""
        cdef const Graph* g = &self.g
        cdef Py_ssize_t v, u, slot, edge, factor, head = 0, n_queued = 1, n = g.n_variables
        cdef uint32_t bits, gained
        self.queue[0] = origin
        self.reached[origin] = self.fresh[origin] = self.differing[origin]
        while n_queued:
            v = self.queue[head]
            head, n_queued = head + 1 if head + 1 < n else 0, n_queued - 1
            bits, self.fresh[v] = self.fresh[v], 0
            for slot in range(g.incident_offsets[v], g.incident_offsets[v + 1]):
                factor = g.edge_factors[g.incident[slot]]
                for edge in range(g.scope_offsets[factor], g.scope_offsets[factor + 1]):
                    u = g.scopes[edge]
                    gained = bits & self.differing[u] & ~self.reached[u]
                    if gained:
                        if not self.fresh[u]:
                            self.queue[head + n_queued - (n if head + n_queued >= n else 0)] = u
                            n_queued += 1
                        self.fresh[u] |= gained
                        self.reached[u] |= gained


cdef inline void add_either(
    out_ptr sums, const int32_t* states, double if_zero, double if_one
) noexcept nogil:
    cdef Py_ssize_t r
    for r in range(WIDTH):
        sums[r] += if_zero + (if_one - if_zero) * states[r]


cdef inline void add_entries(
    out_ptr sums, const double* table, const int32_t* places
) noexcept nogil:
    cdef Py_ssize_t r
    for r in range(WIDTH):
        sums[r] += table[places[r]]


cdef inline void draw_binary(
    out_ptr logits, const double* betas, uint64_t key, uint64_t counter, int32_t* states
) noexcept nogil:
    """Do what `draw_any` does for two states, with half the exponentials."""
    cdef Py_ssize_t r
    for r in range(WIDTH):
        logits[r] = 1 / (1 + vexp(min(betas[r] * (logits[WIDTH + r] - logits[r]), 700.0)))
        logits[WIDTH + r] = 1 - logits[r]
    for r in range(WIDTH):
        states[r] = uniform(key, counter + r) >= logits[r]


cdef inline void draw_any(
    out_ptr logits,
    Py_ssize_t n_states,
    const double* betas,
    uint64_t key,
    uint64_t counter,
    int32_t* states,
) noexcept nogil:
    """Turn (n_states, WIDTH) `logits` into tempered probabilities, and draw from each column."""
    cdef double spare[2 * WIDTH]
    cdef Py_ssize_t k, r
    for k in range(n_states):
        for r in range(WIDTH):
            logits[k * WIDTH + r] *= betas[r]
    softmax_columns(logits, WIDTH, n_states, 1, spare, WIDTH)
    for r in range(WIDTH):
        spare[r] = uniform(key, counter + r)
    pick_columns(logits, WIDTH, n_states, spare, states, WIDTH)
