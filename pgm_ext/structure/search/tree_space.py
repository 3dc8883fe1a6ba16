"""A user's trees and score, as a space to search."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import Literal, TypeAlias

import networkx as nx
import numpy as np
from numpy.typing import NDArray

from pgm_ext._utils.parallel import parallel_map
from pgm_ext._utils.progress import showing_progress
from pgm_ext.structure.edit_distance.costs import freeze
from pgm_ext.structure.search.snapshot import Snapshot, draw_snapshot
from pgm_ext.structure.search.space import Metric, Point, PointDistance, Space

Score: TypeAlias = Callable[[nx.Graph], float]
Moves: TypeAlias = Callable[[nx.Graph, np.random.Generator], nx.Graph | Iterable[nx.Graph]]

_DRAWS_PER_NODE = 10  # that stand in for the neighbours, where moves gives one tree at a time


def _checked_score(score: Score, draw: Callable[[Point], nx.Graph], point: Point) -> float:
    value = score(draw(point))
    is_number = hasattr(value, "__float__") and np.ndim(value) == 0 and np.isrealobj(value)
    if is_number and float(value) < math.inf:
        return float(value)
    edges = list(draw(point).edges)
    raise (ValueError if is_number else TypeError)(
        f"score must return a finite number or -inf, never NaN, but returned {value!r} for the "
        f"tree with edges {edges[:20]}{' and more' if edges[20:] else ''}."
    )


class _TreeSpace:
    """What does not depend on the moves."""

    start: Point

    def __init__(
        self, origin: Snapshot, score: Score, distance: PointDistance, n_jobs: int | None
    ) -> None:
        self.distance, self.n_jobs, self.n_nodes = distance, n_jobs, len(origin.names)
        self.n_structures = math.inf
        self._score = partial(_checked_score, score, distance.draw)

    def first(self, walk: int, rng: np.random.Generator) -> Point:
        """Return the user's start, for every walk."""
        return self.start

    def evaluate(self, points: Sequence[Point]) -> list[float]:
        """Call the score on a new graph for each point."""
        with showing_progress(False):  # the search has a bar of its own
            return parallel_map(self._score, points, self.n_jobs, "Scoring")


class ReparentingSpace(_TreeSpace):
    """A move hangs a subtree from a node outside it and, if `ordered`, at any place there."""

    def __init__(
        self, origin: Snapshot, score: Score, metric: Metric, ordered: bool, n_jobs: int | None
    ) -> None:
        super().__init__(
            origin, score, PointDistance(origin.rearranged, metric, None, ordered), n_jobs
        )
        self.ordered = ordered
        rows = np.array([origin.parents, [0] * self.n_nodes], dtype=np.int32)
        self._children = np.flatnonzero(rows[0] >= 0)
        if ordered:
            order = rows[0].argsort(kind="stable")
            rows[1, order] = np.arange(self.n_nodes) - rows[0, order].searchsorted(rows[0, order])
        self.start = self._point(rows)
        n, n_roots = self.n_nodes, self.n_nodes - len(self._children)
        self.n_neighbours = (n - n_roots) * max(n - 2, n_roots - 1) * (1 + ordered)
        if not ordered and n < 15:
            self.n_structures = n_roots * n ** (n - n_roots) // n  # Cayley's formula

    def propose(self, point: Point, rng: np.random.Generator) -> Point:
        """Draw evenly among the pairs of a subtree and a new parent."""
        parents = point.detail[0]
        while self.n_neighbours:
            node = self._children[int(rng.random() * len(self._children))]
            parent = int(rng.random() * self.n_nodes)
            if places := self._places(point, node, parent, parents):
                return self._moved(point, node, parent, places[int(rng.random() * len(places))])
        return point

    def neighbours(self, point: Point, rng: np.random.Generator) -> Iterator[Point]:
        """Yield the result of every move."""
        parents = point.detail[0].tolist()
        for node in self._children.tolist():
            for parent in range(self.n_nodes):
                for place in self._places(point, node, parent, parents):
                    yield self._moved(point, node, parent, place)

    def _places(self, point: Point, node: int, parent: int, parents: Sequence[int]) -> list[int]:
        """Return the new ranks that `node` may take under `parent`: none if that makes a cycle."""
        if _is_below(parent, node, parents):
            return []
        n_places = np.count_nonzero(point.detail[0] == parent) if self.ordered else 0
        if parent == parents[node]:
            return [place for place in range(n_places) if place != point.detail[1, node]]
        return list(range(n_places + 1))

    def _moved(self, point: Point, node: int, parent: int, place: int) -> Point:
        rows = point.detail.copy()
        if self.ordered:
            parents, ranks = rows
            ranks -= (parents == parents[node]) & (ranks > ranks[node])
            ranks += (parents == parent) & (ranks >= place)
        rows[0, node], rows[1, node] = parent, place
        return self._point(rows)

    @staticmethod
    def _point(rows: NDArray[np.int32]) -> Point:
        return Point(rows.tobytes(), rows[0], detail=rows)


