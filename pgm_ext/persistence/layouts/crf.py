"""The deformable CRF and its pixel classifier."""

import math
from typing import Any

from pgm_ext._utils.types import FloatArray
from pgm_ext.models.deformable_crf.classifier import PixelClassifier, Units
from pgm_ext.models.deformable_crf.coefficients import Coefficients
from pgm_ext.models.deformable_crf.model import DeformableCRF
from pgm_ext.models.deformable_crf.parameters import CRFParameters
from pgm_ext.persistence.codec import Layout, attributes, model, record

_SAVED_AS = {"coupling": "loyalty"}


def _units(**fields: Any) -> Units:
    """Build the units; format 1 has no `lowest` and no `mean`."""
    return Units(**{"lowest": math.nan, "mean": fields["peak"] / 2} | fields)


def _describe_coefficients(coefficients: Coefficients) -> dict[str, FloatArray]:
    return {_SAVED_AS.get(name, name): part for name, part in coefficients._asdict().items()}


def _coefficients(loyalty: FloatArray, **fields: FloatArray) -> Coefficients:
    return Coefficients(coupling=loyalty, **fields)


PARTS = [
    Layout(
        "image_units", Units, attributes("n_channels peak had_bytes had_others lowest mean"), _units
    ),
    record("pixel_classifier", PixelClassifier, "units hidden output"),
    Layout("crf_coefficients", Coefficients, _describe_coefficients, _coefficients),
    record("crf_parameters", CRFParameters, "classes coefficients n_sweeps classifier"),
]

MODELS = [model("deformable_crf", DeformableCRF, "classes n_layers balance seed")]
