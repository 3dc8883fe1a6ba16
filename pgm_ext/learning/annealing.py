"""Annealed importance sampling (Neal, 2001), for any model with a Gibbs sampler.

Annealed chains settle in the modes that form first, which need not be those with the mass. So a
survey looks for modes from scattered starts, and what it finds corrects both log Z and samples.

References
----------
Neal (2001). Annealed importance sampling. Statistics and Computing 11.
Veach and Guibas (1995). Optimally combining sampling techniques for Monte Carlo rendering.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Protocol, Self

import numpy as np
from scipy.special import log_expit, logsumexp

from pgm_ext._utils.convergence import warn
from pgm_ext._utils.numerics import draw_key
from pgm_ext._utils.parallel import parallel_map
from pgm_ext._utils.progress import track
from pgm_ext._utils.types import FloatArray, Kind
from pgm_ext.errors import ApproximationWarning
from pgm_ext.inference.results import Score
from pgm_ext.learning.jumps import Proposal, States

_N_CHAINS, _CHAINS_PER_JOB = 128, 64
_FEWEST_SWEEPS, _MOST_SWEEPS = 250, 16_000
_GOOD_ERROR = 0.03  # nats
_BUDGET = 1e10  # in the units of `Path.cost`
_FEWEST_EFFECTIVE_CHAINS = 10
_N_SCOUTS, _SCOUT_SWEEPS, _SCOUT_JUMPS = 128, 20, 8  # the chains of a survey
_MOST_NEAR = 128  # rows that are worth making anchors
_BLOCK, _N_BLOCKS = 256, 32  # of draws from a survey
_SAMPLE_JUMPS = 20


class LogPartition(Score):
    """Log Z in nats: a float that also unpacks as ``(value, error, kind)``.

    Attributes
    ----------
    value, error
        The plain number, and its standard error.
    kind
        "exact" or "estimate".
    """

    error: float
    kind: Kind

    def __new__(cls, value: float, error: float = 0.0, kind: Kind = "exact") -> Self:
        """Label `value`."""
        found = super().__new__(cls, value, kind)
        found.error = error
        return found

    @property
    def value(self) -> float:
        """The plain number."""
        return float(self)

    def __iter__(self) -> Iterator[float | Kind]:
        return iter((self.value, self.error, self.kind))

    def __getitem__(self, index: int) -> float | Kind:
        return tuple(self)[index]

    def __repr__(self) -> str:
        return f"LogPartition(value={self.value!r}, error={self.error!r}, kind={self.kind!r})"


def combined(value: float, parts: Sequence[LogPartition]) -> LogPartition:
    """Return `value`, a sum or difference of independent `parts`, with its error and kind."""
    exact = all(part.kind == "exact" for part in parts)
    error = math.hypot(*(part.error for part in parts))
    return LogPartition(value, error, "exact" if exact else "estimate")


class Path(Protocol):
    """Distributions from an easy one, at β = 0, to a model's, at β = 1."""

    @property
    def cost(self) -> float:
        """The work of one sweep of one chain, of which a core does roughly 10**9 a second."""

    def start(self, n_chains: int, rng: np.random.Generator) -> tuple[States, float]:
        """Return exact samples at β = 0, a row each, and the log Z there."""

    def advance(self, states: States, before: float, beta: float, key: int) -> FloatArray:
        """Return how much the states' log weights grow from `before` to `beta`; then sweep them."""

    def scatter(self, n_chains: int, rng: np.random.Generator) -> States:
        """Return states that are spread widely, so that sweeps lead them to different modes."""

    def seek_modes(self, states: States, n_sweeps: int, key: int) -> None:
        """Move the states towards modes, by sweeps at β = 1 and any local search."""

    def proposal(self, anchors: States, rng: np.random.Generator) -> Proposal:
        """Return a mixture that resembles the model around the anchors."""


def _scouts(path: Path, n_scouts: int, n_sweeps: int, rng: np.random.Generator) -> States:
    """Return states in the modes that some scattered chains fall into."""
    scouts = path.scatter(n_scouts, rng)
    path.seek_modes(scouts, n_sweeps, draw_key(rng))
    return scouts


def proposal_around(
    path: Path, rows: States, rng: np.random.Generator, n_scouts: int, n_sweeps: int = 2
) -> Proposal:
    """Return a mixture around the first `rows` of some data, and around modes far from them.

    Weights that make each of several patterns a mode also make modes of their blends. Chains that
    start at the data never reach those, but scattered ones fall into them.
    """
    scouts = _scouts(path, n_scouts, n_sweeps, rng) if n_scouts else rows[:0]
    return path.proposal(np.concatenate([scouts, rows[:_MOST_NEAR]]), rng)


def survey(path: Path, rng: np.random.Generator) -> Proposal:
    """Return a mixture over the modes that scattered chains fall into.

    Half of its anchors stay where they fell. The others jump, and so gather where the mass is.
    """
    scouts = _scouts(path, _N_SCOUTS, _SCOUT_SWEEPS, rng)
    found, gathered = path.proposal(scouts, rng), scouts.copy()
    for _ in range(_SCOUT_JUMPS):
        found.jump(gathered, rng)
        found = path.proposal(np.concatenate([scouts, gathered]), rng)
    return found


