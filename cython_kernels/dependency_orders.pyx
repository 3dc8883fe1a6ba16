"""Marginal likelihoods of sets of columns, and a Markov chain over orders of the columns.

Node v's possible parent sets, its families, lie at starts[v]:starts[v + 1] in descending order of
score, and include the empty set. A family is a mask: bit c stands for candidates[v, c].
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY, exp, lgamma, log
from libc.stdint cimport int8_t, int16_t, int32_t, uint64_t

from draws cimport pick, uniform
from interrupt cimport check_interrupt
from vecmath cimport fill, softmax, total, vexp

ctypedef fused code:
    int8_t
    int16_t


cdef inline Py_ssize_t split_cells(
    const int32_t* cells, Py_ssize_t n_cells, const code* column, int32_t n_states, int32_t* out,
    int32_t* zeros, Py_ssize_t n_rows,
) noexcept nogil:
    """Split the rows' cells by a column; return the number of cells, which is at most n_rows."""
    cdef Py_ssize_t row
    cdef int32_t n_used = 0
    for row in range(n_rows):
        out[row] = cells[row] * n_states + column[row]
    if n_cells * n_states <= n_rows:
        return n_cells * n_states
    for row in range(n_rows):
        if not zeros[out[row]]:
            n_used += 1
            zeros[out[row]] = n_used
        out[row] = zeros[out[row]] - 1
    for row in range(n_rows):
        zeros[cells[row] * n_states + column[row]] = 0
    return n_used


cdef inline double score_cells(
    const int32_t* cells, Py_ssize_t n_cells, double prior, int32_t* zeros, Py_ssize_t n_rows
) noexcept nogil:
    """The sum of log Γ(count + prior) - log Γ(prior) over the cells."""
    cdef Py_ssize_t row, cell
    cdef double result = 0, empty = lgamma(prior)
    for row in range(n_rows):
        zeros[cells[row]] += 1
    for cell in range(n_cells):
        if zeros[cell]:
            result += lgamma(zeros[cell] + prior) - empty
            zeros[cell] = 0
    return result


