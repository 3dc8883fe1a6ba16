# cython: auto_pickle=False
"""Sweeps over coupled chains that update one chain, or one pair, while the others are held.

Arrays have a row per state and time innermost, so that all but the recursions vectorise.
"""

import numpy as np

from pgm_ext.errors import ImpossibleEvidenceError

from libc.math cimport INFINITY, fabs, log
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from common.draws cimport pick, random_bits, uniform
from common.interrupt cimport check_interrupt
from common.vecmath cimport axpy, dot, fill, largest, out_ptr, softmax, total, vexp, vlog

# A weight below e**-300 of its step's largest is dropped, since subnormal numbers are slow. While
# no transition is rarer than RAREST_SCALED, a state lost that way can never matter again.
cdef double LOG_NEGLIGIBLE = -300
cdef double RAREST_SCALED = 1e-50
cdef double RESCALE_BELOW = 1e-30
# Mean field drops smaller probabilities, which would bar their neighbours' states as large ones do.
cdef double NEGLIGIBLE = 1e-100
cdef Py_ssize_t ALONE = -1
cdef Py_ssize_t WORK_BETWEEN_INTERRUPTS = 200_000


cdef inline double forward_scaled(
    out_ptr alpha, const double* table, Py_ssize_t n, Py_ssize_t n_steps
) noexcept nogil:
    """Turn likelihoods into forward messages, each up to a factor; return log Z."""
    cdef Py_ssize_t t, j, k
    cdef double predicted, mass = 0, log_scale = 0
    for k in range(n):
        mass += alpha[k * n_steps]
    for t in range(1, n_steps):
        mass = 0
        for k in range(n):
            predicted = alpha[t - 1] * table[k]
            for j in range(1, n):
                predicted += alpha[j * n_steps + t - 1] * table[j * n + k]
            alpha[k * n_steps + t] *= predicted
            mass += alpha[k * n_steps + t]
        if mass < RESCALE_BELOW:
            log_scale += log(mass)
            for k in range(n):
                alpha[k * n_steps + t] /= mass
            mass = 1
    return log_scale + log(mass)


cdef inline void backward(
    out_ptr alpha, const double* table, out_ptr counts, out_ptr weights, out_ptr smoothed,
    Py_ssize_t n, Py_ssize_t n_steps, bint in_logs,
) noexcept nogil:
    """Turn forward messages into marginals, the last being one already; count transitions."""
    cdef Py_ssize_t t, j, k
    cdef double share
    for t in range(n_steps - 2, -1, -1):
        fill(smoothed, 0, n)
        for k in range(n):
            share = alpha[k * n_steps + t + 1]
            share *= 1 / predecessors(alpha + t, table + k, weights, n, n_steps, in_logs)
            for j in range(n):
                smoothed[j] += share * weights[j]
                counts[j * n + k] += share * weights[j]
        for j in range(n):
            alpha[j * n_steps + t] = smoothed[j]


cdef inline double predecessors(
    const double* alpha, const double* column, double* weights,
    Py_ssize_t n, Py_ssize_t n_steps, bint in_logs,
) noexcept nogil:
    """Weigh the states that lead to one state; return what the weights must be divided by."""
    cdef Py_ssize_t j
    cdef double mass = 0
    if in_logs:
        for j in range(n):
            weights[j] = alpha[j * n_steps] + column[j * n]
        softmax(weights, weights, n)
        return 1
    for j in range(n):
        weights[j] = alpha[j * n_steps] * column[j * n]
        mass += weights[j]
    return mass


cdef void subtract_peaks(
    double* rows, out_ptr peaks, Py_ssize_t n, Py_ssize_t n_steps
) noexcept nogil:
    """Shift each column so that its largest entry is 0."""
    cdef Py_ssize_t k, t
    cdef double value
    fill(peaks, -INFINITY, n_steps)
    for k in range(n):
        for t in range(n_steps):
            value = rows[k * n_steps + t]
            peaks[t] = value if value > peaks[t] else peaks[t]
    for k in range(n):
        axpy(-1, peaks, rows + k * n_steps, n_steps)


