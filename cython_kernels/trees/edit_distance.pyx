"""Edit distances between trees, ordered or not, and the mappings that attain them.

The ordered distance fills matched[x, y], the least cost of turning subtree x into subtree y with x
matched to y. Both trees have a node 0 above their roots, so the distance is matched[0, 0]. The
table is (n, m) over nodes in preorder, of int32 under unit costs and otherwise of doubles.

    edit_trees      the layout of a tree
    edit_paths      the recursion over forests, along one path
    edit_strategy   which path to take for each pair of subtrees
    edit_bounds     the same recursion within a band, under an upper bound
    edit_unordered  the recursion for unordered trees

This module picks among them, holds their memory, and traces the mapping back.
"""

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint8_t
from libc.stdlib cimport free, malloc

from common.buffers cimport checked, data_of, doubles
from trees.edit_bounds cimport all_bands, band_width, band_work, preorders_exceed
from trees.edit_paths cimport MAX_LANES, outer_paths, row_length
from trees.edit_strategy cimport STRATEGY_ROWS, choose_paths, follow_choices
from trees.edit_trees cimport (
    FLOATS_PER_NODE, INTS_PER_NODE, LEFT, RIGHT, Column, Pair, Tree, cost_t, describe, end_of,
    pairing, skip, spend,
)
from trees.edit_unordered cimport (
    ASSIGNMENT_CELLS, Assignment, fill_unordered, lay_out_assignment, trace_unordered,
)

import numpy as np

cdef enum:
    UNCHECKED_BYTES = 1 << 20

cdef object empty = np.empty, INT32 = np.dtype(np.int32)


@cython.final
@cython.internal
cdef class Memory:
    """Buffers that last from pair to pair: linear ones, and tables that grow on demand."""

    cdef object check_size
    cdef double* tables
    cdef Py_ssize_t n_table_bytes
    cdef double* floats[3]  # of the source, the target and the pair
    cdef int32_t* ints[3]

    cdef int lend(self, Pair* pair, Py_ssize_t n_nodes) except -1:
        cdef Py_ssize_t k, length = row_length(n_nodes) + 2
        cdef Py_ssize_t n_floats = FLOATS_PER_NODE * length, n_ints = (INTS_PER_NODE + 2) * length
        self.floats[0] = <double*>checked(
            malloc(3 * (8 * n_floats + sizeof(Column) * length + 4 * n_ints))
        )
        pair.columns = <Column*>(self.floats[0] + 3 * n_floats)
        pair.path_columns, pair.stack = pair.columns + length, <void**>(pair.columns + 2 * length)
        for k in range(3):
            self.floats[k] = self.floats[0] + k * n_floats
            self.ints[k] = <int32_t*>(pair.columns + 3 * length) + k * n_ints
        pair.column_costs, pair.tasks = self.floats[2], self.ints[2]
        return 0

    cdef double* reserve(self, Pair* pair, Py_ssize_t n_bytes) except NULL nogil:
        if n_bytes > self.n_table_bytes:
            if n_bytes > UNCHECKED_BYTES:
                with gil:
                    self.check_size(n_bytes, pair.source.n - 1, pair.target.n - 1)
            free(self.tables)
            self.tables, self.n_table_bytes = <double*>malloc(n_bytes + 8), n_bytes
        return <double*>checked(self.tables)

    def __dealloc__(self):
        free(self.tables)
        free(self.floats[0])


cdef int match_leaves(cost_t* matched, Pair* pair) except -1 nogil:
    """Cost each pair with no descendants matched: exact for a leaf, and otherwise a bound."""
    cdef Tree f = pair.source[0]
    cdef Tree g = pair.target[0]
    cdef Py_ssize_t x, y
    for x in range(f.n):
        for y in range(g.n):
            matched[x * g.n + y] = pairing(matched, pair, &f, x, &g, y)
            if cost_t is double:
                matched[x * g.n + y] += f.below[x] + g.below[y]
        spend(pair, g.n)
    return 0


cdef int match_twigs(int32_t* matched, Pair* pair, Tree* f, Tree* g) except -1 nogil:
    """Make the unit costs of f's two-node subtrees exact: the leaf takes its label if it can."""
    cdef Py_ssize_t x, y, nearest
    for x in range(f.n):
        if f.size[x] != 2:
            continue
        nearest = g.n  # the next node with the leaf's label
        for y in range(g.n - 1, -1, -1):
            matched[x * f.stride + y * g.stride] = (
                pairing(matched, pair, f, x, g, y) - (g.size[y] > 1) - (nearest < y + g.size[y])
            )
            nearest = y if g.code[y] == f.code[x + 1] else nearest
        spend(pair, g.n)
    return 0


