"""Coupled chains: the hidden states of a factorial HMM, given its output."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy.linalg import lapack

from pgm_ext._utils.numerics import offsets_of, safe_log
from pgm_ext._utils.types import BoolArray, FloatArray, IntArray
from pgm_ext.errors import ImpossibleEvidenceError
from pgm_ext.networks.chain_outputs import Categorical, DiscreteOutput, Poisson
from pgm_ext.networks.domain import Coordinates, Domain
from pgm_ext.networks.lazy import ArrayNetwork

OutputName: TypeAlias = Literal["gaussian", "poisson", "categorical"]

_CHUNK_ENTRIES = 2**20  # of the predictors that are held at once


@dataclass(frozen=True, eq=False)
class ChainParameters:
    """The validated parameters of M Markov chains whose terms add up in one output.

    Attributes
    ----------
    names
        The name of each chain.
    start, transitions, means
        Per chain: (K,), (K, K) as [from, to], and (K, D). For a Poisson output the means are rates.
        For a categorical one they are logits, with a column for each category of each output.
    covariance
        (D, D), positive definite; empty unless the output is Gaussian.
    state_variances
        Per chain, the (K,) variances that its states add to the output. Only for D = 1.
    output
        The family of the output's distribution.
    n_categories
        Those of each categorical output.
    """

    names: tuple[Hashable, ...]
    start: tuple[FloatArray, ...]
    transitions: tuple[FloatArray, ...]
    means: tuple[FloatArray, ...]
    covariance: FloatArray
    state_variances: tuple[FloatArray, ...] | None = None
    output: OutputName = field(default="gaussian", kw_only=True)
    n_categories: tuple[int, ...] | None = field(default=None, kw_only=True)

    @cached_property
    def family(self) -> DiscreteOutput | None:
        """The output's distribution, unless that is Gaussian."""
        if self.n_categories is not None:
            return Categorical(self.n_categories)
        return Poisson(self.means[0].shape[1]) if self.output == "poisson" else None

    @property
    def n_outputs(self) -> int:
        """D, the number of values observed at each step."""
        return len(self.n_categories) if self.n_categories else int(self.means[0].shape[1])

    @property
    def has_shared_noise(self) -> bool:
        """Whether the output is the chains' sum plus noise that is the same in every state."""
        return self.family is None and self.state_variances is None

    def centres(self) -> FloatArray:
        """Return the (M, C) averages of each chain's terms."""
        sums = np.add.reduceat(np.concatenate(self.means), self.offsets[:-1])
        return np.asarray(sums / self.sizes[:, None])

    def joint_means(self) -> FloatArray:
        """Return the (S, C) sums of the chains' terms, for the joint states in row-major order."""
        return reduce(lambda a, b: (a[:, None] + b).reshape(-1, b.shape[1]), self.means)

    @cached_property
    def sizes(self) -> IntArray:
        """The number of states of each chain."""
        return np.array([len(start) for start in self.start], dtype=np.intp)

    @cached_property
    def offsets(self) -> IntArray:
        """Where each chain starts when the N = ΣK states are stacked, and last N."""
        return offsets_of(self.sizes)

    @property
    def n_joint_states(self) -> int:
        """S, the product of the chains' sizes."""
        return math.prod(self.sizes.tolist())


class ChainOutput(NamedTuple):
    """The output as the kernels read it; a Gaussian one is whitened to standard normal noise.

    Steps that miss the same cells share a pattern, of which there are P. Missing cells are zero in
    `values` and `means`. With r = values[t] - Σ means[pattern[t], state] and v = 1 + Σ
    variances[state], summed over the chains' stacked states, a step's log density is
    ``log_scale[pattern[t]] - (|r|² / v + log v) / 2``, and 0 where nothing was observed.

    With a discrete `family`, `values` are its counts and `means` its terms, in C columns each.
    """

    values: FloatArray  # (T, D)
    pattern: IntArray  # (T,)
    observed: BoolArray  # (P, D)
    means: FloatArray  # (P, N, D)
    log_scale: FloatArray  # (P,)
    variances: FloatArray | None  # (N,)
    family: DiscreteOutput | None = None

    def seen(self) -> BoolArray:
        """Return (T, C): which columns were observed."""
        observed = self.observed if self.family is None else self.family.by_column(self.observed)
        return observed[self.pattern]

    def drivers(self) -> FloatArray:
        """Return the (T, C) drivers of a discrete family's response."""
        assert self.family is not None
        return self.family.drivers(self.values, self.seen())


