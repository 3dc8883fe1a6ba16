"""Small Bayesian networks, and their interventions by editing the pgmpy model."""

import itertools
import math

import numpy as np
from pgmpy.factors.discrete import TabularCPD
from pgmpy.models import DiscreteBayesianNetwork


def bayesian(cpds):
    model = DiscreteBayesianNetwork()
    model.add_nodes_from(cpd.variable for cpd in cpds)
    model.add_edges_from((parent, cpd.variable) for cpd in cpds for parent in cpd.variables[1:])
    model.add_cpds(*cpds)
    return model


def random_cpd(rng, child, parents, states, zeros=0.0):
    sizes = [len(states[parent]) for parent in parents]
    values = rng.random((len(states[child]), math.prod(sizes))) + 0.05
    values *= (rng.random(values.shape) >= zeros) | (values == values.max(axis=0))
    names = {variable: states[variable] for variable in [child, *parents]}
    return TabularCPD(child, len(values), values / values.sum(axis=0), parents, sizes, names)


def random_bayesian(seed, zeros=0.0):
    """Three to six variables of 1 to 5 named states, not listed parents first."""
    rng = np.random.default_rng(seed)
    sizes = rng.choice([1, 2, 2, 2, 3, 3, 5], rng.integers(3, 7))
    states = {f"v{i}": list("abcde"[:size]) for i, size in enumerate(sizes)}
    cpds = []
    for i, child in enumerate(states):
        parents = [f"v{j}" for j in rng.permutation(i) if rng.random() < 0.5]
        cpds.append(random_cpd(rng, child, parents, states, zeros))
    return bayesian([cpds[i] for i in rng.permutation(len(cpds))])


def all_pairs(n_roots, seed=0):
    """Binary roots 0, 1, ... and a child "i+j" of every pair, so that the treewidth is n - 1."""
    rng, pairs = np.random.default_rng(seed), list(itertools.combinations(range(n_roots), 2))
    families = {i: [] for i in range(n_roots)} | {f"{i}+{j}": [i, j] for i, j in pairs}
    states = dict.fromkeys(families, [0, 1])  # noqa: RUF024
    return bayesian([random_cpd(rng, *family, states) for family in families.items()])


def intervened(model, do):
    """The model in which each variable of `do` has no parent, and is sure to be in its state."""

    def certain(variable):
        states = model.states[variable]
        values = [[float(state == do[variable])] for state in states]
        return TabularCPD(variable, len(states), values, state_names={variable: states})

    return bayesian([certain(v) if v in do else model.get_cpds(v) for v in model])


def assert_drawn_from(frame, truth, variables, slack=5):
    """The frequencies of the joint states are within `slack` standard errors; zeros never occur."""
    expected = truth.joint(variables)
    codes = [[truth.states[v].index(state) for state in frame[v]] for v in variables]
    counts = np.zeros(expected.shape)
    np.add.at(counts, tuple(codes), 1)
    assert not counts[expected == 0].any()
    assert (abs(counts - len(frame) * expected) <= slack * np.sqrt(len(frame) * expected + 1)).all()
