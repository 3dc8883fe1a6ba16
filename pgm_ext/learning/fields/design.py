"""From a flat array of weights to the log tables of a Markov network."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pgm_ext._utils.checks import check_memory
from pgm_ext._utils.numerics import offsets_of
from pgm_ext._utils.types import BoolArray, FloatArray, IntArray
from pgm_ext.networks.graph import FactorGraph

_BYTES_PER_ENTRY = 500  # mostly the history of L-BFGS
_SYMMETRY_BREAKING = 0.5


class Feature(NamedTuple):
    """A named table, laid out like that of the `factor` whose log it adds to."""

    name: Hashable
    factor: int
    values: FloatArray


def empty_graph(cardinalities: IntArray, scopes: Sequence[Sequence[int]]) -> FactorGraph:
    """Return the graph with these scopes and tables of zeros, or raise `TooLargeError`."""
    flat, offsets = np.concatenate(scopes, dtype=np.intp), offsets_of(list(map(len, scopes)))
    sizes = np.multiply.reduceat(cardinalities[flat].astype(float), offsets[:-1])
    check_memory(_BYTES_PER_ENTRY * sizes.sum(), f"Fitting {sizes.sum():,.0f} table entries")
    table_offsets = offsets_of(sizes.astype(np.intp))
    return FactorGraph(cardinalities, flat, offsets, np.zeros(table_offsets[-1]), table_offsets)


class Design:
    """An affine map from weights to log tables.

    There is a weight for each named feature, for each entry of a full table, and for each state of
    a variable in such a table. A full table's main effects, under the `frequencies` of the states,
    are taken out of it and left to the states' weights. That spans the same tables, but keeps a
    variable's many factors from pulling on it together, and makes zero the independent model.
    """

    def __init__(
        self, graph: FactorGraph, features: Sequence[Feature], frequencies: FloatArray
    ) -> None:
        self.graph = graph
        full = np.ones(len(graph.table_offsets) - 1, dtype=bool)
        full[[feature.factor for feature in features]] = False
        self.names = list(dict.fromkeys(feature.name for feature in features))
        self._entries = np.flatnonzero(full.repeat(np.diff(graph.table_offsets)))
        self._features, self.scales = _feature_matrix(graph, features, self.names)
        effects, self._hosts = _main_effects(graph, full, frequencies)
        self._effects = effects[:, self._entries]
        self._offset = np.log(frequencies)
        self._transposes = [m.T.tocsr() for m in (self._features, self._effects, self._hosts)]
        self._cuts = [len(self.names), len(self.names) + len(self._entries)]
        self.n_weights = self._cuts[1] + graph.n_states
        # The free parameters beyond those of independent variables.
        main = np.add.reduceat(graph.cardinalities[graph.scopes] - 1, graph.scope_offsets[:-1])
        beyond = np.diff(graph.table_offsets) - 1 - main
        self.n_interactions = len(self.names) + int(beyond[full].sum())

    def log_values(self, weights: FloatArray) -> FloatArray:
        """Return the log tables."""
        first, second = self._cuts
        entries = weights[first:second]
        logs = self._hosts @ (self._offset + weights[second:] - self._effects @ entries)
        logs[self._entries] += entries
        return logs + self._features @ weights[:first] if first else logs

    def pull_back(self, gradient: FloatArray) -> FloatArray:
        """Turn a gradient by the log tables into one by the weights."""
        features, effects, hosts = self._transposes
        states = hosts @ gradient
        entries = gradient[self._entries] - effects @ states
        return np.concatenate([features @ gradient, entries, states])

    def named_weights(self, weights: FloatArray) -> dict[Hashable, float]:
        """Return the weights of the features, in the units that those were given in."""
        values = weights[: len(self.names)] / self.scales
        return dict(zip(self.names, values.tolist(), strict=True))

    def scattered(self, hidden: BoolArray, rng: np.random.Generator) -> FloatArray:
        """Return zeros, but for the weights that tell the states of `hidden` variables apart."""
        graph = self.graph
        touched = np.logical_or.reduceat(hidden[graph.scopes], graph.scope_offsets[:-1])
        entries = touched.repeat(np.diff(graph.table_offsets))
        features = abs(self._transposes[0]) @ entries > 0
        moved = np.concatenate([features, entries[self._entries], np.zeros(graph.n_states)])
        return _SYMMETRY_BREAKING * moved * rng.standard_normal(self.n_weights)


def _feature_matrix(
    graph: FactorGraph, features: Sequence[Feature], names: list[Hashable]
) -> tuple[sparse.csr_array, FloatArray]:
    """Return the (entries, names) matrix with each column scaled to span 1, and those scales."""
    shape, scales = (len(graph.log_values), len(names)), np.zeros(len(names))
    if not features:
        return sparse.csr_array(shape), scales
    places = {name: place for place, name in enumerate(names)}
    rows, columns, values = [], [], []
    for name, factor, table in features:
        rises = table.ravel() - table.min()  # a constant changes no probability
        nonzero = np.flatnonzero(rises)
        rows.append(graph.table_offsets[factor] + nonzero)
        columns.append(np.full(len(nonzero), places[name]))
        values.append(rises[nonzero])
    row, column, value = map(np.concatenate, (rows, columns, values))
    np.maximum.at(scales, column, value)
    scales[scales == 0] = 1
    return sparse.csr_array((value / scales[column], (row, column)), shape), scales


def _main_effects(
    graph: FactorGraph, full: BoolArray, frequencies: FloatArray
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Return the map from full tables to their effects on each state, and one back into tables."""
    edges = np.flatnonzero(full[graph.edge_factors])
    sizes = np.diff(graph.table_offsets)[graph.edge_factors[edges]]
    # One element for each entry of a full table and each variable in its scope.
    edge = edges.repeat(sizes)
    within = np.arange(len(edge)) - offsets_of(sizes)[:-1].repeat(sizes)
    entry, variable = graph.table_offsets[graph.edge_factors[edge]] + within, graph.scopes[edge]
    state = within // graph.strides[edge] % graph.cardinalities[variable]
    state += graph.state_offsets[variable]

    logs = np.log(frequencies)[state]
    chance_of_rest = np.exp(np.bincount(entry, logs)[entry] - logs)
    shape = (graph.n_states, len(graph.log_values))
    # A variable's own weights go into the first full table over it.
    hosted = np.isin(edge, edges[np.unique(graph.scopes[edges], return_index=True)[1]])
    return (
        sparse.csr_array((chance_of_rest, (state, entry)), shape),
        sparse.csr_array((np.ones(hosted.sum()), (entry[hosted], state[hosted])), shape[::-1]),
    )
