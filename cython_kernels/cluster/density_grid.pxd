# A Gaussian kernel density as a B-spline on a lattice, in up to four dimensions.
#
#     p(y) = Σ_n c_n B(y / h - n),    c = f * Σ_i w_i B(x_i / h - n).
#
# The points are spread on to the nodes, a filter f makes up the rest of the Gaussian, and p is then
# read at a cost that does not depend on the number of points. The last axis lies across the lanes.
#
# The derivatives of p up to the second are a packed lower triangle. Its row and column 0 stand for
# no derivative, and a + 1 for one along axis a, so summing over another axis appends a row.

from libc.math cimport floor

cdef extern from *:
    """
    /* GCC packs a leap's few numbers into vectors, which stalls, and version 12 then miscompiles
       the four-dimensional one. */
    #if defined(__GNUC__) && !defined(__clang__) && __GNUC__ >= 11
    #pragma GCC optimize ("no-ipa-modref", "no-tree-slp-vectorize")
    #endif
    """
    ctypedef float* own_floats "float *__restrict"  # which nothing else points at

cdef enum:
    ORDER = 6  # of B, and so the nodes that a point touches along each axis
    WIDTH = 8  # the lanes, of which those past ORDER weigh nothing
    MAX_DIMS = 4
    N_DERIVATIVES = 15
    CHUNK = 2048  # nodes that are filtered at a time

cdef struct Grid:
    float* values
    Py_ssize_t n_dims
    Py_ssize_t strides[MAX_DIMS]
    double origin[MAX_DIMS]
    double low[MAX_DIMS]  # the corners of the box that may be read
    double high[MAX_DIMS]
    double resolution  # nodes to a bandwidth
    double least_value
    double error  # of a step
    float pieces[ORDER * WIDTH]  # of B: [power, node], the highest power first

cdef struct Weights:  # B, B' and B''/2 at the nodes along one axis
    float value[WIDTH]
    float slope[WIDTH]
    float bend[WIDTH]


cdef inline float* place(const Grid* grid, const double* point, Weights* weights) noexcept nogil:
    """Weigh the nodes around `point`, and return the first."""
    cdef Py_ssize_t axis, power, j, start = 0
    cdef double position
    cdef float t, value, slope, bend
    for axis in range(grid.n_dims):
        position = (point[axis] - grid.origin[axis]) * grid.resolution
        start += <Py_ssize_t>position * grid.strides[axis]
        t = position - floor(position)
        for j in range(WIDTH):
            value = slope = bend = 0
            for power in range(ORDER):
                bend = bend * t + slope
                slope = slope * t + value
                value = value * t + grid.pieces[power * WIDTH + j]
            weights[axis].value[j], weights[axis].slope[j] = value, slope
            weights[axis].bend[j] = bend
    return grid.values + start


cdef inline void spread(const Grid* grid, const double* point, float weight) noexcept nogil:
    """Add a point to the lattice."""
    cdef Weights weights[MAX_DIMS]
    cdef float scales[ORDER * ORDER * ORDER]  # of each row along the last axis
    cdef Py_ssize_t offsets[ORDER * ORDER * ORDER]
    cdef float row[WIDTH]
    cdef float* corner = place(grid, point, weights)
    cdef Py_ssize_t axis, i, j, n_rows = 1
    scales[0], offsets[0] = weight, 0
    for axis in range(grid.n_dims - 1):
        for j in range(ORDER - 1, -1, -1):
            for i in range(n_rows):
                scales[j * n_rows + i] = scales[i] * weights[axis].value[j]
                offsets[j * n_rows + i] = offsets[i] + j * grid.strides[axis]
        n_rows *= ORDER
    for i in range(n_rows):
        for j in range(WIDTH):
            row[j] = corner[offsets[i] + j] + scales[i] * weights[grid.n_dims - 1].value[j]
        for j in range(WIDTH):
            corner[offsets[i] + j] = row[j]


