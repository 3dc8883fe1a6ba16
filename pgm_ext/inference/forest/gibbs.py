"""Blocked Gibbs sampling on a layered forest."""

from collections.abc import Sequence

import numpy as np

from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.inference.engines.gibbs import Gibbs
from pgm_ext.inference.forest import fixed
from pgm_ext.inference.forest.feasible import possible_state
from pgm_ext.inference.forest.posterior import ForestPosterior
from pgm_ext.inference.results import Posterior
from pgm_ext.inference.sampling import Sampler, SamplingSolver
from pgm_ext.networks.evidence import Evidence
from pgm_ext.networks.forest import LayeredForest
from pgm_ext.networks.forest_layers import (
    ForestLayer,
    ForestState,
    ForestStatistics,
    count_state,
    log_weight,
)


class ForestSampler(Sampler):
    """Redraws each layer's choices and states together, with the states below it summed out.

    Only the choices of `state` matter to the next sweep, which takes O(E + nK²) time.
    """

    def __init__(
        self,
        network: LayeredForest,
        layers: Sequence[ForestLayer],
        state: ForestState,
        rng: np.random.Generator,
    ) -> None:
        self.state = state
        self._network, self._layers, self._rng = network, layers, rng
        self._leaves = fixed.lift(layers[-1], layers[-1].log_evidence)

    def sweep(self, beta: float = 1.0, sums: FloatArray | None = None) -> None:
        """Pass the evidence up the present forest, and draw a new one from the top down."""
        rows: list[tuple[FloatArray | None, FloatArray | None]] | None = None
        if sums is not None:
            names = self._network.names
            choices = [None, *(sums[span] for span in names.choices[1:])]
            rows = list(zip(choices, (sums[span] for span in names.nodes), strict=True))
        self.state = fixed.gibbs_sweep(
            self._layers, self.state.choices, self._rng, self._leaves, rows
        )

    def icm(self) -> None:
        """Run iterated conditional modes, a layer at a time."""
        self.state = fixed.icm(self._layers, self.state.choices)

    def states(self) -> IntArray:
        """Return the state of every variable."""
        return self._network.join_state(self.state)

    def log_weight(self) -> float:
        """Return the log of the present state's unnormalised probability."""
        return log_weight(self._layers, self.state)

    def statistics(self) -> FloatArray:
        """Return the present state's `ForestStatistics`, flattened."""
        counts, choices, beliefs = count_state(self._layers, self.state)
        return np.concatenate([*counts, *choices, *beliefs], axis=None)


@Gibbs.solves(LayeredForest)
class SampledForest(SamplingSolver[LayeredForest]):
    """Chains of `ForestSampler`, which start from forests drawn from the prior."""

    def start(
        self, evidence: Evidence, rng: np.random.Generator, states: IntArray | None = None
    ) -> Sampler:
        """Begin at `states` or a draw from the prior; failing that, at any possible forest."""
        layers = self.network.conditioned(evidence)
        first = (
            fixed.draw_prior(layers, rng) if states is None else self.network.split_state(states)
        )
        if states is None or log_weight(layers, first) == -np.inf:
            support = fixed.gather_support(layers, first.choices)
            if support.log_likelihood > -np.inf:
                first = fixed.draw_down(layers, support, rng)
            # The support takes the choices as given, though the evidence may forbid them.
            if log_weight(layers, first) == -np.inf:
                first = possible_state(layers)
        return ForestSampler(self.network, layers, first, rng)

    def infer(self, evidence: Evidence) -> Posterior:
        """Average each variable's conditionals, and warn if the chains disagree."""
        return ForestPosterior.of(super().infer(evidence), self.network)

    def unflatten(self, statistics: FloatArray) -> ForestStatistics:
        """Cut the statistics into the parts that the sampler joined."""
        layers = self.network.layers
        shapes = [x.log_table.shape for x in layers] + [x.log_prior.shape for x in layers]
        shapes += [x.log_evidence.shape for x in layers]
        pieces = np.split(statistics, np.cumsum([np.prod(shape) for shape in shapes[:-1]]))
        arrays, n = tuple(map(np.reshape, pieces, shapes)), len(layers)
        return ForestStatistics(arrays[:n], arrays[n : 2 * n], arrays[2 * n :])
