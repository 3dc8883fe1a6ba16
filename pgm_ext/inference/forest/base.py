"""What the sweeping solvers of a layered forest share."""

from abc import abstractmethod

from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.inference.forest.feasible import repaired
from pgm_ext.inference.forest.fixed import icm
from pgm_ext.inference.forest.posterior import ForestPosterior
from pgm_ext.inference.results import Posterior
from pgm_ext.inference.sweeps import Run, SweepSolver, VariationalEngineT
from pgm_ext.networks.evidence import Evidence
from pgm_ext.networks.forest import LayeredForest
from pgm_ext.networks.forest_layers import ForestStatistics


class ForestRun(Run):
    """A run on `layers`, which are those of `network` with the evidence folded in."""

    def __init__(self, network: LayeredForest, evidence: Evidence) -> None:
        self.network = network
        self.layers = network.conditioned(evidence)

    @abstractmethod
    def statistics(self) -> ForestStatistics:
        """Return the counts, and each layer's marginals."""

    def beliefs(self) -> FloatArray:
        """Return a row per node and per choice."""
        statistics = self.statistics()
        return self.network.join_beliefs(statistics.beliefs, statistics.choices)


class ForestSolver(SweepSolver[LayeredForest, VariationalEngineT]):
    """A solver whose sweeps take O(EK + nK²) time, for E candidate edges and n nodes."""

    def wrap(self, posterior: Posterior, run: Run) -> Posterior:
        """Return a `ForestPosterior`."""
        return ForestPosterior.of(posterior, self.network)

    def decode(self, evidence: Evidence) -> IntArray:
        """Run ICM from the forest of each node's most probable parent."""
        run, _ = self.finish(evidence)
        assert isinstance(run, ForestRun)
        choices = [rows.argmax(axis=0) for rows in run.statistics().choices]
        return self.network.join_state(repaired(run.layers, icm(run.layers, choices)))
