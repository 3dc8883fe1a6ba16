"""The shape that clusters share, estimated without knowing them."""

import numpy as np

from pgm_ext._utils.types import FloatArray
from pgm_ext.cluster.covariances import CovarianceModel

# Tuned to two to six parallel strips, in two to five dimensions.
N_CLOSE_PAIRS, MOST_ROUNDS = 300, 40
PAIRS_PER_CLOSE_PAIR = 3  # for each component
LEAST_SHRINKAGE = 1e-3  # of the log volume of the close pairs, which no round increases
MOST_PAIRS = 20_000
LEAST_PAIRS_PER_FEATURE = 10


def within_cluster_whitener(
    points: FloatArray, n_components: int, model: CovarianceModel, rng: np.random.Generator
) -> FloatArray | None:
    """Return W such that clusters are about round in W x, or None if pairs are too few to tell.

    Close pairs of points mostly share a cluster. Their scatter gives a metric, which says anew
    which pairs are close (Art, Gnanadesikan and Kettenring 1982).
    """
    n_pairs = min(N_CLOSE_PAIRS * PAIRS_PER_CLOSE_PAIR * n_components, MOST_PAIRS)
    n_close = n_pairs // (PAIRS_PER_CLOSE_PAIR * n_components)
    if min(n_close, len(points)) < LEAST_PAIRS_PER_FEATURE * points.shape[1]:
        return None
    left, right = rng.integers(len(points), size=(2, n_pairs))
    close = gaps = (points[left] - points[right])[left != right]
    volume = np.inf
    for _ in range(MOST_ROUNDS):
        scatter = close.T @ close if model.full else (close**2).sum(axis=0)
        [shape] = model.estimate(scatter[None], np.array([len(close)], dtype=float))
        whitener = np.linalg.inv(np.linalg.cholesky(shape if model.full else np.diag(shape)))
        volume, before = -np.log(whitener.diagonal()).sum(), volume
        if before - volume < LEAST_SHRINKAGE:
            break
        white = gaps @ whitener.T
        close = gaps[np.einsum("ij,ij->i", white, white).argpartition(n_close)[:n_close]]
    return whitener
