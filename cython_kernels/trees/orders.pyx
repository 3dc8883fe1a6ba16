"""A Markov chain over orders of the columns, and expectations given an order.

The networks that fit an order ≺ choose each node's parents independently, so

    p(≺ | data) ∝ Π_v Z_v,    Z_v = Σ exp score(v | P) over the sets P that precede v.

A Gibbs move redraws one node's place from p^β. As v passes u, Z_u gains or loses only the families
that hold v, and Z_v those that hold u. So all n places cost 2k passes over one node's families, for
k parents. Orders at neighbouring β are exchanged in alternate even and odd pairs.

Node v's families lie at starts[v]:starts[v + 1] in descending order of score. A family is a mask:
bit c stands for candidates[v, c]. A second copy of the families is grouped by (node, parent), so
that those that hold one parent are contiguous.

The parents that all of v's families share are required, and are a family themselves. They precede v
in every order that is given, and no move changes that.

Friedman and Koller, "Being Bayesian about network structure", 2003.
Syed, Bouchard-Côté, Deligiannidis and Doucet, "Non-reversible parallel tempering".
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY, exp, log
from libc.stdint cimport uint8_t, uint64_t

from common.draws cimport pick, uniform
from common.interrupt cimport check_interrupt
from common.vecmath cimport Bits, axpy, fill, softmax, total, vexp

cdef double NEGLIGIBLE = 18  # nats below a sum, about 1e-8 of it, at which a term is left out
cdef double UNDERFLOW = 700  # nats below a node's best family, at which `ratios` are clipped
cdef double MOST_SUBTRACTED = 0.9  # of a sum; beyond it, cancellation calls for summing afresh


cdef inline Py_ssize_t lowest_bit(uint64_t mask) noexcept nogil:
    """The place of the lowest set bit, read from the exponent of that power of 2."""
    cdef Bits power
    power.value = <double>(mask & (~mask + 1))
    return <Py_ssize_t>(power.bits >> 52) - 1023


@cython.auto_pickle(False)
cdef class Orders:
    """Moves and expectations on orders, with scratch space and a random stream for one thread.

    With `maximise`, Z_v is the largest term in place of the sum: an order scores as its best DAG.
    """

    cdef const Py_ssize_t[::1] starts
    cdef const Py_ssize_t[:, ::1] candidates
    cdef const uint64_t[::1] masks
    cdef const double[::1] scores
    cdef const uint8_t[:, ::1] required  # [child, parent]
    cdef uint64_t[:, ::1] bits  # [parent, child]; 0 if required, since no order bars that
    cdef double[::1] ratios  # of each family's probability to that of its node's best
    cdef Py_ssize_t[::1] ends  # the first family that is negligible beside each one
    cdef Py_ssize_t[::1] group_starts  # of the families of v that hold candidate c, at v * C + c
    cdef uint64_t[::1] group_masks
    cdef double[::1] group_ratios, group_best  # the latter is each group's highest score
    cdef double[::1] weights, changed, chances
    cdef Py_ssize_t n, first, last
    cdef double mass
    cdef bint maximise
    cdef uint64_t key, counter

    def __init__(self, starts, candidates, masks, scores, required, bint maximise, uint64_t key):
        self.starts, self.candidates, self.masks, self.scores = starts, candidates, masks, scores
        self.n, self.maximise, self.key = len(candidates), maximise, key
        bits = np.zeros((self.n, self.n), np.uint64)
        places = np.arange(candidates.shape[1], dtype=np.uint64)
        bits[candidates, np.arange(self.n)[:, None]] = np.uint64(1) << places
        bits[required.T] = 0
        self.required = required.view(np.uint8)
        self.bits, self.weights = bits, np.empty(np.diff(starts).max())
        self.changed, self.chances = np.empty((2, self.n))
        ratios, ends = np.empty(len(scores)), np.empty(len(scores), np.intp)
        for start, stop in zip(starts, starts[1:]):
            own = scores[start:stop]
            ratios[start:stop] = np.exp(np.maximum(own - own[0], -UNDERFLOW))
            ends[start:stop] = start + np.searchsorted(-own, (0 if maximise else NEGLIGIBLE) - own)
        self.ratios, self.ends = ratios, np.maximum(ends, np.arange(len(scores)) + 1)
        if not maximise:
            self.group_by_parent()

    cdef group_by_parent(self):
        """Copy each family once for each of its parents, by a counting sort."""
        cdef Py_ssize_t v, f, group, width = self.candidates.shape[1]
        cdef Py_ssize_t[::1] places = np.zeros(self.n * width + 1, np.intp)
        cdef uint64_t rest
        for v in range(self.n):
            for f in range(self.starts[v], self.starts[v + 1]):
                rest = self.masks[f]
                while rest:
                    places[v * width + lowest_bit(rest) + 1] += 1
                    rest &= rest - 1
        self.group_starts = np.cumsum(places)
        places = self.group_starts.copy()
        self.group_masks = np.empty(places[self.n * width], np.uint64)
        self.group_ratios = np.empty(places[self.n * width])
        self.group_best = np.full(self.n * width, -INFINITY)
        for v in range(self.n):
            for f in range(self.starts[v], self.starts[v + 1]):
                rest = self.masks[f]
                while rest:
                    group = v * width + lowest_bit(rest)
                    self.group_masks[places[group]] = self.masks[f]
                    self.group_ratios[places[group]] = self.ratios[f]
                    self.group_best[group] = max(self.group_best[group], self.scores[f])
                    places[group] += 1
                    rest &= rest - 1

    cdef inline double draw(self) noexcept nogil:
        self.counter += 1
        return uniform(self.key, self.counter)

    cdef double weigh(self, Py_ssize_t v, uint64_t barred) noexcept nogil:
        """Return log Z_v without the `barred` parents.

        This leaves the relative `weights` of the families `first` to `last`, and their `mass`.
        """
        cdef Py_ssize_t f, last, first = self.starts[v]
        cdef const uint64_t* masks = &self.masks[0]
        cdef const double* scores = &self.scores[0]
        cdef double* weights = &self.weights[0]
        cdef const double* ratios
        cdef double best, scale, weight
        while masks[first] & barred:
            first += 1
        best, last = scores[first], self.ends[first]
        masks, scores, ratios = masks + first, scores + first, &self.ratios[first]
        if ratios[last - first - 1] > 1e-300:
            scale = 1 / ratios[0]
            for f in range(last - first):
                weight = scale * ratios[f]
                weights[f] = 0.0 if masks[f] & barred else weight
        else:  # the ratios underflowed
            for f in range(last - first):
                weights[f] = vexp(-INFINITY if masks[f] & barred else scores[f] - best)
        self.first, self.last, self.mass = first, last, total(weights, last - first)
        return best + log(self.mass)

    cdef double toggle(
        self, Py_ssize_t v, uint64_t barred, uint64_t bit, double log_z
    ) noexcept nogil:
        """Return log Z_v without the parents `barred ^ bit`, given `log_z` without `barred`."""
        cdef double gap = self.scores[self.starts[v]] - log_z
        cdef Py_ssize_t f, group = v * self.candidates.shape[1] + lowest_bit(bit)
        if not self.maximise and self.group_best[group] < log_z - NEGLIGIBLE:
            return log_z
        if self.maximise or gap > UNDERFLOW - 2 * NEGLIGIBLE:
            return self.weigh(v, barred ^ bit)
        cdef Py_ssize_t first = self.group_starts[group]
        cdef Py_ssize_t size = self.group_starts[group + 1] - first
        cdef const uint64_t* masks = &self.group_masks[first]
        cdef const double* ratios = &self.group_ratios[first]
        cdef double* weights = &self.weights[0]
        cdef uint64_t others = barred & ~bit
        cdef double weight, change
        for f in range(size):
            weight = ratios[f]
            weights[f] = 0.0 if masks[f] & others else weight
        change = total(weights, size)
        if change == 0:
            return log_z
        change *= exp(gap)
        if barred & bit:
            return log_z + log(1 + change)
        return log_z + log(1 - change) if change < MOST_SUBTRACTED else self.weigh(v, barred ^ bit)

    cdef void bar(self, const Py_ssize_t* order, uint64_t* barred) noexcept nogil:
        """Find each node's candidates that come after it."""
        cdef Py_ssize_t i, j
        for i in range(self.n):
            barred[order[i]] = 0
            for j in range(i + 1, self.n):
                barred[order[i]] |= self.bits[order[j], order[i]]

    cdef void relocate(
        self, Py_ssize_t v, double beta, Py_ssize_t* order, uint64_t* barred, double* logs
    ) noexcept nogil:
        """Redraw v's place given the order of the rest. `logs` holds each log Z_u."""
        cdef Py_ssize_t i, u, new, old = 0, earliest = 0, latest = self.n - 1
        cdef uint64_t own = barred[v]
        cdef double others = 0, score
        while order[old] != v:
            own |= self.bits[order[old], v]
            old += 1
        for i in range(old, self.n - 1):
            order[i] = order[i + 1]
        score = self.weigh(v, own)
        self.chances[0] = beta * score
        for i in range(self.n - 1):  # v passes the i-th of the rest
            u = order[i]
            self.changed[u] = logs[u]
            if self.bits[v, u]:
                self.changed[u] = self.toggle(u, barred[u], self.bits[v, u], logs[u])
                others += logs[u] - self.changed[u] if i < old else self.changed[u] - logs[u]
            if self.bits[u, v]:
                score = self.toggle(v, own, self.bits[u, v], score)
                own ^= self.bits[u, v]
            self.chances[i + 1] = beta * (score + others)
            if self.required[v, u]:
                earliest = i + 1
            if self.required[u, v]:
                latest = min(latest, i)
        softmax(&self.chances[earliest], &self.chances[earliest], latest + 1 - earliest)
        new = earliest + pick(&self.chances[earliest], latest + 1 - earliest, self.draw())
        for i in range(min(old, new), max(old, new)):
            u = order[i]
            logs[u] = self.changed[u]
            barred[u] ^= self.bits[v, u]
            barred[v] ^= self.bits[u, v]
        logs[v] = self.weigh(v, barred[v])
        for i in range(self.n - 1, new, -1):
            order[i] = order[i - 1]
        order[new] = v

    def sweep(self, Py_ssize_t[:, ::1] orders, const double[::1] betas, Py_ssize_t n_sweeps):
        """Relocate every node of each order in place, then offer neighbouring orders an exchange.

        Return the first order after each sweep, and each exchange's mean probability of rejection.
        """
        cdef Py_ssize_t sweep, rung, v, n_rungs = orders.shape[0]
        cdef Py_ssize_t[:, ::1] visited = np.empty((n_sweeps, self.n), np.intp)
        cdef uint64_t[::1] barred = np.empty(self.n, np.uint64)
        cdef double[::1] logs = np.empty(self.n), totals = np.empty(n_rungs)
        cdef double[::1] rejections = np.zeros(n_rungs - 1)
        cdef double gain
        with nogil:
            for sweep in range(n_sweeps):
                for rung in range(n_rungs):
                    self.bar(&orders[rung, 0], &barred[0])
                    for v in range(self.n):
                        logs[v] = self.weigh(v, barred[v])
                    for v in range(self.n):
                        self.relocate(v, betas[rung], &orders[rung, 0], &barred[0], &logs[0])
                    totals[rung] = total(&logs[0], self.n)
                for rung in range(n_rungs - 1):
                    gain = (betas[rung] - betas[rung + 1]) * (totals[rung + 1] - totals[rung])
                    rejections[rung] += (1 - exp(min(gain, 0.0))) / n_sweeps
                    if rung % 2 == sweep % 2 and self.draw() < exp(min(gain, 0.0)):
                        for v in range(self.n):
                            orders[rung, v], orders[rung + 1, v] = (
                                orders[rung + 1, v], orders[rung, v]
                            )
                for v in range(self.n):
                    visited[sweep, v] = orders[0, v]
                if sweep % (1 + 1000 // (self.n * self.n)) == 0:
                    check_interrupt()
        return np.asarray(visited), np.asarray(rejections)

    cdef void pair_parents(self, double[:, ::1] together) noexcept nogil:
        """After `weigh`, fill the lower triangle with the chance that i and j are both parents."""
        cdef Py_ssize_t f, i, j, size
        cdef Py_ssize_t members[64]
        cdef uint64_t rest
        fill(&together[0, 0], 0, together.shape[0] * together.shape[1])
        for f in range(self.last - self.first):
            if self.weights[f] > 0:
                size, rest = 0, self.masks[self.first + f]
                while rest:
                    members[size] = lowest_bit(rest)
                    size, rest = size + 1, rest & (rest - 1)
                for i in range(size):
                    for j in range(i + 1):
                        together[members[i], members[j]] += self.weights[f] / self.mass

    def features(self, const Py_ssize_t[:, ::1] orders):
        """Return the mean probabilities, given each order, of edges and of sharing a blanket."""
        cdef Py_ssize_t s, v, u, i, j, width = self.candidates.shape[1]
        cdef uint64_t[::1] barred = np.empty(self.n, np.uint64)
        cdef double[:, ::1] together = np.empty((max(width, 1), max(width, 1)))
        cdef double[:, ::1] edges = np.zeros((self.n, self.n)), blankets = edges.copy()
        cdef double[:, ::1] apart = edges.copy()
        with nogil:
            for s in range(orders.shape[0]):
                self.bar(&orders[s, 0], &barred[0])
                # Given an order, the nodes choose their parents independently.
                fill(&apart[0, 0], 1, self.n * self.n)
                for v in range(self.n):
                    self.weigh(v, barred[v])
                    self.pair_parents(together)
                    for i in range(width):
                        u = self.candidates[v, i]
                        edges[u, v] += together[i, i]
                        apart[u, v] *= 1 - together[i, i]
                        for j in range(i):
                            apart[u, self.candidates[v, j]] *= 1 - together[i, j]
                for u in range(self.n):
                    for v in range(self.n):
                        blankets[u, v] += 1 - apart[u, v] * apart[v, u]
                check_interrupt()
        return np.asarray(edges) / len(orders), np.asarray(blankets) / len(orders)

    def family_probabilities(self, const Py_ssize_t[:, ::1] orders):
        """Return the mean probability of each family, given each order."""
        cdef Py_ssize_t s, v
        cdef uint64_t[::1] barred = np.empty(self.n, np.uint64)
        cdef double[::1] sums = np.zeros(self.scores.shape[0])
        with nogil:
            for s in range(orders.shape[0]):
                self.bar(&orders[s, 0], &barred[0])
                for v in range(self.n):
                    self.weigh(v, barred[v])
                    axpy(1 / self.mass, &self.weights[0], &sums[self.first], self.last - self.first)
                check_interrupt()
        return np.asarray(sums) / len(orders)

    def choose(self, const Py_ssize_t[:, ::1] orders):
        """Draw a family for each node, given each order; return their indices."""
        cdef Py_ssize_t s, v
        cdef uint64_t[::1] barred = np.empty(self.n, np.uint64)
        cdef Py_ssize_t[:, ::1] chosen = np.empty((orders.shape[0], self.n), np.intp)
        with nogil:
            for s in range(orders.shape[0]):
                self.bar(&orders[s, 0], &barred[0])
                for v in range(self.n):
                    self.weigh(v, barred[v])
                    chosen[s, v] = self.first + pick(
                        &self.weights[0], self.last - self.first, self.draw() * self.mass
                    )
                check_interrupt()
        return np.asarray(chosen)
