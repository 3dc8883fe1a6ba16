# A half-row's fields: the log weights of its states, given its neighbours' beliefs or states.
#
#     field(x) += Σ_y belief(y) log table(x, y),    or    field(x) += log table(x, state).
#
# A field is (K, lanes), as in rows.pxd.

from common.semirings cimport MaxSum, SumProduct
from common.vecmath cimport out_ptr
from grid.rows cimport POTTS, SHARED, Edges, Lattice, entry, send_state


cdef inline void add_expected(
    const Lattice* g, const Edges* e, const double* beliefs, out_ptr field, double* spare,
    Py_ssize_t n,
) noexcept nogil:
    """Add the log tables, averaged over the neighbours' beliefs, to `field`."""
    cdef Py_ssize_t j, k, lanes = g.lanes
    cdef const double* q = beliefs + e.half_row * g.n_states * lanes + e.shift
    cdef const double* weights = e.planes
    cdef double equal
    cdef bint shared = g.form == SHARED
    cdef Edges inward = e[0]
    inward.own_step = e.other_step
    for k in range(g.n_states):
        if g.form == POTTS:
            for j in range(n):
                equal = q[k * lanes + j]
                field[k * lanes + j] += weights[j] * equal + weights[lanes + j] * (1 - equal)
        else:
            send_state(<SumProduct*>NULL, g, shared, &inward, k * e.own_step, q, spare, n)
            for j in range(n):
                field[k * lanes + j] += weights[j] * spare[j] if shared else spare[j]


cdef inline void add_given(
    const Lattice* g, const Edges* e, const Py_ssize_t* states, out_ptr field, Py_ssize_t n
) noexcept nogil:
    """Add the log tables, at the neighbours' states, to `field`."""
    cdef Py_ssize_t j, k, place, lanes = g.lanes, step = e.other_step
    cdef const Py_ssize_t* others = states + e.half_row * lanes + e.shift
    cdef const double* planes = e.planes
    cdef bint shared = g.form == SHARED
    cdef double low, high
    for k in range(g.n_states):
        place = k * e.own_step
        if g.form == POTTS:
            for j in range(n):
                high, low = planes[j], planes[lanes + j]
                field[k * lanes + j] += high if others[j] == k else low
        elif g.n_states == 2:  # a choice vectorises, where a look-up does not
            for j in range(n):
                low = entry(<MaxSum*>NULL, g, shared, planes, place, j)
                high = entry(<MaxSum*>NULL, g, shared, planes, place + step, j)
                field[k * lanes + j] += high if others[j] else low
        else:
            for j in range(n):
                low = entry(<MaxSum*>NULL, g, shared, planes, place + others[j] * step, j)
                field[k * lanes + j] += low
