"""Checks on images, class probabilities and label images."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pgm_ext._utils.checks import as_floats, check_entries, check_shape
from pgm_ext._utils.types import BoolArray

Array = NDArray[Any]


def read_image(value: Any, name: str) -> Array:
    """Return an image as (H, W, 1) or (H, W, 3), without any alpha channel."""
    plain = type(value) is np.ndarray and value.dtype.kind in "buif"
    image: Array = value if plain else as_floats(value, name)
    if image.dtype.kind == "f":
        check_entries(image, np.isfinite(image), name, "finite")
    if image.ndim == 2:
        image = image[..., None]
    if image.ndim != 3 or image.shape[2] not in (1, 3, 4) or not image.size:
        raise ValueError(
            f"{name} must have shape (H, W), or (H, W, C) with 1, 3 or 4 channels, and hold a "
            f"pixel; it has shape {np.shape(value)}."
        )
    return image[..., :3]


def read_probabilities(value: Any, name: str, image: Array, n_classes: int | None) -> Array:
    """Return (H, W, K) probabilities for `image`; an array of floats is not copied."""
    plain = type(value) is np.ndarray and value.dtype in (np.float32, np.float64)
    array: Array = value if plain else as_floats(value, name)
    check_shape(array, name, (*image.shape[:2], n_classes))
    if not array.min(initial=0) >= 0:
        check_entries(array, array >= 0, name, "non-negative")
    sums = array @ np.ones(array.shape[2], dtype=array.dtype)
    check_entries(sums, abs(sums - 1) <= 0.01, f"The sum of {name}", "1")
    return array


def as_lists(images: Any, labels: Any, probabilities: Any) -> tuple[list[Any], ...]:
    """Return the training data as lists of one length. Labels of two axes mark a single image."""
    if not hasattr(labels, "__len__") or not len(labels):
        raise ValueError("labels must be an (H, W) array, or a sequence of at least one.")
    if np.ndim(labels[0]) < 2:
        return [images], [labels], [probabilities]
    if probabilities is None:
        probabilities = [None] * len(labels)
    lists = list(images), list(labels), list(probabilities)
    for name, items in (("images", lists[0]), ("probabilities", lists[2])):
        if len(items) != len(labels):
            raise ValueError(f"There are {len(labels)} label images, but {len(items)} {name}.")
    return lists


def read_labels(
    value: Any, name: str, image: Array, ignore_label: object
) -> tuple[Array, BoolArray]:
    """Return the labels that count, and where they are. NaN, None and masked ones are ignored."""
    labels = np.asarray(value)
    check_shape(labels, name, image.shape[:2])
    kept = ~(pd.isna(labels) | np.ma.getmaskarray(value))
    if ignore_label is not None:
        kept &= labels != ignore_label
    return labels[kept], kept.ravel()


def find_classes(found: Sequence[Array], n_columns: int | None, declared: Array | None) -> Array:
    """Return the label that each column of the probabilities stands for."""
    seen = np.unique(np.concatenate([pd.unique(labels) for labels in found]))
    seen = seen.astype(np.result_type(*{labels.dtype for labels in found}))
    if not len(seen):
        raise ValueError("labels must hold at least one pixel that is not ignored.")
    if declared is not None:
        if unknown := set(seen.tolist()) - set(declared.tolist()):
            raise ValueError(f"The labels {sorted(unknown)} are not among classes.")
        return declared
    if n_columns in (None, len(seen)):
        return seen
    if seen.dtype.kind in "uif" and np.isin(seen, np.arange(n_columns)).all():
        return np.arange(n_columns).astype(np.result_type(seen, np.min_scalar_type(n_columns)))
    raise ValueError(
        f"The probabilities have {n_columns} columns, but the labels take {len(seen)} values: "
        f"{np.array2string(seen, threshold=30)}. Name each column's label with classes=, or a "
        "label to leave out with ignore_label=."
    )


def encode(labels: Array, kept: BoolArray, classes: Array) -> NDArray[np.int16]:
    """Return each pixel's position in `classes`, or -1 where it is not `kept`."""
    order = np.argsort(classes)
    targets = np.full(len(kept), -1, dtype=np.int16)
    targets[kept] = order[np.searchsorted(classes, labels, sorter=order)]
    return targets
