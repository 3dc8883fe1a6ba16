# The best few of a stream of candidates, in amortised constant time for each.

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint64_t

from common.draws cimport random_bits

cdef enum:
    SAMPLE_SIZE = 128

cdef struct Candidate:
    double score
    int32_t node
    int32_t move

cdef struct Pool:  # about the best `size` candidates so far, in room for twice as many
    Candidate* items
    Py_ssize_t n
    Py_ssize_t size
    double floor  # what a newcomer has to beat


cdef inline Py_ssize_t partition(double* x, Py_ssize_t n, double pivot, bint ties) noexcept nogil:
    """Move the values above `pivot`, or those that tie with it, to the front; count them."""
    cdef Py_ssize_t i, n_front = 0
    cdef double value
    for i in range(n):  # without a branch, which would be mispredicted half the time
        value = x[i]
        x[i] = x[n_front]
        x[n_front] = value
        n_front += value == pivot if ties else value > pivot
    return n_front


cdef inline double select(double* x, Py_ssize_t n, Py_ssize_t rank) noexcept nogil:
    """The value that `rank` others of x[:n] precede in descending order. Shuffles `x`."""
    cdef Py_ssize_t n_front
    cdef double pivot
    while True:
        pivot = x[random_bits(0, n) % <uint64_t>n]
        n_front = partition(x, n, pivot, False)
        if rank < n_front:
            n = n_front
            continue
        n_front += partition(x + n_front, n - n_front, pivot, True)
        if rank < n_front:
            return pivot
        x += n_front
        n -= n_front
        rank -= n_front


cdef inline void thin(Pool* pool, double* scratch, bint roughly) noexcept nogil:
    """Cut a pool to its size, exactly or by a sample's quantile. `scratch` holds every score."""
    if pool.n <= pool.size:
        return
    cdef Py_ssize_t stride = max(1, pool.n // SAMPLE_SIZE) if roughly else 1
    cdef Py_ssize_t i, n_sampled = pool.n // stride, n_kept = 0, n_ties = pool.size
    cdef Candidate item
    for i in range(n_sampled):
        scratch[i] = pool.items[i * stride].score
    cdef double floor = select(scratch, n_sampled, pool.size * n_sampled // pool.n)
    for i in range(pool.n):
        n_ties -= pool.items[i].score > floor
    for i in range(pool.n):
        item = pool.items[i]
        pool.items[n_kept] = item
        n_kept += item.score > floor
        if item.score == floor and n_ties > 0:
            n_kept += 1
            n_ties -= 1
    pool.n, pool.floor = n_kept, floor


cdef inline void offer(
    Pool* pool, double score, Py_ssize_t node, Py_ssize_t move, double* scratch
) noexcept nogil:
    pool.items[pool.n] = Candidate(score, <int32_t>node, <int32_t>move)
    pool.n += score > pool.floor
    if pool.n == 2 * pool.size:
        thin(pool, scratch, True)


cdef inline void reset(Pool* pool, Py_ssize_t size) noexcept nogil:
    pool.n, pool.size, pool.floor = 0, size, -INFINITY
