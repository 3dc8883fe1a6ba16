"""Belief propagation on a layered forest, with each node's choice of parent summed out."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pgm_ext._kernels import forest_sweeps
from pgm_ext._utils.numerics import safe_log
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.inference.acceleration import Damping
from pgm_ext.inference.forest.extrapolation import MessageExtrapolation
from pgm_ext.inference.forest.fixed import Support, draw_down, lift
from pgm_ext.inference.sweeps import Ring
from pgm_ext.networks.forest_layers import ForestLayer, ForestState, ForestStatistics

_WIDEST_LOG_RANGE = 600.0  # of a product of messages that is safe outside logs
_FIRST_DAMPING, _MOST_DAMPING = 0.5, 0.9
_SWEEPS_PER_CHECK = 5  # for swings, which also gives a new damping time to act
_STEP_CUT = 0.7  # the share of an update that survives each rise in the damping
_PLAIN_SWEEPS = 15  # before any extrapolation, while a fixed point is still far off


class Saved(NamedTuple):
    """The messages of a run, from which another can resume."""

    ring: Ring
    messages: Sequence[FloatArray]
    damping: float


def is_loop_free(layers: Sequence[ForestLayer]) -> bool:
    """Say whether no node has two unobserved candidates, which makes belief propagation exact."""
    for above, layer in pairwise(layers):
        hidden = (above.log_evidence > -np.inf).sum(axis=0) > 1
        if (layer.is_edge & hidden[layer.candidates]).sum(axis=0).max() > 1:
            return False
    return True


def fastest_sum(layers: Sequence[ForestLayer]) -> Ring:
    """Choose plain probabilities, unless a node's product of messages could underflow."""
    own_range = -layers[0].log_table[-1].min()
    for layer in layers[1:]:
        # A message's entries differ no more than a table's, and the chance of being a root evens
        # them out too.
        least_null = (layer.log_prior[-1] - layer.log_prior.max(axis=0)).min()
        as_root = least_null - math.log(len(layer.log_prior)) + layer.log_table[-1].min()
        spread = max(layer.log_table.max(), 0) - max(layer.log_table.min(), as_root)
        most_children = np.bincount(layer.candidates[layer.is_edge], minlength=1).max()
        if own_range + spread * max(most_children, 1) > _WIDEST_LOG_RANGE:
            return Ring.LOG_SUM
        own_range = spread
    return Ring.SUM_PRODUCT if own_range <= _WIDEST_LOG_RANGE else Ring.LOG_SUM