class ChainStatistics(NamedTuple):
    """The posterior expectations that learning needs, over the N stacked states.

    With x_t the stacked one-hot states, and r and v as in `ChainOutput`, `residuals` and `excess`
    are there only for a model with state variances, and `responses` only for a `DiscreteOutput`.
    Steps with nothing observed add nothing to those.
    """

    marginals: FloatArray  # (T, N): E[x_t]
    transitions: tuple[FloatArray, ...]  # per chain (K, K): the expected counts
    products: FloatArray  # (P, N, N): Σ E[x_t x_tᵀ] over the steps of each pattern
    residuals: FloatArray | None = None  # (T, N): E[x_t r / v]
    excess: FloatArray | None = None  # (N,): Σ_t E[x_t (r² / v² - 1 / v)]
    responses: FloatArray | None = None  # (N, C): Σ_t E[x_t g_t]


class CoupledChains(ArrayNetwork):
    """The Markov network over a factorial HMM's hidden states, given its output.

    Its variables are ``(chain, step)``, and its partition function is the output's likelihood. Its
    weight is Π_t p(y_t | Σ_m means_m[x_mt]) Π_m P_m(x_mt | x_m,t-1), as in Ghahramani
    and Jordan (1997). Its arrays are trusted; `FactorialHMM.given` validates them.

    Parameters
    ----------
    parameters
        The model.
    observations
        (T, D), with NaN for missing cells.
    index
        The labels of the steps, where the observations came as a pandas object.
    """

    def __init__(
        self, parameters: ChainParameters, observations: FloatArray, index: pd.Index | None = None
    ) -> None:
        n_steps = len(observations)
        variables = Coordinates(range(n_steps), parameters.names, reverse=True)
        shape = (n_steps, len(parameters.names))
        super().__init__(Domain(variables, np.tile(parameters.sizes, n_steps), shape=shape))
        self.parameters = parameters
        self.observations = observations
        self.index = index

    @cached_property
    def output(self) -> ChainOutput:
        """The output in the form that kernels read."""
        parameters = self.parameters
        present = ~np.isnan(self.observations)
        observed, pattern = presence_patterns(present)
        stacked = np.concatenate(parameters.means)
        if family := parameters.family:
            counts, log_scale = family.encode(self.observations), np.zeros(len(observed))
            terms = np.ascontiguousarray(stacked * family.by_column(observed)[:, None])
            return ChainOutput(counts, pattern, observed, terms, log_scale, None, family)

        # Centring first keeps the precision of data that lie far from the origin.
        centres = parameters.centres()
        stacked = stacked - np.repeat(centres, parameters.sizes, axis=0)
        values = np.subtract(self.observations, centres.sum(axis=0), order="C")
        if not observed.all():
            values[~present] = 0

        whiteners, log_scale = whitening(parameters.covariance, observed)
        if len(observed) == 1:
            values = values * whiteners[0] if values.shape[1] == 1 else values @ whiteners[0]
        else:
            groups = np.split(
                np.argsort(pattern, kind="stable"), np.bincount(pattern).cumsum()[:-1]
            )
            for steps, whitener in zip(groups, whiteners, strict=True):
                values[steps] = values[steps] @ whitener
        variances = None
        if parameters.state_variances is not None:
            variances = np.concatenate(parameters.state_variances) / parameters.covariance[0, 0]
        return ChainOutput(values, pattern, observed, stacked @ whiteners, log_scale, variances)

    @cached_property
    def log_constant(self) -> float:
        """The part of the output's log density that no state changes."""
        output = self.output
        if output.family is not None:
            return output.family.log_saturated(output.values)
        if len(output.log_scale) == 1:
            return len(output.pattern) * float(output.log_scale[0])
        return float(np.bincount(output.pattern) @ output.log_scale)

    def check_rates(self) -> None:
        """Raise `ImpossibleEvidenceError` if there is a count where every rate is zero."""
        if self.parameters.output == "poisson":
            silent = ~np.concatenate(self.parameters.means).any(axis=0)
            if len(steps := np.flatnonzero(self.output.values[:, silent].any(axis=1))):
                raise ImpossibleEvidenceError(f"Step {steps[0]} has a count where every rate is 0.")

    def standard_means(self) -> FloatArray:
        """Return the (P, N, C) terms of the states, in about the units of the output's noise."""
        output = self.output
        if output.family is None:
            return output.means
        centre = self.parameters.centres().sum(axis=0)
        return output.means / output.family.deviations(centre)

    def factor_scopes(self) -> list[IntArray]:
        """Return one factor per step over all chains, then each chain's transitions."""
        steps = np.arange(len(self), dtype=np.intp).reshape(self.domain.shape)
        return [steps, *(np.column_stack([chain[:-1], chain[1:]]) for chain in steps.T)]

    def log_tables(self) -> list[FloatArray]:
        """Return the tables of `factor_scopes`; the first step's includes the start."""
        output, parameters = self.output, self.parameters
        n_steps = len(output.values)

        def joint_sum(stacked: FloatArray) -> FloatArray:
            return reduce(np.add.outer, np.split(stacked, parameters.offsets[1:-1]))

        variance = 1 + (np.zeros(()) if output.variances is None else joint_sum(output.variances))
        emissions = np.zeros((n_steps, *parameters.sizes))
        for p in np.flatnonzero(output.observed.any(axis=1)):
            steps = output.pattern == p
            if output.family is not None:
                sums = np.column_stack([joint_sum(terms).ravel() for terms in output.means[p].T])
                for part in chunks(np.flatnonzero(steps), sums.size):
                    logs = output.family.log_likelihood(output.values[part, None], sums)
                    emissions[part] = logs.reshape(-1, *parameters.sizes)
                continue
            distance = sum(
                np.subtract.outer(values, joint_sum(means)) ** 2
                for values, means in zip(output.values[steps].T, output.means[p].T, strict=True)
            )
            emissions[steps] = output.log_scale[p] - (distance / variance + np.log(variance)) / 2
        emissions[0] += joint_sum(safe_log(np.concatenate(parameters.start)))
        links = [safe_log(table) for table in parameters.transitions]
        return [emissions, *(np.broadcast_to(t, (n_steps - 1, *t.shape)) for t in links)]