def score_sets(
    const code[:, ::1] columns,
    const Py_ssize_t[::1] cardinalities,
    const int32_t[:, ::1] sets,
    double sample_size,
    int32_t[::1] zeros,
):
    """Return the Dirichlet log marginal likelihood of each set of columns, up to a constant.

    Sets are padded with -1, and one reuses the work for a prefix that it shares with the last.
    `zeros` has an entry for each state of a column in each occupied cell of a prefix.
    """
    cdef Py_ssize_t s, depth, v, n_rows = columns.shape[1], width = sets.shape[1]
    cdef int32_t[:, ::1] cells = np.zeros((width + 1, n_rows), np.int32)
    cdef Py_ssize_t[::1] n_cells = np.ones(width + 1, np.intp)
    cdef double[::1] result = np.empty(sets.shape[0])
    cdef double prior
    cdef bint known
    with nogil:
        for s in range(sets.shape[0]):
            depth, prior, known = 0, sample_size, s > 0
            while depth < width and sets[s, depth] >= 0:
                v = sets[s, depth]
                known = known and v == sets[s - 1, depth]
                if not known:
                    n_cells[depth + 1] = split_cells(
                        &cells[depth, 0], n_cells[depth], &columns[v, 0], cardinalities[v],
                        &cells[depth + 1, 0], &zeros[0], n_rows,
                    )
                prior /= cardinalities[v]
                depth += 1
            result[s] = score_cells(&cells[depth, 0], n_cells[depth], prior, &zeros[0], n_rows)
            if s % (1 + 10_000_000 // n_rows) == 0:
                check_interrupt()
    return np.asarray(result)


@cython.auto_pickle(False)
cdef class Orders:
    """Moves and expectations on orders, with scratch space and a random stream for one thread.

    A family that scores `reach` or more below the best that an order allows is ignored, so a reach
    of 0 scores an order by its best graph.
    """

    cdef const Py_ssize_t[::1] starts
    cdef const Py_ssize_t[:, ::1] candidates
    cdef const uint64_t[::1] masks
    cdef const double[::1] scores
    cdef uint64_t[:, ::1] bits  # [parent, child]
    cdef double[::1] ratios  # of each family's probability to that of its node's best
    cdef Py_ssize_t[::1] ends  # the first family that is out of each one's reach
    cdef double[::1] weights, changed, chances
    cdef Py_ssize_t n, first, last
    cdef double reach, mass
    cdef uint64_t key, counter

    def __init__(self, starts, candidates, masks, scores, double reach, uint64_t key):
        self.starts, self.candidates, self.masks, self.scores = starts, candidates, masks, scores
        self.n, self.reach, self.key = len(candidates), reach, key
        bits = np.zeros((self.n, self.n), np.uint64)
        places = np.arange(candidates.shape[1], dtype=np.uint64)
        bits[candidates, np.arange(self.n)[:, None]] = np.uint64(1) << places
        self.bits, self.weights = bits, np.empty(np.diff(starts).max())
        self.changed, self.chances = np.empty((2, self.n))
        ratios, ends = np.empty(len(scores)), np.empty(len(scores), np.intp)
        for start, stop in zip(starts, starts[1:]):
            own = scores[start:stop]
            ratios[start:stop] = np.exp(np.maximum(own - own[0], -700))
            ends[start:stop] = start + np.searchsorted(-own, reach - own)
        self.ratios, self.ends = ratios, np.maximum(ends, np.arange(len(scores)) + 1)

    cdef inline double draw(self) noexcept nogil:
        self.counter += 1
        return uniform(self.key, self.counter)

    cdef double weigh(self, Py_ssize_t v, uint64_t barred) noexcept nogil:
        """Return v's log score without the `barred` parents.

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
        """Redraw v's place given the order of the rest. `logs` are the nodes' scores."""
        cdef Py_ssize_t i, u, new, old = 0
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
                self.changed[u] = self.weigh(u, barred[u] ^ self.bits[v, u])
                others += logs[u] - self.changed[u] if i < old else self.changed[u] - logs[u]
            if self.bits[u, v]:
                own ^= self.bits[u, v]
                score = self.weigh(v, own)
            self.chances[i + 1] = beta * (score + others)
        softmax(&self.chances[0], &self.chances[0], self.n)
        new = pick(&self.chances[0], self.n, self.draw())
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

        Return the first order after each sweep, and each exchange's mean chance of refusal.
        """
        cdef Py_ssize_t sweep, rung, v, n_rungs = orders.shape[0]
        cdef Py_ssize_t[:, ::1] visited = np.empty((n_sweeps, self.n), np.intp)
        cdef uint64_t[::1] barred = np.empty(self.n, np.uint64)
        cdef double[::1] logs = np.empty(self.n), totals = np.empty(n_rungs)
        cdef double[::1] refusals = np.zeros(n_rungs - 1)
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
                    refusals[rung] += (1 - exp(min(gain, 0.0))) / n_sweeps
                    if rung % 2 == sweep % 2 and self.draw() < exp(min(gain, 0.0)):
                        for v in range(self.n):
                            orders[rung, v], orders[rung + 1, v] = (
                                orders[rung + 1, v], orders[rung, v]
                            )
                for v in range(self.n):
                    visited[sweep, v] = orders[0, v]
                if sweep % (1 + 1000 // (self.n * self.n)) == 0:
                    check_interrupt()
        return np.asarray(visited), np.asarray(refusals)

    cdef void pair_parents(self, double[:, ::1] together) noexcept nogil:
        """After `weigh`, find the chance that two candidates, or one, are among the parents."""
        cdef Py_ssize_t f, i, j, size
        cdef Py_ssize_t members[64]
        cdef uint64_t rest
        fill(&together[0, 0], 0, together.shape[0] * together.shape[1])
        for f in range(self.last - self.first):
            if self.weights[f] > 0:
                size, i, rest = 0, 0, self.masks[self.first + f]
                while rest:
                    members[size] = i
                    size, i, rest = size + <Py_ssize_t>(rest & 1), i + 1, rest >> 1
                for i in range(size):
                    for j in range(size):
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
