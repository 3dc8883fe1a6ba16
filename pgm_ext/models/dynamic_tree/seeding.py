"""Where EM starts when a child cannot simply copy its parent: k-means, from the leaves up.

A Gaussian output's states cluster the pixels. A hidden node's states cluster the patches under it
in the quadtree, or where tables are tied, the mean pixels of all the layer's patches. The tables
then count how those states go together.
"""

import math
from collections.abc import Sequence
from typing import cast

import numpy as np

from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.learning.shrinkage import variance_floors
from pgm_ext.models.dynamic_tree.leaves import Leaves, leaf_beliefs, pixels_of, surveyed
from pgm_ext.models.dynamic_tree.outputs import GaussianOutput
from pgm_ext.models.dynamic_tree.parameters import TreeParameters

_LLOYD_STEPS = 10
_MOST_POINTS = 2**14  # that one run of k-means learns from


def seed_output(
    leaves: Leaves, channels: tuple[int, ...], n_states: int, rng: np.random.Generator
) -> GaussianOutput:
    """Return Gaussians at the centres of the pixels' clusters, darkest first."""
    pixels = pixels_of(leaves)
    present = ~np.isnan(pixels)
    if not (shown := present.any(axis=0)).all():
        raise ValueError(f"images have no value at all in channel {shown.argmin()}.")
    mean, floors = np.nanmean(pixels, axis=0), variance_floors(pixels)
    scale = np.sqrt(np.maximum(np.nanvar(pixels, axis=0), floors))
    chosen = rng.permutation(np.flatnonzero(present.any(axis=1)))[:_MOST_POINTS]
    points = np.nan_to_num((pixels[chosen] - mean) / scale)[None]
    [centres] = _k_means(points, n_states, rng)
    centres = centres[centres.sum(axis=1).argsort()]
    errors = points[0] - centres[_nearest(points, centres[None])[0]]
    covariance = np.diag(np.maximum(np.mean(errors**2, axis=0) * scale**2, floors))
    means = (mean + centres * scale).reshape(n_states, *channels)
    return GaussianOutput(means, np.tile(covariance, (n_states, 1, 1)))


def seed_counts(
    origin: TreeParameters, batches: Sequence[Leaves], rng: np.random.Generator
) -> list[FloatArray]:
    """Return counts for a tree of halving layers, laid out like `TreeParameters.tables`."""
    leaves = surveyed(cast(Leaves, np.concatenate(batches)), max(origin.sizes))
    below = leaf_beliefs(leaves, origin)  # (N, n, K)
    features = _features(below, origin.output).reshape(len(leaves), *origin.shapes[-1], -1)
    counts = []
    for depth in range(len(origin.shapes) - 1, 0, -1):
        features = _patches(features, origin.tied)
        flat = features.reshape(len(leaves), -1, features.shape[-1])
        groups = flat.reshape(1, -1, flat.shape[2]) if origin.tied else flat.swapaxes(0, 1)
        n_states, n_points = origin.sizes[depth - 1], groups.shape[1]
        centres = _k_means(groups[:, rng.permutation(n_points)[:_MOST_POINTS]], n_states, rng)
        # In order of brightness, a state means much the same in a node's other candidates.
        centres = np.take_along_axis(centres, centres.sum(axis=2, keepdims=True).argsort(1), 1)
        above = np.eye(n_states)[_nearest(groups, centres).T.reshape(flat.shape[:2])]
        pairs = above[:, origin.candidates[depth - 1][0]].transpose(1, 2, 0) @ below.swapaxes(0, 1)
        counts.append(np.concatenate([pairs, below.sum(axis=0)[:, None]], axis=1))
        below = above
    counts.append(below.sum(axis=0)[:, None])
    return [table.sum(axis=0) if origin.tied else table for table in reversed(counts)]


def _features(beliefs: FloatArray, output: GaussianOutput | None) -> FloatArray:
    """Return what tells pixels apart; a missing one gets the mean of those at its place."""
    if output is None:
        codes = np.eye(beliefs.shape[2])[:, 1:] if beliefs.shape[2] > 1 else np.ones((1, 1))
    else:
        codes = output.centres - output.centres.mean(axis=0)
        codes /= np.sqrt(codes.var(axis=0) + output.covariances.mean(axis=0).diagonal())
    values, seen = beliefs @ codes, beliefs.sum(axis=2, keepdims=True)
    return values + (1 - seen) * values.sum(axis=0) / np.maximum(seen.sum(axis=0), 1)


def _patches(features: FloatArray, averaged: bool) -> FloatArray:
    """Halve each axis of (N, *shape, F), joining or averaging the features of each pair."""
    for axis in range(1, features.ndim - 1):
        side = features.shape[axis]
        if side > 1:
            firsts = np.arange(0, side, 2)
            pair = [features.take(x, axis) for x in (firsts, np.minimum(firsts + 1, side - 1))]
            features = (pair[0] + pair[1]) / 2 if averaged else np.concatenate(pair, axis=-1)
    return features


def _k_means(points: FloatArray, n_centres: int, rng: np.random.Generator) -> FloatArray:
    """Return (T, n_centres, F) centres for each of T sets of points, from a k-means++ start."""
    n_sets, n_points, n_features = points.shape
    centres = np.empty((n_sets, n_centres, n_features))
    norms, distances = (points**2).sum(axis=2), np.full((n_sets, n_points), math.inf)
    for index in range(n_centres):
        weights = distances if index else 1.0
        picks = (weights / rng.exponential(size=distances.shape)).argmax(axis=1)
        centres[:, index] = centre = points[np.arange(n_sets), picks]
        gaps = norms - 2 * (points @ centre[..., None])[..., 0] + (centre**2).sum(1, keepdims=True)
        distances = np.minimum(distances, gaps)
    for _ in range(_LLOYD_STEPS):
        members = np.eye(n_centres)[_nearest(points, centres)]
        sizes = members.sum(axis=1)[..., None]
        np.divide(members.mT @ points, sizes, out=centres, where=sizes > 0)
    return centres


def _nearest(points: FloatArray, centres: FloatArray) -> IntArray:
    scores = points @ centres.mT - (centres**2).sum(axis=2)[:, None] / 2
    nearest: IntArray = scores.argmax(axis=2)
    return nearest
