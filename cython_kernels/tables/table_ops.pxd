# Products and marginals of tables over overlapping scopes, without ever holding the product:
#
#     output(x_o) = ⊕ over the scope's other variables of ⊗_t input_t(x_t).
#
# `contract` walks the joint states of a scope in blocks that fit the cache. It multiplies the
# inputs into one block, and adds that block into each output.

from libc.math cimport INFINITY
from libc.stdlib cimport free, realloc

from common.buffers cimport checked
from common.interrupt cimport count_work
from common.semirings cimport times_in
from common.vecmath cimport fill, out_ptr, total, vexp
from tables.factor_graph cimport indices

cdef enum:
    SMALLEST_BLOCK = 64
    USUAL_BLOCK = 1024
    SHORTEST_RUN = 8  # below this, looking up each entry beats a vector loop
    ENTRIES_PER_INTERRUPT = 1 << 23

cdef enum Arithmetic:
    SUM_PRODUCT  # plain values in and out
    SUM_EXP  # logs in, plain values out
    MAX_SUM  # logs in and out

cdef struct Table:  # row-major over `scope`
    double* values
    indices scope
    Py_ssize_t arity

# How a block's entries map to a table's: run r starts at `origin + starts[r]`, and either moves
# along the table or stays on one entry.
cdef struct Walk:
    double* origin
    Py_ssize_t* strides
    Py_ssize_t* starts
    Py_ssize_t run
    bint moves

# `axis_of` has room for an entry per variable. The rest starts as zero; see `release`.
cdef struct Workspace:
    indices cardinalities
    Py_ssize_t* axis_of
    void* memory
    Py_ssize_t capacity
    Py_ssize_t unchecked


cdef inline void release(Workspace* space) noexcept nogil:
    free(space.memory)
    space.memory, space.capacity = NULL, 0


cdef inline int reserve(Workspace* space, Py_ssize_t n_bytes) except -1 nogil:
    if n_bytes > space.capacity:
        space.memory = checked(realloc(space.memory, 2 * n_bytes))
        space.capacity = 2 * n_bytes
    return 0


cdef inline int note_work(Workspace* space, Py_ssize_t n_entries) except -1 nogil:
    """Let Ctrl-C through once enough entries have been read."""
    return count_work(&space.unchecked, n_entries, ENTRIES_PER_INTERRUPT)


cdef inline Py_ssize_t size_of(indices cardinalities, const Table* table) noexcept nogil:
    cdef Py_ssize_t axis, size = 1
    for axis in range(table.arity):
        size *= cardinalities[table.scope[axis]]
    return size


