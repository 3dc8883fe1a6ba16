"""Reading networkx graphs as rooted, ordered forests."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import networkx as nx


class Preorder(NamedTuple):
    """A forest's nodes, each before its children, with its parent's index (-1 at a root)."""

    nodes: list[Hashable]
    parents: list[int]
    depths: list[int]


def preorder(graph: nx.Graph, root: Hashable | None = None, name: str = "the tree") -> Preorder:
    """Walk a forest, taking roots and children in the order in which they were added.

    An undirected tree hangs from `root`, or else from its graph attribute ``"root"``. Anything
    that is not a forest is refused, with `name` in the message.
    """
    if not isinstance(graph, nx.Graph):
        advice = " parse_bracket reads bracket notation." if isinstance(graph, str) else ""
        raise TypeError(f"Expected a networkx graph as {name}, not {type(graph).__name__}.{advice}")
    if graph.is_multigraph():
        for tail, head in graph.edges():
            if graph.number_of_edges(tail, head) > 1:
                raise ValueError(f"There are parallel edges from {tail!r} to {head!r} in {name}.")
    neighbours, directed = dict(graph.adjacency()), graph.is_directed()
    walk, seen = Preorder([], [], []), set()
    nodes, parents, depths = walk
    pending = [(node, -1, 0) for node in reversed(_roots(graph, neighbours, root, name))]
    while pending:
        node, parent, depth = pending.pop()
        if node in seen:
            fault = "has two parents" if directed else "closes a cycle"
            raise ValueError(f"Node {node!r} of {name} {fault}.")
        seen.add(node)
        if children := neighbours[node]:
            if not directed and parent >= 0:
                children = [child for child in children if child != nodes[parent]]
            index = len(nodes)
            pending += [(child, index, depth + 1) for child in children][::-1]
        nodes.append(node)
        parents.append(parent)
        depths.append(depth)
    if len(nodes) < len(graph):
        stray = next(node for node in graph if node not in seen)
        fault = "lies on or below a cycle" if directed else "is not connected to the root"
        raise ValueError(f"Node {stray!r} of {name} {fault}.")
    return walk


def _roots(
    graph: nx.Graph,
    neighbours: Mapping[Hashable, Iterable[Hashable]],
    root: Hashable | None,
    name: str,
) -> list[Hashable]:
    if not neighbours:
        return []
    if graph.is_directed():
        children = set(chain.from_iterable(neighbours.values()))
        roots = [node for node in graph if node not in children]
        if root is not None and root not in roots:
            raise ValueError(f"Node {root!r} is not a root of {name}, which is directed.")
        return roots
    root = graph.graph.get("root") if root is None else root
    if root not in graph:
        raise ValueError(f"As {name} is undirected, root must be one of its nodes; got {root!r}.")
    return [root]


def labels_of(
    graph: nx.Graph, nodes: Sequence[Hashable], label: Hashable, name: str = "the tree"
) -> list[Any]:
    """Return the attribute `label` of each node, all of which must have it."""
    attributes = dict(graph.nodes(data=True))
    try:
        return [attributes[node][label] for node in nodes]
    except KeyError:
        bare = next(node for node in nodes if label not in attributes[node])
        raise ValueError(
            f"Node {bare!r} of {name} has no attribute {label!r}; it has {list(attributes[bare])}. "
            "Name the attribute with label=, or pass label=None to go by shape alone."
        ) from None
