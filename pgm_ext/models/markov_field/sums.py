"""Normalising and sampling a network, and filling in rows: exactly where that is affordable."""

from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from pgm_ext._kernels import learning_fields
from pgm_ext._utils.convergence import warn
from pgm_ext._utils.numerics import draw_key
from pgm_ext._utils.parallel import parallel_map
from pgm_ext._utils.types import BoolArray, FloatArray, IntArray
from pgm_ext.errors import ApproximationWarning
from pgm_ext.inference import AutoInference, ExactInference, Gibbs
from pgm_ext.inference.sampling import SamplingSolver
from pgm_ext.learning.annealing import (
    LogPartition,
    annealed_samples,
    combined,
    estimate_log_partition,
)
from pgm_ext.learning.em import EngineFactory
from pgm_ext.learning.fields.path import FieldPath
from pgm_ext.learning.fields.stacks import Network, Stack, incomplete_rows, split_items
from pgm_ext.learning.fields.training import Rows
from pgm_ext.networks.evidence import Evidence
from pgm_ext.networks.graph import FactorGraph
from pgm_ext.networks.tables import FactorTables

_MOST_WORK = 2e9  # clique entries in one exact run
_MOST_SHARED_WORK = 1e6  # in a tree that all rows share; beyond it, each row's gaps are far fewer
_FEWEST_ROWS = 200  # with gaps, that repay compiling such a tree; measured on a 6×6 grid

Cells: TypeAlias = tuple[IntArray, IntArray, IntArray | FloatArray]
"""Some missing cells: their rows, their variables, and their states or marginals."""


class WholeTable(NamedTuple):
    """Rows as a frame of state numbers, and the engine that answers them all on one tree."""

    engine: ExactInference
    frame: pd.DataFrame


def whole_table(graph: FactorGraph, codes: IntArray, n_jobs: int | None) -> WholeTable | None:
    """Return the engines' path for many rows with gaps, unless the field is too wide for it."""
    network, gaps = Network(graph), codes < 0
    if gaps.any(axis=1).sum() < _FEWEST_ROWS or not network.is_affordable(_MOST_SHARED_WORK):
        return None
    engine = ExactInference(network.tables(graph.log_values), n_jobs=n_jobs)
    return WholeTable(engine, pd.DataFrame(np.where(gaps, np.nan, codes)))


def log_partition(
    graph: FactorGraph, n_sweeps: int | None, rng: np.random.Generator, n_jobs: int | None
) -> LogPartition:
    """Return log Z by a junction tree, unless that is too large or `n_sweeps` is given."""
    if n_sweeps is None and (network := Network(graph)).is_affordable(_MOST_WORK):
        return LogPartition(network.tree.log_partition())
    return estimate_log_partition(FieldPath(graph, graph.log_values), n_sweeps, rng, n_jobs)


def clamped_log_partition(rows: Rows, rng: np.random.Generator, n_jobs: int | None) -> LogPartition:
    """Return the mean over the rows of log Z with each observed."""
    graph, seen = rows.graph, rows.counts > 0
    groups = split_items(
        graph, rows.codes, incomplete_rows(rows.codes), rows.row_weights, held=False
    )
    jobs = list(zip(groups, rng.spawn(len(groups)), strict=True))
    parts = parallel_map(partial(_sum_gaps, graph, rows.codes), jobs, n_jobs, "Incomplete rows")
    value = float(rows.counts[seen] @ graph.log_values[seen]) + sum(parts)
    total, n_rows = combined(value, parts), rows.row_weights.sum()
    return LogPartition(total / n_rows, float(total.error / n_rows), total.kind)


def clamped_log_partitions(
    graph: FactorGraph, codes: IntArray, rng: np.random.Generator, n_jobs: int | None
) -> tuple[FloatArray, LogPartition]:
    """Return log Z with each row observed, and the least certain of those sums."""
    rows, places = np.unique(codes, axis=0, return_inverse=True)
    gapped, values = (rows < 0).any(axis=1), np.empty(len(rows))
    values[~gapped] = learning_fields.log_weights(graph, graph.log_values, rows[~gapped])
    jobs = list(zip(rows[gapped], rng.spawn(int(gapped.sum())), strict=True))
    parts = parallel_map(partial(_sum_row, graph), jobs, n_jobs, "Incomplete rows")
    values[gapped] = parts
    worst = max(parts, key=lambda part: (part.kind != "exact", part.error), default=LogPartition(0))
    return values[places.ravel()], worst


