"""A grid's edges as decoding wants them, and the shapes of table that make messages cheap."""

from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np

from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.networks.grid import ENDS, Grid

_ROUNDING = 1e-13  # of an entry that is a multiple of the slope
_WIDEST_BAND = 32  # a vectorised band beats a scalar envelope of parabolas up to this reach
_NO_ATTRACTION = 1e-15  # rounding, in a table that runs from -1 to 0


class Shape(IntEnum):
    """The kinds of table, as in edges.pxd."""

    POTTS = 0
    LINEAR = 1
    QUADRATIC = 2
    BANDED = 3
    PER_EDGE = 4


def is_potts(table: FloatArray) -> bool:
    """Say whether an entry depends only on whether the two states are equal."""
    return bool((table == np.where(_distances(table), table[0, -1], table[0, 0])).all())


def profile_of(table: FloatArray) -> FloatArray | None:
    """Return the entries at |x - y| = 0, 1, ... until they stay level, if nothing else matters."""
    if (table != table[0, _distances(table)]).any():
        return None
    return table[0, : np.flatnonzero(table[0] != table[0, -1]).max(initial=-1) + 2]


def _reach_of(table: FloatArray) -> int:
    """Return the distance from the diagonal beyond which every entry is the table's least."""
    return int(_distances(table).max(where=table > table.min(), initial=0))


def _is_power(table: FloatArray, power: int) -> bool:
    """Say whether a table is max(slope · |x - y| ** power, floor), with a negative slope."""
    curve = np.maximum(table[0, 1] * _distances(table) ** power, table.min())
    return np.allclose(table, curve, rtol=_ROUNDING, atol=0)


def _distances(table: FloatArray) -> IntArray:
    states = np.arange(len(table))
    return abs(states[:, None] - states)


class EdgeTables(NamedTuple):
    """Finite log tables, each a weight times entries from -1 to 0, up to a constant.

    Attributes
    ----------
    reach
        Further from its diagonal a table is at its least; K - 1 where all entries count.
    weights
        (2, H, W): of the edge to the right of each pixel and below it, or 0 where there is none.
    tables
        (K, K), or (2, H, W, K, K).
    constant
        The sum of the edges' highest log weights.
    """

    shape: Shape
    reach: int
    weights: FloatArray
    tables: FloatArray
    constant: float

    @property
    def attract(self) -> bool:
        """Whether there are two states, and θ(0, 0) + θ(1, 1) ≥ θ(0, 1) + θ(1, 0) on every edge."""
        t = self.tables
        if t.shape[-1] != 2:
            return False
        attraction = (t[..., 0, 0] + t[..., 1, 1]) - (t[..., 0, 1] + t[..., 1, 0])
        return bool((np.sign(self.weights) * attraction >= -_NO_ATTRACTION).all())

    @property
    def typical_step(self) -> float:
        """What the median edge charges for a difference of one state."""
        level, apart = (self.tables.diagonal(offset, -2, -1) for offset in (0, 1))
        steps = abs(self.weights) * abs(level[..., :-1] - apart).max(axis=-1, initial=0)
        return float(np.median(steps[steps > 0])) if steps.any() else 0.0

    @classmethod
    def of(cls, grid: Grid) -> Self:
        """Find the shape of the grid's tables."""
        height, width, n_states = grid.unary.shape
        weights = np.zeros((2, height, width))
        for axis, (first, _) in enumerate(ENDS):
            weights[axis][first] = 1 if grid.edge_weights is None else grid.edge_weights[axis]
        if isinstance(grid.pairwise, tuple):
            tables = np.zeros((*weights.shape, n_states, n_states))
            for axis, (first, _) in enumerate(ENDS):
                tables[axis][first] = grid.pairwise[axis]
        else:
            tables = grid.shared_table().copy()
            if is_potts(tables):
                equal, different = tables[0, 0], tables[0, -1]
                constant = float(np.maximum(weights * equal, weights * different).sum())
                weights *= equal - different
                return cls(Shape.POTTS, 0, weights, np.eye(n_states) - 1, constant)
            if weights.max() <= 0:  # a table of costs
                tables, weights = -tables, -weights
        peaks, floors = tables.max(axis=(-2, -1)), tables.min(axis=(-2, -1))
        constant, spreads = np.maximum(weights * peaks, weights * floors).sum(), peaks - floors
        tables -= peaks[..., None, None]
        tables /= np.where(spreads > 0, spreads, 1)[..., None, None]
        shape, reach = Shape.PER_EDGE if tables.ndim > 2 else Shape.BANDED, n_states - 1
        if shape == Shape.BANDED and weights.min() >= 0:
            reach = _reach_of(tables)
            if _is_power(tables, 1):
                shape = Shape.LINEAR
            elif reach > _WIDEST_BAND and _is_power(tables, 2):
                shape = Shape.QUADRATIC
        return cls(shape, reach, weights * spreads, tables, float(constant))
