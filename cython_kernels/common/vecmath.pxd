# Arithmetic that the C compiler can vectorise: libm's exp and log are calls, which it cannot.

from libc.math cimport INFINITY, fabs
from libc.stdint cimport uint32_t, uint64_t

cdef extern from *:
    """
    #define SMALLEST_SAFE 1e-280
    """
    const double SMALLEST_SAFE  # a sum below this may have lost terms to underflow
    # Promises that nothing else in the function points at the same memory.
    ctypedef double* out_ptr "double *__restrict"

cdef union Bits:
    double value
    uint64_t bits

cdef union SingleBits:
    float value
    uint32_t bits

cdef enum:
    LANES = 16  # independent accumulators, since the compiler may not reorder a sum


cdef inline double vexp(double x) noexcept nogil:
    """exp(x) to 2e-16 for x <= 709, and 0 below -708."""
    cdef Bits k, scale
    cdef double whole, r, p
    # Adding 1.5 * 2**52 rounds x / ln 2 to an integer, and leaves it in the low bits.
    k.value = x * 1.4426950408889634 + 6755399441055744.0
    whole = k.value - 6755399441055744.0
    r = (x - whole * 6.93147180369123816490e-01) - whole * 1.90821492927058770002e-10
    p = 1.0 / 6227020800.0
    p = p * r + 1.0 / 479001600.0
    p = p * r + 1.0 / 39916800.0
    p = p * r + 1.0 / 3628800.0
    p = p * r + 1.0 / 362880.0
    p = p * r + 1.0 / 40320.0
    p = p * r + 1.0 / 5040.0
    p = p * r + 1.0 / 720.0
    p = p * r + 1.0 / 120.0
    p = p * r + 1.0 / 24.0
    p = p * r + 1.0 / 6.0
    p = p * r + 0.5
    p = p * r + 1.0
    p = p * r + 1.0
    scale.bits = (k.bits + 1023) << 52
    p = p * scale.value
    return 0.0 if x < -708.0 else p


cdef inline double exp_above(double x, double lowest) noexcept nogil:
    """exp(x), or 0 below `lowest`: a way to keep products clear of the slow subnormal numbers."""
    cdef double value = vexp(max(x, lowest))
    return 0.0 if x < lowest else value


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


cdef inline double vlog(double x) noexcept nogil:
    """log(x) to 4e-16 for finite x >= 0, and -inf for zero and subnormals."""
    cdef Bits mantissa, exponent
    cdef uint64_t shifted
    cdef double s, s2, p
    # Offsetting by the bits of sqrt(1/2) splits x into 2**k * m, m in [sqrt(1/2), sqrt(2)).
    mantissa.value = x
    shifted = mantissa.bits + (0x3FF0000000000000ULL - 0x3FE6A09E667F3BCDULL)
    exponent.bits = (shifted >> 52) | 0x4330000000000000ULL
    mantissa.bits = (shifted & 0x000FFFFFFFFFFFFFULL) + 0x3FE6A09E667F3BCDULL
    s = (mantissa.value - 1.0) / (mantissa.value + 1.0)
    s2 = s * s
    p = 2.0 / 19.0
    p = p * s2 + 2.0 / 17.0
    p = p * s2 + 2.0 / 15.0
    p = p * s2 + 2.0 / 13.0
    p = p * s2 + 2.0 / 11.0
    p = p * s2 + 2.0 / 9.0
    p = p * s2 + 2.0 / 7.0
    p = p * s2 + 2.0 / 5.0
    p = p * s2 + 2.0 / 3.0
    p = p * s2 + 2.0
    p = p * s + (exponent.value - (4503599627370496.0 + 1023.0)) * 0.6931471805599453
    p = p + (x - x)  # NaN stays NaN
    return -INFINITY if x < 2.2250738585072014e-308 else p


cdef inline double weigh(double weight, double log_value) noexcept nogil:
    """weight * log_value, where 0 log 0 is 0."""
    cdef double term = weight * log_value
    return term if weight > 0 else 0.0


