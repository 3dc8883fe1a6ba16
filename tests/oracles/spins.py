"""Ising models from their fields and couplings, and log Z by enumeration."""

import itertools

import numpy as np
from scipy.special import logsumexp

from tests.oracles.tables import markov

SPINS = np.array([-1, 1])


def spin_model(fields, couplings):
    """The network with log weights fields·s + s·couplings·s, for upper-triangular couplings."""
    return markov(
        *(([i], np.exp(field * SPINS)) for i, field in enumerate(fields)),
        *(
            ([i, j], np.exp(couplings[i, j] * np.outer(SPINS, SPINS)))
            for i, j in np.argwhere(couplings).tolist()
        ),
    )


def log_weights(fields, couplings):
    """The log weight of each joint state, with an axis per spin."""
    spins = np.array(list(itertools.product(SPINS, repeat=len(fields))))
    return (spins @ fields + ((spins @ couplings) * spins).sum(axis=1)).reshape([2] * len(fields))


def log_partition(fields, couplings):
    return logsumexp(log_weights(fields, couplings))


def spin_glass(seed, n=10, coupling=1.0, field=0.5, density=1.0):
    """Normal fields, and normal couplings on a random share of the pairs."""
    rng = np.random.default_rng(seed)
    couplings = np.triu(rng.normal(size=(n, n)) * (rng.random((n, n)) < density), 1)
    return field * rng.normal(size=n), coupling * couplings


def frustrated(seed):
    """A glass of ten spins. The seeds go through sparse to complete, and mild to frozen."""
    return spin_glass(seed, coupling=[0.5, 1, 2, 4][seed % 4], density=[0.4, 0.7, 1][seed % 3])
