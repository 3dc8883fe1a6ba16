"""A weight for each count of ones, as a chain of small tables.

The bits are read a few at a time. With c_j the number of ones in the first j pieces,

    w(Σ x) = Σ_c Π_j [c_j = c_(j-1) + Σ (x in piece j)] · w(c_last)

Exactly one term is not zero, so joint states keep their weights, and Z and the k best stay the
same. A counter has one state for the counts that the remaining bits cannot tell apart, and none
for those that they cannot bring to a weight above zero.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pgm_ext._utils.checks import check_memory
from pgm_ext._utils.numerics import offsets_of
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.factors.counting import count_ones

_PIECE = 2  # bits; a table per bit has as many entries in all, and twice the counters
_ENTRY_BYTES = 48  # with the copies that an engine works on
_SMALL_TABLE = 4  # bits, up to which one table is no larger than any chain


class Chain(NamedTuple):
    """Tables over n bits, numbered from 0, and over the counters, numbered from n."""

    counter_sizes: IntArray
    scopes: IntArray
    arities: IntArray
    log_values: FloatArray
    table_sizes: IntArray


class _Counts:
    """Which counts are alike, and which are hopeless, with some bits still to come."""

    def __init__(self, log_weights: FloatArray) -> None:
        logs, self.n = log_weights, len(log_weights) - 1
        self.n_possible = offsets_of((logs > -np.inf).astype(np.intp))
        self.flat_until = np.append(logs != logs[0], True).argmax() - 1
        # From `start` on, the weights repeat with `period`.
        starts = {p: np.flatnonzero(logs[p:] != logs[:-p]).max(initial=-1) + 1 for p in (1, 2)}
        self.period = min(starts, key=lambda period: starts[period] + period)
        self.start = starts[self.period]

    def merged(self, counts: IntArray, n_left: int) -> IntArray:
        """Return a count that stands for each of these, or -1 for a hopeless one."""
        counts = np.maximum(counts, self.flat_until - n_left)
        counts = np.minimum(counts, self.start + (counts - self.start) % self.period)
        return np.where(self.n_possible[counts + n_left + 1] > self.n_possible[counts], counts, -1)


def chain_of(log_weights: FloatArray, n_copies: int, name: str) -> Chain:
    """Compile the weights, or raise `TooLargeError` about `name` if `n_copies` would not fit."""
    n, rule = len(log_weights) - 1, _Counts(log_weights)
    # The ends have one counter each, and so room for another bit.
    cuts = [0, *(range(_PIECE + 1, n - 1, _PIECE) if n > _SMALL_TABLE else ()), n]
    states, n_entries = [np.zeros(1, np.intp)], 0
    for first, stop in pairwise(cuts[:-1]):
        reached = rule.merged(states[-1][:, None] + np.arange(stop - first + 1), n - stop)
        states.append(np.unique(reached[reached >= 0]))
        n_entries += len(states[-2]) * len(states[-1]) * 2 ** (stop - first)
        what = f"The first {stop:,} of the {n:,} variables of {name}, as a chain of tables,"
        advice = "Rule out the counts that do not matter, or give them equal weights."
        check_memory(_ENTRY_BYTES * n_copies * n_entries, what, advice=advice)
    if 2**n <= n_entries:
        cuts, states = [0, n], states[:1]

    scopes, tables = [], []
    for link, before in enumerate(states):
        first, stop = cuts[link : link + 2]
        counts = count_ones(stop - first)[:, None] + before
        scopes.append([*range(first, stop), *([n + link - 1] if link else [])])
        if stop == n:
            tables.append(log_weights[counts].ravel())
        else:
            scopes[-1].append(n + link)
            follows = rule.merged(counts, n - stop)[:, :, None] == states[link + 1]
            tables.append(np.where(follows, 0, -np.inf).ravel())
    return Chain(
        np.array([len(counter) for counter in states[1:]], np.intp),
        np.concatenate(scopes, dtype=np.intp),
        np.array([len(scope) for scope in scopes], np.intp),
        np.concatenate(tables),
        np.array([len(table) for table in tables], np.intp),
    )
