# Rows of logistic units, in the precision of their arrays: (n_rows, n), row-major, with
#
#     P(unit j is on) = 1 / (1 + exp(-input_j - bias_j)).

from cython cimport floating
from libc.stdint cimport uint32_t, uint64_t

from common.draws cimport coarse_uniform, random_bits
from common.vecmath cimport single_exp, vexp


cdef inline floating sigmoid(floating x) noexcept nogil:
    cdef floating one = 1, limit = 80 if floating is float else 700
    x = limit if x > limit else x
    x = -limit if x < -limit else x
    if floating is float:
        return one / (one + single_exp(-x))
    else:
        return one / (one + vexp(-x))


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
