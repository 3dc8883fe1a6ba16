# Bucket elimination on one tree for many rows of evidence, with rows innermost.
#
# Clique c eliminates a variable x, and sends a message over its separator s:
#
#     m_c(s) = Σ_x Π_i t_i(x, s)                    (or max_x)
#
# Its inputs t_i are factors, its children's messages, and the 0/1 mask of x. The way back gives
# P(x, s | row) = P(s | row) · Π_i t_i(x, s) / m_c(s). Each message is divided by its largest entry
# in each row. A block of rows in which anything still underflows is solved again in logs.
#
# A slot holds one table entry for each of the `WIDTH` rows of a block, and the module that includes
# this file sets `WIDTH`. Wide blocks all follow the layout's cliques, in vector loops. A block of
# one row needs no masks: it keeps the layout's order, and forms cliques of its empty cells alone.

import numpy as np

cimport cython
from libc.math cimport INFINITY, exp, fabs
from libc.stdint cimport int32_t, uint64_t

from common.buffers cimport doubles, integers
from common.draws cimport pick, uniform
from common.interrupt cimport check_interrupt
from common.vecmath cimport fill, largest, out_ptr, total, vexp, vlog
from tables.rows_plan cimport Clique, Input, Lookup, Plan, Term, plan_row

cdef extern from *:
    """
    /* GCC would fuse the loops over two inputs, and then load their slots a number at a time. */
    #if defined(__GNUC__) && !defined(__clang__) && __GNUC__ >= 8
    #pragma GCC optimize ("no-loop-unroll-and-jam")
    #endif
    """

cdef extern from "<fenv.h>" nogil:
    int OUT_OF_RANGE "(FE_UNDERFLOW | FE_OVERFLOW)"
    int feclearexcept(int)
    int fetestexcept(int)

cdef enum:
    ENTRIES_PER_INTERRUPT = 1 << 19
    GROUP = 5  # strides that are added without a test; most cliques have no more

BLOCK_ROWS = WIDTH