cdef inline int contract(
    Workspace* space,
    indices scope,
    Py_ssize_t n_axes,
    const Table* tables,
    Py_ssize_t n_inputs,
    Py_ssize_t n_outputs,
    Arithmetic arithmetic,
) except -1 nogil:
    """Overwrite each output with its marginal of the inputs' product.

    `tables` holds the inputs and then the outputs, all over subsets of `scope`. It is quickest
    where they keep the order of `scope`, and the variable summed out is the first.
    """
    cdef indices sizes = space.cardinalities
    cdef Py_ssize_t t, axis, n_tables = n_inputs + n_outputs, n_outer = n_axes, width = 1
    while n_outer and (width < SMALLEST_BLOCK or width * sizes[scope[n_outer - 1]] <= USUAL_BLOCK):
        n_outer -= 1
        width *= sizes[scope[n_outer]]
    reserve(space, 64 + n_tables * sizeof(Walk) + 8 * (n_tables + 1) * (width + n_axes))
    cdef double* block = <double*>((<size_t>space.memory + 63) // 64 * 64)
    cdef Walk* walks = <Walk*>(block + width)
    cdef Py_ssize_t* digits = <Py_ssize_t*>(walks + n_tables)
    for axis in range(n_axes):
        space.axis_of[scope[axis]], digits[axis] = axis, 0
    for t in range(n_tables):
        walks[t].strides = digits + n_axes + t * (n_axes + width)
        walks[t].starts = walks[t].strides + n_axes
        lay_out(space, scope, n_outer, n_axes, &tables[t], &walks[t])
    for t in range(n_inputs, n_tables):
        fill(
            tables[t].values, -INFINITY if arithmetic == MAX_SUM else 0, size_of(sizes, &tables[t])
        )
    while True:
        if multiply_block(walks, n_inputs, block, width, arithmetic):
            for t in range(n_inputs, n_tables):
                if arithmetic == MAX_SUM:
                    maximise_into(&walks[t], block, width)
                else:
                    add_into(&walks[t], block, width)
        note_work(space, (width + 16) * n_tables)
        if not next_block(sizes, scope, n_outer, digits, walks, n_tables):
            return 0


cdef inline void lay_out(
    const Workspace* space,
    indices scope,
    Py_ssize_t n_outer,
    Py_ssize_t n_axes,
    const Table* table,
    Walk* walk,
) noexcept nogil:
    """Work out how the block, over the axes from `n_outer` on, maps to a table."""
    cdef indices sizes = space.cardinalities
    cdef Py_ssize_t axis, k, j, shift, stride = 1, n_runs = 1, first = n_axes, run = 1
    cdef Py_ssize_t* starts = walk.starts
    for axis in range(n_axes):
        walk.strides[axis] = 0
    for axis in range(table.arity - 1, -1, -1):
        walk.strides[space.axis_of[table.scope[axis]]] = stride
        stride *= sizes[table.scope[axis]]
    walk.origin, walk.moves = table.values, n_axes > 0 and walk.strides[n_axes - 1] != 0
    while first > n_outer and walk.strides[first - 1] == walk.moves * run:
        first -= 1
        run *= sizes[scope[first]]
    if run < SHORTEST_RUN and first > n_outer:
        first, run = n_axes, 1
    walk.run, starts[0] = run, 0
    for axis in range(first - 1, n_outer - 1, -1):
        for k in range(1, sizes[scope[axis]]):
            shift = k * walk.strides[axis]
            for j in range(n_runs):
                starts[k * n_runs + j] = starts[j] + shift
        n_runs *= sizes[scope[axis]]


cdef inline bint next_block(
    indices sizes,
    indices scope,
    Py_ssize_t n_outer,
    Py_ssize_t* digits,
    Walk* walks,
    Py_ssize_t n_tables,
) noexcept nogil:
    """Move every walk on, if a block remains. Axis 0 turns fastest, so that sums stay in cache."""
    cdef Py_ssize_t turn, axis, step, t
    for turn in range(n_outer):
        axis = n_outer - turn if turn else 0
        step = 1 if digits[axis] + 1 < sizes[scope[axis]] else -digits[axis]
        digits[axis] += step
        for t in range(n_tables):
            walks[t].origin += step * walks[t].strides[axis]
        if step == 1:
            return True
    return False


cdef inline bint is_constant(const Walk* walk, Py_ssize_t width) noexcept nogil:
    return walk.run == width and not walk.moves


cdef inline bint multiply_block(
    const Walk* walks, Py_ssize_t n_inputs, double* block, Py_ssize_t width, Arithmetic arithmetic
) noexcept nogil:
    """Write the inputs' product to `block`, or return False if it is plainly zero."""
    cdef bint logs = arithmetic != SUM_PRODUCT
    cdef double common = 0 if logs else 1
    cdef Py_ssize_t t, j
    for t in range(n_inputs):
        if is_constant(&walks[t], width):
            common = times_in(logs, common, walks[t].origin[0])
    if common == (-INFINITY if logs else 0):
        return False
    fill(block, common, width)
    for t in range(n_inputs):
        if is_constant(&walks[t], width):
            continue
        if logs:  # a literal flag gives each arithmetic its own loops
            multiply_by(&walks[t], block, width, True)
        else:
            multiply_by(&walks[t], block, width, False)
    if arithmetic == SUM_EXP:
        for j in range(width):
            block[j] = vexp(block[j])
    return True


cdef inline void multiply_by(
    const Walk* walk, out_ptr block, Py_ssize_t width, bint logs
) noexcept nogil:
    cdef Py_ssize_t r, j, run = walk.run
    cdef indices starts = walk.starts
    cdef const double* source = walk.origin
    cdef double value
    if run == 1:
        for j in range(width):
            block[j] = times_in(logs, block[j], source[starts[j]])
    elif walk.moves:
        for r in range(width // run):
            source = walk.origin + starts[r]
            for j in range(run):
                block[r * run + j] = times_in(logs, block[r * run + j], source[j])
    else:
        for r in range(width // run):
            value = source[starts[r]]
            for j in range(run):
                block[r * run + j] = times_in(logs, block[r * run + j], value)


cdef inline void add_into(const Walk* walk, out_ptr block, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t r, j, run = walk.run
    cdef indices starts = walk.starts
    cdef double* target = walk.origin
    if run == 1:
        for j in range(width):
            target[starts[j]] += block[j]
    elif walk.moves:
        for r in range(width // run):
            target = walk.origin + starts[r]
            for j in range(run):
                target[j] += block[r * run + j]
    else:
        for r in range(width // run):
            target[starts[r]] += total(block + r * run, run)


cdef inline void maximise_into(const Walk* walk, out_ptr block, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t r, j, run = walk.run
    cdef double* target
    for r in range(width // run):
        target = walk.origin + walk.starts[r]
        if walk.moves:
            for j in range(run):
                target[j] = max(target[j], block[r * run + j])
        else:
            for j in range(run):
                target[0] = max(target[0], block[r * run + j])


cdef inline void multiply_row(
    indices cardinalities,
    const Table* table,
    Py_ssize_t variable,
    indices states,
    double* weights,
    bint logs,
) noexcept nogil:
    """Multiply `weights` by a table's row along `variable`, with the others at `states`."""
    cdef Py_ssize_t axis, k, first = 0, step = 0, stride = 1
    for axis in range(table.arity - 1, -1, -1):
        if table.scope[axis] == variable:
            step = stride
        else:
            first += stride * states[table.scope[axis]]
        stride *= cardinalities[table.scope[axis]]
    for k in range(cardinalities[variable]):
        weights[k] = times_in(logs, weights[k], table.values[first + k * step])
