"""Chow and Liu's method, from weighted rows to moments, counts, gains, forests and tables.

Column v has the states offsets[v] to offsets[v + 1], of S in all. The counts are (S, S). The
moments are (R, R), over a constant and every state but each column's first, so state s of column v
has the slot s - v. Arrays are C-contiguous stacks; `pgm_ext.learning.trees` gives their shapes.

    gain(u, v) = Σ f(cells) - Σ f(u's margin) - Σ f(v's margin) + f(total),    f(x) = x log x.

`latent_classes` fits the same rows with no edges, which is where a mixture of trees starts.

Moments are summed by the method of the four Russians. An indicator over WORD rows is a word of
bits, and each group of bits in two words' intersection picks the sum of its rows' weights from a
table of all their subsets. An entry holds LANES weightings side by side.

Chow and Liu, "Approximating discrete probability distributions with dependence trees", 1968.
"""

import numpy as np

from libc.math cimport INFINITY, fabs
from libc.stdint cimport int16_t, uint64_t
from libc.string cimport memcpy

from common.buffers cimport data_of, doubles, integers, to_cache_line
from common.interrupt cimport count_work
from common.vecmath cimport axpy, fill, out_ptr, softmax, vlog, weigh

cdef extern from *:
    """
    #define ROUNDING 1e-14
    """
    const double ROUNDING  # a count found by subtraction is zero below this fraction of the total

cdef enum:
    LANES = 8
    GROUP = 5  # rows, so few that all the tables stay in the first cache
    N_GROUPS = 12
    WORD = 60
    SUBSETS = 32
    NO_PARENT = -1
    WORK_BETWEEN_CHECKS = 2000000


cdef inline void sum_subsets(const double* weights, double* subsets) noexcept nogil:
    """Fill (SUBSETS, LANES) with the sums over each subset of a group of rows of weights."""
    cdef Py_ssize_t bit, subset, lane
    cdef out_ptr larger
    fill(subsets, 0, LANES)
    for bit in range(GROUP):
        larger = subsets + (LANES << bit)
        for subset in range(1 << bit):
            for lane in range(LANES):
                larger[subset * LANES + lane] = (
                    subsets[subset * LANES + lane] + weights[bit * LANES + lane]
                )


