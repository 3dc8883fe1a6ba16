"""Which peaks of a kernel density are clusters, and which are noise.

Peaks merge by their persistence, as in ToMATo (Chazal, Guibas, Oudot and Skraba 2013). Heights
are √(c + 3/8) for a kernel count c, since their noise is then about constant (Anscombe 1948).
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist, pdist
from sklearn.neighbors import NearestNeighbors

from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.cluster._inputs import middle_of, nearest
from pgm_ext.cluster.bandwidth import N_PROBES, automatic_bandwidth
from pgm_ext.cluster.density import kernel_counts, spatial_order
from pgm_ext.cluster.sampling import FEW_POINTS, representatives

N_NEIGHBOURS = 15
TWIN_DISTANCE = 0.01  # of that to the last neighbour: closer points are one observation
MANY_FEATURES = 6  # from here on wider kernels only blur, and principal components take their place

# Fitted to tell true peaks from false ones in the `TUNING` sets of tests/cluster/planted.py.
SCALES = (1.0, 1.5, 2.5)  # of the automatic bandwidth; the wider ones see sparser clusters
NOISE, HIGH_SADDLE = 0.35, 4.0
LEAST_PERSISTENCE, MOST_PERSISTENCE = 0.75, 2.0
LEAST_KERNEL_WIDTH, INFORMED_CAUTION = 0.7, 0.75  # where the clusters' width is given
LEAST_DISPERSION = 0.5  # tuned to aggregation, flame and jain, whose points are evenly spaced

# Tuned so that 4 to 100 points of one Gaussian seldom show a gap, in any dimension.
JUMP_ON_A_LINE, LEAST_JUMP = 4.0, 2.0  # a gap, over the longest link within a group
MOST_LONE = 0.2  # the fraction of the points that may be in no group
MOST_POINTS_FOR_GAPS = 100
GAP_WIDTHS = 4.0  # the fewest bandwidths across a gap, for both sides to keep their modes


@dataclass(frozen=True, eq=False)
class Peaks:
    """A sample of the data, less `origin`, and the peak of its density above each point."""

    origin: FloatArray
    points: FloatArray
    weights: FloatArray
    bandwidth: float
    modes: IntArray

    def under(self, places: FloatArray) -> IntArray:
        """Return the peak above each place, as the index of its highest point."""
        return self.modes[nearest(places - self.origin, self.points)]

    def of_nodes(self, places: FloatArray) -> IntArray:
        """Return the peak of most of the points nearest to each place, or else the one above it.

        In many dimensions the middle of a wide cluster is nearer to a tight one's points than to
        its own, so that `under` would mistake it.
        """
        tops, peaks = np.unique(self.modes, return_inverse=True)
        votes = np.zeros((len(places), len(tops)))
        np.add.at(votes, (nearest(self.points, places - self.origin), peaks), self.weights)
        chosen, unvoted = tops[votes.argmax(axis=1)], ~votes.any(axis=1)
        if unvoted.any():
            chosen[unvoted] = self.under(places[unvoted])
        return chosen

    def moments(self) -> tuple[FloatArray, FloatArray]:
        """Return the mean of the points under each peak, and a coordinate's deviation about it."""
        groups = pd.DataFrame(self.points).groupby(self.modes)
        spreads = np.sqrt(groups.var(ddof=0).to_numpy().mean(axis=1))
        return self.origin + groups.mean().to_numpy(), spreads


def find_peaks(data: FloatArray, weights: FloatArray, width: float | None = None) -> Peaks:
    """Find the peaks that stand out from the noise, at the scale that shows the most.

    If the clusters' `width` is known, no much finer scale is tried, and less evidence is needed.
    """
    points, weights = representatives(data, weights)
    origin = middle_of(points)
    order = spatial_order(points - origin)
    points, weights = points[order] - origin, weights[order]
    if len(points) == 1:
        return Peaks(origin, points, weights, 1.0, np.zeros(1, np.intp))
    bandwidth, modes = _search_scales(points, weights, width)
    if (components := _leading_components(points)) is not None:
        order = spatial_order(components)
        groups = _search_scales(components[order], weights[order], width)[1][np.argsort(order)]
        if _n_peaks(groups) > _n_peaks(modes):
            modes = _highest(points, weights, bandwidth, groups)
    if width is None and len(points) <= MOST_POINTS_FOR_GAPS:
        groups, gap = _clear_groups(points)
        if _n_peaks(groups) > _n_peaks(modes):
            bandwidth = min(bandwidth, gap / GAP_WIDTHS)
            modes = _highest(points, weights, bandwidth, groups)
    return Peaks(origin, points, weights, bandwidth, modes)


