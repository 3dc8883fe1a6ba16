"""Mean field on a grid: over pixels, and over whole rows or columns."""

from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.special import entr, softmax

from pgm_ext._kernels import grid_sweeps
from pgm_ext._utils.numerics import safe_log
from pgm_ext._utils.types import FloatArray
from pgm_ext.inference.engines.variational import MeanField, StructuredMeanField
from pgm_ext.inference.grid.base import (
    GridSolver,
    Relaxation,
    join_statistics,
    over_parts,
    solves_grids,
)
from pgm_ext.inference.grid.layout import (
    Couplings,
    aligned_zeros,
    merge,
    split,
    unary_planes,
)
from pgm_ext.inference.sweeps import (
    JITTER,
    FactorisedSolver,
    Ring,
    Run,
    SweepSolver,
    VariationalEngineT,
)
from pgm_ext.networks.evidence import Evidence
from pgm_ext.networks.grid import Grid

_STIFF_SPREAD = 10.0  # nats in an edge's table
_LANES_PER_UNIT = 32  # columns of one parity, the least that a thread takes


class _Ascent(GridSolver[VariationalEngineT], SweepSolver[Grid, VariationalEngineT]):
    """A mean field on a grid."""

    @property
    def anneals_by_default(self) -> bool:  # type: ignore[override]
        """Whether the edges are so stiff that the first sweep would freeze the beliefs."""
        return self.couplings.spread > _STIFF_SPREAD


def _initial_beliefs(
    solver: GridSolver[Any], unary: FloatArray, state: FloatArray | None
) -> FloatArray:
    """Return the (H, W, K) beliefs of `state`, or else those of the pixels alone."""
    shape = solver.network.unary.shape
    if state is not None:
        return state.reshape(shape)
    beliefs = np.random.default_rng(solver.engine.seed).random(shape)
    beliefs *= JITTER / max(solver.couplings.spread, 1)
    beliefs += merge(unary, shape[1])
    np.exp(beliefs, out=beliefs)
    beliefs /= np.einsum("hwk->hw", beliefs)[..., None]
    return beliefs


class PixelBeliefs(Run):
    """A distribution per pixel: the black ones are updated together, and then the white."""

    def __init__(
        self, solver: "GridMeanField", evidence: Evidence, state: FloatArray | None
    ) -> None:
        self.solver, self.grid, self.relaxation = solver, solver.network, Relaxation(solver)
        self.unary, self.log_constant = unary_planes(self.grid, evidence)
        self.planes = split(_initial_beliefs(solver, self.unary, state))
        self.damping = 0.0
        self._heat(1.0)

    def _heat(self, beta: float) -> None:
        self.kernel = grid_sweeps.MeanField(self.solver.couplings, self.unary, self.planes)
        self.kernel.beta, self.kernel.damping = beta, self.damping

    def sweep(self, beta: float) -> float:
        """Update every pixel. The first sweep is undamped, as it may start from anywhere."""
        if beta != self.kernel.beta:
            self._heat(beta)
        change = self.relaxation.sweep(self.kernel)
        self.damping = self.kernel.damping = self.solver.engine.damping or 0.0
        return change

    def objective(self) -> float:
        """Return the ELBO: the expected log weight plus the entropy."""
        own = np.vdot(self.planes, np.where(self.planes > 0, self.unary, 0))
        coupling = self.kernel.coupling(False) + self.kernel.coupling(True)
        return float(self.log_constant + own + coupling + entr(self.planes).sum())

    def beliefs(self) -> FloatArray:
        """Return the pixels' beliefs."""
        _, width, n_states = self.grid.unary.shape
        return merge(self.planes, width).reshape(-1, n_states)

    def statistics(self) -> FloatArray:
        """Return the product of the beliefs over each factor."""
        return join_statistics(self.grid, self.beliefs().reshape(self.grid.unary.shape))

    def state(self) -> FloatArray:
        """Return the beliefs."""
        return self.beliefs()


@solves_grids(MeanField)
class GridMeanField(_Ascent[MeanField], FactorisedSolver[Grid, MeanField]):
    """Coordinate ascent: O(HWK) a sweep for Potts edges, and O(HWK²) for tables."""

    def start(self, evidence: Evidence, state: FloatArray | None = None) -> Run:
        """Begin from `state`, or from the unary weights."""
        return PixelBeliefs(self, evidence, state)


