"""The layers of a forest in which each node chooses its parent, as arrays."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pgm_ext._kernels import forest_sweeps
from pgm_ext._utils.checks import check_entries, check_shape
from pgm_ext._utils.types import BoolArray, FloatArray, IntArray

Candidates: TypeAlias = NDArray[np.int32]


@dataclass(frozen=True, eq=False)
class ForestLayer:
    """n nodes of K states, each choosing one of C candidates in the layer above, or no parent.

    Nodes are the last axis of every array, in the row-major order of `shape`.

    Attributes
    ----------
    shape
        How the nodes are laid out.
    candidates
        (C, n): positions in the layer above. The top layer has C = 0. A node's candidates differ,
        except that a slot with a `log_prior` of -inf may hold any position.
    log_prior
        (C + 1, n): the log weight of each choice, "no parent" last. It need not be normalised.
    log_table
        (J + 1, K): log P(state | the parent's state) as [parent, child], then the log root prior.
        The layer above has J states; in the top layer only the last row counts. With a further
        axis of T tables, node i follows number i mod T.
    log_evidence
        (K, n): the log likelihood of each state; zeros for a hidden node.
    """

    shape: tuple[int, ...]
    candidates: Candidates
    log_prior: FloatArray
    log_table: FloatArray
    log_evidence: FloatArray

    def __post_init__(self) -> None:
        n_nodes, (_, n_states, *untied) = math.prod(self.shape), self.log_table.shape
        shapes = {
            "candidates": (None, n_nodes),
            "log_prior": (len(self.candidates) + 1, n_nodes),
            "log_table": (None, n_states, None) if untied else (None, n_states),
            "log_evidence": (n_states, n_nodes),
        }
        for name, shape in shapes.items():
            kind = np.int32 if name == "candidates" else float
            array = np.ascontiguousarray(getattr(self, name), dtype=kind)
            check_shape(array, name, shape)
            object.__setattr__(self, name, array)
        if not self.n_tables or n_nodes % self.n_tables:
            raise ValueError(f"{self.n_tables} tables cannot be dealt evenly to {n_nodes} nodes.")

    @classmethod
    def top(cls, shape: tuple[int, ...], log_root_prior: FloatArray) -> Self:
        """Return a layer of hidden nodes that are always roots."""
        n_nodes, n_states = math.prod(shape), len(log_root_prior)
        return cls(
            shape,
            np.zeros((0, n_nodes), dtype=np.int32),
            np.zeros((1, n_nodes)),
            np.tile(log_root_prior, (n_states + 1, 1)),
            np.zeros((n_states, n_nodes)),
        )

    @property
    def n_nodes(self) -> int:
        """The number of nodes."""
        return self.log_prior.shape[1]

    @property
    def n_candidates(self) -> int:
        """C, which is also the choice that stands for "no parent"."""
        return len(self.candidates)

    @property
    def n_states(self) -> int:
        """K."""
        return len(self.log_evidence)

    @property
    def n_parent_states(self) -> int:
        """J, which is also the row of a table that a root follows."""
        return len(self.log_table) - 1

    @property
    def n_tables(self) -> int:
        """T; 1 if the nodes share a table."""
        return math.prod(self.log_table.shape[2:])

    @property
    def log_root_priors(self) -> FloatArray:
        """(K, n): each node's log root prior."""
        return np.tile(self.log_table[-1].reshape(self.n_states, -1), self.n_nodes // self.n_tables)

    def log_tables_of(self, nodes: IntArray) -> FloatArray:
        """Return the (len(nodes), J + 1, K) tables of some nodes, or (1, J + 1, K) if shared."""
        if self.log_table.ndim == 2:
            return self.log_table[None]
        return np.moveaxis(self.log_table, -1, 0)[nodes % self.n_tables]

    @cached_property
    def is_edge(self) -> BoolArray:
        """(C, n): whether each slot holds a possible parent."""
        return self.log_prior[:-1] > -np.inf

    def parents_of(self, choices: IntArray) -> IntArray:
        """Return the position of each node's chosen parent in the layer above; -1 for a root."""
        parents = np.full(self.n_nodes, -1, dtype=np.intp)
        [children] = np.nonzero(choices < self.n_candidates)
        parents[children] = self.candidates[choices[children], children]
        return parents


class ForestState(NamedTuple):
    """One forest and the states of its nodes: an (n,) array per layer, top first."""

    choices: tuple[IntArray, ...]
    states: tuple[IntArray, ...]


class ForestStatistics(NamedTuple):
    """The posterior expectations that learning needs, over L layers, top first."""

    counts: Sequence[FloatArray] | FloatArray  # per layer, laid out like its `log_table`
    choices: tuple[FloatArray, ...]  # per layer (C + 1, n): the probability of each choice
    beliefs: tuple[FloatArray, ...]  # per layer (K, n): the marginals


def check_layers(layers: Sequence[ForestLayer]) -> None:
    """Refuse layers that do not fit together, or that hold NaN or +inf."""
    if not layers or layers[0].n_candidates:
        raise ValueError("A forest needs a top layer, whose nodes have no candidates.")
    for depth, layer in enumerate(layers):
        wanted = (layers[max(depth - 1, 0)].n_states + 1, *layer.log_table.shape[1:])
        check_shape(layer.log_table, f"log_table of layer {depth}", wanted)
        for name in ("log_prior", "log_table", "log_evidence"):
            array = getattr(layer, name)
            check_entries(array, array < np.inf, f"{name} of layer {depth}", "finite or -inf")
    for depth, (above, layer) in enumerate(itertools.pairwise(layers), start=1):
        inside = (layer.candidates >= 0) & (layer.candidates < above.n_nodes)
        name = f"candidates of layer {depth}"
        check_entries(layer.candidates, inside, name, f"from 0 to {above.n_nodes - 1}")


def halving_shapes(shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Return the layers' shapes, top first, when each halves the one below, rounding up.

    Examples
    --------
    >>> halving_shapes((3, 5))
    [(1, 1), (1, 2), (2, 3), (3, 5)]
    """
    shapes = [shape]
    while max(shapes[-1]) > 1:
        shapes.append(tuple((side + 1) // 2 for side in shapes[-1]))
    return shapes[::-1]


def nearest_candidates(shape: tuple[int, ...], span: int) -> tuple[Candidates, BoolArray]:
    """Return the `span` nearest nodes along each axis in the layer of half the size.

    Both results are (span ** len(shape), n): the candidates, and whether each lies inside the
    layer; one that does not is replaced by one that does. The slots run row-major over each axis's
    ranks by distance, so the first is the parent in a quadtree.

    Examples
    --------
    >>> candidates, inside = nearest_candidates((4,), 2)
    >>> candidates.tolist(), inside[1].tolist()
    ([[0, 0, 1, 1], [0, 1, 0, 1]], [False, True, True, False])
    """
    candidates, inside = np.zeros((1, 1), dtype=np.int32), np.ones((1, 1), dtype=bool)
    ranks = np.arange(span)
    steps = (ranks + 1) // 2 * np.where(ranks % 2, 1, -1)  # 0, 1, -1, 2, ...
    for side in shape:
        nodes, n_above = np.arange(side), (side + 1) // 2
        wanted = nodes // 2 + np.outer(steps, 2 * (nodes % 2) - 1)
        fits = (wanted >= 0) & (wanted < n_above)
        grown = (len(candidates) * span, -1)
        candidates = (candidates[:, None, :, None] * n_above + wanted[:, None]).reshape(grown)
        inside = (inside[:, None, :, None] & fits[:, None]).reshape(grown)
    # Clipping only the flat positions keeps each row's pattern, which kernels exploit, unbroken.
    return candidates.clip(0, candidates[0, -1]).astype(np.int32), inside


def repeat_layers(layers: Sequence[ForestLayer], n_copies: int) -> list[ForestLayer]:
    """Return disjoint copies as one forest, whose shapes gain a first axis over the copies."""
    repeated = []
    for n_above, layer in zip([0, *(layer.n_nodes for layer in layers)], layers, strict=False):
        shifts = np.arange(n_copies, dtype=np.int32).repeat(layer.n_nodes) * n_above
        repeated.append(
            replace(
                layer,
                shape=(n_copies, *layer.shape),
                candidates=np.tile(layer.candidates, n_copies) + shifts,
                log_prior=np.tile(layer.log_prior, n_copies),
                log_evidence=np.tile(layer.log_evidence, n_copies),
            )
        )
    return repeated


def parent_states(layers: Sequence[ForestLayer], state: ForestState) -> list[IntArray]:
    """Return, per layer, the row of `log_table` that each node follows: J for a root."""
    aboves = [np.zeros(0, dtype=np.intp), *state.states[:-1]]
    return [
        np.append(above, layer.n_parent_states)[layer.parents_of(choices)]
        for layer, choices, above in zip(layers, state.choices, aboves, strict=True)
    ]


def log_weight(layers: Sequence[ForestLayer], state: ForestState) -> float:
    """Return the log of the unnormalised probability of a forest and its nodes' states."""
    parts = []
    for layer, choices, states, rows in zip(
        layers, *state, parent_states(layers, state), strict=True
    ):
        nodes = np.arange(layer.n_nodes)
        terms = layer.log_prior[choices, nodes] + layer.log_evidence[states, nodes]
        links = np.atleast_3d(layer.log_table)[rows, states, nodes % layer.n_tables]
        parts.append((terms + links).sum())
    return float(sum(parts))


def count_state(layers: Sequence[ForestLayer], *states: ForestState) -> ForestStatistics:
    """Return the statistics of one forest and its nodes' states, or the sum over several."""
    sums = []
    for depth, layer in enumerate(layers):
        parts = layer.log_table, layer.log_prior, layer.log_evidence
        counts, choices, beliefs = (np.zeros(part.shape) for part in parts)
        for state in states:
            drawn = state.states[depth - 1], state.choices[depth], state.states[depth]
            forest_sweeps.count_chosen(
                layer.candidates, *drawn, np.atleast_3d(counts), choices, beliefs
            )
        sums.append((counts, choices, beliefs))
    return ForestStatistics(*zip(*sums, strict=True))


def root_labels(layers: Sequence[ForestLayer], choices: Sequence[IntArray]) -> IntArray:
    """Number the trees that reach the leaves from 0, and return each leaf's number."""
    roots, n_seen = np.zeros(1, dtype=np.intp), 0
    for layer, chosen in zip(layers, choices, strict=True):
        parents = layer.parents_of(chosen)
        roots = np.where(parents < 0, n_seen + np.arange(layer.n_nodes), roots[parents])
        n_seen += layer.n_nodes
    ranks = np.cumsum(np.bincount(roots) > 0) - 1
    return ranks[roots].reshape(layers[-1].shape)
