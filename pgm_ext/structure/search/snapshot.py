"""A copy of a user's tree, from which a fresh graph is built for each call of their functions."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import networkx as nx

from pgm_ext.networks.rooted import edges_above, preorder
from pgm_ext.structure.edit_distance.costs import Attributes
from pgm_ext.structure.search.space import Point


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A forest and its attributes, with nodes numbered in preorder."""

    names: list[Hashable]
    parents: list[int]
    nodes: list[tuple[Hashable, Attributes]]  # in the graph's own order
    links: list[Attributes]  # the attributes of the edge to each node's parent
    attributes: Attributes
    directed: bool

    @classmethod
    def of(cls, graph: nx.Graph, root: Hashable | None, name: str) -> "Snapshot":
        """Check and copy a tree or forest, which errors call `name`."""
        names, parents, _ = preorder(graph, root, name)
        if not names:
            raise ValueError(f"There are no nodes in {name}.")
        if graph.is_multigraph():
            raise TypeError(f"Expected a Graph or a DiGraph as {name}, not a multigraph.")
        links = [dict(edge or {}) for edge in edges_above(graph, names, parents)]
        nodes = [(node, dict(data)) for node, data in graph.nodes(data=True)]
        attributes = graph.graph | ({} if graph.is_directed() else {"root": names[0]})
        return cls(names, parents, nodes, links, attributes, graph.is_directed())

    def build(self, parents: Sequence[int], order: Iterable[int]) -> nx.Graph:
        """Return a new graph, adding the edge above each node in the given order."""
        graph = nx.DiGraph() if self.directed else nx.Graph()
        graph.graph.update(self.attributes)
        graph.add_nodes_from(self.nodes)
        names, links = self.names, self.links
        graph.add_edges_from(
            (names[parents[node]], names[node], links[node]) for node in order if parents[node] >= 0
        )
        return graph

    def rearranged(self, point: Point) -> nx.Graph:
        """Draw a point whose detail has each node's parent, over its rank among its siblings."""
        parents, ranks = point.detail
        return self.build(parents.tolist(), ranks.argsort(kind="stable").tolist())


def draw_snapshot(point: Point) -> nx.Graph:
    """Draw a point whose detail is a whole snapshot."""
    snapshot: Snapshot = point.detail
    return snapshot.build(snapshot.parents, range(len(snapshot.names)))
