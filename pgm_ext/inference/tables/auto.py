"""The choice of an engine for factor tables."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

from pgm_ext._utils.convergence import warn
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.errors import ApproximationWarning, TooLargeError
from pgm_ext.inference.engines.auto import AutoInference
from pgm_ext.inference.engines.exact import ExactInference
from pgm_ext.inference.engines.variational import LoopyBeliefPropagation
from pgm_ext.inference.posterior import Posterior
from pgm_ext.inference.solver import Expectations, Solver
from pgm_ext.networks.evidence import Evidence
from pgm_ext.networks.tables import FactorTables

_Answer = TypeVar("_Answer")


@AutoInference.solves(FactorTables)
class AutoTables(Solver[FactorTables, AutoInference]):
    """A junction tree for each query that fits given its evidence, and else belief propagation."""

    def __init__(self, network: FactorTables, engine: AutoInference) -> None:
        super().__init__(network, engine)
        self.exact_solver = ExactInference(network, memory_limit=engine.memory_limit).solver

    @cached_property
    def approximate_solver(self) -> Solver[Any, Any]:
        """The solver for queries that do not fit."""
        return LoopyBeliefPropagation(self.network, seed=self.engine.seed).solver

    def infer(self, evidence: Evidence) -> Posterior:
        """Return the chosen engine's posterior."""
        return self._answer(lambda solver: solver.infer(evidence))

    def expect(self, evidence: Evidence, start: Any = None) -> Expectations:
        """Return the chosen engine's statistics, without a warning."""
        return self._answer(lambda solver: solver.expect(evidence, start), quiet=True)

    def log_partition(self, evidence: Evidence) -> float:
        """Return the chosen engine's log Z."""
        return self._answer(lambda solver: solver.log_partition(evidence))

    def marginals(self, positions: Sequence[int], evidence: Evidence) -> list[FloatArray]:
        """Return the chosen engine's marginals."""
        return self._answer(lambda solver: solver.marginals(positions, evidence))

    def decode(self, evidence: Evidence) -> IntArray:
        """Return the chosen engine's most probable state."""
        return self._answer(lambda solver: solver.decode(evidence))

    def joint(self, positions: Sequence[int], evidence: Evidence) -> FloatArray:
        """Return the chosen engine's joint."""
        return self._answer(lambda solver: solver.joint(positions, evidence))

    def marginal_map(self, positions: Sequence[int], evidence: Evidence) -> Sequence[int]:
        """Return the chosen engine's most probable states of some variables."""
        return self._answer(lambda solver: solver.marginal_map(positions, evidence))

    def _answer(self, ask: Callable[[Solver[Any, Any]], _Answer], quiet: bool = False) -> _Answer:
        try:
            return ask(self.exact_solver)
        except TooLargeError as error:
            size = str(error).split(". ")[0].rstrip(".")  # without the advice
        answer = ask(self.approximate_solver)
        if not quiet:
            method = self.approximate_solver.method
            warn(f"This is an approximation by {method}. {size}.", ApproximationWarning)
        return answer
