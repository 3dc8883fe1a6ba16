"""A dynamic tree as pgmpy sees it: a Bayesian network in which choices of parent are variables."""

from collections.abc import Iterator

import numpy as np
from pgmpy.factors.discrete import TabularCPD

from pgm_ext._utils.checks import check_memory
from pgm_ext._utils.types import FloatArray
from pgm_ext.networks.forest import LayeredForest
from pgm_ext.networks.lazy import largest_factor_log

_CPD_OVERHEAD = 2500  # bytes in a TabularCPD besides its values


def families(prior: LayeredForest) -> Iterator[tuple[int, int, list[int]]]:
    """Yield the layer and index of each node below the top, and the positions of its family.

    A family is the node, its choice, and its candidates in the order of their slots.
    """
    names = prior.names
    for depth, layer in enumerate(prior.layers[1:], start=1):
        slots = np.where(layer.is_edge, layer.candidates + names.nodes[depth - 1].start, -1)
        for index, parents in enumerate(slots.T.tolist()):
            own = [names.nodes[depth].start + index, names.choices[depth].start + index]
            yield depth, index, own + [parent for parent in parents if parent >= 0]


def tabulate(prior: LayeredForest) -> list[TabularCPD]:
    """Return every variable's CPD, or raise `TooLargeError` with their size."""
    layers = prior.layers
    n_entries = sum(
        int(count) * (layer.n_candidates + 1) * layer.n_states * layer.n_parent_states**n_parents
        for layer in layers
        for n_parents, count in enumerate(np.bincount(layer.is_edge.sum(axis=0)))
    )
    check_memory(8 * n_entries + _CPD_OVERHEAD * len(prior), "The CPDs of this dynamic tree")
    _check_range(prior)
    top = enumerate(np.exp(layers[0].log_root_priors.T), start=prior.names.nodes[0].start)
    cpds = [_cpd(prior, [i], values) for i, values in top]
    for depth, index, family in families(prior):
        layer = layers[depth]
        [table] = np.exp(layer.log_tables_of(np.array([index])))
        # An empty slot has probability zero, so any distribution will do for it.
        parents = (layer.n_parent_states,) * (len(family) - 2)
        values = np.empty((layer.n_states, layer.n_candidates + 1, *parents))
        values.T[...] = table[-1]
        for axis, slot in enumerate(np.flatnonzero(layer.is_edge[:, index]), start=1):
            np.moveaxis(values[:, slot], (axis, 0), (-2, -1))[...] = table[:-1]
        cpds.append(_cpd(prior, family[1:2], np.exp(layer.log_prior[:, index])))
        cpds.append(_cpd(prior, family, values))
    return cpds


def _check_range(prior: LayeredForest) -> None:
    """Refuse a possible choice or state whose probability pgmpy would hold as zero."""
    for depth, layer in enumerate(prior.layers):
        parts = {"a choice of parent": layer.log_prior, "a state": layer.log_table}
        for what, logs in parts.items():
            least = logs.min(where=logs > -np.inf, initial=0)
            if least < -largest_factor_log():
                raise ValueError(
                    f"In layer {depth}, {what} has probability exp({least:g}), which a CPD of "
                    "floats cannot hold. Use prior.to_markov_network(), or rule it out altogether."
                )


def _cpd(prior: LayeredForest, positions: list[int], values: FloatArray) -> TabularCPD:
    states = {prior.names[i]: list(prior.domain.states(i)) for i in positions}
    variable, *parents = states
    flat = values.reshape(len(values), -1)
    return TabularCPD(variable, len(values), flat, parents, list(values.shape[1:]), states)
