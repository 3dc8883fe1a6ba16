# Rows grouped by their joint state in some columns, and a cell's term in a Dirichlet score.
# `zeros` is scratch space, left as it was found.

from libc.math cimport lgamma
from libc.stdint cimport int16_t, int32_t, int8_t

ctypedef fused code:
    int8_t
    int16_t


cdef inline Py_ssize_t split_cells(
    const int32_t* cells, Py_ssize_t n_cells, const code* column, int32_t n_states, int32_t* out,
    int32_t* zeros, Py_ssize_t n_rows,
) noexcept nogil:
    """Split the rows' cells by a column; return the number of cells, which is at most n_rows."""
    cdef Py_ssize_t row
    cdef int32_t n_used = 0
    for row in range(n_rows):
        out[row] = cells[row] * n_states + column[row]
    if n_cells * n_states <= n_rows:
        return n_cells * n_states
    for row in range(n_rows):
        if not zeros[out[row]]:
            n_used += 1
            zeros[out[row]] = n_used
        out[row] = zeros[out[row]] - 1
    for row in range(n_rows):
        zeros[cells[row] * n_states + column[row]] = 0
    return n_used


cdef inline double log_rise(double count, double prior, double log_gamma_prior) noexcept nogil:
    """log Γ(count + prior) - log Γ(prior), which is 0 for an empty cell."""
    return lgamma(count + prior) - log_gamma_prior
