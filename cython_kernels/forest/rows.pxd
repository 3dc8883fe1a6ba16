# A layer of a forest is an array with a row per state or candidate and the nodes innermost. Kernels
# walk it a block of nodes at a time, through scratch rows that stay in the first-level cache.

from libc.math cimport fabs
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset

from common.columns cimport find_peaks
from common.semirings cimport times_in
from common.vecmath cimport out_ptr, vexp

cdef enum:
    BLOCK = 128  # nodes, and so the distance between scratch rows
    MOST_RUNS = 8  # in a block; shorter runs save nothing

ctypedef struct Runs:
    const int* places
    Py_ssize_t n_nodes, n_runs
    Py_ssize_t ends[MOST_RUNS]


cdef inline void gather(
    const double* source, const int* places, out_ptr out, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = source[places[i]]


cdef inline void find_runs(const int* places, Py_ssize_t n, Runs* runs) noexcept nogil:
    """Cut a block's edges into runs along which every second node moves on by one parent.

    That is how a layer meets one of half its size, and a run needs no indexing. Nodes after the
    last run, which is most of them in an irregular layer, are left to be taken one by one.
    """
    cdef unsigned char breaks[BLOCK + 8]
    cdef uint64_t eight
    cdef Py_ssize_t i, start = 0, end
    for i in range(2, n):
        breaks[i] = places[i] != places[i - 2] + 1
    memset(breaks + n, 1, 8)
    runs.places, runs.n_nodes, runs.n_runs = places, n, 0
    while start + 2 <= n and runs.n_runs < MOST_RUNS:
        end = start + 2
        memcpy(&eight, breaks + end, 8)
        while not eight:
            end += 8
            memcpy(&eight, breaks + end, 8)
        while not breaks[end]:
            end += 1
        runs.ends[runs.n_runs] = start = end
        runs.n_runs += 1


cdef inline void fetch(const double* source, const Runs* runs, out_ptr out) noexcept nogil:
    """Do what `gather` does, a run at a time."""
    cdef Py_ssize_t run, j, length, start = 0
    cdef const double* even
    cdef const double* odd
    for run in range(runs.n_runs):
        even, odd = source + runs.places[start], source + runs.places[start + 1]
        length = runs.ends[run] - start
        for j in range(length >> 1):
            out[start + 2 * j] = even[j]
            out[start + 2 * j + 1] = odd[j]
        if length & 1:
            out[start + length - 1] = even[length >> 1]
        start += length
    gather(source, runs.places + start, out + start, runs.n_nodes - start)


cdef inline void deposit_pairs(
    const double* values, Py_ssize_t n_pairs, double* even, double* odd, bint add
) noexcept nogil:
    # Each loop reads both of a pair: one that skipped every second value would vectorise poorly.
    cdef double held[BLOCK]
    cdef double both
    cdef Py_ssize_t j
    if even == odd:
        for j in range(n_pairs):
            both = times_in(add, values[2 * j], values[2 * j + 1])
            even[j] = times_in(add, even[j], both)
        return
    for j in range(n_pairs):
        held[j] = values[2 * j + 1]
        even[j] = times_in(add, even[j], values[2 * j])
    for j in range(n_pairs):
        odd[j] = times_in(add, odd[j], held[j])


cdef inline void deposit(
    const double* values, const Runs* runs, double* target, bint add
) noexcept nogil:
    """Add each node's value to its parent's entry of `target`, or unless `add` multiply by it."""
    cdef Py_ssize_t run, j, length, start = 0
    cdef double* even
    for run in range(runs.n_runs):
        even, length = target + runs.places[start], runs.ends[run] - start
        deposit_pairs(values + start, length >> 1, even, target + runs.places[start + 1], add)
        start += length
        if length & 1:
            even[length >> 1] = times_in(add, even[length >> 1], values[start - 1])
    for j in range(start, runs.n_nodes):
        target[runs.places[j]] = times_in(add, target[runs.places[j]], values[j])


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
