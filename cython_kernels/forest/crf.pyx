"""The deformable CRF's features, and its passes over layers that are halving grids.

Edge (c, i) joins node i to its candidate parent candidates[c, i], and has the affinity w · f(c, i)
for six features f of its two ends. Passes between layers, and their gradients,
are all derivatives of the one trilinear form

    Σ_(b, c, i) weights[c, i] above[b, candidates[c, i]] below[b, i].

As in sweeps.pyx, nodes are the last axis, and `candidates` is (C, n).

Domke, "Learning graphical model parameters with approximate marginal inference", 2013.
"""

import numpy as np

from libc.math cimport fabs, sqrt
from libc.string cimport memcpy
from scipy.linalg.cython_blas cimport dgemm

from common.vecmath cimport add_products, axpy, dot, fill, out_ptr, vlog
from forest.rows cimport BLOCK, Runs, deposit, exponentiate, fetch, find_runs

cdef enum:  # the rows that describe a node; in a volume, one for its depth comes before ROW
    LIGHTNESS
    RED
    BLUE
    ROW
    COLUMN
    LOG_MASS
    N_ROWS

cdef double FAINT_CONTRAST = 0.05  # in standard deviations of the image's colour


def contract(
    const int[:, ::1] candidates, const double[:, ::1] weights, const double[:, ::1] above,
    const double[:, ::1] below, double[:, ::1] to_weights=None, double[:, ::1] to_above=None,
    double[:, ::1] to_below=None,
):
    """Add up the derivatives of Σ weights[c, i] above[b, candidates[c, i]] below[b, i].

    Each `to_` array that is given receives the derivative by its namesake, which it does not need.
    So `to_above` pools values upwards, `to_below` hands them down, and `to_weights` compares the
    two ends of each edge. The rows b are those of `above`, or else of `to_above`.
    """
    cdef Py_ssize_t n_nodes = candidates.shape[1], block, first, n, b, c, i
    cdef Py_ssize_t n_rows = to_above.shape[0] if above is None else above.shape[0]
    cdef bint comparing = to_weights is not None, pooling = to_above is not None
    cdef bint lowering = to_below is not None
    cdef double row[BLOCK]
    cdef Runs runs
    with nogil:
        for block in range((n_nodes + BLOCK - 1) // BLOCK):
            first = block * BLOCK
            n = min(<Py_ssize_t>BLOCK, n_nodes - first)
            for c in range(candidates.shape[0]):
                find_runs(&candidates[c, first], n, &runs)
                for b in range(n_rows):
                    if comparing or lowering:
                        fetch(&above[b, 0], &runs, row)
                    if comparing:
                        add_products(1, row, &below[b, first], &to_weights[c, first], n)
                    if lowering:
                        add_products(1, row, &weights[c, first], &to_below[b, first], n)
                    if pooling:
                        for i in range(n):
                            row[i] = weights[c, first + i] * below[b, first + i]
                        deposit(row, &runs, &to_above[b, 0], True)


cdef inline void stretch(
    const double* source, out_ptr near, out_ptr far, Py_ssize_t n
) noexcept nogil:
    """Give each of n columns the value of its nearest parent, and of its second nearest."""
    cdef Py_ssize_t j, n_above = (n + 1) // 2
    for j in range(n_above):
        near[2 * j] = source[j]
        near[2 * j + 1] = source[j]
    for j in range(n_above - 1):
        far[2 * j + 1] = source[j + 1]
        far[2 * j + 2] = source[j]


cdef inline void fold(double* near, double* far, out_ptr target, Py_ssize_t n) noexcept nogil:
    """Reverse `stretch`, and clear the rows."""
    cdef Py_ssize_t j, n_above = (n + 1) // 2
    for j in range(n_above):
        target[j] += (near[2 * j] + near[2 * j + 1]) + (far[2 * j - 1] + far[2 * j + 2])
    fill(near, 0, n)
    fill(far, 0, n)


cdef inline void add_to_four(
    const double* x, const double* a, const double* b, const double* c, const double* d,
    out_ptr to_a, out_ptr to_b, out_ptr to_c, out_ptr to_d, Py_ssize_t n,
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        to_a[i] += x[i] * a[i]
        to_b[i] += x[i] * b[i]
        to_c[i] += x[i] * c[i]
        to_d[i] += x[i] * d[i]


cdef inline void add_mixture(
    const double* weights, Py_ssize_t stride, const double* a, const double* b, const double* c,
    const double* d, out_ptr out, Py_ssize_t n,
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] += (weights[i] * a[i] + weights[stride + i] * b[i]) + (
            weights[2 * stride + i] * c[i] + weights[3 * stride + i] * d[i]
        )


def contract_grid(
    tuple shape, const double[:, ::1] weights, const double[:, ::1] above,
    const double[:, ::1] below, double[:, ::1] to_weights=None, double[:, ::1] to_above=None,
    double[:, ::1] to_below=None,
):
    """Do what `contract` does, for the four nearest candidates of a grid of this `shape`.

    Each row of parents is stretched once for its four rows of children, so nothing is indexed.
    A candidate outside the layer above must have a weight of zero.
    """
    cdef Py_ssize_t height = shape[0], n = shape[1], size = height * n, n_above = (n + 1) // 2
    cdef Py_ssize_t n_rows = to_above.shape[0] if above is None else above.shape[0]
    cdef Py_ssize_t last = (height + 1) // 2, step = n // 8 * 8 + 16, parent, y, b, at, own, other
    cdef bint comparing = to_weights is not None, pooling = to_above is not None
    cdef bint lowering = to_below is not None
    # [values or sums, b, the parity of the parents' row, near or far column], with margins
    cdef double[:, ::1] scratch = np.zeros((2, 4 * n_rows * step + 8))
    cdef double* seen
    cdef double* sums
    with nogil:
        for parent in range(last + 1):
            for b in range(n_rows):
                seen, sums = &scratch[0, 4 * b * step + 8], &scratch[1, 4 * b * step + 8]
                own = parent % 2 * 2 * step
                if (comparing or lowering) and parent < last:
                    stretch(&above[b, parent * n_above], seen + own, seen + own + step, n)
                # The two rows of children between this row of parents and the one before.
                for y in range(max(2 * parent - 1, 0), min(2 * parent + 1, height)):
                    at, own = y * n, y // 2 % 2 * 2 * step
                    other = 2 * step - own
                    if comparing:
                        add_to_four(
                            &below[b, at], seen + own, seen + own + step, seen + other,
                            seen + other + step, &to_weights[0, at], &to_weights[1, at],
                            &to_weights[2, at], &to_weights[3, at], n,
                        )
                    if lowering:
                        add_mixture(
                            &weights[0, at], size, seen + own, seen + own + step, seen + other,
                            seen + other + step, &to_below[b, at], n,
                        )
                    if pooling:
                        add_to_four(
                            &below[b, at], &weights[0, at], &weights[1, at], &weights[2, at],
                            &weights[3, at], sums + own, sums + own + step, sums + other,
                            sums + other + step, n,
                        )
                if pooling and parent:
                    sums += (parent - 1) % 2 * 2 * step
                    fold(sums, sums + step, &to_above[b, (parent - 1) * n_above], n)


cdef inline void describe_edges(
    const int* places, const double[:, ::1] above, const double[:, ::1] below, Py_ssize_t first,
    out_ptr features, Py_ssize_t n,
) noexcept nogil:
    """Write the six features of a block of edges, a scratch row each."""
    cdef Py_ssize_t row, i
    cdef double light, chroma
    cdef Runs runs
    find_runs(places, n, &runs)
    for row in range(below.shape[0]):
        fetch(&above[row, 0], &runs, features + row * BLOCK)
    for row in range(below.shape[0] - 1):
        axpy(-1, &below[row, first], features + row * BLOCK, n)
    for i in range(n):
        light = features[LIGHTNESS * BLOCK + i]
        chroma = (
            features[RED * BLOCK + i] * features[RED * BLOCK + i]
            + features[BLUE * BLOCK + i] * features[BLUE * BLOCK + i]
        )
        features[i] = fabs(light)
        features[BLOCK + i] = sqrt(chroma)
        features[2 * BLOCK + i] = vlog(
            1 + (light * light + chroma) * (1 / (FAINT_CONTRAST * FAINT_CONTRAST))
        )
        features[ROW * BLOCK + i] *= features[ROW * BLOCK + i]
        features[COLUMN * BLOCK + i] *= features[COLUMN * BLOCK + i]
    if below.shape[0] > N_ROWS:
        for i in range(n):
            features[ROW * BLOCK + i] += features[COLUMN * BLOCK + i]
            features[COLUMN * BLOCK + i] = features[LOG_MASS * BLOCK + i] ** 2
            features[LOG_MASS * BLOCK + i] = features[N_ROWS * BLOCK + i]


def add_affinities(
    const int[:, ::1] candidates, const double[:, ::1] above, const double[:, ::1] below,
    const double[::1] weights, double[:, ::1] out,
):
    """out[c, i] += weights · the features of edge (c, i).

    Nodes have the rows lightness, two of chroma, row, column and log mass. The features are the
    distance in lightness, that in chroma, a saturating distance in colour, the squared offsets
    down (with depth, in a volume) and across, and the parent's log mass.
    """
    cdef Py_ssize_t n_nodes = candidates.shape[1], block, first, n, c, row
    cdef double features[(N_ROWS + 1) * BLOCK]
    with nogil:
        for block in range((n_nodes + BLOCK - 1) // BLOCK):
            first = block * BLOCK
            n = min(<Py_ssize_t>BLOCK, n_nodes - first)
            for c in range(candidates.shape[0]):
                describe_edges(&candidates[c, first], above, below, first, features, n)
                for row in range(N_ROWS):
                    axpy(weights[row], features + row * BLOCK, &out[c, first], n)


def sum_features(
    const int[:, ::1] candidates, const double[:, ::1] above, const double[:, ::1] below,
    const double[:, ::1] weights,
):
    """Return Σ weights[c, i] times the features of edge (c, i): the reverse of `add_affinities`."""
    cdef Py_ssize_t n_nodes = candidates.shape[1], block, first, n, c, row
    cdef double features[(N_ROWS + 1) * BLOCK]
    cdef double[::1] sums = np.zeros(N_ROWS)
    with nogil:
        for block in range((n_nodes + BLOCK - 1) // BLOCK):
            first = block * BLOCK
            n = min(<Py_ssize_t>BLOCK, n_nodes - first)
            for c in range(candidates.shape[0]):
                describe_edges(&candidates[c, first], above, below, first, features, n)
                for row in range(N_ROWS):
                    sums[row] += dot(features + row * BLOCK, &weights[c, first], n)
    return sums.base


def blur(const int[:, :, ::1] neighbours, const double[:, ::1] values):
    """Smooth the (m + 1, K) `values` of a lattice's cells by (1/2, 1, 1/2) along each axis.

    `neighbours` is (axes, 2, m). The last row of `values` is zero, and stands for an empty cell.
    """
    cdef Py_ssize_t n_columns = values.shape[1], axis, cell, a
    cdef double[:, :, ::1] turns = np.zeros((2, values.shape[0], n_columns))
    cdef const double* source = &values[0, 0]
    cdef const double* before
    cdef const double* after
    cdef double* target
    with nogil:
        for axis in range(neighbours.shape[0]):
            target = &turns[axis % 2, 0, 0]
            for cell in range(neighbours.shape[2]):
                before = source + neighbours[axis, 0, cell] * n_columns
                after = source + neighbours[axis, 1, cell] * n_columns
                for a in range(n_columns):
                    target[cell * n_columns + a] = (
                        source[cell * n_columns + a] + 0.5 * (before[a] + after[a])
                    )
            source = target
    return turns.base[(neighbours.shape[0] - 1) % 2]


cdef inline void multiply_block(
    const double[:, ::1] matrix, const double* rows, int stride, double* out, int out_stride, int n
) noexcept nogil:
    """out = matrix @ rows, for n nodes."""
    cdef int n_out = matrix.shape[0], n_in = matrix.shape[1]
    cdef double one = 1, zero = 0
    cdef char plain = c"N"
    dgemm(
        &plain, &plain, &n, &n_out, &n_in, &one, <double*>rows, &stride, <double*>&matrix[0, 0],
        &n_in, &zero, out, &out_stride,
    )


def lift(const double[:, ::1] table, double[:, ::1] support):
    """Turn log `support` into plain, each node's peak scaled to 1; return log(table @ support)."""
    cdef Py_ssize_t n_states = table.shape[1], n_nodes = support.shape[1], block, first, n, b, i
    cdef double[:, ::1] logs = np.empty((n_states + 1, n_nodes))
    cdef double[:, :, ::1] scratch = np.empty((2, n_states + 1, BLOCK))
    cdef double peaks[BLOCK]
    with nogil:
        for block in range((n_nodes + BLOCK - 1) // BLOCK):
            first = block * BLOCK
            n = min(<Py_ssize_t>BLOCK, n_nodes - first)
            exponentiate(&support[0, first], n_nodes, n_states, peaks, &scratch[0, 0, 0], n)
            multiply_block(table, &scratch[0, 0, 0], BLOCK, &scratch[1, 0, 0], BLOCK, n)
            for b in range(n_states):
                memcpy(&support[b, first], &scratch[0, b, 0], n * sizeof(double))
            for b in range(n_states + 1):
                for i in range(n):
                    logs[b, first + i] = vlog(scratch[1, b, i])
    return logs.base


def lower(const double[:, ::1] table, double[:, ::1] support, double[:, ::1] parents):
    """Divide `parents` by table @ support, then multiply `support` by table.T @ parents."""
    cdef Py_ssize_t n_states = table.shape[1], n_nodes = support.shape[1], block, first, n, b, i
    cdef const double[:, ::1] flipped = np.ascontiguousarray(np.transpose(table))
    cdef double[:, ::1] rows = np.empty((n_states + 1, BLOCK))
    with nogil:
        for block in range((n_nodes + BLOCK - 1) // BLOCK):
            first = block * BLOCK
            n = min(<Py_ssize_t>BLOCK, n_nodes - first)
            multiply_block(table, &support[0, first], n_nodes, &rows[0, 0], BLOCK, n)
            for b in range(n_states + 1):
                for i in range(n):
                    parents[b, first + i] /= rows[b, i]
            multiply_block(flipped, &parents[0, first], n_nodes, &rows[0, 0], BLOCK, n)
            for b in range(n_states):
                for i in range(n):
                    support[b, first + i] *= rows[b, i]
