"""The moves of the local search for a start: new means for some or all of the chains."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.learning.em import EngineFactory
from pgm_ext.models.factorial_hmm.fitting.jumps import Chain, fit_jumps
from pgm_ext.models.factorial_hmm.parameters import FactorialParameters
from pgm_ext.networks.chains import CoupledChains

Move: TypeAlias = Callable[[FactorialParameters], FactorialParameters]

_LLOYD_ITERATIONS = 5
_MOST_JUMP_STATES = 5  # reading a chain off the jumps takes time in K⁴

# These were tuned on planted models of four to eight chains.
_MOST_REDRAWN = 2
_CLUSTER_STAY = 0.9  # discounts the self-transitions of a k-means, whose labels are rough
_N_MODE_POINTS, _MOST_MODES = 300, 12
_LEAST_MODE = 0.25  # of the highest density
_MODE_RADIUS = 2  # in standard deviations of a jump's noise
_SCREENED_STEPS = 200


class Proposer:
    """Draws the means of chains from the (T, D) `values`, in the structure of `origin`."""

    def __init__(
        self,
        origin: FactorialParameters,
        floors: FloatArray,
        values: FloatArray,
        engine: EngineFactory,
        rng: np.random.Generator,
    ) -> None:
        self.origin, self.floors, self.values = origin, floors, values
        self.engine, self.rng = engine, rng
        self.scale = np.sqrt(np.maximum(origin.covariance.diagonal(), floors))
        self.filled = fill(values, origin.means[0][0])

    def moves(self, use_jumps: bool) -> list[Move]:
        """Return the moves to try in turn, each from the best model so far."""
        recluster = partial(self._from_residual, from_jumps=False)
        split = self._split_state if self.origin.sizes.max() > 2 else recluster
        if not use_jumps:
            return [recluster, self._restart, split]
        reread = partial(self._from_residual, from_jumps=True)
        return [recluster, self._from_jumps, split, reread, recluster, self._restart]

    def afresh(self, from_jumps: bool) -> FactorialParameters:
        """Draw every chain."""
        return self._redraw(self.origin, self._shuffled(), self.filled, from_jumps)

    def _restart(self, _: FactorialParameters) -> FactorialParameters:
        return self.afresh(from_jumps=False)

    def _from_jumps(self, parameters: FactorialParameters) -> FactorialParameters:
        """Fit all chains to the jumps again, all but a few starting from their present means."""
        order, means = self._shuffled(), list(parameters.means)
        for m in order[-self.rng.integers(1, _MOST_REDRAWN + 1) :]:
            means[m] = np.zeros_like(means[m])
        return self._redraw(parameters, order, self.filled, True, means)

    def _from_residual(
        self, parameters: FactorialParameters, from_jumps: bool
    ) -> FactorialParameters:
        """Draw a few chains again, to explain what the others leave."""
        marginals = stacked_marginals(self.engine, parameters, self.values)
        order = self._shuffled()
        chains = order[: self.rng.integers(1, _MOST_REDRAWN + 1)]
        kept = ~np.isin(np.repeat(np.arange(len(order)), parameters.sizes), chains)
        target = self.filled - marginals[:, kept] @ np.vstack(parameters.means)[kept]
        return self._redraw(parameters, chains, target, from_jumps)

    def _split_state(self, parameters: FactorialParameters) -> FactorialParameters:
        """Halve a state that fits poorly, by giving up the least visited other one of its chain."""
        marginals = stacked_marginals(self.engine, parameters, self.values)
        errors = (self.filled - marginals @ np.vstack(parameters.means)) / self.scale
        visits, losses = marginals.sum(axis=0), marginals.T @ (errors**2).sum(axis=1)
        first = np.repeat(parameters.offsets[:-1], parameters.sizes)
        sizes = np.repeat(parameters.sizes, parameters.sizes)
        # The loss beyond the state's fair part, with some chance in it so that retries differ.
        excess = (losses - visits * losses.sum() / visits.sum()) * self.rng.random(len(visits))
        state = int(np.where(sizes > 2, excess, -np.inf).argmax())
        m, kept = parameters.offsets.searchsorted(state, side="right") - 1, state - first[state]
        own = visits[first[state] :][: sizes[state]]
        spare = np.where(np.arange(len(own)) == kept, np.inf, own).argmin()

        means, transitions = list(parameters.means), list(parameters.transitions)
        step = self.rng.multivariate_normal(
            np.zeros(len(self.scale)), parameters.covariance, method="cholesky"
        )
        means[m] = means[m].copy()
        means[m][[kept, spare]] = means[m][kept] + [step, -step]
        stay = transitions[m][kept, kept] * _CLUSTER_STAY
        transitions[m] = (1 - stay) / len(own) + stay * np.eye(len(own))
        return replace(
            parameters, start=self.origin.start, transitions=tuple(transitions), means=tuple(means)
        )

    def _shuffled(self) -> list[int]:
        return self.rng.permutation(len(self.origin.names)).tolist()

    def _redraw(
        self,
        parameters: FactorialParameters,
        chains: list[int],
        target: FloatArray,
        from_jumps: bool,
        guesses: Sequence[FloatArray] | None = None,
    ) -> FactorialParameters:
        """Explain `target` by `chains`. Any that the jumps do not show is a k-means of the rest."""
        means, transitions = list(parameters.means), list(parameters.transitions)
        centre = target.mean(axis=0)
        residuals = (target - centre) / self.scale
        found, jump_noise = self._read_jumps(residuals, chains if from_jumps else [], guesses)
        for m in sorted(chains, key=lambda m: m not in found):
            size = len(means[m])
            levels, path = found.get(m) or cluster(residuals, size, self.rng)
            residuals = residuals - levels[path]
            means[m] = levels * self.scale
            transitions[m] = sticky(path, size, 1 if m in found else _CLUSTER_STAY)
        noise = np.mean(residuals**2, axis=0) if jump_noise is None else jump_noise
        noise = np.maximum(noise * self.scale**2, self.floors)
        variances = None
        if parameters.state_variances is not None:
            noise = np.maximum(noise / (len(means) + 1), self.floors)
            variances = tuple(np.full(len(levels), noise[0]) for levels in means)
        proposal = replace(
            self.origin,
            transitions=tuple(transitions),
            covariance=np.diag(noise),
            state_variances=variances,
        )
        offsets = [0.0] if jump_noise is None else self._modes(residuals, jump_noise)
        rivals = [
            replace(proposal, means=(means[0] + centre + offset * self.scale, *means[1:]))
            for offset in offsets
        ]
        return max(rivals, key=self._screen) if len(rivals) > 1 else rivals[0]

    def _read_jumps(
        self, residuals: FloatArray, chains: list[int], guesses: Sequence[FloatArray] | None
    ) -> tuple[dict[int, Chain], FloatArray | None]:
        """Return those of `chains` that visit all their states, and if any does, a jump's noise."""
        sizes = self.origin.sizes
        chains = [m for m in chains if 1 < sizes[m] <= _MOST_JUMP_STATES]
        if not chains or len(residuals) == 1:
            return {}, None
        guesses = guesses or [np.zeros_like(means) for means in self.origin.means]
        fits, noise = fit_jumps(
            np.where(np.isnan(self.values), np.nan, residuals),
            [np.ascontiguousarray(guesses[m] - guesses[m][0]) / self.scale for m in chains],
            self.floors / self.scale**2,
            self.rng,
        )
        pairs = zip(chains, fits, strict=True)
        found = {m: chain for m, chain in pairs if len(np.unique(chain.path)) == sizes[m]}
        return found, noise if found else None

    def _modes(self, residuals: FloatArray, variances: FloatArray) -> list[FloatArray]:
        """Return the commonest residuals, of which one is the constant that jumps leave open.

        A path is wrong for a while after each jump that it misses, so their mean would be biased.
        """
        points = residuals[self.rng.permutation(len(residuals))[:_N_MODE_POINTS]]
        distances = cdist(points, points, "seuclidean", V=variances) ** 2 / len(variances)
        densities = np.exp(-distances / 2).sum(axis=1)
        least, modes = _LEAST_MODE * densities.max(), list[FloatArray]()
        while len(modes) < _MOST_MODES and densities.max() >= least:
            modes.append(points[densities.argmax()])
            densities[distances[densities.argmax()] < _MODE_RADIUS**2] = 0
        return modes

    def _screen(self, parameters: FactorialParameters) -> float:
        """Return the log-likelihood of a few steps."""
        return self.engine(CoupledChains(parameters, self.values[:_SCREENED_STEPS])).log_partition()


