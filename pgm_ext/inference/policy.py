"""The policy of `AutoInference`: each query goes to the first method that accepts it.

A form lists its methods in `AutoSolver.methods`, the exact ones first. Each tests its own cost,
given the evidence, and returns an `Answer` or says why it `Declined`.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import Any, Generic, NamedTuple, Protocol, TypeVar, cast

from sklearn.exceptions import ConvergenceWarning

from pgm_ext._utils.convergence import warn
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.errors import ApproximationWarning, ImpossibleEvidenceError, TooLargeError
from pgm_ext.inference.budget import Budget, affordable_sweeps
from pgm_ext.inference.engines.auto import AutoInference
from pgm_ext.inference.engines.gibbs import Gibbs
from pgm_ext.inference.explanation import Decoding, warn_of_gap
from pgm_ext.inference.results import IMPOSSIBLE, Posterior, Score
from pgm_ext.inference.sampling import SamplingSolver
from pgm_ext.inference.solver import DirectSampler, Expectations, FormT, Solver
from pgm_ext.networks.evidence import Evidence

T = TypeVar("T")


class Task(Enum):
    """The queries of a `Solver`."""

    INFER = auto()
    EXPECT = auto()
    LOG_PARTITION = auto()
    MARGINALS = auto()
    DECODE = auto()  # its result is a `Decoding`, which counts as exact if it is optimal
    RANK = auto()
    JOINT = auto()
    MARGINAL_MAP = auto()
    SAMPLE = auto()


class Query(NamedTuple, Generic[T]):
    """One call of a solver: `ask` makes it, and the other fields describe it.

    A form has one method that gives a `state`, and only that reads `start`.
    """

    task: Task
    evidence: Evidence
    ask: Callable[[Solver[Any, Any], Evidence], T]
    positions: Sequence[int] = ()
    start: object = None

    def put_to(self, solver: Solver[Any, Any]) -> T:
        """Return the solver's result."""
        return self.ask(solver, self.evidence)

    def resumed_by(self, solver: Solver[Any, Any]) -> T:
        """Return the result of the solver that `start` came from."""
        if self.task is Task.EXPECT:
            return cast(T, solver.expect(self.evidence, self.start))
        return self.put_to(solver)


class Doubt(Enum):
    """Why an approximation does not count as converged."""

    UNSETTLED = "did not converge; raise time_limit"
    FAILED_CHECKS = "did not converge to an answer that passes its checks"


class Answer(NamedTuple, Generic[T]):
    """A query's result, and the name of the engine that gave it."""

    value: T
    method: str
    exact: bool
    doubt: Doubt | None = None


class Declined(Enum):
    """Why a method leaves a query to the next."""

    UNSUITED = "no exact method suits this network"
    MEMORY = "exact inference would need more memory than memory_limit allows"
    TIME = "exact inference would need more time than time_limit allows"
    MEMORY_OR_TIME = "exact inference would need more than memory_limit or time_limit allows"


class Method(Protocol):
    """One way to answer queries."""

    def __call__(self, query: Query[T], budget: Budget, /) -> Answer[T] | Declined:
        """Answer, or decline at a small part of the cost."""


