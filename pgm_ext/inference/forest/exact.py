"""Exact inference on a small layered forest, through its factor tables."""

from collections.abc import Sequence

import numpy as np

from pgm_ext._utils.checks import check_memory
from pgm_ext._utils.types import FloatArray
from pgm_ext.inference.budget import TABLE_BYTES
from pgm_ext.inference.engines.exact import ExactInference
from pgm_ext.inference.forest.posterior import ForestPosterior
from pgm_ext.inference.results import Posterior
from pgm_ext.inference.solver import form_statistics
from pgm_ext.inference.tables.exact import ExactTables
from pgm_ext.networks.evidence import Evidence
from pgm_ext.networks.forest import LayeredForest
from pgm_ext.networks.forest_layers import ForestLayer, ForestStatistics


@ExactInference.solves(LayeredForest)
class ExactForest(ExactTables):
    """A junction tree over the nodes and their choices, exponential in the forest's treewidth."""

    def __init__(self, network: LayeredForest, engine: ExactInference) -> None:
        n_bytes = TABLE_BYTES * n_entries(network.layers)
        advice = "Use LoopyBeliefPropagation."
        check_memory(n_bytes, "The tables of this forest", engine.memory_limit, advice)
        super().__init__(network.to_tables(), engine)
        self.forest = network

    def infer(self, evidence: Evidence) -> Posterior:
        """Return every marginal, and log Z."""
        return ForestPosterior.of(super().infer(evidence), self.forest)


@form_statistics.register(LayeredForest)
def _statistics(network: LayeredForest, marginals: FloatArray) -> ForestStatistics:
    return summarise(network.layers, marginals)


def n_entries(layers: Sequence[ForestLayer]) -> int:
    """Return the size of the tables over a node, its choice and one candidate."""
    return sum(int(x.is_edge.sum()) * (x.n_candidates + 1) * x.n_states**2 for x in layers)


def summarise(layers: Sequence[ForestLayer], marginals: FloatArray) -> ForestStatistics:
    """Add up the marginals of the factors, which are grouped as in `log_tables`."""
    n_states = layers[0].n_states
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
