"""Checks on what a parameters class stores, whether it was fitted, assigned or loaded.

Unlike those on users' input they convert nothing, so a loaded model equals the saved one.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgm_ext._utils.checks import as_probabilities, check_entries, check_shape
from pgm_ext._utils.types import IntArray

Shape = tuple[int | None, ...]


def check_type(value: object, name: str, cls: type) -> None:
    """Refuse a value that is not exactly of the class `cls`."""
    if type(value) is not cls:
        raise ValueError(f"{name} must be a {cls.__name__}, not a {type(value).__name__}.")


def check_array(
    array: NDArray[Any], name: str, shape: Shape, dtypes: Collection[type]
) -> tuple[int, ...]:
    """Refuse all but an array of this shape, where None is any length; return its shape."""
    check_type(array, name, np.ndarray)
    if array.dtype not in dtypes:
        raise ValueError(f"{name} must not have the dtype {array.dtype}.")
    check_shape(array, name, shape)
    return array.shape


def check_reals(
    array: NDArray[Any],
    name: str,
    shape: Shape,
    *,
    log_zero: bool = False,
    dtype: type = np.float64,
) -> tuple[int, ...]:
    """Check an array whose entries are finite, or else -inf if `log_zero`; return its shape."""
    check_array(array, name, shape, [dtype])
    check_entries(array, array < np.inf if log_zero else np.isfinite(array), name, "finite")
    return array.shape


def check_weights(array: NDArray[Any], name: str, shape: Shape) -> tuple[int, ...]:
    """Check an array of finite, non-negative numbers; return its shape."""
    check_reals(array, name, shape)
    check_entries(array, array >= 0, name, "non-negative")
    return array.shape


def check_distributions(array: NDArray[Any], name: str, shape: Shape) -> tuple[int, ...]:
    """Check an array of distributions along its last axis; return its shape."""
    check_array(array, name, shape, [np.float64])
    return as_probabilities(array, name).shape


def check_indices(
    array: NDArray[Any],
    name: str,
    shape: Shape,
    stop: int | IntArray,
    *,
    start: int | IntArray = 0,
    dtype: type = np.intp,
) -> tuple[int, ...]:
    """Check an array of integers from `start` to just under `stop`; return its shape."""
    check_array(array, name, shape, [dtype])
    check_entries(array, (array >= start) & (array < stop), name, "an index in range")
    return array.shape


def check_offsets(offsets: IntArray, name: str, n_parts: int | None, total: int) -> None:
    """Check the boundaries that cut `total` entries into parts, none of them empty."""
    check_array(offsets, name, (None if n_parts is None else n_parts + 1,), [np.intp])
    if offsets[0] != 0 or offsets[-1] != total or (offsets[1:] <= offsets[:-1]).any():
        raise ValueError(f"{name} must rise from 0 to {total}.")


def check_orders(orders: IntArray, name: str, n_orders: int | None, n_items: int) -> None:
    """Check that there are rows, and that each is a permutation."""
    check_array(orders, name, (n_orders, n_items), [np.intp])
    if not len(orders) or (np.sort(orders) != np.arange(n_items)).any():
        raise ValueError(f"Each row of {name} must list 0 to {n_items - 1} once.")


def check_names(names: Collection[object], name: str, n_names: int) -> None:
    """Check a tuple of distinct names."""
    check_type(names, name, tuple)
    if not len(names) == len(set(names)) == n_names:
        raise ValueError(f"{name} must hold {n_names} distinct names.")
