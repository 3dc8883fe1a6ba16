# Bucket elimination inside one block. Step i eliminates the variable order[i]; its table has a row
# per state of its separator. pgm_ext.inference.tables.blocks.Blocks describes the arrays.
#
#     table_i(s, x) = Σ its terms + Σ its children's messages,
#     message_i(s) = log Σ_x exp table_i(s, x),    P(x | s) = exp(table_i(s, x) - message_i(s)).
#
# Dechter, "Bucket elimination: a unifying framework for reasoning", 1999.
# Edwards and Sokal, "Generalization of the Fortuin-Kasteleyn-Swendsen-Wang representation and Monte
# Carlo algorithm", 1988, for `flip_clusters`.

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint64_t

from common.draws cimport pick, uniform
from common.union_find cimport find_root
from common.vecmath cimport argmax, fill, softmax, softmax_pair, vexp
from tables.factor_graph cimport Graph, entry_at, indices, table_size

cdef struct Plan:
    Py_ssize_t n_blocks
    indices block_offsets
    indices order
    indices cliques
    indices clique_offsets
    indices entry_offsets
    indices row_offsets
    indices parents
    const int32_t* lifts
    indices lift_offsets
    indices term_offsets
    indices term_factors
    indices edge_terms
    indices mass_offsets
    const int32_t* maps
    indices map_offsets

cdef struct Tables:
    double* conditionals  # log weights, until `collect` normalises them
    double* joints
    double* rows  # log messages after `collect`; the separators' marginals after `distribute`


cdef inline void load(
    const Graph* g,
    const Plan* plan,
    Tables* tables,
    Py_ssize_t block,
    indices states,
    const double* potentials,
    double beta,
) noexcept nogil:
    """Add up the block's terms: its `potentials`, or else its factors at the others' `states`."""
    cdef Py_ssize_t step, term, factor, edge, j, size
    cdef const double* source
    cdef const int32_t* places
    cdef double* table
    for step in range(plan.block_offsets[block], plan.block_offsets[block + 1]):
        table = tables.conditionals + plan.entry_offsets[step]
        size = plan.entry_offsets[step + 1] - plan.entry_offsets[step]
        for term in range(plan.term_offsets[step], plan.term_offsets[step + 1]):
            factor, places = plan.term_factors[term], plan.maps + plan.map_offsets[term]
            if potentials:
                source = potentials + plan.mass_offsets[term]
            else:
                source = g.log_values + g.table_offsets[factor]
                for edge in range(g.scope_offsets[factor], g.scope_offsets[factor + 1]):
                    source += (
                        (plan.edge_terms[edge] != term) * g.strides[edge] * states[g.scopes[edge]]
                    )
            if term == plan.term_offsets[step]:  # every step has at least its unary factor
                for j in range(size):
                    table[j] = beta * source[places[j]]
            else:
                for j in range(size):
                    table[j] += beta * source[places[j]]


cdef inline double keep_best(double* row, Py_ssize_t n_states) noexcept nogil:
    """Replace a row by the indicator of its first peak, and return the peak."""
    cdef Py_ssize_t best = argmax(row, n_states)
    cdef double peak = row[best]
    fill(row, 0, n_states)
    row[best] = 1
    return peak


cdef inline bint collect(
    const Graph* g, const Plan* plan, Tables* tables, Py_ssize_t block, bint maximise
) noexcept nogil:
    """Eliminate the block's variables, leaving conditionals; False if it has no possible state."""
    cdef Py_ssize_t step, parent, n_states, j
    cdef const int32_t* places
    cdef double* table
    cdef double* message
    cdef bint possible = True
    for step in range(plan.block_offsets[block], plan.block_offsets[block + 1]):
        n_states, parent = g.cardinalities[plan.order[step]], plan.parents[step]
        table = tables.conditionals + plan.entry_offsets[step]
        message = tables.rows + plan.row_offsets[step]
        for j in range(plan.row_offsets[step + 1] - plan.row_offsets[step]):
            if maximise:
                message[j] = keep_best(table, n_states)
            elif n_states == 2:
                message[j] = softmax_pair(table, parent >= 0)
            else:
                message[j] = softmax(table, table, n_states)
            table += n_states
        if parent < 0:
            possible &= message[0] > -INFINITY
            continue
        table = tables.conditionals + plan.entry_offsets[parent]
        places = plan.lifts + plan.lift_offsets[step]
        for j in range(plan.lift_offsets[step + 1] - plan.lift_offsets[step]):
            table[j] += message[places[j]]
    return possible


cdef inline void draw(
    const Graph* g,
    const Plan* plan,
    const Tables* tables,
    Py_ssize_t block,
    Py_ssize_t* states,
    uint64_t key,
) noexcept nogil:
    """Draw the block's variables from their conditionals, the last eliminated first."""
    cdef Py_ssize_t step, axis, row, variable, n_states
    cdef const double* weights
    for step in range(plan.block_offsets[block + 1] - 1, plan.block_offsets[block] - 1, -1):
        row, variable = 0, plan.order[step]
        for axis in range(plan.clique_offsets[step], plan.clique_offsets[step + 1] - 1):
            row = row * g.cardinalities[plan.cliques[axis]] + states[plan.cliques[axis]]
        n_states = g.cardinalities[variable]
        weights = tables.conditionals + plan.entry_offsets[step] + row * n_states
        if n_states == 2:
            states[variable] = uniform(key, variable) >= weights[0]
        else:
            states[variable] = pick(weights, n_states, uniform(key, variable))


