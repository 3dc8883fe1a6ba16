"""Labelled point sets for the default clusterers: each is a function of a generator."""

import numpy as np
from scipy.spatial.distance import pdist
from sklearn.datasets import make_circles, make_moons


def spaced(rng, n_centres, n_features, gap):
    """Draw centres at least `gap` apart, in a box so tight that many are hardly further."""
    centres, side = np.zeros((1, n_features)), gap / 4
    while len(centres) < n_centres:
        new, side = rng.uniform(-side, side, n_features), side * 1.002
        if np.linalg.norm(centres - new, axis=1).min() >= gap:
            centres = np.vstack([centres, new])
    return centres


def around(rng, centres, sizes, widths=1.0):
    labels = np.repeat(range(len(centres)), sizes)
    noise = rng.normal(size=(len(labels), len(centres[0])))
    return np.asarray(centres)[labels] + np.resize(widths, len(centres))[
        labels, None
    ] * noise, labels


def blobs(n_blobs, sizes, n_features, gap, widths=1.0):
    return lambda rng: around(rng, spaced(rng, n_blobs, n_features, gap), sizes, widths)


def sheared(rng):
    points, labels = blobs(4, 300, 2, 7)(rng)
    return points @ [[0.6, -0.6], [-0.4, 0.8]], labels


def unbalanced(rng):
    centres = [[0, 0], [9, 9], [18, 0], [90, 0], [120, 20], [120, -20], [150, 0], [90, 40]]
    return around(rng, centres, [2000] * 3 + [100] * 5, [1] * 3 + [3] * 5)


def strips(rng, n_strips, size=300):
    """Parallel strips, 50 times as long as they are wide, at any angle."""
    centres = np.column_stack([np.zeros(n_strips), 10 * np.arange(n_strips)])
    points, labels = around(rng, centres, size)
    return points * [50, 1] @ np.linalg.qr(rng.normal(size=(2, 2)))[0], labels


def apart(rng, sizes, n_features, gap, widths=1.0):
    """Blobs about Gaussian centres, the closest two of which are `gap` apart."""
    centres = rng.normal(size=(len(sizes), n_features))
    return around(rng, centres * gap / pdist(centres).min(), sizes, widths)


def changed(draw, change):
    def redraw(rng):
        points, labels = draw(rng)
        return change(points), labels

    return redraw


def resampled(rng):
    points, labels = blobs(5, 100, 2, 6)(rng)
    rows = rng.integers(len(points), size=2000)
    return points[rows], labels[rows]


def with_outliers(fraction, reach):
    """The outliers have the label -1, and are not scored."""

    def draw(rng):
        points, labels = blobs(6, 200, 2, 6)(rng)
        outliers = rng.uniform(-reach, reach, (int(fraction * len(points)), 2))
        return np.vstack([points, outliers]), np.append(labels, [-1] * len(outliers))

    return draw


def single(draw):
    def redraw(rng):
        points = draw(rng)
        return points, np.zeros(len(points), int)

    return redraw


def gaussian(n_points, n_features):
    return single(lambda rng: rng.normal(size=(n_points, n_features)))


TUNING = {
    "15 blobs of 40": blobs(15, 40, 2, 5),
    "31 blobs of 100": blobs(31, 100, 2, 4.2),
    "15 blobs of 330": blobs(15, 330, 2, 4.2),
    "50 clear blobs of 12": blobs(50, 12, 2, 12),
    "unbalanced": unbalanced,
    "unequal widths": blobs(3, 300, 2, 10, [0.3, 1, 2.5]),
    "sheared": sheared,
    "3 blobs in 1-D": blobs(3, 150, 1, 5),
    "8 blobs in 5-D": blobs(8, 150, 5, 6),
    "30 blobs in 7-D": blobs(30, 60, 7, 6),
    "5 blobs in 10-D": blobs(5, 100, 10, 7),
    "2 blobs in 50-D": blobs(2, 100, 50, 12),
    "2 close blobs in 50-D": blobs(2, 100, 50, 8),
    "rounded": changed(blobs(4, 500, 2, 6), np.round),
    "resampled": resampled,
    "10% outliers": with_outliers(0.1, 60),
    "moons": lambda rng: make_moons(600, noise=0.07, random_state=rng.integers(2**31)),
    "rings": lambda rng: make_circles(
        1000, factor=0.3, noise=0.04, random_state=rng.integers(2**31)
    ),
    "Gaussian, 30 x 2": gaussian(30, 2),
    "Gaussian, 500 x 1": gaussian(500, 1),
    "Gaussian, 3,000 x 2": gaussian(3000, 2),
    "Gaussian, 500 x 5": gaussian(500, 5),
    "Gaussian, 300 x 30": gaussian(300, 30),
    "big and small": blobs(3, [2000, 20, 10], 2, 8),
    "overlapping": blobs(15, 330, 2, 3.3),
    "long Gaussian": changed(gaussian(1000, 2), lambda points: points * [20, 1]),
    "square": single(lambda rng: rng.uniform(size=(1000, 2))),
}
HELD_OUT = {
    "20 blobs of 150": blobs(20, 150, 2, 4.5),
    "50 clear blobs of 40": blobs(50, 40, 2, 9),
    "100 clear blobs of 200": blobs(100, 200, 2, 8),
    "sizes from 30 to 1,000": blobs(6, [1000, 500, 250, 120, 60, 30], 2, 6),
    "widths from 0.5 to 2": blobs(8, 150, 2, 8, [0.5, 1, 1.5, 2]),
    "stretched, in 3-D": changed(blobs(5, 200, 3, 8), lambda points: points * [3e-6, 1e-6, 1e-6]),
    "10 blobs in 3-D": blobs(10, 80, 3, 5.5),
    "16 blobs in 32-D": blobs(16, 64, 32, 12),
    "5 unequal blobs in 100-D": lambda rng: apart(
        rng, [110, 70, 55, 40, 25], 100, 10, [1.3, 0.4, 0.9, 0.7, 1]
    ),
    "4 groups of 3": blobs(4, 3, 3, 20),
    "2 blobs in 15-D": blobs(2, 40, 15, 9),
    "rounded, in 1-D": changed(blobs(2, 400, 1, 6), lambda points: np.round(2 * points)),
    "far outliers": with_outliers(0.02, 1e5),
    "Gaussian, 100 x 3": gaussian(100, 3),
    "Gaussian, 20,000 x 1": gaussian(20_000, 1),
    "Gaussian, 5,000 x 10": gaussian(5000, 10),
    "Gaussian, 60 x 200": gaussian(60, 200),
    "rounded Gaussian": changed(gaussian(2000, 3), lambda points: np.round(3 * points)),
    "Student's t": single(lambda rng: rng.standard_t(3, (2000, 2))),
}
