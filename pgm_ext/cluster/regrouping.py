"""Split and merge the cells of a partition, by their classification likelihood.

k-means gains more from halving a large cluster than from parting two small ones. The likelihood
does not (Ueda, Nakano, Ghahramani and Hinton 2000). Along a line, two Gaussians of one variance,
with fractions p and 1 − p of n points, beat a single Gaussian by

    gain = n (½ log(total scatter / scatter within the two) + p log p + (1 − p) log(1 − p)).

That is negative for the halves of a Gaussian, and positive from about 3.5 deviations apart.
"""

import numpy as np
from scipy.special import entr

from pgm_ext._utils.types import BoolArray, FloatArray, IntArray

FEWEST_PARTED = 3  # points, on each side of a cut
MOST_CELLS = 3  # for each cluster
N_POWER_ITERATIONS = 2


def regroup(points: FloatArray, labels: IntArray, n_clusters: int) -> list[IntArray] | None:
    """Cut cells at their gaps, then merge the pairs that lose least, down to `n_clusters`.

    Return the rows of each cluster, or None if that changes nothing.
    """
    waiting = [np.flatnonzero(labels == label) for label in range(n_clusters)]
    cells: list[IntArray] = []
    while waiting:
        rows = waiting.pop(0)
        has_room = len(cells) + len(waiting) + 1 < MOST_CELLS * n_clusters
        if has_room and (side := _cut(points.take(rows, axis=0))) is not None:
            waiting += [rows[side], rows[~side]]
        elif len(rows):
            cells.append(rows)
    if len(cells) <= n_clusters:
        return None
    cells = _merge(points, cells, n_clusters)
    return cells if any(np.ptp(labels[rows]) for rows in cells) else None


def _gain(left: FloatArray, right: FloatArray, ratios: FloatArray) -> FloatArray:
    """Return the gain, given both counts, and the scatter within as a fraction of the total."""
    total = left + right
    entropy = entr(left / total) + entr(right / total)
    return np.asarray(-total * (0.5 * np.log(np.maximum(ratios, 1e-12)) + entropy))


def _cut(points: FloatArray) -> BoolArray | None:
    """Return one side of the best cut across a cell's long axis, if it gains more than log n.

    The axis is the principal one with points weighted by their squared distance, so that a few
    far points can turn it.
    """
    size = len(points)
    if size < 2 * FEWEST_PARTED:
        return None
    offsets = points - np.full(size, 1 / size) @ points
    squares = np.einsum("ij,ij->i", offsets, offsets)
    farthest = squares.argmax()
    if not squares[farthest]:
        return None
    offsets, squares = offsets / np.sqrt(squares[farthest]), squares / squares[farthest]
    places = offsets @ offsets[farthest]
    for _ in range(N_POWER_ITERATIONS):
        places = offsets @ ((squares * places) @ offsets)
    ordered, left = np.sort(places), np.arange(FEWEST_PARTED, size - FEWEST_PARTED + 1.0)
    sums = ordered.cumsum()[FEWEST_PARTED - 1 : -FEWEST_PARTED]
    between = sums**2 * size / (left * (size - left))
    gains = _gain(left, size - left, 1 - between / (places @ places))
    best = gains.argmax()
    if gains[best] < np.log(size):
        return None
    side: BoolArray = places < ordered[best + FEWEST_PARTED]
    return side if side.any() else None


def _merge(points: FloatArray, cells: list[IntArray], n_clusters: int) -> list[IntArray]:
    """Join the pair that gains least from being apart, along the line between them, and repeat."""
    cells, counts = cells.copy(), np.array([len(rows) for rows in cells], dtype=float)
    means = np.array([points[rows].mean(axis=0) for rows in cells])

    def gains_from(cell: int) -> FloatArray:
        """Return the gain of each pair that includes the cell."""
        lines = means - means[cell]
        squares = np.einsum("ij,ij->i", lines, lines)
        lines /= np.sqrt(squares + 1e-300)[:, None]
        within = (((points[cells[cell]] - means[cell]) @ lines.T) ** 2).sum(axis=0)
        along = np.einsum("ij,ij->i", points - means[owners], lines[owners])
        within += np.bincount(owners, along**2, len(cells))
        between = squares * counts * counts[cell] / (counts + counts[cell])
        gains = _gain(counts, counts[cell], within / (within + between + 1e-300))
        return np.where(alive & (np.arange(len(cells)) != cell), gains, np.inf)

    owners, alive = np.empty(len(points), np.intp), np.ones(len(cells), dtype=bool)
    owners[np.concatenate(cells)] = np.repeat(range(len(cells)), counts.astype(np.intp))
    gains = np.array([gains_from(cell) for cell in range(len(cells))])
    while alive.sum() > n_clusters:
        kept, gone = divmod(int(gains.argmin()), len(cells))
        cells[kept] = rows = np.append(cells[kept], cells[gone])
        owners[rows], counts[kept], means[kept] = kept, len(rows), points[rows].mean(axis=0)
        alive[gone], gains[gone], gains[:, gone] = False, np.inf, np.inf
        gains[kept] = gains[:, kept] = gains_from(kept)
    return [cells[cell] for cell in np.flatnonzero(alive)]
