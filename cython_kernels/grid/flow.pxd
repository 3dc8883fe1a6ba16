# The minimum cut of a grid, by augmenting paths between two search trees.
#
# One tree grows from the source and one from the sink, along arcs with capacity to spare. Where
# they touch, flow is pushed until an arc is full, and the pixels that this cuts off find parents.
#
# `capacities` is (rows, W, 4): the arcs to the right, down, left and up, so that `side ^ 2` is the
# way back. `supplies` is (rows, W): the arc from the source, or minus that to the sink. The first
# row and the last are zeros.
#
# Boykov and Kolmogorov, "An experimental comparison of min-cut/max-flow algorithms for energy
# minimization in vision", 2004.

from libc.math cimport fabs

from common.interrupt cimport count_work

cdef enum:  # parents, after the four sides
    TERMINAL = 4
    ORPHAN = 5

cdef enum:
    WORK_PER_INTERRUPT = 1 << 20

cdef struct Node:
    Py_ssize_t following[2]  # in the queue of active pixels and that of orphans; 0 if in neither
    Py_ssize_t depth, time  # the arcs to the terminal, and when they were counted, in paths
    int tree, parent  # 1 for the source's tree, -1 for the sink's, 0 for none

cdef struct Queue:
    Py_ssize_t first, last
    int link

cdef struct Search:
    Node* nodes
    double* capacities
    double* supplies
    Py_ssize_t steps[4]
    Py_ssize_t time, work
    Queue active, orphans


cdef inline void push(Node* nodes, Queue* queue, Py_ssize_t i) noexcept nogil:
    """Append a pixel, unless it is there. The last follows itself."""
    if nodes[i].following[queue.link]:
        return
    if queue.first:
        nodes[queue.last].following[queue.link] = i
    else:
        queue.first = i
    nodes[i].following[queue.link] = queue.last = i


cdef inline Py_ssize_t pop(Node* nodes, Queue* queue) noexcept nogil:
    cdef Py_ssize_t i = queue.first
    queue.first = 0 if i == queue.last else nodes[i].following[queue.link]
    nodes[i].following[queue.link] = 0
    return i


cdef inline double* arc(Search* s, Py_ssize_t i, int side, int tree) noexcept nogil:
    """The capacity that would make pixel i the parent of its neighbour in a tree."""
    return s.capacities + (4 * i + side if tree > 0 else 4 * (i + s.steps[side]) + (side ^ 2))


cdef inline void orphan(Search* s, Py_ssize_t i) noexcept nogil:
    s.nodes[i].parent = ORPHAN
    push(s.nodes, &s.orphans, i)


cdef inline double narrowest(Search* s, Py_ssize_t i, double flow) noexcept nogil:
    """Lower `flow` to what fits between pixel i and its terminal."""
    while s.nodes[i].parent != TERMINAL:
        flow = min(flow, arc(s, i, s.nodes[i].parent, -s.nodes[i].tree)[0])
        i, s.work = i + s.steps[s.nodes[i].parent], s.work + 1
    return min(flow, fabs(s.supplies[i]))


cdef inline bint fills(Search* s, Py_ssize_t i, int side, int tree, double flow) noexcept nogil:
    """Push flow along `arc`, and say whether it is full."""
    arc(s, i, side, tree)[0] -= flow
    arc(s, i, side, -tree)[0] += flow
    return arc(s, i, side, tree)[0] == 0


cdef inline void drain(Search* s, Py_ssize_t i, double flow) noexcept nogil:
    """Push flow between pixel i and its terminal."""
    cdef int side, tree = s.nodes[i].tree
    while s.nodes[i].parent != TERMINAL:
        side = s.nodes[i].parent
        if fills(s, i, side, -tree, flow):
            orphan(s, i)
        i += s.steps[side]
    s.supplies[i] -= tree * flow
    if s.supplies[i] == 0:
        orphan(s, i)


cdef inline Py_ssize_t depth_of(Search* s, Py_ssize_t start) noexcept nogil:
    """Count the arcs to the terminal, and note them on the way; 0 if an orphan is in between."""
    cdef Node* nodes = s.nodes
    cdef Py_ssize_t remaining, i = start, depth = 0
    while nodes[i].time != s.time and nodes[i].parent < TERMINAL:
        i, depth = i + s.steps[nodes[i].parent], depth + 1
    s.work += depth
    if nodes[i].parent == ORPHAN:
        return 0
    depth += 1 if nodes[i].parent == TERMINAL else nodes[i].depth
    remaining = depth
    while start != i:
        nodes[start].depth, nodes[start].time = remaining, s.time
        start, remaining = start + s.steps[nodes[start].parent], remaining - 1
    return depth


cdef inline void adopt(Search* s, Py_ssize_t i) noexcept nogil:
    """Give an orphan the parent nearest to the terminal, or free it and orphan its children."""
    cdef Node* node = s.nodes + i
    cdef Py_ssize_t j, depth, least = 0
    cdef int side, parent = ORPHAN
    for side in range(4):
        j = i + s.steps[side]
        if s.nodes[j].tree == node.tree and arc(s, i, side, -node.tree)[0] > 0:
            depth = depth_of(s, j)
            if depth and (depth < least or not least):
                least, parent = depth, side
    if least:
        node.parent, node.depth, node.time = parent, least + 1, s.time
        return
    for side in range(4):
        j = i + s.steps[side]
        if s.nodes[j].tree == node.tree:
            if arc(s, i, side, -node.tree)[0] > 0:
                push(s.nodes, &s.active, j)
            if s.nodes[j].parent == side ^ 2:
                orphan(s, j)
    node.tree = 0


cdef inline int grow(Search* s, Py_ssize_t i) except -1 nogil:
    """Take in the free neighbours of pixel i, and fill its arcs to the other tree."""
    cdef Node* node = s.nodes + i
    cdef Node* other
    cdef Py_ssize_t j
    cdef int side = 0
    cdef double flow
    while node.tree and side < 4:
        j, flow = i + s.steps[side], arc(s, i, side, node.tree)[0]
        other = s.nodes + j
        if flow == 0 or other.tree == node.tree:
            side += 1
        elif not other.tree:
            other.tree, other.parent, other.time = node.tree, side ^ 2, 0
            push(s.nodes, &s.active, j)
        else:
            flow = narrowest(s, j, narrowest(s, i, flow))
            fills(s, i, side, node.tree, flow)
            drain(s, i, flow)
            drain(s, j, flow)
            s.time += 1
            while s.orphans.first:
                adopt(s, pop(s.nodes, &s.orphans))
        count_work(&s.work, 1, WORK_PER_INTERRUPT)
    return 0


cdef inline void plant(Search* s, Py_ssize_t i, double supply) noexcept nogil:
    """Join pixel i to a terminal."""
    s.supplies[i] = supply
    if supply != 0:
        s.nodes[i].tree, s.nodes[i].parent, s.nodes[i].time = 1 if supply > 0 else -1, TERMINAL, 0
        push(s.nodes, &s.active, i)


cdef inline int saturate(Search* s) except -1 nogil:
    """Push all the flow that fits. The sink's tree is then its side of a minimum cut."""
    while s.active.first:
        grow(s, pop(s.nodes, &s.active))
    return 0
