"""The loop that every sweeping solver shares: annealing, convergence and the trace."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from enum import IntEnum
from functools import partial, reduce
from typing import Any, ClassVar, TypeVar

import numpy as np

from pgm_ext._utils.checks import check_memory
from pgm_ext._utils.convergence import Convergence, iterate, warn_unconverged
from pgm_ext._utils.progress import track
from pgm_ext._utils.types import FloatArray, IntArray, Kind
from pgm_ext.errors import ImpossibleEvidenceError
from pgm_ext.inference.engines.variational import VariationalEngine
from pgm_ext.inference.results import IMPOSSIBLE, Posterior, Score, modes_of
from pgm_ext.inference.solver import Expectations, FormT, Solver
from pgm_ext.networks.evidence import Evidence

VariationalEngineT = TypeVar("VariationalEngineT", bound=VariationalEngine)

ANNEALING_SWEEPS = 50

ROUGH_TOL = 1e-3
"""The tolerance of a run that only guides or checks another."""

JITTER = 0.01
"""The noise in a mean field's first beliefs: enough to leave the saddle of a symmetric model."""

_HOTTEST = 0.05  # where a form has no measure of its couplings
_COLDEST = 100.0  # the inverse temperature at which decoding ends
_N_READINGS = 8  # of a joint state, on the way there


class Ring(IntEnum):
    """The arithmetic of messages, numbered as in the kernels."""

    SUM_PRODUCT = 0
    LOG_SUM = 1
    MAX_SUM = 2


class Run(ABC):
    """The working arrays of one query."""

    @abstractmethod
    def sweep(self, beta: float) -> float:
        """Update everything once at inverse temperature `beta`; return the residual.

        The residual is what `tol` bounds: the largest move of a marginal probability, or a stricter
        measure such as the largest relative change in a message.
        """

    @abstractmethod
    def objective(self) -> float:
        """Return the current value of log Z, without disturbing the sweeps that follow."""

    @abstractmethod
    def beliefs(self) -> FloatArray:
        """Return the marginals, in either layout of `Posterior.beliefs`."""

    @abstractmethod
    def statistics(self) -> object:
        """Return the form's expected sufficient statistics."""

    def state(self) -> object:
        """Return what `SweepSolver.start` needs to resume from here."""
        return None

    def shake(self, rng: np.random.Generator) -> None:  # noqa: B027
        """Perturb the beliefs slightly, if heat would leave them on a symmetric saddle."""