class Propagation:
    """The messages from each node to its candidates, (C, J, n) a layer, and the beliefs.

    Parents that share children answer them at the same time, and so can overshoot together. With
    `damping=None` it starts at a half, or 0 without loops, and rises while the beliefs swing;
    and outside logs, extrapolation hastens slow drifts. The change that a sweep reports is always
    that of one plain, undamped update.
    """

    def __init__(
        self,
        layers: Sequence[ForestLayer],
        ring: Ring,
        damping: float | None,
        saved: Saved | None = None,
    ) -> None:
        self.layers, self._ring = layers, ring
        if damping is None and is_loop_free(layers):
            damping = 0.0
        # If no node has two candidates, later sweeps would only rescale the first one's messages.
        self._is_one_pass = not damping and all(x.is_edge.sum(axis=0).max() < 2 for x in layers)
        self._damping = Damping(damping, _FIRST_DAMPING, _MOST_DAMPING)
        self._n_sweeps = 0
        self._recent: list[FloatArray] = []
        self._history: MessageExtrapolation | None = None
        self._round_start: FloatArray | None = None  # the beliefs after the last extrapolation
        self._log_scales = [np.zeros(layer.n_nodes) for layer in layers]
        self._evidence = [self._scaled(x.log_evidence, depth) for depth, x in enumerate(layers)]
        self._support = [*(rows.copy() for rows in self._evidence[:-1]), self._evidence[-1]]
        self._beliefs = [np.empty(rows.shape) for rows in self._evidence]
        one = float(ring is Ring.SUM_PRODUCT)
        self._messages = [
            np.full((x.n_candidates, x.n_parent_states, x.n_nodes), one) for x in layers
        ]
        if saved is not None:
            self._resume(saved)
        self._kernels = [
            forest_sweeps.Messages(
                ring,
                layer.candidates,
                self._scaled(layer.log_prior, depth),
                np.exp(layer.log_table) if ring is Ring.SUM_PRODUCT else layer.log_table,
                self._support[depth],
                self._beliefs[depth - 1],
                self._messages[depth],
            )
            for depth, layer in enumerate(layers)
        ]
        self._descend()

    def sweep(self) -> float:
        """Pass messages up and beliefs down; return the largest relative change in a message."""
        if self._is_due_to_extrapolate():
            self._extrapolate()
        change = 0.0
        for depth in range(len(self.layers) - 1, 0, -1):
            np.copyto(self._support[depth - 1], self._evidence[depth - 1])
            change = max(
                change, self._kernels[depth].up(self._support[depth - 1], self._damping.value)
            )
        self._descend()
        self._n_sweeps += 1
        if self._damping.adapts and self._damping.value < _MOST_DAMPING:
            self._watch()
        return 0.0 if self._is_one_pass else change

    def summarise(self) -> tuple[ForestStatistics, float]:
        """Return the expected statistics, and the Bethe estimate of log Z."""
        statistics, [log_partition] = self.summarise_copies(1)
        return statistics, float(log_partition)

    def summarise_copies(self, n_copies: int) -> tuple[ForestStatistics, FloatArray]:
        """Do the same, with an estimate for each of the disjoint forests of `repeat_layers`."""
        counts = tuple(np.zeros(layer.log_table.shape) for layer in self.layers)
        choices = tuple(np.empty(layer.log_prior.shape) for layer in self.layers)
        beliefs = tuple(np.empty(rows.shape) for rows in self._beliefs)
        log_partitions = np.zeros(n_copies)
        for depth, kernel in enumerate(self._kernels):
            terms = self._log_scales[depth].copy()
            kernel.down(beliefs[depth], choices[depth], counts[depth], terms)
            log_partitions += terms.reshape(n_copies, -1).sum(axis=1)
        for rows in beliefs:
            if self._ring is not Ring.SUM_PRODUCT:
                np.exp(rows, out=rows)
        if log_partitions.min() > -math.inf:
            for rows in (*beliefs, *choices):
                rows /= rows.sum(axis=0)  # so that a certain state has exactly 1
        return ForestStatistics(counts, choices, beliefs), log_partitions

    def decode(self) -> ForestState:
        """Follow max-product messages from the top down, which keeps tied optima from mixing."""
        pairs = zip(self.layers, self._support, strict=True)
        lifted = [lift(layer, rows, maximise=True) for layer, rows in pairs]
        return draw_down(self.layers, Support(self._support, lifted, math.nan), None)

    def logs_at(self, depth: int, nodes: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return the logs of some nodes' (K, n) support, and of their (C, J, n) messages."""
        support, messages = self._support[depth][:, nodes], self._messages[depth][:, :, nodes]
        if self._ring is Ring.SUM_PRODUCT:
            return safe_log(support), safe_log(messages)
        return support, messages

    def save(self) -> Saved:
        """Return the messages."""
        return Saved(self._ring, self._messages, self._damping.value)

    def _descend(self) -> None:
        # No message depends on the leaves' beliefs, so those wait for `summarise`.
        for kernel, beliefs in zip(self._kernels[:-1], self._beliefs, strict=False):
            kernel.down(beliefs)

    def _ascend(self) -> None:
        """Bring the support into line with messages that no sweep has sent."""
        for depth, layer in enumerate(self.layers[1:], start=1):
            np.copyto(self._support[depth - 1], self._evidence[depth - 1])
            forest_sweeps.multiply_into(
                layer.candidates, self._messages[depth], self._support[depth - 1]
            )

    def _hidden_beliefs(self) -> FloatArray:
        hidden = np.concatenate(self._beliefs[:-1], axis=None)
        return hidden if self._ring is Ring.SUM_PRODUCT else np.exp(hidden)

    def _is_due_to_extrapolate(self) -> bool:
        is_due = self._n_sweeps >= _PLAIN_SWEEPS and not self._n_sweeps % _SWEEPS_PER_CHECK
        return is_due and self._damping.adapts and self._ring is Ring.SUM_PRODUCT

    def _extrapolate(self) -> None:
        if self._round_start is not None:
            self._history = self._history or MessageExtrapolation(
                self._messages, self._round_start.size
            )
            if self._history.extrapolate(self._round_start, self._hidden_beliefs()):
                self._ascend()
                self._descend()
        self._round_start = self._hidden_beliefs()

    def _watch(self) -> None:
        """Raise the damping if the last step in the beliefs turned back on the one before.

        That shows a stall sooner than `Damping.observe` can, and saves up to a fifth of the sweeps.
        """
        if -self._n_sweeps % _SWEEPS_PER_CHECK > 2:
            return
        self._recent.append(self._hidden_beliefs())
        if len(self._recent) == 3:
            first, second, third = self._recent
            first -= second
            second -= third
            if first @ second < 0:
                self._damping.increase(_STEP_CUT)
            self._recent = []

    def _scaled(self, logs: FloatArray, depth: int) -> FloatArray:
        """Return `logs` in this run's arithmetic, with each node's largest entry as one."""
        peaks = logs.max(axis=0)
        self._log_scales[depth] += peaks
        scaled = logs - peaks
        return np.exp(scaled, out=scaled) if self._ring is Ring.SUM_PRODUCT else scaled

    def _resume(self, saved: Saved) -> None:
        shapes = [rows.shape for rows in self._messages]
        if [rows.shape for rows in saved.messages] != shapes:
            raise ValueError("start must be the state of belief propagation on these layers.")
        if self._damping.adapts:
            self._damping.value = saved.damping
        # Messages in logs may hold zeros, which would outlast the parameters that caused them.
        if saved.ring is self._ring is Ring.SUM_PRODUCT:
            for rows, old in zip(self._messages, saved.messages, strict=True):
                np.copyto(rows, old)
            self._ascend()
