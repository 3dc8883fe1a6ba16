# cython: auto_pickle=False
"""Exact passes over the joint states of coupled chains, one block of steps at a time.

A pass holds one block's messages. `forward` fills it from the message before the block, and
`backward` then consumes it, so a caller that keeps the messages between blocks can checkpoint.
"""

import numpy as np

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.math cimport INFINITY, M_LN2, log
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from chains.axes cimport (
    SMALL, TILE, Axis, greatest, least, mix_row, outer_sum, padded, pull_sum, push_max, push_sum,
    transpose,
)
from common.interrupt cimport check_interrupt
from common.vecmath cimport Bits, axpy, dot, fill, largest, out_ptr, softmax, total, vexp, vlog

cdef extern from *:
    """
    #define FLOOR 1e-200
    #define LOG_FLOOR -460.0
    """
    # The scaled pass drops whatever falls below this, well before the slow subnormal numbers.
    const double FLOOR
    const double LOG_FLOOR

cdef enum:
    WORK_PER_CHECK = 20_000_000  # operations between looks for Ctrl-C
    BATCH = 512  # emissions that are exponentiated together
    N_SCRATCH = 6


cdef double[:, ::1] aligned_rows(Py_ssize_t n_rows, Py_ssize_t width):
    """Return uninitialised rows that start on cache lines."""
    cdef double[::1] memory = np.empty(n_rows * width + TILE)
    cdef Py_ssize_t skip = (-(<size_t>&memory[0] // sizeof(double))) % TILE
    return memory.base[skip : skip + n_rows * width].reshape(n_rows, width)


cdef class Trellis:
    """The emissions and transitions of the joint states, which every pass needs.

    Parameters
    ----------
    tables
        Each chain's transitions, in the domain that the pass works in.
    output
        A `WhitenedOutput`.
    penalties
        (n, N): minus the log weights of the stacked states in the first n steps, none negative.
        The first row includes the start.
    block_length
        The most steps that one call covers.
    """

    cdef Axis* axes
    cdef list tables  # owns what `axes` points at
    cdef Py_ssize_t n_chains, n_stacked, n_states, work, current_pattern
    cdef Py_ssize_t origin, n_steps  # the sequence in hand covers the steps [origin, n_steps)
    cdef readonly Py_ssize_t width  # of a message
    cdef const double[:, ::1] values, penalties
    cdef const Py_ssize_t[::1] pattern
    cdef const unsigned char[::1] informative
    cdef const double[:, :, ::1] means
    cdef double[:, ::1] joint_means, noise, messages, scratch, stages
    cdef bint has_variances

    def __init__(self, tables, output, penalties, Py_ssize_t block_length):
        self.lay_out(tables)
        self.values, self.pattern, self.means = output.values, output.pattern, output.means
        self.informative = output.observed.any(axis=1).view(np.uint8)
        self.penalties = penalties
        self.n_steps = self.values.shape[0]
        self.current_pattern = -1
        self.messages = aligned_rows(block_length, self.width)
        self.joint_means = self.zeros(self.values.shape[1])
        self.scratch = self.zeros(N_SCRATCH)
        self.stages = self.zeros(self.n_chains)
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
        self.axes = <Axis*>PyMem_Calloc(self.n_chains, sizeof(Axis))
        if self.axes == NULL:
            raise MemoryError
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

    @cython.final
    cdef inline int count_step(self) except -1 nogil:
        self.work += self.n_states * (self.n_stacked + self.values.shape[1])
        if self.work > WORK_PER_CHECK:
            self.work = 0
            check_interrupt()
        return 0

    cdef void use_pattern(self, Py_ssize_t p) noexcept nogil:
        cdef Py_ssize_t d, s, n_outputs = self.values.shape[1]
        self.current_pattern = p
        for d in range(n_outputs):
            outer_sum(
                self.axes, self.n_chains, &self.means[p, 0, d], n_outputs, &self.joint_means[d, 0]
            )
        for s in range(self.n_states, self.width):
            self.joint_means[0, s] = INFINITY  # so that padding is never likely

    @cython.final
    cdef inline double emit(self, Py_ssize_t t, out_ptr logs) noexcept nogil:
        """Write the log weights of step t, shifted to peak at 0, and return the shift."""
        cdef Py_ssize_t s, width = padded(self.n_states)
        cdef double lowest
        if self.informative[self.pattern[t]]:
            self.measure(t, logs)
        else:
            fill(logs, 0, self.n_states)
            fill(logs + self.n_states, INFINITY, width - self.n_states)
        lowest = least(logs, width)
        t -= self.origin
        if t < self.penalties.shape[0] and greatest(&self.penalties[t, 0], self.n_stacked) > 0:
            lowest += self.penalise(t, lowest, logs)
        else:
            for s in range(width):
                logs[s] = lowest - logs[s]
        return -lowest if lowest < INFINITY else -INFINITY

    @cython.final
    cdef inline void measure(self, Py_ssize_t t, out_ptr costs) noexcept nogil:
        """Write minus the log density of step t's output, without its constant."""
        cdef Py_ssize_t d, s, width = padded(self.n_states)
        cdef double value = self.values[t, 0]
        cdef const double* means = &self.joint_means[0, 0]
        if self.pattern[t] != self.current_pattern:
            self.use_pattern(self.pattern[t])
        for s in range(width):
            costs[s] = 0.5 * (value - means[s]) * (value - means[s])
        for d in range(1, self.values.shape[1]):
            value, means = self.values[t, d], &self.joint_means[d, 0]
            for s in range(width):
                costs[s] += 0.5 * (value - means[s]) * (value - means[s])
        if self.has_variances:
            for s in range(self.n_states):
                costs[s] = costs[s] * self.noise[0, s] + self.noise[1, s]

    cdef double penalise(self, Py_ssize_t t, double shift, double* costs) noexcept nogil:
        """Turn costs, less `shift` and plus penalties, into log weights; return their least."""
        cdef double* penalties = &self.scratch[0, 0]
        cdef Py_ssize_t s
        outer_sum(self.axes, self.n_chains, &self.penalties[t, 0], 1, penalties)
        for s in range(self.n_states):
            costs[s] = (costs[s] - shift) + penalties[s]
        shift = least(costs, self.width)
        for s in range(self.width):
            costs[s] = shift - costs[s]
        return shift


cdef class Smoother(Trellis):
    """A pass that adds up what the posterior over each step's joint states says."""

    cdef double[:, ::1] marginals, residuals, sums
    cdef const Py_ssize_t[::1] columns
    cdef double[:, :, ::1] counts, products
    cdef double[::1] excess
    cdef bint learning
    cdef Py_ssize_t summed_pattern

    def write_marginals(self, double[:, ::1] marginals, const Py_ssize_t[::1] columns):
        """Have `backward` write step t's marginal of chain m at marginals[t, columns[m]:]."""
        self.marginals, self.columns = marginals, columns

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

    @cython.final
    cdef inline void record(self, Py_ssize_t t, double* posterior) noexcept nogil:
        """Take in the posterior of step t, and destroy it. The last step comes first."""
        cdef double* row = &self.marginals[t, 0]
        cdef double* marginal
        cdef double mass
        cdef Py_ssize_t m, k
        if self.learning:
            self.record_statistics(t, posterior)
        self.marginalise(0, self.n_states, posterior, row)
        for m in range(self.n_chains):
            marginal, mass = row + self.columns[m], 0
            for k in range(self.axes[m].size):
                mass += marginal[k]
            for k in range(self.axes[m].size):
                marginal[k] /= mass

    @cython.final
    cdef inline void marginalise(
        self, Py_ssize_t first, Py_ssize_t n, double* tensor, double* row
    ) noexcept nogil:
        """Write the marginals of a tensor of n entries over chains `first` on, and destroy it."""
        cdef Py_ssize_t m, k, size, last = self.n_chains - 1
        for m in range(first, last):
            size = self.axes[m].size
            n //= size
            row[self.columns[m]] = total(tensor, n)
            for k in range(1, size):
                row[self.columns[m] + k] = total(tensor + k * n, n)
                axpy(1, tensor + k * n, tensor, n)
        for k in range(n):
            row[self.columns[last] + k] = tensor[k]

    cdef void record_statistics(self, Py_ssize_t t, const double* posterior) noexcept nogil:
        if self.pattern[t] != self.summed_pattern:
            self.record_products()
            self.summed_pattern = self.pattern[t]
        axpy(1, posterior, &self.sums[0, 0], self.n_states)
        if self.has_variances and self.informative[self.pattern[t]]:
            self.record_residuals(t, posterior, &self.scratch[0, 0], &self.sums[1, 0])
        if t == 0:
            self.record_products()
            if self.has_variances:
                self.marginalise(0, self.n_states, &self.sums[1, 0], &self.excess[0])

    cdef void record_residuals(
        self, Py_ssize_t t, const double* posterior, out_ptr weighted, out_ptr excess
    ) noexcept nogil:
        cdef const double* means = &self.joint_means[0, 0]
        cdef const double* precision = &self.noise[0, 0]
        cdef double scaled, value = self.values[t, 0]
        cdef Py_ssize_t s
        if self.pattern[t] != self.current_pattern:
            self.use_pattern(self.pattern[t])
        for s in range(self.n_states):
            scaled = (value - means[s]) * precision[s]
            weighted[s] = posterior[s] * scaled
            excess[s] += weighted[s] * scaled - posterior[s] * precision[s]
        self.marginalise(0, self.n_states, weighted, &self.residuals[t, 0])

    cdef void record_products(self) noexcept nogil:
        """Move the posterior summed over a run of steps into the chains' pairwise joints."""
        cdef double* tensor = &self.sums[0, 0]
        cdef double* given = &self.scratch[0, 0]
        cdef double* row = &self.scratch[1, 0]
        cdef Py_ssize_t m, k, later, n = self.n_states
        memcpy(given, tensor, n * sizeof(double))
        self.marginalise(0, n, given, row)
        for k in range(self.n_stacked):
            self.products[self.summed_pattern, k, k] += row[k]
        for m in range(self.n_chains - 1):
            n, later = n // self.axes[m].size, self.columns[m + 1]
            for k in range(self.axes[m].size):
                memcpy(given, tensor + k * n, n * sizeof(double))
                self.marginalise(m + 1, n, given, row)
                axpy(
                    1, row + later, &self.products[self.summed_pattern, self.columns[m] + k, later],
                    self.n_stacked - later,
                )
                if k:
                    axpy(1, tensor + k * n, tensor, n)
        fill(tensor, 0, self.n_states)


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
        self.guarded = rarest < 1e-80

    def forward(self, Py_ssize_t first, Py_ssize_t stop, double[::1] message):
        """Advance `message` over the steps [first, stop); return their share of log Z.

        The result is -inf where this pass cannot vouch for it.
        """
        cdef double log_mass
        with nogil:
            log_mass = self.filter(first, stop, &message[0])
        return log_mass

    def log_total(self, const double[::1] message):
        """Return the share of log Z that is left in the last step's message."""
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
        return peak > 1e-100 and greatest(dropped, self.width) < 1e170 * peak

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
            source[s] = 0 if value < FLOOR * 1e-50 else value
        if self.learning:
            memcpy(&self.stages[0, 0], previous, width * sizeof(double))
            for m in range(1, self.n_chains):
                push_sum(&self.axes[m - 1], &self.stages[m - 1, 0], &self.stages[m, 0])
        for m in reversed(range(self.n_chains)):
            if self.learning:
                self.count_transitions(m, &self.stages[m, 0], source)
            target = &self.scratch[2 + (m & 1), 0] if m else future
            pull_sum(&self.axes[m], source, target, &self.scratch[5, 0])
            source = target

    cdef void count_transitions(
        self, Py_ssize_t m, const double* past, const double* future
    ) noexcept nogil:
        """counts[m, j, k] += table[j, k] Σ_r past[j, r] future[r, k]."""
        cdef Py_ssize_t j, k, size = self.axes[m].size, rest = self.axes[m].rest
        cdef double* rows = &self.scratch[5, 0]
        cdef const double* table
        cdef double* counts
        cdef bint long_rows = size <= SMALL and rest >= 2 * TILE
        if long_rows and size == 2:
            transpose(future, rows, 2, rest)
        elif long_rows and size == 3:
            transpose(future, rows, 3, rest)
        elif long_rows and size == 4:
            transpose(future, rows, 4, rest)
        for j in range(size):
            table, counts = self.axes[m].table + j * self.axes[m].stride, &self.counts[m, j, 0]
            if long_rows and size > 1:
                for k in range(size):
                    counts[k] += table[k] * dot(past + j * rest, rows + k * rest, rest)
            else:
                mix_row(future, size, past + j * rest, 1, rows, rest, size, False)
                for k in range(size):
                    counts[k] += table[k] * rows[k]


@cython.final
cdef class LogPass(Smoother):
    """Forward-backward on logarithms, which loses nothing. `tables` are logarithms too.

    Going backwards, each state shares its posterior among its predecessors.
    """

    def log_total(self, const double[::1] message):
        """Return the share of log Z that is left in the last step's message."""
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
                        self.share(m, &self.stages[m - 1, 0] if m else alpha, posterior)
                self.count_step()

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
        cdef double* peaks = &self.scratch[2, 0]
        cdef double* sums = &self.scratch[3, 0]
        cdef double* result
        cdef Py_ssize_t m, s
        for m in range(self.n_chains):
            self.add_up(m, message, peaks, sums)
            result = &self.stages[m, 0]
            for s in range(self.n_states):
                result[s] = peaks[s] + vlog(sums[s])
            message = result
        return message

    cdef void add_up(
        self, Py_ssize_t m, const double* message, double* peaks, double* sums
    ) noexcept nogil:
        """Apply chain m's transitions, with the result as exp(peaks) * sums."""
        cdef Py_ssize_t j, s
        push_max(&self.axes[m], message, peaks)
        for s in range(self.n_states):
            peaks[s], sums[s] = (peaks[s] if peaks[s] > -INFINITY else 0), 0
        for j in range(self.axes[m].size):
            axpy(1, self.terms(m, j, message, peaks), sums, self.n_states)

    cdef double* terms(
        self, Py_ssize_t m, Py_ssize_t j, const double* message, const double* peaks
    ) noexcept nogil:
        """Return exp(message[j, r] + table[j, k] - peaks[r, k]), as [r, k]."""
        cdef Py_ssize_t r, k, s, size = self.axes[m].size, rest = self.axes[m].rest
        cdef const double* table = self.axes[m].table + j * self.axes[m].stride
        cdef double* terms = &self.scratch[4, 0]
        for r in range(rest):
            for k in range(padded(size)):
                terms[r * size + k] = message[j * rest + r] + table[k]
        for s in range(self.n_states):
            terms[s] = vexp(terms[s] - peaks[s])
        return terms

    cdef void share(self, Py_ssize_t m, const double* message, double* posterior) noexcept nogil:
        """Move `posterior` back through chain m's transitions, which were applied to `message`."""
        cdef Py_ssize_t j, r, k, s, size = self.axes[m].size, rest = self.axes[m].rest
        cdef double* peaks = &self.scratch[2, 0]
        cdef double* weights = &self.scratch[3, 0]
        cdef double* terms
        cdef double flow, mass
        self.add_up(m, message, peaks, weights)
        for s in range(self.n_states):
            weights[s] = posterior[s] / max(weights[s], 1.0)
        for j in range(size):
            terms = self.terms(m, j, message, peaks)
            for r in range(rest):
                mass = 0
                for k in range(size):
                    flow = terms[r * size + k] * weights[r * size + k]
                    mass += flow
                    if self.learning:
                        self.counts[m, j, k] += flow
                posterior[j * rest + r] = 0 if mass < 1e-300 else mass


@cython.final
cdef class ViterbiPass(Trellis):
    """The most probable path. `tables` are logarithms.

    There are no back-pointers: finding one predecessor afresh costs less than storing them all.
    """

    def log_total(self, const double[::1] message):
        """Return the share of the best score that is left in the last step's message."""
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
