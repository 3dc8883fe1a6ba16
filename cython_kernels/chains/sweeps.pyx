"""Sweeps over coupled chains that update one chain, or one pair, while the others are held.

The output y is whitened. Chain m sees the residual r_t = y_t - Σ over the other chains of their
means, expected or sampled, and so at the inverse temperature β has the log-emissions

    h_t(k) = -β |r_t - mean_m(k)|² / 2.

Structured mean field gives the chain its exact posterior under h (recursions.pxd), and blocked
Gibbs sampling draws a path from that. Naive mean field updates single steps:

    q_t(k) ∝ exp(h_t(k) + Σ_j q_(t-1)(j) log A(j, k) + Σ_j q_(t+1)(j) log A(k, j)).

Gibbs sampling also takes the discrete outputs of counts.pxd, with -β times their cost as h.

Arrays have a row per state and time innermost, so that all but the recursions vectorise. The N
"stacked" states are those of all the chains, one after another.

Ghahramani and Jordan, "Factorial hidden Markov models", 1997, sections 3.3 to 3.5.
"""

import numpy as np

from pgm_ext.errors import ImpossibleEvidenceError

from libc.math cimport INFINITY, fabs, log
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from chains.counts cimport Family, read_family, to_surprises
from chains.recursions cimport forward, forward_in_logs, smooth_chain, trace_path
from common.columns cimport divide_columns, subtract_peaks, sum_columns
from common.draws cimport random_bits
from common.interrupt cimport check_interrupt
from common.vecmath cimport (
    add_products, axpy, dot, exp_above, fill, out_ptr, rescale, softmax, total, vlog, weigh,
)

# A weight below e**-300 of its step's largest is dropped, since subnormal numbers are slow. While
# no transition is rarer than RAREST_SCALED, a state lost that way can never matter again.
cdef double LOG_NEGLIGIBLE = -300
cdef double RAREST_SCALED = 1e-50
# Mean field drops smaller probabilities, which would bar their neighbours' states as large ones do.
cdef double NEGLIGIBLE = 1e-100
# A sampler takes a rate of zero for this, so that it can leave a start that the counts rule out.
cdef double LEAST_RATE = 1e-300
cdef Py_ssize_t ALONE = -1
cdef Py_ssize_t WORK_BETWEEN_INTERRUPTS = 200_000


