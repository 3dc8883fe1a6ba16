"""One slice of a dynamic network as an arithmetic circuit, run along a sequence.

A step turns the message over the last slice's interface into that over its own,

    c_t α_t(i_t) = ⊕ α_{t-1}(i_{t-1}) ⊗ Π_v P(x_v | parents) λ_v(x_v),

where λ_v is 0 on the states that a cell rules out, and 1 on the others. It does so by products of
two tables at a time. The tables that change with t lie in one row: the incoming message, a table
for each variable's cell, each product's result, and the last one's scale. The backward pass
differentiates the circuit, which gives P(x_v | all) = λ_v ∂/∂λ_v and the counts θ ∂/∂θ. Under
MaxSum the derivative is 1 along the best path and 0 elsewhere.

`cells` is (variables, steps), with -1 where nothing is observed. inference/slices/circuit.py lays
out the rest.

Murphy, "Dynamic Bayesian networks: representation, inference and learning", 2002.
Darwiche, "A differential approach to inference in Bayesian networks", 2003.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY, NAN, log
from libc.stdint cimport int32_t, uint64_t

from common.buffers cimport data_of, doubles, integers
from common.draws cimport pick, uniform
from common.interrupt cimport count_work
from common.semirings cimport (
    LOG_SUM, SUM_PRODUCT, LogSum, MaxSum, Ring, SumProduct, as_weight, one, over, plus,
    scalar_plus, times, zero,
)
from common.vecmath cimport argmax, axpy, dot, fill, normalise, out_ptr

cdef extern from "<fenv.h>" nogil:
    int FE_OVERFLOW, FE_UNDERFLOW
    int feclearexcept(int)
    int fetestexcept(int)

cdef enum:
    STEPS_PER_CHECK = 64  # of the range, so that little time goes on subnormal numbers
    ENTRIES_PER_INTERRUPT = 1 << 23

cdef double SMALLEST_MASS = 1e-30  # a message of plain values is normalised only below this

cdef enum:
    OWN_TABLE = -1
    SHARED_TABLE = -2

# The cell of a variable without children picks a row of its CPD. That of any other gives λ_v, as a
# table of its own or as a factor of the earlier one of a child that has no other parent.
cdef struct Lookup:
    Py_ssize_t variable
    Py_ssize_t out
    Py_ssize_t size
    Py_ssize_t n_states
    Py_ssize_t weights  # where the CPD starts, as (n_states, size), or which table has λ_v

# With n_rows = 0:  out[j] = ⊕_k row[left[j, k]] ⊗ (row[right[j, k]] or weights[j, k]).
# Otherwise:  out[n, j] = ⊕_k row[left[k, j]] ⊗ weights[n, k, j], in vector loops along j, or
# along k if there is one j.
cdef struct Product:
    Py_ssize_t out
    Py_ssize_t n_rows
    Py_ssize_t n_terms
    Py_ssize_t width
    Py_ssize_t left  # where it starts among the indices
    Py_ssize_t right  # likewise, or -1
    Py_ssize_t weights
    Py_ssize_t aligned  # whether both operands lie in the row with the axes of `out`

cdef struct Plan:
    const Lookup* lookups
    const Product* products
    const int32_t* indices
    const double* weights
    Py_ssize_t n_variables, n_products, n_in, n_out, output, n_probes, row_size, work

cdef struct Job:  # the arguments of one call; what it does not need is NULL
    const int32_t* cells
    Py_ssize_t n_steps, first, stop
    double* message
    double* tape
    double* row
    double* slopes  # the derivatives by each entry of a row
    double* spare  # room for a row, or for the terms of any sum
    double* marginals
    const Py_ssize_t* columns
    Py_ssize_t n_columns
    double* counts
    int32_t* path


cdef inline void look_up(
    Ring* ring, const Plan* plan, const Lookup* lookup, Py_ssize_t state, double* row
) noexcept nogil:
    cdef double* out = row + lookup.out
    cdef const double* table = plan.weights + lookup.weights
    cdef Py_ssize_t j, k, size = lookup.size
    if lookup.weights == OWN_TABLE:
        for j in range(size):
            out[j] = one(ring) if state < 0 or state == j else zero(ring)
    elif lookup.weights == SHARED_TABLE:
        for j in range(size if state >= 0 else 0):
            out[j] = out[j] if state == j else zero(ring)
    elif state >= 0:
        for j in range(size):
            out[j] = table[state * size + j]
    elif Ring is MaxSum:
        fill(out, -INFINITY, size)
        for k in range(lookup.n_states):
            for j in range(size):
                out[j] = max(out[j], table[k * size + j])
    else:
        fill(out, one(ring), size)


cdef inline void accumulate(
    Ring* ring, const double* x, const double* y, out_ptr out, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(n):
        out[j] = plus(ring, out[j], times(ring, x[j], y[j]))


cdef inline void multiply_aligned(
    Ring* ring, const double* x, const double* y, out_ptr out, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(n):
        out[j] = times(ring, x[j], y[j])


cdef inline void weigh(
    Ring* ring, const double* row, const int32_t* left, const double* weights, Py_ssize_t n_terms,
    double* out, Py_ssize_t width,
) noexcept nogil:
    cdef Py_ssize_t j, k, e
    cdef double total
    for j in range(width):
        e = j * n_terms
        total = times(ring, row[left[e]], weights[e])
        for k in range(1, n_terms):
            total = scalar_plus(ring, total, times(ring, row[left[e + k]], weights[e + k]))
        out[j] = total


cdef inline void multiply(
    Ring* ring, const Plan* plan, const Product* op, double* row, out_ptr gathered
) noexcept nogil:
    cdef const int32_t* left = plan.indices + op.left
    cdef const int32_t* right = plan.indices + op.right
    cdef const double* weights = plan.weights + op.weights
    cdef double* out = row + op.out
    cdef Py_ssize_t n, j, k, e, width = op.width, n_terms = op.n_terms
    cdef double total
    if Ring is SumProduct and op.n_rows and width == 1:
        for k in range(n_terms):
            gathered[k] = row[left[k]]
        for n in range(op.n_rows):
            out[n] = dot(gathered, weights + n * n_terms, n_terms)
    elif op.n_rows:
        fill(out, zero(ring), op.n_rows * width)
        for k in range(n_terms):
            for j in range(width):
                gathered[j] = row[left[k * width + j]]
            for n in range(op.n_rows):
                accumulate(
                    ring, gathered, weights + (n * n_terms + k) * width, out + n * width, width
                )
    elif op.aligned:
        multiply_aligned(ring, row + left[0], row + right[0], out, width)
    elif n_terms == 1 and op.right >= 0:
        for j in range(width):
            out[j] = times(ring, row[left[j]], row[right[j]])
    elif op.right >= 0:
        for j in range(width):
            total = zero(ring)
            for e in range(j * n_terms, (j + 1) * n_terms):
                total = scalar_plus(ring, total, times(ring, row[left[e]], row[right[e]]))
            out[j] = total
    elif n_terms == 2:  # a literal count unrolls the inner loop
        weigh(ring, row, left, weights, 2, out, width)
    elif n_terms == 3:
        weigh(ring, row, left, weights, 3, out, width)
    elif n_terms == 4:
        weigh(ring, row, left, weights, 4, out, width)
    else:
        weigh(ring, row, left, weights, n_terms, out, width)


cdef inline void add_to(Ring* ring, double* target, double a, double b) noexcept nogil:
    target[0] = scalar_plus(ring, target[0], times(ring, a, b))


cdef inline void spread(
    Ring* ring, double* slopes, const int32_t* left, const double* weights, Py_ssize_t n_terms,
    const double* out, Py_ssize_t width,
) noexcept nogil:
    """The transpose of `weigh`."""
    cdef Py_ssize_t j, k
    cdef double slope
    for j in range(width):
        slope = out[j]
        for k in range(n_terms):
            add_to(ring, slopes + left[j * n_terms + k], slope, weights[j * n_terms + k])


cdef inline void differentiate(
    Ring* ring, const Plan* plan, const Product* op, const double* row, const Job* job
) noexcept nogil:
    """Pass the slopes of a product on to its operands."""
    cdef const int32_t* left = plan.indices + op.left
    cdef const int32_t* right = plan.indices + op.right
    cdef const double* weights = plan.weights + op.weights
    cdef double* slopes = job.slopes
    cdef double* sums = job.spare
    cdef const double* out = slopes + op.out
    cdef Py_ssize_t n, j, k, e, width = op.width, n_terms = op.n_terms
    if Ring is SumProduct and op.n_rows and width == 1:
        fill(sums, 0, n_terms)
        for n in range(op.n_rows):
            axpy(out[n], weights + n * n_terms, sums, n_terms)
        for k in range(n_terms):
            slopes[left[k]] += sums[k]
    elif op.n_rows:
        for k in range(n_terms):
            fill(sums, zero(ring), width)
            for n in range(op.n_rows):
                accumulate(ring, out + n * width, weights + (n * n_terms + k) * width, sums, width)
            for j in range(width):
                add_to(ring, slopes + left[k * width + j], sums[j], one(ring))
    elif op.right < 0:
        if n_terms == 2:
            spread(ring, slopes, left, weights, 2, out, width)
        elif n_terms == 3:
            spread(ring, slopes, left, weights, 3, out, width)
        elif n_terms == 4:
            spread(ring, slopes, left, weights, 4, out, width)
        else:
            spread(ring, slopes, left, weights, n_terms, out, width)
    elif op.aligned:  # no other product has these operands
        multiply_aligned(ring, out, row + right[0], slopes + left[0], width)
        multiply_aligned(ring, out, row + left[0], slopes + right[0], width)
    elif n_terms == 1:
        for j in range(width):
            add_to(ring, slopes + left[j], out[j], row[right[j]])
            add_to(ring, slopes + right[j], out[j], row[left[j]])
    else:
        for j in range(width):
            for e in range(j * n_terms, (j + 1) * n_terms):
                add_to(ring, slopes + left[e], out[j], row[right[e]])
                add_to(ring, slopes + right[e], out[j], row[left[e]])


cdef inline void count(
    Ring* ring, const Plan* plan, const Product* op, const double* row, const Job* job
) noexcept nogil:
    """Add each weight's posterior probability to its count."""
    cdef const int32_t* left = plan.indices + op.left
    cdef const double* weights = plan.weights + op.weights
    cdef const double* out = job.slopes + op.out
    cdef out_ptr counts = job.counts + op.weights
    cdef double* gathered = job.spare
    cdef Py_ssize_t n, j, k, e, width = op.width, n_terms = op.n_terms
    if not op.n_rows:
        for j in range(width):
            for e in range(j * n_terms, (j + 1) * n_terms):
                counts[e] += as_weight(
                    ring, times(ring, out[j], times(ring, row[left[e]], weights[e]))
                )
        return
    for k in range(n_terms):
        for j in range(width):
            gathered[j] = row[left[k * width + j]]
        for n in range(op.n_rows):
            e = (n * n_terms + k) * width
            for j in range(width):
                counts[e + j] += as_weight(
                    ring, times(ring, out[n * width + j], times(ring, gathered[j], weights[e + j]))
                )


