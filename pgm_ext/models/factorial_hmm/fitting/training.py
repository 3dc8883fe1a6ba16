"""The E-step's statistics and the M-step of a factorial HMM (Ghahramani and Jordan, 1997).

Let x_t stack the chains' one-hot states, and W their means, so that y_t = Wᵀ x_t + e_t with
e_t ~ N(0, C). The E-step sums over the n observed steps

    A = Σ E[x_t x_tᵀ],    B = Σ E[x_t e_tᵀ],    S = Σ E[e_t e_tᵀ],

and counts each chain's first states and moves. The M-step normalises those counts, and sets

    W ← W + A⁺ B,    C ← (S - Bᵀ A⁺ B) / n.

This is the paper's update, written in the errors e_t so that data far from 0 keep their precision.
A Poisson or categorical output brings its own M-step (`networks.chain_outputs`).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.inference import AutoInference
from pgm_ext.inference.chains.exact import expect_joined
from pgm_ext.inference.solver import Expectations, WarmStart
from pgm_ext.learning.em import EngineFactory, add_expectations
from pgm_ext.learning.shrinkage import CovariancePrior, raise_to_floors
from pgm_ext.models.factorial_hmm.fitting.batches import Sequences, joinable_steps
from pgm_ext.models.factorial_hmm.parameters import CovarianceType, FactorialParameters, constrained
from pgm_ext.networks.chains import ChainStatistics, CoupledChains

# A probability that fell to zero could never grow again, and would rule out states in new data.
_SMALLEST_PROBABILITY = 1e-10
_FEWEST_VISITS = 1e-10
_SINGULAR = 1e-10  # an eigenvalue of A, over the largest, that counts as zero

Starts: TypeAlias = tuple[WarmStart | None, ...]
"""For each sequence of a batch, the state from which its engine resumes."""


class SharedNoise(NamedTuple):
    """Sums over the observed steps, of the stacked one-hot states x and the output's error e."""

    n_steps: int
    products: FloatArray  # (N, N): E[x xᵀ]
    errors: FloatArray  # (N, D): E[x eᵀ]
    squares: FloatArray  # (D, D): E[e eᵀ]


class StateNoise(NamedTuple):
    """Sums over the observed steps, where the error e has a variance σ² set by the states."""

    visits: FloatArray  # (N,): E[x]
    errors: FloatArray  # (N,): E[x e / σ²]
    excess: FloatArray  # (N,): E[x (e² / σ⁴ - 1 / σ²)]


class Tallies(NamedTuple):
    """Sums over the steps, of a discrete output's counts y and response g. Each is (N, C)."""

    totals: FloatArray  # E[x y]
    visits: FloatArray  # E[x], where the column was observed
    responses: FloatArray  # E[x g]


class Statistics(NamedTuple):
    """What the M-step needs. It adds up over sequences, and its size does not grow with them."""

    start: FloatArray  # (N,)
    transitions: tuple[FloatArray, ...]
    output: SharedNoise | StateNoise | Tallies


class _Output(NamedTuple):
    """The output's parameters after an M-step."""

    means: FloatArray  # (N, D)
    covariance: FloatArray
    state_variances: tuple[FloatArray, ...] | None = None


