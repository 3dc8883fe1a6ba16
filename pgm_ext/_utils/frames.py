"""Tables as people have them, to compact integer codes and back."""

import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from pgm_ext._utils.checks import as_floats, check_entries
from pgm_ext._utils.states import MISSING, UNKNOWN, StateCodes
from pgm_ext._utils.types import FloatArray, IntArray, State, Variable

TableLike: TypeAlias = pd.DataFrame | ArrayLike
Codes: TypeAlias = NDArray[np.signedinteger[Any]]
"""State indices, (n_rows, n_columns), in Fortran order: int8 if they fit, and else int16."""

MAX_STATES = 256
"""The most distinct values in a column, unless it is a pandas categorical."""

MAX_CATEGORIES = 4096
"""The most categories in a pandas categorical."""

_Values = TypeVar("_Values")
_Factorized: TypeAlias = tuple[Codes, list[State]]

_FEW_STATES = 20  # so many values pass for states, even if they hardly repeat
_FEW_FRACTIONS = 4  # the same, for fractional numbers that hardly repeat
_PREVIEW_ROWS = 20_000  # of a long column, checked before the rest is hashed


@dataclass(frozen=True)
class Schema:
    """A table's columns and their states, in plain values.

    Attributes
    ----------
    columns
        The column names; 0, 1, ... for an array.
    states
        The names of each column's states: a categorical's categories, used or not, and otherwise
        the distinct values in ascending order.
    dtypes
        The name of each column's dtype; "ordered" for an ordered categorical.

    Examples
    --------
    >>> frame = pd.DataFrame({"sky": ["sun", "rain", None], 7: [True, False, True]})
    >>> schema, codes = encode_table(frame)
    >>> schema.states, codes.tolist()
    ((('rain', 'sun'), (False, True)), [[1, 1], [0, 0], [-1, 1]])
    >>> schema.decode(codes[:1]).to_dict("records")
    [{'sky': 'sun', 7: True}]
    """

    columns: tuple[Variable, ...]
    states: tuple[tuple[State, ...], ...]
    dtypes: tuple[str, ...]

    @property
    def cardinalities(self) -> IntArray:
        """The number of states of each column."""
        return np.fromiter(map(len, self.states), np.intp, len(self.states))

    @property
    def labels(self) -> pd.Index:
        """The column names as a pandas index."""
        return pd.Index(self.columns, tupleize_cols=False)

    def encode(self, table: TableLike, *, partial: bool = False) -> Codes:
        """Encode a further table, whose columns are matched by name, or an array's by position.

        Unknown columns and states are errors. With `partial`, absent columns count as empty.
        """
        frame = as_frame(table)
        if not isinstance(table, pd.DataFrame) and _is_default(frame.columns):
            if frame.shape[1] != len(self.columns):
                raise ValueError(
                    f"The table must have {len(self.columns)} columns, not {frame.shape[1]}."
                )
            frame.columns = self.labels
        if not len(frame):
            raise ValueError("The table has no rows.")
        positions = {name: position for position, name in enumerate(self.columns)}
        if unknown := [name for name in frame if name not in positions]:
            raise ValueError(f"The model has no column {reprlib.repr(unknown)[1:-1]}.")
        if not partial and frame.shape[1] < len(positions):
            given = set(frame)
            absent = [name for name in self.columns if name not in given]
            raise ValueError(f"The table lacks the column {reprlib.repr(absent)[1:-1]}.")
        dtype = _code_dtype(self.cardinalities.max())
        codes = np.full((len(frame), len(positions)), MISSING, dtype, order="F")
        for name, column in frame.items():
            states = self.states[positions[name]]
            codes[:, positions[name]] = _recode(name, *_factorize(name, column), states)
        return codes

    def decode(
        self, codes: NDArray[np.integer[Any]], index: pd.Index | None = None
    ) -> pd.DataFrame:
        """Return complete `codes` as a frame with the original names and dtypes."""
        columns = map(_decode_column, codes.T, self.states, self.dtypes)
        frame = pd.DataFrame(dict(enumerate(columns)), copy=False)
        frame.columns = self.labels
        return frame if index is None else frame.set_axis(index)

    def require_complete(self, codes: Codes, who: str) -> None:
        """Refuse empty cells by column name, on behalf of `who`."""
        gaps = np.flatnonzero(codes.min(axis=0, initial=0) == MISSING)
        if len(gaps):
            names = reprlib.repr([self.columns[position] for position in gaps])[1:-1]
            raise ValueError(
                f"{who} needs complete rows, but there are empty cells in column {names}. "
                "Drop those rows, or fill the cells with a state of their own."
            )


