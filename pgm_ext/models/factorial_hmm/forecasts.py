"""What a factorial HMM expects after the end of a sequence."""

from collections.abc import Iterator
from functools import reduce

import numpy as np
import pandas as pd

from pgm_ext._utils.timeline import next_labels
from pgm_ext._utils.types import FloatArray
from pgm_ext.inference.chains.filtering import filter_chains
from pgm_ext.learning.em import EngineFactory
from pgm_ext.models.factorial_hmm.observations import Observations
from pgm_ext.models.factorial_hmm.parameters import FactorialParameters
from pgm_ext.models.factorial_hmm.queries import output_labels, stacked_marginals, state_labels
from pgm_ext.networks.chains import CoupledChains


def forecast_states(
    parameters: FactorialParameters, engine: EngineFactory, y: Observations, n_steps: int
) -> pd.DataFrame:
    """Return the marginals of the next steps. Unobserved, each chain moves on by itself."""
    index = _next_labels(y, n_steps)
    lasts = np.split(stacked_marginals(parameters, engine, y)[-1], parameters.offsets[1:-1])
    parts = [
        _powers(p, table, n_steps) for p, table in zip(lasts, parameters.transitions, strict=True)
    ]
    return pd.DataFrame(np.hstack(parts), index, state_labels(parameters))


def forecast_outputs(
    parameters: FactorialParameters, engine: EngineFactory, y: Observations, n_steps: int
) -> pd.DataFrame:
    """Return the outputs' means at the next steps, or each category's probability."""
    if parameters.output != "categorical":
        means = forecast_states(parameters, engine, y, n_steps) @ np.concatenate(parameters.means)
        return means.set_axis(output_labels(parameters), axis=1)
    # A softmax is not linear, so the marginals of single chains do not determine its mean.
    assert parameters.family is not None
    index = _next_labels(y, n_steps)
    _, joint = filter_chains(CoupledChains(parameters, y.values))
    table = parameters.family.mean(parameters.joint_means())
    rows = [ahead @ table for ahead in _joints(parameters, joint, n_steps)]
    return pd.DataFrame(np.array(rows), index, output_labels(parameters))


def _powers(start: FloatArray, table: FloatArray, n_steps: int) -> FloatArray:
    """Return start Aᵏ for k = 1..n_steps, by doubling."""
    rows = start[None] @ table
    while len(rows) < n_steps:
        rows, table = np.vstack([rows, rows[: n_steps - len(rows)] @ table]), table @ table
    return np.asarray(rows / rows.sum(axis=1, keepdims=True))


def _joints(
    parameters: FactorialParameters, joint: FloatArray, n_steps: int
) -> Iterator[FloatArray]:
    """Yield the next joint distributions; each chain's turn moves its axis from first to last."""
    for _ in range(n_steps):
        joint = reduce(lambda p, a: p.reshape(len(a), -1).T @ a, parameters.transitions, joint)
        yield joint.ravel()


def _next_labels(y: Observations, n_steps: int) -> pd.Index:
    index = pd.RangeIndex(len(y.values)) if y.labels is None else y.labels
    return next_labels(index, y.step, n_steps, regular=y.steps is None)
