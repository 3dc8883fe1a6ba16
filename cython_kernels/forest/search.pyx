"""A forest whose log joint follows changes of parent in O(depth), and annealing on it.

Nodes are numbered top first. Choice c of node i has the parent targets[i, c], or -1 for none. Each
node keeps, per image, the scaled support for its parent's states and last for being a root, and
adds one term to the log-likelihood: its log scales and, for a root, that last support. With the
parent's state s, or s = K for a root,

    support_i(s) = Σ_x table[x, s] evidence_i(x) Π_children c support_c(x).

`Walker` gives the shapes of the arrays.

A move recomputes the nodes above it from their children. Nothing is divided out, so nothing drifts
and zeros need no care. A node that its children leave with no state is a fault: it sends flat
support, so that a walk can still be led from an impossible forest to a possible one.

Williams and Adams, "DTs: dynamic trees", 1999.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY, M_LN2, exp, log
from libc.stdint cimport int32_t, uint64_t
from libc.string cimport memcpy

from common.draws cimport uniform
from common.vecmath cimport Bits, fill, total

cdef double FAULT_COST = 1e6  # in nats, which no temperature in use will accept

cdef enum:
    LOG_PRECISION = 40  # exp(-40) is lost in rounding beside 1
    HOPELESS_LOSS = 20  # in temperatures: such a move is refused without a draw


cdef inline double lift_scaled(
    const double* table, const double* own, double* lifted, Py_ssize_t n_states
) noexcept nogil:
    """Multiply by a [child, parent] table and a power of two; return the log of the divisor."""
    cdef Py_ssize_t state, row
    cdef Bits peak
    cdef double weight
    peak.value = own[0]
    for state in range(1, n_states):
        peak.value = max(peak.value, own[state])
    cdef Py_ssize_t exponent = <Py_ssize_t>(peak.bits >> 52) - 1023
    peak.bits = <uint64_t>(1023 - exponent) << 52
    weight = own[0] * peak.value
    for row in range(n_states + 1):
        lifted[row] = weight * table[row]
    for state in range(1, n_states):
        weight = own[state] * peak.value
        for row in range(n_states + 1):
            lifted[row] += weight * table[state * (n_states + 1) + row]
    return exponent * M_LN2


cdef inline double log_dot(const double* column, const double* own, Py_ssize_t n) noexcept nogil:
    """The log of Σ exp(column + own), for a column of a table with n + 1 of them."""
    cdef Py_ssize_t state
    cdef double peak = -INFINITY, mass = 0
    for state in range(n):
        peak = max(peak, column[state * (n + 1)] + own[state])
    if peak == -INFINITY:
        return peak
    for state in range(n):
        if column[state * (n + 1)] + own[state] > peak - LOG_PRECISION:
            mass += exp(column[state * (n + 1)] + own[state] - peak)
    return peak + log(mass)


cdef inline double lift_logs(
    const double* log_table, const double* own, double* lifted, Py_ssize_t n_states
) noexcept nogil:
    """`lift_scaled` in logs. Where no state is possible, return -inf and flat support."""
    cdef Py_ssize_t state, row
    cdef double peak = -INFINITY
    for state in range(n_states):
        peak = max(peak, own[state])
    if peak == -INFINITY:
        fill(lifted, 0, n_states + 1)
    else:
        for row in range(n_states + 1):
            lifted[row] = log_dot(log_table + row, own, n_states) - peak
    return peak


@cython.final
@cython.auto_pickle(False)
cdef class Walker:
    """One forest over n nodes with W choices each, shared by M images of K states in L layers.

    `targets`, `log_prior` and the proposals' `weights` are (n, W), `depths` (n,), `evidence`
    (n, M, K), and `tables` (L, M, K, K + 1) as [child, parent]. The last two are logs if `in_logs`;
    otherwise they must be such that no product over a node's children leaves the range of a double.
    """

    cdef const int32_t[:, ::1] targets
    cdef const double[:, ::1] log_prior, weights
    cdef const int32_t[::1] depths
    cdef const double[:, :, ::1] evidence
    cdef const double[:, :, :, ::1] tables
    cdef bint in_logs
    cdef Py_ssize_t n_nodes, n_images, n_states

    cdef int32_t[::1] choices, parents, first_child, next_sibling, movable
    cdef double[:, ::1] support  # a row per node, ending with its count of faults
    cdef double[::1] terms, own
    cdef double n_faults

    # What the last move overwrote, and what it changed.
    cdef int32_t[::1] saved_nodes
    cdef double[:, ::1] saved_support
    cdef double[::1] saved_terms
    cdef Py_ssize_t n_saved
    cdef double gain, new_faults

    # The best forest differs from the present one only at the listed nodes.
    cdef int32_t[::1] best_choices, listed, is_listed
    cdef Py_ssize_t n_listed
    cdef readonly double best_score

    def __init__(self, targets, log_prior, weights, depths, evidence, tables, in_logs, choices):
        self.targets, self.log_prior, self.weights = targets, log_prior, weights
        self.depths, self.evidence, self.tables, self.in_logs = depths, evidence, tables, in_logs
        self.n_nodes, self.n_images, self.n_states = evidence.shape
        n, width, n_saved = self.n_nodes, self.n_images * (self.n_states + 1) + 1, 2 * len(tables)
        self.movable = np.flatnonzero((weights > 0).sum(axis=1) > 1).astype(np.int32)
        self.choices, self.best_choices = np.array([choices, choices], dtype=np.int32)
        self.parents, self.first_child, self.next_sibling = np.full((3, n), -1, dtype=np.int32)
        self.listed, self.is_listed = np.zeros((2, n), dtype=np.int32)
        self.support, self.terms = np.zeros((n, width)), np.zeros(n)
        self.saved_support, self.saved_terms = np.zeros((n_saved, width)), np.zeros(n_saved)
        self.saved_nodes, self.own = np.zeros(n_saved, dtype=np.int32), np.zeros(self.n_states)
        cdef Py_ssize_t node
        for node in range(self.n_nodes - 1, -1, -1):
            self.relink(node, self.choices[node])
            self.n_saved = 0
            self.refresh(node)
        self.n_faults = self.new_faults
        self.best_score = self.score()

    def score(self):
        """Return the log joint of the present forest."""
        return -INFINITY if self.n_faults else self.log_joint()

    def present(self):
        """Return a copy of the present choices."""
        return np.array(self.choices)

    def best(self):
        """Return a copy of the best choices that the start and `anneal` have given."""
        return np.array(self.best_choices)

    def go_to(self, const int32_t[::1] choices):
        """Move each node whose choice differs, and return the log joint."""
        cdef Py_ssize_t node
        for node in range(self.n_nodes):
            if choices[node] != self.choices[node]:
                self.move(node, choices[node])
                self.keep(node)
        return self.score()

    def anneal(self, Py_ssize_t n_moves, double temperature, uint64_t key):
        """Try `n_moves` moves at one temperature. Some node must have two choices."""
        cdef Py_ssize_t step, node, before, n_movable = self.movable.shape[0]
        cdef double change, score = self.log_joint()
        # Nodes take turns, which covers them evenly and keeps memory access local.
        cdef Py_ssize_t turn = key % n_movable
        with nogil:
            for step in range(n_moves):
                turn = turn + 1 if turn + 1 < n_movable else 0
                node = self.movable[turn]
                before = self.choices[node]
                self.move(node, self.propose(node, uniform(key, 2 * step)))
                change = self.gain - FAULT_COST * self.new_faults
                if change < 0 and (
                    change < -HOPELESS_LOSS * temperature
                    or uniform(key, 2 * step + 1) >= exp(change / temperature)
                ):
                    self.undo(node, before)
                    continue
                self.keep(node)
                score += self.gain
                if score > self.best_score and not self.n_faults:
                    self.record(score)

    cdef double log_joint(self) noexcept nogil:
        """The log joint, leaving out the faults."""
        cdef Py_ssize_t node
        cdef double result = total(&self.terms[0], self.n_nodes)
        for node in range(self.n_nodes):
            result += self.log_prior[node, self.choices[node]]
        return result

    cdef inline Py_ssize_t propose(self, Py_ssize_t node, double draw) noexcept nogil:
        """Pick another choice, in proportion to the weights."""
        cdef Py_ssize_t choice, picked = 0, present = self.choices[node]
        cdef double weight, mass = 0
        for choice in range(self.weights.shape[1]):
            mass += self.weights[node, choice] * (choice != present)
        draw *= mass
        for choice in range(self.weights.shape[1]):
            weight = self.weights[node, choice] * (choice != present)
            picked = choice if (weight > 0) & (draw >= 0) else picked
            draw -= weight
        return picked

    cdef inline void relink(self, Py_ssize_t node, Py_ssize_t choice) noexcept nogil:
        cdef int32_t* link
        cdef int32_t old = self.parents[node], new = self.targets[node, choice]
        if old >= 0:
            link = &self.first_child[old]
            while link[0] != node:
                link = &self.next_sibling[link[0]]
            link[0] = self.next_sibling[node]
        if new >= 0:
            self.next_sibling[node] = self.first_child[new]
            self.first_child[new] = node
        self.parents[node], self.choices[node] = new, choice

    cdef inline void move(self, Py_ssize_t node, Py_ssize_t choice) noexcept nogil:
        """Give a node another parent, and set `gain` and `new_faults`."""
        cdef Py_ssize_t old = self.parents[node], new = self.targets[node, choice]
        cdef Py_ssize_t before = self.choices[node]
        self.relink(node, choice)
        self.n_saved, self.new_faults = 0, 0
        self.gain = self.log_prior[node, choice] - self.log_prior[node, before]
        if old < 0 or new < 0:
            self.refresh(node)
        # The two paths rise through the same layers, so they merge at the same step.
        while old >= 0 or new >= 0:
            if old == new:
                new = -1
            if old >= 0:
                self.refresh(old)
                old = self.parents[old]
            if new >= 0:
                self.refresh(new)
                new = self.parents[new]

    cdef inline void undo(self, Py_ssize_t node, Py_ssize_t choice) noexcept nogil:
        cdef Py_ssize_t slot, saved
        self.relink(node, choice)
        for slot in range(self.n_saved):
            saved = self.saved_nodes[slot]
            self.terms[saved] = self.saved_terms[slot]
            self.copy_row(&self.support[saved, 0], &self.saved_support[slot, 0])

    cdef inline void keep(self, Py_ssize_t node) noexcept nogil:
        self.n_faults += self.new_faults
        if not self.is_listed[node]:
            self.is_listed[node], self.listed[self.n_listed] = True, node
            self.n_listed += 1

    cdef inline void record(self, double score) noexcept nogil:
        cdef Py_ssize_t slot, node
        for slot in range(self.n_listed):
            node = self.listed[slot]
            self.best_choices[node], self.is_listed[node] = self.choices[node], False
        self.n_listed, self.best_score = 0, score

    cdef inline void copy_row(self, double* to, const double* row) noexcept nogil:
        cdef Py_ssize_t width = self.support.shape[1]
        if width == 4:  # one binary image: a known size needs no call
            memcpy(to, row, 4 * sizeof(double))
        else:
            memcpy(to, row, width * sizeof(double))

    cdef inline void save(self, Py_ssize_t node) noexcept nogil:
        self.saved_nodes[self.n_saved], self.saved_terms[self.n_saved] = node, self.terms[node]
        self.copy_row(&self.saved_support[self.n_saved, 0], &self.support[node, 0])
        self.n_saved += 1

    cdef inline void refresh(self, Py_ssize_t node) noexcept nogil:
        """Save a node's support and term, and work them out anew from its children."""
        cdef double pair[2]
        cdef double term
        self.save(node)
        if self.in_logs:
            term = self.gather_logs(node)
        elif self.n_states == 2:
            term = self.gather_scaled(node, pair, 2)
        else:
            term = self.gather_scaled(node, &self.own[0], self.n_states)
        self.gain += term - self.terms[node]
        self.terms[node] = term

    cdef inline double gather_scaled(
        self, Py_ssize_t node, double* own, Py_ssize_t n_states
    ) noexcept nogil:
        cdef Py_ssize_t image, state, child, at
        cdef double term = 0
        cdef double* row = &self.support[node, 0]
        for image in range(self.n_images):
            at, child = image * (n_states + 1), self.first_child[node]
            for state in range(n_states):
                own[state] = self.evidence[node, image, state]
            while child >= 0:
                for state in range(n_states):
                    own[state] *= self.support[child, at + state]
                child = self.next_sibling[child]
            term += lift_scaled(
                &self.tables[self.depths[node], image, 0, 0], own, row + at, n_states
            )
            if self.parents[node] < 0:
                term += log(row[at + n_states])
        return term

    cdef double gather_logs(self, Py_ssize_t node) noexcept nogil:
        cdef Py_ssize_t image, state, child, at, n_states = self.n_states
        cdef double part, term = 0, n_faults = 0
        cdef double* own = &self.own[0]
        cdef double* row = &self.support[node, 0]
        for image in range(self.n_images):
            at, child = image * (n_states + 1), self.first_child[node]
            for state in range(n_states):
                own[state] = self.evidence[node, image, state]
            while child >= 0:
                for state in range(n_states):
                    own[state] += self.support[child, at + state]
                child = self.next_sibling[child]
            part = lift_logs(&self.tables[self.depths[node], image, 0, 0], own, row + at, n_states)
            if self.parents[node] < 0:
                part += row[at + n_states]
            if part == -INFINITY:
                n_faults += 1
            else:
                term += part
        at = self.n_images * (n_states + 1)
        self.new_faults += n_faults - row[at]
        row[at] = n_faults
        return term
