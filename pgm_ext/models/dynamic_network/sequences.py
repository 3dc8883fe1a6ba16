"""From frames to state indices by step, and from results by step back to frames."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from pgm_ext._utils.checks import check_memory
from pgm_ext._utils.convergence import warn
from pgm_ext._utils.frames import as_frame
from pgm_ext._utils.numerics import offsets_of
from pgm_ext._utils.states import MISSING
from pgm_ext._utils.types import FloatArray, IntArray, State, Variable
from pgm_ext.errors import ApproximationWarning
from pgm_ext.inference.tables.rows.cells import Column, named_states
from pgm_ext.models.factorial_hmm.timeline import Step, infer_step, read_stamps, shorten
from pgm_ext.networks.slices import Cells, Slices

Frame: TypeAlias = pd.DataFrame | pd.Series
Frames: TypeAlias = Frame | Iterable[Frame]

# Gaps may hold this many steps per row, or else in all: to learn from, and to answer a query.
_GAP_STEPS_PER_ROW, LEARNING_GAP_STEPS, QUERY_GAP_STEPS = 4, 10**4, 10**6
_SHORTEST_CUT = 100  # steps that a shortened gap keeps
_DAY, _MONTH = 86_400, 2_629_746  # seconds
_SHORTEST_MONTH = 27.9  # days


class Observed(NamedTuple):
    """One sequence, in order of time and with its gaps filled by empty steps."""

    name: str
    cells: Cells
    index: pd.Index  # of the rows, as they came
    steps: IntArray | None  # of the rows; None if row t is step t
    step: Step | None  # None without a time index

    @property
    def rows(self) -> IntArray | slice:
        """What picks the rows' results from those of the steps."""
        return slice(None) if self.steps is None else self.steps

    def step_labels(self) -> pd.Index:
        """Return a label per step, which is NaT within a gap."""
        if self.steps is None:
            return self.index
        rows = np.full(self.cells.shape[1], -1)
        rows[self.steps] = np.arange(len(self.steps))
        return self.index.take(rows, fill_value=pd.NaT)

    def next_labels(self, n_steps: int) -> pd.Index:
        """Continue the index; labels that are neither times nor integers give way to steps."""
        index, ahead = self.index, range(1, n_steps + 1)
        if index.dtype.kind in "iu" and index.is_monotonic_increasing:
            strides = np.unique(np.diff(index))
            stride = max(int(strides[0]), 1) if len(strides) == 1 else 1
            start = int(index[-1]) + stride
            return pd.RangeIndex(start, start + stride * n_steps, stride, name=index.name)
        if read_stamps(index, self.name) is None:
            return pd.RangeIndex(len(index), len(index) + n_steps)
        last, unit = index.max(), self._offset()
        # A plain DateOffset counts on the calendar, and must be taken from one origin.
        if isinstance(index, pd.DatetimeIndex) and type(unit) is not pd.DateOffset:
            return pd.date_range(last + unit, periods=n_steps, freq=unit, name=index.name)
        labels = pd.Index([last + k * unit for k in ahead], name=index.name)
        return pd.Index(labels.date, name=index.name) if index.inferred_type == "date" else labels

    def _offset(self) -> pd.DateOffset | pd.Timedelta | int:
        """Return what takes a time of the index one step on."""
        times, step = self.index, self.step
        if isinstance(times, pd.PeriodIndex):
            length = ((times[0] + 1).start_time - times[0].start_time).total_seconds()
            return 1 if step is None else max(round(step.seconds / length), 1)
        if self.steps is None and (calendar := getattr(times, "freq", None)) and calendar.n > 0:
            return calendar
        if step is None:
            raise ValueError(f"{self.name} has one row, so the length of a step is unknown.")
        if step.weekdays:
            return pd.offsets.BusinessDay()
        if not times.inferred_type.startswith("timedelta"):
            dates, days = pd.DatetimeIndex(times), step.seconds / _DAY
            if (months := round(step.seconds / _MONTH)) and days >= _SHORTEST_MONTH:
                if dates.is_month_end.all():
                    return pd.offsets.MonthEnd(months)
                if dates.day.nunique() == 1:
                    return pd.DateOffset(months=months)
            if round(days) and dates.hour.nunique() == 1:  # whatever the clocks do
                return pd.DateOffset(days=round(days))
        return pd.Timedelta(seconds=step.seconds)


def split_frames(data: Frames) -> tuple[list[pd.DataFrame], bool]:
    """Return the sequences in `data`, and whether it was a collection of them."""
    several = isinstance(data, Iterable) and not isinstance(data, Frame | str | dict | np.ndarray)
    frames = list(data) if several else [data]
    if not frames:
        raise ValueError("There are no sequences: the list is empty.")
    for frame in frames:
        if not isinstance(frame, Frame):
            raise TypeError(
                "A sequence must be a DataFrame, with a row per step and a column per observed "
                f"variable; got a {type(frame).__name__}."
            )
    return [as_frame(f.to_frame() if isinstance(f, pd.Series) else f) for f in frames], several


