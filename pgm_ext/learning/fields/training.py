"""A Markov network and its rows, as the gradient estimators see them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pgm_ext._kernels import fields
from pgm_ext._utils.types import BoolArray, FloatArray, IntArray
from pgm_ext.inference.solver import Expectations
from pgm_ext.learning.em import EngineFactory, weakest_kind
from pgm_ext.learning.fields.design import Design
from pgm_ext.learning.fields.stacks import Network, Stack, incomplete_rows, split_items
from pgm_ext.learning.task import GibbsRun, Gradient, GradientTask, Schedule, Weights
from pgm_ext.networks.graph import FactorGraph

_BATCH_WORK = 2**21  # rows times edges
_MONITORED_ROWS = 256


@dataclass(frozen=True, eq=False)
class Rows:
    """Distinct rows of state indices, -1 where missing, and how often each occurs."""

    graph: FactorGraph
    codes: IntArray
    shares: FloatArray

    @cached_property
    def counts(self) -> FloatArray:
        """How often each table entry is wholly observed."""
        counts = np.zeros(len(self.graph.log_values))
        fields.count(self.graph, self.codes, self.shares, counts)
        return counts

    @cached_property
    def cells(self) -> tuple[IntArray, FloatArray]:
        """The distinct cells that are observed with all their neighbours, and their shares."""
        cells, shares = fields.distinct_cells(self.graph, self.codes, self.shares)
        order = np.argsort(cells[:, 0], kind="stable")  # so that each row is fetched once
        return cells[order], shares[order]

    @cached_property
    def gaps(self) -> list[Stack]:
        """The missing cells."""
        return self._stacks(incomplete_rows(self.codes))

    @cached_property
    def exposed(self) -> list[tuple[Stack, FloatArray]]:
        """Each observed cell that has a missing neighbour, with the missing cells that it reaches.

        Beside each stack is the mask, 0 or -inf, that holds those observed cells to their states.
        """
        stacks = self._stacks(np.argwhere(fields.exposed_cells(self.graph, self.codes)).copy())
        return [(stack, _clamping(stack, self.codes)) for stack in stacks]

    def _stacks(self, items: IntArray) -> list[Stack]:
        groups = split_items(self.graph, self.codes, items, self.shares)
        return [Stack.of(self.graph, self.codes, *group) for group in groups]


@dataclass(frozen=True, eq=False)
class Minibatch(Rows):
    """Some rows of all the data. `drawn` holds every row, with the latest draws in its gaps."""

    drawn: IntArray
    chosen: IntArray


def collapse(graph: FactorGraph, codes: Any, weights: FloatArray | None = None) -> Rows:
    """Merge equal rows, and drop those of no weight."""
    packed = np.ascontiguousarray(codes)
    keys = packed.view(f"V{packed.shape[1] * packed.itemsize}").ravel()
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    shares = np.bincount(inverse, weights).astype(float)
    return Rows(graph, packed[first[shares > 0]].astype(np.intp), shares[shares > 0])


def split_rows(rows: Rows) -> list[Rows]:
    """Cut the rows into batches of a few milliseconds' work."""
    n_batches = min(math.ceil(len(rows.codes) * len(rows.graph.scopes) / _BATCH_WORK), 64)
    order = np.argsort(rows.shares, kind="stable")
    parts = np.array_split(order, min(n_batches, len(order)))
    return [Rows(rows.graph, rows.codes[part], rows.shares[part]) for part in parts]


def state_frequencies(rows: Rows) -> FloatArray:
    """Return each state's frequency among its variable's cells, with half a row added to each."""
    graph, observed = rows.graph, rows.codes >= 0
    states = (rows.codes + graph.state_offsets[:-1])[observed]
    shares = rows.shares.repeat(observed.sum(axis=1))
    counts = np.bincount(states, shares, graph.n_states) + min(rows.shares.min(), 1) / 2
    return counts / np.add.reduceat(counts, graph.state_offsets[:-1]).repeat(graph.cardinalities)


