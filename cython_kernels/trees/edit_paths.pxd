# The ordered distance along one path of a tree f, against a whole subtree of a tree g.
#
# matched[x, y] is the least cost of turning subtree x into subtree y with x matched to y. With
# x and y the outermost roots of two forests on one side,
#
#     d(F, G) = min(d(F - x, G) + cost(x), d(F, G - y) + cost(y),
#                   d(F - subtree x, G - subtree y) + matched[x, y]).
#
# A row holds d(F, G) for many G, and F grows by a node from row to row. The row without subtree x
# is the one before the leaf of x's path, so a stack with one row for each open path is enough.
#
# Zhang and Shasha, "Simple fast algorithms for the editing distance between trees and related
# problems", 1989.
# Demaine, Mozes, Rossman and Weimann, "An optimal decomposition algorithm for tree edit distance".

from libc.stdint cimport int32_t

from trees.edit_trees cimport (
    HEAVY, LEFT, RIGHT, Column, Pair, Tree, cost_t, end_of, never, pairing, skip, spend,
    starts_path,
)

cdef enum:
    MIN_COLUMNS = 1024  # few enough for the first cache
    MAX_LANES = 64
    TILE = 16
    UNROLL = 4  # a batch is padded to whole groups of this many columns, after column 0

cdef struct Batch:  # the forests of several subtrees of g, laid end to end as one row
    Py_ssize_t n_columns
    Py_ssize_t n_path_columns


cdef inline Py_ssize_t row_length(Py_ssize_t n_nodes) noexcept nogil:
    return max(n_nodes + 1 + UNROLL, <Py_ssize_t>MIN_COLUMNS)


cdef inline void close_path(void** stack, Py_ssize_t depth) noexcept nogil:
    stack[depth - 1], stack[depth] = stack[depth], stack[depth - 1]


cdef inline cost_t datum(cost_t* row, Py_ssize_t start) noexcept nogil:
    """What a row adds to all the values of the subtree whose columns begin at `start`.

    One loop runs over all the subtrees of a batch, so no step over a join may pay. In general
    that step costs too much. Under unit costs, where steps are free, each subtree lies lower.
    """
    if cost_t is double:
        return 0
    else:
        return -2 * start


cdef inline void add_to_batch(
    cost_t* empty, Pair* pair, Batch* batch, Tree* g, Py_ssize_t top, int side
) noexcept nogil:
    """Append a column for each suffix of the descendants of `top`, and its cost against nothing."""
    cdef cost_t* costs = <cost_t*>pair.column_costs
    cdef Py_ssize_t j, y, start = batch.n_columns, end = end_of(g, top, side)
    pair.columns[start] = Column(0, 0)  # column 0 is out of reach
    costs[start], empty[start] = never(empty), datum(empty, start)
    for j in range(start + 1, start + g.size[top]):
        y = g.node_at[side][end - (j - start)]
        pair.columns[j] = Column(y * g.stride, j - g.size[y])
        costs[j] = skip(empty, g, y)
        empty[j] = empty[j - 1] + costs[j]
    batch.n_columns += g.size[top]
    y = top
    while g.size[y] > 1:  # each node of the path, with the column of its descendants
        pair.path_columns[batch.n_path_columns] = Column(y, start + g.size[y] - 1)
        batch.n_path_columns += 1
        y = g.child[side][y]


cdef inline void pad_batch(cost_t* empty, Pair* pair, Batch* batch) noexcept nogil:
    while batch.n_columns % UNROLL != 1:
        pair.columns[batch.n_columns] = Column(0, 0)
        (<cost_t*>pair.column_costs)[batch.n_columns], empty[batch.n_columns] = 0, 0
        batch.n_columns += 1


cdef inline cost_t next_cell(
    cost_t left, cost_t above, cost_t match, cost_t row_cost, cost_t column_cost
) noexcept nogil:
    if cost_t is double:
        return min(left + column_cost, min(above + row_cost, match))
    else:
        return min(left, min(above, match))


