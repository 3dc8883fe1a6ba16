"""The two slices that define a dynamic Bayesian network, read from pgmpy's class."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import networkx as nx
import numpy as np
from numpy.typing import NDArray
from pgmpy.factors.discrete import TabularCPD
from pgmpy.models import DynamicBayesianNetwork

from pgm_ext._utils.checks import as_probabilities, read_only
from pgm_ext._utils.internals import DynamicNode, to_numpy
from pgm_ext._utils.numerics import offsets_of
from pgm_ext._utils.types import FloatArray, IntArray, State, Variable
from pgm_ext.networks.domain import factor_order, has_names, is_numbered

Cells: TypeAlias = NDArray[np.int32]
"""A sequence's state indices, (variables, steps), with -1 where nothing is observed."""

Parents: TypeAlias = tuple[tuple[int, ...], ...]
Node: TypeAlias = tuple[Variable, int]


@dataclass(frozen=True)
class SliceGraph:
    """The structure of n variables in two slices: node v is in the first, and n + v in the second.

    Attributes
    ----------
    sizes
        The number of states of each variable.
    parents
        Those of each of the 2n nodes, in ascending order.
    """

    sizes: tuple[int, ...]
    parents: Parents

    @cached_property
    def interface(self) -> tuple[int, ...]:
        """The variables with children in the next slice, which separate past from future."""
        n = len(self.sizes)
        return tuple(sorted({p for family in self.parents[n:] for p in family if p < n}))

    @cached_property
    def order(self) -> IntArray:
        """The variables, each after its parents within a slice."""
        n = len(self.sizes)
        graph = nx.DiGraph({v: self.parents[v] for v in range(n)})
        return np.array(list(nx.topological_sort(graph))[::-1], np.intp)

    @cached_property
    def offsets(self) -> IntArray:
        """Where each node's table starts among all the values, and last where they end."""
        return offsets_of([math.prod(self.shape(node)) for node in range(len(self.parents))])

    def family(self, node: int) -> tuple[int, ...]:
        """Return the axes of a node's table: its parents, and then itself."""
        return (*self.parents[node], node)

    def shape(self, node: int) -> tuple[int, ...]:
        """Return the shape of a node's table."""
        return tuple(self.sizes[member % len(self.sizes)] for member in self.family(node))

    def table(self, node: int, values: FloatArray) -> FloatArray:
        """Return a view of a node's part of `values`."""
        return values[self.offsets[node] : self.offsets[node + 1]].reshape(self.shape(node))

    def is_static(self, variable: int) -> bool:
        """Say whether a variable has no parent in the slice before."""
        return min(self.parents[len(self.sizes) + variable], default=math.inf) >= len(self.sizes)


@dataclass(frozen=True, eq=False)
class Slices:
    """The CPDs of the first step, and those of every later one.

    Attributes
    ----------
    names, states
        The variables, and the names of each one's states.
    parents
        As in `SliceGraph`.
    values
        The nodes' tables end to end, each with the node's own state changing fastest.
    """

    names: tuple[Variable, ...]
    states: tuple[tuple[State, ...], ...]
    parents: Parents
    values: FloatArray

    def __post_init__(self) -> None:
        read_only(self.values)

    @cached_property
    def graph(self) -> SliceGraph:
        """The structure, without names."""
        return SliceGraph(tuple(map(len, self.states)), self.parents)

    def cpds(self) -> list[TabularCPD]:
        """Return the tables as pgmpy holds them."""
        nodes, found = slice_nodes(self.names), []
        for node, parents in enumerate(self.parents):
            table = self.graph.table(node, self.values)
            states = {nodes[m]: list(self.states[m % len(self.names)]) for m in (node, *parents)}
            *sizes, size = table.shape
            given = [nodes[parent] for parent in parents]
            columns = table.reshape(-1, size).T.copy()
            found.append(TabularCPD(nodes[node], size, columns, given, sizes, states))
        return found


def slice_nodes(names: Sequence[Variable]) -> list[Node]:
    """Return the names of the 2n nodes."""
    return [(name, time) for time in (0, 1) for name in names]


