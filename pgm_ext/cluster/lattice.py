"""A kernel density as a spline on a lattice. Coordinates are in bandwidths."""

from functools import cache
from math import comb, factorial, prod
from typing import NamedTuple

import numpy as np

from pgm_ext._kernels import cluster_modes
from pgm_ext._utils.types import FloatArray

ORDER, WIDTH = 6, 8  # of the B-spline, and of its rows with their padding, as in the kernel
# How much lattice a path repays: less once it outgrows the cache.
NODES_PER_PATH, CACHED_NODES, FURTHER_NODES_PER_PATH = 300, 3 * 2**20, 10
LEAST_KEPT = 0.9  # the fraction of the weight that must lie on it
SLACK, REACH = 3.0, 6.0  # the lattice is read this far beyond the bulk, and a point pulls this far


class Design(NamedTuple):
    """The fewest points that repay a lattice, its spacing, and the error of a step on it."""

    least_points: int
    spacing: float
    error: float


DESIGNS = {
    1: Design(300, 0.3, 2e-6),
    2: Design(500, 0.3, 2e-6),
    3: Design(1000, 0.4, 1e-5),
    4: Design(2000, 0.48, 5e-5),
}


def add_lattice(
    density: cluster_modes.Density, points: FloatArray, weights: FloatArray, n_paths: int
) -> None:
    """Give the density a lattice if `n_paths` will repay it. Outliers are left to direct sums."""
    design, n_useful = DESIGNS.get(points.shape[1]), min(len(points), 4 * n_paths)
    if design is None or n_useful < design.least_points:
        return
    low, high = np.quantile(points[:: 1 + len(points) // 2000], [0.005, 0.995], axis=0)
    columns = points.T.copy()
    near = abs(columns - (low + high)[:, None] / 2) <= (high - low)[:, None] / 2 + SLACK + REACH
    kept = near.all(axis=0)
    if weights[kept].sum() < LEAST_KEPT * weights.sum():
        return
    columns = columns.compress(kept, axis=1)
    first, last = columns.min(axis=1), columns.max(axis=1)
    shape = np.floor((last - first) / design.spacing + 1e-6) + ORDER
    shape[-1] += WIDTH - ORDER
    most = min(NODES_PER_PATH * n_useful, CACHED_NODES + FURTHER_NODES_PER_PATH * n_useful)
    if prod(shape.tolist()) <= most:
        box = np.maximum(first, low - SLACK), np.minimum(last, high + SLACK)
        density.lay_grid(
            first, shape.astype(np.intp), *box, design.spacing, design.error, _pieces()
        )
        density.fill_grid(points.compress(kept, axis=0), weights[kept], _taps(design.spacing))


@cache
def _pieces() -> FloatArray:
    """Return the B-spline's polynomials in t, as [power, node] with the highest power first.

    B(x) = Σ_k (-1)^k C(n + 1, k) max(x - k, 0)^n / n!, and node j is at x = t + n - j.
    """
    n = ORDER - 1

    def coefficient(power: int, whole: int) -> float:
        terms = ((-1) ** k * comb(ORDER, k) * (whole - k) ** (n - power) for k in range(whole + 1))
        return float(comb(n, power) * sum(terms) / factorial(n))

    return np.array([[coefficient(n - i, n - j) for j in range(WIDTH)] for i in range(ORDER)])


@cache
def _taps(spacing: float) -> FloatArray:
    """Return the filter whose spectrum is the Gaussian's over that of two B-splines."""
    cycles = np.fft.rfftfreq(128)
    spectrum = np.exp(-0.5 * (2 * np.pi * cycles / spacing) ** 2) / np.sinc(cycles) ** (2 * ORDER)
    variance = 1 / spacing**2 - ORDER / 6  # in nodes; a B-spline's is ORDER / 12
    reach = int(np.ceil(REACH * np.sqrt(variance)))
    return np.fft.irfft(spectrum)[np.arange(-reach, reach + 1)]
