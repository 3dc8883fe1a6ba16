"""The structure of factor tables: their graph, and what their zeros rule out.

Generalised arc consistency removes state k of variable v, for as long as any factor f of v has

    ψ_f(x) = 0 for every x with x_v = k whose states are all still allowed.

The search for a possible joint state backtracks, and restores that consistency after each choice.
States are flagged flat, by `state_offsets` (factor_graph.pxd).

Mackworth, "Consistency in networks of relations", 1977.
"""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport uint8_t

from common.union_find cimport find_root
from tables.factor_graph cimport Graph, entry_at, next_entry, table_size, view


def breadth_first(graph, roots=None):
    """Return the variables and the factors in breadth-first order, and the number of components.

    Each component starts from its first variable in `roots`, an order of them all.
    """
    cdef Graph g = view(graph)
    cdef const Py_ssize_t[::1] starts = np.arange(g.n_variables) if roots is None else roots
    variables = np.empty(g.n_variables, dtype=np.intp)
    factors = np.empty(g.n_factors, dtype=np.intp)
    cdef Py_ssize_t[::1] queue = variables, met = factors
    cdef uint8_t[::1] queued = np.zeros(g.n_variables, dtype=np.uint8)
    cdef uint8_t[::1] seen = np.zeros(g.n_factors, dtype=np.uint8)
    cdef Py_ssize_t head, slot, edge, factor, variable
    cdef Py_ssize_t tail = 0, root = 0, n_met = 0, n_components = 0
    with nogil:
        for head in range(g.n_variables):
            if head == tail:
                while queued[starts[root]]:
                    root += 1
                queue[tail], queued[starts[root]] = starts[root], True
                tail += 1
                n_components += 1
            variable = queue[head]
            for slot in range(g.incident_offsets[variable], g.incident_offsets[variable + 1]):
                factor = g.edge_factors[g.incident[slot]]
                if seen[factor]:
                    continue
                met[n_met], seen[factor] = factor, True
                n_met += 1
                for edge in range(g.scope_offsets[factor], g.scope_offsets[factor + 1]):
                    if not queued[g.scopes[edge]]:
                        queue[tail], queued[g.scopes[edge]] = g.scopes[edge], True
                        tail += 1
    return variables, factors[:n_met], n_components


def components(Py_ssize_t n_nodes, const Py_ssize_t[:] tails, const Py_ssize_t[:] heads):
    """Number the connected components of a graph by their first nodes; return each node's."""
    result = np.arange(n_nodes)
    cdef Py_ssize_t[::1] leaders = result
    cdef Py_ssize_t i, first, second, n_found = 0
    for i in range(tails.shape[0]):
        first, second = find_root(&leaders[0], tails[i]), find_root(&leaders[0], heads[i])
        leaders[max(first, second)] = min(first, second)
    for i in range(n_nodes):  # a node's leader comes before it, and so has its number by now
        if leaders[i] == i:
            leaders[i], n_found = n_found, n_found + 1
        else:
            leaders[i] = leaders[leaders[i]]
    return result


def cover_by_forests(graph, const double[::1] strengths, Py_ssize_t fewest):
    """Return spanning forests that hold every factor between them, and how many hold each.

    Each takes the factors in the order of count / strength, unless they close a loop. It is given
    as the edges from its factors to their parent variables, the leaves first. The unary factors,
    which come first and have no `strengths`, are in every forest.
    """
    cdef Graph g = view(graph)
    cdef Py_ssize_t i, n = g.n_variables, n_left = strengths.shape[0], n_links
    uses, ranks, edges = np.zeros(g.n_factors), np.empty(n_left), np.empty(n, dtype=np.intp)
    cdef double[::1] counts = uses, keys = ranks
    cdef Py_ssize_t[::1] links = edges, scratch = np.empty(4 * n + g.n_factors, dtype=np.intp)
    cdef Py_ssize_t[::1] order
    order = factors = np.arange(n, g.n_factors)
    forests = []
    while len(forests) < fewest or n_left:
        for i in range(order.shape[0]):
            keys[i] = (counts[order[i]] + 1e-12) / strengths[order[i] - n]
        # Sorting the last order is quick, as little of it has changed.
        order = factors = factors.take(ranks.argsort(kind="stable"))
        n_links = span(&g, order, &scratch[0], &links[0]) if n else 0
        for i in range(n_links):
            n_left -= counts[g.edge_factors[links[i]]] == 0
            counts[g.edge_factors[links[i]]] += 1
        forests.append(edges[:n_links].copy())
    uses[:n] = len(forests)
    return forests, uses


