"""The most probable image of a binary grid whose edges attract, by a minimum cut."""

import numpy as np

from pgm_ext._kernels import grid_cut
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.inference.grid.edges import EdgeTables
from pgm_ext.networks.grid import ENDS

_ROUNDING = 1e-15  # of the attraction of a table that has none, relative to its entries


def attracts(edges: EdgeTables) -> bool:
    """Say whether there are two states, and θ(0, 0) + θ(1, 1) ≥ θ(0, 1) + θ(1, 0) on every edge."""
    tables = edges.tables
    if tables.shape[-1] != 2:
        return False
    attraction = (tables[..., 0, 0] + tables[..., 1, 1]) - (tables[..., 0, 1] + tables[..., 1, 0])
    return bool((np.sign(edges.weights) * attraction >= -_ROUNDING).all())


def best_by_cut(unary: FloatArray, edges: EdgeTables) -> IntArray:
    """Return the best (H, W) states (Greig, Porteous and Seheult, 1989).

    The cost -θ(x, y) of an edge is a constant, plus a·x + b·y, plus the capacity of an arc from
    the pixel in state 0 to that in state 1. Many b do; the least in size leaves least flow to push.
    """
    height, width, _ = unary.shape
    capacities, supplies = np.zeros((height + 2, width, 4)), np.zeros((height + 2, width))
    arcs, costs = capacities[1:-1], supplies[1:-1]
    np.subtract(unary[..., 0], unary[..., 1], out=costs)
    tables = np.broadcast_to(edges.tables, (*edges.weights.shape, 2, 2))
    for axis, (first, second) in enumerate(ENDS):
        table, weights = tables[axis][first], edges.weights[axis][first]
        most, least = (weights * (table[..., x, 0] - table[..., x, 1]) for x in range(2))
        b = np.minimum(np.maximum(least, 0), most)
        costs[first] += weights * (table[..., 0, 0] - table[..., 1, 1]) - b
        costs[second] += b
        arcs[first][..., axis], arcs[second][..., axis + 2] = most - b, np.maximum(b - least, 0)
    return grid_cut.minimum_cut(capacities, supplies)[1:-1].astype(np.intp)
