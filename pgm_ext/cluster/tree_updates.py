"""Mean field for a forest of hidden nodes above the points. Coordinates are in link widths."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from pgm_ext._utils.numerics import safe_log
from pgm_ext._utils.types import FloatArray, IntArray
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
        """Put nodes on points, farthest first, until each point is typical of a child of one."""
        points = np.concatenate(batches)
        reach = (np.sqrt(points.shape[1]) + 0.5) ** 2
        distances, owners = np.full(len(points), np.inf), np.zeros(len(points), np.intp)
        farthest = np.einsum("ij,ij->i", points, points).argmin()
        while distances[farthest] > reach:
            new = cdist(points[farthest : farthest + 1], points, "sqeuclidean")[0]
            owners[new < distances], distances = farthest, np.minimum(new, distances)
            farthest = distances.argmax()
        chosen, counts = np.unique(owners, return_counts=True)
        return self.link(counts.astype(float), points[chosen])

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
        """Give nodes their best forest: a minimum spanning tree with one extra node above roots."""
        n_nodes, n_features = positions.shape
        variances = 1 / (counts + 1) if variances is None else variances
        blur = n_features * variances
        # Costs are -2 E log N(child | parent), less a constant.
        root_costs = ((positions**2).sum(axis=1) + blur) / self.root_variance
        root_costs += n_features * np.log(self.root_variance)
        reach = np.sqrt(max(root_costs.max(), 0))
        left, right = KDTree(positions).query_pairs(reach, output_type="ndarray").T
        link_costs = ((positions[left] - positions[right]) ** 2).sum(axis=1)
        costs = np.concatenate([link_costs + blur[left] + blur[right], root_costs])
        ends = np.append(left, np.arange(n_nodes)), np.append(right, np.full(n_nodes, n_nodes))
        places = np.array(ends, dtype=np.int32)  # all that scipy's tree takes before 1.17.1
        tree = minimum_spanning_tree(coo_array((costs, places), shape=(n_nodes + 1,) * 2))
        parents = breadth_first_order(tree, n_nodes, directed=False)[1][:-1].astype(np.intp)
        parents[parents == n_nodes] = -1

        log_links = -0.5 * (tree.data.sum() + positions.size * LOG_2PI)
        entropy = 0.5 * n_features * (np.log(variances) + LOG_2PI + 1).sum()
        log_n_forests = (n_nodes - 1) * np.log(n_nodes + 1)
        penalty = (log_n_forests - log_links - entropy) / counts.sum()
        return Nodes(counts, positions, variances, parents, penalty)


def thin(task: ForestTask, batches: Sequence[FloatArray], nodes: Nodes) -> Nodes:
    """Merge neighbouring nodes, many pairs at a time and then few, while that raises the bound."""
    fit, n_merges, n_skipped = _settle(task, batches, nodes), len(nodes.counts), 0
    while n_skipped < N_SINGLE_TRIALS:
        pairs = _cheapest_pairs(fit.parameters)[n_skipped : n_skipped + n_merges]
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
    return TRIAL.climb(task, batches, nodes)


def _cheapest_pairs(nodes: Nodes) -> IntArray:
    """Return disjoint (child, parent) links, by roughly what merging their ends would lose."""
    children = np.flatnonzero(nodes.parents >= 0)
    pairs = np.column_stack([children, nodes.parents[children]])
    squares = (np.diff(nodes.positions[pairs], axis=1) ** 2).sum(axis=(1, 2))
    pairs = pairs[np.argsort(nodes.counts[pairs].min(axis=1) * squares**2, kind="stable")]
    first_use = np.full(len(nodes.counts), len(pairs))
    np.minimum.at(first_use, pairs, np.arange(len(pairs))[:, None])
    return pairs[(first_use[pairs] == np.arange(len(pairs))[:, None]).all(axis=1)]


def _merge(task: ForestTask, nodes: Nodes, pairs: IntArray) -> Nodes:
    counts, positions, (gone, kept) = nodes.counts.copy(), nodes.positions.copy(), pairs.T
    counts[kept] += counts[gone]
    shares = counts[gone] / np.maximum(counts[kept], LEAST_COUNT)
    positions[kept] += shares[:, None] * (positions[gone] - positions[kept])
    return task.link(np.delete(counts, gone), np.delete(positions, gone, axis=0))
