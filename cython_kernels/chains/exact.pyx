"""Forward-backward and Viterbi over the joint states of M chains that share one output.

With s = (s_1, ..., s_M), transitions A_m and the emission e_t(s) = p(y_t | Σ_m mean_m(s_m)),

    α_t(s) = e_t(s) Σ_r α_(t-1)(r) Π_m A_m(r_m, s_m),
    β_(t-1)(r) = Σ_s β_t(s) e_t(s) Π_m A_m(r_m, s_m),    P(s_t = s | y) ∝ α_t(s) β_t(s).

Each sum is taken one chain at a time, so a step costs M K^(M+1), not K^2M. Viterbi has maxima in
place of sums.

A message is a flat tensor with an axis for each chain (axes.pxd), padded to whole vectors. The N
"stacked" states are those of all the chains, one after another. A pass holds the messages of one
block of steps. `forward` fills it from the message before the block, and `backward` then consumes
it, so a caller that keeps the messages between blocks can checkpoint.

Ghahramani and Jordan, "Factorial hidden Markov models", 1997, appendix B.
"""

import numpy as np

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.math cimport INFINITY, M_LN2, log
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from chains.axes cimport (
    TILE, Axis, greatest, least, outer_sum, padded, pull_sum, push_max, push_sum,
)
from chains.counts cimport read_family
from chains.emissions cimport Emitter, measure, penalise, weigh_residuals
from chains.log_axes cimport LogScratch, pull_posterior, push_logs
from chains.statistics cimport Chains, add_pair_marginals, count_transitions, marginalise
from common.buffers cimport checked, to_cache_line
from common.interrupt cimport count_work
from common.vecmath cimport (
    Bits, axpy, fill, largest, normalise, out_ptr, softmax, total, vexp, vlog,
)

cdef extern from *:
    """
    #define FLOOR 1e-200
    #define BACKWARD_FLOOR 1e-250
    #define LOG_FLOOR -460.0
    """
    # The scaled pass drops whatever falls below this, well before the slow subnormal numbers.
    const double FLOOR
    const double BACKWARD_FLOOR
    const double LOG_FLOOR

cdef enum:
    WORK_PER_CHECK = 20_000_000  # operations between looks for Ctrl-C
    BATCH = 512  # emissions that are exponentiated together
    N_SCRATCH = 6

# Set by the range of a double, not by data. Where no joint transition is rarer than the first, a
# state that was dropped is refilled at once. Otherwise the dropped mass, in units of FLOOR, must
# stay 1e-30 of the peak of a message, which must itself stay far above FLOOR.
cdef double RAREST_UNGUARDED = 1e-80
cdef double LEAST_PEAK = 1e-100
cdef double MOST_DROPPED = 1e170


cdef double[:, ::1] aligned_rows(Py_ssize_t n_rows, Py_ssize_t width):
    """Return uninitialised rows that start on cache lines."""
    cdef double[::1] memory = np.empty(n_rows * width + TILE)
    cdef Py_ssize_t skip = to_cache_line(&memory[0])
    return memory.base[skip : skip + n_rows * width].reshape(n_rows, width)


