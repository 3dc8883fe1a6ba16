"""Every clusterer, and its peers, on labelled public sets and on planted ones."""

from unittest.mock import patch

import mlpack
import numpy as np
from sklearn import cluster, mixture
from sklearn.metrics import adjusted_rand_score

from benchmarks.harness import Table, data_folder, duration, race, timed
from pgm_ext.cluster import LBG, GaussianMeanShift, GaussianMixture, TreeClustering, peaks
from tests.cluster.planted import HELD_OUT, TUNING, blobs

SETS = ["s1", "aggregation", "flame", "jain", "faithful"]
ABLATED = [
    "15 blobs of 40",
    "big and small",
    "long Gaussian",
    "rounded",
    "resampled",
    "30 blobs in 7-D",
    "2 close blobs in 50-D",
]
PARTS_OFF = {
    "Nothing": {"SCALES": peaks.SCALES},
    "Merging of peaks": {"LEAST_PERSISTENCE": 1e-9, "NOISE": 0},
    "A threshold that grows with the peaks": {"NOISE": 0},
    "Allowance for even spacing": {"LEAST_DISPERSION": 1},
    "Allowance for dimension": {"_kernel_noise": lambda *_: 1.0},
    "Wider scales": {"SCALES": (1.0,)},
    "Principal components": {"_leading_components": lambda points: None},
    "Care for ties": {"representatives": lambda points, weights: (points, weights)},
}


def methods(n_clusters):
    """Return a function from points to labels for each method."""
    estimators = {
        "GaussianMeanShift": GaussianMeanShift(),
        "TreeClustering": TreeClustering(),
        "LBG (k)": LBG(n_clusters),
        "GaussianMixture, EM (k)": GaussianMixture(n_clusters, random_state=0),
        "GaussianMixture, annealed (k)": GaussianMixture(
            n_clusters, annealing=True, random_state=0
        ),
        "GaussianMixture, mean field (2k)": GaussianMixture(
            2 * n_clusters, method="mean_field", random_state=0
        ),
        "scikit-learn MeanShift": cluster.MeanShift(bin_seeding=True),
        "scikit-learn HDBSCAN": cluster.HDBSCAN(copy=True),
        "scikit-learn KMeans (k)": cluster.KMeans(n_clusters, random_state=0),
        "scikit-learn GaussianMixture (k)": mixture.GaussianMixture(n_clusters, random_state=0),
        "scikit-learn BayesianGaussianMixture (2k)": mixture.BayesianGaussianMixture(
            n_components=2 * n_clusters, max_iter=1000, random_state=0
        ),
    }

    def flat(points):
        result = mlpack.mean_shift(input_=points, labels_only=True)
        return result["output"].ravel()

    return {name: model.fit_predict for name, model in estimators.items()} | {"mlpack": flat}


def public(name):
    return np.loadtxt(data_folder("clustering") / f"{name}.csv", delimiter=",", skiprows=1)


def column(name):
    table = public(name)
    points, truth = table[:, :2].copy(), table[:, 2] if name != "faithful" else None
    if truth is None:  # minutes of eruption and of waiting differ in scale
        points /= points.std(axis=0)

    def cell(method):
        found = []
        [seconds] = race(lambda: found.append(method(points)), repeats=3, budget=0.2)
        index = "n/a" if truth is None else f"{adjusted_rand_score(truth, found[0]):.3f}"
        return f"{index}, {len(set(found[0]))}, {duration(seconds)}"

    n_clusters = 2 if truth is None else len(set(truth))
    return {label: cell(method) for label, method in methods(n_clusters).items()}


def mean_index(method, samples):
    """Average the adjusted Rand index, leaving planted outliers out."""
    indices = [adjusted_rand_score(y[y >= 0], method(x)[y >= 0]) for x, y in samples]
    return f"{np.mean(indices):.2f}"


def draws(draw, n_draws=3):
    return [draw(np.random.default_rng(1000 + seed)) for seed in range(n_draws)]


def held_out():
    rivals = cluster.MeanShift(bin_seeding=True), cluster.HDBSCAN(copy=True)
    for name, draw in HELD_OUT.items():
        samples = draws(draw)
        ours = [mean_index(m.fit_predict, samples) for m in (GaussianMeanShift(), TreeClustering())]
        small = len(samples[0][0]) < 5000
        theirs = [mean_index(m.fit_predict, samples) if small else "slow" for m in rivals]
        yield name, *ours, *theirs, mean_index(lambda x: np.zeros(len(x)), samples)


def ablations():
    samples = {name: [(public(name)[:, :2], public(name)[:, 2])] for name in ("flame", "jain")}
    samples |= {name: draws((TUNING | HELD_OUT)[name]) for name in ABLATED}
    for name, change in PARTS_OFF.items():
        with patch.multiple(peaks, **change):
            yield name, *(mean_index(GaussianMeanShift().fit_predict, s) for s in samples.values())


def growth():
    for n_blobs, n_features in [(15, 2), (8, 5), (4, 20)]:
        for model in (GaussianMeanShift(), TreeClustering()):
            sizes = [n // n_blobs for n in (2000, 20_000, 200_000)]
            sets = [draws(blobs(n_blobs, size, n_features, 6), 1)[0][0] for size in sizes]
            times = np.array([timed(lambda: model.fit(x))[1] for x in sets])  # noqa: B023
            name, ratio = f"{n_blobs} blobs in {n_features}-D", max(times[1:] / times[:-1])
            yield type(model).__name__, name, *map(duration, times), f"{ratio:.1f}"


def run():
    columns = [column(name) for name in SETS]
    yield Table(
        "Clusterers on public sets",
        "Adjusted Rand index, clusters found and time, under default options. (k) marks a method "
        "that is told the true number of clusters: 15, 7, 2, 2, and 2 for faithful, which has no "
        "labels and is standardised. Every method chooses its own bandwidth. "
        "These sets were in view while our default widths and priors were chosen.",
        ["Method", *SETS],
        [[name, *(cells[name] for cells in columns)] for name in columns[0]],
    )
    yield Table(
        "Default clusterers on planted sets",
        "Mean adjusted Rand index over three fresh draws of the `HELD_OUT` sets of "
        "`tests/cluster/planted.py`. No threshold was fitted to these sets, but other draws of "
        "the two largest Gaussians, one in 32-D, and sets like those in 100-D and of 3 points, "
        "showed faults that were then mended. On a single cluster, any split scores 0.",
        ["Set", "GaussianMeanShift", "TreeClustering", "MeanShift", "HDBSCAN", "One cluster"],
        list(held_out()),
    )
    yield Table(
        "What each part of the default adds",
        "Mean adjusted Rand index of `GaussianMeanShift` with one part switched off.",
        ["Switched off", "flame", "jain", *ABLATED],
        list(ablations()),
    )
    yield Table(
        "Growth of the default clusterers",
        "The time of a fit, and the most that ten times the points multiply it by.",
        ["Method", "Data", "2,000 points", "20,000", "200,000", "Growth"],
        list(growth()),
    )
