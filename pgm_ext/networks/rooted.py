"""Reading networkx graphs as rooted, ordered forests."""

from collections.abc import Hashable, Sequence
from typing import Any

import networkx as nx

from pgm_ext._kernels import trees_rooted
from pgm_ext._utils.internals import adjacency_of, attributes_of, parents_of


def preorder(
    graph: nx.Graph, root: Hashable | None = None, name: str = "the tree"
) -> tuple[list[Hashable], list[int], list[int]]:
    """Walk a forest, taking roots and children in the order in which they were added.

    Return the nodes, each before its children, their parents' indices (-1 at a root) and their
    depths. An undirected tree hangs from `root`, or else from its graph attribute ``"root"``.
    Anything that is not a forest is refused, with `name` in the message.
    """
    if not isinstance(graph, nx.Graph):
        advice = " parse_bracket reads bracket notation." if isinstance(graph, str) else ""
        raise TypeError(f"Expected a networkx graph as {name}, not {type(graph).__name__}.{advice}")
    if graph.is_multigraph():
        for tail, head in graph.edges():
            if graph.number_of_edges(tail, head) > 1:
                raise ValueError(f"There are parallel edges from {tail!r} to {head!r} in {name}.")
    neighbours, directed = dict(adjacency_of(graph)), graph.is_directed()
    if directed:
        roots = trees_rooted.sources(parents_of(graph))
        if root is not None and neighbours and root not in roots:
            raise ValueError(f"Node {root!r} is not a root of {name}, which is directed.")
    else:
        roots = [_root_of(graph, root, name)] if neighbours else []
    try:
        walk = trees_rooted.walk(neighbours, roots, directed)
    except KeyError as repeated:
        fault = "has two parents" if directed else "closes a cycle"
        raise ValueError(f"Node {repeated.args[0]!r} of {name} {fault}.") from None
    if neighbours:
        fault = "lies on or below a cycle" if directed else "is not connected to the root"
        raise ValueError(f"Node {next(iter(neighbours))!r} of {name} {fault}.")
    return walk


def _root_of(graph: nx.Graph, root: Hashable | None, name: str) -> Hashable:
    root = graph.graph.get("root") if root is None else root
    if root not in graph:
        raise ValueError(f"As {name} is undirected, root must be one of its nodes; got {root!r}.")
    return root


def labels_of(
    graph: nx.Graph, nodes: Sequence[Hashable], label: Hashable, name: str = "the tree"
) -> list[Any]:
    """Return the attribute `label` of each node, all of which must have it."""
    attributes = attributes_of(graph)
    try:
        return trees_rooted.look_up(attributes, nodes, label)
    except KeyError:
        bare = next(node for node in nodes if label not in attributes[node])
        raise ValueError(
            f"Node {bare!r} of {name} has no attribute {label!r}; it has {list(attributes[bare])}. "
            "Name the attribute with label=, or pass label=None to go by shape alone."
        ) from None


def edges_above(
    graph: nx.Graph, nodes: Sequence[Hashable], parents: Sequence[int]
) -> list[dict[Any, Any] | None]:
    """Return the attributes of the edge from each node's parent, or None at a root."""
    neighbours, is_multigraph = adjacency_of(graph), graph.is_multigraph()
    edges = [
        neighbours[nodes[parent]][node] if parent >= 0 else None
        for node, parent in zip(nodes, parents, strict=True)
    ]
    return [next(iter(edge.values())) if is_multigraph and edge else edge for edge in edges]
