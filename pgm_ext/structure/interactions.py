"""A screen for columns that depend on each other only jointly, as those of an XOR do.

Each column becomes a few contrasts z: functions of its state with mean 0 and variance 1. If a set
of columns splits into two independent parts, the joint cumulant of one contrast from each is 0:

    κ(i, j, k)    = E[z_i z_j z_k]
    κ(i, j, k, l) = E[z_i z_j z_k z_l] - C_ij C_kl - C_ik C_jl - C_il C_jk,    C_ij = E[z_i z_j]

Among independent columns, rows × κ² is χ² with one degree of freedom. Matrix products give the
cumulants of all sets, far faster than their tables can be counted.
"""

import itertools
import math
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from pgm_ext._utils.frames import Codes
from pgm_ext._utils.types import IntArray

_Float32Array: TypeAlias = NDArray[np.float32]

LARGEST_SET = 4
"""The most columns whose cumulant is known here."""

_MOST_CONTRASTS = 3  # to a column; enough to show a sum modulo 10 in 1,000 rows
_LARGEST_CONTRAST = 3.0  # so that rare states that coincide by chance do not stand out
_DEPENDENT = 16.0  # rows × C², above which the pair needs no screen to be found
_SETS_PER_CONTRAST = 4  # the strongest, which go on to be scored exactly
_FEWEST_ROWS, _MOST_CELLS = 256, 2**20  # in the subsample; the first shows an XOR with 20% noise
# The multiplications allowed: a few seconds' worth, and a fraction of the chains' time, O(n²).
_MOST_WORK, _WORK_PER_PAIR = 1e11, 2e5


def interacting_sets(codes: Codes, size: int, work: float) -> IntArray:
    """Return sets of 3 or 4 columns, a sorted row each, whose cumulants stand out from chance.

    Rows are subsampled to take about `work` multiplications. Where even the fewest rows would take
    too many, columns get fewer contrasts; where one each is too many, no set is returned.
    """
    n_rows, n_columns = codes.shape
    fewest_rows, allowance = min(n_rows, _FEWEST_ROWS), _WORK_PER_PAIR * n_columns**2
    for most in range(_MOST_CONTRASTS, 0, -1):
        n_contrasts = int(np.minimum(codes.max(axis=0), most).sum())
        work_per_row = 2 * math.comb(n_contrasts, size)
        if 0 < work_per_row * fewest_rows <= _MOST_WORK + allowance:
            break
    else:
        return np.empty((0, size), np.intp)
    rng = np.random.default_rng(0)  # the candidates depend on the table alone
    affordable = min((min(work, _MOST_WORK) + allowance) / work_per_row, _MOST_CELLS / n_contrasts)
    rows = rng.choice(n_rows, min(max(int(affordable), fewest_rows), n_rows), replace=False)
    blocks = [_contrasts(column[rows], most, rng) for column in codes.T]
    column_of = np.repeat(np.arange(n_columns), list(map(len, blocks)))
    sets = _strongest_sets(np.concatenate(blocks, dtype=np.float32), column_of, size)
    return np.unique(np.sort(column_of[sets], axis=1), axis=0)


def _contrasts(column: Codes, most: int, rng: np.random.Generator) -> NDArray[np.floating]:
    """Return up to `most` random, uncorrelated contrasts of a column, (n_contrasts, n_rows)."""
    _, states, counts = np.unique(column, return_inverse=True, return_counts=True)
    roots = np.sqrt(counts / len(column))[:, None]
    basis, _ = np.linalg.qr(np.c_[roots, rng.normal(size=(len(roots), most))])
    values = (basis[:, 1:] / roots).clip(-_LARGEST_CONTRAST, _LARGEST_CONTRAST)
    centred: NDArray[np.floating] = values - (roots**2 * values).sum(axis=0)
    return centred[states].T


def _strongest_sets(z: _Float32Array, column_of: IntArray, size: int) -> IntArray:
    """Return each contrast's sets of largest cumulant, if chance would seldom give one as large."""
    n, n_rows = z.shape
    covariances = z @ z.T / n_rows
    apart = column_of[:, None] != column_of
    # [i, j]: the largest |κ| among the sets that begin at i and hold j, and that set's other two.
    strengths, partners = np.zeros((n, n), np.float32), np.zeros((n, n, 2), np.int32)
    for pivots in itertools.combinations(range(n), size - 2):
        first, last = pivots[0], pivots[-1]
        start = column_of.searchsorted(column_of[last], "right")
        if start >= n - 1 or not (first == last or apart[first, last]):
            continue
        rest = slice(start, n)
        cumulants = abs(_cumulants(z, covariances, pivots, rest)) * apart[rest, rest]
        best = cumulants.argmax(axis=1)
        peaks = cumulants[np.arange(len(best)), best]
        better = np.flatnonzero(peaks > strengths[first, rest])
        strengths[first, start + better] = peaks[better]
        partners[first, start + better, 0] = start + best[better]
        partners[first, start + better, 1] = last
    strengths[n_rows * covariances**2 > _DEPENDENT] = 0

    chance = math.sqrt(2 * math.log(max(math.comb(n, size) * size / max(n, 1), 1)) / n_rows)
    ranked = np.argsort(-np.maximum(strengths, strengths.T), axis=1)[:, :_SETS_PER_CONTRAST]
    i, j = np.sort([np.indices(ranked.shape)[0].ravel(), ranked.ravel()], axis=0)
    sets: IntArray = np.c_[i, j, partners[i, j]][strengths[i, j] > chance, :size]
    return sets


def _cumulants(
    z: _Float32Array, covariances: _Float32Array, pivots: tuple[int, ...], rest: slice
) -> _Float32Array:
    """Return the cumulant of the one or two `pivots` with each pair in `rest`."""
    # Centring the pivots' product takes away C_ij C_kl.
    product = z[list(pivots)].prod(axis=0)
    cumulants: _Float32Array = (z[rest] * ((product - product.mean()) / len(product))) @ z[rest].T
    if len(pivots) == 2:
        crossed = np.outer(covariances[pivots[0], rest], covariances[pivots[1], rest])
        cumulants -= crossed + crossed.T
    return cumulants
