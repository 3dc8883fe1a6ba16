"""Pictures of the posterior probabilities of edges."""

from collections.abc import Mapping
from typing import TypeAlias

import networkx as nx
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from pgm_ext._utils.checks import as_floats, check_entries, check_number
from pgm_ext._utils.types import FloatArray, Variable
from pgm_ext.plot._axes import axes_or_new, literal
from pgm_ext.structure import BayesianTree, OrderMCMC

EdgeProbabilities: TypeAlias = BayesianTree | OrderMCMC | pd.DataFrame

_MOST_LABELS = 60  # that stay legible along one side
_ROUNDING = 1e-9


def plot_edge_matrix(probabilities: EdgeProbabilities, ax: Axes | None = None) -> Axes:
    """Draw edge probabilities as a matrix, with parents down the side.

    Parameters
    ----------
    probabilities
        A fitted `BayesianTree` or `OrderMCMC`, or a square frame of probabilities.
    ax
        Where to draw; by default a new figure.
    """
    names, values = _read(probabilities)
    ax = axes_or_new(ax)
    image = ax.imshow(values, cmap="Blues", vmin=0, vmax=1)
    ticks = range(0, len(names), -(-len(names) // _MOST_LABELS))
    labels, size = [literal(names[tick]) for tick in ticks], min(10, 260 / len(ticks))
    ax.set_xticks(ticks, labels, rotation=90, fontsize=size)
    ax.set_yticks(ticks, labels, fontsize=size)
    if not _is_symmetric(values):
        ax.set(xlabel="child", ylabel="parent")
    ax.figure.colorbar(image, ax=ax, label="probability")
    return ax


def plot_edge_graph(
    probabilities: EdgeProbabilities,
    ax: Axes | None = None,
    *,
    threshold: float = 0.1,
    positions: Mapping[Variable, tuple[float, float]] | None = None,
) -> Axes:
    """Draw the probable edges as a graph, the surer the darker and wider.

    Symmetric probabilities give lines, and others give arrows from parent to child.

    Parameters
    ----------
    probabilities, ax
        As in `plot_edge_matrix`.
    threshold
        Leave out edges that are less probable than this.
    positions
        The (x, y) of each column; by default they lie on a circle, with neighbours close.
    """
    names, values = _read(probabilities)
    shown = (values >= check_number(threshold, "threshold", minimum=0, maximum=1)) & (values > 0)
    np.fill_diagonal(shown, False)
    undirected = _is_symmetric(values)
    if positions is None:
        walk = list(nx.dfs_preorder_nodes(nx.from_numpy_array(shown | shown.T)))
        positions = nx.circular_layout([names[node] for node in walk])
    if unplaced := [name for name in names if name not in positions]:
        raise ValueError(f"positions has no place for {unplaced[0]!r}.")

    ax = axes_or_new(ax)
    box = {"boxstyle": "round", "facecolor": "white", "edgecolor": "0.6"}
    size = float(np.clip(200 / len(names), 5, 10))
    labels = [
        ax.annotate(literal(name), positions[name], ha="center", va="center", size=size, bbox=box)
        for name in names
    ]
    for parent, child in np.argwhere(np.triu(shown) if undirected else shown):
        style = {
            "arrowstyle": "-" if undirected else "-|>",
            "connectionstyle": f"arc3,rad={0 if undirected else 0.15}",
            "patchA": labels[parent].get_bbox_patch(),
            "patchB": labels[child].get_bbox_patch(),
            "color": "C0",
            "alpha": 0.15 + 0.85 * values[parent, child],
            "linewidth": 0.5 + 2.5 * values[parent, child],
        }
        ax.annotate("", positions[names[child]], positions[names[parent]], arrowprops=style)
    ax.update_datalim([positions[name] for name in names])
    ax.margins(0.12)
    ax.autoscale_view()
    ax.set_axis_off()
    return ax


def _read(source: EdgeProbabilities) -> tuple[list[Variable], FloatArray]:
    """Return the names and the square array of a fitted learner or a frame."""
    frame = pd.DataFrame(source.edge_probabilities_ if hasattr(source, "fit") else source)
    if frame.empty or set(frame.index) != set(frame.columns):
        raise ValueError("probabilities must have the same names on its rows and its columns.")
    values = as_floats(frame.reindex(frame.columns), "probabilities")
    check_entries(values, abs(values - 0.5) <= 0.5 + _ROUNDING, "probabilities", "from 0 to 1")
    return list(frame), values.clip(0, 1)


def _is_symmetric(values: FloatArray) -> bool:
    return bool(np.allclose(values, values.T, rtol=0, atol=_ROUNDING))
