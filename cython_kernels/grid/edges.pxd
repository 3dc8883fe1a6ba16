# The edges of a grid for decoding, and max-sum messages across LANES of them at once:
#
#     out(y) = max over x of source(x) + weight · table(x, y) + min(weight, 0).
#
# Tables run from -1 to 0, so the last term makes each edge peak at 0 whatever its sign.
# A source and a message are (K, LANES). The attributes are those of `EdgeTables`.

from libc.math cimport INFINITY

from common.buffers cimport doubles

cdef enum:
    LANES = 32

cdef enum:  # shapes of a table
    POTTS
    LINEAR
    QUADRATIC
    BANDED
    PER_EDGE

ctypedef fused real:
    float
    double

cdef struct Edges:
    Py_ssize_t height, width, n_states, reach
    int shape
    const double* weights  # (2, H, W): of the edge to the right of each pixel, and below it
    const double* tables  # (K, K), or (2, H, W, K, K)

cdef struct Parabola:
    double centre, height
    double start  # where it becomes the highest


cdef inline Edges edges_from(unary, edges) except *:
    cdef Edges e
    e.height, e.width, e.n_states = unary.shape
    e.shape, e.reach = edges.shape, edges.reach
    e.weights, e.tables = doubles(edges.weights), doubles(edges.tables)
    return e


cdef inline Py_ssize_t edge_at(const Edges* e, Py_ssize_t pixel, int axis) noexcept nogil:
    return axis * e.height * e.width + pixel


cdef inline Py_ssize_t step_along(const Edges* e, int axis) noexcept nogil:
    return e.width if axis else 1


cdef inline const double* table_of(const Edges* e, Py_ssize_t edge) noexcept nogil:
    return e.tables + (edge * e.n_states * e.n_states if e.shape == PER_EDGE else 0)


cdef inline void send_potts(
    Py_ssize_t n_states, const real* weights, const real* source, real* out
) noexcept nogil:
    """The table is 0 on its diagonal and -1 elsewhere, so the best two states suffice."""
    cdef real first[LANES]
    cdef real second[LANES]
    cdef real value, other, low, high
    cdef Py_ssize_t j, k
    for j in range(LANES):
        first[j] = second[j] = -INFINITY
    for k in range(n_states):
        for j in range(LANES):
            value = source[k * LANES + j]
            second[j] = max(second[j], min(first[j], value))
            first[j] = max(first[j], value)
    for k in range(n_states):
        for j in range(LANES):
            value, low, high = source[k * LANES + j], second[j], first[j]
            other = (low if value == high else high) - max(weights[j], <real>0)
            out[k * LANES + j] = max(value + min(weights[j], <real>0), other)


cdef inline void send_linear(
    const Edges* e, const real* weights, const real* source, real* out
) noexcept nogil:
    """The table is max(slope · |x - y|, floor): a distance transform, up the states and down."""
    cdef real running[LANES]
    cdef real lowest[LANES]
    cdef real slope = <real>e.tables[1], floor = <real>e.tables[e.n_states - 1]
    cdef Py_ssize_t j, k
    for j in range(LANES):
        running[j] = lowest[j] = -INFINITY
    for k in range(e.n_states):
        for j in range(LANES):
            lowest[j] = max(lowest[j], source[k * LANES + j])
            running[j] = max(running[j] + slope * weights[j], source[k * LANES + j])
            out[k * LANES + j] = running[j]
    for j in range(LANES):
        lowest[j] += floor * weights[j]
    for k in range(e.n_states - 1, -1, -1):
        for j in range(LANES):
            running[j] = max(running[j] + slope * weights[j], out[k * LANES + j])
            out[k * LANES + j] = max(running[j], lowest[j])


cdef inline void send_quadratic(
    const Edges* e, double weight, const real* source, real* out, Parabola* hull
) noexcept nogil:
    """One lane, where the table is max(curvature · (x - y)², floor): an envelope of parabolas."""
    cdef double curvature = weight * e.tables[1], lowest = -INFINITY, height, start, step
    cdef Py_ssize_t x, y, top = -1
    for x in range(e.n_states):
        lowest = max(lowest, source[x * LANES] + weight * e.tables[e.n_states - 1])
    for x in range(e.n_states):
        height, start = source[x * LANES], -INFINITY
        if height <= lowest:
            continue
        while top >= 0:
            step = x - hull[top].centre
            start = x + 0.5 * ((height - hull[top].height) / (curvature * step) - step)
            if start > hull[top].start:
                break
            top, start = top - 1, -INFINITY
        top += 1
        hull[top].centre, hull[top].height, hull[top].start = x, height, start
    for y in range(e.n_states - 1, -1, -1):
        while top > 0 and hull[top].start > y:
            top -= 1
        height = lowest
        if top >= 0:
            step = y - hull[top].centre
            height = max(height, hull[top].height + curvature * step * step)
        out[y * LANES] = <real>height


cdef inline void send_banded(
    const Edges* e, bint backward, const real* weights, const real* source, real* out
) noexcept nogil:
    """Further than `reach` from its diagonal the table is at its least, that of the corners."""
    cdef real best[LANES]
    cdef real lowest[LANES]
    cdef Py_ssize_t j, x, y, n_states = e.n_states
    cdef real entry = <real>e.tables[n_states - 1]
    for j in range(LANES):
        lowest[j] = -INFINITY
    for x in range(n_states if e.reach < n_states - 1 else 0):
        for j in range(LANES):
            lowest[j] = max(lowest[j], source[x * LANES + j] + entry * weights[j])
    for y in range(n_states):
        for j in range(LANES):
            best[j] = lowest[j]
        for x in range(max(y - e.reach, 0), min(y + e.reach + 1, n_states)):
            entry = <real>e.tables[y * n_states + x if backward else x * n_states + y]
            for j in range(LANES):
                best[j] = max(best[j], source[x * LANES + j] + entry * weights[j])
        for j in range(LANES):
            out[y * LANES + j] = best[j] + min(weights[j], <real>0)


cdef inline void send_lane(
    Py_ssize_t n_states, const double* table, bint backward, real weight, const real* source,
    real* out,
) noexcept nogil:
    """One lane of a message, by a table of its own."""
    cdef Py_ssize_t x, y, x_step = 1 if backward else n_states, y_step = n_states + 1 - x_step
    cdef real best
    for y in range(n_states):
        best = -INFINITY
        for x in range(n_states):
            best = max(best, source[x * LANES] + weight * <real>table[x * x_step + y * y_step])
        out[y * LANES] = best
