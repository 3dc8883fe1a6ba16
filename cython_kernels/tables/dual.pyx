"""Coordinate descent on the dual of the local polytope, which bounds the largest log weight.

Messages u from variables to factors leave the sum of the log tables unchanged at every state:

    θ'_f(x_f) = θ_f(x_f) + Σ_{v ∈ f} u_vf(x_v),    θ'_v(x_v) = θ_v(x_v) - Σ_{f ∋ v} u_vf(x_v).

So Σ max θ' is an upper bound. A sweep visits the variables forwards and then backwards. Each takes
the max-marginals of the n_in factors that hold an earlier variable into θ'_v, and hands
θ'_v / max(n_in, n_out) to each of the n_out that hold a later one.

Along chains of hard constraints that creeps, so sweep t first goes on by t / (t + 3) of the last
one's step (Nesterov's momentum).

The graph is a `Reduction`'s: factor v is over variable v, the scopes are sorted, and every state
has a finite entry in each of its factors, so the messages are finite. They are laid out by
`message_offsets`. Along one of its variables, a table is an array (n_before, n_states, n_after).

Kolmogorov, "A new look at reweighted message passing", 2015.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY

from common.buffers cimport doubles, integers
from common.interrupt cimport count_work
from common.union_find cimport find_root
from common.vecmath cimport argmax, axpy, fill, largest, out_ptr
from tables.factor_graph cimport Graph, entry_at, indices, table_size, view

cdef enum:
    ENTRIES_PER_INTERRUPT = 1 << 22


@cython.final
cdef class Dual:
    """The messages of a reduced graph, which start at zero.

    Attributes
    ----------
    streak
        The t of the momentum, which each sweep raises. A sweep from 0 cannot raise the bound.
    """

    cdef public Py_ssize_t streak
    cdef object graph, memory
    cdef Graph g
    cdef double* messages
    cdef double* previous
    cdef double* belief
    cdef double* marginal
    cdef double* sums  # of messages, over the joint states of some axes of a table
    cdef Py_ssize_t unchecked

    def __cinit__(self, graph):
        self.graph, self.g = graph, view(graph)
        cdef Py_ssize_t n_messages = graph.message_offsets[len(graph.scopes)]
        cdef Py_ssize_t room = graph.largest_table
        self.memory = np.zeros(2 * n_messages + 3 * room + 2)
        self.messages = doubles(self.memory)
        self.previous, self.belief = self.messages + n_messages, self.messages + 2 * n_messages
        self.marginal, self.sums = self.belief + room, self.belief + 2 * room

    def sweep(self, Py_ssize_t n_sweeps):
        """Update the messages forwards and backwards, so many times."""
        cdef Py_ssize_t _sweep, j, v
        cdef double momentum, step
        with nogil:
            for _sweep in range(n_sweeps):
                momentum, self.streak = self.streak / (self.streak + 3.0), self.streak + 1
                for j in range(self.previous - self.messages):
                    step, self.previous[j] = self.messages[j] - self.previous[j], self.messages[j]
                    self.messages[j] += momentum * step
                for v in range(self.g.n_variables):
                    self.visit(v, True)
                for v in range(self.g.n_variables - 1, -1, -1):
                    self.visit(v, False)

    def round(self):
        """Return a joint state, in which each variable is best given the earlier ones."""
        cdef const Graph* g = &self.g
        cdef Py_ssize_t v, slot, edge, factor, k, n_after
        cdef const double* rows
        cdef const double* after
        result = np.zeros(g.n_variables, dtype=np.intp)
        cdef Py_ssize_t* states = integers(result)
        with nogil:
            for v in range(g.n_variables):
                self.believe(v, g.cardinalities[v])
                for slot in range(g.incident_offsets[v], g.incident_offsets[v + 1]):
                    edge = g.incident[slot]
                    factor, n_after = g.edge_factors[edge], g.strides[edge]
                    if not self.leads_on(edge, False):
                        continue  # the backward pass has left its max-marginal flat
                    rows = g.log_values + entry_at(g, factor, states)
                    after = self.add_up(edge + 1, g.scope_offsets[factor + 1], self.sums)
                    for k in range(g.cardinalities[v]):
                        self.belief[k] += self.message(edge)[k] + largest_sum(
                            rows + k * n_after, after, n_after
                        )
                states[v] = argmax(self.belief, g.cardinalities[v])
        return result

    def reparametrise(self):
        """Return the bound, the tables θ' less their maxima, and each state's reduced cost.

        A joint state's log weight is at most the bound less the reduced cost of any of its states.
        """
        cdef const Graph* g = &self.g
        tables = np.empty(g.table_offsets[g.n_factors])
        reduced_costs = np.zeros(g.state_offsets[g.n_variables])
        cdef double* values = doubles(tables)
        cdef double* costs = doubles(reduced_costs)
        cdef double* table
        cdef const double* shifts
        cdef double peak, bound = 0
        cdef Py_ssize_t f, j, edge, v
        with nogil:
            for f in range(g.n_factors):
                table, peak = values + g.table_offsets[f], 0
                if f < g.n_variables:
                    self.believe(f, g.cardinalities[f])
                    peak = largest(self.belief, g.cardinalities[f])
                    for j in range(g.cardinalities[f]):
                        table[j] = self.belief[j] - peak
                        costs[g.state_offsets[f] + j] = -table[j]
                else:
                    for edge in range(g.scope_offsets[f], g.scope_offsets[f + 1]):
                        v = g.scopes[edge]
                        self.maximise(edge)
                        axpy(1, self.message(edge), self.marginal, g.cardinalities[v])
                        peak = largest(self.marginal, g.cardinalities[v])
                        for j in range(g.cardinalities[v]):
                            costs[g.state_offsets[v] + j] += peak - self.marginal[j]
                    shifts = self.add_up(g.scope_offsets[f], g.scope_offsets[f + 1], self.sums)
                    for j in range(table_size(g, f)):
                        table[j] = g.log_values[g.table_offsets[f] + j] + shifts[j] - peak
                bound += peak
        return bound, tables, reduced_costs

    cdef inline double* message(self, Py_ssize_t edge) noexcept nogil:
        return self.messages + self.g.message_offsets[edge]

    cdef inline bint leads_on(self, Py_ssize_t edge, bint forwards) noexcept nogil:
        """Whether the edge's factor holds a variable beyond the edge's own, in this direction."""
        cdef indices ends = self.g.scope_offsets + self.g.edge_factors[edge]
        return edge + 1 < ends[1] if forwards else edge > ends[0]

    cdef inline void believe(self, Py_ssize_t v, Py_ssize_t n) noexcept nogil:
        """Write θ'_v to `belief`, for a variable of n states."""
        cdef const Graph* g = &self.g
        cdef Py_ssize_t slot, k
        for k in range(n):
            self.belief[k] = g.log_values[g.state_offsets[v] + k]
        for slot in range(g.incident_offsets[v], g.incident_offsets[v + 1]):
            axpy(-1, self.message(g.incident[slot]), self.belief, n)

    cdef inline int visit(self, Py_ssize_t v, bint forwards) except -1 nogil:
        if self.g.cardinalities[v] == 2:  # so that the compiler unrolls the loops over states
            return self.update(v, 2, forwards)
        return self.update(v, self.g.cardinalities[v], forwards)

    cdef inline int update(self, Py_ssize_t v, Py_ssize_t n, bint forwards) except -1 nogil:
        cdef const Graph* g = &self.g
        cdef Py_ssize_t slot, edge, k, n_in = 0, n_out = 0
        for slot in range(g.incident_offsets[v], g.incident_offsets[v + 1]):
            edge = g.incident[slot]
            n_out += self.leads_on(edge, forwards)
            if self.leads_on(edge, not forwards):
                n_in += 1
                self.maximise(edge)
                for k in range(n):
                    self.message(edge)[k] = -self.marginal[k]
        self.believe(v, n)
        cdef double peak = largest(self.belief, n), share = 1.0 / max(n_in, n_out, 1)
        for k in range(n):
            self.belief[k] = (self.belief[k] - peak) * share
        for slot in range(g.incident_offsets[v], g.incident_offsets[v + 1]):
            if self.leads_on(g.incident[slot], forwards):
                axpy(1, self.belief, self.message(g.incident[slot]), n)
        return count_work(&self.unchecked, 8 * n_in, ENTRIES_PER_INTERRUPT)

    cdef inline int maximise(self, Py_ssize_t edge) except -1 nogil:
        """Write to `marginal` the max-marginal of θ'_f along an edge, less that edge's message."""
        cdef const Graph* g = &self.g
        cdef Py_ssize_t f = g.edge_factors[edge], first = g.scope_offsets[f], k
        cdef Py_ssize_t arity = g.scope_offsets[f + 1] - first
        if arity > 3 or table_size(g, f) != 1 << arity:
            return self.maximise_any(edge)
        # Two or three binary variables: the other edges are a and, of three, b.
        cdef Py_ssize_t a = first + (edge == first), b = first + 2 - (edge == first + 2)
        cdef const double* row
        for k in range(2):
            row = g.log_values + g.table_offsets[f] + k * g.strides[edge]
            if arity == 2:
                self.marginal[k] = self.best_of_two(row, a)
            else:
                self.marginal[k] = max(
                    self.message(b)[0] + self.best_of_two(row, a),
                    self.message(b)[1] + self.best_of_two(row + g.strides[b], a),
                )
        return 0

    cdef inline double best_of_two(self, const double* row, Py_ssize_t edge) noexcept nogil:
        cdef const double* message = self.message(edge)
        return max(row[0] + message[0], row[self.g.strides[edge]] + message[1])

    cdef int maximise_any(self, Py_ssize_t edge) except -1 nogil:
        cdef const Graph* g = &self.g
        cdef Py_ssize_t f = g.edge_factors[edge], n = g.cardinalities[g.scopes[edge]], k, i = 0
        cdef Py_ssize_t width = g.strides[edge]
        cdef const double* after = self.add_up(edge + 1, g.scope_offsets[f + 1], self.sums)
        cdef const double* before = self.add_up(g.scope_offsets[f], edge, self.sums + width)
        cdef const double* rows = g.log_values + g.table_offsets[f]
        cdef out_ptr out = self.marginal
        fill(out, -INFINITY, n)
        while rows < g.log_values + g.table_offsets[f + 1]:
            if width == 1:
                for k in range(n):
                    out[k] = max(out[k], rows[k] + before[i])
            else:
                for k in range(n):
                    out[k] = max(out[k], before[i] + largest_sum(rows + k * width, after, width))
            rows, i = rows + n * width, i + 1
        return count_work(&self.unchecked, table_size(g, f), ENTRIES_PER_INTERRUPT)

    cdef inline const double* add_up(
        self, Py_ssize_t first, Py_ssize_t stop, double* out
    ) noexcept nogil:
        """The outer sum of the messages on a run of edges, in `out` unless there is just one."""
        cdef Py_ssize_t edge, j, k, size = 1
        cdef const double* message
        if stop == first + 1:
            return self.message(first)
        out[0] = 0
        for edge in range(stop - 1, first - 1, -1):
            message = self.message(edge)
            for k in range(self.g.cardinalities[self.g.scopes[edge]] - 1, -1, -1):
                for j in range(size):
                    out[k * size + j] = out[j] + message[k]
            size *= self.g.cardinalities[self.g.scopes[edge]]
        return out


