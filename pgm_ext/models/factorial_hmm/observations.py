"""From the many ways to hold a time series to (T, D) arrays."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from pgm_ext._utils.checks import as_floats, check_memory, check_shape, read_only
from pgm_ext._utils.timeline import (
    GAP_STEPS_PER_ROW,
    LEARNING_GAP_STEPS,
    QUERY_GAP_STEPS,
    Stamps,
    Step,
    cut_gaps,
    infer_step,
    mixing_steps,
    read_stamps,
    shorten,
)
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.networks.chain_outputs import DiscreteOutput

SequenceLike: TypeAlias = ArrayLike | pd.Series | pd.DataFrame
"""One sequence: (T,) or (T, D), with NaN or a mask on missing cells."""

SequencesLike: TypeAlias = SequenceLike | Iterable[SequenceLike]
"""One sequence, or several."""

_Scalar = TypeVar("_Scalar", bound=np.generic)

_WIDEST_ROW = 20  # longer plain lists are as likely to be sequences


class Observations(NamedTuple):
    """One sequence, in order of time and with its gaps filled by missing steps."""

    values: FloatArray  # (T, D), with NaN for missing cells
    labels: pd.Index | None  # of the rows, as they came
    steps: IntArray | None = None  # of the rows; None if row t is step t
    step: Step | None = None

    def on_rows(self, results: NDArray[_Scalar]) -> NDArray[_Scalar]:
        """Turn a result per step into one per row."""
        return results if self.steps is None else results[self.steps]

    def step_labels(self) -> pd.Index | None:
        """Return a label per step, which is NaT within a gap."""
        if self.steps is None or self.labels is None:
            return self.labels
        rows = np.full(len(self.values), -1)
        rows[self.steps] = np.arange(len(self.steps))
        return self.labels.take(rows, fill_value=pd.NaT)


def split_sequences(data: SequencesLike, n_outputs: int | None) -> tuple[list[SequenceLike], bool]:
    """Return the sequences in `data`, and whether it was a collection of them.

    A list is a single sequence if its items are numbers, or else rows: plain lists of one length,
    which must be `n_outputs` where that is known. Where it is not, long lists are refused.
    """
    if isinstance(data, np.ndarray) and data.ndim == 3:
        data = list(data)
    elif not isinstance(data, list | tuple | Iterator):
        return [data], False
    items: list[Any] = list(data)  # numbers, rows or sequences
    if not items:
        raise ValueError("There are no observations: the list is empty.")
    if np.ndim(items[0] if not isinstance(items[0], list | tuple) else ()) == 0:
        return [items], False
    if not _are_rows(items, n_outputs):
        return items, True
    n_lists, length = len(items), len(items[0])
    if n_outputs is None and length > min(n_lists, _WIDEST_ROW):
        raise ValueError(
            f"These lists may be {n_lists} steps of {length} outputs, or {n_lists} sequences of "
            f"{length} steps. Pass np.array(y) for the first, or list(np.array(y)) for the second."
        )
    return [items], False


def _are_rows(items: list[Any], n_outputs: int | None) -> bool:
    # A flat array is a sequence of its own, unless the model has too many outputs for that.
    row_types = (list, tuple) if n_outputs in (None, 1) else (list, tuple, np.ndarray)
    width = n_outputs or len(items[0])
    alike = all(isinstance(item, row_types) and np.iterable(item) for item in items)
    return alike and set(map(len, items)) == {width} and not any(map(np.iterable, items[0]))


def column_names(sequences: Sequence[SequenceLike]) -> tuple[Hashable, ...] | None:
    """Return the columns of the first frame among `sequences`."""
    return next((tuple(s.columns) for s in sequences if isinstance(s, pd.DataFrame)), None)


def common_step(sequences: Sequence[SequenceLike]) -> Step | None:
    """Return the step of those `sequences` that have a time index."""
    indexes = [s.index if isinstance(s, pd.DataFrame | pd.Series) else None for s in sequences]
    return infer_step([s for s in map(read_stamps, indexes, _names(sequences)) if s])


def read_sequences(
    sequences: Sequence[SequenceLike],
    n_outputs: int | None,
    columns: Sequence[Hashable] | None,
    step: Step | None = None,
    transitions: Sequence[FloatArray] | None = None,
    family: Callable[[int], DiscreteOutput | None] = lambda _: None,
) -> list[Observations]:
    """Validate and copy sequences, which must have the same outputs.

    Time indexes are read in units of `step`, which by default they suggest themselves. Under known
    `transitions`, a gap loses the steps that make no difference. `family` gives any discrete
    output that the cells must suit, from their number of columns.
    """
    read, stamps, first = [], [], column_names(sequences)
    for sequence, name in zip(sequences, _names(sequences), strict=True):
        read.append(_read(sequence, name, n_outputs, columns or _same_columns(sequence, first)))
        stamps.append(read_stamps(read[-1].labels, name))
        n_outputs = read[0].values.shape[1]
        if output := family(n_outputs):
            output.check(read[-1].values, name, columns or column_names([sequence]))
    step = step or infer_step([s for s in stamps if s])
    if step is None or not any(stamps):
        return read
    gaps = [s.missing(step) if s else np.empty(0) for s in stamps]
    kept = _kept_steps(np.concatenate(gaps), transitions)
    check_memory(8 * int(kept.sum()) * (n_outputs or 1), "The gaps in the time index")
    parts = np.split(kept, np.cumsum(list(map(len, gaps)))[:-1])
    return [
        _spread(sequence, times, missing)._replace(step=step) if times else sequence
        for sequence, times, missing in zip(read, stamps, parts, strict=True)
    ]


def _same_columns(
    sequence: SequenceLike, first: Sequence[Hashable] | None
) -> Sequence[Hashable] | None:
    """Return the first frame's columns if this one has them too, whatever their order."""
    if isinstance(sequence, pd.DataFrame) and set(sequence.columns) == set(first or ()):
        return first
    return None


def _names(sequences: Sequence[SequenceLike]) -> list[str]:
    n = len(sequences)
    return [f"Sequence {position}" for position in range(n)] if n > 1 else ["The sequence"]


def _kept_steps(missing: FloatArray, transitions: Sequence[FloatArray] | None) -> IntArray:
    """Return how many missing steps stand for each gap."""
    if transitions is None:
        return shorten(missing, LEARNING_GAP_STEPS)
    if missing.sum() > max(GAP_STEPS_PER_ROW * len(missing), LEARNING_GAP_STEPS):
        period = mixing_steps(transitions, missing.max())
        missing = np.minimum(missing, period + missing % period)
    return cut_gaps(missing, QUERY_GAP_STEPS)


def _spread(sequence: Observations, stamps: Stamps, missing: IntArray) -> Observations:
    """Move each row to its step."""
    steps = np.empty(len(sequence.values), np.intp)
    steps[stamps.order] = np.append(0, np.cumsum(missing + 1))
    if (steps == np.arange(len(steps))).all():
        return sequence
    values = np.full((steps.max() + 1, sequence.values.shape[1]), np.nan)
    values[steps] = sequence.values
    return Observations(read_only(values), sequence.labels, steps)


def _read(
    sequence: SequenceLike, name: str, n_outputs: int | None, columns: Sequence[Hashable] | None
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
