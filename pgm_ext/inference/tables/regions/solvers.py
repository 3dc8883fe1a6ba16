"""Generalised belief propagation and CCCP on factor tables."""

from typing import ClassVar

from pgm_ext._utils.convergence import iterate
from pgm_ext._utils.types import IntArray, Kind
from pgm_ext.inference.engines.regions import CCCP, GeneralizedBeliefPropagation, RegionEngine
from pgm_ext.inference.max_product import DECODING_SWEEPS
from pgm_ext.inference.sweeps import Run
from pgm_ext.inference.tables.annealing import TableSweeps, icm
from pgm_ext.inference.tables.propagation import max_product
from pgm_ext.inference.tables.regions.double_loop import DoubleLoop
from pgm_ext.inference.tables.regions.layout import Regions
from pgm_ext.inference.tables.regions.recipes import choose_regions, locate
from pgm_ext.inference.tables.regions.runs import RegionMessages, State
from pgm_ext.networks.evidence import Evidence
from pgm_ext.networks.reduction import Reduction
from pgm_ext.networks.tables import FactorTables


@GeneralizedBeliefPropagation.solves(FactorTables)
class RegionSolver(TableSweeps[RegionEngine]):
    """Message passing on the regions of what the evidence leaves."""

    kind = "estimate"
    run_type: ClassVar[type[RegionMessages]] = RegionMessages

    def __init__(self, network: FactorTables, engine: RegionEngine) -> None:
        super().__init__(network, engine)
        self.choice = locate(self.domain, engine.regions)

    def regions(self, reduction: Reduction) -> Regions:
        """Build the region graph over the variables that remain."""
        choice = self.choice
        if isinstance(choice, list):
            renamed = reduction.renamed.tolist()
            choice = [[renamed[v] for v in region if renamed[v] >= 0] for region in choice]
        return choose_regions(reduction.graph, choice, self.engine.max_region_size)

    def start(self, evidence: Evidence, state: State | None = None) -> Run:
        """Begin with uniform messages, or with those of `state` if its regions are the same."""
        reduction = self.reduce(evidence)
        return self.run_type(reduction, self.regions(reduction), self.engine.damping, start=state)

    def kind_of(self, run: Run, converged: bool) -> Kind:
        """Say "exact" if the regions form a junction tree."""
        assert isinstance(run, RegionMessages)
        return "exact" if run.regions.is_tree else "estimate"

    def search(self, evidence: Evidence) -> IntArray:
        """Return the best state that max-product meets, on the regions or on the factors."""
        engine, reduction = self.engine, self.reduce(evidence)
        graph, n_sweeps = reduction.graph, min(engine.max_iter, DECODING_SWEEPS)
        run = RegionMessages(reduction, self.regions(reduction), engine.damping, maximize=True)
        if run.regions.is_tree:
            run.sweep(1.0)
            return reduction.expand_states(run.kernel.read_off())
        best, _ = max_product(reduction, engine.max_iter, engine.tol, engine.damping)

        def step() -> float:
            nonlocal best
            change, states = run.sweep(1.0), run.kernel.read_off()
            if icm(graph, states) > graph.log_weight(best):
                best = states
            return change

        iterate(step, n_sweeps, engine.tol, "Max-product")
        return reduction.expand_states(best)


@CCCP.solves(FactorTables)
class DoubleLoopSolver(RegionSolver):
    """The double loop on the same regions."""

    run_type = DoubleLoop
