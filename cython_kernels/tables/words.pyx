"""The words of a text, and the numbers that they spell.

A decimal m × 10^e with m < 2^53 and |e| ≤ 22 is one exact product or quotient of two doubles, and
so correctly rounded. Python converts any other. Each result is an array with an entry per word.

Clinger, "How to read floating point numbers accurately", 1990.
"""

import numpy as np

from cpython.conversion cimport PyOS_string_to_double
from libc.math cimport INFINITY, NAN
from libc.stdint cimport uint64_t

from common.buffers cimport doubles, integers

cdef enum:
    MOST_DIGITS = 18
    LARGEST_POWER = 22

cdef double POWERS[LARGEST_POWER + 1]
POWERS[:] = [float(10**int(power)) for power in range(LARGEST_POWER + 1)]

ctypedef const unsigned char* cursor


cdef inline bint is_space(unsigned char c) noexcept nogil:
    return (<unsigned char>(c - 9) < 5) | (<unsigned char>(c - 28) < 5)  # as for `str.split`


cdef inline cursor read_digits(cursor at, uint64_t* number) noexcept nogil:
    """Append a run of digits to `number`, which may wrap around, and return the run's end."""
    cdef uint64_t value = number[0]
    while <unsigned char>(at[0] - c"0") < 10:
        value, at = 10 * value + (at[0] - c"0"), at + 1
    number[0] = value
    return at


cdef cursor read_word(cursor word, Py_ssize_t* whole, double* weight) except NULL:
    """Write what a word is as a whole number and as a weight, and return its end."""
    cdef uint64_t mantissa = 0, power = 0
    cdef cursor first = word + (word[0] == c"+" or word[0] == c"-")
    cdef cursor at = read_digits(first, &mantissa)
    cdef cursor mark
    cdef Py_ssize_t n_digits = at - first, exponent = 0
    cdef bint is_short = True, negative
    whole[0] = mantissa if first == word and is_space(at[0]) and n_digits <= MOST_DIGITS else -1
    if at[0] == c".":
        mark, at = at + 1, read_digits(at + 1, &mantissa)
        n_digits, exponent = n_digits + (at - mark), mark - at
    cdef bint is_zero = mantissa == 0
    while is_zero and first < at:  # unless the mantissa has wrapped around
        is_zero, first = first[0] <= c"0", first + 1
    if at[0] | 32 == c"e":
        negative, mark = at[1] == c"-", at + 1 + (at[1] == c"+" or at[1] == c"-")
        at = read_digits(mark, &power)
        n_digits, is_short = n_digits if at > mark else 0, at - mark < 5
        if is_short:
            exponent += -<Py_ssize_t>power if negative else <Py_ssize_t>power
    is_short &= n_digits <= MOST_DIGITS and mantissa < 1ULL << 53
    if not n_digits or not is_space(at[0]) or (word[0] == c"-" and not is_zero):
        weight[0] = NAN
        while not is_space(at[0]):
            at += 1
    elif is_zero:
        weight[0] = 0
    elif is_short and -LARGEST_POWER <= exponent <= LARGEST_POWER:
        weight[0] = mantissa / POWERS[-exponent] if exponent < 0 else mantissa * POWERS[exponent]
    else:
        weight[0] = PyOS_string_to_double(<const char*>word, <char**>&mark, NULL)
        if not 0 < weight[0] < INFINITY:
            weight[0] = NAN
    return at


def scan(bytes text):
    """Return each word's start, and its value as a whole number and as a weight.

    The text must end in white space. The first value is -1 unless the word is up to 18 digits. The
    second is NaN unless it is a non-negative decimal that rounds neither to zero nor to infinity.
    """
    cdef cursor origin = text
    cdef cursor at = origin
    cdef Py_ssize_t j, n = 0
    for j in range(1, len(text)):
        n += is_space(origin[j]) > is_space(origin[j - 1])
    starts, wholes, weights = np.empty(n, np.intp), np.empty(n, np.intp), np.empty(n)
    cdef Py_ssize_t* start = integers(starts)
    cdef Py_ssize_t* whole = integers(wholes)
    cdef double* weight = doubles(weights)
    for j in range(n):
        while is_space(at[0]):
            at += 1
        start[j] = at - origin
        at = read_word(at, whole + j, weight + j)
    return starts, wholes, weights
