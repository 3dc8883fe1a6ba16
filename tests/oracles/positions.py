"""Position-encoding trees by enumerating the forests and integrating the Gaussians.

A model is as in `forests`. A geometry is `(covariances, root_means, root_covariances)`, each with a
first axis over the layers. The leaves' positions are (n, D), with NaN for the unknown.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.special import softmax

from tests.oracles.forests import NumpySweeps, fixed_forest_likelihood


class Exact(NamedTuple):
    log_density: float
    parents: list  # per layer below the top (n, n_above + 1)
    means: np.ndarray  # (all nodes from the top, D)
    covariances: np.ndarray  # (all nodes, D, D)


def random_geometry(rng, n_layers, n_axes=2):
    def matrices(n, scale):
        factors = rng.normal(size=(n, n_axes, n_axes + 2))
        return scale * (factors @ factors.mT / (n_axes + 2) + 0.1 * np.eye(n_axes))

    return matrices(n_layers - 1, 1), rng.normal(size=(n_layers, n_axes)), matrices(n_layers, 6)


def given_forest(sizes, geometry, forest, positions):
    """Return the log density of the positions, and every node's conditional mean and covariance."""
    links, root_means, roots = geometry
    n_axes, firsts = positions.shape[1], np.cumsum([0, *sizes])
    ancestors, shifts, noises = np.eye(firsts[-1]), [], []
    for depth, parents in enumerate([[0] * sizes[0], *forest]):
        for node, parent in enumerate(parents, start=firsts[depth]):
            linked = depth > 0 and parent < sizes[depth - 1]
            if linked:
                ancestors[node] += ancestors[firsts[depth - 1] + parent]
            shifts.append(np.zeros(n_axes) if linked else root_means[depth])
            noises.append(links[depth - 1] if linked else roots[depth])
    mixing = np.kron(ancestors, np.eye(n_axes))
    mean, joint = mixing @ np.concatenate(shifts), mixing @ block_diag(*noises) @ mixing.T
    known = np.flatnonzero(~np.isnan(positions.ravel()))
    seen = firsts[-2] * n_axes + known
    inner, gap = joint[np.ix_(seen, seen)], positions.ravel()[known] - mean[seen]
    log_density = -0.5 * (
        np.linalg.slogdet(2 * np.pi * inner)[1] + gap @ np.linalg.solve(inner, gap)
    )
    gain = np.linalg.solve(inner, joint[seen]).T
    blocks = (joint - gain @ joint[seen]).reshape(firsts[-1], n_axes, firsts[-1], n_axes)
    return log_density, (mean + gain @ gap).reshape(-1, n_axes), np.einsum("iaib->iab", blocks)


def by_forests(model, geometry, evidence, positions):
    chances = [softmax(table, axis=1) for table in model[0]]
    sizes = [chances[0].shape[1] - 1, *map(len, chances)]
    layers = [itertools.product(*map(np.flatnonzero, table)) for table in chances]
    rows = []
    for forest in itertools.product(*layers):
        picks = [
            np.eye(t.shape[1])[list(chosen)] for t, chosen in zip(chances, forest, strict=True)
        ]
        weight = np.prod([t[hot > 0].prod() for t, hot in zip(chances, picks, strict=True)])
        weight *= fixed_forest_likelihood(model, evidence, forest)
        if weight > 0:
            log_density, mean, spread = given_forest(sizes, geometry, forest, positions)
            square = spread + mean[:, :, None] * mean[:, None]
            rows.append((np.log(weight) + log_density, mean, square, *picks))
    logs, *columns = zip(*rows, strict=True)
    mean, square, *parents = (np.tensordot(softmax(logs), column, 1) for column in columns)
    return Exact(
        np.logaddexp.reduce(logs), parents, mean, square - mean[:, :, None] * mean[:, None]
    )


def numpy_sweeps(layers, geometry, means, spreads):
    """Yield the means after each structured sweep, by the plain formulas on (n, D) arrays."""
    links, root_means, roots = geometry
    links = [roots[0], *links]
    means, spreads = list(means), list(spreads)
    priors = [layer.log_prior for layer in layers]

    def log_density(gaps, spread, covariance):
        precision = np.linalg.inv(covariance)
        squares = np.einsum("...a,...a", gaps @ precision, gaps)
        squares += np.einsum("ab,...ab", precision, spread)
        return -0.5 * (np.linalg.slogdet(2 * np.pi * covariance)[1] + squares)

    class Layer:
        def __init__(self, layer):
            vars(self).update(vars(layer))

    layers = list(map(Layer, layers))
    discrete = NumpySweeps(layers)
    passes, choices = discrete.structured(), discrete.choices
    next(passes)
    while True:
        for d, layer in enumerate(layers):
            slots = layer.candidates
            linked = log_density(
                means[d] - means[d - 1][slots], spreads[d] + spreads[d - 1][slots], links[d]
            )
            rooted = log_density(means[d] - root_means[d], spreads[d], roots[d])
            layer.log_prior = priors[d] + np.vstack([linked, rooted])
        next(passes)
        for d in range(len(layers) - 2, -1, -1):
            link, root, below = np.linalg.inv([links[d], roots[d], links[d + 1]])
            own, weights, slots = choices[d], choices[d + 1][:-1], layers[d + 1].candidates.ravel()
            counts, *sums = (
                np.bincount(slots, (weights * values).ravel(), len(means[d]))
                for values in (1, *means[d + 1].T)
            )
            parts = (1 - own[-1], link), (own[-1], root), (counts, below)
            spreads[d] = np.linalg.inv(sum(np.multiply.outer(*part) for part in parts))
            pulls = np.einsum("cn,cna->na", own[:-1], means[d - 1][layers[d].candidates]) @ link
            pulls += np.outer(own[-1], root @ root_means[d]) + np.transpose(sums) @ below
            means[d] = np.einsum("nab,nb->na", spreads[d], pulls)
        yield means
