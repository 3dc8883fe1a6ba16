"""The choice of blocks: strongly coupled variables stay together while that is cheap."""

from functools import cached_property

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import minimum_spanning_tree

from pgm_ext._kernels import tables_blocks, tables_structure
from pgm_ext._utils.types import BoolArray, FloatArray, IntArray
from pgm_ext.inference.tables.blocks import NO_BLOCK
from pgm_ext.networks.graph import FactorGraph

# Strengths are in nats: 2J for an Ising coupling, and HARD for an equality.
HARD, _TIGHT = 20.0, 4.0
# A whole component is solved once for all, so it may take this many table entries.
_ENTRIES_PER_VARIABLE, _ENTRIES_IN_ALL = 4096, 2**22
_MERGING_ROUNDS = 16


class Ties:
    """The pairs of variables that factors couple, with their strengths.

    A block is cheap if its tables hold at most `growth` times the entries of its factors, or
    `tight_growth` times where variables are tightly tied. From 2 up, every tree is cheap.

    Attributes
    ----------
    solved
        Each variable's connected component, if that can be one block, or else `NO_BLOCK`.
    """

    def __init__(self, graph: FactorGraph, growth: float, tight_growth: float) -> None:
        self.graph, n = graph, graph.n_variables
        # Joining neighbours in a scope is enough to hold the scope together.
        edges = np.flatnonzero(graph.edge_factors[1:] == graph.edge_factors[:-1])
        per_factor = tables_blocks.interactions(graph, HARD) + 1e-9
        self.ends = graph.scopes[np.array([edges, edges + 1])]
        self.strengths = per_factor[graph.edge_factors[edges]]

        entries = np.diff(graph.table_offsets) / np.diff(graph.scope_offsets)
        entries *= np.where(per_factor >= _TIGHT, tight_growth, growth)
        self._allowances = np.bincount(graph.scopes, entries[graph.edge_factors], n) + 1e-6
        bonus = min(_ENTRIES_PER_VARIABLE, _ENTRIES_IN_ALL / max(n, 1))
        self.solved = np.where(self._fits(graph.components, bonus), graph.components, NO_BLOCK)

    @cached_property
    def unsolved(self) -> BoolArray:
        """Whether each variable is in a component that must be split."""
        return self.solved == NO_BLOCK

    def partition(self, strengths: FloatArray) -> IntArray:
        """Label the unsolved variables with cheap blocks, given the strength of each tie."""
        strengths = np.where(self.unsolved[self.ends[0]], strengths, 0)
        return self._merge(self._split(strengths), strengths**2)

    def _split(self, strengths: FloatArray) -> IntArray:
        """Cut the weakest ties of a maximum spanning tree until every block is cheap."""
        kept = strengths > 0
        lengths = self._matrix(self.ends[:, kept], strengths[kept]).tocsr().power(-1)
        tree = minimum_spanning_tree(lengths).tocoo()
        ends, strengths = np.array(tree.coords, dtype=np.intp), 1 / tree.data
        pending = self.unsolved
        while True:
            labels = tables_structure.components(self.graph.n_variables, *ends)
            pending = pending & ~self._fits(np.where(pending, labels, NO_BLOCK))
            exposed = pending[ends[0]]
            if not exposed.any():
                return np.where(self.unsolved, labels, NO_BLOCK)
            # A quarter at a time, but never strong ties along with far weaker ones.
            level = min(np.quantile(strengths[exposed], 0.25), 2 * strengths[exposed].min() + 0.1)
            kept = ~exposed | (strengths > level)
            ends, strengths = ends[:, kept], strengths[kept]

    def _merge(self, labels: IntArray, weights: FloatArray) -> IntArray:
        """Join pairs of blocks that are each other's closest, wherever the union is cheap."""
        n = self.graph.n_variables
        for _ in range(_MERGING_ROUNDS):
            sides = labels[self.ends]
            between = (sides[0] != sides[1]) & (weights > 0)
            if not between.any():
                break
            closeness = self._matrix(sides[:, between], weights[between]).tocsr()
            partners = np.ravel((closeness + closeness.T).argmax(axis=1))
            mutual = (partners[partners] == np.arange(n)) & (partners != np.arange(n))
            unions = np.where(mutual, np.minimum(partners, np.arange(n)), NO_BLOCK)
            proposal = np.where(labels == NO_BLOCK, NO_BLOCK, unions[labels])
            left, right = proposal[self.ends]
            weights = np.where((left == right) & (left != NO_BLOCK), 0, weights)  # one try each
            labels = np.where(self._fits(proposal), proposal, labels)
        return labels

    def _matrix(self, ends: IntArray, values: FloatArray) -> coo_array:
        places = ends.astype(np.int32)  # all that scipy's spanning tree takes before 1.17.1
        return coo_array((values, tuple(places)), shape=(self.graph.n_variables,) * 2)

    def _fits(self, labels: IntArray, bonus: float = 0.0) -> BoolArray:
        """Return whether each variable is in a cheap block."""
        inside = labels != NO_BLOCK
        allowances = np.bincount(labels[inside], self._allowances[inside] + bonus, 1).astype(float)
        costs = tables_blocks.Elimination(self.graph, labels, allowances).costs
        return inside & (costs <= allowances)[labels]
