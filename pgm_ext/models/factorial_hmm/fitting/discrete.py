"""Starting points for EM with a Poisson or categorical output, found by a local search.

A move clusters what the other chains leave unexplained into new paths for up to three chains. The
output's terms are fitted to those paths, and a few iterations of EM judge the result.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.ndimage import uniform_filter1d

from pgm_ext._utils.types import FloatArray
from pgm_ext.learning.em import EngineFactory, ExpectationMaximization
from pgm_ext.models.factorial_hmm.fitting.batches import join
from pgm_ext.models.factorial_hmm.fitting.proposals import cluster, stacked_marginals, sticky
from pgm_ext.models.factorial_hmm.fitting.training import Training, by_chain
from pgm_ext.models.factorial_hmm.parameters import FactorialParameters
from pgm_ext.networks.chains import CoupledChains

# These were tuned on planted models of three or four chains, with 1 to 10 outputs.
_TRIAL_ITERATIONS, _TRIAL_TOL = 25, 5e-4
_LEAST_GAIN = 5e-3  # nats a step, for a move to count as progress
_PATIENCE_PER_CHAIN, _MOST_PATIENCE = 5, 20
_MOST_REDRAWN = 3  # two at a time mostly miss four categorical chains of three states
_WINDOWS = (1, 5)  # steps over which residuals are averaged: for fast chains, and for faint ones
_REGRESSION_ITERATIONS = 15
_DOUBT = 0.05  # the part of a step's weight that a path leaves to the other states


def search_discrete(
    task: Training, values: FloatArray, engine: EngineFactory, rng: np.random.Generator
) -> FactorialParameters:
    """Try moves from the best model so far, until several in a row have gained next to nothing."""
    estimator = ExpectationMaximization(engine=engine, max_iter=_TRIAL_ITERATIONS, tol=_TRIAL_TOL)
    trial = partial(estimator.run_from, task, [join([values])])
    redraw, n_chains = _Redraw(task.origin, values, rng), len(task.origin.names)
    best = trial(redraw(task.origin, np.zeros((len(values), task.origin.offsets[-1])), n_chains))
    patience, n_failures = min(_PATIENCE_PER_CHAIN * n_chains, _MOST_PATIENCE), 0
    while n_failures < patience:
        marginals = stacked_marginals(engine, best.parameters, values)
        fit = trial(redraw(best.parameters, marginals, int(rng.integers(_MOST_REDRAWN)) + 1))
        progress = fit.trace[-1] - best.trace[-1] > _LEAST_GAIN * len(values)
        n_failures = 0 if progress else n_failures + 1
        best = fit if fit.trace[-1] > best.trace[-1] else best
    return best.parameters


class _Redraw:
    """The move of the search, on (T, D) `values`; `origin` has their mean in every state."""

    def __init__(
        self, origin: FactorialParameters, values: FloatArray, rng: np.random.Generator
    ) -> None:
        assert origin.family is not None
        self.origin, self.family, self.rng = origin, origin.family, rng
        self.output = output = CoupledChains(origin, values).output
        mean = self.family.mean(np.sum([terms[0] for terms in origin.means], axis=0))
        self.pearson = output.seen() * (output.values - mean) / np.sqrt(mean)

    def __call__(
        self, parameters: FactorialParameters, marginals: FloatArray, n_redrawn: int
    ) -> FactorialParameters:
        """Replace the (T, N) `marginals` of some random chains, and return the model for them."""
        sizes, offsets = parameters.sizes, parameters.offsets
        chains = self.rng.permutation(len(sizes))[:n_redrawn]
        transitions, window = list(parameters.transitions), int(self.rng.choice(_WINDOWS))
        for m in chains:
            marginals[:, offsets[m] : offsets[m + 1]] = 0
        for m in chains:
            explained = marginals @ np.linalg.lstsq(marginals, self.pearson, 1e-6)[0]
            residuals = uniform_filter1d(self.pearson - explained, window, axis=0)
            path = cluster(residuals, sizes[m], self.rng).path
            rows = (1 - _DOUBT) * np.eye(sizes[m]) + _DOUBT / sizes[m]
            marginals[:, offsets[m] : offsets[m + 1]] = rows[path]
            transitions[m] = sticky(path, sizes[m])
        return replace(self.origin, transitions=tuple(transitions), means=self._regress(marginals))

    def _regress(self, marginals: FloatArray) -> tuple[FloatArray, ...]:
        """Fit the terms by the M-step's iteration, with the marginals standing for the states."""
        terms, drivers = np.concatenate(self.origin.means), self.output.drivers()
        totals, visits = marginals.T @ self.output.values, marginals.T @ self.output.seen()
        for _ in range(_REGRESSION_ITERATIONS):
            responses = marginals.T @ self.family.response(drivers, marginals @ terms)
            terms = self.family.maximize(terms, len(self.origin.names), totals, visits, responses)
        return by_chain(terms, self.origin)
