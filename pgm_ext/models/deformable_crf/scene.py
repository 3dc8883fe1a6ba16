"""From an image and coefficients to the layers of a forest, and back for gradients."""

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pgm_ext._kernels import forest_crf
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.models.deformable_crf.coefficients import CELL, Coefficients, height_of, relative_side
from pgm_ext.models.deformable_crf.context import Context
from pgm_ext.models.deformable_crf.inputs import Array
from pgm_ext.models.deformable_crf.kin import N_SAMPLED, information, kin_votes
from pgm_ext.models.deformable_crf.lattice import build_lattice
from pgm_ext.models.deformable_crf.pyramid import (
    COLOUR,
    LOG_MASS,
    Level,
    Window,
    as_planes,
    build_pyramid,
    contract,
)
from pgm_ext.networks.forest_layers import ForestLayer, ForestStatistics

_FLOOR = 1e-3  # added to the classifier's probabilities, so that a zero can be overruled
_POOLED_FLOOR = 1e-5  # the same for their means over a region
_HALVING_CONTRAST = 1.5  # in standard deviations of the image's colour: it halves a bond
_USUAL_RAGGEDNESS, _LEAST_RAGGEDNESS = 0.15, 0.01  # as shares of neighbours that disagree
_RAGGEDNESS_POWER = 1.25
_LEAST_INFORMATION = 0.6  # in nats; so that very smooth labels are clear, however few or faint
_USUAL_CLARITY = 5.0  # squared mutual information of class and place, over raggedness
_USUAL_MARGINS = 1.5, 4.0  # in nats, between a pixel's best two classes
_ALL = slice(None)
_LEAST_SIDE = 0.25  # relative; in a smaller image, a pixel is worth no more


