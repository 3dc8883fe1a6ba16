"""The parameters of a mixture of trees, and the sums over them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pgm_ext._kernels import trees_dependency
from pgm_ext._utils.checks import (
    as_floats,
    as_probabilities,
    check_entries,
    check_memory,
    check_shape,
)
from pgm_ext._utils.frames import Codes, Schema
from pgm_ext._utils.numerics import draw_key, offsets_of, safe_log
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.learning.trees import NO_PARENT

_CELLS_PER_CHUNK = 2**22
_SUM_TOLERANCE = 0.01  # as in `as_probabilities`


@dataclass(frozen=True, eq=False)
class MixtureParameters:
    """K weighted forests over the columns of a table.

    Attributes
    ----------
    schema
        The columns and their states.
    weights
        (K,): the probability of each component.
    parents, orders, tables
        The components, as in `pgm_ext.learning.trees.Forests`.
    """

    schema: Schema
    weights: FloatArray
    parents: IntArray
    orders: IntArray
    tables: FloatArray

    def check(self) -> None:
        """Refuse arrays that do not make a mixture, before the kernel reads them unchecked.

        EM builds parameters in its inner loop, so the constructor leaves this to the model.
        """
        if not isinstance(self.schema, Schema):
            raise ValueError(f"schema must be a Schema, not a {type(self.schema).__name__}.")
        dtypes = {"weights": float, "parents": np.intp, "orders": np.intp, "tables": float}
        for name, dtype in dtypes.items():
            if getattr(getattr(self, name), "dtype", "") != np.dtype(dtype):
                raise ValueError(f"{name} must be an array of {np.dtype(dtype)}.")
        sizes, parents = self.schema.cardinalities, self.parents
        shape = len(as_probabilities(self.weights, "weights", (None,))), len(sizes)
        check_shape(parents, "parents", shape)
        in_range = (parents >= NO_PARENT) & (parents < len(sizes))
        check_entries(parents, in_range, "parents", "an index in range")
        check_shape(self.orders, "orders", shape)
        if (np.sort(self.orders) != np.arange(len(sizes))).any():
            raise ValueError(f"Each row of orders must list 0 to {len(sizes) - 1} once.")
        places, is_root = np.argsort(self.orders), parents == NO_PARENT
        follows = is_root | (np.take_along_axis(places, parents, axis=1) < places)
        check_entries(parents, follows, "parents", "before their children in orders")
        tables = as_floats(self.tables, "tables", (shape[0], sizes.sum(), sizes.max()))
        check_entries(tables, tables >= 0, "tables", "non-negative")
        sums = np.add.reduceat(tables, offsets_of(sizes)[:-1], axis=1)
        unused = np.arange(sizes.max()) >= np.where(is_root, 1, sizes[parents])[..., None]
        check_entries(sums, unused | (abs(sums - 1) <= _SUM_TOLERANCE), "The sum of tables", "1")

    def kernel(self, log_evidence: FloatArray | None = None) -> trees_dependency.Trees:
        """Return the trees in compiled form, with a log weight on each state of an empty cell."""
        return trees_dependency.Trees(
            offsets_of(self.schema.cardinalities),
            self.parents,
            self.orders,
            safe_log(self.tables),
            np.zeros(self.tables.shape[1]) if log_evidence is None else log_evidence,
        )

    def chunks(self, n_rows: int) -> list[slice]:
        """Split rows into runs that the kernel finishes in a moment."""
        step = _CELLS_PER_CHUNK // self.parents.size + 1
        return [slice(start, start + step) for start in range(0, n_rows, step)]

    def log_joint(self, codes: Codes, log_evidence: FloatArray | None = None) -> FloatArray:
        """Return log P(row, component), (n_rows, K), with empty cells summed out."""
        check_memory(24 * len(codes) * len(self.weights), f"The components of {len(codes):,} rows")
        trees = self.kernel(log_evidence)
        result = np.empty((len(codes), len(self.weights)))
        for rows in self.chunks(len(codes)):
            result[rows] = trees.log_likelihoods(as_rows(codes[rows]))
        result += safe_log(self.weights)
        return result

    def log_likelihoods(self, codes: Codes) -> FloatArray:
        """Return each row's log-likelihood."""
        result = np.empty(len(codes))
        for rows in self.chunks(len(codes)):
            result[rows] = normalize(self.log_joint(codes[rows]))[1]
        return result

    def draw(self, n_rows: int, rng: np.random.Generator) -> Codes:
        """Return random rows."""
        components = rng.choice(len(self.weights), n_rows, p=self.weights)
        return trees_dependency.draw_rows(
            offsets_of(self.schema.cardinalities),
            self.parents,
            self.orders,
            np.ascontiguousarray(self.tables.swapaxes(1, 2)),
            components,
            draw_key(rng),
        )


def as_rows(codes: Codes) -> NDArray[np.int16]:
    """Lay out codes as the kernel reads them."""
    return np.ascontiguousarray(codes, np.int16)


def normalize(log_joint: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the posteriors along the last axis, and their log normalisers.

    An impossible row gives zeros and -inf.
    """
    posteriors = np.array(log_joint, float, order="C")
    log_normalisers = np.empty(posteriors.shape[:-1])
    trees_dependency.softmax_rows(posteriors, log_normalisers)
    return posteriors, log_normalisers
