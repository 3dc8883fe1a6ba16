import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.stats import norm
from sklearn import mixture
from sklearn.datasets import load_digits, make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from pgm_ext.cluster import GaussianMixture
from tests.cluster.planted import apart, strips

pytestmark = pytest.mark.kernel
TYPES = ["full", "tied", "diag", "spherical"]
X = make_blobs(700, 3, cluster_std=[1, 2, 3], random_state=2)[0]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kind", TYPES)
def test_matches_scikit_learn_from_the_same_start(kind):
    precisions = [np.eye(3)] * 4, np.eye(3), np.ones((4, 3)), np.ones(4)
    start = {"weights_init": [0.25] * 4, "means_init": X[:4]}
    options = {"precisions_init": precisions[TYPES.index(kind)], "max_iter": 10, "tol": 0, **start}
    ours = GaussianMixture(4, covariance_type=kind, **options).fit(X)
    theirs = mixture.GaussianMixture(4, covariance_type=kind, reg_covar=0, **options).fit(X)
    for name in ("weights_", "means_", "covariances_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-8)
    for name in ("score_samples", "predict_proba", "bic", "aic"):
        assert_allclose(getattr(ours, name)(X), getattr(theirs, name)(X), atol=1e-8)
    assert_allclose(ours.trace_[-1], theirs.score(X) * len(X))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_matches_scikit_learn_in_many_dimensions():
    rng = np.random.default_rng(0)
    wide = rng.normal(size=(601, 19)) @ rng.normal(size=(19, 19))
    start = {"weights_init": [0.5] * 2, "precisions_init": [np.eye(19) / 19] * 2}
    options = {"means_init": wide[:2], "max_iter": 4, "tol": 0, **start}
    ours = GaussianMixture(2, **options).fit(wide)
    theirs = mixture.GaussianMixture(2, reg_covar=0, **options).fit(wide)
    assert_allclose(ours.covariances_, theirs.covariances_, atol=1e-8)
    assert_allclose(ours.score_samples(wide), theirs.score_samples(wide), rtol=1e-8)


def test_mean_field_reaches_scikit_learns_posterior():
    options = {
        "weight_concentration_prior": 1.0,
        "mean_precision_prior": 0.5,
        "degrees_of_freedom_prior": 5,
        "covariance_prior": 2 * np.eye(3),
        "tol": 1e-12,
        "max_iter": 3000,
        "random_state": 0,
    }
    ours = GaussianMixture(3, method="mean_field", **options).fit(X)
    theirs = mixture.BayesianGaussianMixture(
        n_components=3, weight_concentration_prior_type="dirichlet_distribution", **options
    ).fit(X)
    mine, other = ours.means_[:, 0].argsort(), theirs.means_[:, 0].argsort()
    assert_allclose(ours.weights_[mine], theirs.weights_[other], atol=1e-4)
    assert_allclose(ours.covariances_[mine], theirs.covariances_[other], atol=1e-3)


@pytest.mark.parametrize("kind", TYPES)
def test_with_one_component_the_bound_is_the_evidence(kind):
    data = X[:6, :2]
    model = GaussianMixture(
        method="mean_field",
        covariance_type=kind,
        mean_precision_prior=0.5,
        degrees_of_freedom_prior=4,
        covariance_prior=3,
    ).fit(data)
    offsets, shape = data - data.mean(axis=0), (np.eye(6) + 1 / 0.5) * 3 / 4
    if kind == "diag":
        evidence = stats.multivariate_t(shape=shape, df=4).logpdf(offsets.T).sum()
    elif kind == "spherical":
        both = stats.multivariate_t(shape=np.kron(np.eye(2), shape), df=8)
        evidence = both.logpdf(offsets.T.ravel())
    else:  # the chain rule, over Student predictives
        evidence, mean, strength, freedom, scatter = 0, np.zeros(2), 0.5, 3, 3 * np.eye(2)
        for point in offsets:
            spread = scatter * (strength + 1) / (strength * freedom)
            evidence += stats.multivariate_t(mean, spread, df=freedom).logpdf(point)
            scatter = scatter + np.outer(point - mean, point - mean) * strength / (strength + 1)
            mean = mean + (point - mean) / (strength + 1)
            strength, freedom = strength + 1, freedom + 1
    assert_allclose(model.trace_[-1], evidence)


@pytest.mark.parametrize("method", ["em", "mean_field"])
@given(st.integers(0, 10**6), st.sampled_from(TYPES), st.integers(1, 4), st.sampled_from([None, 1]))
def test_objectives_never_fall(method, seed, kind, n_features, known):
    data = np.random.default_rng(seed).standard_t(3, (30, n_features)).round(seed % 3)
    options = {"covariance_type": kind, "covariance": known, "max_iter": 15, "tol": 0}
    trace = GaussianMixture(4, method=method, random_state=seed, **options).fit(data).trace_
    assert len(trace) == 15
    assert np.diff(trace).min() > -1e-6


@pytest.mark.parametrize("options", [{}, {"covariance_type": "diag"}, {"covariance": 1}])
def test_mean_field_prunes(options):
    data = make_blobs(1500, centers=[[0, 0], [6, 0], [0, 7]], random_state=0)[0]
    model = GaussianMixture(10, method="mean_field", random_state=0, **options).fit(data)
    assert model.n_components_ == 3
    assert np.diff(model.trace_).min() > -1e-8


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize(("scale", "origin", "gap"), [(1, 1e9, 10), (1e-6, 0, 10), (1, 0, 1e9)])
def test_floors_are_relative(kind, scale, origin, gap):
    data = origin + scale * np.array([[0], [1], [gap], [gap + 1]])
    model = GaussianMixture(2, covariance_type=kind, random_state=0).fit(data)
    assert_allclose(np.sort(model.means_.ravel() - origin) / scale, [0.5, gap + 0.5], atol=1e-6)
    assert_allclose(model.covariances_ / scale**2, 0.25, rtol=1e-6)


@pytest.mark.parametrize("kind", TYPES)
def test_collinear_and_constant_columns(kind):
    data = np.column_stack([X[:, 0], 2 * X[:, 0], np.full(len(X), 7.0)])
    model = GaussianMixture(3, covariance_type=kind, random_state=0).fit(data)
    assert np.isfinite(model.score(data))
    assert np.diff(model.trace_, prepend=-np.inf).min() > -1e-4


def test_a_known_covariance_is_kept_and_sampled():
    known = [[2, 1, 0], [1, 2, 0], [0, 0, 1]]
    model = GaussianMixture(2, covariance=known, random_state=0).fit(X)
    points, labels = model.sample(5000)
    assert_array_equal(model.covariances_, known)
    assert_allclose(np.cov((points - model.means_[labels]).T), known, atol=0.15)


def test_workers_do_not_change_the_fit():
    data = np.tile(X, (30, 1))
    one, two = (GaussianMixture(3, n_jobs=n, random_state=0).fit(data).trace_ for n in (1, 2))
    assert_array_equal(one, two)


def test_running_out_of_iterations_warns():
    with pytest.warns(ConvergenceWarning):
        assert not GaussianMixture(3, max_iter=1, means_init=X[:3]).fit(X).converged_


@pytest.mark.parametrize(
    "option",
    [
        {"method": "gibbs"},
        {"covariance": -1},
        {"n_components": 701},
        {"means_init": [[0]]},
        {"weights_init": [2]},
        {"precisions_init": [-np.eye(3)]},
    ],
)
def test_bad_options_are_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        GaussianMixture(**option).fit(X)


def test_annealing_finds_the_best_fit_of_s1(shared_data):
    data = np.loadtxt(shared_data / "clustering" / "s1.csv", delimiter=",", skiprows=1)[:, :2]
    fits = [GaussianMixture(15, annealing=True, random_state=seed).fit(data) for seed in range(3)]
    assert_allclose([fit.lower_bound_ for fit in fits], -25.9996, atol=2e-4)


@pytest.mark.parametrize("n_strips", [2, 3, 5])
@pytest.mark.parametrize(
    "options", [{}, {"annealing": True}, {"method": "mean_field"}, {"covariance_type": "tied"}]
)
def test_parallel_strips_are_not_cut_across(n_strips, options):
    points, truth = strips(np.random.default_rng(n_strips), n_strips)
    labels = GaussianMixture(n_strips, random_state=0, **options).fit_predict(points)
    assert adjusted_rand_score(truth, labels) > 0.99


@pytest.mark.parametrize(
    ("seed", "repeats"),
    [
        (0, True),
        (None, False),
        (np.random.default_rng(0), False),
        (np.random.RandomState(0), False),
    ],
)
def test_only_an_integer_seed_repeats_its_sample(seed, repeats):
    model = GaussianMixture(2, random_state=seed).fit(X)
    assert np.array_equal(model.sample(5)[0], model.sample(5)[0]) == repeats


def two_clusters(n_rows, n_columns, stretch=1.0):
    """Return training rows, fresh rows, and their score under independent columns."""
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(n_columns, n_columns)))[0]
    noise = rng.normal(size=(n_rows + 500, n_columns)) * stretch ** rng.uniform(-1, 1, n_columns)
    rows = noise @ axes + 3 * rng.normal(size=(2, n_columns))[np.arange(len(noise)) % 2]
    train, fresh = rows[:n_rows], rows[n_rows:]
    return train, fresh, independent_score(train, fresh)


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("n_rows", [8, 30, 33, 62, 66, 200])
def test_few_rows_for_the_columns_still_beat_independent_columns(n_rows, kind):
    train, fresh, independent = two_clusters(n_rows, 30)
    model = GaussianMixture(2, covariance_type=kind, n_init=2, random_state=0).fit(train)
    assert model.score(fresh) > independent


