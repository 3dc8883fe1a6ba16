"""From a user's images to evidence on the leaves."""

import math
import reprlib
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias, TypeVar, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from pgm_ext._kernels import forest_sweeps
from pgm_ext._utils.checks import as_floats, check_entries, is_plain
from pgm_ext._utils.images import could_be_colours
from pgm_ext._utils.labels import Labels, as_labels, void_mark
from pgm_ext._utils.numerics import safe_log
from pgm_ext._utils.types import FloatArray, State
from pgm_ext.models.dynamic_tree.outputs import GaussianOutput
from pgm_ext.models.dynamic_tree.parameters import TreeParameters
from pgm_ext.networks.domain import label_order
from pgm_ext.networks.evidence import FREE
from pgm_ext.networks.forest_layers import ForestLayer, repeat_layers

ImageLike: TypeAlias = ArrayLike | pd.Series | pd.DataFrame
"""Pixels in the model's shape, NaN or masked where missing; or likelihoods, states last."""

ImagesLike: TypeAlias = ImageLike | Sequence[ImageLike]
"""An array with a first axis over images, or a list of them."""

Leaves: TypeAlias = NDArray[np.int32] | FloatArray
"""N images of n leaves: (N, n) state indices with `FREE` for missing, or (N, n, K) likelihoods.

Under a Gaussian output they are (N, n, D) values, with NaN for missing.
"""

_Rows = TypeVar("_Rows", FloatArray, Leaves)

_BATCH_LEAVES = 2**13  # enough to hide the cost of a call, and few enough to stay in cache
_TRAINING_ENTRIES, _MOST_SURVEYED = 2**17, 2**22  # leaves times states
_ONE_IMAGE = " Put a single image in a list."


def read_leaves(
    value: ImagesLike, parameters: TreeParameters, name: str, *, several: bool
) -> Leaves:
    """Validate and convert images.

    Unless there are `several`, `value` is one image, with no first axis over the images.
    """
    if parameters.output is not None:
        channels = parameters.output.channels
        return read_pixels(value, parameters.shapes[-1], channels, name, several=several)[0]
    array, shape, n_states = as_labels(value, name), parameters.shapes[-1], parameters.n_states
    found = array.shape[int(several) :]
    labels = parameters.labels or range(n_states)
    if found == shape:
        return _indices(array, labels, name).reshape(-1, math.prod(shape))
    if found == (*shape, n_states):
        if (ordered := _by_label(value, labels, array.ndim, name)) is not value:
            array = as_labels(ordered, name)
        if could_be_colours(array.filled(0), len(shape)):
            raise ValueError(
                f"{name} holds whole numbers up to {array.max():g} in {n_states} channels, which "
                "could be a picture's colours or the states' likelihoods. Turn a picture into "
                'labels or class probabilities first, or model it with output="gaussian"; divide '
                "likelihoods by their largest value."
            )
        return _likelihoods(array, name).reshape(-1, math.prod(shape), n_states)
    first = ("n_images",) * several
    hard, soft = (str((*first, *shape, *last)).replace("'", "") for last in ((), (n_states,)))
    advice = _ONE_IMAGE * (several and array.shape in (shape, (*shape, n_states)))
    if found[:-1] == shape:
        advice += ' For pixels with channels, pass output="gaussian".'
    raise ValueError(
        f"{name} must have shape {hard} for states or {soft} for likelihoods, not {array.shape}."
        + advice
    )


def read_pixels(
    value: ImagesLike,
    shape: tuple[int, ...],
    channels: tuple[int, ...] | None,
    name: str,
    *,
    several: bool,
) -> tuple[FloatArray, tuple[int, ...]]:
    """Return real-valued images as (N, n, D), and the shape of a pixel: `channels`, unless None."""
    array = as_floats(value, name, missing=True)
    found = array.shape[int(several) :]
    pixel = found[len(shape) :][:1] if channels is None else channels
    if found != (*shape, *pixel) or 0 in pixel:
        wanted = str((*("n_images",) * several, *shape, *(channels or ()))).replace("'", "")
        more = ", or that and an axis of channels" * (channels is None)
        is_one = array.shape[: len(shape)] == shape and array.ndim <= len(shape) + 1
        advice = _ONE_IMAGE * (several and is_one)
        raise ValueError(f"{name} must have shape {wanted}{more}, not {array.shape}.{advice}")
    return array.reshape(-1, math.prod(shape), math.prod(pixel)), pixel


def is_stack(value: ImagesLike, parameters: TreeParameters, name: str) -> bool:
    """Say whether `value` holds several images, rather than one."""
    one = parameters.shapes[-1] + (parameters.output.channels if parameters.output else ())
    found = (
        as_floats(value, name, missing=True) if parameters.output else as_labels(value, name)
    ).shape
    return found[1 : len(one) + 1] == one


