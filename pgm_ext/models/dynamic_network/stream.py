"""Filtering one reading at a time."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pgm_ext._utils.states import MISSING
from pgm_ext._utils.types import State, Variable
from pgm_ext.inference.results import Score
from pgm_ext.inference.slices.passes import SlicePasses, Targets
from pgm_ext.inference.tables.rows.cells import Column
from pgm_ext.models.dynamic_network.queries import (
    ClusterNames,
    Variables,
    plan_filter,
    read_clusters,
    slice_passes,
)
from pgm_ext.models.dynamic_network.sequences import lay_out
from pgm_ext.networks.slices import Slices


class NetworkStream:
    """The filter of `DynamicNetwork.stream`, which can be pickled and resumed.

    It keeps the CPDs that the model had, and one message over the interface.

    Attributes
    ----------
    kind
        "exact", or "estimate" if the message is projected onto clusters.
    """

    def __init__(self, slices: Slices, variables: Variables, clusters: ClusterNames) -> None:
        self._slices = slices
        self._clusters, self.kind = plan_filter(slices, read_clusters(slices, clusters))
        self._columns, self._labels = lay_out(slices, variables)
        self._codes = {
            name: (place, {state: code for code, state in enumerate(states)})
            for place, (name, states) in enumerate(zip(slices.names, slices.states, strict=True))
        }
        self._empty = np.full((len(slices.names), 1), MISSING, np.int32)
        self._belief = self._passes.origin

    @property
    def n_steps(self) -> int:
        """The number of readings so far."""
        return self._belief.n_steps

    @property
    def log_likelihood(self) -> Score:
        """That of the readings so far, in nats."""
        return Score(self._belief.log_likelihood, self.kind)

    def update(self, row: Mapping[Any, State] | pd.Series | None = None) -> pd.Series:
        """Take one step; return the marginals given all the readings, by (variable, state).

        `row` gives the states of some variables; with none, time passes unobserved. A reading that
        is refused, as an impossible one is, leaves the stream as it was.
        """
        if not isinstance(row, dict):
            row = _as_dictionary(row)
        cells, marginals = self._empty.copy(), np.zeros((1, len(self._labels)))
        for name, cell in row.items():
            try:
                place, codes = self._codes[name]
                cells[place, 0] = codes[cell]
            except (KeyError, TypeError):
                place, code = self._read(name, cell)
                cells[place, 0] = code
        self._belief = self._passes.advance(self._belief, cells, Targets(marginals, self._columns))
        return pd.Series(marginals[0], self._labels, copy=False)

    def _read(self, name: Variable, cell: State) -> tuple[int, int]:
        """Return the variable and the code of a cell that is not plainly one of its states."""
        if name not in self._codes:
            raise ValueError(f"The model has no variable {name!r}; it has {list(self._codes)}.")
        place, code = self._codes[name][0], np.full(1, MISSING, np.int32)
        if pd.isna(cell) is not True:
            series = pd.Series([cell], [self.n_steps])
            Column(name, series, self._slices.states[place]).read(0, code)
        return place, code.item()

    @cached_property
    def _passes(self) -> SlicePasses:
        passes = slice_passes(self._slices, self._clusters)
        assert passes is not None
        return passes

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_passes"}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} after {self.n_steps:,} steps ({self.kind})>"


def _as_dictionary(row: Mapping[Any, State] | pd.Series | None) -> dict[Any, State]:
    if isinstance(row, pd.Series):
        return dict(zip(row.index.tolist(), row.tolist(), strict=True))
    if not isinstance(row, Mapping | None):
        raise TypeError(
            f"row must be a dictionary or a Series of states by variable, not {type(row).__name__}."
        )
    return dict(row or {})
