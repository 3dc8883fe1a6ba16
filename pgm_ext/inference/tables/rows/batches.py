"""From rows of state indices to their answers: by which method, and in which blocks."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pgm_ext._kernels.tables_rows import BLOCK_ROWS
from pgm_ext._utils.parallel import parallel_map
from pgm_ext._utils.progress import showing_progress
from pgm_ext._utils.types import BoolArray, IntArray
from pgm_ext._utils.workers import Raised, report
from pgm_ext.errors import ImpossibleEvidenceError
from pgm_ext.inference.budget import WORK_PER_SECOND, affordable_work, work_within
from pgm_ext.inference.engines.auto import AutoInference
from pgm_ext.inference.engines.base import Engine
from pgm_ext.inference.engines.exact import ExactInference
from pgm_ext.inference.tables.barren import part_overhead
from pgm_ext.inference.tables.exact import ExactTables
from pgm_ext.inference.tables.junction_tree import JunctionTree
from pgm_ext.inference.tables.rows.questions import Question, Solvers
from pgm_ext.inference.tables.rows.tree import RowTree, States
from pgm_ext.networks.evidence import FREE, Evidence
from pgm_ext.networks.tables import FactorTables

_NANOSECONDS_PER_WORK = 1e9 / WORK_PER_SECOND
_N_PROBES = 4  # rows whose own junction trees are planned, to compare costs
_TASK_NANOSECONDS = 5e7
_FEWEST_TREE_ROWS, _LONE_ROWS = 4 * BLOCK_ROWS, 8  # in a task
_PREVIEW_ROWS = 1024
_NANOSECONDS_PER_COMPARED_CELL = 3  # in the search for equal rows
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Answers(NamedTuple):
    """A line of values for each row, whether the row is possible, and the warnings that arose."""

    values: NDArray[Any]
    possible: BoolArray
    raised: Raised


class _Block(NamedTuple):
    first_row: int
    codes: States


class RowSolver:
    """Answers one question for batch after batch of rows over the same `columns`.

    A batch goes to a `RowTree` if the engine is exact and that is cheaper than reducing the network
    by each row's evidence. So does one that leaves nothing to infer. The choice and the blocks
    depend on the rows alone, so no result depends on the number of workers.
    """

    def __init__(self, engine: Engine, question: Question, columns: IntArray) -> None:
        self._engine, self._question, self._columns = engine, question, columns
        self._most_work = math.inf
        exact: ExactTables | None = None
        network = engine.network
        if isinstance(network, FactorTables) and isinstance(engine, ExactInference | AutoInference):
            exact = ExactTables(network, ExactInference(network, memory_limit=engine.memory_limit))
            if isinstance(engine, AutoInference):
                work = work_within(engine.time_limit)
                self._most_work = affordable_work(len(network.log_values), work)
                exact.trees = exact.trees.within(self._most_work)
        self._solvers = Solvers(engine, exact)
        self._pattern: bytes | None = None
        self._tree: RowTree | None = None
        self._lone_cost = math.inf  # in nanoseconds a row

    def answer(self, codes: States, first_row: int) -> Answers:
        """Answer for the rows from `first_row` on, of which there is at least one."""
        complete = codes.min(axis=0) >= 0
        if complete.tobytes() != self._pattern:
            self._pattern, self._tree = complete.tobytes(), self._plan(codes, complete)
        tree, question, copies = self._tree, self._question, None
        cost = math.inf if tree is None else tree.nanoseconds(codes)
        if tree is not None and cost > self._lone_cost:
            tree = None
        if question.repeatable and (tree is None or _repeats_pay(codes, cost)):
            codes, copies = distinct_rows(codes)
        if tree is None:
            size, solve = _LONE_ROWS, partial(_row_by_row, self._solvers, question, self._columns)
        else:
            # A task takes several times as long as clearing its working memory does.
            n_blocks = int(
                max(_TASK_NANOSECONDS, 2 * tree.n_bytes) / BLOCK_ROWS / (cost + len(complete) + 1)
            )
            size = max(n_blocks * BLOCK_ROWS, _FEWEST_TREE_ROWS)
            solve = partial(_on_tree, tree, question)
        blocks = [_Block(first_row + i, codes[i : i + size]) for i in range(0, len(codes), size)]
        parts = parallel_map(solve, blocks, self._engine.n_jobs, "Rows")
        values, possible = _joined([p.values for p in parts]), _joined([p.possible for p in parts])
        if copies is not None:
            values, possible = values.T.take(copies, axis=1).T, possible[copies]
        return Answers(values, possible, [warning for part in parts for warning in part.raised])

    def _plan(self, codes: States, complete: BoolArray) -> RowTree | None:
        network, exact = self._engine.network, self._solvers.exact
        if not isinstance(network, FactorTables):
            return None
        compiled = partial(
            RowTree,
            network,
            self._columns,
            complete,
            targets=self._question.targets,
            maximise=self._question.maximise,
        )
        if exact is None:
            tree = compiled(most_work=1) if complete.all() else None
        else:
            probes = codes[:: math.ceil(len(codes) / _N_PROBES)]
            lone = sum(self._lone_work(exact, row) for row in probes) / len(probes)
            self._lone_cost = _NANOSECONDS_PER_WORK * lone
            # This bounds the search for an order too, by a part of what lone queries would take.
            most_work = min(lone * len(codes), self._most_work)
            tree = compiled(memory_limit=exact.engine.memory_limit, most_work=most_work)
        return tree if tree is not None and tree.fits else None

    def _lone_work(self, exact: ExactTables, row: States) -> float:
        """Return the cost of answering for this row alone."""
        targets, work = self._question.targets, float(part_overhead(exact.graph))
        evidence = _evidence(len(exact.domain), self._columns, row)
        targets = targets[evidence.states[targets] == FREE]
        with suppress(ImpossibleEvidenceError):
            reduction = exact.reduce_for(targets.tolist(), evidence)
            if reduction.graph.n_variables:
                last = np.isin(np.arange(reduction.graph.n_variables), reduction.renamed[targets])
                maximised = last if self._question.maximise else None
                work += JunctionTree(reduction.graph, maximised=maximised, quick=True).work
        return work


def distinct_rows(codes: States) -> tuple[States, IntArray | None]:
    """Return the distinct rows and each row's place among them, or the rows and None."""
    keys = np.zeros(len(codes), np.uint64)
    for column in codes.T:
        keys += column.view(np.uint32)
        keys *= _HASH_MULTIPLIER
    copies, distinct = pd.factorize(keys)
    if len(distinct) == len(codes):
        return codes, None
    originals = np.empty(len(distinct), np.intp)
    originals[copies] = np.arange(len(codes))
    kept = codes.T.take(originals, axis=1)
    collided = not np.array_equal(kept.take(copies, axis=1), codes.T)
    return (codes, None) if collided else (kept.T, copies)


