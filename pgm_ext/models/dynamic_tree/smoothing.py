"""The prior that keeps a tree of many parameters from memorising its images, and its M-step.

Each row of a table gains imagined counts, spread like the node's own states. Where images are few,
the tables thus fall back on independent pixels. Each Gaussian gains imagined errors, as large as
those about the nearest mean at the start. The penalty is minus the log prior, up to a constant:

    Σ_rows strength · KL(the imagined spread ‖ the row) + Σ_states D · KL(imagined ‖ the Gaussian).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import rel_entr

from pgm_ext._utils.types import FloatArray
from pgm_ext.learning.shrinkage import CovariancePrior, raise_to_floors, variance_floors
from pgm_ext.models.dynamic_tree.leaves import Leaves, leaf_beliefs, pixels_of, surveyed
from pgm_ext.models.dynamic_tree.outputs import ErrorSums, GaussianOutput
from pgm_ext.models.dynamic_tree.parameters import TreeParameters

_STRENGTH = 2.0  # imagined counts in a row
_FEWEST_PIXELS = 1e-9  # expected, from which a mean is learned


@dataclass(frozen=True, eq=False)
class Smoothing:
    """The prior for one set of images.

    Attributes
    ----------
    counts
        The imagined counts, laid out like `TreeParameters.tables`.
    n_images
        The number of real images.
    noise, floors
        The prior on a Gaussian's covariance, and the least variance of each channel; or None.
    """

    counts: tuple[FloatArray, ...]
    n_images: int
    noise: CovariancePrior | None = None
    floors: FloatArray | None = None

    @classmethod
    def of(cls, origin: TreeParameters, leaves: Leaves) -> Self:
        """Return the prior for a fit that starts from `origin`, whose zeros get no counts."""
        some, output = surveyed(leaves, origin.n_states), origin.output
        beliefs = leaf_beliefs(some, origin)
        seen = beliefs.sum(axis=0)
        overall = _shares(seen.sum(axis=0) + 1)
        usual = overall if origin.tied else _shares(seen + _STRENGTH * overall)[:, None]
        *hidden, last = ((table > 0).astype(float) for table in origin.tables())
        counts = tuple(_STRENGTH * _shares(spread) for spread in (*hidden, last * usual))
        if output is None:
            return cls(counts, len(leaves))
        floors = variance_floors(pixels_of(leaves))
        pixels = pixels_of(some)
        sums = output.error_sums(pixels, beliefs.reshape(len(pixels), -1).T)
        variances = sums.squares.sum(axis=0).diagonal() / max(sums.counts.sum(), 1)
        noise = CovariancePrior(len(floors), np.maximum(variances, floors))
        return cls(counts, len(leaves), noise, floors)

    def penalty(self, parameters: TreeParameters) -> float:
        """Return each image's share of the penalty."""
        pairs = zip(self.counts, parameters.tables(), strict=True)
        total = sum(rel_entr(counts, _STRENGTH * table).sum() for counts, table in pairs)
        if self.noise is not None and parameters.output is not None:
            total += sum(map(self.noise.penalty, parameters.output.covariances))
        return float(total) / self.n_images

    def fit_output(self, old: GaussianOutput, sums: ErrorSums) -> GaussianOutput:
        """Return the most probable Gaussians that respect the floors."""
        assert self.noise is not None
        assert self.floors is not None
        counts = np.maximum(sums.counts, _FEWEST_PIXELS)
        shifts = sums.errors / counts[:, None]
        likeliest = sums.squares / counts[:, None, None] - shifts[:, :, None] * shifts[:, None]
        priors = (self.noise._replace(strength=self.noise.strength / n) for n in counts)
        modes = map(CovariancePrior.mode, priors, likeliest)
        covariances = np.array([raise_to_floors(mode, self.floors) for mode in modes])
        return GaussianOutput(old.means + shifts.reshape(old.means.shape), covariances)


def _shares(weights: FloatArray) -> FloatArray:
    return weights / weights.sum(axis=-1, keepdims=True)
