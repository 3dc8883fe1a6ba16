"""The forests of a layered network, as a space to search."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import networkx as nx
import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from pgm_ext._kernels import forest_search
from pgm_ext._utils.checks import check_memory
from pgm_ext._utils.numerics import offsets_of
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.errors import ImpossibleEvidenceError
from pgm_ext.inference.forest.fixed import gibbs_sweep
from pgm_ext.networks.forest import LayeredForest
from pgm_ext.networks.forest_layers import ForestLayer
from pgm_ext.structure.search.qmi import normalised_qmi
from pgm_ext.structure.search.space import Point, PointDistance

_UNIFORM_FRACTION = 0.1  # of proposals ignore the prior, which strong evidence can overrule
_QMI_FLOOR = 0.02  # added to a normalised QMI, so that every move stays possible
_SAFE_RANGE = 650.0  # nats that a product may span without leaving the range of a double


@dataclass(frozen=True, eq=False)
class FlatForest:
    """Networks that share a forest, as the kernel's `Walker` takes them: all nodes, top first."""

    targets: NDArray[np.int32]
    log_prior: FloatArray
    weights: FloatArray
    depths: NDArray[np.int32]
    evidence: FloatArray
    tables: FloatArray
    in_logs: bool
    offset: float  # what scaling the evidence took from the log joint

    @classmethod
    def of(cls, networks: Sequence[LayeredForest], uniform: bool) -> "FlatForest":
        """Lay out the networks, with proposals that are `uniform` or follow the prior."""
        for network in networks:
            if {x.log_table.shape for x in network.layers} != {
                network.layers[0].log_table.shape[:2]
            }:
                raise ValueError("A search needs tied tables, and as many states in every layer.")
        by_depth = list(zip(*(network.layers for network in networks), strict=True))
        sizes = [layers[0].n_nodes for layers in by_depth]
        n_bytes = 32.0 * sum(sizes) * len(networks) * (networks[0].n_states + 1)
        check_memory(n_bytes, f"A search over {len(networks):,} images of {sum(sizes):,} nodes")
        targets, log_prior = _choices(by_depth, offsets_of(sizes))
        evidence = np.concatenate([np.stack([x.log_evidence.T for x in xs], 1) for xs in by_depth])
        tables = np.array([[layer.log_table.T for layer in layers] for layers in by_depth])
        peaks = evidence.max(axis=2, keepdims=True)
        if min(peaks.min(), log_prior.max(axis=1).min()) == -np.inf:
            raise ImpossibleEvidenceError
        evidence -= peaks
        allowed = log_prior > -np.inf
        weights = _normalised(allowed.astype(float))
        if not uniform:
            weights += (1 - _UNIFORM_FRACTION) * (softmax(log_prior, axis=1) - weights)
        most_children = np.bincount(targets[allowed] + 1)[1:].max(initial=0)
        spread = tables.max(initial=0) - tables.min(initial=0) + math.log(2 * tables.shape[2])
        in_logs = bool((most_children + 1) * spread > _SAFE_RANGE)
        if not in_logs:
            evidence, tables = np.exp(evidence), np.exp(tables)
        depths = np.arange(len(sizes), dtype=np.int32).repeat(sizes)
        evidence, tables = np.ascontiguousarray(evidence), np.ascontiguousarray(tables)
        offset = float(peaks.sum())
        return cls(targets, log_prior, weights, depths, evidence, tables, in_logs, offset)

    @cached_property
    def n_choices(self) -> IntArray:
        """The number of choices open to each node."""
        counts: IntArray = (self.weights > 0).sum(axis=1)
        return counts

    @property
    def n_neighbours(self) -> int:
        """The number of moves from any forest."""
        return int((self.n_choices - 1).sum())

    def walker(self, choices: NDArray[np.integer]) -> forest_search.Walker:
        """Return a kernel that stands at `choices`. Its scores lack the `offset`."""
        arrays = self.targets, self.log_prior, self.weights, self.depths, self.evidence, self.tables
        return forest_search.Walker(*arrays, self.in_logs, choices.astype(np.int32))

    def draw_prior(self, rng: np.random.Generator) -> IntArray:
        """Draw every node's choice from its prior."""
        choices: IntArray = (self.log_prior + rng.gumbel(size=self.log_prior.shape)).argmax(axis=1)
        return choices

    def permitted(self, choices: IntArray) -> IntArray:
        """Replace each choice that some network's prior forbids by the likeliest."""
        allowed = self.weights[np.arange(len(choices)), choices] > 0
        return np.where(allowed, choices, self.log_prior.argmax(axis=1))

    def point(self, choices: NDArray[np.integer], log_prior: float | None = None) -> Point:
        """Return a forest in its most compact form."""
        kind = np.min_scalar_type(self.targets.shape[1])
        key = choices.astype(kind, copy=False).tobytes()
        if log_prior is None:
            log_prior = float(self.log_prior[np.arange(len(choices)), choices].sum())
        return Point(key, np.frombuffer(key, kind), log_prior)


def _normalised(weights: FloatArray) -> FloatArray:
    result: FloatArray = weights / weights.sum(axis=-1, keepdims=True)
    return result


def _choices(
    by_depth: Sequence[Sequence[ForestLayer]], starts: IntArray
) -> tuple[NDArray[np.int32], FloatArray]:
    """Return the parent and the mean log prior of each node's choices, padded to one width."""
    shape = (starts[-1], 1 + max(layers[0].n_candidates for layers in by_depth))
    targets, log_prior = np.full(shape, -1, dtype=np.int32), np.full(shape, -np.inf)
    for depth, layers in enumerate(by_depth):
        nodes, width = slice(starts[depth], starts[depth + 1]), layers[0].n_candidates
        targets[nodes, :width] = layers[0].candidates.T + starts[depth - 1]
        log_prior[nodes, : width + 1] = sum(layer.log_prior.T for layer in layers) / len(layers)
    return targets, log_prior