def _clamping(stack: Stack, codes: IntArray) -> FloatArray:
    graph, observed = stack.network.graph, codes[stack.rows, stack.variables]
    mask = np.zeros(len(graph.log_values))
    variables = np.flatnonzero(observed >= 0)
    edges = graph.incident[graph.incident_offsets[variables]]
    factors = graph.edge_factors[edges]
    sizes = np.diff(graph.table_offsets)[factors]
    within = np.arange(sizes.sum()) - (sizes.cumsum() - sizes).repeat(sizes)
    states = within // graph.strides[edges].repeat(sizes)
    states %= graph.cardinalities[variables].repeat(sizes)
    entries = graph.table_offsets[factors].repeat(sizes) + within
    mask[entries[states != observed[variables].repeat(sizes)]] = -np.inf
    return mask


class FieldTask(GradientTask[Rows]):
    """The statistics are the counts of table entries, pulled back to the weights of a `Design`."""

    conditional = False
    penalty = 0.1

    def __init__(self, design: Design, hidden: BoolArray) -> None:
        self.design, self.hidden = design, hidden
        self.graph, self.network = design.graph, Network(design.graph)
        self._pool: Minibatch | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pool": None}

    def size(self, batch: Rows) -> float:
        """Count the rows."""
        return float(batch.shares.sum())

    def initial(self, batches: Sequence[Rows], rng: np.random.Generator) -> Weights:
        """Begin at the independent model, off the saddle that it is for hidden variables."""
        return self.design.scattered(self.hidden, rng)

    def clamped(
        self, weights: Weights, batch: Rows, engine: EngineFactory | None, start: Any
    ) -> Expectations:
        """Count the observed entries, and infer the rest."""
        logs, starts = self.design.log_values(weights), start or [None] * len(batch.gaps)
        if isinstance(batch, Minibatch):
            starts = [None] * len(batch.gaps)  # the last state was of other rows
        found = [
            stack.expect(logs, engine, state)
            for stack, state in zip(batch.gaps, starts, strict=True)
        ]
        return Expectations(
            self.design.pull_back(sum((part.statistics for part in found), batch.counts)),
            float(batch.counts @ logs) + sum(part.log_partition or 0.0 for part in found),
            weakest_kind([part.kind for part in found]),
            [part.state for part in found],
        )

    def free(
        self, weights: Weights, batch: Rows, engine: EngineFactory | None, start: Any
    ) -> Expectations:
        """Infer the whole network."""
        found = self.network.expect(self.design.log_values(weights), engine, start)
        return found._replace(
            statistics=self.size(batch) * self.design.pull_back(found.statistics),
            log_partition=self.size(batch) * (found.log_partition or 0.0),
        )

    def pseudo_likelihood(self, weights: Weights, batch: Rows, start: Any) -> Gradient:
        """Condition each observed cell on the other observed cells, summing out the missing."""
        logs = self.design.log_values(weights)
        gradient = np.zeros(len(logs))
        objective = fields.pseudo_likelihood(self.graph, logs, batch.codes, *batch.cells, gradient)
        for stack, mask in batch.exposed:
            values = logs[stack.places]
            held, free = (stack.network.expect(v, None) for v in (values + mask, values))
            objective += stack.share * ((held.log_partition or 0.0) - (free.log_partition or 0.0))
            gaps = held.statistics - free.statistics
            gradient += stack.share * np.bincount(stack.places, gaps, len(logs))
        return Gradient(self.design.pull_back(gradient), objective, "exact")

    def schedule(self, batches: Sequence[Rows], batch_size: int | None) -> Schedule:
        """Take a few thousand steps, and at least a few passes."""
        n_rows = _epoch_length(batches)
        batch_size = min(batch_size or 100, n_rows)
        n_steps = 6000 if self.hidden.any() else 2000
        return Schedule(
            max(math.ceil(n_steps / math.ceil(n_rows / batch_size)), 3), batch_size, 0.03
        )

    def minibatches(
        self, batches: Sequence[Rows], batch_size: int, rng: np.random.Generator
    ) -> Sequence[Mapping[int, Rows]]:
        """Repeat each row by its share, and shuffle them into steps that share their chains."""
        pool, n_rows = self._pooled(batches, rng), _epoch_length(batches)
        share = pool.shares.sum() / n_rows
        marks = (np.arange(n_rows) + rng.random()) * share
        order = rng.permutation(np.searchsorted(pool.shares.cumsum()[:-1], marks, side="right"))
        return _Steps(pool, np.array_split(order, math.ceil(n_rows / batch_size)), share)

    def _pooled(self, batches: Sequence[Rows], rng: np.random.Generator) -> Minibatch:
        """Join the batches, once, and fill their gaps at random."""
        if self._pool is None:
            codes = np.concatenate([batch.codes for batch in batches])
            shares = np.concatenate([batch.shares for batch in batches])
            drawn = np.where(
                codes < 0, rng.integers(self.graph.cardinalities, size=codes.shape), codes
            )
            self._pool = Minibatch(self.graph, codes, shares, drawn, np.arange(len(codes)))
        return self._pool

    def contrast(self, weights: Weights, batch: Rows, run: GibbsRun) -> Gradient:
        """Redraw the missing cells, and run the chains."""
        assert isinstance(batch, Minibatch)
        logs, rows = self.design.log_values(weights), batch.drawn[batch.chosen]
        if batch.codes.min() < 0:
            fields.sweep(self.graph, logs, rows, batch.codes, run.n_sweeps + 1, run.key + 2**63)
            batch.drawn[batch.chosen] = rows
        gradient = np.zeros(len(logs))
        fields.count(self.graph, rows, batch.shares, gradient)
        chains = rows if run.chains is None else run.chains
        logs = logs if run.weights is weights else self.design.log_values(run.weights)
        fields.sweep(self.graph, logs, chains, None, run.n_sweeps, run.key)
        shares = np.full(len(chains), -self.size(batch) / len(chains))
        fields.count(self.graph, chains, shares, gradient)
        return Gradient(self.design.pull_back(gradient), 0.0, "estimate", chains)

    def monitor(self, weights: Weights, batches: Sequence[Rows]) -> float:
        """Return the log pseudo-likelihood of some rows, with the latest draws in their gaps."""
        assert self._pool is not None
        ends, logs = self._pool.shares.cumsum(), self.design.log_values(weights)
        marks = (np.arange(_MONITORED_ROWS) + 0.5) * ends[-1] / _MONITORED_ROWS
        chosen, counts = np.unique(np.searchsorted(ends, marks), return_counts=True)
        rows = self._pool.drawn[chosen]
        cells = fields.distinct_cells(self.graph, rows, counts / _MONITORED_ROWS)
        return fields.pseudo_likelihood(self.graph, logs, rows, *cells, np.zeros(len(logs)))


class _Steps(Sequence[Mapping[int, Rows]]):
    """An epoch's minibatches, each made when it is reached."""

    def __init__(self, pool: Minibatch, parts: list[IntArray], share: float) -> None:
        self._pool, self._parts, self._share = pool, parts, share

    def __len__(self) -> int:
        return len(self._parts)

    def __getitem__(self, index: Any) -> Any:
        pool, chosen = self._pool, self._parts[index]
        shares = np.full(len(chosen), self._share)
        return {0: Minibatch(pool.graph, pool.codes[chosen], shares, pool.drawn, chosen)}


def _epoch_length(batches: Sequence[Rows]) -> int:
    """Return the rows to draw per epoch: as many as the data had, unless weights make that odd."""
    n_distinct, total = sum(len(b.shares) for b in batches), sum(b.shares.sum() for b in batches)
    return int(np.clip(round(total), max(n_distinct, 100), max(n_distinct, 100_000)))