def rough_log_partition(path: Path, rows: States, rng: np.random.Generator) -> LogPartition:
    """Estimate log Z by a few draws around some data `rows`, and around any modes far from them."""
    near = rows[rng.integers(len(rows), size=_N_SCOUTS // 2)]
    proposal = proposal_around(path, near, rng, _N_SCOUTS // 4, _SCOUT_SWEEPS)
    return _sum_of_means(proposal.log_ratios(proposal.draw(_BLOCK, rng)))


def _sum_of_means(*log_samples: FloatArray) -> LogPartition:
    """Return the log of the sum of some independent samples' means, and its standard error."""
    value = float(logsumexp([_log_mean(logs) for logs in log_samples]))
    if value == -math.inf:
        return LogPartition(value, math.inf, "estimate")
    variance = sum(np.exp(logs - value).var(ddof=1) / len(logs) for logs in log_samples)
    return LogPartition(value, math.sqrt(variance), "estimate")


def _log_mean(logs: FloatArray) -> float:
    return float(np.logaddexp.reduce(logs)) - math.log(len(logs))


def anneal(
    path: Path, n_chains: int, n_sweeps: int, rng: np.random.Generator, n_jobs: int | None = None
) -> tuple[States, FloatArray]:
    """Return the last states of independent chains, and the logs of their unbiased guesses at Z."""
    sizes = np.diff([*range(0, n_chains, _CHAINS_PER_JOB), n_chains]).tolist()
    jobs = list(zip(sizes, rng.spawn(len(sizes)), strict=True))
    results = parallel_map(partial(_anneal_chains, path, n_sweeps), jobs, n_jobs, "Annealing")
    states, log_weights = zip(*results, strict=True)
    return np.concatenate(states), np.concatenate(log_weights)


def _anneal_chains(
    path: Path, n_sweeps: int, job: tuple[int, np.random.Generator]
) -> tuple[States, FloatArray]:
    n_chains, rng = job
    states, log_base = path.start(n_chains, rng)
    log_weights, keys = np.full(n_chains, log_base), rng.integers(2**63, size=n_sweeps).tolist()
    for sweep in track(range(n_sweeps), "Temperatures"):
        log_weights += path.advance(states, sweep / n_sweeps, (sweep + 1) / n_sweeps, keys[sweep])
    return states, log_weights


def annealed_log_partition(
    path: Path,
    rng: np.random.Generator,
    n_sweeps: int = _FEWEST_SWEEPS,
    n_jobs: int | None = None,
) -> LogPartition:
    """Estimate log Z from annealed chains and from a survey's draws, each where it does better.

    Z = E_q[a Z p / q] + E_chains[w (1 − a)], for the chains' weights w and any a(x). The balance
    heuristic (Veach and Guibas, 1995) takes a = N q / (N q + n p), for N draws and n chains.
    """
    ends, log_weights = anneal(path, _N_CHAINS, n_sweeps, rng, n_jobs)
    proposal = survey(path, rng)
    drawn = np.concatenate(
        [proposal.log_ratios(proposal.draw(_BLOCK, rng)) for _ in range(_N_BLOCKS)]
    )
    guess = max(_log_mean(log_weights), _log_mean(drawn))
    if guess == -math.inf:
        return _sum_of_means(log_weights)
    even = guess + math.log(len(drawn) / _N_CHAINS)  # the log ratio at which a = ½
    return _sum_of_means(
        drawn + log_expit(even - drawn), log_weights + log_expit(proposal.log_ratios(ends) - even)
    )


def estimate_log_partition(
    path: Path, n_sweeps: int | None, rng: np.random.Generator, n_jobs: int | None = None
) -> LogPartition:
    """Estimate log Z, and warn if few chains carry the weight.

    Without `n_sweeps`, runs grow fourfold until the error is small or a budget of work is spent.
    """
    length = n_sweeps or _FEWEST_SWEEPS
    longest = n_sweeps or min(_MOST_SWEEPS, _BUDGET / (_N_CHAINS * path.cost))
    while True:
        found = annealed_log_partition(path, rng, length, n_jobs)
        if found.error <= _GOOD_ERROR or 4 * length > longest:
            break
        length *= 4
    if _N_CHAINS / (1 + (_N_CHAINS - 1) * found.error**2) < _FEWEST_EFFECTIVE_CHAINS:
        warn(
            f"After {length:,} temperatures a few chains carry nearly all the weight, so log Z is "
            "probably too low, by more than its error says. Raise n_sweeps.",
            ApproximationWarning,
        )
    return found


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
) -> States:
    """Return the ends of independent annealed chains, and say that they are approximate."""
    warn(
        "The model is too large to sample exactly, so each sample ends a Gibbs chain annealed "
        f"over {n_sweeps:,} sweeps.",
        ApproximationWarning,
    )
    states, proposal = anneal(path, n_samples, n_sweeps, rng, n_jobs)[0], survey(path, rng)
    for first in track(range(0, n_samples, _BLOCK), "Jumps"):
        for _ in range(_SAMPLE_JUMPS):
            proposal.jump(states[first : first + _BLOCK], rng)
    return states
