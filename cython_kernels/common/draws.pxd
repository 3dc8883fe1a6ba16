# Counter-based random numbers (SplitMix64). A draw depends only on its key and its counter, so
# loops vectorise and results do not depend on how work is split among threads.
#
# Steele, Lea and Flood, "Fast splittable pseudorandom number generators", 2014.

from libc.stdint cimport int32_t, uint32_t, uint64_t

from common.vecmath cimport Bits, SingleBits, out_ptr

ctypedef fused state_t:
    int32_t
    Py_ssize_t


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


cdef inline float coarse_uniform(uint64_t stream, uint32_t counter) noexcept nogil:
    """A 23-bit draw from (0, 1), by 32-bit arithmetic, which fills twice the lanes of `uniform`."""
    cdef SingleBits one_to_two
    cdef uint32_t z = <uint32_t>stream + counter * 0x9E3779B9U
    z = (z ^ (z >> 16)) * 0x85EBCA6BU
    z = ((z ^ (z >> 13)) + <uint32_t>(stream >> 32)) * 0xC2B2AE35U
    z = (z ^ (z >> 16)) * 0x9E3779B1U
    one_to_two.bits = (z >> 9) | 0x3F800000U
    return one_to_two.value - <float>0.99999994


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


cdef inline void pick_columns(
    const double* weights, Py_ssize_t stride, Py_ssize_t n_rows, out_ptr targets, state_t* picks,
    Py_ssize_t n,
) noexcept nogil:
    """`pick` from each of n columns, using up its target. A column of zeros keeps its pick."""
    cdef Py_ssize_t k, j
    cdef double weight
    for k in range(n_rows):
        for j in range(n):
            weight = weights[k * stride + j]
            picks[j] = <state_t>k if (weight > 0) & (targets[j] >= 0) else picks[j]
            targets[j] -= weight
