"""Mixtures of trees on the density-estimation sets. This takes about two CPU minutes."""

from functools import partial

import numpy as np

from benchmarks.harness import Table, data_folder, duration, timed
from pgm_ext.models import MixtureOfTrees

# The number of components, and the published mean test log-likelihood.
REFERENCES = {
    "dna": (5, -85.452),
    "nltcs": (35, -6.080),
    "plants": (45, -12.819),
    "jester": (15, -53.155),
}


def density(name, part):
    path = data_folder("density") / f"{name}.{part}.data.gz"
    return np.loadtxt(path, delimiter=",", dtype=np.int8)


def run():
    table = Table(
        "Mixtures of trees",
        "`MixtureOfTrees(n_components)` with its defaults, fitted to the training rows alone. Mean "
        "test log-likelihood in nats; the references come from a public course report.",
        ["Set", "Columns", "Components", "pgm_ext", "Reference", "Fit (bar: 2 min)"],
    )
    for name, (n_components, reference) in REFERENCES.items():
        train = density(name, "train")
        model, seconds = timed(partial(MixtureOfTrees(n_components).fit, train))
        score = f"{model.score(density(name, 'test')):.3f}"
        table.add(name, train.shape[1], n_components, score, f"{reference:.3f}", duration(seconds))
    yield table
