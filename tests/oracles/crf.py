"""Enumeration of a tiny deformable CRF, and scenes to label."""

import itertools

import numpy as np
from scipy.special import logsumexp


def log_partition(layers, targets=None):
    """Sum over every state of every node. Given those, the choices of parent are independent."""
    n_states = layers[0].n_states
    sizes = [layer.n_nodes for layer in layers]
    states = np.array(list(itertools.product(range(n_states), repeat=sum(sizes))))
    if targets is not None:
        states = states[((states[:, -sizes[-1] :] == targets) | (targets < 0)).all(axis=1)]
    total, above = 0, None
    for layer, own in zip(layers, np.split(states, np.cumsum(sizes)[:-1], axis=1), strict=True):
        for node, state in enumerate(own.T):
            rows = [*(above[:, j] for j in layer.candidates[:, node]), n_states]
            terms = [
                layer.log_prior[c, node] + layer.log_table[b, state] for c, b in enumerate(rows)
            ]
            total = total + logsumexp(terms, axis=0) + layer.log_evidence[state, node]
        above = own
    return logsumexp(total)


def disc_scene(seed, shape=(24, 32)):
    """Return a disc beside a band, labels 0 to 2, and probabilities that are often wrong."""
    rng = np.random.default_rng(seed)
    rows, columns = np.indices(shape)
    centre = rng.uniform(0.4, 0.6, 2) * shape
    labels = np.where(np.hypot(rows - centre[0], columns - centre[1]) < shape[0] / 3, 2, rows < 7)
    colours = np.array([[70, 150, 70], [110, 140, 200], [190, 80, 70]])
    image = (colours[labels] + rng.normal(0, 12, (*shape, 3))).clip(0, 255).astype(np.uint8)
    weights = np.exp(1.3 * np.eye(3)[labels] + rng.normal(size=(*shape, 3)))
    return image, labels, weights / weights.sum(axis=2, keepdims=True)
