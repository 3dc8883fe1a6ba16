"""What tempering and simulated annealing both need to run the kernel's replicas."""

import numpy as np

from pgm_ext.networks.graph import FactorGraph

_PENALTY = 25.0  # nats, by which a zero falls short of anything that could outweigh it


def sweep_work(graph: FactorGraph) -> float:
    """Return the cost of one sweep of all the replicas."""
    arities, sizes = np.diff(graph.scope_offsets), np.diff(graph.table_offsets)
    gathered = np.diff(graph.message_offsets[graph.scope_offsets])[sizes > 2 * arities].sum()
    return float(25 * graph.n_states + 5 * np.square(arities).sum() + 9 * gathered + 300)


def softened(graph: FactorGraph) -> FactorGraph:
    """Replace the zeros by weights that only the hot replicas can afford."""
    logs, starts, sizes = graph.log_values, graph.table_offsets[:-1], np.diff(graph.table_offsets)
    possible = logs > -np.inf
    least = np.minimum.reduceat(np.where(possible, logs, np.inf), starts)
    spreads = np.maximum.reduceat(logs, starts) - least
    stakes = np.bincount(graph.scopes, spreads[graph.edge_factors])[graph.scopes]
    floors = least - np.maximum.reduceat(stakes, graph.scope_offsets[:-1]) - _PENALTY
    return graph.with_values(np.where(possible, logs, floors.repeat(sizes)))
