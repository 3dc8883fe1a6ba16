"""What the Bayesian structure learners share."""

import copy
from typing import ClassVar, Generic, Protocol, Self, TypeVar

import networkx as nx
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pgmpy.models import DiscreteBayesianNetwork
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from pgm_ext._utils.frames import Schema
from pgm_ext._utils.stored import check_type
from pgm_ext._utils.types import Variable


class _Posterior(Protocol):
    @property
    def schema(self) -> Schema: ...


Parameters = TypeVar("Parameters", bound=_Posterior)


class StructureLearner(BaseEstimator, Generic[Parameters]):
    """The conventions of `pgmpy.causal_discovery`, derived on demand from `parameters_`."""

    parameters_: Parameters
    _posterior_type: ClassVar[type]

    def __setattr__(self, name: str, value: object) -> None:
        if name == "parameters_":
            check_type(value, name, self._posterior_type)
        super().__setattr__(name, value)

    @property
    def causal_graph_(self) -> DiscreteBayesianNetwork:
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
        return self._fitted.schema

    def _frame(self, values: NDArray[np.number]) -> pd.DataFrame:
        return pd.DataFrame(values, self._schema.labels, self._schema.labels, copy=True)
