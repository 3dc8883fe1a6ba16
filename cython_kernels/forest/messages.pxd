# Belief propagation through one layer of a forest, written once for three semirings.
#
# A node's choice of parent is summed out inside its factor, which then costs C J, not J^C. With
# cavity_c the normalised belief of candidate c without this node's message,
#
#     lifted(b) = Σ_a table(b, a) support(a),
#     weight(c) = prior(c) Σ_b cavity_c(b) lifted(b),    weight(none) = prior(none) lifted(J),
#     message_c(b) = (prior(c) lifted(b) + Σ_(d ≠ c) weight(d)) / Σ_d weight(d).
#
# `Layer` gives the shapes.
#
# Kschischang, Frey and Loeliger, "Factor graphs and the sum-product algorithm", 2001.

from libc.math cimport fabs

from common.semirings cimport Ring, SumProduct, as_log, as_weight, one, over, plus, times, zero
from common.vecmath cimport fill, out_ptr
from forest.rows cimport BLOCK, Runs, deposit, fetch, find_runs
from forest.tables cimport Entry, Tables, at, entry_of, from_node, tally

cdef enum:
    LOG_PRECISION = 40  # exp(-40) is lost in rounding beside 1

ctypedef struct Layer:
    Py_ssize_t n_nodes, n_above, n_states, n_parent_states, n_candidates
    const int* candidates  # (C, n)
    const double* prior  # (C + 1, n)
    Tables tables  # (J + 1, K)
    const double* support  # (K, n): the evidence times the children's messages
    const double* above  # (J, n_above): the parents' beliefs
    double* messages  # (C, J, n)
    # Scratch rows for one block.
    double* cavities  # C * J: a parent's belief without this child's message
    double* norms  # C: their sums
    double* lifted  # J + 1: the support seen from each state of a parent, and from none
    double* weights  # C + 1: the weight of each choice of parent
    double* spare  # C + J + 1


cdef inline double distance(Ring* ring, double a, double b) noexcept nogil:
    """The relative difference, so that a small entry that is still falling is not overlooked."""
    cdef double reach = LOG_PRECISION
    if Ring is SumProduct:
        return fabs(a - b) / (a + b)
    else:
        # Around a loop with zeros a log can fall for ever, long after it has ceased to matter.
        return fabs(min(max(a, -reach), reach) - min(max(b, -reach), reach)) / 2


