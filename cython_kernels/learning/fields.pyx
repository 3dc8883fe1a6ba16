"""Many rows of states on one factor graph, for learning its tables.

With the log tables θ, the conditional of a cell given the rest of its row is

    P(x_v = k | the rest) ∝ exp Σ θ_f(k, the row's other cells), over the factors f of v.

Gibbs sampling draws from it, and the pseudo-likelihood is the weighted sum of its logs, in which
the entry θ_f(k, ...) has the slope [x_v = k] - P(x_v = k | the rest).

`rows` is (n_rows, n_variables), and a missing cell is negative. Tables and their gradients are
flat, as in tables/factor_graph.pxd.

Besag, "Statistical analysis of non-lattice data", 1975.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport uint64_t

from common.columns cimport exponentiate_columns
from common.draws cimport pick_columns, random_bits, uniform
from common.interrupt cimport check_interrupt
from common.vecmath cimport fill, softmax
from tables.factor_graph cimport Graph, entry_at, indices, log_conditional, view

cdef enum:
    BLOCK = 32  # rows that are redrawn together
    UPDATES_PER_INTERRUPT = 4096
    ITEMS_PER_INTERRUPT = 1024
    KEYS_PER_ROW = 8  # with more joint states than this for each row, few cells would agree


cdef inline bint is_observed(const Graph* g, Py_ssize_t factor, indices states) noexcept nogil:
    cdef Py_ssize_t edge
    for edge in range(g.scope_offsets[factor], g.scope_offsets[factor + 1]):
        if states[g.scopes[edge]] < 0:
            return False
    return True


def count(graph, const Py_ssize_t[:, ::1] rows, const double[::1] weights, double[::1] counts):
    """Add each row's weight to the entry that it selects in each factor that it wholly observes."""
    cdef Graph g = view(graph)
    cdef Py_ssize_t row, factor
    with nogil:
        for row in range(rows.shape[0]):
            for factor in range(g.n_factors):
                if is_observed(&g, factor, &rows[row, 0]):
                    counts[entry_at(&g, factor, &rows[row, 0])] += weights[row]


def log_weights(graph, const double[::1] log_values, const Py_ssize_t[:, ::1] rows):
    """Return the log of the factors' product at each complete row."""
    cdef Graph g = view(graph)
    cdef Py_ssize_t row, factor
    sums = np.zeros(rows.shape[0])
    cdef double[::1] out = sums
    with nogil:
        for row in range(rows.shape[0]):
            for factor in range(g.n_factors):
                out[row] += log_values[entry_at(&g, factor, &rows[row, 0])]
    return sums


cdef inline void block_conditionals(
    const Graph* g, Py_ssize_t variable, indices rows, Py_ssize_t n_rows, double* out
) noexcept nogil:
    """Write the log weight of each state of `variable` in each row, as (n_states, BLOCK).

    This is `log_conditional` with the rows innermost, which reads the structure once for them all.
    """
    cdef Py_ssize_t firsts[BLOCK]
    cdef Py_ssize_t slot, edge, other, factor, row, k, n_states = g.cardinalities[variable]
    fill(out, 0, n_states * BLOCK)
    for slot in range(g.incident_offsets[variable], g.incident_offsets[variable + 1]):
        edge = g.incident[slot]
        factor = g.edge_factors[edge]
        for row in range(n_rows):
            firsts[row] = g.table_offsets[factor]
        for other in range(g.scope_offsets[factor], g.scope_offsets[factor + 1]):
            if other != edge:
                for row in range(n_rows):
                    firsts[row] += g.strides[other] * rows[row * g.n_variables + g.scopes[other]]
        for k in range(n_states):
            for row in range(n_rows):
                out[k * BLOCK + row] += g.log_values[firsts[row] + k * g.strides[edge]]


cdef inline void block_draws(
    double* logs, Py_ssize_t n_states, uint64_t key, Py_ssize_t* drawn
) noexcept nogil:
    """Draw a state for each row, or `n_states` where none is possible."""
    cdef double peaks[BLOCK]
    cdef double targets[BLOCK]
    cdef Py_ssize_t row
    exponentiate_columns(logs, BLOCK, n_states, 1, -INFINITY, peaks, targets, BLOCK)
    for row in range(BLOCK):
        targets[row] *= uniform(key, row)
        drawn[row] = n_states
    pick_columns(logs, BLOCK, n_states, targets, drawn, BLOCK)


