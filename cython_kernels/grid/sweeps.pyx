# cython: auto_pickle=False
"""Belief propagation, mean field and Gibbs sampling on a grid.

With unary weights φ and edge tables ψ, and with k running over the neighbours of pixel i,

    Propagation    m_ij(y) ∝ Σ_x φ_i(x) ψ_ij(x, y) Π_(k ≠ j) m_ki(x), as plain numbers or logs
    MeanField      q_i(x) ∝ exp β (log φ_i(x) + Σ_k Σ_y q_k(y) log ψ_ik(x, y))
    Sampler        x_i ~ exp β (log φ_i(x) + Σ_k log ψ_ik(x, x_k)), or its mode (ICM)
    Columns        forward-backward down a column, under the mean field of those beside it

Arrays are (H + 2, 2, K, lanes): rows, the parity of the column, states and pixels; see rows.pxd.
Log tables must be finite, and every pixel must have a state whose unary weight is positive.

Felzenszwalb and Huttenlocher, "Efficient belief propagation for early vision", 2006.
Besag, "On the statistical analysis of dirty pictures", 1986.
Saul and Jordan, "Exploiting tractable substructures in intractable networks", 1996.
"""

import numpy as np

from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from common.buffers cimport to_cache_line
from common.columns cimport argmax_columns, softmax_columns, subtract_peaks
from common.draws cimport pick_columns, uniform
from common.interrupt cimport check_interrupt
from common.semirings cimport SUM_PRODUCT
from common.vecmath cimport dot, fill, largest, out_ptr, total
from grid.fields cimport add_expected, add_given
from grid.messages cimport FEW_STATES, gather, pass_few
from grid.rows cimport (
    DOWN, LEFT, RIGHT, SHARED, UP, Edges, Lattice, Stretch, copy_planes, edges_of, edges_within,
    exponentiate, half_row, multiply, n_pixels, normalise_in_ring, rescale_message, send, store,
    whole_vectors,
)

cdef enum:
    BLOCK = 16  # lanes
    WORK_PER_INTERRUPT = 1 << 21


cdef Lattice view(couplings):
    cdef const double[:, :, :, :, ::1] planes = couplings.planes
    cdef const double[:, ::1] table = couplings.table
    cdef Lattice g
    g.height, g.width, g.n_states = couplings.shape
    g.n_planes, g.lanes = planes.shape[3], planes.shape[4]
    g.form, g.ring = couplings.form, couplings.ring
    g.planes, g.table = &planes[0, 0, 0, 0, 0], &table[0, 0]
    return g


cdef class Kernel:
    """The couplings and unary weights of a grid. Threads share it, each with its own scratch."""

    cdef object couplings
    cdef Lattice g
    cdef const double[:, :, :, ::1] unary
    cdef Py_ssize_t size  # of a half-row
    cdef Py_ssize_t rows_per_check
    cdef public double beta, damping

    def __init__(self, couplings, unary):
        self.couplings, self.g, self.unary = couplings, view(couplings), unary
        self.size, self.beta = self.g.n_states * self.g.lanes, 1
        self.rows_per_check = 1 + WORK_PER_INTERRUPT // (self.size * self.g.n_states)

    cdef double[::1] new_scratch(self):
        """Three half-rows and two planes, starting on a cache line."""
        cdef double[::1] scratch = np.ones(3 * self.size + 2 * self.g.lanes + 8)
        return scratch[to_cache_line(&scratch[0]):]

    cdef int allow_interrupt(self, Py_ssize_t row) except -1 nogil:
        return check_interrupt() if (row + 1) % self.rows_per_check == 0 else 0


