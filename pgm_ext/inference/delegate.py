"""`AutoInference` on a form that only one engine suits."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Generic, NamedTuple, cast

from pgm_ext._utils.convergence import time_limited
from pgm_ext._utils.types import IntArray
from pgm_ext.inference.budget import Budget
from pgm_ext.inference.engines.auto import AutoInference
from pgm_ext.inference.engines.base import Engine
from pgm_ext.inference.policy import Answer, AutoSolver, Declined, Method, Query, T, exactly
from pgm_ext.inference.solver import DirectSampler, EngineT, FormT
from pgm_ext.networks.evidence import Evidence
from pgm_ext.networks.lazy import ArrayNetwork


class Plan(NamedTuple):
    """A list of the one engine, and as a clause why it is not exact; None where it is."""

    engines: Sequence[Engine]
    obstacle: str | None = None


class DelegatingSolver(AutoSolver[FormT], Generic[FormT, EngineT]):
    """A policy whose only method is the engine of its `plan`."""

    def __init__(self, network: FormT, engine: AutoInference) -> None:
        super().__init__(network, engine)
        [self._delegate], self._obstacle = self.plan()

    @abstractmethod
    def plan(self) -> Plan:
        """Name the engine."""

    def methods(self) -> Sequence[Method]:
        """Return the one method."""
        return [self._ask]

    def exact_samplers(self) -> Sequence[Method]:
        """Return the one method if it is exact, declining what is too large for it."""
        if self._obstacle is not None:
            return []
        return [lambda query, budget: exactly(query, self._delegate.solver, Declined.MEMORY)]

    def reason(self, obstacle: Declined) -> str:
        """Give the plan's reason."""
        return self._obstacle or obstacle.value

    def sample(self, n_samples: int, evidence: Evidence, key: int) -> IntArray:
        """Sample the network's factor tables."""
        if not isinstance(self.network, ArrayNetwork):
            raise TypeError(f"No engine can sample a {type(self.network).__name__}.")
        solver = replace(self.engine, model=self.network.to_tables()).solver
        return cast(DirectSampler, solver).sample(n_samples, evidence, key)

    def _ask(self, query: Query[T], budget: Budget) -> Answer[T]:
        solver = self._delegate.solver
        with time_limited(budget.seconds):
            return Answer(query.resumed_by(solver), solver.method, exact=self._obstacle is None)
