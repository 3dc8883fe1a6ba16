"""Cardinality and parity factors by their definition: enumeration, and dense tables."""

from itertools import product

import numpy as np
from pgmpy.factors.discrete import DiscreteFactor
from pgmpy.models import FactorGraph


def graph_of(variables, factors):
    graph = FactorGraph()
    graph.add_nodes_from(variables)
    graph.factors = list(factors)
    return graph


def dense(variables, log_weights, state_names=None):
    values = [np.exp(log_weights[sum(bits)]) for bits in product((0, 1), repeat=len(variables))]
    return DiscreteFactor(variables, [2] * len(variables), values, state_names or {})


def log_joint(n, rules):
    """Return the log weight of every state of n bits under (scope, log weight by count) rules."""
    bits = np.indices((2,) * n)
    return sum(np.asarray(logs, float)[bits[list(scope)].sum(axis=0)] for scope, logs in rules)


def gallager_checks(n_bits, degree, rng):
    """Return the scopes of a regular code in which every bit is in three checks."""
    return np.vstack([rng.permutation(n_bits).reshape(-1, degree) for _ in range(3)])


def channel(word, sigma, rng):
    """Return each bit's likelihoods, after sending it as ±1 through Gaussian noise."""
    received = 1 - 2 * word + sigma * rng.normal(size=len(word))
    return np.exp(-((received[:, None] - [1, -1]) ** 2) / (2 * sigma**2))
