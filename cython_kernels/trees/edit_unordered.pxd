# The constrained distance between unordered trees: disjoint subtrees map to disjoint subtrees.
#
# trees[x, y] is the distance between two subtrees, and forests[x, y] that between their children.
# Either one side fits wholly within a child of the other, or children are paired one to one.
#
#     trees[x, y]   = min(forests[x, y] + relabel(x, y),
#                         trees[x, c] + insert(y) - insert(c) for a child c of y, or vice versa)
#     forests[x, y] = min(the cheapest assignment between the children, at the costs trees[·, ·],
#                         the same nestings of forests)
#
# where insert(·) is the cost of a whole subtree. Both tables are over pairs of nodes in preorder.
#
# Zhang, "A constrained edit distance between unordered labeled trees", 1996.

from libc.math cimport INFINITY
from libc.stdint cimport int32_t

from trees.edit_trees cimport Pair, Tree, cost_t, relabel, spend, whole

cdef enum:
    ASSIGNMENT_CELLS = 6  # of eight bytes, for each node

cdef struct Assignment:  # of the children of a node of f to those, no fewer, of a node of g
    Tree* f
    Tree* g
    Py_ssize_t n_rows
    Py_ssize_t n_columns
    int32_t* rows
    int32_t* columns
    int32_t* owner  # each column's row, or -1
    int32_t* came_from
    int32_t* reached
    double* row_price
    double* column_price
    double* slack

cdef struct Nesting:
    double cost
    Py_ssize_t x
    Py_ssize_t y


cdef inline Assignment lay_out_assignment(double* cells, Py_ssize_t n) noexcept nogil:
    cdef int32_t* ints = <int32_t*>(cells + 3 * n)
    return Assignment(
        NULL, NULL, 0, 0, ints, ints + n, ints + 2 * n, ints + 3 * n, ints + 4 * n,
        cells, cells + n, cells + 2 * n,
    )


cdef inline Py_ssize_t list_children(Tree* tree, Py_ssize_t node, int32_t* out) noexcept nogil:
    cdef Py_ssize_t n = 0, child = node + 1
    while child < node + tree.size[node]:
        out[n] = child
        n += 1
        child += tree.size[child]
    return n


cdef inline int add_row(cost_t* trees, Pair* pair, Assignment* a, Py_ssize_t row) except -1 nogil:
    """Assign one more row, along a shortest augmenting path."""
    cdef Py_ssize_t j, nearest, spare = a.n_columns, column = a.n_columns
    cdef double step, reduced
    cdef cost_t* costs
    for j in range(spare):
        a.slack[j], a.reached[j], a.came_from[j] = INFINITY, False, spare
    a.owner[spare], a.row_price[row] = row, 0
    while a.owner[column] >= 0:
        a.reached[column], row, step, nearest = True, a.owner[column], INFINITY, -1
        costs = trees + a.rows[row] * a.f.stride
        for j in range(spare):
            if a.reached[j]:
                continue
            reduced = costs[a.columns[j] * a.g.stride]
            if a.n_rows < spare:  # otherwise every column is taken, and the saving is fixed
                reduced -= whole(a.g, a.columns[j])
            reduced -= a.row_price[row] + a.column_price[j]
            if reduced < a.slack[j]:
                a.slack[j], a.came_from[j] = reduced, column
            # Among ties a free column ends the search, and ties are the rule under unit costs.
            if nearest < 0 or a.slack[j] < step or (a.slack[j] == step and a.owner[j] < 0):
                step, nearest = a.slack[j], j
        a.row_price[a.owner[spare]] += step
        for j in range(spare):
            if a.reached[j]:
                a.row_price[a.owner[j]] += step
                a.column_price[j] -= step
            else:
                a.slack[j] -= step
        column = nearest
        spend(pair, 4 * spare)
    while column != spare:
        a.owner[column] = a.owner[a.came_from[column]]
        column = a.came_from[column]
    return 0