cdef inline void exponentiate(double* logs, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t j
    cdef double value, lowest = LOG_NEGLIGIBLE
    for j in range(n):
        value = vexp(logs[j])
        logs[j] = 0.0 if logs[j] < lowest else value


cdef void normalise(double* rows, out_ptr mass, Py_ssize_t n, Py_ssize_t n_steps) noexcept nogil:
    """Scale each column to sum to 1."""
    cdef Py_ssize_t k, t
    fill(mass, 0, n_steps)
    for k in range(n):
        axpy(1, rows + k * n_steps, mass, n_steps)
    for k in range(n):
        for t in range(n_steps):
            rows[k * n_steps + t] /= mass[t]


cdef inline void add_weighted_log(
    double log_value, const double* weights, out_ptr out, Py_ssize_t n
) noexcept nogil:
    """out += log_value * weights, where 0 log 0 is 0."""
    cdef Py_ssize_t j
    for j in range(n):
        out[j] += log_value * weights[j] if weights[j] > 0 else 0.0


cdef inline void add_squares(
    const double* values, double centre, out_ptr out, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(n):
        out[j] += (values[j] - centre) * (values[j] - centre)


cdef inline double expectation(
    const double* weights, const double* logs, out_ptr terms, Py_ssize_t n
) noexcept nogil:
    """Σ weights * logs, where 0 log 0 is 0."""
    cdef Py_ssize_t j
    cdef double term
    for j in range(n):
        term = weights[j] * logs[j]
        terms[j] = term if weights[j] > 0 else 0.0
    return total(terms, n)


cdef class Sweeper:
    """Exact inference on a block, which is one chain or the product of two, given the rest.

    `layout` is a `ChainLayout`, and `width` the most states that a block may have. Sweeps that
    meet evidence of probability zero raise `ImpossibleEvidenceError`.
    """

    cdef const Py_ssize_t[::1] offsets, spans, pattern
    cdef const double[:, ::1] links, bias
    cdef const double[:, :, ::1] means
    cdef Py_ssize_t n_chains, n_steps, n_outputs
    cdef double[:, ::1] residual  # (D, T): the output less the chains' means
    # The block: its stacked states in either chain, and its transitions.
    cdef Py_ssize_t n
    cdef bint in_logs
    cdef Py_ssize_t[::1] first_state, second_state, path
    cdef double[::1] table, log_table, block_counts, weights, smoothed, scratch
    cdef double[:, ::1] field, alpha

    def __init__(self, layout, Py_ssize_t width):
        self.offsets, self.links, self.bias = layout.offsets, layout.links, layout.bias
        self.spans, self.pattern = layout.spans, layout.output.pattern
        self.means = layout.output.means
        self.residual = np.array(layout.output.values.T, order="C")
        self.n_outputs, self.n_steps = self.residual.shape[0], self.residual.shape[1]
        self.n_chains = self.offsets.shape[0] - 1
        self.first_state, self.second_state = np.empty((2, width), dtype=np.intp)
        self.table, self.log_table, self.block_counts = np.empty((3, width * width))
        self.weights, self.smoothed = np.empty((2, width))
        self.field, self.alpha = np.empty((2, width, self.n_steps))
        self.path = np.empty(self.n_steps, dtype=np.intp)
        self.scratch = np.empty(self.n_steps)

    cdef inline Py_ssize_t size(self, Py_ssize_t chain) noexcept nogil:
        return 1 if chain == ALONE else self.offsets[chain + 1] - self.offsets[chain]

    cdef int select(self, Py_ssize_t first, Py_ssize_t second) except -1 nogil:
        """Make two chains the block; `second` may be `ALONE`."""
        cdef Py_ssize_t j, k, inner = self.size(second), n = self.size(first) * inner
        cdef double link, other
        self.n, self.in_logs = n, False
        for k in range(n):
            self.first_state[k] = self.offsets[first] + k // inner
            self.second_state[k] = ALONE if second == ALONE else self.offsets[second] + k % inner
        for j in range(n):
            for k in range(n):
                link, other = self.links[self.first_state[j], self.first_state[k]], 1
                if second != ALONE:
                    other = self.links[self.second_state[j], self.second_state[k]]
                self.table[j * n + k] = link * other
                self.log_table[j * n + k] = log(link) + log(other)
                self.in_logs |= link * other < RAREST_SCALED
        if n * n * self.n_steps > WORK_BETWEEN_INTERRUPTS:
            check_interrupt()
        return 0

    cdef void measure(self, double[:, ::1] points, double scale) noexcept nogil:
        """Set `field` to `scale` times the squared distances from `points` to the block's means."""
        cdef Py_ssize_t span, start, length, p, k, d, t
        cdef double mean
        cdef double* row
        for span in range(self.spans.shape[0] - 1):
            start = self.spans[span]
            length, p = self.spans[span + 1] - start, self.pattern[start]
            for k in range(self.n):
                row = &self.field[k, start]
                fill(row, 0, length)
                for d in range(self.n_outputs):
                    mean = self.means[p, self.first_state[k], d]
                    if self.second_state[k] != ALONE:
                        mean += self.means[p, self.second_state[k], d]
                    add_squares(&points[d, start], mean, row, length)
                for t in range(length):
                    row[t] *= scale

    cdef void add_bias(self) noexcept nogil:
        """Add the start and the evidence to `field`, and bring each step's peak to 0."""
        cdef Py_ssize_t k
        for k in range(self.n):
            axpy(1, &self.bias[self.first_state[k], 0], &self.field[k, 0], self.n_steps)
            if self.second_state[k] != ALONE:
                axpy(1, &self.bias[self.second_state[k], 0], &self.field[k, 0], self.n_steps)
        subtract_peaks(&self.field[0, 0], &self.scratch[0], self.n, self.n_steps)

    cdef double filter(self, bint maximise) except? -1 nogil:
        """Pass messages forward into `alpha`, the last one normalised; return log Z."""
        cdef Py_ssize_t k, n = self.n, n_steps = self.n_steps
        cdef double* alpha = &self.alpha[0, 0]
        cdef double* last = &self.weights[0]
        cdef double log_partition
        self.in_logs |= maximise
        if self.in_logs:
            log_partition = self.forward_in_logs(maximise)
        else:
            memcpy(alpha, &self.field[0, 0], n * n_steps * sizeof(double))
            exponentiate(alpha, n * n_steps)
            # A constant size lets the compiler unroll the recursion.
            if n == 2:
                log_partition = forward_scaled(alpha, &self.table[0], 2, n_steps)
            elif n == 3:
                log_partition = forward_scaled(alpha, &self.table[0], 3, n_steps)
            elif n == 4:
                log_partition = forward_scaled(alpha, &self.table[0], 4, n_steps)
            else:
                log_partition = forward_scaled(alpha, &self.table[0], n, n_steps)
        for k in range(n):
            last[k] = self.alpha[k, n_steps - 1]
            last[k] = last[k] if self.in_logs else log(last[k])
        if self.in_logs:
            log_partition += softmax(last, last, n)
        else:
            softmax(last, last, n)
        if not log_partition > -INFINITY:
            with gil:
                raise ImpossibleEvidenceError
        for k in range(n):
            self.alpha[k, n_steps - 1] = last[k]
        return log_partition

    cdef double forward_in_logs(self, bint maximise) noexcept nogil:
        """Write log messages that peak at 0; return the sum of the shifts, NaN if one is."""
        cdef Py_ssize_t t, j, k, n = self.n
        cdef double peak, shifts = 0
        cdef double* terms = &self.weights[0]
        cdef double* message = &self.smoothed[0]
        for t in range(self.n_steps):
            for k in range(n):
                message[k] = self.field[k, t]
                if t:
                    for j in range(n):
                        terms[j] = self.alpha[j, t - 1] + self.log_table[j * n + k]
                    message[k] += largest(terms, n) if maximise else softmax(terms, terms, n)
            peak = largest(message, n)
            shifts += peak
            for k in range(n):
                self.alpha[k, t] = message[k] - peak
        return shifts

    cdef void smooth(self) noexcept nogil:
        """After `filter`, turn `alpha` into marginals, and count the transitions."""
        cdef Py_ssize_t n = self.n, n_steps = self.n_steps
        cdef double* alpha = &self.alpha[0, 0]
        cdef double* table = &self.table[0]
        cdef double* counts = &self.block_counts[0]
        cdef double* weights = &self.weights[0]
        cdef double* smoothed = &self.smoothed[0]
        fill(counts, 0, n * n)
        if self.in_logs:
            backward(alpha, &self.log_table[0], counts, weights, smoothed, n, n_steps, True)
        elif n == 2:
            backward(alpha, table, counts, weights, smoothed, 2, n_steps, False)
        elif n == 3:
            backward(alpha, table, counts, weights, smoothed, 3, n_steps, False)
        elif n == 4:
            backward(alpha, table, counts, weights, smoothed, 4, n_steps, False)
        else:
            backward(alpha, table, counts, weights, smoothed, n, n_steps, False)
        normalise(alpha, &self.scratch[0], n, n_steps)  # so that a certain state gets exactly 1

    cdef void trace_back(self, bint maximise, uint64_t key) noexcept nogil:
        """After `filter`, draw a `path`, or take the best."""
        cdef Py_ssize_t t, k, state = 0, n = self.n, n_steps = self.n_steps
        cdef double mass = 1
        cdef double* weights = &self.weights[0]
        cdef double* table = &self.log_table[0] if self.in_logs else &self.table[0]
        for k in range(n):
            weights[k] = self.alpha[k, n_steps - 1]
        for t in range(n_steps - 1, -1, -1):
            if t < n_steps - 1:
                mass = predecessors(
                    &self.alpha[0, t], table + state, weights, n, n_steps, self.in_logs
                )
            if maximise:
                state = 0
                for k in range(1, n):
                    state = k if weights[k] > weights[state] else state
            else:
                state = pick(weights, n, mass * uniform(key, t))
            self.path[t] = state


cdef class Beliefs(Sweeper):
    """Coordinate ascent on the (N, T) `marginals` of independent chains, in place.

    Each sweep returns the largest change in a probability.
    """

    cdef double[:, ::1] marginals

    def __init__(self, layout, double[:, ::1] marginals):
        super().__init__(layout, np.diff(layout.offsets).max())
        self.marginals = marginals
        for chain in range(self.n_chains):
            self.add_means(chain, -1, self.residual)

    def sweep_chains(
        self, double beta, double[:, ::1] counts, double[::1] path_terms,
        double[:, ::1] memory=None, double damping=0,
    ):
        """Give each chain its exact posterior under the others' means.

        The diagonal blocks of `counts` (N, N) get the expected transitions, and `path_terms` each
        chain's entropy plus its expected log transitions. The log-emissions keep a share `damping`
        of those in `memory` (N, T), and replace them.
        """
        cdef Py_ssize_t chain, first, j, k
        cdef double change = 0
        with nogil:
            for chain in range(self.n_chains):
                first = self.offsets[chain]
                self.release(chain, beta)
                if memory is not None:
                    self.recall(&memory[first, 0], damping)
                self.add_bias()
                path_terms[chain] = self.filter(False)
                self.smooth()
                for j in range(self.n):
                    path_terms[chain] -= expectation(
                        &self.alpha[j, 0], &self.field[j, 0], &self.scratch[0], self.n_steps
                    )
                    for k in range(self.n):
                        counts[first + j, first + k] = self.block_counts[j * self.n + k]
                change = max(change, self.adopt(chain))
                self.add_means(chain, -1, self.residual)
        return change

    def sweep_steps(self, double beta, double damping):
        """Update each variable alone: a chain's even steps at once, then its odd ones."""
        cdef Py_ssize_t chain, parity
        cdef double change = 0
        with nogil:
            for chain in range(self.n_chains):
                self.release(chain, beta)
                self.add_bias()
                for parity in range(2):
                    self.weigh_steps(chain)
                    self.damp_steps(chain, parity, damping)
                    change = max(change, self.adopt(chain))
                self.add_means(chain, -1, self.residual)
        return change

    def sweep_paths(self, const Py_ssize_t[::1] chains):
        """Put all the mass of each of `chains` on its best path under the others' means."""
        cdef Py_ssize_t i, t
        cdef double change = 0
        with nogil:
            for i in range(chains.shape[0]):
                self.release(chains[i], 1)
                self.add_bias()
                self.filter(True)
                self.trace_back(True, 0)
                fill(&self.alpha[0, 0], 0, self.n * self.n_steps)
                for t in range(self.n_steps):
                    self.alpha[self.path[t], t] = 1
                change = max(change, self.adopt(chains[i]))
                self.add_means(chains[i], -1, self.residual)
        return change

    def expected_log_weight(self):
        """Return the expected sum of the bias and of minus half the squared residuals."""
        cdef double[:, ::1] centre = np.empty((self.n_outputs, self.n_steps))
        cdef Py_ssize_t chain, k, n_cells = self.n_outputs * self.n_steps
        cdef double result = -dot(&self.residual[0, 0], &self.residual[0, 0], n_cells) / 2
        with nogil:
            for chain in range(self.n_chains):
                # Each chain adds its variance, taken about its mean so that nothing cancels.
                self.select(chain, ALONE)
                fill(&centre[0, 0], 0, n_cells)
                self.add_means(chain, 1, centre)
                self.measure(centre, -0.5)
                for k in range(self.n):
                    axpy(1, &self.bias[self.first_state[k], 0], &self.field[k, 0], self.n_steps)
                    result += expectation(
                        &self.marginals[self.first_state[k], 0], &self.field[k, 0],
                        &self.scratch[0], self.n_steps,
                    )
        return result

    cdef void add_means(self, Py_ssize_t chain, double sign, double[:, ::1] out) noexcept nogil:
        cdef Py_ssize_t span, start, state, d
        for span in range(self.spans.shape[0] - 1):
            start = self.spans[span]
            for state in range(self.offsets[chain], self.offsets[chain + 1]):
                for d in range(self.n_outputs):
                    axpy(
                        sign * self.means[self.pattern[start], state, d],
                        &self.marginals[state, start], &out[d, start], self.spans[span + 1] - start,
                    )

    cdef int release(self, Py_ssize_t chain, double beta) except -1 nogil:
        """Give a chain's mean back to the residual, and set `field` to its log-emissions."""
        self.select(chain, ALONE)
        self.add_means(chain, 1, self.residual)
        self.measure(self.residual, -beta / 2)
        return 0

    cdef void recall(self, out_ptr memory, double damping) noexcept nogil:
        cdef Py_ssize_t i
        cdef double* field = &self.field[0, 0]
        for i in range(self.n * self.n_steps):
            field[i] = damping * memory[i] + (1 - damping) * field[i]
            memory[i] = field[i]

    cdef double adopt(self, Py_ssize_t chain) noexcept nogil:
        """Copy `alpha` to the chain's marginals; return the largest change."""
        cdef Py_ssize_t k, t, half, n_steps = self.n_steps
        cdef double* changes = &self.scratch[0]
        cdef double* old
        cdef double* new
        cdef double change
        fill(changes, 0, n_steps)
        for k in range(self.n):
            old, new = &self.marginals[self.offsets[chain] + k, 0], &self.alpha[k, 0]
            for t in range(n_steps):
                change = fabs(new[t] - old[t])
                changes[t] = change if change > changes[t] else changes[t]
                old[t] = new[t]
        # Folding in halves vectorises, which a running maximum does not.
        while n_steps > 1:
            half = n_steps // 2
            n_steps -= half
            for t in range(half):
                change = changes[n_steps + t]
                changes[t] = change if change > changes[t] else changes[t]
        return changes[0]

    cdef void weigh_steps(self, Py_ssize_t chain) noexcept nogil:
        """Set `alpha` to each variable's best belief given its neighbours'."""
        cdef Py_ssize_t j, k, n = self.n, n_steps = self.n_steps
        cdef double* alpha = &self.alpha[0, 0]
        cdef double* neighbour
        cdef double* row
        memcpy(alpha, &self.field[0, 0], n * n_steps * sizeof(double))
        for k in range(n):
            row = alpha + k * n_steps
            for j in range(n):
                neighbour = &self.marginals[self.offsets[chain] + j, 0]
                add_weighted_log(self.log_table[j * n + k], neighbour, row + 1, n_steps - 1)
                add_weighted_log(self.log_table[k * n + j], neighbour + 1, row, n_steps - 1)
        subtract_peaks(alpha, &self.scratch[0], n, n_steps)
        exponentiate(alpha, n * n_steps)
        normalise(alpha, &self.scratch[0], n, n_steps)

    cdef void damp_steps(self, Py_ssize_t chain, Py_ssize_t parity, double damping) noexcept nogil:
        """Damp `alpha` at the steps of one parity, and put the present beliefs at the others."""
        cdef Py_ssize_t k, t, n_steps = self.n_steps
        cdef double* old
        cdef double* new
        cdef double held, moved, negligible = NEGLIGIBLE
        for k in range(self.n):
            old, new = &self.marginals[self.offsets[chain] + k, 0], &self.alpha[k, 0]
            for t in range(n_steps):
                held = old[t]
                moved = damping * held + (1 - damping) * new[t]
                moved = 0.0 if moved < negligible else moved
                new[t] = moved if t & 1 == parity else held


cdef class Paths(Sweeper):
    """Blocked Gibbs sampling of the (M, T) `states`, in place. Blocks have at most `width`."""

    cdef Py_ssize_t[:, ::1] states
    cdef const double[::1] variances, heard
    cdef Py_ssize_t width

    def __init__(self, layout, Py_ssize_t[:, ::1] states, Py_ssize_t width):
        super().__init__(layout, max(width, np.diff(layout.offsets).max()))
        self.states, self.width, self.variances = states, width, layout.output.variances
        self.heard = layout.heard
        for chain in range(self.n_chains):
            self.add_means(chain, -1)

    def sweep(
        self, const Py_ssize_t[::1] order, double beta, uint64_t key,
        double[:, ::1] sums=None, bint maximise=False,
    ):
        """Redraw every chain, together with the next in `order` where the two fit in a block.

        Each variable's marginal given the chains outside its block is added to `sums` (T·M, K).
        With `maximise`, each block takes its best path instead.
        """
        cdef Py_ssize_t first, second, i = 0
        with nogil:
            while i < self.n_chains:
                first, second = order[i], ALONE
                if i + 1 < self.n_chains:
                    if self.size(first) * self.size(order[i + 1]) <= self.width:
                        second = order[i + 1]
                self.release(first, second, beta)
                self.filter(maximise)
                self.trace_back(maximise, random_bits(key, i))
                self.adopt(first, &self.first_state[0])
                self.adopt(second, &self.second_state[0])
                if sums is not None:
                    self.smooth()
                    self.add_marginals(first, &self.first_state[0], sums)
                    self.add_marginals(second, &self.second_state[0], sums)
                i += 1 if second == ALONE else 2

    def residuals(self):
        """Return a view of the whitened output less the chains' means, as (D, T)."""
        return np.asarray(self.residual)

    cdef void add_means(self, Py_ssize_t chain, double sign) noexcept nogil:
        cdef Py_ssize_t d, t, state
        if chain != ALONE:
            for d in range(self.n_outputs):
                for t in range(self.n_steps):
                    state = self.offsets[chain] + self.states[chain, t]
                    self.residual[d, t] += sign * self.means[self.pattern[t], state, d]

    cdef int release(self, Py_ssize_t first, Py_ssize_t second, double beta) except -1 nogil:
        """Give a block's means back to the residual, and set `field` to its log weights."""
        self.select(first, second)
        self.add_means(first, 1)
        self.add_means(second, 1)
        self.measure(self.residual, -beta / 2)
        if self.variances is not None:
            self.widen(first, second, beta)
        self.add_bias()
        return 0

    cdef void widen(self, Py_ssize_t first, Py_ssize_t second, double beta) noexcept nogil:
        """Allow in `field` for the variances that the states add."""
        cdef Py_ssize_t chain, k, t, n_steps = self.n_steps
        cdef const double* heard = &self.heard[0]
        cdef double* others = &self.scratch[0]
        cdef double* row
        cdef double own
        # Summed afresh, since taking a large variance off a running sum would lose the small ones.
        fill(others, 1, n_steps)
        for chain in range(self.n_chains):
            if chain != first and chain != second:
                for t in range(n_steps):
                    others[t] += self.variances[self.offsets[chain] + self.states[chain, t]]
        for k in range(self.n):
            row, own = &self.field[k, 0], self.variances[self.first_state[k]]
            if second != ALONE:
                own += self.variances[self.second_state[k]]
            for t in range(n_steps):
                row[t] = row[t] / (others[t] + own) - beta / 2 * heard[t] * vlog(others[t] + own)

    cdef void adopt(self, Py_ssize_t chain, const Py_ssize_t* stacked) noexcept nogil:
        """Give a chain of the block its part of `path`."""
        cdef Py_ssize_t t
        if chain != ALONE:
            for t in range(self.n_steps):
                self.states[chain, t] = stacked[self.path[t]] - self.offsets[chain]
            self.add_means(chain, -1)

    cdef void add_marginals(
        self, Py_ssize_t chain, const Py_ssize_t* stacked, double[:, ::1] sums
    ) noexcept nogil:
        cdef Py_ssize_t t, k
        cdef double* row
        if chain != ALONE:
            for t in range(self.n_steps):
                row = &sums[t * self.n_chains + chain, 0]
                for k in range(self.n):
                    row[stacked[k] - self.offsets[chain]] += self.alpha[k, t]