@dataclass(frozen=True, eq=False)
class Training:
    """An EM task whose batches are `Sequences`, and which starts from `origin`.

    `floors` holds the least noise variance of each output. With a `prior`, the objective is the
    log-likelihood less its penalty at each observed step.
    """

    origin: FactorialParameters
    floors: FloatArray
    prior: CovariancePrior | None = None
    covariance_type: CovarianceType = "full"

    def size(self, batch: Sequences) -> float:
        """Count the steps."""
        return len(batch.values)

    def initial(
        self, batches: Sequence[Sequences], rng: np.random.Generator
    ) -> FactorialParameters:
        """Return the starting point."""
        return self.origin

    def expect(
        self,
        parameters: FactorialParameters,
        batch: Sequences,
        engine: EngineFactory | None,
        start: Starts | None,
    ) -> Expectations[Statistics, Starts]:
        """Run the engine on each sequence, and sum its expectations over the steps."""
        result = self._expect(parameters, batch, engine, start)
        output = result.statistics.output
        if self.prior is None or not isinstance(output, SharedNoise):
            return result
        objective = result.objective - output.n_steps * self.prior.penalty(parameters.covariance)
        if result.log_partition is None:
            return result._replace(mean_log_weight=objective)
        return result._replace(log_partition=objective)

    def _expect(
        self,
        parameters: FactorialParameters,
        batch: Sequences,
        engine: EngineFactory | None,
        start: Starts | None,
    ) -> Expectations[Statistics, Starts]:
        network = CoupledChains(parameters, batch.values)
        joinable = len(batch.values) <= joinable_steps(network, engine)
        if joinable and (joined := expect_joined(network, batch.bounds)):
            statistics = _summed(network, joined.statistics, batch.bounds[:-1])
            return Expectations(statistics, joined.log_partition, joined.kind)
        parts, sequences = [], batch.apart()
        for values, state in zip(sequences, start or [None] * len(sequences), strict=True):
            network = CoupledChains(parameters, values)
            result = (engine or AutoInference)(network).expect(start=state)
            statistics = _summed(network, result.statistics, batch.bounds[:1])
            parts.append(result._replace(statistics=statistics))
        return add_expectations(parts)

    def maximize(
        self, parameters: FactorialParameters, statistics: Statistics
    ) -> FactorialParameters:
        """Return the parameters that best explain the statistics, within the floors."""
        if isinstance(statistics.output, SharedNoise):
            output = _fit_shared_noise(parameters, statistics.output, self)
        elif isinstance(statistics.output, Tallies):
            assert parameters.family is not None
            terms, n_chains = np.concatenate(parameters.means), len(parameters.names)
            terms = parameters.family.maximize(terms, n_chains, *statistics.output)
            output = _Output(terms, parameters.covariance)
        else:
            output = _fit_state_noise(parameters, statistics.output, self.floors[0])
        start = by_chain(statistics.start, parameters)
        return replace(
            parameters,
            start=tuple(map(_normalize, start, parameters.start)),
            transitions=tuple(map(_normalize, statistics.transitions, parameters.transitions)),
            means=by_chain(output.means, parameters),
            covariance=output.covariance,
            state_variances=output.state_variances,
        )


def _summed(network: CoupledChains, expected: ChainStatistics, firsts: IntArray) -> Statistics:
    """Sum the expectations over the steps, given those at which sequences start."""
    marginals, output = expected.marginals, network.output
    sums: SharedNoise | StateNoise | Tallies
    if expected.responses is not None:
        sums = Tallies(marginals.T @ output.values, marginals.T @ output.seen(), expected.responses)
    elif network.parameters.state_variances is None:
        sums = _shared_noise(network, expected)
    else:
        sums = _state_noise(network, expected)
    return Statistics(marginals[firsts].sum(axis=0), expected.transitions, sums)


def floor_covariance(
    covariance: FloatArray, floors: FloatArray, covariance_type: CovarianceType
) -> FloatArray:
    """Return the likeliest covariance of a type that is at least diag(`floors`) every way."""
    if covariance_type != "full":
        least = floors if covariance_type == "diag" else floors.max()
        return np.diag(np.maximum(constrained(covariance, covariance_type).diagonal(), least))
    return raise_to_floors(covariance, floors)


def _shared_noise(network: CoupledChains, expected: ChainStatistics) -> SharedNoise:
    """Sum the errors' moments, taking expectations over the missing cells too."""
    output, covariance = network.output, network.parameters.covariance
    n_states, n_outputs = output.means.shape[1:]
    n_steps, products = 0, np.zeros((n_states, n_states))
    errors, squares = np.zeros((n_states, n_outputs)), np.zeros_like(covariance)
    for p in np.flatnonzero(output.observed.any(axis=1)):
        seen = output.observed[p]
        steps = output.pattern == p if len(output.observed) > 1 else slice(None)
        complete = seen.all()
        cells = slice(None) if complete else seen
        values, means = output.values[steps][:, cells], output.means[p][:, cells]
        weighted = expected.marginals[steps].T @ values
        white_errors = weighted - expected.products[p] @ means
        white_squares = values.T @ values - weighted.T @ means - means.T @ white_errors
        # A whitened error r in the seen cells makes the whole error N(r @ lift, C - liftᵀ lift).
        root = np.linalg.cholesky(covariance[cells][:, cells])
        lift = root.T if complete else np.linalg.solve(root, covariance[seen])
        n_steps += len(values)
        products += expected.products[p]
        errors += white_errors @ lift
        squares += lift.T @ white_squares @ lift
        if not complete:
            squares += len(values) * (covariance - lift.T @ lift)
    return SharedNoise(n_steps, products, errors, squares)


