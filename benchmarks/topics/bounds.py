"""The interval round log Z, annealing, and the corrections to mean field."""

import math
import warnings
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from benchmarks.harness import Table, data_folder, duration, race, timed
from benchmarks.topics.uai import reference
from pgm_ext.inference import (
    ExactInference,
    LoopyBeliefPropagation,
    MeanField,
    StructuredMeanField,
    TreeReweightedBeliefPropagation,
    saddle_point,
)
from pgm_ext.models import GridMRF
from pgm_ext.readwrite.uai import read_uai, read_uai_evidence
from tests.oracles.spins import frustrated, log_partition, spin_glass, spin_model


def glass_grid(side, coupling, seed, field=0.5):
    rng = np.random.default_rng(seed)
    weights = rng.normal(size=(side, side - 1)), rng.normal(size=(side - 1, side))
    unary = field * rng.normal(size=(side, side, 1)) * [-1, 1]
    return GridMRF(unary, 2 * coupling, edge_weights=weights)


def frustrated_models():
    results = []
    for seed in range(200):
        model, exact = spin_model(*frustrated(seed)), log_partition(*frustrated(seed))
        upper, lower = TreeReweightedBeliefPropagation(model).infer(), MeanField(model).infer()
        structured = StructuredMeanField(model).log_partition()
        holds = max(lower.log_partition, structured) - 1e-9 <= exact <= upper.log_partition + 1e-9
        results.append([upper.converged, holds, upper.n_iter])
    converged, holds, sweeps = np.transpose(results)
    return Table(
        "Bounds on 200 frustrated models",
        "Ten spins, with normal couplings of scale 0.5 to 4 on 40% to all of the pairs.",
        ["Upper bound converged", "Lower ≤ exact ≤ upper", "Median sweeps", "Most sweeps"],
        [[converged.sum(), holds.sum(), int(np.median(sweeps)), sweeps.max()]],
    )


def intervals():
    families = {}
    for path in sorted(data_folder("uai").glob("*.uai")):
        model, evidence = read_uai(path), read_uai_evidence(path.with_suffix(".uai.evid"))
        exact = reference(path)[1] * math.log(10)
        upper, seconds = timed(partial(TreeReweightedBeliefPropagation(model).infer, evidence))
        lower = StructuredMeanField(model, annealing=True).log_partition(evidence)
        assert lower - 0.01 <= exact <= upper.log_partition + 0.01  # the reference is rounded
        row = exact - lower, upper.log_partition - exact, upper.converged, seconds
        families.setdefault(path.stem.split("_")[0], []).append(row)
    table = Table(
        "The interval round log Z on the UAI 2014 instances",
        "Mean distances in nats from the published value. The lower bound is annealed structured "
        "mean field; convergence and time are those of the upper bound.",
        ["Family", "Below", "Above", "Converged", "Longest time"],
    )
    for name, rows in families.items():
        below, above, converged, seconds = np.transpose(rows)
        gaps = f"{max(below.mean(), 0):.2f}", f"{above.mean():.2f}"
        table.add(name, *gaps, f"{converged.sum():.0f} of {len(rows)}", duration(seconds.max()))
    return table


def annealing(engine):
    shortfalls = []
    for seed in range(10):
        grid = glass_grid(14, 1.0, seed, field=0.1)
        exact, tables = ExactInference(grid), grid.to_tables()
        total, best = exact.log_partition(), grid.log_weight(exact.decode())
        runs = [engine(tables, annealing=on) for on in (False, True)]
        shortfalls.append(
            [run.log_partition() - total for run in runs]
            + [grid.log_weight(run.decode().reshape(14, 14)) - best for run in runs]
        )
    return engine.__name__, *(f"{value:+.2f}" for value in np.mean(shortfalls, axis=0))


def corrections(coupling):
    errors = []
    for seed in range(10):
        glass = spin_glass(seed, coupling=coupling)
        result = saddle_point(spin_model(*glass))
        errors.append([result.mean_field, result.gaussian, result.tap] - log_partition(*glass))
    return coupling, *(f"{error:.1e}" for error in np.abs(errors).mean(axis=0))


def scaling(side):
    tables = glass_grid(side, 0.3, seed=0).to_tables()
    engines = TreeReweightedBeliefPropagation(tables), LoopyBeliefPropagation(tables)
    calls = *(engine.infer for engine in engines), partial(saddle_point, tables)
    return f"{side} x {side}", *map(duration, race(*calls, repeats=3, budget=1))


def run():
    engines = MeanField, StructuredMeanField, LoopyBeliefPropagation
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        yield frustrated_models()
        yield Table(
            "Annealing",
            "Mean errors in nats on ten 14 x 14 spin glasses, as factor tables: of log Z, and of "
            "the decoded state's log weight against the most probable one's.",
            ["Engine", "log Z", "log Z, annealed", "Decoded", "Decoded, annealed"],
            [annealing(engine) for engine in engines],
        )
        yield Table(
            "Corrections to mean field",
            "Mean absolute error in log Z on ten complete graphs of ten spins.",
            ["Scale of the couplings", "Mean field", "Saddle point", "TAP"],
            [corrections(coupling) for coupling in (0.01, 0.03, 0.1, 0.3)],
        )
        yield Table(
            "Bounds and corrections, by size",
            "Binary grids as factor tables, each method run to convergence.",
            ["Grid", "Tree-reweighted", "Loopy belief propagation", "`saddle_point`"],
            [scaling(side) for side in (8, 64, 256)],
        )
        yield intervals()
