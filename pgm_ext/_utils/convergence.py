"""The convergence loop that every iterative method shares."""

import sys
import warnings
from collections.abc import Callable
from typing import NamedTuple

from sklearn.exceptions import ConvergenceWarning

from pgm_ext._utils.progress import track


class Convergence(NamedTuple):
    """How a loop ended."""

    converged: bool
    n_iter: int


def iterate(step: Callable[[], float], max_iter: int, tol: float, description: str) -> Convergence:
    """Call `step` until the change it reports is below `tol`; `tol=0` runs all `max_iter` steps."""
    for n_iter in track(range(1, max_iter + 1), description):
        if step() < tol and tol > 0:
            return Convergence(True, n_iter)
    return Convergence(False, max_iter)


def warn_unconverged(outcome: Convergence, tol: float, description: str) -> None:
    """Warn if a loop that had a tolerance ran out of iterations."""
    if not outcome.converged and tol > 0:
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
