# The ordered distance under an upper bound.
#
# A bound limits how many nodes can stay unmatched: the reach. Matched nodes then have about as many
# nodes beside them, and about as many below them, so most cells need not be worked out. Those that
# are left out keep a cost that is too high, which no mapping within the bound relies on.
#
# The recursion is that of `edit_paths`, with each row cut to a band about its diagonal.
#
# Touzet, "A linear tree edit distance algorithm for similar ordered trees", 2005.

from libc.math cimport INFINITY
from libc.stdint cimport int32_t

from trees.edit_paths cimport is_top
from trees.edit_trees cimport Pair, Tree, cost_t, end_of, never, pairing, relabel, skip, spend


cdef inline bint preorders_exceed(
    cost_t* unit, Pair* pair, Py_ssize_t reach, double bound
) except -1 nogil:
    """Whether the edit distance of the labels in preorder, a lower bound, is above `bound`."""
    cdef Tree* f = pair.source
    cdef Tree* g = pair.target
    cdef double* row = <double*>pair.column_costs
    cdef double diagonal, value, least
    cdef Py_ssize_t x, y, first
    row[0] = 0
    for y in range(1, g.n):
        row[y] = row[y - 1] + g.cost[y] if y <= reach else INFINITY
    for x in range(1, f.n):
        first = max(1, x - reach)
        diagonal = row[first - 1]
        row[first - 1] += f.cost[x]
        least = row[first - 1]
        for y in range(first, min(g.n, x + reach + 1)):
            value = diagonal + relabel(unit, pair, f, x, g, y)
            diagonal = row[y]
            row[y] = min(value, diagonal + f.cost[x], row[y - 1] + g.cost[y])
            least = min(least, row[y])
        if least > bound:
            return True
        spend(pair, min(g.n, 2 * reach))
    return row[g.n - 1] > bound


cdef inline bint paths_meet(
    Pair* pair, Py_ssize_t v, Py_ssize_t w, int side, Py_ssize_t reach
) noexcept nogil:
    """Whether a path starts at w, and may hold a match for a node of the path from v."""
    cdef Tree* f = pair.source
    cdef Tree* g = pair.target
    cdef Py_ssize_t shift = (f.n - end_of(f, v, side)) - (g.n - end_of(g, w, side))
    return -reach <= shift <= reach and is_top(g, w, 0, side)


cdef inline Py_ssize_t band_width(Py_ssize_t reach) noexcept nogil:
    return 2 * reach + 3  # with a cell that is out of reach at each end


cdef inline double band_work(Pair* pair, int side, Py_ssize_t reach) except -1 nogil:
    """The time of `all_bands`, in cells of a left or right path."""
    cdef Py_ssize_t v, w, n_rows = 0
    for v in range(pair.source.n):
        if is_top(pair.source, v, 0, side):
            for w in range(pair.target.n):
                if paths_meet(pair, v, w, side, reach):
                    n_rows += min(pair.source.size[v], pair.target.size[w] + reach)
            spend(pair, pair.target.n)
    return 2.0 * n_rows * band_width(reach)


cdef inline int one_band(
    cost_t* matched, Pair* pair, Py_ssize_t v, Py_ssize_t w, int side, Py_ssize_t reach
) except -1 nogil:
    """Fill in `matched` between two paths, from forests whose sizes are within reach."""
    cdef Tree* f = pair.source
    cdef Tree* g = pair.target
    cdef int32_t* xs = f.node_at[side] + end_of(f, v, side)
    cdef int32_t* ys = g.node_at[side] + end_of(g, w, side)
    cdef Py_ssize_t i, j, x, y, rest_i, rest_j, step = band_width(reach) - 1
    cdef cost_t* table = <cost_t*>pair.rows + reach + 1  # cell (i, j) is at i * step + j
    cdef cost_t* row
    cdef cost_t best
    table[0], table[reach + 1] = 0, never(table)
    for j in range(1, min(g.size[w], reach) + 1):
        table[j] = table[j - 1] + skip(table, g, ys[-j])
    for i in range(1, min(f.size[v], g.size[w] + reach) + 1):
        x, row = xs[-i], table + i * step
        row[i - reach - 1], row[i + reach + 1] = never(table), never(table)
        if i <= reach:
            row[0] = row[-step] + skip(table, f, x)
        for j in range(max(1, i - reach), min(g.size[w], i + reach) + 1):
            y = ys[-j]
            rest_i, rest_j = i - f.size[x], j - g.size[y]
            if rest_i == 0 and rest_j == 0:
                matched[x * g.n + y] = row[j - step - 1] + pairing(table, pair, f, x, g, y)
            best = min(row[j - step] + skip(table, f, x), row[j - 1] + skip(table, g, y))
            if -reach <= rest_i - rest_j <= reach:
                best = min(best, table[rest_i * step + rest_j] + matched[x * g.n + y])
            row[j] = best
        spend(pair, step)
    return 0


cdef inline int all_bands(cost_t* matched, Pair* pair, int side, Py_ssize_t reach) except -1 nogil:
    cdef Py_ssize_t v, w
    for v in range(pair.source.n - 1, -1, -1):
        if is_top(pair.source, v, 0, side):
            for w in range(pair.target.n - 1, -1, -1):
                if paths_meet(pair, v, w, side, reach):
                    one_band(matched, pair, v, w, side, reach)
    return 0
