"""The inner loops of gradient learning: the optimiser's step, and Boltzmann machines.

A centred restricted Boltzmann machine, with centres μ and λ, alternates the draws

    h ~ sigmoid((v - μ) W + c),    v ~ sigmoid(W (h - λ) + b),

and contrastive divergence gives W the gradient Σ (v - μ)ᵀ (h - λ) over the data, less the same over
the chains. Units are (n_rows, n_units). The weights are one flat array: W, then b, then c.

Hinton, "Training products of experts by minimizing contrastive divergence", 2002.
Melchior, Fischer and Wiskott, "How to center deep Boltzmann machines", 2016.
"""

import numpy as np

from cython cimport floating
from libc.math cimport fabs
from libc.stdint cimport uint64_t
from libc.string cimport memset
from scipy.linalg.cython_blas cimport sgemm

from common.draws cimport random_bits
from common.vecmath cimport LANES, total, vexp, vlog
from learning.ascent cimport Rates, step_weights, step_with_fast_weights
from learning.logistic cimport activate, draw, fire

cdef enum:
    STRETCH = 512  # so many factors in [1, 2] cannot overflow


def ascend(
    floating[::1] weights, floating[::1] shifted, float[::1] squares, const floating[::1] gradient,
    double scale, double penalty, double novelty, double rate, double fast_decay,
    Py_ssize_t n_exempt,
):
    """Step `weights`, and unless it is None `shifted`, which adds the fast weights to them.

    The last `n_exempt` weights pay no penalty.
    """
    cdef Rates rates = Rates(scale, penalty, novelty, rate, fast_decay)
    cdef Py_ssize_t first, last, n = weights.shape[0]
    if gradient.shape[0] != n:
        raise ValueError(f"The gradient has {gradient.shape[0]} entries for {n} weights.")
    with nogil:
        first, last = 0, n - n_exempt
        while first < n:
            if shifted is None:
                step_weights(
                    &weights[first], &squares[first], &gradient[first], last - first, rates
                )
            else:
                step_with_fast_weights(
                    &weights[first], &shifted[first], &squares[first], &gradient[first],
                    last - first, rates,
                )
            first, last, rates.penalty = last, n, 0


cdef void multiply(
    const float* left, bint flip_left, const float* right, bint flip_right, float* out,
    int n_rows, int n_inner, int n_columns,
) noexcept nogil:
    """out = left @ right in row-major order, each operand transposed if it is flipped."""
    cdef float one = 1, zero = 0
    cdef char left_mode = c"T" if flip_left else c"N", right_mode = c"T" if flip_right else c"N"
    cdef int left_step = n_rows if flip_left else n_inner
    cdef int right_step = n_inner if flip_right else n_columns
    sgemm(&right_mode, &left_mode, &n_columns, &n_rows, &n_inner, &one, <float*>right, &right_step,
          <float*>left, &left_step, &zero, out, &n_columns)


