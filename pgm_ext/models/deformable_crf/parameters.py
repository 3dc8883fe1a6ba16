"""What a deformable CRF has learned."""

from dataclasses import dataclass

import numpy as np

from pgm_ext._utils.checks import check_count, read_only
from pgm_ext._utils.stored import check_indices, check_names, check_reals, check_type
from pgm_ext.models.deformable_crf.classifier import PixelClassifier
from pgm_ext.models.deformable_crf.coefficients import FEWEST_LAYERS, Coefficients
from pgm_ext.models.deformable_crf.inputs import Array
from pgm_ext.models.deformable_crf.strokes import Strokes


@dataclass(frozen=True, eq=False)
class CRFParameters:
    """What a `DeformableCRF` has learned. Its arrays are checked, and made read-only.

    Attributes
    ----------
    classes
        (K,): the label of each class.
    coefficients
        Those of the affinities, tables and evidence.
    n_sweeps
        The sweeps of structured mean field that prediction runs.
    classifier
        The model's own pixel classifier; None if it was fitted to given probabilities.
    deformable
        Whether the nodes choose their parents.
    strokes
        Those that the classifier was fitted to, for each image that had only a few.
    """

    classes: Array
    coefficients: Coefficients
    n_sweeps: int
    classifier: PixelClassifier | None = None
    deformable: bool = True
    strokes: tuple[Strokes, ...] = ()

    def __post_init__(self) -> None:
        check_type(self.classes, "classes", np.ndarray)
        check_type(self.coefficients, "coefficients", Coefficients)
        n_classes = check_count(len(self.classes), "The number of classes")
        check_names(tuple(read_only(self.classes).tolist()), "classes", n_classes)
        shape = None, n_classes + 1, n_classes
        n_layers, _, _ = check_reals(self.coefficients.tables, "tables", shape)
        check_count(n_layers, "The number of layers", minimum=FEWEST_LAYERS)
        blank = Coefficients.zeros(n_layers, n_classes)
        for name, array, wanted in zip(blank._fields, self.coefficients, blank, strict=True):
            check_reals(array, name, wanted.shape)
            read_only(array)
        check_count(self.n_sweeps, "n_sweeps")
        check_type(self.deformable, "deformable", bool)
        check_type(self.strokes, "strokes", tuple)
        for strokes in self.strokes:
            check_type(strokes, "strokes", Strokes)
            check_indices(strokes.classes, "classes", (None,), n_classes, dtype=np.int16)
        if self.classifier is not None:
            check_type(self.classifier, "classifier", PixelClassifier)
            check_reals(self.classifier.output, "output", (None, n_classes))
