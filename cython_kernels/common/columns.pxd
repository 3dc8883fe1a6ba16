# Many small distributions at once: each is a column, so that every loop runs along a row.
#
# Entry k of column j is x[k * stride + j], for k < n_rows and j < n. A column is a pixel, a node,
# a step, a replica or a data point. `peaks`, `sums` and the like hold a number for each column.

from libc.float cimport DBL_MAX
from libc.math cimport INFINITY

from common.vecmath cimport exp_above, fill, out_ptr


cdef inline void find_peaks(
    const double* logs, Py_ssize_t stride, Py_ssize_t n_rows, out_ptr peaks, Py_ssize_t n
) noexcept nogil:
    """Each column's largest entry; finite even where all are -inf, so that it can be subtracted."""
    cdef Py_ssize_t k, j
    for j in range(n):
        peaks[j] = max(-DBL_MAX, logs[j])
    for k in range(1, n_rows):
        for j in range(n):
            peaks[j] = max(peaks[j], logs[k * stride + j])


cdef inline void subtract_peaks(
    out_ptr logs, Py_ssize_t stride, Py_ssize_t n_rows, out_ptr peaks, Py_ssize_t n
) noexcept nogil:
    """Shift each column so that its largest entry is 0."""
    cdef Py_ssize_t k, j
    find_peaks(logs, stride, n_rows, peaks, n)
    for k in range(n_rows):
        for j in range(n):
            logs[k * stride + j] -= peaks[j]


cdef inline void sum_columns(
    const double* x, Py_ssize_t stride, Py_ssize_t n_rows, out_ptr sums, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t k, j
    for j in range(n):
        sums[j] = x[j]
    for k in range(1, n_rows):
        for j in range(n):
            sums[j] += x[k * stride + j]


cdef inline void divide_columns(
    out_ptr x, Py_ssize_t stride, Py_ssize_t n_rows, const double* divisors, Py_ssize_t n
) noexcept nogil:
    """Slower than `scale_columns`, but an entry that equals its divisor becomes exactly 1."""
    cdef Py_ssize_t k, j
    for k in range(n_rows):
        for j in range(n):
            x[k * stride + j] /= divisors[j]


cdef inline void scale_columns(
    out_ptr x, Py_ssize_t stride, Py_ssize_t n_rows, out_ptr divisors, Py_ssize_t n
) noexcept nogil:
    """Replace the `divisors` by their inverses, and multiply the columns by those."""
    cdef Py_ssize_t k, j
    for j in range(n):
        divisors[j] = 1 / divisors[j]
    for k in range(n_rows):
        for j in range(n):
            x[k * stride + j] *= divisors[j]


cdef inline void exponentiate_columns(
    out_ptr logs, Py_ssize_t stride, Py_ssize_t n_rows, double beta, double lowest, out_ptr peaks,
    out_ptr sums, Py_ssize_t n,
) noexcept nogil:
    """Replace `logs` by exp(beta (logs - peaks)), or by 0 where that exponent is below `lowest`."""
    cdef Py_ssize_t k, j
    find_peaks(logs, stride, n_rows, peaks, n)
    fill(sums, 0, n)
    for k in range(n_rows):
        for j in range(n):
            logs[k * stride + j] = exp_above(beta * (logs[k * stride + j] - peaks[j]), lowest)
            sums[j] += logs[k * stride + j]


cdef inline void softmax_columns(
    double* logs, Py_ssize_t stride, Py_ssize_t n_rows, double beta, double* spare, Py_ssize_t n
) noexcept nogil:
    """Replace each column by exp(beta logs), normalised; by zeros where all are -inf.

    `spare` has room for two rows.
    """
    cdef double* sums = spare + stride
    cdef Py_ssize_t j
    exponentiate_columns(logs, stride, n_rows, beta, -INFINITY, spare, sums, n)
    for j in range(n):
        sums[j] = max(sums[j], 1.0)  # the peak alone gives 1, unless the column is all zeros
    scale_columns(logs, stride, n_rows, sums, n)


cdef inline void argmax_columns(
    const double* x, Py_ssize_t stride, Py_ssize_t n_rows, out_ptr peaks, Py_ssize_t* best,
    Py_ssize_t n,
) noexcept nogil:
    """The first row at which each column is largest."""
    cdef Py_ssize_t k, j
    cdef double value
    for j in range(n):
        best[j], peaks[j] = 0, -INFINITY
    for k in range(n_rows):
        for j in range(n):
            value = x[k * stride + j]
            best[j] = k if value > peaks[j] else best[j]
            peaks[j] = max(peaks[j], value)
