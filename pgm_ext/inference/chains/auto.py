"""The methods of `AutoInference` on coupled chains."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from pgm_ext._utils.convergence import time_limited
from pgm_ext._utils.types import FloatArray
from pgm_ext.errors import ImpossibleEvidenceError
from pgm_ext.inference.array_policy import ArrayPolicy, Finished, Remainder
from pgm_ext.inference.budget import (
    CHAINS_SHARE,
    E_STEP_SHARE,
    Budget,
    affordable_work,
    affords_forward_backward,
    forward_backward_work,
    tabulating_work,
)
from pgm_ext.inference.chains.hidden import HiddenChains, select_chains
from pgm_ext.inference.chains.remainder import FreeChains
from pgm_ext.inference.diagnostics import LARGE_ERROR, N_PATCHES, Patch, distance, patch_error
from pgm_ext.inference.engines.auto import AutoInference
from pgm_ext.inference.engines.beam import BeamSearch
from pgm_ext.inference.engines.exact import ExactInference
from pgm_ext.inference.engines.variational import StructuredMeanField
from pgm_ext.inference.policy import Answer, Declined, Doubt, Method, Query, T, Task, exactly
from pgm_ext.inference.results import Posterior
from pgm_ext.inference.solver import Expectations, Solver
from pgm_ext.inference.sweeps import SweepSolver
from pgm_ext.networks.chains import ChainStatistics, CoupledChains
from pgm_ext.networks.evidence import FREE, Evidence

# Long sequences get a narrower beam and fewer sweeps, to hold T × D × N times either to these.
_BEAM_BUDGET = 2 * 10**9
_SWEEP_BUDGET = 5 * 10**8
_LEAST_WIDTH = 200
_LEAST_SWEEPS = 50

# On a long sequence the rival beam covers a part, and so adds a sixteenth to the time.
_RIVAL_SHORTENING, _LEAST_RIVAL_STEPS = 8, 1000
_PATCH_STATES = 64  # the joint states of the chains in a patch
_ROUNDING = 1e-12  # bounds this close are equal, and the beam's marginals are the better


@AutoInference.solves(CoupledChains)
class AutoChains(ArrayPolicy[CoupledChains]):
    """Exact inference on the chains that the evidence leaves, or else the higher of two bounds."""

    def methods(self) -> Sequence[Method]:
        """Return the methods, in order."""
        return [self.hidden_chains, self.free_cells, self.forward_backward, self.higher_bound]

    def exact_samplers(self) -> Sequence[Method]:
        """Return the method that uses factor tables."""
        return [self.free_tables]

    def hidden_chains(self, query: Query[T], budget: Budget) -> Answer[T] | Declined:
        """Use forward-backward without the chains that are observed at every step."""
        network, evidence = self.network, query.evidence
        [hidden] = np.nonzero((evidence.states.reshape(self.domain.shape) == FREE).any(axis=0))
        if not 0 < len(hidden) < self.domain.shape[1] or not network.parameters.has_shared_noise:
            return Declined.UNSUITED
        solver = HiddenChains(network, self._exact.engine, evidence, hidden)
        if not affords_forward_backward(solver.part, self._allowed(query, budget).work):
            return Declined.TIME
        return exactly(query, solver, Declined.MEMORY)

    def free_cells(self, query: Query[T], budget: Budget) -> Answer[T] | Declined:
        """Use tables over the chains that are free at each step, where that is the cheaper."""
        rival = forward_backward_work(self.network) - tabulating_work(len(self.domain))
        if rival < 0 or (query.evidence.states == FREE).all():
            return Declined.UNSUITED
        if FreeChains(self.network, query.evidence).work > rival:
            return Declined.UNSUITED
        return self.free_tables(query, budget)

    def free_tables(self, query: Query[T], budget: Budget) -> Answer[T] | Declined:
        """Use tables over the chains that are free at each step."""
        chains, budget = FreeChains(self.network, query.evidence), self._allowed(query, budget)
        if chains.work > affordable_work(chains.n_entries, budget.work):
            return Declined.TIME
        return self.on_tables(query, budget)

    def forward_backward(self, query: Query[T], budget: Budget) -> Answer[T] | Declined:
        """Pass over all the joint states, observed or not."""
        if not affords_forward_backward(self.network, self._allowed(query, budget).work):
            return Declined.TIME
        return exactly(query, self._exact, Declined.MEMORY)

    def remainder(self, query: Query[T], most_entries: float) -> Remainder | None:
        """Return the tables of the free chains."""
        chains = FreeChains(self.network, query.evidence)
        return chains.remainder() if chains.n_entries <= most_entries else None

    def higher_bound(self, query: Query[T], budget: Budget) -> Answer[T]:
        """Answer by the beam or by structured mean field, whichever has the higher bound."""
        if query.task is Task.EXPECT:
            return cast(Answer[T], self._expect(query, budget))
        if query.task in (Task.INFER, Task.MARGINALS):
            solver, posterior, doubt = self._checked_posterior(query.evidence, budget)
            return Answer(query.put_to(_Known(solver, posterior)), solver.method, False, doubt)
        solver = self._beam
        if self._mean_field is not None or query.task is Task.LOG_PARTITION:
            bound = solver.log_partition(query.evidence)
            if rival := self._mean_field_above(bound, query.evidence, budget):
                solver, bound = rival, rival.log_partition(query.evidence)
            if query.task is Task.LOG_PARTITION:
                return Answer(cast(T, bound), solver.method, exact=False)
        with time_limited(budget.seconds if query.task is Task.DECODE else None):
            return Answer(query.put_to(solver), solver.method, exact=False)

    def _mean_field_above(
        self, bound: float, evidence: Evidence, budget: Budget
    ) -> Finished | None:
        """Run structured mean field, and return it if its ELBO is above the beam's `bound`."""
        if bound == -math.inf:
            raise ImpossibleEvidenceError
        if self._mean_field is None:
            return None
        with time_limited(budget.seconds):
            run, outcome = self._mean_field.solve(evidence)
        if run.objective() > bound + _ROUNDING * abs(bound):
            return Finished(self._mean_field, run, outcome, trusted=outcome.converged)
        return None

    def _checked_posterior(
        self, evidence: Evidence, budget: Budget
    ) -> tuple[Solver[Any, Any], Posterior, Doubt | None]:
        """Return the solver with the higher bound, its posterior, and any doubt of that."""
        solver, error = self._beam, self._beam_error
        posterior = solver.infer(evidence)
        assert posterior.log_partition is not None
        if rival := self._mean_field_above(posterior.log_partition, evidence, budget):
            solver, posterior, error = rival, rival.infer(evidence), self._mean_field_error
        if not posterior.converged:
            return solver, posterior, Doubt.UNSETTLED
        if error(posterior.marginals, evidence) >= LARGE_ERROR:
            return solver, replace(posterior, converged=False), Doubt.FAILED_CHECKS
        return solver, posterior, None

    def _allowed(self, query: Query[T], budget: Budget) -> Budget:
        """Return the part of the budget that an exact method may take."""
        if query.task is Task.EXPECT:
            return budget.share(E_STEP_SHARE)
        return budget.share(CHAINS_SHARE) if self.engine.time_limit is None else budget

    def _expect(
        self, query: Query[T], budget: Budget
    ) -> Answer[Expectations[ChainStatistics, FloatArray]]:
        """Keep mean field's state even if the beam wins: the better changes as a model learns."""
        beam = self._beam.expect(query.evidence)
        if self._mean_field is None:
            return Answer(beam, self._beam.method, exact=False)
        with time_limited(budget.seconds):
            rival = self._mean_field.expect(query.evidence, query.start)
        if rival.objective > beam.objective:
            return Answer(rival, self._mean_field.method, exact=False)
        return Answer(beam._replace(state=rival.state), self._beam.method, exact=False)

    def _beam_error(self, marginals: FloatArray, evidence: Evidence) -> float:
        """Return the mean distance from a beam of half the width, over the first steps."""
        network, (n_steps, n_chains) = self.network, self.domain.shape
        n_steps = max(n_steps // _RIVAL_SHORTENING, min(n_steps, _LEAST_RIVAL_STEPS))
        soft = {i: logs for i, logs in evidence.log_likelihoods.items() if i < n_steps * n_chains}
        given = Evidence(evidence.states[: n_steps * n_chains], soft)
        start = CoupledChains(network.parameters, network.observations[:n_steps])
        width = self._beam.engine.width // 2
        rival = self.engine.delegate(BeamSearch, start, width=width).solver.infer(given)
        n_free = int(np.count_nonzero(given.states == FREE))
        return distance(rival.marginals, marginals[:n_steps], n_free)

    def _mean_field_error(self, marginals: FloatArray, evidence: Evidence) -> float:
        return patch_error(self._patches(marginals, evidence))

    def _patches(self, marginals: FloatArray, evidence: Evidence) -> Iterator[Patch]:
        """Solve a few chains exactly, with the others' mean output taken off the observations."""
        network, parameters = self.network, self.network.parameters
        rng, sizes = np.random.default_rng(self.engine.seed), parameters.sizes
        for _ in range(N_PATCHES):
            order = rng.permutation(len(sizes))
            n_chains = np.searchsorted(np.log(sizes[order]).cumsum(), math.log(_PATCH_STATES))
            chains, others = np.split(order, [max(int(n_chains), 2)])
            rest = sum(marginals[:, m, : sizes[m]] @ parameters.means[m] for m in others)
            patch, given = select_chains(network, evidence, chains, rest)
            exact = ExactInference(patch).solver.infer(given).marginals
            n_free = int(np.count_nonzero(given.states == FREE))
            yield Patch(exact, marginals[:, chains, : exact.shape[2]], n_free)

    @cached_property
    def _exact(self) -> Solver[Any, Any]:
        return self.engine.delegate(ExactInference, self.network).solver

    @cached_property
    def _size(self) -> int:
        return self.network.output.values.size * int(self.network.parameters.offsets[-1])

    @cached_property
    def _beam(self) -> Solver[Any, Any]:
        width = min(BeamSearch.width, max(_LEAST_WIDTH, _BEAM_BUDGET // self._size))
        return self.engine.delegate(BeamSearch, self.network, width=width).solver

    @cached_property
    def _mean_field(self) -> SweepSolver[Any, Any] | None:
        if not self.network.parameters.has_shared_noise:
            return None
        max_iter = min(
            StructuredMeanField.max_iter, max(_LEAST_SWEEPS, _SWEEP_BUDGET // self._size)
        )
        solver = self.engine.delegate(
            StructuredMeanField, self.network, annealing=True, max_iter=max_iter, beam_width=0
        ).solver
        assert isinstance(solver, SweepSolver)
        return solver


class _Known(Solver[Any, Any]):
    """The answers that follow from one posterior."""

    def __init__(self, solver: Solver[Any, Any], posterior: Posterior) -> None:
        super().__init__(solver.network, solver.engine)
        self._posterior = posterior

    def infer(self, evidence: Evidence) -> Posterior:
        return self._posterior
