"""An image's pixels and class probabilities, pooled into layers of regions."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pgm_ext._kernels import forest_crf, forest_sweeps
from pgm_ext._utils.checks import read_only
from pgm_ext._utils.types import FloatArray
from pgm_ext.models.deformable_crf.inputs import Array
from pgm_ext.networks.forest_layers import Candidates, nearest_candidates

COLOUR, POSITION, LOG_MASS = slice(0, 3), slice(3, 5), 5  # the rows of `Level.nodes`

# Lightness, red against green and yellow against blue. Chroma is stretched, as it is in Lab.
_OPPONENTS = np.array([[1 / 3, 1 / 3, 1 / 3], [1, -1, 0], [0.5, 0.5, -1]])
_POOLING = np.array([-2.0, -2.0, -0.5, -1.5, -1.5, 0.0])  # the weights of the edge features
_LEAST_MASS = 1e-3  # keeps a node that no child resembles in its place


class Layout(NamedTuple):
    """The part of a layer that depends on its shape alone."""

    shape: tuple[int, int]
    candidates: Candidates  # (4, n): the first is the parent in a quadtree
    barriers: FloatArray  # (4, n): -inf for a candidate outside the layer above, else 0
    centres: FloatArray  # (2, n): rows and columns, in units of the spacing of the layer above
    ones: FloatArray  # (1, n)

    def contract(
        self,
        weights: FloatArray,
        above: FloatArray | None,
        below: FloatArray | None,
        **to: FloatArray,
    ) -> None:
        """Run `forest_crf.contract` over all four candidates, or the first if `weights` has one."""
        if len(weights) == 1:
            forest_crf.contract(self.candidates[:1], weights, above, below, **to)
        else:
            forest_crf.contract_grid(self.shape, weights, above, below, **to)


class Level(NamedTuple):
    """A layer of regions.

    Attributes
    ----------
    nodes
        (6, n): mean colour, mean position in the layer above's units, and log relative mass.
    classes
        (K, n): mean class probabilities.
    members
        (1 or 4, n below): the weight with which each node below joins its first few candidates.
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
def layout_of(shape: tuple[int, int]) -> Layout:
    """Return the layout of a layer, whose arrays are shared."""
    candidates, inside = nearest_candidates(shape, 2)
    centres = (np.indices(shape).reshape(2, -1) + 0.5) / 2
    arrays = np.where(inside, 0, -np.inf), centres, np.ones((1, inside.shape[1]))
    return Layout(shape, read_only(candidates), *map(read_only, arrays))


def build_pyramid(image: Array, probabilities: Array, n_layers: int) -> list[Level]:
    """Return the layers, pixels first, of an (H, W, 1 or 3) image and (H, W, K) probabilities."""
    layout = layout_of(image.shape[:2])
    nodes = np.zeros((6, layout.ones.size))
    _write_colours(image, nodes[COLOUR])
    nodes[POSITION] = layout.centres
    classes = np.array(probabilities.reshape(layout.ones.size, -1).T, dtype=float, order="C")
    levels = [Level(layout, nodes, classes, np.empty((1, 0)))]
    for height in range(1, n_layers):
        levels.append(_pool(levels[-1], softly=height > 1))
    return levels


def _write_colours(image: Array, out: FloatArray) -> None:
    """Write opponent colours of mean 0 and total variance 1, whatever the image's units."""
    channels = np.array(image.reshape(out.shape[1], -1).T, dtype=float, order="C")
    channels -= channels[:, :1].copy()  # so that a constant image is exactly zero
    channels /= max(channels.max(), -channels.min()) or 1
    if len(channels) == 1:
        out[:1] = channels
    else:
        np.matmul(_OPPONENTS, channels, out=out)
    out -= out.mean(axis=1, keepdims=True)
    out *= 1 / (np.sqrt(np.vdot(out, out) / out.shape[1]) or 1)


def _pool(level: Level, *, softly: bool) -> Level:
    """Return the layer above: squares of 2×2, or those after one step of soft SLIC.

    Soft SLIC is from Jampani et al. (2018), "Superpixel sampling networks".
    """
    rows, columns = level.layout.shape
    layout = layout_of(((rows + 1) // 2, (columns + 1) // 2))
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
    sums = np.zeros((6 + len(classes), layout.ones.size))
    parts = (level.nodes[:LOG_MASS], level.layout.ones, classes)
    for below, above in zip(parts, (sums[:LOG_MASS], sums[LOG_MASS:6], sums[6:]), strict=True):
        level.layout.contract(weighted, None, below, to_above=above)
    masses = sums[LOG_MASS].copy()
    sums *= 1 / masses
    sums[POSITION] /= 2
    sums[LOG_MASS] = np.log(masses / 4)
    return Level(layout, sums[:6], sums[6:], weights)
