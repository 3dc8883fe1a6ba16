"""Plant a random model, fit its samples with the defaults, and score the fit on fresh samples.

Each family has several regimes. The tests run a quick slice, and the benchmark topic `planted` all.
"""

import itertools
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import networkx as nx
import numpy as np
import pandas as pd
from pgmpy.factors.discrete import DiscreteFactor
from scipy.special import logsumexp
from scipy.stats import multivariate_normal, norm

from pgm_ext.cluster import GaussianMixture
from pgm_ext.inference import StructuredMeanField
from pgm_ext.models import (
    DynamicTree,
    FactorialHMM,
    MarkovRandomField,
    MixtureOfTrees,
    PositionEncodingDynamicTree,
    RestrictedBoltzmannMachine,
)
from pgm_ext.structure import BayesianTree, OrderMCMC

N_FRESH = 2000


class Outcome(NamedTuple):
    """Log-likelihoods of fresh samples, in nats a row, and the free parameters a training row."""

    truth: float
    fitted: float
    independent: float
    parameters_per_row: float

    @property
    def reaches_truth(self):
        """Whether the fit loses no more than sampling error explains.

        Maximum likelihood with p parameters loses about p / 2n on fresh rows. A fit may lose twice
        that, and 2% of the truth's lead over independent variables.
        """
        allowance = self.parameters_per_row + 0.02 * (self.truth - self.independent)
        return self.fitted >= self.truth - allowance


def independent_categories(train, fresh, n_states):
    """Each column on its own, with half a count added to each state."""
    train, fresh = np.asarray(train, int), np.asarray(fresh, int)
    counts = np.eye(n_states)[train].sum(axis=0) + 0.5
    logs = np.log(counts / counts.sum(axis=-1, keepdims=True))
    return (np.eye(n_states)[fresh] * logs).sum() / len(fresh)


def independent_gaussians(train, fresh):
    return norm.logpdf(fresh, train.mean(axis=0), train.std(axis=0)).sum() / len(fresh)


def factorial_hmm(rng, sizes, n_outputs=1, noise=0.01, stay=0.95, n=2000):
    start = [np.full(k, 1 / k) for k in sizes]
    moves = [stay * np.eye(k) + (1 - stay) * rng.dirichlet(np.full(k, 3), k) for k in sizes]
    means = [rng.normal(size=(k, n_outputs)) for k in sizes]
    truth = FactorialHMM.from_parameters(start, moves, means, noise**2 * np.eye(n_outputs))
    train, fresh = (truth.sample(size, seed=rng).observations for size in (n, N_FRESH))
    model = FactorialHMM(sizes).fit(train)
    n_parameters = sum((k - 1) * (k + n_outputs) for k in sizes) + 2 * n_outputs
    scores = truth.score(fresh) / N_FRESH, model.score(fresh) / N_FRESH
    return Outcome(*scores, independent_gaussians(train, fresh), n_parameters / n)


def markov_field(rng, graph, n_states=2, spread=1.0, attraction=0.0, n=1000):
    graph, shape = nx.convert_node_labels_to_integers(graph), (n_states, n_states)
    truth = MarkovRandomField()
    for edge in graph.edges:
        logs = spread * rng.normal(size=shape) + attraction * np.eye(n_states)
        truth.add_factors(DiscreteFactor(edge, shape, np.exp(logs)))
    rows = truth.sample(n + N_FRESH, seed=rng)
    train, fresh = rows[:n], rows[n:]
    states = dict.fromkeys(graph, range(n_states))
    model = MarkovRandomField(graph.edges, state_names=states).fit(train)
    n_parameters = len(graph) * (n_states - 1) + len(graph.edges) * (n_states - 1) ** 2
    baseline = independent_categories(train, fresh, n_states)
    return Outcome(truth.score(fresh), model.score(fresh), baseline, n_parameters / n)


def boltzmann_machine(rng, n_visible, n_hidden, scale=1.0, bias=0.0, n=1000):
    weights = scale * rng.normal(size=(n_visible, n_hidden))
    # These biases centre the units, so that the hidden ones are all in use.
    visible = bias - weights.sum(axis=1) / 2
    hidden = -weights.sum(axis=0) / (1 + np.exp(-bias))
    truth = RestrictedBoltzmannMachine.from_parameters(weights, visible, hidden)
    rows = truth.sample(n + N_FRESH, seed=rng)
    train, fresh = rows[:n], rows[n:]
    model = RestrictedBoltzmannMachine(n_hidden).fit(train)
    n_parameters = (n_visible + 1) * (n_hidden + 1)
    baseline = independent_categories(train, fresh, 2)
    return Outcome(truth.score(fresh), model.score(fresh), baseline, n_parameters / n)