def check_columns(frames: Sequence[pd.DataFrame], names: Sequence[Variable]) -> None:
    """Refuse a column that is no variable."""
    known = set(names)
    for frame, label in zip(frames, _names(len(frames)), strict=True):
        if unknown := [column for column in frame.columns.tolist() if column not in known]:
            raise ValueError(
                f"{label} has the unknown column {unknown[0]!r}; the variables are {list(names)}."
            )


def read_frames(
    frames: Sequence[pd.DataFrame],
    names: Sequence[Variable],
    states: Sequence[Sequence[State]],
    step: Step | None,
    most_gap_steps: int = QUERY_GAP_STEPS,
) -> list[Observed]:
    """Validate and encode sequences, with time indexes in units of `step`, or else of their own."""
    check_columns(frames, names)
    labels, places = _names(len(frames)), {name: place for place, name in enumerate(names)}
    stamps = list(map(read_stamps, (frame.index for frame in frames), labels))
    step, read = step or infer_step([times for times in stamps if times]), []
    for frame, label, times in zip(frames, labels, stamps, strict=True):
        if not len(frame):
            raise ValueError(f"{label} has no rows.")
        steps, n_steps = None, len(frame)
        if times and step:
            missing = _kept_steps(times.missing(step), most_gap_steps)
            steps = np.empty(len(frame), np.intp)
            steps[times.order] = offsets_of(missing + 1)
            n_steps += int(missing.sum())
            steps = None if (steps == np.arange(len(frame))).all() else steps
        check_memory(4 * len(names) * n_steps, f"{label}, of {n_steps:,} steps,")
        cells = np.full((len(names), n_steps), MISSING, np.int32)
        for name, series in frame.items():
            codes = cells[places[name]] if steps is None else np.empty(len(frame), np.int32)
            Column(name, series, states[places[name]]).read(0, codes)
            if steps is not None:
                cells[places[name], steps] = codes
        read.append(Observed(label, cells, frame.index, steps, step if times else None))
    return read


def _names(n_sequences: int) -> list[str]:
    return [f"Sequence {i}" for i in range(n_sequences)] if n_sequences > 1 else ["The sequence"]


def _kept_steps(missing: FloatArray, most_steps: int) -> IntArray:
    kept = shorten(missing, max(_GAP_STEPS_PER_ROW * len(missing), most_steps), _SHORTEST_CUT)
    if (kept < missing).any():
        warn(
            f"This is an approximation: gaps in the time index were cut to {kept.max():,} steps.",
            ApproximationWarning,
        )
    return kept


def lay_out(slices: Slices, variables: Iterable[Variable] | None) -> tuple[IntArray, pd.MultiIndex]:
    """Return where each variable's marginal starts, or -1, and the (variable, state) labels."""
    if isinstance(variables, str):
        raise TypeError(f"variables must be a list, such as [{variables!r}].")
    places = {name: place for place, name in enumerate(slices.names)}
    names = list(slices.names if variables is None else dict.fromkeys(variables))
    if not names or not places.keys() >= set(names):
        raise ValueError(f"variables must be some of {list(places)}; got {names}.")
    columns, labels = _layout(slices, tuple(places[name] for name in names))
    return columns, labels.view()


@lru_cache(maxsize=4)  # the labels take as long as smoothing a thousand steps
def _layout(slices: Slices, chosen: tuple[int, ...]) -> tuple[IntArray, pd.MultiIndex]:
    names, sizes = [slices.names[v] for v in chosen], [slices.graph.sizes[v] for v in chosen]
    columns = np.full(len(slices.names), -1, np.intp)
    columns[list(chosen)] = offsets_of(sizes)[:-1]
    states: dict[State, int] = {}
    codes = [states.setdefault(state, len(states)) for v in chosen for state in slices.states[v]]
    labels = pd.MultiIndex(
        levels=[pd.Index(level, tupleize_cols=False) for level in (names, list(states))],
        codes=[np.arange(len(names)).repeat(sizes), codes],
        names=["variable", "state"],
        verify_integrity=False,
    )
    return columns, labels


def state_frame(slices: Slices, cells: Cells, index: pd.Index | None = None) -> pd.DataFrame:
    """Return complete cells as a frame of state names, with a column per variable."""
    frame = pd.DataFrame(dict(enumerate(map(named_states, cells, slices.states))), copy=False)
    frame.columns = pd.Index(slices.names, tupleize_cols=False)
    return frame if index is None else frame.set_axis(index)
