"""A fixed number of sweeps of structured mean field, recorded so that they can be reversed.

The passes are those of `StructuredMeanField` with ``tol=0``, for layers that are halving grids.
Within a layer, with u the support for a node's states and g = table @ u, it sends up log g and
believes ``u * (table.T @ (parents / g))``. All lists have an entry per layer, top first.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pgm_ext._kernels import forest_crf, forest_sweeps
from pgm_ext._utils.types import FloatArray
from pgm_ext.models.deformable_crf.pyramid import contract
from pgm_ext.networks.forest_layers import ForestLayer, ForestStatistics


class _Lift(NamedTuple):
    """A layer's support, in a scale that cancels."""

    support: FloatArray  # (K, n): u
    logs: FloatArray  # (K + 1, n): log g


class _Upward(NamedTuple):
    """A pass upwards."""

    choices: list[FloatArray]  # (C + 1, n)
    lifts: list[_Lift]


class _Slopes(NamedTuple):
    """The slopes of a loss by the arrays of a pass upwards."""

    choices: list[FloatArray]
    support: list[FloatArray]  # by log u
    lifted: list[FloatArray]  # by log g


class _Downward(NamedTuple):
    """A pass downwards. One that renews the choices stops short of the leaves' beliefs."""

    choices: list[FloatArray]  # (C + 1, n)
    ratios: list[FloatArray]  # (K + 1, n): the distribution of the parent's state, over g
    beliefs: list[FloatArray]  # (K, n)


class Unrolled:
    """The passes of `n_sweeps` sweeps over layers that hold no zero probability.

    Unless they are to be `reversible`, they keep no record and overwrite the leaves' evidence,
    since fresh memory costs as much as the arithmetic.

    Attributes
    ----------
    marginals
        (K, n): those of the leaves.
    """

    def __init__(
        self, layers: Sequence[ForestLayer], n_sweeps: int, *, reversible: bool = True
    ) -> None:
        self.layers, self._reversible = layers, reversible
        self._tables = np.exp([layer.log_table for layer in layers])
        self._leaves = _lift(self._tables[-1], self._writable(layers[-1].log_evidence))
        self._passes: list[tuple[_Upward, _Downward]] = []
        choices = [forest_sweeps.softmax(layer.log_prior) for layer in layers]
        for sweep in range(n_sweeps + 1):
            upward = self._ascend(choices)
            downward = self._descend(upward, choosing=sweep < n_sweeps)
            if reversible:
                self._passes.append((upward, downward))
            choices, self.marginals = downward.choices, downward.beliefs[-1]
            del upward, downward

    def _writable(self, array: FloatArray) -> FloatArray:
        return array.copy() if self._reversible else array

    def reverse(self, slopes: FloatArray) -> ForestStatistics:
        """Turn a loss's slopes by `marginals` into those by the log tables, priors and evidence."""
        return _Reversal(self.layers, self._tables).run(self._passes, slopes)

    def _ascend(self, choices: list[FloatArray]) -> _Upward:
        lifts = [self._leaves]
        for depth in range(len(self.layers) - 1, 0, -1):
            above = self.layers[depth - 1].log_evidence.copy()
            _contract(self.layers[depth], choices[depth], None, lifts[-1].logs, to_above=above)
            lifts.append(_lift(self._tables[depth - 1], above))
        return _Upward(choices, lifts[::-1])

    def _descend(self, upward: _Upward, *, choosing: bool) -> _Downward:
        downward = _Downward([], [], [])
        for layer, table, weights, lift in zip(self.layers, self._tables, *upward, strict=True):
            above = downward.beliefs[-1] if downward.beliefs else None
            chosen = _choose(layer, lift, above) if choosing and above is not None else weights
            downward.choices.append(chosen)
            if not (choosing and lift is self._leaves):
                beliefs, ratios = map(self._writable, lift)
                ratios[:-1], ratios[-1] = 0, chosen[-1]
                if above is not None:
                    _contract(layer, chosen, above, None, to_below=ratios)
                forest_crf.lower(table, beliefs, ratios)
                downward.beliefs.append(beliefs)
                downward.ratios.append(ratios)
        return downward


def _contract(layer: ForestLayer, *arrays: FloatArray | None, **to: FloatArray) -> None:
    contract(layer.shape, layer.candidates, *arrays, **to)


def _choose(layer: ForestLayer, lift: _Lift, above: FloatArray) -> FloatArray:
    logits = layer.log_prior.copy()
    logits[-1] += lift.logs[-1]
    _contract(layer, None, above, lift.logs, to_weights=logits)
    return forest_sweeps.softmax(logits)


def _lift(table: FloatArray, support: FloatArray) -> _Lift:
    """Take over `support`, which comes as logs."""
    return _Lift(support, forest_crf.lift(table, support))


