"""The best path of one chain through the jumps of a series, which other chains disturb.

With w_t(i, j) the log weight of the jump at t given a move from level i to j (see `best_path`),

    δ_t(j) = max_i δ_(t-1)(i) + log A(i, j) + w_t(i, j).

Candidates for the chain's levels lie innermost, so that the recursion vectorises over them.

Viterbi, "Error bounds for convolutional codes...", 1967.
"""

import numpy as np

from libc.math cimport log
from libc.string cimport memcpy

from common.interrupt cimport check_interrupt
from common.vecmath cimport fill, out_ptr


def best_path(
    candidates, const double[:, ::1] jumps, const double[:, ::1] narrow,
    const double[:, ::1] wide, const double[::1] log_odds, double move,
):
    """Return the position of the best of the (C, K, D) `candidates`, and its (T + 1,) path.

    A candidate holds a chain's K > 1 levels, and the chain moves with probability `move`. With r a
    row of the (T, D) `jumps` less the chain's own jump, a step has the log weight
    max(-Σ narrow r² / 2, log_odds - Σ wide r² / 2). The first of equal candidates wins.
    """
    cdef Py_ssize_t n = candidates.shape[1], n_steps = jumps.shape[0], t
    cdef double log_move = log(move / (1 - move) / (n - 1))
    cdef Py_ssize_t[:, ::1] sources = np.empty((n_steps, n), dtype=np.intp)
    last = forward(candidates, jumps, narrow, wide, log_odds, log_move, sources)
    winner = last.max(axis=0).argmax()
    if winner:
        last = forward(candidates[[winner]], jumps, narrow, wide, log_odds, log_move, sources)
    result = np.full(n_steps + 1, last[:, 0].argmax(), dtype=np.intp)
    cdef Py_ssize_t[::1] path = result
    for t in range(n_steps - 1, -1, -1):
        path[t] = sources[t, path[t + 1]]
    return winner, result


cdef forward(
    candidates, const double[:, ::1] jumps, const double[:, ::1] narrow,
    const double[:, ::1] wide, const double[::1] log_odds, double log_move,
    Py_ssize_t[:, ::1] sources,
):
    """Return the (K, C) scores of the last states; `sources` gets the first candidate's."""
    levels = candidates.transpose(1, 2, 0)
    cdef double[:, :, :, ::1] moves = np.ascontiguousarray(levels - levels[:, None])
    cdef Py_ssize_t n = moves.shape[0], n_outputs = moves.shape[2], width = moves.shape[3]
    cdef Py_ssize_t t, i, j, d, now = 0
    cdef double staying, calm, rough, before
    cdef double* best
    cdef double[:, :, ::1] scores = np.zeros((2, n, width))
    cdef double[::1] alone = np.empty(width), disturbed = np.empty(width)
    with nogil:
        check_interrupt()
        for t in range(jumps.shape[0]):
            # Scores are relative to the path that never moves, so staying adds nothing.
            calm, rough = 0, log_odds[t]
            for d in range(n_outputs):
                calm -= 0.5 * narrow[t, d] * jumps[t, d] * jumps[t, d]
                rough -= 0.5 * wide[t, d] * jumps[t, d] * jumps[t, d]
            staying = max(calm, rough)
            for j in range(n):
                best = &scores[1 - now, j, 0]
                memcpy(best, &scores[now, j, 0], width * sizeof(double))
                sources[t, j] = j
                for i in range(n):
                    if i == j:
                        continue
                    fill(&alone[0], log_move - staying, width)
                    fill(&disturbed[0], log_move - staying + log_odds[t], width)
                    for d in range(n_outputs):
                        subtract_squares(
                            &moves[i, j, d, 0], jumps[t, d], narrow[t, d], wide[t, d],
                            &alone[0], &disturbed[0], width,
                        )
                    before = best[0]
                    relax(&scores[now, i, 0], &alone[0], &disturbed[0], best, width)
                    if best[0] > before:
                        sources[t, j] = i
            now = 1 - now
    return np.asarray(scores[now])


cdef inline void subtract_squares(
    const double* moves, double jump, double narrow, double wide,
    out_ptr alone, out_ptr disturbed, Py_ssize_t n,
) noexcept nogil:
    cdef Py_ssize_t c
    cdef double half_square
    for c in range(n):
        half_square = 0.5 * (jump - moves[c]) * (jump - moves[c])
        alone[c] -= narrow * half_square
        disturbed[c] -= wide * half_square


cdef inline void relax(
    const double* scores, const double* alone, const double* disturbed, out_ptr best, Py_ssize_t n
) noexcept nogil:
    """best = max(best, scores + max(alone, disturbed))"""
    cdef Py_ssize_t c
    cdef double score
    for c in range(n):
        score = scores[c] + (alone[c] if alone[c] > disturbed[c] else disturbed[c])
        best[c] = score if score > best[c] else best[c]
