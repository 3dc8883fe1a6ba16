"""Parallel tempering, for models whose modes trap both message passing and plain sampling."""

import math

import numpy as np

from pgm_ext._kernels.tables_tempering import N_RUNGS, Replicas
from pgm_ext._utils.progress import track
from pgm_ext._utils.types import FloatArray
from pgm_ext.inference.budget import Budget
from pgm_ext.inference.tables.auto.sampled import SMALL_ERROR, Sampled, mean_error, variances_of
from pgm_ext.inference.tables.replicas import softened, sweep_work
from pgm_ext.networks.graph import FactorGraph

_N_TUNINGS, _N_BATCHES, _FEWEST_BATCHES = 10, 50, 12
_FEWEST_SWEEPS, _MOST_SWEEPS = 4, 20_000  # of one batch
_LONGEST_STEP = 1.5  # between rungs, in deviations of the log weight: some 30% of swaps succeed
_MOST_VIOLATIONS = 1e-3


def temper(graph: FactorGraph, budget: Budget, key: int) -> Sampled | None:
    """Sample until the budget is spent or the noise is small.

    The marginals are the coldest replicas'. Log Z is the integral of the mean log weight over the
    inverse temperature. Returns None if the budget allows too few sweeps, or if the chains did
    not avoid the zeros.
    """
    per_sweep = sweep_work(graph)
    n_sweeps = min(int(budget.left / per_sweep / (_N_TUNINGS + _N_BATCHES)), _MOST_SWEEPS)
    if n_sweeps < _FEWEST_SWEEPS:
        return None
    replicas = Replicas(softened(graph), key)
    ladder, hot = _tune(replicas, n_sweeps, budget, per_sweep)
    batches: list[FloatArray] = []
    entries, moments = np.zeros(len(graph.log_values)), []
    for _ in track(range(_N_BATCHES), "Parallel tempering"):
        beliefs, frequencies, heights = replicas.run(ladder, n_sweeps)
        budget.spend(n_sweeps * per_sweep)
        batches.append(beliefs)
        moments.append(_moments(ladder, heights))
        entries += frequencies
        if budget.left <= 0 and len(batches) > 1:
            break
        enough = len(batches) >= _FEWEST_BATCHES
        if enough and mean_error(graph, variances_of(_stretches(batches))) < SMALL_ERROR:
            break
    entries /= len(batches)
    impossible = graph.log_values == -np.inf
    if entries[impossible].sum() > _MOST_VIOLATIONS:
        return None
    entries[impossible] = 0
    entries /= np.add.reduceat(entries, graph.table_offsets[:-1]).repeat(
        np.diff(graph.table_offsets)
    )
    curve = np.hstack([np.mean(moments, axis=0), hot[:, hot[0] < ladder[-1]]])
    log_partition = float(np.log(graph.cardinalities).sum()) + _integral(*curve[:, ::-1])
    beliefs, variances = np.mean(batches, axis=0), variances_of(_stretches(batches))
    return Sampled(beliefs, variances, entries, log_partition, replicas.best, float(curve[1, 0]))


def _stretches(batches: list[FloatArray]) -> FloatArray:
    """Average the batches over a few long stretches, which correlate less."""
    return np.array([part.mean(axis=0) for part in np.array_split(batches, min(len(batches), 4))])


def _tune(
    replicas: Replicas, n_sweeps: int, budget: Budget, per_sweep: float
) -> tuple[FloatArray, FloatArray]:
    """Burn in, and space the rungs; return them, and the `_moments` of a ladder down to 0."""
    ladder = np.linspace(1, 0, N_RUNGS) ** 2
    for beta in np.geomspace(0.02, 1, n_sweeps // 4):
        replicas.run(beta * ladder, 2)
    for turn in track(range(_N_TUNINGS), "Burn-in"):
        moments = _moments(ladder, replicas.run(ladder, n_sweeps)[2][n_sweeps // 2 :])
        budget.spend(n_sweeps * per_sweep)
        if ladder[-1] == 0:
            whole = moments
        if budget.left <= 0:
            break
        if turn < _N_TUNINGS // 2:
            ladder = _spaced(whole, _LONGEST_STEP if turn == _N_TUNINGS // 2 - 1 else math.inf)
    return ladder, whole


def _moments(ladder: FloatArray, heights: FloatArray) -> FloatArray:
    """Return each rung's inverse temperature, and the mean and variance of its log weight."""
    return np.array([ladder, heights.mean(axis=(0, 1)), heights.var(axis=0).mean(axis=0)])


def _spaced(moments: FloatArray, longest_step: float) -> FloatArray:
    """Return a ladder whose neighbouring rungs all swap about equally often."""
    ladder, means, _ = moments
    lengths = np.append(0, np.cumsum(np.sqrt(abs(np.diff(ladder) * np.diff(means))) + 1e-9))
    reach = min(lengths[-1], longest_step * (N_RUNGS - 1))
    return np.interp(np.linspace(0, reach, N_RUNGS), lengths, ladder)


def _integral(betas: FloatArray, means: FloatArray, variances: FloatArray) -> float:
    """Integrate the means, whose slopes are the variances, by the corrected trapezium rule."""
    steps = np.diff(betas)
    rises = abs(np.diff(means)) / 2  # a curve that only rises stays this near the trapezium
    bends = np.clip(steps * np.diff(variances) / 12, -rises, rises)
    return float(steps @ ((means[1:] + means[:-1]) / 2 - bends))
