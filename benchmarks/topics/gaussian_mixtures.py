"""Gaussian mixtures beside scikit-learn's."""

import warnings
from unittest.mock import patch

import numpy as np
from scipy.stats import norm
from sklearn import datasets, mixture
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from benchmarks.harness import Table, data_folder, duration, race, speedup, timed
from pgm_ext.cluster import GaussianMixture, mixture_priors, mixture_search, shrinkage
from tests.cluster.planted import apart, strips

TWENTY = {"max_iter": 20, "tol": 0, "random_state": 0}


def blobs(n_points, n_features, n_components):
    return make_blobs(n_points, n_features, centers=n_components, cluster_std=3, random_state=0)[0]


def timing(name, points, ours, theirs):
    mine = race(lambda: ours.fit(points), budget=0.5)[0]
    other = timed(lambda: theirs.fit(points))[1]
    other = race(lambda: theirs.fit(points), budget=0.5)[0] if other < 0.5 else other
    size = "{:,} x {}, {}".format(*points.shape, ours.n_components)
    scores = (f"{model.score(points):.6f}" for model in (ours, theirs))
    return name, size, duration(mine), duration(other), speedup(other, mine), *scores


def same_start(kind, n_points, n_features, n_components):
    points = blobs(n_points, n_features, n_components)
    precisions = np.eye(n_features) if kind == "full" else np.ones(n_features)
    options = TWENTY | {
        "covariance_type": kind,
        "weights_init": np.full(n_components, 1 / n_components),
        "means_init": points[:n_components],
        "precisions_init": np.stack([precisions / 9] * n_components),
    }
    ours = GaussianMixture(n_components, **options)
    theirs = mixture.GaussianMixture(n_components, reg_covar=0, **options)
    row = timing(f"EM, {kind}, same start", points, ours, theirs)
    assert np.isclose(ours.score(points), theirs.score(points), rtol=1e-9)
    assert np.diff(ours.trace_).min() > -1e-6
    return row


def own_start(method, peer, n_points):
    ours, theirs = GaussianMixture(16, method=method, **TWENTY), peer(n_components=16, **TWENTY)
    name = "EM" if method == "em" else "Mean field"
    row = timing(f"{name}, full, own start", blobs(n_points, 8, 16), ours, theirs)
    assert np.diff(ours.trace_).min() > -1e-6
    return row


def annealing():
    s1 = np.loadtxt(data_folder("clustering") / "s1.csv", delimiter=",", skiprows=1)[:, :2]
    models = {
        "Annealing": GaussianMixture(15, annealing=True),
        "k-means start": GaussianMixture(15),
        "scikit-learn": mixture.GaussianMixture(15, tol=1e-4),
    }
    runs = {
        name: [timed(lambda: m.set_params(random_state=s).fit(s1).score(s1)) for s in range(10)]  # noqa: B023
        for name, m in models.items()
    }
    best = np.array(list(runs.values()))[..., 0].max()
    for name, results in runs.items():
        scores, times = np.transpose(results)
        yield name, f"{scores.max():.4f}", (scores > best - 1e-3).sum(), duration(times.mean())


def strips_found(cls, n_strips):
    n_found = 0
    for seed in range(100, 120):
        points, truth = strips(np.random.default_rng(seed), n_strips)
        labels = cls(n_strips, random_state=seed).fit_predict(points)
        n_found += adjusted_rand_score(truth, labels) > 0.95
    return n_found


def parallel_strips(n_strips):
    with patch.object(mixture_search, "LEAST_ELONGATION", np.inf):
        plain = strips_found(GaussianMixture, n_strips)
    peer = strips_found(mixture.GaussianMixture, n_strips)
    return n_strips, strips_found(GaussianMixture, n_strips), plain, peer


def unequal_blobs(sizes, n_features):
    def n_found(cls):
        draws = (apart(np.random.default_rng(s), sizes, n_features, 8) for s in range(100, 120))
        model = cls(len(sizes), random_state=0)
        return sum(adjusted_rand_score(y, model.fit_predict(X)) > 0.995 for X, y in draws)

    with patch.object(mixture_search, "regroup", return_value=None):
        plain = n_found(GaussianMixture)
    name = ", ".join(map(str, sizes))
    return name, n_features, n_found(GaussianMixture), plain, n_found(mixture.GaussianMixture)


