"""From an image and coefficients to the layers of a forest, and back for gradients."""

import numpy as np

from pgm_ext._kernels import forest_crf
from pgm_ext._utils.types import FloatArray
from pgm_ext.models.deformable_crf.coefficients import Coefficients
from pgm_ext.models.deformable_crf.context import Context
from pgm_ext.models.deformable_crf.inputs import Array
from pgm_ext.models.deformable_crf.lattice import build_lattice
from pgm_ext.models.deformable_crf.pyramid import Level, build_pyramid
from pgm_ext.networks.forest_layers import ForestLayer, ForestStatistics

_FLOOR = 1e-3  # added to the classifier's probabilities, so that a zero can be overruled


class Scene:
    """The features of one image, which depend on neither labels nor coefficients.

    Parameters
    ----------
    image, probabilities
        (H, W, 1 or 3) and (H, W, K), already checked.
    n_layers
        The number of layers, with the pixels.
    """

    def __init__(self, image: Array, probabilities: Array, n_layers: int) -> None:
        self.levels = build_pyramid(image, probabilities, n_layers)
        pixels = self.levels[0]
        self.lattice = build_lattice(pixels)
        self.logs = pixels.classes  # overwritten, as the pixels' probabilities have been pooled
        np.log(np.add(self.logs, _FLOOR, out=self.logs), out=self.logs)
        roots = {h: np.sqrt(self.levels[h].classes) for h in range(1, n_layers)}
        self.parents = [level.as_parents() for level in self.levels[1:]]
        self.distances = {
            h: _distances(self.levels[h], roots[h], roots[h + 1]) for h in range(1, n_layers - 1)
        }
        self.context = Context(self.levels, roots)

    def layers(self, coefficients: Coefficients) -> list[ForestLayer]:
        """Return the layers of the forest, top first."""
        tables, layers = _log_tables(coefficients), []
        for height, level in enumerate(self.levels):
            log_prior = self._log_prior(height, coefficients.affinities[height])
            candidates = level.layout.candidates[: len(log_prior) - 1]
            evidence = self._log_evidence(height, coefficients)
            layers.append(
                ForestLayer(level.layout.shape, candidates, log_prior, tables[height], evidence)
            )
        return layers[::-1]

    def gradient(self, coefficients: Coefficients, slopes: ForestStatistics) -> Coefficients:
        """Apply the chain rule to the `slopes` of a function by the arrays of `layers`.

        Those of log Z by the log tables, priors and evidence are the expected statistics.
        """
        counts, choices, beliefs = (part[::-1] for part in slopes)
        n_classes = len(self.logs)
        result = Coefficients.zeros(len(self.levels), n_classes)
        tables = np.exp(_log_tables(coefficients))
        result.tables[:] = counts - tables * np.sum(counts, axis=2, keepdims=True)
        result.coupling[:] = np.trace(result.tables, axis1=1, axis2=2)
        for height, parents in enumerate(self.parents):
            level, weights = self.levels[height], np.ascontiguousarray(choices[height])
            row = result.affinities[height]
            candidates = level.layout.candidates
            row[:6] = forest_crf.sum_features(candidates, parents, level.nodes, weights)
            row[6] = np.vdot(weights[:-1], self.distances[height]) if height else 0.0
            row[7] = weights[-1].sum()

        leaves, (cells, votes) = np.ascontiguousarray(beliefs[0]), self.lattice
        self.context.reverse(coefficients, leaves, result)
        result.calibration[:] = np.column_stack([leaves @ self.logs.T, leaves.sum(axis=1)])
        result.trust[:] = np.trace(result.calibration)
        by_cell = np.zeros(votes.shape[1:])
        forest_crf.contract(cells, self.levels[0].layout.ones, None, leaves, to_above=by_cell)
        result.class_votes[:] = np.einsum("vkm,km->vk", votes, by_cell)
        result.votes[:] = result.class_votes.sum(axis=1)
        return result

    def _log_prior(self, height: int, weights: FloatArray) -> FloatArray:
        layout, nodes, *_ = self.levels[height]
        if height == len(self.parents):
            return np.zeros(layout.ones.shape)
        logs = np.empty((len(layout.candidates) + 1, layout.ones.size))
        logs[:-1], logs[-1] = layout.barriers, weights[7]
        if height:
            logs[:-1] += weights[6] * self.distances[height]
        forest_crf.add_affinities(layout.candidates, self.parents[height], nodes, weights, logs)
        return logs

    def _log_evidence(self, height: int, coefficients: Coefficients) -> FloatArray:
        if height:
            return np.zeros(self.levels[height].classes.shape)
        mixing = coefficients.calibration[:, :-1] + coefficients.trust * np.eye(len(self.logs))
        evidence: FloatArray = mixing @ self.logs
        self.context.add_evidence(coefficients, evidence)
        cells, votes = self.lattice
        weights = coefficients.class_votes + coefficients.votes[:, None]
        by_cell = np.einsum("vk,vkm->km", weights, votes, order="C")
        by_cell += coefficients.calibration[:, -1:]
        forest_crf.contract(cells, self.levels[0].layout.ones, by_cell, None, to_below=evidence)
        return evidence


def _log_tables(coefficients: Coefficients) -> FloatArray:
    """Return log table(x | y) = tables[y, x] + coupling · [x = y], normalised over x."""
    identity = np.eye(*coefficients.tables.shape[1:])
    logits = coefficients.tables + np.multiply.outer(coefficients.coupling, identity)
    tables: FloatArray = logits - np.logaddexp.reduce(logits, axis=2, keepdims=True)
    return tables


def _distances(level: Level, roots: FloatArray, roots_above: FloatArray) -> FloatArray:
    """Return the squared Hellinger distance along each edge, from the probabilities' roots."""
    overlaps = np.zeros(level.layout.candidates.shape)
    forest_crf.contract_grid(level.layout.shape, None, roots_above, roots, to_weights=overlaps)
    return 1 - overlaps
