"""The parameters of a dynamic tree: the regular default, and the checks on a user's own."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pgm_ext._utils.checks import (
    as_floats,
    as_probabilities,
    check_count,
    check_entries,
    check_memory,
    read_only,
)
from pgm_ext._utils.numerics import safe_log
from pgm_ext._utils.types import FloatArray, State
from pgm_ext.networks.forest_layers import (
    Candidates,
    ForestLayer,
    halving_shapes,
    nearest_candidates,
)

_COPYING = 0.8  # by default a child copies its parent's state this often, and otherwise guesses
_ROOT_AFFINITY = -2.0
_TABLE_COPIES = 4  # that inference holds: the tables, their logs, counts and a temporary


@dataclass(frozen=True, eq=False)
class TreeParameters:
    """The validated parameters of L layers of nodes with K states, top first.

    Attributes
    ----------
    shapes
        The shape of each layer.
    candidates
        Per layer below the top, (C, n): each node's candidate parents.
    classes
        Per layer below the top, (C + 1, n): which of the layer's affinities each choice has, "no
        parent" last; -1 for a choice that is not open.
    affinities
        Per layer below the top, the log-affinity of each class.
    cpts
        (L - 1, K, K), as [parent, child].
    root_priors
        (L, K).
    labels
        The names of the states, or None for 0, 1, ...
    """

    shapes: tuple[tuple[int, ...], ...]
    candidates: tuple[Candidates, ...]
    classes: tuple[NDArray[np.int32], ...]
    affinities: tuple[FloatArray, ...]
    cpts: FloatArray
    root_priors: FloatArray
    labels: tuple[State, ...] | None = None

    def __post_init__(self) -> None:
        for indices in (*self.candidates, *self.classes):
            read_only(indices)
        for values in (*self.affinities, self.cpts, self.root_priors):
            read_only(values)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Lock the arrays of a copy too, as an edit would not reach what is built from them."""
        self.__dict__.update(state)
        self.__post_init__()

    @property
    def n_states(self) -> int:
        """K."""
        return self.root_priors.shape[1]

    def check_replacement(self, new: Self) -> None:
        """Refuse parameters that are invalid, or have other layers or states than these."""
        if type(new) is not type(self):
            raise TypeError(
                f"parameters_ must be a {type(self).__name__}, not a {type(new).__name__}."
            )
        if new.shapes != self.shapes:
            raise ValueError(f"parameters_ must have the layers {self.shapes}, not {new.shapes}.")
        for name in ("cpts", "root_priors"):
            tables = getattr(new, name)
            exact = as_probabilities(tables, name, getattr(self, name).shape)
            check_entries(tables, abs(tables - exact) < 1e-6, name, "normalised")
        for i, (affinities, classes) in enumerate(zip(new.affinities, new.classes, strict=True)):
            logs = np.append(as_floats(affinities, f"affinities[{i}]", log_zero=True), -np.inf)
            _check_open(logs[classes].T, f"affinities[{i}]")
        check_labels(new.labels, self.n_states)

    def layers(self) -> list[ForestLayer]:
        """Return the layers of the prior, in which nothing is observed."""
        layers = [ForestLayer.top(self.shapes[0], safe_log(self.root_priors[0]))]
        for i, shape in enumerate(self.shapes[1:]):
            layers.append(
                ForestLayer(
                    shape,
                    self.candidates[i],
                    log_priors(self.affinities[i], self.classes[i]),
                    safe_log(np.vstack([self.cpts[i], self.root_priors[i + 1]])),
                    np.zeros((self.n_states, math.prod(shape))),
                )
            )
        return layers


def log_priors(affinities: FloatArray, classes: NDArray[np.int32]) -> FloatArray:
    """Return the (C + 1, n) log probabilities of a layer's choices."""
    logs = np.append(affinities, -np.inf)[classes]
    logs -= logs.max(axis=0)
    logs -= np.log(np.exp(logs).sum(axis=0))
    return logs


