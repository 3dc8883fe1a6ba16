"""What the solvers of grids share: the choice of kernels, threads, and statistics."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from joblib import effective_n_jobs

from pgm_ext._kernels import grid_sweeps
from pgm_ext._utils.checks import check_memory
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.inference.engines.base import Engine
from pgm_ext.inference.grid.layout import Couplings, unary_planes
from pgm_ext.inference.solver import Solver
from pgm_ext.networks.evidence import Evidence
from pgm_ext.networks.grid import ENDS, Grid

_EngineT = TypeVar("_EngineT", bound=Engine)
_SolverClass = TypeVar("_SolverClass", bound=Callable[..., Solver[Any, Any]])
_Result = TypeVar("_Result")

_STATES_PER_THREAD = 2**17  # about a millisecond of a sweep
_COARSE_SWEEPS = 10
_MOST_PASSES = 20


def solves_grids(engine_class: type[Engine]) -> Callable[[_SolverClass], _SolverClass]:
    """Return a decorator that makes a solver the engine's method on the grids that suit it."""

    def register(solver_class: _SolverClass) -> _SolverClass:
        engine_class.solves(Grid)(partial(_choose_solver, solver_class))
        return solver_class

    return register


def _choose_solver(
    solver_class: Callable[..., Solver[Any, Any]], grid: Grid, engine: Engine
) -> Solver[Any, Any]:
    if has_kernels(grid):
        return solver_class(grid, engine)
    return engine._solvers(grid.to_tables(), engine)


def has_kernels(grid: Grid) -> bool:
    """Leave chains and zeros to the general form, which sweeps along paths and prunes states."""
    return min(grid.domain.shape) > 1 and not grid.has_hard_edges


class GridSolver(Solver[Grid, _EngineT]):
    """A solver for a grid of at least two rows and columns, whose edges forbid nothing."""

    @cached_property
    def couplings(self) -> Couplings:
        """The log tables."""
        return Couplings.of(self.network)

    def n_threads(self) -> int:
        """As many threads as `n_jobs` allows and the grid can keep busy."""
        useful = self.network.unary.size // _STATES_PER_THREAD
        return max(min(effective_n_jobs(self.engine.n_jobs), useful), 1)

    def log_weight(self, image: IntArray, evidence: Evidence) -> float:
        """Return the log weight of (H, W) states, with the virtual evidence."""
        soft = sum(logs[image.flat[pixel]] for pixel, logs in evidence.log_likelihoods.items())
        return self.network.log_weight(image) + float(soft)

    def check_possible(self, evidence: Evidence) -> None:
        """Look at each pixel alone, as the edges forbid nothing."""
        unary_planes(self.network, evidence)

    def hottest(self) -> float:
        """Begin where neighbours hardly matter."""
        return 0.5 / max(self.couplings.spread, 1)


def over_parts(
    work: Callable[[int, int], _Result], length: int, n_threads: int, unit: int = 1
) -> tuple[list[_Result], list[int]]:
    """Call ``work(first, stop)`` on parts of a range; return the results and the parts' bounds.

    The parts write to shared arrays, so they take threads whatever joblib's backend is.
    """
    n_units = -(-length // unit)
    n_parts = min(n_threads, n_units)
    bounds = [min(n_units * part // n_parts * unit, length) for part in range(n_parts + 1)]
    if n_parts == 1:
        return [work(0, length)], bounds
    with ThreadPoolExecutor(n_parts - 1) as pool:
        others = pool.map(work, bounds[1:-1], bounds[2:])
        return [work(0, bounds[1]), *others], bounds


def sweep_checkerboard(kernel: grid_sweeps.Checkerboard, height: int, n_threads: int) -> float:
    """Sweep in bands of rows, which changes nothing in the result; return the largest change."""
    if n_threads == 1:  # a sweep of a small grid takes less time than sharing it out
        kernel.sweep_band(0, height)
        return kernel.finish((0, height - 1))
    _, bounds = over_parts(kernel.sweep_band, height, n_threads)
    return kernel.finish({row for first, stop in pairwise(bounds) for row in (first, stop - 1)})


class Relaxation:
    """Sweeps towards a fixed point, which spend their work where it has not been reached.

    Most of an image settles early, and a few ambiguous patches take hundreds of updates. A sweep
    therefore passes over what still moves until it has made about as many updates as there are
    pixels.
    """

    def __init__(self, solver: GridSolver[Any], tol: float | None = None) -> None:
        self._height, self._n_pixels = solver.domain.shape[0], len(solver.domain)
        self._tol = solver.engine.tol if tol is None else tol
        self._n_threads, self._n_sweeps = solver.n_threads(), 0

    def sweep(self, kernel: grid_sweeps.Checkerboard) -> float:
        """Return the largest change of the last pass."""
        self._n_sweeps += 1
        kernel.threshold, kernel.fine = self._tol, self._tol > 0 and self._n_sweeps > _COARSE_SWEEPS
        n_updated = 0
        for _ in range(_MOST_PASSES):
            change = sweep_checkerboard(kernel, self._height, self._n_threads)
            n_updated += kernel.n_updated
            if change < self._tol or n_updated >= self._n_pixels:
                break
        return change


def join_statistics(
    grid: Grid, beliefs: FloatArray, edges: Sequence[Callable[[], FloatArray] | None] = (None, None)
) -> FloatArray:
    """Return the factors' marginals, laid out like those of the grid's factor tables.

    `beliefs` are (H, W, K). `edges` work out the horizontal and the vertical marginals, where
    these are not the products of the beliefs.
    """
    check_memory(8 * grid.n_entries, "The marginals of this grid's edges")
    parts = [
        beliefs[a][..., None] * beliefs[b][..., None, :] if compute is None else compute()
        for compute, (a, b) in zip(edges, ENDS, strict=True)
    ]
    return np.concatenate([beliefs, *parts], axis=None)
