"""BDeu marginal likelihoods: every table has a Dirichlet prior of one mass, spread evenly.

References
----------
Heckerman, Geiger and Chickering, "Learning Bayesian networks: the combination of knowledge and
statistical data", 1995.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from pgm_ext._kernels import trees_families
from pgm_ext._utils.checks import check_memory
from pgm_ext._utils.frames import Codes, Schema
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.learning.pair_counts import PairCounter
from pgm_ext.learning.trees import maximum_forests

# A prior of mass 1 predicts worse than independent columns where a table has a few rows to a cell.
_SPARSE_ROWS_PER_CELL = 50
_DECISIVE_NATS = 100.0  # of evidence, short of which the customary mass of 1 stays


def score_sets(
    schema: Schema, codes: Codes, sets: NDArray[np.int32], sample_size: float
) -> FloatArray:
    """Return the log marginal likelihood of each set of columns, up to a shared constant.

    A set is a sorted row, padded with the number of columns. Equal sets are counted once.
    """
    (n_rows, n), sizes = codes.shape, schema.cardinalities
    ranks = np.lexsort(sets.T[::-1].astype(np.min_scalar_type(n)))
    sets = sets[ranks]
    is_new = np.r_[True, (sets[1:] != sets[:-1]).any(axis=1)]
    distinct = np.where(sets[is_new] == n, -1, sets[is_new])
    most_states = int(sizes.max())
    n_cells = min(most_states ** (sets.shape[1] - 1), n_rows) * most_states
    check_memory(4 * n_cells, "Counting a family", advice="Lower max_parents.")
    scores = trees_families.score_sets(
        np.ascontiguousarray(codes.T), sizes, distinct, sample_size, np.zeros(n_cells, np.int32)
    )
    result = np.empty(len(sets))
    result[ranks] = scores[np.cumsum(is_new) - 1]
    return result


def pair_evidence(
    counter: PairCounter, counts: FloatArray, sample_size: float
) -> tuple[FloatArray, FloatArray]:
    """Return each column's log marginal likelihood, and each pair's log Bayes factor for an edge.

    Every table has a Dirichlet prior of mass `sample_size`, spread evenly over its cells.
    """
    uniform = 1 / counter.cardinalities[counter.column_of]
    n_rows = counter.sum_states(counts.diagonal())[0]
    constant = gammaln(sample_size) - gammaln(sample_size + n_rows)
    singles = constant + counter.sum_states(_log_rise(sample_size * uniform, counts.diagonal()))
    pairs = counter.sum_blocks(_log_rise(np.outer(sample_size * uniform, uniform), counts))
    return singles, (pairs + pairs.T) / 2 + constant - (singles + singles[:, None])


def is_sparse(cardinalities: IntArray, n_rows: float) -> bool:
    """Tell whether the largest pair's table has so few rows to a cell that the prior matters."""
    return bool(n_rows < _SPARSE_ROWS_PER_CELL * np.sort(cardinalities)[-2:].prod())


def empirical_sample_size(counter: PairCounter, counts: FloatArray) -> float:
    """Return the power of 2 that gives the best tree the most evidence, or 1 if that is near."""
    n_rows, size = counter.sum_states(counts.diagonal())[0], 1.0
    if not is_sparse(counter.cardinalities, n_rows):
        return size

    def evidence(sample_size: float) -> float:
        singles, factors = pair_evidence(counter, counts, sample_size)
        [parents], _ = maximum_forests(factors[None])
        return float(singles.sum() + factors[parents, np.arange(len(parents))][parents >= 0].sum())

    # A prior that outweighs the rows would leave them nothing to say.
    first = best = evidence(size)
    while 2 * size <= n_rows and (following := evidence(2 * size)) > best:
        size, best = 2 * size, following
    return size if best > first + _DECISIVE_NATS else 1.0


def _log_rise(prior: FloatArray, counts: FloatArray) -> FloatArray:
    return gammaln(prior + counts) - gammaln(prior)
