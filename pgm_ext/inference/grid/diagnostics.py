"""The checks of belief propagation on a grid."""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import softmax

from pgm_ext._utils.numerics import safe_log
from pgm_ext._utils.types import BoolArray
from pgm_ext.inference.budget import Budget
from pgm_ext.inference.diagnostics import N_PATCHES, Diagnostics, Patch, opposed
from pgm_ext.inference.engines.variational import LoopyBeliefPropagation
from pgm_ext.inference.grid.base import Relaxation
from pgm_ext.inference.grid.propagation import GridMessages, GridPropagation
from pgm_ext.inference.grid.remainder import FreePixels, log_tables_at
from pgm_ext.inference.sweeps import ROUGH_TOL, Run
from pgm_ext.inference.tables.junction_tree import JunctionTree
from pgm_ext.networks.domain import Domain
from pgm_ext.networks.evidence import Evidence
from pgm_ext.networks.graph import FactorGraph
from pgm_ext.networks.grid import ENDS, EdgeArrays, Grid
from pgm_ext.networks.tables import FactorTables

# An image's errors gather at its contours, so it takes more patches than a network of one texture.
_N_SQUARES = 4 * N_PATCHES
_LEAST_WORK = 2**13  # of one square: 6×6 binary pixels. A large image affords more.
_LONGEST_SIDE = 8
_WINDOW, _CLEAR_LEAD = 64, 1.0  # pixels a side, and nats
_BORDERS = np.s_[:, :, 0], np.s_[:, :, -1], np.s_[:, 0], np.s_[:, -1]  # by a message's direction


class GridDiagnostics(Diagnostics):
    """A patch is a small square about a free pixel. All the squares share one junction tree."""

    def __init__(self, run: GridMessages, evidence: Evidence, free: BoolArray) -> None:
        super().__init__(run, int(np.count_nonzero(free)))
        self.run, self.evidence, self.free = run, evidence, free

    def patches(self, rng: np.random.Generator) -> Iterator[Patch]:
        """Solve some random squares."""
        run, n_states = self.run, self.run.n_states
        work = max(_LEAST_WORK, run.unary.size // (4 * _N_SQUARES))
        sides = range(min(_LONGEST_SIDE, run.height, run.width), 2, -1)
        side = next((s for s in sides if s * s * n_states ** (s + 1) <= work), 2)
        centres = np.divmod(rng.choice(np.flatnonzero(self.free), _N_SQUARES), run.width)
        top, left = (
            np.clip(centre - side // 2, 0, length - side)[:, None, None]
            for centre, length in zip(centres, self.free.shape, strict=True)
        )
        rows, columns = np.broadcast_arrays(top + np.arange(side)[:, None], left + np.arange(side))
        unary = run.unary[rows + 1, columns % 2, :, columns // 2]
        messages = run.messages[rows + 1, columns % 2, :, :, columns // 2]
        messages = safe_log(messages) if run.linear else messages
        beliefs = softmax(unary + messages.sum(axis=3), axis=3)
        for direction, border in enumerate(_BORDERS):
            unary[border] += messages[border][:, :, direction]

        pixels = np.arange(rows.size).reshape(rows.shape)
        scopes, tables = [pixels.reshape(-1, 1)], [unary.reshape(-1, n_states)]
        for axis, (a, b) in enumerate(ENDS):
            scopes.append(np.column_stack([pixels[:, *a].ravel(), pixels[:, *b].ravel()]))
            tables.append(
                log_tables_at(run.grid, axis, rows[:, *a].ravel(), columns[:, *a].ravel())
            )
        domain = Domain(range(rows.size), np.full(rows.size, n_states))
        graph = FactorGraph.of(FactorTables.from_groups(domain, scopes, tables))
        exact = JunctionTree(graph, ranks=pixels.ravel()).marginals().variables
        yield Patch(exact, beliefs.ravel(), int(np.count_nonzero(self.free[rows, columns])))

    def mode_gap(self, tolerance: float, budget: Budget, sweep_work: float = 0) -> float:
        """Spare a large image the rival run, if even its least informed window has one mode."""
        if self.free.size > 2 * _WINDOW**2 and min(self.free.shape) >= _WINDOW:
            window = self._weakest_window()
            solver = LoopyBeliefPropagation(window, tol=ROUGH_TOL).solver
            assert isinstance(solver, GridPropagation)
            nothing = Evidence.parse(window.domain)
            run, _ = solver.solve(nothing)
            assert isinstance(run, GridMessages)
            checks = GridDiagnostics(run, nothing, FreePixels(window, nothing).free)
            if (gap := checks.mode_gap(tolerance, budget)) < tolerance:
                return gap
        return super().mode_gap(tolerance, budget, sweep_work)

    def _weakest_window(self) -> Grid:
        """Return, with the evidence in its unary weights, the square in which those say least."""
        run, step = self.run, _WINDOW // 4
        rows = run.unary[1 : run.height + 1 : 4, 0, :, : (run.width + 1) // 2]  # an eighth of all
        # The lead of the best state over the next, as one forbidden state tells little.
        leads = -np.maximum(np.sort(rows, axis=1)[:, -2:].min(axis=1), -_CLEAR_LEAD)
        blocks = sliding_window_view(leads, (_WINDOW // 4, _WINDOW // 2))[
            :: step // 4, :: step // 2
        ]
        sums = blocks.sum(axis=(2, 3))
        corner = step * np.array(np.unravel_index(sums.argmin(), sums.shape))
        top, left = np.minimum(corner, np.subtract(self.free.shape, _WINDOW))
        r, c = np.mgrid[top : top + _WINDOW, left : left + _WINDOW]

        def cropped(edges: EdgeArrays) -> EdgeArrays:
            return edges[0][r[:, :-1], c[:, :-1]], edges[1][r[:-1], c[:-1]]

        pairwise, weights = run.grid.pairwise, run.grid.edge_weights
        return Grid(
            run.unary[r + 1, c % 2, :, c // 2],
            cropped(pairwise) if isinstance(pairwise, tuple) else pairwise,
            None if weights is None else cropped(weights),
        )

    def rival(self, push: float) -> Run:
        """Oppose each pixel's belief, in all the messages that its neighbours send it."""
        run = self.run
        rival = GridMessages(run.solver, self.evidence)
        rival.relaxation = Relaxation(run.solver, ROUGH_TOL)
        logs = run.log_belief_planes()
        places = np.linspace(0, 1, run.n_states)[:, None]
        with np.errstate(invalid="ignore"):  # in the padding
            start = opposed(logs.max(axis=2, keepdims=True) - logs, places, push)
        rival.receive(start)
        return rival