cdef inline void next_row(
    cost_t* row, cost_t* previous, cost_t* rest, cost_t* matched, cost_t cost, Pair* pair,
    Py_ssize_t n_columns,
) noexcept nogil:
    cdef const Column* columns = pair.columns
    cdef cost_t* costs = <cost_t*>pair.column_costs
    cdef cost_t match, value = never(row)
    cdef Py_ssize_t group, k, j
    row[0] = value
    for group in range(n_columns // UNROLL):
        for k in range(UNROLL):
            j = 1 + group * UNROLL + k
            match = rest[columns[j].rest] + matched[columns[j].offset]
            value = next_cell(value, previous[j], match, cost, costs[j])
            row[j] = value


cdef inline int run_batch(
    cost_t* matched, Pair* pair, Batch* batch, Tree* f, Py_ssize_t top, Tree* g, int side
) except -1 nogil:
    """Fill in `matched` between the path from `top` and the paths of the batch."""
    cdef cost_t** stack = <cost_t**>pair.stack
    cdef Py_ssize_t i, j, x, y, below, depth = 0, end = end_of(f, top, side)
    cdef cost_t* previous
    cdef cost_t* of_x
    for i in range(end - 1, f.position[side][top] - 1, -1):
        x = f.node_at[side][i]
        previous, of_x = stack[depth], matched + x * f.stride
        if f.size[x] == 1:
            depth += 1
        elif depth == 1:
            for j in range(batch.n_path_columns):
                y, below = pair.path_columns[j].offset, pair.path_columns[j].rest
                of_x[y * g.stride] = (
                    previous[below] - datum(previous, below - g.size[y] + 1)
                    + pairing(matched, pair, f, x, g, y)
                )
        if x == top:
            break
        next_row(
            stack[depth], previous, stack[depth - 1], of_x, skip(of_x, f, x), pair, batch.n_columns
        )
        if starts_path(f, x, side):
            close_path(pair.stack, depth)
            depth -= 1
    return spend(pair, f.size[top] * batch.n_columns)


cdef inline bint is_top(Tree* tree, Py_ssize_t node, Py_ssize_t root, int side) noexcept nogil:
    """Whether the path of a non-trivial subtree starts here, within the subtree of `root`."""
    return tree.size[node] > tree.trivial and (node == root or starts_path(tree, node, side))


cdef inline int outer_paths(
    cost_t* matched, Pair* pair, Tree* f, Py_ssize_t v, Py_ssize_t n_nodes, Tree* g, Py_ssize_t w,
    int side,
) except -1 nogil:
    """Run the left or right paths that start in the first `n_nodes` of subtree v, against w."""
    cdef Py_ssize_t i, y, length = row_length(g.size[w])
    cdef Py_ssize_t j = end_of(g, w, side) - 1, first = f.position[side][v]
    cdef cost_t* empty = <cost_t*>pair.rows
    cdef Batch batch
    for i in range(min(f.nesting, f.size[v]) + 1):
        pair.stack[i] = empty + i * length
    empty[0] = never(empty)
    while j >= g.position[side][w]:
        batch = Batch(1, 0)
        while j >= g.position[side][w]:
            y = g.node_at[side][j]
            if is_top(g, y, w, side):
                if batch.n_columns + g.size[y] + UNROLL > length:
                    break
                add_to_batch(empty, pair, &batch, g, y, side)
            j -= 1
        pad_batch(empty, pair, &batch)
        for i in range(first + n_nodes - 1, first - 1, -1):
            if is_top(f, f.node_at[side][i], v, side):
                run_batch(matched, pair, &batch, f, f.node_at[side][i], g, side)
    return 0


# A heavy path grows F on both sides, so it meets every forest of subtree w: forests[a, b] stands
# for the nodes from position a on in one preorder and from b on in the other. Growth on one side
# leaves the other side's index alone, so a block of its values makes the lanes of a vector.

cdef struct Block:
    Tree* g
    Py_ssize_t w
    int side
    Py_ssize_t first_lane
    Py_ssize_t n_lanes


cdef inline Py_ssize_t lanes_holding(Block* block, Py_ssize_t y) noexcept nogil:
    """How many of the first lanes have y in their forests."""
    cdef int32_t* position = block.g.position[1 - block.side]
    return position[y] - position[block.w] - block.first_lane + 1


cdef inline void empty_layer(cost_t* layer, Block* block) noexcept nogil:
    """The cost of each forest of a block against nothing."""
    cdef Tree* g = block.g
    cdef Py_ssize_t a, y, lane, m = g.size[block.w], n_lanes = block.n_lanes
    cdef int n_holding
    cdef cost_t cost
    cdef cost_t* row = layer + m * n_lanes
    for lane in range(n_lanes):
        row[lane] = 0
    for a in range(m - 1, 0, -1):
        y = g.node_at[block.side][g.position[block.side][block.w] + a]
        n_holding, cost, row = lanes_holding(block, y), skip(layer, g, y), layer + a * n_lanes
        for lane in range(n_lanes):
            row[lane] = row[n_lanes + lane] + (cost if <int>lane < n_holding else 0)


cdef inline void next_layer(
    cost_t* layer, cost_t* previous, cost_t* rest, cost_t* matched, cost_t cost, Block* block
) noexcept nogil:
    cdef Tree* g = block.g
    cdef Py_ssize_t a, y, lane, m = g.size[block.w], n_lanes = block.n_lanes
    cdef int n_holding
    cdef cost_t cost_y, match, best
    cdef cost_t smaller[MAX_LANES]
    cdef cost_t* before
    cdef cost_t* without
    for lane in range(n_lanes):
        smaller[lane] = previous[m * n_lanes + lane] + cost
        layer[m * n_lanes + lane] = smaller[lane]
    for a in range(m - 1, 0, -1):
        y = g.node_at[block.side][g.position[block.side][block.w] + a]
        n_holding = lanes_holding(block, y)
        if n_holding > 0:
            cost_y, match = skip(matched, g, y), matched[y * g.stride]
            before, without = previous + a * n_lanes, rest + (a + g.size[y]) * n_lanes
            for lane in range(n_lanes):
                best = next_cell(smaller[lane], before[lane], without[lane] + match, cost, cost_y)
                smaller[lane] = best if <int>lane < n_holding else smaller[lane]
        for lane in range(n_lanes):
            layer[a * n_lanes + lane] = smaller[lane]


cdef inline void copy_block(cost_t* layer, cost_t* forests, Block* block, bint back) noexcept nogil:
    """Copy a block out of the table of forests, or `back` into it."""
    cdef Py_ssize_t a, lane, tile, n = block.g.size[block.w] + 1, n_lanes = block.n_lanes
    cdef cost_t* cells
    if block.side == RIGHT:
        for a in range(1, n):
            cells = forests + a * n + block.first_lane
            for lane in range(n_lanes):
                if back:
                    cells[lane] = layer[a * n_lanes + lane]
                else:
                    layer[a * n_lanes + lane] = cells[lane]
        return
    for tile in range((n + TILE - 2) // TILE):  # a transposition, a cache line at a time
        for lane in range(n_lanes):
            cells = forests + (block.first_lane + lane) * n
            for a in range(1 + tile * TILE, min(n, 1 + (tile + 1) * TILE)):
                if back:
                    cells[a] = layer[a * n_lanes + lane]
                else:
                    layer[a * n_lanes + lane] = cells[a]


cdef inline int grow_side(
    cost_t* matched, Pair* pair, Tree* f, Py_ssize_t node, bint with_node, Tree* g, Py_ssize_t w,
    int side,
) except -1 nogil:
    """Add to F a `node` of the path if asked, and then the siblings that precede it."""
    cdef cost_t** stack = <cost_t**>pair.stack
    cdef cost_t* previous
    cdef Py_ssize_t i, x, depth, n = g.size[w] + 1
    cdef Py_ssize_t start = f.position[side][node], stop = f.position[side][f.parent[node]]
    cdef Py_ssize_t n_layers = min(f.nesting, start - stop) + 2
    cdef Py_ssize_t n_lanes = min(<Py_ssize_t>MAX_LANES, pair.n_row_cells // (n_layers * n))
    cdef Block block = Block(g, w, side, 1, 0)
    for i in range(n_layers):
        pair.stack[i] = <cost_t*>pair.rows + i * n * n_lanes
    while block.first_lane < n:
        block.n_lanes = min(n_lanes, n - block.first_lane)
        if with_node and f.size[node] == 1:
            empty_layer(stack[1], &block)
        else:
            copy_block(stack[1], <cost_t*>pair.forests, &block, False)
        if with_node:
            empty_layer(stack[0], &block)
        depth = 1
        for i in range(start if with_node else start - 1, stop, -1):
            x = f.node_at[side][i]
            previous = stack[depth]
            depth += x != node and f.size[x] == 1
            next_layer(
                stack[depth], previous, stack[depth - 1], matched + x * f.stride,
                skip(matched, f, x), &block,
            )
            if x != node and starts_path(f, x, side):
                close_path(pair.stack, depth)
                depth -= 1
            spend(pair, n * block.n_lanes)
        copy_block(stack[1], <cost_t*>pair.forests, &block, True)
        block.first_lane += n_lanes
    return 0


cdef inline int heavy_path(
    cost_t* matched, Pair* pair, Tree* f, Py_ssize_t v, Tree* g, Py_ssize_t w
) except -1 nogil:
    """Fill in `matched` between the heavy path from v and all of subtree w."""
    cdef cost_t* forests = <cost_t*>pair.forests
    cdef Py_ssize_t y, a, b, x = v
    cdef int side
    while f.size[x] > 1:
        x = f.child[HEAVY][x]
    while x != v:
        side = LEFT if f.child[RIGHT][f.parent[x]] != x else RIGHT
        grow_side(matched, pair, f, x, True, g, w, side)
        if side == LEFT and f.child[LEFT][f.parent[x]] != x:
            grow_side(matched, pair, f, x, False, g, w, RIGHT)
        x = f.parent[x]
        for y in range(w, w + g.size[w]):
            a, b = y - w + 1, g.position[LEFT][y] - g.position[LEFT][w] + 1
            matched[x * f.stride + y * g.stride] = (
                forests[a * (g.size[w] + 1) + b] + pairing(matched, pair, f, x, g, y)
            )
    return 0