cdef inline void add_subset(const double* subsets, uint64_t rows, out_ptr sums) noexcept nogil:
    cdef double even[LANES]
    cdef double odd[LANES]
    cdef const double* first
    cdef const double* second
    cdef Py_ssize_t lane
    for lane in range(LANES):
        even[lane], odd[lane] = sums[lane], 0
    for _ in range(N_GROUPS // 2):
        first = subsets + (rows & SUBSETS - 1) * LANES
        second = subsets + (SUBSETS + (rows >> GROUP & SUBSETS - 1)) * LANES
        for lane in range(LANES):
            even[lane] += first[lane]
            odd[lane] += second[lane]
        subsets, rows = subsets + 2 * SUBSETS * LANES, rows >> 2 * GROUP
    for lane in range(LANES):
        sums[lane] = even[lane] + odd[lane]


cdef struct Word:  # up to WORD rows, on their way into the moments
    Py_ssize_t n_rows
    uint64_t* bits  # of each state
    Py_ssize_t* slots  # those that occur
    double weights[WORD * LANES]


cdef Py_ssize_t add_word(
    Word* word, const Py_ssize_t* offsets, Py_ssize_t n, double* subsets, double* sums
) noexcept nogil:
    """Empty a word into the lower triangle `sums`, (R (R + 1) / 2, LANES); return the work."""
    cdef Py_ssize_t i, j, v, state, n_slots = 1
    cdef uint64_t* bits = word.bits
    cdef double* row
    for i in range(N_GROUPS):
        sum_subsets(word.weights + GROUP * i * LANES, subsets + i * SUBSETS * LANES)
    bits[0], word.slots[0] = ((<uint64_t>1) << word.n_rows) - 1, 0
    for v in range(n):
        for state in range(offsets[v] + 1, offsets[v + 1]):
            bits[n_slots], word.slots[n_slots] = bits[state], state - v
            n_slots += bits[state] != 0
    for i in range(n_slots):
        row = sums + word.slots[i] * (word.slots[i] + 1) // 2 * LANES
        for j in range(i + 1):
            add_subset(subsets, bits[i] & bits[j], row + word.slots[j] * LANES)
    for state in range(offsets[n]):
        bits[state] = 0
    word.n_rows = 0
    return n_slots * n_slots + N_GROUPS * SUBSETS


def add_moments(offsets_, rows_, weights_, moments_):
    """Add complete int16 rows to the (K, R, R) moments, under the (n_rows, K) weights."""
    cdef const Py_ssize_t* offsets = integers(offsets_)
    cdef const int16_t* rows = <int16_t*>data_of(rows_, 2)
    cdef const double* weights = doubles(weights_)
    cdef double* moments = doubles(moments_)
    cdef Py_ssize_t n = len(offsets_) - 1, n_rows = len(rows_), n_tables = len(moments_)
    cdef Py_ssize_t size = offsets[n] - n + 1, n_sums = size * (size + 1) // 2 * LANES
    floats = np.empty(N_GROUPS * SUBSETS * LANES + n_sums + 8)
    ints = np.zeros(2 * offsets[n], np.uint64)
    cdef double* subsets = doubles(floats) + to_cache_line(doubles(floats))
    cdef double* sums = subsets + N_GROUPS * SUBSETS * LANES
    cdef double* table
    cdef Word word
    word.n_rows, word.bits = 0, <uint64_t*>data_of(ints, 8)
    word.slots = <Py_ssize_t*>(word.bits + offsets[n])
    cdef Py_ssize_t block, n_lanes, lane, r, v, i, j, work = 0
    cdef double mass
    with nogil:
        for block in range((n_tables + LANES - 1) // LANES):
            n_lanes = min(<Py_ssize_t>LANES, n_tables - block * LANES)
            fill(sums, 0, n_sums)
            fill(word.weights, 0, WORD * LANES)
            for r in range(n_rows):
                mass = 0
                for lane in range(n_lanes):
                    word.weights[word.n_rows * LANES + lane] = (
                        weights[r * n_tables + block * LANES + lane]
                    )
                    mass += word.weights[word.n_rows * LANES + lane]
                if mass > 0:
                    for v in range(n):
                        word.bits[offsets[v] + rows[r * n + v]] |= (<uint64_t>1) << word.n_rows
                    word.n_rows += 1
                if word.n_rows == WORD or word.n_rows and r == n_rows - 1:
                    count_work(
                        &work, add_word(&word, offsets, n, subsets, sums), WORK_BETWEEN_CHECKS
                    )
            for i in range(size):
                for lane in range(n_lanes):
                    table = moments + (block * LANES + lane) * size * size
                    for j in range(i + 1):
                        table[i * size + j] += sums[(i * (i + 1) // 2 + j) * LANES + lane]
                        table[j * size + i] = table[i * size + j]


cdef inline void add_four(
    const double* table, const Py_ssize_t* cells, Py_ssize_t width, out_ptr sums
) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(width):
        sums[k] += (table + cells[0])[k] + (table + cells[1])[k] + (
            (table + cells[2])[k] + (table + cells[3])[k]
        )


cdef inline void log_tables(
    const double* counts, const Py_ssize_t* offsets, Py_ssize_t n, Py_ssize_t width, out_ptr logs
) noexcept nogil:
    cdef Py_ssize_t v, state, k
    cdef double* sums = logs + offsets[n] * width
    for v in range(n):
        fill(sums, 0, width)
        for state in range(offsets[v], offsets[v + 1]):
            axpy(1, counts + state * width, sums, width)
        for state in range(offsets[v], offsets[v + 1]):
            for k in range(width):
                logs[state * width + k] = counts[state * width + k] / sums[k]
    memcpy(sums, counts + offsets[n] * width, width * sizeof(double))
    for k in range((offsets[n] + 1) * width):
        logs[k] = vlog(logs[k])


def latent_classes(offsets_, rows_, weights_, start_, Py_ssize_t max_iter):
    """Run EM for classes of independent columns, from the (n_rows, K) responsibilities `start_`.

    Return the (S + 1, K) counts of each state, plus a half, and of the classes, plus one. Inside,
    classes are padded to LANES, and a further row, whose logs are zero, takes the empty cells.
    """
    cdef const Py_ssize_t* offsets = integers(offsets_)
    cdef const int16_t* rows = <int16_t*>data_of(rows_, 2)
    cdef const double* weights = doubles(weights_)
    cdef const double* start = doubles(start_)
    cdef Py_ssize_t n = len(offsets_) - 1, n_rows = len(rows_), n_classes = start_.shape[1]
    cdef Py_ssize_t n_states = offsets[n], width = (n_classes + LANES - 1) // LANES * LANES
    floats = np.zeros((3 * n_states + 6) * width + 8)
    ints = np.full(n + 4, (n_states + 1) * width, np.intp)
    cdef Py_ssize_t skipped = to_cache_line(doubles(floats)), step, r, v, k, work = 0
    cdef double* counts = doubles(floats) + skipped
    cdef double* logs = counts + (n_states + 2) * width
    cdef double* shares = logs + (n_states + 2) * width
    cdef double* before = shares + width
    cdef Py_ssize_t* cells = integers(ints)
    cdef const int16_t* row
    cells[n] = n_states * width
    with nogil:
        for step in range(max_iter):
            if step:
                log_tables(counts, offsets, n, width, logs)
            memcpy(before, counts, (n_states + 1) * width * sizeof(double))
            fill(counts, 0.5, n_states * width)
            fill(counts + n_states * width, 1, width)
            for r in range(n_rows):
                row = rows + r * n
                for v in range(n):
                    cells[v] = width * (offsets[v] + row[v] if row[v] >= 0 else n_states + 1)
                if step:
                    fill(shares, 0, width)
                    for v in range(n // 4 + 1):
                        add_four(logs, cells + 4 * v, width, shares)
                    softmax(shares, shares, n_classes)
                else:
                    memcpy(shares, start + r * n_classes, n_classes * sizeof(double))
                for k in range(width):
                    shares[k] = shares[k] * weights[r] if k < n_classes else 0
                for v in range(n + 1):
                    axpy(1, shares, counts + cells[v], width)
                count_work(&work, n * width, 10 * WORK_BETWEEN_CHECKS)
            if not differ(counts, before, (n_states + 1) * width):
                break
    return floats[skipped:skipped + (n_states + 1) * width].reshape(-1, width)[:, :n_classes]


cdef inline void expand_row(
    const double* moments, const Py_ssize_t* offsets, Py_ssize_t n, out_ptr counts
) noexcept nogil:
    """A first state's indicator is the constant less the column's other indicators."""
    cdef Py_ssize_t v = 0, state, first = 0
    cdef double rest = moments[0]
    for state in range(1, offsets[n]):  # one flat loop, since most columns have few states
        if state == offsets[v + 1]:
            counts[first], first, rest = rest, state, moments[0]
            v += 1
        else:
            counts[state] = moments[state - v]
            rest -= counts[state]
    counts[first] = rest


def expand(offsets_, moments_, prior_, counts_):
    """Write the counts of each table of moments, plus the (S, S) prior unless that is None."""
    cdef const Py_ssize_t* offsets = integers(offsets_)
    cdef const double* moments = doubles(moments_)
    cdef const double* prior = doubles(prior_)
    cdef double* counts = doubles(counts_)
    cdef Py_ssize_t n = len(offsets_) - 1, n_states = offsets[n], size = n_states - n + 1
    cdef Py_ssize_t u, a, j, n_tables = moments_.size // (size * size)
    scratch = np.empty(n_states)
    cdef double* margin = doubles(scratch)
    cdef double* first
    cdef double least
    with nogil:
        for _ in range(n_tables):
            expand_row(moments, offsets, n, margin)
            least = ROUNDING * moments[0]
            for u in range(n):
                first = counts + offsets[u] * n_states
                for j in range(n_states):
                    first[j] = margin[j]
                for a in range(offsets[u] + 1, offsets[u + 1]):
                    expand_row(moments + (a - u) * size, offsets, n, counts + a * n_states)
                    axpy(-1, counts + a * n_states, first, n_states)
                for j in range((offsets[u + 1] - offsets[u]) * n_states):
                    first[j] = first[j] if first[j] > least else 0
                if prior:
                    axpy(
                        1, prior + offsets[u] * n_states, first,
                        (offsets[u + 1] - offsets[u]) * n_states,
                    )
            moments += size * size
            counts += n_states * n_states


cdef void add_x_log_x(double sign, const double* x, out_ptr sums, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(n):
        sums[j] += sign * x[j] * vlog(x[j] if x[j] > 1e-300 else 1.0)


cdef inline void sum_columns(
    const double* values, const Py_ssize_t* offsets, Py_ssize_t n, out_ptr sums
) noexcept nogil:
    cdef Py_ssize_t v, state
    cdef double value
    for v in range(n):
        value, state = values[offsets[v]], offsets[v] + 1
        while state != offsets[v + 1]:
            value += values[state]
            state += 1
        sums[v] = value


cdef inline bint differ(const double* x, const double* y, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t j, n_different = 0
    for j in range(n):
        n_different += fabs(x[j] - y[j]) > 100 * ROUNDING * x[j]
    return n_different > 0


def edge_gains(offsets_, counts_, gains_):
    """Write each pair's gain, scaled from its own total to the least total of any pair."""
    cdef const Py_ssize_t* offsets = integers(offsets_)
    cdef const double* counts = doubles(counts_)
    cdef double* gains = doubles(gains_)
    cdef Py_ssize_t n = len(offsets_) - 1, n_states = offsets[n]
    cdef Py_ssize_t u, v, a, start, n_tables = gains_.size // (n * n)
    scratch = np.zeros(3 * n_states + 2 * n + n * n)
    cdef double* margins = doubles(scratch)  # of every state, in its table with u
    cdef double* terms = margins + n_states
    # Unless cells are empty, margins are the same for every u, and their terms are kept.
    cdef double* kept = terms + n_states
    cdef double* kept_terms = kept + n_states
    cdef double* kept_totals = kept_terms + n
    cdef double* totals = kept_totals + n
    cdef double least, gain
    with nogil:
        for _ in range(n_tables):
            least = INFINITY
            for u in range(n):
                fill(margins, 0, 2 * n_states)
                start = offsets[u + 1]
                for a in range(offsets[u], start):
                    axpy(1, counts + a * n_states, margins, n_states)
                    add_x_log_x(1, counts + a * n_states + start, terms + start, n_states - start)
                fill(gains + u * n, 0, u + 1)
                sum_columns(terms, offsets + u + 1, n - u - 1, gains + u * n + u + 1)
                if u == 0 or differ(margins, kept, n_states):
                    memcpy(kept, margins, n_states * sizeof(double))
                    fill(terms, 0, n_states)
                    add_x_log_x(-1, kept, terms, n_states)
                    sum_columns(terms, offsets, n, kept_terms)
                    sum_columns(kept, offsets, n, kept_totals)
                    add_x_log_x(0.5, kept_totals, kept_terms, n)  # v adds the other half
                    for v in range(n):
                        least = min(least, kept_totals[v])
                axpy(1, kept_terms, gains + u * n, n)
                memcpy(totals + u * n, kept_totals, n * sizeof(double))
            for u in range(n):
                gains[u * n + u] = 0
                for v in range(u + 1, n):
                    gain = gains[u * n + v] + gains[v * n + u]
                    gain = gain * (least / totals[u * n + v]) if least > 0 else 0
                    gains[u * n + v] = gains[v * n + u] = gain
            counts += n_states * n_states
            gains += n * n


cdef inline Py_ssize_t cell_of(Py_ssize_t u, Py_ssize_t v, Py_ssize_t n) noexcept nogil:
    return min(u, v) * n + max(u, v)


def maximum_forests(gains_, Py_ssize_t root, double floor, parents_, orders_):
    """Run Prim's algorithm on each upper triangle's gains above `floor`; the earlier wins a tie."""
    cdef const double* gains = doubles(gains_)
    cdef Py_ssize_t* parents = integers(parents_)
    cdef Py_ssize_t* order = integers(orders_)  # the nodes that have joined, and then the rest
    cdef Py_ssize_t n_graphs = len(parents_), n = parents_.shape[1], place, i, u, v, chosen
    scratch = np.empty(n)
    cdef double* best = doubles(scratch)  # each node's gain from its parent so far
    cdef double gain, highest
    with nogil:
        for _ in range(n_graphs):
            for v in range(n):
                order[v], parents[v], best[v] = v, NO_PARENT, floor
            chosen = root
            for place in range(n):
                u = order[chosen]
                order[chosen], order[place] = order[place], u
                chosen, highest = place + 1, -INFINITY
                for i in range(place + 1, n):
                    v = order[i]
                    gain = gains[cell_of(u, v, n)]
                    if gain > best[v] or gain == best[v] and u < parents[v]:
                        best[v], parents[v] = gain, u
                    if best[v] > highest or best[v] == highest and (
                        cell_of(parents[v], v, n)
                        < cell_of(parents[order[chosen]], order[chosen], n)
                    ):
                        chosen, highest = i, best[v]
            gains += n * n
            parents += n
            order += n


def conditional_tables(offsets_, counts_, parents_, tables_):
    """Write each forest's tables, from its own counts or from one table of them for all."""
    cdef const Py_ssize_t* offsets = integers(offsets_)
    cdef const double* counts = doubles(counts_)
    cdef const Py_ssize_t* parents = integers(parents_)
    cdef double* tables = doubles(tables_)
    cdef Py_ssize_t n = len(offsets_) - 1, n_states = offsets[n], n_forests = parents_.size // n
    cdef Py_ssize_t width = tables_.size // (n_forests * n_states), v, a, b, other, given
    cdef Py_ssize_t stride = n_states * n_states if counts_.size > n_states * n_states else 0
    scratch = np.empty(n, np.intp)
    cdef Py_ssize_t* partners = integers(scratch)
    cdef double mass
    with nogil:
        for _ in range(n_forests):
            fill(tables, 0, n_states * width)
            # A root takes the margin of its table with a child, which is smoothed as the rest are.
            for v in range(n):
                partners[v] = v
            for v in range(n):
                if parents[v] != NO_PARENT:
                    partners[parents[v]] = v
            for v in range(n):
                other = partners[v] if parents[v] == NO_PARENT else parents[v]
                for a in range(offsets[v], offsets[v + 1]):
                    for b in range(offsets[other], offsets[other + 1]):
                        given = 0 if parents[v] == NO_PARENT else b - offsets[other]
                        tables[a * width + given] += counts[a * n_states + b]
                for given in range(width):
                    mass = 0
                    for a in range(offsets[v], offsets[v + 1]):
                        mass += tables[a * width + given]
                    for a in range(offsets[v], offsets[v + 1]):
                        tables[a * width + given] = (
                            tables[a * width + given] / mass if mass
                            else 1.0 / (offsets[v + 1] - offsets[v])
                        )
            counts += stride
            parents += n
            tables += n_states * width


def log_likelihood(offsets_, counts_, parents_, tables_):
    """Return the log-likelihood of one table of counts, summed over the forests."""
    cdef const Py_ssize_t* offsets = integers(offsets_)
    cdef const double* counts = doubles(counts_)
    cdef const Py_ssize_t* parents = integers(parents_)
    cdef const double* tables = doubles(tables_)
    cdef Py_ssize_t n = len(offsets_) - 1, n_states = offsets[n], width = tables_.shape[2]
    cdef Py_ssize_t v, a, b, first, last
    cdef double result = 0
    for _ in range(len(parents_)):
        for v in range(n):
            for a in range(offsets[v], offsets[v + 1]):
                first, last = a, a + 1
                if parents[v] != NO_PARENT:
                    first, last = offsets[parents[v]], offsets[parents[v] + 1]
                for b in range(first, last):
                    result += weigh(counts[a * n_states + b], vlog(tables[a * width + b - first]))
        parents += n
        tables += n_states * width
    return result