def _sum_row(graph: FactorGraph, job: tuple[IntArray, np.random.Generator]) -> LogPartition:
    row, rng = job
    return clamped_log_partition(Rows(graph, row[None], np.ones(1)), rng, 1)


def _sum_gaps(
    graph: FactorGraph, codes: IntArray, job: tuple[tuple[IntArray, float], np.random.Generator]
) -> LogPartition:
    (items, row_weight), rng = job
    stack = Stack.of(graph, codes, items, row_weight)
    stacked = FactorGraph.of(stack.network.tables(graph.log_values[stack.places]))
    if len(items) > 1 and not Network(stacked).is_affordable(_MOST_WORK):
        # A row alone may fit, and if not it anneals far better than many together.
        halves = [
            _sum_gaps(graph, codes, ((half, row_weight), rng)) for half in np.array_split(items, 2)
        ]
        return combined(sum(halves), halves)
    found = log_partition(stacked, None, rng, 1)
    return LogPartition(row_weight * found.value, row_weight * found.error, found.kind)


def draw_states(
    tables: FactorTables,
    n_samples: int,
    n_sweeps: int,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> IntArray:
    """Return (n_samples, n) states: exact, or with a warning from Markov chains."""
    graph = FactorGraph.of(tables)
    if (network := Network(graph)).is_affordable(_MOST_WORK):
        return network.tree.sample(n_samples, draw_key(rng))
    if not graph.has_zeros.any():
        path = FieldPath(graph, graph.log_values)
        return annealed_samples(path, n_samples, n_sweeps, rng, n_jobs)
    # Zeros can trap a chain that moves one variable at a time; the engine moves blocks.
    warn("The model is too large to sample exactly; these are Gibbs samples.", ApproximationWarning)
    solver = Gibbs(tables, burn_in=n_sweeps, seed=rng, n_jobs=n_jobs).solver
    assert isinstance(solver, SamplingSolver)
    return solver.sample(n_samples, Evidence.parse(tables.domain))


def infer_gaps(
    graph: FactorGraph,
    codes: IntArray,
    engine: EngineFactory | None,
    n_jobs: int | None,
    *,
    decode: bool,
) -> list[Cells]:
    """Return, in parts, the missing cells' most probable states, or their marginals.

    A wide field, or an engine of the user's choice, solves stacks of many rows' gaps.
    """
    if engine is None and (whole := whole_table(graph, codes, n_jobs)):
        return _infer_whole(whole, codes < 0, decode)
    groups = split_items(graph, codes, incomplete_rows(codes), np.ones(len(codes)), held=False)
    work = partial(_infer_stack, graph, codes, engine or AutoInference, decode)
    parts = parallel_map(work, [items for items, _ in groups], n_jobs, "Rows")
    return [piece for part in parts for piece in part]


def _infer_whole(whole: WholeTable, gaps: BoolArray, decode: bool) -> list[Cells]:
    ask = whole.engine.predict if decode else whole.engine.predict_proba
    found, cells = ask(whole.frame), list[Cells]()
    for variable in np.flatnonzero(gaps.any(axis=0)).tolist():
        rows = np.flatnonzero(gaps[:, variable])
        cells.append((rows, np.full(len(rows), variable), found[variable].to_numpy()[rows]))
    return cells


def _infer_stack(
    graph: FactorGraph, codes: IntArray, engine: EngineFactory, decode: bool, items: IntArray
) -> list[Cells]:
    stack = Stack.of(graph, codes, items, 1.0)
    tree = stack.network.tree
    if len(items) > 1 and not tree.fits and tree.elimination.cliques is not None:
        halves = np.array_split(items, 2)  # together the rows are too large, but alone may not be
        return [p for half in halves for p in _infer_stack(graph, codes, engine, decode, half)]
    solver = engine(stack.network.tables(graph.log_values[stack.places]))
    return [(stack.rows, stack.variables, solver.decode() if decode else solver.infer().marginals)]