def _highest(
    points: FloatArray, weights: FloatArray, bandwidth: float, groups: IntArray
) -> IntArray:
    """Return the highest point of each point's group."""
    counts = pd.Series(kernel_counts(points, weights, bandwidth, points))
    return np.asarray(counts.groupby(groups).transform("idxmax"), dtype=np.intp)


def _clear_groups(points: FloatArray) -> tuple[IntArray, float]:
    """Return groups that are much further apart than any link within them, and the least gap.

    A few points are too few for a peak of counts, but a gap still shows: the lengths in their
    minimum spanning tree jump (Zahn 1971). Lone points join the nearest group.
    """
    merges = linkage(pdist(points), "single")
    lengths = merges[:, 2].clip(1e-200)
    jumps = lengths[1:] / lengths[:-1]
    least = max(LEAST_JUMP, 1 + (JUMP_ON_A_LINE - 1) / points.shape[1])
    for link in np.argsort(-jumps)[: (jumps >= least).sum()]:
        groups = fcluster(merges, lengths[link], "distance").astype(np.intp)
        joined = np.bincount(groups)[groups] > 1
        if joined.mean() >= 1 - MOST_LONE and _n_peaks(groups[joined]) > 1:
            return groups[joined][nearest(points, points[joined])], float(lengths[link + 1])
    return np.zeros(len(points), np.intp), np.inf


def _n_peaks(modes: IntArray) -> int:
    return len(np.unique(modes))


def _leading_components(points: FloatArray) -> FloatArray | None:
    """Project on the principal axes that stand out, if some do; noise along the rest hides valleys.

    The threshold on singular values is that of Gavish and Donoho (2014).
    """
    if min(points.shape) < MANY_FEATURES:
        return None
    left, values, _ = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
    aspect = min(points.shape) / max(points.shape)
    kept = values > np.polyval([0.56, -0.95, 1.82, 1.43], aspect) * np.median(values)
    return left[:, kept] * values[kept] if kept.any() else None


def _search_scales(
    points: FloatArray, weights: FloatArray, width: float | None
) -> tuple[float, IntArray]:
    """Return the finest bandwidth, and the points' modes at the first scale that has the most."""
    distances, neighbours = _neighbours(points)
    own = weights if len(points) > FEW_POINTS else weights.clip(max=1)
    finest, caution = automatic_bandwidth(points, weights, own, distances), _dispersion(distances)
    if width is not None:
        finest, caution = max(finest, LEAST_KERNEL_WIDTH * width), caution * INFORMED_CAUTION
    caution *= _kernel_noise(points, weights, finest)
    scales = SCALES if points.shape[1] < MANY_FEATURES else SCALES[:1]
    views = [_modes(points, weights, finest * s, distances, neighbours, caution) for s in scales]
    return finest, max(views, key=_n_peaks)


def _modes(
    points: FloatArray,
    weights: FloatArray,
    bandwidth: float,
    distances: FloatArray,
    neighbours: IntArray,
    caution: float,
) -> IntArray:
    """Return the highest point of each point's peak, in the graph of nearest neighbours."""
    counts = (kernel_counts(points, weights, bandwidth, points) - weights.clip(max=1)).clip(0)
    starts, ends, lengths = _links(points, counts, distances, neighbours)
    # A link is as high as its lower end, or as its middle if it is long enough to span a valley.
    levels = np.minimum(counts[starts], counts[ends])
    long = lengths > 2 * bandwidth
    if len(points) > FEW_POINTS:  # in many dimensions all links are that long
        long &= lengths > 1.5 * distances[starts, 2]
    middles = (points[starts[long]] + points[ends[long]]) / 2
    levels[long] = np.minimum(levels[long], kernel_counts(points, weights, bandwidth, middles))
    links = _spanning_forest(starts, ends, np.lexsort((lengths, -levels.round(2))))
    return _merge_peaks(
        np.sqrt(counts + 3 / 8),
        weights / (counts + 1),
        np.column_stack([starts[links], ends[links]]),
        np.sqrt(levels[links] + 3 / 8),
        caution,
    )


def _links(
    points: FloatArray, counts: FloatArray, distances: FloatArray, neighbours: IntArray
) -> tuple[IntArray, IntArray, FloatArray]:
    """Link points to their neighbours, and local maxima uphill as far as a typical point reaches.

    In many dimensions the highest points of one cluster need not be each other's neighbours.
    Return the links' starts, ends and lengths.
    """
    maxima = np.flatnonzero(counts > counts[neighbours].max(axis=1))
    starts, ends = [np.indices(neighbours.shape)[0].ravel()], [neighbours.ravel()]
    lengths, reach = [distances.ravel()], np.median(distances[:, -1])
    for start in maxima[distances[maxima, -1] < reach]:
        higher = np.flatnonzero(counts > counts[start])
        gaps = cdist(points[[start]], points[higher])[0]
        close = gaps <= reach
        starts.append(np.full(close.sum(), start))
        ends.append(higher[close])
        lengths.append(gaps[close])
    return np.concatenate(starts), np.concatenate(ends), np.concatenate(lengths)


