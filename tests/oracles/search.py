"""The best forest and the best tree by enumeration, for the models of `forests.py`."""

import itertools

import networkx as nx
import numpy as np
from scipy.special import log_softmax

from tests.oracles.forests import fixed_forest_likelihood


def log_joint(model, images, forest):
    """`images` holds each one's (n, K) likelihoods; `forest` is as `fixed_forest_likelihood`'s."""
    tables = [log_softmax(table, axis=1) for table in model[0]]
    prior = sum(t[np.arange(len(t)), list(z)].sum() for t, z in zip(tables, forest, strict=True))
    with np.errstate(divide="ignore"):
        return prior + np.log([fixed_forest_likelihood(model, e, forest) for e in images]).sum()


def best_log_joint(model, images):
    layers = [itertools.product(*map(np.flatnonzero, table > -np.inf)) for table in model[0]]
    return max(log_joint(model, images, forest) for forest in itertools.product(*layers))


def parents_in(model, graph):
    forest = [np.full(len(table), table.shape[1] - 1) for table in model[0]]
    for parent, child in graph.edges:
        below = graph.nodes[child]
        forest[below["layer"] - 1][below["index"]] = graph.nodes[parent]["index"]
    return forest


def rooted_trees(n_nodes):
    """Every tree on 0, 1, ... that hangs from 0."""
    for code in itertools.product(range(n_nodes), repeat=n_nodes - 2):
        yield nx.bfs_tree(nx.from_prufer_sequence(code), 0)