class AutoSolver(Solver[FormT, AutoInference]):
    """A solver that tries its `methods` in order, and warns if the answer is approximate."""

    @abstractmethod
    def methods(self) -> Sequence[Method]:
        """Return the methods, of which the last declines nothing."""

    def exact_samplers(self) -> Sequence[Method]:
        """Return the exact methods that can draw samples, and rank states too."""
        return []

    def reason(self, obstacle: Declined) -> str:
        """Say, as a clause, why the answer is not exact."""
        return obstacle.value

    def infer(self, evidence: Evidence) -> Posterior:
        """Return every marginal, and log Z."""
        return self._answer(Query(Task.INFER, evidence, lambda solver, e: solver.infer(e)))

    def expect(self, evidence: Evidence, start: object = None) -> Expectations[Any, Any]:
        """Return the statistics for learning, without a warning."""
        return self._answer(Query(Task.EXPECT, evidence, lambda s, e: s.expect(e), start=start))

    def log_partition(self, evidence: Evidence) -> Score:
        """Return log Z, which is -inf for impossible evidence."""
        try:
            return self._answer(
                Query(Task.LOG_PARTITION, evidence, lambda solver, e: solver.log_partition(e))
            )
        except ImpossibleEvidenceError:
            return IMPOSSIBLE

    def marginals(self, positions: Sequence[int], evidence: Evidence) -> list[FloatArray]:
        """Return the marginals of some variables."""
        return self._answer(
            Query(Task.MARGINALS, evidence, lambda s, e: s.marginals(positions, e), positions)
        )

    def decode(self, evidence: Evidence) -> IntArray:
        """Return the most probable joint state that can be found.

        The warning leaves out the size of the gap, so that it is the same for every row of a table.
        """
        return self._answer(_decoding(evidence)).states

    def explain(self, evidence: Evidence, budget: Budget | None = None) -> Decoding:
        """Return that state with its bound, without a warning."""
        return self.choose(_decoding(evidence), budget=budget)[0].value

    def conclude(self, evidence: Evidence) -> Decoding:
        """Warn of any state that is not proved to be the best, and say why it is not."""
        return self._conclude(_decoding(evidence))

    def best_state(self, evidence: Evidence) -> IntArray:
        """Return the states of `conclude`, without weighing those of an exact method."""

        def ask(solver: Solver[Any, Any], given: Evidence) -> Decoding:
            return Decoding(solver.decode(given), 0, 0) if solver.exact else solver.explain(given)

        return self._conclude(Query(Task.DECODE, evidence, ask)).states

    def _conclude(self, query: Query[Decoding]) -> Decoding:
        answer, obstacle = self.choose(query)
        warn_of_gap(answer.value, answer.method, self.reason(obstacle))
        return answer.value

    def rank(self, k: int, evidence: Evidence) -> list[Decoding]:
        """Return exactly the `k` most probable joint states, or raise `TooLargeError`."""
        query = Query(Task.RANK, evidence, lambda solver, e: solver.rank(k, e))
        return self._answer(query, self.exact_samplers())

    def joint(self, positions: Sequence[int], evidence: Evidence) -> FloatArray:
        """Return the joint of some variables."""
        if len(positions) == 1:
            return self.marginals(positions, evidence)[0]
        self.joint_shape(positions)
        return self._answer(
            Query(Task.JOINT, evidence, lambda solver, e: solver.joint(positions, e), positions)
        )

    def marginal_map(self, positions: Sequence[int], evidence: Evidence) -> Sequence[int]:
        """Return the most probable states of some variables, with the others summed out."""
        return self._answer(
            Query(Task.MARGINAL_MAP, evidence, lambda s, e: s.marginal_map(positions, e), positions)
        )

    def sample(self, n_samples: int, evidence: Evidence, key: int) -> IntArray:
        """Return joint states, (n_samples, n), from the random stream `key`."""

        def draw(solver: Solver[Any, Any], given: Evidence) -> IntArray:
            return cast(DirectSampler, solver).sample(n_samples, given, key)

        def by_gibbs(query: Query[T], budget: Budget) -> Answer[T]:
            sampler = self._gibbs(key, budget)
            return Answer(cast(T, sampler.sample(n_samples, evidence)), sampler.method, exact=False)

        return self._answer(Query(Task.SAMPLE, evidence, draw), [*self.exact_samplers(), by_gibbs])

    def following(
        self, order: Sequence[int] | None, positions: Sequence[int], evidence: Evidence
    ) -> Solver[Any, Any]:
        """Keep to the policy if the order is left open."""
        return self if order is None else super().following(order, positions, evidence)

    def _gibbs(self, key: int, budget: Budget) -> SamplingSolver[Any]:
        """Return a sampler of the default length, or a shorter one if time requires."""
        gibbs = Gibbs(self.network, seed=key, n_jobs=self.engine.n_jobs)
        usual = cast(SamplingSolver[Any], gibbs.solver)
        n_states = int(self.domain.cardinalities.sum())
        n_sweeps = affordable_sweeps(n_states, gibbs.n_chains, budget.left)
        if self.engine.time_limit is None or n_sweeps >= usual.burn_in + usual.n_samples:
            return usual
        burn_in = n_sweeps * usual.burn_in // (usual.burn_in + usual.n_samples)
        shorter = replace(gibbs, n_samples=n_sweeps - burn_in, burn_in=burn_in)
        return cast(SamplingSolver[Any], shorter.solver)

    def choose(
        self, query: Query[T], methods: Sequence[Method] | None = None, budget: Budget | None = None
    ) -> tuple[Answer[T], Declined]:
        """Return the first answer, and the first reason for which a method declined."""
        budget, obstacle = budget or Budget.of(self.engine.time_limit), Declined.UNSUITED
        for method in self.methods() if methods is None else methods:
            outcome = method(query, budget)
            if isinstance(outcome, Answer):
                break
            if obstacle is Declined.UNSUITED:
                obstacle = outcome
        else:
            raise TooLargeError(f"No method can answer: {self.reason(obstacle)}.")
        if isinstance(outcome.value, Decoding):
            return outcome._replace(exact=outcome.value.optimal), obstacle
        return outcome, obstacle

    def admit(self, answer: Answer[Any], obstacle: Declined) -> None:
        """Warn that an answer is approximate, and of any doubt about it."""
        reason = self.reason(obstacle)
        warn(f"This is an approximation by {answer.method}: {reason}.", ApproximationWarning)
        if answer.doubt is not None:
            warn(f"{answer.method} {answer.doubt.value}.", ConvergenceWarning)

    def _answer(self, query: Query[T], methods: Sequence[Method] | None = None) -> T:
        answer, obstacle = self.choose(query, methods)
        if not answer.exact and query.task is not Task.EXPECT:
            self.admit(answer, obstacle)
        return answer.value


def _decoding(evidence: Evidence) -> Query[Decoding]:
    return Query(Task.DECODE, evidence, lambda solver, e: solver.explain(e))


def exactly(query: Query[T], solver: Solver[Any, Any], obstacle: Declined) -> Answer[T] | Declined:
    """Ask an exact solver, which tests its cost before it allocates."""
    try:
        return Answer(query.put_to(solver), solver.method, exact=True)
    except TooLargeError:
        return obstacle