cdef inline void distribute(
    const Graph* g, const Plan* plan, Tables* tables, Py_ssize_t block, double* sums, indices slots
) noexcept nogil:
    """Work out the cliques' marginals, and add the variables' to `sums`, through any `slots`."""
    cdef Py_ssize_t step, parent, n_states, n_rows, j, k, at, state
    cdef const int32_t* places
    cdef double* rows
    cdef double mass
    for step in range(plan.block_offsets[block + 1] - 1, plan.block_offsets[block] - 1, -1):
        n_states, parent = g.cardinalities[plan.order[step]], plan.parents[step]
        rows = tables.rows + plan.row_offsets[step]
        n_rows = plan.row_offsets[step + 1] - plan.row_offsets[step]
        if parent < 0:
            rows[0] = 1
        else:
            fill(rows, 0, n_rows)
            places = plan.lifts + plan.lift_offsets[step]
            for j in range(plan.lift_offsets[step + 1] - plan.lift_offsets[step]):
                rows[places[j]] += tables.joints[plan.entry_offsets[parent] + j]
        for k in range(n_states):
            mass, state = 0, g.state_offsets[plan.order[step]] + k
            for j in range(n_rows):
                at = plan.entry_offsets[step] + j * n_states + k
                tables.joints[at] = rows[j] * tables.conditionals[at]
                mass += tables.joints[at]
            sums[slots[state] if slots else state] += mass


cdef inline void store_masses(
    const Plan* plan, const Tables* tables, Py_ssize_t block, double* masses
) noexcept nogil:
    """Add the marginal of each of the block's terms to `masses`."""
    cdef Py_ssize_t step, term, j
    for step in range(plan.block_offsets[block], plan.block_offsets[block + 1]):
        for term in range(plan.term_offsets[step], plan.term_offsets[step + 1]):
            for j in range(plan.entry_offsets[step + 1] - plan.entry_offsets[step]):
                masses[plan.mass_offsets[term] + plan.maps[plan.map_offsets[term] + j]] += (
                    tables.joints[plan.entry_offsets[step] + j]
                )


cdef inline void expected_logs(
    const Graph* g,
    const Plan* plan,
    Py_ssize_t term,
    indices places,
    const double* masses,
    double* out,
) noexcept nogil:
    """Add to `out` a term's log factor, averaged over the masses of the factor's other terms."""
    cdef Py_ssize_t factor = plan.term_factors[term], entry, edge, other, earlier
    cdef Py_ssize_t first = g.scope_offsets[factor], n_others = 0
    cdef Py_ssize_t others[64]
    cdef double weight
    for edge in range(first, g.scope_offsets[factor + 1]):
        earlier = first
        while plan.edge_terms[earlier] != plan.edge_terms[edge]:
            earlier += 1
        if earlier == edge and plan.edge_terms[edge] != term:
            others[n_others] = plan.mass_offsets[plan.edge_terms[edge]]
            n_others += 1
    for entry in range(table_size(g, factor)):
        weight = 1
        for other in range(n_others):
            weight *= masses[places[others[other] + entry]]
        if weight > 0:
            out[places[plan.mass_offsets[term] + entry]] += (
                weight * g.log_values[g.table_offsets[factor] + entry]
            )


cdef inline void flip_clusters(
    const Graph* g,
    const double* chances,
    const double* log_excess,
    Py_ssize_t* states,
    Py_ssize_t first,
    Py_ssize_t second,
    uint64_t key,
    Py_ssize_t* scratch,
    double* gains,
) noexcept nogil:
    """A Swendsen-Wang move on any factors.

    A factor is its least entry plus an excess. It is bonded with the `chances` that the excess has
    of its value; given the bonds, clusters are independent, and only the excesses weigh.
    """
    cdef Py_ssize_t* leaders = scratch
    cdef Py_ssize_t* swapped = scratch + g.n_variables
    cdef Py_ssize_t* bonded = swapped + g.n_variables
    cdef Py_ssize_t variable, state, factor, edge, root, j, n_bonded = 0
    for variable in range(g.n_variables):
        leaders[variable], state = variable, states[variable]
        if max(first, second) < g.cardinalities[variable] and (state == first or state == second):
            state = first + second - state
        swapped[variable] = state
    for factor in range(g.n_factors):
        if uniform(key, g.n_variables + factor) < chances[entry_at(g, factor, states)]:
            bonded[n_bonded] = factor
            n_bonded += 1
            root = find_root(leaders, g.scopes[g.scope_offsets[factor]])
            for edge in range(g.scope_offsets[factor] + 1, g.scope_offsets[factor + 1]):
                leaders[find_root(leaders, g.scopes[edge])] = root
    for j in range(n_bonded):
        factor = bonded[j]
        gains[find_root(leaders, g.scopes[g.scope_offsets[factor]])] += (
            log_excess[entry_at(g, factor, swapped)] - log_excess[entry_at(g, factor, states)]
        )
    for variable in range(g.n_variables):
        root = find_root(leaders, variable)
        if uniform(key, root) * (1 + vexp(min(-gains[root], 700))) < 1 and gains[root] > -INFINITY:
            states[variable] = swapped[variable]
