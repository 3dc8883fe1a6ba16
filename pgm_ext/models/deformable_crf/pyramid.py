"""An image's pixels and class probabilities, pooled into layers of regions."""

import math
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from pgm_ext._kernels import forest_crf, forest_sweeps
from pgm_ext._utils.checks import read_only
from pgm_ext._utils.types import FloatArray
from pgm_ext.models.deformable_crf.inputs import Array
from pgm_ext.networks.forest_layers import Candidates, nearest_candidates

COLOUR, POSITION, LOG_MASS = slice(0, 3), slice(3, -1), -1  # the rows of `Level.nodes`

# Lightness, red against green and yellow against blue. Chroma is stretched, as it is in Lab.
_OPPONENTS = np.array([[1 / 3, 1 / 3, 1 / 3], [1, -1, 0], [0.5, 0.5, -1]])
_POOLING = np.array([-2.0, -2.0, -0.5, -1.5, -1.5, 0.0])  # the weights of the edge features
_LEAST_MASS = 1e-3  # keeps a node that no child resembles in its place


class Window(NamedTuple):
    """The place of an image's first pixel in the frame that it was cut from, and its shape."""

    corner: tuple[int, ...]
    frame: tuple[int, ...]

    @classmethod
    def whole(cls, image: Array) -> Self:
        """Return the window of an image that is its own frame."""
        return cls((0,) * (image.ndim - 1), image.shape[:-1])


class Layout(NamedTuple):
    """The part of a layer that depends on its shape alone. It has d axes, and C = 2^d."""

    shape: tuple[int, ...]
    candidates: Candidates  # (C, n): the first is the parent in a quadtree
    barriers: FloatArray  # (C, n): -inf for a candidate outside the layer above, else 0
    centres: FloatArray  # (d, n): in units of the spacing of the layer above
    ones: FloatArray  # (1, n)

    def pool(self, weights: FloatArray, values: FloatArray, out: FloatArray) -> None:
        """Add the nodes' weighted `values` to as many candidates as `weights` has rows."""
        contract(self.shape, self.candidates[: len(weights)], weights, None, values, to_above=out)

    def hand_down(self, weights: FloatArray, values: FloatArray, out: FloatArray) -> None:
        """Reverse `pool`: add the weighted `values` of its candidates to each node."""
        contract(self.shape, self.candidates[: len(weights)], weights, values, None, to_below=out)


def contract(
    shape: tuple[int, ...],
    candidates: Candidates,
    *arrays: FloatArray | None,
    **to: FloatArray,
) -> None:
    """Run `forest_crf.contract` on a layer's nearest candidates; a plane has a faster form."""
    if len(shape) == 2 and len(candidates) == 4:
        forest_crf.contract_grid(shape, *arrays, **to)
    else:
        forest_crf.contract(candidates, *arrays, **to)


class Level(NamedTuple):
    """A layer of regions.

    Attributes
    ----------
    nodes
        (4 + d, n): mean colour, mean position in the layer above's units, and log relative mass.
    classes
        (K, n): mean class probabilities. The pixels have none here, which spares a copy.
    members
        (1 or C, n below): the weight with which each node below joins its first few candidates.
    """

    layout: Layout
    nodes: FloatArray
    classes: FloatArray
    members: FloatArray

    def as_parents(self) -> FloatArray:
        """Return `nodes`, with positions in the units of the layer below's."""
        nodes = self.nodes.copy()
        nodes[POSITION] *= 2
        return nodes


@lru_cache(maxsize=32)
def layout_of(shape: tuple[int, ...]) -> Layout:
    """Return the layout of a layer, whose arrays are shared."""
    candidates, inside = nearest_candidates(shape, 2)
    centres = (np.indices(shape).reshape(len(shape), -1) + 0.5) / 2
    arrays = np.where(inside, 0, -np.inf), centres, np.ones((1, inside.shape[1]))
    return Layout(shape, read_only(candidates), *map(read_only, arrays))


