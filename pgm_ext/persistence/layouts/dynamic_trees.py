"""Dynamic trees, with and without positions."""

from functools import partial
from typing import TypeVar

import numpy as np

from pgm_ext._utils.stored import check_reals, check_type
from pgm_ext._utils.types import FloatArray, Seed
from pgm_ext.models import DynamicTree, PositionEncodingDynamicTree
from pgm_ext.models.dynamic_tree.geometry import PositionParameters
from pgm_ext.models.dynamic_tree.outputs import GaussianOutput
from pgm_ext.models.dynamic_tree.parameters import TreeParameters
from pgm_ext.persistence.codec import Layout, describe_fitted, record, restore_fitted

_Tree = TypeVar("_Tree", bound=DynamicTree)

_TREE = "shapes candidates classes affinities cpts root_priors labels output"
_GEOMETRY = "covariances root_means root_covariances"


def _describe(model: DynamicTree) -> dict[str, object]:
    """Describe the model; `origin` is where each fit starts from, and implies the options."""
    fields = {"origin": model._origin, "seed": model.seed} | describe_fitted(model, "kind_")
    if model.parameters_ is model._origin:
        del fields["parameters_"]
    return fields


def _build(
    cls: type[_Tree], holds: type, /, origin: TreeParameters, seed: Seed, **fitted: object
) -> _Tree:
    check_type(origin, "origin", holds)
    model = cls._starting_from(origin, seed, *origin.regular_options())
    restore_fitted(model, fitted, "kind_")
    return model


def _build_with_positions(
    stated: dict[str, FloatArray], origin: PositionParameters, seed: Seed, **fitted: object
) -> PositionEncodingDynamicTree:
    """Build the model; `stated` is the part of its geometry that the user chose."""
    for name, array in stated.items():
        if name not in _GEOMETRY.split():
            raise ValueError(f"{name!r} is no part of a geometry.")
        check_reals(array, name, np.shape(array))
    model = _build(PositionEncodingDynamicTree, PositionParameters, origin, seed)
    model._begin_at(origin, stated)
    restore_fitted(model, fitted, "kind_")
    return model


def _parameters(tag: str, cls: type[TreeParameters], fields: str) -> Layout:
    """Return the layout of a tree's parameters, which in format 1 have no `output`."""
    layout = record(tag, cls, fields, cls.check)
    return Layout(tag, cls, layout.describe, partial(layout.build, output=None))


PARTS = [
    record("gaussian_output", GaussianOutput, "means covariances", GaussianOutput.check),
    _parameters("dynamic_tree_parameters", TreeParameters, _TREE),
    _parameters("position_parameters", PositionParameters, f"{_TREE} {_GEOMETRY} positions"),
]

MODELS = [
    Layout("dynamic_tree", DynamicTree, _describe, partial(_build, DynamicTree, TreeParameters)),
    Layout(
        "position_encoding_dynamic_tree",
        PositionEncodingDynamicTree,
        lambda model: _describe(model) | {"stated": model._stated},
        _build_with_positions,
    ),
]
