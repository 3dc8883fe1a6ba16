"""Default fits of planted factorial HMMs: many chains, few steps, counts and categories."""

import warnings
from contextlib import nullcontext
from functools import partial
from unittest.mock import patch

import numpy as np
from scipy.stats import norm

from benchmarks.harness import Table, duration, timed
from pgm_ext.models import FactorialHMM
from pgm_ext.models.factorial_hmm.fitting import discrete, proposals, starts
from tests.planted_chains import planted_chains

SEEDS = range(100, 104)  # none of which the search was tuned on
N_STEPS, MARGIN = 2000, 20

# Chains, states, outputs, the noise's standard deviation, and the probability of staying.
REGIMES = [
    (6, 2, 1, 10, 0.95),
    (8, 2, 1, 10, 0.95),
    (6, 2, 1, 100, 0.95),
    (6, 2, 1, 10, 0.8),
    (5, 2, 1, 10, 0.6),
    (4, 3, 1, 10, 0.95),
    (6, 2, 3, 100, 0.95),
]
# Outputs, steps, and the correlation between any two outputs' noise.
WIDE_REGIMES = [(200, 150, 0), (100, 110, 0), (50, 500, 0), (200, 150, 0.9)]
# The output, the chains and their states.
DISCRETE_REGIMES = [
    ("poisson", 4, 2),
    ("poisson", 4, 3),
    ("categorical", 4, 2),
    ("categorical", 4, 3),
]


def plant(means, covariance, stay):
    n_chains, k = means.shape[:2]
    table = np.where(np.eye(k), stay, (1 - stay) / (k - 1))
    start = np.full((n_chains, k), 1 / k)
    return FactorialHMM.from_parameters(start, [table] * n_chains, means, covariance)


def fit(truth, y):
    with warnings.catch_warnings(action="ignore"):
        return timed(partial(FactorialHMM(truth.n_states).fit, y))


def recoveries(n_chains, n_states, n_outputs, noise, stay):
    gaps, times = [], []
    for seed in SEEDS:
        means = np.random.default_rng(seed).uniform(50, 2000, (n_chains, n_states, n_outputs))
        means[:, 0] = 0
        truth = plant(means, noise**2 * np.eye(n_outputs), stay)
        y = truth.sample(N_STEPS, seed=seed).observations
        model, seconds = fit(truth, y)
        gaps.append(truth.score(y) - model.score(y))
        times.append(seconds)
    return f"{np.sum(np.array(gaps) < MARGIN)} of {len(SEEDS)} in {duration(np.mean(times))}"


def many_chains():
    table = Table(
        "Planted chains",
        f"How many fits of {N_STEPS:,} steps end within {MARGIN} nats of the planted model or "
        "above it, and their mean CPU time. Levels lie between 50 and 2,000. The last column "
        "switches off the search's use of jumps, which leaves k-means.",
        ["Chains", "Outputs", "σ", "Staying", "Default", "Without jumps"],
    )
    for regime in REGIMES:
        default = recoveries(*regime)
        with patch.object(proposals, "_MOST_JUMP_STATES", 0):
            without = recoveries(*regime)
        table.add(f"{regime[0]} × {regime[1]}", *regime[2:], default, without)
    return table


def few_steps():
    table = Table(
        "Few steps for the outputs",
        "Held-out log-likelihood in nats per step, of three binary chains under unit noise. The "
        "baseline is an independent Gaussian for each output.",
        ["Outputs", "Steps", "Correlation", "Truth", "Default", "Without the prior", "Baseline"],
    )
    for n_outputs, n_steps, correlation in WIDE_REGIMES:
        means = np.random.default_rng(SEEDS[0]).normal(size=(3, 2, n_outputs))
        truth = plant(means, (1 - correlation) * np.eye(n_outputs) + correlation, 0.95)
        train, test = (truth.sample(n_steps, seed=seed).observations for seed in SEEDS[:2])
        scores = [truth.score(test)]
        for switch in (nullcontext(), patch.object(starts, "is_scarce", return_value=False)):
            with switch:
                scores.append(fit(truth, train)[0].score(test))
        scores.append(norm.logpdf(test, train.mean(axis=0), train.std(axis=0)).sum())
        table.add(n_outputs, n_steps, correlation, *(f"{s / n_steps:.4g}" for s in scores))
    return table


def held_out_gaps(output, sizes, fitted_sizes, **options):
    gaps, times = [], []
    for seed in SEEDS:
        truth = planted_chains(output, sizes, 10, seed)
        train, test = truth.sample(3000, seed=seed), truth.sample(10_000, seed=seed + 100)
        model = FactorialHMM(fitted_sizes, output=output, **options)
        with warnings.catch_warnings(action="ignore"):
            times.append(timed(partial(model.fit, train.observations))[1])
        gaps.append((truth.score(test.observations) - model.score(test.observations)) / 10_000)
    return f"{np.mean(gaps):.3f}, {max(gaps):.3f} in {duration(np.mean(times))}"


def discrete_outputs():
    table = Table(
        "Counts and categories",
        "Nats a step by which a fit of 3,000 steps trails the planted model on fresh data: the "
        f"mean and the worst of {len(SEEDS)} models, with 10 outputs, of four categories where "
        "they have any. The estimation error is d / 2n, which maximum likelihood loses on average "
        "with d free parameters. The baseline is one state.",
        [
            "Output",
            "Chains",
            "Estimation error",
            "Default",
            "Without moves",
            '`init="random"`',
            "Baseline",
        ],
    )
    for output, n_chains, n_states in DISCRETE_REGIMES:
        sizes = [n_states] * n_chains
        gaps = partial(held_out_gaps, output, sizes)
        error = planted_chains(output, sizes, 10, 0).parameters_.n_free("full") / 6000
        with patch.object(discrete, "_MOST_PATIENCE", 0):
            unmoved = gaps(sizes)
        cells = gaps(sizes), unmoved, gaps(sizes, init="random"), gaps([1])
        table.add(output, f"{n_chains} × {n_states}", f"{error:.3f}", *cells)
    return table


def run():
    yield many_chains()
    yield few_steps()
    yield discrete_outputs()