class Scene:
    """The features of one image, which depend on neither labels nor coefficients.

    Parameters
    ----------
    image, probabilities
        Checked, with the channels and the classes last.
    coefficients
        Any with the right number of layers, which use the context and kinship if later ones will.
    deformable
        Whether a node has any choice but its parent in a quadtree.
    window
        By default the image is a whole frame.
    """

    def __init__(
        self,
        image: Array,
        probabilities: Array,
        coefficients: Coefficients,
        *,
        deformable: bool,
        window: Window | None = None,
    ) -> None:
        n_layers, window = len(coefficients.coupling), window or Window.whole(image)
        self.levels = levels = build_pyramid(image, probabilities, n_layers, deformable=deformable)
        self.deformable, self.parents = deformable, [level.as_parents() for level in levels[1:]]
        roots = {h: np.sqrt(levels[h].classes) for h in range(1, n_layers)}
        inner = range(1, n_layers - 1) if deformable else ()
        self.distances = {h: _distances(levels[h], roots[h], roots[h + 1]) for h in inner}
        reliability, clarity, temper = _appraise(levels, probabilities, window.frame)
        self.reliability = reliability * temper
        self.kin = {
            h: kin_votes(levels[h], temper) * (_masses(levels, h) * reliability / clarity**2)
            for h in np.flatnonzero(coefficients.kinship).tolist()
        }
        self.bonds = {h: _bonds(levels[h], levels[h + 1]) / clarity for h in inner}
        self.probabilities, self.lattice, self.context = probabilities, None, None
        if coefficients.has_context:
            planes = as_planes(probabilities)
            self.lattice = build_lattice(levels[0], planes)
            self.context, self.logs = Context(levels, roots, window), _take_logs(planes)

    @cached_property
    def logs(self) -> FloatArray:
        """(K, n): the pixels' log probabilities."""
        return _take_logs(as_planes(self.probabilities))

    def layers(self, coefficients: Coefficients, lowest: int = 0) -> list[ForestLayer]:
        """Return the layers of the forest, from the top down to the `lowest` height."""
        tables, layers = log_tables(coefficients), []
        for height, level in enumerate(self.levels[lowest:], lowest):
            log_prior = self.log_prior(height, coefficients)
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
        result = Coefficients.zeros(len(self.levels), len(self.logs))
        tables = np.exp(log_tables(coefficients))
        result.tables[:] = counts - tables * np.sum(counts, axis=2, keepdims=True)
        result.coupling[:] = np.trace(result.tables, axis1=1, axis2=2)
        for height, parents in enumerate(self.parents if self.deformable else ()):
            level, weights = self.levels[height], np.ascontiguousarray(choices[height])
            row = result.affinities[height]
            candidates = level.layout.candidates
            row[:6] = forest_crf.sum_features(candidates, parents, level.nodes, weights)
            row[7] = weights[-1].sum()
            if height:
                row[6] = np.vdot(weights[:-1], self.distances[height])
                result.bond[height] = -weights[-1] @ self.bonds[height]

        leaves = np.ascontiguousarray(beliefs[0])
        result.calibration[:] = np.column_stack([leaves @ self.logs.T, leaves.sum(axis=1)])
        result.trust[:] = np.trace(result.calibration)
        for height in np.flatnonzero(coefficients.reliance).tolist():
            worth, logs = self._testimony(height, coefficients)
            result.reliance[height] = (beliefs[height] * logs).sum(axis=0) @ worth
            result.baseline[:] -= coefficients.reliance[height] * beliefs[height] @ worth
        for height, votes in self.kin.items():
            result.kinship[height] = np.vdot(beliefs[height], votes)
        if self.context and self.lattice:
            self.context.reverse(coefficients, leaves, result)
            cells, votes = self.lattice
            by_cell = np.zeros(votes.shape[1:])
            forest_crf.contract(cells, self.levels[0].layout.ones, None, leaves, to_above=by_cell)
            result.class_votes[:] = np.einsum("vkm,km->vk", votes, by_cell)
            result.votes[:] = result.class_votes.sum(axis=1)
        return result

    def log_prior(
        self, height: int, coefficients: Coefficients, which: IntArray | slice = _ALL
    ) -> FloatArray:
        """Return the (C + 1, n) log weights of the choices of a layer's nodes, or of some."""
        (layout, nodes, *_), weights = self.levels[height], coefficients.affinities[height]
        nodes = np.ascontiguousarray(nodes[:, which])
        if height == len(self.parents):
            return np.zeros((1, nodes.shape[1]))
        if not self.deformable:
            return np.repeat([[0], [-np.inf]], nodes.shape[1], axis=1)
        logs = np.empty((len(layout.candidates) + 1, nodes.shape[1]))
        logs[:-1], logs[-1] = layout.barriers[:, which], weights[7]
        if height:
            logs[:-1] += weights[6] * self.distances[height][:, which]
            logs[-1] -= coefficients.bond[height] * self.bonds[height][which]
        candidates = np.ascontiguousarray(layout.candidates[:, which])
        forest_crf.add_affinities(candidates, self.parents[height], nodes, weights, logs)
        return logs

    def _testimony(self, height: int, coefficients: Coefficients) -> tuple[FloatArray, FloatArray]:
        """Return a layer's reliability · mass in pixels, and log(mean probabilities) − baseline."""
        classes = self.levels[height].classes if height else as_planes(self.probabilities)
        logs = np.log(classes + _POOLED_FLOOR)
        logs -= coefficients.baseline[:, None]
        return self.reliability * _masses(self.levels, height), logs

    def _log_evidence(self, height: int, coefficients: Coefficients) -> FloatArray:
        if height:
            evidence = np.zeros(self.levels[height].classes.shape)
        else:
            evidence = self._pixel_evidence(coefficients)
        if reliance := coefficients.reliance[height]:
            worth, logs = self._testimony(height, coefficients)
            evidence += np.multiply(logs, reliance * worth, out=logs)
        if height in self.kin:
            evidence += coefficients.kinship[height] * self.kin[height]
        return evidence

    def _pixel_evidence(self, coefficients: Coefficients) -> FloatArray:
        mixing, bias = np.hsplit(coefficients.calibration, [-1])
        evidence: FloatArray = (mixing + coefficients.trust * np.eye(len(mixing))) @ self.logs
        evidence += bias
        if self.context and self.lattice:
            self.context.add_evidence(coefficients, evidence)
            cells, votes = self.lattice
            weights = coefficients.class_votes + coefficients.votes[:, None]
            by_cell = np.einsum("vk,vkm->km", weights, votes, order="C")
            forest_crf.contract(cells, self.levels[0].layout.ones, by_cell, None, to_below=evidence)
        return evidence


