"""Belief propagation, mean field and ICM on factor tables.

With the tables ψ, and g and f running over the factors of a variable,

    m_fv(x_v) ∝ Σ ψ_f(x) Π_(u ≠ v) exp(totals_u(x_u) - log m_fu(x_u)), over f's other variables u,
    totals_u = Σ_g ρ_g log m_gu,
    q_v(x_v) ∝ exp β Σ_f E_q[log ψ_f | x_v].

The weights ρ are 1, except in tree-reweighting, where the caller passes the tables ψ^(1/ρ).

Messages run from factors to variables, and are kept as logs, flat by `message_offsets`; totals and
beliefs are flat by `state_offsets` (factor_graph.pxd). The graph must be arc consistent, so that no
message is ever zero.

Kschischang, Frey and Loeliger, "Factor graphs and the sum-product algorithm", 2001.
Wainwright and Jordan, "Graphical models, exponential families, and variational inference", 2008.
"""

import numpy as np

from libc.math cimport INFINITY, exp, fabs, log
from libc.stdint cimport uint8_t

from common.semirings cimport LogSum, MaxSum, Ring, SumProduct, one, scalar_plus, times, zero
from common.vecmath cimport SMALLEST_SAFE, fill, largest, softmax, vexp
from tables.factor_graph cimport Graph, log_conditional, table_size, view

cdef double LEAST_GAIN = 1e-12  # in a log weight, beyond rounding


cdef inline void outer(
    Ring* ring, const double* a, Py_ssize_t n_a, const double* b, Py_ssize_t n_b, double* out
) noexcept nogil:
    """The outer product of a and b. It runs backwards, so `out` may be `a`."""
    cdef Py_ssize_t i, k
    cdef double left
    for i in range(n_a - 1, -1, -1):
        left = a[i]
        for k in range(n_b):
            out[i * n_b + k] = times(ring, left, b[k])


cdef inline void contract(
    Ring* ring,
    const Graph* g,
    Py_ssize_t factor,
    const double* table,
    const double* incoming,
    double* outgoing,
    double* scratch,
) noexcept nogil:
    """Work out all of a factor's messages from the incoming ones, in time linear in its table.

    The message along an axis joins the product of the earlier axes' inputs with the table, from
    which the later axes have been summed out. `scratch` holds two tables.
    """
    cdef Py_ssize_t first = g.scope_offsets[factor], last = g.scope_offsets[factor + 1] - 1
    cdef Py_ssize_t base = g.message_offsets[first], edge, row, k, n_states, at, n_rows = 1
    cdef double entry, summed
    cdef double* rest = scratch + table_size(g, factor)
    cdef double* earlier = scratch
    earlier[0] = one(ring)
    for edge in range(first, last):
        n_states, at = g.cardinalities[g.scopes[edge]], g.message_offsets[edge] - base
        outer(ring, earlier, n_rows, incoming + at, n_states, earlier + n_rows)
        earlier += n_rows
        n_rows *= n_states
    for edge in range(last, first - 1, -1):
        n_states, at = g.cardinalities[g.scopes[edge]], g.message_offsets[edge] - base
        fill(outgoing + at, zero(ring), n_states)
        for row in range(n_rows):
            summed = zero(ring)
            for k in range(n_states):
                entry = table[row * n_states + k]
                outgoing[at + k] = scalar_plus(
                    ring, outgoing[at + k], times(ring, earlier[row], entry)
                )
                summed = scalar_plus(ring, summed, times(ring, entry, incoming[at + k]))
            rest[row] = summed
        table = rest
        if edge > first:
            n_rows //= g.cardinalities[g.scopes[edge - 1]]
            earlier -= n_rows


cdef inline void gather_cavities(
    const Graph* g, Py_ssize_t factor, const double* totals, const double* messages, double* out
) noexcept nogil:
    """Write the log messages that a factor receives, each with its peak at 0."""
    cdef Py_ssize_t edge, k, n_states, variable
    cdef double peak
    for edge in range(g.scope_offsets[factor], g.scope_offsets[factor + 1]):
        variable = g.scopes[edge]
        n_states, peak = g.cardinalities[variable], -INFINITY
        for k in range(n_states):
            out[k] = totals[g.state_offsets[variable] + k] - messages[g.message_offsets[edge] + k]
            peak = max(peak, out[k])
        for k in range(n_states):
            out[k] -= peak
        out += n_states


