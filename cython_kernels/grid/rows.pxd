# Arithmetic on half-rows of a grid: the pixels of one row whose columns have the same parity.
#
# A half-row is a stack of planes, one per state, each `lanes` long. Pixel (r, c) is lane c // 2 of
# half-row (r, c % 2), so no two pixels of a half-row are neighbours and every loop runs over lanes.
# Arrays have a spare row above and below, and every plane ends in at least one spare lane.

from libc.math cimport fabs
from libc.stdint cimport int64_t

from common.columns cimport find_peaks, scale_columns, subtract_peaks, sum_columns
from common.semirings cimport (
    SUM_PRODUCT, LogSum, MaxSum, Ring, SumProduct, plus, times, times_in, zero,
)
from common.vecmath cimport Bits, fill, out_ptr, vexp, vlog

cdef enum:  # forms
    POTTS  # two planes per edge: the entry for equal states, and that for different ones
    SHARED  # one table, and in logs a plane of weights that scale it
    PER_EDGE  # a plane per entry
    BANDED  # for sums: the least entry, then the excess over it at |x - y| = 0, 1, ...

cdef enum:  # sides; flipping the lowest bit gives the opposite one
    LEFT
    RIGHT
    UP
    DOWN

cdef struct Lattice:
    Py_ssize_t height, width, n_states, lanes, n_planes
    int form, ring
    const double* planes  # (rows, 2, 2, n_planes, lanes): the edges to the right, and down
    const double* table

cdef struct Stretch:  # n lanes of a half-row, starting on a whole vector
    Py_ssize_t row, parity, first, n

cdef struct Edges:  # those on one side of a half-row
    const double* planes
    Py_ssize_t own_step, other_step  # through a table, by the pixel's state and the neighbour's
    Py_ssize_t half_row, shift  # the neighbours' half-row, and their lane less the pixel's
    Py_ssize_t first, stop  # the lanes that have such a neighbour


cdef inline Py_ssize_t half_row(Py_ssize_t row, Py_ssize_t parity) noexcept nogil:
    return 2 * (row + 1) + parity


cdef inline Py_ssize_t n_pixels(const Lattice* g, Py_ssize_t parity) noexcept nogil:
    return (g.width + 1 - parity) // 2


cdef inline Py_ssize_t whole_vectors(Py_ssize_t n) noexcept nogil:
    """Round a number of lanes up. Spare lanes hold harmless values, and a loop's tail is slow."""
    return (n + 7) & ~7


