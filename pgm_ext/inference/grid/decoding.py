"""The most probable image of a grid, with a bound: by a minimum cut, or else by TRW-S."""

import math
from functools import cached_property

import numpy as np

from pgm_ext._kernels import grid_cut
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.inference.explanation import Decoding
from pgm_ext.inference.grid.ascent import Ascent
from pgm_ext.inference.grid.base import GridSolver
from pgm_ext.inference.grid.edges import EdgeTables
from pgm_ext.inference.grid.layout import unary_planes
from pgm_ext.inference.sweeps import VariationalEngineT
from pgm_ext.networks.evidence import FREE, Evidence

_BELOW_ONE = 0.99


class GridDecoder(GridSolver[VariationalEngineT]):
    """The decoding of the engines that pass messages."""

    @cached_property
    def edges(self) -> EdgeTables:
        """The log tables."""
        return EdgeTables.of(self.network)

    def decode(self, evidence: Evidence) -> IntArray:
        """Return the states of `explain`."""
        return self.explain(evidence).states

    def explain(self, evidence: Evidence) -> Decoding:
        """Return the best image found, which is the best of all if two states attract."""
        unary = self._unary_given(evidence)
        if self.edges.attract:  # one cut is exact (Greig, Porteous and Seheult, 1989)
            moves = grid_cut.Moves(unary, self.edges)
            moves.fuse(np.ones_like(moves.image))
            image, bound = moves.image, -math.inf
        else:
            image, bound = Ascent(unary, self.edges, self.engine).run()
        log_weight = self.log_weight(image, evidence)
        if 0 < bound - log_weight < _BELOW_ONE and self._is_whole(unary):
            bound = log_weight
        return Decoding(image.ravel(), log_weight, max(bound, log_weight))

    def _is_whole(self, unary: FloatArray) -> bool:
        """Say whether all log weights are integers, so that none lies within a gap below 1."""
        pairwise = self.network.pairwise
        tables = pairwise if isinstance(pairwise, tuple) else [pairwise]
        arrays = *tables, *(self.network.edge_weights or ()), unary
        return all((array == np.floor(array)).all() for array in arrays)

    def _unary_given(self, evidence: Evidence) -> FloatArray:
        """Return the unary log weights with the evidence, which must leave each pixel a state."""
        unary = np.ascontiguousarray(self.network.unary)
        if evidence.log_likelihoods or (evidence.states != FREE).any():
            unary = unary.copy()
            rows, states = unary.reshape(len(self.domain), -1), evidence.states[:, None]
            for pixel, logs in evidence.log_likelihoods.items():
                rows[pixel] += logs
            rows[(states != FREE) & (states != np.arange(rows.shape[1]))] = -np.inf
        if unary.min() == -np.inf:
            unary_planes(self.network, evidence)
        return unary
