"""The deformable CRF and its pixel classifier."""

import numpy as np

from pgm_ext._utils.checks import check_choice, check_count, check_number, read_only
from pgm_ext.models.deformable_crf.classifier import PixelClassifier, Units
from pgm_ext.models.deformable_crf.coefficients import Coefficients
from pgm_ext.models.deformable_crf.model import CRFParameters, DeformableCRF
from pgm_ext.persistence.checks import check_names, check_reals, check_type
from pgm_ext.persistence.codec import estimator, record


def _check_units(units: Units) -> None:
    check_choice(check_count(units.n_channels, "n_channels"), "n_channels", (1, 3))
    check_number(units.peak, "peak", above=0)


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
    record("image_units", Units, "n_channels peak had_bytes had_others", _check_units),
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
