"""Message passing on a region graph."""

from typing import NamedTuple

import numpy as np

from pgm_ext._kernels import tables_regions
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.errors import ImpossibleEvidenceError
from pgm_ext.inference.acceleration import Damping
from pgm_ext.inference.sweeps import Run
from pgm_ext.inference.tables.regions.layout import Regions
from pgm_ext.networks.reduction import Reduction

# Where inner regions nest, the plain update overshoots even on weak couplings. So an update treats
# exactly only this much negative entropy for each parent.
_NESTED_SHARE = 1 / 6


class State(NamedTuple):
    """The messages and inner beliefs of a finished run, and the regions that they belong to."""

    members: IntArray
    message_starts: IntArray
    messages: FloatArray
    logs: FloatArray


class RegionMessages(Run):
    """Generalised belief propagation: each inner region in turn agrees with all its parents.

    On a junction tree a sweep goes both ways, undamped, and is exact.
    """

    def __init__(
        self,
        reduction: Reduction,
        regions: Regions,
        damping: float | None,
        *,
        maximize: bool = False,
        start: State | None = None,
    ) -> None:
        regions.check_size()
        self.reduction, self.regions, self.damping = reduction, regions, Damping(damping)
        self.graph = graph = reduction.graph
        peaks = np.maximum.reduceat(graph.log_values, graph.table_offsets[:-1])
        if (peaks == -np.inf).any():  # factors over one scope have merged into zeros
            raise ImpossibleEvidenceError
        self.centred = graph.log_values - peaks.repeat(np.diff(graph.table_offsets))
        self.log_constant = reduction.log_constant + peaks.sum()
        # Round a loop of zeros a belief can run away. No true one goes below the total spread.
        floor = self.centred.sum(where=self.centred > -np.inf) - graph.n_states - 1000

        self.messages = np.zeros(regions.message_starts[-1])
        self.logs = -np.log(regions.inner.sizes).repeat(np.diff(regions.inner.starts))
        if start is not None and self._fits(start):
            self.messages[:] = start.messages
            np.copyto(self.logs, start.logs, where=start.logs > -np.inf)  # the zeros may differ
        tables = np.empty(regions.outer.starts[-1])
        self.kernel = tables_regions.Beliefs(
            regions, tables, self.logs, self.messages, floor, maximize
        )
        self._heat(1.0)

    def _fits(self, state: State) -> bool:
        return np.array_equal(state.members, self.regions.inner.members) and np.array_equal(
            state.message_starts, self.regions.message_starts
        )

    def _heat(self, beta: float) -> None:
        self.beta = beta
        self.damping.forget()
        self.log_normaliser = self.kernel.load(beta * self.centred)
        if self.log_normaliser == -np.inf:
            raise ImpossibleEvidenceError

    def _pass(
        self, kept: FloatArray, anchors: FloatArray | None, n_sweeps: int, tolerance: float = 0
    ) -> float:
        change = self.kernel.sweep(kept, anchors, n_sweeps, tolerance)
        if change == np.inf:
            raise ImpossibleEvidenceError
        return change

    def _damped(self, kept: FloatArray, damping: float) -> FloatArray:
        """Raise the multiples of entropy so that an update keeps that share of the old belief."""
        return kept + damping / (1 - damping) * (self.regions.n_parents + kept)

    def sweep(self, beta: float) -> float:
        """Update every inner region."""
        if beta != self.beta:
            self._heat(beta)
        regions = self.regions
        if regions.is_tree:
            self._pass(regions.counts, None, 2)
            return 0.0
        kept = regions.counts
        if not regions.is_bethe_like:
            kept = np.maximum(kept, -_NESTED_SHARE * regions.n_parents)
        change = self._pass(self._damped(kept, self.damping.value), None, 1)
        self.damping.observe(change)
        return change

    def objective(self) -> float:
        """Return minus the Kikuchi free energy."""
        return float(self.log_constant + self.log_normaliser + self.kernel.correction())

    def beliefs(self) -> FloatArray:
        """Return the variables' beliefs."""
        return self.reduction.expand_beliefs(self.kernel.factor_marginals(self.graph.n_variables))

    def statistics(self) -> FloatArray:
        """Return the factors' beliefs."""
        marginals = self.kernel.factor_marginals(len(self.regions.factors))
        return self.reduction.expand_factor_marginals(marginals)

    def state(self) -> State:
        """Return the messages and the inner beliefs."""
        regions = self.regions
        return State(regions.inner.members, regions.message_starts, self.messages, self.logs)
