"""Validation of users' input. Every error names its culprit."""

import math
from collections.abc import Collection, Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from itertools import chain, pairwise
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from pgm_ext._utils.types import AnyArray, BoolArray, FloatArray
from pgm_ext.errors import TooLargeError

MEMORY_LIMIT = 2 * 2**30
"""The bytes that one request may allocate, unless an option says otherwise."""

_Array = TypeVar("_Array", bound=AnyArray)
_REALS = (float, int, np.floating, np.integer, np.bool_)
_TIMES = (date, time, timedelta, pd.Period)
_SUM_TOLERANCE = 0.01  # what pgmpy allows a column of a CPD
_ASYMMETRY_TOLERANCE = 1e-6  # in a correlation; enough for single precision's rounding


def check_count(value: object, name: str, *, minimum: int = 1) -> int:
    """Return `value` as an int, if it is a whole number of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, not {value!r}.")
    return int(value)


def check_number(
    value: object,
    name: str,
    *,
    minimum: float = -math.inf,
    maximum: float = math.inf,
    above: float = -math.inf,
    below: float = math.inf,
) -> float:
    """Return `value` as a float, if it is finite and within the limits."""
    if isinstance(value, Real):
        number = float(value)
        if minimum <= number <= maximum and above < number < below:
            return number
    limits = {"at least": minimum, "above": above, "at most": maximum, "below": below}
    wanted = "".join(f", {word} {limit:g}" for word, limit in limits.items() if abs(limit) < 1e308)
    raise ValueError(f"{name} must be a finite number{wanted}; got {value!r}.")


def check_choice(value: object, name: str, choices: Collection[object]) -> None:
    """Refuse a `value` that is not among `choices`."""
    if value not in list(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def check_memory(n_bytes: float, what: str, limit: float = MEMORY_LIMIT, advice: str = "") -> None:
    """Raise `TooLargeError` if `what` needs more than `limit` bytes."""
    if n_bytes > limit:
        sizes = f"{_format_bytes(n_bytes)}, over the limit of {_format_bytes(limit)}"
        raise TooLargeError(f"{what} would need {sizes}. {advice}".rstrip())


def _format_bytes(n_bytes: float) -> str:
    size = Decimal(int(n_bytes)) if n_bytes < math.inf else Decimal("inf")  # may pass 1e308
    for unit in ("bytes", "KiB", "MiB"):
        if size < 1000:
            return f"{size:.3g} {unit}"
        size /= 1024
    return f"{size:.3g} GiB"


def as_floats(
    value: object,
    name: str,
    shape: tuple[int | None, ...] | None = None,
    *,
    missing: bool = False,
    log_zero: bool = False,
) -> FloatArray:
    """Return a C-ordered float64 copy of `value`, whose entries must be finite.

    Parameters
    ----------
    value
        An array, masked array or pandas object, or nested lists of these or of numbers. Times and
        durations are refused.
    name
        What errors call it.
    shape
        The shape it must have; None stands for any length.
    missing
        Allow NaN, which is what masked cells, None and pd.NA become.
    log_zero
        Allow -inf.
    """
    try:
        array = np.array(_unmasked(value), dtype=float, order="C")
    except (TypeError, ValueError) as error:
        cause = uneven_items(value) or error
        raise ValueError(f"{name} must be a rectangular array of real numbers: {cause}") from None
    if shape is not None:
        check_shape(array, name, shape)
    valid = np.isfinite(array)
    if not valid.all():
        valid |= (missing & np.isnan(array)) | (log_zero & np.isneginf(array))
        check_entries(array, valid, name, "finite or -inf" if log_zero else "finite")
    return array


def uneven_items(value: object) -> str | None:
    """Name two arrays of a list that differ in shape, if there are any."""
    items = value if isinstance(value, list | tuple) else ()
    shapes = [(index, item.shape) for index, item in enumerate(items) if hasattr(item, "shape")]
    for (before, usual), (index, shape) in pairwise(shapes):
        if shape != usual:
            return f"item {index} has shape {shape}, but item {before} has {usual}."
    return None


def _unmasked(value: object) -> object:
    """Return `value` with NaN for whatever is missing; raise TypeError for times and complex."""
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        return value
    if value is None or value is pd.NA or value is pd.NaT or value is np.ma.masked:
        return np.nan
    if isinstance(value, Sequence) and not isinstance(value, str | bytes | memoryview):
        return value if is_plain(value) else [_unmasked(item) for item in value]
    if isinstance(value, pd.DataFrame | pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        dtypes = value.dtypes if isinstance(value, pd.DataFrame) else [value.dtype]
        if all(dtype.kind in "biuf" for dtype in dtypes):
            return value.to_numpy(dtype=float, na_value=np.nan)
    array = np.asanyarray(value)
    if array.dtype.kind in "mM" or isinstance(value, _TIMES):
        raise TypeError("it holds times or durations")
    if array.dtype.kind == "c":
        raise TypeError("it is complex")
    if array.dtype.kind == "O" and array.ndim and array.size:
        return _unmasked(array.tolist())
    return np.ma.filled(array.astype(float), np.nan) if np.ma.isMaskedArray(array) else array


def is_plain(items: Sequence[Any]) -> bool:
    """Tell whether nested lists hold only real numbers, without a Python step for each."""
    kinds = set(map(type, items))
    if kinds == {np.ndarray}:
        return all(dtype.kind in "biuf" for dtype in {item.dtype for item in items})
    if kinds and kinds <= {list, tuple}:
        return is_plain(list(chain.from_iterable(items)))
    return np.timedelta64 not in kinds and all(issubclass(kind, _REALS) for kind in kinds)


def as_probabilities(
    value: object, name: str, shape: tuple[int | None, ...] | None = None
) -> FloatArray:
    """Return `value` as distributions along its last axis, with rounding errors normalised away."""
    array = as_floats(value, name, shape)
    check_entries(array, array >= 0, name, "non-negative")
    sums = array.sum(axis=-1)
    check_entries(sums, abs(sums - 1) <= _SUM_TOLERANCE, f"The sum of {name}", "1")
    return array / sums[..., None]


def as_covariance(
    value: object, name: str, n_dimensions: int | None, *, stack: tuple[int | None, ...] = ()
) -> FloatArray:
    """Return `value` as a positive definite matrix, with rounding errors symmetrised away.

    Parameters
    ----------
    value
        A (D, D) matrix, its diagonal, or one variance for all of that.
    name
        What errors call it.
    n_dimensions
        D, or None to take it from `value`.
    stack
        The shape of leading axes, if `value` holds a covariance for each of several things.
    """
    array = as_floats(value, name)
    n_axes = min(max(array.ndim - len(stack), 0), 2)
    if n_dimensions is None:
        n_dimensions = max(array.shape[-1], 1) if n_axes else 1
    check_shape(array, name, stack + (n_dimensions,) * n_axes)
    if n_axes < 2:
        check_entries(array, array > 0, name, "positive definite")
        diagonals = array if n_axes else array[..., None]
        return diagonals[..., None] * np.eye(n_dimensions)
    scales = np.sqrt(abs(array.diagonal(axis1=-2, axis2=-1)))
    allowed = _ASYMMETRY_TOLERANCE * scales[..., None] * scales[..., None, :]
    check_entries(array, abs(array - array.mT) <= allowed, name, "symmetric")
    array = array / 2 + array.mT / 2
    for place in np.ndindex(array.shape[:-2]):
        try:
            np.linalg.cholesky(array[place])
        except np.linalg.LinAlgError:
            where = f", but is not at {list(place)}" if place else ""
            raise ValueError(f"{name} must be positive definite{where}.") from None
    return array


def check_shape(array: AnyArray, name: str, shape: tuple[int | None, ...]) -> None:
    """Refuse an array of another shape; None stands for any length."""
    fits = (wanted in (None, found) for wanted, found in zip(shape, array.shape, strict=True))
    if array.ndim != len(shape) or not all(fits):
        expected = str(tuple(shape)).replace("None", "any")
        raise ValueError(f"{name} must have shape {expected}, not {array.shape}.")


def check_entries(array: AnyArray, valid: BoolArray, name: str, requirement: str) -> None:
    """Name the first entry of `array` that is not `valid`."""
    if not np.all(valid):
        place = tuple(np.argwhere(~np.asarray(valid))[0].tolist())
        where = f" at {list(place)}" if place else ""
        raise ValueError(f"{name} must be {requirement}, but is {array[place]}{where}.")


def read_only(array: _Array) -> _Array:
    """Lock `array` against writing, and return it."""
    array.flags.writeable = False
    return array
