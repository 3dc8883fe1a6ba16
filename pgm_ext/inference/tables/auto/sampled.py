"""What the samplers of `AutoInference` report."""

from typing import NamedTuple

import numpy as np

from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.networks.graph import FactorGraph

SMALL_ERROR = 5e-4
"""A mean total-variation error that is not worth more time."""


class Sampled(NamedTuple):
    """A sampler's estimates.

    Attributes
    ----------
    beliefs, variances
        The variables' marginals and the variance of each, laid out by `state_offsets`.
    entries
        The factors' marginals, laid out by `table_offsets`.
    log_partition
        An estimate, if the sampler gives one.
    best
        The most probable state that it met.
    mean_log_weight
        The mean over the samples.
    """

    beliefs: FloatArray
    variances: FloatArray
    entries: FloatArray
    log_partition: float | None
    best: IntArray
    mean_log_weight: float


def variances_of(estimates: FloatArray) -> FloatArray:
    """Return the variance of the mean of some independent estimates, one in each row."""
    return np.asarray(estimates.var(axis=0, ddof=1) / len(estimates))


def mean_error(graph: FactorGraph, variances: FloatArray) -> float:
    """Estimate the total variation from the true marginal, averaged over the variables."""
    return float(np.sqrt(variances).sum() / 2 / graph.n_variables)
