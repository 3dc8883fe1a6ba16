# A Gaussian kernel density on a lattice, in up to three dimensions.
#
# A Gaussian of variance 1 is the convolution of two of variance 1/2. One spreads the points on to
# the lattice and the other reads it, at a cost that does not depend on the number of points.

from libc.math cimport floor

from common.vecmath cimport dot, out_ptr, total, vexp

cdef enum:
    WIDTH = 16  # nodes that a point touches along each axis

cdef struct Grid:  # missing axes come first, and have length 1
    double* values
    const double* origin
    double spacing
    Py_ssize_t shape[3]
    Py_ssize_t n_dims

cdef struct Stencil:
    double* corner
    Py_ssize_t extent[3]
    double offsets[3 * WIDTH]
    double weights[3 * WIDTH]


cdef inline bint place(
    const Grid* grid, const double* point, double margin, Stencil* stencil
) noexcept nogil:
    """Weigh the nodes around `point`, unless they come within `margin` nodes of the edge."""
    cdef Py_ssize_t axis, start = 0, n_missing = 3 - grid.n_dims
    cdef int j
    cdef double position, first, spacing = grid.spacing
    for axis in range(n_missing):
        stencil.extent[axis] = 1
        stencil.weights[axis * WIDTH], stencil.offsets[axis * WIDTH] = 1, 0
    for axis in range(n_missing, 3):
        position = (point[axis - n_missing] - grid.origin[axis - n_missing]) / spacing
        first = floor(position) - (WIDTH // 2 - 1)
        if not margin <= first <= grid.shape[axis] - WIDTH - margin:
            return False
        start = start * grid.shape[axis] + <Py_ssize_t>first
        stencil.extent[axis] = WIDTH
        for j in range(WIDTH):
            stencil.offsets[axis * WIDTH + j] = (first - position + j) * spacing
    for axis in range(n_missing * WIDTH, 3 * WIDTH):
        stencil.weights[axis] = vexp(-stencil.offsets[axis] * stencil.offsets[axis])
    stencil.corner = grid.values + start
    return True


cdef inline void spread(const Grid* grid, const double* point, double weight) noexcept nogil:
    """Add a point to the grid, if it fits."""
    cdef Stencil stencil
    cdef Py_ssize_t a, b, j
    cdef double scale
    cdef out_ptr row
    if not place(grid, point, 0, &stencil):
        return
    for a in range(stencil.extent[0]):
        for b in range(stencil.extent[1]):
            row = stencil.corner + (a * grid.shape[1] + b) * grid.shape[2]
            scale = weight * stencil.weights[a] * stencil.weights[WIDTH + b]
            for j in range(WIDTH):
                row[j] += scale * stencil.weights[2 * WIDTH + j]


cdef inline bint read_shift(
    const Grid* grid, const double* point, double least_mass, double* shift
) noexcept nogil:
    """Write the mean shift at `point`, unless it is near the edge or the density is too low."""
    cdef Stencil stencil
    cdef double mass[WIDTH]
    cdef double across[WIDTH]
    cdef double down[WIDTH]
    cdef double plane[WIDTH]
    cdef double tilted[WIDTH]
    cdef double pulls[3]
    cdef double weight, moment, value
    cdef const double* row
    cdef Py_ssize_t a, b, j
    # The margin keeps out of reach the points that did not fit.
    if not place(grid, point, WIDTH - 3, &stencil):
        return False
    for j in range(WIDTH):
        mass[j] = across[j] = down[j] = 0
    for a in range(stencil.extent[0]):
        for j in range(WIDTH):
            plane[j] = tilted[j] = 0
        for b in range(stencil.extent[1]):
            row = stencil.corner + (a * grid.shape[1] + b) * grid.shape[2]
            weight = stencil.weights[WIDTH + b]
            moment = weight * stencil.offsets[WIDTH + b]
            for j in range(WIDTH):
                plane[j] += weight * row[j]
                tilted[j] += moment * row[j]
        weight = stencil.weights[a]
        moment = weight * stencil.offsets[a]
        for j in range(WIDTH):
            mass[j] += weight * plane[j]
            across[j] += moment * plane[j]
            down[j] += weight * tilted[j]
    for j in range(WIDTH):
        mass[j] *= stencil.weights[2 * WIDTH + j]
    value = total(mass, WIDTH)
    if value < least_mass:
        return False
    pulls[0] = dot(across, stencil.weights + 2 * WIDTH, WIDTH)
    pulls[1] = dot(down, stencil.weights + 2 * WIDTH, WIDTH)
    pulls[2] = dot(mass, stencil.offsets + 2 * WIDTH, WIDTH)
    for j in range(grid.n_dims):
        shift[j] = 2 * pulls[3 - grid.n_dims + j] / value
    return True
