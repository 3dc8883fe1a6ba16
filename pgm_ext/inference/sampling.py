"""What Gibbs sampling shares across forms: its chains, burn-in, estimates and diagnostic.

A form supplies a `Sampler`, and a `SamplingSolver` that starts one.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np
from scipy.special import chdtri
from sklearn.exceptions import ConvergenceWarning

from pgm_ext._utils.checks import check_memory
from pgm_ext._utils.convergence import warn
from pgm_ext._utils.parallel import parallel_map
from pgm_ext._utils.progress import track
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.inference.budget import SAMPLE_BYTES
from pgm_ext.inference.engines.gibbs import Gibbs
from pgm_ext.inference.results import Posterior, inner_products
from pgm_ext.inference.solver import Expectations, FormT, Solver
from pgm_ext.networks.evidence import Evidence

# By default a chain keeps as many sweeps as update this many states, within these limits.
_BUDGET, _FEWEST_SWEEPS, _MOST_SWEEPS = 2e8, 20, 1000
# Half-chains worth this many independent draws fail the diagnostic with at most this chance.
_ENOUGH_DRAWS, _FALSE_ALARMS = 20, 0.01
_CHAIN_BYTES = 2000  # of a chain's generator and summary, besides its marginals
_ROW_BYTES = 128  # of an array in a list, besides its entries


class Sampler(ABC):
    """One Markov chain over a network's states, all of which have positive probability."""

    @abstractmethod
    def sweep(self, beta: float = 1.0, sums: FloatArray | None = None) -> None:
        """Redraw every variable at inverse temperature `beta`.

        Each variable's conditional distribution is added to `sums`, of the `belief_shape`.
        """

    @abstractmethod
    def states(self) -> IntArray:
        """Return a copy of the n present states."""

    @abstractmethod
    def log_weight(self) -> float:
        """Return the log of the present state's unnormalised probability."""

    @abstractmethod
    def statistics(self) -> FloatArray:
        """Return the present state's sufficient statistics, flattened."""

    @abstractmethod
    def icm(self) -> None:
        """Run iterated conditional modes: set each block to its mode until none changes."""


ChainStates: TypeAlias = Sequence[IntArray | None]  # where each chain stopped
Starter: TypeAlias = Callable[[np.random.Generator, IntArray | None], Sampler]


class _Record:
    """What a query keeps of one chain's states, beyond the marginals: by default, nothing."""

    def add(self, sampler: Sampler) -> None:
        """Take note of the state after a sweep."""


class _Draws(_Record):
    """The states of some variables after every `stride`-th sweep."""

    def __init__(self, positions: Sequence[int] | slice, stride: int = 1) -> None:
        self.rows: list[IntArray] = []
        self._positions, self._stride, self._n_seen = positions, stride, 0

    def add(self, sampler: Sampler) -> None:
        self._n_seen += 1
        if self._n_seen % self._stride == 0:
            self.rows.append(sampler.states()[self._positions])


class _Best(_Record):
    """The most probable state seen."""

    states: IntArray | None = None
    log_weight = -math.inf

    def add(self, sampler: Sampler) -> None:
        log_weight = sampler.log_weight()
        if log_weight >= self.log_weight:
            self.states, self.log_weight = sampler.states(), log_weight


class _Totals(_Record):
    """The sums of the statistics and of the log weights, and the last state."""

    states: IntArray | None = None
    statistics: FloatArray | float = 0.0
    log_weight = 0.0

    def add(self, sampler: Sampler) -> None:
        self.statistics += sampler.statistics()
        self.log_weight += sampler.log_weight()
        self.states = sampler.states()


_RecordT = TypeVar("_RecordT", bound=_Record)


class _Summary(NamedTuple, Generic[_RecordT]):
    """One chain's estimates. Both are averages over its two halves, weighted by their lengths."""

    beliefs: FloatArray  # of the `belief_shape`
    purity: FloatArray  # (n,): the sum of the squares of a half's beliefs
    record: _RecordT


