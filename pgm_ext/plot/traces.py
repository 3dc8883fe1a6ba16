"""Pictures of how an objective converged."""

from collections.abc import Mapping, Sequence
from typing import Protocol, TypeAlias

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from pgm_ext._utils.checks import as_floats, check_number
from pgm_ext._utils.types import FloatArray
from pgm_ext.inference.results import Posterior
from pgm_ext.plot._axes import axes_or_new, literal

_MOST_MARKERS = 30  # on a line, beyond which they blur into it


class _Fitted(Protocol):
    @property
    def trace_(self) -> ArrayLike: ...


_Run: TypeAlias = Posterior | _Fitted | ArrayLike
_Runs: TypeAlias = _Run | Sequence[_Run] | Mapping[str, _Run]


def plot_traces(runs: _Runs, *, reference: float | None = None, ax: Axes | None = None) -> Axes:
    """Draw the objective after each sweep of an engine, or each iteration of a fit.

    Parameters
    ----------
    runs
        A posterior, a fitted model or an array of values; a list of these; or a dictionary of them
        by label. A posterior repeats its run to work its trace out.
    reference
        A value to mark with a dashed line, such as the exact log Z.
    ax
        Where to draw; by default on a new figure.
    """
    labelled = _labelled(runs)
    traces = [_trace_of(run, label) for label, run in labelled]
    level = None if reference is None else check_number(reference, "reference")
    ax = axes_or_new(ax)
    lines = []
    for trace in traces:
        marker = "." if len(trace) <= _MOST_MARKERS else ""
        lines += ax.plot(np.arange(1, len(trace) + 1), trace, marker=marker)
    if level is not None:
        ax.axhline(level, color="black", linestyle="--", linewidth=1)
    swept = all(isinstance(run, Posterior) for _, run in labelled)
    ax.set(xlabel="Sweep" if swept else "Iteration", ylabel="log Z" if swept else "Objective")
    ax.locator_params(axis="x", integer=True)
    ax.legend(lines, [literal(label) for label, _ in labelled])
    return ax


def _labelled(runs: object) -> list[tuple[object, object]]:
    if isinstance(runs, Mapping) and not isinstance(runs, Posterior):
        labelled = list(runs.items())
    else:
        each = (
            runs if isinstance(runs, list | tuple) and not any(map(np.isscalar, runs)) else [runs]
        )
        labelled = [(_name(run, number), run) for number, run in enumerate(each)]
    if not labelled:
        raise ValueError("runs is empty.")
    return labelled


def _name(run: object, number: int) -> str:
    if isinstance(run, Posterior):
        return run.method
    return type(run).__name__ if hasattr(run, "fit") else f"Run {number}"


def _trace_of(run: object, label: object) -> FloatArray:
    if isinstance(run, Posterior):
        run = run.trace
    elif hasattr(run, "fit"):
        run = getattr(run, "trace_", None)
    if run is None or not np.asarray(run).size:
        raise ValueError(f"{label} has no trace: samplers and unfitted models keep none.")
    return as_floats(run, f"The trace of {label}", (None,), missing=True, log_zero=True)
