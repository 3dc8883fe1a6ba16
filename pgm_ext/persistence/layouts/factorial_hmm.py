"""Factorial HMMs."""

from typing import Any

import numpy as np

from pgm_ext._utils.checks import check_entries, check_number, read_only
from pgm_ext.models import FactorialHMM
from pgm_ext.models.factorial_hmm.classifier import Forest, WindowClassifier
from pgm_ext.models.factorial_hmm.parameters import FactorialParameters, check_parameters
from pgm_ext.models.factorial_hmm.timeline import Step
from pgm_ext.models.factorial_hmm.windows import N_FEATURES
from pgm_ext.persistence.checks import (
    check_array,
    check_indices,
    check_names,
    check_reals,
    check_type,
)
from pgm_ext.persistence.codec import Layout, attributes, estimator, record


def _check_step(step: Step) -> None:
    check_number(step.seconds, "seconds", minimum=1e-10)
    check_type(step.weekdays, "weekdays", bool)


def _check_classifier(classifier: WindowClassifier) -> None:
    shape = check_reals(read_only(classifier.readings), "readings", (None, None))
    check_array(read_only(classifier.states), "states", shape, [np.intp])
    check_number(classifier.origin, "origin")
    check_number(classifier.unit, "unit", above=0)
    check_number(classifier.noise, "noise", above=0)
    check_type(classifier.bounded, "bounded", bool)

    forest = classifier.forest
    check_type(forest, "forest", Forest)
    [n_nodes] = check_indices(forest.features, "features", (None,), N_FEATURES, dtype=np.uint8)
    check_reals(forest.thresholds, "thresholds", (n_nodes,), dtype=np.float32)
    for name, sides in {"roots": (None,), "children": (n_nodes, 2)}.items():
        check_indices(getattr(forest, name), name, sides, n_nodes, start=-shape[1], dtype=np.intc)
    if not len(forest.roots):
        raise ValueError("roots must not be empty.")
    onward = (forest.children < 0) | (forest.children > np.arange(n_nodes)[:, None])
    check_entries(forest.children, onward, "children", "after their parents")


def _check_chains(chains: FactorialParameters) -> None:
    parts = (chains.start, chains.transitions, chains.means, chains.covariance)
    checked = check_parameters(*parts, chains.state_variances, chains.names)
    # That check accepts other shapes and dtypes, by converting them.
    for name in ("start", "transitions", "means", "state_variances"):
        pairs = zip(getattr(chains, name) or (), getattr(checked, name) or (), strict=True)
        for array, converted in pairs:
            check_reals(array, name, converted.shape)
    check_reals(chains.covariance, "covariance", checked.covariance.shape)
    if chains.columns is not None:
        check_names(chains.columns, "columns", chains.n_outputs)
    if not set(chains.non_negative) <= set(chains.names):
        raise ValueError("non_negative must name chains.")
    check_type(chains.open_levels, "open_levels", bool)
    for name, cls in {"step": Step, "classifier": WindowClassifier}.items():
        if getattr(chains, name) is not None:
            check_type(getattr(chains, name), name, cls)


def _build_chains(**fields: Any) -> FactorialParameters:
    """Build the parameters. Format 1 ends at `non_negative`, and the rest keep their defaults."""
    chains = FactorialParameters(**fields)
    _check_chains(chains)
    return chains


PARTS = [
    record("time_step", Step, "seconds weekdays", _check_step),
    record("exemplar_forest", Forest, "roots features thresholds children"),
    record(
        "window_classifier",
        WindowClassifier,
        "forest readings states origin unit noise bounded",
        _check_classifier,
    ),
    Layout(
        "factorial_parameters",
        FactorialParameters,
        attributes(
            "names start transitions means covariance state_variances columns non_negative step "
            "open_levels classifier"
        ),
        _build_chains,
    ),
]

MODELS = [
    estimator(
        "factorial_hmm",
        FactorialHMM,
        "n_states names state_variances seed",
        "parameters_ trace_ converged_",
        lambda model: check_type(model.parameters_, "parameters_", FactorialParameters),
    ),
]