cdef class Trellis:
    """The emissions and transitions of the joint states, which every pass needs.

    Parameters
    ----------
    tables
        Each chain's transitions, in the domain that the pass works in.
    output
        A `ChainOutput`.
    penalties
        (n, N): minus the log weights of the stacked states in the first n steps, none negative.
        The first row includes the start.
    block_length
        The most steps that one call covers.
    """

    cdef Axis* axes
    cdef list tables  # owns what `axes` points at
    cdef Py_ssize_t n_chains, n_stacked, n_states, work
    cdef Py_ssize_t origin, n_steps  # the sequence in hand covers the steps [origin, n_steps)
    cdef readonly Py_ssize_t width  # of a message
    cdef const double[:, ::1] values, penalties
    cdef const Py_ssize_t[::1] pattern
    cdef const unsigned char[::1] informative
    cdef const double[:, :, ::1] means
    cdef double[:, ::1] joint_means, noise, messages, scratch, stages
    cdef bint has_variances
    cdef Emitter emitter
    cdef object output  # owns what `emitter` points at

    def __init__(self, tables, output, penalties, Py_ssize_t block_length):
        self.lay_out(tables)
        self.values, self.pattern, self.means = output.values, output.pattern, output.means
        self.informative = output.observed.any(axis=1).view(np.uint8)
        self.output, self.penalties = output, penalties
        self.n_steps = self.values.shape[0]
        self.messages = aligned_rows(block_length, self.width)
        self.joint_means = self.zeros(self.values.shape[1] + 1)
        self.scratch = self.zeros(N_SCRATCH)
        self.stages = self.zeros(self.n_chains)
        self.emitter = Emitter(
            self.axes, self.n_chains, self.n_stacked, self.n_states, self.values.shape[1],
            &self.means[0, 0, 0], -1, &self.joint_means[0, 0], self.joint_means.shape[1],
            NULL, NULL, read_family(output),
        )
        self.has_variances = output.variances is not None
        if self.has_variances:
            self.tabulate_noise(output.variances)

    def __dealloc__(self):
        PyMem_Free(self.axes)

    def forward(self, Py_ssize_t first, Py_ssize_t stop, double[::1] message):
        """Advance a log `message` over the steps [first, stop); return the shift taken out."""
        cdef const double* previous = &message[0]
        cdef double* current = NULL
        cdef double log_mass = 0
        cdef Py_ssize_t t
        with nogil:
            for t in range(first, stop):
                current = &self.messages[t - first, 0]
                log_mass += self.emit(t, current)
                if t and log_mass > -INFINITY:
                    log_mass += self.absorb(previous, current)
                if log_mass == -INFINITY:
                    break
                previous = current
                self.count_step()
        memcpy(&message[0], current, self.width * sizeof(double))
        return log_mass

    cdef double absorb(self, const double* previous, double* logs) noexcept nogil:
        """Add the past to a step's log weights, shifted to peak at 0; return the shift.

        This is the step of `forward`, which each pass in logs defines.
        """
        return -INFINITY

    cdef lay_out(self, tables):
        cdef double[:, ::1] both
        cdef const double[:, :] table
        cdef Py_ssize_t m, j, k, size
        self.n_chains, self.n_states, self.tables = len(tables), 1, []
        self.axes = <Axis*>checked(PyMem_Calloc(self.n_chains, sizeof(Axis)))
        for m in range(self.n_chains):
            table = tables[m]
            size = table.shape[0]
            both = np.zeros((2 * size, padded(size)))
            for j in range(size):
                for k in range(size):
                    both[j, k] = both[size + k, j] = table[j, k] + 0.0  # never -0
            self.tables.append(both.base)
            self.axes[m] = Axis(size, 0, padded(size), &both[0, 0], &both[size, 0])
            self.n_states *= size
            self.n_stacked += size
        for m in range(self.n_chains):
            self.axes[m].rest = self.n_states // self.axes[m].size
        self.width = padded(self.n_states)

    cdef double[:, ::1] zeros(self, Py_ssize_t n_rows):
        """Return rows with room for a tensor, or for the stacked states."""
        cdef Py_ssize_t width = padded(max(self.n_states, self.n_stacked)) + TILE
        cdef double[:, ::1] rows = aligned_rows(n_rows, width)
        fill(&rows[0, 0], 0, n_rows * rows.shape[1])
        return rows

    cdef tabulate_noise(self, const double[::1] variances):
        """Keep each joint state's precision in noise[0], and half its log variance in noise[1]."""
        cdef Py_ssize_t s
        self.noise = self.zeros(2)
        outer_sum(self.axes, self.n_chains, &variances[0], 1, &self.noise[0, 0])
        for s in range(self.n_states):
            self.noise[1, s] = vlog(1 + self.noise[0, s]) / 2
            self.noise[0, s] = 1 / (1 + self.noise[0, s])
        self.emitter.precisions, self.emitter.log_deviations = &self.noise[0, 0], &self.noise[1, 0]

    @cython.final
    cdef inline int count_step(self) except -1 nogil:
        cdef Py_ssize_t work = self.n_states * (self.n_stacked + self.values.shape[1])
        return count_work(&self.work, work, WORK_PER_CHECK)

    @cython.final
    cdef inline double emit(self, Py_ssize_t t, out_ptr logs) noexcept nogil:
        """Write the log weights of step t, shifted to peak at 0, and return the shift."""
        cdef Py_ssize_t s, width = padded(self.n_states)
        cdef double lowest
        if self.informative[self.pattern[t]]:
            measure(&self.emitter, self.pattern[t], &self.values[t, 0], logs)
        else:
            fill(logs, 0, self.n_states)
            fill(logs + self.n_states, INFINITY, width - self.n_states)
        lowest = least(logs, width)
        t -= self.origin
        if t < self.penalties.shape[0] and greatest(&self.penalties[t, 0], self.n_stacked) > 0:
            lowest += penalise(
                &self.emitter, &self.penalties[t, 0], lowest, logs, &self.scratch[0, 0]
            )
        else:
            for s in range(width):
                logs[s] = lowest - logs[s]
        return -lowest if lowest < INFINITY else -INFINITY