def chunks(rows: IntArray, row_size: int) -> list[IntArray]:
    """Cut up some rows, each of which makes `row_size` entries, to bound the memory in use."""
    length = max(_CHUNK_ENTRIES // row_size, 1)
    return np.split(rows, range(length, len(rows), length))


def presence_patterns(present: BoolArray) -> tuple[BoolArray, IntArray]:
    """Return the distinct rows of `present`, and which of them each step has."""
    if present.all():
        return present[:1], np.zeros(len(present), dtype=np.intp)
    packed = np.ascontiguousarray(np.packbits(present, axis=1))
    keys = packed.view(f"S{packed.shape[1]}") if packed.shape[1] > 1 else packed
    _, firsts, pattern = np.unique(keys.ravel(), return_index=True, return_inverse=True)
    return present[firsts], pattern


def whitening(covariance: FloatArray, observed: BoolArray) -> tuple[FloatArray, FloatArray]:
    """Return, per pattern, the (D, D) matrix that whitens a row, and the log density's constant."""
    if observed.all():  # the usual case, in which NumPy's wrappers would take most of the time
        root, failed = lapack.dpotrf(covariance)
        if not failed:
            log_scale = -np.log(root.diagonal() * math.sqrt(2 * math.pi)).sum()
            return np.ascontiguousarray(lapack.dtrtri(root)[0])[None], np.array([log_scale])
    cells = observed[:, :, None] & observed[:, None, :]
    # Missing cells stand in as independent unit noise, so that all patterns have one shape.
    roots = np.linalg.cholesky(np.where(cells, covariance, np.eye(len(covariance))))
    scales = roots.diagonal(axis1=1, axis2=2) * math.sqrt(2 * math.pi)
    return np.linalg.inv(roots.transpose(0, 2, 1)) * cells, (-np.log(scales) * observed).sum(axis=1)
