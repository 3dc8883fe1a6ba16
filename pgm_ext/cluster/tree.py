"""Clustering as structure learning."""

from dataclasses import dataclass
from typing import Self

import networkx as nx
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClusterMixin
from sklearn.utils.validation import check_is_fitted

from pgm_ext._utils.checks import as_floats, check_count, check_number
from pgm_ext._utils.convergence import warn_unconverged
from pgm_ext._utils.stored import check_indices, check_reals, check_type
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.cluster._inputs import (
    by_feature,
    nearest,
    rank_by_mass,
    read_points,
    record_features,
    whiten,
)
from pgm_ext.cluster.base import Clusterer, check_coordinates, check_points
from pgm_ext.cluster.gaussians import Choices, in_batches
from pgm_ext.cluster.peaks import find_peaks
from pgm_ext.cluster.sampling import sample_size
from pgm_ext.cluster.tree_updates import ForestTask, Nodes, central_point, thin
from pgm_ext.learning.em import ExpectationMaximization

# Of the roots' default prior, over that of the data. Much less, and a root is cheaper than the
# links along an unbroken curve.
ROOT_VOLUME = 300
FARTHEST_PULL = 1e9  # in link widths, of a point on the origin, lest an outlier cost all digits
# Tuned to the `TUNING` sets of tests/cluster/planted.py.
KERNEL_REACH = 4.0  # in kernel widths: the longest that a typical automatic link, √d wide, may be
WIDEST_LINK = 1.2  # in deviations of the widest cluster, so that one node covers a round one


@dataclass(frozen=True, eq=False)
class TreeParameters:
    """The hidden nodes, in coordinates z with x = origin + factor * z, and the tree of each."""

    origin: FloatArray
    factor: FloatArray
    choices: Choices
    trees: IntArray

    def __post_init__(self) -> None:
        n_features = check_coordinates(self.origin, self.factor, full=np.ndim(self.factor) == 2)
        check_type(choices := self.choices, "choices", Choices)
        n_nodes = check_points(choices.means, "means", n_features)
        shape = (n_nodes, n_features, n_features)[: max(np.ndim(choices.whiteners), 2)]
        check_reals(choices.whiteners, "whiteners", shape)
        check_reals(choices.log_scales, "log_scales", (n_nodes,), log_zero=True)
        check_indices(self.trees, "trees", (n_nodes,), n_nodes)


class TreeClustering(ClusterMixin, Clusterer):
    """Clusters as the trees of a forest whose leaves are the points.

    Each point chooses a hidden node as its parent, and each hidden node chooses another, or none.
    A child lies at N(parent, bandwidth² I), and a root anywhere in the data. Mean field maximises a
    lower bound on the log density of the points, over their soft choices, the nodes' Gaussian
    positions, the forest among the nodes, and the number of nodes. A round cluster needs one node
    and a long one a chain. The final forest is the best in which no link crosses a valley of the
    density. An iteration costs O(n_samples n_nodes n_features).

    Parameters
    ----------
    bandwidth
        The standard deviation of every link. None chooses it as mean shift does, fits the nodes to
        a sample of large data, and makes one tree of the nodes under each peak of the density.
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
        The ELBO after each iteration with the final nodes, before links are confined to the
        peaks, and how those iterations ended.

    References
    ----------
    Storkey and Williams, "Image modeling with position-encoding dynamic trees", 2003, for Gaussian
    positions in a forest whose structure is inferred.

    Examples
    --------
    >>> line = np.linspace(0, 20, 200)[:, None]
    >>> model = TreeClustering(1.0).fit(np.vstack([line, 40 + line / 20]))
    >>> model.cluster_centers_.round(1).tolist()
    [[10.0], [40.5]]
    >>> nx.number_weakly_connected_components(model.forest())
    2
    """

    parameters_: TreeParameters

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
        n_features, automatic = data.shape[1], self.bandwidth is None
        given = None if automatic else check_number(self.bandwidth, "bandwidth", above=0)
        peaks = find_peaks(data, np.ones(len(data)), given)
        middles, spreads = peaks.moments()
        # In many dimensions the kernel is far wider than a cluster, and such links would blur them.
        width = given or min(
            peaks.bandwidth * min(1, KERNEL_REACH / n_features**0.5),
            WIDEST_LINK * float(spreads.max()) or np.inf,
        )
        sampled = automatic and len(data) > sample_size(data)
        leaves = peaks.origin + peaks.points if sampled else data
        offsets = (leaves - peaks.origin).clip(-FARTHEST_PULL * width, FARTHEST_PULL * width)
        origin, factor = peaks.origin + offsets.mean(axis=0), np.full(n_features, width)
        points, leaves = whiten(data, origin, factor), whiten(leaves, origin, factor)
        root_variance = (1 + (leaves**2).mean()) * ROOT_VOLUME ** (2 / n_features)
        if self.root_width is not None:
            root_variance = (check_number(self.root_width, "root_width", above=width) / width) ** 2
        task, batches = ForestTask(root_variance), in_batches(leaves)
        if self.init is None:
            seeds = whiten(middles, origin, factor) if automatic else central_point(leaves)
            nodes = thin(
                task,
                batches,
                task.cover(leaves, seeds),
                lambda z: peaks.of_nodes(origin + width * z),
            )
        else:
            positions = as_floats(by_feature(self.init, X, "init"), "init", (None, n_features))
            n_nodes = check_count(len(positions), "The number of rows of init")
            counts = np.full(n_nodes, len(leaves) / n_nodes)
            nodes = task.link(counts, whiten(positions, origin, factor))
        fit = em.run_from(task, batches, nodes)
        warn_unconverged(fit.convergence, self.tol, type(self).__name__)

        nodes, whole = fit.parameters, automatic and self.root_width is None
        positions = origin + width * nodes.positions
        nodes = task.confine(nodes, peaks.of_nodes(positions), whole=whole)
        parents = nodes.choices.favourites(points)
        trees, centres = _number_trees(nodes, points, parents)
        self._learn(
            parameters_=TreeParameters(origin, factor, nodes.choices, trees),
            cluster_centers_=origin + width * centres,
            labels_=trees[parents],
            parents_=parents,
            node_parents_=nodes.parents,
            node_positions_=positions,
            bandwidth_=width,
            trace_=fit.trace - leaves.size * np.log(width),
            converged_=fit.convergence.converged,
            n_iter_=fit.convergence.n_iter,
        )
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
