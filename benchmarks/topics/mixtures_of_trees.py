"""Mixtures of trees on the density-estimation sets."""

from functools import partial

import numpy as np

from benchmarks.harness import Table, data_folder, duration, race, timed
from pgm_ext.models import MixtureOfTrees
from tests.oracles.modes import plant_modes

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
    yield real_sets()
    yield few_rows()


def real_sets():
    table = Table(
        "Mixtures of trees",
        "`MixtureOfTrees(n_components)` with its defaults, fitted to the training rows alone. Mean "
        "test log-likelihood in nats; the references come from a public course report.",
        ["Set", "Columns", "Components", "pgm_ext", "Reference", "Fit"],
    )
    for name, (n_components, reference) in REFERENCES.items():
        train = density(name, "train")
        model, seconds = timed(partial(MixtureOfTrees(n_components).fit, train))
        score = f"{model.score(density(name, 'test')):.3f}"
        table.add(name, train.shape[1], n_components, score, f"{reference:.3f}", duration(seconds))
    return table


def few_rows():
    table = Table(
        "Mixtures of two trees on few rows",
        "Mean held-out log-likelihood in nats, on noisy copies of prototypes with these masses. "
        "The Chow-Liu tree has one imaginary row. Whole trees have `edge_penalty=0`. The time "
        "is the default's.",
        [
            "Rows x columns",
            "Masses",
            "Truth",
            "Independent",
            "Chow-Liu",
            "Default",
            "Whole trees",
            "Fit",
        ],
    )
    for n_rows, n_columns, masses in (30, 50, (1,)), (300, 30, (1,)), (40, 80, (1, 3)):
        data = plant_modes(n_rows, n_columns, masses, noise=0.3, seed=11)
        models = (
            MixtureOfTrees(1, shrinkage=0, equivalent_sample_size=1),
            MixtureOfTrees(2),
            MixtureOfTrees(2, edge_penalty=0),
        )
        scores = data.truth, data.independent, *(m.fit(data.train).score(data.test) for m in models)
        [seconds] = race(partial(models[1].fit, data.train))
        cells = (f"{value:.2f}" for value in scores)
        table.add(f"{n_rows} x {n_columns}", ":".join(map(str, masses)), *cells, duration(seconds))
    return table
