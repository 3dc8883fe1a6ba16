"""Small random networks of each form, with the weight of every joint state.

The package's classes only hold the arrays. The weights are worked out from the same arrays here.
"""

import itertools
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from pgmpy.factors.discrete import DiscreteFactor

from pgm_ext.models import GridMRF
from pgm_ext.networks.forest import LayeredForest
from pgm_ext.networks.forest_layers import ForestLayer
from tests.oracles import chains, grid
from tests.oracles.tables import Enumeration, random_markov


@dataclass
class Case:
    """A network, the evidence to pass with it, and the truth given that evidence."""

    network: object
    truth: Enumeration
    evidence: dict
    virtual: list

    @property
    def known(self):
        return {"evidence": self.evidence, "virtual_evidence": self.virtual}

    @property
    def free(self):
        return [variable for variable in self.truth.states if variable not in self.evidence]

    def given(self, evidence, likelihoods=()):
        """Add hard evidence, and virtual evidence as (variable, weights) pairs."""
        states, weights = self.truth.states, self.truth.weights
        picks = [(v, [name == s for name in states[v]]) for v, s in evidence.items()]
        for variable, values in [*picks, *likelihoods]:
            weights = weights * np.reshape(values, [-1 if v == variable else 1 for v in states])
        virtual = [DiscreteFactor([v], [len(w)], w, {v: states[v]}) for v, w in likelihoods]
        return Case(self.network, replace(self.truth, weights=weights), evidence, virtual)


def _numbered(variables, weights):
    states = {v: list(range(size)) for v, size in zip(variables, weights.shape, strict=True)}
    return Enumeration(states, weights)


def _log_mask(rng, shape, zeros):
    return np.where(rng.random(shape) < zeros, -np.inf, 0)


def _distributions(rng, n_rows, n_states, zeros):
    kept = rng.random((n_rows, n_states)) >= zeros
    kept[np.arange(n_rows), rng.integers(n_states, size=n_rows)] = True
    values = (rng.random(kept.shape) + 0.1) * kept
    return values / values.sum(axis=1, keepdims=True)


def _tables(rng, tree, zeros):
    model = random_markov(rng.integers(2**31), tree=tree, zeros=zeros)
    return model, Enumeration.of(model)


def _grid(rng, tree, zeros):
    shapes = [(1, 4, 3), (5, 1, 2)] if tree else [(2, 3, 2), (3, 2, 3), (3, 3, 2)]
    shape, kind = shapes[rng.integers(len(shapes))], rng.choice(grid.KINDS)
    arguments = grid.random_arguments(kind, shape, rng)
    arguments["unary"] += _log_mask(rng, shape, zeros / 2)
    if kind in ("per edge", "shared"):
        for table in arguments["pairwise"] if kind == "per edge" else [arguments["pairwise"]]:
            table += _log_mask(rng, table.shape, zeros)
    with np.errstate(invalid="ignore"):  # where no image is possible
        weights = np.exp(grid.Enumeration(**arguments).logs)
    pixels = list(np.ndindex(shape[:2]))
    return GridMRF(**arguments), _numbered(pixels, weights.reshape([shape[2]] * len(pixels)))


def _chains(rng, tree, zeros):
    shapes = [((3,), 4), ((2,), 5)] if tree else [((2, 3), 3), ((2, 2), 4), ((2, 2, 2), 3)]
    (sizes, n_steps), n_outputs = shapes[rng.integers(len(shapes))], rng.integers(1, 3)
    output = rng.normal(size=(n_steps, n_outputs))
    network = chains.make_chains(
        [_distributions(rng, 1, size, zeros)[0] for size in sizes],
        [_distributions(rng, size, size, zeros) for size in sizes],
        [rng.normal(size=(size, n_outputs)) for size in sizes],
        np.eye(n_outputs) + 0.3,
        np.where(rng.random(output.shape) < 0.15, np.nan, output),
    )
    weights = np.exp(chains.Enumeration(network).log_joint).reshape(sizes * n_steps)
    return network, _numbered([(m, t) for t in range(n_steps) for m in range(len(sizes))], weights)


def _forest(rng, tree, zeros):
    """Every node above is a candidate, in an order of the node's own. A tree allows one choice."""
    sizes, n_states = [((1, 2, 2), 2), ((2, 3), 2), ((2, 2), 3)][rng.integers(3)]
    layers = []
    for n_above, n in itertools.pairwise((0, *sizes)):
        candidates = np.array([rng.permutation(n_above) for _ in range(n)]).T
        prior = _distributions(rng, n, n_above + 1, 1 if tree else zeros).T
        table = _distributions(rng, n_states + 1, n_states, zeros)
        is_last = len(layers) == len(sizes) - 1
        own = _distributions(rng, n, n_states, zeros).T if is_last else np.ones((n_states, n))
        with np.errstate(divide="ignore"):
            layers.append(ForestLayer((n,), candidates, *map(np.log, (prior, table, own))))

    nodes = [(depth, i) for depth in reversed(range(len(sizes))) for i in range(sizes[depth])]
    counts = {f"x{depth}_{i}": n_states for depth, i in nodes}
    counts |= {f"z{depth}_{i}": sizes[depth - 1] + 1 for depth, i in nodes if depth}
    values = dict(zip(counts, np.indices(counts.values()), strict=True))
    logs = 0
    for depth, i in nodes:
        layer, state, choice = (
            layers[depth],
            values[f"x{depth}_{i}"],
            values.get(f"z{depth}_{i}", 0),
        )
        row = n_states
        for slot, parent in enumerate(layer.candidates[:, i]):
            row = np.where(choice == slot, values[f"x{depth - 1}_{parent}"], row)
        logs += layer.log_prior[choice, i] + layer.log_table[row, state]
        logs += layer.log_evidence[state, i]
    return LayeredForest(layers), _numbered(counts, np.exp(logs))


