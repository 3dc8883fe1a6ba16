"""The grid form: pixels with K states each, joined to their four neighbours."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pgm_ext._utils.checks import as_floats, check_entries, check_memory
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.networks.domain import Coordinates, Domain
from pgm_ext.networks.lazy import ArrayNetwork

EdgeArrays = tuple[FloatArray, FloatArray]
"""An array over the horizontal edges, (H, W-1, ...), and one over the vertical, (H-1, W, ...)."""

ENDS = (np.s_[:, :-1], np.s_[:, 1:]), (np.s_[:-1, :], np.s_[1:, :])
"""The slices of an image that give the two ends of the horizontal edges, and of the vertical."""


class GridMarginals(NamedTuple):
    """The marginals of a grid's factors, shaped like their log-potentials."""

    unary: FloatArray
    horizontal: FloatArray
    vertical: FloatArray


class Grid(ArrayNetwork):
    """A pairwise Markov network over the variables ``(row, column)``. Its arrays are trusted.

    Its weight is exp(Σ_i unary_i(x_i) + Σ_ij edge_weights_ij · pairwise_ij(x_i, x_j)). `GridMRF` is
    the subclass that validates its arrays.

    Parameters
    ----------
    unary
        (H, W, K) log-potentials.
    pairwise
        A Potts strength as a 0-d array, one (K, K) table, or a table per edge as `EdgeArrays`.
    edge_weights
        What multiplies a strength or a shared table on each edge, or None for 1.
    """

    unary: FloatArray
    pairwise: FloatArray | EdgeArrays
    edge_weights: EdgeArrays | None
    _read_only = (*ArrayNetwork._read_only, "unary", "pairwise", "edge_weights")

    def __init__(
        self,
        unary: FloatArray,
        pairwise: FloatArray | EdgeArrays,
        edge_weights: EdgeArrays | None = None,
    ) -> None:
        height, width, n_states = unary.shape
        pixels = Coordinates(range(height), range(width))
        sizes = np.full(height * width, n_states, dtype=np.intp)
        super().__init__(Domain(pixels, sizes, shape=(height, width)))
        self.__dict__.update(unary=unary, pairwise=pairwise, edge_weights=edge_weights)

    @cached_property
    def has_hard_edges(self) -> bool:
        """Whether the pairwise log-potentials hold -inf."""
        parts = self.pairwise if isinstance(self.pairwise, tuple) else [self.pairwise]
        return any(part.min(initial=0) == -np.inf for part in parts)

    def shared_table(self) -> FloatArray:
        """Return the (K, K) table that the edges share, before their weights."""
        assert not isinstance(self.pairwise, tuple)
        if self.pairwise.ndim:
            return self.pairwise
        n_states = self.unary.shape[2]
        check_memory(9 * n_states**2, f"The table of a Potts model with {n_states:,} states")
        return np.where(np.eye(n_states, dtype=bool), self.pairwise, 0)

    def edge_tables(self, axis: int) -> FloatArray:
        """Return the log table of every horizontal (`axis` 0) or vertical (1) edge."""
        if isinstance(self.pairwise, tuple):
            return self.pairwise[axis]
        table = self.shared_table()
        if self.edge_weights is not None:
            return _scaled(table, self.edge_weights[axis][..., None, None])
        return np.broadcast_to(table, self.unary[ENDS[axis][0]].shape[:2] + table.shape)

    def factor_scopes(self) -> list[IntArray]:
        """Return the pixels, the horizontal edges and the vertical edges, each row by row."""
        pixels = np.arange(len(self)).reshape(self.domain.shape)
        edges = [np.stack([pixels[a].ravel(), pixels[b].ravel()], axis=1) for a, b in ENDS]
        return [pixels.reshape(-1, 1), *edges]

    def log_tables(self) -> list[FloatArray]:
        """Return the log-potentials in the order of `factor_scopes`."""
        n_states = self.unary.shape[2]
        edges = [self.edge_tables(axis).reshape(-1, n_states, n_states) for axis in range(2)]
        return [self.unary.reshape(-1, n_states), *edges]

    @property
    def n_entries(self) -> int:
        """The number of entries in the tables of all the factors."""
        height, width, n_states = self.unary.shape
        return self.unary.size + (2 * height * width - height - width) * n_states**2

    def split_statistics(self, statistics: FloatArray) -> GridMarginals:
        """Cut the `statistics` of any engine's `expect` into the marginals of pixels and edges."""
        height, width, n_states = self.unary.shape
        cuts = np.cumsum([self.unary.size, height * (width - 1) * n_states**2])
        unary, horizontal, vertical = np.split(statistics, cuts)
        return GridMarginals(
            unary.reshape(self.unary.shape),
            horizontal.reshape(height, width - 1, n_states, n_states),
            vertical.reshape(height - 1, width, n_states, n_states),
        )

    def log_weight(self, states: ArrayLike) -> float:
        """Return the sum of the log-potentials at an (H, W) image of states."""
        values = as_floats(states, "states", self.domain.shape)
        valid = (values >= 0) & (values < self.unary.shape[2]) & (values == np.floor(values))
        check_entries(values, valid, "states", "a state index")
        image = values.astype(np.intp)
        result = np.take_along_axis(self.unary, image[..., None], axis=2).sum()
        for axis, (first, second) in enumerate(ENDS):
            if isinstance(self.pairwise, tuple):
                places = np.indices(image[first].shape, sparse=True)
                terms = self.pairwise[axis][*places, image[first], image[second]]
            else:
                terms = self.shared_table()[image[first], image[second]]
            weights = self.edge_weights
            result += (terms if weights is None else _scaled(terms, weights[axis])).sum()
        return float(result)

    def transposed(self) -> "Grid":
        """Return the grid with rows and columns exchanged, on views of the same arrays."""
        pairwise, weights = self.pairwise, self.edge_weights
        return Grid(
            self.unary.swapaxes(0, 1),
            _exchanged(pairwise) if isinstance(pairwise, tuple) else pairwise,
            None if weights is None else _exchanged(weights),
        )


def _exchanged(edges: EdgeArrays) -> EdgeArrays:
    return edges[1].swapaxes(0, 1), edges[0].swapaxes(0, 1)


def _scaled(log_values: FloatArray, weights: FloatArray) -> FloatArray:
    """Multiply, so that a weight of zero cuts its edge even where the table holds -inf."""
    return np.where(weights == 0, 0, log_values) * weights
