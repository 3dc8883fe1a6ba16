"""Pictures of marginals over time."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from pgm_ext._utils.checks import as_probabilities
from pgm_ext.plot._axes import axes_or_new, literal


def plot_timeline(
    marginals: pd.DataFrame, variable: Hashable | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw a variable's marginal at each step, as a band for each state.

    Parameters
    ----------
    marginals
        A frame with (variable, state) columns, as from `smooth`, `filter` or `forecast`.
    variable
        The variable to draw; by default the first.
    ax
        Where to draw; by default on a new figure.
    """
    if not isinstance(marginals, pd.DataFrame) or marginals.columns.nlevels != 2:
        raise TypeError("marginals must be a frame with (variable, state) columns.")
    names = [name for name, _ in marginals.columns]
    if marginals.empty or not (variable is None or variable in names):
        known = list(dict.fromkeys(names))
        raise ValueError(f"marginals has no rows for {variable!r}; its variables are {known}.")
    variable = names[0] if variable is None else variable
    table = marginals.loc[:, [name == variable for name in names]]
    if isinstance(table.index, pd.PeriodIndex):
        table = table.to_timestamp()
    if table.index.dtype.kind in "iufmM":
        table = table.sort_index()
    times, label = table.index, table.index.name
    if times.dtype.kind == "m":
        times, label = times.total_seconds(), "Seconds"
    elif times.dtype.kind not in "iufM":
        times, label = np.arange(len(times)), None
    bands = as_probabilities(table, f"the marginals of {variable!r}").T
    ax = axes_or_new(ax, (8, 2.2))
    ax.stackplot(times, bands, labels=[literal(state) for _, state in table.columns], step="mid")
    ax.margins(x=0)
    unit = "Time" if times.dtype.kind == "M" else "Step"
    ax.set(ylim=(0, 1), xlabel=literal(label or unit), ylabel=f"P({literal(variable)})")
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return ax
