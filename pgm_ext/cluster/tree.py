"""Clustering as structure learning."""

from dataclasses import dataclass
from typing import Self

import networkx as nx
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import check_is_fitted

from pgm_ext._utils.checks import as_floats, check_count, check_number
from pgm_ext._utils.convergence import warn_unconverged
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.cluster._inputs import nearest, rank_by_mass, read_points, record_features, whiten
from pgm_ext.cluster.bandwidth import automatic_bandwidth
from pgm_ext.cluster.gaussians import Choices, in_batches
from pgm_ext.cluster.tree_updates import ForestTask, Nodes, thin
from pgm_ext.learning.em import ExpectationMaximization

# Of the roots' default prior, over that of the data. Much less, and a root is cheaper than the
# links along an unbroken curve.
ROOT_VOLUME = 300


@dataclass(frozen=True, eq=False)
class TreeParameters:
    """The hidden nodes, in coordinates z with x = origin + factor @ z, and the tree of each."""

    origin: FloatArray
    factor: FloatArray
    choices: Choices
    trees: IntArray


class TreeClustering(ClusterMixin, BaseEstimator):
    """Clusters as the trees of a forest whose leaves are the points.

    Each point chooses a hidden node as its parent, and each hidden node chooses another, or none.
    A child lies at N(parent, bandwidth² I), and a root anywhere in the data. Mean field maximises a
    lower bound on the log density of the points, over their soft choices, the nodes' Gaussian
    positions, the forest among the nodes, and the number of nodes. A round cluster needs one node
    and a long one a chain. An iteration costs O(n_samples n_nodes n_features).

    Parameters
    ----------
    bandwidth
        The standard deviation of every link. None takes half of what mean shift would choose.
    root_width
        The standard deviation of a root about the data's mean; by default vague, with 300
        times the data's volume. The wider it is, the more a root costs, and the longer the links
        that are worth making.
    init
        (n_nodes, n_features) starting positions, whose number is then kept.
    max_iter, tol, n_jobs
        As in `pgm_ext.learning.ExpectationMaximization`, once the number of nodes is settled.

    Attributes
    ----------
    labels_, cluster_centers_
        Each point's tree, the largest first, and the mean of each tree's points.
    parents_
        (n_samples,) each point's likeliest hidden node.
    node_positions_, node_parents_
        The hidden nodes' expected positions, and their parents; -1 marks a root.
    bandwidth_
        The bandwidth used.
    trace_, n_iter_, converged_
        The bound after each iteration with the final nodes, and how those ended.

    Examples
    --------
    >>> line = np.linspace(0, 20, 200)[:, None]
    >>> model = TreeClustering(1.0).fit(np.vstack([line, 40 + line / 20]))
    >>> model.cluster_centers_.round(1).tolist()
    [[10.0], [40.5]]
    >>> nx.number_weakly_connected_components(model.forest())
    2
    """

    def __init__(
        self,
        bandwidth: float | None = None,
        *,
        root_width: float | None = None,
        init: ArrayLike | None = None,
        max_iter: int = 500,
        tol: float = 1e-4,
        n_jobs: int | None = None,
    ) -> None:
        self.bandwidth = bandwidth
        self.root_width = root_width
        self.init = init
        self.max_iter = max_iter
        self.tol = tol
        self.n_jobs = n_jobs

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Learn a forest above (n_samples, n_features) points."""
        em = ExpectationMaximization(max_iter=self.max_iter, tol=self.tol, n_jobs=self.n_jobs)
        data = read_points(self, X, fitting=True)
        if self.bandwidth is None:
            width = automatic_bandwidth(data, np.ones(len(data))) / 2
        else:
            width = check_number(self.bandwidth, "bandwidth", above=0)
        origin, factor = data[0] + (data - data[0]).mean(axis=0), width * np.eye(data.shape[1])
        points = whiten(data, origin, factor)
        root_variance = (1 + (points**2).mean()) * ROOT_VOLUME ** (2 / data.shape[1])
        if self.root_width is not None:
            root_variance = (check_number(self.root_width, "root_width", above=width) / width) ** 2
        task, batches = ForestTask(root_variance), in_batches(points)
        fit = em.climb(task, batches, self._first_nodes(task, points, origin, factor))
        warn_unconverged(fit.convergence, self.tol, type(self).__name__)

        nodes = fit.parameters
        self.parents_, self.node_parents_ = nodes.choices.favourites(points), nodes.parents
        self.node_positions_, self.bandwidth_ = origin + width * nodes.positions, width
        trees, centres = _number_trees(nodes, points, self.parents_)
        self.parameters_ = TreeParameters(origin, factor, nodes.choices, trees)
        self.labels_, self.cluster_centers_ = trees[self.parents_], origin + width * centres
        self.trace_ = fit.trace - data.size * np.log(width)
        self.converged_, self.n_iter_ = fit.convergence
        record_features(self, X, data.shape[1])
        return self

    def predict(self, X: ArrayLike) -> IntArray:
        """Return the tree of each point's likeliest parent."""
        data, fitted = read_points(self, X), self.parameters_
        return fitted.trees[fitted.choices.favourites(whiten(data, fitted.origin, fitted.factor))]

    def parent_probabilities(self, X: ArrayLike) -> FloatArray:
        """Return (n_samples, n_nodes) soft choices of a parent."""
        data, fitted = read_points(self, X), self.parameters_
        return fitted.choices.responsibilities(whiten(data, fitted.origin, fitted.factor))

    def forest(self) -> nx.DiGraph:
        """Return the forest, with edges from parent to child.

        Point i is the node `i`, and hidden node j is `("hidden", j)`. All have a `cluster`
        attribute, and hidden ones a `position`.
        """
        check_is_fitted(self, "parameters_")
        graph, trees = nx.DiGraph(), self.parameters_.trees.tolist()
        names = [("hidden", j) for j in range(len(trees))]
        for name, position, tree in zip(names, self.node_positions_, trees, strict=True):
            graph.add_node(name, position=position.copy(), cluster=tree)
        graph.add_nodes_from((i, {"cluster": trees[j]}) for i, j in enumerate(self.parents_))
        links = zip(self.node_parents_, names, strict=True)
        graph.add_edges_from((names[parent], name) for parent, name in links if parent >= 0)
        graph.add_edges_from((names[parent], i) for i, parent in enumerate(self.parents_))
        return graph

    def _first_nodes(
        self, task: ForestTask, points: FloatArray, origin: FloatArray, factor: FloatArray
    ) -> Nodes:
        if self.init is None:
            return thin(task, in_batches(points), task.initial([points]))
        positions = as_floats(self.init, "init", (None, points.shape[1]))
        n_nodes = check_count(len(positions), "The number of rows of init")
        return task.link(np.full(n_nodes, len(points) / n_nodes), whiten(positions, origin, factor))


def _number_trees(
    nodes: Nodes, points: FloatArray, parents: IntArray
) -> tuple[IntArray, FloatArray]:
    """Return each node's cluster, and the clusters' means. A tree without points joins another."""
    roots = np.where(nodes.parents < 0, np.arange(len(nodes.parents)), nodes.parents)
    for _ in range(len(roots).bit_length()):
        roots = roots[roots]
    used, labels, sizes = np.unique(roots[parents], return_inverse=True, return_counts=True)
    centres = np.column_stack([np.bincount(labels, column) / sizes for column in points.T])
    ranking = rank_by_mass(centres, sizes)
    clusters = nearest(nodes.positions, centres[ranking])
    clusters[used[ranking]] = np.arange(len(used))
    return clusters[roots], centres[ranking]
