"""Weighted sums: the E-step of Gaussian mixtures, and colour histograms for tracking.

The E-step gives component k of whitener W_k the responsibility, for point x,

    r_k(x) ∝ exp(log_scale_k - |W_k (x - mean_k)|² / 2),

and sums r, r (x - mean) and r (x - mean)(x - mean)ᵀ. Points come as (n, D), and are transposed ROWS
at a time so that they lie innermost.

A tracker's window moves to the mean of its pixels, each weighted by √(wanted / found) at its
colour's bin, which ascends the Bhattacharyya coefficient of the two histograms.

Dempster, Laird and Rubin, "Maximum likelihood from incomplete data via the EM algorithm", 1977.
Comaniciu, Ramesh and Meer, "Kernel-based object tracking", 2003.
"""

import numpy as np

from libc.math cimport sqrt
from libc.stdint cimport uint8_t
from scipy.linalg.cython_blas cimport dsyrk, dtrmm

from common.columns cimport exponentiate_columns, scale_columns
from common.interrupt cimport count_work
from common.vecmath cimport axpy, dot, fill, out_ptr, total, vlog

cdef enum:
    ROWS = 256  # rows handled together, which are innermost
    STRIP = 32  # rows whose partial sums fit in registers
    LEAST_DIMS_FOR_BLAS = 16
    WORK_BETWEEN_CHECKS = 200000
    LOG_NEGLIGIBLE = -300  # a smaller responsibility is dropped, since subnormal products are slow


cdef inline void subtract_mean(
    const double* columns, const double* mean, Py_ssize_t n_dims, Py_ssize_t n, out_ptr offsets
) noexcept nogil:
    cdef Py_ssize_t axis, j
    for axis in range(n_dims):
        for j in range(n):
            offsets[axis * ROWS + j] = columns[axis * ROWS + j] - mean[axis]


