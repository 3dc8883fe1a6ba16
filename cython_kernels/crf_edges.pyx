"""Sums over the edges between two layers, for the deformable CRF's features and gradients.

As in `forest_sweeps`, nodes are the last axis, and `candidates` is (C, n).
"""

import numpy as np

from libc.math cimport fabs, sqrt

from forest_rows cimport BLOCK, Runs, deposit, fetch, find_runs
from vecmath cimport axpy, dot, out_ptr, vlog

cdef enum:  # the rows that describe a node
    LIGHTNESS
    RED
    BLUE
    ROW
    COLUMN
    LOG_MASS
    N_ROWS

cdef double FAINT_CONTRAST = 0.05  # in standard deviations of the image's colour


cdef inline void add_product(
    const double* left, const double* right, out_ptr out, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] += left[i] * right[i]


def contract(
    const int[:, ::1] candidates, const double[:, ::1] weights, const double[:, ::1] above,
    const double[:, ::1] below, double[:, ::1] to_weights=None, double[:, ::1] to_above=None,
    double[:, ::1] to_below=None,
):
    """Add up the derivatives of Σ weights[c, i] above[b, candidates[c, i]] below[b, i].

    Each `to_` array that is given receives the derivative by its namesake, which it does not need.
    So `to_above` pools values upwards, `to_below` hands them down, and `to_weights` compares the
    two ends of each edge. The rows b are those of `above`, or else of `to_above`.
    """
    cdef Py_ssize_t n_nodes = candidates.shape[1], block, first, n, b, c, i
    cdef Py_ssize_t n_rows = to_above.shape[0] if above is None else above.shape[0]
    cdef bint comparing = to_weights is not None, pooling = to_above is not None
    cdef bint lowering = to_below is not None
    cdef double row[BLOCK]
    cdef Runs runs
    with nogil:
        for block in range((n_nodes + BLOCK - 1) // BLOCK):
            first = block * BLOCK
            n = min(<Py_ssize_t>BLOCK, n_nodes - first)
            for c in range(candidates.shape[0]):
                find_runs(&candidates[c, first], n, &runs)
                for b in range(n_rows):
                    if comparing or lowering:
                        fetch(&above[b, 0], &runs, row)
                    if comparing:
                        add_product(row, &below[b, first], &to_weights[c, first], n)
                    if lowering:
                        add_product(row, &weights[c, first], &to_below[b, first], n)
                    if pooling:
                        for i in range(n):
                            row[i] = weights[c, first + i] * below[b, first + i]
                        deposit(row, &runs, &to_above[b, 0], False)


cdef inline void describe_edges(
    const int* places, const double[:, ::1] above, const double[:, ::1] below, Py_ssize_t first,
    out_ptr features, Py_ssize_t n,
) noexcept nogil:
    """Write the six features of a block of edges, a scratch row each."""
    cdef Py_ssize_t row, i
    cdef double light, chroma
    cdef Runs runs
    find_runs(places, n, &runs)
    for row in range(N_ROWS):
        fetch(&above[row, 0], &runs, features + row * BLOCK)
    for row in range(LOG_MASS):
        axpy(-1, &below[row, first], features + row * BLOCK, n)
    for i in range(n):
        light = features[LIGHTNESS * BLOCK + i]
        chroma = (
            features[RED * BLOCK + i] * features[RED * BLOCK + i]
            + features[BLUE * BLOCK + i] * features[BLUE * BLOCK + i]
        )
        features[i] = fabs(light)
        features[BLOCK + i] = sqrt(chroma)
        features[2 * BLOCK + i] = vlog(
            1 + (light * light + chroma) * (1 / (FAINT_CONTRAST * FAINT_CONTRAST))
        )
        features[ROW * BLOCK + i] *= features[ROW * BLOCK + i]
        features[COLUMN * BLOCK + i] *= features[COLUMN * BLOCK + i]


def add_affinities(
    const int[:, ::1] candidates, const double[:, ::1] above, const double[:, ::1] below,
    const double[::1] weights, double[:, ::1] out,
):
    """out[c, i] += weights · the features of edge (c, i).

    Nodes have the rows lightness, two of chroma, row, column and log mass. The features are the
    distance in lightness, that in chroma, a saturating distance in colour, the squared offsets
    down and across, and the parent's log mass.
    """
    cdef Py_ssize_t n_nodes = candidates.shape[1], block, first, n, c, row
    cdef double features[N_ROWS * BLOCK]
    with nogil:
        for block in range((n_nodes + BLOCK - 1) // BLOCK):
            first = block * BLOCK
            n = min(<Py_ssize_t>BLOCK, n_nodes - first)
            for c in range(candidates.shape[0]):
                describe_edges(&candidates[c, first], above, below, first, features, n)
                for row in range(N_ROWS):
                    axpy(weights[row], features + row * BLOCK, &out[c, first], n)


def sum_features(
    const int[:, ::1] candidates, const double[:, ::1] above, const double[:, ::1] below,
    const double[:, ::1] shares,
):
    """Return Σ shares[c, i] times the features of edge (c, i): the reverse of `add_affinities`."""
    cdef Py_ssize_t n_nodes = candidates.shape[1], block, first, n, c, row
    cdef double features[N_ROWS * BLOCK]
    cdef double[::1] sums = np.zeros(N_ROWS)
    with nogil:
        for block in range((n_nodes + BLOCK - 1) // BLOCK):
            first = block * BLOCK
            n = min(<Py_ssize_t>BLOCK, n_nodes - first)
            for c in range(candidates.shape[0]):
                describe_edges(&candidates[c, first], above, below, first, features, n)
                for row in range(N_ROWS):
                    sums[row] += dot(features + row * BLOCK, &shares[c, first], n)
    return sums.base


def blur(const int[:, :, ::1] neighbours, const double[:, ::1] values):
    """Smooth the (m + 1, K) `values` of a lattice's cells by (1/2, 1, 1/2) along each axis.

    `neighbours` is (axes, 2, m). The last row of `values` is zero, and stands for an empty cell.
    """
    cdef Py_ssize_t n_columns = values.shape[1], axis, cell, a
    cdef double[:, :, ::1] turns = np.zeros((2, values.shape[0], n_columns))
    cdef const double* source = &values[0, 0]
    cdef const double* before
    cdef const double* after
    cdef double* target
    with nogil:
        for axis in range(neighbours.shape[0]):
            target = &turns[axis % 2, 0, 0]
            for cell in range(neighbours.shape[2]):
                before = source + neighbours[axis, 0, cell] * n_columns
                after = source + neighbours[axis, 1, cell] * n_columns
                for a in range(n_columns):
                    target[cell * n_columns + a] = (
                        source[cell * n_columns + a] + 0.5 * (before[a] + after[a])
                    )
            source = target
    return turns.base[(neighbours.shape[0] - 1) % 2]