class _Reversal:
    """The chain rule through the passes, last first. Between layers it is one sum over edges."""

    def __init__(self, layers: Sequence[ForestLayer], tables: FloatArray) -> None:
        self.layers, self.tables = layers, tables
        self.by_tables = np.zeros(tables.shape)
        self.by_priors = _zeros([layer.log_prior for layer in layers])
        self.by_evidence = _zeros([layer.log_evidence for layer in layers])

    def run(
        self, passes: Sequence[tuple[_Upward, _Downward]], by_marginals: FloatArray
    ) -> ForestStatistics:
        by_leaves = np.zeros(passes[0][0].lifts[-1].logs.shape)  # all passes share this lift
        by_chosen: list[FloatArray] | None = None
        for upward, downward in reversed(passes):
            slopes = _Slopes(
                _zeros(upward.choices),
                [*_zeros(self.by_evidence[:-1]), self.by_evidence[-1]],
                [*_zeros([lift.logs for lift in upward.lifts[:-1]]), by_leaves],
            )
            self._undo_downward(upward, downward, slopes, by_chosen, by_marginals)
            self._undo_upward(upward, slopes)
            by_chosen = slopes.choices
        self._undo_lift(-1, upward, slopes)
        for depth, by_prior in enumerate(self.by_priors):
            by_prior += _undo_softmax(upward.choices[depth], slopes.choices[depth])
        by_logs = self.by_tables * self.tables
        return ForestStatistics(by_logs, tuple(self.by_priors), tuple(self.by_evidence))

    def _undo_downward(
        self,
        upward: _Upward,
        downward: _Downward,
        slopes: _Slopes,
        by_chosen: list[FloatArray] | None,
        by_beliefs: FloatArray,
    ) -> None:
        """Reverse a pass downwards; `by_chosen` is None for the last, which chose nothing."""
        for depth in range(len(self.layers) - 1, 0, -1):
            layer, above = self.layers[depth], downward.beliefs[depth - 1]
            weights, by_weights = downward.choices[depth], (by_chosen or slopes.choices)[depth]
            by_above = np.zeros(above.shape)
            if depth < len(downward.beliefs):
                by_parents = self._undo_lower(depth, upward, downward, slopes, by_beliefs)
                _contract(layer, weights, above, by_parents, by_weights, by_above)
                by_weights[-1] += by_parents[-1]
            if by_chosen is not None:
                by_logits, by_lifted = _undo_softmax(weights, by_weights), slopes.lifted[depth]
                lifted = upward.lifts[depth].logs
                _contract(layer, by_logits, above, lifted, None, by_above, by_lifted)
                by_lifted[-1] += by_logits[-1]
                self.by_priors[depth] += by_logits
            by_beliefs = by_above
        self._undo_lower(0, upward, downward, slopes, by_beliefs)

    def _undo_lower(
        self,
        depth: int,
        upward: _Upward,
        downward: _Downward,
        slopes: _Slopes,
        by_beliefs: FloatArray,
    ) -> FloatArray:
        """Reverse a layer's beliefs, and return the slopes by its `parents`."""
        lift, ratios = upward.lifts[depth], downward.ratios[depth]
        weighted = by_beliefs * lift.support
        by_parents: FloatArray = self.tables[depth] @ weighted
        slopes.lifted[depth] -= ratios * by_parents
        by_parents /= self.tables[depth] @ lift.support
        self.by_tables[depth] += ratios @ weighted.T
        slopes.support[depth] += np.multiply(by_beliefs, downward.beliefs[depth], out=weighted)
        return by_parents

    def _undo_upward(self, upward: _Upward, slopes: _Slopes) -> None:
        for depth, layer in enumerate(self.layers[1:], start=1):
            self._undo_lift(depth - 1, upward, slopes)
            by_above = slopes.support[depth - 1]
            self.by_evidence[depth - 1] += by_above
            _contract(
                layer,
                upward.choices[depth],
                by_above,
                upward.lifts[depth].logs,
                to_weights=slopes.choices[depth],
                to_below=slopes.lifted[depth],
            )

    def _undo_lift(self, depth: int, upward: _Upward, slopes: _Slopes) -> None:
        support = upward.lifts[depth].support
        sums = self.tables[depth] @ support
        by_sums = np.divide(slopes.lifted[depth], sums, out=slopes.lifted[depth])
        self.by_tables[depth] += by_sums @ support.T
        by_support = self.tables[depth].T @ by_sums
        slopes.support[depth] += np.multiply(by_support, support, out=by_support)


def _zeros(arrays: Sequence[FloatArray]) -> list[FloatArray]:
    return [np.zeros(array.shape) for array in arrays]


def _undo_softmax(weights: FloatArray, slopes: FloatArray) -> FloatArray:
    """Return the slopes by the logits: w ⊙ (s − w · s)."""
    weighted = weights * slopes
    weighted -= weights * weighted.sum(axis=0)
    return weighted
