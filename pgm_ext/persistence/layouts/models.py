"""Grids, Boltzmann machines and mixtures of trees."""

from pgm_ext._utils.checks import check_count
from pgm_ext._utils.frames import Schema
from pgm_ext._utils.stored import check_names, check_type
from pgm_ext.models import GridMRF, MixtureOfTrees, RestrictedBoltzmannMachine
from pgm_ext.models.mixture_of_trees.parameters import MixtureParameters
from pgm_ext.models.rbm.model import MachineParameters
from pgm_ext.persistence.codec import model, record


def _check_schema(schema: Schema) -> None:
    n_columns = check_count(len(schema.states), "The number of columns")
    check_names(schema.columns, "columns", n_columns)
    for column, states, dtype in zip(schema.columns, schema.states, schema.dtypes, strict=True):
        check_names(states, f"The states of {column!r}", len(states) or 1)
        check_type(dtype, f"The dtype of {column!r}", str)


PARTS = [
    record("schema", Schema, "columns states dtypes", _check_schema),
    record(
        "machine_parameters",
        MachineParameters,
        "weights visible_bias hidden_bias base_bias columns",
    ),
    record("tree_mixture_parameters", MixtureParameters, "schema weights parents orders tables"),
]

MODELS = [
    record("grid_mrf", GridMRF, "unary pairwise edge_weights"),
    model("restricted_boltzmann_machine", RestrictedBoltzmannMachine, "n_hidden seed"),
    model(
        "mixture_of_trees",
        MixtureOfTrees,
        "n_components shared_structure shrinkage equivalent_sample_size edge_penalty init seed",
        "held_out_scores_ shrinkage_ equivalent_sample_size_",
    ),
]
