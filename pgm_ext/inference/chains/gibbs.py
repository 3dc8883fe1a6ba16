"""Blocked Gibbs sampling on coupled chains."""

import numpy as np

from pgm_ext._kernels import chains_sweeps
from pgm_ext._utils.numerics import draw_key, safe_log
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.inference.chains.layout import ChainLayout, noise_to_signal, summed_responses
from pgm_ext.inference.engines.gibbs import Gibbs
from pgm_ext.inference.max_product import MOST_ICM_SWEEPS
from pgm_ext.inference.sampling import Sampler, SamplingSolver
from pgm_ext.networks.chains import ChainStatistics, CoupledChains
from pgm_ext.networks.evidence import Evidence

_WIDEST_PAIR = 36  # joint states; a block's cost grows with their square


class _PathSampler(Sampler):
    """Redraws the whole paths of random pairs of chains, so that two can trade places."""

    def __init__(self, layout: ChainLayout, paths: IntArray, rng: np.random.Generator) -> None:
        self._layout, self._paths, self._rng = layout, paths, rng
        width = min(int(np.sort(np.diff(layout.offsets))[-2:].prod()), _WIDEST_PAIR)
        self._kernel = chains_sweeps.Paths(layout, paths, width)

    def sweep(self, beta: float = 1.0, sums: FloatArray | None = None) -> None:
        order = self._rng.permutation(len(self._paths))
        self._kernel.sweep(order, beta, draw_key(self._rng), sums)

    def icm(self) -> None:
        # Any one sweep tries only some of the pairs, so one that gains nothing is not the end.
        value, n_idle = self.log_weight(), 0
        for _ in range(MOST_ICM_SWEEPS):
            self._kernel.sweep(self._rng.permutation(len(self._paths)), 1, 0, maximise=True)
            before, value = value, self.log_weight()
            n_idle = 0 if value > before else n_idle + 1
            if n_idle >= min(2 * len(self._paths), 10):
                break

    def states(self) -> IntArray:
        return self._paths.T.flatten()

    def log_weight(self) -> float:
        layout, stacked = self._layout, self._stacked()
        bias = layout.bias[stacked, np.arange(stacked.shape[1])].sum()
        links = safe_log(layout.links[stacked[:, :-1], stacked[:, 1:]]).sum()
        return float(self._log_likelihood(stacked) + bias + links)

    def _log_likelihood(self, stacked: IntArray) -> float:
        output = self._layout.output
        if output.family is not None:
            predictors = np.sum([output.means[output.pattern, path] for path in stacked], axis=0)
            return float(output.family.log_likelihood(output.values, predictors).sum())
        variance = self._variance(stacked)
        misfit = (self._kernel.residuals() ** 2 / variance).sum() + np.log(variance).sum()
        return float(self._layout.log_scale - misfit / 2)

    def statistics(self) -> FloatArray:
        # Counts, not conditionals: an M-step needs moments that come from one distribution.
        layout, stacked = self._layout, self._stacked()
        one_hot = np.zeros(layout.bias.shape)
        np.put_along_axis(one_hot, stacked, 1, axis=0)
        parts = [one_hot, layout.products(one_hot), *layout.transitions(one_hot)]
        if layout.output.variances is not None:
            variance = self._variance(stacked)
            scaled = self._kernel.residuals()[0] / variance
            parts += [one_hot * scaled, one_hot @ (scaled**2 - layout.heard / variance)]
        if layout.output.family is not None:
            parts.append(summed_responses(layout.parameters, stacked.T, layout.output.drivers()))
        return np.concatenate(parts, axis=None)

    def _stacked(self) -> IntArray:
        return self._paths + self._layout.offsets[:-1, None]

    def _variance(self, stacked: IntArray) -> FloatArray:
        """Return each step's whitened variance; 1 where nothing was observed."""
        variances = self._layout.output.variances
        if variances is None:
            return np.ones(1)
        return 1 + self._layout.heard * variances[stacked].sum(axis=0)


@Gibbs.solves(CoupledChains)
class SampledChains(SamplingSolver[CoupledChains]):
    """Forward filtering and backward sampling of pairs of chains: O(TMK²(K² + D)) a sweep.

    Two chains with more than 36 joint states are drawn one at a time.
    """

    def start(
        self, evidence: Evidence, rng: np.random.Generator, states: IntArray | None = None
    ) -> Sampler:
        """Begin at `states`, or else at a draw that heeds the evidence but not the output."""
        layout, shape = ChainLayout(self.network, evidence), self.domain.shape
        self.network.check_rates()
        if states is not None:
            return _PathSampler(layout, states.reshape(shape).T.copy(), rng)
        sampler = _PathSampler(layout, np.zeros(shape[::-1], dtype=np.intp), rng)
        sampler.sweep(0)
        return sampler

    def hottest(self) -> float:
        """Begin where the noise is as wide as the signal."""
        return noise_to_signal(self.network)

    def unflatten(self, statistics: FloatArray) -> ChainStatistics:
        """Cut the statistics into the parts that the sampler joined."""
        sizes = self.network.parameters.sizes.tolist()
        n_states, n_steps = sum(sizes), self.domain.shape[0]
        n_patterns = len(self.network.output.observed)
        lengths = [n_states * n_steps, n_patterns * n_states**2, *(size**2 for size in sizes)]
        marginals, products, *counts, rest = np.split(statistics, np.cumsum(lengths))
        result = ChainStatistics(
            marginals.reshape(n_states, n_steps).T.copy(),
            tuple(table.reshape(size, size) for table, size in zip(counts, sizes, strict=True)),
            products.reshape(n_patterns, n_states, n_states),
        )
        if not rest.size:
            return result
        if self.network.parameters.family is not None:
            return result._replace(responses=rest.reshape(n_states, -1))
        residuals = rest[:-n_states].reshape(n_states, n_steps).T.copy()
        return result._replace(residuals=residuals, excess=rest[-n_states:])