class SweepSolver(Solver[FormT, VariationalEngineT]):
    """A solver that repeats a sweep until nothing moves."""

    kind: ClassVar[Kind]
    anneals_by_default: ClassVar[bool] = False

    @abstractmethod
    def start(self, evidence: Evidence, state: Any = None) -> Run:
        """Begin a run, from `state` if there is one. The same arguments give the same run."""

    def hottest(self) -> float:
        """Return the inverse temperature at which annealing begins."""
        return _HOTTEST

    def kind_of(self, run: Run, converged: bool) -> Kind:
        """Say what the run's objective is."""
        return self.kind

    def wrap(self, posterior: Posterior, run: Run) -> Posterior:
        """Return a finished run's plain posterior as one of the form's own class."""
        return posterior

    def search(self, evidence: Evidence) -> IntArray:
        """Return the most probable joint state that the method finds without annealing for it."""
        return self.infer(evidence).modes()

    def round_off(self, beliefs: FloatArray, evidence: Evidence) -> IntArray | None:
        """Return a joint state near a run's beliefs, or None if no possible one is found."""
        return modes_of(beliefs, self.domain.cardinalities)

    def decode(self, evidence: Evidence) -> IntArray:
        """Return the state from `search`, unless annealing is asked for and finds a better one."""
        found = self.search(evidence)
        if not self.engine.annealing:
            return found
        distinct = {states.tobytes(): states for states in (found, *self._freeze(evidence))}
        return max(distinct.values(), key=partial(self.weigh, evidence=evidence))

    def infer(self, evidence: Evidence) -> Posterior:
        """Sweep to convergence, and warn if `max_iter` comes first."""
        return self.report(*self.finish(evidence), evidence)

    def log_partition(self, evidence: Evidence) -> Score:
        """Return the objective, without laying out the marginals."""
        try:
            return self.score(*self.finish(evidence))
        except ImpossibleEvidenceError:
            return IMPOSSIBLE

    def finish(self, evidence: Evidence) -> tuple[Run, Convergence]:
        """Return the result of `solve`, and warn if it has not converged."""
        run, outcome = self.solve(evidence)
        warn_unconverged(outcome, self.engine.tol, self.method)
        return run, outcome

    def score(self, run: Run, outcome: Convergence) -> Score:
        """Return the objective of a finished run, with its kind."""
        return Score(run.objective(), self.kind_of(run, outcome.converged))

    def report(self, run: Run, outcome: Convergence, evidence: Evidence) -> Posterior:
        """Return the posterior of a finished run."""
        posterior = Posterior(
            beliefs=run.beliefs(),
            domain=self.domain,
            log_partition=run.objective(),
            kind=self.kind_of(run, outcome.converged),
            method=self.method,
            replay=partial(self._trace, evidence),
            converged=outcome.converged,
            n_iter=outcome.n_iter,
        )
        return self.wrap(posterior, run)

    def expect(self, evidence: Evidence, start: Any = None) -> Expectations[Any, Any]:
        """Sweep as `infer` does, but never warn: a partial E-step still makes progress."""
        return self.expectations(*self.solve(evidence, start))

    def expectations(self, run: Run, outcome: Convergence) -> Expectations[Any, Any]:
        """Return the statistics of a finished run."""
        kind = self.kind_of(run, outcome.converged)
        return Expectations(run.statistics(), run.objective(), kind, run.state())

    def solve(
        self, evidence: Evidence, state: Any = None, trace: list[float] | None = None
    ) -> tuple[Run, Convergence]:
        """Anneal, unless resuming from `state`, then sweep at the true temperature."""
        run = self.start(evidence, state)
        if state is None:
            self._cool(run, self._annealing_schedule())
        return run, self.settle(run, trace)

    def settle(self, run: Run, trace: list[float] | None = None) -> Convergence:
        """Sweep at the true temperature, adding each sweep's objective to `trace`."""

        def step() -> float:
            change = run.sweep(1.0)
            if trace is not None:
                trace.append(run.objective())
            return change

        return iterate(step, self.engine.max_iter, self.engine.tol, self.method)

    def _cool(self, run: Run, betas: list[float]) -> None:
        if not betas:
            return
        rng = np.random.default_rng(self.engine.seed)
        for beta in track(betas, "Annealing"):
            run.shake(rng)
            run.sweep(beta)

    def _freeze(self, evidence: Evidence) -> Iterator[IntArray]:
        """Anneal to temperature 1 and on below it, where beliefs gather on a probable state.

        Messages may oscillate in the cold, so states are read off along the way.
        """
        run, warm = self.start(evidence), self._annealing_schedule()
        self._cool(run, warm)
        cold = np.geomspace(1, _COLDEST, max(len(warm), _N_READINGS))
        for betas in np.array_split(cold, _N_READINGS):
            self._cool(run, betas.tolist())
            if (states := self.round_off(run.beliefs(), evidence)) is not None:
                yield states

    def _annealing_schedule(self) -> list[float]:
        wanted = self.anneals_by_default if self.engine.annealing is None else self.engine.annealing
        n_sweeps = ANNEALING_SWEEPS if wanted is True else int(wanted)
        check_memory(40 * n_sweeps, f"A schedule of {n_sweeps:,} sweeps of annealing")
        return np.geomspace(self.hottest(), 1, n_sweeps, endpoint=False).tolist() if wanted else []

    def _trace(self, evidence: Evidence) -> FloatArray:
        trace: list[float] = []
        self.solve(evidence, trace=trace)
        return np.array(trace)


class FactorisedSolver(SweepSolver[FormT, VariationalEngineT]):
    """A solver for mean field, under which the variables are independent."""

    kind = "lower_bound"

    def joint(self, positions: Sequence[int], evidence: Evidence) -> FloatArray:
        """Return the product of the marginals."""
        self.joint_shape(positions)
        return reduce(np.multiply.outer, self.marginals(positions, evidence))
