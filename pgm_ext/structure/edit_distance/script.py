"""Edit scripts: the steps that turn one tree into another."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Literal

import networkx as nx

from pgm_ext.networks.rooted import edges_above, preorder
from pgm_ext.structure.edit_distance.costs import Attributes, Costs, Example, freeze
from pgm_ext.structure.edit_distance.metric import Alignment, PreparedTree, TreeMetric


@dataclass(frozen=True)
class Edit:
    """One step of a script.

    Attributes
    ----------
    kind
        A deleted node leaves its children in its place; an inserted one adopts some of its
        parent's children.
    node
        A node of the source, or of the target if it is inserted.
    cost
        What the step adds to the distance.
    attributes
        Those of a relabelled or inserted node afterwards.
    parent, position, children
        Where an inserted node goes (None is the level of the roots), and the nodes it adopts,
        all by their names in the target.
    edge_attributes
        Those of the edge above a relabelled or inserted node afterwards; None at a root.
    """

    kind: Literal["delete", "relabel", "insert"]
    node: Hashable
    cost: float
    attributes: Attributes = field(default_factory=dict)
    parent: Hashable | None = None
    position: int = 0
    children: tuple[Hashable, ...] = ()
    edge_attributes: Attributes | None = None


@dataclass(frozen=True)
class EditScript:
    """A cheapest sequence of edits. Iterating over it gives the `operations`.

    Attributes
    ----------
    cost
        The edit distance, to which the operations' costs add up.
    mapping
        The target node that each surviving source node becomes.
    operations
        Deletions, then relabellings, then insertions.
    roots
        Those named for the source and the target, or None.
    """

    cost: float
    mapping: dict[Hashable, Hashable]
    operations: tuple[Edit, ...]
    roots: tuple[Hashable | None, Hashable | None] = (None, None)

    def __iter__(self) -> Iterator[Edit]:
        return iter(self.operations)

    def __len__(self) -> int:
        return len(self.operations)

    def apply(self, source: nx.Graph) -> nx.DiGraph:
        """Return an edited copy of `source`, whose nodes have their names in the target.

        An edge's attributes follow the node below it.

        Parameters
        ----------
        source
            The first of the trees that the script was made for.
        """
        children, attributes = self._survivors(source)
        for edit in self.operations:
            if edit.kind == "relabel":
                attributes[self.mapping[edit.node]] = Example(edit.attributes, edit.edge_attributes)
            elif edit.kind == "insert":
                _insert(edit, children)
                attributes[edit.node] = Example(edit.attributes, edit.edge_attributes)
        result = nx.DiGraph()
        nodes = [*children.pop(None), *children]
        result.add_nodes_from((node, attributes[node].node) for node in nodes)
        result.add_edges_from(
            (node, child, attributes[child].edge or {})
            for node in children
            for child in children[node]
        )
        return result

    def _survivors(
        self, source: nx.Graph
    ) -> tuple[dict[Hashable, list[Hashable]], dict[Hashable, Example]]:
        """Make the deletions; return the children and attributes of what is left."""
        nodes, parents, _ = preorder(source, self.roots[0], "the source")
        deleted = {edit.node for edit in self.operations if edit.kind == "delete"}
        if strays := set(nodes) ^ {*deleted, *self.mapping}:
            raise ValueError(f"The script is for another tree: they differ in {strays.pop()!r}.")
        children: dict[Hashable, list[Hashable]] = {None: []}
        adopters: dict[int, Hashable] = {-1: None}  # who takes each node's children
        for index, (node, parent) in enumerate(zip(nodes, parents, strict=True)):
            adopters[index] = self.mapping.get(node, adopters[parent])
            if node not in deleted:
                children[adopters[parent]].append(adopters[index])
                children[adopters[index]] = []
        attributes = _attributes(source, nodes, parents)
        return children, {new: attributes[old] for old, new in self.mapping.items()}


def _attributes(
    graph: nx.Graph, nodes: list[Hashable], parents: list[int]
) -> dict[Hashable, Example]:
    """Copy the attributes of each node and of the edge above it."""
    return {
        node: Example(dict(graph.nodes[node]), None if edge is None else dict(edge))
        for node, edge in zip(nodes, edges_above(graph, nodes, parents), strict=True)
    }


def _insert(edit: Edit, children: dict[Hashable, list[Hashable]]) -> None:
    siblings, children[edit.node] = children[edit.parent], []
    if adopted := set(edit.children):
        children[edit.node] = [node for node in siblings if node in adopted]
        siblings[:] = [node for node in siblings if node not in adopted]
    siblings.insert(edit.position, edit.node)


def write_edits(
    metric: TreeMetric,
    graphs: tuple[nx.Graph, nx.Graph],
    trees: tuple[PreparedTree, PreparedTree],
    alignment: Alignment,
) -> tuple[dict[Hashable, Hashable], tuple[Edit, ...]]:
    """Return an alignment as a mapping between names, and as edits."""
    (a, b), (source, target) = graphs, trees
    before = _attributes(a, source.nodes, source.parents)
    after = _attributes(b, target.nodes, target.parents)
    mapping, deletions, relabellings = {}, [], []
    for node, partner, cost in zip(
        source.nodes, alignment.partners, alignment.source_costs, strict=True
    ):
        if partner < 0:
            deletions.append(Edit("delete", node, cost))
            continue
        mapping[node] = target.nodes[partner]
        old, new = before[node], after[mapping[node]]
        if cost or _is_free_change(metric.costs, old, new):
            relabellings.append(Edit("relabel", node, cost, new.node, edge_attributes=new.edge))
    return mapping, (*deletions, *relabellings, *_insertions(after, target, alignment))


def _is_free_change(costs: Costs, old: Example, new: Example) -> bool:
    """Whether a user's function charged nothing for a change, which still has to be made."""
    if not costs.compare_labels and freeze(old.node) != freeze(new.node):
        return True
    return costs.edge_subst_cost is not None and freeze(old.edge) != freeze(new.edge)


def _insertions(
    attributes: dict[Hashable, Example], target: PreparedTree, alignment: Alignment
) -> Iterator[Edit]:
    """Insert parents first, so that each adopts its nearest matched descendants."""
    matched = set(alignment.partners)
    adopted: dict[int, list[Hashable]] = {
        index: [] for index in range(len(target.nodes)) if index not in matched
    }
    for index, ancestor in enumerate(target.parents):
        while index in matched and ancestor in adopted:
            adopted[ancestor].append(target.nodes[index])
            ancestor = target.parents[ancestor]
    names, n_children = [*target.nodes, None], [0] * (len(target.nodes) + 1)
    for index, (node, parent) in enumerate(zip(target.nodes, target.parents, strict=True)):
        if index in adopted:
            place = names[parent], n_children[parent], tuple(adopted[index])
            own, edge = attributes[node]
            yield Edit("insert", node, alignment.insertion_costs[index], own, *place, edge)
        n_children[parent] += 1
