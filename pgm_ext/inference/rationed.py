"""`AutoInference` as a tool of a search, which asks it many small questions."""

from collections.abc import Sequence
from typing import Any, cast

from pgm_ext._utils.checks import MEMORY_LIMIT
from pgm_ext.inference.budget import Budget, work_within
from pgm_ext.inference.engines.auto import AutoInference
from pgm_ext.inference.engines.base import Engine
from pgm_ext.inference.policy import AutoSolver, Method, Query, T
from pgm_ext.inference.solver import pass_work
from pgm_ext.networks.forms import Form

_BYTES_PER_WORK = 32  # which keeps the tables that a query builds in proportion to its work


class Rationed(AutoSolver[Form]):
    """A policy that gives each query a fixed amount of work. It has no clock, and never warns.

    Parameters
    ----------
    engine
        The engine whose network, seed and any memory limit it takes.
    seconds
        The work of one query.
    approximate
        Whether to approximate what does not fit; otherwise it raises `TooLargeError`.

    Attributes
    ----------
    work
        The most that a query costs, with setting it up.
    """

    def __init__(self, engine: Engine, seconds: float, *, approximate: bool = False) -> None:
        work = work_within(seconds)
        limit = min(getattr(engine, "memory_limit", MEMORY_LIMIT), _BYTES_PER_WORK * work)
        own = AutoInference(
            engine.network, time_limit=seconds, memory_limit=limit, seed=engine.seed
        )
        super().__init__(own.solver.network, own)
        self.work = work + pass_work(self.network)
        self._policy, self._approximate = cast(AutoSolver[Any], own.solver), approximate

    def methods(self) -> Sequence[Method]:
        """Return the methods of the form's own policy."""
        return self._policy.methods() if self._approximate else self.exact_samplers()

    def exact_samplers(self) -> Sequence[Method]:
        """Return its exact methods on factor tables."""
        return self._policy.exact_samplers()

    def _answer(self, query: Query[T], methods: Sequence[Method] | None = None) -> T:
        return self.choose(query, methods, Budget(work_within(self.engine.time_limit)))[0].value
