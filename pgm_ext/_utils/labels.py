"""Label images: their missing pixels, and the marks that data sets put on unlabelled ones."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from pgm_ext._utils.checks import is_plain, uneven_items
from pgm_ext._utils.types import State

Labels: TypeAlias = "np.ma.MaskedArray[Any, Any]"

_VOID_MARKS = (-9999, -999, -100, -1, 255, 65535)
_SMALL_NUMBER = 50  # labels below it count classes; grey levels that code classes lie further apart
_MOST_CLASSES = 250  # that many labels may count up to, short of the mark 255


def as_labels(value: object, name: str) -> Labels:
    """Return labels of any type as one array, in which NaN, None and masked cells are masked."""
    try:
        return _masked(value)
    except ValueError as error:
        cause = uneven_items(value) or error
        raise ValueError(f"{name} must be a rectangular array: {cause}") from None


def void_mark(labels: Sequence[State]) -> State:
    """Return the one of some distinct labels that may well mean "unlabelled", or None.

    That is a usual mark, such as 255 or -1, beside two or more class numbers.

    Examples
    --------
    >>> void_mark([0, 2, 255]), void_mark([0, 128, 255]), void_mark([0, 255])
    (255, None, None)
    """
    marks = [label for label in labels if label in _VOID_MARKS]
    others = set(labels).difference(marks)
    numbers = range(max(_SMALL_NUMBER, min(2 * len(others), _MOST_CLASSES)))
    return marks[0] if marks and len(others) > 1 and others <= set(numbers) else None


def _masked(value: object) -> Labels:
    if isinstance(value, list | tuple) and not is_plain(value):
        if any(isinstance(item, list | tuple) or np.ndim(item) for item in value):
            return _stacked([_masked(item) for item in value])
        value = np.fromiter((None if x is np.ma.masked else x for x in value), object, len(value))
    array = np.asanyarray(value)
    cells = np.ma.getdata(array)
    missing = np.ma.getmaskarray(array) | pd.isna(cells)
    if cells.dtype == object and not missing.all():
        present = cells[~missing].tolist()
        if set(map(type, present)) == {str} or (is_plain(present) and np.ndim(present) == 1):
            typed = np.array(present)
            cells = np.full(cells.shape, typed[0], typed.dtype)
            cells[~missing] = typed
    return np.ma.array(cells, mask=missing)


def _stacked(parts: list[Labels]) -> Labels:
    """Stack arrays in the type of their present cells, without turning numbers into text."""
    masks = np.stack([np.ma.getmaskarray(part) for part in parts])
    filled = [i for i, mask in enumerate(masks) if not mask.all()]
    dtypes = {parts[i].dtype for i in filled}
    alike = len({dtype.kind in "biuf" for dtype in dtypes}) == 1
    cells = np.zeros(masks.shape, np.result_type(*dtypes) if alike else object)
    for i in filled:
        cells[i] = parts[i].data
    return np.ma.array(cells, mask=masks)
