"""Starting points for EM, found by a local search on an excerpt of the data.

The likelihood has many local optima, in which chains trade parts of one another's levels. The
search redraws a few chains at a time, runs a few EM iterations, and keeps any improvement.
"""

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from pgm_ext._utils.types import FloatArray
from pgm_ext.inference import BeamSearch, ExactInference, StructuredMeanField
from pgm_ext.inference.budget import forward_backward_work, work_within
from pgm_ext.learning.em import EngineFactory, ExpectationMaximization, Fit
from pgm_ext.learning.shrinkage import STEPS_PER_OUTPUT, choose_prior, is_scarce, variance_floors
from pgm_ext.models.factorial_hmm.fitting.batches import Sequences, join
from pgm_ext.models.factorial_hmm.fitting.discrete import search_discrete
from pgm_ext.models.factorial_hmm.fitting.proposals import Proposer, fill, stacked_marginals
from pgm_ext.models.factorial_hmm.fitting.training import (
    Training,
    by_chain,
    floor_covariance,
)
from pgm_ext.models.factorial_hmm.parameters import CovarianceType, FactorialParameters
from pgm_ext.networks.chain_outputs import Categorical, Poisson
from pgm_ext.networks.chains import CoupledChains

# These were tuned on planted models of four to eight chains.
_STEPS_PER_CHAIN, _FEWEST_STEPS, _MOST_STEPS = 250, 1000, 3000  # in the excerpt
_N_PIECES = 10
_TRIAL_ITERATIONS, _TRIAL_TOL = 15, 2e-3
_LEAST_GAIN = 5e-3  # nats a step, for a move to count as progress
_JUMP_HANDICAP = 0.1  # nats a step by which the jumps may trail k-means and still be used
_PATIENCE_PER_CHAIN, _MOST_PATIENCE = 2, 12
_TRIAL_WIDTH = 20
_EXACT_TRIAL_SECONDS = 0.03  # for an E-step
_TRIAL_SWEEPS = 4  # of mean field

_FEW_LEVELS = 4  # joint states that k-means alone recovers; at 8 it misses some planted models


_RANDOM_STAY = 0.5  # the weight that a random start's transitions put on staying, beyond chance


class RandomTraining(Training):
    """An EM task that starts from random terms around `origin`, and so needs no inference."""

    def initial(
        self, batches: Sequence[Sequences], rng: np.random.Generator
    ) -> FactorialParameters:
        """Draw terms whose sum varies as much as the data do, or a discrete mean about e-fold."""
        origin, n_chains = self.origin, len(self.origin.names)
        terms = np.concatenate(origin.means)
        noise, covariance = rng.standard_normal(terms.shape) / np.sqrt(n_chains), origin.covariance
        if origin.family is None:
            covariance = floor_covariance(covariance, self.floors, self.covariance_type)
            terms = terms + noise * np.sqrt(origin.covariance.diagonal())
        else:
            terms = terms * np.exp(noise) if origin.output == "poisson" else terms + noise
        variances = None
        if origin.state_variances is not None:  # EM cannot move a variance away from zero
            covariance = covariance / (n_chains + 1)
            variances = tuple(np.full(k, covariance[0, 0]) for k in origin.sizes)
        return replace(
            origin,
            transitions=tuple(
                _RANDOM_STAY * np.eye(k) + (1 - _RANDOM_STAY) / k for k in origin.sizes
            ),
            means=by_chain(terms, origin),
            covariance=covariance,
            state_variances=variances,
        )