cdef inline double largest_sum(const double* x, const double* y, Py_ssize_t n) noexcept nogil:
    """The largest x[j] + y[j], from two runs that the processor overlaps."""
    cdef double even = x[n - 1] + y[n - 1], odd = -INFINITY
    cdef Py_ssize_t j
    for j in range(n // 2):
        even, odd = max(even, x[2 * j] + y[2 * j]), max(odd, x[2 * j + 1] + y[2 * j + 1])
    return max(even, odd)


def fuse(graph, held, offered):
    """Return the joint state that takes the better of two on each connected set where they differ.

    No factor touches two such sets, so the result is at least as good as either state. Fewer zeros
    count before a higher weight.

    Tinós, Whitley and Chicano, "Partition crossover for pseudo-Boolean optimization", 2015.
    """
    cdef Graph g = view(graph)
    result, scores = held.copy(), np.zeros((g.n_variables, 2))
    groups = np.arange(g.n_variables + g.n_factors, dtype=np.intp)
    cdef Py_ssize_t* old = integers(result)
    cdef Py_ssize_t* leaders = integers(groups)
    cdef Py_ssize_t* touched = leaders + g.n_variables  # a differing variable of each factor
    cdef indices new = integers(offered)
    cdef double* gains = doubles(scores)  # for each set: the zeros avoided, and the log weight won
    cdef double* gain
    cdef double before, after
    cdef Py_ssize_t f, edge, v
    for f in range(g.n_factors):
        touched[f] = -1
        for edge in range(g.scope_offsets[f], g.scope_offsets[f + 1]):
            v = g.scopes[edge]
            if old[v] != new[v]:
                if touched[f] >= 0:
                    leaders[find_root(leaders, v)] = find_root(leaders, touched[f])
                touched[f] = v
    for f in range(g.n_factors):
        if touched[f] >= 0:
            gain = gains + 2 * find_root(leaders, touched[f])
            before, after = g.log_values[entry_at(&g, f, old)], g.log_values[entry_at(&g, f, new)]
            gain[0] += <int>(before == -INFINITY) - <int>(after == -INFINITY)
            gain[1] += (after if after > -INFINITY else 0) - (before if before > -INFINITY else 0)
    for v in range(g.n_variables):
        gain = gains + 2 * find_root(leaders, v)
        if gain[0] > 0 or (gain[0] == 0 and gain[1] >= 0):
            old[v] = new[v]
    return result