cdef inline Edges edges_of(
    const Lattice* g, Py_ssize_t row, Py_ssize_t parity, int side
) noexcept nogil:
    cdef Edges e
    cdef Py_ssize_t owner = half_row(row, parity), offset = 0
    e.first, e.stop, e.shift = 0, n_pixels(g, parity), 0
    if side == LEFT:
        e.half_row, e.shift, e.first = owner ^ 1, parity - 1, 1 - parity
    elif side == RIGHT:
        e.half_row, e.shift, e.stop = owner ^ 1, parity, (g.width - parity) // 2
    else:
        e.half_row = owner - 2 if side == UP else owner + 2
        if row == (0 if side == UP else g.height - 1):
            e.stop = 0
    e.own_step, e.other_step = g.n_states, 1
    if side == LEFT or side == UP:
        e.own_step, e.other_step, owner, offset = 1, g.n_states, e.half_row, e.shift
    e.planes = g.planes + (2 * owner + side // 2) * g.n_planes * g.lanes + offset
    return e


cdef inline Edges edges_within(const Lattice* g, Stretch s, int side) noexcept nogil:
    """The edges of a stretch, with lanes counted from its start."""
    cdef Edges e = edges_of(g, s.row, s.parity, side)
    e.planes, e.shift = e.planes + s.first, e.shift + s.first
    e.first, e.stop = max(e.first - s.first, 0), max(min(e.stop - s.first, s.n), 0)
    return e


cdef inline void copy_planes(
    const Lattice* g, const double* x, out_ptr out, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t j, k
    for k in range(g.n_states):
        for j in range(k * g.lanes, k * g.lanes + n):
            out[j] = x[j]


cdef inline void send_potts(
    Ring* ring, const Lattice* g, const Edges* e, const double* source, out_ptr out, out_ptr rest,
    Py_ssize_t n,
) noexcept nogil:
    """Running sums from both ends leave each state out; a subtraction would cancel digits."""
    cdef Py_ssize_t j, k, at, lanes = g.lanes
    cdef const double* equal = e.planes
    cdef const double* different = e.planes + lanes
    cdef double others
    fill(out, zero(ring), n)
    for k in range(g.n_states - 1):
        at = k * lanes
        for j in range(n):
            out[at + lanes + j] = plus(ring, out[at + j], source[at + j])
    fill(rest, zero(ring), n)
    for k in range(g.n_states - 1, -1, -1):
        at = k * lanes
        for j in range(n):
            others = times(ring, different[j], plus(ring, out[at + j], rest[j]))
            out[at + j] = plus(ring, others, times(ring, equal[j], source[at + j]))
            rest[j] = plus(ring, rest[j], source[at + j])


cdef inline double entry(
    Ring* ring, const Lattice* g, bint shared, const double* planes, Py_ssize_t place, Py_ssize_t j
) noexcept nogil:
    if not shared:
        return planes[place * g.lanes + j]
    if Ring is SumProduct:
        return g.table[place]
    else:
        return g.table[place] * planes[j]


cdef inline void send_state(
    Ring* ring, const Lattice* g, bint shared, const Edges* e, Py_ssize_t place,
    const double* source, out_ptr out, Py_ssize_t n,
) noexcept nogil:
    """One plane of a message, from the table's line that starts at `place`, two terms a pass."""
    cdef Py_ssize_t j, k = 2 - g.n_states % 2, step = e.own_step, lanes = g.lanes
    cdef const double* planes = e.planes
    cdef double a, b
    if k == 1:
        for j in range(n):
            out[j] = times(ring, entry(ring, g, shared, planes, place, j), source[j])
    else:
        for j in range(n):
            a = times(ring, entry(ring, g, shared, planes, place, j), source[j])
            b = times(ring, entry(ring, g, shared, planes, place + step, j), source[lanes + j])
            out[j] = plus(ring, a, b)
    place, source = place + k * step, source + k * lanes
    while k < g.n_states:
        for j in range(n):
            a = times(ring, entry(ring, g, shared, planes, place, j), source[j])
            b = times(ring, entry(ring, g, shared, planes, place + step, j), source[lanes + j])
            out[j] = plus(ring, plus(ring, out[j], a), b)
        k, place, source = k + 2, place + 2 * step, source + 2 * lanes


cdef inline void send_banded(
    Ring* ring, const Lattice* g, const Edges* e, const double* source, out_ptr out, out_ptr spare,
    Py_ssize_t n,
) noexcept nogil:
    """The least entry times the whole source, plus the excess near the diagonal.

    In logs, the terms are met twice: for their peak, and then for their sum.
    """
    cdef Py_ssize_t j, x, y, first, stop, lanes = g.lanes, reach = g.n_planes - 2
    cdef const double* excess
    if Ring is SumProduct:
        sum_columns(source, lanes, g.n_states, spare, n)
    else:
        find_peaks(source, lanes, g.n_states, spare, n)
        fill(out, 0, n)
        for x in range(g.n_states):
            for j in range(n):
                out[j] += vexp(source[x * lanes + j] - spare[j])
        for j in range(n):
            spare[j] += vlog(out[j])
    for y in range(g.n_states):
        first, stop = max(y - reach, 0), min(y + reach + 1, g.n_states)
        for j in range(n):
            out[j] = times(ring, e.planes[j], spare[j])
        for x in range(first, stop):
            excess = e.planes + (1 + max(x - y, y - x)) * lanes
            for j in range(n):
                out[j] = plus(ring, out[j], times(ring, excess[j], source[x * lanes + j]))
        if Ring is MaxSum:
            for j in range(n):
                spare[lanes + j] = vexp(e.planes[j] + spare[j] - out[j])
            for x in range(first, stop):
                excess = e.planes + (1 + max(x - y, y - x)) * lanes
                for j in range(n):
                    spare[lanes + j] += vexp(excess[j] + source[x * lanes + j] - out[j])
            for j in range(n):
                out[j] += vlog(spare[lanes + j])
        out += lanes


cdef inline void soften(
    const Lattice* g, bint shared, const Edges* e, Py_ssize_t place, const double* source,
    out_ptr peaks, out_ptr masses, Py_ssize_t n,
) noexcept nogil:
    """Turn the maxima that `send_state` found into log sums."""
    cdef Py_ssize_t j, k
    cdef double term
    fill(masses, 0, n)
    for k in range(g.n_states):
        for j in range(n):
            term = entry(<MaxSum*>NULL, g, shared, e.planes, place + k * e.own_step, j)
            masses[j] += vexp(term + source[k * g.lanes + j] - peaks[j])
    for j in range(n):
        peaks[j] += vlog(masses[j])


cdef inline void send(
    const Lattice* g, const Edges* e, const double* source, double* out, double* spare, Py_ssize_t n
) noexcept nogil:
    """Carry `source` across the edges: out(y) = sum over x of source(x) table(x, y)."""
    cdef Py_ssize_t state, place
    cdef bint shared = g.form == SHARED
    cdef double* plane
    if g.form == POTTS:
        if g.ring == SUM_PRODUCT:
            send_potts(<SumProduct*>NULL, g, e, source, out, spare, n)
        else:
            send_potts(<LogSum*>NULL, g, e, source, out, spare, n)
        return
    if g.form == BANDED:
        if g.ring == SUM_PRODUCT:
            send_banded(<SumProduct*>NULL, g, e, source, out, spare, n)
        else:
            send_banded(<MaxSum*>NULL, g, e, source, out, spare, n)
        return
    for state in range(g.n_states):
        place, plane = state * e.other_step, out + state * g.lanes
        if g.ring == SUM_PRODUCT:
            send_state(<SumProduct*>NULL, g, shared, e, place, source, plane, n)
        else:
            send_state(<MaxSum*>NULL, g, shared, e, place, source, plane, n)
            soften(g, shared, e, place, source, plane, spare, n)


cdef inline void multiply(
    const Lattice* g, const double* x, out_ptr y, Py_ssize_t n
) noexcept nogil:
    """y times x, in the ring."""
    cdef Py_ssize_t j, k
    for k in range(g.n_states):
        for j in range(k * g.lanes, k * g.lanes + n):
            y[j] = times_in(g.ring != SUM_PRODUCT, y[j], x[j])


cdef inline void exponentiate(const Lattice* g, out_ptr x, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t j, k
    for k in range(g.n_states):
        for j in range(k * g.lanes, k * g.lanes + n):
            x[j] = vexp(x[j])


cdef inline void rescale_message(
    const Lattice* g, double* x, double* spare, Py_ssize_t n
) noexcept nogil:
    """Bring sums to 1, leaving their inverses in `spare`; or in logs peaks to 0, leaving those."""
    if g.ring == SUM_PRODUCT:
        sum_columns(x, g.lanes, g.n_states, spare, n)
        scale_columns(x, g.lanes, g.n_states, spare, n)
    else:
        subtract_peaks(x, g.lanes, g.n_states, spare, n)


cdef inline void normalise_in_ring(
    const Lattice* g, out_ptr x, out_ptr log_sums, out_ptr spare, Py_ssize_t n
) noexcept nogil:
    """Make each pixel's x a distribution, in the ring; add the logs of its sums to `log_sums`."""
    cdef Py_ssize_t j, k
    rescale_message(g, x, spare, n)
    if g.ring == SUM_PRODUCT:
        for j in range(n):
            log_sums[j] -= vlog(spare[j])
        return
    for j in range(n):
        log_sums[j] += spare[j]
        spare[j] = 0
    for k in range(g.n_states):
        for j in range(n):
            spare[j] += vexp(x[k * g.lanes + j])
    for j in range(n):
        spare[j] = vlog(spare[j])
        log_sums[j] += spare[j]
    for k in range(g.n_states):
        for j in range(n):
            x[k * g.lanes + j] -= spare[j]


cdef inline int64_t bit_gap(double a, double b) noexcept nogil:
    """The distance between two non-negative doubles, counted in doubles.

    It orders differences, as bit_gap(|a - b|, 0), so that their maximum vectorises. It also grows
    with |log(a / b)|, which `log_gap` recovers to a factor of 2, with no division.
    """
    cdef Bits x, y
    x.value, y.value = a, b
    cdef int64_t gap = <int64_t>(x.bits - y.bits)
    return -gap if gap < 0 else gap


cdef inline double log_gap(int64_t gap) noexcept nogil:
    return gap / 4503599627370496.0


cdef inline double store(
    const Lattice* g, const double* fresh, out_ptr kept, double damping, bint relative, Py_ssize_t n
) noexcept nogil:
    """Move `kept` towards `fresh`; return the largest gap, in their logs if it is `relative`."""
    cdef Py_ssize_t j, k
    cdef Bits absolute
    cdef int64_t gap, widest = 0
    for k in range(g.n_states):
        for j in range(k * g.lanes, k * g.lanes + n):
            gap = bit_gap(fresh[j], kept[j]) if relative else bit_gap(fabs(fresh[j] - kept[j]), 0)
            widest = gap if gap > widest else widest
            kept[j] = damping * kept[j] + (1 - damping) * fresh[j]
    absolute.bits = widest
    return log_gap(widest) if relative else absolute.value
