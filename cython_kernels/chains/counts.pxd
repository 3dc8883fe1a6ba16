# The cost of a discrete output: minus its log-likelihood, above the least that it could be.
#
# With the C counts y of a step and the predictor η = Σ_m term_m(s_m), it is
#
#     offset(y) + mass(η) + Σ_c y_c surprise_c(η).
#
# Poisson: surprise = -log η, mass = Σ η, and offset = Σ y log y - y. Categorical: surprise is minus
# the log softmax of each run of columns, and the rest is 0. Missing columns are 0 in y and η.
#
# n predictors are worked on at once: a row for each column, `stride` apart.

from libc.math cimport INFINITY

from common.vecmath cimport axpy, exp_above, fill, out_ptr, vlog, weigh

cdef struct Family:
    bint discrete  # otherwise the output is Gaussian, and the rest is unused
    Py_ssize_t n_columns
    Py_ssize_t n_runs  # that share a softmax; none for Poisson
    const Py_ssize_t* bounds


cdef inline Family read_family(output):
    """Describe a `ChainOutput`, which must outlive the result."""
    cdef const Py_ssize_t[::1] bounds
    if output.family is None:
        return Family(False, 0, 0, NULL)
    bounds = output.family.bounds
    return Family(True, output.values.shape[1], bounds.shape[0] - 1, &bounds[0])


cdef inline void to_surprises(
    const Family* family, double* rows, Py_ssize_t stride, Py_ssize_t n, double least_rate,
    out_ptr masses,
) noexcept nogil:
    """Turn predictors into surprises, and write their masses."""
    cdef Py_ssize_t run, c, i
    cdef double* row
    if not family.n_runs:
        fill(masses, 0, n)
        for c in range(family.n_columns):
            row = rows + c * stride
            for i in range(n):
                masses[i] += row[i]
                row[i] = -vlog(max(row[i], least_rate))
        return
    for run in range(family.n_runs):
        row = rows + family.bounds[run] * stride
        negate_log_softmax(row, family.bounds[run + 1] - family.bounds[run], stride, n, masses)
    fill(masses, 0, n)


cdef inline void negate_log_softmax(
    double* rows, Py_ssize_t n_rows, Py_ssize_t stride, Py_ssize_t n, out_ptr spare
) noexcept nogil:
    cdef Py_ssize_t c, i
    fill(spare, -INFINITY, n)
    for c in range(n_rows):
        for i in range(n):
            spare[i] = max(spare[i], rows[c * stride + i])
    for c in range(n_rows):
        for i in range(n):
            rows[c * stride + i] = spare[i] - rows[c * stride + i]
    fill(spare, 0, n)
    for c in range(n_rows):
        for i in range(n):
            spare[i] += exp_above(-rows[c * stride + i], -700)
    for i in range(n):
        spare[i] = vlog(spare[i])
    for c in range(n_rows):
        axpy(1, spare, rows + c * stride, n)


cdef inline double count_offset(const Family* family, const double* counts) noexcept nogil:
    cdef Py_ssize_t c
    cdef double offset = 0
    for c in range(0 if family.n_runs else family.n_columns):
        offset += weigh(counts[c], vlog(counts[c]) - 1)
    return offset


cdef inline void add_surprises(
    const Family* family, const double* counts, const double* surprises, Py_ssize_t stride,
    Py_ssize_t n, double offset, out_ptr costs,
) noexcept nogil:
    """Turn masses into the costs of one step, which rounding must not make negative."""
    cdef Py_ssize_t c, i
    cdef double cost
    for c in range(family.n_columns):
        if counts[c] > 0:
            axpy(counts[c], surprises + c * stride, costs, n)
    for i in range(n):
        cost = costs[i] + offset
        costs[i] = cost if cost > 0 else 0
