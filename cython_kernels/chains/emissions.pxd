# The log weight of every joint state s at one step, from the whitened output y:
#
#     -|y - Σ_m mean_m(s_m)|² / 2v(s) - log v(s) / 2 - Σ_m penalty_m(s_m),
#
# where v(s) is 1 plus any variances that the states add. Tensors are laid out as in axes.pxd. The
# means depend on the step's pattern of missing outputs, and are tabulated when that changes.
# A discrete output has the cost of counts.pxd in place of the first two terms.

from libc.math cimport INFINITY
from libc.string cimport memcpy

from chains.axes cimport Axis, least, outer_sum, padded
from chains.counts cimport Family, add_surprises, count_offset, to_surprises
from common.vecmath cimport out_ptr

cdef struct Emitter:
    const Axis* axes
    Py_ssize_t n_chains, n_stacked, n_states, n_outputs
    const double* means  # (patterns, N, D)
    Py_ssize_t pattern  # that `joint_means` is for
    double* joint_means  # a tensor for each output, `stride` apart
    Py_ssize_t stride
    const double* precisions  # 1 / v, or NULL if the states add no variance
    const double* log_deviations  # log v / 2
    Family family  # if discrete, `joint_means` holds the surprises, and then the masses


cdef inline void use_pattern(Emitter* emitter, Py_ssize_t pattern) noexcept nogil:
    cdef Py_ssize_t d, s, n_outputs = emitter.n_outputs
    cdef const double* means = emitter.means + pattern * emitter.n_stacked * n_outputs
    cdef double* joint = emitter.joint_means
    emitter.pattern = pattern
    for d in range(n_outputs):
        outer_sum(emitter.axes, emitter.n_chains, means + d, n_outputs, joint + d * emitter.stride)
    if emitter.family.discrete:
        joint += n_outputs * emitter.stride
        to_surprises(
            &emitter.family, emitter.joint_means, emitter.stride, padded(emitter.n_states), 0, joint
        )
        for d in range(n_outputs):
            for s in range(emitter.n_states, padded(emitter.n_states)):
                emitter.joint_means[d * emitter.stride + s] = 0
    for s in range(emitter.n_states, padded(emitter.n_states)):
        joint[s] = INFINITY  # so that padding is never likely


cdef inline void measure(
    Emitter* emitter, Py_ssize_t pattern, const double* output, out_ptr costs
) noexcept nogil:
    """Write minus the log density of an output, without its constant."""
    cdef Py_ssize_t d, s, width = padded(emitter.n_states)
    cdef double value = output[0]
    cdef const double* means = emitter.joint_means
    if pattern != emitter.pattern:
        use_pattern(emitter, pattern)
    if emitter.family.discrete:
        memcpy(costs, means + emitter.n_outputs * emitter.stride, width * sizeof(double))
        value = count_offset(&emitter.family, output)
        add_surprises(&emitter.family, output, means, emitter.stride, width, value, costs)
        return
    for s in range(width):
        costs[s] = 0.5 * (value - means[s]) * (value - means[s])
    for d in range(1, emitter.n_outputs):
        value, means = output[d], means + emitter.stride
        for s in range(width):
            costs[s] += 0.5 * (value - means[s]) * (value - means[s])
    if emitter.precisions:
        for s in range(emitter.n_states):
            costs[s] = costs[s] * emitter.precisions[s] + emitter.log_deviations[s]


cdef inline double penalise(
    const Emitter* emitter, const double* penalties, double shift, double* costs, double* spare
) noexcept nogil:
    """Turn costs, less `shift` and plus stacked penalties, into log weights; return their least."""
    cdef Py_ssize_t s, width = padded(emitter.n_states)
    outer_sum(emitter.axes, emitter.n_chains, penalties, 1, spare)
    for s in range(emitter.n_states):
        costs[s] = (costs[s] - shift) + spare[s]
    shift = least(costs, width)
    for s in range(width):
        costs[s] = shift - costs[s]
    return shift


cdef inline void weigh_residuals(
    Emitter* emitter, Py_ssize_t pattern, double value, const double* posterior, out_ptr weighted,
    out_ptr excess,
) noexcept nogil:
    """For r = (value - mean) / v, write posterior r; add posterior (r² - 1 / v) to `excess`."""
    cdef const double* means = emitter.joint_means
    cdef const double* precisions = emitter.precisions
    cdef double scaled
    cdef Py_ssize_t s
    if pattern != emitter.pattern:
        use_pattern(emitter, pattern)
    for s in range(emitter.n_states):
        scaled = (value - means[s]) * precisions[s]
        weighted[s] = posterior[s] * scaled
        excess[s] += weighted[s] * scaled - posterior[s] * precisions[s]
