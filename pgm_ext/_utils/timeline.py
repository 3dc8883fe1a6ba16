"""From time stamps to steps: rows are put in order, and a gap in time is missing steps."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pgm_ext._utils.checks import check_number
from pgm_ext._utils.convergence import warn
from pgm_ext._utils.stored import check_type
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.errors import ApproximationWarning

# Gaps may hold this many steps per row, or else in all: to learn from, and to answer a query.
GAP_STEPS_PER_ROW, LEARNING_GAP_STEPS, QUERY_GAP_STEPS = 4, 10**4, 10**6
_SHORTEST_CUT = 100  # steps that a shortened gap keeps
_DAY, _MONTH = 86_400.0, 2_629_746  # seconds
_SHORTEST_MONTH = 27.9  # days
_JITTER = 0.15  # in steps: how far from a whole number an interval on a regular grid may lie
_TOO_FINE = 0.7  # in steps: a typical interval below this is another sampling rate


@dataclass(frozen=True)
class Step:
    """The time between two steps of a model.

    Attributes
    ----------
    seconds
        Its usual length.
    weekdays
        Whether time stands still at weekends, as it does on business days.
    """

    seconds: float
    weekdays: bool = False

    def check(self) -> None:
        """Refuse a step of no length."""
        check_number(self.seconds, "seconds", minimum=1e-10)
        check_type(self.weekdays, "weekdays", bool)


class Stamps:
    """The times of a sequence's rows, in order.

    Attributes
    ----------
    order
        The rows, from the earliest to the latest.
    """

    def __init__(self, times: pd.DatetimeIndex | pd.TimedeltaIndex, name: str) -> None:
        if times.hasnans:
            raise ValueError(f"{name} has no time in row {times.isna().argmax()}; drop that row.")
        if times.has_duplicates:
            raise ValueError(
                f"{name} has several rows at {times[times.duplicated()][0]}. If they are one step, "
                "merge them; if they are successive steps, drop the index."
            )
        self.name, self.order = name, times.argsort()
        self._offset = times.freq
        self._times = times = times[self.order]
        self._seconds = (times[1:] - times[:-1]).total_seconds().to_numpy(float)

    def intervals(self, weekdays: bool) -> FloatArray:
        """Return the seconds between successive rows, with or without the weekends."""
        if not weekdays or not isinstance(self._times, pd.DatetimeIndex):
            return self._seconds
        days = self._times.tz_localize(None).to_numpy().astype("M8[D]")
        skipped = np.diff(days).astype(int) - np.busday_count(days[:-1], days[1:])
        return self._seconds - _DAY * skipped

    def has_weekend(self) -> bool:
        """Tell whether a row may fall on a Saturday or a Sunday."""
        return not isinstance(self._times, pd.DatetimeIndex) or (self._times.day_of_week > 4).any()

    def missing(self, step: Step) -> FloatArray:
        """Return the number of steps that are missing after each row but the last."""
        ratios = self.intervals(step.weekdays) / step.seconds
        if not len(ratios):
            return ratios
        typical = float(np.median(ratios))
        if typical < _TOO_FINE and np.maximum(1 - ratios, 0).sum() > 2:
            found, wanted = (pd.Timedelta(seconds=k * step.seconds) for k in (typical, 1))
            raise ValueError(
                f"{self.name} has a row every {found}, but a step is {wanted}. Resample it, or "
                "drop the index if each row is a step."
            )
        if self._offset is not None and typical < 1.5:  # such as business hours, or holidays
            return np.zeros(len(ratios))
        # Jitter lengthens intervals as much as it shortens them, so the shortest shows its extent.
        longest_step = np.clip(2 - 0.75 * ratios.min(), 1.5, 1.9)
        return np.where(ratios < longest_step, 0, np.round(ratios) - 1)


def read_stamps(index: pd.Index | None, name: str) -> Stamps | None:
    """Return the times in an index, or None if it holds something else."""
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    if index is None:
        return None
    if index.dtype.kind == "m" or index.inferred_type == "timedelta":
        return Stamps(pd.TimedeltaIndex(index), name)
    if isinstance(index, pd.DatetimeIndex):
        return Stamps(index, name)
    if index.dtype.kind == "M" or index.inferred_type in ("date", "datetime"):
        return Stamps(pd.DatetimeIndex(pd.to_datetime(index.to_numpy(), utc=True)), name)
    return None


def infer_step(sequences: Sequence[Stamps]) -> Step | None:
    """Return the step that some sequences share, or None if none has two rows."""
    plain, working = (
        np.concatenate([np.empty(0), *(stamps.intervals(weekdays) for stamps in sequences)])
        for weekdays in (False, True)
    )
    if not len(plain):
        return None
    skips_weekends = (working < plain).any() and not any(s.has_weekend() for s in sequences)
    if skips_weekends and abs(_usual(working) / _DAY - 1) < _JITTER:
        return Step(_usual(working), weekdays=True)
    return Step(_usual(plain))


def _usual(intervals: FloatArray) -> float:
    """Return the mean of the intervals that span one step.

    The median is one of them unless most rows are missing. Then the others are multiples of a
    shorter one.
    """
    short, middle = np.quantile(intervals, [0.1, 0.5], method="lower")
    ratios = intervals / short
    on_grid = abs(ratios - np.round(ratios)) < _JITTER
    guess = short if on_grid.mean() >= 0.9 else middle
    return float(intervals[abs(intervals / guess - 1) < 0.5].mean())


def shorten(missing: FloatArray, most_steps: int) -> IntArray:
    """Cut the longest gaps to one length, so that all fit in about `most_steps`, or a few a row."""
    budget = max(GAP_STEPS_PER_ROW * len(missing), most_steps)
    if missing.sum() > budget:
        ordered = np.sort(missing)
        # If the gaps from the i-th on share what the shorter ones leave, each gets this length.
        lengths = (budget - ordered.cumsum() + ordered) / np.arange(len(ordered), 0, -1)
        missing = np.minimum(missing, max(lengths.max(), _SHORTEST_CUT))
    return missing.astype(np.intp)


def cut_gaps(missing: FloatArray, most_steps: int) -> IntArray:
    """Return what `shorten` does, with a warning if that cuts anything."""
    kept = shorten(missing, most_steps)
    if (kept < missing).any():
        warn(
            f"This is an approximation: gaps in the time index were cut to {kept.max():,} steps.",
            ApproximationWarning,
        )
    return kept


def mixing_steps(transitions: Sequence[FloatArray], longest: float) -> float:
    """Return a power of two n with Aⁿ = A²ⁿ for every chain; infinity if none is below `longest`.

    A gap of more than n steps can lose any multiple of n, so long as n are left.
    """
    n_steps, powers = 1, list(transitions)
    while n_steps < longest:
        squares = [power @ power for power in powers]
        squares = [square / square.sum(axis=1, keepdims=True) for square in squares]
        if all(np.allclose(a, b, 1e-12, 0) for a, b in zip(powers, squares, strict=True)):
            return n_steps
        n_steps, powers = 2 * n_steps, squares
    return np.inf


def next_labels(index: pd.Index, step: Step | None, n_steps: int, *, regular: bool) -> pd.Index:
    """Continue the index; labels that are neither times nor integers give way to steps.

    `regular` says that row t is step t, with no gap.
    """
    ahead = range(1, n_steps + 1)
    if index.dtype.kind in "iu" and index.is_monotonic_increasing:
        strides = np.unique(np.diff(index))
        stride = max(int(strides[0]), 1) if len(strides) == 1 else 1
        start = int(index[-1]) + stride
        return pd.RangeIndex(start, start + stride * n_steps, stride, name=index.name)
    if read_stamps(index, "The sequence") is None:
        return pd.RangeIndex(len(index), len(index) + n_steps)
    last, unit = index.max(), _offset(index, step, regular)
    # A plain DateOffset counts on the calendar, and must be taken from one origin.
    if isinstance(index, pd.DatetimeIndex) and type(unit) is not pd.DateOffset:
        return pd.date_range(last + unit, periods=n_steps, freq=unit, name=index.name)
    labels = pd.Index([last + k * unit for k in ahead], name=index.name)
    return pd.Index(labels.date, name=index.name) if index.inferred_type == "date" else labels


def _offset(
    times: pd.Index, step: Step | None, regular: bool
) -> pd.DateOffset | pd.Timedelta | int:
    """Return what takes a time of the index one step on."""
    if isinstance(times, pd.PeriodIndex):
        length = ((times[0] + 1).start_time - times[0].start_time).total_seconds()
        return 1 if step is None else max(round(step.seconds / length), 1)
    if regular and (calendar := getattr(times, "freq", None)) and calendar.n > 0:
        return calendar
    if step is None:
        raise ValueError("The sequence has one row, so the length of a step is unknown.")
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
