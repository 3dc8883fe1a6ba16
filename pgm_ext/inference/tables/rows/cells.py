"""A frame's columns, matched with a network's variables and read a range of rows at a time."""

import reprlib
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pgm_ext._kernels.tables_rows_cells import recode
from pgm_ext._utils.frames import Schema
from pgm_ext._utils.states import MISSING, UNKNOWN, StateCodes, reading
from pgm_ext._utils.types import State, Variable
from pgm_ext.inference.tables.rows.tree import States

_ROWS_PER_SCAN = 2**13


class Column:
    """One variable's cells, which `StateCodes` matches with its states."""

    def __init__(self, name: Variable, series: pd.Series, states: Sequence[State]) -> None:
        self.name, self.series, self.states = name, series, states
        self._codes = StateCodes(states)
        self._lookup: dict[Any, int] = self._codes
        self._cells: Any = series.array
        self._is_coded = False  # whether the cells are state indices as they stand
        if isinstance(self._cells, pd.Categorical):
            categories = [None, *self._cells.categories.tolist()]
            self._lookup = {i: self._codes[cell] for i, cell in enumerate(categories, start=-1)}
            self._cells = self._cells.codes
            self._is_coded = all(code == index for code, index in self._lookup.items())
        elif isinstance(self._cells, pd.arrays.NumpyExtensionArray):
            self._cells = np.asarray(self._cells)

    def read(self, first: int, out: States) -> None:
        """Write the state indices of the rows from `first` on, and `MISSING` for empty cells."""
        cells = self._cells[first : first + len(out)]
        if self._is_coded:
            out[:] = cells
            return
        try:
            if isinstance(cells, np.ndarray) and cells.itemsize in (1, 2, 4, 8):
                recode(cells, self._lookup, out)
            else:
                indices, values = pd.factorize(cells)
                out[:] = np.take([*(self._codes[v] for v in values.tolist()), MISSING], indices)
        except TypeError:
            out[:] = [self._codes[c] if pd.api.types.is_hashable(c) else UNKNOWN for c in cells]
        if out.min(initial=0) == UNKNOWN:
            raise self._refusal(first + int(out.argmin()))

    def has_gaps(self) -> bool:
        """Say whether any cell is empty."""
        for first in range(0, len(self.series), _ROWS_PER_SCAN):
            codes = np.empty(min(_ROWS_PER_SCAN, len(self.series) - first), np.int32)
            self.read(first, codes)
            if codes.min() == MISSING:
                return True
        return False

    def filled(self, codes: NDArray[np.integer[Any]]) -> pd.Series:
        """Return these states as the column spells them, and in its dtype if that can hold them."""
        dtype = self.series.dtype
        if isinstance(dtype, pd.CategoricalDtype):
            categories = dtype.categories.tolist()
            names = self._spellings(categories)
            used = [names[code] for code in np.flatnonzero(np.bincount(codes)).tolist()]
            known = set(categories)
            empty = pd.Categorical([], dtype=dtype)
            if added := [name for name in used if name not in known]:
                empty = empty.add_categories(pd.Index(added, tupleize_cols=False))
            places = {name: place for place, name in enumerate(categories + added)}
            recoded = np.array([places.get(name, MISSING) for name in names], empty.codes.dtype)
            return pd.Series(pd.Categorical.from_codes(recoded[codes], dtype=empty.dtype))
        seen = [cell for cell, code in self._codes.items() if code >= 0]
        # A column of NaN alone is a float by accident.
        name = None if dtype.kind == "f" and not seen else str(dtype)
        return named_states(codes, self._spellings(seen), name)

    def _spellings(self, cells: list[Hashable]) -> list[State]:
        """Name each state as these cells do, or as they would."""
        known = {self._codes[cell]: cell for cell in cells if self._codes[cell] >= 0}
        names = list(self.states)
        if any(cell not in self._codes.places for cell in known.values()):
            as_text = all(isinstance(cell, str) for cell in known.values())
            names = [str(state) if as_text else reading(state) for state in names]
        return [known.get(place, name) for place, name in enumerate(names)]

    def _refusal(self, row: int) -> ValueError:
        part = self.series.iloc[row : row + 1]
        [cell], [label] = part.tolist(), part.index.tolist()
        alike = self._codes.spelled_alike(cell) if pd.api.types.is_hashable(cell) else []
        if alike:
            return ValueError(
                f"Column {self.name!r} holds {cell!r} in row {label!r}, which could be the state "
                f"{alike[0]!r} or {alike[1]!r}."
            )
        return ValueError(
            f"Column {self.name!r} holds the unknown state {cell!r} in row {label!r}; "
            f"its states are {reprlib.repr(list(self.states))}."
        )


def named_states(
    codes: NDArray[np.integer[Any]], names: Sequence[State], dtype: str | None = None
) -> pd.Series:
    """Return state indices as `names`, in the `dtype` if it can hold them."""
    dtype = dtype or str(pd.Index(list(names), tupleize_cols=False).dtype)
    return Schema((0,), (tuple(names),), (dtype,)).decode(codes[:, None])[0]
