"""Annealing on factor tables: where it starts, and how it ends in a joint state."""

import numpy as np

from pgm_ext._kernels import tables_blocks, tables_sweeps
from pgm_ext._utils.convergence import Convergence, iterate
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.inference.max_product import MOST_ICM_SWEEPS
from pgm_ext.inference.sweeps import Run, SweepSolver, VariationalEngineT
from pgm_ext.inference.tables.base import TableSolver
from pgm_ext.networks.evidence import Evidence
from pgm_ext.networks.graph import FactorGraph
from pgm_ext.networks.possible import find_possible_state
from pgm_ext.networks.tables import FactorTables

_DEEPEST = 1000.0  # in nats below a table's peak; it keeps the strength of a zero finite


class TableSweeps(TableSolver[VariationalEngineT], SweepSolver[FactorTables, VariationalEngineT]):
    """A sweeping solver of the general form."""

    def hottest(self) -> float:
        """Begin where the neighbours of a typical variable cannot order it."""
        graph = self.graph
        # No temperature softens a zero.
        strengths = np.where(graph.has_zeros, 0, tables_blocks.interactions(graph, _DEEPEST))
        pulls = np.bincount(graph.scopes, strengths[graph.edge_factors])
        return 2 / max(float(np.quantile(pulls, 0.9)), 10)

    def solve(
        self, evidence: Evidence, state: object = None, trace: list[float] | None = None
    ) -> tuple[Run, Convergence]:
        """Sweep to convergence. Of lower bounds with and without annealing, keep the higher."""
        if state is not None or not self.engine.annealing or self.kind != "lower_bound":
            return super().solve(evidence, state, trace)
        annealed, outcome = super().solve(evidence, None, trace)
        plain, plain_trace = self.start(evidence), None if trace is None else list[float]()
        plain_outcome = self.settle(plain, plain_trace)
        if annealed.objective() > plain.objective():
            return annealed, outcome
        if trace is not None:
            trace[:] = plain_trace or []
        return plain, plain_outcome

    def round_off(self, beliefs: FloatArray, evidence: Evidence) -> IntArray | None:
        """Return a possible state near the beliefs, which no single change improves."""
        reduction = self.reduce(evidence)
        states = find_possible_state(reduction.graph, reduction.restrict_beliefs(beliefs))
        if states is None:
            return None
        icm(reduction.graph, states)
        return reduction.expand_states(states)


def icm(graph: FactorGraph, states: IntArray) -> float:
    """Run iterated conditional modes on `states`, in place; return the log weight reached."""
    iterate(lambda: tables_sweeps.icm_sweep(graph, states), MOST_ICM_SWEEPS, 0.5, "ICM")
    return graph.log_weight(states)