cdef int align_children(
    cost_t* matched, Pair* pair, Py_ssize_t v, Py_ssize_t w, int side, int32_t* partners,
    int32_t** task,
) except -1 nogil:
    """Match the descendants of a matched pair, and queue the pairs that need their own table."""
    cdef Tree* f = pair.source
    cdef Tree* g = pair.target
    cdef cost_t* table = <cost_t*>pair.forests  # [i, j]: the last i and j descendants
    cdef Py_ssize_t i, j, x, y, m = g.size[w]
    cdef int32_t* xs = f.node_at[side] + end_of(f, v, side)
    cdef int32_t* ys = g.node_at[side] + end_of(g, w, side)
    cdef cost_t match, deletion, insertion
    table[0] = 0
    for j in range(1, m):
        table[j] = table[j - 1] + skip(table, g, ys[-j])
    for i in range(1, f.size[v]):
        x = xs[-i]
        table[i * m] = table[(i - 1) * m] + skip(table, f, x)
        for j in range(1, m):
            y = ys[-j]
            table[i * m + j] = min(
                table[(i - f.size[x]) * m + j - g.size[y]] + matched[x * g.n + y],
                table[(i - 1) * m + j] + skip(table, f, x),
                table[i * m + j - 1] + skip(table, g, y),
            )
        spend(pair, m)
    i, j = f.size[v] - 1, m - 1
    while i and j:
        x, y = xs[-i], ys[-j]
        match = table[(i - f.size[x]) * m + j - g.size[y]] + matched[x * g.n + y]
        deletion = table[(i - 1) * m + j] + skip(table, f, x)
        insertion = table[i * m + j - 1] + skip(table, g, y)
        if match > min(deletion, insertion):
            i, j = i - (deletion <= insertion), j - (deletion > insertion)
            continue
        partners[x] = y
        if i == f.size[x] and j == g.size[y]:  # their descendants are in this table too
            i, j = i - 1, j - 1
        else:
            task[0] += 2
            task[0][0], task[0][1] = x, y
            i, j = i - f.size[x], j - g.size[y]
    return 0


cdef double ordered_distance(
    cost_t* matched, Pair* pair, Memory memory, Py_ssize_t reach, double patience, int32_t* partners
) except -1 nogil:
    cdef Tree* f = pair.source
    cdef Tree* g = pair.target
    cdef Py_ssize_t n_pairs = f.n * g.n, n_forests = n_pairs if partners else 0
    cdef int side = f.width[LEFT][0] * g.width[LEFT][0] < f.width[RIGHT][0] * g.width[RIGHT][0]
    cdef double work = f.width[side][0] * g.width[side][0]
    cdef double work_in_bands = band_work(pair, side, reach) if 4 * reach < g.n else INFINITY
    cdef bint banded = work_in_bands < work
    work = min(work, work_in_bands)
    cdef bint plan = work > patience * n_pairs
    cdef Py_ssize_t n_plan_cells = STRATEGY_ROWS * g.n if plan else 0
    pair.n_row_cells = (f.nesting + 2) * row_length(g.n)
    if banded:
        pair.n_row_cells = max(pair.n_row_cells, (f.n + 1) * band_width(reach))
    if plan:
        n_forests = max(n_forests, (min(f.n, g.n) + 1) * (min(f.n, g.n) + 1))
        pair.n_row_cells = max(
            pair.n_row_cells, (g.nesting + 2) * row_length(f.n), 32 * MAX_LANES * min(f.n, g.n)
        )
    cdef Py_ssize_t n_cells = n_pairs + n_forests + pair.n_row_cells
    cdef double* plan_rows = memory.reserve(
        pair, 8 * n_plan_cells + sizeof(cost_t) * n_cells + plan * n_pairs
    )
    matched = <cost_t*>(plan_rows + n_plan_cells)
    pair.forests, pair.rows = matched + n_pairs, matched + n_pairs + n_forests
    cdef uint8_t* choices = <uint8_t*>(matched + n_cells)

    match_leaves(matched, pair)
    if cost_t is int32_t:
        match_twigs(matched, pair, f, g)
        match_twigs(matched, pair, g, f)
    if plan and (choose_paths(choices, plan_rows, pair) < work or patience == 0):
        follow_choices(matched, choices, pair)
    elif banded:
        all_bands(matched, pair, side, reach)
    else:
        outer_paths(matched, pair, f, 0, f.n, g, 0, side)

    cdef int32_t* task = pair.tasks
    task[0], task[1] = 0, 0
    while partners and task >= pair.tasks:
        task -= 2
        align_children(matched, pair, task[2], task[3], side, partners, &task)
    return matched[0] + (0 if cost_t is double else f.n + g.n)