cdef inline double pair_children(
    cost_t* trees, Pair* pair, Assignment* a, Py_ssize_t x, Py_ssize_t y
) except -1 nogil:
    """Pair the children of x and y at least cost. Pairing is never dearer than leaving both out."""
    cdef Py_ssize_t i, j
    cdef double total = 0
    a.f, a.g = pair.source, pair.target
    a.n_rows, a.n_columns = list_children(a.f, x, a.rows), list_children(a.g, y, a.columns)
    if a.n_rows > a.n_columns:
        a.f, a.g, a.rows, a.columns = a.g, a.f, a.columns, a.rows
        a.n_rows, a.n_columns = a.n_columns, a.n_rows
    for j in range(a.n_columns):
        a.owner[j], a.column_price[j] = -1, 0
    for i in range(a.n_rows):
        add_row(trees, pair, a, i)
    for j in range(a.n_columns):
        if a.owner[j] < 0:
            total += whole(a.g, a.columns[j])
        else:
            total += trees[a.rows[a.owner[j]] * a.f.stride + a.columns[j] * a.g.stride]
    return total


cdef inline Nesting best_host(
    cost_t* costs, Tree* tree, Py_ssize_t node, bint with_roots
) noexcept nogil:
    """The child, as `x`, that takes the other side most cheaply, with its siblings unmatched."""
    cdef Nesting best = Nesting(INFINITY, 0, 0)
    cdef Py_ssize_t child = node + 1
    cdef double cost, earlier = 0  # sums, as a difference would lose small costs beside large ones
    while child < node + tree.size[node]:
        best.cost += whole(tree, child)
        cost = earlier + tree.cost[node if with_roots else child] + costs[child * tree.stride]
        if cost < best.cost:
            best.cost, best.x = cost, child
        earlier += whole(tree, child)
        child += tree.size[child]
    return best


cdef inline Nesting best_nesting(
    cost_t* table, Pair* pair, Py_ssize_t x, Py_ssize_t y, bint with_roots
) noexcept nogil:
    """The cheapest way to fit one side within a single child of the other."""
    cdef Nesting in_source = best_host(table + y, pair.source, x, with_roots)
    cdef Nesting in_target = best_host(table + x * pair.target.n, pair.target, y, with_roots)
    if in_source.cost <= in_target.cost:
        return Nesting(in_source.cost, in_source.x, y)
    return Nesting(in_target.cost, x, in_target.x)


cdef inline double fill_unordered(cost_t* trees, Pair* pair, Assignment* a) except -1 nogil:
    cdef Tree* f = pair.source
    cdef Tree* g = pair.target
    cdef cost_t* forests = <cost_t*>pair.forests
    cdef Py_ssize_t x, y
    cdef double cost
    for x in range(f.n - 1, -1, -1):
        for y in range(g.n - 1, -1, -1):
            if f.size[x] == 1 or g.size[y] == 1:
                cost = f.below[x] + g.below[y]
            else:
                cost = pair_children(trees, pair, a, x, y)
                cost = min(cost, best_nesting(forests, pair, x, y, False).cost)
            forests[x * g.n + y] = <cost_t>cost
            cost += min(<double>relabel(trees, pair, f, x, g, y), f.cost[x] + g.cost[y])
            trees[x * g.n + y] = <cost_t>min(cost, best_nesting(trees, pair, x, y, True).cost)
        spend(pair, 8 * g.n)
    return forests[0]


cdef inline int trace_unordered(
    cost_t* trees, Pair* pair, Assignment* a, int32_t* partners
) except -1 nogil:
    """Recover the mapping behind the tables."""
    cdef Tree* f = pair.source
    cdef Tree* g = pair.target
    cdef cost_t* forests = <cost_t*>pair.forests
    cdef int32_t* task = pair.tasks  # a source node, a target node, and whether they take part
    cdef Py_ssize_t j, x, y
    cdef bint with_roots, swapped
    cdef Nesting nesting
    task[0], task[1], task[2] = 0, 0, False
    while task >= pair.tasks:
        x, y, with_roots = task[0], task[1], task[2]
        nesting = best_nesting(trees if with_roots else forests, pair, x, y, with_roots)
        if nesting.cost <= (trees if with_roots else forests)[x * g.n + y]:
            task[0], task[1] = nesting.x, nesting.y
        elif with_roots:
            if relabel(trees, pair, f, x, g, y) <= f.cost[x] + g.cost[y]:
                partners[x] = y
            task[2] = False
        else:
            task -= 3
            pair_children(trees, pair, a, x, y)
            swapped = a.f != f
            for j in range(a.n_columns):
                if a.owner[j] >= 0:
                    task += 3
                    task[swapped], task[1 - swapped] = a.rows[a.owner[j]], a.columns[j]
                    task[2] = True
    return 0
