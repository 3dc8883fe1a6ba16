"""The spatial index behind mean shift. Coordinates are in bandwidths."""

import numpy as np
from scipy.spatial import KDTree

from pgm_ext._kernels import cluster_modes
from pgm_ext._utils.convergence import Convergence, warn_unconverged
from pgm_ext._utils.numerics import safe_log
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.cluster.lattice import add_lattice

BLOCK = cluster_modes.BLOCK_SIZE
FINEST_SHORTCUT_TOL = 1e-5  # below it, every path is the plain iteration's, in double precision
COUNTING_TOL = 1e-3
CELL_SIDE = 0.3
SKETCH_STRIDE, LEAST_SKETCH_SIZE = 20, 2500
LEAST_POINTS_FOR_SINGLES = 500


def spatial_order(points: FloatArray) -> IntArray:
    """Return an order in which consecutive points are close together."""
    return KDTree(points, leafsize=BLOCK, balanced_tree=False, compact_nodes=False).indices


def index_density(
    points: FloatArray, weights: FloatArray, tol: float, n_paths: int = 0
) -> cluster_modes.Density:
    """Index points that are in spatial order, on a lattice too if `n_paths` will repay it."""
    leaves = _in_blocks(points, weights)
    leaf_boxes = _in_blocks(*_enclose(leaves, leaves))
    n_features = points.shape[1]
    branch_boxes = _in_blocks(*_enclose(leaf_boxes[:, :n_features], leaf_boxes[:, n_features:]))
    for blocks in (leaves, leaf_boxes, branch_boxes):
        blocks[:, -1] = safe_log(blocks[:, -1])
    density = cluster_modes.Density(leaves, leaf_boxes, branch_boxes, tol)
    if tol < FINEST_SHORTCUT_TOL:
        return density

    if len(points) >= LEAST_POINTS_FOR_SINGLES:
        density.use_single_precision()
    add_lattice(density, points, weights, n_paths)
    return density


def kernel_counts(
    points: FloatArray, weights: FloatArray, bandwidth: float, places: FloatArray
) -> FloatArray:
    """Return Σ w_i exp(-|x - x_i|² / 2 bandwidth²) at each place x, in the data's own units."""
    return index_density(points / bandwidth, weights, COUNTING_TOL).heights(places / bandwidth)


def find_modes(
    points: FloatArray, weights: FloatArray, starts: FloatArray, max_iter: int, tol: float
) -> tuple[FloatArray, IntArray, Convergence]:
    """Return the modes that mean shift reaches from `starts`, and each start's among them."""
    density = index_density(points, weights, tol, len(starts))
    shortcuts = tol >= FINEST_SHORTCUT_TOL
    sketch = _sketch(points, weights) if shortcuts and density.grid_values is None else None
    seeker = cluster_modes.ModeSeeker(density, len(starts), max_iter, shortcuts * CELL_SIDE, sketch)
    labels = seeker.assign(starts)
    arrived = seeker.n_unconverged == 0
    outcome = Convergence(arrived, max(seeker.most_steps, 1) if arrived else max_iter)
    warn_unconverged(outcome, tol, "Mean shift")
    reached = np.bincount(labels) > 0
    return seeker.modes()[np.flatnonzero(reached)], (reached.cumsum() - 1)[labels], outcome


def _sketch(points: FloatArray, weights: FloatArray) -> cluster_modes.Density | None:
    """Index a sample, which the spatial order stratifies, if it would be much the smaller."""
    size = max(LEAST_SKETCH_SIZE, len(points) // SKETCH_STRIDE)
    if 3 * size > len(points):
        return None
    return index_density(spaced_evenly(points, weights, size), np.ones(size), tol=1e-2)


def spaced_evenly(points: FloatArray, weights: FloatArray, size: int) -> FloatArray:
    """Sample the points at equal intervals of their cumulative weight."""
    ends = np.cumsum(weights)
    return points[np.searchsorted(ends, (np.arange(size) + 0.5) * (ends[-1] / size))]


def _in_blocks(rows: FloatArray, weights: FloatArray) -> FloatArray:
    """Lay rows out as (n_blocks, n_columns + 1, BLOCK), weights last; padding weighs nothing."""
    n_rows, n_columns = rows.shape
    table = np.zeros((n_rows + -n_rows % BLOCK, n_columns + 1))
    table[:n_rows, :-1], table[n_rows:, :-1], table[:n_rows, -1] = rows, rows[-1], weights
    return table.reshape(-1, BLOCK, n_columns + 1).mT.copy()


def _enclose(lows: FloatArray, highs: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each block's corners and total weight, which is the last row of `highs`."""
    n_features = highs.shape[1] - 1
    corners = np.hstack([lows[:, :n_features].min(axis=2), highs[:, :-1].max(axis=2)])
    return corners, highs[:, -1].sum(axis=1)
