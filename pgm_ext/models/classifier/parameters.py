"""What a classifier has learned."""

from dataclasses import dataclass
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pgm_ext._utils.checks import as_probabilities, check_entries
from pgm_ext._utils.frames import Schema
from pgm_ext._utils.stored import check_names, check_reals, check_type
from pgm_ext._utils.types import FloatArray, IntArray, State, Variable
from pgm_ext.inference.tables.rows.tree import States
from pgm_ext.models.classifier.features import Categories, Feature, Intervals
from pgm_ext.models.classifier.structures import Parents

_WIDEST_LABEL = 16  # bytes; the dtype of text is stored without its width


@dataclass(frozen=True, eq=False)
class ClassifierParameters:
    """A Bayesian network over the features and, last, the class.

    Attributes
    ----------
    names
        The features' columns, and then the class.
    features
        How each column's cells become states.
    labels, label_dtype
        The classes in ascending order, and the NumPy dtype that they came in.
    parents, tables
        Each variable's parents, and its table with the axes (child, *parents).
    """

    names: tuple[Variable, ...]
    features: tuple[Feature, ...]
    labels: tuple[State, ...]
    label_dtype: str
    parents: Parents
    tables: tuple[FloatArray, ...]

    @property
    def classes(self) -> NDArray[Any]:
        """The labels as an array."""
        return np.array(self.labels, self.label_dtype)

    @property
    def sizes(self) -> IntArray:
        """Each variable's number of states."""
        return np.array([*(len(feature.values) for feature in self.features), len(self.labels)])

    @property
    def schema(self) -> Schema:
        """The variables and their states."""
        states = (*(feature.states for feature in self.features), self.labels)
        return Schema(self.names, states, ("object",) * len(states))

    def encode(self, frame: pd.DataFrame) -> States:
        """Return the states of a frame that has the features' columns in order."""
        codes = np.empty(frame.shape, np.int32, order="F")
        for place, (_, column) in enumerate(frame.items()):
            codes[:, place] = self.features[place].encode(column)
        return codes

    def decode(self, codes: IntArray) -> pd.DataFrame:
        """Return the features' states as cells, with its median for an interval."""
        values = tuple(tuple(feature.values) for feature in self.features)
        dtypes = tuple(feature.dtype for feature in self.features)
        return Schema(self.names[:-1], values, dtypes).decode(codes)

    def check(self) -> None:
        """Refuse parts that do not make a network in which every row is possible."""
        n_variables = len(self.features) + 1
        check_names(self.names, "names", max(n_variables, 2))
        check_names(self.labels, "labels", len(self.labels) or 1)
        check_type(self.label_dtype, "label_dtype", str)
        if np.dtype(self.label_dtype).itemsize > _WIDEST_LABEL or self.classes.shape != (
            len(self.labels),
        ):
            raise ValueError("labels must be single values of a plain dtype.")
        for feature in self.features:
            if not isinstance(feature, Intervals | Categories):
                raise ValueError(f"A feature must not be a {type(feature).__name__}.")
            feature.check()
        if not len(self.parents) == len(self.tables) == n_variables:
            raise ValueError(f"There must be parents and a table for {n_variables} variables.")
        sizes = self.sizes
        for child, (parents, table) in enumerate(zip(self.parents, self.tables, strict=True)):
            name = f"The table of {self.names[child]!r}"
            check_names(parents, "parents", len(parents))
            if any(type(parent) is not int or not 0 <= parent < n_variables for parent in parents):
                raise ValueError(f"The parents of {self.names[child]!r} must be variables' places.")
            check_reals(table, name, tuple(sizes[[child, *parents]].tolist()))
            check_entries(table, table > 0, name, "positive")
            as_probabilities(table.T, name)
        if not nx.is_directed_acyclic_graph(nx.DiGraph(dict(enumerate(self.parents)))):
            raise ValueError("parents must form no cycle.")
