"""Exact inference on a small layered forest, through its factor tables."""

from typing import Any

import numpy as np

from pgm_ext._utils.checks import check_memory
from pgm_ext._utils.types import FloatArray
from pgm_ext.inference.engines.exact import ExactInference
from pgm_ext.inference.forest.posterior import ForestPosterior
from pgm_ext.inference.posterior import Posterior
from pgm_ext.inference.solver import Expectations
from pgm_ext.inference.tables.exact import ExactTables
from pgm_ext.networks.evidence import Evidence
from pgm_ext.networks.forest import LayeredForest
from pgm_ext.networks.forest_layers import ForestStatistics

_BYTES_PER_ENTRY = 40  # a table's value, and what applying the evidence keeps beside it


@ExactInference.solves(LayeredForest)
class ExactForest(ExactTables):
    """A junction tree over the nodes and their choices, exponential in the forest's treewidth."""

    def __init__(self, network: LayeredForest, engine: ExactInference) -> None:
        n_links = sum(int(x.is_edge.sum()) * (x.n_candidates + 1) for x in network.layers)
        n_bytes = _BYTES_PER_ENTRY * n_links * network.n_states**2
        advice = "Use LoopyBeliefPropagation."
        check_memory(n_bytes, "The tables of this forest", engine.memory_limit, advice)
        super().__init__(network.to_tables(), engine)
        self.forest = network

    def infer(self, evidence: Evidence) -> Posterior:
        """Return every marginal, and log Z."""
        return ForestPosterior.of(super().infer(evidence), self.forest)

    def expect(self, evidence: Evidence, start: Any = None) -> Expectations:
        """Return the forest's statistics, and log Z."""
        result = super().expect(evidence)
        return result._replace(statistics=self._summarise(result.statistics))

    def _summarise(self, marginals: FloatArray) -> ForestStatistics:
        """Add up the marginals of the factors, which are grouped as in `log_tables`."""
        layers, n_states = self.forest.layers, self.forest.n_states
        counts = np.zeros((len(layers), n_states + 1, n_states))
        choices, beliefs = [], []
        for layer, table in zip(layers, counts, strict=True):
            size = (layer.n_candidates + 1) * n_states
            own, marginals = np.split(marginals, [layer.n_nodes * size])
            own = own.reshape(layer.n_nodes, -1, n_states)
            choices.append(own.sum(axis=2).T)
            beliefs.append(own.sum(axis=1).T)
            table[-1] = own[:, -1].sum(axis=0)
            for slot, n_edges in enumerate(layer.is_edge.sum(axis=1).tolist()):
                links, marginals = np.split(marginals, [n_edges * size * n_states])
                links = links.reshape(n_edges, layer.n_candidates + 1, n_states, n_states)
                table[:-1] += links[:, slot].sum(axis=0)
        return ForestStatistics(counts, tuple(choices), tuple(beliefs))