def find_labels(value: ImagesLike, parameters: TreeParameters) -> tuple[State, ...] | None:
    """Return the sorted values in some images, if they are not state indices already."""
    array, n_states = as_labels(value, "images"), parameters.n_states
    if array.shape[1:] != parameters.shapes[-1]:
        return None
    values = pd.unique(array.compressed()).tolist()
    if set(values) <= set(range(n_states)):
        return None
    values = sorted(int(v) if isinstance(v, float) and v.is_integer() else v for v in values)
    if len(values) != n_states:
        raise ValueError(
            f"images hold {len(values)} distinct values, {reprlib.repr(values)}, but n_states is "
            f"{n_states}. Change that, name every state with labels=, or for real values pass "
            'output="gaussian".'
        )
    if (mark := void_mark(values)) is not None and values != list(range(-1, n_states - 1)):
        raise ValueError(
            f"images hold the values {reprlib.repr(values)}, of which {mark} could be a state or "
            "a mark for missing pixels. Name every state with labels=, or mask those pixels with "
            f"np.ma.masked_equal(images, {mark})."
        )
    return tuple(values)


def split_batches(leaves: _Rows) -> list[_Rows]:
    """Cut the result of `read_leaves` into runs of images that are solved as one forest."""
    if not len(leaves):
        raise ValueError("images is empty.")
    size = max(_BATCH_LEAVES // leaves.shape[1], 1)
    return [leaves[first : first + size] for first in range(0, len(leaves), size)]


def training_batches(leaves: _Rows, n_states: int) -> list[_Rows]:
    """Cut images into an even number of like runs, for E-steps that two workers can share.

    Few states make for short kernels, between which threads would queue for the GIL. So these runs
    are then longer than those of `split_batches`.
    """
    if len(split_batches(leaves)) == 1:
        return [leaves]
    most_leaves = max(_TRAINING_ENTRIES // n_states, _BATCH_LEAVES)
    n_batches = 2 * math.ceil(math.prod(leaves.shape[:2]) / most_leaves / 2)
    return cast(list[_Rows], np.array_split(leaves, min(n_batches, len(leaves))))


def surveyed(leaves: Leaves, n_states: int) -> Leaves:
    """Return evenly spaced images, few enough to hold a number for each state of each leaf."""
    return leaves[:: math.ceil(math.prod(leaves.shape[:2]) * n_states / _MOST_SURVEYED)]


def pixels_of(leaves: Leaves) -> FloatArray:
    """Return (N, n, D) values or likelihoods as a row for each pixel."""
    return np.asarray(leaves, dtype=float).reshape(-1, leaves.shape[2])


def log_evidence(leaves: Leaves, n_states: int, output: GaussianOutput | None) -> FloatArray:
    """Return the (K, N n) log-likelihood of each state of each leaf."""
    if leaves.ndim == 2:
        rows, states = safe_log(np.eye(n_states)), np.ravel(leaves).astype(np.intp)
        return np.column_stack([rows, np.zeros(n_states)]).take(states, axis=1)
    values = pixels_of(leaves)
    if output is None:
        return safe_log(np.ascontiguousarray(values.T))
    return output.log_densities(values)


def leaf_beliefs(leaves: Leaves, parameters: TreeParameters) -> FloatArray:
    """Return the (N, n, K) chance of each state given the pixel alone; 0 if that tells nothing."""
    logs = log_evidence(leaves, parameters.n_states, parameters.output)
    beliefs = np.where(logs.any(axis=0), np.nan_to_num(forest_sweeps.softmax(logs)), 0)
    return beliefs.T.reshape(*leaves.shape[:2], -1)


def observe(
    layers: Sequence[ForestLayer], leaves: Leaves, output: GaussianOutput | None
) -> list[ForestLayer]:
    """Return a copy of `layers` for each image of `read_leaves`; one keeps the layers' shapes."""
    *hidden, last = layers if len(leaves) == 1 else repeat_layers(layers, len(leaves))
    return [*hidden, replace(last, log_evidence=log_evidence(leaves, last.n_states, output))]


def _indices(array: Labels, labels: Sequence[State], name: str) -> NDArray[np.int32]:
    values, missing = array.data, np.ma.getmaskarray(array)
    known = pd.Index(list(labels), tupleize_cols=False)
    if values.dtype.kind in "biuf" and known.dtype.kind in "biuf":
        values, known = values.astype(float), known.astype(float)  # so that True is 1
    codes, distinct = pd.factorize(values.ravel())
    indices = np.append(known.get_indexer(distinct), FREE).astype(np.int32)[codes]
    indices = indices.reshape(array.shape)
    wanted = f"one of the states {reprlib.repr(list(labels))}, NaN or masked"
    check_entries(array.data, missing | (indices >= 0), name, wanted)
    indices[missing] = FREE
    return indices


def _by_label(value: ImagesLike, labels: Sequence[State], n_axes: int, name: str) -> ImagesLike:
    """Put the last of the likelihoods' `n_axes` in the order of `labels`, if pandas names it."""
    if isinstance(value, pd.DataFrame | pd.Series):
        return value.to_numpy()[..., label_order(name, value.axes[-1], labels)]
    if isinstance(value, list | tuple) and n_axes > 1 and not is_plain(value):
        return [_by_label(item, labels, n_axes - 1, name) for item in value]
    return value


def _likelihoods(array: Labels, name: str) -> NDArray[np.float64]:
    values = as_floats(array, name, missing=True)
    missing = np.isnan(values)
    if missing.any():
        whole = missing.all(axis=-1, keepdims=True)
        check_entries(values, whole | ~missing, name, "missing in all of a leaf's states or none")
        values[missing] = 1
    check_entries(values, values >= 0, name, "non-negative")
    return values
