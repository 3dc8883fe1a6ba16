"""The numbers that a deformable CRF learns, and where learning starts."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from pgm_ext._utils.types import BoolArray, FloatArray
from pgm_ext.models.deformable_crf.inputs import Array
from pgm_ext.models.deformable_crf.lattice import N_VOTES

N_TRAITS = 8  # of a region, besides its classes and its neighbours'
N_HIDDEN = 32  # rectified units in the context
FEWEST_LAYERS = 3  # the context describes regions from two layers above the pixels

_REFERENCE_SIDE = 131.0  # of the images that the next figures suit, as a geometric mean
_TOP_SIDE = 3  # the most nodes along the top layer, by default

# These were chosen on training images of MSRC and CamVid.
_AFFINITIES = -0.1, -1.0, -0.25, -0.3, -0.3, 0.35, -8.0, -2.0
_PIXEL_AFFINITIES = -1.0, -1.0, -0.4, -1.0, -1.0, 0.0, 0.0, -8.0
CELL, _HIGHEST_CELLS = 4, 3  # the side of the regions that carry the evidence, and their top height
_RELIANCE = 0.026
_KINSHIP, _KIN_BOND = 0.014, 1.2  # the second is a factor on the bonds
_BOND = 1.1  # times the side of a region
_CELL_BOND = 0.25  # a share of that: a cell that can leave cheaply has only a bounded say
_COUPLING, _GROWTH = 5.0, 1.6  # of the tables, from layer to layer
_PIXEL_COUPLING = 3.0
_QUADTREE_COUPLING = 0.4  # times the side of a region
_MOST_COUPLING = 200.0  # far from underflow
_NO_EDGES = 40.0  # a log weight of having no parent that outweighs all others

_IMAGES_PER_CLASS = 8  # from which the coefficients of single classes have their full spread
_LOOSE_TRUST, _LOOSE_COUPLING = 0.7, 4.0
_FIRM = 0.27  # narrows the spreads of the forest where there is no context
_PRIOR_SHARE = 0.5  # of the classifier's log prior, in the baseline
_RAREST_PRIOR = 0.02  # of an average class's, added to each


class Design(NamedTuple):
    """The options of a `DeformableCRF` from which its coefficients start."""

    strength: float
    context: bool
    deformable: bool
    n_layers: int | None
    pixelwise: bool = False  # whether the evidence enters at the pixels, as that of strokes must


class Coefficients(NamedTuple):
    """The coefficients for K classes and L layers, which are counted from the pixels up.

    The first eight are shared by all classes. The rest adjust them class by class.

    Attributes
    ----------
    affinities
        (L, 8): of the six edge features, of the distance between class probabilities, and last
        the log weight of having no parent.
    coupling
        (L,): the logit that a node adds for its parent's class.
    bond
        (L,): of a region's √mass / (1 + contrast²) / clarity, which it pays to have no parent.
    reliance
        (L,): of the log of a node's mean probabilities, times its mass and the image's reliability.
    kinship
        (L,): of the votes of the nodes of like colour, times the same, over the clarity squared.
    trust
        (1,): of the classifier's log probabilities at the pixels.
    votes
        (N_VOTES,): of the colour lattice's votes.
    consensus
        (L,): of the square roots of a region's mean class probabilities.
    baseline
        (K,): taken from those logs in `reliance`, lest each pixel count the class's prior again.
    tables
        (L, K + 1, K): further logits, as [parent, child], with those of a root last.
    calibration
        (K, K + 1): from the log probability of every class, and last a bias.
    class_votes
        (N_VOTES, K): of the colour lattice's votes.
    context
        (L, K + N_HIDDEN, 4K + N_TRAITS): from the classes in, above, below and beside a region,
        and from its colour, position and mass.
    readout
        (K, N_HIDDEN): from the context's rectified units.
    """

    affinities: FloatArray
    coupling: FloatArray
    bond: FloatArray
    reliance: FloatArray
    kinship: FloatArray
    trust: FloatArray
    votes: FloatArray
    consensus: FloatArray
    baseline: FloatArray
    tables: FloatArray
    calibration: FloatArray
    class_votes: FloatArray
    context: FloatArray
    readout: FloatArray

    @classmethod
    def zeros(cls, n_layers: int, n_classes: int) -> Self:
        """Return coefficients that are all zero."""
        shapes: list[int | tuple[int, ...]] = [
            *((n_layers, 8), n_layers, n_layers, n_layers, n_layers),
            *(1, N_VOTES, n_layers, n_classes),
            *((n_layers, n_classes + 1, n_classes), (n_classes, n_classes + 1)),
            *((N_VOTES, n_classes), (n_layers, n_classes + N_HIDDEN, 4 * n_classes + N_TRAITS)),
            (n_classes, N_HIDDEN),
        ]
        return cls(*(np.zeros(shape) for shape in shapes))

    @property
    def has_context(self) -> bool:
        """Whether any evidence comes from the colour lattice or from the regions around."""
        return any(p.any() for p in (self.votes, self.consensus, self.class_votes, self.context))

    @property
    def n_barren(self) -> int:
        """The number of layers from the pixels up that have no evidence and treat classes alike."""
        if self.has_context or self.trust.any() or self.calibration.any() or self.tables.any():
            return 0
        return int(np.argmax(self.reliance != 0)) if (self.coupling >= 0).all() else 0

    def flatten(self) -> FloatArray:
        """Return all the coefficients in one array."""
        return np.concatenate(self, axis=None)

    def refilled(self, flat: FloatArray) -> Self:
        """Return coefficients of these shapes, from the result of `flatten`."""
        pieces = np.split(flat, np.cumsum([part.size for part in self[:-1]]))
        return type(self)(*(new.reshape(old.shape) for new, old in zip(pieces, self, strict=True)))


def relative_side(shape: tuple[int, ...]) -> float:
    """Return the side of an image, over that of the images that `starting_point` was set on."""
    return math.sqrt(math.prod(shape)) / _REFERENCE_SIDE


def height_of(side: float, shape: tuple[int, ...], n_layers: int) -> int:
    """Return the layer of regions that would be about `side` pixels wide at the reference size."""
    doublings = math.log2(side * relative_side(shape)) * 2 / len(shape)
    return min(max(round(doublings), 1), n_layers - 1)


def starting_point(design: Design, shape: tuple[int, ...], n_classes: int) -> Coefficients:
    """Return the coefficients of the unfitted model, for images of about this `shape`.

    They treat all classes alike. A cut costs as its length would on a grid: as the square root of
    the share of the image that it sets free.
    """
    halvings = math.ceil(math.log2(max(shape) / _TOP_SIDE))
    n_layers = design.n_layers or max(1 + halvings, FEWEST_LAYERS)
    start = Coefficients.zeros(n_layers, n_classes)
    if not design.strength:
        start.trust[:], start.affinities[:, -1] = 1.0, _NO_EDGES
        return start
    gain = math.sqrt(design.strength)  # for the bonds, and against the evidence
    sides = 2.0 ** (np.arange(n_layers) * len(shape) / 2) / relative_side(shape)
    cells = min(height_of(CELL * min(gain, 1), shape, n_layers), _HIGHEST_CELLS)
    start.reliance[0 if design.pixelwise else cells] = _RELIANCE / gain
    if design.deformable:
        start.affinities[:], start.affinities[0] = _AFFINITIES, _PIXEL_AFFINITIES
        start.bond[1:] = gain * _BOND * sides[1:]
        if cells > 1:  # a cell of four pixels would keep their noise
            start.bond[cells], start.affinities[cells, -1] = _CELL_BOND * start.bond[cells], 0.0
        start.coupling[:] = _COUPLING * sides ** math.log2(_GROWTH)
    else:
        start.coupling[:] = _QUADTREE_COUPLING * sides + 2
    start.coupling[0] = _PIXEL_COUPLING
    start.coupling[:] = np.minimum(gain * start.coupling + math.log(n_classes), _MOST_COUPLING)
    if cells > 1 and not design.pixelwise:
        start.kinship[cells] = min(design.strength, 1) * _KINSHIP / gain
        start.bond[:] *= _KIN_BOND  # kin agree, so it takes a firmer forest to overturn them
        start.affinities[:, 6] *= np.sqrt(sides / (2 * CELL))  # large regions' classes are surer
    return start


def wake_context(start: Coefficients, rng: np.random.Generator) -> None:
    """Draw the context's rectified units, which have no effect while the readout is zero."""
    hidden = start.context[:, len(start.readout) :]
    hidden[:] = rng.normal(0, 0.2, hidden.shape)


