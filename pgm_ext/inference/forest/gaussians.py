"""Independent Gaussian beliefs about the positions of a forest's nodes. Nodes are the last axis."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from pgm_ext._kernels import forest_sweeps
from pgm_ext._utils.types import BoolArray, FloatArray
from pgm_ext.networks.forest_layers import Candidates, ForestLayer
from pgm_ext.networks.forest_positions import Geometry

_LOG_2PI = math.log(2 * math.pi)
_NUDGE = 1e-3  # in standard deviations of a link


class _Gaussian(NamedTuple):
    covariance: FloatArray
    precision: FloatArray
    whitener: FloatArray  # W, with WᵀW the precision
    log_volume: float  # log det(2π covariance)

    @classmethod
    def of(cls, covariance: FloatArray) -> Self:
        factor = np.linalg.cholesky(covariance)
        whitener = np.linalg.inv(factor)
        log_volume = len(factor) * _LOG_2PI + 2 * np.log(factor.diagonal()).sum()
        return cls(covariance, whitener.T @ whitener, whitener, log_volume)


class Scatter(NamedTuple):
    """What the covariances are learned from, per layer below the top."""

    n_links: FloatArray  # (L - 1,): the expected number of nodes with a parent
    squares: FloatArray  # (L - 1, D, D): the sum of their expected (child - parent)²


class Positions:
    """The beliefs N(mean, spread), and their part in the bound.

    A node is placed if it is a leaf with a known position, or a candidate of a placed node. The
    others' positions integrate to one under every forest, so they are left out of the bound.

    Attributes
    ----------
    means, spreads
        Per layer from the top, (D, n) and (D, D, n). Means are relative to the top layer's root
        mean, so that a distant origin costs no digits.
    """

    def __init__(self, layers: Sequence[ForestLayer], geometry: Geometry, leaves: FloatArray):
        self.layers, self.geometry = layers, geometry
        self._origin = geometry.root_means[0][:, None]
        self._root_means = geometry.root_means[..., None] - self._origin
        self._roots = list(map(_Gaussian.of, geometry.root_covariances))
        self.widen(np.ones(len(layers) - 1))
        known = np.ascontiguousarray(leaves.reshape(-1, geometry.n_axes).T) - self._origin
        self._placed = _find_placed(layers, ~np.isnan(known[0]))
        self.means = [*(np.zeros((len(known), x.n_nodes)) for x in layers[:-1])]
        self.means.append(np.where(self._placed[-1], known, 0.0))
        square = (geometry.n_axes, geometry.n_axes)
        self.spreads = [np.broadcast_to(0.0, (*square, layer.n_nodes)) for layer in layers]
        self._entropies = [0.0] * len(layers)

    def widen(self, factors: FloatArray) -> None:
        """Work with the geometry's covariances times a factor per layer below the top."""
        widened = self.geometry.covariances * factors[:, None, None]
        self._links = [self._roots[0], *map(_Gaussian.of, widened)]  # the top has no links

    def pool(self, choices: Sequence[FloatArray]) -> None:
        """Put each hidden node at the mean of its children, from the leaves up."""
        for depth in range(len(self.layers) - 2, -1, -1):
            sums, counts = self._children(depth, choices)
            self.means[depth] = np.where(
                counts > 0, sums / np.where(counts > 0, counts, 1), self._root_means[depth]
            )

    def nudge(self, rng: np.random.Generator, n_images: int) -> None:
        """Part nodes that have the same children, by a small step that all the images share."""
        for means, below in zip(self.means, self._links[1:], strict=False):
            noise = rng.standard_normal((len(means), means.shape[1] // n_images))
            means += np.tile(_NUDGE * np.linalg.solve(below.whitener, noise), n_images)

    def update(self, choices: Sequence[FloatArray]) -> float:
        """Maximise the bound a layer at a time; return the longest step, in standard deviations."""
        old = self.means[:-1]
        depths = range(len(old))
        precisions = [self._update_layer(depth, choices) for depth in reversed(depths)][::-1]
        self._shift_trees(choices, precisions, old)
        longest = 0.0
        for depth in depths:
            steps = (self.means[depth] - old[depth]) * self._placed[depth]
            longest = max(longest, (_times(precisions[depth], steps) * steps).sum(axis=0).max())
        return math.sqrt(longest)

    def entropy(self) -> float:
        """Return the entropy of the placed hidden nodes, as of the last update."""
        return math.fsum(self._entropies)

    def log_priors(self) -> list[FloatArray]:
        """Return each layer's `log_prior` plus the expected log density of each choice."""
        return [self._log_prior(depth) for depth in range(len(self.layers))]

    def scatter(self, choices: Sequence[FloatArray]) -> Scatter:
        """Return the statistics of the placed nodes' links."""
        n_links, squares = np.zeros(len(self.layers) - 1), np.zeros(self.geometry.covariances.shape)
        for depth, layer in enumerate(self.layers[1:], start=1):
            weights = choices[depth][:-1] * self._placed[depth]
            gaps = _gaps(self.means[depth - 1], layer.candidates, self.means[depth])
            n_links[depth - 1] = weights.sum()
            squares[depth - 1] = (
                np.tensordot(gaps * weights, gaps, ((1, 2), (1, 2)))
                + np.einsum("abn,n->ab", self.spreads[depth], weights.sum(axis=0))
                + self.spreads[depth - 1] @ self._children(depth - 1, choices)[1]
            )
        return Scatter(n_links, squares)

    def moments(self, choices: Sequence[FloatArray]) -> tuple[list[FloatArray], list[FloatArray]]:
        """Return every node's mean and covariance; one that is not placed follows its parents."""
        means, spreads = [x.copy() for x in self.means], [x.copy() for x in self.spreads]
        for depth, layer in enumerate(self.layers):
            [free] = np.nonzero(~self._placed[depth])
            slots, weights = layer.candidates[:, free], choices[depth][:, free]
            mean = self._root_means[depth] * weights[-1]
            mean += (means[depth - 1][:, slots] * weights[:-1]).sum(axis=1)
            gaps, root_gaps = _gaps(means[depth - 1], slots, mean), self._root_means[depth] - mean
            linked = gaps[:, None] * gaps + spreads[depth - 1][..., slots]
            linked += self._links[depth].covariance[..., None, None]
            rooted = root_gaps[:, None] * root_gaps + self._roots[depth].covariance[..., None]
            means[depth][:, free] = mean
            spreads[depth][..., free] = (linked * weights[:-1]).sum(axis=2) + rooted * weights[-1]
        return [mean + self._origin for mean in means], spreads

    def _children(self, depth: int, choices: Sequence[FloatArray]) -> tuple[FloatArray, FloatArray]:
        """Return the expected sum of the means of each node's placed children, and their number."""
        placed = self._placed[depth + 1]
        values = np.vstack([self.means[depth + 1] * placed, placed])
        sums = np.zeros((len(values), self.layers[depth].n_nodes))
        forest_sweeps.send(self.layers[depth + 1].candidates, choices[depth + 1], values, sums)
        return sums[:-1], sums[-1]

    def _parents_pull(self, depth: int, own: FloatArray, above: FloatArray) -> FloatArray:
        seen = above.take(self.layers[depth].candidates, axis=1)
        return self._links[depth].precision @ np.einsum("acn,cn->an", seen, own[:-1])

    def _update_layer(self, depth: int, choices: Sequence[FloatArray]) -> FloatArray:
        """Give a layer its best Gaussians, with the other layers fixed; return their precisions."""
        own, (sums, counts) = choices[depth], self._children(depth, choices)
        link, root, below = self._links[depth], self._roots[depth], self._links[depth + 1]
        pulls = self._parents_pull(depth, own, self.means[depth - 1]) + below.precision @ sums
        pulls += root.precision @ self._root_means[depth] * own[-1]
        parts = np.stack([link.precision, root.precision, below.precision], axis=-1)
        precisions = parts @ np.stack([own[:-1].sum(axis=0), own[-1], counts])
        self.spreads[depth], log_determinants = _invert(precisions)
        self.means[depth] = _times(self.spreads[depth], pulls)
        entropies = 0.5 * (len(pulls) * (_LOG_2PI + 1) - log_determinants)
        self._entropies[depth] = entropies @ self._placed[depth]
        return precisions

    def _shift_trees(
        self, choices: Sequence[FloatArray], precisions: list[FloatArray], old: list[FloatArray]
    ) -> None:
        """Move all the means together, after a pass upwards has taken them from `old`.

        Nodes that are tightly linked only creep when they move a layer at a time. This is Newton's
        step with each node coupled to its likeliest parent alone, which makes it a solve on a tree.
        The couplings left out are dominated by the diagonal, so the step never lowers the bound.
        """
        if len(old) < 2:
            return
        stiffness = [matrices.copy() for matrices in precisions]
        forces = [np.zeros(old[0].shape)] + [
            self._parents_pull(depth, choices[depth], self.means[depth - 1] - old[depth - 1])
            for depth in range(1, len(old))
        ]
        eliminated = []
        for depth in range(len(old) - 1, 0, -1):
            links, link = choices[depth][:-1], self._links[depth].precision
            weights = links.max(axis=0, initial=0, keepdims=True) * self._placed[depth]
            parents = _likeliest(self.layers[depth].candidates, links)
            inverses = _invert(stiffness[depth])[0]
            steps, gains = _times(inverses, forces[depth]), link @ inverses * weights
            forest_sweeps.send(parents, weights, link @ steps, forces[depth - 1])
            relief = -(link @ gains.reshape(len(link), -1)).reshape(link.size, -1)
            forest_sweeps.send(
                parents, weights, relief, stiffness[depth - 1].reshape(link.size, -1)
            )
            eliminated.append((depth, parents[0], steps, gains))
        shifts = _times(_invert(stiffness[0])[0], forces[0])
        self.means[0] += shifts
        for depth, parent, steps, gains in reversed(eliminated):
            shifts = steps + _times(gains, shifts.take(parent, axis=1))
            self.means[depth] += shifts

    def _log_prior(self, depth: int) -> FloatArray:
        layer, link, root = self.layers[depth], self._links[depth], self._roots[depth]
        costs = np.empty(layer.log_prior.shape)  # -2 E log N(position | choice)
        gaps = root.whitener @ (self.means[depth] - self._root_means[depth])
        costs[-1] = np.einsum("an,an->n", gaps, gaps) + self._blur(depth, root) + root.log_volume
        if layer.n_candidates:
            above, own = (link.whitener @ means for means in self.means[depth - 1 : depth + 1])
            gaps = _gaps(above, layer.candidates, own)
            np.einsum("acn,acn->cn", gaps, gaps, out=costs[:-1])
            costs[:-1] += np.take(self._blur(depth - 1, link), layer.candidates)
            costs[:-1] += self._blur(depth, link) + link.log_volume
        costs *= -0.5 * self._placed[depth]
        costs += layer.log_prior
        return costs

    def _blur(self, depth: int, gaussian: _Gaussian) -> FloatArray:
        """Return tr(precision · spread) for each node."""
        if depth == len(self.layers) - 1:
            return np.zeros(1)
        return np.einsum("ab,abn->n", gaussian.precision, self.spreads[depth])


def _find_placed(layers: Sequence[ForestLayer], leaves: BoolArray) -> list[BoolArray]:
    placed = [leaves]
    for above, layer in zip(layers[-2::-1], layers[::-1], strict=False):
        reached = layer.candidates[layer.is_edge & placed[-1]]
        placed.append(np.bincount(reached, minlength=above.n_nodes) > 0)
    return placed[::-1]


def _likeliest(candidates: Candidates, links: FloatArray) -> Candidates:
    """Return each node's most probable candidate, as (1, n); node 0 if the layer has none."""
    if not len(candidates):
        return np.zeros((1, candidates.shape[1]), dtype=np.int32)
    return np.take_along_axis(candidates, links.argmax(axis=0)[None], axis=0)


def _times(matrices: FloatArray, vectors: FloatArray) -> FloatArray:
    return np.einsum("abn,bn->an", matrices, vectors)


def _gaps(above: FloatArray, candidates: Candidates, own: FloatArray) -> FloatArray:
    """Return the (D, C, n) vectors from each node to its candidates."""
    gaps = above.take(candidates, axis=1)
    gaps -= own[:, None]
    return gaps


def _invert(matrices: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the inverses and log determinants of (D, D, n) positive definite matrices.

    Gauss-Jordan elimination on all at once is many times faster than a LAPACK call on each.
    """
    inverses, log_determinants = matrices.copy(), np.zeros(matrices.shape[-1])
    for axis in range(len(matrices)):
        column = inverses[:, axis].copy()
        log_determinants += np.log(column[axis])
        inverses[:, axis] = 0
        inverses[axis, axis] = 1
        row = inverses[axis] / column[axis]
        inverses -= column[:, None] * row
        inverses[axis] = row
    return inverses, log_determinants
