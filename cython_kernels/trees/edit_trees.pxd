# Two trees as the edit distance kernels see them.
#
# Nodes are numbered in preorder. Node 0 stands above the roots of a forest and is never edited.

from libc.math cimport INFINITY
from libc.stdint cimport int32_t

from common.interrupt cimport count_work

ctypedef fused cost_t:
    int32_t  # unit costs
    double

cdef enum:
    # A kind of path is named after the child that it follows. RIGHT and LEFT also name the
    # preorder in which that child comes last: the usual one, and its mirror image.
    RIGHT = 0
    LEFT = 1
    HEAVY = 2
    INTS_PER_NODE = 10
    FLOATS_PER_NODE = 4
    WORK_BETWEEN_CHECKS = 4000000

cdef struct Tree:
    Py_ssize_t n
    Py_ssize_t stride  # between this tree's nodes, in a table over pairs of nodes
    Py_ssize_t code_stride  # between its labels, in the table of substitution costs
    Py_ssize_t nesting  # the most left or right paths that lie on the way to one leaf
    Py_ssize_t trivial  # the size up to which a subtree's distances have a closed form
    const int32_t* size
    const int32_t* code
    int32_t* parent
    int32_t* child[3]  # next on each kind of path; 0 at a leaf
    int32_t* position[2]
    int32_t* node_at[2]
    int32_t* n_paths[2]  # on the way from the top to each node
    double* cost  # of leaving a node unmatched
    double* below  # of leaving all its descendants unmatched
    double* width[2]  # the summed sizes of the subtrees at the tops of the paths in a subtree
    double cheapest

cdef struct Column:  # a forest of the tree that is not being decomposed
    Py_ssize_t offset  # of its outermost root, in a table over pairs of nodes
    Py_ssize_t rest  # the column that is left without that root's subtree

cdef struct Pair:
    Tree* source
    Tree* target
    const double* substitution
    Py_ssize_t work  # since Ctrl-C was last looked for
    # Buffers. Those of costs have no type here, as a struct cannot be fused.
    void* rows
    Py_ssize_t n_row_cells
    void** stack
    void* forests
    Column* columns
    void* column_costs
    Column* path_columns
    int32_t* tasks


cdef inline int spend(Pair* pair, Py_ssize_t work) except -1 nogil:
    return count_work(&pair.work, work, WORK_BETWEEN_CHECKS)


cdef inline cost_t never(cost_t* table) noexcept nogil:
    """A cost that no edit reaches, and that can be added to."""
    if cost_t is double:
        return INFINITY
    else:
        return 1 << 29


cdef inline cost_t relabel(
    cost_t* table, Pair* pair, Tree* f, Py_ssize_t x, Tree* g, Py_ssize_t y
) noexcept nogil:
    """The cost of matching two nodes. `table` only gives the type."""
    if cost_t is double:
        return pair.substitution[f.code[x] * f.code_stride + g.code[y] * g.code_stride]
    else:
        return f.code[x] != g.code[y]


# Under unit costs the ordered tables hold each distance less the number of nodes on both sides.
# Leaving a node out is then free, which takes two additions from the inner loops.

cdef inline cost_t skip(cost_t* table, Tree* tree, Py_ssize_t node) noexcept nogil:
    """What an unmatched node adds in an ordered table."""
    if cost_t is double:
        return tree.cost[node]
    else:
        return 0


cdef inline cost_t pairing(
    cost_t* table, Pair* pair, Tree* f, Py_ssize_t x, Tree* g, Py_ssize_t y
) noexcept nogil:
    """What two matched nodes add in an ordered table."""
    return relabel(table, pair, f, x, g, y) - (0 if cost_t is double else 2)


cdef inline double whole(Tree* tree, Py_ssize_t node) noexcept nogil:
    """The cost of leaving a subtree unmatched."""
    return tree.cost[node] + tree.below[node]


cdef inline bint starts_path(Tree* tree, Py_ssize_t node, int kind) noexcept nogil:
    return node == 0 or tree.child[kind][tree.parent[node]] != node


cdef inline Py_ssize_t end_of(Tree* tree, Py_ssize_t node, int side) noexcept nogil:
    """The position after a subtree, which all the nodes of a path on that side share."""
    return tree.position[side][node] + tree.size[node]


cdef inline void describe(
    Tree* tree, const double* label_costs, int32_t* ints, double* floats
) noexcept nogil:
    """Fill in a tree from its `n`, `size` and `code`. Without `label_costs`, nodes cost 1."""
    cdef Py_ssize_t node, child, n = tree.n
    cdef int side
    tree.parent, tree.child[HEAVY] = ints, ints + n
    tree.cost, tree.below = floats, floats + n
    for side in range(2):
        tree.child[side] = ints + (2 + side) * n
        tree.position[side] = ints + (4 + side) * n
        tree.node_at[side] = ints + (6 + side) * n
        tree.n_paths[side] = ints + (8 + side) * n
        tree.width[side] = floats + (2 + side) * n
    tree.cheapest, tree.trivial = INFINITY, 1 if label_costs else 2
    for node in range(n - 1, -1, -1):
        tree.cost[node] = label_costs[tree.code[node]] if label_costs else 1
        if node:
            tree.cheapest = min(tree.cheapest, tree.cost[node])
        summarise_children(tree, node)
    tree.parent[0], tree.nesting = 0, 1
    for side in range(2):
        tree.position[side][0], tree.node_at[side][0], tree.n_paths[side][0] = 0, 0, 1
    for child in range(1, n):
        node = tree.parent[child]
        tree.position[RIGHT][child] = child
        tree.position[LEFT][child] = (
            tree.position[LEFT][node] + 1 + node + tree.size[node] - child - tree.size[child]
        )
        for side in range(2):
            tree.node_at[side][tree.position[side][child]] = child
            tree.n_paths[side][child] = tree.n_paths[side][node] + starts_path(tree, child, side)
            tree.nesting = max(tree.nesting, tree.n_paths[side][child])


cdef inline void summarise_children(Tree* tree, Py_ssize_t node) noexcept nogil:
    cdef Py_ssize_t child = node + 1, last = 0, heavy = 0, size = tree.size[node]
    cdef double below = 0
    cdef int side
    for side in range(2):
        tree.width[side][node] = size if size > tree.trivial else 0
    while child < node + size:
        tree.parent[child] = node
        below += whole(tree, child)
        for side in range(2):
            tree.width[side][node] += tree.width[side][child]
        if heavy == 0 or tree.size[child] > tree.size[heavy]:
            heavy = child
        last = child
        child += tree.size[child]
    tree.below[node] = below
    tree.child[RIGHT][node], tree.child[HEAVY][node] = last, heavy
    tree.child[LEFT][node] = node + 1 if last else 0
    for side in range(2):
        child = tree.child[side][node]
        if child and tree.size[child] > tree.trivial:  # it continues this path, and starts none
            tree.width[side][node] -= tree.size[child]
