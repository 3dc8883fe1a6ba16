# The records that the passes over many rows follow, and a single row's own cliques.
#
# The fields of the records are described in pgm_ext/inference/tables/rows/layout.py.

from libc.stdint cimport int32_t

cdef struct Clique:
    Py_ssize_t variable, n_states, first_axis, n_axes, first_input, n_shared, n_inputs
    Py_ssize_t first_stride, message, size, is_root, maximised, wanted

cdef struct Input:
    Py_ssize_t start, slot, size, wanted

cdef struct Lookup:
    Py_ssize_t factor, start, first_term, n_terms, first_entry, size, slot

cdef struct Term:
    Py_ssize_t variable, stride

cdef struct Plan:
    # What all rows share.
    const Clique* order
    const Lookup* factors
    const Term* terms
    const Py_ssize_t* cardinalities
    Py_ssize_t* ranks
    Py_ssize_t n_ranks, n_factors, first_belief
    # One row, and its records.
    const int32_t* states
    Clique* cliques
    Input* inputs
    Py_ssize_t* axes
    Py_ssize_t* strides
    Py_ssize_t* starts  # where the observed cells lead in each factor
    Py_ssize_t* lines  # each variable's line of strides in the clique being formed, or else 0
    # Each rank's bucket, as linked lists. Rank `n_ranks` has the factors with no empty cell.
    Py_ssize_t* factor_heads
    Py_ssize_t* factor_links
    Py_ssize_t* child_heads
    Py_ssize_t* child_links


cdef inline Py_ssize_t plan_row(Plan* plan) noexcept nogil:
    """Eliminate the row's unobserved variables in the shared order; return their number.

    Each clique is part of the one that its variable has when nothing is observed.
    """
    cdef Py_ssize_t rank, n_cliques = 0
    cdef Clique* clique
    cdef Clique ends  # where the next clique's records start
    fill_buckets(plan)
    ends.first_axis = ends.first_input = ends.first_stride = 0
    if plan.n_ranks:  # the messages come after the masks
        ends.message = plan.order[plan.n_ranks - 1].message + plan.order[plan.n_ranks - 1].n_states
    for rank in range(plan.n_ranks):
        if plan.states[plan.order[rank].variable] >= 0:
            continue
        clique = plan.cliques + n_cliques
        clique[0] = plan.order[rank]
        clique.first_axis, clique.first_input = ends.first_axis, ends.first_input
        clique.first_stride, clique.message = ends.first_stride, ends.message
        find_separator(plan, clique, rank)
        list_inputs(plan, clique, rank)
        send_on(plan, n_cliques)
        ends.first_axis += clique.n_axes
        ends.first_input += clique.n_inputs
        ends.first_stride += (clique.n_axes + 1) * clique.n_inputs
        ends.message += clique.size
        n_cliques += 1
    return n_cliques


cdef inline void fill_buckets(Plan* plan) noexcept nogil:
    """Hand each factor to its first unobserved variable."""
    cdef Py_ssize_t f, t, rank, start, state
    cdef const Term* terms
    for rank in range(plan.n_ranks):
        plan.factor_heads[rank] = plan.child_heads[rank] = -1
    plan.factor_heads[plan.n_ranks] = -1
    for f in range(plan.n_factors):
        rank, start = plan.n_ranks, plan.factors[f].start
        terms = plan.terms + plan.factors[f].first_term
        for t in range(plan.factors[f].n_terms):
            state = plan.states[terms[t].variable]
            start += max(state, 0) * terms[t].stride
            rank = min(rank, plan.ranks[terms[t].variable] + (state >= 0) * plan.n_ranks)
        plan.starts[f], plan.factor_links[f] = start, plan.factor_heads[rank]
        plan.factor_heads[rank] = f


cdef inline void find_separator(Plan* plan, Clique* clique, Py_ssize_t rank) noexcept nogil:
    cdef Py_ssize_t t, f = plan.factor_heads[rank], c = plan.child_heads[rank]
    clique.n_axes, clique.size, clique.n_shared = 0, 1, 0
    while f >= 0:
        for t in range(plan.factors[f].n_terms):
            join(plan, clique, plan.terms[plan.factors[f].first_term + t].variable)
        clique.n_shared += 1
        f = plan.factor_links[f]
    clique.n_inputs = clique.n_shared + 1
    while c >= 0:
        for t in range(plan.cliques[c].n_axes):
            join(plan, clique, plan.axes[plan.cliques[c].first_axis + t])
        clique.n_inputs += 1
        c = plan.child_links[c]


cdef inline void join(Plan* plan, Clique* clique, Py_ssize_t variable) noexcept nogil:
    if (plan.states[variable] < 0) & (variable != clique.variable) & (plan.lines[variable] == 0):
        plan.axes[clique.first_axis + clique.n_axes] = variable
        clique.n_axes += 1
        clique.size *= plan.cardinalities[variable]
        plan.lines[variable] = clique.n_axes


cdef inline void list_inputs(Plan* plan, Clique* clique, Py_ssize_t rank) noexcept nogil:
    cdef Py_ssize_t* strides = plan.strides + clique.first_stride
    cdef Input* inputs = plan.inputs + clique.first_input
    cdef const Term* term
    cdef const Clique* child
    cdef Py_ssize_t t, variable, stride, i = 0, n = clique.n_inputs
    cdef Py_ssize_t f = plan.factor_heads[rank], c = plan.child_heads[rank]
    for t in range((clique.n_axes + 1) * n):
        strides[t] = 0
    while f >= 0:
        inputs[i] = Input(plan.starts[f], plan.first_belief + plan.starts[f], 0, False)
        for t in range(plan.factors[f].n_terms):
            term = plan.terms + plan.factors[f].first_term + t
            stride = term.stride * (plan.states[term.variable] < 0)
            strides[plan.lines[term.variable] * n + i] += stride
        i, f = i + 1, plan.factor_links[f]
    while c >= 0:
        child, stride = plan.cliques + c, 1
        inputs[i] = Input(child.message, child.message, child.size, child.wanted)
        clique.wanted |= child.wanted
        for t in range(child.n_axes - 1, -1, -1):
            variable = plan.axes[child.first_axis + t]
            strides[plan.lines[variable] * n + i] = stride
            stride *= plan.cardinalities[variable]
        i, c = i + 1, plan.child_links[c]
    child = plan.order + rank
    inputs[i], strides[i] = Input(child.message, child.message, child.n_states, child.wanted), 1


cdef inline void send_on(Plan* plan, Py_ssize_t c) noexcept nogil:
    """Hand a clique's message to the first variable of its separator, and clear their `lines`."""
    cdef Clique* clique = plan.cliques + c
    cdef Py_ssize_t axis, variable, rank = plan.n_ranks
    for axis in range(clique.n_axes):
        variable = plan.axes[clique.first_axis + axis]
        rank, plan.lines[variable] = min(rank, plan.ranks[variable]), 0
    clique.is_root = clique.n_axes == 0
    if not clique.is_root:
        plan.child_links[c], plan.child_heads[rank] = plan.child_heads[rank], c
