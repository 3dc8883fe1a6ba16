"""Small pgmpy models, and their answers by enumeration."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st
from pgmpy.factors.discrete import DiscreteFactor
from pgmpy.models import DiscreteMarkovNetwork

EQ = [1, 0, 0, 1]
NE = [0, 1, 1, 0]


def markov(*factors):
    """Build a network from factors, or from (variables, values) pairs over binary variables."""
    model = DiscreteMarkovNetwork()
    model.factors = [
        f if isinstance(f, DiscreteFactor) else DiscreteFactor(list(f[0]), [2] * len(f[0]), f[1])
        for f in factors
    ]
    for factor in model.factors:
        model.add_nodes_from(factor.variables)
        model.add_edges_from(itertools.combinations(factor.variables, 2))
    return model


def ising(side, coupling, field, seed):
    """A square grid with normal fields and couplings of the given scales."""
    rng = np.random.default_rng(seed)
    names = np.arange(side * side).reshape(side, side)
    pairs = [*zip(names[:, :-1].flat, names[:, 1:].flat, strict=True)]
    pairs += zip(names[:-1].flat, names[1:].flat, strict=True)
    spins = np.array([-1, 1])
    return markov(
        *(([f"x{i}"], np.exp(field * rng.normal() * spins)) for i in names.flat),
        *(
            ([f"x{i}", f"x{j}"], np.exp(coupling * rng.normal() * np.outer(spins, spins)))
            for i, j in pairs
        ),
    )


def random_markov(seed, *, tree=False, zeros=0.0):
    """Up to 7 variables of 1 to 3 named states, under factors of up to 3 variables."""
    rng = np.random.default_rng(seed)
    n = rng.integers(2, 8)
    states = {f"v{i}": [f"s{k}" for k in range(rng.choice([1, 2, 2, 2, 3, 3]))] for i in range(n)}
    names = list(states)
    scopes, joined = [[name] for name in names if rng.random() < 0.5] + [names[:1]], 1
    while joined < n:
        fresh = names[joined : joined + rng.integers(1, 3)]
        scopes.append([names[rng.integers(joined)], *fresh] if rng.random() < 0.9 else fresh)
        joined += len(fresh)
    for _ in range(0 if tree else rng.integers(1, 6)):
        scopes.append(rng.choice(names, min(n, rng.integers(2, 4)), replace=False).tolist())
    factors = []
    for scope in scopes:
        scope = rng.permutation(scope).tolist()
        shape = [len(states[name]) for name in scope]
        values = np.exp(0.7 * rng.normal(size=shape)) * (rng.random(shape) >= zeros)
        factors.append(DiscreteFactor(scope, shape, values, {v: states[v] for v in scope}))
    return markov(*factors)


def random_evidence(model, seed):
    """Hard evidence on some variables and virtual evidence on others; the first stays free."""
    rng = np.random.default_rng([seed, 1])
    evidence, virtual = {}, []
    for variable, states in list(model.states.items())[1:]:
        if rng.random() < 0.2:
            evidence[variable] = states[rng.integers(len(states))]
        elif rng.random() < 0.2:
            values = rng.random(len(states)) + 0.05
            virtual.append(DiscreteFactor([variable], [len(states)], values, {variable: states}))
    return evidence, virtual


seeds = st.integers(0, 2**31)


@dataclass
class Enumeration:
    """The weight of every joint state, with an axis per variable."""

    states: dict
    weights: np.ndarray

    @classmethod
    def of(cls, model, evidence=None, virtual=None):
        factors = [*(model.cpds if hasattr(model, "cpds") else model.factors), *(virtual or [])]
        states = {}
        for factor in factors:
            for variable in factor.variables:
                states.setdefault(variable, factor.state_names[variable])
        states = {node: states[node] for node in model if node in states} | states
        weights = []
        for combination in itertools.product(*states.values()):
            state = dict(zip(states, combination, strict=True))
            agrees = all(state[v] == s for v, s in (evidence or {}).items())
            entries = (
                f.values[tuple(f.state_names[v].index(state[v]) for v in f.variables)]
                for f in factors
            )
            weights.append(math.prod(entries) if agrees else 0.0)
        return cls(states, np.reshape(weights, [len(names) for names in states.values()]))

    @property
    def possible(self):
        return self.weights.any()

    @property
    def log_partition(self):
        return math.log(self.weights.sum())

    def joint(self, variables):
        axes = [list(self.states).index(variable) for variable in variables]
        return np.einsum(self.weights, range(self.weights.ndim), axes) / self.weights.sum()

    def probability(self, assignment):
        place = tuple(self.states[v].index(state) for v, state in assignment.items())
        return self.joint(list(assignment))[place]
