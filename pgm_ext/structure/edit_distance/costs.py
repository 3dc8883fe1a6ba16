"""The costs of edits, as tables over distinct labels."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple, TypeAlias, TypedDict

import numpy as np

from pgm_ext._utils.checks import check_memory
from pgm_ext._utils.types import FloatArray

Attributes: TypeAlias = dict[Any, Any]  # a node's, which are the user's own
NodeCost: TypeAlias = Callable[[Attributes], float] | float | None
PairCost: TypeAlias = Callable[[Attributes, Attributes], float] | None
NodeMatch: TypeAlias = Callable[[Attributes, Attributes], bool] | None

_LARGEST_COST = 1e290  # so that no sum over a tree overflows


class CostOptions(TypedDict, total=False):
    """The keyword arguments that set costs."""

    node_match: NodeMatch
    node_subst_cost: PairCost
    node_del_cost: NodeCost
    node_ins_cost: NodeCost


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


@dataclass(frozen=True)
class Costs:
    """A user's cost functions, named as in `networkx.graph_edit_distance`."""

    node_match: NodeMatch
    node_subst_cost: PairCost
    node_del_cost: NodeCost
    node_ins_cost: NodeCost

    def __post_init__(self) -> None:
        for name, cost in vars(self).items():
            if cost is None or callable(cost):
                continue
            if name in ("node_match", "node_subst_cost"):
                raise TypeError(f"{name} must be a function of two attribute dicts, not {cost!r}.")
            _checked(cost, name, ())

    @property
    def are_unit(self) -> bool:
        """Whether every edit costs 1."""
        return all(cost is None for cost in vars(self).values())

    @property
    def read_attributes(self) -> bool:
        """Whether some cost may depend on any attribute of a node."""
        return any(map(callable, vars(self).values()))

    @property
    def compare_labels(self) -> bool:
        """Whether a match is free exactly where the labels are equal."""
        return self.node_match is None and self.node_subst_cost is None

    def tabulate(
        self, sources: Sequence[Attributes], targets: Sequence[Attributes], label: Hashable
    ) -> CostTables:
        """Evaluate each cost once for each kind of node, or pair of kinds."""
        n, m = len(sources), len(targets)
        check_memory(8 * n * m, f"The costs between {n:,} and {m:,} distinct labels")
        substitution = np.zeros((n + 1, m + 1))
        if self.compare_labels:
            codes: dict[Hashable, int] = {}
            rows, columns = (
                [codes.setdefault(freeze(node.get(label)), len(codes)) for node in nodes]
                for nodes in (sources, targets)
            )
            substitution[1:, 1:] = np.not_equal.outer(rows, columns) & (label is not None)
        else:
            for row, source in zip(substitution[1:], sources, strict=True):
                row[1:] = [self._substitute(source, target) for target in targets]
        return CostTables(
            _tabulate(self.node_del_cost, "node_del_cost", sources),
            _tabulate(self.node_ins_cost, "node_ins_cost", targets),
            substitution,
        )

    def _substitute(self, *nodes: Attributes) -> float:
        if self.node_subst_cost is not None:
            return _checked(self.node_subst_cost(*nodes), "node_subst_cost", nodes)
        return 0.0 if self.node_match is not None and self.node_match(*nodes) else 1.0


def _tabulate(cost: NodeCost, name: str, nodes: Sequence[Attributes]) -> FloatArray:
    if callable(cost):
        return np.array([0.0, *(_checked(cost(node), name, (node,)) for node in nodes)])
    return np.array([0.0] + [1.0 if cost is None else cost] * len(nodes), dtype=float)


def _checked(cost: object, name: str, nodes: tuple[Attributes, ...]) -> float:
    """Return a cost as a float. Only that of a pair of nodes may be infinite."""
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
