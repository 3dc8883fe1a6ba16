"""EM for a dynamic network, with the CPDs tied over time."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy.special import xlogy

from pgm_ext._utils.checks import check_memory
from pgm_ext._utils.convergence import warn, warn_unconverged
from pgm_ext._utils.frames import encode_table
from pgm_ext._utils.parallel import parallel_map
from pgm_ext._utils.progress import showing_progress
from pgm_ext._utils.types import FloatArray, Seed, State, Variable
from pgm_ext.errors import ApproximationWarning, ImpossibleEvidenceError
from pgm_ext.inference.slices.circuit import compile_slices
from pgm_ext.inference.slices.wide import wide_engine
from pgm_ext.inference.solver import Expectations, WarmStart
from pgm_ext.learning.em import EngineFactory, ExpectationMaximization, Fit, add_expectations
from pgm_ext.models.dynamic_network.parameters import DynamicParameters
from pgm_ext.models.dynamic_network.queries import check_possible, slice_passes
from pgm_ext.models.dynamic_network.sequences import Observed
from pgm_ext.networks.slices import Cells, Parents, SliceGraph
from pgm_ext.networks.unrolled import UnrolledNetwork

Batch: TypeAlias = list[Cells]
Resumed: TypeAlias = tuple[WarmStart | None, ...]

_HIDDEN_STATES = 2  # of a variable that nothing describes
_BATCH_STEPS = 20_000
_ENTRY_BYTES = 200  # of the CPDs, with their counts, indices and rival starts
# The default search: each round runs so many starts for so many iterations, on about so many steps.
# The benchmark's planted networks hold it against a single start.
_ROUNDS, _TRIAL_STEPS = ((24, 15), (8, 40), (3, 150)), 5000
_TRIAL_WORK = 2e7  # terms in an iteration, about 25 ms; beyond that there are fewer starts
_TOL = 1e-5
_FLOOR = 1e-3  # the weight of uniform CPDs in the start that the search returns
_GIVEN_MARGIN = 1e-3  # nats a step by which a random start must beat that from the given CPDs


def find_states(
    names: Sequence[Variable],
    known: Mapping[Variable, Sequence[State]],
    frames: Sequence[pd.DataFrame],
) -> tuple[tuple[State, ...], ...]:
    """Return each variable's states: those that are `known`, or else those in its columns."""

    def states(name: Variable) -> Sequence[State]:
        if name in known:
            return known[name]
        columns = [frame[name] for frame in frames if name in frame.columns]
        if not (filled := [column.dropna() for column in columns if column.notna().any()]):
            categories = (c.cat.categories.tolist() for c in columns if c.dtype == "category")
            return next(categories, None) or range(_HIDDEN_STATES)
        column = pd.concat(filled, ignore_index=True)
        if column.dtype.kind == "f" and (column % 1 == 0).all():  # floats only for their NaNs
            column = column.astype(int)
        return encode_table(column.to_frame())[0].states[0]

    return tuple(tuple(states(name)) for name in names)


