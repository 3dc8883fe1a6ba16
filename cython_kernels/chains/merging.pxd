# The second half of a step of beam search: edges that reach the same joint state s are added up,
#
#     α_t(s) = Σ exp score(edge), over the kept edges into s,
#
# and the best states become the next beam. States are told apart by their 64-bit keys.

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint64_t
from libc.string cimport memset

from chains.pool cimport Candidate, Pool, thin
from chains.successors cimport NONE, Move, Node
from common.vecmath cimport vexp, vlog

cdef enum:
    N_GRADES = 64  # of half a nat each, by which the survivors are sorted

cdef struct Successor:  # the edges that reach one joint state
    uint64_t key
    double peak
    double mass  # relative to the peak
    int32_t best_edge
    int32_t rank  # in the new beam

cdef struct Merger:
    Successor* successors
    int32_t* buckets  # a hash table of successors
    Py_ssize_t n_buckets
    int32_t* targets  # each edge's successor
    double* masses  # each edge's


cdef inline Py_ssize_t grade(double deficit) noexcept nogil:
    return <Py_ssize_t>min(2 * deficit, N_GRADES - 1.0)


cdef inline Py_ssize_t merge(
    Merger* merger, const Pool* edges, const Node* nodes, const Move* moves
) noexcept nogil:
    """Gather the edges by the joint state that they reach; return the number of those."""
    cdef Py_ssize_t edge, bucket, n_successors = 0, mask = merger.n_buckets - 1
    cdef Candidate item
    cdef Successor* successor
    cdef int32_t* buckets = merger.buckets
    cdef uint64_t key
    memset(buckets, NONE, merger.n_buckets * sizeof(int32_t))
    for edge in range(edges.n):
        item = edges.items[edge]
        key = nodes[item.node].key + (moves[item.move].key if item.move >= 0 else 0)
        bucket = key & mask
        while buckets[bucket] != NONE and merger.successors[buckets[bucket]].key != key:
            bucket = (bucket + 1) & mask
        if buckets[bucket] == NONE:
            buckets[bucket] = n_successors
            merger.successors[n_successors] = Successor(key, item.score, 0, <int32_t>edge, NONE)
            n_successors += 1
        merger.targets[edge] = buckets[bucket]
        successor = &merger.successors[buckets[bucket]]
        if item.score > successor.peak:
            successor.peak, successor.best_edge = item.score, edge
    return n_successors


cdef inline void prune(
    const Merger* merger, Py_ssize_t n_successors, Pool* survivors, Py_ssize_t width,
    double* scratch,
) noexcept nogil:
    """Pick the `width` successors of highest α."""
    cdef Py_ssize_t i
    for i in range(n_successors):
        scratch[i] = merger.successors[i].peak + vlog(merger.successors[i].mass)
    for i in range(n_successors):
        survivors.items[i] = Candidate(scratch[i], <int32_t>i, NONE)
    survivors.n, survivors.size = n_successors, width
    thin(survivors, scratch, False)


cdef inline void weigh_edges(Merger* merger, const Pool* edges, bint maximise) noexcept nogil:
    """Work out each edge's mass, relative to the best into its successor, and their sums."""
    cdef Py_ssize_t edge, n_edges = edges.n
    cdef double* masses = merger.masses
    cdef const int32_t* targets = merger.targets
    if maximise:
        for edge in range(n_edges):
            masses[edge] = merger.successors[targets[edge]].best_edge == edge
    else:
        for edge in range(n_edges):
            masses[edge] = edges.items[edge].score - merger.successors[targets[edge]].peak
        for edge in range(n_edges):
            masses[edge] = vexp(masses[edge])
    for edge in range(n_edges):
        merger.successors[targets[edge]].mass += masses[edge]


cdef inline double rank(Merger* merger, const Pool* survivors, double* log_alpha) noexcept nogil:
    """Number the survivors, and write their scores less the best, which is returned.

    A counting sort puts good ones first, so that the next step's floors rise early.
    """
    cdef Py_ssize_t starts[N_GRADES + 1]
    cdef Py_ssize_t i, g
    cdef const Candidate* items = survivors.items
    cdef double best = -INFINITY
    memset(starts, 0, sizeof(starts))
    for i in range(survivors.n):
        best = max(best, items[i].score)
    for i in range(survivors.n):
        starts[grade(best - items[i].score) + 1] += 1
    for g in range(N_GRADES):
        starts[g + 1] += starts[g]
    for i in range(survivors.n):
        g = grade(best - items[i].score)
        merger.successors[items[i].node].rank = starts[g]
        log_alpha[starts[g]] = items[i].score - best
        starts[g] += 1
    return best
