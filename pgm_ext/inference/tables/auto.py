"""The choice of a method for factor tables."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from pgm_ext._utils.convergence import warn
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.errors import ApproximationWarning, ImpossibleEvidenceError, TooLargeError
from pgm_ext.inference.engines.auto import AutoInference
from pgm_ext.inference.engines.exact import ExactInference
from pgm_ext.inference.engines.variational import LoopyBeliefPropagation
from pgm_ext.inference.posterior import Posterior
from pgm_ext.inference.solver import Expectations, Solver
from pgm_ext.inference.tables.approximate import PROPAGATION
from pgm_ext.inference.tables.budget import Budget, work_within
from pgm_ext.inference.tables.exact import ExactTables, read_query, with_query
from pgm_ext.inference.tables.junction_tree import TreeCache
from pgm_ext.inference.tables.parts import PartwiseQuery, affordable_work
from pgm_ext.networks.evidence import Evidence
from pgm_ext.networks.graph import FactorGraph
from pgm_ext.networks.reduction import Reduction
from pgm_ext.networks.tables import FactorTables

_Answer = TypeVar("_Answer")
_Begin = Callable[[FactorGraph], PartwiseQuery]

_LARGEST_MAP_JOINT = 2**10


@AutoInference.solves(FactorTables)
class AutoTables(Solver[FactorTables, AutoInference]):
    """One junction tree for each query that fits given its evidence, and else a method per part."""

    def __init__(self, network: FactorTables, engine: AutoInference) -> None:
        super().__init__(network, engine)
        solver = ExactInference(network, memory_limit=engine.memory_limit).solver
        assert isinstance(solver, ExactTables)
        most_work = affordable_work(solver.graph, work_within(engine.time_limit))
        solver.trees = TreeCache(engine.memory_limit, most_work)
        self.exact_solver = solver

    @cached_property
    def propagation(self) -> Solver[Any, Any]:
        """The solver for queries that take a run for each of many conditionals."""
        return LoopyBeliefPropagation(self.network, seed=self.engine.seed).solver

    def infer(self, evidence: Evidence) -> Posterior:
        """Return every marginal, and log Z."""

        def by_parts(begin: _Begin) -> Posterior:
            reduction = Reduction(self.exact_solver.graph, evidence)
            query = begin(reduction.graph)
            found = query.marginals()
            return Posterior(
                domain=self.domain,
                beliefs=reduction.expand_beliefs(found.variables),
                log_partition=reduction.log_constant + found.log_partition,
                kind="exact" if query.exact else "estimate",
                method=query.method,
                converged=query.converged,
                n_iter=query.n_iter,
            )

        return self._answer(lambda: self.exact_solver.infer(evidence), by_parts)

    def expect(self, evidence: Evidence, start: Any = None) -> Expectations:
        """Return the factors' marginals and log Z, without a warning."""

        def by_parts(begin: _Begin) -> Expectations:
            reduction = Reduction(self.exact_solver.graph, evidence)
            query = begin(reduction.graph)
            found = query.marginals(factors=True)
            assert found.factors is not None
            return Expectations(
                reduction.expand_factor_marginals(found.factors),
                reduction.log_constant + found.log_partition,
                "exact" if query.exact else "estimate",
            )

        return self._answer(lambda: self.exact_solver.expect(evidence), by_parts, quiet=True)

    def log_partition(self, evidence: Evidence) -> float:
        """Return log Z, which is -inf for impossible evidence."""

        def by_parts(begin: _Begin) -> float:
            reduction = self.exact_solver.reduce_for([], evidence)
            return reduction.log_constant + begin(reduction.graph).marginals().log_partition

        try:
            return self._answer(lambda: self.exact_solver.log_partition(evidence), by_parts)
        except ImpossibleEvidenceError:
            return -math.inf

    def marginals(self, positions: Sequence[int], evidence: Evidence) -> list[FloatArray]:
        """Return some marginals, from no more of the network than they need."""

        def by_parts(begin: _Begin) -> list[FloatArray]:
            reduction = self.exact_solver.reduce_for(positions, evidence)
            found = begin(reduction.graph).marginals(_remaining(reduction, positions))
            beliefs = reduction.expand_beliefs(found.variables)
            return [beliefs[i, : self.domain.cardinalities[i]] for i in positions]

        return self._answer(lambda: self.exact_solver.marginals(positions, evidence), by_parts)

    def decode(self, evidence: Evidence) -> IntArray:
        """Return the most probable joint state that can be found."""

        def by_parts(begin: _Begin) -> IntArray:
            reduction = Reduction(self.exact_solver.graph, evidence)
            return reduction.expand_states(begin(reduction.graph).decode())

        return self._answer(lambda: self.exact_solver.decode(evidence), by_parts)

    def joint(self, positions: Sequence[int], evidence: Evidence) -> FloatArray:
        """Return the marginal of an added factor of ones."""
        if len(positions) == 1:
            return self.marginals(positions, evidence)[0]
        shape = self.joint_shape(positions)

        def by_parts(begin: _Begin) -> FloatArray:
            reduction = self.exact_solver.reduce_for(positions, evidence)
            query = begin(with_query(reduction, positions))
            found = query.marginals(_remaining(reduction, positions), factors=True)
            if any(method.endswith("Propagation") for method in query.methods):
                query.methods = {PROPAGATION}  # messages would make the added factor a product
                return self.propagation.joint(positions, evidence)
            return read_query(reduction, positions, found, shape)

        return self._answer(lambda: self.exact_solver.joint(positions, evidence), by_parts)

    def marginal_map(self, positions: Sequence[int], evidence: Evidence) -> Sequence[int]:
        """Return the mode of a small joint, or else fix the variables one at a time."""
        try:
            return self.exact_solver.marginal_map(positions, evidence)
        except TooLargeError as error:
            obstacle = _without_advice(error)
        if math.prod(self.domain.cardinalities[list(positions)].tolist()) <= _LARGEST_MAP_JOINT:
            table = self.joint(positions, evidence)
            return [int(state) for state in np.unravel_index(table.argmax(), table.shape)]
        states = self.propagation.marginal_map(positions, evidence)
        warn(f"This is an approximation by {PROPAGATION}. {obstacle}.", ApproximationWarning)
        return states

    def _answer(
        self,
        at_once: Callable[[], _Answer],
        by_parts: Callable[[_Begin], _Answer],
        quiet: bool = False,
    ) -> _Answer:
        """Try one junction tree, and then the parts; warn if they were approximated."""
        budget, queries = Budget.of(self.engine.time_limit), []
        try:
            return at_once()
        except TooLargeError as error:
            obstacle = _without_advice(error)

        def begin(graph: FactorGraph) -> PartwiseQuery:
            assert isinstance(self.engine.seed, int | np.integer)
            whole = self.exact_solver.trees.plan(graph)
            queries.append(PartwiseQuery(graph, whole, budget, int(self.engine.seed)))
            return queries[0]

        answer = by_parts(begin)
        [query] = queries
        if not (quiet or query.exact):
            warn(f"This is an approximation by {query.method}. {obstacle}.", ApproximationWarning)
            if not query.converged:
                warn(f"{query.method} did not converge; raise time_limit.", ConvergenceWarning)
        return answer


def _remaining(reduction: Reduction, positions: Sequence[int]) -> IntArray:
    renamed = reduction.renamed[list(positions)]
    return renamed[renamed >= 0]


def _without_advice(error: TooLargeError) -> str:
    return str(error).split(". ")[0].rstrip(".")
