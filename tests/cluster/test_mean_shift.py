import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from pgm_ext._kernels.cluster_modes import ModeSeeker
from pgm_ext.cluster import GaussianMeanShift
from pgm_ext.cluster.density import find_modes, index_density
from tests.oracles.clustering import mean_shift_ends, mean_shift_step

pytestmark = pytest.mark.kernel


def ends(model):
    return model.cluster_centers_[model.labels_]


@given(st.integers(0, 10**6), st.integers(1, 6), st.integers(1, 100), st.floats(0.2, 2))
def test_matches_the_plain_iteration(seed, n_features, n_points, bandwidth):
    rng = np.random.default_rng(seed)
    X, weights = rng.standard_t(3, (n_points, n_features)), rng.lognormal(0, 2, n_points)
    model = GaussianMeanShift(bandwidth).fit(X, sample_weight=weights)
    assert_allclose(ends(model), mean_shift_ends(X, X, bandwidth, weights), atol=1e-4)
    assert_array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize(
    ("n_points", "n_features"), [(600, 1), (1500, 2), (8000, 3), (4000, 4), (7500, 5)]
)
def test_shortcuts_change_no_label(n_points, n_features):
    X = make_blobs(n_points, n_features, centers=6, center_box=(-7, 7), random_state=1)[0]
    X[:3] *= 30
    quick, careful = (GaussianMeanShift(1, tol=tol).fit(X) for tol in (1e-4, 5e-6))
    assert_array_equal(quick.labels_, careful.labels_)
    assert_allclose(ends(quick)[:20], mean_shift_ends(X[:20], X, 1), atol=1e-4)


@pytest.mark.parametrize(("n_features", "side"), [(1, 60), (2, 20), (3, 8), (4, 6)])
def test_leaps_over_a_flat_density_keep_to_their_basins(n_features, side):
    rng = np.random.default_rng(n_features)
    X, weights = rng.uniform(0, side, (2000, n_features)), rng.lognormal(0, 1, 2000)
    assert index_density(X, weights, 1e-4, len(X)).grid_values is not None
    quick, careful = (
        GaussianMeanShift(1, tol=tol).fit(X, sample_weight=weights) for tol in (1e-4, 5e-6)
    )
    assert len(careful.cluster_centers_) > 2
    [moved] = np.nonzero(abs(ends(quick) - ends(careful)).max(axis=1) > 1e-3)
    assert len(moved) <= (n_features == 4)
    for point in moved:  # within the lattice's error of a border
        around = X[point] + 3e-4 * np.r_[np.eye(4), -np.eye(4)]
        assert np.ptp(mean_shift_ends(around, X, 1, weights), axis=0).max() > 0.1
    assert_allclose(ends(quick)[:10], mean_shift_ends(X[:10], X, 1, weights), atol=1e-3)


@pytest.mark.parametrize(("n_features", "error"), [(1, 1e-5), (2, 1e-5), (3, 1e-4), (4, 1e-3)])
def test_a_step_on_the_lattice_is_the_plain_step(n_features, error):
    X = np.random.default_rng(0).normal(size=(2500, n_features))
    X[0] = 100
    for start in X[1:200:10]:
        density = index_density(X, np.ones(len(X)), 1e-4, len(X))
        seeker = ModeSeeker(density, 1, max_iter=1, cell_side=0.3)
        seeker.assign(start[None])
        assert density.grid_values is not None
        assert_allclose(seeker.modes(), mean_shift_step(start[None], X, 1), rtol=0, atol=error)


def test_a_heavy_outlier_pulls_points_off_the_lattice():
    X = np.append(np.random.default_rng(0).uniform(0, 1, 999), 11)[:, None]
    model = GaussianMeanShift(1).fit(X, sample_weight=np.append(np.ones(999), 1e32))
    assert_allclose(model.cluster_centers_, [[11]], atol=1e-4)


