"""A grid's arrays as the kernels want them: pixels innermost, even and odd columns apart.

An image of shape (H, W, ...) becomes (H + 2, 2, ..., lanes), with pixel (r, c) at
``[r + 1, c % 2, ..., c // 2]`` and zeros all round.
"""

import math
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pgm_ext._utils.numerics import safe_log
from pgm_ext._utils.types import FloatArray
from pgm_ext.errors import ImpossibleEvidenceError
from pgm_ext.inference.grid.edges import is_potts, profile_of
from pgm_ext.inference.sweeps import Ring
from pgm_ext.networks.evidence import FREE, Evidence
from pgm_ext.networks.grid import ENDS, Grid

# Up to this range in a log table, no product of a pixel's messages can underflow, and a unary
# weight that has underflowed is one that no neighbours could have made matter.
LINEAR_SPREAD = 60.0
_NEGLIGIBLE = -400.0  # dropped, since products below the normal range are slow
_MOST_EXPANDED_BYTES = 2**28
_FEW_STATES = 4  # as in messages.pxd, which unrolls their tables


class Storage(IntEnum):
    """How the tables are held, as in rows.pxd."""

    POTTS = 0
    SHARED = 1
    PER_EDGE = 2
    BANDED = 3


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike = float) -> NDArray[Any]:
    """Return zeros of eight bytes each that start on a cache line."""
    size = math.prod(shape)
    memory = np.zeros(size + 8, dtype)
    return memory[-memory.ctypes.data % 64 // 8 :][:size].reshape(shape)


def _n_lanes(width: int) -> int:
    return ((width + 1) // 2 + 8) // 8 * 8


def split(image: NDArray[Any], out: NDArray[Any] | None = None) -> NDArray[Any]:
    """Lay an image out for the kernels."""
    height, width, *inner = image.shape
    if out is None:
        out = aligned_zeros((height + 2, 2, *inner, _n_lanes(width)), image.dtype)
    for parity in range(2):
        part = np.moveaxis(image[:, parity::2], 1, -1)
        out[1 : height + 1, parity, ..., : part.shape[-1]] = part
    return out


def merge(planes: NDArray[Any], width: int) -> NDArray[Any]:
    """Undo `split`."""
    image = np.empty((len(planes) - 2, width, *planes.shape[2:-1]), planes.dtype)
    for parity in range(2):
        part = np.moveaxis(image[:, parity::2], 1, -1)
        part[...] = planes[1:-1, parity, ..., : part.shape[-1]]
    return image


def unary_planes(grid: Grid, evidence: Evidence) -> tuple[FloatArray, float]:
    """Return the unary log weights given the evidence, peaking at 0, and the sum of the peaks."""
    planes, (_, width, n_states) = split(grid.unary), grid.unary.shape
    for position, log_likelihood in evidence.log_likelihoods.items():
        row, column = divmod(position, width)
        planes[row + 1, column % 2, :, column // 2] += log_likelihood
    if (evidence.states != FREE).any():
        counted_from_one = split(evidence.states.reshape(-1, width, 1) - FREE)
        others = counted_from_one != np.arange(1, n_states + 1)[:, None]
        planes[others & (counted_from_one > 0)] = -np.inf
    peaks = planes.max(axis=2, keepdims=True)
    if peaks.min() == -np.inf:
        row, parity, _, lane = np.argwhere(peaks == -np.inf)[0].tolist()
        pixel = (row - 1, 2 * lane + parity)
        raise ImpossibleEvidenceError(f"Every state of pixel {pixel} has probability zero.")
    planes -= peaks
    return planes, float(peaks.sum())


def to_ring(unary: FloatArray, ring: Ring, beta: float) -> FloatArray:
    """Return unary log weights at inverse temperature `beta`, in the ring."""
    if beta == 1 and ring != Ring.SUM_PRODUCT:
        return unary
    values = np.multiply(unary, beta, out=aligned_zeros(unary.shape))
    if ring == Ring.SUM_PRODUCT:
        values[values < _NEGLIGIBLE] = -np.inf
        np.exp(values, out=values)
    return values


@dataclass(frozen=True, eq=False)
class Couplings:
    """The tables of a grid's edges, which must be finite.

    Attributes
    ----------
    shape
        (H, W, K).
    planes
        (H + 2, 2, 2, n, lanes): the n numbers of each pixel's edge to the right, and down.
    table
        The (K, K) table, where it is shared.
    log_scales
        The log of what the product of the horizontal tables was divided by, and of the vertical.
    """

    shape: tuple[int, ...]
    form: Storage
    planes: FloatArray
    table: FloatArray
    ring: Ring = Ring.LOG_SUM
    log_scales: tuple[float, ...] = (0.0, 0.0)

    @classmethod
    def of(cls, grid: Grid) -> Self:
        """Lay out the log tables."""
        height, width, n_states = grid.unary.shape
        pairwise, table = grid.pairwise, np.zeros((1, 1))
        if isinstance(pairwise, tuple):
            form = Storage.PER_EDGE
            parts = [part.reshape(*part.shape[:2], n_states**2) for part in pairwise]
        else:
            weights = grid.edge_weights or [np.ones(grid.unary[a].shape[:2]) for a, _ in ENDS]
            if not pairwise.ndim:
                form, entries = Storage.POTTS, np.array([pairwise, 0])
            elif is_potts(pairwise):
                form, entries = Storage.POTTS, pairwise[0, [0, -1]]
            else:
                form, table, entries = Storage.SHARED, pairwise, np.ones(1)
            parts = [part[..., None] * entries for part in weights]
        planes = aligned_zeros((height + 2, 2, 2, parts[0].shape[2], _n_lanes(width)))
        for axis, part in enumerate(parts):
            split(part, planes[:, :, axis])
        return cls(grid.unary.shape, form, planes, table)

    @cached_property
    def spread(self) -> float:
        """The widest range of any one log table."""
        return float(self._ranges().max())

    @cached_property
    def mean_spread(self) -> float:
        """The mean range of the log tables."""
        height, width, _ = self.shape
        return float(self._ranges().sum()) / (2 * height * width - height - width)

    def _ranges(self) -> FloatArray:
        """Return the range of each edge's log table, and zeros for the padding."""
        if self.form == Storage.SHARED:
            return np.ptp(self.table) * abs(self.planes)
        return np.ptp(self.planes, axis=3)

    @cached_property
    def for_sums(self) -> "Couplings":
        """The tables for sum-product: as plain numbers where that is safe, and else as logs."""
        return self._in_ring(Ring.LOG_SUM if self.spread > LINEAR_SPREAD else Ring.SUM_PRODUCT)

    def heated(self, beta: float) -> "Couplings":
        """Return the tables for sum-product at inverse temperature `beta`, in the same ring."""
        if beta == 1:
            return self.for_sums
        return replace(self, planes=beta * self.planes)._in_ring(self.for_sums.ring)

    def _in_ring(self, ring: Ring) -> "Couplings":
        if self.form == Storage.SHARED:
            return self._shared_in_ring(ring)
        if ring == Ring.LOG_SUM:
            return self
        peaks = self.planes.max(axis=3, keepdims=True)
        planes = np.subtract(self.planes, peaks, out=aligned_zeros(self.planes.shape))
        np.exp(planes, out=planes)
        scales = tuple(float(peaks[:, :, axis].sum()) for axis in range(2))
        return replace(self, planes=planes, ring=ring, log_scales=scales)

    def _shared_in_ring(self, ring: Ring) -> "Couplings":
        height, width, n_states = self.shape
        counts, weight = (height * (width - 1), (height - 1) * width), self.planes[1, 0, 0, 0, 0]
        uniform = weight and np.count_nonzero(self.planes == weight) == sum(counts)
        profile = profile_of(self.table)
        if profile is not None and n_states > _FEW_STATES:
            rises = profile - profile[-1]
            attracts = all(w * r >= 0 for w in _signs(self.planes) for r in _signs(rises))
            if attracts and (2 * len(profile) <= n_states + 1 or not uniform):
                return self._banded(profile)._in_ring(ring)
        if ring == Ring.LOG_SUM:
            return self
        if uniform:
            logs = weight * self.table
            table, scales = np.exp(logs - logs.max()), tuple(n * float(logs.max()) for n in counts)
            return replace(self, table=table, ring=ring, log_scales=scales)
        if self.planes.nbytes * self.table.size > _MOST_EXPANDED_BYTES:
            return self
        planes = self.planes * self.table.reshape(-1, 1)
        return replace(self, form=Storage.PER_EDGE, planes=planes)._in_ring(ring)

    def _banded(self, profile: FloatArray) -> "Couplings":
        """Return the log of each edge's least entry, and of the others' excess over it."""
        profile = np.roll(profile, 1)[:, None]
        planes = aligned_zeros((*self.planes.shape[:3], len(profile), self.planes.shape[4]))
        np.multiply(self.planes, profile, out=planes)
        planes[..., 1:, :] += safe_log(-np.expm1(self.planes * (profile[0] - profile[1:])))
        return replace(self, form=Storage.BANDED, planes=planes)


def _signs(values: FloatArray) -> tuple[float, float]:
    """Return the signs of the least and the greatest."""
    return float(np.sign(values.min())), float(np.sign(values.max()))
