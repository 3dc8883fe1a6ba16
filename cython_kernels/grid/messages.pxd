# The messages that a half-row sends to one side, from the four that it has received:
#
#     out(y) ∝ Σ_x table(x, y) unary(x) Π inbox[side'](x), over the three other sides.
#
# An inbox is (4, K, lanes).

from libc.stdint cimport int64_t

from common.semirings cimport SUM_PRODUCT
from common.vecmath cimport out_ptr
from grid.rows cimport POTTS, Edges, Lattice, bit_gap, log_gap, whole_vectors

cdef enum:
    FEW_STATES = 4

# Tags whose size is a number of states, by which a function is compiled once for each.
cdef struct Two:
    char unused[2]
cdef struct Three:
    char unused[3]
cdef struct Four:
    char unused[4]
ctypedef fused Few:
    Two
    Three
    Four


cdef inline void gather(
    const Lattice* g, const double* unary, const double* inbox, int side, out_ptr out, Py_ssize_t n
) noexcept nogil:
    """The unary weights times the messages from every side but one."""
    cdef Py_ssize_t j, k, size = g.n_states * g.lanes
    cdef const double* a = inbox + (side ^ 1) * size
    cdef const double* b = inbox + (side ^ 2) * size
    cdef const double* c = inbox + (side ^ 3) * size
    for k in range(g.n_states):
        if g.ring == SUM_PRODUCT:
            for j in range(k * g.lanes, k * g.lanes + n):
                out[j] = unary[j] * a[j] * b[j] * c[j]
        else:
            for j in range(k * g.lanes, k * g.lanes + n):
                out[j] = unary[j] + a[j] + b[j] + c[j]


cdef inline double pass_in_registers(
    Few* tag, const Lattice* g, const Edges* e, const double* unary, const double* inbox, int side,
    out_ptr kept, double damping,
) noexcept nogil:
    """Gather, send, rescale and store in one loop, whose loops over states the compiler unrolls."""
    cdef Py_ssize_t j, k, to, at, n_states = sizeof(Few), lanes = g.lanes, size = n_states * lanes
    cdef Py_ssize_t first = e.first, stop = e.stop
    cdef Py_ssize_t places[FEW_STATES][FEW_STATES]
    cdef const double* planes = e.planes
    cdef const double* a = inbox + (side ^ 1) * size
    cdef const double* b = inbox + (side ^ 2) * size
    cdef const double* c = inbox + (side ^ 3) * size
    cdef double source[FEW_STATES]
    cdef double fresh[FEW_STATES]
    cdef double mass, outside, old, new
    cdef int64_t gaps, widest = 0
    for k in range(n_states):
        for to in range(n_states):
            at = (k != to) if g.form == POTTS else k * e.own_step + to * e.other_step
            places[k][to] = at * lanes
    for j in range(whole_vectors(stop)):
        for k in range(n_states):
            at = k * lanes + j
            source[k] = unary[at] * a[at] * b[at] * c[at]
        mass = 0
        for to in range(n_states):
            fresh[to] = source[0] * planes[places[0][to] + j]
            for k in range(1, n_states):
                fresh[to] += source[k] * planes[places[k][to] + j]
            mass += fresh[to]
        # Lanes without a neighbour keep their message. A branch would stop the vectoriser.
        outside = 1 - <double>((j >= first) & (j < stop))
        mass, gaps = (1 - outside) / mass, 0
        for to in range(n_states):
            old = kept[to * lanes + j]
            new = fresh[to] * mass + outside * old
            gaps = max(gaps, bit_gap(new, old))
            kept[to * lanes + j] = new + damping * (old - new)
        widest = max(widest, gaps)
    return log_gap(widest)


cdef inline double pass_few(
    const Lattice* g, const Edges* e, const double* unary, const double* inbox, int side,
    double* kept, double damping,
) noexcept nogil:
    """Update sum-product messages over 2 to 4 states; return the largest change in their logs."""
    if g.n_states == 2:
        return pass_in_registers(<Two*>NULL, g, e, unary, inbox, side, kept, damping)
    if g.n_states == 3:
        return pass_in_registers(<Three*>NULL, g, e, unary, inbox, side, kept, damping)
    return pass_in_registers(<Four*>NULL, g, e, unary, inbox, side, kept, damping)
