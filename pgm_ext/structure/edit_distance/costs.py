"""The costs of edits, as tables over distinct labels."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple, TypeAlias, TypedDict, TypeVar

import numpy as np

from pgm_ext._utils.checks import check_memory
from pgm_ext._utils.types import FloatArray, IntArray

Attributes: TypeAlias = dict[Any, Any]  # a node's or an edge's, which are the user's own
NodeCost: TypeAlias = Callable[[Attributes], float] | float | None
PairCost: TypeAlias = Callable[[Attributes, Attributes], float] | None
NodeMatch: TypeAlias = Callable[[Attributes, Attributes], bool] | None

_T = TypeVar("_T")

_LARGEST_COST = 1e290  # so that no sum over a tree overflows


class CostOptions(TypedDict, total=False):
    """The keyword arguments that set costs."""

    node_match: NodeMatch
    node_subst_cost: PairCost
    node_del_cost: NodeCost
    node_ins_cost: NodeCost
    edge_subst_cost: PairCost


class Example(NamedTuple):
    """The attributes of a node, and of the edge above it unless it is a root."""

    node: Attributes
    edge: Attributes | None


class CostTables(NamedTuple):
    """Costs by label code. Code 0 is the node above the roots, which costs nothing."""

    deletion: FloatArray
    insertion: FloatArray
    substitution: FloatArray

    def is_symmetric(self) -> bool:
        """Whether, over one set of labels, undoing an edit costs the same as making it."""
        return np.array_equal(self.deletion, self.insertion) and np.array_equal(
            self.substitution, self.substitution.T
        )


class Costs:
    """What is compared, and a user's cost functions, named as in `networkx.graph_edit_distance`.

    Attributes
    ----------
    are_unit
        Whether every edit costs 1.
    read_attributes
        Whether some cost may depend on any attribute of a node.
    compare_labels
        Whether two nodes match for free exactly where their labels are equal.
    compare_edges
        Whether the edge above a node counts.
    """

    def __init__(
        self,
        label: Hashable,
        edge_label: Hashable,
        node_match: NodeMatch,
        node_subst_cost: PairCost,
        node_del_cost: NodeCost,
        node_ins_cost: NodeCost,
        edge_subst_cost: PairCost,
    ) -> None:
        for name, key in ("label", label), ("edge_label", edge_label):
            if not isinstance(key, Hashable):
                raise TypeError(f"{name} must be the name of one attribute, not {key!r}.")
        self.label, self.edge_label = label, edge_label
        self.node_match, self.node_subst_cost = node_match, node_subst_cost
        self.node_del_cost, self.node_ins_cost = node_del_cost, node_ins_cost
        self.edge_subst_cost = edge_subst_cost
        self.compare_labels = node_match is None and node_subst_cost is None
        self.compare_edges = edge_label is not None or edge_subst_cost is not None
        self.read_attributes = (
            not self.compare_labels or callable(node_del_cost) or callable(node_ins_cost)
        )
        self.are_unit = (
            self.compare_labels
            and edge_subst_cost is None
            and node_del_cost is node_ins_cost is None
        )
        if not self.are_unit:
            self._check()

    def _check(self) -> None:
        for name in CostOptions.__annotations__:
            cost = getattr(self, name)
            if cost is None or callable(cost):
                continue
            if name not in ("node_del_cost", "node_ins_cost"):
                raise TypeError(f"{name} must be a function of two attribute dicts, not {cost!r}.")
            _checked(cost, name, ())

    def edge_key(self, edge: Attributes | None) -> Hashable:
        """Return a key that is equal for edges that no cost tells apart. A root has its own."""
        if edge is None:
            return ()
        return (freeze(edge[self.edge_label] if self.edge_subst_cost is None else edge),)

    def tabulate(self, sources: Sequence[Example], targets: Sequence[Example]) -> CostTables:
        """Evaluate each cost once for each kind of node or edge, or pair of kinds."""
        n, m = len(sources), len(targets)
        n_tables = 2 + self.compare_edges
        check_memory(8 * n_tables * n * m, f"The costs between {n:,} and {m:,} distinct labels")
        substitution = np.zeros((n + 1, m + 1))
        pairs = substitution[1:, 1:]
        (old, rows), (new, columns) = (
            _kinds([each.node for each in side], self._node_key) for side in (sources, targets)
        )
        pairs[:] = self._between_nodes(old, new)[np.ix_(rows, columns)]
        if self.compare_edges:
            edges = self._between_edges(sources, targets)
            are_flat = self.node_subst_cost is None and self.edge_subst_cost is None
            (np.maximum if are_flat else np.add)(pairs, edges, out=pairs)
        return CostTables(
            np.append(0, _tabulate(self.node_del_cost, "node_del_cost", old)[rows]),
            np.append(0, _tabulate(self.node_ins_cost, "node_ins_cost", new)[columns]),
            substitution,
        )

    def _node_key(self, node: Attributes) -> Hashable:
        return freeze(node) if self.read_attributes else self._label_key(node)

    def _label_key(self, node: Attributes) -> Hashable:
        return None if self.label is None else freeze(node[self.label])

    def _between_nodes(self, old: list[Attributes], new: list[Attributes]) -> FloatArray:
        if self.compare_labels:
            return _differences(old, new, self._label_key)
        return _each_pair(old, new, self._substitute_node)

    def _between_edges(self, *sides: Sequence[Example]) -> FloatArray:
        (old, rows), (new, columns) = (
            _kinds([each.edge for each in side], self.edge_key) for side in sides
        )
        if self.edge_subst_cost is None:
            return _differences(old, new, self.edge_key)[np.ix_(rows, columns)]
        return _each_pair(old, new, self._substitute_edge)[np.ix_(rows, columns)]

    def _substitute_node(self, *nodes: Attributes) -> float:
        if self.node_subst_cost is not None:
            return _checked(self.node_subst_cost(*nodes), "node_subst_cost", nodes)
        return 0.0 if self.node_match is not None and self.node_match(*nodes) else 1.0

    def _substitute_edge(self, old: Attributes | None, new: Attributes | None) -> float:
        if old is None or new is None or self.edge_subst_cost is None:
            return float(old != new)
        return _checked(self.edge_subst_cost(old, new), "edge_subst_cost", (old, new))


def _kinds(items: list[_T], key: Callable[[_T], Hashable]) -> tuple[list[_T], IntArray]:
    """Return the first item with each key, and every item's place among those."""
    codes: dict[Hashable, int] = {}
    places = np.array([codes.setdefault(key(item), len(codes)) for item in items], np.intp)
    return [items[first] for first in np.unique(places, return_index=True)[1]], places


