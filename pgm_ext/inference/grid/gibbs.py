"""Checkerboard Gibbs sampling on a grid."""

from functools import partial

import numpy as np

from pgm_ext._kernels import grid_sweeps
from pgm_ext._utils.convergence import iterate
from pgm_ext._utils.numerics import draw_key
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.inference.engines.gibbs import Gibbs
from pgm_ext.inference.grid.base import (
    GridSolver,
    join_statistics,
    solves_grids,
    sweep_checkerboard,
)
from pgm_ext.inference.grid.layout import merge, split, unary_planes
from pgm_ext.inference.max_product import MOST_ICM_SWEEPS
from pgm_ext.inference.sampling import Sampler, SamplingSolver
from pgm_ext.networks.evidence import Evidence
from pgm_ext.networks.grid import Grid

_SCATTERING_BETA = 1e-100  # at 0, the log weight of a forbidden state would be NaN

# Past the critical coupling of two states, chains may all freeze into the same one of several
# uniform images, where R-hat cannot see it. Larger grids freeze into patches, which it does see.
_ORDERING_SPREAD, _MOST_PIXELS_TO_SWAP = 0.88, 64 * 64
_SWEEPS_PER_SWAP = 10


class _PixelSampler(Sampler):
    """Redraws all the black pixels, which are independent given the white, and then the white."""

    def __init__(
        self, solver: "SampledGrid", evidence: Evidence, rng: np.random.Generator, image: IntArray
    ) -> None:
        self._solver, self._evidence, self._rng = solver, evidence, rng
        self._height, self._width = image.shape
        self._unary, _ = unary_planes(solver.network, evidence)
        self._states = split(image)
        self._kernel = grid_sweeps.Sampler(solver.couplings, self._unary, self._states)
        self._kernel.key = draw_key(rng)
        # The chains themselves are the first use of the workers.
        self._n_threads = max(solver.n_threads() // solver.engine.n_chains, 1)
        self._swaps = (
            image.size <= _MOST_PIXELS_TO_SWAP and solver.couplings.mean_spread > _ORDERING_SPREAD
        )
        self._n_sweeps = 0

    def sweep(self, beta: float = 1.0, sums: FloatArray | None = None) -> None:
        self._kernel.beta, self._kernel.sums = beta, sums
        sweep_checkerboard(self._kernel, self._height, self._n_threads)
        self._kernel.n_drawn += self._height * self._width
        self._n_sweeps += 1
        if self._swaps and beta == 1 and self._n_sweeps % _SWEEPS_PER_SWAP == 0:
            self._swap_states()

    def _swap_states(self) -> None:
        """Make a Metropolis move that exchanges two states at every pixel which allows both."""
        pair = self._rng.permutation(self._unary.shape[2])[:2]
        image = merge(self._states, self._width)
        free = np.isfinite(merge(self._unary[:, :, pair], self._width)).all(axis=2)
        chosen = free & ((image == pair[0]) | (image == pair[-1]))
        proposal = np.where(chosen, pair[0] + pair[-1] - image, image)
        gain = self._solver.log_weight(proposal, self._evidence) - self.log_weight()
        if gain > -self._rng.exponential():
            split(proposal, self._states)

    def icm(self) -> None:
        kernel = grid_sweeps.Sampler(self._solver.couplings, self._unary, self._states)
        kernel.maximise, kernel.threshold = True, 1
        step = partial(sweep_checkerboard, kernel, self._height, self._n_threads)
        iterate(step, MOST_ICM_SWEEPS, 1, "ICM")

    def states(self) -> IntArray:
        return merge(self._states, self._width).ravel()

    def log_weight(self) -> float:
        return self._solver.log_weight(merge(self._states, self._width), self._evidence)

    def statistics(self) -> FloatArray:
        grid = self._solver.network
        return join_statistics(grid, np.eye(grid.unary.shape[2])[merge(self._states, self._width)])


@solves_grids(Gibbs)
class SampledGrid(GridSolver[Gibbs], SamplingSolver[Grid]):
    """Checkerboard sweeps, of O(HWK) each."""

    def start(
        self, evidence: Evidence, rng: np.random.Generator, states: IntArray | None = None
    ) -> Sampler:
        """Begin at `states`, or else at a uniform draw from each pixel's possible states."""
        image = np.zeros(len(self.domain), dtype=np.intp) if states is None else states
        sampler = _PixelSampler(self, evidence, rng, image.reshape(self.domain.shape))
        if states is None:
            sampler.sweep(_SCATTERING_BETA)
        return sampler
