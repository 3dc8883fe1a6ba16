"""Structure learning by enumeration, on arrays of state indices."""

import itertools
import math
from collections import Counter

import networkx as nx
import numpy as np
from scipy.special import logsumexp


def dependent_rows(n_rows, sizes, seed, noise=0.5):
    """Draw rows in which each column follows up to two earlier ones, and shows all its states."""
    rng = np.random.default_rng(seed)
    rows = np.zeros((n_rows, len(sizes)), int)
    for v, size in enumerate(sizes):
        follows = rows[:, rng.permutation(v)[: rng.integers(1, 3)]].max(axis=1, initial=0) % size
        free = rng.random(n_rows) < (noise if v else 1)
        rows[:, v] = np.where(free, rng.integers(size, size=n_rows), follows)
        rows[:size, v] = range(size)
    return rows


def pair_table(rows, sizes, u, v, weights=1.0):
    table = np.zeros((sizes[u], sizes[v]))
    np.add.at(table, (rows[:, u], rows[:, v]), weights)
    return table


def information(table):
    joint = table / table.sum()
    product = np.outer(joint.sum(axis=1), joint.sum(axis=0))
    return sum(p * math.log(p / q) for p, q in zip(joint.flat, product.flat, strict=True) if p)


def spanning_trees(n):
    for code in itertools.product(range(n), repeat=n - 2):
        yield sorted(tuple(sorted(edge)) for edge in nx.from_prufer_sequence(code).edges)


def bdeu(rows, sizes, child, parents, sample_size):
    n_settings = math.prod(sizes[parent] for parent in parents)
    score = 0.0
    for columns, n_cells, sign in (
        ([*parents, child], n_settings * sizes[child], 1),
        (list(parents), n_settings, -1),
    ):
        prior = sample_size / n_cells
        keys = rows[:, columns] @ (max(sizes) ** np.arange(len(columns)))
        for count in np.unique(keys, return_counts=True)[1]:
            score += sign * (math.lgamma(prior + count) - math.lgamma(prior))
    return score


def tree_posterior(rows, sizes, sample_size=1.0, prior=None):
    """Return each tree's probability, each edge's, and the log evidence."""
    n = len(sizes)
    prior = np.ones((n, n)) if prior is None else prior
    given = {
        (u, v): bdeu(rows, sizes, v, [u], sample_size)
        for u, v in itertools.permutations(range(n), 2)
    }
    root = bdeu(rows, sizes, 0, [], sample_size)
    trees = [tree for tree in spanning_trees(n) if all(prior[edge] for edge in tree)]
    priors = np.array([sum(math.log(prior[edge]) for edge in tree) for tree in trees])
    logs = priors + [
        math.fsum([root, *(given[edge] for edge in nx.bfs_edges(nx.Graph(tree), 0))])
        for tree in trees
    ]
    chances = dict(zip(map(tuple, trees), np.exp(logs - logsumexp(logs)), strict=True))
    edges = np.zeros((n, n))
    for tree, chance in chances.items():
        edges[tuple(np.transpose(tree))] += chance
    return chances, edges + edges.T, logsumexp(logs) - logsumexp(priors)


def order_posterior(rows, sizes, max_parents, sample_size=1.0):
    """Return the probabilities of edges and blankets over all orders, and the best DAG's score."""
    n, local = len(sizes), {}
    for v in range(n):
        others = [u for u in range(n) if u != v]
        scores = {s: bdeu(rows, sizes, v, s, sample_size) for s in _subsets(others, max_parents)}
        for before in _subsets(others, n):
            allowed = list(_subsets(before, max_parents))
            logs = np.array([scores[s] for s in allowed])
            edges, linked = np.zeros((2, n, n))
            for parents, chance in zip(allowed, np.exp(logs - logsumexp(logs)), strict=True):
                edges[parents, v] += chance
                for pair in itertools.permutations((*parents, v), 2):
                    linked[pair] += chance
            local[v, before] = logsumexp(logs), edges, linked, logs.max()
    results = []
    for order in itertools.permutations(range(n)):
        parts = [local[v, tuple(sorted(order[:i]))] for i, v in enumerate(order)]
        logs, edges, linked, bests = map(np.array, zip(*parts, strict=True))
        results.append((logs.sum(), edges.sum(0), 1 - (1 - linked).prod(0), bests.sum()))
    logs, edges, blankets, bests = map(np.array, zip(*results, strict=True))
    chances = np.exp(logs - logsumexp(logs))
    return np.tensordot(chances, edges, 1), np.tensordot(chances, blankets, 1), bests.max()


def _subsets(items, most):
    return (s for size in range(most + 1) for s in itertools.combinations(items, size))


def log_likelihoods(network, rows):
    """Score rows under a pgmpy network whose nodes and states are numbered from 0."""
    cells = (cpd.values[tuple(rows[:, cpd.variables].T)] for cpd in network.cpds)
    return sum(map(np.log, cells))


def mixture_joint(weights, networks, sizes):
    """Return P(columns..., component)."""
    rows = np.array(list(np.ndindex(*sizes)))
    columns = [np.exp(log_likelihoods(network, rows)) for network in networks]
    return (np.transpose(columns) * weights).reshape(*sizes, -1)


def frequencies(items):
    counts = Counter(items)
    return Counter({item: count / counts.total() for item, count in counts.items()})
