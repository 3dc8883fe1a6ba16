"""What the Bayesian structure learners share."""

import copy
from typing import Any, Generic, Self, TypeVar

import networkx as nx
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import gammaln
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from pgm_ext._utils.frames import Schema
from pgm_ext._utils.types import FloatArray, IntArray, Variable
from pgm_ext.learning.pair_counts import PairCounter
from pgm_ext.learning.trees import maximum_forests

Parameters = TypeVar("Parameters")

# A prior of mass 1 predicts worse than independent columns where a table has a few rows to a cell.
_SPARSE_ROWS_PER_CELL = 50
_DECISIVE_NATS = 100.0


class StructureLearner(BaseEstimator, Generic[Parameters]):
    """The conventions of `pgmpy.causal_discovery`, derived on demand from `parameters_`."""

    parameters_: Parameters

    @property
    def causal_graph_(self) -> Any:
        """The best structure, as a pgmpy network with CPDs."""
        raise NotImplementedError

    @property
    def adjacency_matrix_(self) -> pd.DataFrame:
        """`causal_graph_` as a frame of zeros and ones, [parent, child]."""
        return self._frame(nx.to_numpy_array(self.causal_graph_, dtype=int, weight=None))

    @property
    def variables_(self) -> list[Variable]:
        """The column names."""
        return list(self._schema.columns)

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        """The column names, as an array."""
        return self._schema.labels.to_numpy(object)

    @property
    def n_features_in_(self) -> int:
        """The number of columns."""
        return len(self._schema.columns)

    def copy(self) -> Self:
        """Return an independent copy."""
        return copy.deepcopy(self)

    @property
    def _fitted(self) -> Parameters:
        if "parameters_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted; call fit first.")
        return self.parameters_

    @property
    def _schema(self) -> Schema:
        return self._fitted.schema  # type: ignore[attr-defined]

    def _frame(self, values: NDArray[Any]) -> pd.DataFrame:
        return pd.DataFrame(values, self._schema.labels, self._schema.labels, copy=True)


def pair_evidence(
    counter: PairCounter, counts: FloatArray, sample_size: float
) -> tuple[FloatArray, FloatArray]:
    """Return each column's log marginal likelihood, and each pair's log Bayes factor for an edge.

    Every table has a Dirichlet prior of mass `sample_size`, spread evenly over its cells.
    """
    shares = 1 / counter.cardinalities[counter.column_of]
    n_rows = counter.sum_states(counts.diagonal())[0]
    constant = gammaln(sample_size) - gammaln(sample_size + n_rows)
    singles = constant + counter.sum_states(_log_rise(sample_size * shares, counts.diagonal()))
    pairs = counter.sum_blocks(_log_rise(np.outer(sample_size * shares, shares), counts))
    return singles, (pairs + pairs.T) / 2 + constant - (singles + singles[:, None])


def is_sparse(cardinalities: IntArray, n_rows: float) -> bool:
    """Tell whether the largest pair's table has so few rows to a cell that the prior matters."""
    return bool(n_rows < _SPARSE_ROWS_PER_CELL * np.sort(cardinalities)[-2:].prod())


def empirical_sample_size(counter: PairCounter, counts: FloatArray) -> float:
    """Return the power of 2 that gives the best tree the most evidence, or 1 if that is near."""

    def evidence(sample_size: float) -> float:
        singles, factors = pair_evidence(counter, counts, sample_size)
        [parents], _ = maximum_forests(factors[None])
        return float(singles.sum() + factors[parents, np.arange(len(parents))][parents >= 0].sum())

    # A prior that outweighs the rows would leave them nothing to say.
    n_rows, size = counter.sum_states(counts.diagonal())[0], 1.0
    first = best = evidence(size)
    while 2 * size <= n_rows and (following := evidence(2 * size)) > best:
        size, best = 2 * size, following
    return size if best > first + _DECISIVE_NATS else 1.0


def _log_rise(prior: FloatArray, counts: FloatArray) -> FloatArray:
    return gammaln(prior + counts) - gammaln(prior)