def test_shrinkage_keeps_the_correlations_that_the_rows_support():
    train, fresh, _ = two_clusters(70, 30, stretch=10)
    full, diagonal, plain = (
        GaussianMixture(2, random_state=0, **options).fit(train).score(fresh)
        for options in ({}, {"covariance_type": "diag"}, {"shrinkage": False})
    )
    assert full > max(diagonal, plain) + 5


@pytest.mark.parametrize("kind", ["full", "diag", "spherical"])
def test_a_lone_point_gets_a_typical_width_and_leaves_the_other_component_alone(kind):
    blob = np.random.default_rng(0).normal(size=(300, 4))
    model = GaussianMixture(2, covariance_type=kind, random_state=0).fit([*blob, [50] * 4])
    alone = GaussianMixture(covariance_type=kind).fit(blob)
    assert model.score([[51] * 4]) > -15
    assert_allclose(model.covariances_[model.weights_.argmax()], alone.covariances_[0])


@pytest.mark.parametrize("kind", TYPES)
def test_the_penalised_objective_rises_and_follows_the_unit(kind):
    rows = np.random.default_rng(1).normal(size=(14, 5))
    model = GaussianMixture(4, covariance_type=kind, max_iter=20, tol=0, random_state=0)
    trace, covariances = model.fit(rows).trace_, model.covariances_
    assert (np.diff(trace) > -1e-9).all()
    assert trace[-1] <= model.score_samples(rows).sum() + 1e-9
    assert_allclose(model.fit(1e3 * rows + 7).covariances_, 1e6 * covariances, rtol=1e-5, atol=1e-3)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "options", [*({"covariance_type": kind} for kind in TYPES), {"method": "mean_field"}]
)
def test_a_large_cluster_is_not_halved_at_the_cost_of_small_ones(options, seed):
    points, truth = apart(np.random.default_rng(seed), [1500, 400, 60, 40, 40], 8, 9)
    labels = GaussianMixture(5, random_state=0, **options).fit_predict(points)
    assert adjusted_rand_score(truth, labels) > 0.999