def choices_of(point: Point) -> NDArray[np.integer]:
    """Return the choice of every node of a forest."""
    assert point.parents is not None
    return point.parents


@dataclass(frozen=True, eq=False)
class ForestDrawing:
    """Turns a point into a graph, labelled with the states that are jointly likeliest given it."""

    network: LayeredForest

    def __call__(self, point: Point) -> nx.DiGraph:
        """Return the graph."""
        ends = np.cumsum([layer.n_nodes for layer in self.network.layers])
        choices = np.split(choices_of(point).astype(np.intp), ends[:-1])
        fixed = [
            replace(x, log_prior=np.where(np.arange(len(x.log_prior))[:, None] == own, 0, -np.inf))
            for x, own in zip(self.network.layers, choices, strict=True)
        ]
        state = gibbs_sweep(fixed, choices, None)
        return self.network.to_digraph(state._replace(choices=tuple(choices)))


class ForestSpace:
    """A move gives one node another of its choices. Walk 0 sets out from `start`, if given."""

    def __init__(self, flat: FlatForest, distance: PointDistance, start: IntArray | None) -> None:
        self.flat, self.distance, self.start = flat, distance, start
        self.n_nodes, self.n_neighbours = len(flat.depths), flat.n_neighbours
        log_count = np.log(flat.n_choices).sum()
        self.n_structures: float = round(math.exp(log_count)) if log_count < 25 else math.inf
        self._movable = np.flatnonzero(flat.n_choices > 1)
        self._walker = flat.walker(flat.log_prior.argmax(axis=1))

    def first(self, walk: int, rng: np.random.Generator) -> Point:
        """Return the start, or a draw from the prior."""
        given = None if walk else self.start
        return self.flat.point(self.flat.draw_prior(rng) if given is None else given)

    def propose(self, point: Point, rng: np.random.Generator) -> Point:
        """Pick a node evenly, and another choice for it by weight."""
        if not len(self._movable):
            return point
        node = self._movable[int(rng.random() * len(self._movable))]
        weights = self._weights(point, node)
        weights[choices_of(point)[node]] = 0
        sums = weights.cumsum()
        return self._moved(point, node, int(sums.searchsorted(rng.random() * sums[-1], "right")))

    def neighbours(self, point: Point, rng: np.random.Generator) -> Iterator[Point]:
        """Yield every forest that differs in one choice."""
        others = self.flat.weights > 0
        others[np.arange(self.n_nodes), choices_of(point)] = False
        return (self._moved(point, node, choice) for node, choice in np.argwhere(others).tolist())

    def evaluate(self, points: Sequence[Point]) -> list[float]:
        """Return each log joint, by moving the nodes that differ from the last forest."""
        forests = (choices_of(point).astype(np.int32) for point in points)
        return [self._walker.go_to(choices) + self.flat.offset for choices in forests]

    def _weights(self, point: Point, node: int) -> FloatArray:
        return np.array(self.flat.weights[node])

    def _moved(self, point: Point, node: int, choice: int) -> Point:
        choices, logs = choices_of(point).copy(), self.flat.log_prior
        log_prior = point.log_prior + logs.item(node, choice) - logs.item(node, choices[node])
        choices[node] = choice
        return self.flat.point(choices, log_prior)


class QMIForestSpace(ForestSpace):
    """Proposals favour parents whose leaves vary over the images as the node's own leaves do."""

    def __init__(self, flat: FlatForest, distance: PointDistance, start: IntArray | None) -> None:
        super().__init__(flat, distance, start)
        self._sums = np.empty(0)
        self._summed: Point | None = None
        self._known: dict[int, FloatArray] = {}

    def _weights(self, point: Point, node: int) -> FloatArray:
        if point is not self._summed:
            self._summed, self._sums, self._known = point, self._leaf_sums(point), {}
        if node not in self._known:
            self._known[node] = self.flat.weights[node] * (_QMI_FLOOR + self._qmi(point, node))
        return self._known[node].copy()

    def _leaf_sums(self, point: Point) -> FloatArray:
        """Return (n, M, K): the normalised evidence of the leaves below each node, summed."""
        flat = self.flat
        parents = flat.targets[np.arange(self.n_nodes), choices_of(point)]
        sums = _normalised(np.exp(flat.evidence) if flat.in_logs else flat.evidence)
        sums[flat.depths < flat.depths[-1]] = 0
        for depth in range(flat.depths[-1], 0, -1):
            children = (flat.depths == depth) & (parents >= 0)
            np.add.at(sums, parents[children], sums[children])
        return sums

    def _qmi(self, point: Point, node: int) -> FloatArray:
        """Return the QMI with each candidate; the mean stands in where there are no leaves."""
        targets, own = self.flat.targets[node], self._sums[node]
        sums = self._sums[targets]
        sums[choices_of(point)[node]] -= own
        has_leaves = (targets >= 0) & (self.flat.weights[node] > 0) & (sums[:, 0].sum(axis=1) > 0.5)
        if not (has_leaves.any() and own.any()):
            return np.zeros(len(targets))
        scores = normalised_qmi(own, sums)  # the same for sums as for means
        return np.where(has_leaves, scores, scores[has_leaves].mean())
