# Rows of logistic units, in the precision of their arrays.

from cython cimport floating
from libc.stdint cimport uint32_t, uint64_t

from common.draws cimport random_bits
from common.vecmath cimport vexp

cdef union SingleBits:
    float value
    uint32_t bits


cdef inline float single_exp(float x) noexcept nogil:
    """exp(x) to 2e-7 for |x| <= 87, by the method of `vexp`."""
    cdef SingleBits k, scale
    cdef float whole, r, p
    k.value = x * <float>1.44269504 + <float>12582912.0
    whole = k.value - <float>12582912.0
    r = (x - whole * <float>0.693359375) + whole * <float>2.12194440e-4
    p = <float>(1.0 / 720.0) * r + <float>(1.0 / 120.0)
    p = p * r + <float>(1.0 / 24.0)
    p = p * r + <float>(1.0 / 6.0)
    p = p * r + <float>0.5
    p = p * r + <float>1.0
    p = p * r + <float>1.0
    scale.bits = (k.bits + 127U) << 23
    return p * scale.value


cdef inline floating sigmoid(floating x) noexcept nogil:
    cdef floating one = 1, limit = 80 if floating is float else 700
    x = limit if x > limit else x
    x = -limit if x < -limit else x
    if floating is float:
        return one / (one + single_exp(-x))
    else:
        return one / (one + vexp(-x))


cdef inline float coarse_uniform(uint64_t stream, uint32_t counter) noexcept nogil:
    """A 23-bit draw from (0, 1), by 32-bit arithmetic, which fills twice the lanes of `uniform`."""
    cdef SingleBits one_to_two
    cdef uint32_t z = <uint32_t>stream + counter * 0x9E3779B9U
    z = (z ^ (z >> 16)) * 0x85EBCA6BU
    z = ((z ^ (z >> 13)) + <uint32_t>(stream >> 32)) * 0xC2B2AE35U
    z = (z ^ (z >> 16)) * 0x9E3779B1U
    one_to_two.bits = (z >> 9) | 0x3F800000U
    return one_to_two.value - <float>0.99999994


cdef inline void activate(
    floating* units, const floating* bias, Py_ssize_t n_rows, Py_ssize_t n
) noexcept nogil:
    """Turn each unit's input into its probability of being on."""
    cdef Py_ssize_t row, j
    for row in range(n_rows):
        for j in range(n):
            units[row * n + j] = sigmoid(units[row * n + j] + bias[j])


cdef inline void draw(
    const floating* chances, floating* states, const floating* centre, Py_ssize_t n_rows,
    Py_ssize_t n, uint64_t key,
) noexcept nogil:
    """Switch each unit on with its chance, and write its state less `centre`."""
    cdef Py_ssize_t row, j
    cdef uint64_t stream
    cdef floating on = 1, off = 0
    for row in range(n_rows):
        stream = random_bits(key, row)
        for j in range(n):
            states[row * n + j] = (
                on if coarse_uniform(stream, <uint32_t>j) < chances[row * n + j] else off
            ) - centre[j]


cdef inline void fire(
    floating* units, const floating* bias, const floating* centre, Py_ssize_t n_rows, Py_ssize_t n,
    uint64_t key,
) noexcept nogil:
    """Turn each unit's input into a sampled state less `centre`, in one pass."""
    cdef Py_ssize_t row, j
    cdef uint64_t stream
    cdef floating on = 1, off = 0
    cdef float chance  # as coarse as the draw that it is compared with
    for row in range(n_rows):
        stream = random_bits(key, row)
        for j in range(n):
            chance = sigmoid(<float>(units[row * n + j] + bias[j]))
            units[row * n + j] = (
                on if coarse_uniform(stream, <uint32_t>j) < chance else off
            ) - centre[j]
