"""Factorial HMMs with each kind of output."""

import numpy as np

from pgm_ext.models import FactorialHMM


def planted_chains(output, sizes, n_outputs, seed, stay=0.95):
    """Return sticky chains; a categorical output has four categories."""
    rng = np.random.default_rng(seed)
    draw = {
        "gaussian": lambda k: rng.normal(size=(k, n_outputs)),
        "poisson": lambda k: rng.gamma(1, 2, (k, n_outputs)),
        "categorical": lambda k: rng.normal(size=(k, n_outputs, 4)),
    }[output]
    return FactorialHMM.from_parameters(
        [np.full(k, 1 / k) for k in sizes],
        [stay * np.eye(k) + (1 - stay) * rng.dirichlet(np.full(k, 5), k) for k in sizes],
        [draw(k) for k in sizes],
        np.eye(n_outputs) / 2 if output == "gaussian" else None,
        output=output,
    )


def small_case(output, sizes, seed):
    """Return a model with zeros or unequal outputs, and four steps of it with missing cells."""
    rng = np.random.default_rng(seed)
    means = [rng.normal(size=(k, 5 if output == "categorical" else 2)) for k in sizes]
    tables = [rng.dirichlet(np.ones(k), k) for k in sizes]
    if seed % 3 == 0:
        tables[0] = np.triu(tables[0]) / np.triu(tables[0]).sum(axis=1, keepdims=True)
    model = FactorialHMM.from_parameters(
        [rng.dirichlet(np.ones(k)) for k in sizes],
        tables,
        [2 * np.maximum(w + 0.5, 0) for w in means] if output == "poisson" else means,
        [[1, 0.3], [0.3, 0.5]] if output == "gaussian" else None,
        output=output,
        n_categories=(2, 3) if output == "categorical" else None,
    )
    y = model.sample(4, seed=seed).observations
    y[rng.random(y.shape) < 0.25] = np.nan
    return model, y