cdef class Smoother(Trellis):
    """A pass that adds up what the posterior over each step's joint states says."""

    cdef double[:, ::1] marginals, residuals, sums, tallies
    cdef const double[:, ::1] drivers
    cdef const Py_ssize_t[::1] columns
    cdef Chains chains
    cdef double[:, :, ::1] counts, products
    cdef double[::1] excess
    cdef bint learning, tallying
    cdef Py_ssize_t summed_pattern

    def write_marginals(self, double[:, ::1] marginals, const Py_ssize_t[::1] columns):
        """Have `backward` write step t's marginal of chain m at marginals[t, columns[m]:]."""
        self.marginals, self.columns = marginals, columns
        self.chains = Chains(self.axes, &columns[0], self.n_chains, self.n_stacked, self.n_states)

    def write_statistics(self, counts, products, residuals, excess):
        """Have `backward` also add to these zeroed arrays; `columns` must stack the states.

        `counts` is (M, K, K), padded. The rest are as in `ChainStatistics`, except that only the
        upper triangle of `products` is written.
        """
        self.counts, self.products = counts, products
        self.residuals, self.excess = residuals, excess
        self.sums = self.zeros(2)  # over steps: of the posterior, and of the terms of `excess`
        self.summed_pattern = self.pattern[self.n_steps - 1]
        self.learning = True

    def write_tallies(self, drivers, tallies):
        """Have a learning pass also add drivers[t, c] times step t's posterior to tallies[c]."""
        self.drivers, self.tallies, self.tallying = drivers, tallies, True

    def record_filtered(self, Py_ssize_t first, Py_ssize_t stop):
        """Write the marginals of the messages of the block that `forward` just went over."""
        cdef Py_ssize_t t
        for t in range(first, stop):
            self.weigh_message(&self.messages[t - first, 0], &self.scratch[1, 0])
            self.record(t, &self.scratch[1, 0])

    cdef void weigh_message(self, const double* message, double* weights) noexcept nogil:
        """Write weights in proportion to a forward message's probabilities."""
        memcpy(weights, message, self.width * sizeof(double))

    @cython.final
    cdef inline void record(self, Py_ssize_t t, double* posterior) noexcept nogil:
        """Take in the posterior of step t, and destroy it. The last step comes first."""
        cdef double* row = &self.marginals[t, 0]
        cdef Py_ssize_t m
        if self.learning:
            self.record_statistics(t, posterior)
        marginalise(&self.chains, 0, self.n_states, posterior, row)
        for m in range(self.n_chains):
            normalise(row + self.columns[m], self.axes[m].size)

    cdef void record_statistics(self, Py_ssize_t t, const double* posterior) noexcept nogil:
        cdef Py_ssize_t c
        for c in range(self.drivers.shape[1] if self.tallying else 0):
            axpy(self.drivers[t, c], posterior, &self.tallies[c, 0], self.n_states)
        if self.pattern[t] != self.summed_pattern:
            self.record_products()
            self.summed_pattern = self.pattern[t]
        axpy(1, posterior, &self.sums[0, 0], self.n_states)
        if self.has_variances and self.informative[self.pattern[t]]:
            weigh_residuals(
                &self.emitter, self.pattern[t], self.values[t, 0], posterior, &self.scratch[0, 0],
                &self.sums[1, 0],
            )
            marginalise(&self.chains, 0, self.n_states, &self.scratch[0, 0], &self.residuals[t, 0])
        if t == 0:
            self.record_products()
            if self.has_variances:
                marginalise(&self.chains, 0, self.n_states, &self.sums[1, 0], &self.excess[0])

    cdef void record_products(self) noexcept nogil:
        """Move the posterior summed over a run of steps into the chains' pairwise joints."""
        add_pair_marginals(
            &self.chains, &self.sums[0, 0], &self.products[self.summed_pattern, 0, 0],
            &self.scratch[0, 0], &self.scratch[1, 0],
        )
        fill(&self.sums[0, 0], 0, self.n_states)


