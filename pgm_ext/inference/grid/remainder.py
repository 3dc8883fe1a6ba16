"""What the evidence leaves of a grid: how wide it is, and its factor tables."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from scipy import ndimage

from pgm_ext._utils.types import BoolArray, FloatArray, IntArray
from pgm_ext.inference.array_policy import Remainder
from pgm_ext.inference.budget import affords_lattice, hopeful_work
from pgm_ext.inference.grid.base import join_statistics
from pgm_ext.inference.tables.ordering import eliminates_within
from pgm_ext.networks.evidence import FREE, Evidence
from pgm_ext.networks.grid import ENDS, Grid
from pgm_ext.networks.tables import FactorTables

_FIRST_WINDOW = 48  # pixels a side; its elimination takes about 2 ms


def log_tables_at(grid: Grid, axis: int, rows: IntArray, columns: IntArray) -> FloatArray:
    """Return the (..., K, K) log tables of some horizontal (`axis` 0) or vertical edges."""
    states = np.arange(grid.unary.shape[2])
    places = rows[..., None, None], columns[..., None, None]
    return _log_entries(grid, axis, *places, states[:, None], states)


def _log_entries(grid: Grid, axis: int, *index: IntArray) -> FloatArray:
    """Return the edges' log weights at the broadcast (row, column, state, state)."""
    if isinstance(grid.pairwise, tuple):
        return grid.pairwise[axis][index]
    weights = np.ones(index[0].shape)
    if grid.edge_weights is not None:
        weights = grid.edge_weights[axis][index[:2]]
    return np.where(weights == 0, 0, grid.shared_table()[index[2:]]) * weights


