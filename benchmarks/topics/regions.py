"""Region graphs: agreement with libDAI, CCCP on frustrated models, and the cost of a sweep."""

import warnings
from functools import partial

import numpy as np

from benchmarks.harness import Table, data_folder, duration, race, timed
from pgm_ext.inference import (
    CCCP,
    GeneralizedBeliefPropagation,
    LoopyBeliefPropagation,
    RegionGraph,
)
from pgm_ext.models import GridMRF
from pgm_ext.networks.evidence import Evidence
from tests.oracles.libdai import read_fg
from tests.oracles.tables import ising


def sweeps():
    table = Table(
        "Plaquettes on a binary grid",
        "CPU time on factor tables, beside a sweep of our loopy belief propagation.",
        ["Grid", "Building the regions", "Plaquette sweep", "Loopy sweep", "Ratio"],
    )
    for side in (32, 64, 128):
        tables = GridMRF(np.random.default_rng(0).normal(size=(side, side, 2)), 0.5).to_tables()
        engines = (
            GeneralizedBeliefPropagation(tables, regions="plaquettes"),
            LoopyBeliefPropagation(tables),
        )
        runs = [engine.solver.start(Evidence.parse(tables.domain)) for engine in engines]
        ours, loopy = race(*(partial(run.sweep, 1.0) for run in runs))
        _, building = timed(partial(RegionGraph, tables, "plaquettes"))
        table.add(f"{side}x{side}", *map(duration, (building, ours, loopy)), f"{ours / loopy:.1f}")
    return table


def frustrated():
    table = Table(
        "200 frustrated 4x4 Ising models",
        "Normal couplings of scale 1 to 4 and fields of scale 0.3; default options.",
        ["Regions", "Message passing converged", "CCCP converged", "Largest fall in CCCP's log Z"],
    )
    models = [ising(4, 1 + seed % 4, 0.3, seed) for seed in range(200)]
    for regions in ("bethe", "plaquettes"):
        with warnings.catch_warnings(action="ignore"):
            single = [GeneralizedBeliefPropagation(m, regions=regions).infer() for m in models]
        double = [CCCP(model, regions=regions).infer() for model in models]
        fall = max((-np.diff(posterior.trace)).max(initial=0) for posterior in double)
        counts = (sum(posterior.converged for posterior in found) for found in (single, double))
        table.add(regions, *counts, f"{fall:.0e}")
    return table


def reference():
    table = Table(
        "libDAI's testfast.fg",
        "Log Z minus the exact value, beside the figure in libDAI's regression output.",
        ["Regions", "libDAI", "GeneralizedBeliefPropagation", "CCCP"],
    )
    model = read_fg(data_folder("libdai") / "testfast.fg")
    for regions, theirs in (("bethe", 7.187e-4), ("plaquettes", -1.179e-5)):
        engines = (
            engine(model, regions=regions) for engine in (GeneralizedBeliefPropagation, CCCP)
        )
        ours = [engine.log_partition() - 14.32823328 for engine in engines]
        assert np.allclose(ours, theirs, rtol=0, atol=1e-6)
        table.add(regions, *(f"{error:+.3e}" for error in (theirs, *ours)))
    return table


def run():
    yield sweeps()
    yield frustrated()
    yield reference()
