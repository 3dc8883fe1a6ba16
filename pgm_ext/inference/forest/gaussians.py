"""Independent Gaussian beliefs about the positions of a forest's nodes. Nodes are the last axis."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from pgm_ext._kernels import forest_positions, forest_sweeps
from pgm_ext._utils.types import BoolArray, FloatArray, IntArray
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
        self._root_means = np.ascontiguousarray(geometry.root_means[..., None] - self._origin)
        self._roots = list(map(_Gaussian.of, geometry.root_covariances))
        self.widen(np.ones(len(layers) - 1))
        known = np.ascontiguousarray(leaves.reshape(-1, geometry.n_axes).T) - self._origin
        self._placed = _find_placed(layers, ~np.isnan(known[0]))
        self.means = [*(np.zeros((len(known), x.n_nodes)) for x in layers[:-1])]
        self.means.append(np.where(self._placed[-1], known, 0.0))
        square = (geometry.n_axes, geometry.n_axes)
        self.spreads = [np.zeros((*square, layer.n_nodes)) for layer in layers]
        self._leaf_values = self._values(-1)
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

    def slide(self, choices: Sequence[FloatArray]) -> None:
        """Move each tree of hidden nodes as one body, by a step that never lowers the bound.

        A tree with no leaves and with uncertain links drifts for thousands of updates otherwise.
        """
        trees, n_trees = self._number_trees(choices)
        n_axes = self.geometry.n_axes
        forces, stiffness = np.zeros((n_trees + 1, n_axes)), np.zeros((n_trees + 1, n_axes, n_axes))

        def pull(ends: IntArray, weights: FloatArray, gaps: FloatArray, by: _Gaussian) -> None:
            sums = [np.bincount(ends, weights * row, n_trees + 1) for row in (1, *gaps)]
            stiffness[:] += np.multiply.outer(sums[0], by.precision)
            forces[:] += np.transpose(sums[1:]) @ by.precision

        for depth, (layer, means) in enumerate(zip(self.layers, self.means, strict=True)):
            weights = choices[depth] * self._placed[depth]
            pull(trees[depth], weights[-1], self._root_means[depth] - means, self._roots[depth])
            slots, nodes = np.nonzero(trees[depth - 1][layer.candidates] != trees[depth])
            parents, links = layer.candidates[slots, nodes], weights[slots, nodes]
            gaps = self.means[depth - 1][:, parents] - means[:, nodes]
            pull(trees[depth][nodes], links, gaps, self._links[depth])
            pull(trees[depth - 1][parents], links, -gaps, self._links[depth])
        steps = np.zeros((n_axes, n_trees + 1))
        steps[:, 1:] = np.linalg.solve(stiffness[1:], forces[1:, :, None])[..., 0].T
        for depth, numbers in enumerate(trees[:-1]):
            self.means[depth] = self.means[depth] + steps.take(numbers, axis=1)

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
            [free] = np.nonzero(self._placed[depth] == 0)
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
        values = self._leaf_values if depth + 2 == len(self.layers) else self._values(depth + 1)
        sums = np.zeros((len(values), self.layers[depth].n_nodes))
        forest_sweeps.send(self.layers[depth + 1].candidates, choices[depth + 1], values, sums)
        return sums[:-1], sums[-1]

    def _number_trees(self, choices: Sequence[FloatArray]) -> tuple[list[IntArray], int]:
        """Number the likeliest trees from 1; leaves and nodes that are not placed get 0."""
        trees, above, n_trees = [], np.zeros(1, dtype=np.intp), 0
        for layer, own, placed in zip(self.layers[:-1], choices, self._placed, strict=False):
            parents = layer.parents_of(own.argmax(axis=0))
            heads = (parents < 0) & (placed > 0)
            above = np.where(heads, n_trees + np.cumsum(heads), above[parents]) * (placed > 0)
            trees.append(above)
            n_trees += int(heads.sum())
        return [*trees, np.zeros(self.layers[-1].n_nodes, dtype=np.intp)], n_trees

    def _values(self, depth: int) -> FloatArray:
        placed = self._placed[depth][None]
        return np.concatenate([self.means[depth] * placed, placed])

    def _update_layer(self, depth: int, choices: Sequence[FloatArray]) -> FloatArray:
        """Give a layer its best Gaussians, with the other layers fixed; return their precisions."""
        root, placed, spreads = self._roots[depth], self._placed[depth], self.spreads[depth]
        means, precisions = np.empty(spreads.shape[1:]), np.empty(spreads.shape)
        log_determinant = forest_positions.place(
            self.layers[depth].candidates,
            choices[depth],
            self._links[depth].precision,
            root.precision,
            self._links[depth + 1].precision,
            root.precision @ self._root_means[depth, :, 0],
            self.means[depth - 1],
            *self._children(depth, choices),
            placed,
            means,
            precisions,
            spreads,
        )
        self.means[depth] = means
        self._entropies[depth] = (len(means) * (_LOG_2PI + 1) * placed.sum() - log_determinant) / 2
        return precisions

    def _shift_trees(
        self, choices: Sequence[FloatArray], precisions: list[FloatArray], old: list[FloatArray]
    ) -> None:
        """Move all the means together, after a pass upwards has taken them from `old`.

        Nodes that are tightly linked only creep when they move a layer at a time. This is Newton's
        step with each node coupled to its likeliest parent alone, which makes it a solve on a tree.
        The couplings left out are dominated by the diagonal, so the step never lowers the bound.
        """
        gains, steps = [x.copy() for x in precisions], [np.zeros(x.shape) for x in old]
        parents = [np.empty((1, x.shape[1]), dtype=np.int32) for x in old]
        for depth in reversed(range(len(old))):
            link, weights = self._links[depth].precision, np.empty(parents[depth].shape)
            above = max(depth - 1, 0)
            forest_positions.eliminate(
                self.layers[depth].candidates,
                choices[depth],
                link,
                self._placed[depth],
                self.means[above] - old[above],
                gains[depth],
                steps[depth],
                parents[depth][0],
                weights[0],
            )
            if depth:
                relief = (-link @ gains[depth].reshape(len(link), -1)).reshape(link.size, -1)
                forest_sweeps.send(
                    parents[depth], weights, relief, gains[above].reshape(link.size, -1)
                )
                forest_sweeps.send(parents[depth], weights, link @ steps[depth], steps[above])
        for depth, own in enumerate(steps):
            if depth:
                own += _times(gains[depth], steps[depth - 1].take(parents[depth][0], axis=1))
            self.means[depth] += own

    def _log_prior(self, depth: int) -> FloatArray:
        layer, out = self.layers[depth], np.empty(self.layers[depth].log_prior.shape)
        spreads = self.spreads[depth] if depth + 1 < len(self.layers) else None
        # To a root, its Gaussian's mean is a parent whose position is certain.
        certain = np.zeros((*self._roots[depth].precision.shape, 1))
        only = np.zeros((1, layer.n_nodes), dtype=np.int32)
        kinds = [(slice(-1, None), only, self._roots[depth], self._root_means[depth], certain)]
        if depth:
            above = self.means[depth - 1], self.spreads[depth - 1]
            kinds.append((slice(-1), layer.candidates, self._links[depth], *above))
        for rows, candidates, gaussian, above_means, above_spreads in kinds:
            forest_positions.weigh_links(
                candidates,
                gaussian.whitener,
                gaussian.log_volume,
                above_means,
                above_spreads,
                self.means[depth],
                spreads,
                self._placed[depth],
                layer.log_prior[rows],
                out[rows],
            )
        return out


def _find_placed(layers: Sequence[ForestLayer], leaves: BoolArray) -> list[FloatArray]:
    """Return 1 for each placed node and 0 for the others, per layer from the top."""
    placed = [leaves]
    for above, layer in zip(layers[-2::-1], layers[::-1], strict=False):
        reached = layer.candidates[layer.is_edge & placed[-1]]
        placed.append(np.bincount(reached, minlength=above.n_nodes) > 0)
    return [flags.astype(float) for flags in reversed(placed)]


def _times(matrices: FloatArray, vectors: FloatArray) -> FloatArray:
    return np.einsum("abn,bn->an", matrices, vectors)


def _gaps(above: FloatArray, candidates: Candidates, own: FloatArray) -> FloatArray:
    """Return the (D, C, n) vectors from each node to its candidates."""
    gaps = above.take(candidates, axis=1)
    gaps -= own[:, None]
    return gaps