def encode_table(
    table: TableLike, state_names: Mapping[Variable, Sequence[State]] | None = None
) -> tuple[Schema, Codes]:
    """Find the states of each column, and return them with the table's codes.

    `state_names` declares the states of some columns. Any other column that looks continuous or
    like an identifier is refused by name.
    """
    frame = as_frame(table)
    if frame.empty:
        raise ValueError(f"The table needs rows and columns, but has shape {frame.shape}.")
    declared = state_names or {}
    codes = np.empty(frame.shape, np.int8, order="F")
    all_states, dtypes = [], []
    for position, (name, column) in enumerate(frame.items()):
        if name in declared:
            found, states = _factorize(name, column), tuple(declared[name])
        else:
            found, states = _discover(name, column)
        codes = codes.astype(np.promote_types(codes.dtype, _code_dtype(len(states))), copy=False)
        codes[:, position] = _recode(name, *found, states)
        all_states.append(states)
        dtypes.append("ordered" if getattr(column.dtype, "ordered", False) else str(column.dtype))
    return Schema(tuple(frame), tuple(all_states), tuple(dtypes)), codes


def as_frame(table: TableLike) -> pd.DataFrame:
    """Return a frame with distinct column names and empty masked cells; an array is not copied."""
    if not isinstance(table, pd.DataFrame):
        table = _without_masks(table)
        if np.ndim(table) != 2:
            raise ValueError(
                "A table must be a DataFrame or a two-dimensional array; got "
                f"{type(table).__name__} of shape {np.shape(table)}."
            )
        table = pd.DataFrame(table, copy=False)
    if not table.columns.is_unique:
        twice = table.columns[table.columns.duplicated()].tolist()[0]
        raise ValueError(f"The table has more than one column named {twice!r}.")
    return table


def align(values: _Values, index: pd.Index | None, name: str) -> _Values:
    """Put the rows of a Series or DataFrame in the order of a table's `index`.

    Rows are matched by label. They go by position if `values` is no pandas object, if `index` is
    None, or if the labels differ and those of one side are only the default 0, 1, ...

    Examples
    --------
    >>> align(pd.Series({"b": 2, "a": 1}), pd.Index(["a", "b"]), "weights").tolist()
    [1, 2]
    """
    if index is None or not isinstance(values, pd.Series | pd.DataFrame):
        return values
    own = values.index
    if own.equals(index):
        return values
    if len(own) == len(index):
        if own.is_unique and index.is_unique and (rows := own.get_indexer(index)).min() >= 0:
            return cast(_Values, values.iloc[rows])
        if _is_default(own) or _is_default(index):
            return values
    raise ValueError(
        f"{name} has {len(own):,} rows labelled {reprlib.repr(own[:7].tolist())}, which do not "
        f"pair off with the {len(index):,} labelled {reprlib.repr(index[:7].tolist())}. To match "
        "them by label, select the rows with .loc; to match them by position, pass .to_numpy()."
    )


def as_row_weights(sample_weight: ArrayLike | None, table: TableLike) -> FloatArray | None:
    """Return the weights of a table's rows, which count as repetitions; None stays None.

    A Series is aligned with a DataFrame's index.
    """
    if sample_weight is None:
        return None
    index = table.index if isinstance(table, pd.DataFrame) else None
    n_rows = len(table)  # type: ignore[arg-type]
    weights = as_floats(align(sample_weight, index, "sample_weight"), "sample_weight", (n_rows,))
    check_entries(weights, weights >= 0, "sample_weight", "non-negative")
    if not 0 < weights.sum() < np.inf:
        raise ValueError(f"sample_weight must have a positive, finite sum, not {weights.sum()}.")
    return weights


def _is_default(index: pd.Index) -> bool:
    return index.equals(pd.RangeIndex(len(index)))


