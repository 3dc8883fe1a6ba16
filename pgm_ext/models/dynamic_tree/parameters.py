"""The parameters of a dynamic tree: the regular default, and the checks on a user's own."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self, TypeAlias, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pgm_ext._utils.checks import (
    as_floats,
    as_probabilities,
    check_choice,
    check_count,
    check_entries,
    check_memory,
    check_shape,
    read_only,
)
from pgm_ext._utils.numerics import safe_log
from pgm_ext._utils.stored import check_indices, check_reals, check_type
from pgm_ext._utils.types import FloatArray, State
from pgm_ext.models.dynamic_tree.outputs import GaussianOutput
from pgm_ext.networks.forest_layers import (
    Candidates,
    ForestLayer,
    halving_shapes,
    nearest_candidates,
)

ShapeLike: TypeAlias = int | Sequence[int]
TablesLike: TypeAlias = ArrayLike | Sequence[ArrayLike]
OutputName: TypeAlias = Literal["categorical", "gaussian"]
PerLayer: TypeAlias = FloatArray | tuple[FloatArray, ...]
"""An array for each layer: stacked if the tables are tied and all layers have as many states."""

_COPYING = 0.8  # by default a child copies its parent's state this often, and otherwise guesses
_ROOT_AFFINITY = -2.0  # against 0 for the nearest parent, and 1 less for each step further
# Untied nodes give their states their own meanings, so a child starts out surer of its parent.
_UNTIED_SHARPNESS = 3.0
_ROUNDING = 1e-6  # in a probability
_TABLE_COPIES = 4  # that inference holds: the tables, their logs, counts and a temporary


@dataclass(frozen=True, eq=False)
class TreeParameters:
    """The validated parameters of L layers of nodes, top first.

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
        Per layer below the top, (J, K) as [parent, child]; untied, (n, J, K).
    root_priors
        Per layer, (K,); untied, (n, K).
    labels
        The names of the leaves' states, or None for 0, 1, ...
    output
        The Gaussians of real-valued pixels, or None if the leaves' states are the pixels.
    """

    shapes: tuple[tuple[int, ...], ...]
    candidates: tuple[Candidates, ...]
    classes: tuple[NDArray[np.int32], ...]
    affinities: tuple[FloatArray, ...]
    cpts: PerLayer
    root_priors: PerLayer
    labels: tuple[State, ...] | None = None
    output: GaussianOutput | None = None

    def __post_init__(self) -> None:
        for indices in (*self.candidates, *self.classes):
            read_only(indices)
        for part in (self.affinities, self.cpts, self.root_priors):
            for values in part if isinstance(part, tuple) else [part]:
                read_only(values)

    def __setstate__(self, state: dict[str, object]) -> None:
        """Lock the arrays of a copy too, as an edit would not reach what is built from them."""
        self.__dict__.update(state)
        self.__post_init__()

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of states in each layer."""
        return tuple(prior.shape[-1] for prior in self.root_priors)

    @property
    def n_states(self) -> int:
        """The number of states of a leaf."""
        return int(self.root_priors[-1].shape[-1])

    @property
    def tied(self) -> bool:
        """Whether the nodes of a layer share their table."""
        return bool(self.root_priors[0].ndim == 1)

    @property
    def output_name(self) -> OutputName:
        """What the pixels are."""
        return "categorical" if self.output is None else "gaussian"

    @property
    def is_uniform(self) -> bool:
        """Whether a state can mean the same in every node: tied tables, all of one size."""
        return self.tied and len(set(self.sizes)) == 1

    def tables(self) -> list[FloatArray]:
        """Return each layer's `cpts` with its root prior as a last row; the top has that alone."""
        top, *rest = (prior[..., None, :] for prior in self.root_priors)
        return [top, *(np.concatenate(pair, axis=-2) for pair in zip(self.cpts, rest, strict=True))]

    def with_tables(self, tables: Sequence[FloatArray]) -> Self:
        """Return a copy that has other `tables`."""
        cpts, priors = _held([x[..., :-1, :] for x in tables[1:]], [x[..., -1, :] for x in tables])
        return replace(self, cpts=cpts, root_priors=priors)

    def check(self) -> None:
        """Refuse parameters that are invalid, whether they were assigned or loaded."""
        for shape in self.shapes:
            check_type(shape, "A layer's shape", tuple)
        sizes = [math.prod(check_leaf_shape(shape)) for shape in self.shapes]
        _check_tables(self.cpts, self.root_priors, sizes)
        n_states, n_bytes = self.n_states, 8 * sum(sizes) * (max(self.sizes) + 2)
        check_memory(n_bytes, f"A dynamic tree of {sum(sizes):,} nodes")
        if self.output is not None:
            check_type(self.output, "output", GaussianOutput)
            self.output.check()
            check_shape(self.output.centres, "The output's means", (n_states, None))
        if self.labels is not None:
            check_type(self.labels, "labels", tuple)
            check_labels(self.labels, n_states, self.output_name)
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
        options = self.tied, self.output_name
        if span and self._equals(
            regular_parameters(shape, self.sizes, span, roots, None, *options)
        ):
            return span, roots
        return None, None

    def _equals(self, other: "TreeParameters") -> bool:
        mine, theirs = (
            list[ArrayLike]([*x.candidates, *x.classes, *x.affinities, *x.tables()])
            + ([] if x.output is None else [x.output.means, x.output.covariances])
            for x in (self, other)
        )
        return all(np.array_equal(*pair) for pair in zip(mine, theirs, strict=True))

    def layers(self) -> list[ForestLayer]:
        """Return the layers of the prior, in which nothing is observed."""
        tables = [safe_log(x if self.tied else np.moveaxis(x, 0, -1)) for x in self.tables()]
        top = ForestLayer.top(self.shapes[0], np.zeros(self.sizes[0]))
        layers = [replace(top, log_table=tables[0].repeat(top.n_states + 1, axis=0))]
        for i, (shape, table) in enumerate(zip(self.shapes[1:], tables[1:], strict=True)):
            log_prior = log_priors(self.affinities[i], self.classes[i])
            hidden = np.zeros((table.shape[1], math.prod(shape)))
            layers.append(ForestLayer(shape, self.candidates[i], log_prior, table, hidden))
        return layers


