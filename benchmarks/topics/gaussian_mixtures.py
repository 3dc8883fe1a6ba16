"""Gaussian mixtures beside scikit-learn's."""

import warnings
from unittest.mock import patch

import numpy as np
from sklearn import mixture
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from benchmarks.harness import Table, data_folder, duration, race, speedup, timed
from pgm_ext.cluster import GaussianMixture, mixture_search
from tests.cluster.planted import strips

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
        ["Strips", "pgm_ext", "From plain k-means only", "scikit-learn"],
        [parallel_strips(n_strips) for n_strips in (2, 3, 5)],
    )
