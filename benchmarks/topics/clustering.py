"""Every clusterer, and its peers, on the labelled public sets."""

import mlpack
import numpy as np
from sklearn import cluster, mixture
from sklearn.metrics import adjusted_rand_score

from benchmarks.harness import Table, data_folder, duration, race
from pgm_ext.cluster import LBG, GaussianMeanShift, GaussianMixture, TreeClustering

SETS = ["s1", "aggregation", "flame", "jain", "faithful"]


def methods(n_clusters, bandwidth):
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
        "scikit-learn MeanShift": cluster.MeanShift(bandwidth=2 * bandwidth, bin_seeding=True),
        "scikit-learn KMeans (k)": cluster.KMeans(n_clusters, random_state=0),
        "scikit-learn GaussianMixture (k)": mixture.GaussianMixture(n_clusters, random_state=0),
        "scikit-learn BayesianGaussianMixture (2k)": mixture.BayesianGaussianMixture(
            n_components=2 * n_clusters, max_iter=1000, random_state=0
        ),
    }

    def flat(points):
        result = mlpack.mean_shift(input_=points, radius=2 * bandwidth, labels_only=True)
        return result["output"].ravel()

    return {name: model.fit_predict for name, model in estimators.items()} | {"mlpack": flat}


def column(name):
    table = np.loadtxt(data_folder("clustering") / f"{name}.csv", delimiter=",", skiprows=1)
    points, truth = table[:, :2].copy(), table[:, 2] if name != "faithful" else None
    if truth is None:  # minutes of eruption and of waiting differ in scale
        points /= points.std(axis=0)
    bandwidth = float(GaussianMeanShift().fit(points).bandwidth_)

    def cell(method):
        found = []
        [seconds] = race(lambda: found.append(method(points)), repeats=3, budget=0.2)
        index = "n/a" if truth is None else f"{adjusted_rand_score(truth, found[0]):.3f}"
        return f"{index}, {len(set(found[0]))}, {duration(seconds)}"

    n_clusters = 2 if truth is None else len(set(truth))
    return {label: cell(method) for label, method in methods(n_clusters, bandwidth).items()}


def run():
    columns = [column(name) for name in SETS]
    yield Table(
        "Clusterers on public sets",
        "Adjusted Rand index, clusters found and time, under default options. (k) marks a method "
        "that is told the true number of clusters: 15, 7, 2, 2, and 2 for faithful, which has no "
        "labels and is standardised. The flat-kernel mean shifts get twice our bandwidth. "
        "These sets were in view while our default widths and priors were chosen.",
        ["Method", *SETS],
        [[name, *(cells[name] for cells in columns)] for name in columns[0]],
    )