def log_priors(affinities: FloatArray, classes: NDArray[np.int32]) -> FloatArray:
    """Return the (C + 1, n) log probabilities of a layer's choices."""
    logs = np.append(affinities, -np.inf)[classes]
    logs -= logs.max(axis=0)
    logs -= np.log(np.exp(logs).sum(axis=0))
    return logs


def regular_parameters(
    shape: ShapeLike,
    n_states: int | Sequence[int],
    span: int,
    roots: bool,
    labels: Iterable[State] | None,
    tied: bool = True,
    output: OutputName = "categorical",
) -> TreeParameters:
    """Return halving layers in which each slot is a class, and nearer parents are likelier."""
    shapes = halving_shapes(check_leaf_shape(shape))
    sizes, span = _check_sizes(n_states, shapes), check_count(span, "span")
    check_choice(output, "output", get_args(OutputName))
    check_choice(tied, "tied", (True, False))
    n_axes, counts = len(shapes[0]), [math.prod(layer_shape) for layer_shape in shapes]
    n_bytes = sum(
        8 * n * (2 * span**n_axes + k + 2) + 8 * _TABLE_COPIES * (1 if tied else n) * (j + 1) * k
        for n, j, k in zip(counts, sizes[:1] + sizes, sizes, strict=False)
    )
    check_memory(
        n_bytes, f"A dynamic tree of {max(sizes):,} states over leaves of shape {shapes[-1]}"
    )
    distances = (np.indices((span,) * n_axes).reshape(n_axes, -1) + 1) // 2
    affinities = np.append(-distances.sum(axis=0), _ROOT_AFFINITY)
    slots = np.arange(len(affinities), dtype=np.int32)[:, None]
    candidates, classes = [], []
    for layer_shape in shapes[1:]:
        nearest, inside = nearest_candidates(layer_shape, span)
        candidates.append(nearest)
        classes.append(np.where(np.vstack([inside, np.full(inside.shape[1], roots)]), slots, -1))
    cpts = list(map(_copying, sizes[:-1], sizes[1:]))
    priors = [np.full(k, 1 / k) for k in sizes]
    return TreeParameters(
        tuple(shapes),
        tuple(candidates),
        tuple(classes),
        (affinities if tied else _UNTIED_SHARPNESS * affinities,) * len(classes),
        *(_held(cpts, priors) if tied else _untied(cpts, priors, counts)),
        check_labels(labels, sizes[-1], output),
        GaussianOutput.numbered(sizes[-1]) if output == "gaussian" else None,
    )


