"""From the many ways to hold a time series to (T, D) arrays."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pgm_ext._utils.checks import as_floats, check_shape, read_only
from pgm_ext._utils.types import FloatArray


class Observations(NamedTuple):
    """One sequence."""

    values: FloatArray  # (T, D), with NaN for missing cells
    labels: pd.Index | None


def split_sequences(data: Any, n_outputs: int | None) -> tuple[list[Any], bool]:
    """Return the sequences in `data`, and whether it was a collection of them.

    A list is a single sequence if its items are numbers, or else rows: plain lists of one length,
    which must be `n_outputs` where that is known.
    """
    if isinstance(data, np.ndarray) and data.ndim == 3:
        data = list(data)
    elif not isinstance(data, list | tuple | Iterator):
        return [data], False
    items = list(data)
    if not items:
        raise ValueError("There are no observations: the list is empty.")
    if np.ndim(items[0] if not isinstance(items[0], list | tuple) else ()) == 0:
        return [[np.nan if item is pd.NA else item for item in items]], False
    return ([items], False) if _are_rows(items, n_outputs) else (items, True)


def _are_rows(items: list[Any], n_outputs: int | None) -> bool:
    # A flat array is a sequence of its own, unless the model has too many outputs for that.
    row_types = (list, tuple) if n_outputs in (None, 1) else (list, tuple, np.ndarray)
    width = n_outputs or len(items[0])
    alike = all(isinstance(item, row_types) and np.iterable(item) for item in items)
    return alike and set(map(len, items)) == {width} and not any(map(np.iterable, items[0]))


def column_names(sequences: Sequence[Any]) -> tuple[Hashable, ...] | None:
    """Return the columns of the first frame among `sequences`."""
    return next((tuple(s.columns) for s in sequences if isinstance(s, pd.DataFrame)), None)


def read_sequences(
    sequences: Sequence[Any], n_outputs: int | None, columns: Sequence[Hashable] | None
) -> list[Observations]:
    """Validate and copy sequences, which must have the same outputs."""
    read = []
    for position, sequence in enumerate(sequences):
        name = f"Sequence {position}" if len(sequences) > 1 else "The sequence"
        read.append(_read(sequence, name, n_outputs, columns))
        n_outputs = read[0].values.shape[1]
    return read


def _read(
    sequence: Any, name: str, n_outputs: int | None, columns: Sequence[Hashable] | None
) -> Observations:
    if isinstance(sequence, pd.DataFrame):
        sequence = _select(sequence, name, columns)
    values = as_floats(sequence, name, missing=True)
    if values.ndim == 1 and n_outputs in (None, 1):
        values = values[:, None]
    check_shape(values, name, (None, n_outputs))
    if values.size == 0:
        raise ValueError(f"{name} is empty: its shape is {values.shape}.")
    index = sequence.index if isinstance(sequence, pd.DataFrame | pd.Series) else None
    return Observations(read_only(values), index)


def _select(frame: pd.DataFrame, name: str, columns: Sequence[Hashable] | None) -> pd.DataFrame:
    """Return the named columns in order, having checked that they hold numbers."""
    if columns is not None and tuple(frame.columns) != tuple(columns):
        absent = [column for column in columns if column not in frame.columns]
        if absent:
            raise ValueError(f"{name} has no column {absent[0]!r}; it has {list(frame.columns)}.")
        frame = frame[list(columns)]
    for column, dtype in frame.dtypes.items():
        if dtype.kind in "mM":
            raise ValueError(f"Column {column!r} holds times; make it the index.")
        if dtype.kind not in "fiub":
            as_floats(frame[column], f"Column {column!r}", missing=True)
    return frame