def sweep(
    graph, const double[::1] log_values, Py_ssize_t[:, ::1] rows, const Py_ssize_t[:, ::1] known,
    Py_ssize_t n_sweeps, uint64_t key,
):
    """Redraw each variable of each row in turn; given `known`, only those that it misses."""
    cdef Graph g = view(graph)
    cdef double[::1] weights = np.empty(graph.cardinalities.max() * BLOCK)
    cdef Py_ssize_t drawn[BLOCK]
    cdef Py_ssize_t block, first, n_rows, row, step, variable, n_states
    cdef uint64_t counter = 0
    cdef bint clamped = known is not None
    g.log_values = &log_values[0]
    with nogil:
        for block in range((rows.shape[0] + BLOCK - 1) // BLOCK):
            first = block * BLOCK
            n_rows = min(rows.shape[0] - first, BLOCK)
            for step in range(n_sweeps * g.n_variables):
                variable = step % g.n_variables
                n_states = g.cardinalities[variable]
                block_conditionals(&g, variable, &rows[first, 0], n_rows, &weights[0])
                block_draws(&weights[0], n_states, random_bits(key, counter), drawn)
                for row in range(n_rows):
                    if clamped and known[first + row, variable] >= 0:
                        continue
                    if drawn[row] < n_states:
                        rows[first + row, variable] = drawn[row]
                counter += 1
                if counter % UPDATES_PER_INTERRUPT == 0:
                    check_interrupt()


def log_conditionals(graph, const double[::1] log_values, const Py_ssize_t[:, ::1] rows):
    """Return log P(state | the row's other cells) for every state, (n_rows, n_states)."""
    cdef Graph g = view(graph)
    cdef Py_ssize_t row, variable, k, n_states = g.state_offsets[g.n_variables]
    cdef double[::1] scratch = np.empty(n_states)
    cdef double* logs
    cdef double normaliser
    result = np.empty((rows.shape[0], n_states))
    cdef double[:, ::1] out = result
    g.log_values = &log_values[0]
    with nogil:
        for row in range(rows.shape[0]):
            for variable in range(g.n_variables):
                logs = &out[row, g.state_offsets[variable]]
                log_conditional(&g, variable, &rows[row, 0], logs)
                normaliser = softmax(logs, &scratch[0], g.cardinalities[variable])
                for k in range(g.cardinalities[variable]):
                    logs[k] -= normaliser
    return result


def draw_products(
    graph, const double[:, ::1] chances, const Py_ssize_t[::1] chosen, const double[:, ::1] uniforms
):
    """Return, for each `chosen` row of `chances`, the state of each variable at a quantile."""
    cdef Graph g = view(graph)
    cdef Py_ssize_t row, variable, k
    cdef double left
    result = np.zeros((chosen.shape[0], g.n_variables), dtype=np.intp)
    cdef Py_ssize_t[:, ::1] out = result
    with nogil:
        for row in range(chosen.shape[0]):
            for variable in range(g.n_variables):
                left = uniforms[row, variable]
                for k in range(g.state_offsets[variable], g.state_offsets[variable + 1] - 1):
                    left -= chances[chosen[row], k]
                    out[row, variable] += left >= 0
    return result


cdef inline bint has_blanket(const Graph* g, Py_ssize_t variable, indices states) noexcept nogil:
    cdef Py_ssize_t slot
    for slot in range(g.incident_offsets[variable], g.incident_offsets[variable + 1]):
        if not is_observed(g, g.edge_factors[g.incident[slot]], states):
            return False
    return True


def exposed_cells(graph, const Py_ssize_t[:, ::1] rows):
    """Flag the observed cells that have a missing neighbour."""
    cdef Graph g = view(graph)
    cdef Py_ssize_t row, variable
    flags = np.zeros((rows.shape[0], g.n_variables), dtype=np.uint8)
    cdef unsigned char[:, ::1] out = flags
    with nogil:
        for row in range(rows.shape[0]):
            for variable in range(g.n_variables):
                if rows[row, variable] >= 0:
                    out[row, variable] = not has_blanket(&g, variable, &rows[row, 0])
    return flags.view(bool)


cdef Py_ssize_t number_blanket(
    const Graph* g, Py_ssize_t variable, Py_ssize_t limit, Py_ssize_t* members, Py_ssize_t* seen
) noexcept nogil:
    """List a variable and its neighbours, up to a -1; count their joint states, or 0 if too many.

    `seen` holds the last variable for which each was listed.
    """
    cdef Py_ssize_t slot, factor, edge, other, n_members = 1, size = g.cardinalities[variable]
    members[0] = seen[variable] = variable
    for slot in range(g.incident_offsets[variable], g.incident_offsets[variable + 1]):
        factor = g.edge_factors[g.incident[slot]]
        for edge in range(g.scope_offsets[factor], g.scope_offsets[factor + 1]):
            other = g.scopes[edge]
            if seen[other] != variable:
                members[n_members], seen[other] = other, variable
                n_members += 1
                size = min(size * g.cardinalities[other], limit + 1)
    members[n_members] = -1
    return size if size <= limit else 0


def distinct_cells(graph, const Py_ssize_t[:, ::1] rows, const double[::1] weights):
    """Return the (row, variable) cells that are observed with all their neighbours, and weights.

    A variable's cells that agree on it and its neighbours become one, unless those have so many
    joint states that few would.
    """
    cdef Graph g = view(graph)
    cdef Py_ssize_t variable, row, size, key, m, n_cells = 0, limit = KEYS_PER_ROW * rows.shape[0]
    cdef Py_ssize_t[:, ::1] cells = np.empty((rows.shape[0] * g.n_variables, 2), dtype=np.intp)
    cdef double[::1] merged = np.zeros(cells.shape[0])
    cdef Py_ssize_t[::1] places = np.empty(limit + 1, dtype=np.intp)
    cdef Py_ssize_t[::1] members = np.empty(g.n_variables + 1, dtype=np.intp)
    cdef Py_ssize_t[::1] seen = np.full(g.n_variables, -1, dtype=np.intp)
    with nogil:
        for variable in range(g.n_variables):
            size = number_blanket(&g, variable, limit, &members[0], &seen[0])
            places[:size] = -1
            for row in range(rows.shape[0]):
                key = m = 0
                while members[m] >= 0 and rows[row, members[m]] >= 0:
                    if size:
                        key = key * g.cardinalities[members[m]] + rows[row, members[m]]
                    m += 1
                if members[m] >= 0:
                    continue
                if not size or places[key] < 0:
                    cells[n_cells, 0], cells[n_cells, 1], places[key] = row, variable, n_cells
                    n_cells += 1
                merged[places[key]] += weights[row]
    return np.array(cells[:n_cells]), np.array(merged[:n_cells])


def pseudo_likelihood(
    graph, const double[::1] log_values, const Py_ssize_t[:, ::1] rows,
    const Py_ssize_t[:, ::1] cells, const double[::1] weights, double[::1] gradient,
):
    """Return Σ weight · log P(cell | its neighbours) over `distinct_cells`; add to its gradient."""
    cdef Graph g = view(graph)
    cdef double[::1] slopes = np.empty(g.state_offsets[g.n_variables])
    cdef Py_ssize_t cell, variable, slot, edge, first, k, state, n_states
    cdef indices states
    cdef double own, objective = 0
    g.log_values = &log_values[0]
    with nogil:
        for cell in range(cells.shape[0]):
            states, variable = &rows[cells[cell, 0], 0], cells[cell, 1]
            state, n_states = states[variable], g.cardinalities[variable]
            log_conditional(&g, variable, states, &slopes[0])
            own = slopes[state]
            objective += weights[cell] * (own - softmax(&slopes[0], &slopes[0], n_states))
            slopes[state] -= 1
            for slot in range(g.incident_offsets[variable], g.incident_offsets[variable + 1]):
                edge = g.incident[slot]
                first = entry_at(&g, g.edge_factors[edge], states) - g.strides[edge] * state
                for k in range(n_states):
                    gradient[first + k * g.strides[edge]] -= weights[cell] * slopes[k]
    return objective


@cython.final
cdef class Stacker:
    """Lays the missing parts of many rows side by side, as one graph.

    It runs twice: to measure its outputs, and then to write them.
    """

    cdef Graph g
    cdef object graph
    cdef bint writing
    cdef Py_ssize_t n_variables, n_factors, n_edges, n_entries
    cdef Py_ssize_t[::1] variables, owners, scopes, scope_offsets, places, table_offsets
    # For the row in hand: each variable's place in the stack or -1, and those that have one.
    cdef Py_ssize_t[::1] renamed, members, last_seen

    def __init__(self, graph):
        self.graph, self.g = graph, view(graph)
        self.renamed = np.full(self.g.n_variables, -1, dtype=np.intp)
        self.members = np.empty(self.g.n_variables, dtype=np.intp)

    def measure(self, const Py_ssize_t[:, ::1] rows, const Py_ssize_t[:, ::1] items):
        """Return the table entries that each item needs.

        An item is a row and a focus. With a focus of -1 it covers the row's missing cells, and
        otherwise that variable and the missing cells that are connected to it.
        """
        self.writing = False
        return self.walk(rows, items)

    def stack(self, const Py_ssize_t[:, ::1] rows, const Py_ssize_t[:, ::1] items):
        """Return the stack's arrays.

        They are each variable's original and item, the scopes and their offsets, and each entry's
        place in the original tables and the tables' offsets. An item's focus is its first variable.
        """
        self.measure(rows, items)
        sizes = (self.n_variables, self.n_variables, self.n_edges, self.n_factors + 1,
                 self.n_entries, self.n_factors + 1)
        arrays = tuple([np.zeros(size, dtype=np.intp) for size in sizes])
        self.variables, self.owners, self.scopes, self.scope_offsets = arrays[:4]
        self.places, self.table_offsets = arrays[4:]
        self.writing = True
        self.walk(rows, items)
        return arrays

    cdef walk(self, const Py_ssize_t[:, ::1] rows, const Py_ssize_t[:, ::1] items):
        cdef Py_ssize_t item, before
        cdef Py_ssize_t[::1] sizes = np.empty(items.shape[0], dtype=np.intp)
        self.last_seen = np.full(self.g.n_factors, -1, dtype=np.intp)
        self.n_variables = self.n_factors = self.n_edges = self.n_entries = 0
        with nogil:
            for item in range(items.shape[0]):
                before = self.n_entries
                self.add_item(item, &rows[items[item, 0], 0], items[item, 1])
                sizes[item] = self.n_entries - before
                if (item + 1) % ITEMS_PER_INTERRUPT == 0:
                    check_interrupt()
        return np.asarray(sizes)

    cdef void add_item(self, Py_ssize_t item, indices states, Py_ssize_t focus) noexcept nogil:
        cdef const Graph* g = &self.g
        cdef Py_ssize_t variable, slot, edge, factor, first = self.n_variables, done = 0
        if focus >= 0:
            self.add_variable(focus, item, first)
        else:
            for variable in range(g.n_variables):
                if states[variable] < 0:
                    self.add_variable(variable, item, first)
        while done < self.n_variables - first:
            variable = self.members[done]
            done += 1
            for slot in range(g.incident_offsets[variable], g.incident_offsets[variable + 1]):
                factor = g.edge_factors[g.incident[slot]]
                if self.last_seen[factor] == item:
                    continue
                self.last_seen[factor] = item
                for edge in range(g.scope_offsets[factor], g.scope_offsets[factor + 1]):
                    if states[g.scopes[edge]] < 0 and self.renamed[g.scopes[edge]] < 0:
                        self.add_variable(g.scopes[edge], item, first)
                self.add_factor(factor, states)
        for slot in range(done):
            self.renamed[self.members[slot]] = -1

    cdef void add_variable(
        self, Py_ssize_t variable, Py_ssize_t item, Py_ssize_t first
    ) noexcept nogil:
        self.members[self.n_variables - first] = variable
        self.renamed[variable] = self.n_variables
        if self.writing:
            self.variables[self.n_variables], self.owners[self.n_variables] = variable, item
        self.n_variables += 1

    cdef void add_factor(self, Py_ssize_t factor, indices states) noexcept nogil:
        """Append the slice of a factor that the row's other cells select."""
        cdef const Graph* g = &self.g
        cdef Py_ssize_t edge, variable, n_states, entry, k, size = 1, shift = 0
        cdef Py_ssize_t* places = NULL
        if self.writing:
            places = &self.places[self.n_entries]
        for edge in range(g.scope_offsets[factor], g.scope_offsets[factor + 1]):
            variable = g.scopes[edge]
            if self.renamed[variable] < 0:
                shift += g.strides[edge] * states[variable]
                continue
            n_states = g.cardinalities[variable]
            if self.writing:
                self.scopes[self.n_edges] = self.renamed[variable]
                # Add a fastest axis in place, from the back.
                for entry in range(size - 1, -1, -1):
                    for k in range(n_states - 1, -1, -1):
                        places[entry * n_states + k] = places[entry] + k * g.strides[edge]
            self.n_edges += 1
            size *= n_states
        self.n_factors += 1
        self.n_entries += size
        if self.writing:
            for entry in range(size):
                places[entry] += g.table_offsets[factor] + shift
            self.scope_offsets[self.n_factors] = self.n_edges
            self.table_offsets[self.n_factors] = self.n_entries
