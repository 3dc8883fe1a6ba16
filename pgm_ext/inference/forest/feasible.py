"""The search for a forest of positive probability, where tables or priors hold zeros."""

from collections.abc import Sequence

import numpy as np

from pgm_ext.errors import ImpossibleEvidenceError
from pgm_ext.inference.forest.fixed import icm
from pgm_ext.inference.forest.messages import Propagation
from pgm_ext.inference.sweeps import Ring
from pgm_ext.networks.evidence import Evidence
from pgm_ext.networks.forest import LayeredForest
from pgm_ext.networks.forest_layers import ForestLayer, ForestState, log_weight
from pgm_ext.networks.graph import FactorGraph
from pgm_ext.networks.possible import require_possible_state
from pgm_ext.networks.reduction import Reduction

_GUIDING_SWEEPS = 10


def has_zeros(layers: Sequence[ForestLayer]) -> bool:
    """Say whether any table or root prior forbids something."""
    return any(layer.log_table.min() == -np.inf for layer in layers)


def possible_state(layers: Sequence[ForestLayer]) -> ForestState:
    """Return a forest and states of positive probability, and as high a one as is cheap to find.

    Raises
    ------
    ImpossibleEvidenceError
        If there is none.
    """
    guide = Propagation(layers, Ring.MAX_SUM, 0.0)
    for _ in range(_GUIDING_SWEEPS):
        guide.sweep()
    if guide.summarise()[1] == -np.inf:
        raise ImpossibleEvidenceError
    return repaired(layers, icm(layers, guide.decode().choices))


def repaired(layers: Sequence[ForestLayer], state: ForestState) -> ForestState:
    """Return `state` if it is possible, and otherwise one that a backtracking search finds."""
    if log_weight(layers, state) > -np.inf:
        return state
    network = LayeredForest(layers)
    reduction = Reduction(FactorGraph.of(network.to_tables()), Evidence.parse(network.domain))
    graph = reduction.graph
    found = np.zeros(0, dtype=np.intp)
    if graph.n_variables:
        found = require_possible_state(graph, graph.log_values[: graph.n_states])
    return icm(layers, network.split_state(reduction.expand_states(found)).choices)


def check_possible(layers: Sequence[ForestLayer]) -> None:
    """Raise `ImpossibleEvidenceError` if no forest explains the evidence."""
    if has_zeros(layers) and not all(map(_can_be_roots, layers)):
        possible_state(layers)


def _can_be_roots(layer: ForestLayer) -> bool:
    best = (layer.log_evidence + layer.log_root_priors).max(axis=0)
    return bool((best + layer.log_prior[-1]).min() > -np.inf)