class SamplingSolver(Solver[FormT, Gibbs]):
    """A solver that pools independent Markov chains, in O(nK) memory for each."""

    def __init__(self, network: FormT, engine: Gibbs) -> None:
        super().__init__(network, engine)
        affordable = int(_BUDGET / self.domain.cardinalities.sum())
        self.n_samples = engine.n_samples or min(max(affordable, _FEWEST_SWEEPS), _MOST_SWEEPS)
        burn_in = max(min(affordable, _MOST_SWEEPS) // 5, _FEWEST_SWEEPS)
        self.burn_in = burn_in if engine.burn_in is None else engine.burn_in

    @abstractmethod
    def start(
        self, evidence: Evidence, rng: np.random.Generator, states: IntArray | None = None
    ) -> Sampler:
        """Begin a chain at `states`, or else at a possible state drawn from far and wide.

        Raise `ImpossibleEvidenceError` if there is none.
        """

    def starter(self, evidence: Evidence) -> Starter:
        """Return `start` for this evidence. Override it to prepare once for all the chains."""
        return partial(self.start, evidence)

    def belief_shape(self) -> tuple[int, ...]:
        """Return the shape in which a sampler adds up its conditionals: by default (n, K)."""
        return len(self.domain), int(self.domain.cardinalities.max())

    def hottest(self) -> float:
        """Return the inverse temperature from which the first half of the burn-in cools."""
        return 1.0

    def unflatten(self, statistics: FloatArray) -> object:
        """Return the form's statistics, given the mean of `Sampler.statistics`."""
        return statistics

    def infer(self, evidence: Evidence) -> Posterior:
        """Average each variable's conditionals, and warn if the chains disagree."""
        return self.estimate(self.starter(evidence))

    def estimate(self, begin: Starter) -> Posterior:
        """Return what `infer` does, from chains that `begin` starts."""
        return self._pool(self._run(begin, _Record, self.n_samples), self.n_samples)

    def joint(self, positions: Sequence[int], evidence: Evidence) -> FloatArray:
        """Return the frequencies of the variables' joint states."""
        if len(positions) == 1:
            return self.marginals(positions, evidence)[0]
        table = np.zeros(self.joint_shape(positions))
        n_draws = self.n_samples * self.engine.n_chains
        check_memory(n_draws * (16 * len(positions) + _ROW_BYTES), f"{n_draws:,} joint samples")
        new_record = partial(_Draws, list(positions))
        records = self._records(self.starter(evidence), new_record, self.n_samples)
        draws = np.concatenate([record.rows for record in records])
        np.add.at(table, tuple(draws.T), 1)
        return table / len(draws)

    def sample(self, n_rows: int, evidence: Evidence) -> IntArray:
        """Return (n_rows, n) states, taken from the chains in turn and spread along each."""
        what = f"{n_rows:,} samples of {len(self.domain):,} variables"
        check_memory(
            n_rows * (SAMPLE_BYTES * len(self.domain) + _ROW_BYTES), what, advice="Ask for fewer."
        )
        per_chain = math.ceil(n_rows / self.engine.n_chains)
        # Few rows still take a full run, without which nothing shows whether the chains mix.
        stride = math.ceil(self.n_samples / per_chain)
        new_record = partial(_Draws, slice(None), stride)
        records = self._records(self.starter(evidence), new_record, stride * per_chain)
        rounds = zip(*(record.rows for record in records), strict=True)
        return np.array([row for rows in rounds for row in rows][:n_rows])

    def decode(self, evidence: Evidence) -> IntArray:
        """Run ICM from the best state that each chain visits, and return the best result."""
        return self.climb(self.starter(evidence))

    def climb(self, begin: Starter) -> IntArray:
        """Return what `decode` does, from chains that `begin` starts."""
        best, rng = _Best(), np.random.default_rng(self.engine.seed)
        for record in self._records(begin, _Best, self.n_samples):
            sampler = begin(rng, record.states)
            sampler.icm()
            best.add(sampler)
        assert best.states is not None
        return best.states

    def expect(
        self, evidence: Evidence, start: ChainStates | None = None
    ) -> Expectations[Any, ChainStates]:
        """Average the statistics of the samples, resuming each chain where it stopped."""
        chains = self._run(self.starter(evidence), _Totals, self.n_samples, start)
        records = [chain.record for chain in chains]
        n_draws = self.n_samples * len(records)
        return Expectations(
            self.unflatten(np.asarray(sum(record.statistics for record in records)) / n_draws),
            log_partition=None,
            kind="estimate",
            state=tuple(record.states for record in records),
            mean_log_weight=math.fsum(record.log_weight for record in records) / n_draws,
        )

    def _records(
        self, begin: Starter, new_record: Callable[[], _RecordT], n_sweeps: int
    ) -> list[_RecordT]:
        """Return each chain's record, and warn if the chains disagree."""
        chains = self._run(begin, new_record, n_sweeps)
        self._pool(chains, n_sweeps)
        return [chain.record for chain in chains]

    def _run(
        self,
        begin: Starter,
        new_record: Callable[[], _RecordT],
        n_sweeps: int,
        start: ChainStates | None = None,
    ) -> list[_Summary[_RecordT]]:
        n_chains, each = self.engine.n_chains, 8 * math.prod(self.belief_shape()) + _CHAIN_BYTES
        check_memory(n_chains * each, f"The marginals of {n_chains:,} chains")
        streams = np.random.default_rng(self.engine.seed).spawn(self.engine.n_chains)
        origins = [None] * n_chains if start is None else start
        if len(origins) != n_chains:
            raise ValueError(
                f"start is the state of {len(origins)} chains, but n_chains={n_chains}."
            )
        return parallel_map(
            partial(self._run_chain, begin, new_record, n_sweeps),
            list(zip(streams, origins, strict=True)),
            self.engine.n_jobs,
            "Gibbs chains",
        )

    def _run_chain(
        self,
        begin: Starter,
        new_record: Callable[[], _RecordT],
        n_sweeps: int,
        origin: tuple[np.random.Generator, IntArray | None],
    ) -> _Summary[_RecordT]:
        rng, states = origin
        sampler, record = begin(rng, states), new_record()
        n_hot, hottest = self.burn_in // 2 if states is None else 0, self.hottest()
        for sweep in track(range(self.burn_in), "Burn-in"):
            sampler.sweep(hottest ** (1 - sweep / n_hot) if sweep < n_hot else 1.0)

        halves = np.zeros((2, *self.belief_shape()))
        lengths = [(n_sweeps + 1) // 2, n_sweeps // 2]
        for sweep in track(range(n_sweeps), "Gibbs"):
            sampler.sweep(1.0, halves[int(sweep >= lengths[0])])
            record.add(sampler)
        squares = [inner_products(half, half, self.domain.cardinalities) for half in halves]
        purity = (1 / np.maximum(lengths, 1)) @ np.array(squares)
        return _Summary(halves.sum(axis=0) / n_sweeps, purity / n_sweeps, record)

    def _pool(self, chains: list[_Summary[_RecordT]], n_sweeps: int) -> Posterior:
        """Average the chains, and warn if their halves disagree."""
        beliefs = np.asarray(sum(chain.beliefs for chain in chains)) / len(chains)
        purity = np.asarray(sum(chain.purity for chain in chains)) / len(chains)
        n_halves = len(chains) * min(n_sweeps, 2)
        sizes = self.domain.cardinalities
        r_hat = split_r_hat(inner_products(beliefs, beliefs, sizes), purity, n_halves)
        worst, limit = int(r_hat.argmax()), r_hat_limit(len(r_hat), n_halves)
        converged = bool(r_hat[worst] <= limit)
        if not converged:
            warn(
                f"{self.method} did not converge in {n_sweeps} sweeps: its chains disagree on "
                f"{self.domain.variables[worst]!r}, whose split R-hat is {r_hat[worst]:.3g} "
                f"(the limit is {limit:.3g}). Raise n_samples and burn_in, or use another engine.",
                ConvergenceWarning,
            )
        return self.posterior(beliefs, converged, n_sweeps)

    def posterior(self, beliefs: FloatArray, converged: bool, n_sweeps: int) -> Posterior:
        """Return averaged conditionals as a posterior, which has no log Z."""
        sizes = self.domain.cardinalities
        totals = inner_products(beliefs, np.broadcast_to(1.0, beliefs.shape), sizes)
        return Posterior(
            domain=self.domain,
            beliefs=beliefs / (totals.repeat(sizes) if beliefs.ndim == 1 else totals[:, None]),
            log_partition=None,
            kind=None,
            method=self.method,
            converged=converged,
            n_iter=n_sweeps,
        )


def split_r_hat(pooled: FloatArray, purity: FloatArray, n_halves: int) -> FloatArray:
    """Return each variable's R-hat, √(1 + B / W), from the means of its state indicators.

    An indicator with mean p has variance p - p², so the variances between half-chains (B) and
    within them (W), summed over the states, follow from Σp² of the `pooled` chains and from
    `purity`, the mean over the halves of Σp².
    """
    if n_halves < 2:
        return np.full(len(pooled), np.inf)
    between = np.maximum(purity - pooled, 0)
    within = np.maximum(1 - purity, 1e-6)  # a variable that is certain has neither
    return np.sqrt(1 + between * n_halves / (n_halves - 1) / within)


def r_hat_limit(n_variables: int, n_halves: int) -> float:
    """Return the R-hat that well-mixed chains are unlikely to pass at any of their variables.

    B / W is about χ²/df over the effective draws in a half, so the limit grows only with the log
    of `n_variables`: for four chains it is 1.06 for one and 1.17 for a million.
    """
    freedom = max(n_halves - 1, 1)
    return math.sqrt(1 + chdtri(freedom, _FALSE_ALARMS / n_variables) / freedom / _ENOUGH_DRAWS)
