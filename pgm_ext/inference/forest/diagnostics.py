"""The checks of belief propagation on a layered forest."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pgm_ext._utils.numerics import safe_log
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.inference.diagnostics import N_PATCHES, Diagnostics, Patch, opposed
from pgm_ext.inference.forest.propagation import PropagationRun
from pgm_ext.inference.sweeps import Ring, Run
from pgm_ext.inference.tables.junction_tree import JunctionTree
from pgm_ext.networks.evidence import FREE, Evidence
from pgm_ext.networks.forest import LayeredForest
from pgm_ext.networks.forest_layers import ForestLayer
from pgm_ext.networks.graph import FactorGraph

_PATCH_WORK = 2**16
_PATCH_SIZES = (4, 3, 2, 1)  # nodes, besides their candidates


class ForestDiagnostics(Diagnostics):
    """A patch is a few nodes of one layer that share candidates, and all those candidates."""

    def __init__(self, run: PropagationRun, evidence: Evidence) -> None:
        super().__init__(run, int(np.count_nonzero(evidence.states == FREE)))
        self.run, self.evidence = run, evidence

    def patches(self, rng: np.random.Generator) -> Iterator[Patch]:
        """Solve the patches about some random nodes."""
        layers = self.run.layers
        sizes = np.array([layer.n_nodes for layer in layers[1:]])
        for depth in 1 + rng.choice(len(sizes), N_PATCHES, p=sizes / sizes.sum()):
            layer, node = layers[depth], rng.integers(layers[depth].n_nodes)
            shared = np.zeros(layers[depth - 1].n_nodes, dtype=bool)
            shared[layer.candidates[layer.is_edge[:, node], node]] = True
            overlaps = (shared[layer.candidates] & layer.is_edge).sum(axis=0)
            distances = abs(np.arange(layer.n_nodes) - node)
            nearest = np.argsort(distances - overlaps * layer.n_nodes)
            for size in _PATCH_SIZES:
                graph, beliefs = self._patch(depth, nearest[:size])
                if (tree := JunctionTree(graph, quick=True)).work <= _PATCH_WORK:
                    break
            yield Patch(tree.marginals().variables, beliefs, graph.n_variables)

    def _patch(self, depth: int, nodes: IntArray) -> tuple[FactorGraph, FloatArray]:
        """Return a forest of two layers, whose top has the candidates' cavities as its evidence."""
        run, layer = self.run, self.run.layers[depth]
        statistics = run.statistics()
        parents, slots = np.unique(layer.candidates[:, nodes], return_inverse=True)
        slots, above = slots.reshape(-1, len(nodes)), statistics.beliefs[depth - 1][:, parents]
        support, messages = run.messages.logs_at(depth, nodes)
        sent = np.zeros(above.T.shape)
        edges = layer.is_edge[:, nodes]
        np.add.at(sent, slots[edges], messages.transpose(0, 2, 1)[edges])
        cavities = safe_log(above) - np.where(above > 0, sent.T, 0)
        top = ForestLayer.top((len(parents),), np.zeros(layer.n_parent_states))
        below = ForestLayer(
            (len(nodes),),
            slots.astype(np.int32),
            layer.log_prior[:, nodes],
            np.moveaxis(layer.log_tables_of(nodes), 0, -1),
            support,
        )
        patch = LayeredForest([replace(top, log_evidence=cavities), below])
        parts = statistics.beliefs[depth][:, nodes], above, statistics.choices[depth][:, nodes]
        return FactorGraph.of(patch.to_tables()), np.concatenate([p.T for p in parts], axis=None)

    def rival(self, push: float) -> Run:
        """Oppose each node's belief, in all the messages that its children send it."""
        run = self.run
        saved = run.state()
        messages = [saved.messages[0]]
        for layer, above in zip(run.layers[1:], run.statistics().beliefs, strict=False):
            logs, places = safe_log(above), np.linspace(0, 1, len(above))[:, None]
            start = opposed(logs.max(axis=0) - logs, places, push) / max(layer.n_candidates, 1)
            sent = np.exp(start - start.max(axis=0))[:, layer.candidates].swapaxes(0, 1)
            messages.append(np.where(layer.is_edge[:, None], sent, 1))
        start_state = saved._replace(ring=Ring.SUM_PRODUCT, messages=messages)
        return PropagationRun(run.network, self.evidence, None, start_state)
