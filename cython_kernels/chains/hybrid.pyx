"""The hybrid HMM's loops: a random forest's votes, and the smoothing of one chain under them.

The chain's transitions depend on an input u_t. With every message normalised,

    α_t(j) ∝ e_t(j) Σ_i α_(t-1)(i) A[u_t](i, j),    β_(t-1)(i) ∝ Σ_j A[u_t](i, j) e_t(j) β_t(j).

Arrays over states are (T, K). The trees' nodes are numbered through the whole forest.

Bengio and Frasconi, "An input output HMM architecture", 1995.
"""

import numpy as np

from common.interrupt cimport check_interrupt
from common.vecmath cimport normalise

cdef enum:
    LANES = 8  # rows that descend a tree together, so that their loads overlap


def descend(
    const float[:, ::1] rows, const int[::1] roots, const unsigned char[::1] features,
    const float[::1] thresholds, const int[:, ::1] children,
):
    """Return, as (trees, rows), the exemplar in the leaf that each row reaches in each tree.

    A root or child that is negative is a leaf, and holds the exemplar ``~child``.
    """
    cdef Py_ssize_t n_rows = rows.shape[0], tree, block, first, n, lane
    cdef int nodes[LANES]
    cdef int node
    cdef bint moving
    result = np.empty((roots.shape[0], n_rows), np.intc)
    cdef int[:, ::1] reached = result
    with nogil:
        for tree in range(roots.shape[0]):
            check_interrupt()
            for block in range((n_rows + LANES - 1) // LANES):
                first = block * LANES
                n = min(<Py_ssize_t>LANES, n_rows - first)
                for lane in range(n):
                    nodes[lane] = roots[tree]
                moving = True
                while moving:
                    moving = False
                    for lane in range(n):
                        node = nodes[lane]
                        if node >= 0:
                            moving = True
                            nodes[lane] = children[
                                node, <int>(rows[first + lane, features[node]] > thresholds[node])
                            ]
                for lane in range(n):
                    reached[tree, first + lane] = ~nodes[lane]
    return result


def smooth(
    const double[:, ::1] evidence, const double[:, :, ::1] links, const Py_ssize_t[::1] inputs
):
    """Return the (T, K) marginals of Π_t evidence[t, s_t] links[inputs[t], s_{t-1}, s_t].

    The first step has no link. Every weight is positive and far from underflow.
    """
    cdef Py_ssize_t n_steps = evidence.shape[0], n = evidence.shape[1], t, i, j
    cdef double total
    result = np.array(evidence)
    cdef double[:, ::1] beliefs = result
    cdef double[::1] backward = np.ones(n), ahead = np.empty(n)
    with nogil:
        normalise(&beliefs[0, 0], n)
        for t in range(1, n_steps):
            for j in range(n):
                total = 0
                for i in range(n):
                    total += beliefs[t - 1, i] * links[inputs[t], i, j]
                beliefs[t, j] *= total
            normalise(&beliefs[t, 0], n)
        for t in range(n_steps - 1, 0, -1):
            for j in range(n):
                ahead[j] = backward[j] * evidence[t, j]
            normalise(&ahead[0], n)
            for i in range(n):
                total = 0
                for j in range(n):
                    total += links[inputs[t], i, j] * ahead[j]
                backward[i] = total
                beliefs[t - 1, i] *= total
            normalise(&beliefs[t - 1, 0], n)
    return result
