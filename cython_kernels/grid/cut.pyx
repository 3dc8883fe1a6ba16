"""Fusion moves: each pixel of an image keeps its state or takes one offered, by a minimum cut.

With x = 1 where a pixel takes the offer, the cost -θ(x, y) of an edge is a constant, plus
a·x + b·y, plus the capacity of an arc from the end that keeps to the end that takes. Many b do; the
least in size leaves least flow to push. If θ(0, 0) + θ(1, 1) < θ(0, 1) + θ(1, 0) none does, and the
cost of (1, 0) is overstated. The move may then miss the best mixture, but never does harm.

Images are (H, W). Only the pixels that are offered another state enter the graph of flow.pxd.

Lempitsky, Rother, Roth and Blake, "Fusion moves for Markov random field optimization", 2010.
Boykov, Veksler and Zabih, "Fast approximate energy minimization via graph cuts", 2001.
"""

import numpy as np

cimport cython
from libc.string cimport memchr, memcpy, memset

from common.buffers cimport data_of, doubles, integers
from grid.edges cimport Edges, edge_at, edges_from, step_along, table_of
from grid.flow cimport Node, Queue, Search, plant, saturate


@cython.final
cdef class Moves:
    """An `image`, at first of zeros, and moves that raise its weight.

    `unary` is (H, W, K) and `edges` an `EdgeTables`. A pixel's state and the one that it is offered
    must not both be forbidden.
    """

    cdef tuple _arrays  # only keeps memory alive
    cdef readonly object image
    cdef Edges e
    cdef Search search
    cdef const double* unary
    cdef Py_ssize_t* kept
    cdef Py_ssize_t* offered  # the same as `kept` between moves
    cdef Py_ssize_t* movers
    cdef Py_ssize_t n_movers

    def __init__(self, unary, edges):
        self.e, self.unary = edges_from(unary, edges), doubles(unary)
        cdef Py_ssize_t width = self.e.width, n = (self.e.height + 2) * width
        self.image = np.zeros((self.e.height, width), np.intp)
        lists, flows = np.zeros(2 * n, np.intp), np.zeros(5 * n)
        nodes = np.zeros(n * sizeof(Node), np.uint8)
        self._arrays = unary, edges, lists, nodes, flows
        self.kept, self.offered = integers(self.image), integers(lists)
        self.movers = self.offered + n
        cdef Search* s = &self.search
        s.nodes, s.capacities = <Node*>data_of(nodes, 1), doubles(flows)
        s.supplies, s.steps, s.time = s.capacities + 4 * n, [1, width, -1, -width], 1
        s.active, s.orphans = Queue(0, 0, 0), Queue(0, 0, 1)

    cdef inline void offer(self, Py_ssize_t pixel, Py_ssize_t state) noexcept nogil:
        if state != self.kept[pixel]:
            self.offered[pixel], self.movers[self.n_movers] = state, pixel
            self.n_movers += 1

    cdef inline void link(self, Py_ssize_t pixel) noexcept nogil:
        """Set the arcs that leave a pixel, and that to its terminal."""
        cdef const Edges* e = &self.e
        cdef const double* own = self.unary + pixel * e.n_states
        cdef const double* table
        cdef const double* keeping
        cdef const double* taking
        cdef double weight, most, least, b, cost = own[self.kept[pixel]] - own[self.offered[pixel]]
        cdef double* arcs = self.search.capacities + 4 * (pixel + e.width)
        cdef Py_ssize_t first, second, edge, old, new
        cdef int side
        for side in range(4):
            first = pixel - side // 2 * step_along(e, side % 2)
            second, edge = first + step_along(e, side % 2), edge_at(e, first, side % 2)
            if first < 0 or e.weights[edge] == 0:
                continue
            weight, table = e.weights[edge], table_of(e, edge)
            keeping = table + self.kept[first] * e.n_states
            taking = table + self.offered[first] * e.n_states
            old, new = self.kept[second], self.offered[second]
            most = weight * (keeping[old] - keeping[new])
            least = weight * (taking[old] - taking[new])
            b = min(max(least, 0), most)
            if first == pixel:
                cost += weight * (keeping[old] - taking[new]) - b
                arcs[side] = max(most - b, 0)
            else:
                cost += b
                arcs[side] = max(b - least, 0)
        plant(&self.search, pixel + e.width, cost)

    cdef int move(self) except -1 nogil:
        """Take up the best part of the offers."""
        cdef Search* s = &self.search
        cdef Py_ssize_t at, pixel, node
        for at in range(self.n_movers):
            self.link(self.movers[at])
        saturate(s)
        for at in range(self.n_movers):
            pixel = self.movers[at]
            node = pixel + self.e.width
            if s.nodes[node].tree < 0:
                self.kept[pixel] = self.offered[pixel]
            self.offered[pixel], s.nodes[node].tree = self.kept[pixel], 0
            memset(s.capacities + 4 * node, 0, 4 * sizeof(double))
        self.n_movers = 0
        return 0

    def restart(self, image):
        """Take all the states of an image."""
        self.image[:] = image
        memcpy(self.offered, self.kept, self.e.height * self.e.width * sizeof(Py_ssize_t))

    def fuse(self, other):
        """Offer the states of another image."""
        cdef const Py_ssize_t* states = integers(other)
        cdef Py_ssize_t pixel
        with nogil:
            for pixel in range(self.e.height * self.e.width):
                self.offer(pixel, states[pixel])
            self.move()

    def expand(self, shortlist, pixels):
        """Offer each state in turn to those of n `pixels` that the (K, n) `shortlist` flags."""
        cdef const char* flags = <char*>data_of(shortlist, 1)
        cdef const char* found
        cdef const Py_ssize_t* listed = integers(pixels)
        cdef Py_ssize_t state, n = len(pixels)
        with nogil:
            for state in range(self.e.n_states):
                found = <char*>memchr(flags, 1, n)
                while found:
                    self.offer(listed[found - flags], state)
                    found = <char*>memchr(found + 1, 1, flags + n - found - 1)
                self.move()
                flags += n

    def log_weight(self):
        """Return that of the image, without the constant of the edges."""
        cdef const Edges* e = &self.e
        cdef Py_ssize_t pixel, edge, place
        cdef double own = 0, shared = 0
        cdef int axis
        for pixel in range(e.height * e.width):
            own += self.unary[pixel * e.n_states + self.kept[pixel]]
            for axis in range(2):
                edge = edge_at(e, pixel, axis)
                if e.weights[edge] != 0:
                    place = self.kept[pixel] * e.n_states + self.kept[pixel + step_along(e, axis)]
                    shared += e.weights[edge] * (table_of(e, edge)[place] + (e.weights[edge] < 0))
        return own + shared
