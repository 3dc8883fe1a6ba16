"""The clusterers that find the number of clusters, given nothing but the points."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.metrics import adjusted_rand_score

import pgm_ext
from pgm_ext.cluster import GaussianMeanShift, TreeClustering
from tests.cluster.planted import HELD_OUT, TUNING, apart, around, blobs

SETS = {name: draw for name, draw in (TUNING | HELD_OUT).items() if name != "overlapping"}
X, Y = blobs(3, 80, 2, 9)(np.random.default_rng(0))
either = pytest.mark.parametrize("cls", [GaussianMeanShift, TreeClustering])


@either
@pytest.mark.parametrize("name", SETS)
def test_planted_clusters_are_found(cls, name):
    points, truth = SETS[name](np.random.default_rng(0))
    model = cls().fit(points)
    least = 0.75 if name == "big and small" else 0.85  # its ten points are at the limit
    assert adjusted_rand_score(truth[truth >= 0], model.labels_[truth >= 0]) >= least
    assert_array_equal(model.predict(points), model.labels_)


@either
@pytest.mark.parametrize("name", ["s1", "aggregation", "flame", "jain"])
def test_public_sets(shared_data, cls, name):
    table = np.loadtxt(shared_data / "clustering" / f"{name}.csv", delimiter=",", skiprows=1)
    assert adjusted_rand_score(table[:, 2], cls().fit_predict(table[:, :2])) > 0.9


@either
@settings(max_examples=20, derandomize=True)
@given(seed=st.integers(0, 10**6), n_points=st.integers(20, 400), n_features=st.integers(1, 40))
def test_one_gaussian_is_one_cluster(cls, seed, n_points, n_features):
    points = np.random.default_rng(seed).normal(size=(n_points, n_features))
    assert not cls().fit_predict(points).any()


@either
@pytest.mark.parametrize(
    ("points", "sizes"),
    [
        (np.tile(X, (10, 1)), [800] * 3),
        (np.repeat(X, 3, axis=0) + np.random.default_rng(0).normal(0, 1e-6, (720, 2)), [240] * 3),
        (np.vstack([X, np.full((500, 2), 50)]), [500, 80, 80, 80]),
        (np.vstack([X, [[1e30, 0]]]), [81, 80, 80]),
        (np.vstack([np.tile(X, 10), np.tile(X, 10) + 1e9]), [80] * 6),
        (np.repeat([[0, 0], [5, 5], [10, 0]], 50, axis=0), [50] * 3),
        (np.indices((20, 20)).reshape(2, -1).T, [400]),
        ([[0], [1], [10], [11]], [2, 2]),
    ],
    ids=["repeats", "twins", "point mass", "fill value", "far apart", "3 places", "grid", "tiny"],
)
def test_awkward_points(cls, points, sizes):
    assert np.bincount(cls().fit_predict(points)).tolist() == sizes


@either
def test_the_order_of_the_rows_does_not_matter(cls):
    points, _ = blobs(4, 600, 4, 6)(np.random.default_rng(1))
    assert_array_equal(cls().fit_predict(points[::-1])[::-1], cls().fit_predict(points))


def test_touching_clusters_of_a_given_width_stay_apart():
    points, truth = around(np.random.default_rng(0), [[4.5 * k, 0] for k in range(5)], 100)
    model = TreeClustering(1).fit(points)
    assert adjusted_rand_score(truth, model.labels_) > 0.9
    assert (model.node_parents_ < 0).sum() == 5


def test_very_many_features_are_fitted_or_refused():
    wide = np.random.default_rng(0).normal(size=(12, 20_000))
    assert not TreeClustering().fit_predict(wide).any()
    with pytest.raises(pgm_ext.TooLargeError, match="20,000 features"):
        GaussianMeanShift().fit(wide)


@either
@pytest.mark.parametrize(
    ("points", "sizes"),
    [
        ([[0, 0], [0, 2], [0, 4], [9, 0], [9, 2], [9, 4]], [3, 3]),
        ([[0, 1], [1, 1], [0, 0], [3, 7], [2, 5], [2, 6]], [3, 3]),
        ([[0, 0], [1, 0], [1, 1], [7, 6], [7, 7], [30, 70]], [3, 3]),
        ([[10 * group + step] for group in range(5) for step in range(3)], [3] * 5),
        ([[0], [1], [2], [3], [4], [5]], [6]),
    ],
)
def test_a_few_points_are_parted_at_clear_gaps(cls, points, sizes):
    model = cls().fit(points)
    assert np.bincount(model.labels_).tolist() == sizes
    assert_array_equal(model.predict(points), model.labels_)


@pytest.mark.parametrize("n_features", [1, 2, 10])
def test_a_few_points_of_one_gaussian_are_seldom_parted(n_features):
    draws = np.random.default_rng(0).normal(size=(60, 8, n_features))
    assert sum(GaussianMeanShift().fit_predict(points).any() for points in draws) <= 4


@pytest.mark.parametrize("seed", range(3))
def test_trees_keep_wide_and_tight_clusters_apart_in_many_dimensions(seed):
    widths = [1.3, 0.9, 0.9, 0.4]
    points, truth = apart(np.random.default_rng(seed), [120, 50, 30, 70], 100, 9, widths)
    assert adjusted_rand_score(truth, TreeClustering().fit_predict(points)) > 0.97
