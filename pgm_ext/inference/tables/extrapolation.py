"""Anderson's extrapolation, which hastens a slow iteration towards its fixed point."""

import numpy as np

from pgm_ext._utils.types import FloatArray

_DEPTH = 24
_MOST_NUMBERS = 2**24  # in each history; a large problem remembers fewer steps
_RIDGE = 2e-13
_LONGEST_LEAP = 2.0


class Extrapolation:
    """The last few steps of an iteration over `size` numbers. A leap takes O(size x depth²)."""

    def __init__(self, size: int) -> None:
        depth = min(max(_MOST_NUMBERS // max(size, 1), 2), _DEPTH)
        self._point_changes, self._residual_changes = np.empty((2, depth, size))
        self._last: tuple[FloatArray, FloatArray] | None = None
        self._n_changes = 0

    def record(self, point: FloatArray, residual: FloatArray) -> None:
        """Note where a step ended, and how far it moved."""
        if self._last is not None:
            row = self._n_changes % len(self._point_changes)
            np.subtract(point, self._last[0], out=self._point_changes[row])
            np.subtract(residual, self._last[1], out=self._residual_changes[row])
            self._n_changes += 1
        self._last = point.copy(), residual

    def leap(self, importance: FloatArray) -> FloatArray | float:
        """Return the move from the last point to the mixture of points with the least residual.

        Each entry's squared residual counts by its `importance`.
        """
        if self._last is None or not self._n_changes:
            return 0.0
        changes = self._residual_changes[: self._n_changes]
        weighted = changes * importance
        gram = weighted @ changes.T
        # Each step's ridge is relative to itself, or early long steps would drown the late ones.
        np.fill_diagonal(gram, gram.diagonal() * (1 + _RIDGE) + 1e-100)
        move = -np.linalg.solve(gram, weighted @ self._last[1]) @ self._point_changes[: len(gram)]
        return move / max(abs(move).max(initial=0) / _LONGEST_LEAP, 1)
