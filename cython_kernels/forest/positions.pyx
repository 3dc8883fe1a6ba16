"""Mean field for the Gaussian positions of one layer of a forest.

A node lies about its parent with precision L, or as a root about a fixed point with precision R.
Its children lie about it with precision B. Given the probabilities μ of the choices of parent, its
position has the precision and the mean

    P_i = L Σ_c μ_i(c) + R μ_i(none) + B Σ_k μ_k(i),
    P_i m_i = L Σ_c μ_i(c) m_c + μ_i(none) root_pull + B Σ_k μ_k(i) m_k,

where k runs over the layer below. `eliminate` is Gaussian elimination of these equations along each
node's likeliest link.

Candidates and choices are as in sweeps.pyx. A vector per node is (D, n), and a matrix per node is
(D, D, n).

Storkey and Williams, "Image modeling with position-encoding dynamic trees", 2003.
"""

import numpy as np

from libc.string cimport memcpy

from common.vecmath cimport add_products, axpy, fill, out_ptr, total, vlog
from forest.rows cimport BLOCK, Runs, fetch, find_runs


cdef inline void add_transformed(
    const double[:, ::1] matrix, const double* rows, Py_ssize_t stride, double* out,
    Py_ssize_t out_stride, Py_ssize_t n,
) noexcept nogil:
    """out += matrix @ rows."""
    cdef Py_ssize_t a, b
    for a in range(matrix.shape[0]):
        for b in range(matrix.shape[1]):
            axpy(matrix[a, b], rows + b * stride, out + a * out_stride, n)


cdef inline void whiten(
    const double[:, ::1] whitener, const double[:, ::1] means, const double[:, :, ::1] spreads,
    bint blurred, Py_ssize_t first, double* out, Py_ssize_t stride, Py_ssize_t n,
) noexcept nogil:
    """Fill D rows with the whitened means, and one more with the whitened spreads' traces."""
    cdef Py_ssize_t n_axes = means.shape[0], a, b, k
    cdef double precision
    for a in range(n_axes + 1):
        fill(out + a * stride, 0, n)
    add_transformed(whitener, &means[0, first], means.shape[1], out, stride, n)
    for a in range(n_axes if blurred else 0):
        for b in range(n_axes):
            precision = 0
            for k in range(n_axes):
                precision += whitener[k, a] * whitener[k, b]
            axpy(precision, &spreads[a, b, first], out + n_axes * stride, n)


cdef inline void invert(
    double* matrices, Py_ssize_t stride, Py_ssize_t n_axes, out_ptr log_determinants, Py_ssize_t n
) noexcept nogil:
    """Invert positive definite matrices in place by Gauss-Jordan elimination."""
    cdef double factors[BLOCK]
    cdef Py_ssize_t axis, a, b, i
    cdef double* pivots
    cdef double* row
    fill(log_determinants, 0, n)
    for axis in range(n_axes):
        pivots = matrices + axis * n_axes * stride
        for i in range(n):
            log_determinants[i] += vlog(pivots[axis * stride + i])
            factors[i] = 1 / pivots[axis * stride + i]
        fill(pivots + axis * stride, 1, n)
        for b in range(n_axes):
            for i in range(n):
                pivots[b * stride + i] *= factors[i]
        for a in range(n_axes):
            if a != axis:
                row = matrices + a * n_axes * stride
                memcpy(factors, row + axis * stride, n * sizeof(double))
                fill(row + axis * stride, 0, n)
                for b in range(n_axes):
                    add_products(-1, factors, pivots + b * stride, row + b * stride, n)


cdef inline void solve(
    double[:, :, ::1] matrices, const double* vectors, double[:, ::1] out,
    out_ptr log_determinants, Py_ssize_t first, Py_ssize_t n,
) noexcept nogil:
    """Invert a block of `matrices` in place, and apply them to the scratch rows `vectors`."""
    cdef Py_ssize_t n_axes = out.shape[0], a, b
    invert(&matrices[0, 0, first], out.shape[1], n_axes, log_determinants, n)
    for a in range(n_axes):
        fill(&out[a, first], 0, n)
        for b in range(n_axes):
            add_products(1, &matrices[a, b, first], vectors + b * BLOCK, &out[a, first], n)


cdef inline void add_pulls(
    const int[:, ::1] candidates, const double[:, ::1] choices, const double[:, ::1] link,
    const double[:, ::1] above, Py_ssize_t first, double* out, Py_ssize_t n,
) noexcept nogil:
    """Add link @ Σ_c choices[c] above[:, candidates[c]] to the scratch rows `out`."""
    cdef double seen[BLOCK]
    cdef Py_ssize_t a, b, c
    cdef Runs runs
    for c in range(candidates.shape[0]):
        find_runs(&candidates[c, first], n, &runs)
        for b in range(above.shape[0]):
            fetch(&above[b, 0], &runs, seen)
            for a in range(above.shape[0]):
                add_products(link[a, b], &choices[c, first], seen, out + a * BLOCK, n)


