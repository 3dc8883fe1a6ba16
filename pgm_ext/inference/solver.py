"""What an engine asks of the code that runs its method on one form."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import singledispatch
from itertools import filterfalse
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from pgm_ext._utils.checks import MEMORY_LIMIT, check_memory
from pgm_ext._utils.convergence import many_runs, out_of_time
from pgm_ext._utils.progress import track
from pgm_ext._utils.types import FloatArray, IntArray, Kind
from pgm_ext.errors import ImpossibleEvidenceError, TooLargeError
from pgm_ext.inference.budget import JOINT_BYTES, tabulating_work, work_within
from pgm_ext.inference.explanation import Decoding, warn_of_gap
from pgm_ext.inference.results import IMPOSSIBLE, Posterior, Score
from pgm_ext.inference.weights import form_log_weight, virtual_log_weight
from pgm_ext.networks.evidence import FREE, Evidence
from pgm_ext.networks.forms import Form
from pgm_ext.networks.tables import FactorTables

FormT = TypeVar("FormT", bound=Form)
EngineT = TypeVar("EngineT")
Statistics_co = TypeVar("Statistics_co", covariant=True)
State_co = TypeVar("State_co", covariant=True)

_MOST_DECODING_RUNS = 2**10  # with more variables, `Solver.decode` takes each marginal's mode
_WORK_PER_ENTRY, _PASSES_PER_RUN = 20, 10  # of factor tables, and of an approximate method
_SWEEPS_PER_RUN = 50  # about what those passes cost
MOST_RUNS = 2**16
"""The most runs of a method that one table over several variables may take."""


class Origin(NamedTuple):
    """The engine and the network that a `WarmStart` suits. The parameters may differ."""

    engine: str
    form: str
    shape: tuple[int, ...]
    n_variables: int
    checksum: int  # of the cardinalities, and of the scopes of factor tables

    def __str__(self) -> str:
        return f"{self.engine} on a {self.form} of shape {self.shape}"


@dataclass(frozen=True, eq=False)
class WarmStart:
    """Where a run ended: the `state` of `Engine.expect`, which takes it back as `start`."""

    origin: Origin
    point: Any = field(repr=False)  # of the type that the solver at `origin` chose


class Expectations(NamedTuple, Generic[Statistics_co, State_co]):
    """What learning takes from inference.

    Attributes
    ----------
    statistics
        Expected sufficient statistics. On factor tables and grids they are the factors' marginals,
        laid out like `log_values`; on chains `ChainStatistics`; on a forest `ForestStatistics`.
    log_partition
        As in `Posterior`: None from a sampler.
    kind
        What `objective` is: "exact", "lower_bound", "upper_bound" or "estimate".
    state
        A point from which a later run can start, where the method has one.
    mean_log_weight
        From a sampler, the mean over its samples: an estimate of log Z less the entropy.
    """

    statistics: Statistics_co
    log_partition: float | None
    kind: Kind | None
    state: State_co | None = None
    mean_log_weight: float | None = None

    @property
    def objective(self) -> float:
        """What EM watches: `log_partition`, or from a sampler `mean_log_weight`."""
        value = self.mean_log_weight if self.log_partition is None else self.log_partition
        if value is None:
            raise ValueError("These expectations have neither log_partition nor mean_log_weight.")
        return value


class DirectSampler(Protocol):
    """A solver that draws each sample afresh where it can, from a stream that it is given."""

    def sample(self, n_samples: int, evidence: Evidence, key: int) -> IntArray:
        """Return joint states, (n_samples, n), from the random stream `key`."""


class Solver(ABC, Generic[FormT, EngineT]):
    """One engine's method on one form. It works with positions, never names.

    The constructor does the work that all queries share. Threads share a solver, so it keeps no
    state from a query. Only `infer` is required; the other queries follow from it, and a solver
    overrides those for which it has a better way.
    """

    exact: ClassVar[bool] = False

    def __init__(self, network: FormT, engine: EngineT) -> None:
        self.network = network
        self.engine = engine
        self.domain = network.domain
        self.method = type(engine).__name__

    @abstractmethod
    def infer(self, evidence: Evidence) -> Posterior:
        """Return every marginal."""

    def expect(self, evidence: Evidence, start: Any = None) -> Expectations[Any, Any]:
        """Return the statistics for learning. An override narrows the types to its own.

        `start` is the `state` of an earlier result of this class on a network of this shape, as
        the engine has checked. The evidence and the parameters may have changed since.
        """
        raise TypeError(f"{self.method} gives no statistics for a {type(self.network).__name__}.")

    def state_from(self, marginals: object) -> object:
        """Return the state for a `start` that is no `WarmStart`, where the method takes one."""
        raise ValueError(
            f"start must be None or the state of an earlier {self.method}.expect on a network like "
            f"this one, not a {type(marginals).__name__}."
        )

    def log_partition(self, evidence: Evidence) -> Score:
        """Return log Z alone, which is -inf for impossible evidence."""
        try:
            posterior = self.infer(evidence)
        except ImpossibleEvidenceError:
            return IMPOSSIBLE
        if posterior.log_partition is None:
            raise TypeError(f"{self.method} gives no value of log Z; choose another engine.")
        return Score(posterior.log_partition, posterior.kind)

    def marginals(self, positions: Sequence[int], evidence: Evidence) -> list[FloatArray]:
        """Return the marginals of some variables."""
        posterior = self.infer(evidence)
        return [posterior.belief(position) for position in positions]

    def decode(self, evidence: Evidence) -> IntArray:
        """Return the most probable state of all the variables together.

        With only `infer` to go on, that is the mode of their joint if it is small. Otherwise they
        are fixed one at a time, which gives a possible state but may miss the best.
        """
        states, free = evidence.states.copy(), np.flatnonzero(evidence.states == FREE).tolist()
        if not 0 < len(free) <= _MOST_DECODING_RUNS:
            return self.infer(evidence).modes()
        if math.prod(self.domain.cardinalities[free].tolist()) <= _MOST_DECODING_RUNS:
            states[free] = mode_of(self.joint(free, evidence))
        else:
            states[free] = self.decimate(free, evidence, len(free))
        return states

    def explain(self, evidence: Evidence) -> Decoding:
        """Return the state of `decode` with its log weight, and the bound that the method proves.

        A solver that has a bound overrides this, and its `decode` returns the states. It leaves
        the warning of an open gap to `conclude`.
        """
        states = self.decode(evidence)
        log_weight = self.weigh(states, evidence)
        return Decoding(states, log_weight, log_weight if self.exact else math.inf)

    def conclude(self, evidence: Evidence) -> Decoding:
        """Return what `explain` does as the answer to a user, who is warned of an open gap."""
        found = self.explain(evidence)
        warn_of_gap(found, self.method)
        return found

    def best_state(self, evidence: Evidence) -> IntArray:
        """Return the states of `conclude`, which an exact method need not weigh."""
        return self.decode(evidence) if self.exact else self.conclude(evidence).states

    def rank(self, k: int, evidence: Evidence) -> list[Decoding]:
        """Return exactly the `k` most probable joint states, or raise `TooLargeError`."""
        raise TooLargeError(f"{self.method} cannot rank these states exactly.")

    def weigh(self, states: IntArray, evidence: Evidence) -> float:
        """Return the log weight of a joint state, with the virtual evidence."""
        return form_log_weight(self.network, states) + virtual_log_weight(evidence, states)

    def joint(self, positions: Sequence[int], evidence: Evidence) -> FloatArray:
        """Return the joint of some variables by the chain rule, a run for each conditional."""
        shape = self.joint_shape(positions)
        n_runs = math.prod(shape[:-1])
        if n_runs > MOST_RUNS:
            raise TooLargeError(
                f"A joint over {len(shape)} variables would take {n_runs:,} runs of {self.method}, "
                f"over the limit of {MOST_RUNS:,}. Pass joint=False for the marginals."
            )
        with many_runs(self.method):
            return self._chain_rule(positions, shape, evidence)

    def _chain_rule(
        self, positions: Sequence[int], shape: tuple[int, ...], evidence: Evidence
    ) -> FloatArray:
        [table] = self.marginals(positions[:1], evidence)
        for n_given in range(1, len(positions)):
            extended = np.zeros(shape[: n_given + 1])
            for states in track(np.argwhere(table > 0).tolist(), "Joint"):
                given = evidence.observing(positions[:n_given], states)
                try:
                    [conditional] = self.marginals([positions[n_given]], given)
                except ImpossibleEvidenceError:
                    continue  # an approximate marginal gave weight to an impossible state
                extended[*states] = table[*states] * conditional
            table = extended
        if not table.any():
            raise ImpossibleEvidenceError
        return table / table.sum()

    def joint_shape(self, positions: Sequence[int]) -> tuple[int, ...]:
        """Return the shape of a joint table, or raise `TooLargeError` if it cannot be held."""
        shape = tuple(self.domain.cardinalities[list(positions)].tolist())
        what = f"A joint over {len(shape)} variables"
        limit = max(getattr(self.engine, "memory_limit", 0), MEMORY_LIMIT)
        advice = "Pass joint=False for the marginals."
        check_memory(JOINT_BYTES * math.prod(shape), what, limit, advice)
        return shape

    def marginal_map(self, positions: Sequence[int], evidence: Evidence) -> Sequence[int]:
        """Return the most probable states of some variables, with the others summed out.

        An approximate method fixes them in turn: one at a time, if it can afford so many runs.
        """
        if self.exact:
            return mode_of(self.joint(positions, evidence))
        n_rounds = work_within(None) / (_PASSES_PER_RUN * pass_work(self.network))
        return self.decimate(positions, evidence, math.ceil(n_rounds))

    def decimate(self, positions: Sequence[int], evidence: Evidence, n_rounds: int) -> list[int]:
        """Fix the variables in their likeliest states given those before, the most certain first.

        Each round fixes an equal share of them, or all that remain once time has run out. A run
        that is slow to converge counts as several of the `n_rounds`.
        """
        n_own = len(self.domain) - self.domain.n_counters  # counters follow from the others
        with many_runs(self.method) as runs:
            beliefs = dict(zip(positions, self.marginals(positions, evidence), strict=True))
            for n_done in track(range(min(n_rounds, len(positions))), "Marginal MAP"):
                doubts = {at: -belief.max() for at, belief in beliefs.items() if at < n_own}
                if not (surest := sorted(doubts, key=doubts.__getitem__)):
                    break
                excess = sum(max(run.n_iter / _SWEEPS_PER_RUN - 1, 0) for run in runs)
                n_left = (n_rounds - n_done - excess) / (1 + excess / (1 + n_done))
                size = len(surest) if out_of_time() else math.ceil(len(surest) / max(n_left, 1))
                evidence, beliefs = self._fix(surest[:size], beliefs, evidence)
        states = evidence.states
        return [int(beliefs[at].argmax() if at in beliefs else states[at]) for at in positions]

    def following(
        self, order: Sequence[int] | None, positions: Sequence[int], evidence: Evidence
    ) -> "Solver[Any, Any]":
        """Return a solver for one query about `positions`, that eliminates the others in `order`.

        None asks for elimination in any good order, which an exact method has no need to be told.
        """
        if order is None and self.exact:
            return self
        what = "elimination_order" if order is None else "list as elimination_order"
        raise TypeError(
            f"{self.method} takes no {what} on a {type(self.network).__name__}. Leave it out, or "
            "use ExactInference on a pgmpy model."
        )

    def check_possible(self, evidence: Evidence) -> None:
        """Raise `ImpossibleEvidenceError` if the method can show that the evidence is so."""
        self.infer(evidence)

    def _fix(
        self, batch: list[int], beliefs: dict[int, FloatArray], evidence: Evidence
    ) -> tuple[Evidence, dict[int, FloatArray]]:
        """Observe some variables in their likeliest possible states; update the other `beliefs`."""
        pending = list(filterfalse(set(batch).__contains__, beliefs))
        if len(batch) == 1:
            attempts = np.argsort(-beliefs[batch[0]], kind="stable")[:, None].tolist()
        else:
            attempts = [[int(beliefs[position].argmax()) for position in batch]]
        for states in attempts:
            fixed = evidence.observing(batch, states)
            with suppress(ImpossibleEvidenceError):
                if pending:
                    return fixed, dict(zip(pending, self.marginals(pending, fixed), strict=True))
                self.check_possible(fixed)
                return fixed, {}
        if not (half := len(batch) // 2):
            raise ImpossibleEvidenceError
        evidence, beliefs = self._fix(batch[:half], beliefs, evidence)
        return self._fix(batch[half:], beliefs, evidence)


def pass_work(network: Form) -> float:
    """Return about the least that a query on this network costs."""
    n_entries = len(network.log_values) if isinstance(network, FactorTables) else 0
    return tabulating_work(len(network.domain)) + _WORK_PER_ENTRY * n_entries


@singledispatch
def form_statistics(network: Form, marginals: FloatArray) -> object:
    """Turn the marginals of a network's factor tables into the statistics of its form.

    A form that has a type of its own registers here, so that every engine gives that type.
    """
    return marginals


def mode_of(joint: FloatArray) -> list[int]:
    """Return the states at the largest entry of a joint table."""
    return [int(state) for state in np.unravel_index(joint.argmax(), joint.shape)]
