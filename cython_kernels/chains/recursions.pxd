# Exact inference on one chain of n states, with emissions e_t and transitions A:
#
#     α_t(k) = e_t(k) Σ_j α_{t-1}(j) A(j, k),
#     γ_t(j) = Σ_k γ_{t+1}(k) P(j | k),    P(j | k) ∝ α_t(j) A(j, k).
#
# The marginals γ need no second message, and a path is drawn backwards from the same P(j | k).
# Viterbi's recursion has maxima for the sums. `alpha` is (n, n_steps), and `table` is A, row-major.
#
# Rabiner, "A tutorial on hidden Markov models", 1989.
# Chib, "Calculating posterior distributions and modal estimates in Markov mixture models", 1996.

from libc.math cimport log
from libc.stdint cimport uint64_t

from common.draws cimport pick, uniform
from common.vecmath cimport argmax, fill, largest, out_ptr, softmax

cdef extern from *:
    """
    #define RESCALE_BELOW 1e-30
    """
    const double RESCALE_BELOW  # a message is left to shrink this far, which saves most divisions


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
    cdef double flow
    for t in range(n_steps - 2, -1, -1):
        fill(smoothed, 0, n)
        for k in range(n):
            flow = alpha[k * n_steps + t + 1]
            flow *= 1 / predecessors(alpha + t, table + k, weights, n, n_steps, in_logs)
            for j in range(n):
                smoothed[j] += flow * weights[j]
                counts[j * n + k] += flow * weights[j]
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


cdef inline double forward(
    double* alpha, const double* table, Py_ssize_t n, Py_ssize_t n_steps
) noexcept nogil:
    """Give `forward_scaled` a small size as a constant, so that the compiler unrolls it."""
    if n == 2:
        return forward_scaled(alpha, table, 2, n_steps)
    if n == 3:
        return forward_scaled(alpha, table, 3, n_steps)
    if n == 4:
        return forward_scaled(alpha, table, 4, n_steps)
    return forward_scaled(alpha, table, n, n_steps)


cdef inline double forward_in_logs(
    const double* field, const double* log_table, double* alpha, double* terms, double* message,
    Py_ssize_t n, Py_ssize_t n_steps, bint maximise,
) noexcept nogil:
    """Write log messages that peak at 0; return the sum of the shifts, NaN if one is."""
    cdef Py_ssize_t t, j, k
    cdef double peak, shifts = 0
    for t in range(n_steps):
        for k in range(n):
            message[k] = field[k * n_steps + t]
            if t:
                for j in range(n):
                    terms[j] = alpha[j * n_steps + t - 1] + log_table[j * n + k]
                message[k] += largest(terms, n) if maximise else softmax(terms, terms, n)
        peak = largest(message, n)
        shifts += peak
        for k in range(n):
            alpha[k * n_steps + t] = message[k] - peak
    return shifts


cdef inline void smooth_chain(
    double* alpha, const double* table, double* counts, double* weights, double* smoothed,
    Py_ssize_t n, Py_ssize_t n_steps, bint in_logs,
) noexcept nogil:
    """Clear `counts`, and run `backward` with a small size as a constant."""
    fill(counts, 0, n * n)
    if in_logs:
        backward(alpha, table, counts, weights, smoothed, n, n_steps, True)
    elif n == 2:
        backward(alpha, table, counts, weights, smoothed, 2, n_steps, False)
    elif n == 3:
        backward(alpha, table, counts, weights, smoothed, 3, n_steps, False)
    elif n == 4:
        backward(alpha, table, counts, weights, smoothed, 4, n_steps, False)
    else:
        backward(alpha, table, counts, weights, smoothed, n, n_steps, False)


cdef inline void trace_path(
    const double* alpha, const double* table, double* weights, Py_ssize_t* path, Py_ssize_t n,
    Py_ssize_t n_steps, bint in_logs, bint maximise, uint64_t key,
) noexcept nogil:
    """Draw a `path`, or take the best, from forward messages of which the last is a marginal."""
    cdef Py_ssize_t t, k, state = 0
    cdef double mass = 1
    for k in range(n):
        weights[k] = alpha[k * n_steps + n_steps - 1]
    for t in range(n_steps - 1, -1, -1):
        if t < n_steps - 1:
            mass = predecessors(alpha + t, table + state, weights, n, n_steps, in_logs)
        state = argmax(weights, n) if maximise else pick(weights, n, mass * uniform(key, t))
        path[t] = state
