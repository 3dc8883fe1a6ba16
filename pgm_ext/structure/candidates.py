"""The columns that may be each column's parents, where scoring all families costs too much.

References
----------
Friedman, Nachman and Pe'er, "Learning Bayesian network structure from massive datasets: the
'sparse candidate' algorithm", 1999.
"""

import math

import numpy as np

from pgm_ext._utils.frames import Codes, Schema
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.learning.dags import EdgeConstraints
from pgm_ext.learning.pair_counts import PairCounter
from pgm_ext.structure.bdeu import pair_evidence, score_sets
from pgm_ext.structure.interactions import LARGEST_SET, interacting_sets

MAX_CANDIDATES = 64
"""The bits in a family's mask."""

# Limits on the families, and on families × rows: a few seconds of scoring on 1,000 rows.
_MOST_FAMILIES, _MOST_WORK = 1.5e6, 2e10
_FEWEST_CANDIDATES = 10
_SCREENING_PER_COUNT = 10  # multiplications for each row of each family: a third of scoring's time


def n_subsets(n_items: int, most: int) -> int:
    """Return the number of subsets with up to `most` items."""
    return sum(math.comb(n_items, size) for size in range(min(most, n_items) + 1))


def affordable_candidates(n_rows: int, n_columns: int, max_parents: int) -> int:
    """Return the default number of candidate parents."""
    budget = min(_MOST_FAMILIES, _MOST_WORK / n_rows) / n_columns
    width = min(n_columns - 1, MAX_CANDIDATES)
    while width > _FEWEST_CANDIDATES and n_subsets(width, max_parents) > budget:
        width -= 1
    return width


def closest_columns(
    schema: Schema, codes: Codes, constraints: EdgeConstraints, width: int, sample_size: float
) -> IntArray:
    """Return, in ascending order, the columns of highest Bayes factor, alone or in a family."""
    (n_rows, n), max_parents = codes.shape, min(constraints.max_parents, width)
    if width == n - 1:
        return np.arange(width) + (np.arange(width) >= np.arange(n)[:, None])
    counter = PairCounter.of(schema)
    closeness = pair_evidence(counter, counter.count(codes), sample_size)[1]
    work = _SCREENING_PER_COUNT * n_rows * n * n_subsets(width, max_parents)
    for size in range(3, min(max_parents + 1, LARGEST_SET) + 1):
        sets = interacting_sets(codes, size, work)
        if len(sets):
            gains = _joint_gains(schema, codes, sets, sample_size)
            found, places = np.nonzero(gains > 0)
            children = sets[found, places]
            np.maximum.at(closeness, (children[:, None], sets[found]), gains[found, places, None])
    closeness[:, np.ptp(codes, axis=0) == 0] = np.finfo(float).min  # constants tell nothing
    closeness[~constraints.optional] = np.finfo(float).min
    closeness[constraints.required] = np.inf
    np.fill_diagonal(closeness, -np.inf)
    return np.sort(np.argsort(-closeness, axis=1, kind="stable")[:, :width], axis=1)


def _joint_gains(schema: Schema, codes: Codes, sets: IntArray, sample_size: float) -> FloatArray:
    """Return how much better each column of a set scores given all the rest than given fewer."""
    size = sets.shape[1]
    masks, bits = np.arange(2**size), 1 << np.arange(size)
    subsets = np.where(masks[:, None] & bits, sets[:, None], codes.shape[1]).astype(np.int32)
    scores = score_sets(schema, codes, np.sort(subsets).reshape(-1, size), sample_size)
    scores = scores.reshape(len(sets), -1)
    gains = np.empty(sets.shape)
    for place, bit in enumerate(bits):
        parents = masks[masks & bit == 0]  # the last holds all the rest
        families = scores[:, parents | bit] - scores[:, parents]
        gains[:, place] = families[:, -1] - families[:, :-1].max(axis=1)
    return gains
