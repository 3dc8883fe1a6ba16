"""A fixed number of sweeps of structured mean field, recorded so that they can be reversed.

The passes are those of `StructuredMeanField` with ``tol=0``, on the same kernels. All lists have
an entry per layer, top first.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pgm_ext._kernels import crf_edges, forest_sweeps
from pgm_ext._utils.types import FloatArray
from pgm_ext.inference.forest.fixed import lift
from pgm_ext.networks.forest_layers import ForestLayer, ForestStatistics


class _Ascent(NamedTuple):
    """A pass upwards under `choices`; or the slopes of the loss by the same arrays."""

    choices: list[FloatArray]  # (C + 1, n)
    support: list[FloatArray]  # (K, n): in logs, for each state of a node
    lifted: list[FloatArray]  # (K + 1, n): in logs, for each state of its parent


class _Descent(NamedTuple):
    """A pass downwards. One that renews the choices stops short of the leaves' beliefs."""

    choices: list[FloatArray]  # (C + 1, n)
    parents: list[FloatArray]  # (K + 1, n): the distribution of the parent's state
    beliefs: list[FloatArray]  # (K, n)


class Unrolled:
    """The passes of `n_sweeps` sweeps over layers that hold no zero probability.

    Attributes
    ----------
    marginals
        (K, n): those of the leaves.
    """

    def __init__(self, layers: Sequence[ForestLayer], n_sweeps: int) -> None:
        self.layers = layers
        self._leaves = lift(layers[-1], layers[-1].log_evidence)
        self._passes: list[tuple[_Ascent, _Descent]] = []
        choices = [forest_sweeps.softmax(layer.log_prior) for layer in layers]
        for sweep in range(n_sweeps + 1):
            ascent = self._ascend(choices)
            descent = self._descend(ascent, choosing=sweep < n_sweeps)
            self._passes.append((ascent, descent))
            choices = descent.choices
        self.marginals = descent.beliefs[-1]

    def reverse(self, slopes: FloatArray) -> ForestStatistics:
        """Turn a loss's slopes by `marginals` into those by the log tables, priors and evidence."""
        return _Reversal(self.layers).run(self._passes, slopes)

    def _ascend(self, choices: list[FloatArray]) -> _Ascent:
        layers = self.layers
        support = [*(x.log_evidence.copy() for x in layers[:-1]), layers[-1].log_evidence]
        lifted = [self._leaves]
        for depth in range(len(layers) - 1, 0, -1):
            above = support[depth - 1]
            forest_sweeps.send(layers[depth].candidates, choices[depth], lifted[-1], above)
            lifted.append(lift(layers[depth - 1], above))
        return _Ascent(choices, support, lifted[::-1])

    def _descend(self, ascent: _Ascent, *, choosing: bool) -> _Descent:
        descent = _Descent([], [], [])
        above = ascent.support[0]  # the top layer reads only its number of rows
        for layer, choices, support, lifted in zip(self.layers, *ascent, strict=True):
            shares = choices.copy() if choosing else choices
            log_prior = layer.log_prior if choosing else None
            parents = None if choosing and layer is self.layers[-1] else np.empty(lifted.shape)
            forest_sweeps.choose(layer.candidates, log_prior, lifted, above, shares, parents)
            descent.choices.append(shares)
            if parents is not None:
                above = np.empty(support.shape)
                forest_sweeps.lower(layer.log_table, support, lifted, parents, above)
                descent.parents.append(parents)
                descent.beliefs.append(above)
        return descent


