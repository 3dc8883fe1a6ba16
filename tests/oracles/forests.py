"""Dynamic trees by enumeration, and their sweeps in plain NumPy.

A model is `(affinities, cpts, root_priors)` as `DynamicTree.from_parameters` takes them, and the
evidence is an (n, K) array of the leaves' likelihoods.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.special import softmax


class Exact(NamedTuple):
    likelihood: float
    nodes: list  # per layer (n, K)
    parents: list  # per layer below the top (n, n_above + 1)
    counts: np.ndarray  # (L, K + 1, K)
    best: float  # the largest probability of one forest with its states


def random_model(rng, sizes=(1, 2, 3), n_states=2, closed=0.25, zeros=0.0):
    """`closed` is the share of non-candidates, and `zeros` that of zeros in the tables."""

    def distributions(n_rows, n_columns, share):
        values = rng.dirichlet(np.full(n_columns, 0.7), n_rows) + 1e-3
        dropped = rng.random(values.shape) < share
        dropped[np.arange(n_rows), rng.integers(n_columns, size=n_rows)] = False
        values[dropped] = 0
        return values / values.sum(axis=1, keepdims=True)

    with np.errstate(divide="ignore"):
        pairs = itertools.pairwise(sizes)
        affinities = [np.log(distributions(n, above + 1, closed)) + 1 for above, n in pairs]
    cpts = [distributions(n_states, n_states, zeros) for _ in affinities]
    return affinities, cpts, list(distributions(len(sizes), n_states, zeros))


def standard_model(n_states=2, diagonal=0.9, sizes=(1, 2, 4, 8)):
    """Affinity 0 for the natural parent, and -1 for its two neighbours and for none."""
    affinities = []
    for above, n in itertools.pairwise(sizes):
        gaps = abs(np.arange(n)[:, None] // 2 - np.arange(above))
        affinities.append(np.column_stack([np.where(gaps <= 1, -gaps, -np.inf), np.full(n, -1)]))
    cpt = np.where(np.eye(n_states), diagonal, (1 - diagonal) / (n_states - 1))
    return affinities, [cpt] * len(affinities), [np.full(n_states, 1 / n_states)] * len(sizes)


def by_states(model, evidence):
    """Enumerate the states of all the nodes, with each node's choice summed out."""
    affinities, cpts, priors = model
    sizes = [affinities[0].shape[1] - 1, *map(len, affinities)]
    n_states = len(priors[0])
    grid = np.indices((n_states,) * sum(sizes)).reshape(sum(sizes), -1).T
    states = np.split(grid, np.cumsum(sizes)[:-1], axis=1)
    fixed = priors[0][states[0]].prod(1) * evidence[np.arange(sizes[-1]), states[-1]].prod(1)
    options = []  # per layer (joint states, n, n_above + 1)
    for table, cpt, prior, above, own in zip(
        affinities, cpts, priors[1:], states, states[1:], strict=False
    ):
        links = np.concatenate([cpt[above[:, None], own[..., None]], prior[own][..., None]], 2)
        options.append(softmax(table, axis=1) * links)
    weights = fixed * np.prod([option.sum(2).prod(1) for option in options], axis=0)
    best = (fixed * np.prod([option.max(2).prod(1) for option in options], axis=0)).max()
    if not weights.any():
        return Exact(0.0, None, None, None, 0.0)
    posterior = weights / weights.sum()
    hot = [np.eye(n_states)[layer] for layer in states]
    nodes = [np.einsum("s,sia->ia", posterior, layer) for layer in hot]
    counts, parents = np.zeros((len(sizes), n_states + 1, n_states)), []
    counts[0, -1] = nodes[0].sum(0)
    for depth, option in enumerate(options, start=1):
        joint = posterior[:, None, None] * option / np.maximum(option.sum(2, keepdims=True), 1e-300)
        parents.append(joint.sum(0))
        counts[depth, :-1] = np.einsum("sij,sjb,sia->ba", joint[..., :-1], *hot[depth - 1 :][:2])
        counts[depth, -1] = np.einsum("si,sia->a", joint[..., -1], hot[depth])
    return Exact(weights.sum(), nodes, parents, counts, best)


def fixed_forest_likelihood(model, evidence, forest):
    """`forest` has each node's parent per layer below the top; n_above stands for none."""
    affinities, cpts, priors = model
    support, likelihood = evidence, 1.0
    for depth in range(len(affinities), 0, -1):
        above = np.ones((affinities[depth - 1].shape[1] - 1, evidence.shape[1]))
        for own, parent in zip(support, forest[depth - 1], strict=True):
            if parent == len(above):
                likelihood *= priors[depth] @ own
            else:
                above[parent] *= cpts[depth - 1] @ own
        support = above
    return likelihood * (support @ priors[0]).prod()


