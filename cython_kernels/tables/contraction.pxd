# A binary tree of pairwise products over a graph's factors, made cheaper by simulated annealing.
#
# Each node keeps the variables that something outside its subtree still needs, and costs the joint
# states of its children's variables. A rotation changes one node's variables and two nodes' costs.
# It is accepted with probability min(1, (old / new)^β), for the sums of those two costs.
#
# Kalachev, Panteleev and Yung, "Multi-tensor contraction for XEB verification of quantum
# circuits", 2021.

from libc.math cimport log
from libc.stdint cimport int32_t, uint64_t, uint8_t

from common.draws cimport random_bits, uniform
from tables.factor_graph cimport Graph, indices

cdef enum:
    MOST_KEPT = 58

cdef struct Node:
    double cost
    int32_t children[2]  # -1 at a leaf
    int32_t n_kept
    int32_t kept[MOST_KEPT + 1]

cdef struct Contraction:
    Node* nodes
    Py_ssize_t n_nodes
    indices cardinalities
    uint8_t* marks  # one for each variable, zero between uses


cdef inline void mark(Contraction* tree, const Node* node, uint8_t value) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(node.n_kept):
        tree.marks[node.kept[j]] = value


cdef inline double unite(
    Contraction* tree, const Node* a, const Node* b, int32_t* out, int32_t* n_out
) noexcept nogil:
    """List the variables of two nodes; return the number of their joint states."""
    cdef int32_t j, n = a.n_kept
    cdef double size = 1
    for j in range(n):
        out[j] = a.kept[j]
        tree.marks[out[j]] = 1
    for j in range(b.n_kept):
        out[n] = b.kept[j]
        n += 1 - tree.marks[out[n]]
    for j in range(n):
        tree.marks[out[j]] = 0
        size *= tree.cardinalities[out[j]]
    n_out[0] = n
    return size


cdef inline void deposit(
    Contraction* tree, Py_ssize_t node, indices ranks, Py_ssize_t* buckets
) noexcept nogil:
    """Multiply a node into the bucket of its first variable to go."""
    cdef const Node* given = &tree.nodes[node]
    cdef Node* product = &tree.nodes[tree.n_nodes]
    cdef Py_ssize_t j, first = ranks[given.kept[0]]
    for j in range(given.n_kept):
        first = min(first, ranks[given.kept[j]])
    if buckets[first] >= 0:
        product.children[0], product.children[1] = buckets[first], node
        product.cost = unite(
            tree, &tree.nodes[buckets[first]], given, product.kept, &product.n_kept
        )
        node = tree.n_nodes
        tree.n_nodes += 1
    buckets[first] = node


cdef inline Py_ssize_t plant(
    Contraction* tree, const Graph* g, indices ranks, Py_ssize_t* buckets, Py_ssize_t* roots
) noexcept nogil:
    """Build the trees of an order whose cliques are within `MOST_KEPT`; count their `roots`."""
    cdef Py_ssize_t factor, rank, j, n_kept, n_roots = 0
    cdef Node* node
    for factor in range(g.n_factors):
        node = &tree.nodes[tree.n_nodes]
        node.n_kept = g.scope_offsets[factor + 1] - g.scope_offsets[factor]
        if node.n_kept > 1:
            node.children[0] = node.children[1] = -1
            for j in range(node.n_kept):
                node.kept[j] = g.scopes[g.scope_offsets[factor] + j]
            tree.n_nodes += 1
            deposit(tree, tree.n_nodes - 1, ranks, buckets)
    for rank in range(g.n_variables):
        if buckets[rank] < 0:
            continue
        node, n_kept = &tree.nodes[buckets[rank]], 0
        for j in range(node.n_kept):
            node.kept[n_kept] = node.kept[j]
            n_kept += ranks[node.kept[j]] != rank
        node.n_kept = n_kept
        if n_kept:
            deposit(tree, buckets[rank], ranks, buckets)
        else:
            roots[n_roots] = buckets[rank]
            n_roots += 1
    return n_roots


cdef inline void rotate(
    Contraction* tree, Node* top, double beta, uint64_t key, uint64_t turn
) noexcept nogil:
    """Propose to exchange a child of `top` with a grandchild on the other side."""
    cdef uint64_t bits = random_bits(key, 2 * turn)
    cdef Py_ssize_t side = bits & 1, branch = bits >> 1 & 1
    if tree.nodes[top.children[side]].children[0] < 0:
        side = 1 - side
    cdef Node* middle = &tree.nodes[top.children[side]]
    if middle.children[0] < 0:
        return
    cdef const Node* sinking = &tree.nodes[top.children[1 - side]]
    cdef const Node* rising = &tree.nodes[middle.children[branch]]
    cdef const Node* staying = &tree.nodes[middle.children[1 - branch]]
    cdef int32_t kept[2 * MOST_KEPT + 1]
    cdef int32_t j, n_joined, n_kept = 0
    cdef double middle_cost = unite(tree, staying, sinking, kept, &n_joined), top_cost = 1
    mark(tree, top, 1)
    mark(tree, rising, 2)
    for j in range(rising.n_kept):
        top_cost *= tree.cardinalities[rising.kept[j]]
    for j in range(n_joined):
        kept[n_kept] = kept[j]
        top_cost *= tree.cardinalities[kept[j]] if tree.marks[kept[j]] == 1 else 1
        n_kept += tree.marks[kept[j]] > 0
    mark(tree, top, 0)
    mark(tree, rising, 0)
    cdef double ratio = (middle_cost + top_cost) / (middle.cost + top.cost)
    if n_kept > MOST_KEPT or (ratio > 1 and beta * log(ratio) > -log(uniform(key, 2 * turn + 1))):
        return
    top.children[1 - side], middle.children[branch] = (
        middle.children[branch], top.children[1 - side]
    )
    top.cost, middle.cost, middle.n_kept = top_cost, middle_cost, n_kept
    for j in range(n_kept):
        middle.kept[j] = kept[j]


cdef inline void read_stages(
    const Contraction* tree, Py_ssize_t* queue, Py_ssize_t n_queued, Py_ssize_t* stages
) noexcept nogil:
    """Walk down from the roots in `queue`: the sooner a variable is met, the later its stage."""
    cdef Py_ssize_t j, side, visited = 0
    cdef const Node* node
    cdef const Node* child
    while visited < n_queued:
        node = &tree.nodes[queue[visited]]
        for side in range(2 if node.children[0] >= 0 else 0):
            child, queue[n_queued] = &tree.nodes[node.children[side]], node.children[side]
            n_queued += 1
            for j in range(child.n_kept):
                stages[child.kept[j]] = max(stages[child.kept[j]], tree.n_nodes - visited)
        visited += 1
