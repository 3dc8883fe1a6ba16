# The best mixture of two images of states, patch by patch.
#
# The pixels at which they differ fall into connected patches. No edge joins two patches, so each
# can take its states from whichever image gives it the higher weight.

from grid.edges cimport Edges, edge_at, step_along, table_of


cdef inline double gain_across(
    const Edges* e, Py_ssize_t first, int axis, const Py_ssize_t* kept, const Py_ssize_t* offered
) noexcept nogil:
    """What the offered states add on the edge that leaves pixel `first`."""
    cdef Py_ssize_t edge = edge_at(e, first, axis), second = first + step_along(e, axis)
    cdef const double* table = table_of(e, edge)
    return e.weights[edge] * (
        table[offered[first] * e.n_states + offered[second]]
        - table[kept[first] * e.n_states + kept[second]]
    )


cdef inline double log_weight(
    const Edges* e, const double* unary, const Py_ssize_t* states
) noexcept nogil:
    cdef Py_ssize_t pixel, edge, place
    cdef double own = 0, shared = 0
    cdef int axis
    for pixel in range(e.height * e.width):
        own += unary[pixel * e.n_states + states[pixel]]
        for axis in range(2):
            edge = edge_at(e, pixel, axis)
            if e.weights[edge] != 0:
                place = states[pixel] * e.n_states + states[pixel + step_along(e, axis)]
                shared += e.weights[edge] * (table_of(e, edge)[place] + (e.weights[edge] < 0))
    return own + shared


cdef inline void fuse(
    const Edges* e, const double* unary, Py_ssize_t* kept, Py_ssize_t* offered, Py_ssize_t* patch,
    char* seen,
) noexcept nogil:
    """Make both images their best mixture. `seen` starts as zeros."""
    cdef Py_ssize_t seed, pixel, other, first, size, at
    cdef double gain
    cdef int side
    for seed in range(e.height * e.width):
        if kept[seed] == offered[seed]:
            continue
        patch[0], seen[seed], size, at, gain = seed, True, 1, 0, 0
        while at < size:
            pixel, at = patch[at], at + 1
            gain += (
                unary[pixel * e.n_states + offered[pixel]] - unary[pixel * e.n_states + kept[pixel]]
            )
            for side in range(4):
                other = pixel + step_along(e, side % 2) * (1 if side < 2 else -1)
                first = min(pixel, other)
                if first < 0 or e.weights[edge_at(e, first, side % 2)] == 0:
                    continue
                if kept[other] == offered[other] or first == pixel:
                    gain += gain_across(e, first, side % 2, kept, offered)
                if kept[other] != offered[other] and not seen[other]:
                    patch[size], seen[other], size = other, True, size + 1
        for at in range(size):
            pixel = patch[at]
            kept[pixel] = offered[pixel] = offered[pixel] if gain >= 0 else kept[pixel]
            seen[pixel] = False
