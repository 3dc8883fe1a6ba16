"""Labels that a user has drawn on an image, and how they spread.

Bai and Sapiro (2009), "Geodesic matting", for the distances.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.ndimage import gaussian_filter
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import dijkstra

from pgm_ext._utils.checks import check_count, read_only
from pgm_ext._utils.stored import check_indices, check_reals, check_type
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.models.deformable_crf import inputs
from pgm_ext.models.deformable_crf.inputs import Array
from pgm_ext.models.deformable_crf.pyramid import standard_colours

Targets: TypeAlias = NDArray[np.int16]
"""(n,): each pixel's class, or -1 where nothing is drawn."""

_BLANKS = (-1, 0, 255, "", -100, -999, -9999, 65535)
_MOST_DRAWN = 0.5  # the share of an image up to which its labels count as strokes
_N_SAMPLED, _SAME_LOOK = 256, 0.02  # pixels that identify an image, and by how much they may differ
_REACH, _POWER = 0.5, 4  # a stroke's odds are (reach / distance)^power
_LEAST_DISTANCE = 1e-3  # in reaches
_CROSSING = 0.5  # the length of a flat image, in standard deviations of colour


@dataclass(frozen=True, eq=False)
class Strokes:
    """The strokes on one training image, with enough of its look to know it again.

    Attributes
    ----------
    shape, look
        The image's shape, and the standard colours of a sample of its pixels.
    pixels, classes
        The flat position of each drawn pixel, and its class.
    """

    shape: tuple[int, ...]
    look: FloatArray
    pixels: IntArray
    classes: Targets

    def __post_init__(self) -> None:
        check_type(self.shape, "shape", tuple)
        n_pixels = math.prod(check_count(side, "A side") for side in self.shape)
        check_reals(self.look, "look", (3, _N_SAMPLED))
        check_indices(self.pixels, "pixels", (len(self.classes),), n_pixels)
        for array in (self.look, self.pixels, self.classes):
            read_only(array)


def remember(images: Sequence[Array], targets: Sequence[Targets]) -> tuple[Strokes, ...]:
    """Return the strokes of those images that are mostly unlabelled."""
    return tuple(
        Strokes(image.shape[:-1], _look(image), np.flatnonzero(drawn >= 0), drawn[drawn >= 0])
        for image, drawn in zip(images, targets, strict=True)
        if 0 < np.mean(drawn >= 0) <= _MOST_DRAWN
    )


def recall(known: Sequence[Strokes], image: Array) -> Targets | None:
    """Return the strokes that were drawn on this very image, in whatever units, or None."""
    if alike := [strokes for strokes in known if strokes.shape == image.shape[:-1]]:
        look = _look(image)
        for strokes in alike:
            if abs(strokes.look - look).max() < _SAME_LOOK:
                targets = np.full(math.prod(strokes.shape), -1, np.int16)
                targets[strokes.pixels] = strokes.classes
                return targets
    return None


def _look(image: Array) -> FloatArray:
    colours = standard_colours(image)
    places = np.arange(_N_SAMPLED) * (math.sqrt(5) - 1) / 2 % 1  # even, and in step with no row
    return colours.take((places * colours.shape[1]).astype(np.intp), axis=1)


def read_scribbles(
    value: ArrayLike,
    name: str,
    image: Array,
    ignore_label: object,
    classes: Array | None,
    n_columns: int | None,
) -> tuple[Targets, Array]:
    """Return the targets, and the classes: those given, or else as `fit` would find them."""
    labels, kept = inputs.read_labels(value, name, image, ignore_label)
    if ignore_label is None and kept.all():
        labels, kept = inputs.read_labels(value, name, image, _blank(labels, classes, n_columns))
    if len(labels):
        classes = inputs.find_classes([labels], n_columns, classes)
    elif classes is None:
        if n_columns is None:
            raise ValueError(f"{name} must hold a stroke, since there are no probabilities.")
        classes = np.arange(n_columns)
    return inputs.encode(labels, kept, classes), classes


def _blank(labels: Array, classes: Array | None, n_columns: int | None) -> object:
    """Return the commonest of the usual marks for "nothing drawn" that cannot be a class."""
    seen = pd.Series(labels).value_counts().index.tolist()
    taken = set(range(n_columns or 0) if classes is None else classes.tolist())
    if classes is None and seen[0] == 0 and set(seen) - taken - set(_BLANKS):
        taken = set()  # the strokes count from 1
    for label in seen:
        if label in _BLANKS and label not in taken:
            return label
    raise ValueError(
        f"The scribbles take the values {sorted(seen)[:30]}, all of which could be classes. Mark "
        "the pixels that have no stroke with -1, or name their value with ignore_label=."
    )


def spread(image: Array, targets: Targets, n_classes: int, probabilities: Array | None) -> Array:
    """Return probabilities in which each pixel favours the strokes that it is closest to.

    With d_k the geodesic distance to a stroke of class k, they are proportional to
    (reach / d_k)^power, plus any given `probabilities`. So a stroke wins within its region.
    """
    graph = _grid(image)
    odds = np.zeros((n_classes, len(targets)))
    for state in np.unique(targets[targets >= 0]):
        sources = np.flatnonzero(targets == state)
        distances = dijkstra(graph, indices=sources, min_only=True)
        odds[state] = (distances / _REACH + _LEAST_DISTANCE) ** -_POWER
    if probabilities is not None:
        odds += probabilities.reshape(len(targets), -1).T
    odds /= odds.sum(axis=0)
    return odds.T.reshape(*image.shape[:-1], -1)


def _grid(image: Array) -> csr_array:
    """Join neighbours by their change in colour beyond the usual noise, and a little for space."""
    shape = image.shape[:-1]
    axes = range(len(shape))
    colours = gaussian_filter(standard_colours(image).reshape(3, *shape), (0, *[1] * len(shape)))
    steps = np.concatenate([np.linalg.norm(np.diff(colours, 1, a + 1), axis=0) for a in axes], None)
    noise = np.median(steps) if len(steps) else 0
    lengths = np.maximum(steps - noise, 0) + _CROSSING / max(shape)
    pixels = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
    before, after = (
        np.concatenate([np.delete(pixels, end, axis) for axis in axes], None) for end in (-1, 0)
    )
    ends = np.append(before, after), np.append(after, before)
    return coo_array((np.tile(lengths, 2), ends), shape=(pixels.size,) * 2).tocsr()
