"""Sequential tree-reweighted message passing (TRW-S) on a grid.

A pass visits the pixels in reading order, or in its reverse. With log weights θ, pixel i sends

    m_ij(y) = max_x [γ b_i(x) - m_ji(x) ∓ δ_i(x) + θ_ij(x, y)] - c_ij,    b_i = θ_i + Σ_k m_ki

to the two neighbours ahead of it, where an edge of weight zero stands in for a missing one. With
γ = 1/2, adding these up at any image shows that its log weight is at most Σ c_ij, whatever the
m_ji and δ were. So the messages are floats, and one pass in doubles proves the bound.

The row through i has θ_i / 2 - λ_i, and the column θ_i / 2 + λ_i. They agree about i if λ_i is half
the horizontal messages less the vertical, and δ = damping · (the old λ - that) holds λ back.

LANES rows advance together, each a pixel behind the one above. At step t, lane j is at place t - j
of rows j, j + LANES, ... laid end to end, each padded to `period` pixels. Arrays are (steps, K,
LANES). A step keeps the messages that it receives, which are those from ahead in the next pass.

Kolmogorov, "Convergent tree-reweighted message passing for energy minimization", 2006.
Felzenszwalb and Huttenlocher, "Efficient belief propagation for early vision", 2006.
"""

import numpy as np

cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs
from libc.string cimport memset

from common.buffers cimport data_of, doubles, integers, to_cache_line
from common.interrupt cimport count_work
from common.vecmath cimport total
from grid.edges cimport (
    BANDED, LANES, LINEAR, POTTS, QUADRATIC, Edges, Parabola, edge_at, edges_from, real,
    send_banded, send_lane, send_linear, send_potts, send_quadratic, step_along, table_of,
)

cdef extern from *:
    """
    #ifdef __GNUC__
    #define prefetch(address) __builtin_prefetch(address, 0, 2)
    #else
    #define prefetch(address)
    #endif
    """
    void prefetch(const float* address) noexcept nogil
    ctypedef float* float_out "float *__restrict"
    ctypedef char* flags_out "char *__restrict"

cdef enum:
    FLOATS_PER_LINE = 16
    WORK_PER_INTERRUPT = 1 << 24

cdef enum Task:
    ASCEND
    READ
    PROVE


cdef struct Pass:
    double gamma, damping
    Py_ssize_t onward  # to the next step, in an array of (steps, K, LANES)
    double bound[LANES]  # Σ c_ij
    double magnitude[LANES]  # Σ |c_ij|


