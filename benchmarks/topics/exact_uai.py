"""The junction tree on the UAI 2014 instances, and on large sparse models."""

import math
from functools import partial

import numpy as np

from benchmarks.harness import Table, data_folder, duration, timed
from pgm_ext import TooLargeError
from pgm_ext.inference import ExactInference
from pgm_ext.networks.domain import Domain
from pgm_ext.networks.tables import FactorTables
from pgm_ext.readwrite.uai import read_uai, read_uai_evidence


def reference(path):
    """Return an instance's published marginals, end to end, and its log10 Z."""
    words = path.with_suffix(".uai.MAR").read_text().split()[2:]
    marginals = []
    while words:
        size = int(words[0])
        marginals += words[1 : size + 1]
        del words[: size + 1]
    return np.array(marginals, float), float(path.with_suffix(".uai.PR").read_text().split()[-1])


def attempt(model, evidence=None):
    """Return the posterior, or None if it does not fit."""
    try:
        return ExactInference(model).infer(evidence)
    except TooLargeError:
        return None


def instances():
    table = Table(
        "Exact marginals of the UAI 2014 instances",
        "Under the default memory limit, including compiling and ordering. Errors are against the "
        "competition's answers, which are rounded to six digits.",
        ["Instance", "Variables", "Time", "Largest error", "Error in log10 Z"],
    )
    for path in sorted(data_folder("uai").glob("*.uai")):
        model, evidence = read_uai(path), read_uai_evidence(path.with_suffix(".uai.evid"))
        posterior, seconds = timed(partial(attempt, model, evidence))
        errors = ["refused", ""]
        if posterior is not None:
            marginals, log10_z = reference(path)
            found = np.concatenate([posterior.belief(i) for i in range(len(posterior))])
            gaps = abs(found - marginals).max(), posterior.log_partition / math.log(10) - log10_z
            errors = [f"{abs(gap):.0e}" for gap in gaps]
        table.add(path.stem, len(model), duration(seconds), *errors)
    return table


def pairwise(pairs):
    """Return binary variables under a random table for each pair."""
    n = int(pairs.max()) + 1
    tables = np.random.default_rng(0).normal(size=(len(pairs), 2, 2))
    return FactorTables.from_groups(Domain(range(n), np.full(n, 2)), [pairs], [tables])


def grid(height, width):
    cells = np.arange(height * width).reshape(height, width)
    across = np.stack([cells[:, :-1].ravel(), cells[:, 1:].ravel()], axis=1)
    return np.concatenate([across, np.stack([cells[:-1].ravel(), cells[1:].ravel()], axis=1)])


def wheel(n):
    rim = grid(1, n) + 1
    return np.concatenate([rim, rim * [0, 1], [[n, 1]]])


def scaling():
    table = Table(
        "Large sparse models",
        "All marginals of binary pairwise models from their flat tables, or the refusal.",
        ["Graph", "Factors", "Time", "Outcome"],
    )
    graphs = {
        "chain": grid(1, 100_001),
        "wheel": wheel(50_000),
        "4 x 1,500 grid": grid(4, 1500),
        "4 x 15,000 grid": grid(4, 15_000),
        "20 x 20 grid": grid(20, 20),
        "complete, 1,000 variables": np.stack(np.triu_indices(1000, 1), axis=1),
        "1,000 x 1,000 grid": grid(1000, 1000),
    }
    for name, pairs in graphs.items():
        posterior, seconds = timed(partial(attempt, pairwise(pairs)))
        table.add(name, f"{len(pairs):,}", duration(seconds), "solved" if posterior else "refused")
    return table


def run():
    yield scaling()
    yield instances()
