"""Mean field for a forest of hidden nodes above the points. Coordinates are in link widths."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from pgm_ext._utils.checks import MEMORY_LIMIT, check_memory
from pgm_ext._utils.numerics import safe_log
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.cluster._inputs import nearest
from pgm_ext.cluster.gaussians import LOG_2PI, Choices, ChoosingTask, Moments
from pgm_ext.cluster.updates import LEAST_COUNT
from pgm_ext.learning.em import ExpectationMaximization, Fit

TRIAL = ExpectationMaximization(max_iter=15, tol=1e-5)
N_SINGLE_TRIALS = 3


@dataclass(frozen=True, eq=False)
class Nodes:
    """Hidden nodes: expected numbers of points, Gaussian positions, and parents (-1 for a root)."""

    counts: FloatArray
    positions: FloatArray
    variances: FloatArray
    parents: IntArray
    penalty: float

    @property
    def choices(self) -> Choices:
        """The points' view: a node attracts less the less sure its position is."""
        blur = 0.5 * self.positions.shape[1] * self.variances
        log_weights = safe_log(self.counts / self.counts.sum()) - blur
        return Choices.among(self.positions, np.ones(self.positions.shape), log_weights)


@dataclass(frozen=True)
class ForestTask(ChoosingTask):
    """Coordinate ascent on the bound, with roots drawn from N(0, `root_variance`)."""

    root_variance: float

    def initial(self, batches: Sequence[FloatArray], rng: object = None) -> Nodes:
        """Cover the points, starting from their middle."""
        points = np.concatenate(batches)
        return self.cover(points, central_point(points))

    def cover(self, points: FloatArray, seeds: FloatArray) -> Nodes:
        """Put nodes on `seeds`, then on the farthest points, until all are typical children."""
        reach = (np.sqrt(points.shape[1]) + 0.5) ** 2
        distances, owners = np.full(len(points), np.inf), np.zeros(len(points), np.intp)
        places: list[FloatArray] = []
        while len(places) < len(seeds) or distances.max() > reach:
            place = seeds[len(places)] if len(places) < len(seeds) else points[distances.argmax()]
            new = cdist(place[None], points, "sqeuclidean")[0]
            owners[new < distances], distances = len(places), np.minimum(new, distances)
            places.append(place)
        chosen, counts = np.unique(owners, return_counts=True)
        return self.link(counts.astype(float), np.array(places)[chosen])

    def maximize(self, parameters: Nodes, statistics: Moments) -> Nodes:
        """Move each node to the weighted mean of its points and neighbours, then relink."""
        positions, parents = parameters.positions, parameters.parents
        roots, children = parents < 0, np.flatnonzero(parents >= 0)
        gaps = positions[parents[children]] - positions[children]
        pulls = statistics.first - positions * (roots / self.root_variance)[:, None]
        pulls[children] += gaps
        np.subtract.at(pulls, parents[children], gaps)
        n_links = ~roots + np.bincount(parents[children], minlength=len(parents))
        variances = 1 / (statistics.counts + n_links + roots / self.root_variance)
        # Moving all at once still raises the bound, as the precision is diagonally dominant.
        return self.link(statistics.counts, positions + variances[:, None] * pulls, variances)

    def link(
        self, counts: FloatArray, positions: FloatArray, variances: FloatArray | None = None
    ) -> Nodes:
        """Give nodes their best forest."""
        n_nodes, n_features = positions.shape
        variances = 1 / (counts + 1) if variances is None else variances
        root_costs = self._root_costs(positions, variances)
        pairs = _pairs_within(positions, np.sqrt(max(root_costs.max(), 0)))
        parents, cost = _cheapest_forest(
            pairs, _link_costs(positions, variances, pairs), root_costs
        )
        log_links = -0.5 * (cost + positions.size * LOG_2PI)
        entropy = 0.5 * n_features * (np.log(variances) + LOG_2PI + 1).sum()
        log_n_forests = (n_nodes - 1) * np.log(n_nodes + 1)
        penalty = (log_n_forests - log_links - entropy) / counts.sum()
        return Nodes(counts, positions, variances, parents, penalty)

    def confine(self, nodes: Nodes, groups: IntArray, *, whole: bool) -> Nodes:
        """Give nodes the best forest that links no two groups; if `whole`, one tree to a group."""
        root_costs = self._root_costs(nodes.positions, nodes.variances)
        pairs = _pairs_within(nodes.positions, np.inf if whole else np.sqrt(root_costs.max()))
        pairs = pairs[groups[pairs[:, 0]] == groups[pairs[:, 1]]]
        link_costs = _link_costs(nodes.positions, nodes.variances, pairs)
        root_costs += whole * 2 * link_costs.max(initial=0)
        return replace(nodes, parents=_cheapest_forest(pairs, link_costs, root_costs)[0])

    def _root_costs(self, positions: FloatArray, variances: FloatArray) -> FloatArray:
        n_features = positions.shape[1]
        squares = (positions**2).sum(axis=1) + n_features * variances
        return squares / self.root_variance + n_features * np.log(self.root_variance)


