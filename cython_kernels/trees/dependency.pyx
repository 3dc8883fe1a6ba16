"""Trees over the columns of a table: counting, mixtures, and sums over all spanning trees.

Rows hold state indices, and -1 for an empty cell. The states of all the columns are numbered
together, column v's from offsets[v]. A tree is given by its `parents` (-1 for a root), an `order`
with parents first, and tables[offsets[v] + state, parent's state], of which a root uses column 0.

A row's likelihood is Π_v table_v[x_v, x_parent]. Empty cells are summed out from the leaves up:

    below_v(x) = evidence_v(x) Π_children c Σ_y table_c[y, x] below_c(y).

The sums over spanning trees are in `spanning.pxd`.

Meilă and Jordan, "Learning with mixtures of trees", 2000.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int16_t, uint64_t

from common.buffers cimport doubles, integers
from common.draws cimport pick, random_bits, uniform
from common.interrupt cimport check_interrupt
from common.vecmath cimport axpy, fill, softmax
from trees.spanning cimport draw_tree, eliminate, restore_resistances


def tally_pairs(
    const int16_t[:, ::1] columns,
    const Py_ssize_t[::1] offsets,
    const double[::1] weights,
    double[:, ::1] counts,
):
    """Add weighted complete rows, given as (n_columns, n_rows), to the blocks u <= v of counts."""
    cdef Py_ssize_t u, v, row, stride = counts.shape[1]
    cdef double* block
    with nogil:
        for u in range(columns.shape[0]):
            for v in range(u, columns.shape[0]):
                block = &counts[offsets[u], offsets[v]]
                for row in range(columns.shape[1]):
                    block[columns[u, row] * stride + columns[v, row]] += weights[row]


def softmax_rows(logs, log_normalisers):
    """Turn each row of logs into probabilities in place, and write its log normaliser."""
    cdef double* rows = doubles(logs)
    cdef double* out = doubles(log_normalisers)
    cdef Py_ssize_t r, n_rows = log_normalisers.size, n = logs.size // max(n_rows, 1)
    with nogil:
        for r in range(n_rows):
            out[r] = softmax(rows + r * n, rows + r * n, n)


@cython.final
cdef class Trees:
    """Some trees over the same columns, with scratch space for one thread.

    `log_evidence` weights each state of an empty cell.
    """

    cdef const Py_ssize_t[::1] offsets
    cdef const Py_ssize_t[:, ::1] parents, orders
    cdef const double[:, :, ::1] log_tables
    cdef const double[::1] log_evidence
    cdef double[::1] below
    cdef double[:, ::1] conditionals
    cdef Py_ssize_t n_columns

    def __init__(self, offsets, parents, orders, log_tables, log_evidence):
        self.offsets, self.parents, self.orders = offsets, parents, orders
        self.log_tables, self.log_evidence = log_tables, log_evidence
        self.n_columns = parents.shape[1]
        self.below = np.empty(log_tables.shape[1])
        self.conditionals = np.empty((log_tables.shape[2], log_tables.shape[1]))

    cdef inline double look_up(
        self, Py_ssize_t tree, const int16_t* row, const Py_ssize_t* starts
    ) noexcept nogil:
        """The log-likelihood of a complete row, where row[-1] is 0, from its rows of the tables."""
        cdef const Py_ssize_t* parents = &self.parents[tree, 0]
        cdef const double* table = &self.log_tables[tree, 0, 0]
        cdef Py_ssize_t v = 0, n = self.n_columns
        cdef double even = 0, odd = 0  # two sums, so that neither waits for the other
        while v + 1 < n:
            even += table[starts[v] + row[parents[v]]]
            odd += table[starts[v + 1] + row[parents[v + 1]]]
            v += 2
        return even + odd + (table[starts[v] + row[parents[v]]] if v < n else 0)

    cdef inline double message(
        self, Py_ssize_t tree, Py_ssize_t v, Py_ssize_t state, Py_ssize_t given
    ) noexcept nogil:
        """The log-likelihood of v and its subtree, `given` its parent's state.

        For an empty cell, this also leaves its posterior in `conditionals[given]`.
        """
        cdef Py_ssize_t s, first = self.offsets[v], last = self.offsets[v + 1]
        cdef double* posterior = &self.conditionals[given, 0]
        if state >= 0:
            return self.log_tables[tree, first + state, given]
        for s in range(first, last):
            posterior[s] = self.log_tables[tree, s, given] + self.below[s]
        return softmax(posterior + first, posterior + first, last - first)

    cdef double collect(self, Py_ssize_t tree, const int16_t* row) noexcept nogil:
        """Pass messages to the roots, and return the log-likelihood of the filled cells."""
        cdef Py_ssize_t place, v, parent, s
        cdef double result = 0
        for s in range(self.below.shape[0]):
            self.below[s] = self.log_evidence[s]
        for place in range(self.n_columns - 1, -1, -1):
            v = self.orders[tree, place]
            parent = self.parents[tree, v]
            if parent < 0 or row[parent] >= 0:
                result += self.message(tree, v, row[v], row[parent] if parent >= 0 else 0)
                continue
            for s in range(self.offsets[parent], self.offsets[parent + 1]):
                self.below[s] += self.message(tree, v, row[v], s - self.offsets[parent])
        return result

    cdef void distribute(self, Py_ssize_t tree, const int16_t* row, double* beliefs) noexcept nogil:
        """Write every cell's posterior, after `collect`."""
        cdef Py_ssize_t place, v, parent, given, first, size
        fill(beliefs, 0, self.below.shape[0])
        for place in range(self.n_columns):
            v = self.orders[tree, place]
            parent, first = self.parents[tree, v], self.offsets[v]
            size = self.offsets[v + 1] - first
            if row[v] >= 0:
                beliefs[first + row[v]] = 1
            elif parent < 0 or row[parent] >= 0:
                given = row[parent] if parent >= 0 else 0
                axpy(1, &self.conditionals[given, first], beliefs + first, size)
            else:
                for given in range(self.offsets[parent + 1] - self.offsets[parent]):
                    axpy(
                        beliefs[self.offsets[parent] + given],
                        &self.conditionals[given, first], beliefs + first, size,
                    )

    cdef inline void carry_covariance(
        self, Py_ssize_t u, Py_ssize_t parent, Py_ssize_t v, double* own, double* sums
    ) noexcept nogil:
        """Find u's covariance with v from that with v's parent; u is not below v."""
        cdef Py_ssize_t a, b, s, first = self.offsets[parent], stride = self.below.shape[0]
        cdef double value
        for a in range(self.offsets[u], self.offsets[u + 1]):
            for b in range(self.offsets[v], self.offsets[v + 1]):
                value = 0
                for s in range(first, self.offsets[parent + 1]):
                    value += own[a * stride + s] * self.conditionals[s - first, b]
                own[a * stride + b] = own[b * stride + a] = value
                sums[a * stride + b] += value
                sums[b * stride + a] += value

    cdef void add_covariances(
        self, Py_ssize_t tree, const int16_t* row, const double* beliefs, double weight,
        Py_ssize_t* links, double* own, double* sums,
    ) noexcept nogil:
        """Add the weighted posterior covariances of the states' indicators to `sums`.

        Only empty cells that are joined through empty cells covary. `links` keeps each such group
        in a ring.
        """
        cdef Py_ssize_t place, u, v, parent, a, b, stride = self.below.shape[0]
        for place in range(self.n_columns):
            v = self.orders[tree, place]
            if row[v] >= 0:
                continue
            for a in range(self.offsets[v], self.offsets[v + 1]):
                for b in range(self.offsets[v], self.offsets[v + 1]):
                    own[a * stride + b] = weight * beliefs[a] * ((a == b) - beliefs[b])
                    sums[a * stride + b] += own[a * stride + b]
            links[v] = v
            u = parent = self.parents[tree, v]
            if parent >= 0 and row[parent] < 0:
                while True:
                    self.carry_covariance(u, parent, v, own, sums)
                    u = links[u]
                    if u == parent:
                        break
                links[v], links[parent] = links[parent], v

    def log_likelihoods(self, const int16_t[:, ::1] rows):
        """Return each row's log-likelihood under each tree, with empty cells summed out."""
        cdef Py_ssize_t r, v, tree, n_trees = self.parents.shape[0]
        result = np.empty((rows.shape[0], n_trees))
        scratch = np.zeros(2 * self.n_columns + 1, np.intp)
        cdef double* out = doubles(result)
        cdef Py_ssize_t* starts = integers(scratch)
        cdef int16_t* row = <int16_t*>(starts + self.n_columns + 1)
        cdef int16_t lowest
        with nogil:
            for r in range(rows.shape[0]):
                lowest = 0
                for v in range(self.n_columns):
                    row[v] = rows[r, v]
                    starts[v] = (self.offsets[v] + row[v]) * self.log_tables.shape[2]
                    lowest = min(lowest, row[v])
                for tree in range(n_trees):
                    out[r * n_trees + tree] = (
                        self.collect(tree, row) if lowest < 0 else self.look_up(tree, row, starts)
                    )
        return result

    def beliefs(
        self,
        Py_ssize_t tree,
        const int16_t[:, ::1] rows,
        const double[::1] weights=None,
        double[:, ::1] covariances=None,
    ):
        """Return each row's posterior over every state; add its weighted covariances if asked."""
        cdef Py_ssize_t r, n_states = self.below.shape[0]
        cdef bint covary = covariances is not None
        cdef double[:, ::1] result = np.empty((rows.shape[0], n_states))
        cdef double[::1] own = np.empty(n_states * n_states if covary else 1)
        cdef Py_ssize_t[::1] links = np.empty(self.n_columns, np.intp)
        with nogil:
            for r in range(rows.shape[0]):
                self.collect(tree, &rows[r, 0])
                self.distribute(tree, &rows[r, 0], &result[r, 0])
                if covary:
                    self.add_covariances(
                        tree, &rows[r, 0], &result[r, 0], weights[r], &links[0], &own[0],
                        &covariances[0, 0],
                    )
        return np.asarray(result)