def _without_masks(table: TableLike) -> TableLike:
    """Put None in the masked cells of a list of rows, whose masks pandas would drop."""
    if isinstance(table, np.ndarray):
        return table.tolist() if np.ma.is_masked(table) and table.dtype.kind in "SU" else table
    if not isinstance(table, list | tuple):
        return table
    rows = [row.tolist() if isinstance(row, np.ma.MaskedArray) else row for row in table]
    cells = chain.from_iterable(row for row in rows if isinstance(row, list | tuple))
    if type(np.ma.masked) in set(map(type, cells)):
        rows = [[None if cell is np.ma.masked else cell for cell in row] for row in rows]
    return rows


def _code_dtype(n_states: int) -> type[np.signedinteger[Any]]:
    return np.int8 if n_states <= np.iinfo(np.int8).max else np.int16


def _factorize(name: Variable, column: pd.Series) -> _Factorized:
    """Return each cell's index among the distinct values, -1 if it is empty, and those values."""
    try:
        indices, values = pd.factorize(column.values if column.dtype.kind != "M" else column)
    except TypeError as error:
        raise ValueError(f"Column {name!r} holds values that cannot be states: {error}.") from None
    return indices, (pd.Index(values) if column.dtype.kind == "m" else values).tolist()


def _discover(name: Variable, column: pd.Series) -> tuple[_Factorized, tuple[State, ...]]:
    """Return the factorised column and its states."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        categories = column.dtype.categories.tolist()
        if not 0 < len(categories) <= MAX_CATEGORIES:
            raise ValueError(
                f"Column {name!r} must have 1 to {MAX_CATEGORIES} categories, "
                f"not {len(categories):,}."
            )
        return (column.cat.codes.to_numpy(), categories), tuple(categories)
    if len(column) > 10 * _PREVIEW_ROWS:  # refuse without hashing millions of distinct values
        _check_discrete(name, _factorize(name, column.iloc[:_PREVIEW_ROWS])[1], len(column))
    indices, values = _factorize(name, column)
    if not values:
        raise ValueError(f"Column {name!r} is empty, so its states are unknown.")
    _check_discrete(name, values, int(np.count_nonzero(indices >= 0)))
    try:
        states = sorted(values)  # type: ignore[type-var]
    except TypeError:
        states = sorted(values, key=repr)
    return (indices, values), tuple(states)


def _check_discrete(name: Variable, values: list[State], n_cells: int) -> None:
    """Refuse a column with very many values, or whose values hardly repeat."""
    seldom_repeated = 2 * len(values) > n_cells
    if len(values) > (_FEW_FRACTIONS if seldom_repeated else _FEW_STATES) and any(
        isinstance(value, float) and not value.is_integer() for value in values
    ):
        verdict = "continuous"
    elif len(values) > (_FEW_STATES if seldom_repeated else MAX_STATES):
        verdict = "continuous or like an identifier"
    else:
        return
    raise ValueError(
        f"Column {name!r} looks {verdict}: it has {len(values):,} distinct values or more in "
        f"{n_cells:,} cells. Drop it, bin it with pandas.qcut, or declare its values to be states "
        'with astype("category").'
    )


def _recode(name: Variable, indices: Codes, values: list[State], states: Sequence[State]) -> Codes:
    """Turn indices among `values` into indices among `states`."""
    places = StateCodes(states)
    if unknown := [value for value in values if places[value] == UNKNOWN]:
        raise ValueError(
            f"Column {name!r} holds the unknown state {unknown[0]!r}; "
            f"its states are {reprlib.repr(list(states))}."
        )
    lookup = [places[value] for value in values] + [MISSING]  # the index -1 reads the last
    return np.array(lookup, _code_dtype(len(states))).take(indices)


def _decode_column(codes: Codes, states: tuple[State, ...], dtype: str) -> pd.Series:
    names = pd.Index(states, tupleize_cols=False, dtype=object if dtype == "object" else None)
    if dtype in ("category", "ordered"):
        return pd.Series(pd.Categorical.from_codes(codes, names, ordered=dtype == "ordered"))
    try:
        typed = names.astype(dtype)
    except (TypeError, ValueError, OverflowError):
        typed = names
    # Declared states need not fit the column's dtype.
    names = typed if tuple(typed) == states else names
    return pd.Series(names.take(codes), dtype=names.dtype)
