"""One image's forest, and the labels and marginals that a few sweeps over it give."""

from typing import NamedTuple

import numpy as np

from pgm_ext._kernels import forest_crf, forest_sweeps
from pgm_ext._utils.types import FloatArray
from pgm_ext.models.deformable_crf.coefficients import Coefficients
from pgm_ext.models.deformable_crf.inputs import Array
from pgm_ext.models.deformable_crf.labelling import clamp
from pgm_ext.models.deformable_crf.scene import Scene, first_largest, log_tables
from pgm_ext.models.deformable_crf.unrolled import Unrolled
from pgm_ext.networks.forest import LayeredForest
from pgm_ext.networks.forest_layers import ForestLayer


class Problem(NamedTuple):
    """The forest of a scene under some coefficients.

    Nodes with no evidence at or below them are barren: they tell their parents nothing, and choose
    among them by affinity alone. So the sweeps leave them out, and their marginals follow after.
    """

    scene: Scene
    coefficients: Coefficients
    classes: Array
    n_sweeps: int
    targets: Array | None  # (n,): the class to which each pixel is clamped, or -1

    def layers(self, lowest: int = 0) -> list[ForestLayer]:
        """Return the layers, from the top down to the `lowest` height."""
        layers = self.scene.layers(self.coefficients, lowest)
        return layers if self.targets is None else clamp(layers, self.targets)

    def network(self) -> LayeredForest:
        """Return the network, for any engine."""
        return LayeredForest(self.layers(), self.classes.tolist())

    def marginals(self) -> FloatArray:
        """Return the pixels' marginals, with the classes last."""
        return self._beliefs(0).T.reshape(*self.scene.levels[0].layout.shape, -1)

    def labels(self) -> Array:
        """Return each pixel's most probable label."""
        states = self._inherited() if self._n_barren() else first_largest(self._beliefs(0))
        return self.classes.take(states).reshape(self.scene.levels[0].layout.shape)

    def _n_barren(self) -> int:
        return self.coefficients.n_barren if self.targets is None else 0

    def _beliefs(self, lowest: int) -> FloatArray:
        """Return the (K, n) marginals of the pixels, or of a layer over barren ones."""
        n_barren, tables = self._n_barren(), np.exp(log_tables(self.coefficients))
        beliefs = Unrolled(self.layers(n_barren), self.n_sweeps, reversible=False).marginals
        for height in reversed(range(lowest, n_barren)):
            choices = forest_sweeps.softmax(self.scene.log_prior(height, self.coefficients))
            passed = tables[height, :-1].T @ beliefs
            beliefs = np.multiply.outer(tables[height, -1], choices[-1])
            self.scene.levels[height].layout.hand_down(choices[:-1], passed, beliefs)
        return beliefs

    def _inherited(self) -> Array:
        """Return the states of barren pixels. Only those whose candidates differ need to choose."""
        beliefs, candidates = self._beliefs(1), self.scene.levels[0].layout.candidates
        offered = first_largest(beliefs).take(candidates)
        states, torn = offered[0], np.flatnonzero((offered[1:] != offered[0]).any(axis=0))
        choices = forest_sweeps.softmax(self.scene.log_prior(0, self.coefficients, torn))
        mixtures = np.zeros((len(beliefs), len(torn)))
        parents = candidates[: len(choices) - 1].take(torn, axis=1)
        forest_crf.contract(parents, choices, beliefs, None, to_below=mixtures)
        states[torn] = first_largest(mixtures)
        return np.asarray(states)