cdef inline void add_products(
    Ring* ring, const double* x, const double* y, out_ptr out, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = plus(ring, out[i], times(ring, x[i], y[i]))


cdef inline void add_scaled(
    Ring* ring, Entry entry, const double* x, out_ptr out, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t i
    if entry.each != NULL:
        add_products(ring, entry.each, x, out, n)
        return
    for i in range(n):
        out[i] = plus(ring, out[i], times(ring, entry.shared, x[i]))


cdef inline void weigh_choices(
    Ring* ring, const Layer* layer, Py_ssize_t first, Py_ssize_t n, out_ptr mass
) noexcept nogil:
    """Fill the block's cavities, norms, lifted and weights; `mass` is the sum of the weights."""
    cdef Py_ssize_t n_states = layer.n_parent_states, stride = layer.n_nodes, a, b, c, i
    cdef Tables tables = from_node(layer.tables, first)
    cdef double norm[BLOCK]
    cdef double match[BLOCK]
    cdef double* row
    cdef const double* message
    cdef const double* prior
    cdef Runs runs
    for b in range(n_states + 1):
        row = layer.lifted + b * BLOCK
        fill(row, zero(ring), n)
        for a in range(layer.n_states):
            add_scaled(ring, entry_of(tables, b, a), layer.support + a * stride + first, row, n)
    prior = layer.prior + layer.n_candidates * stride + first
    for i in range(n):
        mass[i] = times(ring, prior[i], layer.lifted[n_states * BLOCK + i])
        layer.weights[layer.n_candidates * BLOCK + i] = mass[i]
    for c in range(layer.n_candidates):
        fill(norm, zero(ring), n)
        fill(match, zero(ring), n)
        find_runs(layer.candidates + c * stride + first, n, &runs)
        for b in range(n_states):
            row = layer.cavities + (c * n_states + b) * BLOCK
            message = layer.messages + (c * n_states + b) * stride + first
            fetch(layer.above + b * layer.n_above, &runs, row)
            for i in range(n):
                row[i] = over(ring, row[i], message[i])
                norm[i] = plus(ring, norm[i], row[i])
            add_products(ring, row, layer.lifted + b * BLOCK, match, n)
        prior = layer.prior + c * stride + first
        for i in range(n):
            match[i] = over(ring, times(ring, prior[i], match[i]), norm[i])
            mass[i] = plus(ring, mass[i], match[i])
        for i in range(n):
            layer.norms[c * BLOCK + i] = norm[i]
            layer.weights[c * BLOCK + i] = match[i]


cdef inline void pass_up(
    Ring* ring, const Layer* layer, Py_ssize_t first, Py_ssize_t n, double damping,
    double* support_above, out_ptr changes,
) noexcept nogil:
    """Renew a block's messages, and multiply them into `support_above`."""
    cdef Py_ssize_t n_states = layer.n_parent_states, stride = layer.n_nodes, b, c, i
    cdef Py_ssize_t n_candidates = layer.n_candidates
    cdef double scale[BLOCK]
    cdef double earlier[BLOCK]
    cdef double others[BLOCK]
    cdef double own[BLOCK]
    cdef double fresh
    cdef double* later = layer.spare
    cdef double* message
    cdef Runs runs
    weigh_choices(ring, layer, first, n, scale)
    # The other choices' weight comes from sums before and after, as a difference would cancel.
    for i in range(n):
        scale[i] = over(ring, one(ring), scale[i])
        earlier[i] = layer.weights[n_candidates * BLOCK + i]
    fill(later + (n_candidates - 1) * BLOCK, zero(ring), n)
    for c in range(n_candidates - 1, 0, -1):
        for i in range(n):
            later[(c - 1) * BLOCK + i] = plus(
                ring, later[c * BLOCK + i], layer.weights[c * BLOCK + i]
            )
    for c in range(n_candidates):
        for i in range(n):
            others[i] = times(ring, plus(ring, earlier[i], later[c * BLOCK + i]), scale[i])
            own[i] = times(ring, layer.prior[c * stride + first + i], scale[i])
            earlier[i] = plus(ring, earlier[i], layer.weights[c * BLOCK + i])
        find_runs(layer.candidates + c * stride + first, n, &runs)
        for b in range(n_states):
            message = layer.messages + (c * n_states + b) * stride + first
            for i in range(n):
                fresh = plus(ring, times(ring, own[i], layer.lifted[b * BLOCK + i]), others[i])
                changes[i] = max(distance(ring, fresh, message[i]), changes[i])
                message[i] = damping * message[i] + (1 - damping) * fresh if damping else fresh
            deposit(message, &runs, support_above + b * layer.n_above, Ring is not SumProduct)


cdef inline void pass_down(
    Ring* ring, const Layer* layer, Py_ssize_t first, Py_ssize_t n, double* beliefs,
    double* choices, Tables counts, double* terms,
) noexcept nogil:
    """Work out a block's beliefs.

    Unless `choices` is NULL, also fill it, add to `counts`, and add each node's part of the
    Bethe log Z to `terms`.
    """
    cdef Py_ssize_t n_states = layer.n_parent_states, stride = layer.n_nodes, a, b, c, i
    cdef Py_ssize_t n_candidates = layer.n_candidates
    cdef double mass[BLOCK]
    cdef double scale[BLOCK]
    cdef double row[BLOCK]
    cdef double* parents = layer.spare  # the weight of each state of the parent, and of none
    cdef const double* support
    cdef Tables tables = from_node(layer.tables, first)
    cdef Entry entry
    weigh_choices(ring, layer, first, n, mass)
    fill(parents, zero(ring), n_states * BLOCK)
    for i in range(n):
        scale[i] = over(ring, one(ring), mass[i])
        parents[n_states * BLOCK + i] = times(
            ring, layer.prior[n_candidates * stride + first + i], scale[i]
        )
    for c in range(n_candidates):
        for i in range(n):
            row[i] = times(ring, layer.prior[c * stride + first + i], scale[i])
            row[i] = over(ring, row[i], layer.norms[c * BLOCK + i])
        for b in range(n_states):
            add_products(
                ring, row, layer.cavities + (c * n_states + b) * BLOCK, parents + b * BLOCK, n
            )
    for a in range(layer.n_states):
        support = layer.support + a * stride + first
        fill(row, zero(ring), n)
        for b in range(n_states + 1):
            add_scaled(ring, entry_of(tables, b, a), parents + b * BLOCK, row, n)
        for i in range(n):
            beliefs[a * stride + first + i] = times(ring, row[i], support[i])
    if choices == NULL:
        return

    for c in range(n_candidates + 1):
        for i in range(n):
            choices[c * stride + first + i] = as_weight(
                ring, times(ring, layer.weights[c * BLOCK + i], scale[i])
            )
    counts = from_node(counts, first)
    for a in range(layer.n_states):
        support = layer.support + a * stride + first
        for b in range(n_states + 1):
            entry = entry_of(tables, b, a)
            for i in range(n):
                row[i] = times(ring, times(ring, parents[b * BLOCK + i], support[i]), at(entry, i))
            if Ring is not SumProduct:
                for i in range(n):
                    row[i] = as_weight(ring, row[i])
            tally(counts, b, a, row, n)
    for i in range(n):
        terms[first + i] += as_log(ring, mass[i])
    for c in range(n_candidates):
        for i in range(n):
            terms[first + i] += as_log(ring, layer.norms[c * BLOCK + i])
