"""Greedy elimination orders, by weighted min-fill.

Eliminating a variable joins all its neighbours. With w the cardinalities, next is the v with least

    fill(v) = Σ w_a w_b, over the pairs of its neighbours that are not yet joined.

Adding the edge (a, b) changes the scores only of a, b and their common neighbours, so they are kept
up to date, in a binary heap. Edges are held both in lists of neighbours and in a hash set, so that
no step costs more because a neighbour is a hub.

Koller and Friedman, "Probabilistic graphical models", 2009, section 9.4.3.
"""

import numpy as np

cimport cython
from libc.math cimport log2
from libc.stdint cimport uint64_t, uint8_t
from libc.stdlib cimport calloc, free, realloc

from common.buffers cimport checked, integers
from common.draws cimport uniform
from common.interrupt cimport check_interrupt
from tables.contraction cimport Contraction, Node, plant, read_stages, rotate
from tables.factor_graph cimport Graph, indices, view

cdef enum:
    STEPS_PER_INTERRUPT = 1 << 20
    HOPELESS_WIDTH = 60

cdef struct Vertex:
    Py_ssize_t* neighbours  # may still list eliminated vertices
    Py_ssize_t n_listed
    Py_ssize_t capacity
    Py_ssize_t stage
    Py_ssize_t slot  # in the heap, or -1 if it is not there
    Py_ssize_t rank  # in the order, or -1 while it remains
    double weight
    double around  # the weight of its neighbours
    double fill  # the sum, over pairs of neighbours that are not joined, of their weights' product
    double bias
    double load  # of the messages that it receives

cdef struct Entry:
    Py_ssize_t stage
    double fill
    double around
    Py_ssize_t vertex


cdef inline bint precedes(const Entry* a, const Entry* b) noexcept nogil:
    if a.stage != b.stage:
        return a.stage < b.stage
    return a.fill < b.fill if a.fill != b.fill else a.around < b.around


