"""AutoInference on the UAI 2014 instances, and exact inference on large sparse models."""

import math
import warnings
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import Table, data_folder, duration, megabytes, race, timed
from pgm_ext import TooLargeError
from pgm_ext.inference import AutoInference, ExactInference, LoopyBeliefPropagation
from pgm_ext.networks.domain import Domain
from pgm_ext.networks.tables import FactorTables
from pgm_ext.readwrite.uai import read_uai, read_uai_evidence


def load(path):
    """Return an instance's model and evidence."""
    return read_uai(path), read_uai_evidence(path.with_suffix(".uai.evid"))


def reference(path):
    """Return an instance's published marginals, zero-padded, and its log10 Z."""
    words, rows = path.with_suffix(".uai.MAR").read_text().split()[2:], []
    while words:
        size = int(words[0])
        rows.append(words[1 : size + 1])
        del words[: size + 1]
    width = max(map(len, rows))
    marginals = np.array([row + ["0"] * (width - len(row)) for row in rows], float)
    return marginals, float(path.with_suffix(".uai.PR").read_text().split()[-1])


def total_variation(found, truth):
    """Return the mean over the variables."""
    return abs(found - truth).sum(axis=1).mean() / 2


def with_peak_memory(call):
    """Return a call's result and CPU time, and this process's peak resident bytes during it."""
    Path("/proc/self/clear_refs").write_text("5")
    result, seconds = timed(call)
    kibibytes = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    return result, seconds, 1024 * int(kibibytes)


def infer(engine, model, evidence=None, **options):
    with warnings.catch_warnings(action="ignore"):
        return engine(model, **options).infer(evidence, show_progress=False)


def instances():
    table = Table(
        "AutoInference on the UAI 2014 instances",
        "With its defaults, including compiling and ordering. The error is the mean total "
        "variation from the competition's marginals, which like its log Z are rounded to six "
        "digits. Memory is the whole process's.",
        ["Instance", "Variables", "Method", "Time", "Peak memory", "Error", "Error in log10 Z"],
    )
    results = []
    for path in sorted(data_folder("uai").glob("*.uai")):
        (model, evidence), (marginals, log10_z) = load(path), reference(path)
        posterior, seconds, peak = with_peak_memory(partial(infer, AutoInference, model, evidence))
        error = total_variation(posterior.marginals, marginals)
        gap = abs(posterior.log_partition / math.log(10) - log10_z)
        cost = duration(seconds), megabytes(peak)
        table.add(path.stem, len(model), posterior.method, *cost, f"{error:.0e}", f"{gap:.0e}")
        results.append((seconds, peak, error))
    (slowest, largest, _), mean = np.max(results, axis=0), np.mean(results, axis=0)[2]
    cost = duration(slowest), megabytes(largest)
    table.add("Worst cost, mean error", "", "", *cost, f"{mean:.0e}", "")
    return table


def attempt(model):
    """Return the exact posterior, or None if it does not fit."""
    try:
        return ExactInference(model).infer()
    except TooLargeError:
        return None


def pairwise(pairs, scale=1.0):
    """Return binary variables under a random table for each pair."""
    n = int(pairs.max()) + 1
    tables = np.random.default_rng(0).normal(0, scale, size=(len(pairs), 2, 2))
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


def easy():
    model = pairwise(grid(224, 224), scale=0.4)
    calls = [partial(infer, engine, model) for engine in (AutoInference, LoopyBeliefPropagation)]
    assert calls[0]().method == "LoopyBeliefPropagation"
    return Table(
        "A large, weakly coupled model",
        "AutoInference runs belief propagation, checks it, and stops.",
        ["Factors", "AutoInference", "LoopyBeliefPropagation"],
        [[f"{model.n_factors:,}", *map(duration, race(*calls, repeats=2))]],
    )


def run():
    yield easy()
    yield scaling()
    yield instances()
