"""Weighted rows, and the ways in which fitting splits them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pgm_ext._utils.frames import Codes
from pgm_ext._utils.types import FloatArray
from pgm_ext.learning.penalty import deal

_MOST_CELLS_TO_SORT = 2**24
_MOST_SAMPLED_ROWS, _MOST_SAMPLED_INDICATORS = 20_000, 2**23


class Rows(NamedTuple):
    """Rows with positive weights."""

    codes: Codes
    weights: FloatArray

    def batches(self, n_batches: int) -> list["Rows"]:
        """Split the rows into runs, without copying."""
        return list(map(Rows, *(np.array_split(array, n_batches) for array in self)))

    def folds(self, rng: np.random.Generator) -> list["Rows"]:
        """Deal the rows out at random, a repeated row's repeats independently of each other.

        No fold is empty, so there may be fewer than `N_FOLDS`.
        """
        dealt = deal(self.weights, rng)
        return [Rows(self.codes[fold > 0], fold[fold > 0]) for fold in dealt if fold.any()]

    def hold_out(self, rng: np.random.Generator) -> tuple["Rows", "Rows"]:
        """Return about four fifths of the rows, and the rest."""
        held, *rest = self.folds(rng)
        if not rest:
            raise ValueError("The table has too few rows to hold some out.")
        return distinct_rows(*join(rest)), held


def distinct_rows(codes: Codes, weights: FloatArray | None) -> Rows:
    """Drop rows without weight, and merge equal rows unless the table is very large."""
    if weights is None:
        weights = np.ones(len(codes))
    elif not weights.all():
        codes, weights = codes[weights > 0], weights[weights > 0]
    if codes.size > _MOST_CELLS_TO_SORT:
        return Rows(codes, weights)
    keys = np.ascontiguousarray(codes).view(f"V{codes.shape[1] * codes.itemsize}")[:, 0]
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    return Rows(codes[firsts], np.asarray(np.bincount(groups, weights), float))


def join(parts: Sequence[Rows]) -> Rows:
    """Put some rows together."""
    return Rows(*map(np.concatenate, zip(*parts, strict=True)))


def subsample(batches: Sequence[Rows], n_states: int, rng: np.random.Generator) -> Rows:
    """Return all the rows, or a random part if they are too many to search among."""
    most = min(_MOST_SAMPLED_ROWS, _MOST_SAMPLED_INDICATORS // n_states)
    fraction = most / sum(len(batch.codes) for batch in batches)
    # A row that stands for many is the likelier to stay; the new weights make up for that.
    unit = np.mean([batch.weights.mean() for batch in batches])
    parts = []
    for codes, weights in batches:
        chances = np.ones(len(codes)) if fraction >= 1 else np.minimum(fraction * weights / unit, 1)
        kept = rng.random(len(codes)) < chances
        parts.append(Rows(codes[kept], weights[kept] * min(fraction, 1) / chances[kept]))
    return join(parts)