cdef inline void subtract_squares(
    double* offsets,
    const double* whitener,
    Py_ssize_t n_dims,
    Py_ssize_t n,
    bint diagonal,
    out_ptr logs,
) noexcept nogil:
    """logs -= |whitener @ offsets|^2 / 2, in whole strips. `offsets` may be overwritten."""
    cdef double white[STRIP]
    cdef double entry, one = 1
    cdef Py_ssize_t strip, a, b, j
    cdef int height = n, width = n_dims, stride = ROWS
    if not diagonal and n_dims >= LEAST_DIMS_FOR_BLAS:  # which sees both arrays transposed
        dtrmm(
            "R", "U", "N", "N", &height, &width, &one, <double*>whitener, &width, offsets, &stride
        )
        for a in range(n_dims):
            for j in range(n):
                logs[j] -= 0.5 * offsets[a * ROWS + j] * offsets[a * ROWS + j]
        return
    for strip in range((n + STRIP - 1) // STRIP):
        for a in range(n_dims):
            entry = whitener[a if diagonal else a * n_dims + a]
            for j in range(STRIP):
                white[j] = entry * offsets[a * ROWS + strip * STRIP + j]
            for b in range(0 if diagonal else a):
                entry = whitener[a * n_dims + b]
                for j in range(STRIP):
                    white[j] += entry * offsets[b * ROWS + strip * STRIP + j]
            for j in range(STRIP):
                logs[strip * STRIP + j] -= 0.5 * white[j] * white[j]


cdef inline void add_wide_moments(
    double* offsets, const double* weights, int n_dims, int n, double* first, double* second
) noexcept nogil:
    """Do as `add_moments` for full matrices, through BLAS."""
    cdef double roots[ROWS]
    cdef double one = 1
    cdef Py_ssize_t a, j
    cdef int stride = ROWS
    for j in range(n):
        roots[j] = sqrt(weights[j])
    for a in range(n_dims):
        first[a] += dot(weights, offsets + a * ROWS, n)
        for j in range(n):
            offsets[a * ROWS + j] *= roots[j]
    dsyrk("U", "T", &n_dims, &n, &one, offsets, &stride, &one, second, &n_dims)
    for a in range(n_dims):
        for j in range(a):
            second[j * n_dims + a] = second[a * n_dims + j]


cdef inline void add_moments(
    double* offsets,
    const double* weights,
    Py_ssize_t n_dims,
    Py_ssize_t n,
    bint diagonal,
    double* first,
    double* second,
) noexcept nogil:
    """Add the weighted sums of `offsets`, which may be overwritten, and of their products."""
    cdef double weighted[ROWS]
    cdef Py_ssize_t a, b, j
    if not diagonal and n_dims >= LEAST_DIMS_FOR_BLAS:
        add_wide_moments(offsets, weights, n_dims, n, first, second)
        return
    for a in range(n_dims):
        for j in range(n):
            weighted[j] = weights[j] * offsets[a * ROWS + j]
        first[a] += total(weighted, n)
        if diagonal:
            second[a] += dot(weighted, offsets + a * ROWS, n)
            continue
        for b in range(a + 1):
            second[a * n_dims + b] += dot(weighted, offsets + b * ROWS, n)
            second[b * n_dims + a] = second[a * n_dims + b]


def expect(
    const double[:, ::1] points,
    const double[:, ::1] means,
    const double[:, ::1] whiteners,
    const double[::1] log_scales,
    double[::1] log_totals,
    double[:, ::1] responsibilities=None,
    double[::1] counts=None,
    double[:, ::1] first=None,
    double[:, ::1] second=None,
):
    """Give the components responsibilities ∝ exp(log_scale - |W (x - mean)|^2 / 2).

    A row of `whiteners` is a diagonal W, or a flattened lower triangular one. Each point's log
    normaliser goes to `log_totals`. The other outputs are optional: `counts`, `first` and `second`
    gain the moments about each mean, the last as a diagonal or a flattened matrix.
    """
    cdef Py_ssize_t n_dims = points.shape[1], n_components = means.shape[0]
    cdef double[:, ::1] columns = np.zeros((n_dims, ROWS)), offsets = np.zeros((n_dims, ROWS))
    cdef double[:, ::1] weights = np.empty((n_components, ROWS))
    cdef Py_ssize_t block, start, n, axis, k, j, work = 0
    cdef bint diagonal = whiteners.shape[1] == n_dims
    cdef double count
    cdef double masses[ROWS]
    with nogil:
        for block in range((points.shape[0] + ROWS - 1) // ROWS):
            start = block * ROWS
            n = min(ROWS, points.shape[0] - start)
            for j in range(n):
                for axis in range(n_dims):
                    columns[axis, j] = points[start + j, axis]
            for k in range(n_components):
                subtract_mean(&columns[0, 0], &means[k, 0], n_dims, n, &offsets[0, 0])
                fill(&weights[k, 0], log_scales[k], ROWS)
                subtract_squares(
                    &offsets[0, 0], &whiteners[k, 0], n_dims, n, diagonal, &weights[k, 0]
                )
            exponentiate_columns(
                &weights[0, 0], ROWS, n_components, 1, LOG_NEGLIGIBLE, &log_totals[start], masses, n
            )
            for j in range(n):
                log_totals[start + j] += vlog(masses[j])
            scale_columns(&weights[0, 0], ROWS, n_components, masses, n)
            for k in range(n_components if responsibilities is not None else 0):
                for j in range(n):
                    responsibilities[start + j, k] = weights[k, j]
            for k in range(n_components if counts is not None else 0):
                count = total(&weights[k, 0], n)
                if count > 0:
                    counts[k] += count
                    subtract_mean(&columns[0, 0], &means[k, 0], n_dims, n, &offsets[0, 0])
                    add_moments(
                        &offsets[0, 0], &weights[k, 0], n_dims, n, second.shape[1] == n_dims,
                        &first[k, 0], &second[k, 0],
                    )
            count_work(&work, n_components * whiteners.shape[1], WORK_BETWEEN_CHECKS)


cdef struct Colour:  # a pixel's weights in the bins around its colour
    Py_ssize_t n
    int bins[8]
    double weights[8]


cdef inline void read_colour(
    const uint8_t[:, :, :] frame,
    const double* window,
    const double* sample,
    int n_levels,
    Colour* colour,
) noexcept nogil:
    """Bin the pixel at a sample, linearly along each channel. Outside the frame it has no bins."""
    cdef Py_ssize_t channel, j
    cdef double x = window[0] + sample[0] * window[2], y = window[1] + sample[1] * window[3]
    cdef double level, upper
    cdef int lower
    colour.n = 0 <= x < frame.shape[1] and 0 <= y < frame.shape[0]
    colour.bins[0], colour.weights[0] = 0, 1
    for channel in range(frame.shape[2] if colour.n else 0):
        level = frame[<Py_ssize_t>y, <Py_ssize_t>x, channel] * ((n_levels - 1) / 255.001)
        lower = <int>level
        upper = level - lower
        for j in range(colour.n):
            colour.bins[j] = colour.bins[j] * n_levels + lower
            colour.bins[colour.n + j] = colour.bins[j] + 1
            colour.weights[colour.n + j] = colour.weights[j] * upper
            colour.weights[j] *= 1 - upper
        colour.n *= 2


def histograms(
    const uint8_t[:, :, :] frame,
    const double[::1] window,
    const double[:, :, ::1] samples,
    int n_levels,
    double[:, ::1] out,
):
    """Fill each row of `out` with the normalised histogram of one part of a window.

    `window` is (centre x, centre y, width, height). `samples` is (n_parts, n, 3): x and y from the
    centre, as fractions of the window, and a weight. A part outside the frame gets zeros.
    """
    cdef Colour colour
    cdef Py_ssize_t part, i, j
    cdef double mass
    cdef double[::1] counts = np.empty(out.shape[1])
    with nogil:
        for part in range(samples.shape[0]):
            fill(&counts[0], 0, out.shape[1])
            fill(&out[part, 0], 0, out.shape[1])
            for i in range(samples.shape[1]):
                read_colour(frame, &window[0], &samples[part, i, 0], n_levels, &colour)
                for j in range(colour.n):
                    counts[colour.bins[j]] += samples[part, i, 2] * colour.weights[j]
            mass = total(&counts[0], out.shape[1])
            if mass > 0:
                axpy(1 / mass, &counts[0], &out[part, 0], out.shape[1])


def pull(
    const uint8_t[:, :, :] frame,
    const double[::1] window,
    const double[:, :, ::1] samples,
    int n_levels,
    const double[:, ::1] wanted,
    const double[:, ::1] found,
):
    """Return the mean shift, as fractions of the window, with weights sqrt(wanted / found)."""
    cdef Colour colour
    cdef Py_ssize_t part, i, j, slot
    cdef double weight, n_seen, sum_x, sum_y, part_mass, pull_x = 0, pull_y = 0, mass = 0
    with nogil:
        for part in range(samples.shape[0]):
            n_seen = sum_x = sum_y = part_mass = 0
            for i in range(samples.shape[1]):
                read_colour(frame, &window[0], &samples[part, i, 0], n_levels, &colour)
                if colour.n == 0:
                    continue
                weight = 0
                for j in range(colour.n):
                    slot = colour.bins[j]
                    weight += colour.weights[j] * sqrt(
                        wanted[part, slot] / (found[part, slot] + 1e-12)
                    )
                n_seen += 1
                sum_x += samples[part, i, 0]
                sum_y += samples[part, i, 1]
                pull_x += weight * samples[part, i, 0]
                pull_y += weight * samples[part, i, 1]
                part_mass += weight
            if n_seen:  # measured from the middle of what is visible, so that edges do not push
                pull_x -= part_mass * sum_x / n_seen
                pull_y -= part_mass * sum_y / n_seen
                mass += part_mass
    return (pull_x / mass, pull_y / mass) if mass > 0 else (0.0, 0.0)
