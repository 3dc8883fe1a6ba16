"""The evidence that a pixel gets from the regions around it."""

from collections.abc import Sequence

import numpy as np

from pgm_ext._utils.types import FloatArray
from pgm_ext.models.deformable_crf.coefficients import N_TRAITS, Coefficients
from pgm_ext.models.deformable_crf.pyramid import COLOUR, LOG_MASS, POSITION, Level, Window

_LOWEST = 2  # the height of the smallest regions that are described


class Context:
    """Linear scores of each region, summed down the pyramid as its members were pooled up it.

    The first K scores are evidence for the classes. The others pass through a rectifier at the
    smallest regions, and are then mapped to the classes, so that scales can interact.

    Parameters
    ----------
    levels
        Pixels first.
    roots
        The square roots of the class probabilities, by height.
    window
        Where the pixels lie in their frame.
    """

    def __init__(
        self, levels: Sequence[Level], roots: dict[int, FloatArray], window: Window
    ) -> None:
        self.levels = levels
        self.features = {
            h: _describe(levels[h], roots[h], window, h) for h in range(_LOWEST, len(levels))
        }

    def add_evidence(self, coefficients: Coefficients, evidence: FloatArray) -> None:
        """Add to the pixels' (K, n) log evidence."""
        scores, n_classes = self._scores(coefficients), len(evidence)
        field = scores[:n_classes] + coefficients.readout @ np.maximum(scores[n_classes:], 0)
        between = np.zeros(self.levels[1].classes.shape)
        self._hand_down(2, field, between)
        self._hand_down(1, between, evidence)

    def reverse(self, coefficients: Coefficients, slopes: FloatArray, out: Coefficients) -> None:
        """Turn slopes by the pixels' log evidence into those by the coefficients used here."""
        n_classes, by_field = len(slopes), self._gather(2, self._gather(1, slopes))
        hidden = np.maximum(self._scores(coefficients)[n_classes:], 0)
        out.readout[:] = by_field @ hidden.T
        by_scores = np.vstack([by_field, (coefficients.readout.T @ by_field) * (hidden > 0)])
        for height, features in self.features.items():
            if height > _LOWEST:
                by_scores = self._gather(height, by_scores)
            out.context[height] = by_scores @ features.T
        out.consensus[:] = np.trace(out.context[:, :n_classes], axis1=1, axis2=2)

    def _scores(self, coefficients: Coefficients) -> FloatArray:
        """Return the summed scores of the smallest regions."""
        diagonal, scores = np.arange(len(coefficients.readout)), {}
        for height, features in reversed(self.features.items()):
            weights = coefficients.context[height].copy()
            weights[diagonal, diagonal] += coefficients.consensus[height]
            scores[height] = weights @ features
            if height + 1 in scores:
                self._hand_down(height + 1, scores[height + 1], scores[height])
        return np.asarray(scores[_LOWEST])

    def _hand_down(self, height: int, values: FloatArray, out: FloatArray) -> None:
        self.levels[height - 1].layout.hand_down(self.levels[height].members, values, out)

    def _gather(self, height: int, values: FloatArray) -> FloatArray:
        """Reverse `_hand_down`."""
        level = self.levels[height]
        sums = np.zeros((len(values), level.layout.ones.size))
        self.levels[height - 1].layout.pool(level.members, values, sums)
        return sums


def _describe(level: Level, roots: FloatArray, window: Window, height: int) -> FloatArray:
    """Return the (4K + N_TRAITS, n) features from which regions get evidence."""
    shape, n_classes = level.layout.shape, len(roots)
    features = np.zeros((4 * n_classes + N_TRAITS, roots.shape[1]))
    own, above, below, beside = features[:-N_TRAITS].reshape(4, n_classes, *shape)
    own[:] = roots.reshape(own.shape)
    # Differences from the region itself vanish inside an object, and at the image's border.
    np.subtract(own[..., :-1, :], own[..., 1:, :], out=above[..., 1:, :])
    np.negative(above[..., 1:, :], out=below[..., :-1, :])
    for axis in {1, len(shape)} - {len(shape) - 1}:  # across, and in a volume through its depth
        steps, sums = np.diff(own.swapaxes(axis, -1)), beside.swapaxes(axis, -1)
        sums[..., :-1] += steps
        sums[..., 1:] -= steps
    traits = features[-N_TRAITS:]
    traits[:3] = level.nodes[COLOUR]
    corner, frame = np.array(window)[:, -2:, None] / 2**height
    position = (2 * level.nodes[POSITION][-2:] + corner) * (2 / np.ceil(frame)) - 1
    traits[3], traits[4:6] = position[0], position**2 - 1 / 3
    traits[6], traits[7] = level.nodes[LOG_MASS].clip(-2) / 2, 1
    return features