cdef inline bint sum_product(
    const Graph* g,
    Py_ssize_t factor,
    Py_ssize_t width,
    const double* table,
    const double* cavities,
    double* outgoing,
    double* scratch,
) noexcept nogil:
    """Work out a factor's log messages without leaving plain numbers; False if that underflows."""
    cdef Py_ssize_t k, edge, n_states
    cdef double peak
    for k in range(width):
        scratch[k] = 1 if cavities[k] == 0 else exp(cavities[k])
    contract(<SumProduct*>NULL, g, factor, table, scratch, outgoing, scratch + width)
    for edge in range(g.scope_offsets[factor], g.scope_offsets[factor + 1]):
        n_states = g.cardinalities[g.scopes[edge]]
        peak = largest(outgoing, n_states)
        for k in range(n_states):
            if outgoing[k] < SMALLEST_SAFE:
                return False
            outgoing[k] = 0 if outgoing[k] == peak else log(outgoing[k] / peak)
        outgoing += n_states
    return True


def propagate(
    graph,
    const Py_ssize_t[:] order,
    const double[::1] log_values,
    const double[::1] values,
    double[::1] messages,
    double[::1] totals,
    double damping,
    double floor,
    const double[::1] weights=None,
):
    """Update the messages of the factors in `order`; return the largest change before damping.

    `values` is exp(log_values), or None for max-product. `totals` holds each state's sum of
    messages, each times its factor's weight if there are `weights`. Messages peak at 0, and are
    kept above `floor`.

    Without `weights`, messages to the graph's counters are inside one factor of the model, so they
    are neither damped nor measured. An entry ~f in `order` updates only those among factor f's.
    """
    cdef Graph g = view(graph)
    cdef Py_ssize_t widest = graph.widest_scope
    cdef double[::1] buffer = np.empty(3 * widest + 2 * graph.largest_table)
    cdef double* cavities = &buffer[0]
    cdef double* outgoing = cavities + widest
    cdef double* scratch = outgoing + widest
    cdef Py_ssize_t step, factor, first, end, edge, at, k, n_states
    cdef double peak, old, new, weight, change = 0
    cdef bint maximize = values is None, weighted = weights is not None, inner
    cdef Py_ssize_t first_counter = g.n_variables - (0 if weighted else graph.n_counters)
    cdef double* fresh
    with nogil:
        for step in range(order.shape[0]):
            factor = max(order[step], ~order[step])
            first, end = g.scope_offsets[factor], g.scope_offsets[factor + 1]
            at, weight = g.table_offsets[factor], weights[factor] if weighted else 1
            gather_cavities(&g, factor, &totals[0], &messages[0], cavities)
            if maximize:
                contract(<MaxSum*>NULL, &g, factor, &log_values[at], cavities, outgoing, scratch)
            elif not sum_product(
                &g, factor, g.message_offsets[end] - g.message_offsets[first],
                &values[at], cavities, outgoing, scratch,
            ):
                contract(<LogSum*>NULL, &g, factor, &log_values[at], cavities, outgoing, scratch)
            fresh = outgoing
            for edge in range(first, end):
                n_states = g.cardinalities[g.scopes[edge]]
                peak, inner = largest(fresh, n_states), g.scopes[edge] >= first_counter
                for k in range(n_states if inner or order[step] >= 0 else 0):
                    old, new = messages[g.message_offsets[edge] + k], max(fresh[k] - peak, floor)
                    if not inner:
                        if fabs(new - old) > change:  # else the probabilities differ by less still
                            change = max(change, fabs(vexp(new) - vexp(old)))
                        new += damping * (old - new)
                    messages[g.message_offsets[edge] + k] = new
                    totals[g.state_offsets[g.scopes[edge]] + k] += weight * (new - old)
                fresh += n_states
    return change