def _fit_shared_noise(
    parameters: FactorialParameters, sums: SharedNoise, task: Training
) -> _Output:
    """Regress the errors on the states.

    Offsets can move between chains, so the system is singular. Solving for the least change leaves
    those offsets, and the means of unvisited states, where they are.
    """
    weights, directions = np.linalg.eigh(sums.products)
    first = weights.searchsorted(_SINGULAR * weights[-1], side="right")
    shift = directions[:, first:] / weights[first:] @ (directions[:, first:].T @ sums.errors)
    covariance = (sums.squares - shift.T @ sums.errors) / sums.n_steps
    covariance = task.prior.mode(covariance) if task.prior else covariance
    covariance = floor_covariance(covariance, task.floors, task.covariance_type)
    return _Output(np.concatenate(parameters.means) + shift, covariance)


def _state_noise(network: CoupledChains, expected: ChainStatistics) -> StateNoise:
    """Sum the errors' moments, in the data's units."""
    assert expected.residuals is not None
    assert expected.excess is not None
    variance = network.parameters.covariance[0, 0]
    seen = ~np.isnan(network.observations[:, 0])
    errors = expected.residuals.sum(axis=0) / np.sqrt(variance)
    return StateNoise(seen @ expected.marginals, errors, expected.excess / variance)


def _fit_state_noise(parameters: FactorialParameters, sums: StateNoise, floor: float) -> _Output:
    """Fit each state's Gaussian to its chain's own output, which is hidden.

    Given the states and the total, a term of variance v deviates from its mean by v e / σ² on
    average, and by v + v² (e² / σ⁴ - 1 / σ²) in mean square. So does the shared noise.
    """
    variances, shared = np.concatenate(parameters.state_variances or ()), parameters.covariance
    gain = variances / np.maximum(sums.visits, _FEWEST_VISITS)
    shift = gain * sums.errors
    variances = np.maximum(variances * (1 + gain * sums.excess) - shift**2, 0)
    shared = shared * (1 + shared * sums.excess.sum() / sums.visits.sum())
    means = np.vstack(parameters.means) + shift[:, None]
    return _Output(means, np.maximum(shared, floor), by_chain(variances, parameters))


def by_chain(stacked: FloatArray, parameters: FactorialParameters) -> tuple[FloatArray, ...]:
    """Cut the rows of the stacked states into those of each chain."""
    return tuple(stacked[first:stop] for first, stop in pairwise(parameters.offsets.tolist()))


def _normalize(counts: FloatArray, previous: FloatArray) -> FloatArray:
    """Turn counts into distributions; a row with no counts keeps its previous value.

    A probability is zero afterwards exactly where it was zero before.
    """
    totals = counts.sum(axis=-1, keepdims=True)
    table = np.divide(counts, totals, previous.copy(), where=totals > _FEWEST_VISITS)
    table = np.where(previous > 0, np.maximum(table, _SMALLEST_PROBABILITY), 0)
    return table / table.sum(axis=-1, keepdims=True)


def standard_form(parameters: FactorialParameters) -> FactorialParameters:
    """Fix what the likelihood leaves free: the order of states, and the chains' offsets.

    States go in order of their first output. State 0 has mean zero, except in the first chain;
    rates must stay positive, so there the chains share the lowest equally.
    """
    orders = [np.argsort(means[:, 0], kind="stable") for means in parameters.means]

    def reorder(arrays: Sequence[FloatArray]) -> tuple[FloatArray, ...]:
        return tuple(array[order] for array, order in zip(arrays, orders, strict=True))

    first, *others = reorder(parameters.means)
    terms = (first + sum(means[0] for means in others), *(means - means[0] for means in others))
    if parameters.output == "poisson":
        lowest = np.array([rates.min(axis=0) for rates in (first, *others)])
        terms = tuple(w - w.min(axis=0) + lowest.mean(axis=0) for w in (first, *others))
    variances = parameters.state_variances
    return replace(
        parameters,
        start=reorder(parameters.start),
        transitions=tuple(
            table[np.ix_(order, order)]
            for table, order in zip(parameters.transitions, orders, strict=True)
        ),
        means=terms,
        state_variances=None if variances is None else reorder(variances),
    )