def _neighbours(points: FloatArray) -> tuple[FloatArray, IntArray]:
    """Return the distances to each point's nearest others, all positive, and their indices."""
    search = NearestNeighbors(n_neighbors=min(N_NEIGHBOURS, len(points) - 1))
    distances, neighbours = search.fit(points).kneighbors()
    if np.median(distances[:, 0]) < 1e-5 * abs(points).max():  # too fine for sums of products
        distances, neighbours = search.set_params(algorithm="kd_tree").fit(points).kneighbors()
    return distances.clip(1e-50 * distances.max() or 1e-200), neighbours


def _spanning_forest(starts: IntArray, ends: IntArray, preference: IntArray) -> IntArray:
    """Return the links that Kruskal's method keeps, taking them in order of `preference`."""
    ranks, size = np.arange(1.0, len(preference) + 1), starts.max() + 1
    places = np.array([starts[preference], ends[preference]], dtype=np.int32)
    forest = minimum_spanning_tree(coo_array((ranks, places), shape=(size, size)))
    return preference[np.sort(forest.data).astype(np.intp) - 1]


def _merge_peaks(
    heights: FloatArray,
    windows: FloatArray,
    links: IntArray,
    saddles: FloatArray,
    caution: float,
) -> IntArray:
    """Return each point's mode, given a forest's links from the highest saddle down.

    Where two peaks meet, the lower is absorbed unless it stands higher above the saddle than noise
    would. Noise digs deeper the more independent kernel windows the two hold, to which each point
    adds its entry of `windows`; and a deep saddle is better evidence than a high one.
    `caution` scales that allowance.
    """
    modes, height, extent = list(range(len(heights))), heights.tolist(), windows.tolist()
    floor = LEAST_PERSISTENCE * min(1, len(heights) / 10)  # a handful of points cannot reach it

    # A set's root must be its highest point, and SciPy's DisjointSet slows a fit by a tenth.
    def mode(point: int) -> int:
        while modes[point] != point:
            modes[point] = modes[modes[point]]
            point = modes[point]
        return point

    for (start, end), saddle in zip(links.tolist(), saddles.tolist(), strict=True):
        low, high = mode(start), mode(end)
        if height[low] > height[high]:
            low, high = high, low
        noise = NOISE * min(saddle, HIGH_SADDLE) ** 0.5 * (extent[low] + extent[high]) ** (1 / 3)
        least = max(floor, caution * min(noise, MOST_PERSISTENCE))
        if height[low] - saddle < least:
            modes[low] = high
            extent[high] += extent[low]
    return np.array([mode(point) for point in range(len(modes))], dtype=np.intp)


def _kernel_noise(points: FloatArray, weights: FloatArray, bandwidth: float) -> float:
    """Gauge the noise of heights against that in a plane; it falls with the data's own dimension.

    A count Σ K has the variance Σ K², which is the count at bandwidth / √2: in a plane, half of it.
    """
    probes = slice(None, None, 1 + len(points) // N_PROBES)
    variances, counts = (
        (kernel_counts(points, weights, h, points[probes]) - weights[probes]).clip(1e-6)
        for h in (bandwidth / np.sqrt(2), bandwidth)
    )
    return min(1.0, float(np.sqrt(2 * np.median(variances / counts))))


def _dispersion(distances: FloatArray) -> float:
    """Gauge the noise of counts: 1 for independent points, less if evenly spaced, more if twinned.

    For independent points, log(r_8 / r_1) of the neighbours' distances is a sum of exponentials
    with means 1/1 ... 1/7 over the dimension, so its coefficient of variation is known.
    """
    means = 1 / np.arange(1, 8)
    if distances.shape[1] <= len(means):
        return 1.0
    if n_twins := np.median((distances < TWIN_DISTANCE * distances[:, -1:]).sum(axis=1)):
        return float(np.sqrt(1 + n_twins))
    logs = np.log(distances[:, len(means)] / distances[:, 0])
    variation = logs.std() / (logs.mean() or 1.0) * means.sum() / np.linalg.norm(means)
    standard_error = len(logs) ** -0.5
    return float(np.clip((variation + standard_error) ** 3, LEAST_DISPERSION, 1))
