"""Trees prepared once, and the distances between them."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeAlias

import networkx as nx
import numpy as np
from numpy.typing import NDArray

from pgm_ext._kernels import trees_edit_distance
from pgm_ext._utils.checks import check_choice, check_memory, check_number
from pgm_ext._utils.parallel import parallel_map
from pgm_ext._utils.types import FloatArray
from pgm_ext.networks.rooted import edges_above, labels_of, preorder
from pgm_ext.structure.edit_distance.costs import (
    Attributes,
    Costs,
    CostTables,
    Example,
    NodeCost,
    NodeMatch,
    PairCost,
    freeze,
)

PATIENCE = 64.0
"""The cells for each pair of nodes above which choosing paths repays its own cost."""

_ROUNDING = 1e-12  # the fraction by which a sum of costs may pass `upper_bound`

_Packed: TypeAlias = NDArray[np.int32]


@dataclass(eq=False, slots=True)
class PreparedTree:
    """A forest in preorder, for the `TreeMetric` that prepared it.

    Attributes
    ----------
    nodes, parents
        Each node's name, and its parent's index (-1 at a root).
    packed
        (2, n + 1): subtree sizes over label codes, led by a node that stands above the roots.
    """

    nodes: list[Hashable]
    parents: list[int]
    packed: _Packed


class Alignment(NamedTuple):
    """An optimal mapping, by preorder index, and what each node adds to its cost."""

    distance: float
    partners: list[int]  # of each source node, or -1
    source_costs: list[float]  # of its substitution or deletion
    insertion_costs: list[float]


@dataclass(slots=True)
class _Job:
    """All that the kernel needs to compare one tree with many. It pickles."""

    targets: _Packed
    tables: CostTables | None
    ordered: bool
    bound: float

    def run(self, source: _Packed, n_targets: int, partners: _Packed | None = None) -> FloatArray:
        return trees_edit_distance.distances(
            source,
            self.targets,
            n_targets,
            self.tables,
            self.ordered,
            self.bound,
            PATIENCE,
            _check_size,
            partners,
        )


def _check_size(n_bytes: int, n: int, m: int) -> None:
    check_memory(n_bytes, f"The edit distance between trees of {n:,} and {m:,} nodes")


def _run_row(job: _Job, row: tuple[_Packed, int]) -> FloatArray:
    return job.run(*row)


class TreeMetric:
    """An edit distance with fixed options, for trees that are compared many times.

    A prepared tree is a snapshot, and means something only to the metric that prepared it.

    Parameters
    ----------
    label, ordered, edge_label
        What is compared, as in `tree_edit_distance`, which gives the method and its sources.
    node_match, node_subst_cost, node_del_cost, node_ins_cost, edge_subst_cost
        The costs, as there.

    Examples
    --------
    >>> from pgm_ext.readwrite.bracket import parse_bracket
    >>> metric = TreeMetric(ordered=False)
    >>> trees = [metric.prepare(parse_bracket(t)) for t in ["{a{b}{c}}", "{a{c}{b}}", "{a}"]]
    >>> metric.distances(trees[0], trees)
    array([0., 0., 2.])
    >>> metric.key(trees[0]) == metric.key(trees[1])
    True
    """

    def __init__(
        self,
        label: Hashable = "label",
        ordered: bool = True,
        *,
        edge_label: Hashable = None,
        node_match: NodeMatch = None,
        node_subst_cost: PairCost = None,
        node_del_cost: NodeCost = None,
        node_ins_cost: NodeCost = None,
        edge_subst_cost: PairCost = None,
    ) -> None:
        check_choice(ordered, "ordered", (True, False))
        self.label = label
        self.ordered = ordered
        self.edge_label = edge_label
        self.costs = Costs(
            label,
            edge_label,
            node_match,
            node_subst_cost,
            node_del_cost,
            node_ins_cost,
            edge_subst_cost,
        )
        self._codes: dict[Hashable, int] = {}
        self._examples: dict[int, Example] = {}
        self._subtrees: dict[tuple[int, ...], int] = {}

    def prepare(
        self, graph: nx.Graph, root: Hashable | None = None, name: str = "the tree"
    ) -> PreparedTree:
        """Check and convert a tree or forest.

        Parameters
        ----------
        graph
            With edges from parent to child, or undirected.
        root
            The root of an undirected tree.
        name
            What errors call it.
        """
        nodes, parents, _ = preorder(graph, root, name)
        costs = self.costs
        # Nodes share a code where no cost can tell them apart.
        needs_labels = self.label is not None and costs.compare_labels
        kinds = labels_of(graph, nodes, self.label, name) if needs_labels else [0] * len(nodes)
        if costs.read_attributes:
            kinds = [graph.nodes[node] for node in nodes]
        edges = None
        if costs.compare_edges:
            edges = edges_above(graph, nodes, parents)
            kinds = list(zip(kinds, self._edge_keys(edges, nodes, name), strict=True))
        packed = trees_edit_distance.pack(parents, kinds, self._codes, freeze)
        if not costs.are_unit:
            for index, code in enumerate(packed[1, 1:].tolist()):
                if code not in self._examples:
                    edge = edges[index] if edges else None
                    edge = None if edge is None else dict(edge)
                    self._examples[code] = Example(dict(graph.nodes[nodes[index]]), edge)
        return PreparedTree(nodes, parents, packed)

    def key(self, tree: PreparedTree) -> Hashable:
        """Return a key that two trees share just when they have one shape and the same labels.

        Names of nodes never count, nor does the order of siblings unless the metric is ordered.
        """
        if self.ordered:
            return tree.packed.tobytes()
        codes, parents = tree.packed[1].tolist(), [-1, *tree.parents]
        children: list[list[int]] = [[] for _ in codes]
        for index in reversed(range(len(codes))):
            subtree = (codes[index], *sorted(children[index]))
            number = self._subtrees.setdefault(subtree, len(self._subtrees))
            children[parents[index] + 1].append(number)
        return number

    def distances(
        self,
        source: PreparedTree,
        targets: Sequence[PreparedTree],
        *,
        upper_bound: float | None = None,
    ) -> FloatArray:
        """Return the distance from `source` to each target.

        Parameters
        ----------
        source, targets
            From `prepare`.
        upper_bound
            Greater distances are inf.
        """
        [packed], job = self._job([source.packed], targets, upper_bound)
        return job.run(packed, len(targets))

    def pairwise(
        self,
        sources: Sequence[PreparedTree],
        targets: Sequence[PreparedTree] | None = None,
        *,
        upper_bound: float | None = None,
        n_jobs: int | None = None,
    ) -> FloatArray:
        """Return the distance from each source to each target, or to each source.

        Parameters
        ----------
        sources, targets
            From `prepare`.
        upper_bound
            Greater distances are inf.
        n_jobs
            The workers that share the rows.
        """
        square = targets is None
        targets = sources if targets is None else targets
        n, m = len(sources), len(targets)
        check_memory(16 * n * m, f"The distances between {n:,} and {m:,} trees")
        packed, job = self._job([tree.packed for tree in sources], targets, upper_bound)
        mirror = square and (job.tables is None or job.tables.is_symmetric())
        tasks = [(source, index + 1 if mirror else m) for index, source in enumerate(packed)]
        matrix = np.empty((n, m))
        rows = parallel_map(partial(_run_row, job), tasks, n_jobs, "Edit distances")
        for index, row in enumerate(rows):
            matrix[index, : len(row)] = row
            if mirror:
                matrix[: len(row), index] = row
        return matrix

    def align(
        self, source: PreparedTree, target: PreparedTree, *, upper_bound: float | None = None
    ) -> Alignment | None:
        """Return an optimal mapping, or None if it costs more than `upper_bound`."""
        [packed], job = self._job([source.packed], [target], upper_bound)
        partners = np.zeros(packed.shape[1], dtype=np.int32)
        [distance] = job.run(packed, 1, partners)
        if distance == math.inf:
            return None
        codes, partner_codes = packed[1], job.targets[1, partners]
        if job.tables is None:
            costs, insertions = 1.0 * (codes != partner_codes), np.ones(job.targets.shape[1])
        else:
            deletion, insertion, substitution = job.tables
            costs = np.where(partners, substitution[codes, partner_codes], deletion[codes])
            insertions = insertion[job.targets[1]]
        columns = (partners - 1, costs, insertions)
        return Alignment(float(distance), *(column[1:].tolist() for column in columns))

    def _edge_keys(
        self, edges: list[Attributes | None], nodes: list[Hashable], name: str
    ) -> Iterator[Hashable]:
        for node, edge in zip(nodes, edges, strict=True):
            if edge is not None and self.edge_label is not None and self.edge_label not in edge:
                raise ValueError(
                    f"The edge above node {node!r} of {name} has no attribute "
                    f"{self.edge_label!r}; it has {list(edge)}. Name one with edge_label=."
                )
            yield self.costs.edge_key(edge)

    def _job(
        self,
        rows: list[_Packed],
        targets: Sequence[PreparedTree],
        upper_bound: float | None,
    ) -> tuple[list[_Packed], _Job]:
        """Pack the trees for the kernel, with codes that index the tables of costs."""
        bound = math.inf
        if upper_bound is not None and upper_bound != math.inf:
            bound = check_number(upper_bound, "upper_bound", minimum=0) * (1 + _ROUNDING)
        if self.costs.are_unit and len(targets) == 1:
            return rows, _Job(targets[0].packed, None, self.ordered, bound)
        joined = _join([tree.packed for tree in targets])
        if self.costs.are_unit:
            return rows, _Job(joined, None, self.ordered, bound)
        recoded = _join(rows)
        tables = self.costs.tabulate(self._recode(recoded), self._recode(joined))
        ends = np.cumsum([row.shape[1] for row in rows], dtype=int)
        rows = [part.copy() for part in np.split(recoded, ends, axis=1)[:-1]]
        return rows, _Job(joined, tables, self.ordered, bound)

    def _recode(self, packed: _Packed) -> list[Example]:
        """Renumber the codes in `packed` without gaps; return a node of each kind."""
        codes, packed[1] = np.unique(packed[1], return_inverse=True)
        return [self._examples[code] for code in codes[1:].tolist()]


def _join(trees: list[_Packed]) -> _Packed:
    return np.ascontiguousarray(np.concatenate([np.empty((2, 0), np.int32), *trees], axis=1))
