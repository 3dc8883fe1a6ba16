# A factor graph as kernels see it. An edge joins a factor to one variable of its scope; edges are
# numbered as the entries of `scopes`. pgm_ext.networks.graph.FactorGraph describes the arrays.

from common.buffers cimport doubles, integers
from common.vecmath cimport fill

ctypedef const Py_ssize_t* indices

cdef struct Graph:
    Py_ssize_t n_variables
    Py_ssize_t n_factors
    indices cardinalities
    indices state_offsets
    indices scopes
    indices scope_offsets
    indices table_offsets
    indices edge_factors
    indices strides
    indices message_offsets
    indices incident
    indices incident_offsets
    const double* log_values


cdef inline Graph view(graph) except *:
    """Point into the arrays of a FactorGraph, which must outlive the result."""
    return Graph(
        len(graph.cardinalities),
        len(graph.scope_offsets) - 1,
        integers(graph.cardinalities),
        integers(graph.state_offsets),
        integers(graph.scopes),
        integers(graph.scope_offsets),
        integers(graph.table_offsets),
        integers(graph.edge_factors),
        integers(graph.strides),
        integers(graph.message_offsets),
        integers(graph.incident),
        integers(graph.incident_offsets),
        doubles(graph.log_values),
    )


cdef inline Py_ssize_t table_size(const Graph* g, Py_ssize_t factor) noexcept nogil:
    return g.table_offsets[factor + 1] - g.table_offsets[factor]


cdef inline Py_ssize_t entry_at(const Graph* g, Py_ssize_t factor, indices states) noexcept nogil:
    """The place in `log_values` that a joint state selects from a factor."""
    cdef Py_ssize_t edge, entry = g.table_offsets[factor]
    for edge in range(g.scope_offsets[factor], g.scope_offsets[factor + 1]):
        entry += g.strides[edge] * states[g.scopes[edge]]
    return entry


cdef inline void log_conditional(
    const Graph* g, Py_ssize_t variable, indices states, double* out
) noexcept nogil:
    """Write the log weight of each state of `variable`, with the others at `states`."""
    cdef Py_ssize_t slot, edge, first, k
    fill(out, 0, g.cardinalities[variable])
    for slot in range(g.incident_offsets[variable], g.incident_offsets[variable + 1]):
        edge = g.incident[slot]
        first = entry_at(g, g.edge_factors[edge], states) - g.strides[edge] * states[variable]
        for k in range(g.cardinalities[variable]):
            out[k] += g.log_values[first + k * g.strides[edge]]


cdef inline void next_entry(const Graph* g, Py_ssize_t factor, Py_ssize_t* digits) noexcept nogil:
    """Step `digits`, a state per variable of the scope, to the next entry; the last wraps to 0."""
    cdef Py_ssize_t first = g.scope_offsets[factor]
    cdef Py_ssize_t axis = g.scope_offsets[factor + 1] - first - 1
    while axis >= 0:
        digits[axis] += 1
        if digits[axis] < g.cardinalities[g.scopes[first + axis]]:
            return
        digits[axis] = 0
        axis -= 1
