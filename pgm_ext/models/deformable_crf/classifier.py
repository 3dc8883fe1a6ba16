"""The pixel classifier that a model fits when it is given no probabilities."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from pgm_ext._utils.checks import check_count, check_number
from pgm_ext._utils.images import Brightness
from pgm_ext._utils.parallel import parallel_map
from pgm_ext._utils.stored import check_reals, check_type
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.models.deformable_crf.inputs import Array

_N_PIXELS = 30_000  # the most that a network is fitted to, or classifies at once
_N_HIDDEN = 32
_N_STEPS = 1000
_BATCH_SIZE = 200
_TILE = 8  # the side of the squares by which a few images are split in two
_FEWEST_IMAGES = 6  # to be split image by image


@dataclass(frozen=True, eq=False)
class Units:
    """How the training images were stored, so that others can be brought into line."""

    n_channels: int
    peak: float  # the typical largest magnitude, with uint8 divided by 255
    had_bytes: bool
    had_others: bool
    lowest: float  # the typical least value and mean magnitude, in the unit of `peak`
    mean: float

    def __post_init__(self) -> None:
        check_count(self.n_channels, "n_channels")
        check_number(self.peak, "peak", above=0)
        check_number(self.mean, "mean", minimum=0)
        check_type(self.lowest, "lowest", float)

    @classmethod
    def of(cls, images: Sequence[Array]) -> Self:
        """Take the unit of the images that have the first one's type."""
        in_bytes = images[0].dtype == np.uint8
        found = Brightness.of([image for image in images if image.dtype == images[0].dtype])
        lowest, mean, peak = (value / (255 if in_bytes else 1) for value in found)
        n_channels = max(image.shape[-1] for image in images)
        return cls(n_channels, peak or 1.0, in_bytes, not in_bytes, lowest, mean)

    def features(self, image: Array) -> Array:
        """Return (H · W, F) intensities, edges and textures at several scales."""
        try:
            from skimage.feature import multiscale_basic_features
        except ImportError as error:
            raise ImportError(
                "Without probabilities, DeformableCRF needs scikit-image for a classifier of its "
                "own; install the extra pgm-ext[images]."
            ) from error
        values = self._converted(image)
        shape = values.shape[:-1]
        padded = np.pad(values, [(0, max(3 - side, 0)) for side in shape] + [(0, 0)])
        describe = partial(multiscale_basic_features, sigma_min=1, sigma_max=4, workers=1)
        colours = describe(padded, edges=False, texture=False, channel_axis=-1)
        textures = describe(padded.mean(axis=-1), intensity=False)
        planes = np.concatenate([padded, colours, np.sqrt(abs(textures))], axis=-1)
        return planes[tuple(map(slice, shape))].reshape(-1, planes.shape[-1])

    def _converted(self, image: Array) -> Array:
        if (image.shape[-1], self.n_channels) == (4, 3) and np.ptp(image[..., 3] * 1.0) == 0:
            image = image[..., :3]  # a constant band says nothing
        if image.shape[-1] != self.n_channels and {image.shape[-1], self.n_channels} != {1, 3}:
            raise ValueError(
                f"The classifier reads images of {self.n_channels} channels, but this one has "
                f"{image.shape[-1]}. If a fourth is transparency, say so with alpha=True."
            )
        in_bytes = image.dtype == np.uint8
        same_type = self.had_bytes if in_bytes else self.had_others
        scale = 255 if self.had_bytes and (in_bytes or not self.had_others) else 1
        known = Brightness(scale * self.lowest, scale * self.mean, scale * self.peak)
        factor = (
            1 if in_bytes and same_type else known.conversion(image, "image", same_type=same_type)
        )
        values = image.astype(float) * (factor / known.peak)
        if values.shape[-1] != self.n_channels:
            values = values.mean(axis=-1, keepdims=True).repeat(self.n_channels, axis=-1)
        return values.astype(np.float32)


@dataclass(frozen=True, eq=False)
class PixelClassifier:
    """A network with one hidden layer. The last row of each matrix is its bias."""

    units: Units
    hidden: FloatArray  # (F + 1, H)
    output: FloatArray  # (H + 1, K)

    def __post_init__(self) -> None:
        check_type(self.units, "units", Units)
        _, n_hidden = check_reals(self.hidden, "hidden", (None, None))
        check_reals(self.output, "output", (n_hidden + 1, None))

    def probabilities(self, image: Array) -> Array:
        """Return the (H, W, K) probabilities of an (H, W, C) image."""
        features = self.units.features(image)
        rows = np.empty((len(features), self.output.shape[1]), np.float32)
        for start in range(0, len(rows), _N_PIXELS):
            part = slice(start, start + _N_PIXELS)
            activity = np.maximum(features[part] @ self.hidden[:-1] + self.hidden[-1], 0)
            rows[part] = softmax(activity @ self.output[:-1] + self.output[-1], axis=1)
        return rows.reshape(*image.shape[:-1], -1)