def central_point(points: FloatArray) -> FloatArray:
    """Return the point nearest to the origin, as a single row."""
    return points[nearest(np.zeros((1, points.shape[1])), points)]


def _link_costs(positions: FloatArray, variances: FloatArray, pairs: IntArray) -> FloatArray:
    """Return -2 E log N(child | parent), less the constant that roots' costs leave out too."""
    left, right = pairs.T
    squares = ((positions[left] - positions[right]) ** 2).sum(axis=1)
    return squares + positions.shape[1] * (variances[left] + variances[right])


def _pairs_within(positions: FloatArray, reach: float) -> IntArray:
    index, pair_bytes = KDTree(positions), 8 * (10 + 3 * positions.shape[1])
    if len(positions) ** 2 // 2 * pair_bytes > MEMORY_LIMIT:
        check_memory(
            int(index.count_neighbors(index, reach)) // 2 * pair_bytes,
            f"The links among {len(positions):,} hidden nodes",
            advice="Give a larger bandwidth.",
        )
    return index.query_pairs(reach, output_type="ndarray")


def _cheapest_forest(
    pairs: IntArray, link_costs: FloatArray, root_costs: FloatArray
) -> tuple[IntArray, float]:
    """Return parents and cost, by a minimum spanning tree with one extra node above the roots."""
    n_nodes = len(root_costs)
    to_top = np.column_stack([np.arange(n_nodes), np.full(n_nodes, n_nodes)])
    places = np.vstack([pairs, to_top]).T.astype(np.int32)  # all that scipy takes before 1.17.1
    costs = coo_array((np.append(link_costs, root_costs), places), shape=(n_nodes + 1,) * 2)
    tree = minimum_spanning_tree(costs)
    parents = breadth_first_order(tree, n_nodes, directed=False)[1][:-1].astype(np.intp)
    parents[parents == n_nodes] = -1
    return parents, float(tree.data.sum())


def thin(
    task: ForestTask,
    batches: Sequence[FloatArray],
    nodes: Nodes,
    group: Callable[[FloatArray], IntArray],
) -> Nodes:
    """Merge neighbouring nodes, many pairs at a time and then few, while that raises the bound.

    Nodes merge only if `group` gives their positions the same number.
    """
    fit, n_merges, n_skipped = _settle(task, batches, nodes), len(nodes.counts), 0
    while n_skipped < N_SINGLE_TRIALS:
        groups = group(fit.parameters.positions)
        pairs = _cheapest_pairs(fit.parameters, groups)[n_skipped : n_skipped + n_merges]
        if not len(pairs):
            break
        trial = _settle(task, batches, _merge(task, fit.parameters, pairs))
        if trial.trace[-1] > fit.trace[-1]:
            fit, n_skipped = trial, 0
        elif len(pairs) > 1:
            n_merges = len(pairs) // 2
        else:
            n_skipped += 1
    return fit.parameters


def _settle(task: ForestTask, batches: Sequence[FloatArray], nodes: Nodes) -> Fit[Nodes]:
    used = nodes.counts >= LEAST_COUNT
    if not used.all():
        nodes = task.link(nodes.counts[used], nodes.positions[used])
    return TRIAL.run_from(task, batches, nodes)


def _cheapest_pairs(nodes: Nodes, groups: IntArray) -> IntArray:
    """Return disjoint (child, parent) links within groups, by roughly what merging would lose."""
    children = np.flatnonzero((nodes.parents >= 0) & (groups == groups[nodes.parents]))
    pairs = np.column_stack([children, nodes.parents[children]])
    squares = (np.diff(nodes.positions[pairs], axis=1) ** 2).sum(axis=(1, 2))
    pairs = pairs[np.argsort(nodes.counts[pairs].min(axis=1) * squares**2, kind="stable")]
    first_use = np.full(len(nodes.counts), len(pairs))
    np.minimum.at(first_use, pairs, np.arange(len(pairs))[:, None])
    return pairs[(first_use[pairs] == np.arange(len(pairs))[:, None]).all(axis=1)]


def _merge(task: ForestTask, nodes: Nodes, pairs: IntArray) -> Nodes:
    counts, positions, (gone, kept) = nodes.counts.copy(), nodes.positions.copy(), pairs.T
    counts[kept] += counts[gone]
    fractions = counts[gone] / np.maximum(counts[kept], LEAST_COUNT)
    positions[kept] += fractions[:, None] * (positions[gone] - positions[kept])
    return task.link(np.delete(counts, gone), np.delete(positions, gone, axis=0))
