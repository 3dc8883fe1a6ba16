"""The deformable CRF and its pixel classifier."""

import math
from typing import Any

import numpy as np

from pgm_ext._utils.checks import check_choice, check_count, check_number, read_only
from pgm_ext.models.deformable_crf.classifier import PixelClassifier, Units
from pgm_ext.models.deformable_crf.coefficients import Coefficients
from pgm_ext.models.deformable_crf.model import CRFParameters, DeformableCRF
from pgm_ext.persistence.checks import check_names, check_reals, check_type
from pgm_ext.persistence.codec import Layout, attributes, estimator, record


def _units(**fields: Any) -> Units:
    """Build the units; format 1 has no `lowest` and no `mean`."""
    peak = check_number(fields["peak"], "peak", above=0)
    fields = {"lowest": math.nan, "mean": peak / 2} | fields
    units = Units(**fields)
    check_choice(check_count(units.n_channels, "n_channels"), "n_channels", (1, 3))
    check_type(units.lowest, "lowest", float)
    check_number(units.mean, "mean", minimum=0)
    return units


def _check_classifier(classifier: PixelClassifier) -> None:
    check_type(classifier.units, "units", Units)
    _, n_hidden = check_reals(classifier.hidden, "hidden", (None, None))
    check_reals(classifier.output, "output", (n_hidden + 1, None))


def _check_parameters(parameters: CRFParameters) -> None:
    classes, coefficients = parameters.classes, parameters.coefficients
    check_type(classes, "classes", np.ndarray)
    check_type(coefficients, "coefficients", Coefficients)
    n_classes = check_count(len(classes), "The number of classes")
    check_names(tuple(read_only(classes).tolist()), "classes", n_classes)
    n_layers, _, _ = check_reals(coefficients.tables, "tables", (None, n_classes + 1, n_classes))
    check_count(n_layers, "The number of layers", minimum=3)
    blank = Coefficients.zeros(n_layers, n_classes)
    for name, array, wanted in zip(blank._fields, coefficients, blank, strict=True):
        check_reals(read_only(array), name, wanted.shape)
    check_count(parameters.n_sweeps, "n_sweeps")
    if parameters.classifier is not None:
        check_type(parameters.classifier, "classifier", PixelClassifier)
        check_reals(parameters.classifier.output, "output", (None, n_classes))


PARTS = [
    Layout(
        "image_units", Units, attributes("n_channels peak had_bytes had_others lowest mean"), _units
    ),
    record("pixel_classifier", PixelClassifier, "units hidden output", _check_classifier),
    record(
        "crf_coefficients",
        Coefficients,
        "affinities loyalty trust votes consensus tables calibration class_votes context readout",
    ),
    record(
        "crf_parameters",
        CRFParameters,
        "classes coefficients n_sweeps classifier",
        _check_parameters,
    ),
]

MODELS = [
    estimator(
        "deformable_crf",
        DeformableCRF,
        "classes n_layers balance seed",
        "parameters_ trace_",
        lambda model: check_type(model.parameters_, "parameters_", CRFParameters),
    ),
]