cdef Py_ssize_t span(
    const Graph* g, const Py_ssize_t[::1] order, Py_ssize_t* scratch, Py_ssize_t* links
) noexcept nogil:
    """Grow one forest by Kruskal's method, and strip its leaves in turn into `links`."""
    cdef Py_ssize_t n = g.n_variables, n_links = 0
    cdef Py_ssize_t* leaders = scratch
    cdef Py_ssize_t* met_by = leaders + n
    # A variable's edges in the forest: how many, and their XOR, which is the edge once one is left.
    cdef Py_ssize_t* degrees = met_by + n
    cdef Py_ssize_t* edges = degrees + n
    cdef Py_ssize_t* arities = edges + n
    cdef Py_ssize_t step, variable, factor, first, end, edge, leader = 0
    for variable in range(n):
        leaders[variable], met_by[variable], degrees[variable], edges[variable] = variable, -1, 0, 0
    for step in range(order.shape[0]):
        factor = order[step]
        first, end = g.scope_offsets[factor], g.scope_offsets[factor + 1]
        for edge in range(first, end):
            leader = find_root(leaders, g.scopes[edge])
            if met_by[leader] == factor:
                break
            met_by[leader] = factor
        else:
            arities[factor] = end - first
            for edge in range(first, end):
                leaders[find_root(leaders, g.scopes[edge])] = leader
                degrees[g.scopes[edge]] += 1
                edges[g.scopes[edge]] ^= edge
    for step in range(n):
        variable = step
        while degrees[variable] == 1:
            degrees[variable], factor = 0, g.edge_factors[edges[variable]]
            arities[factor] -= 1
            if arities[factor] > 1:
                break
            edge = g.scope_offsets[factor]
            while degrees[g.scopes[edge]] == 0:
                edge += 1
            links[n_links], variable = edge, g.scopes[edge]
            n_links += 1
            degrees[variable] -= 1
            edges[variable] ^= edge
    return n_links


def flag_ancestors(graph, uint8_t[::1] flags):
    """Flag the flagged variables' ancestors, where each scope is a child and then its parents."""
    cdef Graph g = view(graph)
    cdef Py_ssize_t[::1] stack = np.empty(g.n_variables, dtype=np.intp)
    cdef Py_ssize_t variable, slot, factor, edge, n_pending = 0
    for variable in range(g.n_variables):
        stack[n_pending] = variable
        n_pending += flags[variable]
    while n_pending:
        n_pending -= 1
        variable = stack[n_pending]
        for slot in range(g.incident_offsets[variable], g.incident_offsets[variable + 1]):
            factor = g.edge_factors[g.incident[slot]]
            if g.incident[slot] != g.scope_offsets[factor]:
                continue
            for edge in range(g.scope_offsets[factor], g.scope_offsets[factor + 1]):
                if not flags[g.scopes[edge]]:
                    stack[n_pending], flags[g.scopes[edge]] = g.scopes[edge], True
                    n_pending += 1


def log_weight(graph, const Py_ssize_t[::1] states):
    """Return the log of the factors' product at a joint state."""
    cdef Graph g = view(graph)
    cdef Py_ssize_t factor
    cdef double result = 0
    for factor in range(g.n_factors):
        result += g.log_values[entry_at(&g, factor, &states[0])]
    return result


