"""Where to draw the nodes of a forest."""

from collections.abc import Hashable

import networkx as nx

from pgm_ext.networks.rooted import preorder


def tree_layout(
    forest: nx.Graph, root: Hashable | None = None
) -> dict[Hashable, tuple[float, float]]:
    """Return each node's (x, y), in preorder.

    Leaves stand at x = 0, 1, ... in order, a parent midway between its outer children, and a node
    of depth d at y = -d, so that no edges cross.
    """
    nodes, parents, depths = preorder(forest, root)
    inner = set(parents)
    leaves = (index for index in range(len(nodes)) if index not in inner)
    xs = {index: float(rank) for rank, index in enumerate(leaves)}
    below: dict[int, list[float]] = {index: [] for index in inner}
    for index in reversed(range(len(nodes))):
        if index in inner:
            xs[index] = (below[index][0] + below[index][-1]) / 2
        below[parents[index]].append(xs[index])
    return {node: (xs[index], -float(depths[index])) for index, node in enumerate(nodes)}