cdef class Checkerboard(Kernel):
    """A sweep over the black pixels, whose row and column add up to an even number, then the white.

    A block of lanes rests until the changes next to it add up to `threshold`. Blocks rest and wake
    by whole half-rows, which is faster while most are busy, until `fine` is set.
    """

    cdef double[:, ::1] moved, pending  # by half-row and block, with a spare block at either end
    cdef Py_ssize_t[::1] counts  # the pixels of each half-row that this sweep has updated
    cdef double[::1] scratch  # for the thread that has the first band
    cdef public double threshold
    cdef public bint fine
    cdef readonly Py_ssize_t n_updated

    def __init__(self, couplings, unary):
        super().__init__(couplings, unary)
        shape = 2 * self.g.height + 4, self.g.lanes // BLOCK + 3
        self.moved, self.pending = np.zeros(shape), np.full(shape, np.inf)
        self.counts, self.scratch = np.zeros(shape[0], np.intp), self.new_scratch()

    cdef double update(self, Stretch s, double* scratch) noexcept nogil:
        """Update a stretch of pixels; return the largest change."""
        return 0

    cdef void visit(self, Py_ssize_t row, Py_ssize_t colour, double* scratch) noexcept nogil:
        cdef Py_ssize_t parity = (row + colour) % 2, at = half_row(row, parity)
        cdef Py_ssize_t b, n = n_pixels(&self.g, parity), stop = (n - 1) // BLOCK + 2
        cdef double* moved = &self.moved[at, 0]
        cdef double* pending = &self.pending[at, 0]
        cdef const double* beside = &self.moved[at ^ 1, 0]
        cdef double near
        cdef Stretch s = Stretch(row, parity, 0, n)
        self.counts[at] = 0
        for b in range(1, stop):
            near = max(self.moved[at - 2, b], self.moved[at + 2, b], beside[b + 2 * parity - 1])
            pending[b] += max(near, beside[b], moved[b])
            moved[b] = 0
            if self.fine and pending[b] >= self.threshold:
                s.first = (b - 1) * BLOCK
                s.n = min(n - s.first, BLOCK)
                moved[b], pending[b] = self.update(s, scratch), 0
                self.counts[at] += s.n
        if not self.fine and largest(pending + 1, stop - 1) >= self.threshold:
            fill(moved + 1, self.update(s, scratch), stop - 1)
            fill(pending + 1, 0, stop - 1)
            self.counts[at] = n

    def sweep_band(self, Py_ssize_t first, Py_ssize_t stop):
        """Update some rows, except the white pixels of the outer two, which wait for `finish`.

        White follows one row behind black, while the tables between them are in the cache.
        """
        cdef double[::1] scratch = self.new_scratch() if first else self.scratch
        cdef Py_ssize_t row
        with nogil:
            for row in range(first, stop):
                self.visit(row, 0, &scratch[0])
                if row > first + 1:
                    self.visit(row - 1, 1, &scratch[0])
                self.allow_interrupt(row)

    def finish(self, rows):
        """Update the white pixels of `rows`; return the whole sweep's largest change."""
        cdef Py_ssize_t at
        for row in rows:
            self.visit(row, 1, &self.scratch[0])
        self.n_updated = 0
        for at in range(self.counts.shape[0]):
            self.n_updated += self.counts[at]
        return largest(&self.moved[0, 0], self.moved.shape[0] * self.moved.shape[1])