FORMS = {"tables": _tables, "grid": _grid, "chains": _chains, "forest": _forest}


@cache
def plain_case(form, seed, *, tree=False, zeros=0.0):
    """A network with a possible state, and no evidence. `zeros` is their share in its tables."""
    rng = np.random.default_rng(seed)
    while True:
        network, truth = FORMS[form](rng, tree, zeros)
        if truth.possible:
            return Case(network, truth, {}, [])


def _draw(rng, truth, flags):
    place = rng.choice(np.argwhere(flags))
    return {v: names[k] for (v, names), k in zip(truth.states.items(), place, strict=True)}


def possible_case(form, seed, *, virtual=True, **options):
    """Hard and virtual evidence, with zeros, that spare one state. The first variable is free."""
    case, rng = plain_case(form, seed, **options), np.random.default_rng([seed, 1])
    spared = _draw(rng, case.truth, case.truth.weights > 0)
    evidence, likelihoods = {}, []
    for variable, names in list(case.truth.states.items())[1:]:
        if rng.random() < 0.2:
            evidence[variable] = spared[variable]
        elif virtual and rng.random() < 0.25:
            kept = [name == spared[variable] or rng.random() < 0.7 for name in names]
            likelihoods.append((variable, (rng.random(len(names)) + 0.05) * kept))
    return case.given(evidence, likelihoods)


def impossible_cases(form, seed):
    """Evidence that is impossible, though no part of it is: hard, then the same as virtual."""
    case, rng = plain_case(form, seed, zeros=0.4), np.random.default_rng([seed, 2])
    if case.truth.weights.all():
        return []
    evidence = _draw(rng, case.truth, case.truth.weights == 0)
    for variable in list(evidence):
        fewer = {v: state for v, state in evidence.items() if v != variable}
        if not case.given(fewer).truth.possible:
            evidence = fewer
    states = case.truth.states
    likelihoods = [(v, [float(name == s) for name in states[v]]) for v, s in evidence.items()]
    return [case.given(evidence), case.given({}, likelihoods)]


def assert_honest(found, truth, exactly=None):
    """Explanations are distinct, in order and true to their claims; or `exactly` the k best."""
    ranked = np.log(np.sort(truth.weights[truth.weights > 0])[::-1])
    places = [tuple(names.index(best[v]) for v, names in truth.states.items()) for best in found]
    weights = [best.log_weight for best in found]
    assert len(set(places)) == len(found)
    assert weights == sorted(weights, reverse=True)
    assert np.allclose(weights, np.log([truth.weights[place] for place in places]), 0, 1e-9)
    for best in found:
        assert set(best) == set(truth.states)
        assert best.upper_bound >= ranked[0] - 1e-9
        assert not best.optimal or best.log_weight >= ranked[0] - 1e-7
    if exactly is not None:
        assert found[0].optimal
        assert len(found) == min(exactly, len(ranked))
        assert np.allclose(weights, ranked[:exactly], 0, 1e-9)


def factor_marginals(case):
    """The marginals of the network's factors, end to end."""
    return np.concatenate([case.truth.joint(f.variables) for f in case.network.factors], axis=None)


def chain_statistics(case):
    """E[x_t], each chain's expected transitions, and Σ_t E[x_t x_tᵀ]."""
    truth, (n_steps, _) = case.truth, case.network.observations.shape
    names, steps = range(len(truth.states) // n_steps), range(n_steps)

    def product(a, b):
        return np.diag(truth.joint([a])) if a == b else truth.joint([a, b])

    return (
        np.array([np.concatenate([truth.joint([(m, t)]) for m in names]) for t in steps]),
        [sum(truth.joint([(m, t - 1), (m, t)]) for t in steps[1:]) for m in names],
        sum(np.block([[product((m, t), (n, t)) for n in names] for m in names]) for t in steps),
    )


def forest_counts(case):
    """Per layer, the expected counts of [parent's state, state], and last of the roots' states."""
    truth, layers = case.truth, case.network.layers
    counts = np.zeros((len(layers), *layers[0].log_table.shape))
    counts[0, -1] = sum(truth.joint([f"x0_{i}"]) for i in range(*layers[0].shape))
    for depth, layer in enumerate(layers[1:], start=1):
        for i, candidates in enumerate(layer.candidates.T):
            node, choice = f"x{depth}_{i}", f"z{depth}_{i}"
            counts[depth, -1] += truth.joint([choice, node])[-1]
            for slot, parent in enumerate(candidates):
                counts[depth, :-1] += truth.joint([choice, f"x{depth - 1}_{parent}", node])[slot]
    return counts