cdef inline void weigh(
    Pass* p, Py_ssize_t size, const real* unary, const real* behind, float_out ahead,
    float_out split, real* sources,
) noexcept nogil:
    """Write γ b - m_ji ∓ δ - c_ij for both axes. In floats, keep λ and the messages received.

    c_ij levels the state with the highest b, so that hopeless ones cost the others no digits.
    """
    cdef real best[LANES]
    cdef real levels[2][LANES]
    cdef real fresh[2][LANES]
    cdef real across, down, share, agreed, lag, old_across, old_down
    cdef real gamma = <real>p.gamma, damping = <real>p.damping
    cdef Py_ssize_t j, k, at, axis
    for j in range(LANES):
        best[j], levels[0][j], levels[1][j] = -INFINITY, 0, 0
    for k in range(size // LANES):
        if real is float:
            for j in range(LANES // FLOATS_PER_LINE):
                at = k * LANES + j * FLOATS_PER_LINE
                prefetch(unary + p.onward + at)
                prefetch(split + p.onward + at)
                prefetch(ahead + 2 * p.onward + at)
                prefetch(ahead + 2 * p.onward + size + at)
        for j in range(LANES):
            at, old_across, old_down = k * LANES + j, levels[0][j], levels[1][j]
            across, down = behind[at] + ahead[at], behind[size + at] + ahead[size + at]
            share, agreed = gamma * (unary[at] + across + down), <real>0.5 * (across - down)
            lag = damping * (split[at] - agreed)
            fresh[0][j], fresh[1][j] = share - ahead[at] - lag, share - ahead[size + at] + lag
            levels[0][j] = fresh[0][j] if share > best[j] else old_across
            levels[1][j] = fresh[1][j] if share > best[j] else old_down
            best[j] = max(best[j], share)
            if real is float:
                split[at] = agreed + lag
        for axis in range(2):
            at = axis * size + k * LANES
            for j in range(LANES):
                sources[at + j] = fresh[axis][j]
                if real is float:
                    ahead[at + j] = behind[at + j]
    for axis in range(2):
        for k in range(size // LANES):
            for j in range(LANES):
                sources[axis * size + k * LANES + j] -= levels[axis][j]
        for j in range(LANES):
            p.bound[j] += levels[axis][j]
            p.magnitude[j] += fabs(levels[axis][j])


cdef inline float belief_at(
    Py_ssize_t size, const float* unary, const float* behind, const float* ahead, Py_ssize_t at
) noexcept nogil:
    return unary[at] + behind[at] + behind[size + at] + ahead[at] + ahead[size + at]


cdef inline void choose(
    Py_ssize_t size, const float* unary, const float* behind, const float* ahead, float_out sources,
    int* states,
) noexcept nogil:
    """Take each pixel's best state, and write sources that allow no other."""
    cdef float best[LANES]
    cdef float belief
    cdef int chosen[LANES]
    cdef Py_ssize_t j, at
    cdef int k
    for j in range(LANES):
        best[j], chosen[j] = -INFINITY, 0
    for k in range(size // LANES):
        for j in range(LANES):
            belief = belief_at(size, unary, behind, ahead, <Py_ssize_t>k * LANES + j)
            chosen[j] = max(chosen[j], k * (belief > best[j]))
            best[j] = max(best[j], belief)
    for k in range(size // LANES):
        for j in range(LANES):
            at = <Py_ssize_t>k * LANES + j
            sources[at] = sources[size + at] = <float>0 if chosen[j] == k else <float>-INFINITY
    for j in range(LANES):
        states[j] = chosen[j]


cdef inline void flag_rivals(
    Py_ssize_t size, const float* unary, const float* behind, const float* ahead,
    const float* floors, flags_out flags, Py_ssize_t stride,
) noexcept nogil:
    """Flag the states whose beliefs reach the floors."""
    cdef float belief
    cdef Py_ssize_t j, k
    for k in range(size // LANES):
        for j in range(LANES):
            belief = belief_at(size, unary, behind, ahead, k * LANES + j)
            flags[k * stride + j] = belief >= floors[j]


cdef inline void change_lanes(
    Py_ssize_t n_states, bint backward, const real* sent, real* waiting, real* received
) noexcept nogil:
    """Hand vertical messages to the next lane. That of the last waits for the first lane."""
    cdef int j, entering = LANES - 1 if backward else 0
    cdef Py_ssize_t k, shift = 1 if backward else -1
    cdef real waited, beside
    for k in range(n_states):
        waited = waiting[k]
        for j in range(LANES):
            beside = sent[k * LANES + j + shift]
            received[k * LANES + j] = waited if j == entering else beside


@cython.final
cdef class Wavefront:
    """Messages on a grid, and the states that they point to.

    `unary` is (H, W, K) and `edges` an `EdgeTables`. Log weights leave out its constant, and
    `peaks`, the sum of the pixels' highest log weights, which must be finite before any pass.
    `scale`, a power of 2, brings the edges into the range of floats.
    """

    cdef list _arrays  # only keeps memory alive
    cdef Edges e
    cdef const double* unary
    cdef Py_ssize_t size, period, n_steps
    cdef Py_ssize_t* pixels  # (steps, LANES), with -1 for padding
    cdef double* weights  # (2, steps, 2, LANES): of the edges ahead, by direction and axis
    cdef float* own  # the unary log weights, peaking at 0
    cdef float* split  # λ
    cdef float* ahead  # (steps, 2, K, LANES)
    cdef double* scratch
    cdef Parabola* hull
    cdef Py_ssize_t* image  # (H, W), during a pass that is given one
    cdef char* flags  # (K, steps, LANES)
    cdef readonly tuple shortlist  # the flags and the pixels, for `Moves.expand`
    cdef bint backward  # the direction of the next pass
    cdef double scale, damping, margin
    cdef readonly double peaks

    def __init__(self, unary, edges, double scale, double damping):
        self._arrays, self.unary, self.scale = [unary, edges], doubles(unary), scale
        self.e, self.damping = edges_from(unary, edges), damping
        self.size, self.period = self.e.n_states * LANES, max(self.e.width, LANES)
        self.n_steps = (self.e.height + LANES - 1) // LANES * self.period + LANES - 1
        cdef Py_ssize_t n_places = self.n_steps * LANES
        self.shortlist = np.zeros((self.e.n_states, n_places), bool), np.full(n_places, -1, np.intp)
        self.flags, self.pixels = <char*>data_of(self.shortlist[0], 1), integers(self.shortlist[1])
        self.weights = self.zeros(4 * n_places)
        self.own = <float*>self.zeros(self.n_steps * self.size // 2)
        self.split = <float*>self.zeros(self.n_steps * self.size // 2)
        self.ahead = <float*>self.zeros(self.n_steps * self.size)
        self.scratch = self.zeros(6 * self.size + self.period * self.e.n_states)
        self.hull = <Parabola*>self.zeros(3 * self.e.n_states)
        with nogil:
            self.lay_out()

    cdef double* zeros(self, Py_ssize_t n) except NULL:
        self._arrays.append(np.zeros(n + 8))
        cdef double* memory = doubles(self._arrays[len(self._arrays) - 1])
        return memory + to_cache_line(memory)

    cdef void lay_out(self) noexcept nogil:
        cdef Py_ssize_t row, column, pixel, step, j, first
        cdef int side
        for row in range(self.e.height):
            for column in range(self.e.width):
                pixel, j = row * self.e.width + column, row % LANES
                step = row // LANES * self.period + column + j
                self.pixels[step * LANES + j] = pixel
                for side in range(4):
                    first = pixel - side // 2 * step_along(&self.e, side % 2)
                    if first >= 0:
                        self.weights_at(step, side // 2, side % 2)[j] = (
                            self.scale * self.e.weights[edge_at(&self.e, first, side % 2)]
                        )
        for step in range(self.n_steps):
            self.peaks += self.load(step, self.scratch)
            for j in range(self.size):
                self.own[step * self.size + j] = <float>self.scratch[j]

    cdef inline double* weights_at(self, Py_ssize_t step, bint backward, int axis) noexcept nogil:
        return self.weights + ((backward * self.n_steps + step) * 2 + axis) * LANES

    cdef double load(self, Py_ssize_t step, double* out) noexcept nogil:
        """Write a step's unary log weights, scaled and peaking at 0; return the peaks' sum."""
        cdef double peaks[LANES]
        cdef double scale = self.scale
        cdef Py_ssize_t j, k, pixel, n_states = self.e.n_states
        for j in range(LANES):
            pixel, peaks[j] = self.pixels[step * LANES + j], -INFINITY
            for k in range(n_states):
                out[k * LANES + j] = self.unary[pixel * n_states + k] if pixel >= 0 else 0
        for k in range(n_states):
            for j in range(LANES):
                peaks[j] = max(peaks[j], out[k * LANES + j])
        for k in range(n_states):
            for j in range(LANES):
                out[k * LANES + j] = scale * (out[k * LANES + j] - peaks[j])
        return total(peaks, LANES)

    cdef void send(self, Py_ssize_t step, int axis, const real* source, real* out) noexcept nogil:
        cdef real weights[LANES]
        cdef const double* exact = self.weights_at(step, self.backward, axis)
        cdef const Edges* e = &self.e
        cdef const double* table
        cdef Py_ssize_t j, first
        for j in range(LANES):
            weights[j] = <real>exact[j]
        if e.shape == POTTS:
            send_potts(e.n_states, &weights[0], source, out)
        elif e.shape == LINEAR:
            send_linear(e, &weights[0], source, out)
        elif e.shape == QUADRATIC:
            for j in range(LANES):
                send_quadratic(e, exact[j], source + j, out + j, self.hull)
        elif e.shape == BANDED:
            send_banded(e, self.backward, &weights[0], source, out)
        else:
            for j in range(LANES):
                first = self.pixels[step * LANES + j] - self.backward * step_along(e, axis)
                table = table_of(e, edge_at(e, max(first, 0), axis))
                send_lane(e.n_states, table, self.backward, weights[j], source + j, out + j)

    cdef void list_rivals(self, Py_ssize_t step, const float* behind) noexcept nogil:
        cdef float floors[LANES]
        cdef Py_ssize_t j, pixel, size = self.size
        cdef const float* own = self.own + size * step
        cdef const float* ahead = self.ahead + 2 * size * step
        for j in range(LANES):
            pixel, floors[j] = self.pixels[step * LANES + j], INFINITY
            if pixel >= 0:
                floors[j] = belief_at(size, own, behind, ahead, self.image[pixel] * LANES + j)
                floors[j] -= <float>self.margin
        flag_rivals(
            size, own, behind, ahead, floors, self.flags + step * LANES, self.n_steps * LANES
        )

    cdef double walk(self, real* behind, Task task, double gamma) except? -1 nogil:
        """Make a pass, with `behind` as scratch; return Σ c_ij."""
        cdef Py_ssize_t size = self.size, n_states = self.e.n_states, unchecked = 0
        cdef Py_ssize_t count, step, j, delay = self.period - LANES + 1
        cdef Py_ssize_t leaving = 0 if self.backward else LANES - 1
        cdef real* sources = behind + 2 * size
        cdef real* sent = behind + 4 * size
        cdef real* own = behind + 5 * size
        cdef real* waiting = behind + 6 * size  # (delay, K), a ring
        cdef float* ahead
        cdef Pass p
        cdef int states[LANES]
        memset(behind, 0, (6 * size + delay * n_states) * sizeof(real))
        memset(&p, 0, sizeof(p))
        p.gamma, p.damping, p.onward = gamma, self.damping, -size if self.backward else size
        for count in range(self.n_steps):
            step = self.n_steps - 1 - count if self.backward else count
            ahead = self.ahead + 2 * size * step
            if real is double:
                self.load(step, own)
                weigh(&p, size, own, behind, ahead, self.split + size * step, sources)
            elif task == ASCEND:
                own = self.own + size * step
                if self.image:
                    self.list_rivals(step, behind)
                weigh(&p, size, own, behind, ahead, self.split + size * step, sources)
            else:
                choose(size, self.own + size * step, behind, ahead, sources, states)
                for j in range(LANES):
                    if self.pixels[step * LANES + j] >= 0:
                        self.image[self.pixels[step * LANES + j]] = states[j]
            self.send(step, 0, sources, behind)
            self.send(step, 1, sources + size, sent)
            for j in range(n_states):
                waiting[count % delay * n_states + j] = sent[j * LANES + leaving]
            change_lanes(
                n_states, self.backward, sent, waiting + (count + 1) % delay * n_states,
                behind + size,
            )
            count_work(&unchecked, size * (4 + self.e.reach), WORK_PER_INTERRUPT)
        return (total(p.bound, LANES) + 16 * DBL_EPSILON * total(p.magnitude, LANES)) / self.scale

    def ascend(self, double gamma, image=None, double margin=0):
        """Make a pass and turn round. With `gamma` at 1/2, return the bound as floats see it.

        Given an `image`, shortlist the states whose beliefs are at most `margin` below its own.
        """
        cdef double bound
        self.image, self.margin = integers(image), self.scale * margin
        with nogil:
            bound = self.walk(<float*>self.scratch, ASCEND, gamma)
        self.backward = not self.backward
        return bound

    def prove(self):
        """Return the bound that the next pass would reach, with an allowance for rounding."""
        cdef double bound
        with nogil:
            bound = self.walk(self.scratch, PROVE, 0.5)
        return bound

    def read(self):
        """Return each pixel's best state, given those behind it and the messages from ahead.

        Choosing the pixels independently would mix the parts of optima that tie.
        """
        image = np.empty((self.e.height, self.e.width), np.intp)
        self.image = integers(image)
        with nogil:
            self.walk(<float*>self.scratch, READ, 1)
        return image