class _ColumnBeliefs:
    """A Markov chain per column: the even ones are updated together, and then the odd."""

    def __init__(
        self, grid: Grid, logs: Couplings, unary: FloatArray, beliefs: FloatArray, damping: float
    ) -> None:
        self.grid, self.logs, self.unary, self.damping = grid, logs, unary, damping
        self.width = grid.unary.shape[1]
        self.planes = split(beliefs)
        self.fields = aligned_zeros(unary.shape)
        self.log_sums = np.zeros((2, unary.shape[-1]))
        self.change = np.inf

    def sweep(self, beta: float, n_threads: int) -> None:
        # Damping mixes the fields, so that each column stays a Markov chain.
        self._smooth(beta, self.damping if self.change < np.inf else 0.0, n_threads)

    def _smooth(self, beta: float, damping: float, n_threads: int) -> FloatArray:
        """Run forward-backward on every column; return the forward pass's beliefs, in the ring."""
        filtered = aligned_zeros(self.unary.shape)
        arrays = self.unary, self.planes, self.fields, filtered, self.log_sums
        kernel = grid_sweeps.Columns(self.logs.heated(beta), self.logs, *arrays)
        kernel.beta, kernel.damping = beta, damping
        changes: list[float] = []
        for parity in range(2):
            work, n_lanes = partial(kernel.sweep_lanes, parity), (self.width + 1 - parity) // 2
            changes += over_parts(work, n_lanes, n_threads, _LANES_PER_UNIT)[0]
        self.change = max(changes)
        return filtered

    def bound(self) -> float:
        """Return the columns' log Z, with the true coupling in place of the fields they felt."""
        coupling = grid_sweeps.MeanField(self.logs, self.unary, self.planes).coupling(False)
        chains = self.log_sums.sum() + self.logs.for_sums.log_scales[1]
        return float(chains - np.vdot(self.planes, self.fields) + coupling)

    def beliefs(self) -> FloatArray:
        return merge(self.planes, self.width)

    def links(self) -> FloatArray:
        """Return the marginals of the vertical edges, from a sweep that keeps the fields."""
        filtered = merge(self._smooth(1, damping=1, n_threads=1), self.width)[:-1, :, :, None]
        logs = safe_log(filtered) if self.logs.for_sums.ring == Ring.SUM_PRODUCT else filtered
        return softmax(logs + self.grid.edge_tables(1), axis=2) * self.beliefs()[1:, :, None]


class LineBeliefs(Run):
    """Two ascents side by side, one over columns and one over rows, of which the higher counts.

    Changing from one family to the other within an ascent could lower the bound.
    """

    def __init__(
        self, solver: "GridStructuredMeanField", evidence: Evidence, state: FloatArray | None
    ) -> None:
        self.solver, self.grid, self.n_threads = solver, solver.network, solver.n_threads()
        unary, self.log_constant = unary_planes(self.grid, evidence)
        beliefs, damping = _initial_beliefs(solver, unary, state), solver.engine.damping or 0.0
        self.columns = _ColumnBeliefs(self.grid, solver.couplings, unary, beliefs, damping)
        turned = split(merge(unary, self.columns.width).swapaxes(0, 1))
        self.rows = _ColumnBeliefs(*solver.transposed, turned, beliefs.swapaxes(0, 1), damping)
        self.beta = 1.0

    def sweep(self, beta: float) -> float:
        """Update each family that has not yet settled."""
        for family in (self.columns, self.rows):
            if beta != self.beta or family.change >= self.solver.engine.tol:
                family.sweep(beta, self.n_threads)
        self.beta = beta
        return max(self.columns.change, self.rows.change)

    def objective(self) -> float:
        """Return the higher ELBO."""
        return self.log_constant + max(self.columns.bound(), self.rows.bound())

    def _leader(self) -> tuple[FloatArray, bool]:
        """Return the (H, W, K) beliefs with the higher bound, and whether they are the rows'."""
        by_rows = self.rows.bound() > self.columns.bound()
        return self.rows.beliefs().swapaxes(0, 1) if by_rows else self.columns.beliefs(), by_rows

    def beliefs(self) -> FloatArray:
        """Return the pixels' beliefs."""
        return self._leader()[0].reshape(len(self.grid), -1)

    def statistics(self) -> FloatArray:
        """Return the chains' marginals along them, and the beliefs' products across."""
        beliefs, by_rows = self._leader()
        if by_rows:
            edges = [lambda: self.rows.links().swapaxes(0, 1), None]
            return join_statistics(self.grid, beliefs, edges)
        return join_statistics(self.grid, beliefs, [None, self.columns.links])

    def state(self) -> FloatArray:
        """Return the beliefs."""
        return self.beliefs()


@solves_grids(StructuredMeanField)
class GridStructuredMeanField(_Ascent[StructuredMeanField]):
    """Forward-backward along rows or columns: O(HWK) a sweep for Potts edges, else O(HWK²)."""

    kind = "lower_bound"

    @cached_property
    def transposed(self) -> tuple[Grid, Couplings]:
        """The grid whose columns are the rows of this one, and its log tables."""
        grid = self.network.transposed()
        return grid, Couplings.of(grid)

    def start(self, evidence: Evidence, state: FloatArray | None = None) -> Run:
        """Begin from `state`, or from the unary weights."""
        return LineBeliefs(self, evidence, state)
