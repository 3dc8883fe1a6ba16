"""The parameters of a mixture of trees, and the sums over them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pgm_ext._kernels import trees_dependency
from pgm_ext._utils.checks import check_memory
from pgm_ext._utils.frames import Codes, Schema
from pgm_ext._utils.numerics import draw_key, offsets_of, safe_log
from pgm_ext._utils.types import FloatArray, IntArray

_CELLS_PER_CHUNK = 2**22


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
    peaks = np.maximum(log_joint.max(axis=-1, keepdims=True), np.finfo(float).min)
    posteriors = np.exp(log_joint - peaks)
    sums = posteriors.sum(axis=-1, keepdims=True)
    posteriors /= np.maximum(sums, 1)
    return posteriors, (peaks + safe_log(sums))[..., 0]
