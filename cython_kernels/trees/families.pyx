"""The marginal likelihood of sets of columns, from which the BDeu score of a family follows.

A set S has q joint states, with counts N_j and a Dirichlet prior of mass α / q on each. Up to a
constant that all sets share,

    L(S) = Σ_j log Γ(N_j + α / q) - log Γ(α / q),    BDeu(v | P) = L(P ∪ {v}) - L(P).

The table is (n_columns, n_rows). cells[d, row] is the row's joint state in the set's first d
columns, renumbered without gaps once there are more states than rows. `zeros` is scratch space
that every function leaves as it found it.

Heckerman, Geiger and Chickering, "Learning Bayesian networks: the combination of knowledge and
statistical data", 1995.
"""

import numpy as np

from libc.math cimport lgamma
from libc.stdint cimport int32_t

from common.interrupt cimport check_interrupt
from trees.cells cimport code, log_rise, split_cells


cdef inline double score_cells(
    const int32_t* cells, Py_ssize_t n_cells, double prior, int32_t* zeros, Py_ssize_t n_rows
) noexcept nogil:
    """The sum of log Γ(count + prior) - log Γ(prior) over the cells."""
    cdef Py_ssize_t row, cell
    cdef double result = 0, empty = lgamma(prior)
    for row in range(n_rows):
        zeros[cells[row]] += 1
    for cell in range(n_cells):
        if zeros[cell]:
            result += log_rise(zeros[cell], prior, empty)
            zeros[cell] = 0
    return result


def score_sets(
    const code[:, ::1] columns,
    const Py_ssize_t[::1] cardinalities,
    const int32_t[:, ::1] sets,
    double sample_size,
    int32_t[::1] zeros,
):
    """Return the Dirichlet log marginal likelihood of each set of columns, up to a constant.

    Sets are padded with -1, and one reuses the work for a prefix that it shares with the last.
    `zeros` has an entry for each state of a column in each occupied cell of a prefix.
    """
    cdef Py_ssize_t s, depth, v, n_rows = columns.shape[1], width = sets.shape[1]
    cdef int32_t[:, ::1] cells = np.zeros((width + 1, n_rows), np.int32)
    cdef Py_ssize_t[::1] n_cells = np.ones(width + 1, np.intp)
    cdef double[::1] result = np.empty(sets.shape[0])
    cdef double prior
    cdef bint known
    with nogil:
        for s in range(sets.shape[0]):
            depth, prior, known = 0, sample_size, s > 0
            while depth < width and sets[s, depth] >= 0:
                v = sets[s, depth]
                known = known and v == sets[s - 1, depth]
                if not known:
                    n_cells[depth + 1] = split_cells(
                        &cells[depth, 0], n_cells[depth], &columns[v, 0], cardinalities[v],
                        &cells[depth + 1, 0], &zeros[0], n_rows,
                    )
                prior /= cardinalities[v]
                depth += 1
            result[s] = score_cells(&cells[depth, 0], n_cells[depth], prior, &zeros[0], n_rows)
            if s % (1 + 10_000_000 // n_rows) == 0:
                check_interrupt()
    return np.asarray(result)
