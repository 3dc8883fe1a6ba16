"""What steers a fixed-point iteration: damping if it oscillates, extrapolation if it is slow."""

import numpy as np
from scipy.linalg.lapack import dgesv

from pgm_ext._utils.types import FloatArray

# Tuned on frustrated grids, for the most runs that converge and then for the fewest sweeps.
_WINDOW = 20  # sweeps
_STALLED = 0.8  # a window's largest residual, as a fraction of that of the window before
_STEP_CUT, _MOST_DAMPING = 0.5, 0.75

# Tuned on tree-reweighted messages at strong couplings.
_DEPTH = 24
_MOST_NUMBERS = 2**24  # in each history; a large problem remembers fewer steps
_RIDGE = 2e-13
_LONGEST_STEP = 2.0  # nats


class Damping:
    """The fraction `value` of an old message that an update keeps.

    A `given` number holds throughout. None starts at `first`, and rises towards `most` whenever the
    run stalls: damping only slows a run that converges without it.
    """

    def __init__(
        self, given: float | None, first: float = 0.0, most: float = _MOST_DAMPING
    ) -> None:
        self.adapts, self.most = given is None, most
        self.value = first if given is None else given
        self._residuals: list[float] = []

    def observe(self, residual: float) -> None:
        """Note a sweep's residual, and raise the damping if a window of them has hardly fallen."""
        if not self.adapts:
            return
        self._residuals.append(residual)
        if len(self._residuals) == 2 * _WINDOW:
            earlier, self._residuals = self._residuals[:_WINDOW], self._residuals[_WINDOW:]
            if max(self._residuals) > _STALLED * max(earlier):
                self.increase()

    def increase(self, step_cut: float = _STEP_CUT) -> None:
        """Shorten the updates by a factor."""
        self.value = min(1 - step_cut * (1 - self.value), self.most)
        self.forget()

    def forget(self) -> None:
        """Start a new window, as the iteration has changed."""
        self._residuals = []


class Extrapolation:
    """Anderson acceleration over the last `depth` steps of an iteration, in O(size × depth) each.

    With ΔX and ΔR the changes in the points and in the residuals, and r the last residual, the
    step from the last point is -ΔX γ, where γ minimises ‖r - ΔR γ‖.

    References
    ----------
    Anderson (1965), "Iterative procedures for nonlinear integral equations".
    """

    def __init__(
        self, size: int, residual_size: int | None = None, depth: int | None = None
    ) -> None:
        depth = depth or min(max(_MOST_NUMBERS // max(size, 1), 2), _DEPTH)
        self._point_changes = np.empty((depth, size))
        self._residual_changes = np.empty((depth, residual_size or size))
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

    def step(self) -> FloatArray:
        """Return the move from the last point to the mixture of points with the least residual."""
        assert self._last is not None
        known = slice(self.n_changes)
        overlaps = self._residual_changes[known] @ self._last[1]
        if not len(overlaps):
            return np.zeros_like(self._last[0])
        mixture = dgesv(self._gram[known, known], overlaps)[2]  # numpy's checks cost more than this
        return -mixture @ self._point_changes[known]

    def log_step(self) -> FloatArray:
        """Return `step` for points that are log messages, shortened to stay near the last."""
        move = self.step()
        return move / max(abs(move).max(initial=0) / _LONGEST_STEP, 1)
