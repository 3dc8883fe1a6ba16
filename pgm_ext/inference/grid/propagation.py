"""Belief propagation on a grid."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from pgm_ext._kernels import grid_sweeps
from pgm_ext._utils.numerics import safe_log
from pgm_ext._utils.types import FloatArray
from pgm_ext.inference.acceleration import Damping
from pgm_ext.inference.engines.variational import LoopyBeliefPropagation
from pgm_ext.inference.grid.base import Relaxation, join_statistics, solves_grids
from pgm_ext.inference.grid.decoding import GridDecoder
from pgm_ext.inference.grid.layout import aligned_zeros, merge, split, to_ring, unary_planes
from pgm_ext.inference.sweeps import Ring, Run, SweepSolver
from pgm_ext.networks.evidence import Evidence
from pgm_ext.networks.grid import ENDS, Grid


class Saved(NamedTuple):
    """The messages of a run, and whether they are plain numbers rather than logs."""

    linear: bool
    messages: FloatArray


class GridMessages(Run):
    """The four messages into each pixel, sent by the black pixels and then by the white."""

    def __init__(self, solver: "GridPropagation", evidence: Evidence) -> None:
        self.solver, self.grid, self.relaxation = solver, solver.network, Relaxation(solver)
        self.height, self.width, self.n_states = self.grid.unary.shape
        self.unary, self.log_constant = unary_planes(self.grid, evidence)
        self.couplings = solver.couplings.for_sums
        self.linear = self.couplings.ring == Ring.SUM_PRODUCT
        self.messages = aligned_zeros((self.height + 2, 2, 4, *self.unary.shape[2:]))
        if self.linear:
            self.messages[:] = 1 / self.n_states
            # Those from beyond the border stay so, and must not count in log Z.
            self.log_constant += 2 * (self.height + self.width) * math.log(self.n_states)
        self.damping = Damping(solver.engine.damping)
        self.summary: tuple[FloatArray, float] | None = None
        self._heat(1.0)

    def _heat(self, beta: float) -> None:
        self.couplings = self.solver.couplings.heated(beta)
        unary = to_ring(self.unary, self.couplings.ring, beta)
        self.kernel = grid_sweeps.Propagation(self.couplings, unary, self.messages)
        self.kernel.beta = beta
        self.damping.forget()

    def sweep(self, beta: float) -> float:
        """Update every message; return the largest change in the log of one."""
        if beta != self.kernel.beta:
            self._heat(beta)
        self.kernel.damping, self.summary = self.damping.value, None
        change = self.relaxation.sweep(self.kernel)
        self.damping.observe(change)
        return change

    def _summarise(self) -> tuple[FloatArray, float]:
        """Return the beliefs in the ring, and the kernel's part of log Z."""
        if self.summary is None:
            beliefs = aligned_zeros(self.unary.shape)
            self.summary = beliefs, self.kernel.summarise(beliefs)
        return self.summary

    def objective(self) -> float:
        """Return the Bethe estimate of log Z."""
        return self.log_constant + sum(self.couplings.log_scales) + self._summarise()[1]

    def beliefs(self) -> FloatArray:
        """Return the pixels' beliefs."""
        beliefs = merge(self._summarise()[0], self.width).reshape(-1, self.n_states)
        return beliefs if self.linear else np.exp(beliefs, out=beliefs)

    def log_belief_planes(self) -> FloatArray:
        """Return the logs of the pixels' beliefs, as the kernels lay them out."""
        planes = self._summarise()[0]
        return safe_log(planes) if self.linear else planes

    def receive(self, logs: FloatArray) -> None:
        """Make planes of log weights the messages from each of a pixel's neighbours."""
        has_neighbour = np.ones((self.height, self.width, 4, 1))
        has_neighbour[:, 0, 0] = has_neighbour[:, -1, 1] = 0
        has_neighbour[0, :, 2] = has_neighbour[-1, :, 3] = 0
        values = softmax(logs, axis=2) if self.linear else logs - logs.max(axis=2, keepdims=True)
        np.copyto(self.messages, values[:, :, None], where=split(has_neighbour) > 0)

    def statistics(self) -> FloatArray:
        """Return the factors' beliefs."""
        edges = [partial(self._edge_beliefs, axis) for axis in range(2)]
        return join_statistics(self.grid, self.beliefs().reshape(self.grid.unary.shape), edges)

    def _edge_beliefs(self, axis: int) -> FloatArray:
        beliefs = self._logs(self._summarise()[0])
        before, after = (self._logs(self.messages[:, :, 2 * axis + end]) for end in range(2))
        first, second = ENDS[axis]
        cavities = (beliefs - after)[first][..., None] + (beliefs - before)[second][..., None, :]
        return softmax(cavities + self.grid.edge_tables(axis), axis=(2, 3))

    def _logs(self, planes: FloatArray) -> FloatArray:
        image = merge(planes, self.width)
        return safe_log(image) if self.linear else image

    def state(self) -> Saved:
        """Return the messages."""
        return Saved(self.linear, self.messages)


@solves_grids(LoopyBeliefPropagation)
class GridPropagation(
    GridDecoder[LoopyBeliefPropagation], SweepSolver[Grid, LoopyBeliefPropagation]
):
    """Sum-product: O(HWK) a sweep for Potts or truncated tables, and O(HWK²) for others."""

    kind = "estimate"

    def start(self, evidence: Evidence, state: Saved | None = None) -> Run:
        """Begin with uniform messages, or with those of `state` if they are in the same ring."""
        run = GridMessages(self, evidence)
        if state is not None and state.linear == run.linear:
            run.messages[:] = state.messages
        return run
