"""Each method of AutoInference on each form, beside the plain approximation."""

import itertools
import warnings
from functools import partial
from unittest.mock import patch

import numpy as np

from benchmarks.harness import Table, data_folder, duration, race, timed
from benchmarks.topics.uai import grid, load, pairwise, reference, total_variation
from pgm_ext.inference import (
    AutoInference,
    BeamSearch,
    ExactInference,
    LoopyBeliefPropagation,
    budget,
)
from pgm_ext.inference.tables.auto import parts
from pgm_ext.inference.tables.auto.approximate import Approximation
from pgm_ext.inference.tables.auto.policy import AutoTables
from pgm_ext.models import DynamicTree, GridMRF
from pgm_ext.networks.domain import Domain
from pgm_ext.networks.tables import FactorTables
from tests.oracles.chains import random_chains

SHORT = {"memory_limit": 1, "time_limit": 2}


def infer(engine, model, evidence=None, **options):
    with warnings.catch_warnings(action="ignore"):
        return engine(model, **options).infer(evidence, show_progress=False)


def error(found, truth):
    return f"{abs(found.flat() - truth.flat()).sum() / 2 / len(truth):.4f}"


def noisy_image(side, n_states, noise, strength):
    """Rings of labels, of which a share is replaced by others."""
    rng, half = np.random.default_rng(0), side // 2
    clean = (np.hypot(*np.ogrid[-half:half, -half:half]) // (side / 6)).astype(int) % n_states
    shifts = rng.integers(1, n_states, clean.shape) * (rng.random(clean.shape) < noise)
    table = np.where(np.eye(n_states), 1 - noise, noise / (n_states - 1))
    return GridMRF(np.log(table)[(clean + shifts) % n_states], strength), clean


def hiding(states, hidden):
    return np.where(hidden, np.nan, states)


def table_cases():
    complete = pairwise(np.stack(np.triu_indices(18, 1), axis=1), 0.5)
    yield "one tree: 18 variables, all joined", complete, None, {}
    yield "conditioning: the same in 300 kB", complete, None, {"memory_limit": 3e5}
    yield "checks pass: a weak 14×14 lattice", pairwise(grid(14, 14), 0.2), None, SHORT
    strong = pairwise(grid(14, 14), 2)
    yield "checks fail: a strong one", strong, None, SHORT
    pairs = np.array(list(itertools.combinations(range(7), 2)))
    logs = np.where(np.eye(7), -np.inf, np.random.default_rng(0).normal(size=(len(pairs), 7, 7)))
    different = FactorTables.from_groups(Domain(range(7), np.full(7, 7)), [pairs], [logs])
    yield "many zeros: 7 variables that all differ", different, None, SHORT


def grid_cases():
    rng = np.random.default_rng(0)
    yield "narrow: 8×2,000", GridMRF(rng.normal(size=(8, 2000, 2)), 1.5), None, {}
    image, clean = noisy_image(256, 2, 0.35, 1.2)
    yield "cut up: 256×256, half known", image, hiding(clean, rng.random(clean.shape) < 0.5), {}
    yield "checks pass: a noisy 18×18", noisy_image(18, 2, 0.1, 1.2)[0], None, SHORT
    yield (
        "checks fail: 16×16, one pixel known",
        GridMRF(np.zeros((16, 16, 2)), 0.8),
        {(0, 0): 1},
        SHORT,
    )


def forest_cases():
    large, small = DynamicTree((64, 64), 2), DynamicTree((16, 16), 2)
    network = large.given(large.sample(1, seed=0)[0])
    known = {name: 0 for name in network.domain.variables if name[:2] in ("x1", "x3", "x5")}
    yield (
        "no loops: 64×64, every parent known",
        network,
        known
        | dict.fromkeys((name for name in network.domain.variables if name[:2] in ("x2", "x4")), 0),
        {},
    )
    yield "narrow: 64×64, every other layer known", network, known, {}
    network = small.given(small.sample(1, seed=0)[0])
    yield "narrow: 16×16", network, None, {}
    yield "checks pass: the same", network, None, SHORT


def chain_cases():
    rng, sticky = np.random.default_rng(0), {"stay": 0.95, "noise": 0.05}
    long, short = (random_chains((2,) * 40, n_steps, **sticky) for n_steps in (2000, 100))
    hidden = np.arange(40) < 14
    yield "hidden chains: 14 of 40", long, hiding(BeamSearch(long, width=5).decode(), hidden), {}
    scattered = rng.permuted(np.tile(np.arange(40) < 10, (100, 1)), axis=1)
    yield (
        "free cells: 10 of 40 at each step",
        short,
        hiding(BeamSearch(short).decode(), scattered),
        {},
    )
    yield "forward-backward: 19 chains", random_chains((2,) * 19, 60, **sticky), None, {}
    yield "beam: 11 slow chains", random_chains((3,) * 11, 30, stay=0.97, noise=0.002), None, SHORT
    yield (
        "mean field: 11 fast chains",
        random_chains((3,) * 11, 10, n_outputs=4, noise=3),
        None,
        SHORT,
    )
    yield "checks fail: less noise", random_chains((3,) * 11, 20, n_outputs=4, noise=1), None, SHORT


def methods():
    table = Table(
        "The methods",
        "Every marginal. Rows that check an approximation withhold exact inference by a small "
        "`memory_limit`, so that the truth is known. The error is the mean total variation. The "
        "plain engine is `BeamSearch` on chains and `LoopyBeliefPropagation` elsewhere.",
        ["Form", "Case", "Method", "Converged", "Time", "Error", "Plain time", "Plain error"],
    )
    forms = {
        "tables": table_cases,
        "grid": grid_cases,
        "forest": forest_cases,
        "chains": chain_cases,
    }
    for form, cases in forms.items():
        plain = BeamSearch if form == "chains" else LoopyBeliefPropagation
        for name, model, evidence, options in cases():
            found, seconds = timed(partial(infer, AutoInference, model, evidence, **options))
            truth = infer(ExactInference, model, evidence) if options else found
            assert truth.kind == "exact"
            rough, rough_seconds = timed(partial(infer, plain, model, evidence))
            own = duration(seconds), error(found, truth) if options else "exact"
            other = duration(rough_seconds), error(rough, truth)
            table.add(form, name, found.method, found.converged, *own, *other)
    return table


def overhead():
    table = Table(
        "The cost of choosing and checking",
        "Every marginal of networks too wide for exact inference, beside belief propagation alone. "
        "Times are of a repeated call, which remembers that its evidence leaves the image wide.",
        ["Network", "Converged", "AutoInference", "LoopyBeliefPropagation"],
    )
    cases = {
        f"{side}×{side} image, {k} states, {noise:.0%} noise": (
            noisy_image(side, k, noise, 1.2)[0],
            None,
        )
        for side, k, noise in [
            (64, 2, 0.2),
            (256, 2, 0.2),
            (256, 5, 0.4),
            (512, 2, 0.2),
            (1024, 2, 0.2),
        ]
    }
    image, clean = noisy_image(256, 2, 0.2, 1.2)
    hidden = np.random.default_rng(0).random(clean.shape) < 0.9
    cases["256×256 image, a scattered tenth known"] = image, hiding(clean, hidden)
    cases["256×256 prior, one pixel known"] = GridMRF(np.zeros((256, 256, 2)), 1.2), {(0, 0): 1}
    model = DynamicTree((128, 128), 2)
    cases["128×128 forest"] = model.given(model.sample(1, seed=0)[0]), None
    for name, case in cases.items():
        calls = [partial(infer, e, *case) for e in (AutoInference, LoopyBeliefPropagation)]
        table.add(name, calls[0]().converged, *map(duration, race(*calls, repeats=3, budget=1)))
    return table


def join_graph():
    table = Table(
        "The join graph",
        "The mean total variation on UAI 2014 instances, with exact inference switched off and the "
        "work of two seconds.",
        ["Instance", "With the join graph", "Without"],
    )
    with (
        patch.object(budget, "DEFAULT_SECONDS", 2),
        patch.object(AutoTables, "methods", lambda policy: [policy.by_parts]),
        patch.object(parts, "_exact_solver", lambda tree, _: tree if tree.work < 1e4 else None),
    ):
        for name in ("Promedus_11", "linkage_11", "linkage_17"):
            path = data_folder("uai") / f"{name}.uai"
            found = [infer(AutoInference, *load(path))]
            with patch.object(Approximation, "_join_graph", lambda *_: None):
                found.append(infer(AutoInference, *load(path)))
            errors = (total_variation(each.marginals, reference(path)[0]) for each in found)
            table.add(name, *(f"{value:.4f}" for value in errors))
    return table


def run():
    yield methods()
    yield join_graph()
    yield overhead()
