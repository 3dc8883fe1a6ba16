# The cheapest way to decompose each pair of subtrees: which of the two, and along which path.
#
# A path costs its own sweep, plus the best decompositions of the subtrees that hang from it.
# Always taking the larger subtree's heavy path is cubic, so the cheapest choice is too.
#
#     work(v, w) = min over paths γ in v of sweep(γ, w) + Σ work(x, w) over the x that hang from γ,
#
# and likewise for paths in w. Each choice is one byte, in a table over pairs of nodes.
#
# Pawlik and Augsten, "RTED: a robust algorithm for the tree edit distance", 2011.

from libc.stdint cimport int32_t, uint8_t

from trees.edit_paths cimport heavy_path, outer_paths
from trees.edit_trees cimport HEAVY, Pair, Tree, cost_t, spend, starts_path

cdef enum:
    IN_TARGET = 3  # added to the kind of a path that lies in the target
    STRATEGY_ROWS = 3 * 34 + 1  # three for each light edge above a node, and the working rows


cdef inline double path_work(Tree* f, Py_ssize_t v, Tree* g, Py_ssize_t w, int kind) noexcept nogil:
    """The time of one sweep, in cells of a left or right path."""
    cdef double n = f.size[v], m = g.size[w]
    if kind != HEAVY:
        return (n + 2) * (g.width[kind][w] + 8)
    # Its table is square in m, which fits only if that is the smaller subtree.
    return 0.4 * n * m * (m + 48) if m <= n else 1e300


cdef inline void order_heavy_last(Tree* tree, int32_t* order, int32_t* position) noexcept nogil:
    """List the nodes in a preorder that visits each heavy child after its siblings."""
    cdef Py_ssize_t node, child, free
    position[0] = 0
    for node in range(tree.n):
        order[position[node]] = node
        child, free = node + 1, position[node] + 1
        while child < node + tree.size[node]:
            if child == tree.child[HEAVY][node]:
                position[child] = position[node] + tree.size[node] - tree.size[child]
            else:
                position[child] = free
                free += tree.size[child]
            child += tree.size[child]


cdef inline void choose_row(
    uint8_t* choices, double* best, double* hanging, double* hanging_target, Pair* pair,
    Py_ssize_t v,
) noexcept nogil:
    """Choose for subtree v against each subtree of the target."""
    cdef Tree* f = pair.source
    cdef Tree* g = pair.target
    cdef Py_ssize_t w
    cdef int kind
    cdef double work, least
    for w in range(3 * g.n):
        hanging_target[w] = 0
    for w in range(g.n - 1, -1, -1):
        best[w] = 0
        if g.size[w] == 1:
            continue
        least = 1e300
        for kind in range(3):
            work = path_work(f, v, g, w, kind) + hanging[3 * w + kind]
            if work < least:
                least, choices[w] = work, kind
            work = path_work(g, w, f, v, kind) + hanging_target[3 * w + kind]
            if work < least:
                least, choices[w] = work, kind + IN_TARGET
        best[w] = least
        for kind in range(3):
            hanging_target[3 * g.parent[w] + kind] += (
                least if starts_path(g, w, kind) else hanging_target[3 * w + kind]
            )


cdef inline double choose_paths(uint8_t* choices, double* rows, Pair* pair) except -1 nogil:
    """Choose for every pair of subtrees; return the work of the whole.

    Heavy children are finished first, so only logarithmically many sums are open at a time.
    """
    cdef Tree* f = pair.source
    cdef Py_ssize_t i, v, w, m = pair.target.n
    cdef double* best = rows
    cdef double* hanging = rows + m
    cdef double* into
    cdef double work
    cdef int kind
    cdef bint light, starts
    order_heavy_last(f, pair.tasks, pair.tasks + f.n)
    for i in range(f.n - 1, -1, -1):
        v = pair.tasks[i]
        light = starts_path(f, v, HEAVY)
        if f.size[v] == 1:
            if not light:
                hanging += 3 * m
                for w in range(3 * m):
                    hanging[w] = 0
            continue
        choose_row(choices + v * m, best, hanging, rows + m, pair, v)
        into = hanging - 3 * m if light else hanging
        for kind in range(3):
            starts = starts_path(f, v, kind)
            for w in range(m):
                work = best[w] if starts else hanging[3 * w + kind]
                into[3 * w + kind] = into[3 * w + kind] + work if light else work
        hanging = into
        spend(pair, 8 * m)
    return best[0]


cdef inline int follow_choices(cost_t* matched, const uint8_t* choices, Pair* pair) except -1 nogil:
    """Sweep each chosen path after the subtrees that hang from it."""
    cdef int32_t* task = pair.tasks  # a source node, a target node, and whether the path is ready
    cdef int32_t roots[2]
    cdef Tree* f
    cdef Tree* g
    cdef Py_ssize_t node, child
    cdef int kind, own
    task[0], task[1], task[2] = 0, 0, False
    while task >= pair.tasks:
        roots[0], roots[1] = task[0], task[1]
        kind = choices[roots[0] * pair.target.n + roots[1]]
        own, kind = kind // IN_TARGET, kind % IN_TARGET
        f = pair.target if own else pair.source
        g = pair.source if own else pair.target
        if task[2]:
            task -= 3
            if kind == HEAVY:
                heavy_path(matched, pair, f, roots[own], g, roots[1 - own])
            else:
                outer_paths(matched, pair, f, roots[own], 1, g, roots[1 - own], kind)
            continue
        task[2], node = True, roots[own]
        while f.size[node] > 1:
            child = node + 1
            while child < node + f.size[node]:
                if f.size[child] > f.trivial and starts_path(f, child, kind):
                    task += 3
                    task[own], task[1 - own], task[2] = child, roots[1 - own], False
                child += f.size[child]
            node = f.child[kind][node]
    return 0
