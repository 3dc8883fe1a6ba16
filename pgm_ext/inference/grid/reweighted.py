"""Tree-reweighted message passing on a grid."""

from dataclasses import replace
from functools import cached_property
from typing import Any

from pgm_ext.inference.engines.reweighted import TreeReweightedBeliefPropagation
from pgm_ext.inference.explanation import Decoding, better_of
from pgm_ext.inference.grid.base import solves_grids
from pgm_ext.inference.grid.decoding import GridDecoder
from pgm_ext.inference.results import Posterior, Score
from pgm_ext.inference.solver import Expectations, Solver
from pgm_ext.networks.evidence import Evidence


@solves_grids(TreeReweightedBeliefPropagation)
class GridReweighted(GridDecoder[TreeReweightedBeliefPropagation]):
    """Maxima on the grid's own arrays, and sums on factor tables, which are built if needed."""

    @cached_property
    def _on_tables(self) -> Solver[Any, Any]:
        return replace(self.engine, model=self.network.to_tables()).solver

    def infer(self, evidence: Evidence) -> Posterior:
        """Return every marginal, and the bound on log Z."""
        return self._on_tables.infer(evidence)

    def expect(self, evidence: Evidence, start: Any = None) -> Expectations[Any, Any]:
        """Return the statistics for learning."""
        return self._on_tables.expect(evidence, start)

    def log_partition(self, evidence: Evidence) -> Score:
        """Return the bound on log Z."""
        return self._on_tables.log_partition(evidence)

    def explain(self, evidence: Evidence) -> Decoding:
        """Also anneal, if that is asked for and a gap is open."""
        found = super().explain(evidence)
        if found.optimal or not self.engine.annealing:
            return found
        return better_of(found, self._on_tables.explain(evidence))
