"""A restricted Boltzmann machine as the gradient estimators see it."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy.special import entr, expit, logit

from pgm_ext._kernels import learning_steps
from pgm_ext._utils.types import BoolArray, FloatArray, IntArray, Kind
from pgm_ext.inference.solver import Expectations
from pgm_ext.learning.annealing import (
    LogPartition,
    annealed_log_partition,
    combined,
    proposal_around,
    rough_log_partition,
)
from pgm_ext.learning.checkpoints import N_TESTED_ROWS, keeps_frequencies
from pgm_ext.learning.contrastive import ContrastiveDivergence
from pgm_ext.learning.em import EngineFactory, add_expectations, add_statistics
from pgm_ext.learning.penalty import N_FOLDS, best_penalty, folds_needed
from pgm_ext.learning.task import (
    GibbsRun,
    Gradient,
    GradientTask,
    Schedule,
    TaskState,
    Weights,
    repeated,
)
from pgm_ext.models.rbm.machine import (
    Enumeration,
    Machine,
    MachinePath,
    Moments,
    Reals,
)

_INITIAL_SCALE = 0.02
_MOST_STEPS, _STEP_BUDGET = 20_000, 1e11  # the budget is in rows times couplings
_FEWEST_EPOCHS, _MOST_EPOCHS = 20, 2000
_BATCH_SIZE, _LEARNING_RATE, _WIDE_LAYER = 64, 0.02, 64
_GOLDEN_FRACTION = 0.6180339887  # its multiples spread evenly over [0, 1)
_MONITORED_ROWS = 256
_MOST_WATCHED_TERMS = 2**26  # of an exact log Z for a checkpoint
_TRIAL_SHARE = 1 / 16  # of a run's epochs, for a trial of a penalty
_TRIAL_CELLS = 32  # scored in each held-out row
_PSEUDO_BLOCK = 2**18  # rows times couplings


class Rows(NamedTuple):
    """Some rows of a table. Where `gaps` marks a missing cell, `table` holds its latest draw."""

    table: Reals
    gaps: BoolArray | None
    chosen: IntArray

    def values(self) -> FloatArray:
        """Return the rows in double precision, with NaN in the gaps."""
        values = self.table[self.chosen].astype(float, copy=False)
        return values if self.gaps is None else np.where(self.gaps[self.chosen], np.nan, values)


def visible_means(table: Reals) -> FloatArray:
    """Return each column's mean, kept off 0 and 1 by half a row of each."""
    sums = table.sum(axis=0, dtype=float)
    if not np.isnan(sums).any():
        return (sums + 0.5) / (len(table) + 1)
    return (np.nansum(table, axis=0, dtype=float) + 0.5) / ((table == table).sum(axis=0) + 1)


def as_rows(table: Reals, means: FloatArray) -> Rows:
    """Return all the rows, with a copy of the table if it has gaps to fill."""
    everything = np.arange(len(table))
    if not np.isnan(table.min()):
        return Rows(table, None, everything)
    gaps = np.isnan(table)
    return Rows(np.where(gaps, means.astype(table.dtype), table), gaps, everything)


