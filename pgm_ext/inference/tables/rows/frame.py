"""A frame's way through an engine, in batches whose size does not depend on its length."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pgm_ext._utils.checks import MEMORY_LIMIT, check_memory
from pgm_ext._utils.convergence import warn
from pgm_ext._utils.frames import as_frame
from pgm_ext._utils.progress import track
from pgm_ext._utils.types import IntArray
from pgm_ext.errors import ImpossibleEvidenceError
from pgm_ext.inference.engines.base import Engine
from pgm_ext.inference.tables.rows.batches import Answers, RowSolver
from pgm_ext.inference.tables.rows.cells import Column, named_states
from pgm_ext.inference.tables.rows.questions import (
    Draw,
    LogWeight,
    Marginals,
    MostProbable,
    Question,
)
from pgm_ext.networks.counted import CountedTables
from pgm_ext.networks.tables import FactorTables

_CELLS_PER_BATCH = 3_000_000
_ROW_OVERHEAD = 16  # in cells: what a batch holds for each row, whatever its width
_N_NAMED_ROWS = 10
_NOTHING = np.empty(0, np.intp)


class FrameQuery:
    """One call of an engine on a frame. `FrameQueries` describes the results."""

    def __init__(self, engine: Engine, frame: pd.DataFrame) -> None:
        self._engine, self._frame, self._domain = engine, as_frame(frame), engine.network.domain
        self._counted = engine.network if isinstance(engine.network, CountedTables) else None
        if self._counted is not None:
            self._engine = replace(engine, model=self._counted.chained)
        self._columns: dict[int, Column] = {}
        for name, series in self._frame.items():
            try:
                position = self._domain.index(name)
            except ValueError as error:
                raise ValueError(f"The frame has the unknown column {name!r}. {error}") from None
            self._columns[position] = Column(name, series, self._domain.states(position))
        self._has_gaps = np.zeros(len(self._columns), bool)
        self._warnings: dict[type[Warning], str] = {}

    def log_probabilities(self) -> pd.Series:
        """Return log Z(row) - log Z."""
        network, question, log_partition = self._engine.network, LogWeight(_NOTHING), 0.0
        if len(self._frame) and not (isinstance(network, FactorTables) and network.conditional):
            whole = RowSolver(self._engine, question, _NOTHING).answer(np.empty((1, 0), "i4"), 0)
            log_partition = self._noted(whole).values.item()
            if log_partition == -np.inf:
                raise ImpossibleEvidenceError("The model gives every state a weight of zero.")
        scores = self._gather(question, refuse_impossible=False)[:, 0]
        scores -= log_partition
        np.minimum(scores, 0, out=scores)  # rounding, or an approximation, can pass certainty
        return pd.Series(scores, self._frame.index, name="log_probability", copy=False)

    def probabilities(self, positions: Sequence[int] | None) -> pd.DataFrame:
        """Return the marginals of some variables, by default those not fully observed."""
        domain, columns = self._domain, self._columns
        if positions is None:
            positions = [p for p in range(len(domain)) if p not in columns or columns[p].has_gaps()]
        targets = np.array(positions, np.intp)
        states: dict[Any, int] = {}
        codes = [states.setdefault(s, len(states)) for p in positions for s in domain.states(p)]
        names = [domain.variables[position] for position in positions]
        labels = pd.MultiIndex(
            levels=[pd.Index(level, tupleize_cols=False) for level in (names, list(states))],
            codes=[np.arange(len(names)).repeat(domain.cardinalities[targets]).tolist(), codes],
            names=["variable", "state"],
        )
        return pd.DataFrame(self._gather(Marginals(targets)), self._frame.index, labels, copy=False)

    def completion(self, positions: Sequence[int] | None, key: int | None) -> pd.DataFrame:
        """Fill in some variables, by default all: with their best state, or by a `key` a draw."""
        domain = self._domain
        targets = np.arange(len(domain)) if positions is None else np.array(positions, np.intp)
        question = MostProbable(self._maximised(targets)) if key is None else Draw(targets, key)
        dtype = self._checked_line(question).dtype
        # An array for each, which goes as soon as its states have their names.
        found = {position: np.empty(len(self._frame), dtype) for position in targets.tolist()}
        for rows, states in self._batches(question, refuse_impossible=True):
            for position, batch in zip(found, states.T, strict=False):
                found[position][rows] = batch
        series = [
            column.filled(found.pop(position))
            if has_gaps and position in found
            else column.series.reset_index(drop=True)
            for (position, column), has_gaps in zip(
                self._columns.items(), self._has_gaps, strict=True
            )
        ]
        added = [position for position in found if position not in self._columns]
        series += [named_states(found.pop(p), domain.states(p)) for p in added]
        result = pd.DataFrame(dict(enumerate(series)), copy=False)
        result.index, labels = self._frame.index, self._frame.columns
        if added:
            names = [*labels, *(domain.variables[position] for position in added)]
            labels = pd.Index(names, name=labels.name, tupleize_cols=False)
        result.columns = labels
        return result

    def _maximised(self, targets: IntArray) -> IntArray:
        """Add the counters that the targets and the full columns determine."""
        if self._counted is None:
            return targets
        observed = np.zeros(len(self._domain), bool)
        observed[[p for p, column in self._columns.items() if not column.has_gaps()]] = True
        return np.array(self._counted.with_determined(targets.tolist(), observed), np.intp)

    def _checked_line(self, question: Question) -> NDArray[Any]:
        """Return room for one row's answer, unless all the rows' would be too large."""
        n_rows, line = len(self._frame), question.allocate(self._engine.network.domain, 1)
        limit = max(getattr(self._engine, "memory_limit", 0), MEMORY_LIMIT)
        advice = "Pass fewer rows or variables at once."
        check_memory(n_rows * line.nbytes, f"The result for {n_rows:,} rows", limit, advice)
        return line

    def _gather(self, question: Question, refuse_impossible: bool = True) -> NDArray[Any]:
        self._checked_line(question)
        result = question.allocate(self._engine.network.domain, len(self._frame))
        for rows, values in self._batches(question, refuse_impossible):
            result[rows] = values
        return result

    def _batches(
        self, question: Question, refuse_impossible: bool
    ) -> Iterator[tuple[slice, NDArray[Any]]]:
        """Yield ranges of rows with their answers, and then give each kind of warning once."""
        n_rows, line = len(self._frame), question.allocate(self._engine.network.domain, 1)
        solver = RowSolver(self._engine, question, np.array(list(self._columns), np.intp))
        size = _CELLS_PER_BATCH // (len(self._columns) + line.size + _ROW_OVERHEAD) + 1
        impossible, n_impossible = _NOTHING, 0
        for first in track(range(0, n_rows, size), "Batches of rows"):
            cells = np.empty((len(self._columns), min(size, n_rows - first)), np.int32)
            for column, out in zip(self._columns.values(), cells, strict=True):
                column.read(first, out)
            self._has_gaps |= cells.min(axis=1) < 0
            answers = self._noted(solver.answer(cells.T, first))
            yield slice(first, first + size), answers.values
            rows = first + np.flatnonzero(~answers.possible)
            impossible = np.append(impossible, rows)[:_N_NAMED_ROWS]
            n_impossible += len(rows)
        if n_impossible and refuse_impossible:
            raise self._refusal(impossible, n_impossible)
        for category, message in self._warnings.items():
            warn(f"In some rows of the frame: {message}", category)

    def _noted(self, answers: Answers) -> Answers:
        for message, category in answers.raised:
            self._warnings.setdefault(category, message)
        return answers

    def _refusal(self, rows: IntArray, n_rows: int) -> ImpossibleEvidenceError:
        labels = ", ".join(map(repr, self._frame.index[rows].tolist()))
        more = f" and {n_rows - len(rows):,} more" if n_rows > len(rows) else ""
        subject = f"Row {labels} has" if n_rows == 1 else f"The rows {labels}{more} have"
        return ImpossibleEvidenceError(
            f"{subject} probability zero under the model. score_samples gives -inf for such rows."
        )
