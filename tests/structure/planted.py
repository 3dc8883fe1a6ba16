"""Tables in which some columns depend on others only jointly."""

import numpy as np


def planted_sums(n_rows, n_columns, n_states, n_parents, noise, stickiness=0.0, seed=0):
    """Return rows, and four families (child, *parents) whose child is a sum modulo `n_states`.

    A share `noise` of the sums is wrong. Other columns copy the one before at rate `stickiness`.
    """
    rng = np.random.default_rng(seed)
    rows = rng.integers(n_states, size=(n_rows, n_columns))
    for column in range(1, n_columns):
        copied = rng.random(n_rows) < stickiness
        rows[copied, column] = rows[copied, column - 1]
    families = rng.permutation(n_columns)[: 4 * (n_parents + 1)].reshape(4, -1).tolist()
    for child, *parents in families:
        errors = (rng.random(n_rows) < noise) * rng.integers(1, n_states, n_rows)
        rows[:, child] = (rows[:, parents].sum(axis=1) + errors) % n_states
    return rows, families
