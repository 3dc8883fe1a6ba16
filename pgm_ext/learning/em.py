"""Expectation maximisation, written once for every model."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, Generic, Protocol, TypeAlias, TypeVar, cast

import numpy as np
from joblib import effective_n_jobs

from pgm_ext._utils.checks import check_count, check_number
from pgm_ext._utils.convergence import Convergence, iterate, warn_unconverged
from pgm_ext._utils.parallel import Resident, parallel_map
from pgm_ext._utils.progress import showing_progress
from pgm_ext._utils.types import FloatArray, Kind, Seed
from pgm_ext.inference.engines.base import Engine
from pgm_ext.inference.engines.gibbs import Gibbs
from pgm_ext.inference.solver import Expectations

EngineFactory: TypeAlias = Callable[[Any], Engine]
Parameters = TypeVar("Parameters")
Batch = TypeVar("Batch", contravariant=True)
Statistics = TypeVar("Statistics")
State = TypeVar("State")

_KEPT_SWEEPS, _RESUMED_BURN_IN = 20, 5  # of each Gibbs chain in an E-step


class EMTask(Protocol[Parameters, Batch, Statistics, State]):
    """What a model supplies to be fitted by EM.

    The data are split into independent batches. A task travels to the workers with each batch, so
    it holds settings and no data.
    """

    def size(self, batch: Batch) -> float:
        """Count the observations in a batch."""

    def initial(self, batches: Sequence[Batch], rng: np.random.Generator) -> Parameters:
        """Draw a starting point."""

    def expect(
        self,
        parameters: Parameters,
        batch: Batch,
        engine: EngineFactory | None,
        start: State | None,
    ) -> Expectations[Statistics, State]:
        """Run the E-step on a batch, resuming from its last `state`.

        The statistics are a tuple of arrays that add up over batches. `objective` is the
        batch's part of the whole. With no `engine`, the model chooses.
        """

    def maximize(self, parameters: Parameters, statistics: Statistics) -> Parameters:
        """Run the M-step on the summed statistics."""


@dataclass(frozen=True, eq=False)
class Fit(Generic[Parameters]):
    """The outcome of a fit. The last entry of `trace` is the objective of `parameters`."""

    parameters: Parameters
    trace: FloatArray
    kind: Kind | None
    convergence: Convergence


@dataclass(frozen=True, kw_only=True)
class ExpectationMaximization:
    """Maximum likelihood with hidden variables, by alternating inference and re-estimation.

    With q the E-step's posterior under the last parameters, the M-step maximises E_q[log p(x, z)].
    The objective never falls under an exact E-step, nor under a mean-field one, which resumes from
    its previous beliefs. Other engines carry no such guarantee.

    Parameters
    ----------
    engine
        The E-step: an engine class, or a `functools.partial` of one. None lets the model choose.
        Unless told otherwise, `Gibbs` keeps 20 sweeps a chain, after 5 from where it last stopped.
    max_iter
        The most iterations from each start. Reaching it gives a `ConvergenceWarning`.
    tol
        Stop once an iteration changes the objective by less than this many nats per observation;
        0 runs exactly `max_iter` iterations.
    n_init
        The number of starts, of which the best is kept.
    n_jobs
        The number of workers for starts or batches, as in joblib. Results do not depend on it.
    show_progress
        Show a bar if the fit takes more than two seconds.

    References
    ----------
    Dempster, Laird and Rubin (1977), "Maximum likelihood from incomplete data via the EM
    algorithm".

    Neal and Hinton (1998), "A view of the EM algorithm that justifies incremental, sparse, and
    other variants".
    """

    engine: EngineFactory | None = None
    max_iter: int = 500
    tol: float = 1e-4
    n_init: int = 1
    n_jobs: int | None = None
    show_progress: bool = True

    def __post_init__(self) -> None:
        check_engine(self.engine)
        check_count(self.max_iter, "max_iter")
        check_number(self.tol, "tol", minimum=0)
        check_count(self.n_init, "n_init")

    def run(
        self,
        task: EMTask[Parameters, Batch, Statistics, State],
        batches: Sequence[Batch],
        seed: Seed,
    ) -> Fit[Parameters]:
        """Iterate from each start, and return the best fit."""
        best = max(self.run_starts(task, batches, seed), key=lambda fit: fit.trace[-1])
        warn_unconverged(best.convergence, self.tol, type(self).__name__)
        return best

    def run_starts(
        self,
        task: EMTask[Parameters, Batch, Statistics, State],
        batches: Sequence[Batch],
        seed: Seed,
    ) -> list[Fit[Parameters]]:
        """Return the fit from each start, without warning."""
        # Workers go to the starts if there are enough of those, and otherwise to the batches.
        by_start = self.n_init >= min(len(batches), effective_n_jobs(self.n_jobs))
        runner = replace(self, n_jobs=1) if by_start else self
        with showing_progress(self.show_progress):
            return parallel_map(
                partial(runner._run_from_random, task, batches),
                np.random.default_rng(seed).spawn(self.n_init),
                self.n_jobs if by_start else 1,
                "EM starts",
            )

    def run_from(
        self,
        task: EMTask[Parameters, Batch, Statistics, State],
        batches: Sequence[Batch],
        parameters: Parameters,
    ) -> Fit[Parameters]:
        """Iterate from the given parameters, without warning."""
        n_observations = sum(map(task.size, batches)) or 1
        data = Resident(batches, self.n_jobs, "E-step")
        current = self._expect(task, parameters, data)
        trace: list[float] = []

        def step() -> float:
            nonlocal parameters, current
            before = current.objective
            parameters = task.maximize(parameters, current.statistics)
            current = self._expect(task, parameters, data)
            trace.append(current.objective)
            return abs(trace[-1] - before) / n_observations

        outcome = iterate(step, self.max_iter, self.tol, "EM")
        return Fit(parameters, np.array(trace), current.kind, outcome)

    def _run_from_random(
        self,
        task: EMTask[Parameters, Batch, Statistics, State],
        batches: Sequence[Batch],
        rng: np.random.Generator,
    ) -> Fit[Parameters]:
        return self.run_from(task, batches, task.initial(batches, rng))

    def _expect(
        self,
        task: EMTask[Parameters, Batch, Statistics, State],
        parameters: Parameters,
        data: Resident[Batch],
    ) -> Expectations[Statistics, tuple[State | None, ...]]:
        """Run the E-step on every batch, and add up the results in order."""
        return add_expectations(data.visit(partial(_expect_batch, task, parameters, self.engine)))


def _expect_batch(
    task: EMTask[Parameters, Batch, Statistics, State],
    parameters: Parameters,
    engine: EngineFactory | None,
    batch: Batch,
    start: State | None,
) -> tuple[Expectations[Statistics, State], State | None]:
    """Return a batch's sums, and apart from them the state, which can be as large as the data."""
    result = task.expect(parameters, batch, _brief(engine, start is not None), start)
    return result._replace(state=None), result.state


