"""Slow chains, read off the jumps of their sum.

The jump y_t - y_{t-1} is the sum of the chains' own jumps, of which most are zero. So one chain can
be fitted to the jumps while the others are unknown: they count as occasional outliers, whereas in
the series itself they hide it at every step. Taking out each chain's jumps in turn (backfitting)
then resolves the steps at which several moved.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh
from scipy.spatial.distance import cdist
from scipy.special import expit, logit

from pgm_ext._kernels.chains_jumps import best_path
from pgm_ext._utils.types import FloatArray, IntArray

# These were tuned on planted models of four to eight chains.
_N_SWEEPS = 3
_N_DRAWN = 32  # jumps that are tried as each new level
_N_NEIGHBOURS, _MEAN_SHIFT_STEPS = 200, 2
_NOISE_ITERATIONS = 25
_FIRST_INLIERS = (0.05, 0.7)  # bounds on the fraction of jumps that are first taken for noise
_RIDGE = 1e-3  # keeps the covariance of collinear columns invertible
_LEAST_WEIGHT = 1e-3  # of either kind of jump


class Chain(NamedTuple):
    """A chain's part in a series."""

    levels: FloatArray  # (K, D), up to a constant
    path: IntArray  # (T,)


def fit_jumps(
    values: FloatArray, levels: list[FloatArray], floors: FloatArray, rng: np.random.Generator
) -> tuple[list[Chain], FloatArray]:
    """Return chains that explain the jumps of `values`, and the (D,) variances of a jump's noise.

    `values` is (T, D) with T > 1, and NaN for missing cells. A chain keeps its `levels`, of which
    it has two or more, until drawn ones do better. `floors` holds the least variances.
    """
    jumps, axes = np.diff(values, axis=0), np.eye(len(floors))
    if len(axes) > 1 and not np.isnan(jumps).any():
        axes = _Jumps(jumps, floors, len(levels), rng).uncorrelated_axes()
        jumps = jumps @ axes
    residual = _Jumps(jumps, floors @ axes**2, len(levels), rng)
    chains = [Chain(start @ axes, np.zeros(len(values), np.intp)) for start in levels]
    for sweep in range(_N_SWEEPS):
        for m, chain in enumerate(chains):
            residual.add(chain, 1)
            candidates = [chain.levels]
            if sweep or not chain.levels.any():  # known chains first claim their own jumps
                candidates.append(residual.draw_levels(len(chain.levels)))
            chains[m] = residual.refine(np.stack(candidates))
            residual.add(chains[m], -1)
            residual.estimate_noise()
    inverse = np.linalg.inv(axes)
    return [Chain(c.levels @ inverse, c.path) for c in chains], residual.noise @ inverse**2


class _Jumps:
    """The unexplained jumps, as a mixture of narrow noise and wide outliers, both of mean zero."""

    def __init__(
        self, jumps: FloatArray, floors: FloatArray, n_chains: int, rng: np.random.Generator
    ) -> None:
        self.seen, self.floors, self.rng = ~np.isnan(jumps), floors, rng
        self.jumps = np.ascontiguousarray(np.nan_to_num(jumps))
        self.spread = self._variances(np.ones(len(jumps)))
        sizes = self.jumps**2 @ (1 / self.spread)
        inliers = np.exp(rng.uniform(*np.log(_FIRST_INLIERS)))
        self._fit_mixture((sizes > np.quantile(sizes, inliers)).astype(float))
        for _ in range(_NOISE_ITERATIONS):
            self.estimate_noise()
        self.move = min(0.5, 1 - (1 - self.rate) ** (1 / n_chains))

    def uncorrelated_axes(self) -> FloatArray:
        """Return as columns the axes along which neither the noise nor the outliers correlate."""
        inliers = 1 - self._outliers(self.jumps)
        noise = self.jumps.T * inliers @ self.jumps / max(inliers.sum(), 1)
        noise += np.diag(_RIDGE * self.noise)
        return np.asarray(eigh(self.jumps.T @ self.jumps, noise)[1])

    def add(self, chain: Chain, sign: int) -> None:
        """Put a chain's jumps back, or with `sign` -1 take them out."""
        self.jumps += sign * self.seen * np.diff(chain.levels[chain.path], axis=0)

    def estimate_noise(self) -> None:
        """Run an iteration of EM on the mixture."""
        self._fit_mixture(self._outliers(self.jumps))

    def draw_levels(self, size: int) -> FloatArray:
        """Add one level at a time, an outlying jump away from an earlier one, keeping the best."""
        drawn = self._draw_jumps()
        levels = np.zeros_like(self.jumps[:1])
        for n in range(1, size):
            steps = np.vstack([drawn, -drawn]) if n > 1 else drawn
            new = np.vstack(list(levels[:, None] + steps))
            levels, _ = self.refine(np.hstack([np.tile(levels, (len(new), 1, 1)), new[:, None]]))
        return levels

    def refine(self, candidates: FloatArray) -> Chain:
        """Return the best candidate, after a least-squares fit to its moves, and its path."""
        winner, path = best_path(
            candidates, self.jumps, self.narrow, self.wide, self.log_odds, self.move
        )
        levels = candidates[winner]
        design = np.diff(np.eye(len(levels))[path], axis=0)
        errors = self.seen * (self.jumps - design @ levels)
        weighted = design.T * (1 - self._outliers(errors))
        return Chain(levels + np.linalg.lstsq(weighted @ design, weighted @ errors, 1e-6)[0], path)

    def _draw_jumps(self) -> FloatArray:
        """Draw outlying jumps, and take out their noise by mean shift."""
        weights = self._outliers(self.jumps) + np.finfo(float).tiny
        points = self.rng.choice(self.jumps, _N_NEIGHBOURS, p=weights / weights.sum())
        drawn, points = points[:_N_DRAWN], np.vstack([points, -points])
        for _ in range(_MEAN_SHIFT_STEPS):
            kernel = np.exp(-cdist(drawn, points, "sqeuclidean", w=1 / self.noise) / 2)
            drawn = np.asarray(kernel @ points / kernel.sum(axis=1, keepdims=True))
        return drawn

    def _outliers(self, errors: FloatArray) -> FloatArray:
        """Return each step's responsibility under the wide component."""
        return np.asarray(expit(self.log_odds + ((self.narrow - self.wide) * errors**2).sum(1) / 2))

    def _fit_mixture(self, outliers: FloatArray) -> None:
        self.noise = noise = self._variances(1 - outliers)
        spread = np.maximum(self._variances(outliers), np.maximum(self.spread, noise))
        self.rate = float(np.clip(outliers.mean(), _LEAST_WEIGHT, 1 - _LEAST_WEIGHT))
        self.narrow = np.ascontiguousarray(self.seen / noise)
        self.wide = np.ascontiguousarray(self.seen / spread)
        self.log_odds = logit(self.rate) + self.seen @ np.log(noise / spread) / 2

    def _variances(self, weights: FloatArray) -> FloatArray:
        variances = weights @ self.jumps**2 / np.maximum(weights @ self.seen, _LEAST_WEIGHT)
        return np.maximum(variances, 2 * self.floors)
