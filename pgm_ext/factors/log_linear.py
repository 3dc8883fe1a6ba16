"""Factors whose tables are made of weighted features."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import product
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from pgmpy.factors.discrete import DiscreteFactor

from pgm_ext._utils.checks import as_floats, check_count, check_memory, check_number, read_only
from pgm_ext._utils.internals import leave_unnamed
from pgm_ext._utils.types import FloatArray, State, Variable
from pgm_ext.factors.base import LARGEST_LOG, DescribedFactor

Feature: TypeAlias = ArrayLike | Callable[..., float]
"""A table, or a function of one state name per variable."""


class LogLinearFactor(DescribedFactor):
    """The factor ``exp(Σ_k weights[k] · features[k](states))``.

    Features with the same name share one weight, in every factor of a network that is fitted.

    pgmpy's engines refuse a mixture of factor classes, so a `MarkovRandomField` keeps the features
    aside and holds `to_factor()`. Products, marginals and the like are plain factors too.

    Parameters
    ----------
    variables, cardinality, state_names
        As in `DiscreteFactor`. Without names, tables go by position; but a function is given the
        numbers 0, 1, ..., which are then the names.
    features
        By name: a table of shape `cardinality`, or a function of one state name per variable.
    weights
        By name, or in the order of `features`. The default is 0.

    Examples
    --------
    >>> factor = LogLinearFactor(["a", "b"], [2, 2], {"agree": np.eye(2)}, {"agree": np.log(3)})
    >>> factor.values.round(6).tolist()
    [[3.0, 1.0], [1.0, 3.0]]
    >>> type(factor * factor).__name__
    'DiscreteFactor'
    """

    def __init__(
        self,
        variables: Sequence[Variable],
        cardinality: Sequence[int],
        features: Mapping[Hashable, Feature],
        weights: Mapping[Hashable, float] | Sequence[float] | None = None,
        state_names: Mapping[Variable, Sequence[State]] | None = None,
    ) -> None:
        if not isinstance(features, Mapping) or not features:
            raise TypeError(
                "features must be a dictionary of tables or functions, such as "
                "{'agree': np.eye(2)}. Equal names tie weights."
            )
        shape = tuple(check_count(size, "Each cardinality") for size in cardinality)
        check_memory(8 * (len(features) + 1) * np.prod(shape, dtype=float), "The features")
        given = state_names or {}
        names = {
            v: list(given.get(v, range(size))) for v, size in zip(variables, shape, strict=False)
        }
        super().__init__(variables, shape, np.ones(shape), names)
        if not any(map(callable, features.values())):
            leave_unnamed(self, [v for v in variables if v not in given])
        self.features = {
            name: _feature_table(name, feature, list(names.values()), shape)
            for name, feature in features.items()
        }
        self.weights = _named_weights(weights, list(features))
        logs = np.asarray(sum(self.weights[name] * self.features[name] for name in features))
        if abs(logs.max()) > LARGEST_LOG:  # a constant factor changes no probability
            logs -= logs.max()
        self.values = DiscreteFactor(variables, shape, np.exp(logs)).values

    def copy(self) -> Self:
        """Return a factor with the same features and weights."""
        twin = super().copy()
        twin.features, twin.weights = dict(self.features), dict(self.weights)
        return twin


def _feature_table(
    name: Hashable, feature: Feature, states: list[list[State]], shape: tuple[int, ...]
) -> FloatArray:
    if callable(feature):
        feature = np.reshape([feature(*joint) for joint in product(*states)], shape)
    return read_only(as_floats(feature, f"The feature {name!r}", shape))


def _named_weights(
    weights: Mapping[Hashable, float] | Sequence[float] | None, names: list[Hashable]
) -> dict[Hashable, float]:
    if weights is None:
        weights = {}
    elif not isinstance(weights, Mapping):
        weights = dict(zip(names, as_floats(weights, "weights", (len(names),)), strict=True))
    if unknown := [name for name in weights if name not in names]:
        raise ValueError(f"There is a weight for {unknown[0]!r}, but no such feature.")
    return {name: check_number(weights.get(name, 0), f"The weight of {name!r}") for name in names}