def _differences(old: list[_T], new: list[_T], key: Callable[[_T], Hashable]) -> FloatArray:
    codes = _kinds(old + new, key)[1]
    return np.not_equal.outer(codes[: len(old)], codes[len(old) :]).astype(float)


def _each_pair(old: list[_T], new: list[_T], cost: Callable[[_T, _T], float]) -> FloatArray:
    table = np.empty((len(old), len(new)))
    for row, source in zip(table, old, strict=True):
        row[:] = [cost(source, target) for target in new]
    return table


def _tabulate(cost: NodeCost, name: str, nodes: Sequence[Attributes]) -> FloatArray:
    if callable(cost):
        return np.array([_checked(cost(node), name, (node,)) for node in nodes])
    return np.full(len(nodes), 1.0 if cost is None else cost, dtype=float)


def _checked(cost: object, name: str, nodes: tuple[Attributes, ...]) -> float:
    """Return a cost as a float. Only that of a pair may be infinite."""
    limit = math.inf if len(nodes) == 2 else _LARGEST_COST
    if isinstance(cost, (float, int, np.bool_, Real)) and 0 <= float(cost) <= limit:
        return float(cost)
    wanted = "a non-negative number" if len(nodes) == 2 else "a finite, non-negative number"
    where = f" for {' and '.join(map(repr, nodes))}" if nodes else ""
    raise ValueError(f"{name} must be {wanted}, but is {cost!r}{where}.")


@dataclass(frozen=True)
class _ByEquality:
    value: object

    def __hash__(self) -> int:
        return 0


def freeze(value: object) -> Hashable:
    """Return a key that is equal for equal labels, hashable or not. NaN equals NaN."""
    if type(value) in (str, int):
        return value
    if isinstance(value, float | np.floating) and math.isnan(value):
        return (float, "nan")
    if isinstance(value, np.ndarray):
        return (np.ndarray, value.shape, freeze(value.tolist()))
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple, *map(freeze, value))
    if isinstance(value, Mapping):
        return (dict, frozenset((key, freeze(item)) for key, item in value.items()))
    if isinstance(value, set):
        return frozenset(value)
    try:
        hash(value)
    except TypeError:
        return _ByEquality(value)
    return value
