"""The numbers that a deformable CRF learns, and where learning starts."""

from typing import NamedTuple, Self

import numpy as np

from pgm_ext._utils.types import FloatArray
from pgm_ext.models.deformable_crf.lattice import N_VOTES

N_TRAITS = 8  # of a region, besides its classes and its neighbours'
N_HIDDEN = 32  # rectified units in the context
FEWEST_LAYERS = 3  # the context describes regions from two layers above the pixels

# Set by hand, so that the untrained model smooths within regions of one colour.
_START_AFFINITIES = -1.0, -1.0, -0.4, -1.0, -1.0, 0.5, -2.0, -4.0
_START_VOTES = 0.3, 0.2, 0.1, 0.1, 0.0
_IMAGES_PER_CLASS = 10  # from which the coefficients of single classes have their full spread


class Coefficients(NamedTuple):
    """The coefficients for K classes and L layers, which are counted from the pixels up.

    The first five are shared by all classes. The rest adjust them class by class.

    Attributes
    ----------
    affinities
        (L, 8): of the six edge features, of the distance between class probabilities, and last
        the log weight of having no parent.
    coupling
        (L,): the logit that a node adds for its parent's class.
    trust
        (1,): of the classifier's log probabilities.
    votes
        (N_VOTES,): of the colour lattice's votes.
    consensus
        (L,): of the square roots of a region's mean class probabilities.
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
    trust: FloatArray
    votes: FloatArray
    consensus: FloatArray
    tables: FloatArray
    calibration: FloatArray
    class_votes: FloatArray
    context: FloatArray
    readout: FloatArray

    @classmethod
    def zeros(cls, n_layers: int, n_classes: int) -> Self:
        """Return coefficients that are all zero."""
        shapes: list[int | tuple[int, ...]] = [
            *((n_layers, 8), n_layers, 1, N_VOTES, n_layers),
            *((n_layers, n_classes + 1, n_classes), (n_classes, n_classes + 1)),
            *((N_VOTES, n_classes), (n_layers, n_classes + N_HIDDEN, 4 * n_classes + N_TRAITS)),
            (n_classes, N_HIDDEN),
        ]
        return cls(*(np.zeros(shape) for shape in shapes))

    def flatten(self) -> FloatArray:
        """Return all the coefficients in one array."""
        return np.concatenate(self, axis=None)

    def refilled(self, flat: FloatArray) -> Self:
        """Return coefficients of these shapes, from the result of `flatten`."""
        pieces = np.split(flat, np.cumsum([part.size for part in self[:-1]]))
        return type(self)(*(new.reshape(old.shape) for new, old in zip(pieces, self, strict=True)))


def starting_point(n_layers: int, n_classes: int, rng: np.random.Generator) -> Coefficients:
    """Return coefficients that treat all classes alike, and smooth within regions of one colour."""
    start = Coefficients.zeros(n_layers, n_classes)
    start.affinities[:] = _START_AFFINITIES
    start.coupling[:] = 3.0
    start.coupling[1] = 1.5
    start.trust[:] = 0.2
    start.votes[:] = _START_VOTES
    start.consensus[:] = 0.3
    hidden = start.context[:, n_classes:]
    hidden[:] = rng.normal(0, 0.2, hidden.shape)  # without effect while the readout is zero
    return start


def spreads(n_layers: int, n_classes: int, n_images: int, *, fixed_trust: bool) -> Coefficients:
    """Return the scale of each coefficient's prior around the start, and so of its steps.

    Those of single classes stay narrow until there are enough images for each class.
    With `fixed_trust` the pixels' evidence keeps its strength. The likelihood would trade it for
    agreement between neighbours, which labels poorly.
    """
    free = 0.0 if fixed_trust else 1.0
    scales = Coefficients.zeros(n_layers, n_classes)
    scales.affinities[:], scales.coupling[:], scales.consensus[:] = 1.5, 2.0, 1.0
    scales.trust[:], scales.votes[:] = 0.2 * free, 0.5 * free
    scales.calibration[:], scales.class_votes[:] = 0.02 * free, 0.05 * free
    scales.tables[:], scales.context[:], scales.readout[:] = 0.4, 0.3, 0.3
    scales.affinities[:, 2] = 0.3
    scales.calibration[:, -1] = 0.1
    for part in scales[5:]:
        part *= min(n_images / (_IMAGES_PER_CLASS * n_classes), 1.0) ** 0.75
    return scales