def draw_rows(
    const Py_ssize_t[::1] offsets,
    const Py_ssize_t[:, ::1] parents,
    const Py_ssize_t[:, ::1] orders,
    const double[:, :, ::1] tables,
    const Py_ssize_t[::1] trees,
    uint64_t key,
):
    """Return a row from each of `trees`. Here the tables are [tree, parent's state, state]."""
    cdef Py_ssize_t r, place, tree, v, given, n_columns = parents.shape[1]
    cdef int16_t[:, ::1] rows = np.empty((trees.shape[0], n_columns), np.int16)
    with nogil:
        for r in range(trees.shape[0]):
            tree = trees[r]
            for place in range(n_columns):
                v = orders[tree, place]
                given = rows[r, parents[tree, v]] if parents[tree, v] >= 0 else 0
                rows[r, v] = pick(
                    &tables[tree, given, offsets[v]],
                    offsets[v + 1] - offsets[v],
                    uniform(key, r * n_columns + v),
                )
            if r % 4096 == 4095:
                check_interrupt()
    return np.asarray(rows)


def eliminate_nodes(double[:, :, ::1] weights):
    """Eliminate some connected graphs in place; return log degrees, which sum to each log Z."""
    cdef Py_ssize_t graph, n = weights.shape[1]
    cdef double[:, ::1] degrees = np.zeros((weights.shape[0], n))
    cdef double[::1] scratch = np.empty(n)
    with nogil:
        for graph in range(weights.shape[0]):
            eliminate(&weights[graph, 0, 0], &degrees[graph, 0], &scratch[0], n)
    return np.asarray(degrees)