cdef inline void read_off(
    Ring* ring, const Plan* plan, const Job* job, const Lookup* lookup, Py_ssize_t t,
    const double* row,
) noexcept nogil:
    """Write a variable's marginal, and count the entries of a childless one's CPD."""
    cdef const double* slopes = job.slopes + lookup.out
    cdef const double* values = row + lookup.out
    cdef const double* table = plan.weights + lookup.weights
    cdef Py_ssize_t j, k, size = lookup.size, state = job.cells[lookup.variable * job.n_steps + t]
    cdef double* marginal = NULL
    cdef double total, share
    if job.marginals and job.columns[lookup.variable] >= 0:
        marginal = job.marginals + (t - job.first) * job.n_columns + job.columns[lookup.variable]
    if state >= 0:
        if marginal:
            marginal[state] = 1
        if job.counts and lookup.weights >= 0:
            for j in range(size):
                job.counts[lookup.weights + state * size + j] += as_weight(
                    ring, times(ring, slopes[j], values[j])
                )
        return
    if lookup.weights >= 0:
        for k in range(lookup.n_states):
            total = 0
            for j in range(size):
                share = as_weight(
                    ring, times(ring, times(ring, slopes[j], values[j]), table[k * size + j])
                )
                total += share
                if job.counts:
                    job.counts[lookup.weights + k * size + j] += share
            if marginal:
                marginal[k] = total
    elif marginal:
        for k in range(size):
            marginal[k] = as_weight(ring, times(ring, slopes[k], values[k]))
    if Ring is LogSum and marginal:  # large logarithms carry large rounding errors
        normalise(marginal, lookup.n_states)


