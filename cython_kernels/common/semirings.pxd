# The three semirings of message passing (Aji and McEliece, "The generalized distributive law",
# 2000).
#
#                 a ⊕ b                 a ⊗ b    zero   one
#   SumProduct    a + b                 a b      0      1
#   LogSum        log(exp a + exp b)    a + b    -inf   0
#   MaxSum        max(a, b)             a + b    -inf   0
#
# Each is a type, so that a function that takes a `Ring*` is compiled, and vectorised, once for
# each. The pointer is never read: pass `<MaxSum*>NULL`.

from libc.math cimport INFINITY, exp, fabs, log1p

from common.vecmath cimport vexp, vlog

cdef enum:  # the numbers by which Python names them
    SUM_PRODUCT
    LOG_SUM
    MAX_SUM

cdef struct SumProduct:
    char unused

cdef struct LogSum:
    char unused

cdef struct MaxSum:
    char unused

ctypedef fused Ring:
    SumProduct
    LogSum
    MaxSum


cdef inline double zero(Ring* ring) noexcept nogil:
    return 0.0 if Ring is SumProduct else -INFINITY


cdef inline double one(Ring* ring) noexcept nogil:
    return 1.0 if Ring is SumProduct else 0.0


cdef inline double times_in(bint logs, double a, double b) noexcept nogil:
    """a ⊗ b, which depends only on whether the operands are logs."""
    return a + b if logs else a * b


cdef inline double times(Ring* ring, double a, double b) noexcept nogil:
    return times_in(Ring is not SumProduct, a, b)


cdef inline double plus(Ring* ring, double a, double b) noexcept nogil:
    cdef double high, summed
    if Ring is SumProduct:
        return a + b
    elif Ring is MaxSum:
        return a if a > b else b
    else:
        high = a if a > b else b
        summed = high + vlog(1 + vexp(-fabs(a - b)))
        return high if high == -INFINITY else summed


cdef inline double scalar_plus(Ring* ring, double a, double b) noexcept nogil:
    """`plus` for a loop that does not vectorise, where libm's exp and log are the quicker."""
    if Ring is LogSum:
        return max(a, b) if min(a, b) == -INFINITY else max(a, b) + log1p(exp(-fabs(a - b)))
    else:
        return plus(ring, a, b)


cdef inline double over(Ring* ring, double a, double b) noexcept nogil:
    """a / b. In logs 0 / 0 is 0, so that an impossible state stays so."""
    if Ring is SumProduct:
        return a / b
    else:
        return a - b if b > -INFINITY else -INFINITY


cdef inline double as_log(Ring* ring, double a) noexcept nogil:
    return vlog(a) if Ring is SumProduct else a


cdef inline double as_weight(Ring* ring, double a) noexcept nogil:
    return a if Ring is SumProduct else vexp(a)
