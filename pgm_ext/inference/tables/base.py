"""What the approximate solvers of the general form share."""

from collections.abc import Sequence
from functools import cached_property
from typing import cast

from pgm_ext.inference.engines.base import Engine
from pgm_ext.inference.solver import EngineT, Solver
from pgm_ext.networks.directed import find_barren
from pgm_ext.networks.evidence import FREE, Evidence
from pgm_ext.networks.graph import FactorGraph
from pgm_ext.networks.possible import check_possible
from pgm_ext.networks.reduction import Reduction
from pgm_ext.networks.tables import FactorTables


class TableSolver(Solver[FactorTables, EngineT]):
    """A solver that works on what remains of the factor graph given the evidence."""

    @cached_property
    def graph(self) -> FactorGraph:
        """The whole factor graph."""
        return FactorGraph.of(self.network)

    def reduce(self, evidence: Evidence) -> Reduction:
        """Apply the evidence, and raise `ImpossibleEvidenceError` if a search shows it to be."""
        reduction = Reduction(self.graph, evidence)
        check_possible(reduction.graph)
        return reduction

    def marginal_map(self, positions: Sequence[int], evidence: Evidence) -> Sequence[int]:
        """Drop the barren variables first, which sums them out exactly."""
        if self.network.conditional:
            barren = find_barren(self.graph, evidence, positions)
            if barren.any():
                engine, given = cast(Engine, self.engine)._without(barren, evidence)
                if len(positions) == (given.states == FREE).sum():
                    return engine.solver.decode(given).take(positions).tolist()
                return engine.solver.marginal_map(positions, given)
        return super().marginal_map(positions, evidence)

    def check_possible(self, evidence: Evidence) -> None:
        """Search the zeros, which needs no run of the method."""
        self.reduce(evidence)
