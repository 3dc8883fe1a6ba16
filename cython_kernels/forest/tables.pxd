# A layer's tables, as a block of nodes sees them.
#
# All nodes share one (J + 1, K) table, or there are T tables, (J + 1, K, T), and node i follows
# number i mod T. Kernels take the latter with the last axis continued for BLOCK - 1 more places, so
# that any block finds its own entries side by side. Counts are laid out in the same way.

from common.vecmath cimport axpy, total
from forest.rows cimport BLOCK

ctypedef struct Tables:
    double* entries
    Py_ssize_t n_states, width

ctypedef struct Entry:
    const double* each  # for each node of the block, or NULL if they share it
    double shared


cdef inline Tables from_node(Tables tables, Py_ssize_t first) noexcept nogil:
    """Return the tables of the block that begins with node `first`."""
    if tables.width > 1:
        tables.entries += first % (tables.width - BLOCK + 1)
    return tables


cdef inline Entry entry_of(Tables tables, Py_ssize_t b, Py_ssize_t a) noexcept nogil:
    cdef Entry entry
    entry.each = tables.entries + (b * tables.n_states + a) * tables.width
    entry.shared = entry.each[0]
    if tables.width == 1:
        entry.each = NULL
    return entry


cdef inline double at(Entry entry, Py_ssize_t i) noexcept nogil:
    """The compiler takes this test out of a loop over i."""
    return entry.shared if entry.each == NULL else entry.each[i]


cdef inline void tally(
    Tables counts, Py_ssize_t b, Py_ssize_t a, const double* terms, Py_ssize_t n
) noexcept nogil:
    """Add each node's term to entry (b, a) of its own counts."""
    cdef double* target = counts.entries + (b * counts.n_states + a) * counts.width
    if counts.width == 1:
        target[0] += total(terms, n)
    else:
        axpy(1, terms, target, n)