class FreePixels:
    """The pixels that the evidence and the unary zeros leave more than one state.

    Attributes
    ----------
    states
        (H, W): the one state of each other pixel, and `FREE` for these.
    sizes
        (H, W): the number of states that remain.
    links
        Flags the horizontal and the vertical edges between free pixels. Those of weight zero are
        left out, unless `cut_edges` are wanted for their marginals.
    """

    def __init__(self, grid: Grid, evidence: Evidence, *, cut_edges: bool = False) -> None:
        self.grid, self.states = grid, evidence.states.reshape(grid.domain.shape)
        self.sizes = np.where(self.states == FREE, grid.unary.shape[2], 1)
        if grid.unary.min() == -np.inf:
            self.sizes = np.minimum(self.sizes, (grid.unary > -np.inf).sum(axis=2))
            settled = (self.sizes <= 1) & (self.states == FREE)
            self.states = np.where(settled, grid.unary.argmax(axis=2), self.states)
        self.free = self.states == FREE
        self.links = [self.free[a] & self.free[b] for a, b in ENDS]
        if not cut_edges and not isinstance(grid.pairwise, tuple):
            for links, weights in zip(
                self.links, grid.edge_weights or np.ones((2, 1)), strict=True
            ):
                links &= np.not_equal(weights, 0) & grid.pairwise.any()

    @property
    def n_entries(self) -> int:
        """The entries of the `remainder`."""
        n_links = sum(map(np.count_nonzero, self.links))
        return int(self.grid.unary.size + n_links * self.grid.unary.shape[2] ** 2)

    def settling_all_but(self, positions: Sequence[int]) -> IntArray:
        """Return `states`, flat, with a state for the parts that hold none of some pixels.

        No edge may hold a zero. Those pixels' joint is then as it was.
        """
        cells = np.zeros([2 * side - 1 for side in self.free.shape], dtype=bool)
        cells[::2, ::2], cells[::2, 1::2], cells[1::2, ::2] = self.free, *self.links
        parts = ndimage.label(cells)[0][::2, ::2].ravel()
        states = self.states.ravel().copy()
        [others] = np.nonzero(self.free.ravel() & ~np.isin(parts, parts[list(positions)]))
        states[others] = self.grid.unary.reshape(len(states), -1)[others].argmax(axis=1)
        return states

    def may_be_narrow(self, work: float) -> bool:
        """Say whether exact inference might take under `work`; a wide grid is refused quickly."""
        n_states = int(self.sizes.min(where=self.free, initial=self.grid.unary.shape[2]))
        across, down = self.links
        squares, side = across[:-1] & across[1:] & down[:, :-1] & down[:, 1:], 2
        n_entries = self.n_entries
        while n_squares := int(np.count_nonzero(squares)):
            if not affords_lattice(side, n_squares, n_states, n_entries, work):
                return False
            squares = squares[:-1] & squares[1:]
            squares, side = squares[:, :-1] & squares[:, 1:], side + 1
        if self.free.all() and across.all() and down.all():
            return True
        hopeful = hopeful_work(n_entries, work)
        return all(eliminates_within(*w, hopeful) for w in self._windows())

    def _windows(self) -> Iterator[tuple[IntArray, IntArray]]:
        """Yield the sizes and links of ever larger squares about the freest spot, and last all."""
        side, shape = _FIRST_WINDOW, self.free.shape
        counts = self.free.astype(np.int32)
        for axis in range(2):
            counts = np.add.reduceat(counts, np.arange(0, shape[axis], side), axis=axis)
        centre = side * np.array(np.unravel_index(counts.argmax(), counts.shape)) + side // 2
        while True:
            top, left = np.clip(centre - side // 2, 0, np.maximum(np.subtract(shape, side), 0))
            sizes = self.sizes[top : top + side, left : left + side]
            height, width = sizes.shape
            across = self.links[0][top : top + height, left : left + width - 1]
            down = self.links[1][top : top + height - 1, left : left + width]
            yield np.maximum(sizes, 1).ravel(), np.concatenate(_pairs(sizes.shape, [across, down]))
            if sizes.shape == shape:
                return
            side = 2 * side if 6 * sizes.size < self.free.size else max(shape)

    def remainder(self) -> Remainder:
        """Return a factor per pixel and per link; the other edges go into their free end."""
        grid, states = self.grid, self.states
        unary, every = grid.unary.copy(), np.arange(grid.unary.shape[2])
        for axis, (a, b) in enumerate(ENDS):
            rows, columns = np.nonzero(~self.free[a])
            index = rows[:, None], columns[:, None], states[a][rows, columns, None], every
            unary[b][rows, columns] += _log_entries(grid, axis, *index)
            rows, columns = np.nonzero(self.free[a] & ~self.free[b])
            index = rows[:, None], columns[:, None], every, states[b][rows, columns, None]
            unary[a][rows, columns] += _log_entries(grid, axis, *index)
        edges = [log_tables_at(grid, axis, *np.nonzero(self.links[axis])) for axis in range(2)]
        scopes = [np.arange(states.size)[:, None], *_pairs(states.shape, self.links)]
        logs = [unary.reshape(states.size, -1), *edges]
        return Remainder(FactorTables.from_groups(grid.domain, scopes, logs), self._summarise)

    def _summarise(self, marginals: FloatArray) -> FloatArray:
        """Return the marginals of all the grid's factors; a settled end makes one a product."""
        unary = self.grid.unary
        n_across = np.count_nonzero(self.links[0]) * unary.shape[2] ** 2
        pixels, *linked = np.split(marginals, [unary.size, unary.size + n_across])
        beliefs = pixels.reshape(unary.shape)

        def edges(axis: int) -> FloatArray:
            first, second = ENDS[axis]
            tables = beliefs[first][..., None] * beliefs[second][..., None, :]
            tables[self.links[axis]] = linked[axis].reshape(-1, *tables.shape[2:])
            return tables

        return join_statistics(self.grid, beliefs, [partial(edges, axis) for axis in range(2)])


def _pairs(shape: tuple[int, ...], links: Sequence[BoolArray]) -> list[IntArray]:
    """Return the (n, 2) positions of the ends of the flagged horizontal and vertical edges."""
    pixels = np.arange(shape[0] * shape[1]).reshape(shape)
    return [
        np.column_stack([pixels[a][flags], pixels[b][flags]])
        for (a, b), flags in zip(ENDS, links, strict=True)
    ]
