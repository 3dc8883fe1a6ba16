"""Steps through one layer of a forest, from which its solvers and samplers are put together.

Node i chooses the parent c with probability prior_i(c), and then its state a by table(b, a) given
that parent's state b. Structured mean field keeps a distribution μ_i over the choices, and passes

    lifted_i(b) = log Σ_a table(b, a) support_i(a)                            `lift`
    log support_j(b) = log evidence_j(b) + Σ_i μ_i(j) lifted_i(b)             `send`
    μ_i(c) ∝ prior_i(c) exp Σ_b belief_c(b) lifted_i(b)                       `choose`
    belief_i(a) = Σ_c μ_i(c) Σ_b belief_c(b) table(b, a) support_i(a) / exp lifted_i(b)    `lower`

Naive mean field has `average` and `update_beliefs` for the first and last, and Gibbs sampling has
`send_chosen` and `draw`. Belief propagation is in messages.pxd.

A layer has n nodes of K states, each with C candidate parents of J states. `candidates` is (C, n).
Arrays over the choices are (C + 1, n), with "no parent" last. A table is (J + 1, K), as [parent,
child], with the root prior last, and arrays over the state of the parent are (J + 1, n) to match.
Tables and their counts may have a further axis, as in tables.pxd.

Storkey, "Dynamic trees: a structured variational method giving efficient propagation rules", 2000.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from common.buffers cimport data_of, doubles, to_cache_line
from common.columns cimport argmax_columns, softmax_columns
from common.draws cimport pick_columns, uniform
from common.semirings cimport LOG_SUM, SUM_PRODUCT, LogSum, MaxSum, SumProduct
from common.vecmath cimport axpy, fill, largest, out_ptr, total, vexp, vlog, weigh
from forest.messages cimport Layer, pass_down, pass_up
from forest.rows cimport BLOCK, Runs, deposit, exponentiate, fetch, find_runs, settle
from forest.tables cimport Entry, Tables, at, entry_of, from_node, tally

# With no entry of a table below this, nothing that matters underflows outside logs.
cdef double SMALLEST_LOG_ENTRY = -200


cdef double[::1] scratch_rows(Py_ssize_t n_rows):
    """Rows that start on a cache line, so that no vector straddles two."""
    cdef double[::1] memory = np.empty(n_rows * BLOCK + 7)
    return memory[to_cache_line(&memory[0]):]


@cython.auto_pickle(False)
@cython.final
@cython.internal
cdef class Continued:
    """A copy of a layer's tables or counts, laid out for blocks."""

    cdef Tables tables
    cdef double[:, :, ::1] memory
    cdef Py_ssize_t n_rows, period
    cdef double least

    def __init__(self, array, bint exponential=False):
        cdef const double[:, :, :] given = array if array.ndim == 3 else array[..., None]
        cdef Py_ssize_t b, a, t, period = given.shape[2]
        cdef Py_ssize_t width = 1 if period == 1 else period + BLOCK - 1
        cdef double* row
        self.n_rows, self.period, self.least = given.shape[0], period, INFINITY
        self.memory = np.empty((given.shape[0], given.shape[1], width))
        self.tables = Tables(&self.memory[0, 0, 0], given.shape[1], width)
        for b in range(given.shape[0]):
            for a in range(given.shape[1]):
                row = &self.memory[b, a, 0]
                for t in range(period):
                    row[t] = given[b, a, t]
                    self.least = min(self.least, row[t])
                if exponential:
                    for t in range(period):
                        row[t] = vexp(row[t])
                for t in range(period, width):
                    row[t] = row[t - period]

    cdef fold_into(self, array):
        """Set `array` to these counts, each table's added up over its places."""
        cdef double[:, :, :] out = array if array.ndim == 3 else array[..., None]
        cdef Py_ssize_t b, a, t
        cdef double* row
        for b in range(out.shape[0]):
            for a in range(out.shape[1]):
                row = &self.memory[b, a, 0]
                for t in range(self.tables.width - 1, self.period - 1, -1):
                    row[t - self.period] += row[t]
                for t in range(self.period):
                    out[b, a, t] = row[t]


cdef inline void softmax_block(
    double* rows, Py_ssize_t n_rows, double beta, Py_ssize_t n
) noexcept nogil:
    cdef double spare[2 * BLOCK]
    softmax_columns(rows, BLOCK, n_rows, beta, spare, n)


