"""The BDeu score of every parent set that order MCMC may choose, worked out once."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pgm_ext._kernels import dependency_orders
from pgm_ext._utils.checks import check_memory
from pgm_ext._utils.frames import Codes, Schema
from pgm_ext._utils.numerics import offsets_of
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.learning.pair_counts import PairCounter
from pgm_ext.structure.interactions import LARGEST_SET, interacting_sets
from pgm_ext.structure.learner import pair_evidence

MAX_CANDIDATES = 64
"""The bits in a family's mask."""

REACH = 14.0
"""A family this many nats below an alternative, a millionth as probable, is ignored."""

# By default, the candidates are as many as keep the families, and families × rows, within these.
_MOST_FAMILIES, _MOST_WORK = 1.5e6, 2e10
_FEWEST_CANDIDATES = 10
_SCREENING_PER_COUNT = 10  # multiplications for each row of each family: a third of scoring's time


@dataclass(frozen=True, eq=False)
class Families:
    """Each column's possible parent sets, best first.

    Attributes
    ----------
    starts
        Column v's families lie at ``starts[v]:starts[v + 1]``.
    candidates
        (n, C): the columns that may be its parents.
    masks, scores
        Each family as bits over those candidates, and its log BDeu score.
    """

    starts: IntArray
    candidates: IntArray
    masks: NDArray[np.uint64]
    scores: FloatArray

    def kernel(self, key: int, reach: float = REACH) -> dependency_orders.Orders:
        """Return the compiled moves on orders, with a random stream of their own."""
        arrays = self.starts, self.candidates, self.masks, self.scores
        return dependency_orders.Orders(*arrays, reach, key)

    def parents(self, chosen: IntArray) -> list[list[int]]:
        """Return the parents in a family of each column."""
        pairs = zip(self.candidates, self._members(chosen), strict=True)
        return [row[inside].tolist() for row, inside in pairs]

    def table_sizes(self, chosen: IntArray, cardinalities: IntArray) -> FloatArray:
        """Return the number of entries in the CPD of a family of each column."""
        sizes = cardinalities.astype(float)
        products: FloatArray = sizes[self.candidates].prod(axis=1, where=self._members(chosen))
        return sizes * products

    def _members(self, chosen: IntArray) -> NDArray[np.bool_]:
        places = np.arange(self.candidates.shape[1], dtype=np.uint64)
        return (self.masks[chosen, None] >> places) & np.uint64(1) > 0


def affordable_candidates(n_rows: int, n_columns: int, max_parents: int) -> int:
    """Return the default number of candidate parents."""
    budget = min(_MOST_FAMILIES, _MOST_WORK / n_rows) / n_columns
    width = min(n_columns - 1, MAX_CANDIDATES)
    while width > _FEWEST_CANDIDATES and _n_subsets(width, max_parents) > budget:
        width -= 1
    return width


def score_families(
    schema: Schema, codes: Codes, max_parents: int, n_candidates: int, sample_size: float
) -> Families:
    """Score each column's sets of up to `max_parents` among its `n_candidates` closest columns."""
    n, most = codes.shape[1], min(max_parents, n_candidates)
    n_families = n * _n_subsets(n_candidates, most)
    advice = "Lower max_parents or n_candidates."
    check_memory(n_families * (80 + 24 * most), f"Scoring {n_families:,} families", advice=advice)
    candidates = _closest_columns(schema, codes, most, n_candidates, sample_size)
    subsets = np.array(
        [
            subset + (n_candidates,) * (most + 1 - size)
            for size in range(most + 1)
            for subset in itertools.combinations(range(n_candidates), size)
        ]
    )
    # Sets are padded with n, which sorts last.
    parents = np.c_[candidates, np.full(n, n)].astype(np.int32)[:, subsets]
    wholes = parents.copy()
    wholes[..., -1] = np.arange(n)[:, None]
    wholes.sort(axis=-1)
    sets = np.array([wholes, parents]).reshape(-1, most + 1)
    whole, given = _score_sets(schema, codes, sets, sample_size).reshape(2, n, -1)
    scores = whole - given

    bits = np.r_[np.uint64(1) << np.arange(n_candidates, dtype=np.uint64), np.uint64(0)]
    masks = bits[subsets].sum(axis=1)
    useful = scores > _best_of_subsets(scores, masks, bits[subsets]) - REACH
    columns, kept = np.nonzero(useful)
    ranks = np.lexsort((-scores[useful], columns))
    return Families(
        offsets_of(useful.sum(axis=1)), candidates, masks[kept[ranks]], scores[useful][ranks]
    )