def log_resistances(const double[:, ::1] stars, const double[::1] degrees):
    """Return the log effective resistance between all the nodes of an eliminated graph."""
    cdef Py_ssize_t k, n = stars.shape[0]
    cdef double[:, ::1] result = np.full((n, n), -INFINITY)
    cdef double[::1] scratch = np.empty(n)
    with nogil:
        for k in range(1, n):
            restore_resistances(&stars[k, 0], degrees[k], k, &result[0, 0], &scratch[0], n)
            check_interrupt()
    return np.asarray(result)


def draw_spanning_trees(
    const double[:, ::1] weights,
    const double[:, ::1] stars,
    const double[::1] degrees,
    Py_ssize_t n_trees,
    uint64_t key,
):
    """Return the edges of exact, independent draws from a graph and its elimination."""
    cdef Py_ssize_t tree, n = stars.shape[0]
    cdef Py_ssize_t[:, :, ::1] edges = np.empty((n_trees, n, 2), np.intp)
    cdef Py_ssize_t[::1] work = np.empty(3 * n, np.intp)
    cdef double[::1] scratch = np.empty(2 * n)
    with nogil:
        for tree in range(n_trees):
            draw_tree(
                &weights[0, 0], &stars[0, 0], &degrees[0], n, random_bits(key, tree),
                &edges[tree, 0, 0], &work[0], &scratch[0],
            )
            check_interrupt()
    return np.asarray(edges)[:, :n - 1]
