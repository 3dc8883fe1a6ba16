"""Structural EM's E-step, by Monte Carlo (Wei and Tanner, 1990).

A search needs the expected counts of thousands of families that the present network lacks. Rows
that are completed by draws from its posterior give them all at once.
"""

import math

import numpy as np

from pgm_ext._utils.frames import Codes, Schema
from pgm_ext._utils.numerics import draw_key
from pgm_ext._utils.states import MISSING
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.inference.engines.auto import AutoInference
from pgm_ext.inference.tables.rows.batches import RowSolver
from pgm_ext.inference.tables.rows.questions import Draw
from pgm_ext.learning.em import ExpectationMaximization
from pgm_ext.learning.network_em import MAX_ITER, Parents, fit_tables, to_factor_tables
from pgm_ext.learning.pair_counts import PairCounter
from pgm_ext.learning.trees import NO_PARENT, edge_gains, maximum_forests

_FEWEST_DRAWS, _MOST_DRAWS, _COMPLETED_ROWS = 2, 20, 20_000
_ROUGH_TOL = 1e-2  # nats a row: these tables only guide the draws
_MOST_PAIRED_STATES = 4000  # in all the columns; their pair counts take about 600 MB
_TRACE = 1e-9  # of a row in every cell, so that a pair which is never seen together has a total


def available_case_forest(codes: Codes, cardinalities: IntArray, weights: FloatArray) -> Parents:
    """Return the best forest of the pairs that clearly depend, on the rows that show both.

    It completes the rows first. Draws from independent columns would dilute every dependence by
    the share of empty cells, and the search could then find none. But draws along a false edge
    would keep it alive. So an edge with d parameters must gain d + √(dx) + x nats, which chance
    passes with a probability under e⁻ˣ (Laurent and Massart, 2000), for x = log(rows × columns).
    """
    if cardinalities.sum() > _MOST_PAIRED_STATES:
        return ((),) * len(cardinalities)
    counter = PairCounter(cardinalities + 1)  # whose first state is "empty"
    counts = counter.count(codes.astype(np.int16) - MISSING, weights) + _TRACE
    counts[counter.offsets[:-1]] = counts[:, counter.offsets[:-1]] = 0
    totals = counter.sum_blocks(counts)
    gains = edge_gains(counter, counts) * totals / totals.min()
    d, x = np.outer(cardinalities - 1, cardinalities - 1), math.log(codes.size)
    gains -= d + np.sqrt(d * x) + x
    [parents], _ = maximum_forests(np.where(gains > 0, gains, -np.inf)[None])
    return tuple(() if parent == NO_PARENT else (parent,) for parent in parents.tolist())


def complete_rows(
    codes: Codes,
    cardinalities: IntArray,
    weights: FloatArray,
    parents: Parents,
    rng: np.random.Generator,
) -> tuple[Codes, FloatArray]:
    """Fit the tables; return several completions of each row, which share its weight."""
    rough = ExpectationMaximization(max_iter=MAX_ITER, tol=_ROUGH_TOL)
    fit = fit_tables(codes, cardinalities, parents, weights=weights, estimator=rough, seed=rng)
    n = len(cardinalities)
    states = tuple(tuple(range(size)) for size in cardinalities)
    network = to_factor_tables(
        Schema(tuple(range(n)), states, ("int64",) * n), parents, fit.parameters
    )
    n_draws = min(max(math.ceil(_COMPLETED_ROWS / len(codes)), _FEWEST_DRAWS), _MOST_DRAWS)
    copies = np.tile(codes.T.astype(np.int32), n_draws).T
    gaps = np.flatnonzero(codes.min(axis=0) == MISSING)
    solver = RowSolver(AutoInference(network), Draw(gaps, draw_key(rng)), np.arange(n))
    copies[:, gaps] = solver.answer(copies, 0).values
    return copies, np.tile(weights / n_draws, n_draws)
