"""Random grids, and their answers by enumeration."""

import itertools

import numpy as np
from scipy.special import logsumexp

KINDS = ["potts", "weighted potts", "shared", "weighted shared", "per edge"]


def random_arguments(kind, shape, seed, scale=0.5):
    """Return the arguments of a GridMRF of shape (H, W, K), whose tables are not symmetric."""
    (height, width, n_states), rng = shape, np.random.default_rng(seed)
    edges, table = [(height, width - 1), (height - 1, width)], (n_states, n_states)
    arguments = {"unary": rng.normal(size=shape)}
    if kind == "per edge":
        arguments["pairwise"] = tuple(scale * rng.normal(size=edge + table) for edge in edges)
    else:
        arguments["pairwise"] = scale * (1.0 if "potts" in kind else rng.normal(size=table))
    if "weighted" in kind:
        arguments["edge_weights"] = tuple(rng.normal(size=edge) for edge in edges)
    return arguments


class Enumeration:
    """Every image of a small grid, with its log weight."""

    def __init__(self, unary, pairwise, edge_weights=None):
        height, width, self.n_states = unary.shape
        flat = itertools.product(range(self.n_states), repeat=height * width)
        self.images = np.array(list(flat)).reshape(-1, height, width)
        self.logs = np.zeros(len(self.images))
        for r, c in np.ndindex(height, width):
            here = self.images[:, r, c]
            self.logs += unary[r, c, here]
            for axis, (r2, c2) in enumerate([(r, c + 1), (r + 1, c)]):
                if r2 < height and c2 < width:
                    there = self.images[:, r2, c2]
                    if isinstance(pairwise, tuple):
                        term = pairwise[axis][r, c][here, there]
                    elif np.ndim(pairwise):
                        term = np.asarray(pairwise)[here, there]
                    else:
                        term = np.where(here == there, pairwise, 0)
                    self.logs += term * (edge_weights[axis][r, c] if edge_weights else 1)
        self.log_partition = logsumexp(self.logs)
        chances = np.exp(self.logs - self.log_partition)
        self.marginals = np.tensordot(chances, np.eye(self.n_states)[self.images], 1)
        self.best = self.images[self.logs.argmax()]
