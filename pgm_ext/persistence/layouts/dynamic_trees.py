"""Dynamic trees, with and without positions."""

import math
from functools import partial
from typing import Any

import numpy as np

from pgm_ext._utils.checks import check_count, check_entries, check_memory
from pgm_ext.models import DynamicTree, PositionEncodingDynamicTree
from pgm_ext.models.dynamic_tree.geometry import PositionParameters
from pgm_ext.models.dynamic_tree.parameters import TreeParameters, check_leaf_shape
from pgm_ext.persistence.checks import (
    check_array,
    check_covariances,
    check_distributions,
    check_indices,
    check_names,
    check_reals,
    check_type,
)
from pgm_ext.persistence.codec import Layout, present, record, restore

_TREE = "shapes candidates classes affinities cpts root_priors labels"
_GEOMETRY = "covariances root_means root_covariances"
_LEARNED = "parameters_ trace_ kind_ converged_"


def _check_tree(tree: TreeParameters) -> None:
    for shape in tree.shapes:
        check_type(shape, "A layer's shape", tuple)
    sizes = [math.prod(check_leaf_shape(shape)) for shape in tree.shapes]
    _, n_states = check_distributions(tree.root_priors, "root_priors", (len(sizes), None))
    check_distributions(tree.cpts, "cpts", (len(sizes) - 1, n_states, n_states))
    check_memory(8 * sum(sizes) * (n_states + 2), f"A dynamic tree of {sum(sizes):,} nodes")
    if tree.labels is not None:
        check_names(tree.labels, "labels", n_states)
    layers = (sizes[:-1], sizes[1:], tree.candidates, tree.classes, tree.affinities)
    for layer in zip(*layers, strict=True):
        _check_choices(*layer)


def _check_choices(n_above: int, n: int, candidates: Any, classes: Any, affinities: Any) -> None:
    width, _ = check_indices(candidates, "candidates", (None, n), n_above, dtype=np.int32)
    [n_classes] = check_reals(affinities, "affinities", (None,), log_zero=True)
    check_indices(classes, "classes", (width + 1, n), n_classes, start=-1, dtype=np.int32)
    is_open = np.append(affinities > -np.inf, False)[classes]
    if not is_open.any(axis=0).all():
        raise ValueError("Every node must have a choice of parent.")
    parents = np.sort(np.where(is_open[:-1], candidates, -1), axis=0)
    if ((parents[1:] == parents[:-1]) & (parents[1:] >= 0)).any():
        raise ValueError("A node's candidates must differ.")


def _check_positions(tree: PositionParameters) -> None:
    _check_tree(tree)
    n_layers, n_axes = check_reals(tree.root_means, "root_means", (len(tree.shapes), None))
    check_count(n_axes, "The number of axes")
    check_covariances(tree.covariances, "covariances", (n_layers - 1, n_axes, n_axes))
    check_covariances(tree.root_covariances, "root_covariances", (n_layers, n_axes, n_axes))
    if (places := tree.positions) is not None:
        check_array(places, "positions", (math.prod(tree.shapes[-1]), n_axes), [np.float64])
        missing = np.isnan(places).all(axis=1, keepdims=True)
        check_entries(places, np.isfinite(places) | missing, "positions", "finite")


def _describe(model: DynamicTree) -> dict[str, Any]:
    """Describe the model; `origin` is where each fit starts from."""
    fields = {"origin": model._origin, "seed": model.seed} | present(model, _LEARNED)
    if model.parameters_ is model._origin:
        del fields["parameters_"]
    return fields


def _build(cls: type[DynamicTree], holds: type, /, origin: Any, seed: Any, **learned: Any) -> Any:
    check_type(origin, "origin", holds)
    model = object.__new__(cls)
    model._begin(origin, seed)
    restore(model, _LEARNED, learned)
    return model


def _build_with_positions(stated: dict[str, Any], **fields: Any) -> PositionEncodingDynamicTree:
    """Build the model; `stated` is the part of its geometry that the user chose."""
    for name, array in stated.items():
        if name not in _GEOMETRY.split():
            raise ValueError(f"{name!r} is no part of a geometry.")
        check_reals(array, name, np.shape(array))
    model = _build(PositionEncodingDynamicTree, PositionParameters, **fields)
    model._stated = stated
    return model


PARTS = [
    record("dynamic_tree_parameters", TreeParameters, _TREE, _check_tree),
    record(
        "position_parameters",
        PositionParameters,
        f"{_TREE} {_GEOMETRY} positions",
        _check_positions,
    ),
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
