"""Real-valued pixels: a leaf in state k shows y ~ N(mean_k, covariance_k), over D channels.

With L Lᵀ the covariance of the channels that a pixel shows, and w = L⁻¹ (y - mean) their whitened
error, the error in all its channels is N(Aᵀw, covariance - AᵀA), where A is L⁻¹ times those
channels' rows of the covariance. Missing channels are thus integrated out exactly.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from pgm_ext._utils.checks import as_covariance, as_floats, check_count, read_only
from pgm_ext._utils.stored import check_reals
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.networks.chains import presence_patterns

_BLOCK_ENTRIES = 2**17  # whitened errors held at once, which then stay in cache
_FIRST_VARIANCE = 1 / 12  # of values that round to their state's number


class ErrorSums(NamedTuple):
    """For each state, the expected sums of 1, e and e eᵀ over the pixels, where e = y - mean."""

    counts: FloatArray  # (K,)
    errors: FloatArray  # (K, D)
    squares: FloatArray  # (K, D, D)


class _Block(NamedTuple):
    """m pixels that show the same d channels."""

    pixels: IntArray | slice
    white: FloatArray  # (K, d, m): w
    lift: FloatArray  # (K, d, D): A
    log_scales: FloatArray  # (K,): the densities' constants


@dataclass(frozen=True, eq=False)
class GaussianOutput:
    """A Gaussian for each of the leaves' K states.

    Its methods take (m, D) `pixels` with NaN where missing, and (K, m) `beliefs` in their states.

    Attributes
    ----------
    means
        (K,) for images with no axis of channels, and otherwise (K, D).
    covariances
        (K, D, D).
    """

    means: FloatArray
    covariances: FloatArray

    def __post_init__(self) -> None:
        read_only(self.means)
        read_only(self.covariances)

    def __setstate__(self, state: dict[str, object]) -> None:
        """Lock the arrays of a copy too."""
        self.__dict__.update(state)
        self.__post_init__()

    @classmethod
    def numbered(cls, n_states: int) -> Self:
        """Return one channel whose means are 0, 1, ..."""
        return cls(np.arange(n_states, dtype=float), np.full((n_states, 1, 1), _FIRST_VARIANCE))

    @classmethod
    def read(cls, means: ArrayLike, covariances: ArrayLike, n_states: int) -> Self:
        """Validate a user's means, and a variance or matrix for each state or for all."""
        centres = as_floats(means, "output_means")
        centres = as_floats(centres, "output_means", (n_states, None)[: max(centres.ndim, 1)])
        n_channels = check_count(centres[0].size, "The number of channels")
        given = as_floats(covariances, "output_covariances")
        stack = (n_states,) * (given.ndim % 2)
        matrices = as_covariance(given, "output_covariances", n_channels, stack=stack)
        return cls(centres, np.broadcast_to(matrices, (n_states, n_channels, n_channels)).copy())

    def check(self) -> None:
        """Refuse arrays that are invalid, whether they were assigned or loaded."""
        n_states, *_ = check_reals(self.means, "means", (None, None)[: max(np.ndim(self.means), 1)])
        n_channels = check_count(math.prod(self.channels), "The number of channels")
        check_reals(self.covariances, "covariances", (n_states, n_channels, n_channels))
        as_covariance(self.covariances, "covariances", n_channels, stack=(n_states,))

    @property
    def channels(self) -> tuple[int, ...]:
        """The shape of a pixel: () or (D,)."""
        return self.means.shape[1:]

    @property
    def centres(self) -> FloatArray:
        """The means as (K, D)."""
        return self.means.reshape(len(self.means), -1)

    def log_densities(self, pixels: FloatArray) -> FloatArray:
        """Return the (K, m) log density of each pixel in each state; 0 if it shows nothing."""
        logs = np.zeros((len(self.means), len(pixels)))
        for block in self._blocks(pixels):
            squares = np.einsum("kdm,kdm->km", block.white, block.white)
            squares *= -0.5
            squares += block.log_scales[:, None]
            logs[:, block.pixels] = squares
        return logs

    def error_sums(self, pixels: FloatArray, beliefs: FloatArray) -> ErrorSums:
        """Return what the Gaussians are learned from. A pixel that shows nothing is left out."""
        counts, errors = np.zeros(len(self.means)), np.zeros(self.centres.shape)
        squares = np.zeros(self.covariances.shape)
        for chosen, white, lift, _ in self._blocks(pixels):
            weights = beliefs[:, chosen]
            weighted, totals = white * weights[:, None], weights.sum(axis=1)
            counts += totals
            errors += (weighted.sum(axis=2)[:, None] @ lift)[:, 0]
            squares += lift.mT @ (weighted @ white.mT) @ lift
            if lift.shape[1] < lift.shape[2]:
                squares += totals[:, None, None] * (self.covariances - lift.mT @ lift)
        return ErrorSums(counts, errors, squares)

    def filled(self, pixels: FloatArray, beliefs: FloatArray) -> FloatArray:
        """Return the pixels with each missing value replaced by its posterior mean."""
        origin = self.centres[0]  # so that rounding in the beliefs does not scale a large offset
        steps = beliefs.T @ (self.centres - origin)
        for chosen, white, lift, _ in self._blocks(pixels):
            steps[chosen] += np.tensordot(white * beliefs[:, None, chosen], lift, ((0, 1), (0, 1)))
        return np.where(np.isnan(pixels), origin + steps, pixels)

    def draw(self, states: IntArray, rng: np.random.Generator) -> FloatArray:
        """Return a pixel for each of an array of states."""
        pixels = rng.standard_normal((*states.shape, self.centres.shape[1]))
        for state, root in enumerate(np.linalg.cholesky(self.covariances)):
            chosen = states == state
            pixels[chosen] = self.centres[state] + pixels[chosen] @ root.T
        return pixels.reshape(*states.shape, *self.channels)

    def _blocks(self, pixels: FloatArray) -> Iterator[_Block]:
        patterns, pattern = presence_patterns(~np.isnan(pixels))
        size = max(_BLOCK_ENTRIES // self.means.size, 1)
        for index in np.flatnonzero(patterns.any(axis=1)):
            seen, members = patterns[index], np.flatnonzero(pattern == index)
            roots = np.linalg.cholesky(self.covariances[:, seen][:, :, seen])
            whiteners = np.linalg.inv(roots)
            lift = whiteners @ self.covariances[:, seen]
            scales = roots.diagonal(axis1=1, axis2=2) * math.sqrt(2 * math.pi)
            for first in range(0, len(members), size):
                run = slice(first, first + size)
                chosen = run if len(patterns) == 1 else members[run]
                errors = pixels[chosen].T[seen] - self.centres[:, seen, None]
                white = whiteners @ errors if seen.sum() > 1 else whiteners * errors
                yield _Block(chosen, white, lift, -np.log(scales).sum(axis=1))