def softmax(const double[:, ::1] logs):
    """Return exp(logs), with each node's column normalised."""
    cdef Py_ssize_t n_rows = logs.shape[0], n_nodes = logs.shape[1], block, first, n, row
    cdef double[:, ::1] out = np.empty((n_rows, n_nodes))
    cdef double[::1] scratch = scratch_rows(n_rows)
    with nogil:
        for block in range((n_nodes + BLOCK - 1) // BLOCK):
            first = block * BLOCK
            n = min(<Py_ssize_t>BLOCK, n_nodes - first)
            for row in range(n_rows):
                memcpy(&scratch[row * BLOCK], &logs[row, first], n * sizeof(double))
            softmax_block(&scratch[0], n_rows, 1, n)
            for row in range(n_rows):
                memcpy(&out[row, first], &scratch[row * BLOCK], n * sizeof(double))
    return out.base


def lift(log_table, const double[:, ::1] log_support, double[:, ::1] out, bint maximise=False):
    """out[b] = log Σ_a table[b, a] support[a], or with `maximise` the largest term."""
    cdef Py_ssize_t n_states = log_support.shape[0], n_nodes = log_support.shape[1]
    cdef Py_ssize_t block, first, n, a, b, i
    cdef Continued held = Continued(log_table, True)
    cdef bint in_logs = maximise or held.least < SMALLEST_LOG_ENTRY
    if in_logs:
        held = Continued(log_table)
    cdef Tables tables
    cdef Entry entry
    cdef double[::1] scratch = scratch_rows(2 * n_states)
    cdef double* rows = &scratch[0]
    cdef double* terms = rows + n_states * BLOCK
    cdef double peaks[BLOCK]
    cdef double mass[BLOCK]
    with nogil:
        for block in range((n_nodes + BLOCK - 1) // BLOCK):
            first = block * BLOCK
            n = min(<Py_ssize_t>BLOCK, n_nodes - first)
            if not in_logs:
                exponentiate(&log_support[0, first], n_nodes, n_states, peaks, rows, n)
            tables = from_node(held.tables, first)
            for b in range(held.n_rows):
                if in_logs:
                    for a in range(n_states):
                        entry = entry_of(tables, b, a)
                        for i in range(n):
                            terms[a * BLOCK + i] = at(entry, i) + log_support[a, first + i]
                    exponentiate(terms, BLOCK, n_states, peaks, rows, n)
                fill(mass, 0, n)
                for a in range(n_states):
                    entry = Entry(NULL, 1) if in_logs else entry_of(tables, b, a)
                    for i in range(n):
                        mass[i] += at(entry, i) * rows[a * BLOCK + i]
                if maximise:
                    for i in range(n):
                        mass[i] = min(mass[i], 1.0)
                for i in range(n):
                    out[b, first + i] = peaks[i] + vlog(mass[i])


def lower(
    log_table, const double[:, ::1] log_support, const double[:, ::1] lifted,
    const double[:, ::1] parents, double[:, ::1] beliefs, counts=None,
):
    """beliefs[a] = Σ_b parents[b] table[b, a] support[a] / exp(lifted[b]).

    The terms, summed over the nodes, are added to `counts`.
    """
    cdef Py_ssize_t n_states = log_support.shape[0], n_nodes = log_support.shape[1]
    cdef Py_ssize_t block, first, n, a, b, i
    cdef Continued held = Continued(log_table, True)
    cdef bint in_logs = held.least < SMALLEST_LOG_ENTRY, counting = counts is not None
    if in_logs:
        held = Continued(log_table)
    cdef Continued sums = Continued(counts) if counting else held
    cdef Tables tables, tallies
    cdef double[::1] scratch = scratch_rows(n_states)
    cdef double* rows = &scratch[0]
    cdef double peaks[BLOCK]
    cdef double scale[BLOCK]
    cdef double terms[BLOCK]
    cdef Entry entry
    with nogil:
        for block in range((n_nodes + BLOCK - 1) // BLOCK):
            first = block * BLOCK
            n = min(<Py_ssize_t>BLOCK, n_nodes - first)
            exponentiate(&log_support[0, first], n_nodes, n_states, peaks, rows, n)
            for a in range(n_states):
                fill(&beliefs[a, first], 0, n)
            tables, tallies = from_node(held.tables, first), from_node(sums.tables, first)
            for b in range(held.n_rows):
                for i in range(n):
                    scale[i] = weigh(parents[b, first + i], vexp(peaks[i] - lifted[b, first + i]))
                for a in range(n_states):
                    entry = entry_of(tables, b, a)
                    if in_logs:
                        for i in range(n):
                            terms[i] = weigh(
                                parents[b, first + i],
                                vexp(
                                    at(entry, i) + log_support[a, first + i] - lifted[b, first + i]
                                ),
                            )
                    else:
                        for i in range(n):
                            terms[i] = at(entry, i) * scale[i] * rows[a * BLOCK + i]
                    axpy(1, terms, &beliefs[a, first], n)
                    if counting:
                        tally(tallies, b, a, terms, n)
    if counting:
        sums.fold_into(counts)


cdef inline void add_expected(
    const double* weights, Entry log_entry, out_ptr out, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] += weigh(weights[i], at(log_entry, i))


def average(log_table, const double[:, ::1] beliefs, double[:, ::1] out):
    """out[b] = Σ_a beliefs[a] log_table[b, a]: what mean field has in place of `lift`."""
    cdef Py_ssize_t n_states = beliefs.shape[0], n_nodes = beliefs.shape[1], block, first, n, a, b
    cdef Continued held = Continued(log_table)
    cdef Tables tables
    with nogil:
        for block in range((n_nodes + BLOCK - 1) // BLOCK):
            first = block * BLOCK
            n = min(<Py_ssize_t>BLOCK, n_nodes - first)
            tables = from_node(held.tables, first)
            for b in range(held.n_rows):
                fill(&out[b, first], 0, n)
                for a in range(n_states):
                    add_expected(&beliefs[a, first], entry_of(tables, b, a), &out[b, first], n)


def update_beliefs(
    log_table, const double[:, ::1] log_support, const double[:, ::1] parents,
    double[:, ::1] beliefs, double beta, double damping,
):
    """beliefs[a] ∝ support[a] exp(Σ_b parents[b] log_table[b, a]); return the largest change."""
    cdef Py_ssize_t n_states = beliefs.shape[0], n_nodes = beliefs.shape[1], block, first, n, a, b
    cdef Continued held = Continued(log_table)
    cdef Tables tables
    cdef double[::1] scratch = scratch_rows(n_states)
    cdef double* rows = &scratch[0]
    cdef double changes[BLOCK]
    with nogil:
        fill(changes, 0, BLOCK)
        for block in range((n_nodes + BLOCK - 1) // BLOCK):
            first = block * BLOCK
            n = min(<Py_ssize_t>BLOCK, n_nodes - first)
            tables = from_node(held.tables, first)
            for a in range(n_states):
                memcpy(rows + a * BLOCK, &log_support[a, first], n * sizeof(double))
                for b in range(held.n_rows):
                    add_expected(&parents[b, first], entry_of(tables, b, a), rows + a * BLOCK, n)
            softmax_block(rows, n_states, beta, n)
            settle(rows, n_states, &beliefs[0, first], n_nodes, damping, changes, n)
    return largest(changes, BLOCK)


cdef inline void send_block(
    const int[:, ::1] candidates, const double[:, ::1] choices, const double[:, ::1] values,
    double[:, ::1] above, Py_ssize_t first, Py_ssize_t n,
) noexcept nogil:
    cdef Py_ssize_t b, c, i
    cdef double terms[BLOCK]
    cdef Runs runs
    for c in range(candidates.shape[0]):
        find_runs(&candidates[c, first], n, &runs)
        for b in range(above.shape[0]):
            for i in range(n):
                terms[i] = weigh(choices[c, first + i], values[b, first + i])
            deposit(terms, &runs, &above[b, 0], True)


def send(
    const int[:, ::1] candidates, const double[:, ::1] choices, const double[:, ::1] values,
    double[:, ::1] above,
):
    """above[b, j] += Σ choices[c, i] values[b, i], over the edges (c, i) that lead to j."""
    cdef Py_ssize_t n_nodes = choices.shape[1], block, first
    with nogil:
        for block in range((n_nodes + BLOCK - 1) // BLOCK):
            first = block * BLOCK
            send_block(
                candidates, choices, values, above, first, min(<Py_ssize_t>BLOCK, n_nodes - first)
            )


def choose(
    const int[:, ::1] candidates, const double[:, ::1] log_prior, const double[:, ::1] lifted,
    const double[:, ::1] above, double[:, ::1] choices, double[:, ::1] parents,
    double beta=1, double damping=0, double[:, ::1] support=None,
):
    """Renew the `choices`, and then `parents`; return the largest change in the former.

    choices[c] ∝ prior[c] exp(Σ_b above[b, candidates[c]] lifted[b]), unless `log_prior` is None.
    parents[b] = Σ_c choices[c] above[b, candidates[c]], unless `parents` is None.
    Given the `support` of the layer above, also `send` to it while the block is in cache.
    """
    cdef Py_ssize_t n_states = lifted.shape[0] - 1, n_nodes = choices.shape[1]
    cdef Py_ssize_t n_candidates = candidates.shape[0], block, first, n, b, c, i
    cdef bint choosing = log_prior is not None, mixing = parents is not None
    cdef double[::1] scratch = scratch_rows(n_candidates * (n_states + 1) + 1)
    cdef double* rows = &scratch[0]
    cdef double* seen = rows + (n_candidates + 1) * BLOCK
    cdef double* row
    cdef Runs runs
    cdef double changes[BLOCK]
    with nogil:
        fill(changes, 0, BLOCK)
        for block in range((n_nodes + BLOCK - 1) // BLOCK):
            first = block * BLOCK
            n = min(<Py_ssize_t>BLOCK, n_nodes - first)
            for c in range(n_candidates):
                find_runs(&candidates[c, first], n, &runs)
                for b in range(n_states):
                    fetch(&above[b, 0], &runs, seen + (c * n_states + b) * BLOCK)
            if choosing:
                for c in range(n_candidates + 1):
                    for i in range(n):
                        rows[c * BLOCK + i] = log_prior[c, first + i]
                axpy(1, &lifted[n_states, first], rows + n_candidates * BLOCK, n)
                for c in range(n_candidates):
                    for b in range(n_states):
                        row = seen + (c * n_states + b) * BLOCK
                        for i in range(n):
                            rows[c * BLOCK + i] += weigh(row[i], lifted[b, first + i])
                softmax_block(rows, n_candidates + 1, beta, n)
                settle(rows, n_candidates + 1, &choices[0, first], n_nodes, damping, changes, n)
            if support is not None:
                send_block(candidates, choices, lifted, support, first, n)
            if mixing:
                for b in range(n_states + 1):
                    fill(&parents[b, first], 0, n)
                axpy(1, &choices[n_candidates, first], &parents[n_states, first], n)
                for c in range(n_candidates):
                    for b in range(n_states):
                        row = seen + (c * n_states + b) * BLOCK
                        for i in range(n):
                            parents[b, first + i] += choices[c, first + i] * row[i]
    return largest(changes, BLOCK)


def expectation(const double[:, ::1] weights, const double[:, ::1] logs, bint entropy=False):
    """Σ weights * logs, where 0 log 0 is 0; with `entropy`, plus that of the weights."""
    cdef Py_ssize_t size = weights.shape[0] * weights.shape[1], block, first, n, i
    cdef const double* p = &weights[0, 0]
    cdef const double* q = &logs[0, 0]
    cdef double terms[BLOCK]
    cdef double result = 0
    with nogil:
        for block in range((size + BLOCK - 1) // BLOCK):
            first = block * BLOCK
            n = min(<Py_ssize_t>BLOCK, size - first)
            for i in range(n):
                terms[i] = weigh(p[first + i], q[first + i])
            if entropy:
                for i in range(n):
                    terms[i] -= p[first + i] * vlog(max(p[first + i], 1e-300))
            result += total(terms, n)
    return result


cdef inline void pick_rows(
    const double* rows, Py_ssize_t n_rows, bint maximise, uint64_t key, uint64_t counter,
    Py_ssize_t* picks, Py_ssize_t n,
) noexcept nogil:
    """Draw a row for each node from its probabilities, or take the first of the largest."""
    cdef double marks[BLOCK]
    cdef Py_ssize_t i
    if maximise:
        argmax_columns(rows, BLOCK, n_rows, marks, picks, n)
        return
    for i in range(n):
        picks[i], marks[i] = 0, uniform(key, counter + i)
    pick_columns(rows, BLOCK, n_rows, marks, picks, n)


cdef inline void add_columns(
    const double* rows, Py_ssize_t n_rows, double[:, ::1] sums, Py_ssize_t first, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t row, i
    for i in range(n):
        for row in range(n_rows):
            sums[first + i, row] += rows[row * BLOCK + i]


def draw(
    const int[:, ::1] candidates, const double[:, ::1] log_prior, log_table,
    const double[:, ::1] log_support, const double[:, ::1] lifted, const Py_ssize_t[::1] above,
    Py_ssize_t[::1] choices, Py_ssize_t[::1] states, uint64_t key, bint maximise=False,
    double[:, ::1] choice_sums=None, double[:, ::1] state_sums=None,
):
    """Draw each node's choice of parent and then its state, given the states `above`.

    The distributions that they come from are added to the sums, which have a row per node.
    """
    cdef Py_ssize_t n_states = log_support.shape[0], n_nodes = log_support.shape[1]
    cdef Py_ssize_t n_candidates = candidates.shape[0], block, first, n, a, b, c, i, node
    cdef Continued held = Continued(log_table)
    cdef Py_ssize_t as_root = held.n_rows - 1
    cdef Tables tables
    cdef double[::1] scratch = scratch_rows(max(n_states, n_candidates + 1))
    cdef double* rows = &scratch[0]
    with nogil:
        for block in range((n_nodes + BLOCK - 1) // BLOCK):
            first = block * BLOCK
            n = min(<Py_ssize_t>BLOCK, n_nodes - first)
            for c in range(n_candidates + 1):
                for i in range(n):
                    node = first + i
                    b = above[candidates[c, node]] if c < n_candidates else as_root
                    rows[c * BLOCK + i] = log_prior[c, node] + lifted[b, node]
            softmax_block(rows, n_candidates + 1, 1, n)
            pick_rows(rows, n_candidates + 1, maximise, key, first, &choices[first], n)
            if choice_sums is not None:
                add_columns(rows, n_candidates + 1, choice_sums, first, n)
            tables = from_node(held.tables, first)
            for i in range(n):
                node = first + i
                c = choices[node]
                b = above[candidates[c, node]] if c < n_candidates else as_root
                for a in range(n_states):
                    rows[a * BLOCK + i] = at(entry_of(tables, b, a), i) + log_support[a, node]
            softmax_block(rows, n_states, 1, n)
            pick_rows(rows, n_states, maximise, key, n_nodes + first, &states[first], n)
            if state_sums is not None:
                add_columns(rows, n_states, state_sums, first, n)


def send_chosen(
    const int[:, ::1] candidates, const Py_ssize_t[::1] choices, const double[:, ::1] lifted,
    double[:, ::1] above,
):
    """Do what `send` does for one forest; return the log-likelihood under this layer's roots."""
    cdef Py_ssize_t n_states = above.shape[0], b, node, parent
    cdef double result = 0
    with nogil:
        for node in range(choices.shape[0]):
            if choices[node] == candidates.shape[0]:
                result += lifted[n_states, node]
            else:
                parent = candidates[choices[node], node]
                for b in range(n_states):
                    above[b, parent] += lifted[b, node]
    return result


def count_chosen(
    const int[:, ::1] candidates, const Py_ssize_t[::1] above, const Py_ssize_t[::1] choices,
    const Py_ssize_t[::1] states, double[:, :, ::1] counts, double[:, ::1] choice_counts,
    double[:, ::1] state_counts,
):
    """Add one to each node's entry of the (J + 1, K, T) tables, to its choice and to its state."""
    cdef Py_ssize_t table = 0, node, b, c
    with nogil:
        for node in range(choices.shape[0]):
            c = choices[node]
            b = above[candidates[c, node]] if c < candidates.shape[0] else counts.shape[0] - 1
            counts[b, states[node], table] += 1
            choice_counts[c, node] += 1
            state_counts[states[node], node] += 1
            table = table + 1 if table + 1 < counts.shape[2] else 0


def multiply_into(
    const int[:, ::1] candidates, const double[:, :, ::1] messages, double[:, ::1] above
):
    """above[b, j] *= Π messages[c, b, i], over the edges (c, i) that lead to j."""
    cdef Py_ssize_t n_nodes = messages.shape[2], block, first, b, c
    cdef Runs runs
    with nogil:
        for block in range((n_nodes + BLOCK - 1) // BLOCK):
            first = block * BLOCK
            for c in range(messages.shape[0]):
                find_runs(&candidates[c, first], min(<Py_ssize_t>BLOCK, n_nodes - first), &runs)
                for b in range(messages.shape[1]):
                    deposit(&messages[c, b, first], &runs, &above[b, 0], False)


@cython.auto_pickle(False)
@cython.final
cdef class Messages:
    """A layer's part in belief propagation. It works in place on the arrays that it is given.

    `ring` is 0 for sums of probabilities, 1 for sums in logs and 2 for maxima in logs; the arrays
    hold probabilities or logs to match. `messages` is (C, J, n).
    """

    cdef Layer layer
    cdef int ring
    cdef object arrays

    def __init__(
        self, int ring, const int[:, ::1] candidates, const double[:, ::1] prior, table,
        const double[:, ::1] support, const double[:, ::1] above, double[:, :, ::1] messages,
    ):
        cdef Continued held = Continued(table)
        cdef Py_ssize_t n_states = held.n_rows - 1, n_candidates = candidates.shape[0]
        cdef double[::1] scratch = scratch_rows((n_candidates + 2) * (n_states + 3))
        cdef double* norms = &scratch[n_candidates * n_states * BLOCK]
        cdef double* lifted = norms + n_candidates * BLOCK
        cdef double* weights = lifted + (n_states + 1) * BLOCK
        self.ring = ring
        self.arrays = candidates, prior, held, support, above, messages, scratch
        self.layer = Layer(
            support.shape[1], above.shape[1], support.shape[0], n_states, n_candidates,
            <int*>data_of(candidates.base, sizeof(int)), &prior[0, 0], held.tables, &support[0, 0],
            &above[0, 0], doubles(messages.base), &scratch[0], norms, lifted, weights,
            weights + (n_candidates + 1) * BLOCK,
        )

    def up(self, double[:, ::1] support_above, double damping):
        """Renew the messages, multiply them into `support_above`, and return the largest change."""
        cdef Layer layer = self.layer
        cdef Py_ssize_t block, first, n
        cdef double changes[BLOCK]
        cdef double* target = &support_above[0, 0]
        with nogil:
            fill(changes, 0, BLOCK)
            for block in range((layer.n_nodes + BLOCK - 1) // BLOCK):
                first = block * BLOCK
                n = min(<Py_ssize_t>BLOCK, layer.n_nodes - first)
                if self.ring == SUM_PRODUCT:
                    pass_up(<SumProduct*>NULL, &layer, first, n, damping, target, changes)
                elif self.ring == LOG_SUM:
                    pass_up(<LogSum*>NULL, &layer, first, n, damping, target, changes)
                else:
                    pass_up(<MaxSum*>NULL, &layer, first, n, damping, target, changes)
        return largest(changes, BLOCK)

    def down(
        self, double[:, ::1] beliefs, double[:, ::1] choices=None, counts=None,
        double[::1] terms=None,
    ):
        """Work out the `beliefs`.

        Given the other three, fill `choices`, add to `counts`, and add each node's part of the
        Bethe log Z to `terms`.
        """
        cdef Layer layer = self.layer
        cdef Py_ssize_t block, first, n
        cdef double* out = &beliefs[0, 0]
        cdef double* chosen = NULL if choices is None else &choices[0, 0]
        cdef double* parts = NULL if terms is None else &terms[0]
        cdef Continued held = None if counts is None else Continued(counts)
        cdef Tables sums = layer.tables if held is None else held.tables
        with nogil:
            for block in range((layer.n_nodes + BLOCK - 1) // BLOCK):
                first = block * BLOCK
                n = min(<Py_ssize_t>BLOCK, layer.n_nodes - first)
                if self.ring == SUM_PRODUCT:
                    pass_down(<SumProduct*>NULL, &layer, first, n, out, chosen, sums, parts)
                elif self.ring == LOG_SUM:
                    pass_down(<LogSum*>NULL, &layer, first, n, out, chosen, sums, parts)
                else:
                    pass_down(<MaxSum*>NULL, &layer, first, n, out, chosen, sums, parts)
        if held is not None:
            held.fold_into(counts)
