"""Beliefs on a region graph, and the update that makes them agree.

An outer region's belief b_α is always the product of its factors and of the messages m from its
inner regions. Inner region β has n parents and the counting number c, of which the multiple `kept`
is treated exactly and the rest is linearised about the belief `anchor`. Its update is

    b_β ∝ (anchor^(kept - c) Π_α b_α(x_β) / m_βα)^(1 / (n + kept)),    m_βα ← m_βα b_β / b_α(x_β).

Beliefs are normalised logs, in flat row-major tables, one after another.
pgm_ext.inference.tables.regions.layout.Regions describes the arrays.

Heskes, Albers and Kappen, "Approximate inference and constrained optimization", 2003.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY, fabs

from common.buffers cimport doubles, integers
from common.vecmath cimport SMALLEST_SAFE, fill, largest, softmax, total, vexp, vlog
from tables.factor_graph cimport indices
from tables.table_ops cimport (
    MAX_SUM, SUM_EXP, USUAL_BLOCK, Table, Walk, Workspace, add_into, contract, lay_out, multiply_by,
    next_block, note_work, release, reserve,
)

cdef enum:
    MOST_AXES = 64

# A tiny probability that is growing has not converged: its log's rise counts by this much.
cdef double GROWTH_WEIGHT = 1e-3

cdef struct Family:  # tables, one after another
    Py_ssize_t n
    indices members
    indices offsets
    indices starts


cdef Family family_of(sets) except *:
    return Family(
        len(sets.offsets) - 1, integers(sets.members), integers(sets.offsets), integers(sets.starts)
    )


cdef inline Py_ssize_t size_at(const Family* family, Py_ssize_t i) noexcept nogil:
    return family.starts[i + 1] - family.starts[i]


cdef inline Table table_at(const Family* family, Py_ssize_t i, double* values) noexcept nogil:
    cdef Py_ssize_t first = family.offsets[i]
    return Table(values, family.members + first, family.offsets[i + 1] - first)


cdef int visit(Workspace* space, const Table* whole, const Table* part, bint sums) except -1 nogil:
    """Add exp(whole) into its marginal `part` if `sums`, and otherwise add `part` to `whole`."""
    cdef Py_ssize_t digits[MOST_AXES]
    cdef Py_ssize_t strides[2][MOST_AXES]
    cdef Walk walks[2]
    cdef Py_ssize_t axis, j, whole_start, width = 1, n_outer = whole.arity
    cdef indices sizes = space.cardinalities
    while n_outer and (width == 1 or width * sizes[whole.scope[n_outer - 1]] <= USUAL_BLOCK):
        n_outer -= 1
        width *= sizes[whole.scope[n_outer]]
    reserve(space, 16 * width)
    cdef double* block = <double*>space.memory
    cdef double* source
    for axis in range(whole.arity):
        space.axis_of[whole.scope[axis]], digits[axis] = axis, 0
    walks[0].strides, walks[0].starts, walks[0].origin = strides[0], &whole_start, whole.values
    walks[1].strides, walks[1].starts = strides[1], <Py_ssize_t*>(block + width)
    if n_outer:
        lay_out(space, whole.scope, n_outer, whole.arity, whole, &walks[0])
    lay_out(space, whole.scope, n_outer, whole.arity, part, &walks[1])
    while True:
        source = walks[0].origin
        if sums:
            for j in range(width):
                block[j] = vexp(source[j])
            add_into(&walks[1], block, width)
        else:
            multiply_by(&walks[1], source, width, True)
        note_work(space, width + 64)
        if not next_block(sizes, whole.scope, n_outer, digits, walks, 2):
            return 0


cdef inline double shift_logs(
    double* logs, double* probabilities, Py_ssize_t n, bint maximize
) noexcept nogil:
    """Shift `logs` to a sum, or a peak, of one; return the shift, which is -inf for all zeros."""
    cdef double shift = largest(logs, n) if maximize else softmax(logs, probabilities, n)
    cdef Py_ssize_t j
    if shift > -INFINITY:
        for j in range(n):
            logs[j] -= shift
    if maximize:
        for j in range(n):
            probabilities[j] = vexp(logs[j])
    return shift


@cython.final
cdef class Beliefs:
    """Works in place on the outer regions' `tables`, the inner ones' `logs`, and the `messages`.

    No possible state's log belief goes below `floor`. With `maximize`, marginals are maxima.
    """

    cdef Workspace space
    cdef Family outer, inner, factors
    cdef indices parents, parent_offsets, message_starts, hosts
    cdef const double* counts
    cdef double* tables
    cdef double* logs
    cdef double* messages
    cdef double* scratch
    cdef double floor, growth_weight
    cdef bint maximize, backwards
    cdef object held

    def __cinit__(self, regions, tables, logs, messages, double floor, bint maximize):
        axes = np.empty(len(regions.cardinalities), dtype=np.intp)
        scratch = np.empty(regions.n_scratch)
        self.held = regions, tables, logs, messages, axes, scratch
        self.space.cardinalities = integers(regions.cardinalities)
        self.space.axis_of, self.scratch = integers(axes), doubles(scratch)
        self.outer, self.inner = family_of(regions.outer), family_of(regions.inner)
        self.factors, self.hosts = family_of(regions.factors), integers(regions.hosts)
        self.parents = integers(regions.parents)
        self.parent_offsets = integers(regions.parent_offsets)
        self.message_starts = integers(regions.message_starts)
        self.counts, self.floor, self.maximize = doubles(regions.counts), floor, maximize
        self.tables, self.logs, self.messages = doubles(tables), doubles(logs), doubles(messages)

    def __dealloc__(self):
        release(&self.space)

    cdef inline Table outer_table(self, Py_ssize_t region) noexcept nogil:
        return table_at(&self.outer, region, self.tables + self.outer.starts[region])

    def load(self, log_values):
        """Build the outer beliefs from the factors and messages; return their log normaliser."""
        cdef double* values = doubles(log_values)
        cdef double[::1] spare = np.empty(self.held[0].outer.largest)
        cdef Py_ssize_t i, link, size
        cdef Table whole, part
        cdef double result = 0
        with nogil:
            fill(self.tables, 0, self.outer.starts[self.outer.n])
            for i in range(self.factors.n):
                whole = self.outer_table(self.hosts[i])
                part = table_at(&self.factors, i, values + self.factors.starts[i])
                visit(&self.space, &whole, &part, False)
            for i in range(self.inner.n):
                for link in range(self.parent_offsets[i], self.parent_offsets[i + 1]):
                    whole = self.outer_table(self.parents[link])
                    part = table_at(&self.inner, i, self.messages + self.message_starts[link])
                    visit(&self.space, &whole, &part, False)
            for i in range(self.outer.n):
                whole = self.outer_table(i)
                size = size_at(&self.outer, i)
                result += shift_logs(whole.values, &spare[0], size, self.maximize)
        return result

    cdef int marginalise(
        self, Py_ssize_t parent, Py_ssize_t region, double* out, double* probabilities
    ) except -1 nogil:
        """Write an outer belief's marginal on an inner region, as logs and as plain numbers."""
        cdef Py_ssize_t j, n_lost = 0, n = size_at(&self.inner, region)
        cdef const double* known = self.logs + self.inner.starts[region]
        cdef Table tables[3]
        tables[0] = self.outer_table(parent)
        tables[2] = table_at(&self.inner, region, probabilities)
        if not self.maximize:
            fill(probabilities, 0, n)
            visit(&self.space, &tables[0], &tables[2], True)
            for j in range(n):
                out[j] = vlog(probabilities[j])
                n_lost += (probabilities[j] < SMALLEST_SAFE) & (known[j] > -INFINITY)
            if not n_lost:
                return 0
        tables[1] = table_at(&self.inner, region, out)
        contract(&self.space, tables[0].scope, tables[0].arity, tables, 1, 1, MAX_SUM)
        if not self.maximize:  # sum again, each entry relative to its largest term
            for j in range(n):
                out[j] = -out[j] if out[j] > -INFINITY else 0
            contract(&self.space, tables[0].scope, tables[0].arity, tables, 2, 1, SUM_EXP)
            for j in range(n):
                out[j] = vlog(probabilities[j]) - out[j]
        for j in range(n):
            probabilities[j] = vexp(out[j])
        return 0

    cdef double update(
        self, Py_ssize_t region, double kept, const double* anchor
    ) except -1 nogil:
        """Make an inner region and its parents agree; return how far apart they were."""
        cdef Py_ssize_t j, i, n = size_at(&self.inner, region), first = self.parent_offsets[region]
        cdef Py_ssize_t n_parents = self.parent_offsets[region + 1] - first
        cdef double* belief = self.logs + self.inner.starts[region]
        cdef double* fresh = self.scratch
        cdef double* mass = fresh + n
        cdef double* seen
        cdef double* message
        cdef double pull = kept - self.counts[region], power = 1 / (n_parents + kept)
        cdef double step, floor = self.floor, change = 0
        cdef Table whole, part
        for j in range(n):
            fresh[j] = pull * anchor[j] if belief[j] > -INFINITY else -INFINITY
        for i in range(n_parents):
            seen, message = mass + (2 * i + 1) * n, self.messages + self.message_starts[first + i]
            self.marginalise(self.parents[first + i], region, seen, seen + n)
            for j in range(n):
                fresh[j] += seen[j] - message[j]
        for j in range(n):
            fresh[j] *= power
        if shift_logs(fresh, mass, n, self.maximize) == -INFINITY:
            return INFINITY
        for j in range(n):
            fresh[j] = max(fresh[j], floor) if fresh[j] > -INFINITY else -INFINITY
        for i in range(n_parents):
            seen, message = mass + (2 * i + 1) * n, self.messages + self.message_starts[first + i]
            for j in range(n):
                step = fresh[j] - seen[j] if fresh[j] > -INFINITY else 0
                message[j] += step
                seen[j] = step if fresh[j] > -INFINITY else -INFINITY
            for j in range(n):
                seen[n + j] = fabs(seen[n + j] - mass[j])
            change = max(change, total(seen + n, n) / 2)
            whole = self.outer_table(self.parents[first + i])
            part = table_at(&self.inner, region, seen)
            visit(&self.space, &whole, &part, False)
        for j in range(n):
            mass[j] = max(fresh[j] - belief[j], 0) if fresh[j] > -INFINITY else 0
            belief[j] = fresh[j]
        return max(change, self.growth_weight * total(mass, n) / n)

    def sweep(self, kept, anchors, Py_ssize_t most_sweeps, double tolerance):
        """Update every inner region until they agree within `tolerance`; return the disagreement.

        Of each one's entropy, the multiple `kept` is treated exactly, and the rest of its counting
        number is linearised about `anchors`, or if that is None about the latest belief. Sweeps
        alternate in direction, the first going forwards. Infinity means that no state is possible.
        """
        cdef const double* multiples = doubles(kept)
        cdef const double* centres = self.logs if anchors is None else doubles(anchors)
        cdef Py_ssize_t _, step, region
        cdef double change = 0
        self.growth_weight = GROWTH_WEIGHT if anchors is None else 0
        with nogil:
            for _ in range(most_sweeps):
                change = 0
                for step in range(self.inner.n):
                    region = self.inner.n - 1 - step if self.backwards else step
                    change = max(
                        change,
                        self.update(region, multiples[region], centres + self.inner.starts[region]),
                    )
                self.backwards = not self.backwards
                if change < tolerance or change == INFINITY:
                    break
        return change

    def correction(self):
        """Return what the inner regions add to the log normaliser, to make the estimate of log Z.

        The sum is the Lagrangian, whose error is of second order in any disagreement.
        """
        cdef Py_ssize_t region, link, j, n
        cdef const double* belief
        cdef double* terms = self.scratch
        cdef double result = 0
        with nogil:
            for region in range(self.inner.n):
                n, belief = size_at(&self.inner, region), self.logs + self.inner.starts[region]
                for j in range(n):
                    terms[j] = self.counts[region] * belief[j] if belief[j] > -INFINITY else 0
                for link in range(self.parent_offsets[region], self.parent_offsets[region + 1]):
                    for j in range(n):
                        terms[j] += self.messages[self.message_starts[link] + j]
                for j in range(n):
                    terms[j] *= vexp(belief[j])
                result -= total(terms, n)
        return result

    def factor_marginals(self, Py_ssize_t n_factors):
        """Return the marginals of the first factors, each from the region that holds it."""
        result = np.zeros(self.factors.starts[n_factors])
        cdef double* out = doubles(result)
        cdef Py_ssize_t i
        cdef Table whole, part
        with nogil:
            for i in range(n_factors):
                whole = self.outer_table(self.hosts[i])
                part = table_at(&self.factors, i, out + self.factors.starts[i])
                visit(&self.space, &whole, &part, True)
        return result

    def read_off(self):
        """Return a joint state, each outer region taking its best entry given those before it."""
        result = np.full(len(self.held[0].cardinalities), -1, dtype=np.intp)
        cdef Py_ssize_t* states = integers(result)
        cdef Py_ssize_t i
        with nogil:
            for i in range(self.parent_offsets[self.inner.n] - 1, -1, -1):
                choose(self.space.cardinalities, self.outer_table(self.parents[i]), states)
            for i in range(self.outer.n):
                choose(self.space.cardinalities, self.outer_table(i), states)
        return result


cdef void choose(indices sizes, Table table, Py_ssize_t* states) noexcept nogil:
    """Set those of a table's variables whose state is -1 to its best entry given the others."""
    cdef Py_ssize_t axis, variable, entry = best_entry(sizes, &table, states, 0, 0)
    for axis in range(table.arity - 1, -1, -1):
        variable = table.scope[axis]
        states[variable], entry = entry % sizes[variable], entry // sizes[variable]


cdef Py_ssize_t best_entry(
    indices sizes, const Table* table, indices states, Py_ssize_t axis, Py_ssize_t row
) noexcept nogil:
    """The best entry that agrees with `states`, in one `row` of the axes before `axis`."""
    if axis == table.arity:
        return row
    cdef Py_ssize_t k, rival, n = sizes[table.scope[axis]], state = states[table.scope[axis]]
    cdef Py_ssize_t best = best_entry(sizes, table, states, axis + 1, row * n + max(state, 0))
    for k in range(1, n if state < 0 else 0):
        rival = best_entry(sizes, table, states, axis + 1, row * n + k)
        if table.values[rival] > table.values[best]:
            best = rival
    return best
