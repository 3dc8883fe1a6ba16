"""Engines on a dynamic Bayesian network, which is unrolled as far as each query reaches."""

import inspect
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import wraps
from numbers import Integral
from typing import Any, TypeVar, cast

import pandas as pd
from pgmpy.factors.discrete import DiscreteFactor
from pgmpy.models import DynamicBayesianNetwork

from pgm_ext.networks.slices import Node, plain_node
from pgm_ext.networks.unrolled import UnrolledTables, unroll

_Method = TypeVar("_Method", bound=Callable[..., Any])

_NAMING = ("variables", "evidence", "virtual_evidence", "do", "frame")  # arguments that hold nodes


class NodeMarginal(DiscreteFactor):
    """The marginal of one node, which that node also picks out, as from `DBNInference`'s result."""

    def __getitem__(self, node: Node) -> DiscreteFactor:
        if node not in self.variables:
            raise KeyError(node)
        return self.copy()


def over_time(method: _Method) -> _Method:
    """Let an engine's method name the nodes ``(variable, step)`` of any step.

    As in pgmpy's `DBNInference`, the result of `query` is then indexed by node, unless `joint` is
    given.
    """
    signature = inspect.signature(method)

    @wraps(method)
    def call(engine: Any, /, *args: Any, **kwargs: Any) -> Any:
        if type(engine.network) is not UnrolledTables:
            return method(engine, *args, **kwargs)
        args, kwargs = tuple(map(_kept, args)), {name: _kept(x) for name, x in kwargs.items()}
        given = signature.bind(engine, *args, **kwargs).arguments
        by_node = "joint" in signature.parameters and "joint" not in given
        by_node &= isinstance(engine.model, DynamicBayesianNetwork)
        last = max((step for name in _NAMING for step in _steps(given.get(name))), default=0)
        slices = engine.network.slices
        if last * len(slices.names) >= len(engine.network.domain):
            source, engine = engine._source, replace(engine, model=unroll(slices, last + 1))
            engine._source = source
        if not by_node:
            return method(engine, *args, **kwargs)
        marginals = method(engine, *args, **kwargs, joint=False)
        if len(marginals) > 1:
            return marginals
        [factor] = marginals.values()
        return NodeMarginal(factor.variables, factor.cardinality, factor.values, factor.state_names)

    return cast(_Method, call)


def _kept(argument: object) -> object:
    """Return an argument in a form that can be read twice."""
    return list(argument) if isinstance(argument, Iterator) else argument


def _steps(argument: object) -> Iterator[int]:
    """Yield the step of each node that an argument names; the engine refuses what is no node."""
    node = plain_node(argument)
    if isinstance(node, tuple) and len(node) == 2 and isinstance(node[1], Integral):
        yield int(node[1])
    elif isinstance(argument, DiscreteFactor):
        yield from _steps(argument.variables)
    elif isinstance(argument, pd.Series):
        yield from _steps([argument.name, *argument.index])
    elif isinstance(argument, Collection) and not isinstance(argument, str):
        for item in argument:
            yield from _steps(item)