def check_parameters(
    affinities: Iterable[ArrayLike],
    cpts: TablesLike,
    root_priors: TablesLike,
    shape: ShapeLike | None,
    labels: Iterable[State] | None,
    output_means: ArrayLike | None,
    output_covariances: ArrayLike | None,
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
    counts = [math.prod(layer_shape) for layer_shape in shapes]
    priors = _per_layer(root_priors, "root_priors", counts, [(None,)] * len(counts))
    sizes = [prior.shape[-1] for prior in priors]
    links = _per_layer(cpts, "cpts", counts[1:], list(itertools.pairwise(sizes)))
    tied = all(x.ndim == 1 for x in priors) and all(x.ndim == 2 for x in links)
    if (output_means is None) != (output_covariances is None):
        raise ValueError("Give both of output_means and output_covariances, or neither.")
    output = None
    if output_means is not None and output_covariances is not None:
        output = GaussianOutput.read(output_means, output_covariances, sizes[-1])
    candidates, classes, values = zip(*map(_tie, tables), strict=True)
    return TreeParameters(
        tuple(shapes),
        candidates,
        classes,
        values,
        *(_held(links, priors) if tied else _untied(links, priors, counts)),
        check_labels(labels, sizes[-1], "categorical" if output is None else "gaussian"),
        output,
    )


def check_leaf_shape(shape: ShapeLike) -> tuple[int, ...]:
    """Return `shape` as (W,) or (H, W)."""
    sides = tuple(shape) if isinstance(shape, Iterable) else (shape,)
    if len(sides) not in (1, 2):
        raise ValueError(f"shape must be (W,) or (H, W), not {shape!r}.")
    return tuple(check_count(side, f"shape[{axis}]") for axis, side in enumerate(sides))


def check_labels(
    labels: Iterable[State] | None, n_states: int, output: OutputName
) -> tuple[State, ...] | None:
    """Return one distinct name per state, or None."""
    if labels is None:
        return None
    if output == "gaussian":
        raise ValueError("labels name the values of pixels, but a Gaussian output's are real.")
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


def _check_sizes(n_states: int | Sequence[int], shapes: Sequence[tuple[int, ...]]) -> list[int]:
    """Return the number of states in each layer."""
    if isinstance(n_states, str) or not np.iterable(n_states):
        return [check_count(n_states, "n_states")] * len(shapes)
    sizes = [check_count(size, f"n_states[{i}]") for i, size in enumerate(n_states)]
    if len(sizes) != len(shapes):
        raise ValueError(
            f"n_states has {len(sizes)} entries, but needs one for each of the {len(shapes)} "
            f"layers, top first: {', '.join(map(str, shapes))}."
        )
    return sizes


def _check_tables(cpts: PerLayer, root_priors: PerLayer, counts: Sequence[int]) -> None:
    """Refuse stored tables that are no distributions, or do not suit layers of so many nodes."""
    parts = {"root_priors": (root_priors, len(counts)), "cpts": (cpts, len(counts) - 1)}
    for name, (part, n_layers) in parts.items():
        if not isinstance(part, tuple):
            check_reals(part, name, (n_layers, None, None)[: 2 + (name == "cpts")])
        elif len(part) != n_layers:
            raise ValueError(f"{name} must have {n_layers} layers, not {len(part)}.")
    sizes: list[int] = []
    for depth, count in enumerate(counts):
        nodes = (count,) * (np.ndim(root_priors[0]) > 1)
        sizes.append(check_reals(root_priors[depth], f"root_priors[{depth}]", (*nodes, None))[-1])
        if depth:
            check_reals(cpts[depth - 1], f"cpts[{depth - 1}]", (*nodes, *sizes[-2:]))
    for name, (part, _) in parts.items():
        for depth, table in enumerate(part):
            exact = as_probabilities(table, f"{name}[{depth}]")
            check_entries(table, abs(table - exact) < _ROUNDING, f"{name}[{depth}]", "normalised")


def _copying(n_above: int, n_states: int) -> FloatArray:
    """Return the table in which a child tends to keep its parent's place in the order of states."""
    if n_above == n_states:
        shares = np.eye(n_states)
    else:
        ends = np.arange(n_states + 1) * n_above / n_states - np.arange(n_above)[:, None]
        shares = np.diff(ends.clip(0, 1))
    return _COPYING * shares + (1 - _COPYING) / n_states


def _held(cpts: Sequence[FloatArray], priors: Sequence[FloatArray]) -> tuple[PerLayer, PerLayer]:
    """Return copies of each layer's tables and root priors, as `TreeParameters` holds them."""
    if {prior.shape for prior in priors} == {priors[0].shape[-1:]}:
        return np.reshape(cpts, (-1, *priors[0].shape * 2)), np.array(priors)
    return tuple(x.copy() for x in cpts), tuple(x.copy() for x in priors)


def _untied(
    cpts: Sequence[FloatArray], priors: Sequence[FloatArray], counts: Sequence[int]
) -> tuple[PerLayer, PerLayer]:
    """Do what `_held` does, with a table for each node."""
    return _held(
        [np.broadcast_to(x, (n, *x.shape[-2:])) for x, n in zip(cpts, counts[1:], strict=True)],
        [np.broadcast_to(x, (n, x.shape[-1])) for x, n in zip(priors, counts, strict=True)],
    )


def _per_layer(
    value: TablesLike, name: str, counts: Sequence[int], shapes: Sequence[tuple[int | None, ...]]
) -> list[FloatArray]:
    """Return each layer's distributions, given one for all, or for each layer one or one a node."""
    n_axes = len(shapes[0])
    if not (isinstance(value, list | tuple) and value and as_floats(value[0], name).ndim >= n_axes):
        array = as_floats(value, name)
        value = list(array) if array.ndim > n_axes else [array] * len(counts)
    if len(value) != len(counts):
        raise ValueError(
            f"{name} must have one entry for all layers or {len(counts)}, not {len(value)}."
        )
    tables = []
    for i, (item, count, shape) in enumerate(zip(value, counts, shapes, strict=True)):
        table = as_floats(item, f"{name}[{i}]")
        nodes = (count,) * (table.ndim > n_axes)
        tables.append(as_probabilities(table, f"{name}[{i}]", (*nodes, *shape)))
    return tables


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