@cython.final
cdef class ScaledPass(Smoother):
    """Forward-backward on probabilities, rescaled by a power of two at each step.

    Entries below FLOOR are dropped. That cannot matter where every joint transition is likely
    enough to refill them. Otherwise the pass carries a bound on the mass that was dropped through
    the same recursion, and gives up as soon as that stops being negligible.
    """

    cdef double[:, ::1] emissions, dropped
    cdef bint guarded
    cdef Py_ssize_t n_guarded  # steps that `dropped` has been through

    def __init__(self, tables, output, penalties, Py_ssize_t block_length):
        cdef double rarest = 1
        cdef Py_ssize_t m, j, size
        cdef Axis axis
        super().__init__(tables, output, penalties, block_length)
        self.emissions = aligned_rows(block_length, self.width)
        self.dropped = self.zeros(1)  # in units of FLOOR
        for m in range(self.n_chains):
            axis, size = self.axes[m], self.axes[m].size
            rarest *= min([least(&axis.table[j * axis.stride], size) for j in range(size)])
        self.guarded = rarest < RAREST_UNGUARDED

    def forward(self, Py_ssize_t first, Py_ssize_t stop, double[::1] message):
        """Advance `message` over the steps [first, stop); return their part of log Z.

        The result is -inf where this pass cannot vouch for it.
        """
        cdef double log_mass
        with nogil:
            log_mass = self.filter(first, stop, &message[0])
        return log_mass

    def log_total(self, const double[::1] message):
        """Return the part of log Z that is left in the last step's message."""
        return log(total(&message[0], self.n_states))

    def backward(
        self, Py_ssize_t first, Py_ssize_t stop, const double[::1] before, double[::1] message
    ):
        """Record the block that `forward` just went over from `before`, and move `message` back."""
        with nogil:
            self.smooth(first, stop, &before[0], &message[0])

    def smooth_each(self, const Py_ssize_t[::1] bounds):
        """Run both passes on each of the sequences between `bounds`, none longer than a block.

        Return the sum of their log Z, or -inf as `forward` does.
        """
        cdef double[::1] message = np.zeros(self.width)
        cdef double log_mass = 0
        cdef Py_ssize_t i
        with nogil:
            for i in reversed(range(bounds.shape[0] - 1)):  # `record` wants step 0 last
                self.origin, self.n_steps, self.n_guarded = bounds[i], bounds[i + 1], 0
                fill(&self.dropped[0, 0], 0, self.width)
                log_mass += self.filter(self.origin, self.n_steps, &message[0])
                if log_mass == -INFINITY:
                    break
                log_mass += log(total(&message[0], self.n_states))
                self.smooth(self.origin, self.n_steps, NULL, &message[0])
        return log_mass

    cdef double filter(self, Py_ssize_t first, Py_ssize_t stop, double* message) except? -1 nogil:
        cdef Py_ssize_t batch, t, start, end, length = max(1, BATCH // self.width)
        cdef const double* previous = message
        cdef double* current = NULL
        cdef double log_mass = 0
        cdef int64_t exponent = 0
        for batch in range((stop - first + length - 1) // length):
            start = first + batch * length
            end = min(start + length, stop)
            log_mass += self.weigh(start, end, &self.emissions[start - first, 0])
            if log_mass == -INFINITY:
                return log_mass
            for t in range(start, end):
                current = &self.messages[t - first, 0]
                exponent += self.advance(t, previous, &self.emissions[t - first, 0], current)
                if self.guarded and not self.is_safe(t, &self.emissions[t - first, 0], current):
                    return -INFINITY
                previous = current
                self.count_step()
        memcpy(message, current, self.width * sizeof(double))
        return log_mass + exponent * M_LN2

    cdef int smooth(
        self, Py_ssize_t first, Py_ssize_t stop, const double* before, double* message
    ) except -1 nogil:
        cdef double* future = &self.scratch[4, 0]
        cdef double* alpha
        cdef Py_ssize_t t, s, width = padded(self.n_states)
        memcpy(future, message, width * sizeof(double))
        if stop == self.n_steps:
            fill(future, 1 / total(&self.messages[stop - first - 1, 0], width), width)
        for t in reversed(range(first, stop)):
            alpha = &self.messages[t - first, 0]
            for s in range(width):
                alpha[s] *= future[s]
            self.record(t, alpha)
            if t > self.origin:
                alpha = alpha - width if t > first else <double*>before
                self.retreat(alpha, &self.emissions[t - first, 0], future)
            self.count_step()
        memcpy(message, future, width * sizeof(double))
        return 0

    cdef double weigh(self, Py_ssize_t first, Py_ssize_t stop, double* emissions) noexcept nogil:
        """Write the emissions of some steps, each peaking at 1; return the log of their scale."""
        cdef Py_ssize_t t, s, width = padded(self.n_states)
        cdef double log_scale = 0
        for t in range(first, stop):
            log_scale += self.emit(t, emissions + (t - first) * width)
        for s in range((stop - first) * width):
            emissions[s] = vexp(-1e3 if emissions[s] < LOG_FLOOR else emissions[s])
        return log_scale

    cdef inline const double* predict(self, const double* message) noexcept nogil:
        cdef Py_ssize_t m
        for m in range(self.n_chains):
            push_sum(&self.axes[m], message, &self.scratch[2 + (m & 1), 0])
            message = &self.scratch[2 + (m & 1), 0]
        return message

    cdef inline int64_t advance(
        self, Py_ssize_t t, const double* previous, out_ptr emission, out_ptr current
    ) noexcept nogil:
        """Take one step, folding its scale 2**-exponent into `emission`; return the exponent."""
        cdef Py_ssize_t s, width = padded(self.n_states)
        cdef const double* predicted
        cdef Bits scale
        cdef int64_t exponent
        cdef double value
        if t == self.origin:
            memcpy(current, emission, width * sizeof(double))
            return 0
        scale.value = greatest(previous, width)
        exponent = <int64_t>(scale.bits >> 52) - 1023
        scale.bits = <size_t>(1023 - exponent) << 52
        predicted = self.predict(previous)
        for s in range(width):
            emission[s] *= scale.value
            value = predicted[s] * emission[s]
            current[s] = 0 if value < FLOOR else value
        return exponent

    cdef bint is_safe(
        self, Py_ssize_t t, const double* emission, const double* kept
    ) noexcept nogil:
        """Bring the bound on the dropped mass up to step t, and say whether it is negligible."""
        cdef double* dropped = &self.dropped[0, 0]
        cdef const double* predicted
        cdef double peak
        cdef Py_ssize_t s
        if t < self.n_guarded:
            return True
        self.n_guarded = t + 1
        predicted = self.predict(dropped)
        for s in range(self.n_states):
            dropped[s] = predicted[s] * emission[s] + 1
        peak = greatest(kept, self.width)
        return peak > LEAST_PEAK and greatest(dropped, self.width) < MOST_DROPPED * peak

    cdef inline void retreat(
        self, const double* previous, const double* emission, double* future
    ) noexcept nogil:
        """Move `future` back over one step, given the forward message of the step before."""
        cdef Py_ssize_t m, s, width = padded(self.n_states)
        cdef double* source = &self.scratch[2 + (self.n_chains & 1), 0]
        cdef double* target
        cdef double value
        for s in range(width):
            value = future[s] * emission[s]
            source[s] = 0 if value < BACKWARD_FLOOR else value
        if self.learning:
            memcpy(&self.stages[0, 0], previous, width * sizeof(double))
            for m in range(1, self.n_chains):
                push_sum(&self.axes[m - 1], &self.stages[m - 1, 0], &self.stages[m, 0])
        for m in reversed(range(self.n_chains)):
            if self.learning:
                count_transitions(
                    &self.axes[m], &self.stages[m, 0], source, &self.counts[m, 0, 0],
                    self.counts.shape[2], &self.scratch[5, 0],
                )
            target = &self.scratch[2 + (m & 1), 0] if m else future
            pull_sum(&self.axes[m], source, target, &self.scratch[5, 0])
            source = target


@cython.final
cdef class LogPass(Smoother):
    """Forward-backward on logarithms, which loses nothing. `tables` are logarithms too.

    Going backwards, each state divides its posterior among its predecessors.
    """

    def log_total(self, const double[::1] message):
        """Return the part of log Z that is left in the last step's message."""
        return softmax(&message[0], &self.scratch[0, 0], self.n_states)

    def backward(
        self, Py_ssize_t first, Py_ssize_t stop, const double[::1] before, double[::1] message
    ):
        """Record the block that `forward` just went over from `before`, and move `message` back."""
        cdef double* posterior = &message[0]
        cdef double* alpha
        cdef Py_ssize_t t, m
        with nogil:
            if stop == self.n_steps:
                softmax(&self.messages[stop - first - 1, 0], posterior, self.n_states)
            for t in reversed(range(first, stop)):
                alpha = &self.messages[t - first, 0]
                memcpy(alpha, posterior, self.width * sizeof(double))
                self.record(t, alpha)
                if t:
                    alpha = alpha - self.width if t > first else <double*>&before[0]
                    self.predict(alpha)
                    for m in reversed(range(self.n_chains)):
                        self.retreat(m, &self.stages[m - 1, 0] if m else alpha, posterior)
                self.count_step()

    def step(self, Py_ssize_t t, double[::1] message):
        """Move a log `message` that sums to 1 over step t alone, and write its marginals.

        Return the step's part of log Z. If that is -inf, `message` is as it was.
        """
        cdef double* current = &self.messages[0, 0]
        cdef double log_total, log_mass = self.emit(t, current)
        cdef Py_ssize_t s
        if t and log_mass > -INFINITY:
            log_mass += self.absorb(&message[0], current)
        if not log_mass > -INFINITY:
            return -INFINITY
        log_total = softmax(current, &self.scratch[1, 0], self.n_states)
        for s in range(self.width):
            message[s] = current[s] - log_total
        self.record(t, &self.scratch[1, 0])
        return log_mass + log_total

    cdef void weigh_message(self, const double* message, double* weights) noexcept nogil:
        softmax(message, weights, self.n_states)

    cdef double absorb(self, const double* previous, double* logs) noexcept nogil:
        cdef const double* predicted = self.predict(previous)
        cdef Py_ssize_t s, best = 0
        cdef double emission, peak = -INFINITY
        for s in range(self.n_states):
            if predicted[s] + logs[s] > peak:
                peak, best = predicted[s] + logs[s], s
        # Shifted apart, since a huge emission would round away the prediction's digits.
        emission = logs[best]
        for s in range(self.n_states):
            logs[s] = (logs[s] - emission) + (predicted[s] - predicted[best])
        return peak

    cdef const double* predict(self, const double* message) noexcept nogil:
        """Apply every chain's transitions, leaving the result after chain m in stages[m]."""
        cdef Py_ssize_t m
        for m in range(self.n_chains):
            push_logs(&self.axes[m], message, &self.stages[m, 0], self.log_scratch())
            message = &self.stages[m, 0]
        return message

    cdef void retreat(self, Py_ssize_t m, const double* message, double* posterior) noexcept nogil:
        cdef double* counts = &self.counts[m, 0, 0] if self.learning else NULL
        cdef Py_ssize_t stride = self.counts.shape[2] if self.learning else 0
        pull_posterior(&self.axes[m], message, posterior, counts, stride, self.log_scratch())

    cdef inline LogScratch log_scratch(self) noexcept nogil:
        return LogScratch(&self.scratch[2, 0], &self.scratch[3, 0], &self.scratch[4, 0])


@cython.final
cdef class ViterbiPass(Trellis):
    """The most probable path. `tables` are logarithms.

    There are no back-pointers: finding one predecessor afresh costs less than storing them all.
    """

    def log_total(self, const double[::1] message):
        """Return the part of the best score that is left in the last step's message."""
        return largest(&message[0], self.n_states)

    def backward(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t[:, ::1] path):
        """Fill in the (T, M) `path` over the block that `forward` just went over."""
        cdef double* links = &self.scratch[1, 0]
        cdef double* costs = &self.scratch[2, 0]
        cdef double lowest
        cdef Py_ssize_t t, m, s, place, best
        cdef Axis* axis
        with nogil:
            for t in reversed(range(first, stop)):
                if t + 1 < self.n_steps:
                    place = 0
                    for m in range(self.n_chains):
                        axis = &self.axes[m]
                        for s in range(axis.size):
                            links[place + s] = axis.transposed[path[t + 1, m] * axis.stride + s]
                        place += axis.size
                    outer_sum(self.axes, self.n_chains, links, 1, costs)
                else:
                    fill(costs, 0, self.n_states)
                for s in range(self.n_states):
                    costs[s] = 0 - (costs[s] + self.messages[t - first, s])
                lowest, best = least(costs, self.n_states), 0
                while costs[best] > lowest:
                    best += 1
                for m in reversed(range(self.n_chains)):
                    path[t, m], best = best % self.axes[m].size, best // self.axes[m].size

    cdef double absorb(self, const double* previous, double* logs) noexcept nogil:
        cdef const double* message = previous
        cdef Py_ssize_t m, s
        cdef double lowest
        for m in range(self.n_chains):
            push_max(&self.axes[m], message, &self.scratch[2 + (m & 1), 0])
            message = &self.scratch[2 + (m & 1), 0]
        for s in range(self.n_states):
            logs[s] = 0 - (logs[s] + message[s])
        lowest = least(logs, self.n_states)
        for s in range(self.n_states):
            logs[s] = lowest - logs[s]
        return -lowest
