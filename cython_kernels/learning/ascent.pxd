# One step of RMSProp, in a single pass over the weights, which are flat:
#
#     g = scale gradient - penalty w,    s += novelty (g² - s),    w += rate g / √s.
#
# Fast weights take the same step, after they have shrunk by `fast_decay`.
#
# Tieleman and Hinton, "Using fast weights to improve persistent contrastive divergence", 2009.

from cython cimport floating

cdef extern from "<math.h>" nogil:
    float sqrtf(float)

cdef struct Rates:
    double scale  # turns the gradient into a mean per observation
    double penalty
    float novelty  # this step's weight in the mean of the squared gradients
    double rate
    double fast_decay


cdef inline float direction(float slope, float* square, float novelty) noexcept nogil:
    """The slope over its root mean square. Single precision is ample for a noisy step."""
    # The floor keeps the mean from ever becoming subnormal, which is slow.
    square[0] += novelty * (slope * slope + <float>1e-20 - square[0])
    return slope / sqrtf(square[0])


cdef inline void step_weights(
    floating* weights, float* squares, const floating* gradient, Py_ssize_t n, Rates rates
) noexcept nogil:
    cdef floating scale = rates.scale, penalty = rates.penalty, rate = rates.rate
    cdef Py_ssize_t i
    for i in range(n):
        weights[i] += rate * direction(
            scale * gradient[i] - penalty * weights[i], squares + i, rates.novelty
        )


cdef inline void step_with_fast_weights(
    floating* weights, floating* shifted, float* squares, const floating* gradient, Py_ssize_t n,
    Rates rates,
) noexcept nogil:
    """`shifted` holds the weights plus the fast weights."""
    cdef floating scale = rates.scale, penalty = rates.penalty, rate = rates.rate
    cdef floating decay = rates.fast_decay, move, weight, fast
    cdef Py_ssize_t i
    for i in range(n):
        weight = weights[i]
        move = direction(scale * gradient[i] - penalty * weight, squares + i, rates.novelty)
        fast = decay * (shifted[i] - weight) + rate * move
        weight += rate * move
        weights[i] = weight
        shifted[i] = weight + fast
