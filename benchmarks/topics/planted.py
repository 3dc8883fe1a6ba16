"""Default fits to the samples of planted models."""

import warnings
from functools import partial

import numpy as np

from benchmarks.harness import Table, duration, timed
from tests.planted import FAMILIES, run_case

SEEDS = range(100, 105)


def run():
    summary = Table(
        "Planted models, by family",
        f"{len(SEEDS)} random models in each regime, fitted with the defaults and scored on fresh "
        "samples. Maximum likelihood with p parameters and n rows loses about p / 2n nats a row. "
        "A fit reaches the truth if it loses at most twice that, plus 2% of the truth's lead over "
        "independent variables. `tests/planted.py` defines the regimes.",
        ["Family", "Fits", "Reach the truth", "Below independent variables"],
    )
    detail = Table(
        "Planted models, by regime",
        "Nats a row above independent variables, as means over the models. The time includes "
        "sampling and scoring. The position-encoding trees are scored by a lower bound.",
        ["Family", "Regime", "Truth", "Fit", "Worst fit", "Reach the truth", "Time a model"],
    )
    warnings.simplefilter("ignore")
    for family, (_, regimes) in FAMILIES.items():
        fits = []
        for regime in regimes:
            runs = [timed(partial(run_case, family, regime, seed)) for seed in SEEDS]
            outcomes, seconds = zip(*runs, strict=True)
            truth, fitted, independent, _ = np.transpose(outcomes)
            leads = (truth - independent).mean(), (fitted - independent).mean()
            cells = (f"{lead:.2f}" for lead in (*leads, (fitted - independent).min()))
            detail.add(family, regime, *cells, reached(outcomes), duration(np.mean(seconds)))
            fits += outcomes
        n_below = sum(fit.fitted < fit.independent for fit in fits)
        summary.add(family, len(fits), reached(fits), n_below)
    yield summary
    yield detail


def reached(outcomes):
    return f"{np.mean([outcome.reaches_truth for outcome in outcomes]):.0%}"