def fit_classifier(
    images: Sequence[Array],
    targets: Sequence[Array],
    n_classes: int,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> tuple[PixelClassifier, list[Array]]:
    """Return a classifier, and probabilities for the images from two fitted to half the labels.

    Each pixel's come from the one that has not seen it, since the CRF should learn how far to
    trust the classifier on new images.
    """
    units = Units.of(images)
    halves = _split(images, targets)
    picks = [_pick(classes, _N_PIXELS // len(images) + 1, rng) for classes in targets]
    work = list(zip(images, picks, strict=True))
    rows = np.concatenate(parallel_map(partial(_describe, units), work, n_jobs, "Features"))
    classes, sides = (
        np.concatenate([values[kept] for values, kept in zip(part, picks, strict=True)])
        for part in (targets, halves)
    )
    # A class that lies wholly in one half is lent to the other.
    subsets = [(sides != side) | ~np.isin(classes, classes[sides != side]) for side in (0, 1)]
    fit = partial(_fit_network, units, n_classes, int(rng.integers(2**31)))
    whole, *pair = (fit(rows[kept], classes[kept]) for kept in (slice(None), *subsets))
    work = list(zip(images, halves, strict=True))
    return whole, parallel_map(partial(_out_of_sample, pair), work, n_jobs, "Classifying")


def _split(images: Sequence[Array], targets: Sequence[Array]) -> list[Array]:
    """Put each pixel in half 0 or 1: by image if there are enough, else as on a chessboard."""
    if len(images) >= _FEWEST_IMAGES:
        return [np.full(len(classes), i % 2, np.uint8) for i, classes in enumerate(targets)]
    return [(np.indices(image.shape[:-1]) // _TILE).sum(axis=0).ravel() % 2 for image in images]


def _pick(targets: Array, n_pixels: int, rng: np.random.Generator) -> IntArray:
    """Draw labelled pixels, among them one of each class."""
    pixels = rng.permutation(np.flatnonzero(targets >= 0))
    firsts = np.unique(targets[pixels], return_index=True)[1]
    return np.union1d(pixels[:n_pixels], pixels[firsts])


def _describe(units: Units, item: tuple[Array, IntArray]) -> Array:
    image, pixels = item
    return units.features(image)[pixels]


def _fit_network(
    units: Units, n_classes: int, seed: int, rows: Array, classes: Array
) -> PixelClassifier:
    present = np.unique(classes)
    hidden = np.zeros((rows.shape[1] + 1, _N_HIDDEN))
    output = np.zeros((_N_HIDDEN + 1, n_classes))
    output[-1] = np.where(np.isin(np.arange(n_classes), present), 0, -1e3)
    if len(present) > 1:
        mean, spread = rows.mean(axis=0, dtype=float), rows.std(axis=0, dtype=float) + 1e-4
        batch_size = min(_BATCH_SIZE, len(rows))
        network = MLPClassifier(
            (_N_HIDDEN,),
            alpha=5 * batch_size / len(rows),  # a prior of fixed strength
            batch_size=batch_size,
            learning_rate_init=0.01,
            max_iter=min(_N_STEPS * batch_size // len(rows) + 1, 150),
            random_state=seed,
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # the budget is deliberate
            network.fit((rows - mean) / spread, classes)
        hidden[:-1] = network.coefs_[0] / spread[:, None]
        hidden[-1] = network.intercepts_[0] - mean @ hidden[:-1]
        last = np.vstack([network.coefs_[1], network.intercepts_[1]])
        output[:, present[-last.shape[1] :]] = last  # two classes have one logit
    return PixelClassifier(units, hidden, output)


def _out_of_sample(pair: Sequence[PixelClassifier], item: tuple[Array, Array]) -> Array:
    image, halves = item
    if halves.min() == halves.max():
        return pair[halves[0]].probabilities(image)
    first, second = (classifier.probabilities(image) for classifier in pair)
    return np.where(halves.reshape(*image.shape[:-1], 1), second, first)
