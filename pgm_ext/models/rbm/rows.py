"""Validation of the data that a restricted Boltzmann machine is given."""

import reprlib
from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from pgm_ext._utils.checks import as_floats, check_memory, check_shape
from pgm_ext._utils.frames import TableLike, as_frame
from pgm_ext._utils.types import BoolArray, Variable
from pgm_ext.models.rbm.machine import Reals

RowsLike: TypeAlias = TableLike | sparse.sparray | sparse.spmatrix


def read_rows(
    X: RowsLike,
    n_visible: int | None = None,
    columns: tuple[Variable, ...] | None = None,
    *,
    binary: bool = False,
) -> Reals:
    """Return `X` in C order, as float32 if it is that and else as float64, with NaN in its gaps.

    A frame's columns are matched by name to any `columns`. Values must lie in [0, 1], or with
    `binary` be 0 or 1. The result may share memory with `X`.
    """
    if isinstance(X, sparse.sparray | sparse.spmatrix):
        check_memory(8 * X.shape[0] * X.shape[1], "A dense copy of X")
        X = X.toarray()
    if isinstance(X, list | tuple) and X and all(isinstance(row, pd.Series) for row in X):
        X = pd.DataFrame(X) if columns else X  # the rows' labels name the columns
    if isinstance(X, pd.DataFrame):
        X = _numeric_columns(as_frame(X), columns)
        single = set(X.dtypes) == {np.dtype(np.float32)}
    else:
        single = getattr(X, "dtype", None) == np.float32
    plain = type(X) is np.ndarray and X.dtype.kind in "biuf"
    values = X if plain else as_floats(X, "X", missing=True)
    table = np.ascontiguousarray(values, np.float32 if single else float)
    check_shape(table, "X", (None, n_visible))
    if not table.size:
        raise ValueError(f"X needs rows and columns, but has shape {table.shape}.")
    if binary or not (table.min() >= 0 and table.max() <= 1):
        wrong = (table < 0) | (table > 1)
        _refuse(X, table, wrong, "between 0 and 1; threshold or rescale it")
        if binary:
            _refuse(X, table, (table > 0) & (table < 1), "0 or 1 to have a likelihood")
    return table


def _numeric_columns(frame: pd.DataFrame, columns: tuple[Variable, ...] | None) -> pd.DataFrame:
    if columns is not None and tuple(frame.columns) != columns:
        if absent := [name for name in columns if name not in frame.columns]:
            raise ValueError(f"X lacks the column {reprlib.repr(absent)[1:-1]}.")
        frame = frame[list(columns)]
    for name, dtype in frame.dtypes.items():
        if dtype.kind not in "biuf":
            as_floats(frame[name], f"Column {name!r}", missing=True)
    return frame


def _refuse(X: RowsLike, table: Reals, wrong: BoolArray, requirement: str) -> None:
    if wrong.any():
        row, column = np.unravel_index(wrong.argmax(), wrong.shape)
        name = X.columns.tolist()[column] if isinstance(X, pd.DataFrame) else int(column)
        raise ValueError(
            f"X holds {table[row, column]:g} in row {row}, column {name!r}, "
            f"but must be {requirement}."
        )