class SearchedTraining(Training):
    """An EM task that takes only the structure from `origin`, and searches for a start."""

    def initial(
        self, batches: Sequence[Sequences], rng: np.random.Generator
    ) -> FactorialParameters:
        """Return the end of a local search."""
        origin = self.origin
        n_steps = int(np.clip(_STEPS_PER_CHAIN * len(origin.names), _FEWEST_STEPS, _MOST_STEPS))
        excerpt = _excerpt(batches, n_steps, rng)
        if origin.family is not None:
            task = Training(origin, self.floors)
            found = search_discrete(task, excerpt, _trial_engine(origin, excerpt), rng)
            return loosened(found, len(excerpt))
        n_components = max(int(origin.offsets[-1]), len(excerpt) // STEPS_PER_OUTPUT)
        if not is_scarce(excerpt) or n_components >= origin.n_outputs:
            return _search(origin, self.floors, excerpt, rng, self.covariance_type)

        # Many outputs would make trials slow, and let any paths fit. The chains' sum spans fewer
        # than N directions, so the search runs on the leading principal components.
        centre, scale = (
            origin.means[0][0],
            np.sqrt(np.maximum(origin.covariance.diagonal(), self.floors)),
        )
        filled = fill(excerpt, centre) - centre
        left, roots, _ = np.linalg.svd(filled / scale, full_matrices=False)
        scores = (left * roots)[:, :n_components].copy()
        narrow = flat_parameters(origin.names, origin.sizes.tolist(), scores, False)
        found = _search(narrow, variance_floors(scores), scores, rng)
        marginals = rough_marginals(found, scores)
        means = np.linalg.lstsq(marginals, filled, 1e-6)[0]
        noise = np.maximum(np.mean((filled - marginals @ means) ** 2, axis=0), self.floors)
        means[: origin.sizes[0]] += centre
        return replace(
            origin,
            transitions=found.transitions,
            means=tuple(np.split(means, origin.offsets[1:-1])),
            covariance=np.diag(noise),
        )


def _search(
    origin: FactorialParameters,
    floors: FloatArray,
    values: FloatArray,
    rng: np.random.Generator,
    covariance_type: CovarianceType = "full",
) -> FactorialParameters:
    """Try moves from the best model so far, until several in a row have gained next to nothing."""
    engine = _trial_engine(origin, values)
    estimator = ExpectationMaximization(engine=engine, max_iter=_TRIAL_ITERATIONS, tol=_TRIAL_TOL)
    prior = choose_prior(values, floors) if covariance_type == "full" else None
    task = Training(origin, floors, prior, covariance_type)
    trial = partial(estimator.run_from, task, [join([values])])
    proposer = Proposer(origin, floors, values, engine, rng)

    # Reading the jumps is costly, and serves to tell many levels apart among several chains. It is
    # of no use either where chains are fast or the model is a poor fit.
    best, jumps_help = trial(proposer.afresh(from_jumps=False)), False
    if len(origin.names) > 1 and origin.n_joint_states > _FEW_LEVELS:
        jumped = trial(proposer.afresh(from_jumps=True))
        best = max(best, jumped, key=_objective)
        jumps_help = _objective(best) - _objective(jumped) < _JUMP_HANDICAP * len(values)
    moves = itertools.cycle(proposer.moves(jumps_help))
    patience, n_failures = min(_PATIENCE_PER_CHAIN * len(origin.names), _MOST_PATIENCE), 0
    while n_failures < patience:
        fit = trial(next(moves)(best.parameters))
        progress = _objective(fit) - _objective(best) > _LEAST_GAIN * len(values)
        n_failures = 0 if progress else n_failures + 1
        best = max(best, fit, key=_objective)
    return loosened(best.parameters, len(values))


def loosened(parameters: FactorialParameters, n_steps: int) -> FactorialParameters:
    """Make every start equally likely, and allow every transition about once in `n_steps`.

    What an excerpt never showed must stay likely enough for EM to find it elsewhere.
    """
    weight = 1 / (n_steps + 1)
    return replace(
        parameters,
        start=tuple(np.full(k, 1 / k) for k in parameters.sizes),
        transitions=tuple((1 - weight) * p + weight / len(p) for p in parameters.transitions),
    )


def _objective(fit: Fit[FactorialParameters]) -> float:
    return float(fit.trace[-1])


def rough_marginals(parameters: FactorialParameters, values: FloatArray) -> FloatArray:
    """Return the (T, N) marginals of the stacked states, at the cost of one step of a trial."""
    return stacked_marginals(_trial_engine(parameters, values), parameters, values)


def _trial_engine(parameters: FactorialParameters, values: FloatArray) -> EngineFactory:
    """Return exact inference where it is cheap, and otherwise a rough approximation."""
    if forward_backward_work(CoupledChains(parameters, values)) <= work_within(
        _EXACT_TRIAL_SECONDS
    ):
        return ExactInference
    # On one output, mean field cannot tell the chains apart.
    if parameters.n_outputs == 1 or parameters.family is not None:
        return partial(BeamSearch, width=_TRIAL_WIDTH)
    return partial(
        StructuredMeanField, max_iter=_TRIAL_SWEEPS, tol=0, annealing=False, beam_width=_TRIAL_WIDTH
    )


def flat_parameters(
    names: tuple[Hashable, ...], sizes: Sequence[int], values: FloatArray, state_variances: bool
) -> FactorialParameters:
    """Return a model of the given structure in which every joint state has the data's mean."""
    centre = np.nanmean(values, axis=0)
    return FactorialParameters(
        names,
        tuple(np.full(k, 1 / k) for k in sizes),
        tuple(np.full((k, k), 1 / k) for k in sizes),
        tuple(np.tile(centre * (m == 0), (k, 1)) for m, k in enumerate(sizes)),
        np.diag(np.nanvar(values, axis=0)),
        tuple(np.zeros(k) for k in sizes) if state_variances else None,
    )


def flat_discrete(
    structure: FactorialParameters, values: FloatArray, n_categories: tuple[int, ...] | None
) -> FactorialParameters:
    """Give the chains of `flat_parameters` a categorical output, or else a Poisson one."""
    family = Poisson(values.shape[1]) if n_categories is None else Categorical(n_categories)
    means = family.encode(values).sum(axis=0) / family.by_column(~np.isnan(values)).sum(axis=0)
    terms = family.terms(means, len(structure.names))
    return replace(
        structure,
        means=tuple(np.tile(terms, (k, 1)) for k in structure.sizes),
        covariance=np.empty((0, 0)),
        output="poisson" if n_categories is None else "categorical",
        n_categories=n_categories,
    )


def _excerpt(batches: Sequence[Sequences], n_steps: int, rng: np.random.Generator) -> FloatArray:
    """Join stretches from all over the data into one sequence of up to `n_steps`."""
    values = np.vstack([batch.values for batch in batches])
    values = values[~np.isnan(values).all(axis=1)]
    if len(values) <= n_steps:
        return values
    length, stride = n_steps // _N_PIECES, len(values) // _N_PIECES
    starts = stride * np.arange(_N_PIECES) + rng.integers(stride - length + 1, size=_N_PIECES)
    return values[np.add.outer(starts, np.arange(length)).ravel()]
