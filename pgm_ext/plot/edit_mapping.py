"""A picture of the mapping between two trees."""

from collections.abc import Hashable
from typing import Any

import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import FancyArrowPatch, Patch

from pgm_ext.networks.rooted import labels_of
from pgm_ext.plot._axes import axes_or_new
from pgm_ext.plot._tree_layout import tree_layout
from pgm_ext.structure.edit_distance import EditScript, tree_edit_script

COLORS = {"keep": "#dddddd", "relabel": "#f0c542", "delete": "#ee8866", "insert": "#77bbee"}

_CENTRED: dict[str, Any] = {"ha": "center", "va": "center", "parse_math": False}

_Layout = dict[Hashable, tuple[float, float]]


def plot_edit_mapping(
    a: nx.Graph,
    b: nx.Graph,
    script: EditScript | None = None,
    *,
    label: Hashable = "label",
    edge_label: Hashable = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw two trees side by side, with arcs between matched nodes and colours for the edits.

    Parameters
    ----------
    a, b
        The source and the target.
    script
        From `tree_edit_script`; by default the ordered one with unit costs.
    label, edge_label
        The attributes to write on each node and each edge, or None. The default script compares
        them.
    ax
        Where to draw; by default a new figure.
    """
    script = tree_edit_script(a, b, label, edge_label=edge_label) if script is None else script
    assert script is not None  # only an upper bound can leave no script
    left, right = map(tree_layout, (a, b), script.roots)
    shift = max((x for x, _ in left.values()), default=0) + 1.5
    right = {node: (x + shift, y) for node, (x, y) in right.items()}
    source_kinds = dict.fromkeys(script.mapping, "keep")
    source_kinds |= {edit.node: edit.kind for edit in script if edit.kind != "insert"}
    target_kinds = {new: source_kinds[old] for old, new in script.mapping.items()}
    target_kinds |= {edit.node: edit.kind for edit in script if edit.kind == "insert"}
    if source_kinds.keys() != left.keys() or target_kinds.keys() != right.keys():
        raise ValueError("The script is for another pair of trees: their nodes differ.")

    ax = axes_or_new(ax, figsize=(8, 4))
    _draw_tree(ax, a, left, source_kinds, label, edge_label)
    _draw_tree(ax, b, right, target_kinds, label, edge_label)
    for old, new in script.mapping.items():
        arc = FancyArrowPatch(left[old], right[new], arrowstyle="-", linestyle="--", zorder=0)
        arc.set_connectionstyle("arc3", rad=-0.15)
        arc.set_color("0.7" if source_kinds[old] == "keep" else COLORS["relabel"])
        ax.add_patch(arc)
    handles = [Patch(color=color, label=kind) for kind, color in COLORS.items()]
    ax.legend(handles=handles, ncols=4, loc="upper center", bbox_to_anchor=(0.5, 0), frameon=False)
    ax.set_title(f"Edit distance {script.cost:g}")
    ax.margins(0.06, 0.12)
    ax.set_axis_off()
    return ax


def _draw_tree(
    ax: Axes,
    tree: nx.Graph,
    layout: _Layout,
    kinds: dict[Hashable, str],
    label: Hashable,
    edge_label: Hashable,
) -> None:
    edges = [(layout[parent], layout[child]) for parent, child in tree.edges()]
    ax.add_collection(LineCollection(edges, colors="0.2", linewidths=1, zorder=1))
    scale = min(1.0, (15 / max(len(layout), 1)) ** 0.5)  # large trees get smaller nodes
    x, y = np.reshape(list(layout.values()), (-1, 2)).T
    ax.scatter(x, y, s=450 * scale**2, c=[COLORS[kinds[node]] for node in layout], zorder=2)
    if label is not None:
        for place, text in zip(layout.values(), labels_of(tree, list(layout), label), strict=True):
            ax.text(*place, str(text), size=10 * scale, **_CENTRED)
    if edge_label is not None:
        box = {"color": "white", "pad": 1}
        for parent, child, attributes in tree.edges(data=True):
            if edge_label not in attributes:
                raise ValueError(f"Edge {(parent, child)!r} has no attribute {edge_label!r}.")
            across, up = np.mean([layout[parent], layout[child]], axis=0)
            ax.text(across, up, str(attributes[edge_label]), size=8 * scale, bbox=box, **_CENTRED)