cdef inline void add_filtered(
    const float* values, float* out, Py_ssize_t n, Py_ssize_t stride, const double* taps,
    Py_ssize_t reach,
) noexcept nogil:
    """out[i] += Σ_t taps[t] values[i + t stride], for t within `reach` of 0."""
    cdef Py_ssize_t chunk, t, i
    cdef float tap
    for chunk in range((n + CHUNK - 1) // CHUNK):
        for t in range(-reach, reach + 1):
            tap = taps[t]
            for i in range(
                max(chunk * CHUNK, -t * stride), min((chunk + 1) * CHUNK, n, n - t * stride)
            ):
                out[i] += tap * values[i + t * stride]


cdef inline void sum_nodes(
    const float* nodes, Py_ssize_t stride, const Weights* weights, own_floats values,
    own_floats slopes, own_floats bends,
) noexcept nogil:
    """Sum WIDTH lanes for each node along an axis, under each of its weights."""
    cdef float value, slope, bend
    cdef Py_ssize_t i, j
    for j in range(WIDTH):
        value = slope = bend = 0
        for i in range(ORDER):
            value += weights.value[i] * nodes[i * stride + j]
            slope += weights.slope[i] * nodes[i * stride + j]
            bend += weights.bend[i] * nodes[i * stride + j]
        values[j], slopes[j], bends[j] = value, slope, bend


cdef inline void sum_triangles(
    const float* parts, Py_ssize_t stride, Py_ssize_t n_rows, const Weights* weights, float* out
) noexcept nogil:
    """Sum a triangle for each node along an axis, into one with a further row."""
    cdef float unwanted[2 * WIDTH]  # derivatives past the second
    cdef float* added = out + n_rows * (n_rows + 1) // 2 * WIDTH
    cdef Py_ssize_t a, b, entry = 0
    for a in range(n_rows):
        for b in range(a + 1):
            sum_nodes(
                parts + entry, stride, weights, out + entry,
                &unwanted[0] if b else added + a * WIDTH,
                &unwanted[WIDTH] if a else added + n_rows * WIDTH,
            )
            entry += WIDTH


cdef inline void sum_planes(
    const float* corner, const Py_ssize_t* strides, const Weights* weights, float* out
) noexcept nogil:
    """Sum over axes 0 and 1."""
    cdef float parts[ORDER * 3 * WIDTH]
    cdef Py_ssize_t i
    for i in range(ORDER):
        sum_triangles(corner + i * strides[1], strides[0], 1, weights, parts + i * 3 * WIDTH)
    sum_triangles(parts, 3 * WIDTH, 2, weights + 1, out)


cdef inline float across(const float* weights, const float* lanes) noexcept nogil:
    return (
        (weights[0] * lanes[0] + weights[1] * lanes[1])
        + (weights[2] * lanes[2] + weights[3] * lanes[3])
        + (weights[4] * lanes[4] + weights[5] * lanes[5])
    )


cdef inline void sum_lanes(
    const float* sums, Py_ssize_t n_rows, const Weights* weights, own_floats out
) noexcept nogil:
    """Do as `sum_triangles` for the last axis."""
    cdef Py_ssize_t i, size = n_rows * (n_rows + 1) // 2
    for i in range(size):
        out[i] = across(weights.value, sums + i * WIDTH)
    for i in range(n_rows):
        out[size + i] = across(weights.slope, sums + i * (i + 1) // 2 * WIDTH)
    out[size + n_rows] = across(weights.bend, sums)


cdef inline void differentiate(const Grid* grid, const double* point, float* out) noexcept nogil:
    """Write the triangle of derivatives, in units of nodes, and with its diagonal halved."""
    cdef Weights weights[MAX_DIMS]
    cdef float parts[ORDER * 6 * WIDTH]
    cdef float sums[10 * WIDTH]
    cdef const float* corner = place(grid, point, weights)
    cdef Py_ssize_t i
    if grid.n_dims == 1:
        sum_lanes(corner, 1, weights, out)
    elif grid.n_dims == 2:
        sum_triangles(corner, grid.strides[0], 1, weights, sums)
        sum_lanes(sums, 2, weights + 1, out)
    elif grid.n_dims == 3:
        sum_planes(corner, grid.strides, weights, sums)
        sum_lanes(sums, 3, weights + 2, out)
    else:
        for i in range(ORDER):
            sum_planes(corner + i * grid.strides[2], grid.strides, weights, parts + i * 6 * WIDTH)
        sum_triangles(parts, 6 * WIDTH, 3, weights + 2, sums)
        sum_lanes(sums, 4, weights + 3, out)


cdef inline bint read_shift(
    const Grid* grid, const double* point, double* shift, double* jacobian
) noexcept nogil:
    """Write the step m = ∇p / p, and the Jacobian of y + m with rows of MAX_DIMS, if it is wanted.

    Return False outside the box, and where the density is too low for its errors.
    """
    cdef float derivatives[N_DERIVATIVES]
    cdef const float* row
    cdef Py_ssize_t a, b
    for a in range(grid.n_dims):
        if not grid.low[a] <= point[a] <= grid.high[a]:
            return False
    differentiate(grid, point, derivatives)
    if not derivatives[0] > grid.least_value:
        return False
    cdef double scale = grid.resolution / derivatives[0]
    for a in range(grid.n_dims):
        row = derivatives + (a + 1) * (a + 2) // 2
        shift[a] = scale * row[0]
        if jacobian:
            for b in range(a):
                jacobian[a * MAX_DIMS + b] = jacobian[b * MAX_DIMS + a] = (
                    scale * grid.resolution * row[b + 1] - shift[a] * shift[b]
                )
            jacobian[a * MAX_DIMS + a] = (
                1 + 2 * scale * grid.resolution * row[a + 1] - shift[a] * shift[a]
            )
    return True