class TiedCounts:
    """The `EMTask`: θ ∝ its expected count over all steps + its share of the prior's.

    A variable with no parent in the slice before has one table for both slices, unless it was given
    two that differ. The objective is the log-likelihood + Σ prior count · log θ.
    """

    def __init__(
        self,
        names: tuple[Variable, ...],
        states: tuple[tuple[State, ...], ...],
        parents: Parents,
        given: Mapping[int, FloatArray],
        equivalent_sample_size: float,
        n_steps: int,
    ) -> None:
        graph, n, given = SliceGraph(tuple(map(len, states)), parents), len(names), dict(given)
        n_entries = sum(np.prod(graph.shape(node), dtype=float) for node in range(2 * n))
        check_memory(_ENTRY_BYTES * n_entries, "Fitting CPDs of this size")
        lengths, self.n_steps = np.diff(graph.offsets), n_steps
        self.ties = np.arange(graph.offsets[-1])  # the entry that stands for each
        for v in filter(graph.is_static, range(n)):
            tables = [given[node] for node in (v, n + v) if node in given]
            if len(tables) < 2 or np.allclose(tables[0], tables[1], rtol=1e-9, atol=0):
                graph.table(n + v, self.ties)[:] = graph.table(v, self.ties)
                given |= dict.fromkeys((v, n + v), tables[0]) if tables else {}
        self.given = np.full(len(self.ties), np.nan)
        for node, table in given.items():
            graph.table(node, self.given)[:] = table
        widths = np.tile(graph.sizes, 2)
        self.rows = np.arange((lengths // widths).sum()).repeat(widths.repeat(lengths // widths))
        self.allowed = self.given != 0
        own = self.allowed & (self.ties == np.arange(len(self.ties)))
        self.prior = own * (equivalent_sample_size / lengths).repeat(lengths)
        flat = self._normalised(self.allowed * 1.0)
        self.flat = DynamicParameters(names, states, parents, flat)

    def size(self, batch: Batch) -> float:
        """Count the steps."""
        return sum(cells.shape[1] for cells in batch)

    def initial(self, batches: Sequence[Batch], rng: np.random.Generator) -> DynamicParameters:
        """Draw CPDs with the given zeros, in which variables more or less keep their states."""
        graph, n = self.flat.graph, len(self.flat.names)
        weights, persistence = rng.gamma(2, size=len(self.ties)), rng.uniform(0, 4)
        for v, size in enumerate(graph.sizes):
            if v in graph.parents[n + v]:
                table = np.moveaxis(graph.table(n + v, weights), graph.parents[n + v].index(v), -2)
                table += 2 * persistence * size * np.eye(size)
        return replace(self.flat, values=self._normalised(weights[self.ties] * self.allowed))

    def with_given(self, start: DynamicParameters) -> DynamicParameters:
        """Return a start with the given CPDs in the place of its own."""
        return replace(start, values=np.where(np.isnan(self.given), start.values, self.given))

    def expect(
        self,
        parameters: DynamicParameters,
        batch: Batch,
        engine: EngineFactory | None,
        start: Resumed | None,
    ) -> Expectations[FloatArray, Resumed]:
        """Return the expected counts, and the batch's part of the objective."""
        share = xlogy(self.prior, parameters.values).sum() * self.size(batch) / self.n_steps
        if engine is None and (passes := slice_passes(parameters)):
            log_likelihood, counts = passes.expect(batch)
            return Expectations(counts, log_likelihood + share, "exact")
        parts = []
        for cells, state in zip(batch, start or [None] * len(batch), strict=True):
            network = UnrolledNetwork(parameters, cells)
            found = (engine or wide_engine)(network).expect(start=state)
            parts.append(found._replace(statistics=network.counts(found.statistics)))
        total = add_expectations(parts)
        if total.log_partition is None:
            return total._replace(mean_log_weight=total.objective + share)
        return total._replace(log_partition=total.objective + share)

    def maximize(self, parameters: DynamicParameters, statistics: FloatArray) -> DynamicParameters:
        """Normalise the counts; a distribution that has none stays as it is."""
        pooled = np.bincount(self.ties, statistics + self.prior)[self.ties] * self.allowed
        counted = np.bincount(self.rows, pooled)[self.rows] > 0
        values = self._normalised(np.where(counted, pooled, parameters.values))
        return replace(parameters, values=values)

    def _normalised(self, weights: FloatArray) -> FloatArray:
        return weights / np.bincount(self.rows, weights)[self.rows]


def fit_network(
    task: TiedCounts,
    sequences: Sequence[Observed],
    estimator: ExpectationMaximization | None,
    seed: Seed,
) -> Fit[DynamicParameters]:
    """Return the best fit, which is that from the given CPDs unless another is clearly better."""
    runner, rng = estimator or ExpectationMaximization(tol=_TOL), np.random.default_rng(seed)
    batches = _batches([sequence.cells for sequence in sequences])
    starts = [task.with_given(task.initial(batches, rng))]
    anchored = not np.isnan(task.given).all()
    try:
        with showing_progress(runner.show_progress):
            if estimator is not None:
                starts += [task.initial(batches, rng) for _ in range(estimator.n_init - 1)]
            elif any(s.cells.min() < 0 for s in sequences) and slice_passes(task.flat):
                starts = starts * anchored + [_search(task, sequences, rng)]
            fits = _run_each(runner, task, batches, starts)
    except ImpossibleEvidenceError:
        for sequence in sequences:
            check_possible(task.flat, sequence)
        raise
    best = max(fits, key=lambda fit: fit.trace[-1])
    if anchored and best.trace[-1] - fits[0].trace[-1] < _GIVEN_MARGIN * task.n_steps:
        best = fits[0]
    warn_unconverged(best.convergence, runner.tol, type(runner).__name__)
    if best.kind != "exact" and runner.engine is None:
        warn(
            "This is an approximation: the interface is too wide for an exact E-step, so EM "
            "raised the bound of structured mean field.",
            ApproximationWarning,
        )
    return best


def _search(
    task: TiedCounts, sequences: Sequence[Observed], rng: np.random.Generator
) -> DynamicParameters:
    """Return the best of many random starts, of which each round keeps the most promising."""
    n_pieces = math.ceil(task.n_steps / _TRIAL_STEPS)
    chosen = [sequences[i].cells for i in rng.permutation(len(sequences))[::n_pieces]]
    trial = [[cells[:, :_TRIAL_STEPS].copy() for cells in chosen]]
    circuits = compile_slices(task.flat.graph, None)
    assert circuits is not None
    share = min(_TRIAL_WORK / (circuits[1].work * task.size(trial[0])), 1)
    starts = [task.initial(trial, rng) for _ in range(math.ceil(share * _ROUNDS[0][0]))]
    for n_starts, max_iter in _ROUNDS:
        runner = ExpectationMaximization(max_iter=max_iter, tol=_TOL)
        fits = _run_each(runner, task, trial, starts[: math.ceil(share * n_starts)])
        starts = [fit.parameters for fit in sorted(fits, key=lambda fit: -fit.trace[-1])]
    # What the trial's steps never show must stay possible for the others.
    return replace(starts[0], values=(1 - _FLOOR) * starts[0].values + _FLOOR * task.flat.values)


def _run_each(
    runner: ExpectationMaximization,
    task: TiedCounts,
    batches: Sequence[Batch],
    starts: Sequence[DynamicParameters],
) -> list[Fit[DynamicParameters]]:
    """Give the workers to the starts if there are several, and otherwise to the batches."""
    if len(starts) == 1:
        return [runner.run_from(task, batches, starts[0])]
    run = partial(replace(runner, n_jobs=1).run_from, task, batches)
    return parallel_map(run, starts, runner.n_jobs, "EM starts")


def _batches(sequences: Sequence[Cells]) -> list[Batch]:
    """Group short sequences, so that each batch is worth a worker's while."""
    batches: dict[int, Batch] = {}
    n_steps = 0
    for cells in sequences:
        batches.setdefault(n_steps // _BATCH_STEPS, []).append(cells)
        n_steps += cells.shape[1]
    return list(batches.values())