@cython.final
cdef class Passes:
    """The working memory of one run over some rows."""

    cdef list held
    cdef const Clique* cliques
    cdef const Input* inputs
    cdef const Lookup* lookups
    cdef const Term* terms
    cdef const Py_ssize_t* axes
    cdef const Py_ssize_t* strides
    cdef const Py_ssize_t* entries
    cdef const Py_ssize_t* cardinalities
    cdef const double* log_values
    cdef const double* scaled
    cdef const double* values  # one of those two
    cdef double log_scale
    cdef bint logs
    cdef Py_ssize_t n_cliques, n_lookups, n_slots, n_variables, unchecked
    cdef double* slots
    cdef double* beliefs
    cdef double* scales
    cdef double* conditional
    cdef int32_t* states
    cdef Py_ssize_t* places
    cdef Py_ssize_t* digits
    cdef const double* peaks
    cdef Plan plan
    cdef double log_weight[WIDTH]
    cdef double weight[WIDTH]

    def __init__(self, layout, log_values, scaled, peaks):
        strides = np.append(layout.strides, np.zeros(GROUP, np.intp))
        self.held = [layout, strides, log_values, scaled, peaks]
        self.cliques = <Clique*>integers(layout.cliques)
        self.inputs = <Input*>integers(layout.inputs)
        self.lookups = <Lookup*>integers(layout.lookups)
        self.terms = <Term*>integers(layout.terms)
        self.axes, self.strides = integers(layout.axes), integers(strides)
        self.entries, self.cardinalities = integers(layout.entries), integers(layout.cardinalities)
        self.log_values, self.scaled = doubles(log_values), doubles(scaled)
        self.peaks, self.log_scale, self.n_slots = doubles(peaks), peaks.sum(), layout.n_slots
        self.n_cliques, self.n_lookups = len(layout.cliques), len(layout.lookups)
        self.n_variables = len(layout.cardinalities)
        self.slots = <double*>self.allocate(WIDTH * self.n_slots)
        self.scales = <double*>self.allocate(WIDTH * self.n_cliques)
        self.conditional = <double*>self.allocate(layout.cardinalities.max())
        self.states = <int32_t*>self.allocate(WIDTH * self.n_variables)
        n_inputs = len(peaks) + 2 * self.n_cliques  # factors, messages and masks
        self.places = <Py_ssize_t*>self.allocate(n_inputs + GROUP)
        self.digits = <Py_ssize_t*>self.allocate(self.n_variables)
        self.beliefs = <double*>self.allocate(WIDTH * layout.n_beliefs)
        self.plan.order, self.plan.n_ranks = self.cliques, self.n_cliques
        if WIDTH == 1:
            self.prepare_plan(n_inputs, layout.most_axes)

    cdef prepare_plan(self, Py_ssize_t n_inputs, Py_ssize_t most_axes):
        """Make room for any row's own cliques, which take the place of the layout's."""
        cdef Plan* plan = &self.plan
        cdef Py_ssize_t n = self.n_cliques, rank
        plan.factors, plan.n_factors, plan.terms = self.lookups, self.n_lookups, self.terms
        plan.cardinalities, plan.states = self.cardinalities, self.states
        plan.first_belief = self.n_slots
        self.cliques = plan.cliques = <Clique*>self.allocate(n * sizeof(Clique) // 8)
        self.inputs = plan.inputs = <Input*>self.allocate(n_inputs * sizeof(Input) // 8)
        self.axes = plan.axes = <Py_ssize_t*>self.allocate(n * most_axes)
        plan.strides = <Py_ssize_t*>self.allocate((n_inputs + n) * (most_axes + 1) + GROUP)
        self.strides = plan.strides
        plan.ranks = <Py_ssize_t*>self.allocate(self.n_variables)
        plan.lines = <Py_ssize_t*>self.allocate(self.n_variables)
        plan.starts = <Py_ssize_t*>self.allocate(self.n_lookups)
        plan.factor_heads = <Py_ssize_t*>self.allocate(n + 1)
        plan.factor_links = <Py_ssize_t*>self.allocate(self.n_lookups)
        plan.child_heads = <Py_ssize_t*>self.allocate(n)
        plan.child_links = <Py_ssize_t*>self.allocate(n)
        for rank in range(n):
            plan.ranks[plan.order[rank].variable] = rank

    cdef void* allocate(self, Py_ssize_t n_words) except NULL:
        """Zeros that start on a cache line."""
        array = np.zeros(n_words + 8)
        self.held.append(array)
        return <void*>((<size_t>doubles(array) + 63) // 64 * 64)

    def log_weights(self, const int32_t[:, ::1] codes, const Py_ssize_t[::1] columns,
                    double[::1] log_weights):
        """Write each row's log weight. `codes` is (n_columns, n_rows), with -1 for empty."""
        cdef Py_ssize_t block
        with nogil:
            for block in range(n_blocks(log_weights.shape[0])):
                self.solve(codes, columns, block * WIDTH, log_weights)

    def marginals(self, const int32_t[:, ::1] codes, const Py_ssize_t[::1] columns,
                  double[::1] log_weights, const Py_ssize_t[::1] targets,
                  const Py_ssize_t[::1] masks, double[:, ::1] out):
        """Also write the targets' marginals, a line per state; -1 is a complete column's mask."""
        cdef Py_ssize_t block, first, n, t, x, j, line, n_states
        cdef const double* belief
        cdef const int32_t* states
        cdef double mass[WIDTH]
        with nogil:
            for block in range(n_blocks(log_weights.shape[0])):
                first = block * WIDTH
                n = self.solve(codes, columns, first, log_weights)
                fill(self.weight, 1, WIDTH)
                self.distribute(False)
                line = 0
                for t in range(targets.shape[0]):
                    n_states = self.cardinalities[targets[t]]
                    if masks[t] < 0 or (WIDTH == 1 and self.states[targets[t]] >= 0):
                        states = self.states + targets[t] * WIDTH
                        for x in range(n_states):
                            for j in range(n):
                                out[line + x, first + j] = states[j] == x
                    else:
                        belief = self.beliefs + masks[t] * WIDTH
                        fill(mass, 0, WIDTH)
                        for x in range(n_states):
                            add(belief + x * WIDTH, mass)
                        for x in range(n_states):
                            for j in range(n):
                                out[line + x, first + j] = belief[x * WIDTH + j] / mass[j]
                    line += n_states

    def expect(self, const int32_t[:, ::1] codes, const Py_ssize_t[::1] columns,
               double[::1] log_weights, const double[::1] weights, double[::1] counts):
        """Also add each row's factor marginals, times its weight of at most 1, to `counts`."""
        cdef Py_ssize_t block, first, n, j, c, i, e
        cdef const Input* table
        with nogil:
            for block in range(n_blocks(log_weights.shape[0])):
                first = block * WIDTH
                n = self.solve(codes, columns, first, log_weights)
                fill(self.weight, 0, WIDTH)
                for j in range(n):
                    if self.log_weight[j] > -INFINITY:
                        self.weight[j] = weights[first + j]
                self.distribute(True)
                self.count_lookups(&counts[0])
            for e in range(counts.shape[0] if WIDTH == 1 else 0):
                counts[e] += self.beliefs[self.n_slots + e]
            for c in range(self.n_cliques if WIDTH > 1 else 0):
                for i in range(self.cliques[c].n_shared):
                    table = self.inputs + self.cliques[c].first_input + i
                    for e in range(table.size):
                        counts[table.start + e] += total(
                            self.beliefs + (table.slot + e) * WIDTH, WIDTH
                        )

    def complete(self, const int32_t[:, ::1] codes, const Py_ssize_t[::1] columns,
                 double[::1] log_weights, const Py_ssize_t[::1] targets, int32_t[:, ::1] out,
                 key, Py_ssize_t first_row):
        """Also write the targets' most probable states, or with a `key` a draw of them."""
        cdef Py_ssize_t block, first, n, t, j, c
        cdef bint draws = key is not None
        cdef uint64_t stream = key if draws else 0
        with nogil:
            for block in range(n_blocks(log_weights.shape[0])):
                first = block * WIDTH
                n = self.solve(codes, columns, first, log_weights)
                for c in range(self.n_cliques - 1, -1, -1):
                    if draws or self.cliques[c].maximised:
                        self.choose(self.cliques + c, draws, stream, first_row + first)
                for t in range(targets.shape[0]):
                    for j in range(n):
                        out[t, first + j] = self.states[targets[t] * WIDTH + j]

    cdef Py_ssize_t solve(self, const int32_t[:, ::1] codes, const Py_ssize_t[::1] columns,
                          Py_ssize_t first, double[::1] log_weights) except -1 nogil:
        """Load a block and collect its messages; return its number of rows."""
        cdef Py_ssize_t c, j, n = min(<Py_ssize_t>WIDTH, log_weights.shape[0] - first)
        cdef int32_t* states
        cdef const int32_t* cells
        for c in range(self.plan.n_ranks):
            states = self.states + self.plan.order[c].variable * WIDTH
            for j in range(WIDTH):
                states[j] = -1
        for c in range(columns.shape[0]):
            states, cells = self.states + columns[c] * WIDTH, &codes[c, first]
            if n == WIDTH:
                for j in range(WIDTH):
                    states[j] = cells[j]
            else:
                for j in range(WIDTH):
                    states[j] = cells[min(j, n - 1)]
        if WIDTH == 1:
            self.n_cliques = plan_row(&self.plan)
        if self.scaled == NULL or not self.collect(False):
            self.collect(True)
        for j in range(n):
            log_weights[first + j] = self.log_weight[j]
        return n

    cdef int collect(self, bint logs) except -1 nogil:
        """Send every message towards the roots; return whether all stayed in range."""
        cdef Py_ssize_t c
        cdef bint in_range = True
        cdef const Clique* clique
        self.logs, self.values = logs, self.log_values if logs else self.scaled
        fill(self.log_weight, 0 if logs else self.log_scale, WIDTH)
        if fetestexcept(OUT_OF_RANGE):  # testing is far quicker than clearing
            feclearexcept(OUT_OF_RANGE)
        self.look_up()
        for c in range(self.n_cliques):
            clique = self.cliques + c
            if WIDTH > 1:
                self.mask(clique)
            in_range &= self.eliminate(clique, self.scales + c * WIDTH)
            self.unchecked += clique.size
            if self.unchecked > ENTRIES_PER_INTERRUPT:
                in_range &= not fetestexcept(OUT_OF_RANGE)  # Python may clear the flag
                self.unchecked = 0
                check_interrupt()
        return in_range and not fetestexcept(OUT_OF_RANGE)

    cdef inline void locate(self, const Lookup* lookup, Py_ssize_t* places) noexcept nogil:
        """Find where each row's complete columns lead in a factor."""
        cdef Py_ssize_t t, j, stride
        cdef const int32_t* states
        for j in range(WIDTH):
            places[j] = lookup.start
        for t in range(lookup.first_term, lookup.first_term + lookup.n_terms):
            states, stride = self.states + self.terms[t].variable * WIDTH, self.terms[t].stride
            for j in range(WIDTH):
                places[j] += stride * states[j]

    cdef void look_up(self) noexcept nogil:
        """Give each row its own slice of the factors that are over complete columns."""
        cdef Py_ssize_t places[WIDTH]
        cdef Py_ssize_t f, e, j
        cdef const Lookup* lookup
        cdef const double* values
        cdef double* slot
        if WIDTH == 1:
            f = self.plan.factor_heads[self.plan.n_ranks]
            while f >= 0:
                self.log_weight[0] += self.log_values[self.plan.starts[f]]
                self.log_weight[0] -= 0 if self.logs else self.peaks[self.lookups[f].factor]
                f = self.plan.factor_links[f]
            return
        for f in range(self.n_lookups):
            lookup = self.lookups + f
            self.locate(lookup, places)
            if lookup.slot < 0:
                for j in range(WIDTH):
                    self.log_weight[j] += self.log_values[places[j]]
                continue
            for e in range(lookup.size):
                values = self.values + self.entries[lookup.first_entry + e]
                slot = self.slots + (lookup.slot + e) * WIDTH
                for j in range(WIDTH):
                    slot[j] = values[places[j]]

    cdef void count_lookups(self, double* counts) noexcept nogil:
        cdef Py_ssize_t places[WIDTH]
        cdef Py_ssize_t f, e, j, entry
        cdef const Lookup* lookup
        cdef const double* belief
        if WIDTH == 1:
            f = self.plan.factor_heads[self.plan.n_ranks]
            while f >= 0:
                counts[self.plan.starts[f]] += self.weight[0]
                f = self.plan.factor_links[f]
            return
        for f in range(self.n_lookups):
            lookup = self.lookups + f
            self.locate(lookup, places)
            for e in range(lookup.size):
                entry, belief = self.entries[lookup.first_entry + e], self.weight
                if lookup.slot >= 0:
                    belief = self.beliefs + (lookup.slot + e) * WIDTH
                for j in range(WIDTH):
                    counts[places[j] + entry] += belief[j]

    cdef inline void mask(self, const Clique* clique) noexcept nogil:
        cdef const int32_t* states = self.states + clique.variable * WIDTH
        cdef double* slot = self.slots + WIDTH * self.inputs[
            clique.first_input + clique.n_inputs - 1
        ].start
        cdef double one = 0 if self.logs else 1, zero = -INFINITY if self.logs else 0
        cdef int32_t x
        cdef Py_ssize_t j
        for x in range(clique.n_states):
            for j in range(WIDTH):
                slot[j] = one if (states[j] < 0) | (states[j] == x) else zero
            slot += WIDTH

    cdef inline void rewind(self, const Clique* clique) noexcept nogil:
        """Point `places` at each input's entry for the first state of the separator."""
        cdef Py_ssize_t i
        for i in range(clique.n_inputs):
            self.places[i] = self.inputs[clique.first_input + i].start
        for i in range(clique.n_axes):
            self.digits[i] = 0

    cdef inline void advance(self, const Clique* clique) noexcept nogil:
        """Move `places` on to the next state of the separator."""
        cdef Py_ssize_t axis, last, n = clique.n_inputs
        cdef const Py_ssize_t* strides
        for axis in range(clique.n_axes - 1, -1, -1):
            last = self.digits[axis]
            strides = self.strides + clique.first_stride + (axis + 1) * n
            if last + 1 < self.cardinalities[self.axes[clique.first_axis + axis]]:
                self.digits[axis] += 1
                move(self.places, strides, 1, n)
                return
            self.digits[axis] = 0
            move(self.places, strides, -last, n)

    cdef inline bint eliminate(self, const Clique* clique, double* scale) noexcept nogil:
        """Send a message; return whether its positive entries are large enough to invert."""
        cdef double product[WIDTH]
        cdef double result[WIDTH]
        cdef double peak[WIDTH]
        cdef const Py_ssize_t* strides = self.strides + clique.first_stride
        cdef Py_ssize_t s, x, j, n_tiny = 0
        cdef bint logs = self.logs
        cdef double* message = self.slots + clique.message * WIDTH
        fill(peak, -INFINITY, WIDTH)
        self.rewind(clique)
        for s in range(clique.size):
            if s:
                self.advance(clique)
            fill(result, -INFINITY if logs else 0, WIDTH)
            for x in range(clique.n_states):
                if not multiply(
                    clique, self.values, self.slots, self.places, strides, x, logs, product
                ):
                    continue
                if clique.maximised:
                    for j in range(WIDTH):
                        result[j] = max(product[j], result[j])
                elif logs:
                    for j in range(WIDTH):
                        result[j] = log_add(product[j], result[j])
                else:
                    add(product, result)
            for j in range(WIDTH):
                message[s * WIDTH + j] = result[j]
                peak[j] = max(result[j], peak[j])
                n_tiny += (result[j] > 0) & (result[j] < 1e-300)
        if WIDTH == 1 and not (logs or clique.is_root) and 1e-20 < peak[0] < 1e20:
            scale[0] = 1  # for a lone row, a log costs as much as the message
        else:
            self.rescale(message, clique.size, peak, scale)
        return n_tiny == 0

    cdef void rescale(
        self, out_ptr message, Py_ssize_t size, const double* peak, out_ptr scale
    ) noexcept nogil:
        """Make a message's largest entry 1."""
        cdef Py_ssize_t s, j
        if self.logs:
            for j in range(WIDTH):
                self.log_weight[j] += peak[j]
                scale[j] = -peak[j] if peak[j] > -INFINITY else 0
            for s in range(size):
                add(scale, message + s * WIDTH)
            return
        for j in range(WIDTH):
            self.log_weight[j] += vlog(peak[j])
            scale[j] = 1 / peak[j] if peak[j] > 0 else 0
        for s in range(size):
            for j in range(WIDTH):
                message[s * WIDTH + j] *= scale[j]

    cdef void distribute(self, bint everywhere) noexcept nogil:
        """Work out the beliefs of the wanted inputs, or of all, times each row's `weight`."""
        cdef Py_ssize_t c, i
        cdef const Clique* clique
        cdef const Input* table
        for c in range(self.n_cliques - 1, -1, -1):
            clique = self.cliques + c
            if everywhere or clique.wanted:
                # A shared factor's beliefs add up over all the blocks.
                for i in range(clique.n_shared, clique.n_inputs):
                    table = self.inputs + clique.first_input + i
                    if everywhere or table.wanted:
                        fill(self.beliefs + table.slot * WIDTH, 0, table.size * WIDTH)
                self.spread(clique, self.scales + c * WIDTH, everywhere)

    cdef void spread(
        self, const Clique* clique, const double* scale, bint everywhere
    ) noexcept nogil:
        cdef double product[WIDTH]
        cdef double ratio[WIDTH]
        cdef const Py_ssize_t* strides = self.strides + clique.first_stride
        cdef const Input* inputs = self.inputs + clique.first_input
        cdef const double* message
        cdef const double* belief = self.weight
        cdef Py_ssize_t s, x, i, j, entry
        self.rewind(clique)
        for s in range(clique.size):
            if s:
                self.advance(clique)
            message = self.slots + (clique.message + s) * WIDTH
            if not clique.is_root:
                belief = self.beliefs + (clique.message + s) * WIDTH
            if self.logs:
                for j in range(WIDTH):
                    ratio[j] = scale[j] - message[j] if message[j] > -INFINITY else 0
            else:
                for j in range(WIDTH):
                    ratio[j] = belief[j] * scale[j] / message[j] if message[j] > 0 else 0
            for x in range(clique.n_states):
                if not multiply(
                    clique, self.values, self.slots, self.places, strides, x, self.logs, product
                ):
                    continue
                if self.logs:
                    for j in range(WIDTH):
                        product[j] = belief[j] * vexp(product[j] + ratio[j])
                else:
                    for j in range(WIDTH):
                        product[j] *= ratio[j]
                for i in range(clique.n_inputs - everywhere):  # counts need no mask's belief
                    if everywhere or inputs[i].wanted:
                        entry = self.places[i] - inputs[i].start + x * strides[i]
                        add(product, self.beliefs + (inputs[i].slot + entry) * WIDTH)

    cdef void choose(
        self, const Clique* clique, bint draws, uint64_t key, Py_ssize_t first_row
    ) noexcept nogil:
        """Fill in the clique's variable where it is empty, given the states of its separator."""
        cdef int32_t* states = self.states + clique.variable * WIDTH
        cdef const Py_ssize_t* strides = self.strides + clique.first_stride
        cdef double* weights = self.conditional
        cdef const double* table
        cdef double peak, share
        cdef Py_ssize_t i, j, x, axis, place, step, n = clique.n_states
        for j in range(WIDTH):
            if states[j] >= 0:
                continue
            fill(weights, 0 if self.logs else 1, n)
            for i in range(clique.n_inputs - 1):
                place = self.inputs[clique.first_input + i].start
                for axis in range(clique.n_axes):
                    x = self.states[self.axes[clique.first_axis + axis] * WIDTH + j]
                    place += x * strides[(axis + 1) * clique.n_inputs + i]
                if i < clique.n_shared:
                    table, step = self.values + place, strides[i]
                else:
                    table, step = self.slots + place * WIDTH + j, strides[i] * WIDTH
                for x in range(n):
                    if self.logs:
                        weights[x] += table[x * step]
                    else:
                        weights[x] *= table[x * step]
            peak = largest(weights, n)
            if draws:
                if self.logs:
                    for x in range(n):
                        weights[x] = exp(weights[x] - peak)
                share = uniform(key, (first_row + j) * self.n_variables + clique.variable)
                states[j] = pick(weights, n, share * total(weights, n))
            else:
                states[j] = 0
                while states[j] < n - 1 and weights[states[j]] < peak:
                    states[j] += 1


cdef inline bint multiply(
    const Clique* clique,
    const double* values,
    const double* slots,
    const Py_ssize_t* places,
    const Py_ssize_t* strides,
    Py_ssize_t x,
    bint logs,
    out_ptr product,
) noexcept nogil:
    """Write Π_i t_i(x, s) for every row, unless a shared factor makes it zero."""
    cdef double shared = 0 if logs else 1
    cdef const double* slot
    cdef Py_ssize_t i, j
    if logs:
        for i in range(clique.n_shared):
            shared += values[places[i] + x * strides[i]]
        if shared == -INFINITY:
            return False
        fill(product, shared, WIDTH)
        for i in range(clique.n_shared, clique.n_inputs - (WIDTH == 1)):
            add(slots + (places[i] + x * strides[i]) * WIDTH, product)
        return True
    for i in range(clique.n_shared):
        shared *= values[places[i] + x * strides[i]]
    if WIDTH > 1 and shared == 0:
        return False
    fill(product, shared, WIDTH)
    for i in range(clique.n_shared, clique.n_inputs - (WIDTH == 1)):
        slot = slots + (places[i] + x * strides[i]) * WIDTH
        for j in range(WIDTH):
            product[j] *= slot[j]
    return True


cdef inline void move(
    Py_ssize_t* places, const Py_ssize_t* strides, Py_ssize_t n_steps, Py_ssize_t n
) noexcept nogil:
    """places += n_steps * strides, for at least a whole `GROUP`; the arrays are padded for it."""
    cdef Py_ssize_t i
    for i in range(GROUP):
        places[i] += n_steps * strides[i]
    for i in range(GROUP, n):
        places[i] += n_steps * strides[i]


cdef inline Py_ssize_t n_blocks(Py_ssize_t n_rows) noexcept nogil:
    return (n_rows + WIDTH - 1) // WIDTH


cdef inline void add(const double* x, out_ptr y) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(WIDTH):
        y[j] += x[j]


cdef inline double log_add(double a, double b) noexcept nogil:
    cdef double peak = max(a, b)
    cdef double result = peak + vlog(1 + vexp(-fabs(a - b)))
    return result if peak > -INFINITY else peak