def mean_log_partition(graph, forests, const double[::1] log_values, const double[::1] unary):
    """Return the mean log Z of `unary`, an array over states, and each forest of the tables.

    A forest is the edges from its factors to their parent variables, the leaves first.
    """
    cdef Graph g = view(graph)
    cdef Py_ssize_t widest = graph.widest_scope
    cdef double[::1] buffer = np.empty(2 * widest + 2 * graph.largest_table)
    cdef double[::1] below = np.empty(unary.shape[0])
    cdef uint8_t[::1] is_root = np.empty(g.n_variables, dtype=np.uint8)
    cdef double* incoming = &buffer[0]
    cdef double* outgoing = incoming + widest
    cdef double* own
    cdef const Py_ssize_t[::1] links
    cdef Py_ssize_t step, link, factor, base, edge, variable, k
    cdef double total = 0
    for links in forests:
        below[:], is_root[:] = unary, True
        with nogil:
            for step in range(links.shape[0]):
                link = links[step]
                factor = g.edge_factors[link]
                base = g.message_offsets[g.scope_offsets[factor]]
                for edge in range(g.scope_offsets[factor], g.scope_offsets[factor + 1]):
                    variable = g.scopes[edge]
                    is_root[variable] = edge == link
                    for k in range(g.cardinalities[variable]):
                        incoming[g.message_offsets[edge] - base + k] = below[
                            g.state_offsets[variable] + k
                        ]
                contract(
                    <LogSum*>NULL, &g, factor, &log_values[g.table_offsets[factor]],
                    incoming, outgoing, outgoing + widest,
                )
                own = &below[g.state_offsets[g.scopes[link]]]
                for k in range(g.cardinalities[g.scopes[link]]):
                    own[k] += outgoing[g.message_offsets[link] - base + k]
            for variable in range(g.n_variables):
                if is_root[variable]:
                    own = &below[g.state_offsets[variable]]
                    total += softmax(own, own, g.cardinalities[variable])
    return total / len(forests)


def normalise(const Py_ssize_t[::1] offsets, const double[::1] logs, double[::1] out):
    """Turn each piece of `logs` into probabilities; return the pieces' log normalisers."""
    result = np.empty(offsets.shape[0] - 1)
    cdef double[::1] normalisers = result
    cdef Py_ssize_t i
    with nogil:
        for i in range(normalisers.shape[0]):
            normalisers[i] = softmax(
                &logs[offsets[i]], &out[offsets[i]], offsets[i + 1] - offsets[i]
            )
    return result


def outer_sums(graph, const double[::1] per_edge):
    """Return, for every table entry, the sum of `per_edge` over the states that select it."""
    cdef Graph g = view(graph)
    result = np.zeros(g.table_offsets[g.n_factors])
    cdef double[::1] out = result
    cdef Py_ssize_t factor, edge, size, n_states
    cdef double* table
    cdef const double* terms
    with nogil:
        for factor in range(g.n_factors):
            table, size = &out[g.table_offsets[factor]], 1
            for edge in range(g.scope_offsets[factor], g.scope_offsets[factor + 1]):
                n_states = g.cardinalities[g.scopes[edge]]
                terms = &per_edge[g.message_offsets[edge]]
                outer(<LogSum*>NULL, table, size, terms, n_states, table)
                size *= n_states
    return result


