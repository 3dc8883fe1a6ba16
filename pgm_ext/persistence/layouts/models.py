"""Grids, Boltzmann machines and mixtures of trees."""

from typing import Any

import numpy as np

from pgm_ext._utils.checks import check_count, check_entries
from pgm_ext._utils.frames import Schema
from pgm_ext.models import GridMRF, MixtureOfTrees, RestrictedBoltzmannMachine
from pgm_ext.models.mixture_of_trees.parameters import MixtureParameters
from pgm_ext.models.rbm.model import MachineParameters
from pgm_ext.persistence.checks import (
    check_distributions,
    check_indices,
    check_names,
    check_orders,
    check_reals,
    check_type,
    check_weights,
)
from pgm_ext.persistence.codec import estimator, record

_LEARNED = "parameters_ trace_ converged_ _n_draws"


def _check_schema(schema: Schema) -> None:
    n_columns = check_count(len(schema.states), "The number of columns")
    check_names(schema.columns, "columns", n_columns)
    for column, states, dtype in zip(schema.columns, schema.states, schema.dtypes, strict=True):
        check_names(states, f"The states of {column!r}", len(states) or 1)
        check_type(dtype, f"The dtype of {column!r}", str)


def _check_machine(machine: MachineParameters) -> None:
    dtype = np.float32 if machine.weights.dtype == np.float32 else np.float64
    n_visible, n_hidden = check_reals(machine.weights, "weights", (None, None), dtype=dtype)
    check_count(n_visible, "The number of visible units")
    check_reals(machine.visible_bias, "visible_bias", (n_visible,), dtype=dtype)
    check_reals(machine.hidden_bias, "hidden_bias", (n_hidden,), dtype=dtype)
    check_reals(machine.base_bias, "base_bias", (n_visible,))
    if machine.columns is not None:
        check_names(machine.columns, "columns", n_visible)


def _check_draws(model: Any) -> None:
    check_count(model._n_draws, "The number of draws", minimum=0)


def _check_fitted_machine(model: Any) -> None:
    machine = model.parameters_
    check_type(machine, "parameters_", MachineParameters)
    check_reals(machine.hidden_bias, "hidden_bias", (model.n_hidden,), dtype=machine.weights.dtype)
    _check_draws(model)


def _check_trees(trees: MixtureParameters) -> None:
    check_type(trees.schema, "schema", Schema)
    sizes, parents = trees.schema.cardinalities, trees.parents
    [n_trees] = check_distributions(trees.weights, "weights", (None,))
    check_indices(parents, "parents", (n_trees, len(sizes)), len(sizes), start=-1)
    check_orders(trees.orders, "orders", n_trees, len(sizes))
    places = np.argsort(trees.orders)
    follows = (parents < 0) | (np.take_along_axis(places, parents, axis=1) < places)
    check_entries(parents, follows, "parents", "before their children in orders")
    check_weights(trees.tables, "tables", (n_trees, sizes.sum(), sizes.max()))
    sums = np.add.reduceat(trees.tables, sizes.cumsum() - sizes, axis=1)
    unused = np.arange(sizes.max()) >= np.where(parents < 0, 1, sizes[parents])[..., None]
    check_entries(sums, unused | (abs(sums - 1) <= 0.01), "The sum of tables", "1")


def _check_fitted_mixture(model: Any) -> None:
    check_type(model.parameters_, "parameters_", MixtureParameters)
    _check_draws(model)


PARTS = [
    record("schema", Schema, "columns states dtypes", _check_schema),
    record(
        "machine_parameters",
        MachineParameters,
        "weights visible_bias hidden_bias base_bias columns",
        _check_machine,
    ),
    record(
        "tree_mixture_parameters",
        MixtureParameters,
        "schema weights parents orders tables",
        _check_trees,
    ),
]

MODELS = [
    record("grid_mrf", GridMRF, "unary pairwise edge_weights"),
    estimator(
        "restricted_boltzmann_machine",
        RestrictedBoltzmannMachine,
        "n_hidden seed",
        _LEARNED,
        _check_fitted_machine,
    ),
    estimator(
        "mixture_of_trees",
        MixtureOfTrees,
        "n_components shared_structure shrinkage equivalent_sample_size edge_penalty init seed",
        f"{_LEARNED} held_out_scores_ shrinkage_ equivalent_sample_size_",
        _check_fitted_mixture,
    ),
]
