"""The pgmpy face of a network that is backed by arrays."""

import copy
import itertools
import math
from abc import abstractmethod
from collections.abc import Iterable
from functools import cached_property
from typing import ClassVar, NoReturn, Self, cast, overload

import networkx as nx
import numpy as np
from pgmpy import config
from pgmpy.factors.discrete import DiscreteFactor
from pgmpy.models import DiscreteMarkovNetwork

from pgm_ext._utils.checks import check_memory, read_only
from pgm_ext._utils.internals import Adjacency, LazyStorage
from pgm_ext._utils.types import FloatArray, IntArray, State, Variable
from pgm_ext.factors.base import LARGEST_LOG
from pgm_ext.networks.domain import Domain
from pgm_ext.networks.tables import FactorTables

_FACTOR_OVERHEAD = 1700  # bytes in a DiscreteFactor besides its values
_LARGEST_SINGLE_LOG = 85.0  # as LARGEST_LOG, in single precision


def largest_factor_log() -> float:
    """Return the largest magnitude of a log whose exponential pgmpy's factors hold."""
    # Under torch, pgmpy passes values through single precision whatever its dtype.
    double = config.BACKEND == "numpy" and np.dtype(config.get_dtype()) == np.float64
    return LARGEST_LOG if double else _LARGEST_SINGLE_LOG


class ReadOnlyGraph:
    """What makes a pgmpy graph class refuse edits. It goes before that class among the bases."""

    _editable_copy: ClassVar[str]  # the name of the method that gives one

    def _refuse_edit(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError(
            f"A {type(self).__name__} is read-only; {self._editable_copy}() gives an editable copy."
        )

    add_node = add_nodes_from = remove_node = remove_nodes_from = _refuse_edit
    add_edge = add_edges_from = add_weighted_edges_from = _refuse_edit
    remove_edge = remove_edges_from = clear = clear_edges = update = _refuse_edit


class LazyGraph(ReadOnlyGraph, LazyStorage):
    """A read-only pgmpy graph whose nodes come from a `Domain` on demand.

    A subclass lists each node's neighbours when networkx first asks for them. It may be a
    `Model` too: that class then goes first among the bases, so that its `copy`, which shares
    nothing, takes the place of this one's. Assignment and pickling pass through both.
    """

    domain: Domain
    _read_only: ClassVar[tuple[str, ...]] = ("factors", "cpds")  # set through __dict__, if at all

    def __new__(cls, *args: object, **kwargs: object) -> Self:
        """Give networkx the empty, editable graph that it expects of ``type(graph)()``."""
        return object.__new__(cls) if args or kwargs else cast(Self, cls._empty())

    def __init__(self) -> None:
        # pgmpy's and networkx's constructors are skipped: they would assign an empty graph.
        self.graph: dict[str, object] = {}
        self._drop_conversions()

    @staticmethod
    @abstractmethod
    def _empty() -> nx.Graph:
        """Return an empty graph of the plain pgmpy class."""

    def _list_nodes(self) -> Iterable[Variable]:
        return self.domain.variables

    @property
    def states(self) -> dict[Variable, list[State]]:
        """The state names of every variable."""
        return {name: list(self.domain.states(i)) for i, name in enumerate(self.domain.variables)}

    @overload
    def get_cardinality(self, node: None = None) -> dict[Variable, int]: ...  # type: ignore[overload-overlap]

    @overload
    def get_cardinality(self, node: Variable) -> int: ...

    def get_cardinality(self, node: Variable = None) -> int | dict[Variable, int]:
        """Return the number of states of `node`, or a dictionary of them all."""
        if node is None:
            return dict(zip(self.domain.variables, self.domain.cardinalities.tolist(), strict=True))
        return int(self.domain.cardinalities[self.domain.index(node)])

    def check_model(self) -> bool:
        """Return True: the arrays were validated on construction."""
        return True

    def copy(self) -> Self:
        """Return a network of the same class, which shares the read-only arrays."""
        return copy.copy(self)

    def __setattr__(self, name: str, value: object) -> None:
        if name in self._read_only:
            raise AttributeError(
                f"{name} of a {type(self).__name__} cannot be assigned; build a new one, or get an "
                f"editable copy from {self._editable_copy}()."
            )
        super().__setattr__(name, value)

    def __len__(self) -> int:
        return len(self.domain)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self):,} variables>"

    __str__ = __repr__

    def __getnewargs__(self) -> tuple[None]:
        return (None,)


class ArrayNetwork(LazyGraph, DiscreteMarkovNetwork):
    """A read-only Markov network that builds nodes, edges and factors only when pgmpy asks.

    A subclass keeps its arrays, passes its domain to this constructor, and describes its factors
    in groups through `factor_scopes` and `log_tables`. No two factors may share a scope, because
    pgmpy merges factors that are equal. Every engine that runs on factor tables then runs on it.

    Parameters
    ----------
    domain
        The variables and their states.
    """

    _editable_copy = "to_markov_network"

    def __init__(self, domain: Domain) -> None:
        LazyGraph.__init__(self)
        self.domain = domain
        self.latents: list[Variable] = []

    @staticmethod
    def _empty() -> DiscreteMarkovNetwork:
        return DiscreteMarkovNetwork(latents=[])

    @abstractmethod
    def factor_scopes(self) -> list[IntArray]:
        """Return the positions of each factor's variables: an (n, arity) array per group."""

    @abstractmethod
    def log_tables(self) -> list[FloatArray]:
        """Return the factors' log values: an (n, *shape) array per group."""

    def to_tables(self, overhead: int = 0) -> FactorTables:
        """Return the general form, or raise `TooLargeError` with its size.

        `overhead` is the number of further bytes that the caller will need per factor.
        """
        scopes = self.factor_scopes()
        n_bytes = sum(
            len(group) * (8 * math.prod(self.domain.cardinalities[group[0]].tolist()) + overhead)
            for group in scopes
            if len(group)
        )
        check_memory(n_bytes, f"The factor tables of this {type(self).__name__}")
        return FactorTables.from_groups(self.domain, scopes, self.log_tables())

    @cached_property
    def factors(self) -> tuple[DiscreteFactor, ...]:
        """The factors, as pgmpy holds them.

        Their product is the model's weight, so the partition function is kept. A table that is
        beyond the range of a float is spread over several factors, as `FactorTables.potentials`
        describes.
        """
        potentials = self.to_tables(_FACTOR_OVERHEAD).potentials(
            largest_factor_log(), _FACTOR_OVERHEAD
        )
        factors = tuple(self.domain.factor(scope.tolist(), values) for scope, values in potentials)
        for factor in factors:
            read_only(factor.values)
        return factors

    def _list_neighbours(self) -> Adjacency:
        names = list(self)
        adjacency: Adjacency = {name: {} for name in names}
        for group in self.factor_scopes():
            for left, right in itertools.combinations(group.T.tolist(), 2):
                for i, j in zip(left, right, strict=True):
                    adjacency[names[i]][names[j]] = adjacency[names[j]][names[i]] = {"weight": None}
        return adjacency

    def to_markov_network(self) -> DiscreteMarkovNetwork:
        """Return a plain pgmpy network with the same partition function, which can be edited."""
        network = DiscreteMarkovNetwork(latents=[])
        network.factors = [factor.copy() for factor in self.factors]
        network.add_nodes_from(self.nodes)
        network.add_edges_from(self.edges)
        return network

    add_factors = remove_factors = LazyGraph._refuse_edit