def read_off(
    graph, const Py_ssize_t[::1] order, const double[::1] messages, const double[::1] totals
):
    """Return a joint state from max-product messages, each variable given those before it.

    Conditioning settles ties consistently, so on a tree in breadth-first order this is exact.
    """
    cdef Graph g = view(graph)
    cdef Py_ssize_t widest = graph.widest_scope
    result = np.full(g.n_variables, -1, dtype=np.intp)
    cdef Py_ssize_t[::1] states = result
    cdef double[::1] buffer = np.empty(3 * widest + 2 * graph.largest_table)
    cdef double* scores = &buffer[0]
    cdef double* cavities = scores + widest
    cdef double* outgoing = cavities + widest
    cdef Py_ssize_t step, variable, slot, factor, base, edge, other, k
    cdef double* cavity
    with nogil:
        for step in range(order.shape[0]):
            variable = order[step]
            fill(scores, 0, g.cardinalities[variable])
            for slot in range(g.incident_offsets[variable], g.incident_offsets[variable + 1]):
                factor = g.edge_factors[g.incident[slot]]
                base = g.message_offsets[g.scope_offsets[factor]]
                gather_cavities(&g, factor, &totals[0], &messages[0], cavities)
                for edge in range(g.scope_offsets[factor], g.scope_offsets[factor + 1]):
                    other, cavity = g.scopes[edge], cavities + g.message_offsets[edge] - base
                    if states[other] >= 0:
                        fill(cavity, -INFINITY, g.cardinalities[other])
                        cavity[states[other]] = 0
                contract(
                    <MaxSum*>NULL, &g, factor, g.log_values + g.table_offsets[factor],
                    cavities, outgoing, outgoing + widest,
                )
                for k in range(g.cardinalities[variable]):
                    scores[k] += outgoing[g.message_offsets[g.incident[slot]] - base + k]
            states[variable] = improve(scores, g.cardinalities[variable], 0)
    return result


cdef inline Py_ssize_t improve(const double* scores, Py_ssize_t n, Py_ssize_t best) noexcept nogil:
    """The index of the highest score, staying at `best` unless another beats it beyond rounding."""
    cdef Py_ssize_t k
    for k in range(n):
        if scores[k] > scores[best] + LEAST_GAIN:
            best = k
    return best


def icm_sweep(graph, Py_ssize_t[::1] states):
    """An ICM sweep: set each variable to its best state given the rest; return how many moved."""
    cdef Graph g = view(graph)
    cdef double[::1] scores = np.empty(graph.widest_scope)
    cdef Py_ssize_t variable, best, n_moved = 0
    with nogil:
        for variable in range(g.n_variables):
            log_conditional(&g, variable, &states[0], &scores[0])
            best = improve(&scores[0], g.cardinalities[variable], states[variable])
            n_moved += best != states[variable]
            states[variable] = best
    return n_moved


cdef double expected_log(
    const Graph* g,
    const double* table,
    Py_ssize_t edge,
    Py_ssize_t last,
    Py_ssize_t held,
    const double* beliefs,
) noexcept nogil:
    """Average a log table over the axes from `edge` to `last`, except `held`; 0 log 0 is 0."""
    if edge == held:
        edge += 1
    if last == held:
        last -= 1
    if edge > last:
        return table[0]
    cdef const double* belief = beliefs + g.state_offsets[g.scopes[edge]]
    cdef Py_ssize_t k, stride = g.strides[edge]
    cdef double result = 0
    for k in range(g.cardinalities[g.scopes[edge]]):
        if belief[k] > 0:
            result += belief[k] * (
                table[k * stride] if edge == last
                else expected_log(g, table + k * stride, edge + 1, last, held, beliefs)
            )
    return result


def mean_field(graph, const Py_ssize_t[:] order, double[::1] beliefs, double beta, double damping):
    """Update the beliefs of the variables in `order`; return the largest change before damping.

    The beliefs must give no weight to a zero of any factor, and the updates keep that so.
    """
    cdef Graph g = view(graph)
    cdef double[::1] buffer = np.empty(graph.widest_scope)
    cdef double* field = &buffer[0]
    cdef double* belief
    cdef Py_ssize_t step, variable, slot, edge, factor, k, n_states
    cdef double change = 0
    with nogil:
        for step in range(order.shape[0]):
            variable = order[step]
            n_states, belief = g.cardinalities[variable], &beliefs[g.state_offsets[variable]]
            fill(field, 0, n_states)
            for slot in range(g.incident_offsets[variable], g.incident_offsets[variable + 1]):
                edge = g.incident[slot]
                factor = g.edge_factors[edge]
                for k in range(n_states):
                    field[k] += beta * expected_log(
                        &g, g.log_values + g.table_offsets[factor] + k * g.strides[edge],
                        g.scope_offsets[factor], g.scope_offsets[factor + 1] - 1, edge, &beliefs[0],
                    )
            softmax(field, field, n_states)
            for k in range(n_states):
                change = max(change, fabs(field[k] - belief[k]))
                belief[k] = field[k] + damping * (belief[k] - field[k])
    return change