def _brief(engine: EngineFactory | None, resumed: bool) -> EngineFactory | None:
    """Shorten a sampler's default run: the statistics are sums, and its chains carry on."""
    if engine is None or not is_sampler(engine):
        return engine
    given = getattr(engine, "keywords", {})
    lengths = {"n_samples": _KEPT_SWEEPS, "burn_in": _RESUMED_BURN_IN if resumed else None}
    return partial(engine, **{name: n for name, n in lengths.items() if given.get(name) is None})


def add_expectations(
    parts: Sequence[Expectations[Statistics, State]],
) -> Expectations[Statistics, tuple[State | None, ...]]:
    """Add up the results on independent data; the `state` is the tuple of theirs."""
    total = math.fsum(part.objective for part in parts)
    sampled = any(part.log_partition is None for part in parts)
    return Expectations(
        add_statistics([part.statistics for part in parts]),
        log_partition=None if sampled else total,
        kind=weakest_kind([part.kind for part in parts]),
        state=tuple(part.state for part in parts),
        mean_log_weight=total if sampled else None,
    )


def add_statistics(parts: Sequence[Statistics]) -> Statistics:
    """Add up arrays, or nested tuples of arrays field by field; None stays None."""
    first = parts[0]
    if isinstance(first, tuple):
        sums = map(add_statistics, zip(*parts, strict=True))
        return cast(Statistics, first._make(sums) if hasattr(first, "_make") else tuple(sums))
    return first if first is None else reduce(operator.add, parts)


def weakest_kind(kinds: Sequence[Kind | None]) -> Kind | None:
    """Say what a sum of log partitions is, given what each term is."""
    inexact = set(kinds) - {"exact"}
    if len(inexact) > 1:
        return "estimate"
    return inexact.pop() if inexact else "exact"


def is_sampler(engine: EngineFactory | None) -> bool:
    """Say whether an engine is `Gibbs`, or a partial of it."""
    base = engine.func if isinstance(engine, partial) else engine
    return isinstance(base, type) and issubclass(base, Gibbs)


def check_engine(engine: object) -> None:
    """Refuse anything but None, an engine class or a partial of one."""
    base = engine.func if isinstance(engine, partial) else engine
    if engine is not None and not (isinstance(base, type) and issubclass(base, Engine)):
        raise TypeError(
            "engine must be an engine class of pgm_ext.inference, such as MeanField, or a "
            f"functools.partial of one; got {engine!r}."
        )


def check_em(estimator: object) -> None:
    """Refuse anything but None or an `ExpectationMaximization`."""
    if not isinstance(estimator, ExpectationMaximization | None):
        raise TypeError(
            "estimator must be an instance of pgm_ext.learning.ExpectationMaximization; "
            f"got {estimator!r}."
        )