class RegraftingSpace(ReparentingSpace):
    """Moves that keep each node's number of children, so that a binary tree keeps its leaves.

    One exchanges two disjoint subtrees, as a nearest-neighbour interchange does. The other is
    prune-and-regraft: a node leaves its place to one of its children, and with the rest of its
    subtree splits another edge.
    """

    def __init__(
        self, origin: Snapshot, score: Score, metric: Metric, ordered: bool, n_jobs: int | None
    ) -> None:
        super().__init__(origin, score, metric, ordered, n_jobs)
        self.n_neighbours = len(self._children) * (len(self._children) - 1)

    def propose(self, point: Point, rng: np.random.Generator) -> Point:
        """Draw a pair of nodes, and a move for them."""
        for _ in range(self.n_neighbours):
            node, other = rng.choice(self._children, 2).tolist()
            if options := self._moves(point, node, other):
                return options[int(rng.random() * len(options))]
        return point

    def neighbours(self, point: Point, rng: np.random.Generator) -> Iterator[Point]:
        """Yield the result of every move."""
        for node, other in itertools.permutations(self._children.tolist(), 2):
            yield from self._moves(point, node, other)

    def _moves(self, point: Point, node: int, other: int) -> list[Point]:
        """Return the exchange of two nodes, and the graft of the first's parent above the other."""
        parents = point.detail[0]
        parent, cycles = parents[node], []
        is_below = partial(_is_below, parents=parents)
        are_disjoint = not (is_below(node, other) or is_below(other, node))
        if node < other and are_disjoint and (self.ordered or parent != parents[other]):
            cycles.append([node, other])
        stays_behind = is_below(other, node) or not is_below(other, parent)
        if parents[parent] >= 0 and other != node and stays_behind:
            cycles.append([node, parent, other])
        return [self._rotated(point, cycle) for cycle in cycles]

    def _rotated(self, point: Point, cycle: list[int]) -> Point:
        """Give each node of `cycle` the parent and the rank of the next."""
        rows = point.detail.copy()
        rows[:, cycle] = rows[:, [*cycle[1:], cycle[0]]]
        return self._point(rows)


def _is_below(node: int, top: int, parents: Sequence[int]) -> bool:
    """Tell whether `node` is in the subtree of `top`."""
    while node >= 0 and node != top:
        node = parents[node]
    return node == top


class UserMoveSpace(_TreeSpace):
    """The user's function makes the moves, which may change nodes and attributes too."""

    def __init__(
        self,
        origin: Snapshot,
        score: Score,
        metric: Metric,
        ordered: bool,
        n_jobs: int | None,
        moves: Moves,
    ) -> None:
        label = "label" if all("label" in data for _, data in origin.nodes) else None
        super().__init__(
            origin, score, PointDistance(draw_snapshot, metric, label, ordered), n_jobs
        )
        self.moves, self.ordered = moves, ordered
        self.n_neighbours = _DRAWS_PER_NODE * self.n_nodes
        self._numbers = {name: number for number, name in enumerate(origin.names)}
        self._facts: dict[Hashable, int] = {}
        self._listed: tuple[Point | None, list[Point]] = (None, [])
        self.start = self._point(origin)

    def propose(self, point: Point, rng: np.random.Generator) -> Point:
        """Draw evenly among the trees that `moves` gives."""
        options = self._options(point, rng)
        return options[int(rng.random() * len(options))] if options else point

    def neighbours(self, point: Point, rng: np.random.Generator) -> list[Point]:
        """Return the trees that `moves` lists, or else many of its draws."""
        options = self._options(point, rng)
        if self._listed[0] is point:
            return options
        return options + [self.propose(point, rng) for _ in range(self.n_neighbours)]

    def _options(self, point: Point, rng: np.random.Generator) -> list[Point]:
        if self._listed[0] is point:
            return self._listed[1]
        given = self.moves(draw_snapshot(point), rng)
        read = partial(Snapshot.of, root=None, name="a tree from moves")
        if isinstance(given, nx.Graph) or not isinstance(given, Iterable):
            return [self._point(read(given))]
        self._listed = point, [self._point(read(tree)) for tree in given]
        self.n_neighbours = max(self.n_neighbours, len(self._listed[1]))
        return self._listed[1]

    def _point(self, tree: Snapshot) -> Point:
        """Key a tree by numbered facts: each node with its parent and all their attributes."""
        names, data = tree.names, dict(tree.nodes)
        facts = [
            (node, (names[up],) if up >= 0 else (), freeze(data[node]), freeze(link))
            for node, up, link in zip(names, tree.parents, tree.links, strict=True)
        ]
        known = self._facts
        codes = [known.setdefault(fact, len(known)) for fact in (*facts, freeze(tree.attributes))]
        parents = None
        if data.keys() == self._numbers.keys():
            numbers = np.array([*map(self._numbers.get, names), -1])
            parents = numbers[tree.parents][numbers[:-1].argsort()]
        return Point(tuple(codes if self.ordered else sorted(codes)), parents, detail=tree)


def tree_spaces(
    start: nx.Graph,
    root: Hashable | None,
    score: Score,
    moves: Moves | Literal["regraft"] | None,
    metric: Metric | None,
    ordered: bool,
    n_jobs: int | None,
) -> list[Space]:
    """Return the spaces that `search_trees` may walk, in order of preference."""
    origin = Snapshot.of(start, root, "start")
    if callable(moves):
        return [UserMoveSpace(origin, score, metric or "edit", ordered, n_jobs, moves)]
    kinds = [ReparentingSpace, RegraftingSpace] if moves is None else [RegraftingSpace]
    return [kind(origin, score, metric or "parents", ordered, n_jobs) for kind in kinds]
