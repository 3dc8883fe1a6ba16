# One chain's transitions, applied in logs to a tensor that is laid out as in axes.pxd:
#
#     y[r, k] = log Σ_j exp(x[j, r] + table[j, k]),
#
# by one pass for each sum's largest term and one for the rest, so that nothing underflows.

from libc.math cimport INFINITY

from chains.axes cimport Axis, padded, push_max
from common.vecmath cimport axpy, vexp, vlog

cdef struct LogScratch:  # each has room for a tensor
    double* peaks
    double* sums
    double* terms


cdef inline void exponentiate_terms(
    const Axis* axis, Py_ssize_t j, const double* x, const double* peaks, double* terms
) noexcept nogil:
    """terms[r, k] = exp(x[j, r] + table[j, k] - peaks[r, k])."""
    cdef Py_ssize_t r, k, s, size = axis.size, rest = axis.rest
    cdef const double* table = axis.table + j * axis.stride
    for r in range(rest):
        for k in range(padded(size)):
            terms[r * size + k] = x[j * rest + r] + table[k]
    for s in range(size * rest):
        terms[s] = vexp(terms[s] - peaks[s])


cdef inline void add_up(const Axis* axis, const double* x, LogScratch work) noexcept nogil:
    """Apply the transitions, with the result as exp(peaks) * sums."""
    cdef Py_ssize_t j, s, n_states = axis.size * axis.rest
    push_max(axis, x, work.peaks)
    for s in range(n_states):
        work.peaks[s], work.sums[s] = (work.peaks[s] if work.peaks[s] > -INFINITY else 0), 0
    for j in range(axis.size):
        exponentiate_terms(axis, j, x, work.peaks, work.terms)
        axpy(1, work.terms, work.sums, n_states)


cdef inline void push_logs(
    const Axis* axis, const double* x, double* y, LogScratch work
) noexcept nogil:
    cdef Py_ssize_t s
    add_up(axis, x, work)
    for s in range(axis.size * axis.rest):
        y[s] = work.peaks[s] + vlog(work.sums[s])


cdef inline void pull_posterior(
    const Axis* axis, const double* x, double* posterior, double* counts, Py_ssize_t stride,
    LogScratch work,
) noexcept nogil:
    """Move `posterior` back through transitions that were applied to `x`; add to any `counts`."""
    cdef Py_ssize_t j, r, k, s, size = axis.size, rest = axis.rest
    cdef double* weights = work.sums
    cdef double flow, mass
    add_up(axis, x, work)
    for s in range(size * rest):
        weights[s] = posterior[s] / max(weights[s], 1.0)
    for j in range(size):
        exponentiate_terms(axis, j, x, work.peaks, work.terms)
        for r in range(rest):
            mass = 0
            for k in range(size):
                flow = work.terms[r * size + k] * weights[r * size + k]
                mass += flow
                if counts:
                    counts[j * stride + k] += flow
            posterior[j * rest + r] = 0 if mass < 1e-300 else mass  # never subnormal
