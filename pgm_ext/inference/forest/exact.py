"""Exact inference on a small layered forest, through its factor tables."""

import math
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
    return sum(
        int(x.is_edge.sum()) * (x.n_candidates + 1) * x.n_parent_states * x.n_states for x in layers
    )


def summarise(layers: Sequence[ForestLayer], marginals: FloatArray) -> ForestStatistics:
    """Add up the marginals of the factors, which are grouped as in `log_tables`."""
    counts, choices, beliefs = [], [], []
    for layer in layers:
        size = (layer.n_candidates + 1) * layer.n_states
        own, marginals = np.split(marginals, [layer.n_nodes * size])
        own = own.reshape(layer.n_nodes, -1, layer.n_states)
        choices.append(own.sum(axis=2).T)
        beliefs.append(own.sum(axis=1).T)
        pairs = np.zeros((layer.n_nodes, layer.n_parent_states + 1, layer.n_states))
        pairs[:, -1] = own[:, -1]
        for slot, present in enumerate(layer.is_edge):
            shape = (present.sum(), layer.n_candidates + 1, layer.n_parent_states, layer.n_states)
            links, marginals = np.split(marginals, [math.prod(shape)])
            pairs[present, :-1] += links.reshape(shape)[:, slot]
        sums = pairs.reshape(-1, layer.n_tables, pairs[0].size).sum(axis=0)
        counts.append(sums.T.reshape(layer.log_table.shape))
    return ForestStatistics(tuple(counts), tuple(choices), tuple(beliefs))
