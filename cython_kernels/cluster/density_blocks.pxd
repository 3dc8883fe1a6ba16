# Arithmetic for mean shift: distances to blocks of points and boxes, and small linear systems.

from cython cimport floating
from libc.math cimport floor, sqrt

from common.vecmath cimport dot, fill, out_ptr, single_exp, vexp

cdef extern from *:
    """
    #define MOST_DRIFT 0.05
    #define MOST_REACH 0.02
    """
    const double MOST_DRIFT  # the fraction by which the step may change during an extrapolation
    const double MOST_REACH  # the length of an extrapolation, in bandwidths

cdef enum:
    BLOCK = 32  # points in a leaf, and leaves in a branch
    LOWEST_SINGLE_LOG = -60  # keeps products of weights clear of the slow subnormal floats


cdef inline void squared_distances(
    const floating* leaf, const floating* point, Py_ssize_t n_dims, floating* out
) noexcept nogil:
    cdef Py_ssize_t axis, j
    cdef floating gap, centre
    for j in range(BLOCK):
        out[j] = 0
    for axis in range(n_dims):
        centre = point[axis]
        for j in range(BLOCK):
            gap = leaf[axis * BLOCK + j] - centre
            out[j] += gap * gap


cdef inline void add_pulls(
    const floating* leaf, const floating* point, Py_ssize_t n_dims, floating guess, floating* sums
) noexcept nogil:
    """Add a leaf's pulls on `point` along each axis, and then its density, over exp(guess)."""
    cdef floating weights[BLOCK]
    cdef floating pulls[BLOCK]
    cdef floating centre, log_weight
    cdef Py_ssize_t axis, j
    squared_distances(leaf, point, n_dims, weights)
    for j in range(BLOCK):
        log_weight = leaf[n_dims * BLOCK + j] - <floating>0.5 * weights[j] - guess
        if floating is float:
            weights[j] = single_exp(max(log_weight, <float>LOWEST_SINGLE_LOG))
        else:
            weights[j] = vexp(min(log_weight, 400.0))
    for j in range(BLOCK):
        sums[n_dims * BLOCK + j] += weights[j]
    for axis in range(n_dims):
        centre = point[axis]
        for j in range(BLOCK):
            pulls[j] = weights[j] * (leaf[axis * BLOCK + j] - centre)
        for j in range(BLOCK):
            sums[axis * BLOCK + j] += pulls[j]


cdef inline void bound_boxes(
    const double* boxes, const double* point, Py_ssize_t n_dims, double reach, out_ptr out
) noexcept nogil:
    """Bound the log of what each box adds to the density anywhere within `reach` of `point`."""
    cdef Py_ssize_t axis, j
    cdef double gap, above
    fill(out, 0, BLOCK)
    for axis in range(n_dims):
        for j in range(BLOCK):
            gap = boxes[axis * BLOCK + j] - point[axis]
            above = point[axis] - boxes[(n_dims + axis) * BLOCK + j]
            gap = max(max(gap, above), 0.0)
            out[j] += gap * gap
    if reach > 0:
        for j in range(BLOCK):
            gap = max(sqrt(out[j]) - reach, 0.0)
            out[j] = gap * gap - reach * reach
    for j in range(BLOCK):
        out[j] = boxes[2 * n_dims * BLOCK + j] - 0.5 * out[j]


cdef inline bint cholesky(double* matrix, Py_ssize_t n) noexcept nogil:
    """Factor a lower triangle in place; return whether the matrix is positive definite."""
    cdef Py_ssize_t i, j
    cdef double rest
    for i in range(n):
        for j in range(i + 1):
            rest = matrix[i * n + j] - dot(matrix + i * n, matrix + j * n, j)
            if j == i and not rest > 0:
                return False
            matrix[i * n + j] = sqrt(rest) if j == i else rest / matrix[j * n + j]
    return True


cdef inline void solve(const double* factor, double* x, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(n):
        x[i] = (x[i] - dot(factor + i * n, x, i)) / factor[i * n + i]
    for i in range(n - 1, -1, -1):
        x[i] /= factor[i * n + i]
        for j in range(i):
            x[j] -= factor[i * n + j] * x[i]


cdef inline double extrapolate(
    double* point, const double* step, double* last_step, double last_stride, Py_ssize_t n
) noexcept nogil:
    """Follow `step` with further steps, for as long as they would hardly differ from it.

    `last_step` was taken `last_stride` steps ago, and becomes `step`. Return the new stride, which
    counts `step` itself.
    """
    cdef double stride, length = 0, change = 0
    cdef Py_ssize_t axis
    for axis in range(n):
        last_step[axis] = (step[axis] - last_step[axis]) / last_stride
        length += step[axis] * step[axis]
        change += last_step[axis] * last_step[axis]
    stride = min(
        2 * last_stride, MOST_DRIFT * sqrt(length / (change + 1e-300)), MOST_REACH / sqrt(length)
    )
    stride = max(floor(stride), 1)
    for axis in range(n):
        point[axis] += (stride - 1) * (step[axis] + 0.5 * stride * last_step[axis])
        last_step[axis] = step[axis]
    return stride


cdef inline double advance(double* point, const double* step, Py_ssize_t n) noexcept nogil:
    """Add `step` to `point`, and return its length."""
    cdef Py_ssize_t axis
    cdef double before, length = 0
    for axis in range(n):
        before = point[axis]
        point[axis] += step[axis]
        length += (point[axis] - before) * (point[axis] - before)  # what rounding left of it
    return sqrt(length)