@cython.final
cdef class Eliminator:
    """One greedy elimination of a factor graph's variables.

    `stages`, unless None, makes each variable wait for those of lower stages; one of negative stage
    is left out. An edge to be filled in counts as the product of its ends' cardinalities if
    `weighted`, and else as 1. Each variable's score is inflated by a random fraction up to `noise`.

    Attributes
    ----------
    work
        The entries of all the cliques so far.
    n_entries
        The doubles that message passing needs: the separators, and scratch space for one clique.
    n_steps
        A measure of the time that this elimination took.
    """

    cdef readonly double work, n_entries
    cdef readonly Py_ssize_t n_steps
    cdef double tie_break  # times a variable's number, this is added to its `around`
    cdef object graph
    cdef Graph g
    cdef Vertex* vertices
    cdef Entry* heap
    cdef Py_ssize_t* order
    cdef uint64_t* edges  # a hash set, in which 0 is an empty slot
    cdef Py_ssize_t n_queued, n_edges, n_bits, next_check, n_ordered

    def __cinit__(self, graph, stages, bint weighted, double noise, uint64_t key):
        self.graph, self.g = graph, view(graph)
        cdef indices stage_of = integers(stages)
        cdef Py_ssize_t v, n = self.g.n_variables
        self.n_bits = 8
        self.vertices = <Vertex*>checked(calloc(n + 1, sizeof(Vertex)))
        self.heap = <Entry*>checked(calloc(n + 1, sizeof(Entry)))
        self.order = <Py_ssize_t*>checked(calloc(n + 1, sizeof(Py_ssize_t)))
        self.edges = <uint64_t*>checked(calloc(1 << self.n_bits, sizeof(uint64_t)))
        for v in range(n):
            self.vertices[v].stage = stage_of[v] if stage_of else 0
            self.vertices[v].slot = self.vertices[v].rank = -1
            self.vertices[v].weight = self.g.cardinalities[v] if weighted else 1
            self.vertices[v].bias = 1 + noise * uniform(key, v)

    def __dealloc__(self):
        cdef Py_ssize_t v
        if self.vertices:
            for v in range(self.g.n_variables):
                free(self.vertices[v].neighbours)
        free(self.vertices)
        free(self.heap)
        free(self.order)
        free(self.edges)

    def run(self, double most_work):
        """Eliminate every variable; give up, and return False, once `work` passes `most_work`.

        That must be under 2**60.
        """
        cdef Py_ssize_t v, rank = 0
        with nogil:
            self.join_scopes()
            self.enqueue()
            while self.n_queued and self.work <= most_work:
                v = self.take(self.heap[0].vertex)
                self.order[rank] = v
                self.count(v)
                if self.work <= most_work:
                    self.eliminate(v, rank)
                    rank += 1
            if self.work <= most_work:
                self.finish(rank)
        return self.work <= most_work

    def run_within(self, double largest, const double[::1] priorities):
        """Eliminate every variable, but cut out enough that no clique passes `largest` entries.

        The one to cut from a clique has the highest product of its priority and its neighbours'
        weight. Returns each variable's rank, -1 if it is cut; or None if the graph is too dense.
        """
        cdef Py_ssize_t v, rank = 0
        result = np.full(self.g.n_variables, -1, dtype=np.intp)
        cdef Py_ssize_t* ranks = integers(result)
        with nogil:
            self.join_scopes()
            self.enqueue()
            while self.n_queued and self.work < 1ULL << HOPELESS_WIDTH:
                v = self.heap[0].vertex
                self.drop_eliminated(v)
                if self.separator_size(v) > max(1, largest / self.g.cardinalities[v]):
                    self.cut(self.take(self.busiest(v, &priorities[0])))
                else:
                    self.count(self.take(v))
                    self.eliminate(v, rank)
                    ranks[v] = rank
                    rank += 1
        return None if self.n_queued else result

    def run_blocks(self, const double[::1] allowances):
        """Eliminate each stage as a graph of its own; return the entries of each one's cliques.

        A stage is given up, with a lower bound for its result, once it passes its allowance.
        """
        result = np.zeros(allowances.shape[0])
        cdef double[::1] costs = result
        cdef Py_ssize_t v, stage, rank = 0
        self.tie_break = 1.0 / (self.g.n_variables + 1)  # going by number sweeps across a lattice
        self.join_within_stages(allowances, costs)
        with nogil:
            self.enqueue()
            while self.n_queued:
                v = self.take(self.heap[0].vertex)
                stage, self.work = self.vertices[v].stage, 0
                if costs[stage] <= allowances[stage]:
                    self.count(v)
                    costs[stage] += min(self.work, <double>(1ULL << HOPELESS_WIDTH))
                if costs[stage] <= allowances[stage]:
                    self.order[rank] = v
                    self.eliminate(v, rank)
                    rank += 1
            self.finish(rank)
        return result

    def cliques(self):
        """Return the cliques of a whole run, each in the order of elimination, and the offsets."""
        cdef Py_ssize_t c, j, n = self.n_ordered
        cdef const Vertex* vertex
        offsets = np.empty(n + 1, dtype=np.intp)
        cdef Py_ssize_t* starts = integers(offsets)
        starts[0] = 0
        for c in range(n):
            starts[c + 1] = starts[c] + 1 + self.vertices[self.order[c]].n_listed
        members = np.empty(starts[n], dtype=np.intp)
        cdef Py_ssize_t* out = integers(members)
        for c in range(n):
            vertex, out[starts[c]] = &self.vertices[self.order[c]], self.order[c]
            for j in range(vertex.n_listed):
                out[starts[c] + 1 + j] = vertex.neighbours[j]
        return members, offsets

    cdef void enqueue(self) noexcept nogil:
        cdef Py_ssize_t v
        for v in range(self.g.n_variables):
            if self.vertices[v].stage >= 0:
                self.vertices[v].slot = self.n_queued
                self.n_queued += 1
                self.requeue(v)

    cdef Py_ssize_t busiest(self, Py_ssize_t v, const double* priorities) noexcept nogil:
        """The member of the clique of `v` that is best cut."""
        cdef Py_ssize_t j, u, best = v
        for j in range(self.vertices[v].n_listed):
            u = self.vertices[v].neighbours[j]
            if (
                priorities[u] * self.vertices[u].around
                > priorities[best] * self.vertices[best].around
            ):
                best = u
        return best

    cdef void cut(self, Py_ssize_t v) noexcept nogil:
        """Take `v` out of the graph and the scores, as observing it would: no edge is added."""
        cdef Vertex* vertex = &self.vertices[v]
        cdef Py_ssize_t i, j, u
        cdef double shared
        self.drop_eliminated(v)
        vertex.rank = self.g.n_variables
        for i in range(vertex.n_listed):
            u, shared = vertex.neighbours[i], 0
            self.drop_eliminated(u)
            for j in range(self.vertices[u].n_listed):
                if self.find(edge_code(v, self.vertices[u].neighbours[j]))[0]:
                    shared += self.vertices[self.vertices[u].neighbours[j]].weight
            self.vertices[u].around -= vertex.weight
            self.vertices[u].fill -= vertex.weight * (self.vertices[u].around - shared)
            self.requeue(u)
            self.n_steps += self.vertices[u].n_listed

    cdef int join_scopes(self) except -1 nogil:
        """Add the factors' edges, unless their number alone shows that a separator is vast."""
        cdef const Graph* g = &self.g
        cdef Py_ssize_t factor, i, j, a, b, n_real = 0
        for factor in range(g.n_factors):
            for i in range(g.scope_offsets[factor], g.scope_offsets[factor + 1]):
                for j in range(g.scope_offsets[factor], i):
                    a, b = g.scopes[i], g.scopes[j]
                    if self.vertices[a].stage >= 0 and self.vertices[b].stage >= 0:
                        if self.join(a, b) and min(g.cardinalities[a], g.cardinalities[b]) > 1:
                            n_real += 1
            # A graph of treewidth w has under w edges for each vertex.
            if n_real > HOPELESS_WIDTH * g.n_variables:
                self.work = self.n_entries = 1ULL << HOPELESS_WIDTH
                break
        return 0

    cdef join_within_stages(self, const double[::1] allowances, double[::1] costs):
        """Add the edges inside each stage, until their number alone shows that it costs too much.

        Each edge is in the separator of one of its ends. So by convexity the cliques of n variables
        with e edges hold at least n 2^(1 + e / n) entries, counting no variable of a single state.
        """
        cdef const Graph* g = &self.g
        cdef double[::1] sizes = np.zeros(costs.shape[0]), spare = np.zeros(costs.shape[0])
        cdef Py_ssize_t factor, i, j, a, b, stage
        with nogil:
            for a in range(g.n_variables):
                if self.vertices[a].stage >= 0:
                    sizes[self.vertices[a].stage] += g.cardinalities[a] > 1
            for stage in range(costs.shape[0]):
                if sizes[stage]:  # the edges that would make the bound twice the allowance
                    spare[stage] = sizes[stage] * log2(allowances[stage] / sizes[stage])
            for factor in range(g.n_factors):
                for i in range(g.scope_offsets[factor], g.scope_offsets[factor + 1]):
                    for j in range(g.scope_offsets[factor], i):
                        a, b = g.scopes[i], g.scopes[j]
                        stage = self.vertices[a].stage
                        if stage == self.vertices[b].stage >= 0 and spare[stage] >= 0:
                            if self.join(a, b) and min(g.cardinalities[a], g.cardinalities[b]) > 1:
                                spare[stage] -= 1
            for a in range(g.n_variables):
                stage = self.vertices[a].stage
                if stage >= 0 and spare[stage] < 0:
                    costs[stage], self.vertices[a].stage = max(2 * allowances[stage], 1), -1

    cdef void count(self, Py_ssize_t v) noexcept nogil:
        """Add the clique of `v` to the totals."""
        self.drop_eliminated(v)
        cdef double size = self.separator_size(v)
        self.n_entries += size
        self.work += size * self.g.cardinalities[v]

    cdef double separator_size(self, Py_ssize_t v) noexcept nogil:
        cdef double size = 1
        cdef Py_ssize_t j
        for j in range(self.vertices[v].n_listed):
            size *= self.g.cardinalities[self.vertices[v].neighbours[j]]
        return size

    cdef int eliminate(self, Py_ssize_t v, Py_ssize_t rank) except -1 nogil:
        """Join the neighbours of `v`, and take it out of their scores."""
        cdef Vertex* vertex = &self.vertices[v]
        cdef Vertex* other
        cdef Py_ssize_t i, j
        for i in range(vertex.n_listed):
            if vertex.fill == 0:
                break
            for j in range(i):
                self.join(vertex.neighbours[i], vertex.neighbours[j])
        vertex.rank = rank
        for i in range(vertex.n_listed):
            other = &self.vertices[vertex.neighbours[i]]
            other.around -= vertex.weight
            other.fill -= vertex.weight * (other.around - (vertex.around - other.weight))
            self.requeue(vertex.neighbours[i])
        return 0

    cdef void finish(self, Py_ssize_t n_eliminated) noexcept nogil:
        """Sort each separator by rank, and count the scratch space."""
        cdef Py_ssize_t c, i, j, v, moved
        cdef Py_ssize_t* items
        cdef double scratch = 0
        self.n_ordered = n_eliminated
        for c in range(n_eliminated):
            v = self.order[c]
            items = self.vertices[v].neighbours
            for i in range(1, self.vertices[v].n_listed):
                j, moved = i, items[i]
                while j and self.vertices[items[j - 1]].rank > self.vertices[moved].rank:
                    items[j] = items[j - 1]
                    j -= 1
                items[j] = moved
            if self.vertices[v].n_listed:
                self.vertices[items[0]].load += self.separator_size(v)
            scratch = max(scratch, self.vertices[v].load, <double>self.g.cardinalities[v])
        self.n_entries += scratch

    cdef int join(self, Py_ssize_t a, Py_ssize_t b) except -1 nogil:
        """Add an edge and update the scores that it changes; return whether it is new."""
        cdef uint64_t* slot = self.find(edge_code(a, b))
        self.n_steps += 1
        if slot[0]:
            return 0
        slot[0] = edge_code(a, b)
        if self.vertices[a].n_listed > self.vertices[b].n_listed:
            a, b = b, a
        cdef Vertex* few = &self.vertices[a]
        cdef Vertex* many = &self.vertices[b]
        cdef double shared = 0
        cdef Py_ssize_t j, c
        self.drop_eliminated(a)
        for j in range(few.n_listed):
            c = few.neighbours[j]
            if self.find(edge_code(b, c))[0]:
                shared += self.vertices[c].weight
                self.vertices[c].fill -= few.weight * many.weight
                self.requeue(c)
        attach(few, b, many.weight, shared)
        attach(many, a, few.weight, shared)
        self.n_edges += 1
        self.n_steps += few.n_listed + 4
        if self.n_edges >> (self.n_bits - 2):
            self.grow_edges()
        if self.n_steps > self.next_check + STEPS_PER_INTERRUPT:
            self.next_check = self.n_steps
            check_interrupt()
        return 1

    cdef void drop_eliminated(self, Py_ssize_t v) noexcept nogil:
        cdef Vertex* vertex = &self.vertices[v]
        cdef Py_ssize_t j, n_kept = 0
        for j in range(vertex.n_listed):
            vertex.neighbours[n_kept] = vertex.neighbours[j]
            n_kept += self.vertices[vertex.neighbours[j]].rank < 0
        vertex.n_listed = n_kept

    cdef inline uint64_t* find(self, uint64_t code) noexcept nogil:
        """The slot that holds an edge, or else the empty one where it belongs."""
        cdef uint64_t slot = (code * 0x9E3779B97F4A7C15ULL) >> (64 - self.n_bits)
        while self.edges[slot] and self.edges[slot] != code:
            slot = (slot + 1) & ((1ULL << self.n_bits) - 1)
        return &self.edges[slot]

    cdef int grow_edges(self) except -1 nogil:
        cdef uint64_t* old = self.edges
        cdef Py_ssize_t j, n_slots = 1LL << self.n_bits
        self.edges = <uint64_t*>checked(calloc(2 * n_slots, sizeof(uint64_t)))
        self.n_bits += 1
        for j in range(n_slots):
            if old[j]:
                self.find(old[j])[0] = old[j]
        free(old)
        return 0

    cdef Py_ssize_t take(self, Py_ssize_t v) noexcept nogil:
        """Remove `v` from the heap, and return it."""
        self.n_queued -= 1
        if self.vertices[v].slot < self.n_queued:
            self.settle(self.heap[self.n_queued], self.vertices[v].slot)
        self.vertices[v].slot = -1
        self.n_steps += 16
        return v

    cdef inline void requeue(self, Py_ssize_t v) noexcept nogil:
        cdef const Vertex* vertex = &self.vertices[v]
        cdef double around = vertex.around * vertex.bias + v * self.tie_break
        if vertex.slot >= 0:
            self.settle(Entry(vertex.stage, vertex.fill * vertex.bias, around, v), vertex.slot)

    cdef void settle(self, Entry entry, Py_ssize_t slot) noexcept nogil:
        """Put `entry` in the heap, sifting up or down from the hole at `slot`."""
        cdef Py_ssize_t child
        while slot and precedes(&entry, &self.heap[(slot - 1) // 2]):
            self.place(self.heap[(slot - 1) // 2], slot)
            slot = (slot - 1) // 2
        while 2 * slot + 1 < self.n_queued:
            child = 2 * slot + 1
            if child + 1 < self.n_queued and precedes(&self.heap[child + 1], &self.heap[child]):
                child += 1
            if not precedes(&self.heap[child], &entry):
                break
            self.place(self.heap[child], slot)
            slot = child
        self.place(entry, slot)

    cdef inline void place(self, Entry entry, Py_ssize_t slot) noexcept nogil:
        self.heap[slot] = entry
        self.vertices[entry.vertex].slot = slot


cdef inline uint64_t edge_code(uint64_t a, uint64_t b) noexcept nogil:
    return min(a, b) << 32 | max(a, b)


cdef inline int attach(
    Vertex* vertex, Py_ssize_t neighbour, double weight, double shared
) except -1 nogil:
    """List a new neighbour, which is joined to others of total weight `shared`."""
    if vertex.n_listed == vertex.capacity:
        vertex.capacity = 2 * vertex.capacity + 6
        vertex.neighbours = <Py_ssize_t*>checked(
            realloc(vertex.neighbours, vertex.capacity * sizeof(Py_ssize_t))
        )
    vertex.neighbours[vertex.n_listed] = neighbour
    vertex.n_listed += 1
    vertex.fill += weight * (vertex.around - shared)
    vertex.around += weight
    return 0


def cut_segments(
    const Py_ssize_t[::1] parents, const double[::1] sizes, double room, double largest
):
    """Cut a tree, in which children come first, into segments; return the top of each node's.

    A node ends a segment if it has no parent (-1), or if the `sizes` below it in that segment, and
    those of all earlier tops, fill the `room`. It must be no larger than they are, or `largest`.
    """
    cdef Py_ssize_t c, n = parents.shape[0]
    cdef double[::1] below = np.zeros(n)
    result = np.full(n, -1, dtype=np.intp)
    cdef Py_ssize_t[::1] tops = result
    cdef double held = 0
    for c in range(n):
        if parents[c] < 0 or held + below[c] >= room and sizes[c] <= min(largest, below[c]):
            tops[c], held = c, held + sizes[c]
        else:
            below[parents[c]] += below[c] + sizes[c]
    for c in range(n - 1, -1, -1):
        if tops[c] < 0:
            tops[c] = tops[parents[c]]
    return result


def anneal_order(graph, const Py_ssize_t[::1] ranks, const double[::1] betas, uint64_t key):
    """Improve an order, by a sweep of rotations at each of `betas`; return stages to eliminate by.

    No clique of the order that `ranks` gives may have more than 58 variables.
    """
    cdef Graph g = view(graph)
    cdef uint8_t[::1] memory = np.zeros((2 * g.n_factors + 1) * sizeof(Node), dtype=np.uint8)
    cdef uint8_t[::1] marks = np.zeros(g.n_variables, dtype=np.uint8)
    cdef Py_ssize_t[::1] buckets = np.full(g.n_variables, -1, dtype=np.intp)
    cdef Py_ssize_t[::1] queue = np.empty(2 * g.n_factors + 1, dtype=np.intp)
    cdef Py_ssize_t[::1] stages = np.zeros(g.n_variables, dtype=np.intp)
    cdef Contraction tree = Contraction(<Node*>&memory[0], 0, g.cardinalities, &marks[0])
    cdef Py_ssize_t sweep, node, n_roots, turn = 0
    with nogil:
        n_roots = plant(&tree, &g, &ranks[0], &buckets[0], &queue[0])
        for sweep in range(betas.shape[0]):
            for node in range(tree.n_nodes):
                if tree.nodes[node].children[0] >= 0:
                    rotate(&tree, &tree.nodes[node], betas[sweep], key, turn)
                    turn += 1
                    if turn % STEPS_PER_INTERRUPT == 0:
                        check_interrupt()
        read_stages(&tree, &queue[0], n_roots, &stages[0])
    return np.asarray(stages)
