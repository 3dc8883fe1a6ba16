"""The layered forest: the network of a dynamic tree, given its leaves."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import networkx as nx
import numpy as np

from pgm_ext._utils.checks import read_only
from pgm_ext._utils.types import FloatArray, IntArray, State
from pgm_ext.errors import ImpossibleEvidenceError
from pgm_ext.networks.evidence import FREE, Evidence
from pgm_ext.networks.forest_layers import ForestLayer, ForestState, check_layers
from pgm_ext.networks.forest_names import ForestNames, forest_domain
from pgm_ext.networks.lazy import ArrayNetwork


class LayeredForest(ArrayNetwork):
    """The Markov network over the states x of nodes in layers, and their choices z of parent.

    Its weight is Π_i prior_i(z_i) table(x_i | the chosen parent's state) evidence_i(x_i). The
    variables are named as in `ForestNames`. A choice is a slot of the node's candidates, and its
    last state is "no parent". This is the dynamic tree of Williams and Adams (1999).

    Parameters
    ----------
    layers
        Top first; the last holds the leaves. Their arrays are shared, not copied.
    labels
        The names of the leaves' states, and of any layer's with as many; by default 0, 1, ...
    """

    layers: tuple[ForestLayer, ...]
    labels: Sequence[State] | None
    _read_only = (*ArrayNetwork._read_only, "layers", "labels")

    def __init__(
        self, layers: Sequence[ForestLayer], labels: Sequence[State] | None = None
    ) -> None:
        check_layers(layers)
        self.__dict__.update(layers=tuple(layers), labels=labels)
        self.names = ForestNames([layer.shape for layer in layers])
        self.n_states = layers[-1].n_states
        sizes, widths = [x.n_states for x in layers], [x.n_candidates for x in layers]
        super().__init__(forest_domain(self.names, layers[-1].shape, sizes, widths, labels))

    def conditioned(self, evidence: Evidence) -> tuple[ForestLayer, ...]:
        """Return the layers with `evidence` folded into their priors and their own evidence.

        Raises
        ------
        ImpossibleEvidenceError
            If that leaves a node with no state or no choice.
        """
        layers = self.layers
        if evidence:
            layers = tuple(
                replace(
                    layer,
                    log_evidence=_weighted(layer.log_evidence, evidence, nodes),
                    log_prior=_weighted(layer.log_prior, evidence, choices),
                )
                for layer, nodes, choices in zip(
                    layers, self.names.nodes, self.names.choices, strict=True
                )
            )
        for layer in layers:
            for logs in (layer.log_evidence, layer.log_prior):
                if not (logs > -np.inf).any(axis=0).all():
                    raise ImpossibleEvidenceError
        return layers

    def join_beliefs(
        self, beliefs: Sequence[FloatArray], choices: Sequence[FloatArray]
    ) -> FloatArray:
        """Turn each layer's (K, n) and (C + 1, n) marginals into a padded row per variable."""
        rows = np.zeros((len(self), self.domain.cardinalities.max()), order="F")  # as the parts are
        spans = [*self.names.nodes, *self.names.choices[1:]]
        for span, part in zip(spans, [*beliefs, *choices[1:]], strict=True):
            rows[span, : len(part)] = part.T
        return rows

    def split_beliefs(self, rows: FloatArray) -> tuple[list[FloatArray], list[FloatArray]]:
        """Undo `join_beliefs`, with views of `rows`."""
        beliefs = [
            rows[span, : layer.n_states].T
            for span, layer in zip(self.names.nodes, self.layers, strict=True)
        ]
        choices = [
            rows[span, : layer.n_candidates + 1].T
            for span, layer in zip(self.names.choices[1:], self.layers[1:], strict=True)
        ]
        return beliefs, [read_only(np.ones((1, self.layers[0].n_nodes))), *choices]

    def join_state(self, state: ForestState) -> IntArray:
        """Return the state of every variable, in the order of the domain."""
        return np.concatenate([*state.states[::-1], *state.choices[:0:-1]])

    def split_state(self, values: IntArray) -> ForestState:
        """Undo `join_state`, with copies."""
        top = np.zeros(self.layers[0].n_nodes, dtype=np.intp)
        return ForestState(
            (top, *(values[span].copy() for span in self.names.choices[1:])),
            tuple(values[span].copy() for span in self.names.nodes),
        )

    def to_digraph(self, state: ForestState) -> nx.DiGraph:
        """Return a forest with edges from parent to child, and children in row-major order.

        Each node has its `layer`, its flat `index` in that layer, and its state as `label`.
        """
        names = list(itertools.islice(self.names, self.names.nodes[0].stop))
        graph = nx.DiGraph()
        above: list[str] = []
        for depth, (layer, choices, states) in enumerate(zip(self.layers, *state, strict=True)):
            nodes = names[self.names.nodes[depth]]
            labels = self.domain.states(self.names.nodes[depth].start)
            graph.add_nodes_from(
                (node, {"layer": depth, "index": index, "label": labels[value]})
                for index, (node, value) in enumerate(zip(nodes, states.tolist(), strict=True))
            )
            parents = layer.parents_of(choices).tolist()
            graph.add_edges_from(
                (above[parent], node)
                for parent, node in zip(parents, nodes, strict=True)
                if parent >= 0
            )
            above = nodes
        return graph

    def factor_scopes(self) -> list[IntArray]:
        """Return a factor over each top node, then groups for each layer below.

        Those are the factors over (choice, node), and for each slot those over (choice, parent,
        node), which are 1 unless that slot is chosen. Their size is linear in the candidates.
        """
        positions = np.arange(len(self))
        nodes = [positions[span] for span in self.names.nodes]
        scopes = [nodes[0][:, None]]
        for depth, layer in enumerate(self.layers[1:], start=1):
            choices = positions[self.names.choices[depth]]
            scopes.append(np.column_stack([choices, nodes[depth]]))
            scopes += [
                np.column_stack([choices, nodes[depth - 1][slot], nodes[depth]])[present]
                for slot, present in zip(layer.candidates, layer.is_edge, strict=True)
            ]
        return scopes

    def log_tables(self) -> list[FloatArray]:
        """Return the tables of `factor_scopes`."""
        top = self.layers[0]
        tables = [(top.log_evidence + top.log_prior + top.log_root_priors).T]
        for layer in self.layers[1:]:
            own = layer.log_prior.T[:, :, None] + layer.log_evidence.T[:, None]
            own[:, -1] += layer.log_root_priors.T
            tables.append(own)
            for slot, present in enumerate(layer.is_edge):
                chosen = layer.log_tables_of(np.flatnonzero(present))[:, :-1]
                links = np.zeros((len(chosen), layer.n_candidates + 1, *chosen.shape[1:]))
                links[:, slot] = chosen
                tables.append(np.broadcast_to(links, (present.sum(), *links.shape[1:])))
        return tables


def _weighted(logs: FloatArray, evidence: Evidence, span: slice) -> FloatArray:
    """Add the evidence on the variables in `span` to `logs`, which has a column for each."""
    observed = evidence.states[span]
    soft = [position for position in evidence.log_likelihoods if span.start <= position < span.stop]
    if not soft and (observed == FREE).all():
        return logs
    allowed = (observed == FREE) | (observed == np.arange(len(logs))[:, None])
    weighted = np.where(allowed, logs, -np.inf)
    for position in soft:
        weighted[:, position - span.start] += evidence.log_likelihoods[position]
    return weighted