cdef class Constraints:
    """The zeros of a graph's factors, as constraints on which states are `allowed`.

    `allowed` has a flag per state of each variable, and is edited in place. `constraining` flags
    the factors that hold a zero.
    """

    cdef object graph
    cdef Graph g
    cdef uint8_t[::1] allowed, supported, pending
    cdef const uint8_t[::1] constraining
    cdef Py_ssize_t[::1] stack, digits, removed
    cdef Py_ssize_t n_pending, n_removed, culprit
    cdef double work

    def __init__(self, graph, uint8_t[::1] allowed, const uint8_t[::1] constraining):
        self.graph, self.g = graph, view(graph)
        self.allowed, self.constraining = allowed, constraining
        self.supported = np.zeros(allowed.shape[0], dtype=np.uint8)
        self.pending = np.zeros(self.g.n_factors, dtype=np.uint8)
        self.stack = np.empty(self.g.n_factors, dtype=np.intp)
        self.digits = np.zeros(graph.largest_arity, dtype=np.intp)
        self.removed = np.empty(allowed.shape[0], dtype=np.intp)

    def prune(self):
        """Remove states until each has a non-zero entry in every factor; False if none remain."""
        cdef Py_ssize_t factor
        cdef bint consistent
        with nogil:
            for factor in range(self.g.n_factors):
                self.schedule(factor)
            consistent = self.propagate()
        return consistent

    def search(
        self,
        const Py_ssize_t[::1] order,
        const double[::1] preference,
        double budget,
        Py_ssize_t[::1] states,
        double[::1] conflicts,
        bint backtrack=True,
    ):
        """Seek a joint state of positive weight by backtracking, from pruned `allowed`.

        Variables are tried in `order`, each at its state of highest `preference`. Returns True
        with the result in `states`, False if there is none, or None after reading `budget` table
        entries. Each dead end adds to the `conflicts` of the variables that met in it; unless it
        may `backtrack`, the search gives up at the first.
        """
        cdef Py_ssize_t n = order.shape[0], depth = 0, start = self.n_removed
        cdef Py_ssize_t[::1] marks = np.empty(n, dtype=np.intp)
        cdef uint8_t[::1] branched = np.empty(n, dtype=np.uint8)
        cdef Py_ssize_t variable, edge
        cdef bint consistent = True
        self.work = 0
        with nogil:
            while (depth < n or not consistent) and self.work < budget:
                if consistent:
                    variable, marks[depth] = order[depth], self.n_removed
                    states[variable] = self.choose(variable, &preference[0])
                    branched[depth] = self.n_pending > 0
                    depth += 1
                    consistent = self.propagate()
                elif depth == 0 or not backtrack:
                    break
                else:
                    depth -= 1
                    variable = order[depth]
                    self.restore(marks[depth])
                    if not branched[depth]:  # it had no other state, or none that matters
                        continue
                    self.remove(variable, self.g.state_offsets[variable] + states[variable])
                    consistent = self.propagate()
                if not consistent:
                    for edge in range(
                        self.g.scope_offsets[self.culprit], self.g.scope_offsets[self.culprit + 1]
                    ):
                        conflicts[self.g.scopes[edge]] += 1
            self.restore(start)
        if depth == (n if consistent else 0):
            return consistent
        return None

    cdef Py_ssize_t choose(self, Py_ssize_t variable, const double* preference) noexcept nogil:
        """Keep only the preferred state of a variable, and return it."""
        cdef Py_ssize_t first = self.g.state_offsets[variable], state, best = -1
        for state in range(first, self.g.state_offsets[variable + 1]):
            if self.allowed[state] and (best < 0 or preference[state] > preference[best]):
                best = state
        for state in range(first, self.g.state_offsets[variable + 1]):
            if self.allowed[state] and state != best:
                self.remove(variable, state)
        self.work += 1
        return best - first

    cdef void restore(self, Py_ssize_t mark) noexcept nogil:
        """Undo the removals since `mark`."""
        while self.n_removed > mark:
            self.n_removed -= 1
            self.allowed[self.removed[self.n_removed]] = True

    cdef void remove(self, Py_ssize_t variable, Py_ssize_t state) noexcept nogil:
        cdef Py_ssize_t slot
        self.allowed[state] = False
        self.removed[self.n_removed] = state
        self.n_removed += 1
        for slot in range(self.g.incident_offsets[variable], self.g.incident_offsets[variable + 1]):
            self.schedule(self.g.edge_factors[self.g.incident[slot]])

    cdef void schedule(self, Py_ssize_t factor) noexcept nogil:
        if self.constraining[factor] and not self.pending[factor]:
            self.pending[factor] = True
            self.stack[self.n_pending] = factor
            self.n_pending += 1

    cdef bint propagate(self) noexcept nogil:
        cdef bint consistent = True
        cdef Py_ssize_t factor
        while self.n_pending:
            self.n_pending -= 1
            factor = self.stack[self.n_pending]
            if consistent and not self.revise(factor):
                consistent, self.culprit = False, factor
            self.pending[factor] = False
        return consistent

    cdef bint revise(self, Py_ssize_t factor) noexcept nogil:
        """Remove the states that no allowed, non-zero entry of a factor supports."""
        cdef const Graph* g = &self.g
        cdef const Py_ssize_t* scope = g.scopes + g.scope_offsets[factor]
        cdef Py_ssize_t arity = g.scope_offsets[factor + 1] - g.scope_offsets[factor]
        cdef Py_ssize_t entry, axis, state
        cdef bint possible, any_possible = False
        for entry in range(g.table_offsets[factor], g.table_offsets[factor + 1]):
            possible = g.log_values[entry] > -INFINITY
            axis = 0
            while possible and axis < arity:
                possible = self.allowed[g.state_offsets[scope[axis]] + self.digits[axis]]
                axis += 1
            if possible:
                any_possible = True
                for axis in range(arity):
                    self.supported[g.state_offsets[scope[axis]] + self.digits[axis]] = True
            next_entry(g, factor, &self.digits[0])
        self.work += table_size(g, factor)
        if not any_possible:
            return False
        for axis in range(arity):
            for state in range(g.state_offsets[scope[axis]], g.state_offsets[scope[axis] + 1]):
                if self.allowed[state] and not self.supported[state]:
                    self.remove(scope[axis], state)
                self.supported[state] = False
        return True
