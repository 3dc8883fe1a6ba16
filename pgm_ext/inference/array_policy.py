"""The methods of `AutoInference` that grids, chains and forests share."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from pgm_ext._utils.convergence import Convergence, time_limited
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.inference.budget import Budget, affords_sampling, most_entries
from pgm_ext.inference.diagnostics import LARGE_ERROR, Diagnostics
from pgm_ext.inference.engines.variational import LoopyBeliefPropagation
from pgm_ext.inference.explanation import Decoding
from pgm_ext.inference.policy import Answer, AutoSolver, Declined, Doubt, Query, T, Task
from pgm_ext.inference.results import Posterior, Score
from pgm_ext.inference.solver import Expectations, FormT, Solver
from pgm_ext.inference.sweeps import Run, SweepSolver
from pgm_ext.inference.tables.auto.policy import AutoTables
from pgm_ext.inference.tables.junction_tree import TreeCache
from pgm_ext.networks.evidence import FREE, Evidence
from pgm_ext.networks.tables import FactorTables

# Small patches miss the longer loops: on images of 18×18 pixels they show half the true error.
_WORTH_CORRECTING = LARGE_ERROR / 2
# Belief propagation's part of a time limit: less where a sampler may have to follow it.
_SHARE_BEFORE_CORRECTING, _SHARE_BEFORE_CHECKING = 0.3, 0.7


class Remainder(NamedTuple):
    """A network's factor tables, without the entries that the evidence rules out.

    They are over the same variables, and equal the network wherever that evidence holds.
    `summarise` turns their factors' marginals into the form's statistics.
    """

    tables: FactorTables
    summarise: Callable[[FloatArray], object]


class ArrayPolicy(AutoSolver[FormT]):
    """A policy that can hand what the evidence leaves of an array network to the general form."""

    @abstractmethod
    def remainder(self, query: Query[T], most_entries: float) -> Remainder | None:
        """Return the tables for a query, or None if they would be too large."""

    def wrap(self, posterior: Posterior) -> Posterior:
        """Return a plain posterior as one of the form's own class."""
        return posterior

    @cached_property
    def _trees(self) -> TreeCache:
        return TreeCache(self.engine.memory_limit)

    def on_tables(
        self, query: Query[T], budget: Budget, *, approximate: bool = False
    ) -> Answer[T] | Declined:
        """Answer as on a pgmpy model: exactly, unless told that the methods may `approximate`."""
        remainder = self.remainder(
            query, most_entries(self.engine.memory_limit, exact=not approximate)
        )
        if remainder is None:
            return Declined.MEMORY
        policy = AutoTables(remainder.tables, self.engine, self._trees, budget.work)
        outcome = policy.one_tree(query, budget)
        if isinstance(outcome, Declined):
            outcome = policy.by_parts(query, budget, approximate=approximate)
        if isinstance(outcome, Declined):
            return outcome
        value: object = outcome.value
        if isinstance(value, Posterior):
            value = self.wrap(value)
        elif isinstance(value, Expectations):
            value = value._replace(statistics=remainder.summarise(value.statistics))
        return outcome._replace(value=cast(T, value))


class PropagationPolicy(ArrayPolicy[FormT]):
    """A policy for a form with a kernel for belief propagation."""

    @abstractmethod
    def diagnostics(self, run: Run, evidence: Evidence) -> Diagnostics:
        """Return the checks of a finished run."""

    @cached_property
    def propagation(self) -> SweepSolver[Any, Any]:
        """The form's belief propagation."""
        solver = self.engine.delegate(LoopyBeliefPropagation, self.network).solver
        assert isinstance(solver, SweepSolver)
        return solver

    def is_correctable(self, query: Query[T]) -> bool:
        """Say whether the general form's approximations are worth their time."""
        n_free = int(np.count_nonzero(query.evidence.states == FREE))
        return affords_sampling(n_free, self.engine.time_limit)

    def checked_propagation(self, query: Query[T], budget: Budget) -> Answer[T] | Declined:
        """Keep belief propagation if it passes its checks; else correct it, or doubt it."""
        solver, correctable = self.propagation, self.is_correctable(query)
        if not correctable and query.task in (Task.EXPECT, Task.DECODE):
            with time_limited(budget.seconds):  # these have no `converged` for a check to set
                return Answer(query.resumed_by(solver), solver.method, exact=False)
        share = _SHARE_BEFORE_CORRECTING if correctable else _SHARE_BEFORE_CHECKING
        with time_limited(budget.share(share).seconds):
            run, outcome = solver.solve(query.evidence, query.start)
        exact = solver.kind_of(run, outcome.converged) == "exact"
        doubt = None if outcome.converged else Doubt.UNSETTLED
        if doubt is None and not exact:
            tolerance = _WORTH_CORRECTING if correctable else LARGE_ERROR
            rng = np.random.default_rng(self.engine.seed)
            if self.diagnostics(run, query.evidence).error(tolerance, rng, budget) >= tolerance:
                doubt = Doubt.FAILED_CHECKS
        if doubt is not None and correctable:
            corrected = self.on_tables(query, budget, approximate=True)
            if isinstance(corrected, Answer):
                return corrected
        with time_limited(budget.seconds if query.task is Task.DECODE else None):
            value = query.put_to(Finished(solver, run, outcome, trusted=doubt is None))
        return Answer(value, solver.method, exact and query.task is not Task.MARGINAL_MAP, doubt)


class Finished(Solver[Any, Any]):
    """A sweeping solver's answers, taken from one finished run wherever that has them."""

    def __init__(
        self, solver: SweepSolver[Any, Any], run: Run, outcome: Convergence, *, trusted: bool
    ) -> None:
        super().__init__(solver.network, solver.engine)
        self._solver, self._run, self._outcome, self._trusted = solver, run, outcome, trusted

    def infer(self, evidence: Evidence) -> Posterior:
        """Return the run's marginals."""
        posterior = self._solver.report(self._run, self._outcome, evidence)
        return replace(posterior, converged=self._trusted)

    def expect(self, evidence: Evidence, start: None = None) -> Expectations[Any, Any]:
        """Return the run's statistics."""
        return self._solver.expectations(self._run, self._outcome)

    def log_partition(self, evidence: Evidence) -> Score:
        """Return the run's objective."""
        return self._solver.score(self._run, self._outcome)

    def decode(self, evidence: Evidence) -> IntArray:
        """Decode afresh."""
        return self._solver.decode(evidence)

    def explain(self, evidence: Evidence) -> Decoding:
        """Decode afresh, with the solver's bound."""
        return self._solver.explain(evidence)

    def joint(self, positions: Sequence[int], evidence: Evidence) -> FloatArray:
        """Make the runs that a joint takes."""
        return self._solver.joint(positions, evidence)

    def marginal_map(self, positions: Sequence[int], evidence: Evidence) -> Sequence[int]:
        """Make the runs that marginal MAP takes."""
        return self._solver.marginal_map(positions, evidence)
