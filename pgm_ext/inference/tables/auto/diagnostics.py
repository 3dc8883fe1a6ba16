"""The checks of belief propagation on factor tables."""

from collections.abc import Iterator

import numpy as np

from pgm_ext._kernels import tables_structure
from pgm_ext._utils.types import BoolArray
from pgm_ext.inference.diagnostics import N_PATCHES, Diagnostics, Patch, opposed
from pgm_ext.inference.sweeps import Run
from pgm_ext.inference.tables.junction_tree import JunctionTree
from pgm_ext.inference.tables.propagation import Messages
from pgm_ext.networks.graph import FactorGraph

_PATCH_WORK = 2**20
_PATCH_SIZES = (128, 64, 32, 24, 18, 12, 8, 6, 4, 3, 2, 1)


class TableDiagnostics(Diagnostics):
    """A patch is the largest neighbourhood of a variable that has a small junction tree."""

    def __init__(self, run: Messages) -> None:
        super().__init__(run, run.graph.n_variables)
        self.run = run

    def patches(self, rng: np.random.Generator) -> Iterator[Patch]:
        """Solve the neighbourhoods of some random variables."""
        run, graph = self.run, self.run.graph
        incoming = graph.edge_factors.repeat(graph.cardinalities[graph.scopes])
        for _ in range(N_PATCHES):
            origins = np.roll(np.arange(graph.n_variables), rng.integers(graph.n_variables))
            places = np.argsort(tables_structure.breadth_first(graph, origins)[0])
            for size in _PATCH_SIZES:
                inside, patch = restricted(graph, places < size)
                if (tree := JunctionTree(patch, quick=True)).work <= _PATCH_WORK:
                    break
            held = (places < size).repeat(graph.cardinalities)
            outside = np.where(inside[incoming], 0, run.messages)
            logs = patch.log_values.copy()
            logs[: patch.n_states] += np.bincount(graph.message_states, outside)[held]
            yield Patch(tree.marginals(logs).variables, run.probabilities[held], patch.n_variables)

    def rival(self, push: float) -> Run:
        """Oppose each message."""
        run, offsets = self.run, self.run.graph.message_offsets
        starts, sizes = offsets[:-1], np.diff(offsets)
        shortfalls = np.maximum.reduceat(run.messages, starts).repeat(sizes) - run.messages
        places = (np.arange(offsets[-1]) - starts.repeat(sizes)) / (sizes - 1).repeat(sizes)
        return Messages(run.reduction, None, start=opposed(shortfalls, places, push))


def restricted(graph: FactorGraph, members: BoolArray) -> tuple[BoolArray, FactorGraph]:
    """Flag the factors that lie within some variables, and return the graph of just those."""
    inside = np.logical_and.reduceat(members[graph.scopes], graph.scope_offsets[:-1])
    kept, renamed = graph.select(inside), np.cumsum(members) - 1
    arrays = renamed[kept.scopes], kept.scope_offsets, kept.log_values, kept.table_offsets
    n_counters = int(members[graph.n_variables - graph.n_counters :].sum())
    return inside, FactorGraph(graph.cardinalities[members], *arrays, n_counters)