def build_pyramid(
    image: Array, probabilities: Array, n_layers: int, *, deformable: bool
) -> list[Level]:
    """Return the layers, pixels first, of an image and its probabilities; both end in channels."""
    layout = layout_of(image.shape[:-1])
    nodes = np.zeros((4 + len(layout.shape), layout.ones.size))
    nodes[COLOUR], nodes[POSITION] = standard_colours(image), layout.centres
    pixels = Level(layout, nodes, np.empty((0, layout.ones.size)), np.empty((1, 0)))
    squares = _pool(pixels, softly=False)
    classes = _sum_squares(probabilities)
    classes *= np.exp(-squares.nodes[LOG_MASS]) / len(layout.candidates)
    levels = [pixels, squares._replace(classes=classes)]
    while len(levels) < n_layers:
        levels.append(_pool(levels[-1], softly=deformable))
    return levels


def as_planes(values: Array) -> FloatArray:
    """Return a (C, n) copy of an array that ends in C channels."""
    return np.array(values.reshape(-1, values.shape[-1]).T, dtype=float, order="C")


def _sum_squares(values: Array) -> FloatArray:
    """Return the (C, n) sums over squares of 2×2, for an array that ends in C channels."""
    for axis in range(values.ndim - 1):
        lines = np.moveaxis(values, axis, 0)
        sums = lines[::2].astype(float)
        sums[: len(lines) // 2] += lines[1::2]
        values = np.moveaxis(sums, 0, axis)
    return as_planes(values)


def standard_colours(image: Array) -> FloatArray:
    """Return (3, n) colours of mean 0 and total variance 1, whatever the image's units.

    Three channels are taken for RGB, and give opponent colours. A constant band does not count.
    """
    channels = as_planes(image)
    channels -= channels[:, :1].copy()  # so that a constant image is exactly zero
    channels /= max(channels.max(), -channels.min()) or 1
    if len(channels) not in (1, 3):
        channels = channels[channels.any(axis=1)]
    if len(channels) == 3:
        colours = _OPPONENTS @ channels
    else:
        colours = np.zeros((3, channels.shape[1]))
        colours[: len(channels)] = (
            channels if len(channels) < 2 else _components(channels, image.shape[:-1])
        )
    colours -= colours.mean(axis=1, keepdims=True)
    colours *= 1 / (np.sqrt(np.vdot(colours, colours) / colours.shape[1]) or 1)
    return colours


def _components(bands: FloatArray, shape: tuple[int, ...]) -> FloatArray:
    """Return up to three principal components, once each band is in units of its own noise.

    This is the minimum noise fraction of Green et al. (1988), with noise independent by band.
    """
    for band in bands:
        steps = (np.diff(band.reshape(shape), axis=axis) for axis in range(len(shape)))
        band /= math.sqrt(sum(np.vdot(step, step) for step in steps))
        band -= band.mean()
    axes = np.linalg.eigh(bands @ bands.T).eigenvectors.T[:-4:-1]
    return np.copysign(1, axes.sum(axis=1, keepdims=True)) * axes @ bands


def _pool(level: Level, *, softly: bool) -> Level:
    """Return the layer above: squares of 2×2, or those after one step of soft SLIC.

    Soft SLIC is from Jampani et al. (2018), "Superpixel sampling networks".
    """
    layout = layout_of(tuple((side + 1) // 2 for side in level.layout.shape))
    squares = _average(level, layout, level.layout.ones, level.classes[: 0 if softly else None])
    if not softly:
        return squares
    logs = level.layout.barriers.copy()
    forest_crf.add_affinities(
        level.layout.candidates, squares.as_parents(), level.nodes, _POOLING, logs
    )
    weights = forest_sweeps.softmax(logs)
    weights[0] += _LEAST_MASS
    return _average(level, layout, weights / (1 + _LEAST_MASS), level.classes)


def _average(level: Level, layout: Layout, weights: FloatArray, classes: FloatArray) -> Level:
    """Average the nodes and `classes` of `level` into as many candidates as `weights` has rows."""
    weighted = weights * np.exp(level.nodes[LOG_MASS])
    sums = np.zeros((len(level.nodes) + len(classes), layout.ones.size))
    nodes, means = sums[: len(level.nodes)], sums[len(level.nodes) :]
    level.layout.pool(weighted, level.nodes[:LOG_MASS], nodes[:LOG_MASS])
    level.layout.pool(weighted, level.layout.ones, nodes[LOG_MASS:])
    level.layout.pool(weighted, classes, means)
    masses = nodes[LOG_MASS].copy()
    sums *= 1 / masses
    nodes[POSITION] /= 2
    nodes[LOG_MASS] = np.log(masses / len(layout.candidates))
    return Level(layout, nodes, means, weights)