cdef class Propagation(Checkerboard):
    """Messages, (rows, 2, 4, K, lanes), by the pixel that receives them and the side."""

    cdef double[:, :, :, :, ::1] messages

    def __init__(self, couplings, unary, messages):
        super().__init__(couplings, unary)
        self.messages = messages

    cdef inline double* inbox(self, Py_ssize_t at, int side) noexcept nogil:
        return &self.messages[0, 0, 0, 0, 0] + (4 * at + side) * self.size

    cdef double update(self, Stretch s, double* scratch) noexcept nogil:
        cdef const Lattice* g = &self.g
        cdef const double* unary = &self.unary[s.row + 1, s.parity, 0, s.first]
        cdef const double* inbox = self.inbox(half_row(s.row, s.parity), 0) + s.first
        cdef double* fresh = scratch + self.size
        cdef double* kept
        cdef double moved, change = 0
        cdef bint linear = g.ring == SUM_PRODUCT
        cdef bint few = linear and g.form != SHARED and 2 <= g.n_states <= FEW_STATES
        cdef Edges e
        cdef int side
        for side in range(4):
            e = edges_within(g, s, side)
            if e.stop <= e.first:
                continue
            kept = self.inbox(e.half_row, side ^ 1) + e.shift
            if few:
                moved = pass_few(g, &e, unary, inbox, side, kept, self.damping)
            else:
                gather(g, unary, inbox, side, scratch, whole_vectors(e.stop))
                send(g, &e, scratch, fresh, fresh + self.size, whole_vectors(e.stop))
                rescale_message(g, fresh, fresh + self.size, whole_vectors(e.stop))
                moved = store(
                    g, fresh + e.first, kept + e.first, self.damping, linear, e.stop - e.first
                )
            change = max(change, moved)
        return change

    def summarise(self, double[:, :, :, ::1] beliefs):
        """Write the beliefs, in the ring; return the Bethe estimate of log Z."""
        cdef const Lattice* g = &self.g
        cdef double[::1] scratch = self.new_scratch(), log_sums = np.zeros(g.lanes)
        cdef Py_ssize_t row, parity, at, n
        cdef const double* unary
        cdef double* belief
        with nogil:
            for row in range(g.height - 1, -1, -1):
                for parity in range(2):
                    at, n = half_row(row, parity), n_pixels(g, parity)
                    belief = &beliefs[row + 1, parity, 0, 0]
                    unary = &self.unary[row + 1, parity, 0, 0]
                    gather(g, unary, self.inbox(at, 0), LEFT, belief, n)
                    multiply(g, self.inbox(at, LEFT), belief, n)
                    normalise_in_ring(g, belief, &log_sums[0], &scratch[0], n)
                belief = &beliefs[0, 0, 0, 0]
                for parity in range(2):
                    self.weigh_edges(row, parity, RIGHT, belief, &log_sums[0], &scratch[0])
                    self.weigh_edges(row, parity, DOWN, belief, &log_sums[0], &scratch[0])
                self.allow_interrupt(row)
        return total(&log_sums[0], g.lanes)

    cdef void weigh_edges(
        self, Py_ssize_t row, Py_ssize_t parity, int side, const double* beliefs, double* log_sums,
        double* scratch,
    ) noexcept nogil:
        """Add the log of each edge's table, summed under the cavity beliefs at its two ends."""
        cdef Edges e = edges_of(&self.g, row, parity, side)
        cdef double* crossed = scratch + self.size
        cdef double* spare = crossed + self.size
        self.cavity(beliefs, half_row(row, parity), side, scratch)
        send(&self.g, &e, scratch, crossed, spare, e.stop)
        self.cavity(beliefs, e.half_row, side ^ 1, scratch)
        multiply(&self.g, scratch + e.shift, crossed, e.stop)
        normalise_in_ring(&self.g, crossed, log_sums, spare, e.stop)

    cdef void cavity(
        self, const double* beliefs, Py_ssize_t at, int side, out_ptr out
    ) noexcept nogil:
        cdef const double* belief = beliefs + at * self.size
        cdef const double* message = self.inbox(at, side)
        cdef bint linear = self.g.ring == SUM_PRODUCT
        cdef Py_ssize_t j
        for j in range(self.size):
            out[j] = belief[j] / message[j] if linear else belief[j] - message[j]


cdef class MeanField(Checkerboard):
    """Independent beliefs, (rows, 2, K, lanes), which must be zero outside the grid."""

    cdef double[:, :, :, ::1] beliefs

    def __init__(self, couplings, unary, beliefs):
        super().__init__(couplings, unary)
        self.beliefs = beliefs

    cdef double update(self, Stretch s, double* field) noexcept nogil:
        cdef const Lattice* g = &self.g
        cdef Py_ssize_t n = s.n
        cdef double* spare = field + self.size
        cdef double* kept = &self.beliefs[s.row + 1, s.parity, 0, s.first]
        cdef Edges e
        cdef int side
        copy_planes(g, &self.unary[s.row + 1, s.parity, 0, s.first], field, whole_vectors(n))
        for side in range(4):
            e = edges_within(g, s, side)
            add_expected(g, &e, &self.beliefs[0, 0, 0, 0], field, spare, whole_vectors(e.stop))
        softmax_columns(field, g.lanes, g.n_states, self.beta, spare, whole_vectors(n))
        return store(g, field, kept, self.damping, False, n)

    def coupling(self, bint vertical):
        """Return the expected sum of the log tables along one axis."""
        cdef double[::1] field = self.new_scratch()
        cdef double* spare = &field[self.size]
        cdef Py_ssize_t row, parity
        cdef double result = 0
        cdef Edges e
        with nogil:
            for row in range(self.g.height):
                for parity in range(2):
                    e = edges_of(&self.g, row, parity, DOWN if vertical else RIGHT)
                    fill(&field[0], 0, self.size)
                    add_expected(&self.g, &e, &self.beliefs[0, 0, 0, 0], &field[0], spare, e.stop)
                    result += dot(&field[0], &self.beliefs[row + 1, parity, 0, 0], self.size)
                self.allow_interrupt(row)
        return result


