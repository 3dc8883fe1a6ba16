"""Images and a classifier's outputs as people have them: their axes, bands and resolution."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from pgm_ext._utils.checks import as_floats, check_entries, check_shape
from pgm_ext._utils.images import read_pixels
from pgm_ext.models.deformable_crf.inputs import Array, count_axes

_LEAST_REDUCTION = 0.8  # a side between this share of the image's and all of it has been cropped


class Reader(NamedTuple):
    """Reads arrays as the options of a `DeformableCRF` describe them, and puts channels last."""

    ndim: int
    channel_axis: int
    alpha: bool

    def is_batch(self, images: Any, probabilities: Any, logits: Any, scribbles: Any) -> bool:
        """Say whether these are several images. Grey ones are told by what comes with them."""
        n_axes = count_axes(images)
        if n_axes != self.ndim + 1:
            return n_axes > self.ndim
        for other, own_axes in ((probabilities, 1), (logits, 1), (scribbles, 0)):
            if other is not None:
                return count_axes(other) > self.ndim + own_axes
        return isinstance(images, list | tuple) and hasattr(images[0], "shape")

    def image(self, value: ArrayLike, name: str) -> Array:
        """Return an image with a last axis of channels, without a copy."""
        image = read_pixels(value, name)
        if image.ndim - self.ndim not in (0, 1) or not image.size:
            raise ValueError(
                f"{name} must have {self.ndim} axes, or one more for channels, and hold a pixel; "
                f"it has shape {image.shape}. A volume needs ndim=3."
            )
        if image.ndim == self.ndim:
            return image[..., None]
        image = np.moveaxis(image, self.channel_axis, -1)
        return image[..., :3] if self.alpha and image.shape[-1] == 4 else image

    def probabilities(
        self, value: ArrayLike, name: str, image: Array, n_classes: int | None
    ) -> Array:
        """Return probabilities for `image`, at their resolution; floats are not copied."""
        array = self._columns(value, name, image.shape, n_classes)
        if not array.min(initial=0) >= 0:
            check_entries(array, array >= 0, name, "non-negative, unless passed as logits=")
        sums = array.reshape(-1, array.shape[-1]) @ np.ones(array.shape[-1], dtype=array.dtype)
        sums = sums.reshape(array.shape[:-1])
        check_entries(sums, abs(sums - 1) <= 0.01, f"The sum of {name}", "1")
        return array

    def logits(self, value: ArrayLike, name: str, image: Array, n_classes: int | None) -> Array:
        """Return the probabilities that logits stand for, at their resolution."""
        array = self._columns(value, name, image.shape, n_classes)
        peaks = array.max(axis=-1)
        check_entries(peaks, np.isfinite(peaks), f"The largest of each pixel's {name}", "finite")
        return np.asarray(softmax(array, axis=-1))

    def _columns(
        self, value: ArrayLike, name: str, image_shape: tuple[int, ...], n_classes: int | None
    ) -> Array:
        """Return an array that ends in the classes, and is no larger than the image."""
        as_is = type(value) is np.ndarray and value.dtype in (np.float32, np.float64)
        array, shape = np.asarray(value) if as_is else as_floats(value, name), image_shape[:-1]
        if array.ndim != self.ndim + 1 or not array.size:
            raise ValueError(
                f"{name} must have shape {(*shape, n_classes or 'K')}, not {array.shape}."
                + (array.ndim > self.ndim + 1) * " A volume needs ndim=3."
            )
        moved = np.moveaxis(array, self.channel_axis, -1)
        if moved.shape[:-1] == shape or array.shape[:-1] != shape:  # else the classes are last
            array = moved
        sides = array.shape[:-1]
        if sides != shape and (
            _is_scaled(array.shape[1:], shape) > _is_scaled(sides, shape)
            or sides == image_shape[1:]
        ):
            raise ValueError(
                f"{name} has shape {array.shape}, and its image {image_shape}. If the channels or "
                "the classes come first, pass channel_axis=0."
            )
        reduced = all(
            side == full or side <= _LEAST_REDUCTION * full
            for side, full in zip(sides, shape, strict=True)
        )
        check_shape(array, name, (*(sides if reduced else shape), n_classes))
        return array


def _is_scaled(sides: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    """Say whether `sides` are those of `shape` over one factor of at least 1, up to rounding."""
    found, full = np.array([sides, shape])
    return bool(((found - 1) / full).max() < ((found + 1) / full).min() and (found <= full).all())


def enlarge(columns: Array, shape: tuple[int, ...]) -> Array:
    """Interpolate linearly between the centres of the cells, where there are fewer than pixels."""
    for axis, (side, full) in enumerate(zip(columns.shape, shape, strict=False)):
        if side != full:
            places = ((np.arange(full) + 0.5) * (side / full) - 0.5).clip(0, side - 1)
            before = places.astype(np.intp)
            shares = (places - before).astype(columns.dtype)
            steps = np.diff(columns, axis=axis, append=columns.dtype.type(0)).take(before, axis)
            steps *= shares.reshape(-1, *[1] * (len(shape) - axis))
            columns = np.add(columns.take(before, axis), steps, out=steps)
    return columns
