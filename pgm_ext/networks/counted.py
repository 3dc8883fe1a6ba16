"""The form of a model that holds cardinality or parity factors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pgm_ext._utils.numerics import offsets_of
from pgm_ext._utils.types import BoolArray, FloatArray, IntArray
from pgm_ext.factors import CardinalityFactor
from pgm_ext.networks.counters import chain_of
from pgm_ext.networks.domain import Domain
from pgm_ext.networks.tables import FactorTables


class Counts(NamedTuple):
    """Cardinality factors with the same weights.

    Attributes
    ----------
    scopes
        Their variables' positions, (n_factors, n).
    flipped
        Whether it is a variable's first state in the domain that counts as one.
    """

    factors: Sequence[CardinalityFactor]
    scopes: IntArray
    flipped: BoolArray

    @property
    def log_weights(self) -> FloatArray:
        """The log weight of each count."""
        return self.factors[0].log_weights


@dataclass(frozen=True, eq=False)
class CountedTables:
    """The product of plain `tables` and of cardinality factors, over the same variables."""

    tables: FactorTables
    groups: Sequence[Counts]

    @property
    def domain(self) -> Domain:
        """The model's own variables."""
        return self.tables.domain

    def log_weight_of_counts(self, states: IntArray) -> float:
        """Return the log of the cardinality factors' product at a joint state."""
        counts = ((states[group.scopes] ^ group.flipped).sum(axis=1) for group in self.groups)
        return sum(float(g.log_weights[c].sum()) for g, c in zip(self.groups, counts, strict=True))

    def to_tables(self) -> FactorTables:
        """Return a dense table for every factor, or raise `TooLargeError`."""
        pieces = []
        for group in self.groups:
            n_factors, n = group.scopes.shape
            table = group.factors[0].dense(group.log_weights, len(group.factors))
            logs = np.tile(table.ravel(), n_factors)
            pieces.append(
                _Piece(group.scopes, np.full(n_factors, n), logs, np.full(n_factors, 2**n))
            )
        return self._joined(self.domain, pieces, [group.flipped for group in self.groups])

    @cached_property
    def chained(self) -> FactorTables:
        """The same distribution in small tables, with the chains' counters after the variables.

        The plain tables come first. A counter goes by its factor, should a message have to name it.
        """
        domain, pieces, flips = self.domain, [], []
        names, sizes = list(domain.variables), [domain.cardinalities]
        for factors, bits, flipped in self.groups:
            n = len(factors)
            chain = chain_of(factors[0].log_weights, n, repr(factors[0]))
            n_counters = len(chain.counter_sizes)
            counters = len(names) + np.arange(n * n_counters).reshape(n, n_counters)
            for factor in factors:
                names += [factor] * n_counters
            sizes.append(np.tile(chain.counter_sizes, n))
            flips.append(np.hstack([flipped, counters < 0])[:, chain.scopes])
            parts = (np.tile(x, n) for x in (chain.arities, chain.log_values, chain.table_sizes))
            pieces.append(_Piece(np.hstack([bits, counters])[:, chain.scopes], *parts))
        return self._joined(domain.with_counters(names, np.concatenate(sizes)), pieces, flips)

    def _joined(
        self, domain: Domain, pieces: list["_Piece"], flips: list[BoolArray]
    ) -> FactorTables:
        """Put the pieces after the plain tables, and reverse the axes that `flips` flag."""
        own = self.tables
        first = own.scopes, np.diff(own.scope_offsets), own.log_values, np.diff(own.table_offsets)
        scopes, arities, logs, sizes = (
            np.concatenate(part, axis=None) for part in zip(first, *pieces, strict=True)
        )
        tables = FactorTables(domain, scopes, offsets_of(arities), logs, offsets_of(sizes))
        edges = len(own.scopes) + np.flatnonzero(np.concatenate(flips, axis=None))
        for edge in edges.tolist():
            factor = int(np.searchsorted(tables.scope_offsets, edge, side="right")) - 1
            table = tables.table(factor)
            table[...] = np.flip(table, edge - tables.scope_offsets.item(factor)).copy()
        return tables

    def determined(self, known: BoolArray) -> IntArray:
        """Return the positions in `chained` of the counters that follow from `known` variables."""
        return np.fromiter(self._determined(known.tolist()), np.intp)

    def _determined(self, known: list[bool]) -> Iterator[int]:
        tables = self.chained
        known += [False] * (len(tables.domain) - len(known))
        for link in range(self.tables.n_factors, tables.n_factors):
            *inputs, output = tables.scope(link).tolist()
            if output >= len(self.domain) and not known[output] and all(known[v] for v in inputs):
                known[output] = True
                yield output


class _Piece(NamedTuple):
    scopes: IntArray
    arities: IntArray
    log_values: FloatArray
    table_sizes: IntArray