def scarce_sets():
    """Yield a name, rows in random order, how many of them to train on, and the components."""
    rng = np.random.default_rng(7)
    for n_rows, stretch in [(50, 1), (50, 10), (130, 10), (600, 10)]:
        axes = np.linalg.qr(rng.normal(size=(60, 60)))[0] * stretch ** rng.uniform(-1, 1, 60)
        centres = 2 * rng.normal(size=(2, 60))[rng.integers(2, size=2000)]
        name = "Round clusters" if stretch == 1 else "Long clusters"
        yield name, centres + rng.normal(size=(2000, 60)) @ axes.T, n_rows, 2
    yield "Wine", rng.permutation(datasets.load_wine().data), 80, 3
    yield "Breast cancer", rng.permutation(datasets.load_breast_cancer().data), 70, 2
    yield "Noise", rng.normal(size=(500, 200)), 10, 5
    centres = rng.normal(size=(3, 200))[np.arange(500) % 3]
    yield "Three clusters", centres + rng.normal(size=(500, 200)), 12, 5
    digits = rng.permutation(datasets.load_digits().data)
    yield "Digits, diagonal", digits[:, digits[:900].std(axis=0) > 0], 900, 10, "diag"


def few_rows(name, rows, n_rows, n_components, kind="full"):
    train, fresh = rows[:n_rows], rows[n_rows:]

    def score(cls=GaussianMixture, **options):
        model = cls(n_components, covariance_type=kind, random_state=0, **options)
        return model.fit(train).score(fresh)

    with patch.object(mixture_priors, "is_wide", return_value=False):
        unpooled = score()
        with patch.object(shrinkage, "FEWEST_VALIDATED", np.inf):
            unchosen = score()
    independent = norm.logpdf(fresh, train.mean(axis=0), train.std(axis=0)).sum(axis=1).mean()
    scores = score(), unpooled, unchosen, score(shrinkage=False)
    scores += score(mixture.GaussianMixture), independent
    return name, f"{n_rows} x {rows.shape[1]}, {n_components}", *(f"{s:,.1f}" for s in scores)


def run():
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        rows = [
            own_start("em", mixture.GaussianMixture, 100_000),
            same_start("full", 100_000, 8, 16),
            same_start("diag", 100_000, 8, 16),
            same_start("full", 300, 2, 3),
            same_start("full", 10_000, 64, 4),
            own_start("mean_field", mixture.BayesianGaussianMixture, 30_000),
        ]
    yield Table(
        "Gaussian mixtures",
        "Whole fits of 20 iterations, and the mean log-likelihood that each reaches.",
        ["Fit", "Data, components", "pgm_ext", "scikit-learn", "Speed-up", "Ours", "Theirs"],
        rows,
    )
    yield Table(
        "Annealing on s1",
        "Fifteen full components, from ten seeds.",
        ["Start", "Best mean log-likelihood", "Seeds within 0.001 of the best", "Time of a fit"],
        list(annealing()),
    )
    yield Table(
        "Parallel strips",
        "Of 20 draws of strips at any angle, those that a default fit recovers.",
        ["Strips", "pgm_ext", "Without the metric", "scikit-learn"],
        [parallel_strips(n_strips) for n_strips in (2, 3, 5)],
    )
    yield Table(
        "Blobs of unequal sizes",
        "Of 20 draws of unit blobs at least 8 apart, those that a default fit recovers. Looking "
        "for gaps takes about a millisecond, and judging a regrouped start a few more, which "
        "shows only in the smallest fits.",
        ["Sizes", "Dimensions", "pgm_ext", "Without split and merge", "scikit-learn"],
        [
            unequal_blobs([2000, 500, 100, 50, 50], 10),
            unequal_blobs([3000, 30, 30], 3),
            unequal_blobs([1000, 1000, 60, 40, 30, 20], 6),
        ],
    )
    yield Table(
        "Few rows for the columns",
        "The mean log-likelihood of fresh rows, under full covariances unless stated. A fixed "
        "prior is three points of a typical cluster, in place of pooling and cross-validation.",
        [
            "Set",
            "Data, components",
            "pgm_ext",
            "No pooling",
            "Fixed prior",
            "No prior",
            "scikit-learn",
            "Independent",
        ],
        [few_rows(*case) for case in scarce_sets()],
    )
