# What a posterior over the joint states says of single chains, of pairs, and of transitions.
#
# Tensors are laid out as in axes.pxd. A `row` holds the chains' states one after another.

from libc.string cimport memcpy

from chains.axes cimport SMALL, TILE, Axis, mix_row, transpose
from common.vecmath cimport axpy, dot, total

cdef struct Chains:
    const Axis* axes
    const Py_ssize_t* columns  # where each chain starts in a row
    Py_ssize_t n_chains, n_stacked, n_states


cdef inline void marginalise(
    const Chains* chains, Py_ssize_t first, Py_ssize_t n, double* tensor, double* row
) noexcept nogil:
    """Write the marginals of a tensor of n entries over chains `first` on, and destroy it."""
    cdef Py_ssize_t m, k, size, last = chains.n_chains - 1
    for m in range(first, last):
        size = chains.axes[m].size
        n //= size
        row[chains.columns[m]] = total(tensor, n)
        for k in range(1, size):
            row[chains.columns[m] + k] = total(tensor + k * n, n)
            axpy(1, tensor + k * n, tensor, n)
    for k in range(n):
        row[chains.columns[last] + k] = tensor[k]


cdef inline void add_pair_marginals(
    const Chains* chains, double* tensor, double* products, double* given, double* row
) noexcept nogil:
    """Add each pair of chains' marginal to the upper triangle of `products`, and destroy `tensor`.

    `given` and `row` are scratch.
    """
    cdef Py_ssize_t m, k, later, n = chains.n_states, n_stacked = chains.n_stacked
    cdef double* line
    memcpy(given, tensor, n * sizeof(double))
    marginalise(chains, 0, n, given, row)
    for k in range(n_stacked):
        products[k * n_stacked + k] += row[k]
    for m in range(chains.n_chains - 1):
        n, later = n // chains.axes[m].size, chains.columns[m + 1]
        for k in range(chains.axes[m].size):
            memcpy(given, tensor + k * n, n * sizeof(double))
            marginalise(chains, m + 1, n, given, row)
            line = products + (chains.columns[m] + k) * n_stacked
            axpy(1, row + later, line + later, n_stacked - later)
            if k:
                axpy(1, tensor + k * n, tensor, n)


cdef inline void count_transitions(
    const Axis* axis, const double* past, const double* future, double* counts, Py_ssize_t stride,
    double* rows,
) noexcept nogil:
    """counts[j, k] += table[j, k] Σ_r past[j, r] future[r, k]. `rows` is scratch."""
    cdef Py_ssize_t j, k, size = axis.size, rest = axis.rest
    cdef const double* table
    cdef bint long_rows = size <= SMALL and rest >= 2 * TILE
    if long_rows and size == 2:
        transpose(future, rows, 2, rest)
    elif long_rows and size == 3:
        transpose(future, rows, 3, rest)
    elif long_rows and size == 4:
        transpose(future, rows, 4, rest)
    for j in range(size):
        table = axis.table + j * axis.stride
        if long_rows and size > 1:
            for k in range(size):
                counts[k] += table[k] * dot(past + j * rest, rows + k * rest, rest)
        else:
            mix_row(future, size, past + j * rest, 1, rows, rest, size, False)
            for k in range(size):
                counts[k] += table[k] * rows[k]
        counts += stride