cdef inline double total(const double* x, Py_ssize_t n) noexcept nogil:
    cdef double lanes[LANES]
    cdef double result = 0
    cdef Py_ssize_t block, j, n_blocks = n // LANES
    if n_blocks:
        for j in range(LANES):
            lanes[j] = 0
        for block in range(n_blocks):
            for j in range(LANES):
                lanes[j] += x[block * LANES + j]
        for j in range(LANES):
            result += lanes[j]
    for j in range(n_blocks * LANES, n):
        result += x[j]
    return result


cdef inline double dot(const double* x, const double* y, Py_ssize_t n) noexcept nogil:
    cdef double lanes[LANES]
    cdef double result = 0
    cdef Py_ssize_t block, j, n_blocks = n // LANES
    if n_blocks:
        for j in range(LANES):
            lanes[j] = 0
        for block in range(n_blocks):
            for j in range(LANES):
                lanes[j] += x[block * LANES + j] * y[block * LANES + j]
        for j in range(LANES):
            result += lanes[j]
    for j in range(n_blocks * LANES, n):
        result += x[j] * y[j]
    return result


cdef inline double largest(const double* x, Py_ssize_t n) noexcept nogil:
    """The largest of x[:n]; -inf where n is 0."""
    cdef double result = -INFINITY
    cdef Py_ssize_t j
    for j in range(n):
        result = x[j] if x[j] > result else result
    return result


cdef inline Py_ssize_t argmax(const double* x, Py_ssize_t n) noexcept nogil:
    """The first index at which x[:n] is largest."""
    cdef Py_ssize_t j, best = 0
    for j in range(1, n):
        best = j if x[j] > x[best] else best
    return best


cdef inline void axpy(double a, const double* x, out_ptr y, Py_ssize_t n) noexcept nogil:
    """y += a * x."""
    cdef Py_ssize_t j
    for j in range(n):
        y[j] += a * x[j]


cdef inline void add_products(
    double a, const double* x, const double* y, out_ptr out, Py_ssize_t n
) noexcept nogil:
    """out += a * x * y."""
    cdef Py_ssize_t j
    for j in range(n):
        out[j] += a * x[j] * y[j]


cdef inline void fill(double* x, double value, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(n):
        x[j] = value


cdef inline void rescale(double* x, double factor, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(n):
        x[j] *= factor


cdef inline double normalise(double* x, Py_ssize_t n) noexcept nogil:
    """Divide x[:n], which is short, by its sum; return the sum."""
    cdef double mass = 0
    cdef Py_ssize_t j
    for j in range(n):
        mass += x[j]
    for j in range(n):
        x[j] /= mass
    return mass


cdef inline double softmax(const double* logs, double* out, Py_ssize_t n) noexcept nogil:
    """Write exp(logs), normalised, to `out` (which may be `logs`); return the log normaliser.

    Where every entry is -inf, so is the result, and `out` is zero.
    """
    cdef double mass, peak = largest(logs, n)
    cdef Py_ssize_t j
    if peak == -INFINITY:
        fill(out, 0, n)
        return peak
    for j in range(n):
        out[j] = vexp(logs[j] - peak)
    mass = total(out, n)
    rescale(out, 1 / mass, n)
    return peak + vlog(mass)


cdef inline double softmax_pair(double* row, bint needs_log) noexcept nogil:
    """`softmax` of two entries in place, by one exponential."""
    cdef double peak = max(row[0], row[1]), ratio, larger
    cdef bint second_wins = row[1] > row[0]
    if peak == -INFINITY:
        fill(row, 0, 2)
        return peak
    ratio = vexp(-fabs(row[0] - row[1]))
    larger = 1 / (1 + ratio)
    row[second_wins], row[1 - second_wins] = larger, ratio * larger
    return peak + vlog(1 + ratio) if needs_log else peak