def _repeats_pay(codes: States, nanoseconds: float) -> bool:
    """Say whether the first rows repeat enough to save more time than the search costs."""
    cost = _NANOSECONDS_PER_COMPARED_CELL * (codes.shape[1] + 4)
    if nanoseconds <= cost:
        return False
    preview = codes[:_PREVIEW_ROWS]
    return nanoseconds * (1 - len(distinct_rows(preview)[0]) / len(preview)) > cost


def _on_tree(tree: RowTree, question: Question, block: _Block) -> Answers:
    values, log_weights = question.ask_tree(tree, block.codes, block.first_row)
    return Answers(values, log_weights > -np.inf, [])


def _row_by_row(solvers: Solvers, question: Question, columns: IntArray, block: _Block) -> Answers:
    domain = solvers.engine.network.domain
    values = question.allocate(domain, len(block.codes))

    def solve(row: int) -> bool:
        evidence = _evidence(len(domain), columns, block.codes[row])
        try:
            values[row] = question.ask_solver(solvers, evidence, block.first_row + row)
        except ImpossibleEvidenceError:
            return False
        return True

    with showing_progress(False):
        possible, raised = report(solve, range(len(values)))
    return Answers(values, np.array(possible), raised)


def _evidence(n_variables: int, columns: IntArray, row: States) -> Evidence:
    states = np.full(n_variables, FREE, dtype=np.intp)
    states[columns] = row
    return Evidence(states)


def _joined(parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