cdef class Sampler(Checkerboard):
    """States, (rows, 2, lanes). A sweep draws them from the stream `key`, or else maximises."""

    cdef Py_ssize_t[:, :, ::1] states
    cdef public uint64_t key, n_drawn
    cdef public bint maximise
    cdef public double[:, ::1] sums  # (H * W, K), to which the conditionals are added; or None

    def __init__(self, couplings, unary, states):
        super().__init__(couplings, unary)
        self.states, self.sums = states, None

    cdef double update(self, Stretch s, double* field) noexcept nogil:
        cdef const Lattice* g = &self.g
        cdef Py_ssize_t j, n = s.n, n_changed = 0
        cdef Py_ssize_t* states = &self.states[s.row + 1, s.parity, s.first]
        cdef double* spare = field + self.size
        cdef Py_ssize_t* best = <Py_ssize_t*>(spare + g.lanes)
        cdef Edges e
        cdef int side
        copy_planes(g, &self.unary[s.row + 1, s.parity, 0, s.first], field, whole_vectors(n))
        for side in range(4):
            e = edges_within(g, s, side)
            add_given(g, &e, &self.states[0, 0, 0], field, whole_vectors(e.stop))
        if self.maximise:
            argmax_columns(field, g.lanes, g.n_states, spare, best, n)
            for j in range(n):
                n_changed += best[j] != states[j]
                states[j] = best[j]
            return n_changed
        softmax_columns(field, g.lanes, g.n_states, self.beta, spare, whole_vectors(n))
        self.draw(field, s.row * g.width + s.parity + 2 * s.first, states, spare, n)
        return 1

    cdef void draw(
        self, const double* chances, Py_ssize_t pixel, Py_ssize_t* states, out_ptr targets,
        Py_ssize_t n,
    ) noexcept nogil:
        cdef Py_ssize_t j, k, n_states = self.g.n_states
        cdef uint64_t key = self.key, counter = self.n_drawn + pixel
        cdef double* sums
        for j in range(n):
            targets[j] = uniform(key, counter + 2 * j)
        pick_columns(chances, self.g.lanes, n_states, targets, states, n)
        if self.sums is not None:
            for k in range(n_states):
                sums = &self.sums[pixel, k]
                for j in range(n):
                    sums[2 * j * n_states] += chances[j]
                chances += self.g.lanes


