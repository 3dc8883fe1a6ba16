# Many steps of mean shift at once, with an estimate of the error.
#
# Where the step is m and the map has the Jacobian J, k steps add up to about
#
#     δ_k = (I + J + ... + J^(k-1)) m,    so that    δ_2k = δ_k + J^k δ_k,
#
# and the next step is J^k m. The true one there differs by some r. As that difference grew with the
# square of the distance, the steps have missed c = r Σ_(i<k) (i / k)², which is then added.
# What remains is taken to be as large as c, both early in the leap and late. Steps stretch or
# shrink each error as they would a covariance: P ← J^k (P + |c|² I) J^k + |c|² I.
# P grows large just where a path runs along the border between two basins.
#
# Matrices are symmetric, and their rows are MAX_DIMS apart.

from cluster.density_grid cimport MAX_DIMS, Grid, read_shift

cdef enum:
    AREA = 16  # of a matrix
    MOST_STEPS = 256  # in one leap

cdef struct Path:
    double point[MAX_DIMS]
    double step[MAX_DIMS]
    double jacobian[AREA]
    double covariance[AREA]
    double doubt  # its trace

cdef struct Two:
    double entries[2]

cdef struct Three:
    double entries[3]

cdef struct Four:
    double entries[4]

ctypedef fused Vector:  # gives the compiler the length of every loop; one dimension is padded
    Two
    Three
    Four


cdef inline void transform(
    const double* matrix, const double* x, double* out, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t a
    for a in range(n):
        out[a] = inner(matrix + a * MAX_DIMS, x, n)


cdef inline double inner(const double* x, const double* y, Py_ssize_t n) noexcept nogil:
    cdef double result = x[0] * y[0]
    cdef Py_ssize_t a
    for a in range(1, n):
        result += x[a] * y[a]
    return result


cdef inline double multiply(
    const double* left, const double* right, double* out, Py_ssize_t n
) noexcept nogil:
    """out = left @ right.T, which must be symmetric and may be either; return its trace."""
    cdef double product[AREA]
    cdef double trace = 0
    cdef Py_ssize_t a, b
    for a in range(n):
        for b in range(n):
            product[a * MAX_DIMS + b] = inner(left + a * MAX_DIMS, right + b * MAX_DIMS, n)
    for a in range(n):
        for b in range(n):  # the compiler drops the upper triangle, which is never read
            out[a * MAX_DIMS + b] = product[max(a, b) * MAX_DIMS + min(a, b)]
        trace += product[a * MAX_DIMS + a]
    return trace


cdef inline Py_ssize_t leap(const Grid* grid, Path* path, double reach) noexcept nogil:
    """Take one step, or as many as stay within `reach`. Return how many; 0 off the lattice."""
    if grid.n_dims <= 2:
        return leap_in(<Two*>NULL, grid, path, reach)
    if grid.n_dims == 3:
        return leap_in(<Three*>NULL, grid, path, reach)
    return leap_in(<Four*>NULL, grid, path, reach)


cdef inline Py_ssize_t leap_in(
    Vector* space, const Grid* grid, Path* path, double reach
) noexcept nogil:
    cdef double power[AREA]
    cdef double stretched[AREA]
    cdef double taken[MAX_DIMS]
    cdef double further[MAX_DIMS]
    cdef double missed[MAX_DIMS]
    cdef Py_ssize_t a, b, k = 1, n = sizeof(space[0]) // sizeof(double)
    for a in range(n):
        taken[a] = path.step[a]
        for b in range(n):
            power[a * MAX_DIMS + b] = path.jacobian[a * MAX_DIMS + b]
    while k < MOST_STEPS:
        transform(power, taken, further, n)
        for a in range(n):
            further[a] += taken[a]
        if inner(further, further, n) > reach * reach:
            break
        for a in range(n):
            taken[a] = further[a]
        k *= 2
        if multiply(power, power, power, n) < 0.05:  # there is nothing left to gain
            break
    transform(power, path.step, further, n)
    for a in range(n):
        path.point[a] += taken[a]
    if not read_shift(grid, path.point, path.step, path.jacobian):
        return 0

    cdef double share = (k - 1) * (2 * k - 1) / (6.0 * k)
    for a in range(n):
        missed[a] = share * (path.step[a] - further[a])
    transform(path.jacobian, missed, further, n)
    cdef double variance = inner(missed, missed, n) + (k * grid.error) * (k * grid.error)
    for a in range(n):
        path.point[a] += missed[a]
        path.step[a] += further[a] - missed[a]
        path.covariance[a * (MAX_DIMS + 1)] += variance
    for a in range(n):
        transform(path.covariance, power + a * MAX_DIMS, stretched + a * MAX_DIMS, n)
    path.doubt = multiply(stretched, power, path.covariance, n) + n * variance
    for a in range(n):
        path.covariance[a * (MAX_DIMS + 1)] += variance
    return k