def by_forests(model, evidence):
    """Enumerate the forests, with the states summed out: the likelihood and parents' marginals."""
    chances = [softmax(table, axis=1) for table in model[0]]
    sums = [np.zeros_like(table) for table in chances]
    layers = [itertools.product(*map(np.flatnonzero, table)) for table in chances]
    for forest in itertools.product(*layers):
        picks = [(np.arange(len(parents)), parents) for parents in forest]
        weight = np.prod([table[pick].prod() for table, pick in zip(chances, picks, strict=True)])
        weight *= fixed_forest_likelihood(model, evidence, forest)
        for table, pick in zip(sums, picks, strict=True):
            table[pick] += weight
    likelihood = sums[0][0].sum()
    return likelihood, [table / likelihood for table in sums]


class NumpySweeps:
    """The three sweeps, vectorised over each layer's nodes, for tables without zeros.

    Arrays have the nodes last, the faster layout in NumPy too. `layers` need only have the fields
    `candidates`, `log_prior`, `log_table` and `log_evidence`.
    """

    def __init__(self, layers, states=None):
        self.layers, self.depths = layers, range(1, len(layers))
        self.priors = [softmax(layer.log_prior, axis=0) for layer in layers]
        self.tables = [np.exp(layer.log_table) for layer in layers]
        self.evidence = [np.exp(layer.log_evidence) for layer in layers]
        self.choices = list(self.priors)
        self.states = list(states or [e / e.sum(0) for e in self.evidence])

    def _seen(self, depth):
        """The candidates' beliefs, (K, C, n)."""
        return self.states[depth - 1].take(self.layers[depth].candidates, axis=1)

    def _to_parents(self, depth, values):
        places, n_above = self.layers[depth].candidates.ravel(), self.states[depth - 1].shape[1]
        sums = np.array([np.bincount(places, row.ravel(), n_above) for row in values])
        return self.layers[depth - 1].log_evidence + sums

    def _choose(self, depth, seen, scores):
        logits = np.vstack([np.einsum("kcn,kn->cn", seen, scores[:-1]), scores[-1]])
        self.choices[depth] = softmax(self.layers[depth].log_prior + logits, axis=0)

    def _mix(self, depth, seen):
        choices = self.choices[depth]
        return np.vstack([np.einsum("kcn,cn->kn", seen, choices[:-1]), choices[-1]])

    def mean_field(self, hard_leaves):
        """Yield before the first sweep and after each."""
        layers, last = self.layers, len(self.layers) - 1
        support = [layer.log_evidence for layer in layers]
        scores = [x.log_table @ states for x, states in zip(layers, self.states, strict=True)]
        mixed = [self._mix(depth, self._seen(depth)) for depth in range(len(layers))]

        def update(depth):
            table = layers[depth].log_table
            self.states[depth] = softmax(support[depth] + table.T @ mixed[depth], axis=0)
            scores[depth] = table @ self.states[depth]

        while True:
            yield
            for depth in reversed(self.depths):
                sent = self.choices[depth][:-1] * scores[depth][:-1, None]
                support[depth - 1] = self._to_parents(depth, sent)
                update(depth - 1)
            for depth in self.depths:
                seen = self._seen(depth)
                self._choose(depth, seen, scores[depth])
                if depth < last or not hard_leaves:
                    mixed[depth] = self._mix(depth, seen)
                    update(depth)

    def structured(self):
        """Yield before the first sweep and after each."""
        support, last = list(self.evidence), len(self.layers) - 1
        lifted = [table @ rows for table, rows in zip(self.tables, support, strict=True)]
        logs = [np.log(rows) for rows in lifted]
        while True:
            for depth in reversed(self.depths):
                sent = self.choices[depth][:-1] * logs[depth][:-1, None]
                support[depth - 1] = softmax(self._to_parents(depth, sent), axis=0)
                lifted[depth - 1] = self.tables[depth - 1] @ support[depth - 1]
                logs[depth - 1] = np.log(lifted[depth - 1])
            yield
            for depth, table in enumerate(self.tables):
                seen = self._seen(depth)
                self._choose(depth, seen, logs[depth])
                if depth < last:
                    weights = self._mix(depth, seen) / lifted[depth]
                    self.states[depth] = support[depth] * (table.T @ weights)

    def propagation(self, damping=0.5):
        """Yield before the first sweep and after each; `messages` are (K, C, n) per layer."""
        support = list(self.evidence)
        self.messages = [np.ones((len(x.log_evidence), *x.candidates.shape)) for x in self.layers]

        def cavities(depth):
            ratios = self._seen(depth) / self.messages[depth]
            return ratios / ratios.sum(0)

        while True:
            for depth, table in enumerate(self.tables[:-1]):
                joint = support[depth] * (table.T @ self._mix(depth, cavities(depth)))
                self.states[depth] = joint / joint.sum(0)
            yield
            for depth in reversed(self.depths):
                prior, lifted = self.priors[depth], self.tables[depth] @ support[depth]
                shares = prior[:-1] * np.einsum("kcn,kn->cn", cavities(depth), lifted[:-1])
                mass = shares.sum(0) + prior[-1] * lifted[-1]
                fresh = (prior[:-1] * lifted[:-1, None] + (mass - shares)) / mass
                self.messages[depth] = damping * self.messages[depth] + (1 - damping) * fresh
                logs = self._to_parents(depth, np.log(self.messages[depth]))
                support[depth - 1] = np.exp(logs)
