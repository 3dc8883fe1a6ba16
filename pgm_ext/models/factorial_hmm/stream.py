"""Filtering a factorial HMM one reading at a time."""

import math
from collections.abc import Hashable, Mapping
from typing import TypeAlias, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pgm_ext._utils.checks import as_floats, check_shape
from pgm_ext._utils.types import FloatArray, Kind
from pgm_ext.errors import ImpossibleEvidenceError
from pgm_ext.inference.chains.filtering import OnlineFilter
from pgm_ext.inference.results import Score
from pgm_ext.models.factorial_hmm.parameters import FactorialParameters
from pgm_ext.models.factorial_hmm.queries import state_labels

Reading: TypeAlias = ArrayLike | pd.Series | Mapping[Hashable, float | None] | None


class FactorialStream:
    """The filter of `FactorialHMM.stream`, which can be pickled and resumed.

    It keeps the parameters that the model had, and one message over the joint states.

    Attributes
    ----------
    kind
        "exact".
    """

    kind: Kind = "exact"

    def __init__(self, parameters: FactorialParameters) -> None:
        self._parameters, self._filter = parameters, OnlineFilter(parameters)
        self._labels, self._shape = state_labels(parameters), (parameters.n_outputs,)
        self._columns = parameters.columns
        self._limits = parameters.family.limits.tolist() if parameters.family else None

    @property
    def n_steps(self) -> int:
        """The number of readings so far."""
        return self._filter.n_steps

    @property
    def log_likelihood(self) -> Score:
        """That of the readings so far, in nats."""
        return Score(self._filter.log_likelihood, self.kind)

    def update(self, reading: Reading = None) -> pd.Series:
        """Take one step; return the marginals given all the readings, by (chain, state).

        `reading` holds a number for each output, with NaN for a missing one. A dictionary or a
        Series is matched to the columns that the model was fitted to, or else to those of the first
        such reading, in its order. A dictionary may leave some out. With no reading, time passes
        unobserved. A reading that is refused, as an impossible one is, leaves the stream as it was.
        """
        cells, columns = self._plain(reading), self._columns or self._names_in(reading)
        cells = self._checked(reading, columns) if cells is None else cells
        marginals = self._filter.advance(cells)
        if marginals is None:
            raise ImpossibleEvidenceError(f"The reading at step {self.n_steps} is impossible.")
        self._columns = columns
        return pd.Series(marginals, self._labels, copy=False)

    def _names_in(self, reading: Reading) -> tuple[Hashable, ...] | None:
        """Return the labels of a reading that names every output, other than by its number."""
        if not isinstance(reading, dict | pd.Series) or (len(reading),) != self._shape:
            return None
        names = tuple(reading.keys())
        return None if set(names) == set(range(len(names))) or len(names) == 1 else names

    def _plain(self, reading: Reading) -> list[float] | None:
        """Return the cells of a reading that is plainly valid and complete, which is quick."""
        if type(reading) is np.ndarray or isinstance(reading, np.number):
            reading = reading.tolist()
        cells = cast("list[float]", reading if isinstance(reading, list) else [reading])
        if (len(cells),) != self._shape or not {float, int}.issuperset(map(type, cells)):
            return None
        if self._limits is None:
            return cells if math.isfinite(sum(cells)) else None
        pairs = zip(cells, self._limits, strict=True)
        return cells if all(0 <= y < limit and not y % 1 for y, limit in pairs) else None

    def _checked(self, reading: Reading, columns: tuple[Hashable, ...] | None) -> list[float]:
        name = f"The reading at step {self.n_steps}"
        if isinstance(reading, Mapping):
            known = list(columns or range(self._shape[0]))
            if unknown := [key for key in reading if key not in known]:
                raise ValueError(f"{name} has the unknown output {unknown[0]!r}; use {known}.")
            reading = np.array([reading.get(key) for key in known], object)
        elif isinstance(reading, pd.Series) and columns is not None:
            if absent := [column for column in columns if column not in reading.index]:
                raise ValueError(f"{name} has no output {absent[0]!r}.")
            reading = reading.loc[list(columns)]
        cells: FloatArray = np.full(self._shape, np.nan)
        if reading is not None:
            cells = np.atleast_1d(as_floats(reading, name, missing=True))
        check_shape(cells, name, self._shape)
        if self._parameters.family is not None:
            self._parameters.family.check(cells[None], name, columns)
        return list(cells.tolist())

    def __repr__(self) -> str:
        return f"<{type(self).__name__} after {self.n_steps:,} steps ({self.kind})>"
