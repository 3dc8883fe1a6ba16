"""Anderson's extrapolation, which hastens a slow iteration towards its fixed point."""

import numpy as np

from pgm_ext._utils.types import FloatArray

_DEPTH = 24
_MOST_NUMBERS = 2**24  # in each history; a large problem remembers fewer steps
_RIDGE = 2e-13
_LONGEST_LEAP = 2.0


class Extrapolation:
    """The last few steps of an iteration over `size` numbers. A leap takes O(size x depth)."""

    def __init__(self, size: int) -> None:
        depth = min(max(_MOST_NUMBERS // max(size, 1), 2), _DEPTH)
        self._point_changes, self._residual_changes = np.empty((2, depth, size))
        self._gram = np.empty((depth, depth))
        self._last: tuple[FloatArray, FloatArray] | None = None
        self.n_changes = 0

    def record(self, point: FloatArray, residual: FloatArray) -> None:
        """Note where a step ended, and a residual that is zero at the fixed point."""
        if self._last is not None:
            row = self.n_changes % len(self._point_changes)
            np.subtract(point, self._last[0], out=self._point_changes[row])
            np.subtract(residual, self._last[1], out=self._residual_changes[row])
            self.n_changes += 1
            known = slice(self.n_changes)
            overlaps = self._residual_changes[known] @ self._residual_changes[row]
            # Each step's ridge is relative to itself, or early long steps would drown late ones.
            overlaps[row] = overlaps[row] * (1 + _RIDGE) + 1e-100
            self._gram[row, known] = self._gram[known, row] = overlaps
        self._last = point.copy(), residual

    def leap(self) -> FloatArray | float:
        """Return the move from the last point to the mixture of points with the least residual."""
        if self._last is None or not self.n_changes:
            return 0.0
        known = slice(self.n_changes)
        overlaps = self._residual_changes[known] @ self._last[1]
        move = -np.linalg.solve(self._gram[known, known], overlaps) @ self._point_changes[known]
        return move / max(abs(move).max(initial=0) / _LONGEST_LEAP, 1)
