"""scikit-learn's X, y and sample_weight, as a frame of mixed types and two arrays."""

import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from pgm_ext._utils.frames import TableLike, as_frame, as_row_weights
from pgm_ext._utils.types import FloatArray, Variable


def read_features(X: TableLike) -> pd.DataFrame:
    """Return a frame with rows and columns, whose cells keep their types."""
    if isinstance(X, pd.DataFrame):
        if X.empty:
            raise ValueError(f"X needs rows and columns, but has shape {X.shape}.")
        return as_frame(X)
    is_list = isinstance(X, list | tuple)  # whose numbers must not turn into text
    array = check_array(X, dtype=object if is_list else None, ensure_all_finite=False)
    return as_frame(X if is_list or np.ma.isMaskedArray(X) else array)


def match_features(X: TableLike, columns: Sequence[Variable], who: str) -> pd.DataFrame:
    """Return X with the `columns` of training: by name if both have names, else by position."""
    frame, numbers = read_features(X), list(range(len(columns)))
    given = list(frame.columns)
    if given == list(columns):
        return frame
    if not isinstance(X, pd.DataFrame) or (list(columns) == numbers and set(given) != set(numbers)):
        if len(given) != len(columns):
            raise ValueError(
                f"X has {len(given)} features, but {who} is expecting {len(columns)} features as "
                "input."
            )
        return frame.set_axis(pd.Index(columns, tupleize_cols=False), axis=1)
    places, known = {name: place for place, name in enumerate(given)}, set(columns)
    if unknown := [name for name in given if name not in known]:
        raise ValueError(f"The model has no column {reprlib.repr(unknown)[1:-1]}.")
    if absent := [name for name in columns if name not in places]:
        raise ValueError(
            f"X lacks the column {reprlib.repr(absent)[1:-1]}. To leave it unobserved, fill it "
            "with None."
        )
    return frame.iloc[:, [places[name] for name in columns]]


def read_labels(y: ArrayLike, X: TableLike, n_rows: int) -> NDArray[Any]:
    """Return a class for each row."""
    if y is None:
        raise ValueError("A classifier requires y to be passed, but the target y is None.")
    _check_order(y, X, "y")
    labels: NDArray[Any] = column_or_1d(y, warn=True)
    check_consistent_length(range(n_rows), labels)
    empty = pd.isna(labels) | np.ma.getmaskarray(y).ravel() if np.ma.isMA(y) else pd.isna(labels)
    if empty.any():
        raise ValueError(f"Input y contains NaN or is empty at position {empty.argmax()}.")
    if pd.api.types.infer_dtype(labels) not in ("boolean", "integer", "string"):
        check_classification_targets(labels)
    return labels


def read_weights(sample_weight: ArrayLike | None, X: TableLike, n_rows: int) -> FloatArray:
    """Return how many times each row counts. Weights that sum to 1 are shares of the rows."""
    if sample_weight is None:
        return np.ones(n_rows)
    _check_order(sample_weight, X, "sample_weight")
    given = np.asanyarray(sample_weight)
    if given.dtype.kind in "biuf" and not given.any():
        raise ValueError("sample_weight must not be all zero.")
    weights = as_row_weights(given, range(n_rows))
    assert weights is not None
    return weights * np.count_nonzero(weights) if np.isclose(weights.sum(), 1) else weights


def _check_order(values: object, X: TableLike, name: str) -> None:
    """Refuse X's row labels in another order: scikit-learn goes by position, pandas by label."""
    if not isinstance(values, pd.Series | pd.DataFrame) or not isinstance(X, pd.DataFrame):
        return
    own, index = values.index, X.index
    if not own.equals(index) and len(own) == len(index) and own.isin(index).all():
        raise ValueError(
            f"{name} has the row labels of X in another order. To match them by label, pass "
            f"{name}.loc[X.index]; to match them by position, pass {name}.to_numpy()."
        )
