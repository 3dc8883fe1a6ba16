"""Loopy belief propagation on a layered forest."""

from pgm_ext._utils.convergence import iterate
from pgm_ext._utils.types import IntArray, Kind
from pgm_ext.inference.engines.variational import LoopyBeliefPropagation
from pgm_ext.inference.explanation import Decoding
from pgm_ext.inference.forest.base import ForestRun, ForestSolver
from pgm_ext.inference.forest.feasible import check_possible, repaired
from pgm_ext.inference.forest.fixed import icm
from pgm_ext.inference.forest.messages import Propagation, Saved, fastest_sum, is_loop_free
from pgm_ext.inference.sweeps import Ring, Run
from pgm_ext.networks.evidence import Evidence
from pgm_ext.networks.forest import LayeredForest
from pgm_ext.networks.forest_layers import ForestStatistics, log_weight

# Max-product seldom settles on a loopy forest, so its decodings only serve as starts for ICM.
_DECODING_ROUNDS, _SWEEPS_PER_ROUND = 4, 10


class PropagationRun(ForestRun):
    """Sum-product messages on one query."""

    def __init__(
        self, network: LayeredForest, evidence: Evidence, damping: float | None, saved: Saved | None
    ) -> None:
        super().__init__(network, evidence)
        check_possible(self.layers)
        self.loop_free = is_loop_free(self.layers)
        self.messages = Propagation(self.layers, fastest_sum(self.layers), damping, saved)
        self._summary: tuple[ForestStatistics, float] | None = None

    def sweep(self, beta: float) -> float:
        """Pass every message once."""
        self._summary = None
        return self.messages.sweep()

    def objective(self) -> float:
        """Return the Bethe estimate."""
        return self._summarise()[1]

    def statistics(self) -> ForestStatistics:
        """Return the counts, and each layer's marginals."""
        return self._summarise()[0]

    def state(self) -> Saved:
        """Return the messages."""
        return self.messages.save()

    def _summarise(self) -> tuple[ForestStatistics, float]:
        if self._summary is None:
            self._summary = self.messages.summarise()
        return self._summary


@LoopyBeliefPropagation.solves(LayeredForest)
class ForestPropagation(ForestSolver[LoopyBeliefPropagation]):
    """Belief propagation with a factor per node, over it and all its candidates."""

    kind = "estimate"

    def start(self, evidence: Evidence, state: Saved | None = None) -> Run:
        """Begin with flat messages, or those of `state`."""
        return PropagationRun(self.network, evidence, self.engine.damping, state)

    def kind_of(self, run: Run, converged: bool) -> Kind:
        """Call the estimate exact once it has converged without loops."""
        assert isinstance(run, PropagationRun)
        return "exact" if converged and run.loop_free else self.kind

    def explain(self, evidence: Evidence) -> Decoding:
        """Call the state optimal if there are no loops, where one undamped sweep is exact."""
        found = super().explain(evidence)
        exact = not self.engine.damping and is_loop_free(self.network.conditioned(evidence))
        return found._replace(upper_bound=found.log_weight) if exact else found

    def decode(self, evidence: Evidence) -> IntArray:
        """Run ICM from what max-product decodes every few sweeps, and return the best result."""
        layers = self.network.conditioned(evidence)
        check_possible(layers)
        messages = Propagation(layers, Ring.MAX_SUM, self.engine.damping)
        optima = []
        for _ in range(_DECODING_ROUNDS):
            outcome = iterate(messages.sweep, _SWEEPS_PER_ROUND, self.engine.tol, self.method)
            optima.append(icm(layers, messages.decode().choices))
            if outcome.converged:
                break
        best = max(optima, key=lambda state: log_weight(layers, state))
        return self.network.join_state(repaired(layers, best))
