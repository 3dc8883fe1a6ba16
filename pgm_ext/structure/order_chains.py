"""Tempered Markov chains over orders, and the best network that their orders lead to.

The moves are in the kernel `trees_orders`. This module tunes the temperatures, keeps the cost
of a sweep bounded, and holds the running means from which the standard errors come.

References
----------
Syed, Bouchard-Côté, Deligiannidis and Doucet, "Non-reversible parallel tempering: a scalable highly
parallel MCMC scheme".
Duffield, Lund and Thorup, "Priority sampling for estimation of arbitrary subset sums", 2007.
"""

import itertools
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pgm_ext._kernels.trees_orders import Orders
from pgm_ext._utils.numerics import draw_key
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.learning.dags.constraints import random_order
from pgm_ext.structure.families import Families

FAMILIES_PER_COLUMN = 1000
"""The fewest that a chain subsamples to. They add about 0.01 of noise to its edge probabilities."""

_HOTTEST_BETA = 0.01
_TUNING_ROUNDS = 4
# Enough pilot orders that each family is allowed by some, in under a second on the widest tables.
_PILOT_CHAINS, _PILOT_TEMPERATURES, _PILOT_SWEEPS = 4, 3, 8
_DEFENSIVE_MASS = 0.25  # spread evenly, to bound the weight of a family that the pilot underrates
_ANNEALING_BETAS, _ANNEALING_SWEEPS = (1.0, 2.0, 4.0, 16.0, 256.0), 10


def order_kernel(families: Families, rng: np.random.Generator, maximise: bool = False) -> Orders:
    """Return the compiled moves on orders, with a random stream of their own."""
    arrays = families.starts, families.candidates, families.masks, families.scores
    return Orders(*arrays, families.required, maximise, draw_key(rng))


@dataclass(frozen=True, eq=False)
class Chain:
    """One chain between runs.

    Attributes
    ----------
    families, rng
        The parent sets that it sums over, and its source of randomness.
    orders, betas
        Its present order at each inverse temperature, the posterior's first.
    visited
        The order after each sweep that was kept.
    means
        (2, 2, n, n): for each half of `visited`, the probabilities of edges and of blankets.
    """

    families: Families
    rng: np.random.Generator
    orders: IntArray
    betas: FloatArray
    visited: IntArray
    means: FloatArray

    @classmethod
    def run(
        cls,
        families: Families,
        rng: np.random.Generator,
        n_temperatures: int,
        burn_in: int,
        n_samples: int,
    ) -> Self:
        """Start from random orders, tune the temperatures in `burn_in` sweeps, and sample."""
        kernel = order_kernel(families, rng)
        orders, betas = _random_start(families, n_temperatures, rng)
        betas = _tune(kernel, orders, betas, burn_in)
        visited, _ = kernel.sweep(orders, betas, n_samples)
        means = np.array([kernel.features(half) for half in np.array_split(visited, 2)])
        return cls(families, rng, orders, betas, visited, means)

    def doubled(self, n_temperatures: int) -> Self:
        """Go on for as long again, with a new number of temperatures over the same range."""
        kernel, n_samples = order_kernel(self.families, self.rng), len(self.visited)
        places = np.linspace(0, len(self.betas) - 1, n_temperatures)
        orders = self.orders[places.astype(np.intp)]
        betas = np.exp(np.interp(places, np.arange(len(self.betas)), np.log(self.betas)))
        visited, _ = kernel.sweep(orders, betas, n_samples)
        means = np.array([self.means.mean(axis=0), kernel.features(visited)])
        visited = np.concatenate([self.visited, visited])
        return replace(self, orders=orders, betas=betas, visited=visited, means=means)


def subsample_families(
    families: Families, size: int, n_subsamples: int, rng: np.random.Generator
) -> list[Families]:
    """Return independent subsamples of up to `size` families for each column, by priority sampling.

    Few rows rule few families out, and a sweep costs as much as there are families. One whose mean
    probability over some pilot orders is w has the priority w / u, for a uniform u. With τ the
    highest priority left out, those kept are weighted by max(1, τ / w), so that every sum over
    families stays unbiased.
    """
    if np.diff(families.starts).max() <= size:
        return [families] * n_subsamples
    kernel = order_kernel(families, rng)
    importance = kernel.family_probabilities(_pilot_orders(kernel, families, rng))
    sizes = np.diff(families.starts)
    importance += _DEFENSIVE_MASS / sizes.repeat(sizes)
    n_optional = families.n_parents - families.required.sum(axis=1).repeat(sizes)
    importance[n_optional <= 1] = np.inf  # the first columns of an order have little else

    def subsample() -> Families:
        priorities = importance / (1 - rng.random(len(importance)))
        log_weights = np.zeros(len(importance))
        for own in itertools.starmap(slice, itertools.pairwise(families.starts)):
            if own.stop - own.start > size:
                threshold = np.partition(priorities[own], -size - 1)[-size - 1]
                logs = np.log(threshold / np.minimum(importance[own], threshold))
                log_weights[own] = np.where(priorities[own] > threshold, logs, -np.inf)
        return families.reweighted(log_weights)[0]

    return [subsample() for _ in range(n_subsamples)]


def best_families(
    families: Families, samples: list[IntArray], rng: np.random.Generator
) -> IntArray:
    """Return each column's family in the best network found by annealing from each sample."""
    kernel = order_kernel(families, rng, maximise=True)

    def best_of(orders: IntArray) -> IntArray:
        return orders[[families.scores[kernel.choose(orders)].sum(axis=1).argmax()]]

    seen = []
    for orders in samples:
        current = best_of(orders)
        seen.append(current.copy())
        for beta in _ANNEALING_BETAS:
            seen.append(kernel.sweep(current, np.array([beta]), _ANNEALING_SWEEPS)[0])
    chosen: IntArray = kernel.choose(best_of(np.concatenate(seen)))[0]
    return chosen


def _random_start(
    families: Families, n_temperatures: int, rng: np.random.Generator
) -> tuple[IntArray, FloatArray]:
    orders = np.array([random_order(families.required, rng) for _ in range(n_temperatures)])
    return orders, np.geomspace(1, _HOTTEST_BETA, n_temperatures)


def _pilot_orders(kernel: Orders, families: Families, rng: np.random.Generator) -> IntArray:
    """Return the orders of a few short chains, at temperatures from the posterior to the prior."""
    seen = []
    for _ in range(_PILOT_CHAINS):
        orders, betas = _random_start(families, _PILOT_TEMPERATURES, rng)
        for _ in range(_PILOT_SWEEPS):
            kernel.sweep(orders, betas, 1)
            seen.append(orders.copy())
    return np.concatenate(seen)


def _tune(kernel: Orders, orders: IntArray, betas: FloatArray, n_sweeps: int) -> FloatArray:
    """Sweep in place; return inverse temperatures whose exchanges are rejected equally often."""
    for _ in range(_TUNING_ROUNDS):
        _, rejections = kernel.sweep(orders, betas, -(-n_sweeps // _TUNING_ROUNDS))
        barrier = np.r_[0, np.cumsum(rejections + 1e-3)]  # strictly rising, to be inverted
        betas = np.exp(np.interp(np.linspace(0, barrier[-1], len(betas)), barrier, np.log(betas)))
    return betas
