"""Columns of any type as discrete variables: numbers by their intervals, the rest by value."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

import numpy as np
import pandas as pd

from pgm_ext._utils.frames import MAX_STATES
from pgm_ext._utils.states import MISSING, StateCodes
from pgm_ext._utils.stored import check_names, check_reals, check_type
from pgm_ext._utils.types import FloatArray, IntArray, State
from pgm_ext.models.classifier.cuts import choose_cuts

OTHER = "(other)"
"""The state that a column's rare values share."""

_MOST_WHOLE_STATES = 12  # so that months are categories, and ages are not
_MOST_UNPOOLED_STATES, _FEWEST_ROWS = 20, 3
_NUMERIC = ("integer", "integer-na", "floating", "mixed-integer-float", "decimal")
_LARGEST = np.finfo(float).max


@dataclass(frozen=True, eq=False)
class Intervals:
    """A numeric column, with its rising `cuts` and the median of the `values` in each interval."""

    cuts: FloatArray
    values: FloatArray

    dtype = "float64"

    @property
    def states(self) -> tuple[State, ...]:
        """The intervals, which are closed on the right and cover all numbers."""
        ends = [-math.inf, *self.cuts.tolist(), math.inf]
        return tuple(pd.Interval(left, right) for left, right in pairwise(ends))

    def encode(self, column: pd.Series) -> IntArray:
        """Return each cell's interval."""
        numbers = _numbers(column)
        return np.where(np.isnan(numbers), MISSING, self.cuts.searchsorted(numbers))

    def check(self) -> None:
        """Refuse arrays that do not make intervals."""
        [n_cuts] = check_reals(self.cuts, "cuts", (None,))
        check_reals(self.values, "values", (n_cuts + 1,))
        if (self.cuts[1:] <= self.cuts[:-1]).any():
            raise ValueError("cuts must rise.")


@dataclass(frozen=True, eq=False)
class Categories:
    """A column whose `values` are its states. The last of them stands for the `pooled` ones too."""

    values: tuple[State, ...]
    pooled: tuple[State, ...]
    dtype: str

    @property
    def states(self) -> tuple[State, ...]:
        """The values."""
        return self.values

    def encode(self, column: pd.Series) -> IntArray:
        """Return each cell's state; a value that training did not show is unobserved."""
        if len(self.values) == 1:  # certain, and so there is nothing to sum out
            return np.zeros(len(column), np.intp)
        return self.recode(*_factorize(column, sort=False))

    def recode(self, places: IntArray, found: list[State]) -> IntArray:
        """Turn places among the values `found`, with -1 for an empty cell, into states."""
        known = StateCodes(self.values + self.pooled)
        states = np.array([*(known[value] for value in found), MISSING])
        return states.clip(MISSING, len(self.values) - 1)[places]

    def check(self) -> None:
        """Refuse values that are not distinct."""
        check_names(self.values, "values", len(self.values) or 1)
        check_names(self.pooled, "pooled", len(self.pooled))
        check_type(self.dtype, "dtype", str)


Feature: TypeAlias = Intervals | Categories


def fit_feature(
    column: pd.Series, classes: IntArray, weights: FloatArray
) -> tuple[Feature, IntArray]:
    """Choose a column's states, and return them with each cell's. The `weights` are positive."""
    if column.dtype.kind == "c":
        raise ValueError(f"Column {column.name!r} holds complex numbers, which have no order.")
    if pd.api.types.infer_dtype(column) not in _NUMERIC:
        return _fit_categories(*_factorize(column, sort=True), weights, str(column.dtype))
    numbers = _numbers(column)
    filled, codes = ~np.isnan(numbers), np.full(len(numbers), MISSING)
    values, places = np.unique(numbers[filled].clip(-_LARGEST, _LARGEST), return_inverse=True)
    is_whole = len(values) <= _MOST_WHOLE_STATES and (values % 1 == 0).all()
    if len(values) < 2 or (is_whole and not np.isinf(numbers).any()):
        return _fit_categories(*_factorize(column, sort=True), weights, str(column.dtype))
    lasts = choose_cuts(places, classes[filled], weights[filled])
    codes[filled] = lasts.searchsorted(places)
    below, above = values[lasts], values[lasts + 1]
    middles = below / 2 + above / 2  # which rounds to `above` if no float lies between
    totals = np.bincount(places, weights[filled]).cumsum()
    ends = np.concatenate([[0], totals[lasts], totals[-1:]])
    medians = values[totals.searchsorted((ends[:-1] + ends[1:]) / 2)]
    return Intervals(np.where(middles < above, middles, below), medians), codes


def _fit_categories(
    places: IntArray, found: list[State], weights: FloatArray, dtype: str
) -> tuple[Categories, IntArray]:
    """Keep a state for each value; of many values, only for those that recur most."""
    kept = np.ones(len(found), bool)
    if len(found) > _MOST_UNPOOLED_STATES:
        counts = np.bincount(places + 1, weights)[1:]
        kept = counts >= _FEWEST_ROWS
        kept[np.argsort(-counts, kind="stable")[MAX_STATES:]] = False
    values = tuple(found[place] for place in kept.nonzero()[0] if not _is_other(found[place]))
    if len(values) == len(found) > 0:
        feature = Categories(values, (), dtype)
    else:
        # An identifier has one state, and its values need not be remembered.
        pooled = tuple(found[place] for place in (~kept).nonzero()[0]) if values else ()
        feature = Categories((*values, OTHER), pooled, dtype)
    if len(feature.values) == 1:
        return feature, np.zeros(len(places), np.intp)
    return feature, feature.recode(places, found)


def _is_other(value: State) -> bool:
    return isinstance(value, str) and value == OTHER


def _factorize(column: pd.Series, *, sort: bool) -> tuple[IntArray, list[State]]:
    try:
        places, found = column.array.factorize() if not sort else pd.factorize(column, sort=True)
    except TypeError as error:
        raise TypeError(
            f"Column {column.name!r} cannot be read: the X argument must be made of strings, "
            f"numbers or other values that can be hashed and sorted ({error})."
        ) from None
    return places, found.tolist()


def _numbers(column: pd.Series) -> FloatArray:
    try:
        return column.to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Column {column.name!r} held numbers in training, and must do so again ({error})."
        ) from None
