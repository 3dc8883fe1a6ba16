# Arithmetic for mean shift: distances to blocks of points and boxes, and small linear systems.

from libc.math cimport sqrt

from vecmath cimport dot, fill, out_ptr

cdef enum:
    BLOCK = 32  # points in a leaf, and leaves in a branch


cdef inline void squared_distances(
    const double* leaf, const double* point, Py_ssize_t n_dims, out_ptr out
) noexcept nogil:
    cdef Py_ssize_t axis, j
    cdef double gap
    for j in range(BLOCK):
        gap = leaf[j] - point[0]
        out[j] = gap * gap
    for axis in range(1, n_dims):
        for j in range(BLOCK):
            gap = leaf[axis * BLOCK + j] - point[axis]
            out[j] += gap * gap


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


cdef inline double advance(double* point, const double* step, Py_ssize_t n) noexcept nogil:
    """Add `step` to `point`, and return its length."""
    cdef Py_ssize_t axis
    cdef double before, length = 0
    for axis in range(n):
        before = point[axis]
        point[axis] += step[axis]
        length += (point[axis] - before) * (point[axis] - before)  # what rounding left of it
    return sqrt(length)