def independent_score(train, fresh):
    return norm.logpdf(fresh, train.mean(axis=0), train.std(axis=0)).sum(axis=1).mean()


@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
@pytest.mark.parametrize("n_ones", [0, 1])
def test_a_column_that_is_constant_in_a_component_allows_other_values(kind, n_ones):
    points, truth = apart(np.random.default_rng(0), [300, 300], 2, 10)
    flags = truth.astype(float)
    flags[:n_ones] = 0.01
    train = np.column_stack([points, flags])
    fresh = train.copy()
    fresh[::300, 2] = 1 - fresh[::300, 2]
    model = GaussianMixture(2, covariance_type=kind, random_state=0).fit(train)
    assert model.score(fresh) > independent_score(train, fresh)
    assert np.allclose(np.sort(model.means_[:, 2]), [0, 1], atol=1e-3)


def test_held_out_digits_beat_independent_pixels():
    train, fresh = np.split(np.random.default_rng(0).permutation(load_digits().data), [900])
    varying = train.std(axis=0) > 0
    model = GaussianMixture(10, covariance_type="diag", random_state=0).fit(train)
    assert model.score(fresh) > independent_score(train[:, varying], fresh[:, varying])


@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
@pytest.mark.parametrize(("n_clusters", "distance"), [(1, 0), (2, 1), (5, 1), (5, 5)])
def test_two_rows_to_a_component_still_beat_independent_columns(kind, n_clusters, distance):
    rng = np.random.default_rng(0)
    centres = distance * rng.normal(size=(n_clusters, 200))
    rows = centres[np.arange(300) % n_clusters] + rng.normal(size=(300, 200))
    train, fresh = np.split(rows * rng.uniform(1, 3, 200), [10])
    model = GaussianMixture(5, covariance_type=kind, random_state=0).fit(train)
    assert model.score(fresh) > independent_score(train, fresh)
    assert np.diff(model.trace_, prepend=-np.inf).min() > -1e-6


def test_pooling_keeps_the_one_column_that_parts_the_clusters():
    rows = np.random.default_rng(0).normal(size=(20, 50))
    rows[10:, 0] += 30
    means = GaussianMixture(2, random_state=0).fit(rows).means_
    assert_allclose(np.sort(means[:, 0]), [rows[:10, 0].mean(), rows[10:, 0].mean()], atol=0.05)