@pytest.mark.parametrize("seed", range(10))
def test_small_outlying_and_barely_separated_clusters_survive_the_shortcuts(seed):
    rng, n_features = np.random.default_rng(seed), 1 + seed % 5
    hops = rng.normal(size=(6, n_features))
    centres = np.cumsum(hops * (rng.uniform(2, 5, 6) / np.linalg.norm(hops, axis=1))[:, None], 0)
    owners = np.repeat(range(6), [400, 2, 150, 10, 1, 40])
    spreads = rng.choice([0.05, 0.5, 1], (6, 1))
    X = centres[owners] + spreads[owners] * rng.normal(size=(len(owners), n_features))
    checked = np.r_[:400:40, 400:402, 402:552:15, 552:603]
    found = ends(GaussianMeanShift(1).fit(X))[checked]
    assert_allclose(found, mean_shift_ends(X[checked], X, 1), atol=1e-4)


def test_leaps_across_a_plateau_end_where_plain_steps_do():
    X = np.arange(60.0)[:, None] / 2
    plain = X[:1]
    for _ in range(3000):
        plain = mean_shift_step(plain, X, 1)
    with pytest.warns(ConvergenceWarning, match="3000"):
        end, _, _ = find_modes(X, np.ones(len(X)), X[:1], max_iter=3000, tol=1e-4)
    assert_allclose(end, plain, atol=2e-3)


def test_a_point_joins_the_mode_it_ascends_to():
    model = GaussianMeanShift(1).fit([[0]] * 20 + [[2.5]] + [[4]] * 3)
    assert_allclose(model.cluster_centers_.ravel(), [0.006, 3.789], atol=5e-4)
    assert model.labels_[20] == 0
    assert model.predict([[2.5], [-1e3], [1e3], [1e12], [-1e12]]).tolist() == [0, 0, 1, 1, 0]


def test_the_automatic_bandwidth_joins_points_in_many_dimensions():
    X, truth = make_blobs(200, 60, centers=4, cluster_std=4, random_state=0)
    assert adjusted_rand_score(truth, GaussianMeanShift().fit_predict(X)) > 0.95


def test_a_flat_top_is_one_mode():
    assert_allclose(GaussianMeanShift(1).fit([[0], [2]]).cluster_centers_, [[1]], atol=1e-3)


@pytest.mark.parametrize("bandwidth", [[0.5, 2], [[1, 0.8], [0.8, 1]]])
def test_shaped_bandwidths(bandwidth):
    X = make_blobs(120, centers=5, random_state=3)[0]
    factor = np.linalg.cholesky(bandwidth) if np.ndim(bandwidth) == 2 else np.diag(bandwidth)
    white = np.linalg.solve(factor, X.T).T
    expected = mean_shift_ends(white, white, 1) @ factor.T
    assert_allclose(ends(GaussianMeanShift(bandwidth).fit(X)), expected, atol=1e-4)


def test_paths_are_the_plain_steps():
    X = make_blobs(100, random_state=0)[0]
    model = GaussianMeanShift(1).fit(X)
    for start, path, mode in zip(X, model.paths(X), ends(model), strict=True):
        assert_array_equal(path[0], start)
        assert_allclose(path[1:], mean_shift_step(path[:-1], X, 1), atol=1e-6)
        assert_allclose(path[-1], mode, atol=0.01)


def test_running_out_of_steps_warns():
    with pytest.warns(ConvergenceWarning):
        assert not GaussianMeanShift(1, max_iter=1).fit([[0], [1.5]]).converged_


@pytest.mark.parametrize("bandwidth", [0, -1, np.nan, [1, 2, 3], [[1, 2], [2, 1]], "wide", 1e-200])
def test_bad_bandwidths(bandwidth):
    with pytest.raises(ValueError, match="bandwidth"):
        GaussianMeanShift(bandwidth).fit(np.eye(2))


@pytest.mark.parametrize("bandwidth", [30_000, None])
def test_s1_has_fifteen_modes(shared_data, bandwidth):
    X = np.loadtxt(shared_data / "clustering" / "s1.csv", delimiter=",", skiprows=1)[:, :2]
    assert len(GaussianMeanShift(bandwidth).fit(X).cluster_centers_) == 15