def plain_node(node: DynamicNode | Node) -> Node:
    """Return pgmpy's node as a tuple, which it equals."""
    return node.to_tuple() if isinstance(node, DynamicNode) else node


def read_structure(model: DynamicBayesianNetwork) -> tuple[tuple[Variable, ...], Parents]:
    """Return the variables of a pgmpy network, and the parents of its nodes."""
    names = tuple(dict.fromkeys(node[0] for node in model))
    if not names:
        raise ValueError("The model is empty.")
    places = {node: place for place, node in enumerate(slice_nodes(names))}
    parents = tuple(
        tuple(sorted(places[plain_node(parent)] for parent in model.pred.get(node, ())))
        for node in places
    )
    for first, later, name in zip(parents, parents[len(names) :], names, strict=False):
        if [p + len(names) for p in first] != [p for p in later if p >= len(names)]:
            raise ValueError(f"{name!r} must have the same parents within both slices.")
    return names, parents


def _states_in(cpd: TabularCPD, node: Node) -> list[State]:
    return list(cpd.state_names.get(node) or range(cpd.cardinality[cpd.variables.index(node)]))


def read_states(cpds: Iterable[TabularCPD]) -> dict[Variable, tuple[State, ...]]:
    """Return the states of each variable that some CPD mentions; its own have the first say."""
    mentions = [(cpd, node) for cpd in cpds for node in cpd.variables]
    mentions.sort(key=lambda pair: (not has_names(*pair), pair[0].variable != pair[1], pair[1][1]))
    states: dict[Variable, tuple[State, ...]] = {}
    for cpd, node in mentions:
        given = tuple(_states_in(cpd, node))
        known = states.setdefault(node[0], given)
        if is_numbered(known) and len(given) == len(known) and set(known).isdisjoint(given):
            states[node[0]] = given  # words replace numbers
    return states


def read_tables(
    cpds: Iterable[TabularCPD],
    names: Sequence[Variable],
    parents: Parents,
    states: Mapping[Variable, Sequence[State]],
) -> dict[int, FloatArray]:
    """Check some CPDs against the structure and the states, and return their tables by node."""
    nodes, tables = slice_nodes(names), dict[int, FloatArray]()
    places = {node: place for place, node in enumerate(nodes)}
    for cpd in cpds:
        own, *given = axes = list(map(plain_node, cpd.variables))
        if (node := places.get(own)) is None:
            raise ValueError(f"There is a CPD of {own!r}, which is not a node.")
        family = [nodes[parent] for parent in parents[node]]
        if set(given) != set(family):
            raise ValueError(
                f"{own!r} has the parents {family}, but its CPD is conditioned on {given}."
            )
        values = np.asarray(to_numpy(cpd.values))
        for axis, member in enumerate(cpd.variables):
            try:
                values = values.take(factor_order(cpd, member, states[member[0]]), axis)
            except ValueError:
                raise ValueError(
                    f"The CPD of {own!r} gives {axes[axis]!r} the states {_states_in(cpd, member)}"
                    f", but elsewhere {member[0]!r} has {list(states[member[0]])}."
                ) from None
        values = values.transpose([*map(axes.index, family), 0])
        table = as_probabilities(values, f"the CPD of {own!r}")
        if not np.array_equal(tables.setdefault(node, table), table):
            raise ValueError(f"{own!r} has two CPDs that disagree; remove one.")
    return tables


def read_slices(model: DynamicBayesianNetwork) -> Slices:
    """Validate a pgmpy network that has all its CPDs, and return a copy in arrays."""
    names, parents = read_structure(model)
    states = read_states(model.cpds)
    tables = read_tables(model.cpds, names, parents, states)
    for place, node in enumerate(slice_nodes(names)):
        if place not in tables:
            # pgmpy gives a variable no second node unless an edge needs one.
            if node in model or place < len(names):
                raise ValueError(f"{node!r} has no CPD; each variable needs one in both slices.")
            tables[place] = tables[place - len(names)]
    values = np.concatenate([tables[node] for node in range(len(parents))], axis=None)
    return Slices(names, tuple(states[name] for name in names), parents, values)
