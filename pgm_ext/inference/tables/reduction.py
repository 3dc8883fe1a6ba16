"""The reduction of a factor graph by its evidence, with marginals that hold no padding."""

import numpy as np

from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.networks import reduction


class Reduction(reduction.Reduction):
    """A reduction whose marginals are laid out by `state_offsets`, in either graph."""

    @property
    def slots(self) -> IntArray:
        """The place of each remaining state among the original ones."""
        remains = (self.renamed >= 0).repeat(self._original.cardinalities)
        return (remains & (self._ranks >= 0)).nonzero()[0]

    def expand_beliefs(self, beliefs: FloatArray) -> FloatArray:
        """Turn probabilities over the remaining states into ones over the original states."""
        full = (self._ranks >= 0).astype(np.float64)
        full[self.slots] = beliefs
        return full

    def restrict_beliefs(self, full: FloatArray) -> FloatArray:
        """Pick the remaining states' entries from an array over the original states."""
        return full[self.slots]
