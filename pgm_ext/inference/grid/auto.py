"""The methods of `AutoInference` on a grid."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from pgm_ext._utils.convergence import time_limited
from pgm_ext._utils.types import IntArray
from pgm_ext.inference.array_policy import PropagationPolicy, Remainder
from pgm_ext.inference.budget import Budget
from pgm_ext.inference.diagnostics import Diagnostics
from pgm_ext.inference.engines.auto import AutoInference
from pgm_ext.inference.explanation import Decoding, better_of
from pgm_ext.inference.grid.base import has_kernels
from pgm_ext.inference.grid.diagnostics import GridDiagnostics
from pgm_ext.inference.grid.layout import unary_planes
from pgm_ext.inference.grid.propagation import GridMessages
from pgm_ext.inference.grid.remainder import FreePixels
from pgm_ext.inference.policy import Answer, Declined, Method, Query, T, Task
from pgm_ext.inference.solver import Solver
from pgm_ext.inference.sweeps import Run
from pgm_ext.networks.evidence import FREE, Evidence
from pgm_ext.networks.grid import Grid

_TRWS_WORK = 30  # for each unary entry, over a usual run
_SEARCH_SHARE = 0.03  # of the default budget, as a search on a wide grid seldom closes its gap


@AutoInference.solves(Grid)
def _choose_solver(grid: Grid, engine: AutoInference) -> Solver[Grid, AutoInference]:
    """Leave the grids that have no kernels to the general form."""
    if has_kernels(grid):
        return AutoGrid(grid, engine)
    return replace(engine, model=grid.to_tables()).solver


class AutoGrid(PropagationPolicy[Grid]):
    """Exact inference where the free pixels are narrow, and else checked belief propagation."""

    def methods(self) -> Sequence[Method]:
        """Return the methods, in order."""
        return [self.exact_where_narrow, self.bounded_decoding, self.checked_propagation]

    def exact_samplers(self) -> Sequence[Method]:
        """Return the method that uses factor tables."""
        return [self.exact_where_narrow]

    def reason(self, obstacle: Declined) -> str:
        """Name the grid's shape."""
        return "on a {}×{} grid, {}".format(*self.domain.shape, obstacle.value)

    def exact_where_narrow(self, query: Query[T], budget: Budget) -> Answer[T] | Declined:
        """Use the factor tables of the free pixels, in the connected parts that are asked about."""
        if query.task is Task.DECODE:  # passing messages may prove the answer sooner
            budget = replace(budget, work=min(budget.work, _TRWS_WORK * self.network.unary.size))
        return self._exactly(query, budget)

    def bounded_decoding(self, query: Query[T], budget: Budget) -> Answer[T] | Declined:
        """Decode with a bound, and leave an open gap to the factor tables if they can afford it."""
        if query.task is not Task.DECODE:
            return Declined.UNSUITED
        solver, correctable = self.propagation, self.is_correctable(query)
        with time_limited(budget.share(0.5 if correctable else 1).seconds):
            found = solver.explain(query.evidence)
        if not found.optimal:
            other = self._exactly(query, budget)
            if isinstance(other, Declined) and correctable:
                share = _SEARCH_SHARE if self.engine.time_limit is None else 1
                other = self.on_tables(query, budget.share(share), approximate=True)
            if isinstance(other, Answer):
                return other._replace(value=cast(T, better_of(found, cast(Decoding, other.value))))
        return Answer(cast(T, found), solver.method, found.optimal)

    def _exactly(self, query: Query[T], budget: Budget) -> Answer[T] | Declined:
        pixels = self._pixels(query)
        if query.positions:
            states = pixels.settling_all_but(query.positions)
            query = query._replace(evidence=self._settled(query.evidence, states))
            pixels = self._pixels(query)
        if not pixels.may_be_narrow(budget.work):
            return Declined.TIME
        return self.on_tables(query, budget)

    def remainder(self, query: Query[T], most_entries: float) -> Remainder | None:
        """Return the tables of the free pixels."""
        pixels = self._pixels(query)
        return pixels.remainder() if pixels.n_entries <= most_entries else None

    def diagnostics(self, run: Run, evidence: Evidence) -> Diagnostics:
        """Return the checks of a finished run."""
        assert isinstance(run, GridMessages)
        return GridDiagnostics(run, evidence, FreePixels(self.network, evidence).free)

    def _pixels(self, query: Query[T]) -> FreePixels:
        return FreePixels(self.network, query.evidence, cut_edges=query.task is Task.EXPECT)

    def _settled(self, evidence: Evidence, states: IntArray) -> Evidence:
        """Observe further pixels. Their virtual evidence goes, once it is seen to be possible."""
        if evidence.log_likelihoods:
            unary_planes(self.network, evidence)
        soft = {i: logs for i, logs in evidence.log_likelihoods.items() if states[i] == FREE}
        return Evidence(states, soft)
