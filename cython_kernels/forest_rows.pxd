# A layer of a forest is an array with a row per state or candidate and the nodes innermost. Kernels
# walk it a block of nodes at a time, through scratch rows that stay in the first-level cache.

from libc.math cimport INFINITY, fabs

from vecmath cimport fill, out_ptr, vexp

cdef enum:
    BLOCK = 128  # nodes, and so the distance between scratch rows


cdef inline double weigh(double weight, double log_value) noexcept nogil:
    """weight * log_value, where 0 log 0 is 0."""
    return weight * log_value if weight > 0 else 0.0


cdef inline void gather(
    const double* source, const int* places, out_ptr out, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = source[places[i]]


cdef inline void find_peaks(
    const double* logs, Py_ssize_t stride, Py_ssize_t n_rows, out_ptr peaks, Py_ssize_t n
) noexcept nogil:
    """Each node's largest entry; 0 where all are -inf, so that it can be subtracted."""
    cdef Py_ssize_t row, i
    fill(peaks, -INFINITY, n)
    for row in range(n_rows):
        for i in range(n):
            peaks[i] = max(logs[row * stride + i], peaks[i])
    for i in range(n):
        peaks[i] = peaks[i] if peaks[i] > -INFINITY else 0.0


cdef inline void exponentiate(
    const double* logs, Py_ssize_t stride, Py_ssize_t n_rows, out_ptr peaks, out_ptr rows,
    Py_ssize_t n,
) noexcept nogil:
    """rows = exp(logs - peaks)."""
    cdef Py_ssize_t row, i
    find_peaks(logs, stride, n_rows, peaks, n)
    for row in range(n_rows):
        for i in range(n):
            rows[row * BLOCK + i] = vexp(logs[row * stride + i] - peaks[i])


cdef inline void normalise(out_ptr rows, Py_ssize_t n_rows, double beta, Py_ssize_t n) noexcept nogil:
    """Replace each node's logs by exp(beta * logs), normalised; by zeros where all are -inf."""
    cdef double peaks[BLOCK]
    cdef double mass[BLOCK]
    cdef Py_ssize_t row, i
    find_peaks(rows, BLOCK, n_rows, peaks, n)
    fill(mass, 0, n)
    for row in range(n_rows):
        for i in range(n):
            rows[row * BLOCK + i] = vexp(beta * (rows[row * BLOCK + i] - peaks[i]))
            mass[i] += rows[row * BLOCK + i]
    for i in range(n):
        mass[i] = 1 / max(mass[i], 1.0)
    for row in range(n_rows):
        for i in range(n):
            rows[row * BLOCK + i] *= mass[i]


cdef inline void settle(
    const double* rows, Py_ssize_t n_rows, out_ptr target, Py_ssize_t stride, double damping,
    out_ptr changes, Py_ssize_t n,
) noexcept nogil:
    """Move `target` towards `rows`, and raise `changes` to the distances between them."""
    cdef Py_ssize_t row, i
    cdef double old, fresh
    for row in range(n_rows):
        for i in range(n):
            old, fresh = target[row * stride + i], rows[row * BLOCK + i]
            changes[i] = max(fabs(fresh - old), changes[i])
            target[row * stride + i] = damping * old + (1 - damping) * fresh