class MachineTask(GradientTask[Rows]):
    """The weights are those of centred units, v − mean and h − ½, which is the same model.

    Centring keeps the couplings from doing the biases' work, so both can take larger steps.
    """

    conditional = False
    watched = True
    penalty = 1.0

    def __init__(self, means: FloatArray, n_hidden: int, dtype: DTypeLike) -> None:
        self.shape = (len(means), n_hidden)
        # A unit for a rare mode needs a bias as large as all its couplings.
        self.n_exempt = n_hidden
        self.centres = np.concatenate([means, np.full(n_hidden, 0.5)]).astype(dtype)
        self.base = logit(means).astype(dtype)

    def machine(self, weights: Weights) -> Machine:
        """Return the machine over units of 0 and 1 that the weights stand for."""
        n_visible, n_hidden = self.shape
        couplings = weights[: n_visible * n_hidden].reshape(self.shape)
        return Machine(
            couplings,
            self.base + weights[couplings.size : -n_hidden] - couplings @ self.centres[n_visible:],
            weights[-n_hidden:] - self.centres[:n_visible] @ couplings,
        )

    def _centred(self, moments: Moments) -> Weights:
        """Turn a gradient by the machine's arrays into one by the weights."""
        pairs, visible, hidden = moments
        means, halves = np.split(self.centres, self.shape[:1])
        pairs = pairs - np.outer(means, hidden) - np.outer(visible, halves)
        return np.concatenate([pairs, visible, hidden], axis=None)

    def size(self, batch: Rows) -> float:
        """Count the rows."""
        return len(batch.chosen)

    def initial(self, batches: Sequence[Rows], rng: np.random.Generator) -> Weights:
        """Begin next to the model of independent columns."""
        couplings = _INITIAL_SCALE * rng.standard_normal(math.prod(self.shape), self.centres.dtype)
        return np.concatenate([couplings, np.zeros_like(self.centres)])

    def schedule(self, batches: Sequence[Rows], batch_size: int | None) -> Schedule:
        """Take enough steps for small data, and enough passes for large."""
        n_rows = len(batches[0].chosen)
        batch_size = min(batch_size or _BATCH_SIZE, n_rows)
        n_steps = min(_MOST_STEPS, _STEP_BUDGET / (batch_size * math.prod(self.shape)))
        n_epochs = min(math.ceil(n_steps / math.ceil(n_rows / batch_size)), _MOST_EPOCHS)
        # A unit's input moves with all its couplings at once, so wide layers take smaller steps.
        rate = min(
            _LEARNING_RATE, _LEARNING_RATE * math.sqrt(_WIDE_LAYER) / math.sqrt(max(self.shape))
        )
        return Schedule(max(n_epochs, _FEWEST_EPOCHS), batch_size, rate)

    def minibatches(
        self, batches: Sequence[Rows], batch_size: int, rng: np.random.Generator
    ) -> Sequence[Mapping[int, Rows]]:
        """Shuffle the rows into steps that share one set of chains."""
        [(table, gaps, chosen)] = batches
        order, n_steps = rng.permutation(chosen), math.ceil(len(chosen) / batch_size)
        cuts = (np.arange(n_steps + 1) * len(order) // n_steps).tolist()
        return [{0: Rows(table, gaps, order[first:last])} for first, last in pairwise(cuts)]

    def contrast(self, weights: Weights, batch: Rows, run: GibbsRun) -> Gradient:
        """Redraw any missing cells, and run the chains."""
        if batch.gaps is not None:
            self._impute(weights, batch, batch.gaps[batch.chosen], run.key)
        n_rows, dtype = len(batch.chosen), weights.dtype
        resume = run.chains is not None
        chains = run.chains if resume else np.empty((n_rows, self.shape[1]), dtype)
        gradient, imbalance = np.empty(len(weights), dtype), 0.0
        if run.jump:
            imbalance, resume = self._jump(weights, batch, chains, run), True
        learning_steps.contrast(
            weights,
            run.weights,
            self.centres,
            self.base,
            batch.table,
            batch.chosen,
            chains,
            resume,
            run.n_sweeps,
            run.key,
            np.empty((n_rows + len(chains) + 1) * len(self.centres), dtype),
            gradient,
        )
        return Gradient(gradient, 0.0, "estimate", chains, imbalance)

    def _jump(self, weights: Weights, batch: Rows, chains: Reals, run: GibbsRun) -> float:
        """Offer the chains, or else the rows, a jump to near a row or to another mode."""
        machine, rng = self.machine(weights), np.random.default_rng(run.key)
        keys = rng.integers(2**63, size=3).tolist()
        rows, resume = batch.table[batch.chosen], run.chains is not None
        hidden = chains + self.centres[-1] if resume else machine.draw_hidden(rows, keys[0])
        visible = machine.mirrored().draw_hidden(hidden, keys[1])
        proposal = proposal_around(MachinePath(machine, self.base), rows, rng, run.n_scouts)
        imbalance = proposal.jump(visible, rng)
        chains[:] = machine.draw_hidden(visible, keys[2]) - self.centres[-1]
        return imbalance

    def _impute(self, weights: Weights, batch: Rows, gaps: BoolArray, key: int) -> None:
        """Advance by one sweep the chain that each row keeps over its missing cells."""
        machine, rows = self.machine(weights), batch.table[batch.chosen]
        drawn = machine.mirrored().draw_hidden(machine.draw_hidden(rows, key + 2**63), key // 2)
        batch.table[batch.chosen] = np.where(gaps, drawn, rows)

    def monitor(self, weights: Weights, batches: Sequence[Rows]) -> float:
        """Estimate the log pseudo-likelihood per row, from one fixed cell in each of some rows."""
        rows = _monitored(batches[0])
        return self.shape[0] * float(_log_conditionals(self.machine(weights), rows, 0).mean())

    def likelihood(
        self, weights: Weights, batches: Sequence[Rows], rng: np.random.Generator, careful: bool
    ) -> LogPartition:
        """Score the monitored rows, with any gaps under the lower bound of mean field."""
        machine, rows = self.machine(weights), _monitored(batches[0])
        values = rows.values().astype(weights.dtype)
        filled, path = machine.mean_field(values), MachinePath(machine, self.base)
        guesses = filled[np.isnan(values)]
        clamped = machine.log_weights(filled).sum() + (entr(guesses) + entr(1 - guesses)).sum()
        if not careful:
            free = rough_log_partition(path, filled, rng)
        elif machine.n_terms <= _MOST_WATCHED_TERMS:
            free = LogPartition(Enumeration.of(machine).log_partition)
        else:
            free = annealed_log_partition(path, rng)
        return combined(float(clamped) / len(values) - free, [free])

    def matches_data(
        self, weights: Weights, batches: Sequence[Rows], rng: np.random.Generator
    ) -> bool:
        """Test the units' frequencies, on draws from cells that are probabilities or missing."""
        machine = self.machine(weights)
        [batch] = self.minibatches(batches, N_TESTED_ROWS, rng)[0].values()
        chances = machine.mean_field(batch.values().astype(weights.dtype))
        rows = (rng.random(chances.shape) < chances).astype(weights.dtype)
        return keeps_frequencies(MachinePath(machine, self.base), rows, rng)

    def choose_penalty(self, batches: Sequence[Rows], rng: np.random.Generator) -> float:
        """Compare short runs of contrastive divergence by their held-out pseudo-likelihood."""
        [(table, gaps, chosen)] = batches
        n_folds = folds_needed(math.prod(self.shape), len(chosen))
        if not n_folds:
            return self.penalty
        table, order = table.astype(np.float32, copy=False), rng.permutation(chosen)
        splits = [
            [
                Rows(table, gaps, part)
                for part in (np.setdiff1d(order, held), held[:_MONITORED_ROWS])
            ]
            for held in np.array_split(order, N_FOLDS)[:n_folds]
        ]
        task = MachineTask(expit(self.base), self.shape[1], np.float32)
        n_epochs = math.ceil(_TRIAL_SHARE * self.schedule(batches, None).n_epochs)
        seed = int(rng.integers(2**63))

        def score(penalty: float) -> float:
            trial, total = ContrastiveDivergence(penalty=penalty, n_epochs=n_epochs), 0.0
            for train, held in splits:
                fit = trial.maximize(task, [train], np.random.default_rng(seed))
                machine = task.machine(fit.parameters)
                for shift in range(min(_TRIAL_CELLS, self.shape[0])):
                    total += _log_conditionals(machine, held, shift).sum()
            return total

        return best_penalty(score, self.penalty, len(chosen))

    def clamped(
        self, weights: Weights, batch: Rows, engine: EngineFactory | None, start: TaskState
    ) -> Expectations[Weights, TaskState]:
        """Sum out the hidden layer exactly, and each row's missing cells as in `free`."""
        machine, values = self.machine(weights.astype(float)), batch.values()
        gapped = np.isnan(values).any(axis=1)
        complete = values[~gapped]
        moments = machine.moments_given(complete, np.ones(len(complete)))
        total: Expectations[Moments, TaskState]
        total = Expectations(moments, float(machine.log_weights(complete).sum()), "exact")
        for row in values[gapped]:
            total = add_expectations([total, _expect_given(machine, row, engine)])._replace(
                state=None
            )
        return repeated(total, 1, self._centred(total.statistics))

    def free(
        self, weights: Weights, batch: Rows, engine: EngineFactory | None, start: TaskState
    ) -> Expectations[Weights, TaskState]:
        """Enumerate the smaller layer, unless an engine is given."""
        found = _expect(self.machine(weights.astype(float)), engine, start)
        return repeated(found, self.size(batch), self.size(batch) * self._centred(found.statistics))

    def pseudo_likelihood(self, weights: Weights, batch: Rows, start: TaskState) -> Gradient:
        """Flip each cell in turn, in O(VH) a row."""
        if batch.gaps is not None:
            raise ValueError(
                "PseudoLikelihood needs complete rows for a RestrictedBoltzmannMachine; "
                "ContrastiveDivergence accepts missing cells."
            )
        machine, values = self.machine(weights.astype(float)), batch.values()
        step = max(_PSEUDO_BLOCK // machine.weights.size, 1)
        objective, moments = _flip_each(machine, values[:step])
        for first in range(step, len(values), step):
            more = _flip_each(machine, values[first : first + step])
            objective, moments = add_statistics([(objective, moments), more])
        return Gradient(self._centred(moments), objective, "exact")


def _monitored(rows: Rows) -> Rows:
    return rows._replace(chosen=rows.chosen[:: math.ceil(len(rows.chosen) / _MONITORED_ROWS)])


def _log_conditionals(machine: Machine, batch: Rows, shift: int) -> FloatArray:
    """Return log P(cell | the rest of its row) for one cell a row, which `shift` moves along."""
    rows, n_visible = batch.table[batch.chosen], len(machine.weights)
    order = np.arange(len(rows))
    units = (order * _GOLDEN_FRACTION % 1 * n_visible + shift).astype(np.intp) % n_visible
    flips = 1 - 2 * rows[order, units]
    inputs = rows @ machine.weights
    gain = flips * machine.visible_bias[units]
    gain = gain - learning_steps.softplus_sums(inputs, machine.hidden_bias)
    inputs += flips[:, None] * machine.weights[units]
    gain += learning_steps.softplus_sums(inputs, machine.hidden_bias)
    logs = -np.logaddexp(0, gain)
    return logs if batch.gaps is None else logs * ~batch.gaps[batch.chosen, units]


def _expect(
    machine: Machine, engine: EngineFactory | None, start: TaskState
) -> Expectations[Moments, TaskState]:
    """Return a machine's `Moments` and log Z."""
    if engine is None:
        states = Enumeration.of(machine)
        return Expectations(states.moments(), states.log_partition, "exact")
    found = engine(machine.to_tables()).expect(start=start)
    n_visible, n_hidden = machine.weights.shape
    units, pairs = np.split(found.statistics, [2 * (n_visible + n_hidden)])
    moments = Moments(pairs[3::4].reshape(n_visible, -1), *np.split(units[1::2], [n_visible]))
    return found._replace(statistics=moments)


def _expect_given(
    machine: Machine, row: FloatArray, engine: EngineFactory | None
) -> Expectations[Moments, TaskState]:
    """Return the same, given the cells of a row that are not NaN."""
    rest, log_weight = machine.given(row)
    found, gaps = _expect(rest, engine, None), np.isnan(row)
    pairs, visible = np.outer(row, found.statistics.hidden), row.copy()
    pairs[gaps], visible[gaps] = found.statistics[:2]
    moments = Moments(pairs, visible, found.statistics.hidden)
    kind: Kind = "exact" if found.kind == "exact" else "estimate"
    if found.log_partition is None:
        return Expectations(moments, None, kind, mean_log_weight=log_weight + found.objective)
    return Expectations(moments, log_weight + found.log_partition, kind)


def _flip_each(machine: Machine, rows: FloatArray) -> tuple[float, Moments]:
    """Return the log pseudo-likelihood of some rows, and its gradient."""
    flips, inputs, bias = 1 - 2 * rows, rows @ machine.weights, machine.hidden_bias
    flipped = flips[:, :, None] * machine.weights + inputs[:, None]
    flat = flipped.reshape(-1, len(bias))
    gains = (
        learning_steps.softplus_sums(flat, bias).reshape(rows.shape) + flips * machine.visible_bias
    )
    gains -= learning_steps.softplus_sums(inputs, bias)[:, None]
    slopes = -expit(gains)
    learning_steps.to_chances(flat, bias)
    learning_steps.to_chances(inputs, bias)
    hidden = np.einsum("nv,nvh->nh", slopes, flipped) - slopes.sum(axis=1)[:, None] * inputs
    pairs = rows.T @ hidden + np.einsum("nv,nvh->vh", slopes * flips, flipped)
    moments = Moments(pairs, (slopes * flips).sum(axis=0), hidden.sum(axis=0))
    return -float(np.logaddexp(0, gains).sum()), moments
