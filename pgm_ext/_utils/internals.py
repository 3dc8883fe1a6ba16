"""Everything that we use of pgmpy, networkx and joblib and that they do not document.

No other module names these parts. `tests/test_internals.py` holds each to the behaviour that we
rely on, so a failure there says what an upgrade has changed.
"""

import copy
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from typing import Any, TypeAlias

import networkx as nx
import numpy as np
from joblib.parallel import ParallelBackendBase, ThreadingBackend, get_active_backend
from pgmpy import config
from pgmpy.factors.discrete import DiscreteFactor
from pgmpy.models.DynamicBayesianNetwork import DynamicNode
from pgmpy.parameter_estimator.base import BaseParameterEstimator, DiscreteParameterEstimator
from pgmpy.utils.compat_fns import to_numpy

from pgm_ext._utils.types import FloatArray, State, Variable

__all__ = [
    "Adjacency",
    "Backend",
    "BaseParameterEstimator",
    "DiscreteParameterEstimator",
    "DynamicNode",
    "LazyDirectedStorage",
    "LazyStorage",
    "Remote",
    "active_backend",
    "adjacency_of",
    "attributes_of",
    "cancel",
    "copy_storage",
    "is_dask",
    "is_threads",
    "leave_unnamed",
    "parents_of",
    "shares_lookup",
    "submit",
    "to_numpy",
    "unchecked_factor",
    "unnamed_factors",
]

# pgmpy. It numbers the states of a factor without names, and then shares one lookup both ways.


def shares_lookup(factor: DiscreteFactor, variable: Variable) -> bool:
    """Say whether a variable bears pgmpy's mark of states that were given no names."""
    return factor.name_to_no.get(variable, ()) is factor.no_to_name.get(variable)


def leave_unnamed(factor: DiscreteFactor, variables: Iterable[Variable]) -> None:
    """Mark the states 0, 1, ... of some variables as mere positions."""
    for variable in variables:
        factor.no_to_name[variable] = factor.name_to_no[variable]


def unchecked_factor(names: dict[Variable, list[State]], values: FloatArray) -> DiscreteFactor:
    """Build a factor without the constructor's checks, which cost more than a small query."""
    if config.BACKEND != "numpy":
        return DiscreteFactor(list(names), values.shape, values, names)
    name_to_no, no_to_name = {}, {}
    for variable, states in names.items():
        name_to_no[variable] = dict(zip(states, itertools.count()))
        no_to_name[variable] = dict(enumerate(states))
    table = np.array(values, dtype=config.get_dtype())
    return _assemble(list(names), table, names, name_to_no, no_to_name)


def unnamed_factors(
    sizes: dict[Variable, int], parts: Iterable[tuple[list[Variable], FloatArray]]
) -> list[DiscreteFactor]:
    """Do the same for many factors without state names, which take over their scopes and tables.

    They share each variable's lookup, as a factor and its copy do.
    """
    if config.BACKEND != "numpy":
        return [DiscreteFactor(scope, values.shape, values) for scope, values in parts]
    states: dict[Variable, list[State]] = {v: list(range(size)) for v, size in sizes.items()}
    lookups = {variable: dict(enumerate(numbers)) for variable, numbers in states.items()}
    factors, dtype = [], config.get_dtype()
    for scope, values in parts:
        names, lookup = {}, {}
        for variable in scope:
            names[variable], lookup[variable] = states[variable], lookups[variable]
        factors.append(_assemble(scope, np.asarray(values, dtype), names, lookup, lookup.copy()))
    return factors


def _assemble(
    scope: list[Variable],
    values: FloatArray,
    names: dict[Variable, list[State]],
    name_to_no: dict[Variable, Any],
    no_to_name: dict[Variable, Any],
) -> DiscreteFactor:
    """Fill in every attribute that pgmpy's constructor would."""
    factor = DiscreteFactor.__new__(DiscreteFactor)
    factor.variables, factor.cardinality, factor.values = scope, np.array(values.shape, int), values
    factor.state_names, factor.name_to_no, factor.no_to_name = names, name_to_no, no_to_name
    return factor


# networkx. Its public views of these dictionaries cost more than a query on a small model.

Attributes: TypeAlias = dict[Any, Any]  # of a node or an edge
Adjacency: TypeAlias = dict[Any, dict[Any, Attributes]]


def attributes_of(graph: nx.Graph) -> dict[Any, Attributes]:
    """Return the graph's own dictionary from each node to its attributes."""
    return graph._node


def adjacency_of(graph: nx.Graph) -> Adjacency:
    """Return the graph's own dictionary of each node's neighbours, or children if directed."""
    return graph._adj


def parents_of(graph: nx.DiGraph) -> Adjacency:
    """Return the graph's own dictionary of each node's parents."""
    return graph._pred


def copy_storage(source: nx.Graph, target: nx.Graph) -> None:
    """Copy an undirected graph, keeping the order of each node's neighbours, as `copy` does not."""
    target.graph, target._node, target._adj = copy.deepcopy(
        (source.graph, source._node, source._adj)
    )


class LazyStorage(ABC):
    """Builds a networkx graph's dictionaries when they are first read."""

    @abstractmethod
    def _list_nodes(self) -> Iterable[Hashable]:
        """Return the nodes, in order."""

    @abstractmethod
    def _list_neighbours(self) -> Adjacency:
        """Return each node's neighbours, or its parents if the graph is directed."""

    def _drop_conversions(self) -> None:
        """Empty the cache in which networkx keeps the graph's copies for other backends."""
        self.__networkx_cache__: Attributes = {}

    def __getstate__(self) -> dict[str, Any]:
        """Leave out whatever can be built again on demand."""
        state: Any = super().__getstate__()
        return {
            name: value
            for name, value in state.items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        } | {"graph": dict(state["graph"]), "__networkx_cache__": {}}

    @cached_property
    def _node(self) -> dict[Hashable, Attributes]:
        return {node: {} for node in self._list_nodes()}

    @cached_property
    def _adj(self) -> Adjacency:
        return self._list_neighbours()


class LazyDirectedStorage(LazyStorage):
    """The same for a directed graph, in which both ends of an edge share its attributes."""

    @cached_property
    def _pred(self) -> Adjacency:
        return self._list_neighbours()

    @cached_property
    def _succ(self) -> Adjacency:
        children: Adjacency = {node: {} for node in self._node}
        for child, parents in self._pred.items():
            for parent, attributes in parents.items():
                children[parent][child] = attributes
        return children

    @cached_property
    def _adj(self) -> Adjacency:
        return self._succ


# joblib

Backend: TypeAlias = ParallelBackendBase
Remote: TypeAlias = Any  # a future of Dask, which is optional and so lends no types


def active_backend() -> Backend:
    """Return the backend that `joblib.parallel_config` names, or else threads."""
    return get_active_backend(prefer="threads")[0]


def is_threads(backend: Backend | None) -> bool:
    """Say whether this is joblib's own backend of threads."""
    return type(backend) is ThreadingBackend


def is_dask(backend: Backend | None) -> bool:
    """Say whether this is joblib's backend for Dask, without importing Dask."""
    return type(backend).__name__ == "DaskDistributedBackend"


def submit(backend: Backend, task: Callable[..., object], *futures: Remote) -> Remote:
    """Run `task` on the results of `futures`, on the cluster of a Dask backend."""
    return backend.client.submit(task, *futures, **backend.submit_kwargs | {"pure": False})


def cancel(backend: Backend, futures: list[Remote]) -> None:
    """Withdraw tasks from the cluster of a Dask backend."""
    backend.client.cancel(futures)
