"""Images as people have them: their shapes, pixel types and ranges."""

import math
from collections.abc import Sequence
from statistics import median_low
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pgm_ext._utils.checks import as_floats, check_entries
from pgm_ext._utils.types import AnyArray

Image: TypeAlias = AnyArray
"""(height, width, 1 or 3) finite pixels, of the type that they came in."""

_OVERSHOOT = 0.25  # of the range: how far resampling and noise may carry a pixel past its ends
_MOST_OVERSHOOTING = 0.01  # the fraction of a picture's pixels that may lie well past white
_PAST_WHITE = 1.05  # times white: where well past it begins
_LEAST_CONTRAST = 1 / 8  # of a conventional range: what measurements must span to be read in it
_HEADROOM = 0.5  # of a measured range: what is added at each end for later images
_LARGEST_BY_HAND = 20  # whole numbers up to it are taken for weights that someone wrote down
_BYTE_ROUNDING = 1e-3  # of a grey level: what single precision may leave after scaling bytes

_WHITES = (1, 255, 65535)
_SENSOR_WHITES = (1023, 4095, 16383)  # 10, 12 and 14 bits, which are stored in 16
_ALIKE, _CLOSE, _IMPLAUSIBLE = 3, 2, 8  # ratios between the peaks of two images of one kind


def read_pixels(value: object, name: str) -> AnyArray:
    """Return finite real numbers of any shape, in their own type and without a copy."""
    if isinstance(value, np.ma.MaskedArray) and not np.ma.is_masked(value):
        value = value.data
    plain = hasattr(value, "__array__") and not np.ma.is_masked(value)
    pixels = np.asarray(value) if plain else as_floats(value, name)
    if pixels.dtype.kind not in "buif":
        pixels = as_floats(value, name)
    if pixels.dtype.kind == "f":
        check_entries(pixels, np.isfinite(pixels), name, "finite")
    return pixels


def read_image(value: object, name: str) -> Image:
    """Return an image as (H, W, 1) or (H, W, 3), without any alpha channel, and without a copy."""
    image = read_pixels(value, name)
    if image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,), (4,)) or not image.size:
        first = image.ndim == 3 and len(image) in (1, 3, 4)
        raise ValueError(
            f"{name} must have shape (H, W), or (H, W, C) with 1, 3 or 4 channels, and hold a "
            f"pixel; it has shape {image.shape}."
            + first
            * " If its channels come first, move them with np.moveaxis(image, 0, -1)."
        )
    return image[..., None] if image.ndim == 2 else image[..., :3]


def could_be_colours(array: AnyArray, n_axes: int = 2) -> bool:
    """Tell whether numbers over `n_axes` of pixels, and last over states, look like a picture."""
    if array.dtype.kind not in "iuf" or array.max(initial=0) <= _LARGEST_BY_HAND:
        return False
    if array.dtype in (np.uint8, np.uint16):
        return True
    return n_axes == 2 and array.shape[-1] in (3, 4) and bool((array == array.round()).all())


class PixelRange(NamedTuple):
    """The pixel values that stand for black and for white.

    Examples
    --------
    >>> PixelRange.of(np.array([[0.1, 0.9]])), PixelRange.of(np.array([[9, 4000]], np.uint16))
    (PixelRange(black=0.0, white=1.0), PixelRange(black=0.0, white=4095.0))
    >>> kelvin = np.array([[290.0, 310.0]])
    >>> PixelRange.of(kelvin), PixelRange.of(kelvin).to_bytes(kelvin, "frame").tolist()
    (PixelRange(black=280.0, white=320.0), [[64, 191]])
    """

    black: float
    white: float

    @classmethod
    def of(cls, image: Image) -> Self:
        """Return the range in which an image is stored.

        That is 0 to 255 for bytes, 0 to 1 or to 255 for floats, and up to 16 bits for integers.
        Anything else is a measurement, such as a temperature, and so is what would hardly show in
        those ranges. It gets the range of its own values, with room at both ends.
        """
        if image.dtype == np.uint8:
            return cls(0.0, 255.0)
        low, high = float(image.min()), float(image.max())
        white = _conventional_white(image, low, high)
        if white is not None:
            shows = np.mean(image > _PAST_WHITE * white) <= _MOST_OVERSHOOTING
            if shows and (
                not 0 < high - low < _LEAST_CONTRAST * white or _holds_bytes(image, white)
            ):
                return cls(0.0, white)
        margin = _HEADROOM * (high - low or abs(high))
        return cls(low - margin, high + margin)

    def to_bytes(self, image: Image, name: str) -> NDArray[np.uint8]:
        """Return an image of a series in this range as 0 to 255, or refuse one that is far outside.

        Among pictures, bytes and fractions of 1 are recognised whatever the range of the others.
        """
        black, white = self
        if black == 0 and image.dtype == np.uint8:
            return image
        low, high = float(image.min()), float(image.max())
        if black == 0 and white >= 255 and _holds_fractions(image, low, high):
            white = 1.0
        slack = _OVERSHOOT * (white - black)
        if low < black - slack or high > white + slack:
            raise ValueError(
                f"{name} must be from {black:g} to {white:g}, but runs from {low:g} to {high:g}. "
                "Either it is in other units than the first image, or that did not show the whole "
                "range; convert all of them alike to uint8."
            )
        levels = np.subtract(image, black, dtype=np.result_type(image, np.float32))
        levels *= 255 / (white - black)
        return np.rint(levels.clip(0, 255, out=levels), out=levels).astype(np.uint8)


