# Operations on a tensor with one axis per chain, stored flat in row-major order.
#
# A transition is applied to the leading axis, which it moves to the end: (size, rest) becomes
# (rest, size). Every axis is thus worked on with the longest possible contiguous rows, and the
# layout is back where it began once each chain has had its turn.

from libc.stdint cimport INT64_MAX, int64_t

from common.semirings cimport MaxSum, SumProduct, plus, times, times_in
from common.vecmath cimport Bits, out_ptr

cdef extern from *:
    """
    #if !defined(__GNUC__)  /* MSVC has no vector types */
    #define VECTOR 1
    typedef double Vector;
    #define larger(a, b) ((a) > (b) ? (a) : (b))
    #else
    #if defined(__AVX512F__)
    #define VECTOR 8
    #elif defined(__AVX__)
    #define VECTOR 4
    #else
    #define VECTOR 2
    #endif
    typedef double Vector __attribute__((vector_size(8 * VECTOR), aligned(8), may_alias));
    static inline Vector larger(Vector a, Vector b) {
        __typeof__(a > b) mask = a > b;
        return (Vector)((mask & (__typeof__(mask))a) | (~mask & (__typeof__(mask))b));
    }
    #endif
    """
    # One register of doubles. The compiler does not find this layout for a small matrix product.
    ctypedef double Vector
    const Py_ssize_t VECTOR
    Vector larger(Vector a, Vector b) noexcept nogil

cdef enum:
    TILE = 8  # rows are padded to a multiple of this, and tensors have this much room to spare
    SMALL = 4  # axes up to this size are unrolled

cdef struct Axis:
    Py_ssize_t size
    Py_ssize_t rest  # the product of the other axes' sizes
    Py_ssize_t stride  # between the padded rows of the tables
    const double* table  # [from, to]
    const double* transposed


cdef inline Py_ssize_t padded(Py_ssize_t n) noexcept nogil:
    return (n + TILE - 1) & -TILE


cdef inline double extend(double best, double x, double weight, bint max_plus) noexcept nogil:
    """Add a term to a sum of products, or to a maximum of sums."""
    if max_plus:
        return plus(<MaxSum*>NULL, times(<MaxSum*>NULL, x, weight), best)
    return plus(<SumProduct*>NULL, best, times(<SumProduct*>NULL, x, weight))


cdef inline void mix_unrolled(
    const double* table, const double* x, out_ptr y, Py_ssize_t size, Py_ssize_t rest,
    bint max_plus, bint backwards,
) noexcept nogil:
    """Vectorised along `rest`; the other scalars must be constants where this is inlined."""
    cdef Py_ssize_t r, j, k
    cdef double value, entry
    for r in range(rest):
        for k in range(size):
            entry = x[r * size] if backwards else x[r]
            value = times_in(max_plus, entry, table[k])
            for j in range(1, size):
                entry = x[r * size + j] if backwards else x[j * rest + r]
                value = extend(value, entry, table[j * TILE + k], max_plus)
            y[k * rest + r if backwards else r * size + k] = value


cdef inline void mix_vectors(
    const double* table, Py_ssize_t stride, const double* x, Py_ssize_t step, out_ptr y,
    Py_ssize_t n_rows, Py_ssize_t n_vectors, bint max_plus,
) noexcept nogil:
    """Multiply x[::step] by the first columns of a table: `n_vectors`, at most 4, registers."""
    cdef Vector sums[4]
    cdef const Vector* row = <const Vector*>table
    cdef Py_ssize_t j, v
    for v in range(n_vectors):
        if max_plus:
            sums[v] = row[v] + x[0]
        else:
            sums[v] = row[v] * x[0]
    for j in range(1, n_rows):
        row = <const Vector*>(table + j * stride)
        for v in range(n_vectors):
            if max_plus:
                sums[v] = larger(sums[v], row[v] + x[j * step])
            else:
                sums[v] = sums[v] + row[v] * x[j * step]
    for v in range(n_vectors):
        (<Vector*>y)[v] = sums[v]


cdef inline void mix_row(
    const double* table, Py_ssize_t stride, const double* x, Py_ssize_t step, out_ptr y,
    Py_ssize_t n_rows, Py_ssize_t size, bint max_plus,
) noexcept nogil:
    """Multiply x[::step] by an (n_rows, size) table, spilling less than TILE past y[:size]."""
    cdef Py_ssize_t k = 0
    while size - k > 3 * VECTOR:
        mix_vectors(table + k, stride, x, step, y + k, n_rows, 4, max_plus)
        k += 4 * VECTOR
    if size - k > 2 * VECTOR:
        mix_vectors(table + k, stride, x, step, y + k, n_rows, 3, max_plus)
    elif size - k > VECTOR:
        mix_vectors(table + k, stride, x, step, y + k, n_rows, 2, max_plus)
    elif size > k:
        mix_vectors(table + k, stride, x, step, y + k, n_rows, 1, max_plus)


