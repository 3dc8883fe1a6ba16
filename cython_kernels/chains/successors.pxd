# The tree of a joint state's successors, which beam.pyx describes, and the test that prunes it.
#
# A child costs its parent `cost` in log transition and has the whitened residual r - shift, so it
# can beat a floor only if |r - shift|² < 2 variance (slack - cost).

from libc.stdint cimport int32_t, int64_t, uint64_t

from common.vecmath cimport out_ptr, vlog

cdef enum:
    NONE = -1
    AS_EDGE = 1
    AS_NODE = 2

cdef struct Row:  # the transitions out of one state of one chain
    double log_probability  # of the likeliest, which the next three describe
    double variance
    uint64_t key
    int32_t target

cdef struct Move:  # another transition of a row, as differences from the likeliest
    double cost  # infinite if the transition is impossible
    double variance
    uint64_t key
    int32_t position
    int32_t target

cdef struct Slot:  # one of the K - 1 ways to divert a chain
    int32_t chain
    int32_t move  # out of the chain's state 0

cdef struct Node:  # a successor that is being expanded
    double prior  # log α of its source, plus the log transition
    double variance
    uint64_t key
    int32_t source
    int32_t above  # the node that `move` leads here from
    int32_t move


cdef inline double log_density(double distance, double variance) noexcept nogil:
    return -0.5 * (distance if variance == 1 else distance / variance + vlog(variance))


cdef inline void screen(
    const double* table, const double* outlook, const double* residual, Py_ssize_t n_outputs,
    Py_ssize_t first, Py_ssize_t n, double base_variance, double edge_slack, double node_slack,
    out_ptr distances, int64_t* passes,
) noexcept nogil:
    """Mark the slots whose child may beat each floor, given what it can afford to lose."""
    cdef Py_ssize_t slot, d
    cdef double rest, cost, variance
    for slot in range(first, n):
        rest = residual[0] - table[2 * n + slot]
        distances[slot] = rest * rest
    for d in range(1, n_outputs):
        for slot in range(first, n):
            rest = residual[d] - table[(2 + d) * n + slot]
            distances[slot] += rest * rest
    for slot in range(first, n):
        cost, variance = table[slot] + outlook[slot], base_variance + table[n + slot]
        passes[slot] = AS_EDGE * (
            distances[slot] < 2 * variance * (edge_slack - table[slot])
        ) + AS_NODE * (
            (distances[slot] < 2 * (variance + outlook[n + slot]) * (node_slack - cost))
            & (cost < edge_slack)
        )
