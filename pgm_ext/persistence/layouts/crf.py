"""The deformable CRF and its pixel classifier."""

import math
from functools import partial
from typing import Any

import numpy as np

from pgm_ext._utils.types import FloatArray
from pgm_ext.models.deformable_crf.classifier import PixelClassifier, Units
from pgm_ext.models.deformable_crf.coefficients import Coefficients
from pgm_ext.models.deformable_crf.model import DeformableCRF
from pgm_ext.models.deformable_crf.parameters import CRFParameters
from pgm_ext.models.deformable_crf.strokes import Strokes
from pgm_ext.persistence.codec import Layout, attributes, model, record

_SAVED_AS = {"coupling": "loyalty"}


def _units(**fields: Any) -> Units:
    """Build the units; format 1 has no `lowest` and no `mean`."""
    return Units(**{"lowest": math.nan, "mean": fields["peak"] / 2} | fields)


def _describe_coefficients(coefficients: Coefficients) -> dict[str, FloatArray]:
    return {_SAVED_AS.get(name, name): part for name, part in coefficients._asdict().items()}


def _coefficients(loyalty: FloatArray, **fields: FloatArray) -> Coefficients:
    """Build the coefficients; format 1 has no `bond`, `reliance`, `kinship` or `baseline`."""
    absent = {name: np.zeros(np.shape(loyalty)) for name in ("bond", "reliance", "kinship")}
    absent["baseline"] = np.zeros(np.shape(fields["tables"])[-1:])
    return Coefficients(coupling=loyalty, **absent | fields)


PARTS = [
    Layout(
        "image_units", Units, attributes("n_channels peak had_bytes had_others lowest mean"), _units
    ),
    record("pixel_classifier", PixelClassifier, "units hidden output"),
    Layout("crf_coefficients", Coefficients, _describe_coefficients, _coefficients),
    record("crf_strokes", Strokes, "shape look pixels classes"),
    Layout(
        "crf_parameters",
        CRFParameters,
        attributes("classes coefficients n_sweeps classifier deformable strokes"),
        CRFParameters,
    ),
]

# The options that format 1 lacks, as its models behaved.
_LATER_OPTIONS = {
    "strength": 1.0,
    "context": True,
    "deformable": True,
    "ndim": 2,
    "channel_axis": -1,
    "alpha": True,
}
_CRF = model(
    "deformable_crf", DeformableCRF, f"classes n_layers balance seed {' '.join(_LATER_OPTIONS)}"
)

MODELS = [_CRF._replace(build=partial(_CRF.build, **_LATER_OPTIONS))]
