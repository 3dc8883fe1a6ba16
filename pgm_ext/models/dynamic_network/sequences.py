"""From frames to state indices by step, and from results by step back to frames."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from pgm_ext._utils.checks import check_memory
from pgm_ext._utils.frames import as_frame
from pgm_ext._utils.numerics import offsets_of
from pgm_ext._utils.states import MISSING
from pgm_ext._utils.timeline import QUERY_GAP_STEPS, Step, cut_gaps, infer_step, read_stamps
from pgm_ext._utils.types import IntArray, State, Variable
from pgm_ext.inference.tables.rows.cells import Column, named_states
from pgm_ext.networks.slices import Cells, Slices

Frame: TypeAlias = pd.DataFrame | pd.Series
Frames: TypeAlias = Frame | Iterable[Frame]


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
            missing = cut_gaps(times.missing(step), most_gap_steps)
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