def cluster(points: FloatArray, size: int, rng: np.random.Generator) -> Chain:
    """Return the centres and labels of k-means, seeded as in k-means++."""
    centres = points[rng.integers(len(points), size=1)]
    weights = np.full(len(points), np.inf)
    for _ in range(size - 1):
        distances = ((points - centres[-1]) ** 2).sum(axis=1) + np.finfo(float).tiny
        weights = np.minimum(weights, distances)
        centres = np.vstack([centres, rng.choice(points, p=weights / weights.sum())])
    for _ in range(_LLOYD_ITERATIONS):
        members = np.arange(size)[:, None] == _nearest(points, centres)
        counts = members.sum(axis=1, keepdims=True)
        centres = np.where(counts > 0, members @ points / np.maximum(counts, 1), centres)
    return Chain(centres, _nearest(points, centres))


def sticky(path: IntArray, size: int, trust: float = _CLUSTER_STAY) -> FloatArray:
    """Return transitions that stay about as often as a path does, and otherwise go anywhere."""
    stay = np.sum(np.diff(path) == 0) / len(path) * trust
    return np.asarray((1 - stay) / size + stay * np.eye(size))


def stacked_marginals(
    engine: EngineFactory, parameters: FactorialParameters, values: FloatArray
) -> FloatArray:
    """Return the (T, N) marginals of the stacked states."""
    marginals = engine(CoupledChains(parameters, values)).infer(show_progress=False).marginals
    return marginals[:, np.arange(marginals.shape[2]) < parameters.sizes[:, None]]


def fill(values: FloatArray, centre: FloatArray) -> FloatArray:
    """Give each missing cell its column's last value, or before the first, its `centre`."""
    return np.asarray(pd.DataFrame(values).ffill().fillna(pd.Series(centre)))


def _nearest(points: FloatArray, centres: FloatArray) -> IntArray:
    return cdist(points, centres, "sqeuclidean").argmin(axis=1)
