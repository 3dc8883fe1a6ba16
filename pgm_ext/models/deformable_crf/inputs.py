"""Checks on label images, and on how they go with images and probabilities."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from pgm_ext._utils.checks import check_shape
from pgm_ext._utils.labels import as_labels, void_mark
from pgm_ext._utils.types import BoolArray

Array = NDArray[Any]
Images = ArrayLike | Sequence[ArrayLike]
"""One array for an image, or a sequence of them."""

_LEAST_CONTRAST = 1.5  # by which a column must favour its own label to vouch for it


def count_axes(value: Any) -> int:
    """Return the number of axes of an array, or of nested sequences by their first items."""
    if isinstance(value, list | tuple):
        return 1 + (count_axes(value[0]) if value else 0)
    return np.ndim(value)


def unstack(**batches: Any) -> list[tuple[Any, ...]]:
    """Return a tuple for each image, from sequences of one length; None stands for all None."""
    lists = {name: list(batch) for name, batch in batches.items() if batch is not None}
    (first, items), *others = lists.items()
    for name, other in others:
        if len(other) != len(items):
            raise ValueError(f"There are {len(items)} {first}, but {len(other)} {name}.")
    return list(zip(*(lists.get(name, [None] * len(items)) for name in batches), strict=True))


def labelled_items(ndim: int, labels: Any, **others: Any) -> list[tuple[Any, ...]]:
    """Return a tuple for each image, its labels first. Labels of `ndim` axes mark a single one."""
    if not hasattr(labels, "__len__") or not len(labels):
        raise ValueError("labels must be an (H, W) array, or a sequence of at least one.")
    if count_axes(labels) <= ndim and count_axes(next(iter(labels))) < ndim:
        return [(labels, *others.values())]
    if isinstance(labels, np.ndarray) and labels.shape[ndim:] in ((1,), (3,), (4,)):
        raise ValueError(
            f"labels has shape {labels.shape}, which could be one image with channels or "
            f"{len(labels)} narrow ones. Give one image (H, W) labels, and several as a list."
        )
    return unstack(**{"label images": labels}, **others)


def read_labels(
    value: ArrayLike, name: str, image: Array, ignore_label: object
) -> tuple[Array, BoolArray]:
    """Return the labels that count, and where they are. NaN, None and masked ones are ignored."""
    labels = as_labels(value, name)
    check_shape(labels, name, image.shape[:-1])
    kept = ~np.ma.getmaskarray(labels)
    if ignore_label is not None:
        kept[kept] = labels.data[kept] != ignore_label
    return labels.data[kept], kept.ravel()


def find_classes(found: Sequence[Array], n_columns: int | None, declared: Array | None) -> Array:
    """Return the label that each column of the probabilities stands for."""
    if not (found := [labels for labels in found if len(labels)]):
        raise ValueError("labels must hold at least one pixel that is not ignored.")
    seen = np.unique(np.concatenate([pd.unique(labels) for labels in found]))
    seen = seen.astype(np.result_type(*{labels.dtype for labels in found}))
    if declared is not None:
        check_known(seen, declared, "classes")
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


def check_known(labels: Array, classes: Array, name: str) -> None:
    """Refuse labels that are not among `classes`, which errors call `name`."""
    if unknown := set(pd.unique(labels).tolist()) - set(classes.tolist()):
        raise ValueError(
            f"The labels {sorted(unknown)} are not among {name}. A mark for unlabelled pixels is "
            "left out with ignore_label=."
        )


def check_void(
    classes: Array, targets: Sequence[Array], probabilities: Sequence[Array], *, ignoring: bool
) -> None:
    """Refuse inferred classes of which one may mark unlabelled pixels, as 255 often does.

    Such a mark is a class if the user is `ignoring` another, or if each column of the
    `probabilities` is clearly highest on the pixels of its own label.
    """
    labels = classes.tolist()
    mark, strays = void_mark(labels), set(labels) - set(range(len(labels)))
    if probabilities and len(strays) == 1 and len(labels) > 2 and labels[0] == 0:
        mark = strays.pop()  # as if it had taken the column of an absent class
    if mark is None or (_columns_agree(targets, probabilities) if probabilities else ignoring):
        return
    raise ValueError(
        f"The labels are {np.array2string(classes, threshold=30)}, of which {mark} could be a "
        f"class or a mark for unlabelled pixels. Leave it out with ignore_label={mark}, or name "
        "every class with classes=."
    )


def _columns_agree(targets: Sequence[Array], probabilities: Sequence[Array]) -> bool:
    n_classes = probabilities[0].shape[-1]
    sums = np.zeros((n_classes + 1, n_classes))  # [label, column], with ignored pixels last
    for labels, columns in zip(targets, probabilities, strict=True):
        np.add.at(sums, labels, columns.reshape(-1, n_classes))
    means = sums[:-1] / sums[:-1].sum(axis=1, keepdims=True)
    rivals = np.where(np.eye(n_classes), 0, means).max(axis=0)
    return bool((means.diagonal() > _LEAST_CONTRAST * rivals).all())


def encode(labels: Array, kept: BoolArray, classes: Array) -> NDArray[np.int16]:
    """Return each pixel's position in `classes`, or -1 where it is not `kept`."""
    order = np.argsort(classes)
    targets = np.full(len(kept), -1, dtype=np.int16)
    targets[kept] = order[np.searchsorted(classes, labels, sorter=order)]
    return targets