cdef inline void copy_scaled(
    Ring* ring, const double* x, double scale, double* out, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(n):
        out[j] = times(ring, x[j], scale)


cdef inline double evaluate(
    Ring* ring, const Plan* plan, const Job* job, Py_ssize_t t, double* row
) noexcept nogil:
    """Fill a step's row from its incoming message; return the mass of the outgoing one."""
    cdef const Lookup* lookup
    cdef Py_ssize_t i
    cdef double mass = zero(ring)
    fill(row + plan.n_in, one(ring), plan.n_probes)
    for i in range(plan.n_variables):
        lookup = &plan.lookups[i]
        look_up(ring, plan, lookup, job.cells[lookup.variable * job.n_steps + t], row)
    for i in range(plan.n_products):
        multiply(ring, plan, &plan.products[i], row, job.spare)
    for i in range(plan.n_out):
        mass = scalar_plus(ring, mass, row[plan.output + i])
    return mass


cdef inline void propagate(
    Ring* ring, const Plan* plan, const Job* job, Py_ssize_t t, const double* row
) noexcept nogil:
    """Work out a step's slopes and marginals from the slopes of its outgoing message."""
    cdef Py_ssize_t i
    fill(job.slopes, zero(ring), plan.output)
    for i in range(plan.n_products - 1, -1, -1):
        differentiate(ring, plan, &plan.products[i], row, job)
        if job.counts and plan.products[i].right < 0:
            count(ring, plan, &plan.products[i], row, job)
    for i in range(plan.n_variables):
        read_off(ring, plan, job, &plan.lookups[i], t, row)


cdef inline bint left_range(Ring* ring) noexcept nogil:
    return Ring is SumProduct and fetestexcept(FE_OVERFLOW | FE_UNDERFLOW) != 0


cdef double run_forward(Ring* ring, const Plan* plan, Job* job) except? -1 nogil:
    """Return Σ log c_t, or NaN if out of range, or -inf with `stop` at the step whose c_t is 0."""
    cdef double* row = job.row
    cdef const double* message = job.message
    cdef double mass, scale = one(ring), result = 0
    cdef Py_ssize_t t, unchecked = 0
    feclearexcept(FE_OVERFLOW | FE_UNDERFLOW)
    for t in range(job.first, job.stop):
        if job.tape:
            row = job.tape + (t - job.first) * plan.row_size
        copy_scaled(ring, message, scale, row, plan.n_in)
        mass = evaluate(ring, plan, job, t, row)
        if mass == zero(ring):
            job.stop = t
            return NAN if left_range(ring) else -INFINITY
        if Ring is not MaxSum:
            if job.marginals or plan.n_probes:
                fill(job.slopes + plan.output, over(ring, one(ring), mass), plan.n_out)
                propagate(ring, plan, job, t, row)
        message, scale = job.slopes + plan.n_in if plan.n_probes else row + plan.output, one(ring)
        # Dividing at every step would double the time for which the next one waits.
        if Ring is not SumProduct or mass < SMALLEST_MASS or t + 1 == job.stop or plan.n_probes:
            result += log(mass) if Ring is SumProduct else mass
            scale = one(ring) if plan.n_probes else over(ring, one(ring), mass)
        row[plan.row_size - 1] = scale
        if t % STEPS_PER_CHECK == 0 and left_range(ring):
            return NAN
        count_work(&unchecked, plan.work, ENTRIES_PER_INTERRUPT)
    if job.first < job.stop:
        copy_scaled(ring, message, scale, job.message, plan.n_probes or plan.n_out)
    return NAN if left_range(ring) else result


cdef int run_backward(Ring* ring, const Plan* plan, const Job* job) except -1 nogil:
    """Return whether all stayed in range. What underflows here is negligible probability."""
    cdef const double* row
    cdef const double* future = job.message
    cdef Py_ssize_t t, j, unchecked = 0
    feclearexcept(FE_OVERFLOW)
    for t in range(job.stop - 1, job.first - 1, -1):
        row = job.tape + (t - job.first) * plan.row_size
        for j in range(plan.n_out):  # the slope of an impossible state could grow without bound
            job.slopes[plan.output + j] = zero(ring)
            if row[plan.output + j] > zero(ring):
                job.slopes[plan.output + j] = times(ring, future[j], row[plan.row_size - 1])
        if Ring is MaxSum:
            trace_back(plan, job, t, row)
        else:
            propagate(ring, plan, job, t, row)
        future = job.slopes
        count_work(&unchecked, plan.work, ENTRIES_PER_INTERRUPT)
    copy_scaled(ring, job.slopes, one(ring), job.message, plan.n_in)
    return Ring is not SumProduct or not fetestexcept(FE_OVERFLOW)


cdef void trace_back(
    const Plan* plan, const Job* job, Py_ssize_t t, const double* row
) noexcept nogil:
    """Follow the outgoing message's largest slope to the best term of every product."""
    cdef const Product* op
    cdef const Lookup* lookup
    cdef const int32_t* left
    cdef double* marks = job.slopes
    cdef double* terms = job.spare
    cdef Py_ssize_t i, j, k, at, first, stride
    fill(marks, -INFINITY, plan.output)
    for i in range(plan.n_products - 1, -1, -1):
        op = &plan.products[i]
        at = argmax(marks + op.out, max(op.n_rows, 1) * op.width)
        j, stride = at % op.width, op.width if op.n_rows else 1
        first = (at - j) * op.n_terms + j if op.n_rows else j * op.n_terms
        left = plan.indices + op.left + (j if op.n_rows else first)
        for k in range(op.n_terms):
            terms[k] = row[left[k * stride]] + (
                plan.weights[op.weights + first + k * stride]
                if op.right < 0
                else row[plan.indices[op.right + first + k]]
            )
        k = argmax(terms, op.n_terms)
        marks[left[k * stride]] = 0
        if op.right >= 0:
            marks[plan.indices[op.right + first + k]] = 0
    for i in range(plan.n_variables):
        lookup = &plan.lookups[i]
        at, j = argmax(marks + lookup.out, lookup.size), lookup.variable * job.n_steps + t
        if job.cells[j] >= 0:
            at = job.cells[j]
        elif lookup.weights >= 0:
            for k in range(lookup.n_states):
                terms[k] = plan.weights[lookup.weights + k * lookup.size + at]
            at = argmax(terms, lookup.n_states)
        job.path[j] = <int32_t>at


@cython.final
cdef class Passes:
    """A circuit with its weights, in one semiring. It keeps no state, so threads may share it.

    Each pass covers the steps from `first` to before `stop`, and updates `message` in place. A
    `tape` has a row for each of them, and so has `marginals`, in which variable v starts at
    ``columns[v]``, or is left out if that is -1. It must hold zeros.
    """

    cdef object owners
    cdef Plan plan
    cdef int ring
    cdef Py_ssize_t n_spare

    def __cinit__(self, circuit, weights, int ring):
        self.owners, self.ring, self.n_spare = (circuit, weights), ring, circuit.n_spare
        self.plan = Plan(
            <Lookup*>integers(circuit.lookups),
            <Product*>integers(circuit.products),
            <int32_t*>data_of(circuit.indices, 4),
            doubles(weights),
            len(circuit.lookups),
            len(circuit.products),
            circuit.n_in,
            circuit.n_out,
            circuit.output,
            circuit.n_probes,
            circuit.row_size,
            circuit.work,
        )

    cdef object prepare(self, Job* job, cells, first, stop, message, tape, marginals, columns):
        """Fill in a job; return its working memory, which must outlive it."""
        memory = np.empty(3 * self.plan.row_size + self.n_spare)
        job.cells, job.n_steps = <int32_t*>data_of(cells, 4), cells.shape[1]
        job.first, job.stop, job.message, job.tape = first, stop, doubles(message), doubles(tape)
        job.row = doubles(memory)
        job.slopes = job.row + self.plan.row_size
        job.spare = job.slopes + self.plan.row_size
        job.marginals, job.columns = doubles(marginals), integers(columns)
        job.n_columns = 0 if marginals is None else marginals.shape[1]
        job.counts, job.path = NULL, NULL
        return memory

    def forward(self, cells, first, stop, message, tape=None, marginals=None, columns=None):
        """Return Σ log c_t and the step reached; write the tape, and the filtered marginals.

        The sum is NaN if plain values left the range of a double, and -inf at an impossible step.
        """
        cdef Job job
        cdef double result
        _memory = self.prepare(&job, cells, first, stop, message, tape, marginals, columns)
        with nogil:
            if self.ring == SUM_PRODUCT:
                result = run_forward(<SumProduct*>NULL, &self.plan, &job)
            elif self.ring == LOG_SUM:
                result = run_forward(<LogSum*>NULL, &self.plan, &job)
            else:
                result = run_forward(<MaxSum*>NULL, &self.plan, &job)
        return result, job.stop

    def backward(self, cells, first, stop, message, tape, marginals, columns, counts, path):
        """Write smoothed marginals and add to the weights' `counts`, or under MaxSum write `path`.

        `message` holds the slopes of the forward one. Returns False if out of range.
        """
        cdef Job job
        cdef bint in_range
        _memory = self.prepare(&job, cells, first, stop, message, tape, marginals, columns)
        job.counts, job.path = doubles(counts), <int32_t*>data_of(path, 4)
        with nogil:
            if self.ring == SUM_PRODUCT:
                in_range = run_backward(<SumProduct*>NULL, &self.plan, &job)
            elif self.ring == LOG_SUM:
                in_range = run_backward(<LogSum*>NULL, &self.plan, &job)
            else:
                in_range = run_backward(<MaxSum*>NULL, &self.plan, &job)
        return in_range


def simulate(
    const Py_ssize_t[::1] order,
    const Py_ssize_t[::1] sizes,
    const Py_ssize_t[::1] parents,
    const Py_ssize_t[::1] parent_offsets,
    const double[::1] values,
    const Py_ssize_t[::1] offsets,
    int32_t[:, ::1] cells,
    uint64_t key,
):
    """Fill `cells` by ancestral sampling, with the nodes and tables of `Slices`."""
    cdef Py_ssize_t n = cells.shape[0], unchecked = 0, t, i, v, node, e, parent, at, origin
    with nogil:
        for t in range(cells.shape[1]):
            origin = max(t - 1, 0)
            for i in range(n):
                v, at = order[i], 0
                node = v + n * (t > 0)
                for e in range(parent_offsets[node], parent_offsets[node + 1]):
                    parent = parents[e]
                    at = at * sizes[parent % n] + cells[parent % n, origin + parent // n]
                cells[v, t] = <int32_t>pick(
                    &values[offsets[node] + at * sizes[v]], sizes[v], uniform(key, t * n + v)
                )
            count_work(&unchecked, 16 * n, ENTRIES_PER_INTERRUPT)
