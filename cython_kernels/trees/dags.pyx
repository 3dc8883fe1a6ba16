"""Iterated local search over orders of the columns, for a network of high score.

An order scores as its best network, in which each column takes its best family among the columns
before it. Families are scored lazily: each column keeps a list of those known, best first, and the
first time that one is chosen it is *expanded*, by scoring all that have a parent more or less. So
the choice is always a local optimum of adding and dropping parents, and the lists grow only where
the search goes. A family that scores no better than a known subset is left out.

A move takes one column to its best place. A perturbation takes a column and one of its parents to
random places. Moves follow near whatever changed, and the outcome is undone if it is worse.

Teyssier and Koller, "Ordering-based search: a simple and effective algorithm for learning Bayesian
networks", 2005.
Lee and van Beek, "Metaheuristics for score-and-search Bayesian network structure learning", 2017.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY, lgamma, log
from libc.stdint cimport int16_t, int32_t, uint8_t, uint64_t
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memcpy, memmove, memset

from common.buffers cimport checked
from common.draws cimport random_bits
from common.interrupt cimport count_work
from common.vecmath cimport axpy, fill, largest, total, vlog
from trees.cells cimport log_rise, split_cells

include "family_scores.pxi"

# Nats a row: scores this close are equal, and a gain must be well clear of that.
cdef double ROUNDING = 1e-10, LEAST_GAIN = 1e-7
cdef Py_ssize_t PAIR_TRIALS = 8  # in as many perturbations as there are columns


cdef struct Family:
    double score
    uint64_t signature  # bit u % 64 for each parent u
    int32_t start  # of its parents in `members`
    int16_t size
    uint8_t expanded


cdef struct Column:
    Family* families
    int32_t* members
    Py_ssize_t n_families, n_members, family_room, member_room


cdef inline uint64_t bit_of(Py_ssize_t u) noexcept nogil:
    return <uint64_t>1 << (u & 63)


@cython.final
@cython.auto_pickle(False)
cdef class OrderSearch:
    """The search, from a network `start` that keeps the constraints and an `order` that it fits.

    `required` and `allowed` are flags, [child, parent]; the latter marks the optional edges.
    """

    cdef FamilyScores scores
    cdef const uint8_t[:, ::1] required, allowed
    cdef Column* columns
    cdef double[:, ::1] ceilings  # [child, parent]: the best score of a known family with that edge
    cdef Py_ssize_t[::1] order, places, chosen, queue
    cdef uint8_t[::1] queued, changed, marked
    cdef int32_t[::1] base, trial
    cdef double[::1] extended, totals
    cdef Py_ssize_t n, max_parents, n_queued, n_unchecked
    cdef double tolerance, least_gain
    cdef uint64_t key, counter

    def __init__(
        self, FamilyScores scores, required, allowed, Py_ssize_t max_parents, start, order,
        uint64_t key,
    ):
        cdef Py_ssize_t v, i, size, n = scores.n
        self.scores, self.required, self.allowed = scores, required, allowed
        self.n, self.max_parents, self.key = n, max_parents, key
        self.tolerance = ROUNDING * max(scores.mass, 1.0)
        self.least_gain = LEAST_GAIN * max(scores.mass, 1.0)
        self.columns = <Column*>checked(calloc(n, sizeof(Column)))
        self.ceilings = np.full((n, n), -INFINITY)
        self.order, self.places = np.array(order, np.intp), np.argsort(order)
        self.chosen, self.queue = np.zeros((2, n), np.intp)
        self.queued, self.changed, self.marked = np.zeros((3, n), np.uint8)
        self.base, self.trial = np.empty((2, n), np.int32)
        self.extended, self.totals = np.empty((2, n))
        for v in range(n):
            for parents in (required[v].nonzero()[0], start[v]):
                size = len(parents)
                for i in range(size):
                    self.trial[i] = parents[i]
                self.consider(v, &self.trial[0], size)

    def __dealloc__(self):
        cdef Py_ssize_t v
        if self.columns != NULL:
            for v in range(self.n):
                free(self.columns[v].families)
                free(self.columns[v].members)
        free(self.columns)

    cdef inline Py_ssize_t draw(self, Py_ssize_t n) noexcept nogil:
        self.counter += 1
        return random_bits(self.key, self.counter) % <uint64_t>n

    # The lists of families

    cdef bint has_subset(
        self, Py_ssize_t v, const int32_t* parents, Py_ssize_t size, Py_ssize_t fewest, double score
    ) noexcept nogil:
        """Whether a known family of at least `score` has `fewest` or more parents, all of these."""
        cdef Column* column = &self.columns[v]
        cdef Family* family
        cdef Py_ssize_t f, i
        cdef uint64_t signature = 0
        cdef bint found = False
        for i in range(size):
            signature |= bit_of(parents[i])
            self.marked[parents[i]] = True
        for f in range(column.n_families):
            family = &column.families[f]
            if found or family.score < score:
                break
            if not family.signature & ~signature and family.size >= fewest:
                found = True
                for i in range(family.size):
                    found &= self.marked[column.members[family.start + i]]
        for i in range(size):
            self.marked[parents[i]] = False
        return found

    cdef int insert(
        self, Py_ssize_t v, const int32_t* parents, Py_ssize_t size, double score
    ) except -1 nogil:
        """Put a family in v's list, unless a subset is as good."""
        cdef Column* column = &self.columns[v]
        cdef Family family = Family(score, 0, column.n_members, size, False)
        cdef Py_ssize_t i, f = column.n_families
        if self.has_subset(v, parents, size, 0, score - self.tolerance):
            return 0
        if column.n_families == column.family_room:
            column.family_room = 2 * column.family_room + 64
            column.families = <Family*>checked(
                realloc(column.families, column.family_room * sizeof(Family))
            )
        if column.n_members + size >= column.member_room:
            column.member_room = 2 * (column.member_room + size) + 64
            column.members = <int32_t*>checked(
                realloc(column.members, column.member_room * sizeof(int32_t))
            )
        for i in range(size):
            column.members[family.start + i] = parents[i]
            family.signature |= bit_of(parents[i])
            self.ceilings[v, parents[i]] = max(self.ceilings[v, parents[i]], score)
        # A family goes before its supersets that only rounding puts higher.
        while f and column.families[f - 1].score < score + (
            self.tolerance if column.families[f - 1].size > size else 0
        ):
            f -= 1
        memmove(
            column.families + f + 1, column.families + f, (column.n_families - f) * sizeof(Family)
        )
        column.families[f] = family
        column.n_families += 1
        column.n_members += size
        return 0

    cdef int consider(self, Py_ssize_t v, const int32_t* parents, Py_ssize_t size) except -1 nogil:
        """Score a family and insert it, unless it is known."""
        if self.has_subset(v, parents, size, size, -INFINITY):
            return 0
        return self.insert(v, parents, size, self.scores.score(v, parents, size))

    cdef int grow(self, Py_ssize_t v, Py_ssize_t size, double floor) except -1 nogil:
        """Insert the families above `floor` that add one parent to the first `size` of `base`."""
        cdef Py_ssize_t i, u
        if size >= self.max_parents:
            return 0
        self.scores.extend(v, &self.base[0], size, &self.extended[0])
        for i in range(size):
            self.extended[self.base[i]] = -INFINITY
        for u in range(self.n):
            if self.allowed[v, u] and self.extended[u] > floor + self.tolerance:
                self.base[size] = u
                self.insert(v, &self.base[0], size + 1, self.extended[u])
        return 0

    cdef int expand(self, Py_ssize_t v, Py_ssize_t f) except -1 nogil:
        """Insert the useful families that have one parent more or less than v's f-th."""
        cdef Family family = self.columns[v].families[f]
        cdef Py_ssize_t i, size = family.size
        self.columns[v].families[f].expanded = True
        memcpy(&self.base[0], self.columns[v].members + family.start, size * sizeof(int32_t))
        for i in range(size):
            if not self.required[v, self.base[i]]:
                memcpy(&self.trial[0], &self.base[0], size * sizeof(int32_t))
                self.trial[i] = self.base[size - 1]
                self.consider(v, &self.trial[0], size - 1)
        return self.grow(v, size, family.score)

    # The best network that fits the order

    cdef inline Py_ssize_t last_place(
        self, Py_ssize_t v, Py_ssize_t f, Py_ssize_t other, Py_ssize_t other_place
    ) noexcept nogil:
        """The place of the last parent in v's f-th family, were `other` at `other_place`."""
        cdef Family* family = &self.columns[v].families[f]
        cdef const int32_t* parents = self.columns[v].members + family.start
        cdef Py_ssize_t i, last = -1
        for i in range(family.size):
            last = max(last, other_place if parents[i] == other else self.places[parents[i]])
        return last

    cdef inline double score_of(self, Py_ssize_t v, Py_ssize_t f) noexcept nogil:
        return self.columns[v].families[f].score if f < self.columns[v].n_families else -INFINITY

    cdef inline Py_ssize_t passed_by(self, Py_ssize_t u, Py_ssize_t v) noexcept nogil:
        """The family that u would take if v moved to its other side; past the end if none fits."""
        cdef Py_ssize_t f, now = self.chosen[u], place = self.places[u]
        cdef const Family* families = self.columns[u].families
        cdef uint64_t bit = bit_of(v)
        if self.places[v] > place:
            if self.ceilings[u, v] > families[now].score:
                for f in range(now):
                    if families[f].signature & bit and self.last_place(u, f, v, -1) < place:
                        return f
            return now
        if not families[now].signature & bit:
            return now
        for f in range(now, self.columns[u].n_families):
            if self.last_place(u, f, v, self.n) < place:
                return f
        return self.columns[u].n_families

    cdef int choose(self, Py_ssize_t v) except -1 nogil:
        """Give v its best family among the columns before it, expanding until that one is."""
        cdef Py_ssize_t f
        while True:
            f = 0
            while self.last_place(v, f, -1, -1) >= self.places[v]:
                f += 1
            self.chosen[v], self.changed[v] = f, True
            if self.columns[v].families[f].expanded:
                return 0
            self.expand(v, f)

    cdef double total_score(self) noexcept nogil:
        cdef Py_ssize_t v
        cdef double result = 0
        for v in range(self.n):
            result += self.score_of(v, self.chosen[v])
        return result

    # Moves

    cdef inline void enqueue(self, Py_ssize_t v) noexcept nogil:
        if not self.queued[v]:
            self.queued[v], self.queue[self.n_queued] = True, v
            self.n_queued += 1

    cdef void enqueue_family(self, Py_ssize_t v) noexcept nogil:
        cdef Family* family = &self.columns[v].families[self.chosen[v]]
        cdef Py_ssize_t i
        self.enqueue(v)
        for i in range(family.size):
            self.enqueue(self.columns[v].members[family.start + i])

    cdef int move(self, Py_ssize_t v, Py_ssize_t place, bint follow) except -1 nogil:
        """Take v to `place`. With `follow`, the families that change are queued for moves."""
        cdef Py_ssize_t u, step = 1 if place > self.places[v] else -1
        cdef bint differs
        if follow:
            self.enqueue_family(v)
        while self.places[v] != place:
            u = self.order[self.places[v] + step]
            differs = self.passed_by(u, v) != self.chosen[u]
            self.places[u], self.places[v] = self.places[v], self.places[u]
            self.order[self.places[u]], self.order[self.places[v]] = u, v
            if differs:
                if follow:
                    self.enqueue_family(u)
                self.choose(u)
                if follow:
                    self.enqueue_family(u)
        self.choose(v)
        if follow:
            self.enqueue_family(v)
        return 0

    cdef int weigh_places(self, Py_ssize_t v) except -1 nogil:
        """Set `totals` to the known score with v at each place, up to a constant."""
        cdef Py_ssize_t f, i, u, side, step, first, old = self.places[v], stop = self.n
        cdef double change
        fill(&self.totals[0], -INFINITY, self.n)
        for f in range(self.columns[v].n_families):
            first = self.last_place(v, f, -1, -1)
            first += first < old  # v's own place is vacated
            if first < stop:
                fill(&self.totals[first], self.score_of(v, f), stop - first)
                stop = first
        for side in range(2):
            step, change = 2 * side - 1, 0
            i = old + step
            while 0 <= i < self.n:
                u = self.order[i]
                change += self.score_of(u, self.passed_by(u, v)) - self.score_of(u, self.chosen[u])
                self.totals[i] += change
                i += step
        return count_work(&self.n_unchecked, 50 * self.n, WORK_BETWEEN_CHECKS)

    cdef Py_ssize_t draw_place(self, double floor) noexcept nogil:
        """A random one of the places whose total is above `floor`."""
        cdef Py_ssize_t i, rank = 0
        for i in range(self.n):
            rank += self.totals[i] > floor
        rank = self.draw(rank)
        for i in range(self.n):
            rank -= self.totals[i] > floor
            if rank < 0:
                return i
        return self.n - 1

    cdef int descend(self) except -1 nogil:
        """Move the queued columns to their best places. Ties walk among equivalent networks."""
        cdef Py_ssize_t i, v
        cdef double best
        cdef bint gains
        while self.n_queued:
            i = self.draw(self.n_queued)
            self.n_queued -= 1
            v, self.queue[i] = self.queue[i], self.queue[self.n_queued]
            self.weigh_places(v)
            best = largest(&self.totals[0], self.n)
            gains = best > self.totals[self.places[v]] + self.least_gain
            self.move(v, self.draw_place(best - self.tolerance), gains)
            self.queued[v] = False
        return 0

    cdef int scatter(self, Py_ssize_t v) except -1 nogil:
        """Take v to a random place among those that the required edges allow."""
        self.weigh_places(v)
        return self.move(v, self.draw_place(-INFINITY), True)

    cdef int perturb(self, Py_ssize_t v) except -1 nogil:
        """Scatter v and one of its parents, and descend from there."""
        cdef Family family = self.columns[v].families[self.chosen[v]]
        self.queued[v] = True  # keeps v out of the queue, or its first move would take it back
        self.scatter(v)
        if family.size:
            self.scatter(self.columns[v].members[family.start + self.draw(family.size)])
        self.descend()
        self.queued[v] = False
        self.enqueue(v)
        return self.descend()

    cdef int try_a_pair(self, Py_ssize_t v) except -1 nogil:
        """Grow v's family by a random parent and then by any: two may help where neither does."""
        cdef Family family = self.columns[v].families[self.chosen[v]]
        cdef Py_ssize_t i, size = 0, u = self.draw(self.n)
        cdef const int32_t* parents = self.columns[v].members + family.start
        for i in range(family.size):
            if parents[i] != u and (self.required[v, parents[i]] or self.draw(2)):
                self.base[size] = parents[i]
                size += 1
        self.base[size] = u
        if self.allowed[v, u] and self.scores.fits(v, &self.base[0], size + 1):
            self.grow(v, size + 1, family.score)
            self.choose(v)
            self.enqueue(v)
        return 0

    def run(self, Py_ssize_t patience):
        """Return each column's parents, once `patience` perturbations in a row gain nothing."""
        cdef Py_ssize_t i, v, n_failures = 0
        cdef Py_ssize_t[::1] places = self.places.copy()
        cdef double before, start
        cdef Family family
        with nogil:
            for v in range(self.n):
                self.choose(v)
                self.enqueue(v)
            self.descend()
            while n_failures < patience:
                before = self.total_score()
                if self.draw(self.n) < PAIR_TRIALS:
                    self.try_a_pair(self.draw(self.n))
                    self.descend()
                start = self.total_score()
                for v in range(self.n):
                    places[v], self.changed[v] = self.places[v], False
                self.perturb(self.draw(self.n))
                if self.total_score() < start - self.tolerance:
                    for v in range(self.n):
                        self.places[v], self.order[places[v]] = places[v], v
                    for v in range(self.n):
                        if self.changed[v]:
                            self.choose(v)
                n_failures = 0 if self.total_score() > before + self.least_gain else n_failures + 1
        result = []
        for v in range(self.n):
            family = self.columns[v].families[self.chosen[v]]
            parents = [self.columns[v].members[family.start + i] for i in range(family.size)]
            result.append(tuple(sorted(parents)))
        return tuple(result)
