"""What the sweeping solvers of a layered forest share."""

import math
from abc import abstractmethod
from typing import Any

from pgm_ext._utils.convergence import warn_unconverged
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.errors import ImpossibleEvidenceError
from pgm_ext.inference.forest.feasible import repaired
from pgm_ext.inference.forest.fixed import climb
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

    def posterior(self, run: Run, **summary: Any) -> Posterior:
        """Wrap up a finished run."""
        return ForestPosterior(network=self.network, beliefs=run.beliefs(), **summary)

    def log_partition(self, evidence: Evidence) -> float:
        """Return log Z, without laying out the marginals."""
        try:
            return self._finish(evidence).objective()
        except ImpossibleEvidenceError:
            return -math.inf

    def decode(self, evidence: Evidence) -> IntArray:
        """Climb from the forest of each node's most probable parent."""
        run = self._finish(evidence)
        choices = [rows.argmax(axis=0) for rows in run.statistics().choices]
        return self.network.join_state(repaired(run.layers, climb(run.layers, choices)))

    def _finish(self, evidence: Evidence) -> ForestRun:
        run, outcome = self.solve(evidence)
        warn_unconverged(outcome, self.engine.tol, self.method)
        assert isinstance(run, ForestRun)
        return run