def log_tables(coefficients: Coefficients) -> FloatArray:
    """Return log table(x | y) = tables[y, x] + coupling · [x = y], normalised over x."""
    identity = np.eye(*coefficients.tables.shape[1:])
    logits = coefficients.tables + np.multiply.outer(coefficients.coupling, identity)
    tables: FloatArray = logits - np.logaddexp.reduce(logits, axis=2, keepdims=True)
    return tables


def _take_logs(planes: FloatArray) -> FloatArray:
    """Overwrite probabilities with their logs."""
    return np.log(np.add(planes, _FLOOR, out=planes), out=planes)


def _masses(levels: list[Level], height: int) -> FloatArray:
    """Return the masses of a layer's nodes, in pixels."""
    layout, nodes, *_ = levels[height]
    return np.asarray(np.exp(nodes[LOG_MASS]) * len(layout.candidates) ** height)


def _distances(level: Level, roots: FloatArray, roots_above: FloatArray) -> FloatArray:
    """Return the squared Hellinger distance along each edge, from the probabilities' roots."""
    overlaps = np.zeros(level.layout.candidates.shape)
    shape, candidates, *_ = level.layout
    contract(shape, candidates, None, roots_above, roots, to_weights=overlaps)
    return 1 - overlaps


def _bonds(level: Level, above: Level) -> FloatArray:
    """Return √mass / (1 + contrast²), for each region's contrast to those that it was pooled in."""
    own, theirs = level.nodes[COLOUR], above.nodes[COLOUR]
    means = np.zeros((4, own.shape[1]))
    level.layout.hand_down(above.members, np.vstack([theirs, (theirs**2).sum(axis=0)]), means)
    squares = (own * (own - 2 * means[:3])).sum(axis=0) + means[3]
    bonds: FloatArray = np.exp(level.nodes[LOG_MASS] / 2) / (1 + squares / _HALVING_CONTRAST**2)
    return bonds


def _appraise(
    levels: list[Level], probabilities: Array, frame: tuple[int, ...]
) -> tuple[float, float, float]:
    """Return the reliability, clarity and temper, which are 1 for a usual image and classifier.

    Clarity rises to 8 where the classifier tells many classes apart cleanly, as in a street, whose
    objects are small. Reliability is the worth of one pixel's log probabilities. It rises with
    clarity, and falls with the number of pixels, and with raggedness, since ragged labels are often
    wrong. The temper brings a classifier that is far too sure, or too timid, to the usual margins.
    """
    side, height = relative_side(frame), height_of(CELL, frame, len(levels))
    cells = levels[max(height, 2)]
    rows = probabilities.reshape(-1, len(cells.classes))
    labels = first_largest(cells.classes).reshape(cells.layout.shape)
    changes = sum(np.count_nonzero(np.diff(labels, axis=axis)) for axis in range(labels.ndim))
    spacing = math.sqrt(len(rows) / labels.size) / (CELL * side)
    raggedness = changes / (labels.ndim * labels.size * spacing) + _LEAST_RAGGEDNESS
    smoothness = math.pow(_USUAL_RAGGEDNESS / raggedness, _RAGGEDNESS_POWER)

    nats = max(information(cells.classes), _LEAST_INFORMATION)
    most = 2 if height > 1 else 1  # the cells of a small image are too noisy for more
    clarity = float(np.clip(nats**2 / (raggedness * _USUAL_CLARITY), 1, most)) ** 3

    best = np.sort(rows[:: len(rows) // N_SAMPLED | 1])[:, -2:].astype(float) + _POOLED_FLOOR
    margin = float(np.log(best[:, -1] / best[:, 0]).mean()) + _FLOOR
    temper = float(np.clip(margin, *_USUAL_MARGINS)) / margin
    return smoothness * clarity / max(side, _LEAST_SIDE) ** 2, clarity, temper


def first_largest(planes: FloatArray) -> NDArray[np.uint8]:
    """Return argmax over the first axis, which NumPy's own is slow to cross."""
    ranks = np.arange(len(planes), dtype=np.uint8)[::-1, None]
    return np.asarray(ranks[0] - ((planes == planes.max(axis=0)) * ranks).max(axis=0))