cdef inline void exponentiate(double* logs, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t j
    cdef double lowest = LOG_NEGLIGIBLE
    for j in range(n):
        logs[j] = exp_above(logs[j], lowest)


cdef inline void add_weighted_log(
    double log_value, const double* weights, out_ptr out, Py_ssize_t n
) noexcept nogil:
    """out += log_value * weights, where 0 log 0 is 0."""
    cdef Py_ssize_t j
    for j in range(n):
        out[j] += weigh(weights[j], log_value)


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
    for j in range(n):
        terms[j] = weigh(weights[j], logs[j])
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
        subtract_peaks(&self.field[0, 0], self.n_steps, self.n, &self.scratch[0], self.n_steps)

    cdef double filter(self, bint maximise) except? -1 nogil:
        """Pass messages forward into `alpha`, the last one normalised; return log Z."""
        cdef Py_ssize_t k, n = self.n, n_steps = self.n_steps
        cdef double* alpha = &self.alpha[0, 0]
        cdef double* last = &self.weights[0]
        cdef double log_partition
        self.in_logs |= maximise
        if self.in_logs:
            log_partition = forward_in_logs(
                &self.field[0, 0], &self.log_table[0], alpha, last, &self.smoothed[0], n, n_steps,
                maximise,
            )
        else:
            memcpy(alpha, &self.field[0, 0], n * n_steps * sizeof(double))
            exponentiate(alpha, n * n_steps)
            log_partition = forward(alpha, &self.table[0], n, n_steps)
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

    cdef void smooth(self) noexcept nogil:
        """After `filter`, turn `alpha` into marginals, and count the transitions."""
        cdef Py_ssize_t n = self.n, n_steps = self.n_steps
        cdef double* alpha = &self.alpha[0, 0]
        smooth_chain(
            alpha, &self.log_table[0] if self.in_logs else &self.table[0], &self.block_counts[0],
            &self.weights[0], &self.smoothed[0], n, n_steps, self.in_logs,
        )
        sum_columns(alpha, n_steps, n, &self.scratch[0], n_steps)
        divide_columns(alpha, n_steps, n, &self.scratch[0], n_steps)

    cdef void trace_back(self, bint maximise, uint64_t key) noexcept nogil:
        """After `filter`, draw a `path`, or take the best."""
        trace_path(
            &self.alpha[0, 0], &self.log_table[0] if self.in_logs else &self.table[0],
            &self.weights[0], &self.path[0], self.n, self.n_steps, self.in_logs, maximise, key,
        )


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
        chain's entropy plus its expected log transitions. The log-emissions keep a fraction
        `damping` of those in `memory` (N, T), and replace them.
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
        subtract_peaks(alpha, n_steps, n, &self.scratch[0], n_steps)
        exponentiate(alpha, n * n_steps)
        sum_columns(alpha, n_steps, n, &self.scratch[0], n_steps)
        divide_columns(alpha, n_steps, n, &self.scratch[0], n_steps)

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
    cdef Family family  # if discrete, `residual` holds the counts throughout
    cdef object output  # owns what `family` points at
    cdef double[:, ::1] others, predictors  # (C, steps of a span)

    def __init__(self, layout, Py_ssize_t[:, ::1] states, Py_ssize_t width):
        super().__init__(layout, max(width, np.diff(layout.offsets).max()))
        self.states, self.width, self.variances = states, width, layout.output.variances
        self.heard = layout.heard
        self.output, self.family = layout.output, read_family(layout.output)
        if self.family.discrete:
            self.others, self.predictors = np.empty((2, self.n_outputs, np.diff(self.spans).max()))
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
        if chain != ALONE and not self.family.discrete:
            for d in range(self.n_outputs):
                for t in range(self.n_steps):
                    state = self.offsets[chain] + self.states[chain, t]
                    self.residual[d, t] += sign * self.means[self.pattern[t], state, d]

    cdef int release(self, Py_ssize_t first, Py_ssize_t second, double beta) except -1 nogil:
        """Give a block's means back to the residual, and set `field` to its log weights."""
        self.select(first, second)
        self.add_means(first, 1)
        self.add_means(second, 1)
        if self.family.discrete:
            self.measure_counts(first, second, beta)
        else:
            self.measure(self.residual, -beta / 2)
        if self.variances is not None:
            self.widen(first, second, beta)
        self.add_bias()
        return 0

    cdef void measure_counts(self, Py_ssize_t first, Py_ssize_t second, double beta) noexcept nogil:
        """Set `field` to -β times the costs, less their offsets."""
        cdef Py_ssize_t span, start, length, p, chain, state, k, c, t, stride = self.others.shape[1]
        cdef double term
        cdef double* row
        for span in range(self.spans.shape[0] - 1):
            start = self.spans[span]
            length, p = self.spans[span + 1] - start, self.pattern[start]
            # Summed afresh, since a running sum would not come back to a rate of exactly zero.
            for c in range(self.n_outputs):
                fill(&self.others[c, 0], 0, length)
                for chain in range(self.n_chains):
                    if chain != first and chain != second:
                        for t in range(length):
                            state = self.offsets[chain] + self.states[chain, start + t]
                            self.others[c, t] += self.means[p, state, c]
            for k in range(self.n):
                for c in range(self.n_outputs):
                    term = self.means[p, self.first_state[k], c]
                    if second != ALONE:
                        term += self.means[p, self.second_state[k], c]
                    for t in range(length):
                        self.predictors[c, t] = self.others[c, t] + term
                row = &self.field[k, start]
                to_surprises(&self.family, &self.predictors[0, 0], stride, length, LEAST_RATE, row)
                for c in range(self.n_outputs):
                    add_products(1, &self.residual[c, start], &self.predictors[c, 0], row, length)
                rescale(row, -beta, length)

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
