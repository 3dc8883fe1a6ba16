"""The concave-convex procedure on a region graph."""

from functools import cached_property

import numpy as np

from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.inference.acceleration import Extrapolation
from pgm_ext.inference.tables.regions.runs import RegionMessages

_INNER_SHARE = 1e-3  # the disagreement that the inner loop may leave, as a share of the last step
_CRAWLING_SHARE = 1e-5  # and where it crawls, as a share of that step's square
_TIGHTEST = 1e-12
_GROWTH_WEIGHT = 1e-3  # a tiny probability that is growing has not converged
_ROUNDING = 1e-14  # of the objective, relative to the size of its terms

_PLAIN_SWEEPS = 30
_BATCH_SWEEPS = 6  # even, so that every batch takes the same directions
_MOST_BATCHES = 300


class DoubleLoop(RegionMessages):
    """CCCP: a sweep minimises the convex bound that tangents to the concave entropies give.

    A tangent anywhere gives a bound, so it is first taken ahead of the beliefs, along their last
    step. If that raises the free energy, it is taken at the beliefs, which cannot.
    """

    value = -np.inf
    step = 1e-2
    streak = 0
    velocity: FloatArray | float = 0.0

    def sweep(self, beta: float) -> float:
        """Take one step of the outer loop."""
        if self.regions.is_tree:
            return super().sweep(beta)
        if beta != self.beta:
            self._heat(beta)
            self.value, self.streak = -np.inf, 0
        before = self.logs.copy()
        tolerance = max(_INNER_SHARE * self.step, _TIGHTEST)
        momentum = max(self.streak - 1, 0) / (self.streak + 2)
        gap = self._minimise(before + momentum * self.velocity, tolerance)
        self.streak += 1
        while self._has_fallen() and (momentum or tolerance > _TIGHTEST):
            tolerance, self.streak, momentum = max(tolerance / 100, _TIGHTEST), 0, 0
            gap = self._minimise(before, tolerance)
        self.value, self.velocity = self.objective(), self._rise_from(before)
        moves = abs(np.exp(self.logs) - np.exp(before))
        self.step = np.add.reduceat(moves, self.regions.inner.starts[:-1]).max() / 2
        return float(max(self.step, gap, _GROWTH_WEIGHT * self.velocity.max()))

    @property
    def _noise(self) -> float:
        return _ROUNDING * (abs(self.log_normaliser) + abs(self.log_constant))

    def _has_fallen(self) -> bool:
        return self.objective() < self.value - self._noise

    def _rise_from(self, logs: FloatArray) -> FloatArray:
        return np.subtract(self.logs, logs, where=self.logs > -np.inf, out=np.zeros(len(logs)))

    @cached_property
    def _kept(self) -> FloatArray:
        return self._damped(np.maximum(self.regions.counts, 0), self.damping.value)

    @cached_property
    def _linearised(self) -> FloatArray:
        """The multiple of entropy that is replaced by a tangent, for each inner entry."""
        return (self._kept - self.regions.counts).repeat(np.diff(self.regions.inner.starts))

    @cached_property
    def _message_entries(self) -> IntArray:
        """The inner entry that each entry of a message is about."""
        starts = self.regions.message_starts
        shifts = self.regions.inner.starts[:-1].repeat(self.regions.n_parents) - starts[:-1]
        return np.arange(starts[-1]) + shifts.repeat(np.diff(starts))

    def _dual(self, anchors: FloatArray) -> float:
        """Return the dual of the convex bound, which no sweep raises."""
        divergences = np.exp(self.logs) * self._rise_from(anchors)
        return self.objective() - float(self._linearised @ divergences)

    def _minimise(self, anchors: FloatArray, tolerance: float) -> float:
        """Run the inner loop; return the disagreement that remains.

        Round a loop of strong couplings the sweeps crawl. So batches of them are extrapolated by
        Anderson's method, and a jump that raises the dual is undone.
        """
        gap = self._pass(self._kept, anchors, _PLAIN_SWEEPS, tolerance)
        if gap < tolerance:
            return gap
        # Where they crawl, the objective's error is as large as the disagreement, not its square.
        tolerance = max(min(tolerance, _CRAWLING_SHARE * self.step**2), _TIGHTEST)
        history = Extrapolation(len(self.messages))
        dual, reach = np.inf, 1.0
        for _ in range(_MOST_BATCHES):
            if gap < tolerance:
                break
            messages, logs = self.messages.copy(), self.logs.copy()
            if jumps := history.n_changes > 0:
                self._restore(messages + reach * history.log_step(), logs)
            start = self.messages.copy()
            new_gap = self._pass(self._kept, anchors, _BATCH_SWEEPS, tolerance)
            new_dual = self._dual(anchors)
            if jumps and new_dual > dual + self._noise:
                self._restore(messages, logs)
                history = Extrapolation(len(self.messages))
                reach /= 2
            else:
                scales = np.exp(self.logs / 2)[self._message_entries]
                history.record(self.messages, (self.messages - start) * scales)
                gap, dual, reach = new_gap, new_dual, min(reach * 1.5, 1.0)
        return gap

    def _restore(self, messages: FloatArray, logs: FloatArray) -> None:
        self.messages[:], self.logs[:] = messages, logs
        self._heat(self.beta)
