"""Dynamic trees with a table for each node, layers of any sizes and Gaussian pixels, enumerated.

A model is `(affinities, cpts, root_priors)`, with (n, J, K) tables and (n, K) priors per layer.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.special import softmax
from scipy.stats import multivariate_normal


class Exact(NamedTuple):
    likelihood: float
    nodes: list  # per layer (n, K)
    parents: list  # per layer below the top (n, n_above + 1)
    counts: list  # per layer below the top (n, J + 1, K), with "no parent" as the last row
    best: float  # the largest probability of one forest with its states


def random_model(rng, sizes=(1, 2, 3), n_states=(2, 3, 2), fixed=False):
    """If `fixed`, each node has one choice, which may be to have no parent."""

    def distributions(*shape):
        return softmax(1.5 * rng.normal(size=shape), axis=-1)

    affinities = []
    for above, n in itertools.pairwise(sizes):
        is_open = rng.random((n, above + 1)) < (0 if fixed else 0.75)
        is_open[np.arange(n), rng.integers(above + 1, size=n)] = True
        affinities.append(np.where(is_open, rng.normal(size=is_open.shape), -np.inf))
    cpts = list(map(distributions, sizes[1:], n_states[:-1], n_states[1:]))
    return affinities, cpts, list(map(distributions, sizes, n_states))


def by_states(model, evidence):
    """Enumerate the states of all the nodes; `evidence` is the leaves' (n, K) likelihoods."""
    affinities, cpts, priors = model
    grid = np.array(list(itertools.product(*(range(len(row)) for p in priors for row in p))))
    states = np.split(grid, np.cumsum([len(p) for p in priors])[:-1], axis=1)
    hot = [np.eye(p.shape[1])[layer] for p, layer in zip(priors, states, strict=True)]
    ends = (hot[0] * priors[0]).sum(2).prod(1) * (hot[-1] * evidence).sum(2).prod(1)
    options = []  # per layer (joint states, n, n_above + 1)
    for depth, (table, cpt) in enumerate(zip(affinities, cpts, strict=True), start=1):
        linked = np.einsum("sjb,iba,sia->sij", hot[depth - 1], cpt, hot[depth])
        rooted = (hot[depth] * priors[depth]).sum(2, keepdims=True)
        options.append(softmax(table, axis=1) * np.concatenate([linked, rooted], axis=2))
    weights = ends * np.prod([option.sum(2).prod(1) for option in options], axis=0)
    best = (ends * np.prod([option.max(2).prod(1) for option in options], axis=0)).max()
    posterior, parents, counts = weights / weights.sum(), [], []
    for depth, option in enumerate(options, start=1):
        joint = posterior[:, None, None] * option / option.sum(2, keepdims=True)
        linked = np.einsum("sij,sjb,sia->iba", joint[..., :-1], hot[depth - 1], hot[depth])
        rooted = np.einsum("si,sia->ia", joint[..., -1], hot[depth])
        parents.append(joint.sum(0))
        counts.append(np.concatenate([linked, rooted[:, None]], axis=1))
    nodes = [np.einsum("s,sia->ia", posterior, layer) for layer in hot]
    return Exact(weights.sum(), nodes, parents, counts, best)


def random_gaussians(rng, n_states, n_channels):
    factors = rng.normal(size=(n_states, n_channels, n_channels + 2))
    covariances = factors @ factors.mT / (n_channels + 2) + 0.1 * np.eye(n_channels)
    return 2 * rng.normal(size=(n_states, n_channels)), covariances


def densities(means, covariances, pixels):
    """Return the (n, K) density of the channels that each of (n, D) pixels shows."""
    values = np.ones((len(pixels), len(means)))
    for (i, pixel), k in itertools.product(enumerate(pixels), range(len(means))):
        if (seen := ~np.isnan(pixel)).any():
            gaussian = multivariate_normal(means[k][seen], covariances[k][np.ix_(seen, seen)])
            values[i, k] = gaussian.pdf(pixel[seen])
    return values


def conditional_moments(means, covariances, pixels):
    """Return each whole pixel's mean and covariance in each state: (n, K, D) and (n, K, D, D)."""
    centres = np.zeros((len(pixels), *means.shape))
    spreads = np.zeros((len(pixels), *covariances.shape))
    for (i, pixel), k in itertools.product(enumerate(pixels), range(len(means))):
        seen, full = ~np.isnan(pixel), covariances[k]
        gain = full[:, seen] @ np.linalg.inv(full[np.ix_(seen, seen)])
        centres[i, k] = means[k] + gain @ (pixel - means[k])[seen]
        spreads[i, k] = full - gain @ full[seen]
    return centres, spreads
