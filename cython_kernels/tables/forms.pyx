"""From pgmpy's factors to flat tables, and from those to what remains given the evidence.

Tables lie one after another, each row-major over its scope, so that the joint state x selects

    log_values[table_offsets[f] + Σ strides[e] x[scopes[e]]], over the edges e of factor f.

Evidence drops states, and the variables that are left with one. Factors whose scopes are then the
same become one, by adding their logs.
"""

import numpy as np

from cpython.buffer cimport (
    PyBUF_RECORDS_RO,
    PyBuffer_IsContiguous,
    PyBuffer_Release,
    PyObject_GetBuffer,
)
from libc.math cimport INFINITY, fabs, log
from libc.stdint cimport uint64_t, uint8_t
from libc.string cimport memchr, memcmp, memcpy, strcmp

from common.buffers cimport data_of, doubles, integers
from common.columns cimport divide_columns, sum_columns
from common.draws cimport random_bits
from common.vecmath cimport vlog
from tables.factor_graph cimport Graph, indices, view

cdef double SMALLEST_NORMAL = 2.2250738585072014e-308
cdef object empty = np.empty, zeros = np.zeros, ndarray = np.ndarray
cdef object INDEX = np.dtype(np.intp), FLAG = np.dtype(bool)


def pack_factors(list factors, dict positions, dict names, align):
    """Return the scopes, their offsets, the values, and their offsets.

    `names` learns each variable's state names. A factor that is not plainly in line with them, or
    not a C-ordered array of doubles, gets its table from ``align(factor, names)``.
    """
    cdef Py_ssize_t f, edge = 0, n = len(factors)
    cdef list tables = [], members = []
    scope_offsets, table_offsets = empty(n + 1, INDEX), empty(n + 1, INDEX)
    cdef Py_ssize_t* edges = integers(scope_offsets)
    cdef Py_ssize_t* entries = integers(table_offsets)
    cdef Py_ssize_t size
    edges[0] = entries[0] = 0
    for f in range(n):
        factor = factors[f]
        table, variables = factor.values, factor.variables
        size = plain_size(table, variables, factor.state_names, names)
        if size < 0:
            table = np.ascontiguousarray(align(factor, names), dtype=float)
            size = table.size
        tables.append(table)
        members.extend(variables)
        edges[f + 1], entries[f + 1] = len(members), entries[f] + size
    scopes, values = empty(edges[n], INDEX), empty(entries[n])
    cdef Py_ssize_t* scope = integers(scopes)
    cdef double* out = doubles(values)
    for edge in range(edges[n]):
        scope[edge] = positions[members[edge]]
    for f in range(n):
        memcpy(out + entries[f], doubles(tables[f]), (entries[f + 1] - entries[f]) * sizeof(double))
    return scopes, scope_offsets, values, table_offsets


cdef Py_ssize_t plain_size(table, variables, state_names, dict names) except -2:
    """The size of a table that can be copied as it is; else -1."""
    cdef Py_buffer buffer
    cdef Py_ssize_t axis
    if type(table) is not ndarray:
        return -1
    PyObject_GetBuffer(table, &buffer, PyBUF_RECORDS_RO)
    try:
        if strcmp(buffer.format, b"d") or not PyBuffer_IsContiguous(&buffer, b"C"):
            return -1
        if buffer.ndim != len(variables):
            return -1
        for axis in range(buffer.ndim):
            variable = variables[axis]
            given = state_names.get(variable)
            if not given or len(given) != buffer.shape[axis]:
                return -1
            known = names.setdefault(variable, given)
            if known is not given and known != given:
                return -1
        return buffer.len // sizeof(double)
    finally:
        PyBuffer_Release(&buffer)


def list_states(list variables, dict names):
    """Return each variable's state names as a tuple, and their numbers."""
    cdef list states = [tuple(names[variable]) for variable in variables]
    cardinalities = empty(len(states), INDEX)
    cdef Py_ssize_t* counts = integers(cardinalities)
    cdef Py_ssize_t v
    for v in range(len(states)):
        counts[v] = len(states[v])
    return states, cardinalities


def first_invalid(values):
    """Return the place of the first value that is not finite and non-negative, or -1."""
    cdef const double* x = doubles(values)
    cdef Py_ssize_t j, n = len(values), n_valid = 0
    for j in range(n):
        n_valid += (x[j] >= 0) & (x[j] < INFINITY)
    for j in range(n if n_valid < n else 0):
        if not 0 <= x[j] < INFINITY:
            return j
    return -1


