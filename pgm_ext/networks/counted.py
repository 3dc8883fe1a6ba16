"""The form of a model that holds cardinality or parity factors."""

from collections.abc import Sequence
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
            arities, table_sizes = np.tile([chain.arities, chain.table_sizes], n)
            scopes = np.hstack([bits, counters])[:, chain.scopes]
            pieces.append(_Piece(scopes, arities, np.tile(chain.log_values, n), table_sizes))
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

    def with_determined(self, positions: Sequence[int], observed: BoolArray) -> list[int]:
        """Add the counters that follow from these variables and from the `observed` ones.

        To maximise over such a counter is to sum over it, and far cheaper.
        """
        n, unknown = len(self.domain), ~observed[: len(self.domain)]
        unknown[list(positions)] = False
        if not unknown.any():
            return [*positions, *range(n, len(self.chained.domain))]
        return [*positions, *(n + np.flatnonzero(self._latest(unknown)[n:] == 0)).tolist()]

    def with_eliminated(self, order: Sequence[int]) -> list[int]:
        """Put each counter into an elimination order, after the last of the variables it counts."""
        turns = np.zeros(len(self.domain), np.intp)
        turns[list(order)] = np.arange(1, len(order) + 1)
        listed = np.array([*order, *range(len(turns), len(self.chained.domain))], np.intp)
        return list(listed[np.argsort(self._latest(turns)[listed], kind="stable")].tolist())

    def _latest(self, turns: IntArray | BoolArray) -> IntArray:
        """Extend a number for each variable to the counters: the largest among those it counts."""
        tables, latest = self.chained, turns.tolist()
        for link in range(self.tables.n_factors, tables.n_factors):
            *inputs, last = tables.scope(link).tolist()
            if last == len(latest):  # a counter first appears as the end of the link that sets it
                latest.append(max(latest[position] for position in inputs))
        return np.array(latest, np.intp)


class _Piece(NamedTuple):
    scopes: IntArray
    arities: IntArray
    log_values: FloatArray
    table_sizes: IntArray
