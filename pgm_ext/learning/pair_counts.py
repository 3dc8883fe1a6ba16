"""Weighted counts of every pair of states in a table, on which all tree learning rests."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from pgm_ext._kernels import trees_dependency, trees_pairs
from pgm_ext._utils.checks import check_memory
from pgm_ext._utils.frames import Codes, Schema
from pgm_ext._utils.numerics import offsets_of
from pgm_ext._utils.types import FloatArray, IntArray

_CELLS_PER_CHUNK = 2**19
# With more indicators to a column than this, tallying beats a matrix product.
_MOST_INDICATORS = 8
_WORKING_COPIES = 4


class PairCounter:
    """Counts pairs of states, for columns with the given numbers of states.

    The S states of all the columns are numbered together. In the (S, S) *counts*, block (u, v) is
    the table of that pair, and the diagonal holds each column's own counts.

    The *moments* hold the same in less room, and add up over rows too. They are the weighted Gram
    matrix of a constant and the indicators of every state but each column's first.

    Examples
    --------
    >>> PairCounter(np.array([2, 2])).count(np.array([[0, 0], [0, 1], [0, 1], [1, 1]]))[:2, 2:]
    array([[1., 2.],
           [0., 1.]])
    """

    def __init__(self, cardinalities: IntArray) -> None:
        self.cardinalities = cardinalities
        self.offsets = offsets_of(cardinalities)
        self.n_states = int(self.offsets[-1])
        self.most_states = int(cardinalities.max(initial=0))
        self.column_of = np.repeat(np.arange(len(cardinalities)), cardinalities)
        states = np.arange(self.n_states)
        self.state_of = states - self.offsets[self.column_of]
        self._kept = np.flatnonzero(self.state_of)
        self.n_moments = len(self._kept) + 1
        self._by_column = sparse.csr_array((np.ones(self.n_states), states, self.offsets))
        self._tallies = self.n_moments > _MOST_INDICATORS * len(cardinalities)

    @classmethod
    def of(cls, schema: Schema, n_tables: int = 1) -> "PairCounter":
        """Return a counter, or raise `TooLargeError` if `n_tables` of counts cannot be held."""
        sizes = schema.cardinalities
        check_memory(
            8 * (n_tables + _WORKING_COPIES) * int(sizes.sum()) ** 2,
            f"Counting the pairs of {sizes.sum():,} states in {len(sizes):,} columns",
            advice=f"Column {schema.columns[sizes.argmax()]!r} has the most, {sizes.max()}.",
        )
        return cls(sizes)

    def count(self, codes: Codes, weights: FloatArray | None = None) -> FloatArray:
        """Return the counts of complete rows, in time linear in their number."""
        moments = np.zeros((self.n_moments, self.n_moments))
        for rows in self.chunks(len(codes)):
            moments += self.moments(codes[rows], None if weights is None else weights[rows])
        return self.expand(moments)

    def chunks(self, n_rows: int) -> Iterator[slice]:
        """Split rows into runs whose indicators take a few megabytes."""
        step = max(_CELLS_PER_CHUNK // self.n_moments, 1024)
        return (slice(start, start + step) for start in range(0, n_rows, step))

    def add_moments(self, codes: Codes, weights: FloatArray, moments: FloatArray) -> None:
        """Add a chunk of complete rows to K tables of `moments`, under (n_rows, K) `weights`."""
        if self._tallies:
            for table, own in zip(moments, weights.T, strict=True):
                table += self._tally(codes[own > 0], own[own > 0])
        else:
            rows, weights = np.ascontiguousarray(codes, np.int16), np.ascontiguousarray(weights)
            trees_pairs.add_moments(self.offsets, rows, weights, moments)

    def moments(self, codes: Codes, weights: FloatArray | None) -> FloatArray:
        """Return the moments of a chunk of complete rows."""
        if self._tallies:
            return self._tally(codes, np.ones(len(codes)) if weights is None else weights)
        states = self.state_of[self._kept].astype(codes.dtype)
        return _gram(codes.T[self.column_of[self._kept]] == states[:, None], weights)

    def expected_moments(
        self, beliefs: FloatArray, covariances: FloatArray, weights: FloatArray
    ) -> FloatArray:
        """Return the moments of uncertain rows.

        Their indicators have the means `beliefs`, (n_rows, S), and the weighted sum of their
        covariances is `covariances`, (S, S).
        """
        moments = _gram(beliefs.T[self._kept], weights)
        moments[1:, 1:] += covariances[np.ix_(self._kept, self._kept)]
        return moments

    def expand(self, moments: FloatArray, prior: FloatArray | None = None) -> FloatArray:
        """Turn moments into counts, or a stack of them into a stack, and add any `prior` counts."""
        counts = np.empty((*moments.shape[:-2], self.n_states, self.n_states))
        trees_pairs.expand(self.offsets, np.ascontiguousarray(moments), prior, counts)
        return counts

    def sum_states(self, values: FloatArray) -> FloatArray:
        """Sum the rows of a vector or a matrix over each column's states."""
        return self._by_column @ values

    def sum_blocks(self, values: FloatArray) -> FloatArray:
        """Sum each block of a symmetric (S, S) array."""
        return self.sum_states(self.sum_states(values).T)

    def spread(self, total: float) -> FloatArray:
        """Return the counts of `total` rows that are spread evenly over all joint states."""
        uniform = 1 / self.cardinalities[self.column_of]
        counts = np.outer(total * uniform, uniform)
        counts[self.column_of[:, None] == self.column_of] = 0
        np.fill_diagonal(counts, total * uniform)
        return counts

    def _tally(self, codes: Codes, weights: FloatArray) -> FloatArray:
        counts = np.zeros((self.n_states, self.n_states))
        columns = np.ascontiguousarray(codes.T, np.int16)
        trees_dependency.tally_pairs(columns, self.offsets, np.ascontiguousarray(weights), counts)
        upper = counts[np.ix_(self._kept, self._kept)]
        return _bordered(upper + np.triu(upper, 1).T, upper.diagonal(), weights.sum())


def _gram(indicators: NDArray[np.bool_] | FloatArray, weights: FloatArray | None) -> FloatArray:
    """Return the moments of `indicators`, (n_indicators, n_rows)."""
    if weights is None:
        scaled = indicators.astype(np.float32)  # exact, since a chunk has under 2**24 rows
        products = scaled @ scaled.T
        return _bordered(products, products.diagonal(), indicators.shape[1])
    roots = np.sqrt(weights)
    weighted: FloatArray = np.multiply(indicators, roots)
    return _bordered(weighted @ weighted.T, weighted @ roots, weights.sum())


def _bordered(
    products: NDArray[np.floating], sums: NDArray[np.floating], total: float
) -> FloatArray:
    moments = np.empty((len(sums) + 1, len(sums) + 1))
    moments[0, 0], moments[1:, 1:] = total, products
    moments[0, 1:] = moments[1:, 0] = sums
    return moments