cdef class Columns(Kernel):
    """A Markov chain down each column, under the mean field of the columns beside it.

    `couplings` and `filtered` are in the ring of the chains, `logs` and `unary` in logs. `fields`
    keeps each pixel's field from the side, and `log_sums`, (2, lanes), each column's log Z.
    """

    cdef object logs
    cdef Lattice across
    cdef double[:, :, :, ::1] beliefs, fields, filtered
    cdef double[:, ::1] log_sums

    def __init__(self, couplings, logs, unary, beliefs, fields, filtered, log_sums):
        super().__init__(couplings, unary)
        self.logs, self.across = logs, view(logs)
        self.beliefs, self.fields, self.filtered = beliefs, fields, filtered
        self.log_sums = log_sums

    def sweep_lanes(self, Py_ssize_t parity, Py_ssize_t first, Py_ssize_t stop):
        """Update some columns of one parity; return the largest change."""
        cdef double[::1] scratch = self.new_scratch()
        cdef Py_ssize_t row, n = min(stop, n_pixels(&self.g, parity)) - first
        cdef double change = 0, one = 1 if self.g.ring == SUM_PRODUCT else 0
        with nogil:
            fill(&self.log_sums[parity, first], 0, n)
            fill(&scratch[0], one, self.size)
            for row in range(self.g.height):
                self.update_fields(row, parity, first, &scratch[self.size], n)
                self.descend(row, parity, first, &scratch[0], n)
                self.allow_interrupt(row)
            fill(&scratch[0], one, self.size)
            for row in range(self.g.height - 1, -1, -1):
                change = max(change, self.ascend(row, parity, first, &scratch[0], n))
                self.allow_interrupt(row)
        return change

    cdef void update_fields(
        self, Py_ssize_t row, Py_ssize_t parity, Py_ssize_t first, double* field, Py_ssize_t n
    ) noexcept nogil:
        cdef Edges e
        cdef int side
        cdef double* spare = field + self.size
        fill(field, 0, self.size)
        for side in range(LEFT, RIGHT + 1):
            e = edges_of(&self.across, row, parity, side)
            e.planes += first
            add_expected(&self.across, &e, &self.beliefs[0, 0, 0, first], field, spare, n)
        store(&self.g, field, &self.fields[row + 1, parity, 0, first], self.damping, False, n)

    cdef void weigh(
        self, Py_ssize_t row, Py_ssize_t parity, Py_ssize_t first, const double* message,
        out_ptr out, double* peaks, Py_ssize_t n,
    ) noexcept nogil:
        """Write `message` times the pixels' own weights, whose logs are lowered by `peaks`."""
        cdef const double* unary = &self.unary[row + 1, parity, 0, first]
        cdef const double* field = &self.fields[row + 1, parity, 0, first]
        cdef Py_ssize_t j, k
        for k in range(self.g.n_states):
            for j in range(k * self.g.lanes, k * self.g.lanes + n):
                out[j] = self.beta * (unary[j] + field[j])
        subtract_peaks(out, self.g.lanes, self.g.n_states, peaks, n)
        if self.g.ring == SUM_PRODUCT:
            exponentiate(&self.g, out, n)
        multiply(&self.g, message, out, n)

    cdef void descend(
        self, Py_ssize_t row, Py_ssize_t parity, Py_ssize_t first, double* message, Py_ssize_t n
    ) noexcept nogil:
        cdef double* filtered = &self.filtered[row + 1, parity, 0, first]
        cdef double* log_sums = &self.log_sums[parity, first]
        cdef double* spare = message + self.size
        cdef Edges e = edges_of(&self.g, row, parity, DOWN)
        cdef Py_ssize_t j
        self.weigh(row, parity, first, message, filtered, spare, n)
        for j in range(n):
            log_sums[j] += spare[j]
        normalise_in_ring(&self.g, filtered, log_sums, spare, n)
        if e.stop:
            e.planes += first
            send(&self.g, &e, filtered, message, spare, n)

    cdef double ascend(
        self, Py_ssize_t row, Py_ssize_t parity, Py_ssize_t first, double* message, Py_ssize_t n
    ) noexcept nogil:
        cdef const Lattice* g = &self.g
        cdef double* belief = message + self.size
        cdef double* source = belief + self.size
        cdef double* spare = source + self.size
        cdef Edges e = edges_of(g, row, parity, UP)
        memcpy(belief, message, self.size * sizeof(double))
        multiply(g, &self.filtered[row + 1, parity, 0, first], belief, n)
        if g.ring == SUM_PRODUCT:
            rescale_message(g, belief, spare, n)
        else:
            softmax_columns(belief, g.lanes, g.n_states, 1, spare, n)
        if e.stop:
            e.planes += first
            self.weigh(row, parity, first, message, source, spare, n)
            send(g, &e, source, message, spare, n)
            rescale_message(g, message, spare, n)
        return store(g, belief, &self.beliefs[row + 1, parity, 0, first], 0, False, n)
