import itertools

import networkx as nx
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs, make_circles
from sklearn.metrics import adjusted_rand_score

from pgm_ext.cluster import GaussianMeanShift, GaussianMixture, TreeClustering
from pgm_ext.cluster.gaussians import Choices

X = make_blobs(90, centers=[[0, 0], [4, 0], [0, 4]], random_state=0)[0]


def test_hard_choices_give_k_means():
    tree = TreeClustering(1e-4, init=X[:3], tol=0, max_iter=30).fit(X)
    k_means = KMeans(3, init=X[:3], tol=0).fit(X)
    assert_allclose(tree.node_positions_, k_means.cluster_centers_, atol=1e-6)
    assert_array_equal(tree.parent_probabilities(X), np.eye(3)[k_means.labels_])


def test_soft_choices_among_certain_nodes_give_em():
    em = GaussianMixture(3, covariance=1.5**2, means_init=X[:3], tol=1e-12).fit(X)
    for repeats in (10, 300):  # the more points, the more certain the nodes
        tree = TreeClustering(1.5, init=X[:3], tol=1e-12).fit(np.tile(X, (repeats, 1)))
        assert_allclose(tree.node_positions_, em.means_, atol=1 / repeats)
        assert_allclose(tree.parent_probabilities(X), em.predict_proba(X), atol=1 / repeats)


def test_a_free_point_choosing_among_the_data_is_mean_shift():
    data_as_parents = Choices.among(X, np.full(X.shape, 0.8**2), np.zeros(len(X)))
    [path] = GaussianMeanShift(0.8).fit(X).paths([[2.0, 1.0]])
    assert_allclose(data_as_parents.responsibilities(path[:-1]) @ X, path[1:], atol=1e-6)


@given(st.integers(0, 10**6), st.integers(1, 3), st.floats(0.2, 2))
def test_the_bound_never_falls(seed, n_features, bandwidth):
    data = np.random.default_rng(seed).standard_t(3, (30, n_features))
    trace = TreeClustering(bandwidth, init=data[:6], max_iter=10, tol=0).fit(data).trace_
    assert np.diff(trace).min() > -1e-8


def test_the_bound_is_just_below_the_enumerated_evidence():
    data, width, root = np.array([-4.2, -3.8, 3.7, 4.3]), 0.5, 6.0
    tree = TreeClustering(width, root_width=root, init=[[-4], [4]]).fit(data[:, None])
    chain = np.array([[root**2, root**2], [root**2, root**2 + width**2]])
    terms = [
        multivariate_normal(cov=nodes[np.ix_(z, z)] + width**2 * np.eye(4)).logpdf(data)
        for nodes in (root**2 * np.eye(2), chain, chain[::-1, ::-1])
        for z in itertools.product([0, 1], repeat=4)
    ]
    evidence = logsumexp(terms) - np.log(3 * 2**4)
    # The two ways to name the nodes are equally likely, and mean field sees one.
    assert_allclose(tree.trace_[-1], evidence - np.log(2), atol=1e-6)


def test_trees_follow_long_clusters():
    data, truth = make_circles(1000, factor=0.3, noise=0.04, random_state=0)
    model = TreeClustering().fit(data)
    assert adjusted_rand_score(truth, model.labels_) == 1
    forest = model.forest()
    assert nx.is_branching(forest)
    trees = [
        sorted(set(tree) & set(range(1000))) for tree in nx.weakly_connected_components(forest)
    ]
    assert sorted(trees) == sorted(np.flatnonzero(truth == k).tolist() for k in (0, 1))
    assert [forest.nodes[i]["cluster"] for i in range(1000)] == model.labels_.tolist()


def test_a_round_cluster_needs_one_node():
    data = make_blobs(600, 3, centers=[[0, 0, 0], [9, 0, 0], [0, 9, 0]], random_state=0)[0]
    assert TreeClustering(1).fit(data).node_parents_.tolist() == [-1, -1, -1]
