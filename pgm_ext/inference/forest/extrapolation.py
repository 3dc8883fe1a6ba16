"""Extrapolation of a forest's messages, steered by its far fewer beliefs."""

from collections.abc import Sequence

import numpy as np

from pgm_ext._utils.types import FloatArray
from pgm_ext.inference.acceleration import Extrapolation

# Tuned on labelled images under the default tree.
_DEPTH = 9
_MOST_NUMBERS = 2**25  # of past messages; a large forest remembers fewer rounds
_LARGEST_FACTOR = 4.0  # by which a message may change
_STEADY = 0.8  # the cosine between two rounds' moves above which they are one drift


class MessageExtrapolation:
    """The last few rounds of sweeps over `messages`, which are positive and change in place.

    Where two parents are nearly tied for the same children, beliefs drift for hundreds of sweeps.
    The mixture of past rounds that would move least is near where they end.
    """

    def __init__(self, messages: Sequence[FloatArray], n_beliefs: int) -> None:
        self._messages = [rows.reshape(-1) for rows in messages]
        self._bounds = np.cumsum([n_beliefs, *(rows.size for rows in messages)])
        size = int(self._bounds[-1])
        depth = min(_MOST_NUMBERS // size - 1, _DEPTH)
        self._history = Extrapolation(size, n_beliefs, depth) if depth > 0 else None
        self._move = np.zeros(n_beliefs)

    def extrapolate(self, before: FloatArray, after: FloatArray) -> bool:
        """Record a round by the beliefs at its two ends; say whether the messages have moved."""
        if self._history is None:
            return False
        # Fourth roots let an improbable state count for something, as it does in `tol`.
        end = np.sqrt(np.sqrt(after))
        earlier, self._move = self._move, end - np.sqrt(np.sqrt(before))
        move = self._move
        self._history.record(np.concatenate([end, *self._messages]), move)
        shift, *steps = np.split(self._history.step(), self._bounds[:-1])
        is_steady = move @ earlier > _STEADY * np.linalg.norm(move) * np.linalg.norm(earlier)
        if is_steady and shift @ move < 0:
            return False  # it would go back to a saddle that the sweeps are leaving
        for rows, ratios in zip(self._messages, steps, strict=True):
            ratios /= rows
            ratios += 1
            rows *= ratios.clip(1 / _LARGEST_FACTOR, _LARGEST_FACTOR, out=ratios)
        return True
