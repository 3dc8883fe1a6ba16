"""A solver that hands each query to the best of several others."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from pgm_ext._utils.convergence import time_limited, warn
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.errors import ApproximationWarning, ImpossibleEvidenceError
from pgm_ext.inference.engines.base import Engine
from pgm_ext.inference.posterior import Posterior
from pgm_ext.inference.solver import EngineT, Expectations, FormT, Solver
from pgm_ext.inference.sweeps import SweepSolver
from pgm_ext.networks.evidence import Evidence


class Plan(NamedTuple):
    """The engines to try on a network.

    Attributes
    ----------
    engines
        One engine, or several that give lower bounds, of which the highest wins. Put the
        slowest first, as `infer` runs any other a second time if it wins.
    obstacle
        Why exact inference is not used, as a clause; None where it is.
    """

    engines: Sequence[Engine]
    obstacle: str | None = None


class DelegatingSolver(Solver[FormT, EngineT]):
    """A solver that answers through the engines of its `plan`, and warns if they approximate."""

    def __init__(self, network: FormT, engine: EngineT) -> None:
        super().__init__(network, engine)
        engines, self.obstacle = self.plan()
        self.candidates = [candidate.solver for candidate in engines]

    @abstractmethod
    def plan(self) -> Plan:
        """Choose the engines, from the network's size and structure."""

    def infer(self, evidence: Evidence) -> Posterior:
        """Return the posterior with the highest bound."""
        first, *rivals = self.candidates
        with self._share():
            posterior = first.infer(evidence)
        if rivals:
            rival, bound = self._highest(rivals, evidence)
            if bound > _bound_of(posterior):
                with self._share():
                    posterior = rival.infer(evidence)
        self._warn(posterior.method)
        return posterior

    def expect(self, evidence: Evidence, start: Any = None) -> Expectations:
        """Return the statistics with the highest bound, without a warning.

        Every candidate runs each time, from its own state: the best one changes as a model learns.
        """
        states, results = start or {}, {}
        for solver in self.candidates:
            with self._share():
                results[solver.method] = solver.expect(evidence, states.get(solver.method))
        best = max(results.values(), key=_bound_of)
        return best._replace(state={method: result.state for method, result in results.items()})

    def log_partition(self, evidence: Evidence) -> float:
        """Return the highest bound."""
        solver, bound = self._highest(self.candidates, evidence)
        if bound > -math.inf:
            self._warn(solver.method)
        return bound

    def marginals(self, positions: Sequence[int], evidence: Evidence) -> list[FloatArray]:
        """Return the chosen engine's marginals."""
        if len(self.candidates) > 1:  # the run that chooses has them already
            return super().marginals(positions, evidence)
        with self._share():
            return self._choose(evidence).marginals(positions, evidence)

    def decode(self, evidence: Evidence) -> IntArray:
        """Return the chosen engine's most probable state."""
        chosen = self._choose(evidence)
        with self._share():
            return chosen.decode(evidence)

    def joint(self, positions: Sequence[int], evidence: Evidence) -> FloatArray:
        """Return the chosen engine's joint."""
        self.joint_shape(positions)
        return self._choose(evidence).joint(positions, evidence)

    def marginal_map(self, positions: Sequence[int], evidence: Evidence) -> Sequence[int]:
        """Return the chosen engine's most probable states of some variables."""
        return self._choose(evidence).marginal_map(positions, evidence)

    def _choose(self, evidence: Evidence) -> Solver[Any, Any]:
        chosen = self.candidates[0]
        if len(self.candidates) > 1:
            chosen, _ = self._highest(self.candidates, evidence)
        self._warn(chosen.method)
        return chosen

    def _warn(self, method: str) -> None:
        if self.obstacle is not None:
            warn(f"This is an approximation by {method}: {self.obstacle}.", ApproximationWarning)

    def _share(self) -> AbstractContextManager[None]:
        """Limit the sweeps of one run to its share of any `time_limit`; a winner may run twice."""
        seconds = getattr(self.engine, "time_limit", None)
        return time_limited(seconds and seconds / (2 * len(self.candidates) - 1))

    def _highest(
        self, solvers: Sequence[Solver[Any, Any]], evidence: Evidence
    ) -> tuple[Solver[Any, Any], float]:
        """Return the first solver with the highest bound, and that bound."""
        bounds = []
        for solver in solvers:
            with self._share():
                bounds.append(_quiet_bound(solver, evidence))
        return solvers[bounds.index(max(bounds))], max(bounds)


def _quiet_bound(solver: Solver[Any, Any], evidence: Evidence) -> float:
    """Return log Z, with no warning about the convergence of a run that may be discarded."""
    if not isinstance(solver, SweepSolver):
        return solver.log_partition(evidence)
    try:
        run, _ = solver.solve(evidence)
    except ImpossibleEvidenceError:
        return -math.inf
    return run.objective()


def _bound_of(result: Posterior | Expectations) -> float:
    return -math.inf if result.log_partition is None else result.log_partition
