"""A restricted Boltzmann machine as the gradient estimators see it."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit

from pgm_ext._kernels import learning
from pgm_ext._utils.types import BoolArray, FloatArray, IntArray
from pgm_ext.inference.solver import Expectations
from pgm_ext.learning.em import EngineFactory, add_statistics
from pgm_ext.learning.task import GibbsRun, Gradient, GradientTask, Schedule, Weights
from pgm_ext.models.rbm.machine import Enumeration, Machine, Moments, Reals

_INITIAL_SCALE = 0.02
_MOST_STEPS, _STEP_BUDGET = 20_000, 1e11  # the budget is in rows times couplings
_FEWEST_EPOCHS, _MOST_EPOCHS = 20, 2000
_MONITORED_ROWS = 256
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
    penalty = 1.0

    def __init__(self, means: FloatArray, n_hidden: int, dtype: Any) -> None:
        self.shape = (len(means), n_hidden)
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
        batch_size = min(batch_size or 64, n_rows)
        n_steps = min(_MOST_STEPS, _STEP_BUDGET / (batch_size * math.prod(self.shape)))
        n_epochs = min(math.ceil(n_steps / math.ceil(n_rows / batch_size)), _MOST_EPOCHS)
        # A unit's input moves with all its couplings at once, so wide layers take smaller steps.
        rate = min(0.02, 0.16 / math.sqrt(max(self.shape)))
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
        gradient = np.empty(len(weights), dtype)
        learning.contrast(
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
        return Gradient(gradient, 0.0, "estimate", chains)

    def _impute(self, weights: Weights, batch: Rows, gaps: BoolArray, key: int) -> None:
        """Advance by one sweep the chain that each row keeps over its missing cells."""
        machine, rows = self.machine(weights), batch.table[batch.chosen]
        drawn = machine.mirrored().draw_hidden(machine.draw_hidden(rows, key + 2**63), key // 2)
        batch.table[batch.chosen] = np.where(gaps, drawn, rows)

    def monitor(self, weights: Weights, batches: Sequence[Rows]) -> float:
        """Estimate the log pseudo-likelihood per row, from one fixed cell in each of some rows."""
        table, machine = batches[0].table, self.machine(weights)
        rows = table[:: math.ceil(len(table) / _MONITORED_ROWS)]
        order = np.arange(len(rows))
        units = (order * 0.6180339887 % 1 * self.shape[0]).astype(np.intp)  # spread evenly
        flips = 1 - 2 * rows[order, units]
        inputs = rows @ machine.weights
        gain = flips * machine.visible_bias[units]
        gain = gain - learning.softplus_sums(inputs, machine.hidden_bias)
        inputs += flips[:, None] * machine.weights[units]
        gain += learning.softplus_sums(inputs, machine.hidden_bias)
        return -self.shape[0] * float(np.logaddexp(0, gain).mean())

    def clamped(
        self, weights: Weights, batch: Rows, engine: EngineFactory | None, start: Any
    ) -> Expectations:
        """Sum out the hidden layer exactly, and each row's missing cells as in `free`."""
        machine, values = self.machine(weights.astype(float)), batch.values()
        gapped = np.isnan(values).any(axis=1)
        complete = values[~gapped]
        moments = machine.moments_given(complete, np.ones(len(complete)))
        log_partition, kind = float(machine.log_weights(complete).sum()), "exact"
        for row in values[gapped]:
            rest, log_weight = machine.given(row)
            found, gaps = _expect(rest, engine, None), np.isnan(row)
            pairs, visible = np.outer(row, found.statistics.hidden), row.copy()
            pairs[gaps], visible[gaps] = found.statistics[:2]
            moments = add_statistics([moments, Moments(pairs, visible, found.statistics.hidden)])
            log_partition += log_weight + (found.log_partition or 0.0)
            kind = kind if found.kind == "exact" else "estimate"
        return Expectations(self._centred(moments), log_partition, kind)  # type: ignore[arg-type]

    def free(
        self, weights: Weights, batch: Rows, engine: EngineFactory | None, start: Any
    ) -> Expectations:
        """Enumerate the smaller layer, unless an engine is given."""
        found, n_rows = (
            _expect(self.machine(weights.astype(float)), engine, start),
            self.size(batch),
        )
        return found._replace(
            statistics=n_rows * self._centred(found.statistics),
            log_partition=n_rows * (found.log_partition or 0.0),
        )

    def pseudo_likelihood(self, weights: Weights, batch: Rows, start: Any) -> Gradient:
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


def _expect(machine: Machine, engine: EngineFactory | None, start: Any) -> Expectations:
    """Return a machine's `Moments` and log Z."""
    if engine is None:
        states = Enumeration.of(machine)
        return Expectations(states.moments(), states.log_partition, "exact")
    found = engine(machine.to_tables()).expect(start=start)
    n_visible, n_hidden = machine.weights.shape
    units, pairs = np.split(found.statistics, [2 * (n_visible + n_hidden)])
    moments = Moments(pairs[3::4].reshape(n_visible, -1), *np.split(units[1::2], [n_visible]))
    return found._replace(statistics=moments)


def _flip_each(machine: Machine, rows: FloatArray) -> tuple[float, Moments]:
    """Return the log pseudo-likelihood of some rows, and its gradient."""
    flips, inputs, bias = 1 - 2 * rows, rows @ machine.weights, machine.hidden_bias
    flipped = flips[:, :, None] * machine.weights + inputs[:, None]
    flat = flipped.reshape(-1, len(bias))
    gains = learning.softplus_sums(flat, bias).reshape(rows.shape) + flips * machine.visible_bias
    gains -= learning.softplus_sums(inputs, bias)[:, None]
    slopes = -expit(gains)
    learning.to_chances(flat, bias)
    learning.to_chances(inputs, bias)
    hidden = np.einsum("nv,nvh->nh", slopes, flipped) - slopes.sum(axis=1)[:, None] * inputs
    pairs = rows.T @ hidden + np.einsum("nv,nvh->vh", slopes * flips, flipped)
    moments = Moments(pairs, (slopes * flips).sum(axis=0), hidden.sum(axis=0))
    return -float(np.logaddexp(0, gains).sum()), moments