def _n_subsets(n_items: int, most: int) -> int:
    return sum(math.comb(n_items, size) for size in range(min(most, n_items) + 1))


def _closest_columns(
    schema: Schema, codes: Codes, max_parents: int, width: int, sample_size: float
) -> IntArray:
    """Return, in ascending order, the columns of highest Bayes factor, alone or in a family."""
    n_rows, n = codes.shape
    if width == n - 1:
        return np.arange(width) + (np.arange(width) >= np.arange(n)[:, None])
    counter = PairCounter.of(schema)
    closeness = pair_evidence(counter, counter.count(codes), sample_size)[1]
    work = _SCREENING_PER_COUNT * n_rows * n * _n_subsets(width, max_parents)
    for size in range(3, min(max_parents + 1, LARGEST_SET) + 1):
        sets = interacting_sets(codes, size, work)
        if len(sets):
            gains = _joint_gains(schema, codes, sets, sample_size)
            found, places = np.nonzero(gains > 0)
            children = sets[found, places]
            np.maximum.at(closeness, (children[:, None], sets[found]), gains[found, places, None])
    closeness[:, np.ptp(codes, axis=0) == 0] = np.finfo(float).min  # constants tell nothing
    np.fill_diagonal(closeness, -np.inf)
    return np.sort(np.argsort(-closeness, axis=1, kind="stable")[:, :width], axis=1)


def _joint_gains(schema: Schema, codes: Codes, sets: IntArray, sample_size: float) -> FloatArray:
    """Return how much better each column of a set scores given all the rest than given fewer."""
    size = sets.shape[1]
    masks, bits = np.arange(2**size), 1 << np.arange(size)
    subsets = np.where(masks[:, None] & bits, sets[:, None], codes.shape[1]).astype(np.int32)
    scores = _score_sets(schema, codes, np.sort(subsets).reshape(-1, size), sample_size)
    scores = scores.reshape(len(sets), -1)
    gains = np.empty(sets.shape)
    for place, bit in enumerate(bits):
        parents = masks[masks & bit == 0]  # the last holds all the rest
        families = scores[:, parents | bit] - scores[:, parents]
        gains[:, place] = families[:, -1] - families[:, :-1].max(axis=1)
    return gains


def _score_sets(
    schema: Schema, codes: Codes, sets: NDArray[np.int32], sample_size: float
) -> FloatArray:
    """Return the log marginal likelihood of each set of columns; equal sets are counted once."""
    (n_rows, n), sizes = codes.shape, schema.cardinalities
    ranks = np.lexsort(sets.T[::-1].astype(np.min_scalar_type(n)))
    sets = sets[ranks]
    is_new = np.r_[True, (sets[1:] != sets[:-1]).any(axis=1)]
    distinct = np.where(sets[is_new] == n, -1, sets[is_new])
    most_states = int(sizes.max())
    n_cells = min(most_states ** (sets.shape[1] - 1), n_rows) * most_states
    check_memory(4 * n_cells, "Counting a family", advice="Lower max_parents.")
    scores = dependency_orders.score_sets(
        np.ascontiguousarray(codes.T), sizes, distinct, sample_size, np.zeros(n_cells, np.int32)
    )
    result = np.empty(len(sets))
    result[ranks] = scores[np.cumsum(is_new) - 1]
    return result


def _best_of_subsets(
    scores: FloatArray, masks: NDArray[np.uint64], members: NDArray[np.uint64]
) -> FloatArray:
    """Return the best score among each family's subsets, which any order allows along with it."""
    ranks = np.argsort(masks)
    smaller = ranks[np.searchsorted(masks[ranks], masks[:, None] ^ members)]
    best = scores
    for _ in range(members.shape[1] - 1):
        best = best[:, smaller.T].max(axis=1)
    return best
