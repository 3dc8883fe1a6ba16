"""The parameters of a dynamic tree: the regular default, and the checks on a user's own."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pgm_ext._utils.checks import (
    as_floats,
    as_probabilities,
    check_count,
    check_entries,
    check_memory,
    read_only,
)
from pgm_ext._utils.numerics import safe_log
from pgm_ext._utils.stored import check_indices, check_reals, check_type
from pgm_ext._utils.types import FloatArray, State
from pgm_ext.networks.forest_layers import (
    Candidates,
    ForestLayer,
    halving_shapes,
    nearest_candidates,
)

ShapeLike: TypeAlias = int | Sequence[int]

_COPYING = 0.8  # by default a child copies its parent's state this often, and otherwise guesses
_ROOT_AFFINITY = -2.0  # against 0 for the nearest parent, and 1 less for each step further
_ROUNDING = 1e-6  # in a probability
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

    def __setstate__(self, state: dict[str, object]) -> None:
        """Lock the arrays of a copy too, as an edit would not reach what is built from them."""
        self.__dict__.update(state)
        self.__post_init__()

    @property
    def n_states(self) -> int:
        """K."""
        return self.root_priors.shape[1]

    def check(self) -> None:
        """Refuse parameters that are invalid, whether they were assigned or loaded."""
        for shape in self.shapes:
            check_type(shape, "A layer's shape", tuple)
        sizes = [math.prod(check_leaf_shape(shape)) for shape in self.shapes]
        _, n_states = check_reals(self.root_priors, "root_priors", (len(sizes), None))
        check_reals(self.cpts, "cpts", (len(sizes) - 1, n_states, n_states))
        for name, tables in {"cpts": self.cpts, "root_priors": self.root_priors}.items():
            exact = as_probabilities(tables, name)
            check_entries(tables, abs(tables - exact) < _ROUNDING, name, "normalised")
        check_memory(8 * sum(sizes) * (n_states + 2), f"A dynamic tree of {sum(sizes):,} nodes")
        if self.labels is not None:
            check_type(self.labels, "labels", tuple)
            check_labels(self.labels, n_states)
        layers = zip(
            sizes[:-1], sizes[1:], self.candidates, self.classes, self.affinities, strict=True
        )
        for i, layer in enumerate(layers):
            _check_choices(i, *layer)

    def regular_options(self) -> tuple[int, bool] | tuple[None, None]:
        """Return the `span` and `roots` from which `regular_parameters` builds these, if any."""
        shape, span, roots = self.shapes[-1], 2, True
        if list(self.shapes) != halving_shapes(shape):
            return None, None
        if self.candidates:
            span = round(len(self.candidates[-1]) ** (1 / len(shape)))
            roots = bool(self.classes[-1][-1, 0] >= 0)
        if span and self._equals(regular_parameters(shape, self.n_states, span, roots, None)):
            return span, roots
        return None, None

    def _equals(self, other: "TreeParameters") -> bool:
        mine, theirs = (
            list[ArrayLike]([*x.candidates, *x.classes, *x.affinities, x.cpts, x.root_priors])
            for x in (self, other)
        )
        return all(np.array_equal(*pair) for pair in zip(mine, theirs, strict=True))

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
    shape: ShapeLike, n_states: int, span: int, roots: bool, labels: Iterable[State] | None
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
    affinities: Iterable[ArrayLike],
    cpts: ArrayLike,
    root_priors: ArrayLike,
    shape: ShapeLike | None,
    labels: Iterable[State] | None,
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


def check_leaf_shape(shape: ShapeLike) -> tuple[int, ...]:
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


def _check_choices(
    i: int,
    n_above: int,
    n: int,
    candidates: Candidates,
    classes: NDArray[np.int32],
    affinities: FloatArray,
) -> None:
    width, _ = check_indices(candidates, f"candidates[{i}]", (None, n), n_above, dtype=np.int32)
    [n_classes] = check_reals(affinities, f"affinities[{i}]", (None,), log_zero=True)
    check_indices(classes, f"classes[{i}]", (width + 1, n), n_classes, start=-1, dtype=np.int32)
    logs = np.append(affinities, -np.inf)[classes]
    _check_open(logs.T, f"affinities[{i}]")
    parents = np.sort(np.where(logs[:-1] > -np.inf, candidates, -1), axis=0)
    if ((parents[1:] == parents[:-1]) & (parents[1:] >= 0)).any():
        raise ValueError(f"A node's candidates[{i}] must differ.")


def _check_open(table: FloatArray, name: str) -> None:
    closed = np.isneginf(table).all(axis=1)
    if closed.any():
        raise ValueError(f"Row {closed.argmax()} of {name} is all -inf, so its node has no choice.")


def _per_layer(
    value: ArrayLike, name: str, n_layers: int, shape: Sequence[int | None]
) -> FloatArray:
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
