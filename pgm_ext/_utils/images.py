"""Images as people have them: their shapes, pixel types and ranges."""

from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pgm_ext._utils.checks import as_floats, check_entries

Image: TypeAlias = NDArray[Any]
"""(height, width, 1 or 3) finite pixels, of the type that they came in."""

_OVERSHOOT = 0.25  # of the range: how far resampling and noise may carry a pixel past its ends
_MOST_OVERSHOOTING = 0.01  # the share of a picture's pixels that may lie well past white
_LEAST_CONTRAST = 1 / 8  # of a conventional range: what measurements must span to be read in it
_HEADROOM = 0.5  # of a measured range: what is added at each end for later images


def read_image(value: Any, name: str) -> Image:
    """Return an image as (H, W, 1) or (H, W, 3), without any alpha channel, and without a copy."""
    if isinstance(value, np.ma.MaskedArray) and not np.ma.is_masked(value):
        value = value.data
    plain = hasattr(value, "__array__") and not np.ma.is_masked(value)
    image = np.asarray(value) if plain else as_floats(value, name)
    if image.dtype.kind not in "buif":
        image = as_floats(value, name)
    if image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,), (4,)) or not image.size:
        first = image.ndim == 3 and len(image) in (1, 3, 4)
        raise ValueError(
            f"{name} must have shape (H, W), or (H, W, C) with 1, 3 or 4 channels, and hold a "
            f"pixel; it has shape {image.shape}."
            + first
            * " If its channels come first, move them with np.moveaxis(image, 0, -1)."
        )
    if image.dtype.kind == "f":
        check_entries(image, np.isfinite(image), name, "finite")
    return image[..., None] if image.ndim == 2 else image[..., :3]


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
            shows = np.mean(image > 1.05 * white) <= _MOST_OVERSHOOTING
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
    return bool(0 < whole.max() <= 255 and abs(levels - whole).max() < 1e-3)


def _holds_fractions(image: Image, low: float, high: float) -> bool:
    return image.dtype.kind in "bf" and _within(low, high, 1.0)
