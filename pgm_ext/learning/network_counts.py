"""The E-step of a Bayesian network: batches of rows, and their expected family counts.

Counts and log probabilities are flat, laid out like the network's `log_values`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from pgm_ext._utils.frames import Codes
from pgm_ext._utils.numerics import offsets_of
from pgm_ext._utils.progress import track
from pgm_ext._utils.states import MISSING
from pgm_ext._utils.types import BoolArray, FloatArray, IntArray
from pgm_ext.errors import ImpossibleEvidenceError
from pgm_ext.inference.engines.auto import AutoInference
from pgm_ext.inference.engines.exact import ExactInference
from pgm_ext.inference.solver import Expectations
from pgm_ext.inference.tables.rows import RowTree
from pgm_ext.inference.tables.rows.batches import distinct_rows
from pgm_ext.learning.em import EngineFactory, weakest_kind
from pgm_ext.networks.tables import FactorTables

RowStates: TypeAlias = list[Any]
"""Where an iterative engine stopped in each row of a batch."""

ExpectedCounts: TypeAlias = Expectations[FloatArray, RowStates]


@dataclass(frozen=True, eq=False)
class Rows:
    """Some rows of a table, with their weights and the labels by which errors name them."""

    codes: Codes
    weights: FloatArray
    labels: pd.Index

    @classmethod
    def of(cls, codes: Codes, weights: FloatArray | None, labels: pd.Index) -> "Rows":
        """Return the rows of positive weight, which is 1 by default."""
        rows = cls(codes, np.ones(len(codes)) if weights is None else weights, labels)
        return rows if rows.weights.all() else rows[np.flatnonzero(rows.weights)]

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: IntArray | slice) -> "Rows":
        codes = np.asfortranarray(self.codes.T[:, rows].T)
        return Rows(codes, self.weights[rows], self.labels[rows])

    def merged(self) -> "Rows":
        """Return each distinct row once, with the sum of its weights and its first label."""
        _, copies = distinct_rows(np.asfortranarray(self.codes, np.int32))
        if copies is None:
            return self
        firsts = np.unique(copies, return_index=True)[1]
        return replace(self[firsts], weights=np.bincount(copies, self.weights).astype(float))

    def refusal(self, row: int, reason: str = "") -> ImpossibleEvidenceError:
        """Return the error for a row that the starting tables rule out."""
        [label] = self.labels[[row]].tolist()
        return ImpossibleEvidenceError(
            f"Row {label!r} has probability zero under the starting CPDs{reason}. Their zeros "
            "stay zero: correct the row, or start from a small positive probability."
        )


def count_observed(network: FactorTables, rows: Rows, allowed: BoolArray) -> FloatArray:
    """Count each family over the rows that show all of it; refuse an entry not `allowed`."""
    counts, domain = np.zeros(len(allowed)), network.domain
    for family in range(network.n_factors):
        scope, table = network.scope(family).tolist(), network.table(family, counts)
        entries, lowest = np.zeros(len(rows), np.intp), np.zeros(len(rows), rows.codes.dtype)
        for variable, size in zip(scope, table.shape, strict=True):
            entries *= size
            entries += rows.codes[:, variable]
            np.minimum(lowest, rows.codes[:, variable], out=lowest)
        entries[lowest == MISSING] = table.size
        table.ravel()[:] = np.bincount(entries, rows.weights, table.size + 1)[:-1]
        ruled_out = ~allowed[network.table_offsets[family] :][: table.size]
        if table.ravel()[ruled_out].any():
            row = int(np.append(ruled_out, False)[entries].argmax())
            cells = (
                f"{domain.variables[v]!r} is {domain.states(v)[rows.codes[row, v]]!r}"
                for v in scope
            )
            raise rows.refusal(row, f", which rule out that {' and '.join(cells)}")
    return counts


@dataclass(frozen=True, eq=False)
class KnownCounts:
    """The batch that needs no inference: the prior, complete rows, and always observed families."""

    counts: FloatArray
    size: float

    def expect(
        self, log_values: FloatArray, engine: EngineFactory | None, start: RowStates | None
    ) -> ExpectedCounts:
        """Return the counts n, and Σ n log θ."""
        used = self.counts > 0
        return Expectations(self.counts, float(self.counts[used] @ log_values[used]), "exact")


class OpenFamilies:
    """The families with an empty cell in some row, as a network of their own.

    Attributes
    ----------
    entries
        Flags their entries among those of all the families.
    tree
        Their junction tree, unless it is too large or the `engine` is not exact.
    """

    def __init__(
        self, network: FactorTables, complete: BoolArray, engine: EngineFactory | None
    ) -> None:
        arities, sizes = np.diff(network.scope_offsets), np.diff(network.table_offsets)
        is_open = ~np.logical_and.reduceat(complete[network.scopes], network.scope_offsets[:-1])
        self.entries = is_open.repeat(sizes)
        self.network = FactorTables(
            network.domain,
            network.scopes[is_open.repeat(arities)],
            offsets_of(arities[is_open]),
            network.log_values[self.entries],
            offsets_of(sizes[is_open]),
        )
        self.tree: RowTree | None = None
        if is_open.any():
            chosen = (engine or AutoInference)(self.network)
            if isinstance(chosen, ExactInference | AutoInference):
                columns = np.arange(len(complete))
                tree = RowTree(self.network, columns, complete, memory_limit=chosen.memory_limit)
                self.tree = tree if tree.fits else None


@dataclass(frozen=True, eq=False)
class IncompleteRows:
    """A batch of rows with empty cells."""

    families: OpenFamilies
    rows: Rows

    @property
    def size(self) -> float:
        """The rows' total weight."""
        return float(self.rows.weights.sum())

    def expect(
        self, log_values: FloatArray, engine: EngineFactory | None, start: RowStates | None
    ) -> ExpectedCounts:
        """Return the open families' Σ_r w_r P(entry | row r), and their log-likelihood."""
        entries, tree = self.families.entries, self.families.tree
        if tree is None:
            found = self._row_by_row(log_values[entries], engine or AutoInference, start)
        else:
            found = self._on_tree(log_values[entries], tree)
        counts = np.zeros(len(log_values))
        counts[entries] = found.statistics
        return found._replace(statistics=counts)

    def _on_tree(self, log_values: FloatArray, tree: RowTree) -> ExpectedCounts:
        counts, log_weights = tree.expect(self.rows.codes, log_values, self.rows.weights)
        if log_weights.min() == -np.inf:
            raise self.rows.refusal(int(log_weights.argmin()))
        return Expectations(counts, float(self.rows.weights @ log_weights), "exact")

    def _row_by_row(
        self, log_values: FloatArray, engine: EngineFactory, start: Sequence[Any] | None
    ) -> ExpectedCounts:
        solver = engine(replace(self.families.network, log_values=log_values))
        evidence = np.where(self.rows.codes == MISSING, np.nan, self.rows.codes)
        counts, terms, kinds, states = np.zeros(len(log_values)), [], [], []
        for row, weight in enumerate(track(self.rows.weights.tolist(), "Rows")):
            try:
                found = solver.expect(evidence[row], start[row] if start else None)
            except ImpossibleEvidenceError:
                raise self.rows.refusal(row) from None
            counts += weight * found.statistics
            terms.append(weight * found.objective)
            kinds.append(found.kind)
            states.append(found.state)
        return Expectations(counts, math.fsum(terms), weakest_kind(kinds), states)
