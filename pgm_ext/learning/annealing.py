"""Annealed importance sampling (Neal, 2001), for any model with a Gibbs sampler."""

import math
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from pgm_ext._utils.convergence import warn
from pgm_ext._utils.parallel import parallel_map
from pgm_ext._utils.progress import track
from pgm_ext._utils.types import FloatArray, Kind
from pgm_ext.errors import ApproximationWarning
from pgm_ext.learning.ascent import random_keys

_N_CHAINS, _CHAINS_PER_JOB = 128, 64
_FEWEST_SWEEPS, _MOST_SWEEPS = 250, 16_000
_GOOD_ERROR = 0.03  # nats
_BUDGET = 1e10  # in the units of `Path.cost`
_FEWEST_EFFECTIVE_CHAINS = 10


class LogPartition(NamedTuple):
    """A value of log Z in nats, its standard error, and its kind: "exact" or "estimate"."""

    value: float
    error: float = 0.0
    kind: Kind = "exact"

    def __float__(self) -> float:
        return self.value


class Path(Protocol):
    """Distributions from an easy one, at β = 0, to a model's, at β = 1."""

    @property
    def cost(self) -> float:
        """The work of one sweep of one chain, of which a core does roughly 10**9 a second."""

    def start(self, n_chains: int, rng: np.random.Generator) -> tuple[NDArray[Any], float]:
        """Return exact samples at β = 0, a row each, and the log Z there."""

    def advance(self, states: NDArray[Any], before: float, beta: float, key: int) -> FloatArray:
        """Return how much the states' log weights grow from `before` to `beta`; then sweep them."""


def anneal(
    path: Path, n_chains: int, n_sweeps: int, rng: np.random.Generator, n_jobs: int | None = None
) -> tuple[NDArray[Any], FloatArray]:
    """Return the last states of independent chains, and the logs of their unbiased guesses at Z."""
    sizes = np.diff([*range(0, n_chains, _CHAINS_PER_JOB), n_chains]).tolist()
    jobs = list(zip(sizes, rng.spawn(len(sizes)), strict=True))
    results = parallel_map(partial(_anneal_chains, path, n_sweeps), jobs, n_jobs, "Annealing")
    states, log_weights = zip(*results, strict=True)
    return np.concatenate(states), np.concatenate(log_weights)


def _anneal_chains(
    path: Path, n_sweeps: int, job: tuple[int, np.random.Generator]
) -> tuple[NDArray[Any], FloatArray]:
    n_chains, rng = job
    states, log_base = path.start(n_chains, rng)
    log_weights, keys = np.full(n_chains, log_base), random_keys(rng)
    for sweep in track(range(n_sweeps), "Temperatures"):
        log_weights += path.advance(states, sweep / n_sweeps, (sweep + 1) / n_sweeps, next(keys))
    return states, log_weights


def estimate_log_partition(
    path: Path, n_sweeps: int | None, rng: np.random.Generator, n_jobs: int | None = None
) -> LogPartition:
    """Estimate log Z, and warn if few chains carry the weight.

    Without `n_sweeps`, runs grow fourfold until the error is small or a budget of work is spent.
    """
    length = n_sweeps or _FEWEST_SWEEPS
    longest = n_sweeps or min(_MOST_SWEEPS, _BUDGET / (_N_CHAINS * path.cost))
    while True:
        _, log_weights = anneal(path, _N_CHAINS, length, rng, n_jobs)
        value = float(logsumexp(log_weights)) - math.log(_N_CHAINS)
        shares = np.exp(log_weights - value) if value > -math.inf else np.zeros(_N_CHAINS)
        error = float(shares.std(ddof=1)) / math.sqrt(_N_CHAINS) if shares.any() else math.inf
        if error <= _GOOD_ERROR or 4 * length > longest:
            break
        length *= 4
    if _N_CHAINS / (1 + (_N_CHAINS - 1) * error**2) < _FEWEST_EFFECTIVE_CHAINS:
        warn(
            f"After {length:,} temperatures a few chains carry nearly all the weight, so log Z is "
            "probably too low, by more than its error says. Raise n_sweeps.",
            ApproximationWarning,
        )
    return LogPartition(value, error, "estimate")


def warn_estimated(log_partition: LogPartition) -> None:
    """Say that a score rests on an estimate of log Z, if it does."""
    if log_partition.kind != "exact":
        warn(
            "The model is too large to normalise exactly, so this score is an estimate by annealed "
            f"importance sampling, with a standard error of {log_partition.error:.2g} nats.",
            ApproximationWarning,
        )


def annealed_samples(
    path: Path, n_samples: int, n_sweeps: int, rng: np.random.Generator, n_jobs: int | None
) -> NDArray[Any]:
    """Return the ends of independent annealed chains, and say that they are approximate."""
    warn(
        "The model is too large to sample exactly, so each sample ends a Gibbs chain annealed "
        f"over {n_sweeps:,} sweeps.",
        ApproximationWarning,
    )
    return anneal(path, n_samples, n_sweeps, rng, n_jobs)[0]