cdef inline void mix_tiled(
    const Axis* axis, const double* table, const double* x, out_ptr y, bint max_plus
) noexcept nogil:
    """Vectorised along the axis. Each row spills into the next, which overwrites it."""
    cdef Py_ssize_t r, size = axis.size, rest = axis.rest, stride = axis.stride
    if size <= VECTOR:
        for r in range(rest):
            mix_vectors(table, TILE, x + r, rest, y + r * size, size, 1, max_plus)
    else:
        for r in range(rest):
            mix_row(table, stride, x + r, rest, y + r * size, size, size, max_plus)


cdef inline void mix_small(
    const Axis* axis, const double* table, const double* x, out_ptr y, bint max_plus,
    bint backwards,
) noexcept nogil:
    """Give `mix_unrolled` the axis's size as a constant."""
    if axis.size == 4:
        mix_unrolled(table, x, y, 4, axis.rest, max_plus, backwards)
    elif axis.size == 3:
        mix_unrolled(table, x, y, 3, axis.rest, max_plus, backwards)
    elif axis.size == 2:
        mix_unrolled(table, x, y, 2, axis.rest, max_plus, backwards)
    else:
        mix_unrolled(table, x, y, 1, axis.rest, max_plus, backwards)


cdef inline void push_sum(const Axis* axis, const double* x, out_ptr y) noexcept nogil:
    """y[r, k] = Σ_j x[j, r] table[j, k]."""
    if axis.size > SMALL or axis.rest < SMALL:
        mix_tiled(axis, axis.table, x, y, False)
    else:
        mix_small(axis, axis.table, x, y, False, False)


cdef inline void push_max(const Axis* axis, const double* x, out_ptr y) noexcept nogil:
    """y[r, k] = max_j x[j, r] + table[j, k]."""
    if axis.size > SMALL or axis.rest < SMALL:
        mix_tiled(axis, axis.table, x, y, True)
    else:
        mix_small(axis, axis.table, x, y, True, False)


cdef inline void pull_tiled(
    const Axis* axis, const double* x, out_ptr y, out_ptr spare
) noexcept nogil:
    cdef Py_ssize_t r, size = axis.size, rest = axis.rest, stride = axis.stride
    if size <= VECTOR:
        for r in range(rest):
            mix_vectors(axis.transposed, TILE, x + r * size, 1, spare + r * size, size, 1, False)
    else:
        for r in range(rest):
            mix_row(axis.transposed, stride, x + r * size, 1, spare + r * size, size, size, False)
    transpose(spare, y, size, rest)


cdef inline void pull_sum(
    const Axis* axis, const double* x, out_ptr y, out_ptr spare
) noexcept nogil:
    """y[j, r] = Σ_k table[j, k] x[r, k]: the adjoint of `push_sum`."""
    if axis.rest == 1:
        mix_tiled(axis, axis.transposed, x, y, False)
    elif axis.size > SMALL:
        pull_tiled(axis, x, y, spare)
    else:
        mix_small(axis, axis.transposed, x, y, False, True)


cdef inline void transpose(
    const double* x, out_ptr y, Py_ssize_t size, Py_ssize_t rest
) noexcept nogil:
    """y[k, r] = x[r, k]."""
    cdef Py_ssize_t r, k
    if size <= SMALL:
        for r in range(rest):
            for k in range(size):
                y[k * rest + r] = x[r * size + k]
    else:
        for k in range(size):
            for r in range(rest):
                y[k * rest + r] = x[r * size + k]


cdef inline void outer_sum(
    const Axis* axes, Py_ssize_t n_axes, const double* stacked, Py_ssize_t step, double* out
) noexcept nogil:
    """out[s_1, ..., s_M] = Σ_m term_m[s_m], with the chains' terms stacked in stacked[::step]."""
    cdef Py_ssize_t m, k, i, place = 0, n = 1
    cdef double term
    for m in range(n_axes):
        place += axes[m].size
    out[0] = 0
    for m in reversed(range(n_axes)):
        place -= axes[m].size
        for k in range(1, axes[m].size):
            term = stacked[(place + k) * step]
            for i in range(n):
                out[k * n + i] = out[i] + term
        term = stacked[place * step]
        for i in range(n):
            out[i] += term
        n *= axes[m].size


# Doubles that are not negative are ordered as their bits are, and the compiler will vectorise a
# reduction over integers.
cdef inline double least(const double* x, Py_ssize_t n) noexcept nogil:
    """The least of x[:n], which must not be negative."""
    cdef Bits entry
    cdef int64_t bits = INT64_MAX
    cdef Py_ssize_t i
    for i in range(n):
        entry.value = x[i]
        bits = min(bits, <int64_t>entry.bits)
    entry.bits = bits
    return entry.value


cdef inline double greatest(const double* x, Py_ssize_t n) noexcept nogil:
    """The greatest of x[:n], which must not be negative."""
    cdef Bits entry
    cdef int64_t bits = 0
    cdef Py_ssize_t i
    for i in range(n):
        entry.value = x[i]
        bits = max(bits, <int64_t>entry.bits)
    entry.bits = bits
    return entry.value
