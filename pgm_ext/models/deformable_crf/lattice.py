"""What the classifier says about each colour across an image, on a sparse lattice.

This is the long-range information that a fully connected CRF draws on (Krähenbühl and Koltun
2011), gathered once as in a bilateral grid: splat, blur, slice (Chen, Paris and Durand 2007).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgm_ext._kernels import forest_crf
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.models.deformable_crf.pyramid import COLOUR, Level
from pgm_ext.networks.forest_layers import Candidates

N_VOTES = 5

_BIN_WIDTH = 0.25  # in standard deviations of the image's colour
_N_BINS = 24  # per channel, of which the outermost stay empty
_N_TILES = 8  # along the longer side of the image
_SMOOTHING = 0.01  # added to a mean probability before its log is taken


class ColourLattice(NamedTuple):
    """The m occupied cells of a lattice over colour and position.

    Attributes
    ----------
    cells
        (1, n): each pixel's cell.
    votes
        (N_VOTES, K, m): the mean class probabilities of similar colours nearby, and their logs;
        the same for similar colours anywhere; and the log of the mean over the image.
    """

    cells: Candidates
    votes: FloatArray


def build_lattice(pixels: Level, classes: FloatArray) -> ColourLattice:
    """Pool the pixels' (K, n) class probabilities by colour and by tile."""
    colours, colour_neighbours = _occupy_colours(pixels.nodes[COLOUR])
    tiles, side = _tiles(pixels.layout.shape), _N_TILES + 2
    n_tiles = side ** len(pixels.layout.shape)
    strides = [side**axis for axis in reversed(range(len(pixels.layout.shape)))]
    n_colours = colour_neighbours.shape[-1]
    cells, keys, slots = _occupy(colours * n_tiles + tiles, (n_colours + 1) * n_tiles)
    colour_of, tile_of = np.divmod(keys, n_tiles)
    by_colour = colour_neighbours[..., colour_of] * n_tiles + tile_of
    neighbours = slots[np.concatenate([by_colour, _steps(keys, strides)])]

    sums = _splat(cells, pixels.layout.ones, classes, len(keys))
    totals = _splat(colour_of.astype(np.int32), np.ones((1, len(keys))), sums, n_colours)
    near, anywhere = _blurred_means(neighbours, sums), _blurred_means(colour_neighbours, totals)
    votes = np.empty((N_VOTES, *near.shape))
    votes[0] = near
    np.log(near + _SMOOTHING, out=votes[1])
    np.take([anywhere, np.log(anywhere + _SMOOTHING)], colour_of, 2, votes[2:4], "clip")
    votes[4] = np.log(totals.sum(axis=1, keepdims=True) / totals.sum() + _SMOOTHING)
    return ColourLattice(cells[None], votes)


def _occupy_colours(colours: FloatArray) -> tuple[Candidates, Candidates]:
    """Return each pixel's number among the m occupied colours, and their (3, 2, m) neighbours."""
    scaled = colours * (1 / _BIN_WIDTH) + (_N_BINS + 1) / 2
    bins = np.clip(scaled, 1, _N_BINS - 2, out=scaled).astype(np.int32)
    numbers, keys, slots = _occupy((bins[0] * _N_BINS + bins[1]) * _N_BINS + bins[2], _N_BINS**3)
    return numbers, slots[_steps(keys, [_N_BINS**2, _N_BINS, 1])]


def _tiles(shape: tuple[int, ...]) -> IntArray:
    """Return each pixel's tile, in a square grid that has an empty border."""
    places = np.ix_(*(np.arange(side) * _N_TILES // max(shape) + 1 for side in shape))
    return np.ravel(np.ravel_multi_index(places, [_N_TILES + 2] * len(shape)))


def _occupy(keys: NDArray[np.integer], n_keys: int) -> tuple[Candidates, IntArray, Candidates]:
    """Number the m distinct keys; return the numbers, those keys, and every key's number or m."""
    present = np.zeros(n_keys, dtype=bool)
    present[keys] = True
    distinct = np.flatnonzero(present)
    slots = np.full(n_keys, len(distinct), dtype=np.int32)
    slots[distinct] = np.arange(len(distinct))
    return slots.take(keys), distinct, slots


def _steps(keys: IntArray, strides: list[int]) -> IntArray:
    return keys + np.multiply.outer(strides, [-1, 1])[..., None]


def _splat(cells: Candidates, ones: FloatArray, values: FloatArray, n_cells: int) -> FloatArray:
    sums = np.zeros((len(values), n_cells))
    forest_crf.contract(cells[None], ones, None, values, to_above=sums)
    return sums


def _blurred_means(neighbours: Candidates, sums: FloatArray) -> FloatArray:
    """Blur the (K, m) sums, and normalise each cell's."""
    rows = np.zeros((sums.shape[1] + 1, len(sums)))
    rows[:-1] = sums.T
    means = forest_crf.blur(np.ascontiguousarray(neighbours), rows)[:-1].T.copy()
    means *= 1 / means.sum(axis=0)
    return means