class Brightness(NamedTuple):
    """The least value, mean magnitude and largest magnitude of a typical one among some images.

    The least value is NaN where it is not known.
    """

    lowest: float
    mean: float
    peak: float

    @classmethod
    def of(cls, images: Sequence[Image]) -> Self:
        """Measure images that are in one unit."""
        floats = (image.astype(float) for image in images)
        rows = [(x.min(), abs(x).mean(), abs(x).max()) for x in floats]
        return cls(*(float(median_low(column)) for column in zip(*rows, strict=True)))

    def conversion(self, image: Image, name: str, *, same_type: bool) -> float:
        """Return the factor that brings an image into the unit of the measured ones.

        Units are told by the pixels' type and range: white is 1, 255 or 65535, or that of a sensor
        of 10 to 14 bits. An image of the `same_type` as the measured ones is taken to be in their
        unit, unless it lies wholly below their values, or mostly far above.
        """
        own = self.of([image])
        turned_signed = self.lowest >= 0 and own._is_signed() and own.lowest < -self.mean
        comparable = own.peak > self.mean / 4 and own.mean < 2 * self.peak
        if not own.peak or (same_type and comparable and not turned_signed):
            return 1.0

        def mismatch(factor: float) -> float:
            return math.exp(abs(math.log(own.peak * factor / self.peak)))

        found = (
            f"{name} holds {image.dtype} from {own.lowest:g} to {image.max():g}, and the training "
            f"images ran up to {self.peak:g}."
        )
        sources, targets = _image_whites(image, own), self._whites()
        if not sources or not targets:
            alike = mismatch(1) < _ALIKE and self._is_signed() == own._is_signed()
            if alike or (same_type and not turned_signed):
                return 1.0
            raise ValueError(
                f"{found} It could be in their unit or in another; store it as they were stored."
            )
        usual = targets[0] / sources[0]
        factors = [target / source for target in targets for source in sources]
        best = min([*factors, 1.0] if same_type else factors, key=mismatch)
        outshines = own.peak > _IMPLAUSIBLE * self.peak and mismatch(best) < _CLOSE
        if same_type and 1 in (usual, best) and not outshines:
            return 1.0
        too_bright = same_type and own.peak * usual > self.peak
        if mismatch(usual) < _ALIKE or (best == usual and not too_bright):
            return usual
        if (
            not (same_type and usual == 1)
            and mismatch(usual) > _IMPLAUSIBLE
            and mismatch(best) < _CLOSE
        ):
            return best
        other = 1 if best == usual else best
        raise ValueError(
            f"{found} To match them it could be multiplied by {usual:.4g} or by {other:.4g}; store "
            "it as they were stored."
        )

    def _is_signed(self) -> bool:
        return self.lowest < -self.peak / 2

    def _whites(self) -> list[int]:
        """Return the values of white that such images could have, the most usual first."""
        if self._is_signed():
            return []
        usual = [white for white in _WHITES if max(self.mean, self.peak / _CLOSE) <= white][:1]
        return usual + [w for w in _SENSOR_WHITES if self.peak <= w and usual == [_WHITES[-1]]]


def _image_whites(image: Image, own: Brightness) -> list[int]:
    """Return the values of white that one image could have, the most usual first."""
    if image.dtype == np.uint8:
        return [255]
    whites = own._whites()
    if whites and (_holds_bytes(image, 255 * 257) or _holds_bytes(image, 255 * 256)):
        return [65535]
    if image.dtype == np.uint16:
        return [65535, *(white for white in (255, *_SENSOR_WHITES) if own.peak <= white)]
    if image.dtype == np.int16 and whites[:1] == [65535]:
        return [32767, *whites[1:]]
    return [255] if whites == [1] and image.dtype.kind in "iu" else whites


def _conventional_white(image: Image, low: float, high: float) -> float | None:
    """Return the white of the narrowest usual range that holds the pixels, if any does."""
    if image.dtype.kind in "iu":
        fits = low >= 0 and high < 2**16
        n_bits = 16 if _holds_bytes(image, 2**16 - 1) else max(int(high).bit_length(), 8)
        return 2.0**n_bits - 1 if fits else None
    return next((white for white in (1.0, 255.0) if _within(low, high, white)), None)


def _within(low: float, high: float, white: float) -> bool:
    return low >= -_OVERSHOOT * white and high <= (1 + _OVERSHOOT) * white


def _holds_bytes(image: Image, white: float) -> bool:
    """Tell whether the pixels are bytes that were scaled to run to `white`."""
    levels = image * (255 / white)
    whole = np.rint(levels)
    return bool(0 < whole.max() <= 255 and abs(levels - whole).max() < _BYTE_ROUNDING)


def _holds_fractions(image: Image, low: float, high: float) -> bool:
    return image.dtype.kind in "bf" and _within(low, high, 1.0)
