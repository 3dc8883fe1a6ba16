"""From time stamps to steps: rows are put in order, and a gap in time is missing steps."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pgm_ext._utils.checks import check_number
from pgm_ext._utils.stored import check_type
from pgm_ext._utils.types import FloatArray, IntArray

_DAY = 86_400.0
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


def shorten(missing: FloatArray, budget: float, fewest: int) -> IntArray:
    """Cut the longest gaps to one length, at least `fewest`, so that all fit in `budget` steps."""
    if missing.sum() > budget:
        ordered = np.sort(missing)
        # If the gaps from the i-th on share what the shorter ones leave, each gets this length.
        lengths = (budget - ordered.cumsum() + ordered) / np.arange(len(ordered), 0, -1)
        missing = np.minimum(missing, max(lengths.max(), fewest))
    return missing.astype(np.intp)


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
