"""Message passing on a junction tree that has one clique for each eliminated variable.

Clique c holds its variable x and its separator s. Its inputs are factors and its children's
messages. On the way up and then down,

    m_c(s) = Σ_x Π inputs(x, s),    P(x, s) = Π inputs(x, s) P(s) / m_c(s),

and P(s) / m_c(s) overwrites m_c. No clique's table is ever stored: table_ops.pxd forms the products
a block at a time. Messages are row-major over their separators, in one array; see `allot`.

Jensen, Lauritzen and Olesen, "Bayesian updating in causal probabilistic networks by local
computations", 1990.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY, NAN, fabs, log
from libc.stdint cimport uint64_t, uint8_t
from libc.stdlib cimport calloc, free

from common.buffers cimport data_of, doubles, integers
from common.draws cimport pick, uniform
from common.vecmath cimport argmax, fill, largest, normalise, rescale, softmax, total, vexp, vlog
from tables.factor_graph cimport Graph, indices, table_size, view
from tables.table_ops cimport (
    MAX_SUM, SUM_EXP, SUM_PRODUCT, Table, Workspace, contract, multiply_row, note_work, release,
    size_of,
)

cdef extern from "<fenv.h>" nogil:
    int FE_OVERFLOW, FE_UNDERFLOW
    int feclearexcept(int)
    int fetestexcept(int)

cdef enum:
    LARGE_MESSAGE = 4096  # from here on, a message is rescaled only once it has drifted

cdef double MOST_DRIFT = 1e9  # of a large message's mean, either way
cdef double MOST_LOST_MASS = 1e-12  # of a clique, before a pass on scaled values is distrusted

cdef struct Clique:
    indices scope  # its own variable, and then its separator
    Py_ssize_t n_axes
    Py_ssize_t first_input  # of a list linked through `next_input`, in which -1 is the end
    Py_ssize_t size  # of its message
    double* scratch
    double scale  # what was taken out of its message


cdef inline bint left_range() noexcept nogil:
    """Whether any result since the flags were cleared was too large or too small for a double."""
    return fetestexcept(FE_OVERFLOW | FE_UNDERFLOW) != 0


@cython.final
cdef class Passes:
    """The messages of one query. `collect` comes first, and then `distribute` or `trace_back`.

    The first `n_summed` cliques sum their variable out, and the others maximise, which needs
    `logs`. Without `logs` the arithmetic is on scaled values: that is several times quicker, and
    each method reports if it lost anything to the range of a double.
    """

    cdef object owners
    cdef Graph g
    cdef const double* log_values
    cdef Workspace space
    cdef Clique* cliques
    cdef Table* tables  # the factors, and then each clique's message
    cdef Table* operands
    cdef Py_ssize_t* next_input
    cdef const uint8_t* kept
    cdef Py_ssize_t n_summed
    cdef bint logs

    def __cinit__(self, graph, elimination, log_values, bint logs, Py_ssize_t n_summed):
        self.g, self.log_values = view(graph), doubles(log_values)
        self.logs, self.n_summed = logs, n_summed
        cdef Py_ssize_t n = self.g.n_variables, n_tables = n + self.g.n_factors
        self.cliques = <Clique*>calloc(n + 1, sizeof(Clique))
        self.tables = <Table*>calloc(3 * n_tables + 2, sizeof(Table))
        self.next_input = <Py_ssize_t*>calloc(n_tables + n + 1, sizeof(Py_ssize_t))
        if not (self.cliques and self.tables and self.next_input):
            raise MemoryError
        self.operands = self.tables + n_tables
        self.space.cardinalities = self.g.cardinalities
        self.space.axis_of = self.next_input + n_tables
        memory = np.empty(self.g.table_offsets[self.g.n_factors] + int(elimination.n_entries))
        self.owners = graph, elimination, log_values, memory
        self.kept = <uint8_t*>data_of(elimination.kept, 1)
        self.link(integers(elimination.cliques), integers(elimination.offsets))
        self.allot(doubles(memory))

    def __dealloc__(self):
        release(&self.space)
        free(self.cliques)
        free(self.tables)
        free(self.next_input)

    cdef void link(self, indices members, indices offsets) noexcept nogil:
        """Hand each table to the first clique that eliminates one of its variables."""
        cdef const Graph* g = &self.g
        cdef Py_ssize_t* ranks = self.space.axis_of
        cdef Py_ssize_t c, t, axis, home, arity
        cdef Table* table
        for t in range(g.n_factors):
            arity = g.scope_offsets[t + 1] - g.scope_offsets[t]
            self.tables[t] = Table(NULL, g.scopes + g.scope_offsets[t], arity)
        for c in range(g.n_variables):
            table, arity = &self.tables[g.n_factors + c], offsets[c + 1] - offsets[c] - 1
            table[0] = Table(NULL, members + offsets[c] + 1, arity)
            self.cliques[c] = Clique(
                members + offsets[c], arity + 1, -1, size_of(g.cardinalities, table), NULL, 1
            )
            ranks[members[offsets[c]]] = c
        for t in range(g.n_factors + g.n_variables):
            home = g.n_variables  # a spare clique takes the constants
            for axis in range(self.tables[t].arity):
                home = min(home, ranks[self.tables[t].scope[axis]])
            self.next_input[t] = self.cliques[home].first_input
            self.cliques[home].first_input = t

    cdef void allot(self, double* memory) noexcept nogil:
        """Lay out the factors, and then a stack of the kept messages.

        The rest of a segment lies just above its top, and a clique's scratch above all that the
        clique reads. Whatever else uses that room is yet to come on the way up, and is done with
        on the way down.
        """
        cdef const Graph* g = &self.g
        cdef Py_ssize_t c, t, top, first = 0
        cdef double* stack = memory + g.table_offsets[g.n_factors]
        cdef double* end
        for t in range(g.n_factors):
            self.tables[t].values = memory + g.table_offsets[t]
        for top in range(g.n_variables):
            if not self.is_kept(top):
                continue
            self.tables[g.n_factors + top].values = stack
            end = stack = stack + self.cliques[top].size
            for c in range(first, top):
                self.tables[g.n_factors + c].values = end
                self.cliques[c].scratch = end = end + self.cliques[c].size
            self.cliques[top].scratch, first = end, top + 1

    cdef inline bint is_kept(self, Py_ssize_t c) noexcept nogil:
        return self.kept == NULL or self.kept[c]

    cdef int restore_segment(self, Py_ssize_t top) except -1 nogil:
        """On the way down, work out again the messages in the segment that a clique may top."""
        cdef Py_ssize_t c, first = top
        while self.is_kept(top) and first and not self.is_kept(first - 1):
            first -= 1
        for c in range(first, top):
            self.send(c)
        return 0

    cdef Py_ssize_t gather(self, Py_ssize_t c) noexcept nogil:
        """Put a clique's inputs in `operands`, then its message; return the number of inputs."""
        cdef Py_ssize_t n_inputs = 0, t = self.cliques[c].first_input
        while t >= 0:
            self.operands[n_inputs] = self.tables[t]
            n_inputs += 1
            t = self.next_input[t]
        self.operands[n_inputs] = self.tables[self.g.n_factors + c]
        return n_inputs

    def collect(self):
        """Pass messages to the roots; return the log of the result, or NaN if out of range."""
        cdef double result
        cdef Py_ssize_t c
        with nogil:
            result = self.load_factors()
            feclearexcept(FE_OVERFLOW | FE_UNDERFLOW)
            for c in range(self.g.n_variables):
                if not result > -INFINITY:
                    break
                result += self.send(c)
        return result

    cdef double load_factors(self) noexcept nogil:
        """Scale each factor to peak at 1; return the log of all that was taken out."""
        cdef const Graph* g = &self.g
        cdef double* values = self.tables[0].values
        cdef double peak, result = 0
        cdef Py_ssize_t f, j, n_lost = 0
        for f in range(g.n_factors):
            peak = largest(self.log_values + g.table_offsets[f], table_size(g, f))
            result += peak
            for j in range(g.table_offsets[f], g.table_offsets[f + 1]):
                values[j] = self.log_values[j] - peak
        if not self.logs:
            for j in range(g.table_offsets[g.n_factors]):
                n_lost += (values[j] < -700) & (values[j] > -INFINITY)
                values[j] = vexp(values[j])
        return NAN if n_lost else result

    cdef double send(self, Py_ssize_t c) except? -1 nogil:
        """Work out a clique's message; return the log of its scale."""
        return self.send_logs(c) if self.logs else self.send_scaled(c)

    cdef double send_scaled(self, Py_ssize_t c) except? -1 nogil:
        """Scale the message to a mean of about 1."""
        cdef Clique* clique = &self.cliques[c]
        cdef Py_ssize_t n_inputs = self.gather(c)
        cdef double* message = self.operands[n_inputs].values
        contract(&self.space, clique.scope, clique.n_axes, self.operands, n_inputs, 1, SUM_PRODUCT)
        cdef double mean = total(message, clique.size) / clique.size
        if mean > 0 and (clique.size < LARGE_MESSAGE or not 1 / MOST_DRIFT < mean < MOST_DRIFT):
            clique.scale = mean
            rescale(message, 1 / mean, clique.size)
        if left_range():
            return NAN
        return log(clique.scale) if mean > 0 else -INFINITY

    cdef double send_logs(self, Py_ssize_t c) except? -1 nogil:
        """A sum takes two passes, of which the first finds its largest terms."""
        cdef Clique* clique = &self.cliques[c]
        cdef Py_ssize_t j, n_inputs = self.gather(c)
        cdef Table* operands = self.operands
        cdef double* message = operands[n_inputs].values
        cdef double* sums = clique.scratch
        contract(&self.space, clique.scope, clique.n_axes, operands, n_inputs, 1, MAX_SUM)
        if c < self.n_summed:
            for j in range(clique.size):
                message[j] = -message[j] if message[j] > -INFINITY else 0
            operands[n_inputs + 1] = Table(sums, clique.scope + 1, clique.n_axes - 1)
            contract(&self.space, clique.scope, clique.n_axes, operands, n_inputs + 1, 1, SUM_EXP)
            for j in range(clique.size):
                message[j] = vlog(sums[j]) - message[j]
        cdef double peak = largest(message, clique.size)
        for j in range(clique.size):
            message[j] -= peak
        clique.scale = peak
        return peak

    def distribute(self, beliefs, factor_marginals):
        """Write the marginals of the variables and, unless None, of the factors.

        They are laid out by `state_offsets` and `table_offsets`. Returns False if out of range.
        """
        cdef double* per_state = doubles(beliefs)
        cdef double* per_entry = doubles(factor_marginals)
        cdef double certain = 1, drift = 0, mass
        cdef Py_ssize_t c
        with nogil:
            feclearexcept(FE_OVERFLOW | FE_UNDERFLOW)
            for c in range(self.g.n_variables - 1, -1, -1):
                if self.cliques[c].n_axes == 1:
                    self.divide(c, &certain)
                self.restore_segment(c)
                mass = self.take_marginals(c, per_state, per_entry)
                drift = max(drift, fabs(mass - 1)) if mass < INFINITY else INFINITY
        # What underflows here is probability, so a loss that matters shows in some clique's mass.
        return self.logs or drift < MOST_LOST_MASS or not left_range()

    cdef double take_marginals(
        self, Py_ssize_t c, double* per_state, double* per_entry
    ) except? -1 nogil:
        """Take a clique's marginals, after its message's `divide`; return its mass."""
        cdef const Graph* g = &self.g
        cdef const Clique* clique = &self.cliques[c]
        cdef Py_ssize_t n_inputs = self.gather(c) + 1, n_outputs = 1, t = clique.first_input
        cdef Table* outputs = self.operands + n_inputs
        cdef double* spare = clique.scratch
        cdef double* belief = per_state + g.state_offsets[clique.scope[0]]
        outputs[0] = Table(belief, clique.scope, 1)
        while t >= g.n_factors or (t >= 0 and per_entry):  # messages come first in the list
            outputs[n_outputs] = self.tables[t]
            if t >= g.n_factors:
                outputs[n_outputs].values = spare
                spare += self.cliques[t - g.n_factors].size
            else:
                outputs[n_outputs].values = per_entry + g.table_offsets[t]
            n_outputs += 1
            t = self.next_input[t]
        contract(
            &self.space,
            clique.scope,
            clique.n_axes,
            self.operands,
            n_inputs,
            n_outputs,
            SUM_EXP if self.logs else SUM_PRODUCT,
        )
        cdef double mass = normalise(belief, g.cardinalities[clique.scope[0]])
        t, spare = clique.first_input, clique.scratch
        while t >= g.n_factors:
            self.divide(t - g.n_factors, spare)
            spare += self.cliques[t - g.n_factors].size
            t = self.next_input[t]
        return mass

    cdef void divide(self, Py_ssize_t c, const double* marginal) noexcept nogil:
        """Replace a clique's message by its separator's marginal over that message; 0 / 0 is 0."""
        cdef double* message = self.tables[self.g.n_factors + c].values
        cdef double scale = self.cliques[c].scale
        cdef Py_ssize_t j
        if self.logs:
            for j in range(self.cliques[c].size):
                message[j] = vlog(marginal[j]) - (message[j] + scale if marginal[j] > 0 else 0)
        else:
            for j in range(self.cliques[c].size):
                message[j] = marginal[j] / (message[j] * scale if message[j] > 0 else 1)

    def trace_back(self, Py_ssize_t[:, ::1] states, key):
        """Fill each row of `states` with a sample from the stream `key`; False if out of range.

        With no key, give the maximised variables their best states, and leave the others.
        """
        cdef bint sampling = key is not None
        cdef uint64_t stream = key or 0
        cdef double chance
        cdef Py_ssize_t n = self.g.n_variables, c, row, n_inputs, variable, n_states
        cdef double* weights
        with nogil:
            feclearexcept(FE_OVERFLOW | FE_UNDERFLOW)
            for c in range(n - 1, -1 if sampling else self.n_summed - 1, -1):
                self.restore_segment(c)
                n_inputs, variable = self.gather(c), self.cliques[c].scope[0]
                n_states, weights = self.g.cardinalities[variable], self.cliques[c].scratch
                for row in range(states.shape[0]):
                    self.weigh_states(variable, n_inputs, &states[row, 0], weights)
                    if sampling:
                        chance = uniform(stream, row * n + c)
                        states[row, variable] = self.draw(weights, n_states, chance)
                    else:
                        states[row, variable] = argmax(weights, n_states)
        return self.logs or not left_range()

    def complete(self, states, Py_ssize_t n_open, regrets):
        """Give the variables of the first `n_open` cliques their best states, given the others.

        For each of their states x, write the regret m_c(s) - Σ inputs(x, s) in logs: by how much
        the best completion with x falls short. `regrets` is laid out by `state_offsets`.
        """
        cdef Py_ssize_t* chosen = integers(states)
        cdef double* per_state = doubles(regrets)
        cdef double* weights
        cdef double peak
        cdef Py_ssize_t c, j, variable, n_states
        with nogil:
            if self.kept != NULL:  # the last way down has written over the kept messages
                for c in range(self.g.n_variables):
                    self.send(c)
            for c in range(self.g.n_variables - 1, -1, -1):
                self.restore_segment(c)
                if c >= n_open:
                    continue
                variable = self.cliques[c].scope[0]
                n_states = self.g.cardinalities[variable]
                weights = per_state + self.g.state_offsets[variable]
                self.weigh_states(variable, self.gather(c), chosen, weights)
                chosen[variable] = argmax(weights, n_states)
                peak = weights[chosen[variable]]
                for j in range(n_states):
                    weights[j] = peak - weights[j]

    cdef int weigh_states(
        self, Py_ssize_t variable, Py_ssize_t n_inputs, indices states, double* weights
    ) except -1 nogil:
        """Multiply the gathered inputs along `variable`, with the others at `states`."""
        cdef Py_ssize_t t, n_states = self.g.cardinalities[variable]
        fill(weights, 0 if self.logs else 1, n_states)
        for t in range(n_inputs):
            multiply_row(
                self.g.cardinalities, &self.operands[t], variable, states, weights, self.logs
            )
        return note_work(&self.space, 8 * n_inputs * n_states)

    cdef Py_ssize_t draw(self, double* weights, Py_ssize_t n_states, double chance) noexcept nogil:
        """Draw a state by its weight."""
        if self.logs:
            softmax(weights, weights, n_states)
        return pick(weights, n_states, chance * total(weights, n_states))
