# Sums over all spanning trees by star-mesh elimination, in logs. Weights are (n, n), row-major,
# and only their lower triangle is read.
#
# Removing node k, of degree d_k = Σ_j w_kj, joins its neighbours: w_ij += w_ik w_jk / d_k. That is
# a Schur complement of the Laplacian without a subtraction, so by the matrix-tree theorem
#
#     Z = Σ_trees Π w_ij = Π_k d_k,    P(ij is in the tree) = w_ij R_ij,
#
# where R is the effective resistance. It is built up as the nodes return: with p_j = w_kj / d_k,
#
#     R_ki = 1 / d_k + Σ_j p_j R_ij - ½ Σ_jl p_j p_l R_jl.

from libc.math cimport INFINITY, exp, log
from libc.stdint cimport uint64_t

from common.draws cimport pick, uniform
from common.interrupt cimport check_interrupt
from common.union_find cimport find_root
from common.vecmath cimport out_ptr, softmax, total, vexp, vlog

cdef enum:
    ORIGINAL = -1  # the origin of an edge that no elimination made


cdef inline void add_mesh(
    double shift, const double* star, out_ptr row, Py_ssize_t n
) noexcept nogil:
    """row = logaddexp(row, shift + star)."""
    cdef Py_ssize_t j
    cdef double mesh, high, low
    for j in range(n):
        mesh = shift + star[j]
        high = mesh if mesh > row[j] else row[j]
        low = row[j] if mesh > row[j] else mesh
        row[j] = high + vlog(1 + vexp(-INFINITY if low == -INFINITY else low - high))


cdef inline int eliminate(
    double* weights, double* degrees, double* scratch, Py_ssize_t n
) except -1 nogil:
    """Remove nodes n-1, ..., 1, leaving each one's row and log degree as they were on removal."""
    cdef Py_ssize_t i, k
    cdef double* star
    for k in range(n - 1, 0, -1):
        star = weights + k * n
        degrees[k] = softmax(star, scratch, k)
        for i in range(1, k):
            if star[i] > -INFINITY:
                add_mesh(star[i] - degrees[k], star, weights + i * n, i)
        if k > 200:
            check_interrupt()
    return 0


cdef inline double log_sum_of_sums(
    const double* a, const double* b, out_ptr scratch, Py_ssize_t n
) noexcept nogil:
    """logsumexp(a + b)."""
    cdef Py_ssize_t j
    for j in range(n):
        scratch[j] = a[j] + b[j]
    return softmax(scratch, scratch, n)


cdef inline void restore_resistances(
    const double* star, double degree, Py_ssize_t k, double* resistances, double* scratch,
    Py_ssize_t n,
) noexcept nogil:
    """Find the log resistances from node k to the nodes below it, given theirs to each other."""
    cdef Py_ssize_t i
    cdef double peak, inner
    cdef double* row = resistances + k * n
    for i in range(k):
        row[i] = log_sum_of_sums(star, resistances + i * n, scratch, k)
    for i in range(k):
        scratch[i] = vexp(star[i] - degree + row[i])
    inner = total(scratch, k) / 2
    for i in range(k):
        peak = max(row[i], 0.0)
        row[i] = peak + log(exp(row[i] - peak) + (1 - inner) * exp(-peak)) - degree
        resistances[i * n + k] = row[i]


cdef inline Py_ssize_t draw_origin(
    const double* stars, const double* degrees, double original, Py_ssize_t high, Py_ssize_t low,
    double* scratch, Py_ssize_t n, double draw,
) noexcept nogil:
    """Draw the node whose removal made the edge (high, low), or ORIGINAL."""
    cdef Py_ssize_t k
    scratch[0] = original
    for k in range(high + 1, n):
        scratch[k - high] = stars[k * n + high] + stars[k * n + low] - degrees[k]
    softmax(scratch, scratch, n - high)
    k = pick(scratch, n - high, draw)
    return high + k if k else ORIGINAL


cdef inline void draw_tree(
    const double* weights, const double* stars, const double* degrees, Py_ssize_t n, uint64_t key,
    Py_ssize_t* edges, Py_ssize_t* work, double* scratch,
) noexcept nogil:
    """Write a random spanning tree to `edges`, (n - 1, 2), by putting the nodes back in turn.

    The edges that a node's removal made fall away as it returns. It then joins each of the pieces
    that remain by one edge, drawn by weight. `work` holds 3n integers and `scratch` 2n numbers.
    """
    cdef Py_ssize_t* origins = work
    cdef Py_ssize_t* leaders = work + n
    cdef Py_ssize_t* chosen = work + 2 * n
    cdef double* best = scratch + n
    cdef Py_ssize_t k, j, edge, piece, n_edges
    cdef uint64_t counter = 0
    cdef double noisy
    for k in range(1, n):
        for j in range(k):
            leaders[j], chosen[j], best[j] = j, j, -INFINITY
        n_edges = 0
        for edge in range(k - 1):
            if origins[edge] != k:
                piece = find_root(leaders, edges[2 * edge + 1])
                leaders[find_root(leaders, edges[2 * edge])] = piece
                edges[2 * n_edges], edges[2 * n_edges + 1] = edges[2 * edge], edges[2 * edge + 1]
                origins[n_edges] = origins[edge]
                n_edges += 1
        for j in range(k):  # Gumbel noise, so that the largest in a piece is a draw from it
            scratch[j] = stars[k * n + j] - vlog(-vlog(1 - uniform(key, counter + j)) + 1e-300)
        counter += k
        for j in range(k):
            piece, noisy = find_root(leaders, j), scratch[j]
            if noisy > best[piece]:
                best[piece], chosen[piece] = noisy, j
        for piece in range(k):
            if leaders[piece] == piece:
                j = chosen[piece]
                edges[2 * n_edges], edges[2 * n_edges + 1] = k, j
                origins[n_edges] = draw_origin(
                    stars, degrees, weights[k * n + j], k, j, scratch, n, uniform(key, counter)
                )
                counter += 1
                n_edges += 1