cdef double unordered_distance(
    cost_t* trees, Pair* pair, Memory memory, int32_t* partners
) except -1 nogil:
    cdef Py_ssize_t n_pairs = pair.source.n * pair.target.n, n = max(pair.source.n, pair.target.n)
    cdef double* cells = memory.reserve(
        pair, 8 * ASSIGNMENT_CELLS * n + 2 * sizeof(cost_t) * n_pairs
    )
    cdef Assignment assignment = lay_out_assignment(cells, n)
    trees = <cost_t*>(cells + ASSIGNMENT_CELLS * n)
    pair.forests = trees + n_pairs
    cdef double distance = fill_unordered(trees, pair, &assignment)
    if partners:
        trace_unordered(trees, pair, &assignment, partners)
    return distance


cdef double measure(
    cost_t* unit, Pair* pair, Memory memory, bint ordered, double bound, double patience,
    int32_t* partners,
) except -1 nogil:
    """The distance, or infinity if it is above `bound`. `unit` only gives the type of costs."""
    cdef Tree* f = pair.source
    cdef Tree* g = pair.target
    cdef double distance, cheapest = min(f.cheapest, g.cheapest)
    cdef Py_ssize_t reach = f.n + g.n  # the most nodes that can stay unmatched
    if bound < cheapest * reach:
        reach = <Py_ssize_t>(bound / cheapest)
    f.stride, g.stride = g.n, 1
    if f.n == 1 or g.n == 1:
        distance = f.below[0] + g.below[0]
    elif max(f.n - g.n, g.n - f.n) > reach:
        return INFINITY
    elif not ordered:
        distance = unordered_distance(unit, pair, memory, partners)
    elif bound < f.below[0] + g.below[0] and preorders_exceed(unit, pair, reach, bound):
        return INFINITY
    else:
        distance = ordered_distance(unit, pair, memory, reach, patience, partners)
    return distance if distance <= bound else INFINITY


def pack(list parents, list labels, dict codes, freeze):
    """Return a forest as `distances` reads it. `codes` numbers the frozen labels, and grows."""
    cdef Py_ssize_t node, n = len(parents) + 1
    packed = empty((2, n), INT32)
    cdef int32_t* size = <int32_t*>data_of(packed, 4)
    cdef int32_t* code = size + n
    size[0], code[0] = 1, 0
    for node in range(1, n):
        label = labels[node - 1]
        if type(label) is not str and type(label) is not int:
            label = freeze(label)
        size[node], code[node] = 1, codes.setdefault(label, len(codes) + 1)
    for node in range(n - 1, 0, -1):
        size[<Py_ssize_t>parents[node - 1] + 1] += size[node]
    return packed


def distances(
    source,
    targets,
    Py_ssize_t n_targets,
    costs,
    bint ordered,
    double bound,
    double patience,
    check_size,
    partners=None,
):
    """Return the distance from `source` to the first targets; infinity where it is above `bound`.

    A tree is a row of subtree sizes over a row of label codes, in preorder; code 0 is the node
    above the roots. The targets lie end to end. `costs` is None, or the deletion,
    insertion and substitution costs by code. Paths are chosen for each pair of subtrees once
    sweeping one side takes over `patience` cells for each pair of nodes. `check_size(n_bytes, n,
    m)` may refuse a pair. With one target, `partners` takes the match of each matched source node.
    """
    cdef const double* deletions = NULL
    cdef const double* insertions = NULL
    cdef int32_t* mapping = <int32_t*>data_of(partners, 4)
    cdef Tree f, g
    cdef Pair pair
    pair.source, pair.target, pair.substitution, pair.work = &f, &g, NULL, 0
    if costs is not None:
        deletion, insertion, substitution = costs
        deletions, insertions = doubles(deletion), doubles(insertion)
        pair.substitution, f.code_stride, g.code_stride = doubles(substitution), len(insertion), 1
    f.size, g.size = <int32_t*>data_of(source, 4), <int32_t*>data_of(targets, 4)
    f.n = f.size[0]
    f.code, g.code = f.size + f.n, g.size + <Py_ssize_t>targets.size // 2
    cdef Py_ssize_t k, start = 0, n_nodes = f.n
    for _ in range(n_targets):
        n_nodes = max(n_nodes, g.size[start])
        start += g.size[start]
    cdef Memory memory = Memory.__new__(Memory)
    memory.check_size = check_size
    memory.lend(&pair, n_nodes)
    result = empty(n_targets)
    cdef double* out = doubles(result)
    with nogil:
        describe(&f, deletions, memory.ints[0], memory.floats[0])
        for k in range(n_targets):
            g.n = g.size[0]
            describe(&g, insertions, memory.ints[1], memory.floats[1])
            if deletions:
                out[k] = measure(<double*>NULL, &pair, memory, ordered, bound, patience, mapping)
            else:
                out[k] = measure(<int32_t*>NULL, &pair, memory, ordered, bound, patience, mapping)
            g.size += g.n
            g.code += g.n
    return result
