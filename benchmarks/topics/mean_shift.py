"""Gaussian mean shift beside the flat-kernel mean shifts of scikit-learn and mlpack."""

import tracemalloc

import mlpack
import numpy as np
from sklearn.cluster import MeanShift
from sklearn.datasets import make_blobs

from benchmarks.harness import Table, data_folder, duration, megabytes, race, speedup, timed
from pgm_ext.cluster import GaussianMeanShift
from tests.oracles.clustering import mean_shift_ends

SIZES = [(3000, 2), (3000, 5), (10_000, 4), (100_000, 2), (100_000, 3)]
SIDES = {2: 30, 3: 12, 4: 8}


def uniform(n_features):
    return np.random.default_rng(0).uniform(0, SIDES[n_features], (10_000, n_features))


def blobs(n_points, n_features, reach=10):
    box = (-reach, reach)
    return make_blobs(n_points, n_features, centers=10, center_box=box, random_state=1)[0]


def check_sample(model, points, bandwidth, size):
    ends = mean_shift_ends(points[:size], points, bandwidth)
    assert np.allclose(ends, model.cluster_centers_[model.labels_[:size]], 0, 1e-4 * bandwidth)


def beside_peers(name, points, bandwidth, with_sklearn=True):
    model = GaussianMeanShift(bandwidth)
    ours, flat = race(
        lambda: model.fit(points),
        lambda: mlpack.mean_shift(input_=points, radius=2.0 * bandwidth),
        budget=0.5,
    )
    check_sample(model, points, bandwidth, 200_000 // len(points))
    slow = "", ""
    if with_sklearn:
        theirs = timed(lambda: MeanShift(bandwidth=2 * bandwidth, bin_seeding=True).fit(points))[1]
        slow = duration(theirs), speedup(theirs, ours)
    times = *slow, duration(flat), speedup(flat, ours)
    return name, len(model.cluster_centers_), duration(ours), *times


def growth(n_points, n_features):
    points = blobs(n_points, n_features, reach=4)
    seconds = timed(lambda: GaussianMeanShift(1).fit(points))[1]
    tracemalloc.start()
    GaussianMeanShift(1).fit(points)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{n_points:,} x {n_features}", duration(seconds), megabytes(peak)


def run():
    s1 = np.loadtxt(data_folder("clustering") / "s1.csv", delimiter=",", skiprows=1)[:, :2]
    yield Table(
        "Mean shift",
        "s1 at bandwidth 30,000, and at bandwidth 1 ten unit Gaussians or a cube of side 30, 12 "
        "or 8. The peers use a flat kernel of twice that radius, climb from binned seeds only, and "
        "give each point the nearest mode. A sample of our labels is checked against the plain "
        "iteration. scikit-learn is timed once, and left out where it takes longest.",
        ["Data", "Modes", "pgm_ext", "scikit-learn", "Speed-up", "mlpack", "Speed-up"],
        [
            beside_peers("s1", s1, 30_000),
            *(beside_peers(f"{n:,} x {d}", blobs(n, d), 1) for n, d in SIZES),
            *(
                beside_peers(f"10,000 x {d}, overlapping", blobs(10_000, d, 4), 1, d == 2)
                for d in (2, 4, 5)
            ),
            *(beside_peers(f"10,000 x {d}, uniform", uniform(d), 1, d == 2) for d in SIDES),
        ],
    )
    yield Table(
        "Growth of mean shift",
        "Ten overlapping unit Gaussians at bandwidth 1. Memory is the most that a fit holds.",
        ["Data", "Time", "Memory"],
        [growth(n, d) for d in (2, 4) for n in (10_000, 100_000)] + [growth(1_000_000, 2)],
    )