class Network:
    """A random Bayesian network on the columns 0, 1, ..., sampled and scored in NumPy."""

    def __init__(self, rng, n_columns, n_states, n_parents, concentration):
        self.n_states, self.families = n_states, []
        order = rng.permutation(n_columns)
        for place, child in enumerate(order):
            parents = rng.choice(order[:place], min(place, n_parents), replace=False)
            table = rng.dirichlet(np.full(n_states, concentration), (n_states,) * len(parents))
            self.families.append((child, parents, 0.98 * table + 0.02 / n_states))
        self.n_parameters = sum(t.size - t.size // n_states for _, _, t in self.families)

    def sample(self, rng, n):
        rows = np.zeros((n, len(self.families)), int)
        for child, parents, table in self.families:
            cumulative = table[*rows[:, parents].T].cumsum(axis=-1)[..., :-1]
            rows[:, child] = (rng.random((n, 1)) > cumulative).sum(axis=1)
        return rows

    def log_likelihoods(self, rows):
        return sum(np.log(t[*rows[:, parents].T, rows[:, c]]) for c, parents, t in self.families)


def as_categories(rows, n_states):
    return pd.DataFrame(rows).astype(pd.CategoricalDtype(range(n_states)))


def networks(fit, rng, n_columns, n_networks=1, n_states=2, n_parents=1, spread=0.5, n=1000):
    """Plant an even mixture of networks; `fit` returns the function that scores a frame."""
    parts = [Network(rng, n_columns, n_states, n_parents, spread) for _ in range(n_networks)]
    train, fresh = (
        np.vstack([part.sample(rng, size // n_networks) for part in parts]) for size in (n, N_FRESH)
    )
    logs = [part.log_likelihoods(fresh) for part in parts]
    truth = logsumexp(logs, axis=0).mean() - np.log(n_networks)
    score = fit(as_categories(rng.permutation(train), n_states), n_networks)
    baseline = independent_categories(train, fresh, n_states)
    n_parameters = sum(part.n_parameters for part in parts)
    return Outcome(truth, score(as_categories(fresh, n_states)), baseline, n_parameters / n)


def fit_mixture(frame, n_components):
    return MixtureOfTrees(n_components).fit(frame).score


def fit_bayesian_tree(frame, _):
    return BayesianTree().fit(frame).score


def fit_best_network(frame, _):
    cpds = OrderMCMC().fit(frame).causal_graph_.cpds

    def score(rows):
        codes = rows.to_numpy(int)
        return sum(np.log(cpd.values[*codes[:, cpd.variables].T]).mean() for cpd in cpds)

    return score


def random_layers(rng, widths, n_states, copy):
    """Return the arguments of a dynamic tree whose nodes prefer the parents above them."""
    affinities = []
    for n_above, width in itertools.pairwise(widths):
        offsets = (np.arange(width)[:, None] + 0.5) * n_above / width - np.arange(n_above) - 0.5
        near = np.where(abs(offsets) < 1, -3 * abs(offsets), -np.inf)
        affinities.append(np.c_[near, np.full(width, -3.0)])
    guesses = rng.dirichlet(np.full(n_states, 2), (len(affinities), n_states))
    tables = list(copy * np.eye(n_states) + (1 - copy) * guesses)
    return affinities, tables, rng.dirichlet(np.full(n_states, 5))


def dynamic_tree(rng, widths, n_states=2, copy=0.85, n=500):
    truth = DynamicTree.from_parameters(*random_layers(rng, widths, n_states, copy))
    train, fresh = truth.sample(n, seed=rng), truth.sample(N_FRESH // 4, seed=rng)
    model = DynamicTree((widths[-1],), n_states).fit(train)
    n_parameters = len(widths) * (n_states**2 + 1)
    baseline = independent_categories(train, fresh, n_states)
    return Outcome(truth.score(fresh), model.score(fresh), baseline, n_parameters / n)


def position_tree(rng, widths, n_states=2, copy=0.85, step=0.3, n=100):
    """Both models are scored by the structured lower bound, over labels and positions."""
    truth = PositionEncodingDynamicTree.from_parameters(
        *random_layers(rng, widths, n_states, copy),
        covariances=step**2,
        root_means=[0, 0],
        root_covariances=9,
    )
    train, places = truth.sample(n, seed=rng, return_positions=True)
    fresh, fresh_places = truth.sample(N_FRESH // 10, seed=rng, return_positions=True)
    model = PositionEncodingDynamicTree((widths[-1],), n_states).fit(train, positions=places)
    options = {"positions": fresh_places, "engine": StructuredMeanField}
    baseline = independent_categories(train, fresh, n_states)
    baseline += independent_gaussians(places, fresh_places)
    n_parameters = len(widths) * (n_states**2 + 9)
    scores = truth.score(fresh, **options), model.score(fresh, **options)
    return Outcome(*scores, baseline, n_parameters / n)


def gaussian_mixture(
    rng, n_components, n_dimensions, distance=6.0, stretch=1.0, n=1000, sizes=None
):
    weights = np.divide(sizes, sum(sizes)) if sizes else rng.dirichlet(np.full(n_components, 5))
    parts = []
    for _ in range(n_components):
        axes = np.linalg.qr(rng.normal(size=(n_dimensions, n_dimensions)))[0]
        variances = stretch ** rng.uniform(-1, 1, n_dimensions)
        mean = distance * rng.normal(size=n_dimensions)
        parts.append(multivariate_normal(mean, axes * variances @ axes.T))
    counts = rng.multinomial(n + N_FRESH, weights)
    draws = [part.rvs(count, rng) for part, count in zip(parts, counts, strict=True)]
    train, fresh = np.split(rng.permutation(np.vstack(draws)), [n])
    truth = logsumexp([part.logpdf(fresh) for part in parts], axis=0, b=weights[:, None]).mean()
    fitted = GaussianMixture(n_components, random_state=0).fit(train).score(fresh)
    n_parameters = n_components * (n_dimensions + 1) * (n_dimensions + 2) / 2
    return Outcome(truth, fitted, independent_gaussians(train, fresh), n_parameters / n)


class Family(NamedTuple):
    plant: Callable
    regimes: dict  # the first is quick


FAMILIES = {
    "FactorialHMM": Family(
        factorial_hmm,
        {
            "3 chains": {"sizes": [2, 2, 3], "noise": 0.05, "n": 1000},
            "6 chains, one output": {"sizes": [2] * 6},
            "8 chains, one output": {"sizes": [2] * 8, "noise": 0.005, "n": 4000},
            "noisy and fast": {"sizes": [3, 3], "n_outputs": 4, "noise": 0.7, "stay": 0.5},
            "more outputs than steps": {
                "sizes": [2] * 3,
                "n_outputs": 120,
                "noise": 1,
                "stay": 0.8,
                "n": 100,
            },
        },
    ),
    "MarkovRandomField": Family(
        markov_field,
        {
            "3 x 3 grid, 3 states": {"graph": nx.grid_2d_graph(3, 3), "n_states": 3},
            "wide, weak": {"graph": nx.complete_graph(24), "spread": 0.2},
            "wide, two modes": {"graph": nx.complete_graph(24), "spread": 0.03, "attraction": 0.2},
            "more columns than rows": {"graph": nx.grid_2d_graph(4, 25), "attraction": 1, "n": 80},
        },
    ),
    "RestrictedBoltzmannMachine": Family(
        boltzmann_machine,
        {
            "12 x 3": {"n_visible": 12, "n_hidden": 3, "scale": 1.5},
            "two modes": {"n_visible": 40, "n_hidden": 1, "scale": 5},
            "sharp modes": {"n_visible": 30, "n_hidden": 6, "scale": 3},
            "sparse": {"n_visible": 50, "n_hidden": 5, "scale": 1.5, "bias": -4},
            "more columns than rows": {"n_visible": 150, "n_hidden": 3, "n": 100},
        },
    ),
    "MixtureOfTrees": Family(
        partial(networks, fit_mixture),
        {
            "2 trees": {"n_columns": 8, "n_networks": 2},
            "5 trees, 3 states": {"n_columns": 15, "n_networks": 5, "n_states": 3, "n": 3000},
            "weak edges": {"n_columns": 20, "n_networks": 3, "spread": 3, "n": 3000},
            "more columns than rows": {"n_columns": 100, "n_networks": 2, "n": 80},
        },
    ),
    "BayesianTree": Family(
        partial(networks, fit_bayesian_tree),
        {
            "10 columns, 3 states": {"n_columns": 10, "n_states": 3},
            "weak edges": {"n_columns": 20, "spread": 3},
            "more columns than rows": {"n_columns": 60, "n": 50},
        },
    ),
    "OrderMCMC": Family(
        partial(networks, fit_best_network),
        {
            "8 columns": {"n_columns": 8, "n_parents": 2},
            "3 parents": {"n_columns": 20, "n_parents": 3, "n": 3000},
            "more columns than rows": {"n_columns": 60, "n": 50},
        },
    ),
    "DynamicTree": Family(
        dynamic_tree,
        {
            "4 leaves": {"widths": [1, 2, 4]},
            "8 leaves, 3 states": {"widths": [1, 2, 4, 8], "n_states": 3, "n": 300},
            "noisy": {"widths": [1, 2, 4, 8], "copy": 0.6},
            "more leaves than images": {"widths": [1, 2, 4, 8, 16], "copy": 0.95, "n": 12},
        },
    ),
    "PositionEncodingDynamicTree": Family(
        position_tree,
        {
            "4 leaves": {"widths": [1, 2, 4]},
            "8 leaves, long steps": {"widths": [1, 2, 4, 8], "step": 1.0},
        },
    ),
    "GaussianMixture": Family(
        gaussian_mixture,
        {
            "3 round": {"n_components": 3, "n_dimensions": 2},
            "20 round": {"n_components": 20, "n_dimensions": 3, "distance": 10, "n": 4000},
            "long and crossing": {
                "n_components": 4,
                "n_dimensions": 3,
                "distance": 2,
                "stretch": 100,
            },
            "unequal sizes": {
                "n_components": 5,
                "n_dimensions": 4,
                "distance": 4,
                "sizes": [40, 10, 2, 1, 1],
                "n": 5400,
            },
            "more columns than rows": {
                "n_components": 2,
                "n_dimensions": 60,
                "distance": 2,
                "n": 50,
            },
        },
    ),
}


def run_case(family, regime, seed):
    plant, regimes = FAMILIES[family]
    return plant(np.random.default_rng(seed), **regimes[regime])
