"""Noisy copies of a few prototypes, whose likelihood is known."""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp


class Modes(NamedTuple):
    """Rows, and the mean log-likelihood of `test` under the truth and under independent columns."""

    train: np.ndarray
    test: np.ndarray
    truth: float
    independent: float


def plant_modes(n_rows, n_columns, masses, *, noise, n_states=2, seed=0):
    """Copy prototypes with these relative `masses`, and change each cell with chance `noise`."""
    rng, masses = np.random.default_rng(seed), np.divide(masses, sum(masses))
    prototypes = rng.integers(n_states, size=(len(masses), n_columns))
    if len(masses) == 2:
        prototypes[1] = (prototypes[0] + 1) % n_states
    rows = prototypes[rng.choice(len(masses), n_rows + 2000, p=masses)]
    rows += (rng.random(rows.shape) < noise) * rng.integers(1, n_states, size=rows.shape)
    train, test = np.split(rows % n_states, [n_rows])
    cells = np.where(test[:, None] == prototypes, np.log1p(-noise), np.log(noise / (n_states - 1)))
    truth = logsumexp(cells.sum(axis=2) + np.log(masses), axis=1).mean()
    margins = (np.eye(n_states)[train].sum(axis=0) + 0.5) / (n_rows + n_states / 2)
    return Modes(train, test, truth, np.log(margins[np.arange(n_columns), test]).sum(axis=1).mean())
