"""A frame's columns, matched with a network's variables and read a range of rows at a time."""

import math
import reprlib
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pgm_ext._kernels.tables_rows_cells import recode
from pgm_ext._utils.frames import MISSING, Schema
from pgm_ext._utils.types import State, Variable
from pgm_ext.inference.tables.rows.tree import States

_UNKNOWN = -2
_ROWS_PER_SCAN = 2**13


class Column:
    """One variable's cells.

    A cell stands for the state that equals it, so 1.0 for 1. Failing that, text and a number or
    bool match if the text spells it, as when `pandas.read_csv` has turned "TRUE" into True.
    """

    def __init__(self, name: Variable, series: pd.Series, states: Sequence[State]) -> None:
        self.name, self.series, self.states = name, series, states
        self._codes = _StateCodes(states)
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
            out[:] = [self._codes[c] if pd.api.types.is_hashable(c) else _UNKNOWN for c in cells]
        if out.min(initial=0) == _UNKNOWN:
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
            names = [str(state) if as_text else _reading(state) for state in names]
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


class _StateCodes(dict[Any, int]):
    """The state index of each cell that has been looked up."""

    def __init__(self, states: Sequence[State]) -> None:
        self.places = {state: place for place, state in enumerate(states)}

    def __missing__(self, cell: Any) -> int:
        if not isinstance(cell, str) and (cell is np.ma.masked or pd.isna(cell) is True):
            return self.setdefault(cell, MISSING)
        matches = [cell] if cell in self.places else self.spelled_alike(cell)
        return self.setdefault(cell, self.places[matches[0]] if len(matches) == 1 else _UNKNOWN)

    def spelled_alike(self, cell: Hashable) -> list[State]:
        """Return the states that spell this number or bool, or that this text spells."""
        alike = self._by_reading.get(_reading(cell), [])
        return [state for state in alike if isinstance(state, str) != isinstance(cell, str)]

    @cached_property
    def _by_reading(self) -> dict[Hashable, list[State]]:
        groups: dict[Hashable, list[State]] = {}
        for state in self.places:
            groups.setdefault(_reading(state), []).append(state)
        return groups


def _reading(value: Hashable) -> Hashable:
    """Return the bool or number that a text spells, or else the value itself."""
    if not isinstance(value, str):
        return value
    if value.lower() in ("true", "false"):
        return value.lower() == "true"
    for kind in (int, float):
        try:
            number: float = kind(value)
        except ValueError:
            continue
        return number if kind is int or math.isfinite(number) else value
    return value
