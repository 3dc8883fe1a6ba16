"""Anderson's extrapolation of a forest's messages, steered by its far fewer beliefs."""

from collections.abc import Sequence

import numpy as np

from pgm_ext._utils.types import FloatArray

_DEPTH = 10
_MOST_BYTES = 2**28  # of past messages; a large forest remembers fewer rounds
_RIDGE = 1e-9
_LONGEST_LEAP = 4.0  # as a factor on a message
_STEADY = 0.8  # the cosine between two rounds' moves above which they are one drift


class Leaps:
    """The last few rounds of sweeps over `messages`, which are positive and change in place.

    Where two parents are nearly tied for the same children, beliefs drift for hundreds of sweeps.
    The mixture of past rounds that would move least is near where they end.
    """

    def __init__(self, messages: Sequence[FloatArray], n_beliefs: int) -> None:
        self._messages = [rows.reshape(-1) for rows in messages]
        self._depth = min(_MOST_BYTES // sum(rows.nbytes for rows in messages), _DEPTH)
        self._past = [np.empty((self._depth, rows.size)) for rows in self._messages]
        self._ends, self._moves = np.zeros((2, self._depth, n_beliefs))
        self._n_rounds = 0

    def leap(self, before: FloatArray, after: FloatArray) -> bool:
        """Record a round by the beliefs at its two ends; say whether the messages have moved."""
        if self._depth < 2:
            return False
        row = self._n_rounds % self._depth
        self._n_rounds += 1
        # Fourth roots let an improbable state count for something, as it does in `tol`.
        self._ends[row] = np.sqrt(np.sqrt(after))
        self._moves[row] = self._ends[row] - np.sqrt(np.sqrt(before))
        for rows, past in zip(self._messages, self._past, strict=True):
            past[row] = rows
        weights = _least_mixture(self._moves[: self._n_rounds])
        if self._opposes_drift(weights, row):
            return False
        for rows, past in zip(self._messages, self._past, strict=True):
            ratios = weights @ past[: len(weights)]
            ratios /= rows
            rows *= ratios.clip(1 / _LONGEST_LEAP, _LONGEST_LEAP, out=ratios)
        return True

    def _opposes_drift(self, weights: FloatArray, row: int) -> bool:
        """Say whether a leap would go back to a saddle that the sweeps are steadily leaving."""
        move, earlier = self._moves[row], self._moves[row - 1]
        is_steady = move @ earlier > _STEADY * np.linalg.norm(move) * np.linalg.norm(earlier)
        shift = weights @ self._ends[: len(weights)] - self._ends[row]
        return bool(is_steady and shift @ move < 0)


def _least_mixture(moves: FloatArray) -> FloatArray:
    """Return the weights, of any sign and summing to 1, under which the rows have least norm."""
    gram = moves @ moves.T
    gram.flat[:: len(gram) + 1] += _RIDGE * gram.diagonal() + 1e-100
    weights = np.linalg.solve(gram, np.ones(len(gram)))
    return weights / weights.sum()