class _Reversal:
    """The chain rule through the passes, last first.

    With u = exp(support) and g = table @ u, a layer has ``lifted = log g`` and
    ``beliefs = u * (table.T @ (parents / g))``. Everything between layers is one sum over edges.
    """

    def __init__(self, layers: Sequence[ForestLayer]) -> None:
        self.layers = layers
        self.tables = np.exp([layer.log_table for layer in layers])
        self.by_tables = np.zeros(self.tables.shape)
        self.by_priors = [np.zeros(layer.log_prior.shape) for layer in layers]
        self.by_evidence = [np.zeros(layer.log_evidence.shape) for layer in layers]
        self.factors = {len(layers) - 1: self._factors(-1, layers[-1].log_evidence)}

    def run(
        self, passes: Sequence[tuple[_Ascent, _Descent]], by_marginals: FloatArray
    ) -> ForestStatistics:
        last = len(self.layers) - 1
        by_leaves = np.zeros(passes[0][0].lifted[-1].shape)  # all passes share the leaves' lift
        by_chosen: list[FloatArray] | None = None
        for ascent, descent in reversed(passes):
            self.factors |= {d: self._factors(d, ascent.support[d]) for d in range(last)}
            slopes = _Ascent(
                _zeros(ascent.choices),
                [*_zeros(ascent.support[:-1]), self.by_evidence[-1]],
                [*_zeros(ascent.lifted[:-1]), by_leaves],
            )
            self._undo_descent(ascent, descent, slopes, by_chosen, by_marginals)
            self._undo_ascent(ascent, slopes)
            by_chosen = slopes.choices
        self._undo_lift(last, slopes)
        for by_prior, shares, by_shares in zip(
            self.by_priors, ascent.choices, slopes.choices, strict=True
        ):
            by_prior += _undo_softmax(shares, by_shares)
        by_logs = self.by_tables * self.tables
        return ForestStatistics(by_logs, tuple(self.by_priors), tuple(self.by_evidence))

    def _factors(self, depth: int, support: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return u and 1 / g, in a scale that cancels."""
        scaled = forest_sweeps.softmax(support)
        lifted = self.tables[depth] @ scaled
        return scaled, np.reciprocal(lifted, out=lifted)

    def _undo_descent(
        self,
        ascent: _Ascent,
        descent: _Descent,
        slopes: _Ascent,
        by_chosen: list[FloatArray] | None,
        by_beliefs: FloatArray,
    ) -> None:
        """Reverse a descent; `by_chosen` is None for the last, which kept the ascent's choices."""
        for depth in range(len(self.layers) - 1, 0, -1):
            candidates, above = self.layers[depth].candidates, descent.beliefs[depth - 1]
            shares, by_shares = descent.choices[depth], (by_chosen or slopes.choices)[depth]
            by_above = np.zeros(above.shape)
            if depth < len(descent.beliefs):
                by_parents = self._undo_lower(depth, descent, slopes, by_beliefs)
                crf_edges.contract(candidates, shares, above, by_parents, by_shares, by_above)
                by_shares[-1] += by_parents[-1]
            if by_chosen is not None:
                by_logits, by_lifted = _undo_softmax(shares, by_shares), slopes.lifted[depth]
                lifted = ascent.lifted[depth]
                crf_edges.contract(candidates, by_logits, above, lifted, None, by_above, by_lifted)
                by_lifted[-1] += by_logits[-1]
                self.by_priors[depth] += by_logits
            by_beliefs = by_above
        self._undo_lower(0, descent, slopes, by_beliefs)

    def _undo_lower(
        self, depth: int, descent: _Descent, slopes: _Ascent, by_beliefs: FloatArray
    ) -> FloatArray:
        """Reverse a layer's beliefs, and return the slopes by its `parents`."""
        (scaled, inverse), parents = self.factors[depth], descent.parents[depth]
        weighted = by_beliefs * scaled
        by_parents: FloatArray = self.tables[depth] @ weighted
        by_parents *= inverse
        self.by_tables[depth] += (parents * inverse) @ weighted.T
        slopes.lifted[depth] -= parents * by_parents
        slopes.support[depth] += np.multiply(by_beliefs, descent.beliefs[depth], out=weighted)
        return by_parents

    def _undo_ascent(self, ascent: _Ascent, slopes: _Ascent) -> None:
        for depth, layer in enumerate(self.layers[1:], start=1):
            self._undo_lift(depth - 1, slopes)
            by_above = slopes.support[depth - 1]
            self.by_evidence[depth - 1] += by_above
            crf_edges.contract(
                layer.candidates,
                ascent.choices[depth],
                by_above,
                ascent.lifted[depth],
                to_weights=slopes.choices[depth],
                to_below=slopes.lifted[depth],
            )

    def _undo_lift(self, depth: int, slopes: _Ascent) -> None:
        scaled, inverse = self.factors[depth]
        by_sums = np.multiply(slopes.lifted[depth], inverse, out=slopes.lifted[depth])
        self.by_tables[depth] += by_sums @ scaled.T
        by_scaled = self.tables[depth].T @ by_sums
        slopes.support[depth] += np.multiply(by_scaled, scaled, out=by_scaled)


def _zeros(arrays: Sequence[FloatArray]) -> list[FloatArray]:
    return [np.zeros(array.shape) for array in arrays]


def _undo_softmax(shares: FloatArray, slopes: FloatArray) -> FloatArray:
    weighted = shares * slopes
    weighted -= shares * weighted.sum(axis=0)
    return weighted
