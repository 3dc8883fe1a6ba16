"""The variables of a layered forest: their order, their names and their states."""

import bisect
import itertools
import math
import re
from collections.abc import Iterator, Sequence

import numpy as np

from pgm_ext._utils.numerics import offsets_of
from pgm_ext._utils.types import IntArray, State
from pgm_ext.networks.domain import Domain, LazySequence

_NAME = re.compile(r"([xz])(\d+)((?:_\d+)+)")


class ForestNames(LazySequence[str]):
    """Names made on demand: "x2_0_3" is node (0, 3) of layer 2, and "z2_0_3" its choice of parent.

    The nodes come first, from the leaves up, and then the choices in the same order. The top
    layer, number 0, has none.

    Attributes
    ----------
    nodes, choices
        The positions of each layer's variables, as slices, top first.

    Examples
    --------
    >>> list(ForestNames([(1,), (2,)]))
    ['x1_0', 'x1_1', 'x0_0', 'z1_0', 'z1_1']
    """

    def __init__(self, shapes: Sequence[tuple[int, ...]]) -> None:
        upwards = range(len(shapes) - 1, -1, -1)
        self._shapes = shapes
        self._groups = [("x", d) for d in upwards] + [("z", d) for d in upwards[:-1]]
        self._starts = offsets_of([math.prod(shapes[d]) for _, d in self._groups]).tolist()
        spans = list(itertools.starmap(slice, itertools.pairwise(self._starts)))
        self.nodes = spans[: len(shapes)][::-1]
        self.choices = [slice(0, 0), *spans[len(shapes) :][::-1]]

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __iter__(self) -> Iterator[str]:
        for kind, depth in self._groups:
            axes = ([f"_{i}" for i in range(side)] for side in self._shapes[depth])
            yield from map("".join, itertools.product([f"{kind}{depth}"], *axes))

    def _item(self, position: int) -> str:
        group = bisect.bisect(self._starts, position) - 1
        kind, depth = self._groups[group]
        place = np.unravel_index(position - self._starts[group], self._shapes[depth])
        return "_".join([f"{kind}{depth}", *map(str, place)])

    def index(self, value: object, start: int = 0, stop: int | None = None) -> int:
        """Return the position of the name `value`, without a search."""
        match = _NAME.fullmatch(value) if isinstance(value, str) else None
        if match is None:
            raise ValueError(f"{value!r} is not a name.")
        group = self._groups.index((match[1], int(match[2])))
        place = tuple(map(int, match[3].split("_")[1:]))
        return int(self._starts[group] + np.ravel_multi_index(place, self._shapes[int(match[2])]))


class _ForestStates(LazySequence[Sequence[State]]):
    """The labels for a node with as many states as a leaf, and numbers for any other variable."""

    def __init__(self, labels: Sequence[State], n_nodes: int, cardinalities: IntArray) -> None:
        self._labels, self._n_nodes, self._cardinalities = labels, n_nodes, cardinalities

    def __len__(self) -> int:
        return len(self._cardinalities)

    def _item(self, position: int) -> Sequence[State]:
        count = self._cardinalities[position]
        is_named = position < self._n_nodes and count == len(self._labels)
        return self._labels if is_named else range(count)


def forest_domain(
    names: ForestNames,
    shape: tuple[int, ...],
    n_states: Sequence[int],
    n_candidates: Sequence[int],
    labels: Sequence[State] | None,
) -> Domain:
    """Return the domain of a forest whose leaves have `shape`, given each layer's K and C."""
    cardinalities = np.empty(len(names), dtype=np.intp)
    for depth, (nodes, choices) in enumerate(zip(names.nodes, names.choices, strict=True)):
        cardinalities[nodes], cardinalities[choices] = n_states[depth], n_candidates[depth] + 1
    states = None if labels is None else _ForestStates(labels, names.nodes[0].stop, cardinalities)
    return Domain(names, cardinalities, states, shape)
