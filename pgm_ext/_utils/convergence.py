"""The convergence loop that every iterative method shares."""

import math
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from sklearn.exceptions import ConvergenceWarning

from pgm_ext._utils.progress import track

_deadline = ContextVar("deadline", default=math.inf)
_outcomes: "ContextVar[list[Convergence] | None]" = ContextVar("outcomes", default=None)


class Convergence(NamedTuple):
    """How a loop ended."""

    converged: bool
    n_iter: int


@contextmanager
def time_limited(seconds: float | None) -> Iterator[None]:
    """End every `iterate` within, unconverged, once `seconds` have passed; None sets no limit."""
    end = math.inf if seconds is None else time.monotonic() + seconds
    token = _deadline.set(min(end, _deadline.get()))
    try:
        yield
    finally:
        _deadline.reset(token)


def out_of_time() -> bool:
    """Say whether the limit of an enclosing `time_limited` has passed."""
    return time.monotonic() > _deadline.get()


def iterate(step: Callable[[], float], max_iter: int, tol: float, description: str) -> Convergence:
    """Call `step` until the change it reports is below `tol`; `tol=0` runs all `max_iter` steps."""
    for n_iter in track(range(1, max_iter + 1), description):
        if step() < tol and tol > 0:
            return Convergence(True, n_iter)
        if out_of_time():
            return Convergence(False, n_iter)
    return Convergence(False, max_iter)


@contextmanager
def many_runs(description: str) -> Iterator[list[Convergence]]:
    """List the outcomes of the runs within, which share one warning if any does not converge."""
    outcomes: list[Convergence] = []
    token = _outcomes.set(outcomes)
    try:
        yield outcomes
    finally:
        _outcomes.reset(token)
    if n_failed := sum(not outcome.converged for outcome in outcomes):
        message = f"{description} did not converge in {n_failed:,} of its {len(outcomes):,} runs."
        warn(message, ConvergenceWarning)


def warn_unconverged(outcome: Convergence, tol: float, description: str) -> None:
    """Warn if a loop that had a tolerance ran out of iterations."""
    if tol == 0:
        outcome = outcome._replace(converged=True)
    if (outcomes := _outcomes.get()) is not None:
        outcomes.append(outcome)
    elif not outcome.converged:
        warn(
            f"{description} did not converge to tol={tol:g} in {outcome.n_iter} iterations.",
            ConvergenceWarning,
        )


def warn(message: str, category: type[Warning]) -> None:
    """Issue a warning that points at the first caller outside this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("pgm_ext."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
