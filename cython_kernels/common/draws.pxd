# Counter-based random numbers (SplitMix64). A draw depends only on its key and its counter, so
# loops vectorise and results do not depend on how work is split among threads.

from libc.stdint cimport uint64_t

from common.vecmath cimport Bits


cdef inline uint64_t random_bits(uint64_t key, uint64_t counter) noexcept nogil:
    cdef uint64_t z = key + (counter + 1) * 0x9E3779B97F4A7C15ULL
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL
    return z ^ (z >> 31)


cdef inline double uniform(uint64_t key, uint64_t counter) noexcept nogil:
    """A draw from [0, 1)."""
    cdef Bits one_to_two
    one_to_two.bits = (random_bits(key, counter) >> 12) | 0x3FF0000000000000ULL
    return one_to_two.value - 1.0


cdef inline Py_ssize_t pick(const double* weights, Py_ssize_t n, double target) noexcept nogil:
    """The index at which the running sum of `weights` passes `target`; never a zero weight."""
    cdef Py_ssize_t k, last = 0
    for k in range(n):
        if weights[k] > 0:
            last = k
            target -= weights[k]
            if target < 0:
                break
    return last