cdef inline void add_rows(
    const float* rows, float factor, float* sums, Py_ssize_t n_rows, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t row, j
    for row in range(n_rows):
        for j in range(n):
            sums[j] += factor * rows[row * n + j]


def contrast(
    const float[::1] weights, const float[::1] shifted, const float[::1] centres,
    const float[::1] base, const float[:, ::1] table, const Py_ssize_t[::1] rows,
    float[:, ::1] chains, bint resume, Py_ssize_t n_sweeps, uint64_t key, float[::1] work,
    float[::1] gradient,
):
    """Write the CD gradient of a centred machine, summed over some `rows` of a table.

    Weights are laid out as couplings (V, H), visible biases and hidden biases, and `centres` as
    the last two; `base` is added to the visible biases. `chains` holds centred hidden states, drawn
    from the rows unless `resume`. `work` needs (len(rows) + len(chains) + 1) * (V + H) entries.
    """
    cdef Py_ssize_t n_visible = table.shape[1], n_hidden = chains.shape[1]
    cdef Py_ssize_t n_rows = rows.shape[0], n_chains = chains.shape[0], n_both = n_rows + n_chains
    cdef Py_ssize_t visible_bias = n_visible * n_hidden, hidden_bias = visible_bias + n_visible
    cdef Py_ssize_t row, j, sweep
    # In each layer the samples lie below the data, so that one product can take both.
    cdef float* visible = &work[0]
    cdef float* hidden = visible + n_both * n_visible
    cdef float* sampled_visible = visible + n_rows * n_visible
    cdef float* sampled_hidden = hidden + n_rows * n_hidden
    cdef float* bias = hidden + n_both * n_hidden
    cdef const float* hidden_centre = &centres[n_visible]
    cdef const float* source
    cdef float sign, ratio = <float>n_rows / n_chains
    cdef bint together = resume and n_sweeps == 1 and &weights[0] == &shifted[0]
    with nogil:
        for row in range(n_rows):
            source = &table[rows[row], 0]
            for j in range(n_visible):
                visible[row * n_visible + j] = source[j] - centres[j]
        if not together:
            multiply(visible, False, &weights[0], False, hidden, n_rows, n_visible, n_hidden)
            activate(hidden, &weights[hidden_bias], n_rows, n_hidden)
        if not resume:
            draw(hidden, &chains[0, 0], hidden_centre, n_chains, n_hidden, random_bits(key, 0))

        for j in range(n_visible):
            bias[j] = base[j] + shifted[visible_bias + j]
        for sweep in range(n_sweeps):
            multiply(&chains[0, 0], False, &shifted[0], True, sampled_visible,
                     n_chains, n_hidden, n_visible)
            fire(sampled_visible, bias, &centres[0], n_chains, n_visible,
                 random_bits(key, 2 * sweep + 1))
            row = 0 if together else n_rows
            multiply(visible + row * n_visible, False, &shifted[0], False, hidden + row * n_hidden,
                     n_both - row, n_visible, n_hidden)
            activate(hidden + row * n_hidden, &shifted[hidden_bias], n_both - row, n_hidden)
            draw(sampled_hidden, &chains[0, 0], hidden_centre, n_chains, n_hidden,
                 random_bits(key, 2 * sweep + 2))

        for row in range(n_both):
            sign = 1 if row < n_rows else -ratio
            for j in range(n_hidden):
                hidden[row * n_hidden + j] = sign * (hidden[row * n_hidden + j] - hidden_centre[j])
        multiply(visible, True, hidden, False, &gradient[0], n_visible, n_both, n_hidden)
        memset(&gradient[visible_bias], 0, (n_visible + n_hidden) * sizeof(float))
        add_rows(visible, 1, &gradient[visible_bias], n_rows, n_visible)
        add_rows(sampled_visible, -ratio, &gradient[visible_bias], n_chains, n_visible)
        add_rows(hidden, 1, &gradient[hidden_bias], n_both, n_hidden)


def to_chances(floating[:, ::1] inputs, const floating[::1] bias):
    """Replace the inputs by sigmoid(inputs + bias)."""
    with nogil:
        activate(&inputs[0, 0], &bias[0], inputs.shape[0], inputs.shape[1])


def to_states(floating[:, ::1] inputs, const floating[::1] bias, uint64_t key):
    """Replace the inputs by states of 0 and 1, drawn with the chances sigmoid(inputs + bias)."""
    cdef floating[::1] zeros = np.zeros_like(bias)
    with nogil:
        fire(&inputs[0, 0], &bias[0], &zeros[0], inputs.shape[0], inputs.shape[1], key)


cdef inline double product(const double* x, Py_ssize_t n) noexcept nogil:
    cdef double lanes[LANES]
    cdef double result = 1
    cdef Py_ssize_t block, j, n_blocks = n // LANES
    for j in range(LANES):
        lanes[j] = 1
    for block in range(n_blocks):
        for j in range(LANES):
            lanes[j] *= x[block * LANES + j]
    for j in range(LANES):
        result *= lanes[j]
    for j in range(n_blocks * LANES, n):
        result *= x[j]
    return result


def softplus_sums(const floating[:, ::1] inputs, const floating[::1] bias, double scale=1):
    """Return each row's sum of log(1 + exp(scale * (inputs + bias))), in double precision."""
    sums = np.zeros(inputs.shape[0])
    cdef double[::1] out = sums
    cdef double linear[STRETCH]
    cdef double factors[STRETCH]
    cdef double x
    cdef Py_ssize_t row, stretch, first, j, length, n = inputs.shape[1]
    with nogil:
        for row in range(inputs.shape[0]):
            for stretch in range((n + STRETCH - 1) // STRETCH):
                first = stretch * STRETCH
                length = min(n - first, STRETCH)
                for j in range(length):
                    x = scale * (<double>inputs[row, first + j] + bias[first + j])
                    linear[j] = x if x > 0 else 0
                    factors[j] = 1 + vexp(-fabs(x))
                out[row] += total(linear, length) + vlog(product(factors, length))
    return sums