def normalise_columns(values, table_offsets, cardinalities, double tolerance):
    """Make each CPD's columns sum to 1; return the first CPD too far off and its sum, or None."""
    cdef indices entries = integers(table_offsets), heights = integers(cardinalities)
    cdef Py_ssize_t f, j, width, widest = 0, n = len(cardinalities)
    cdef double* x = doubles(values)
    for f in range(n):
        widest = max(widest, (entries[f + 1] - entries[f]) // heights[f])
    scratch = empty(widest)
    cdef double* sums = doubles(scratch)
    for f in range(n):
        width = (entries[f + 1] - entries[f]) // heights[f]
        sum_columns(x + entries[f], width, heights[f], sums, width)
        for j in range(width):
            if fabs(sums[j] - 1) > tolerance:
                return f, sums[j]
        divide_columns(x + entries[f], width, heights[f], sums, width)
    return None


def take_logs(values):
    """Replace non-negative values by their logs."""
    cdef double* x = doubles(values)
    cdef Py_ssize_t j, n = len(values), n_subnormal = 0
    for j in range(n):
        n_subnormal += (x[j] > 0) & (x[j] < SMALLEST_NORMAL)
    if n_subnormal:
        for j in range(n):
            x[j] = log(x[j])
    else:
        for j in range(n):
            x[j] = vlog(x[j])


def allow_states(graph, observed):
    """Flag the states that agree with `observed`, which is negative for a free variable."""
    cdef indices starts = integers(graph.state_offsets), states = integers(observed)
    cdef Py_ssize_t v, k, n = len(graph.cardinalities)
    allowed = empty(starts[n], FLAG)
    cdef uint8_t* flags = <uint8_t*>data_of(allowed, 1)
    for v in range(n):
        for k in range(starts[v + 1] - starts[v]):
            flags[starts[v] + k] = states[v] < 0 or states[v] == k
    return allowed


def rank_states(graph, allowed):
    """Number the `allowed` states, and the variables that have several; None if one has none.

    Returns each state's new index and each variable's new position, which are -1 for those that
    go, and the new cardinalities.
    """
    cdef indices starts = integers(graph.state_offsets)
    cdef const uint8_t* flags = <uint8_t*>data_of(allowed, 1)
    cdef Py_ssize_t v, state, count, n_free = 0, n = len(graph.cardinalities)
    ranks, renamed, cardinalities = empty(starts[n], INDEX), empty(n, INDEX), empty(n, INDEX)
    cdef Py_ssize_t* rank = integers(ranks)
    cdef Py_ssize_t* position = integers(renamed)
    cdef Py_ssize_t* counts = integers(cardinalities)
    for v in range(n):
        count = 0
        for state in range(starts[v], starts[v + 1]):
            rank[state] = count if flags[state] else -1
            count += flags[state]
        if count == 0:
            return None
        position[v], counts[n_free] = n_free if count > 1 else -1, count
        n_free += count > 1
    return ranks, renamed, cardinalities[:n_free]


def merge_scopes(graph, renamed, cardinalities):
    """Work out the factors that remain once some variables are fixed.

    The new factors are one per variable, and then one per distinct, sorted, larger scope. Returns
    their scopes, scope offsets and table offsets, and the new factor that takes in each old one
    (-1 for a constant).
    """
    cdef Graph g = view(graph)
    cdef indices position = integers(renamed), sizes = integers(cardinalities)
    cdef Py_ssize_t n = len(cardinalities), n_new = n, n_slots = 2 * g.n_factors + 1
    scopes, targets = empty(n + g.scope_offsets[g.n_factors], INDEX), empty(g.n_factors, INDEX)
    scope_offsets = zeros(n + g.n_factors + 1, INDEX)
    table_offsets = zeros(n + g.n_factors + 1, INDEX)
    hash_table = zeros(n_slots, INDEX)  # factor 0 is unary, so 0 can mark an empty slot
    cdef Py_ssize_t* members = integers(scopes)
    cdef Py_ssize_t* starts = integers(scope_offsets)
    cdef Py_ssize_t* entries = integers(table_offsets)
    cdef Py_ssize_t* target = integers(targets)
    cdef Py_ssize_t* slots = integers(hash_table)
    cdef Py_ssize_t factor, edge, variable, arity, size, slot, other
    cdef Py_ssize_t* scope
    cdef uint64_t digest
    with nogil:
        for variable in range(n):
            members[variable], starts[variable + 1] = variable, variable + 1
            entries[variable + 1] = entries[variable] + sizes[variable]
        for factor in range(g.n_factors):
            scope, arity, size, digest = &members[starts[n_new]], 0, 1, 0
            for edge in range(g.scope_offsets[factor], g.scope_offsets[factor + 1]):
                variable = position[g.scopes[edge]]
                if variable >= 0:
                    insert_sorted(scope, arity, variable)
                    arity += 1
                    size *= sizes[variable]
                    digest += random_bits(0, variable)
            if arity < 2:
                target[factor] = scope[0] if arity else -1
                continue
            slot = digest % <uint64_t>n_slots
            while slots[slot]:
                other = slots[slot]
                if starts[other + 1] - starts[other] == arity:
                    if memcmp(&members[starts[other]], scope, arity * sizeof(Py_ssize_t)) == 0:
                        break
                slot = (slot + 1) % n_slots
            if not slots[slot]:
                slots[slot] = n_new
                starts[n_new + 1], entries[n_new + 1] = starts[n_new] + arity, entries[n_new] + size
                n_new += 1
            target[factor] = slots[slot]
    return scopes[:starts[n_new]], scope_offsets[:n_new + 1], table_offsets[:n_new + 1], targets


cdef inline void insert_sorted(Py_ssize_t* items, Py_ssize_t n, Py_ssize_t item) noexcept nogil:
    while n and items[n - 1] > item:
        items[n] = items[n - 1]
        n -= 1
    items[n] = item


def merge_tables(graph, ranks, renamed, cardinalities, targets, table_offsets):
    """Return where each table entry goes among the factors of `merge_scopes`, and the sums there.

    With E new entries in all, a constant goes to E, and an entry that is ruled out to E + 1. There
    are E + 1 sums.
    """
    cdef Graph g = view(graph)
    cdef indices rank = integers(ranks), position = integers(renamed), target = integers(targets)
    cdef indices sizes = integers(cardinalities), entries = integers(table_offsets)
    cdef Py_ssize_t factor, j, constant = entries[len(table_offsets) - 1]
    places, sums = empty(g.table_offsets[g.n_factors], INDEX), zeros(constant + 1)
    cdef Py_ssize_t* place = integers(places)
    cdef double* out = doubles(sums)
    with nogil:
        for factor in range(g.n_factors):
            j = g.table_offsets[factor]
            place[j] = entries[target[factor]] if target[factor] >= 0 else constant
            map_entries(&g, factor, rank, position, sizes, constant + 1, place + j)
            for j in range(g.table_offsets[factor], g.table_offsets[factor + 1]):
                if place[j] <= constant:
                    out[place[j]] += g.log_values[j]
    return places, sums


cdef void map_entries(
    const Graph* g,
    Py_ssize_t factor,
    indices ranks,
    indices renamed,
    indices cardinalities,
    Py_ssize_t ruled_out,
    Py_ssize_t* places,
) noexcept nogil:
    """Grow a factor's table of places from its origin in `places[0]`, last axis first."""
    cdef Py_ssize_t edge, other, variable, stride, j, k, rank, shift, size = 1
    for edge in range(g.scope_offsets[factor + 1] - 1, g.scope_offsets[factor] - 1, -1):
        variable, stride = g.scopes[edge], 1
        for other in range(g.scope_offsets[factor], g.scope_offsets[factor + 1]):
            if renamed[g.scopes[other]] > renamed[variable]:
                stride *= cardinalities[renamed[g.scopes[other]]]
        for k in range(g.cardinalities[variable] - 1, -1, -1):
            rank = ranks[g.state_offsets[variable] + k]
            shift = ruled_out if rank < 0 else rank * stride
            for j in range(size):
                places[k * size + j] = min(places[j] + shift, ruled_out)
        size *= g.cardinalities[variable]


def index_edges(cardinalities, scopes, scope_offsets):
    """Return the indices of a `FactorGraph`, in the order in which its constructor names them."""
    cdef indices sizes = integers(cardinalities), members = integers(scopes)
    cdef indices edges = integers(scope_offsets)
    cdef Py_ssize_t n_edges = len(scopes), n = len(cardinalities)
    cdef Py_ssize_t factor, edge, variable, stride
    result = (
        zeros(n + 1, INDEX),
        zeros(n_edges + 1, INDEX),
        empty(n_edges, INDEX),
        empty(n_edges, INDEX),
        empty(n_edges, INDEX),
        zeros(n + 1, INDEX),
    )
    cdef Py_ssize_t* states = integers(result[0])
    cdef Py_ssize_t* messages = integers(result[1])
    cdef Py_ssize_t* owners = integers(result[2])
    cdef Py_ssize_t* strides = integers(result[3])
    cdef Py_ssize_t* incident = integers(result[4])
    cdef Py_ssize_t* starts = integers(result[5])
    for factor in range(len(scope_offsets) - 1):
        stride = 1
        for edge in range(edges[factor + 1] - 1, edges[factor] - 1, -1):
            owners[edge], strides[edge] = factor, stride
            stride *= sizes[members[edge]]
            starts[members[edge]] += 1
    for variable in range(n):
        states[variable + 1] = states[variable] + sizes[variable]
        starts[variable + 1] += starts[variable]
    for edge in range(n_edges):
        messages[edge + 1] = messages[edge] + sizes[members[edge]]
    # Filling backwards turns each variable's end into its start.
    for edge in range(n_edges - 1, -1, -1):
        starts[members[edge]] -= 1
        incident[starts[members[edge]]] = edge
    return result


def find_zeros(log_values, table_offsets):
    """Flag the factors that hold a zero; None if none does."""
    cdef const double* x = doubles(log_values)
    cdef indices entries = integers(table_offsets)
    cdef Py_ssize_t f, j, n = len(table_offsets) - 1
    found = zeros(n, FLAG)
    cdef uint8_t* flags = <uint8_t*>data_of(found, 1)
    for f in range(n):
        for j in range(entries[f], entries[f + 1]):
            if x[j] == -INFINITY:
                flags[f] = True
                break
    return found if memchr(flags, True, n) else None