def loosen(start: Coefficients) -> None:
    """Give the pixels evidence of their own, and weaken the couplings, for training by mean field.

    Its free phase would otherwise freeze at one class, since it moves one node at a time.
    """
    start.trust[:] = np.maximum(start.trust, _LOOSE_TRUST)
    start.coupling[:] = np.minimum(start.coupling, _LOOSE_COUPLING)


def guess_baseline(start: Coefficients, probabilities: Sequence[Array], seen: BoolArray) -> None:
    """Take a share of the classifier's log prior as the baseline of the classes `seen` in labels.

    These are the scaled likelihoods of hybrid speech recognisers (Bourlard and Morgan 1994).
    """
    n_classes = len(start.baseline)
    prior = np.mean([part.reshape(-1, n_classes).mean(axis=0) for part in probabilities], axis=0)
    share = _PRIOR_SHARE * _plenty(len(probabilities), n_classes) ** 0.75
    start.baseline[seen] = share * np.log(n_classes * prior[seen] + _RAREST_PRIOR)


def spreads(
    design: Design, start: Coefficients, n_images: int, *, fixed_trust: bool
) -> Coefficients:
    """Return the scale of each coefficient's prior around the start, and so of its steps.

    Those of the evidence and of single classes stay narrow until images are plenty, since they
    would learn one classifier's errors by heart. Without a context, the log loss would gain most by
    softening the forest, which labels worse. So the forest then stays firm, and the pixels get no
    evidence of their own. With `fixed_trust` the evidence keeps its strength, which the likelihood
    would trade for agreement between neighbours.
    """
    n_layers, _, n_classes = start.tables.shape
    free, plenty = 0.0 if fixed_trust else 1.0, _plenty(n_images, n_classes)
    scales = Coefficients.zeros(n_layers, n_classes)
    loose = 1.0 if design.context else _FIRM
    if design.strength:
        scales.coupling[:] = loose * np.maximum(0.3 * start.coupling, 2)
        scales.reliance[:] = loose * 0.5 * free * start.reliance
        scales.kinship[:] = loose * 0.5 * free * start.kinship
        scales.baseline[:], scales.tables[:] = 0.2, 0.4
    if design.strength and design.deformable:
        scales.affinities[:], scales.affinities[:, 2] = 1.5 * loose**2, 0.3 * loose**2
        scales.bond[:] = loose * 0.5 * start.bond
    if design.context or not design.strength:
        scales.trust[:] = 0.2 * free
        scales.calibration[:], scales.calibration[:, -1] = 0.02 * free, 0.1
    if design.context:
        scales.votes[:], scales.class_votes[:] = 0.5 * free, 0.05 * free
        scales.consensus[:] = 1.0
        scales.context[:] = scales.readout[:] = 0.3 * plenty**2.25
    for part in scales[8:]:
        part *= plenty**0.75
    caution = np.clip((plenty / 0.75) ** 4, 0.03, 1)
    for part in scales[6:]:
        part *= caution
    scales.trust[:] *= max(caution, 0.15)
    return scales


def _plenty(n_images: int, n_classes: int) -> float:
    """Return the share, up to 1, that there is of enough images for each class."""
    return min(n_images / (_IMAGES_PER_CLASS * n_classes), 1.0)