def weigh_links(
    const int[:, ::1] candidates, const double[:, ::1] whitener, double log_volume,
    const double[:, ::1] above_means, const double[:, :, ::1] above_spreads,
    const double[:, ::1] means, const double[:, :, ::1] spreads, const double[::1] placed,
    const double[:, ::1] log_prior, double[:, ::1] out,
):
    """out = log_prior + placed * E log N(node | candidate), a row per row of `candidates`.

    `spreads` is None for nodes that are observed.
    """
    cdef Py_ssize_t n_axes = means.shape[0], n_nodes = means.shape[1]
    cdef Py_ssize_t n_above = above_means.shape[1], block, first, n, a, c, i
    cdef bint blurred = spreads is not None
    cdef double[:, ::1] above = np.empty((n_axes + 1, n_above))
    cdef double[:, ::1] own = np.empty((n_axes + 1, BLOCK))
    cdef double seen[BLOCK]
    cdef double costs[BLOCK]
    cdef Runs runs
    with nogil:
        whiten(whitener, above_means, above_spreads, True, 0, &above[0, 0], n_above, n_above)
        for block in range((n_nodes + BLOCK - 1) // BLOCK):
            first = block * BLOCK
            n = min(<Py_ssize_t>BLOCK, n_nodes - first)
            whiten(whitener, means, spreads, blurred, first, &own[0, 0], BLOCK, n)
            for c in range(candidates.shape[0]):
                find_runs(&candidates[c, first], n, &runs)
                fetch(&above[n_axes, 0], &runs, costs)
                for a in range(n_axes):
                    fetch(&above[a, 0], &runs, seen)
                    for i in range(n):
                        costs[i] += (seen[i] - own[a, i]) * (seen[i] - own[a, i])
                for i in range(n):
                    costs[i] = 0.5 * placed[first + i] * (costs[i] + own[n_axes, i] + log_volume)
                for i in range(n):
                    out[c, first + i] = log_prior[c, first + i] - costs[i]


def place(
    const int[:, ::1] candidates, const double[:, ::1] choices, const double[:, ::1] link,
    const double[:, ::1] root, const double[:, ::1] below, const double[::1] root_pull,
    const double[:, ::1] above, const double[:, ::1] sums, const double[::1] counts,
    const double[::1] placed, double[:, ::1] means, double[:, :, ::1] precisions,
    double[:, :, ::1] spreads,
):
    """Work out the last three arrays; return the placed nodes' total log det precision.

    `link`, `root` and `below` are the precisions of a node's own link, of a root, and of its
    children's links. Those children have the expected `counts`, and their means the `sums`.
    """
    cdef Py_ssize_t n_axes = means.shape[0], n_nodes = means.shape[1], block, first, n, a, b, c, i
    cdef double[:, ::1] pulls = np.empty((n_axes, BLOCK))
    cdef double linked[BLOCK]
    cdef double logs[BLOCK]
    cdef const double* rooted
    cdef double result = 0
    with nogil:
        for block in range((n_nodes + BLOCK - 1) // BLOCK):
            first = block * BLOCK
            n = min(<Py_ssize_t>BLOCK, n_nodes - first)
            rooted = &choices[candidates.shape[0], first]
            fill(linked, 0, n)
            for c in range(candidates.shape[0]):
                axpy(1, &choices[c, first], linked, n)
            for a in range(n_axes):
                for i in range(n):
                    pulls[a, i] = root_pull[a] * rooted[i]
                for b in range(n_axes):
                    fill(&precisions[a, b, first], 0, n)
                    axpy(link[a, b], linked, &precisions[a, b, first], n)
                    axpy(root[a, b], rooted, &precisions[a, b, first], n)
                    axpy(below[a, b], &counts[first], &precisions[a, b, first], n)
                    memcpy(&spreads[a, b, first], &precisions[a, b, first], n * sizeof(double))
            add_pulls(candidates, choices, link, above, first, &pulls[0, 0], n)
            add_transformed(below, &sums[0, first], n_nodes, &pulls[0, 0], BLOCK, n)
            solve(spreads, &pulls[0, 0], means, logs, first, n)
            for i in range(n):
                logs[i] *= placed[first + i]
            result += total(logs, n)
    return result


def eliminate(
    const int[:, ::1] candidates, const double[:, ::1] choices, const double[:, ::1] link,
    const double[::1] placed, const double[:, ::1] moves, double[:, :, ::1] stiffness,
    double[:, ::1] forces, int[::1] parents, double[::1] weights,
):
    """Solve for each node's step as an affine function of its likeliest parent's.

    The `forces` first gain the pull of the `moves` of the layer above. They then become the steps
    under a parent at rest, and `stiffness` becomes the matrices by which a parent's step adds to
    those. `parents` and the `weights` of the links to them are filled in.
    """
    cdef Py_ssize_t n_axes = forces.shape[0], n_nodes = forces.shape[1], block, first, n, a, c, i
    cdef double[:, ::1] rows = np.empty((n_axes, BLOCK))
    cdef double logs[BLOCK]
    cdef double* best
    cdef int* chosen
    with nogil:
        for block in range((n_nodes + BLOCK - 1) // BLOCK):
            first = block * BLOCK
            n = min(<Py_ssize_t>BLOCK, n_nodes - first)
            best, chosen = &weights[first], &parents[first]
            for i in range(n):
                best[i], chosen[i] = 0, 0
            for c in range(candidates.shape[0]):
                for i in range(n):
                    if choices[c, first + i] > best[i]:
                        best[i], chosen[i] = choices[c, first + i], candidates[c, first + i]
            for i in range(n):
                best[i] *= placed[first + i]
            for a in range(n_axes):
                memcpy(&rows[a, 0], &forces[a, first], n * sizeof(double))
            add_pulls(candidates, choices, link, moves, first, &rows[0, 0], n)
            solve(stiffness, &rows[0, 0], forces, logs, first, n)
            for a in range(n_axes):
                fill(&rows[0, 0], 0, n_axes * BLOCK)
                add_transformed(link, &stiffness[a, 0, first], n_nodes, &rows[0, 0], BLOCK, n)
                for c in range(n_axes):
                    for i in range(n):
                        stiffness[a, c, first + i] = rows[c, i] * best[i]
