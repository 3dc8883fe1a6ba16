"""The general form: any discrete model as flat arrays of factor tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from pgm_ext._utils.checks import check_memory
from pgm_ext._utils.numerics import offsets_of
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.factors.base import LARGEST_LOG
from pgm_ext.networks.domain import Domain

_EXPONENT_SPREAD = 0.01  # by how much the exponents of a table's parts differ


@dataclass(frozen=True, eq=False)
class FactorTables:
    """A product of factors, stored one after another.

    Attributes
    ----------
    domain
        The variables.
    scopes, scope_offsets
        Factor f is over the variables ``scopes[scope_offsets[f]:scope_offsets[f + 1]]``.
    log_values, table_offsets
        Its table is ``log_values[table_offsets[f]:table_offsets[f + 1]]``, with the last variable
        changing fastest and -inf for a zero.
    conditional
        Whether this is a Bayesian network: factor f is the distribution of the first variable in
        its scope, given the others.
    """

    domain: Domain
    scopes: IntArray
    scope_offsets: IntArray
    log_values: FloatArray
    table_offsets: IntArray
    conditional: bool = False

    @classmethod
    def from_groups(
        cls, domain: Domain, scopes: Sequence[IntArray], log_tables: Sequence[FloatArray]
    ) -> Self:
        """Join groups of equally shaped factors.

        Group g has the scopes ``scopes[g]``, (n, arity), and the tables ``log_tables[g]``,
        (n, *shape).
        """
        counts = [len(group) for group in scopes]
        arities = np.repeat([group.shape[1] for group in scopes], counts)
        sizes = np.repeat([np.prod(group.shape[1:], dtype=int) for group in log_tables], counts)
        return cls(
            domain,
            np.concatenate(scopes, axis=None, dtype=np.intp),
            offsets_of(arities),
            np.concatenate(log_tables, axis=None, dtype=float),
            offsets_of(sizes),
        )

    @property
    def n_factors(self) -> int:
        """The number of factors."""
        return len(self.scope_offsets) - 1

    def scope(self, factor: int) -> IntArray:
        """Return the positions of a factor's variables."""
        return self.scopes[self.scope_offsets[factor] : self.scope_offsets[factor + 1]]

    def table(self, factor: int, values: FloatArray | None = None) -> FloatArray:
        """Return a factor's part of `values` (by default its log table), an axis per variable."""
        flat = self.log_values if values is None else values
        shape = self.domain.cardinalities[self.scope(factor)]
        return flat[self.table_offsets[factor] : self.table_offsets[factor + 1]].reshape(shape)

    def potentials(
        self, largest_log: float = LARGEST_LOG, overhead: int = 0
    ) -> Iterator[tuple[IntArray, FloatArray]]:
        """Return the scopes and values of factors that floats can hold, with the same product.

        A table φ with a log beyond ±`largest_log` becomes several, φ = Π_i φ^w_i with Σ w_i = 1.
        The w_i differ, because pgmpy merges factors that are equal. `overhead` is the number of
        further bytes that the caller will need per factor.
        """
        magnitudes = np.where(np.isfinite(self.log_values), abs(self.log_values), 0)
        extremes = np.maximum.reduceat(magnitudes, self.table_offsets[:-1])
        needed = np.ceil(extremes / largest_log * (1 + _EXPONENT_SPREAD))
        counts = np.where(extremes > largest_log, needed, 1)
        if counts.max() > 1:
            worst = [self.domain.variables[i] for i in self.scope(int(extremes.argmax()))]
            check_memory(
                counts.clip(max=1e100) @ (8 * np.diff(self.table_offsets) + overhead),
                f"Log-potentials of magnitude {extremes.max():.3g}, as over {worst}, are beyond "
                "the range of a float, and spreading them over factors that are within it",
                advice="Use pgm_ext's engines, which work in logs, or -inf for what is impossible.",
            )
        return (
            (self.scope(factor), np.exp(exponent * self.table(factor)))
            for factor, count in enumerate(counts.tolist())
            for exponent in _exponents(int(count))
        )


def _exponents(count: int) -> list[float]:
    """Return distinct numbers, close to each other, that sum to 1."""
    if count == 1:
        return [1.0]
    weights = np.linspace(1, 1 + _EXPONENT_SPREAD, count)
    return list(weights / weights.sum())
