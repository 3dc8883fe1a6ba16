"""The methods of `AutoInference` on factor tables."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.errors import TooLargeError
from pgm_ext.inference.budget import Budget, affordable_work, work_within
from pgm_ext.inference.engines.auto import AutoInference
from pgm_ext.inference.engines.exact import ExactInference
from pgm_ext.inference.engines.variational import LoopyBeliefPropagation
from pgm_ext.inference.explanation import Decoding
from pgm_ext.inference.policy import (
    Answer,
    AutoSolver,
    Declined,
    Doubt,
    Method,
    Query,
    T,
    Task,
    exactly,
)
from pgm_ext.inference.results import Posterior, Score
from pgm_ext.inference.solver import Expectations, Solver, mode_of
from pgm_ext.inference.tables.auto.approximate import Algorithm
from pgm_ext.inference.tables.auto.parts import PartwiseQuery
from pgm_ext.inference.tables.exact import ExactTables, pick_beliefs, read_query, with_query
from pgm_ext.inference.tables.junction_tree import TreeCache
from pgm_ext.inference.tables.optimum.schedule import maximise
from pgm_ext.networks.evidence import Evidence
from pgm_ext.networks.reduction import Reduction
from pgm_ext.networks.tables import FactorTables

_LARGEST_MAP_JOINT = 2**10  # entries; it is a factor added to the graph


@AutoInference.solves(FactorTables)
class AutoTables(AutoSolver[FactorTables]):
    """One junction tree if it fits given the evidence, and else a method for each connected part.

    Another form's policy passes the `trees` that it keeps between queries, and the `work` allowed.
    """

    def __init__(
        self,
        network: FactorTables,
        engine: AutoInference,
        trees: TreeCache | None = None,
        work: float | None = None,
    ) -> None:
        super().__init__(network, engine)
        solver = engine.delegate(ExactInference, network).solver
        assert isinstance(solver, ExactTables)
        work = work_within(engine.time_limit) if work is None else work
        most_work = affordable_work(len(network.log_values), work)
        solver.trees = (trees or solver.trees).within(most_work)
        self._exact = solver

    def methods(self) -> Sequence[Method]:
        """Return the methods, in order."""
        return [self.bounded_decoding, self.one_tree, self.by_parts]

    def exact_samplers(self) -> Sequence[Method]:
        """Return the same methods, kept from approximating."""
        return [self.one_tree, partial(self.by_parts, approximate=False)]

    def following(
        self, order: Sequence[int] | None, positions: Sequence[int], evidence: Evidence
    ) -> Solver[Any, Any]:
        """Leave a given order to the junction tree, which refuses one beyond the limits."""
        return self if order is None else self._exact.following(order, positions, evidence)

    def reason(self, obstacle: Declined) -> str:
        """Blame the limits, as exact inference suits any factor tables."""
        return Declined.MEMORY_OR_TIME.value

    def bounded_decoding(self, query: Query[T], budget: Budget) -> Answer[T] | Declined:
        """Close in on the most probable state, which is often far quicker than a whole tree."""
        if query.task is not Task.DECODE:
            return Declined.UNSUITED
        reduction = Reduction(self._exact.graph, query.evidence)
        found = maximise(reduction, self._exact.trees, budget, self.engine.seed)
        return Answer(cast(T, found), Algorithm.BRANCHING, found.optimal)

    def one_tree(self, query: Query[T], budget: Budget) -> Answer[T] | Declined:
        """Use a junction tree on all that the evidence leaves."""
        return exactly(query, self._exact, Declined.MEMORY_OR_TIME)

    def by_parts(
        self, query: Query[T], budget: Budget, *, approximate: bool = True
    ) -> Answer[T] | Declined:
        """Solve each part exactly if it can be; the others are approximated, or declined."""
        rng = np.random.default_rng(self.engine.seed)
        parts = PartwiseQuery(self._exact.trees, budget, rng, approximate)
        try:
            value = query.put_to(_Parts(self._exact, self.engine, parts))
        except TooLargeError:
            if approximate:
                raise  # no method comes after this one
            return Declined.MEMORY_OR_TIME
        return Answer(
            value, parts.method, parts.exact, None if parts.converged else Doubt.UNSETTLED
        )


class _Parts(Solver[FactorTables, AutoInference]):
    """The solver of one query, whose `PartwiseQuery` records what has run."""

    def __init__(self, exact: ExactTables, engine: AutoInference, parts: PartwiseQuery) -> None:
        super().__init__(exact.network, engine)
        self._exact, self._parts = exact, parts

    def infer(self, evidence: Evidence) -> Posterior:
        reduction, parts = Reduction(self._exact.graph, evidence), self._parts
        found = parts.marginals(reduction.graph)
        return Posterior(
            domain=self.domain,
            beliefs=reduction.expand_beliefs(found.variables),
            log_partition=reduction.log_constant + found.log_partition,
            kind=parts.kind,
            method=parts.method,
            converged=parts.converged,
            n_iter=parts.n_iter,
        )

    def expect(self, evidence: Evidence, start: None = None) -> Expectations[FloatArray, None]:
        reduction = Reduction(self._exact.graph, evidence)
        found = self._parts.marginals(reduction.graph, factors=True)
        assert found.factors is not None
        return Expectations(
            reduction.expand_factor_marginals(found.factors),
            reduction.log_constant + found.log_partition,
            self._parts.kind,
        )

    def log_partition(self, evidence: Evidence) -> Score:
        reduction = self._exact.reduce_for([], evidence)
        found = self._parts.marginals(reduction.graph)
        return Score(reduction.log_constant + found.log_partition, self._parts.kind)

    def marginals(self, positions: Sequence[int], evidence: Evidence) -> list[FloatArray]:
        reduction = self._exact.reduce_for(positions, evidence)
        found = self._parts.marginals(reduction.graph, _remaining(reduction, positions))
        return pick_beliefs(self._exact.graph, reduction.expand_beliefs(found.variables), positions)

    def explain(self, evidence: Evidence) -> Decoding:
        return self._parts.maximise(Reduction(self._exact.graph, evidence))

    def joint(self, positions: Sequence[int], evidence: Evidence) -> FloatArray:
        """Return the marginal of an added factor of ones."""
        if len(positions) == 1:
            return self.marginals(positions, evidence)[0]
        reduction = self._exact.reduce_for(positions, evidence)
        graph, wanted = with_query(reduction, positions), _remaining(reduction, positions)
        found = self._parts.marginals(graph, wanted, factors=True)
        if self._parts.algorithms & {Algorithm.PROPAGATION, Algorithm.JOIN_GRAPH}:
            # Messages would make the added factor a product.
            return self._propagation().joint(positions, evidence)
        return read_query(reduction, positions, found, self.joint_shape(positions))

    def marginal_map(self, positions: Sequence[int], evidence: Evidence) -> Sequence[int]:
        """Decode if all the rest is barren; else take a small joint's mode, or fix them in turn."""
        reduction = self._exact.reduce_for(positions, evidence)
        if len(_remaining(reduction, positions)) == reduction.graph.n_variables:
            return self._parts.maximise(reduction).states[list(positions)].tolist()
        if math.prod(self.domain.cardinalities[list(positions)].tolist()) > _LARGEST_MAP_JOINT:
            return self._propagation().marginal_map(positions, evidence)
        return mode_of(self.joint(positions, evidence))

    def sample(self, n_samples: int, evidence: Evidence, key: int) -> IntArray:
        draw = partial(self._parts.sample, n_samples=n_samples, key=key)
        return self._exact.sample_by(draw, evidence, key)

    def _propagation(self) -> Solver[Any, Any]:
        """Turn to the solver for queries that take a run for each of many conditionals."""
        self._parts.require_approximation()
        self._parts.algorithms = {Algorithm.PROPAGATION}
        return self.engine.delegate(LoopyBeliefPropagation, self.network).solver


def _remaining(reduction: Reduction, positions: Sequence[int]) -> IntArray:
    renamed = reduction.renamed[list(positions)]
    return renamed[renamed >= 0]
