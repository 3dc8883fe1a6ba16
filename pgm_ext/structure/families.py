"""A table of scored families, worked out once for any search or sampler over networks.

A family is a column with a set of parents. A network's score is the sum of its families' scores.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from pgmpy.models import DiscreteBayesianNetwork

from pgm_ext._utils.checks import check_memory, check_number
from pgm_ext._utils.frames import Codes, Schema
from pgm_ext._utils.numerics import offsets_of
from pgm_ext._utils.stored import check_indices, check_offsets, check_reals
from pgm_ext._utils.types import BoolArray, FloatArray, IntArray
from pgm_ext.learning.dags import EdgeConstraints
from pgm_ext.learning.trees import bayesian_network
from pgm_ext.structure.bdeu import score_sets
from pgm_ext.structure.candidates import MAX_CANDIDATES, closest_columns, n_subsets

PRUNING_NATS = 14.0
"""A family this many nats below one of its subsets, a millionth as probable, is dropped."""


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
        Each family as bits over those candidates, and its log score.
    """

    starts: IntArray
    candidates: IntArray
    masks: NDArray[np.uint64]
    scores: FloatArray

    def __post_init__(self) -> None:
        candidates, masks, starts = self.candidates, self.masks, self.starts
        n, width = check_indices(candidates, "candidates", (None, None), len(candidates))
        check_number(width, "The number of candidates", maximum=MAX_CANDIDATES)
        if not np.diff(np.sort(np.c_[candidates, np.arange(n)])).all():
            raise ValueError("A column's candidates must be other columns, each named once.")
        [n_families] = check_reals(self.scores, "scores", (None,))
        check_indices(masks, "masks", (n_families,), 2**width, dtype=np.uint64)
        check_offsets(starts, "starts", n, n_families)
        # The kernel scans a column's families, best first, until it meets one that an order allows.
        if (np.minimum.reduceat(masks, starts[:-1]) != self._shared).any():
            raise ValueError("Every column must have the family without optional parents.")
        if not np.isin(np.flatnonzero(np.diff(self.scores) > 0) + 1, starts).all():
            raise ValueError("Each column's families must come best first.")

    @property
    def n_parents(self) -> IntArray:
        """The number of parents in each family."""
        return np.bitwise_count(self.masks).astype(np.intp)

    @cached_property
    def required(self) -> BoolArray:
        """Flags, [child, parent], for the edges that all of a column's families have."""
        flags = np.zeros((len(self.candidates),) * 2, bool)
        np.put_along_axis(flags, self.candidates, self._members(self._shared), axis=1)
        return flags

    def reweighted(self, log_weights: FloatArray) -> tuple["Families", IntArray]:
        """Add to each score, and drop the families given -inf; return the rest's indices too."""
        n, kept = len(self.candidates), np.flatnonzero(log_weights > -np.inf)
        columns, scores = np.arange(n).repeat(np.diff(self.starts))[kept], self.scores + log_weights
        kept = kept[np.lexsort((-scores[kept], columns))]
        starts = offsets_of(np.bincount(columns, minlength=n))
        return Families(starts, self.candidates, self.masks[kept], scores[kept]), kept

    def parents(self, chosen: IntArray) -> list[list[int]]:
        """Return the parents in a family of each column."""
        pairs = zip(self.candidates, self._members(self.masks[chosen]), strict=True)
        return [row[inside].tolist() for row, inside in pairs]

    def table_sizes(self, chosen: IntArray, cardinalities: IntArray) -> FloatArray:
        """Return the number of entries in the CPD of a family of each column."""
        sizes = cardinalities.astype(float)
        inside = self._members(self.masks[chosen])
        products: FloatArray = sizes[self.candidates].prod(axis=1, where=inside)
        return sizes * products

    @property
    def _shared(self) -> NDArray[np.uint64]:
        return np.bitwise_and.reduceat(self.masks, self.starts[:-1])

    def _members(self, masks: NDArray[np.uint64]) -> BoolArray:
        places = np.arange(self.candidates.shape[1], dtype=np.uint64)
        return (masks[:, None] >> places) & np.uint64(1) > 0


def score_families(
    schema: Schema,
    codes: Codes,
    constraints: EdgeConstraints,
    n_candidates: int,
    sample_size: float,
) -> Families:
    """Score each column's allowed sets of parents among its `n_candidates` closest columns."""
    n, most = codes.shape[1], min(constraints.max_parents, n_candidates)
    n_families = n * n_subsets(n_candidates, most)
    advice = "Lower max_parents or n_candidates."
    check_memory(n_families * (80 + 24 * most), f"Scoring {n_families:,} families", advice=advice)
    candidates = closest_columns(schema, codes, constraints, n_candidates, sample_size)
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
    whole, given = score_sets(schema, codes, sets, sample_size).reshape(2, n, -1)
    return _pruned(candidates, subsets, whole - given, constraints)


def fitted_network(
    schema: Schema, codes: Codes, parents: list[list[int]], sample_size: float
) -> DiscreteBayesianNetwork:
    """Return the network with each column's `parents`, and the posterior mean CPDs under BDeu."""
    tables = []
    for child, own in enumerate(parents):
        shape = schema.cardinalities[[child, *own]].tolist()
        check_memory(8 * math.prod(shape), f"The CPD of {schema.columns[child]!r}")
        cells = np.ravel_multi_index(tuple(codes.T[[child, *own]]), shape)
        counts = np.bincount(cells, minlength=math.prod(shape)).reshape(shape[0], -1)
        smoothed = counts + sample_size / counts.size
        tables.append(smoothed / smoothed.sum(axis=0))
    return bayesian_network(schema, parents, tables)


def _pruned(
    candidates: IntArray, subsets: IntArray, scores: FloatArray, constraints: EdgeConstraints
) -> Families:
    """Tabulate (n, m) scores of m `subsets` of the candidates, less the barred and the useless."""
    bits = np.r_[np.uint64(1) << np.arange(candidates.shape[1], dtype=np.uint64), np.uint64(0)]
    masks = bits[subsets].sum(axis=1)
    required, optional = (
        (np.take_along_axis(flags, candidates, axis=1) * bits[:-1]).sum(axis=1, keepdims=True)
        for flags in (constraints.required, constraints.optional)
    )
    scores = np.where(masks & ~optional == required, scores, -np.inf)
    useful = scores > _best_of_subsets(scores, masks, bits[subsets]) - PRUNING_NATS
    columns, kept = np.nonzero(useful)
    ranks = np.lexsort((-scores[useful], columns))
    return Families(
        offsets_of(useful.sum(axis=1)), candidates, masks[kept[ranks]], scores[useful][ranks]
    )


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