def regular_parameters(
    shape: Any, n_states: int, span: int, roots: bool, labels: Iterable[State] | None
) -> TreeParameters:
    """Return halving layers in which each slot is a class, and nearer parents are likelier."""
    shapes = halving_shapes(check_leaf_shape(shape))
    n_states, span = check_count(n_states, "n_states"), check_count(span, "span")
    n_axes = len(shapes[0])
    n_bytes = 8 * sum(map(math.prod, shapes)) * (2 * span**n_axes + n_states + 2)
    n_bytes += 8 * _TABLE_COPIES * len(shapes) * n_states**2
    check_memory(
        n_bytes, f"A dynamic tree of {n_states:,} states over leaves of shape {shapes[-1]}"
    )
    distances = (np.indices((span,) * n_axes).reshape(n_axes, -1) + 1) // 2
    affinities = np.append(-distances.sum(axis=0), _ROOT_AFFINITY)
    slots = np.arange(len(affinities), dtype=np.int32)[:, None]
    candidates, classes = [], []
    for layer_shape in shapes[1:]:
        nearest, inside = nearest_candidates(layer_shape, span)
        candidates.append(nearest)
        classes.append(np.where(np.vstack([inside, np.full(inside.shape[1], roots)]), slots, -1))
    cpt = _COPYING * np.eye(n_states) + (1 - _COPYING) / n_states
    return TreeParameters(
        tuple(shapes),
        tuple(candidates),
        tuple(classes),
        (affinities,) * len(classes),
        np.tile(cpt, (len(classes), 1, 1)),
        np.full((len(shapes), n_states), 1 / n_states),
        check_labels(labels, n_states),
    )


def check_parameters(
    affinities: Any, cpts: Any, root_priors: Any, shape: Any, labels: Iterable[State] | None
) -> TreeParameters:
    """Validate the arguments of `DynamicTree.from_parameters`."""
    tables: list[FloatArray] = []
    for i, table in enumerate(affinities):
        wanted = (None, len(tables[-1]) + 1 if tables else None)
        tables.append(as_floats(table, f"affinities[{i}]", wanted, log_zero=True))
        if (found := tables[-1].shape)[0] < 1 or found[1] < 2:
            raise ValueError(f"affinities[{i}] has shape {found}, but every layer needs a node.")
        _check_open(tables[-1], f"affinities[{i}]")
    if not tables:
        raise ValueError("affinities is empty; give a table for each layer below the top.")
    shapes: list[tuple[int, ...]] = [(tables[0].shape[1] - 1,), *((len(t),) for t in tables)]
    if shape is not None:
        shapes[-1] = check_leaf_shape(shape)
        if math.prod(shapes[-1]) != len(tables[-1]):
            raise ValueError(f"shape is {shapes[-1]}, but there are {len(tables[-1])} leaves.")
    priors = _per_layer(root_priors, "root_priors", len(shapes), (None,))
    n_states = priors.shape[1]
    candidates, classes, values = zip(*map(_tie, tables), strict=True)
    return TreeParameters(
        tuple(shapes),
        candidates,
        classes,
        values,
        _per_layer(cpts, "cpts", len(tables), (n_states, n_states)),
        priors,
        check_labels(labels, n_states),
    )


def check_leaf_shape(shape: Any) -> tuple[int, ...]:
    """Return `shape` as (W,) or (H, W)."""
    sides = tuple(shape) if isinstance(shape, Iterable) else (shape,)
    if len(sides) not in (1, 2):
        raise ValueError(f"shape must be (W,) or (H, W), not {shape!r}.")
    return tuple(check_count(side, f"shape[{axis}]") for axis, side in enumerate(sides))


def check_labels(labels: Iterable[State] | None, n_states: int) -> tuple[State, ...] | None:
    """Return one distinct name per state, or None."""
    if labels is None:
        return None
    names = tuple(labels.tolist() if isinstance(labels, np.ndarray) else labels)
    if len(names) != n_states or len(set(names)) != n_states:
        raise ValueError(f"labels must name each of the {n_states} states once; got {names!r}.")
    return names


def _check_open(table: FloatArray, name: str) -> None:
    closed = np.isneginf(table).all(axis=1)
    if closed.any():
        raise ValueError(f"Row {closed.argmax()} of {name} is all -inf, so its node has no choice.")


def _per_layer(value: Any, name: str, n_layers: int, shape: Sequence[int | None]) -> FloatArray:
    """Return distributions for each layer, given either those or one for all."""
    array = as_floats(value, name)
    if array.ndim == len(shape):
        array = np.stack([array] * n_layers)
    return as_probabilities(array, name, (n_layers, *shape))


def _tie(table: FloatArray) -> tuple[Candidates, NDArray[np.int32], FloatArray]:
    """Pack a layer's candidates into slots; equal affinities share a class, "no parent" apart."""
    real = np.isfinite(table[:, :-1])
    slots = np.argsort(~real, axis=1, kind="stable")[:, : real.sum(axis=1).max()]
    packed = np.vstack([np.take_along_axis(table, slots, axis=1).T, table[:, -1]])
    classes, values = np.full(packed.shape, -1, dtype=np.int32), np.zeros(0)
    for rows in (slice(-1), slice(-1, None)):
        is_open = np.isfinite(packed[rows])
        distinct, which = np.unique(packed[rows][is_open], return_inverse=True)
        classes[rows][is_open] = len(values) + which
        values = np.append(values, distinct)
    return np.ascontiguousarray(slots.T, dtype=np.int32), classes, values
