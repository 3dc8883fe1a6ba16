"""A Markov network and its rows, as the gradient estimators see them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

from pgm_ext._kernels import learning_fields
from pgm_ext._utils.frames import Codes
from pgm_ext._utils.types import BoolArray, FloatArray, IntArray
from pgm_ext.inference.solver import Expectations
from pgm_ext.learning.annealing import (
    LogPartition,
    annealed_log_partition,
    combined,
    proposal_around,
    rough_log_partition,
)
from pgm_ext.learning.ascent import maximize_lbfgs
from pgm_ext.learning.checkpoints import N_TESTED_ROWS, keeps_frequencies
from pgm_ext.learning.em import EngineFactory, add_expectations, add_statistics
from pgm_ext.learning.fields.design import Design
from pgm_ext.learning.fields.path import FieldPath
from pgm_ext.learning.fields.stacks import Network, Stack, incomplete_rows, split_items
from pgm_ext.learning.penalty import best_penalty, deal, folds_needed
from pgm_ext.learning.task import (
    GibbsRun,
    Gradient,
    GradientTask,
    Schedule,
    TaskState,
    Weights,
    repeated,
)
from pgm_ext.networks.graph import FactorGraph

_MOST_STACKED_ENTRIES = 2e6  # over missing cells, if they are summed again and again
_BATCH_WORK = 2**21  # rows times edges
_MOST_BATCHES = 64
_MONITORED_ROWS = 256
# The default schedule. Hidden variables need more steps, to leave the saddle at which they start.
_BATCH_SIZE, _LEARNING_RATE, _FEWEST_EPOCHS = 100, 0.03, 3
_N_STEPS, _N_STEPS_WITH_HIDDEN = 2000, 6000
_SHORTEST_EPOCH, _LONGEST_EPOCH = 100, 100_000  # in rows, whatever their weights sum to
_MOST_WATCHED_WORK = 1e8  # clique entries in one exact sum for a checkpoint
_MOST_TRIAL_WORK = 2e6  # the same, in an iteration of a trial of a penalty
_QUICK_ITERATIONS, _QUICK_TOL = 60, 1e-3  # of a fit that is only compared


@dataclass(frozen=True, eq=False)
class Rows:
    """Distinct rows of state indices, -1 where missing, and how often each occurs."""

    graph: FactorGraph
    codes: IntArray
    row_weights: FloatArray

    @cached_property
    def counts(self) -> FloatArray:
        """How often each table entry is wholly observed."""
        counts = np.zeros(len(self.graph.log_values))
        learning_fields.count(self.graph, self.codes, self.row_weights, counts)
        return counts

    @cached_property
    def cells(self) -> tuple[IntArray, FloatArray]:
        """The distinct cells that are observed with all their neighbours, and their weights."""
        cells, row_weights = learning_fields.distinct_cells(
            self.graph, self.codes, self.row_weights
        )
        order = np.argsort(cells[:, 0], kind="stable")  # so that each row is fetched once
        return cells[order], row_weights[order]

    @cached_property
    def gaps(self) -> list[Stack]:
        """The missing cells."""
        return self._stacks(incomplete_rows(self.codes))

    @cached_property
    def exposed(self) -> list[tuple[Stack, FloatArray]]:
        """Each observed cell that has a missing neighbour, with the missing cells that it reaches.

        Beside each stack is the mask, 0 or -inf, that holds those observed cells to their states.
        """
        stacks = self._stacks(
            np.argwhere(learning_fields.exposed_cells(self.graph, self.codes)).copy()
        )
        return [(stack, _clamping(stack, self.codes)) for stack in stacks]

    def _stacks(self, items: IntArray) -> list[Stack]:
        groups = split_items(self.graph, self.codes, items, self.row_weights)
        return [Stack.of(self.graph, self.codes, *group) for group in groups]


@dataclass(frozen=True, eq=False)
class Minibatch(Rows):
    """Some rows of all the data. `drawn` holds every row, with the latest draws in its gaps."""

    drawn: IntArray
    chosen: IntArray


def collapse(
    graph: FactorGraph, codes: Codes | IntArray, weights: FloatArray | None = None
) -> Rows:
    """Merge equal rows, and drop those of no weight."""
    packed = np.ascontiguousarray(codes)
    keys = packed.view(f"V{packed.shape[1] * packed.itemsize}").ravel()
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    row_weights = np.bincount(inverse, weights).astype(float)
    return Rows(graph, packed[first[row_weights > 0]].astype(np.intp), row_weights[row_weights > 0])


def split_rows(rows: Rows) -> list[Rows]:
    """Cut the rows into batches of a few milliseconds' work."""
    n_batches = min(
        math.ceil(len(rows.codes) * len(rows.graph.scopes) / _BATCH_WORK), _MOST_BATCHES
    )
    order = np.argsort(rows.row_weights, kind="stable")
    parts = np.array_split(order, min(n_batches, len(order)))
    return [Rows(rows.graph, rows.codes[part], rows.row_weights[part]) for part in parts]


def are_summable(batches: Sequence[Rows], most_work: float) -> bool:
    """Say whether exact sums over the missing cells take at most so many clique entries."""
    stacker = learning_fields.Stacker(batches[0].graph)
    sizes = (stacker.measure(rows.codes, incomplete_rows(rows.codes)).sum() for rows in batches)
    if sum(sizes) > _MOST_STACKED_ENTRIES:
        return False
    work = accumulate(stack.network.tree.work for rows in batches for stack in rows.gaps)
    return all(total <= most_work for total in work)


def state_frequencies(rows: Rows) -> FloatArray:
    """Return each state's frequency among its variable's cells, with half a row added to each."""
    graph, observed = rows.graph, rows.codes >= 0
    states = (rows.codes + graph.state_offsets[:-1])[observed]
    row_weights = rows.row_weights.repeat(observed.sum(axis=1))
    counts = np.bincount(states, row_weights, graph.n_states) + min(rows.row_weights.min(), 1) / 2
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
    watched = True
    penalty = 0.1

    def __init__(self, design: Design, hidden: BoolArray) -> None:
        self.design, self.hidden = design, hidden
        self.graph, self.network = design.graph, Network(design.graph)
        self._pool: Minibatch | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_pool": None}

    def size(self, batch: Rows) -> float:
        """Count the rows."""
        return float(batch.row_weights.sum())

    def initial(self, batches: Sequence[Rows], rng: np.random.Generator) -> Weights:
        """Begin at the independent model, off the saddle that it is for hidden variables."""
        return self.design.scattered(self.hidden, rng)

    def clamped(
        self, weights: Weights, batch: Rows, engine: EngineFactory | None, start: TaskState
    ) -> Expectations[Weights, TaskState]:
        """Count the observed entries, and infer the rest."""
        logs, starts = self.design.log_values(weights), start or [None] * len(batch.gaps)
        if isinstance(batch, Minibatch):
            starts = [None] * len(batch.gaps)  # the last state was of other rows
        found = [
            stack.expect(logs, engine, state)
            for stack, state in zip(batch.gaps, starts, strict=True)
        ]
        observed = Expectations(batch.counts, float(batch.counts @ logs), "exact", None)
        total = add_expectations([observed, *found])
        states = tuple(part.state for part in found)
        return total._replace(statistics=self.design.pull_back(total.statistics), state=states)

    def free(
        self, weights: Weights, batch: Rows, engine: EngineFactory | None, start: TaskState
    ) -> Expectations[Weights, TaskState]:
        """Infer the whole network."""
        found = self.network.expect(self.design.log_values(weights), engine, start)
        n_rows = self.size(batch)
        return repeated(found, n_rows, n_rows * self.design.pull_back(found.statistics))

    def pseudo_likelihood(self, weights: Weights, batch: Rows, start: TaskState) -> Gradient:
        """Condition each observed cell on the other observed cells, summing out the missing."""
        logs = self.design.log_values(weights)
        gradient = np.zeros(len(logs))
        objective = learning_fields.pseudo_likelihood(
            self.graph, logs, batch.codes, *batch.cells, gradient
        )
        for stack, mask in batch.exposed:
            values = logs[stack.places]
            held, free = (stack.network.expect(v, None) for v in (values + mask, values))
            objective += stack.row_weight * (held.objective - free.objective)
            gaps = held.statistics - free.statistics
            gradient += stack.row_weight * np.bincount(stack.places, gaps, len(logs))
        return Gradient(self.design.pull_back(gradient), objective, "exact")

    def schedule(self, batches: Sequence[Rows], batch_size: int | None) -> Schedule:
        """Take a few thousand steps, and at least a few passes."""
        n_rows = _epoch_length(batches)
        batch_size = min(batch_size or _BATCH_SIZE, n_rows)
        n_steps = _N_STEPS_WITH_HIDDEN if self.hidden.any() else _N_STEPS
        return Schedule(
            max(math.ceil(n_steps / math.ceil(n_rows / batch_size)), _FEWEST_EPOCHS),
            batch_size,
            _LEARNING_RATE,
        )

    def minibatches(
        self, batches: Sequence[Rows], batch_size: int, rng: np.random.Generator
    ) -> Sequence[Mapping[int, Rows]]:
        """Repeat each row by its weight, and shuffle them into steps that share their chains."""
        pool, n_rows = self._pooled(batches, rng), _epoch_length(batches)
        row_weight = pool.row_weights.sum() / n_rows
        marks = (np.arange(n_rows) + rng.random()) * row_weight
        order = rng.permutation(
            np.searchsorted(pool.row_weights.cumsum()[:-1], marks, side="right")
        )
        return _Steps(pool, np.array_split(order, math.ceil(n_rows / batch_size)), row_weight)

    def _pooled(self, batches: Sequence[Rows], rng: np.random.Generator) -> Minibatch:
        """Join the batches, once, and fill their gaps at random."""
        if self._pool is None:
            codes = np.concatenate([batch.codes for batch in batches])
            row_weights = np.concatenate([batch.row_weights for batch in batches])
            drawn = np.where(
                codes < 0, rng.integers(self.graph.cardinalities, size=codes.shape), codes
            )
            self._pool = Minibatch(self.graph, codes, row_weights, drawn, np.arange(len(codes)))
        return self._pool

    def contrast(self, weights: Weights, batch: Rows, run: GibbsRun) -> Gradient:
        """Redraw the missing cells, and run the chains."""
        assert isinstance(batch, Minibatch)
        logs, rows = self.design.log_values(weights), batch.drawn[batch.chosen]
        if batch.codes.min() < 0:
            learning_fields.sweep(
                self.graph, logs, rows, batch.codes, run.n_sweeps + 1, run.key + 2**63
            )
            batch.drawn[batch.chosen] = rows
        gradient = np.zeros(len(logs))
        learning_fields.count(self.graph, rows, batch.row_weights, gradient)
        chains = rows if run.chains is None else run.chains
        imbalance = 0.0
        if run.jump:
            rng = np.random.default_rng(run.key)
            proposal = proposal_around(FieldPath(self.graph, logs), rows, rng, run.n_scouts)
            imbalance = proposal.jump(chains, rng)
        logs = logs if run.weights is weights else self.design.log_values(run.weights)
        learning_fields.sweep(self.graph, logs, chains, None, run.n_sweeps, run.key)
        row_weights = np.full(len(chains), -self.size(batch) / len(chains))
        learning_fields.count(self.graph, chains, row_weights, gradient)
        return Gradient(self.design.pull_back(gradient), 0.0, "estimate", chains, imbalance)

    def monitor(self, weights: Weights, batches: Sequence[Rows]) -> float:
        """Return the log pseudo-likelihood of some rows, with the latest draws in their gaps."""
        assert self._pool is not None
        logs, (chosen, row_weights) = self.design.log_values(weights), _monitored(self._pool)
        rows = self._pool.drawn[chosen]
        cells = learning_fields.distinct_cells(self.graph, rows, row_weights)
        return learning_fields.pseudo_likelihood(
            self.graph, logs, rows, *cells, np.zeros(len(logs))
        )

    def likelihood(
        self, weights: Weights, batches: Sequence[Rows], rng: np.random.Generator, careful: bool
    ) -> LogPartition | None:
        """Sum out the monitored rows' gaps exactly, if that is affordable."""
        assert self._pool is not None
        logs, (chosen, row_weights) = self.design.log_values(weights), _monitored(self._pool)
        rows, path = (
            Rows(self.graph, self._pool.codes[chosen], row_weights),
            FieldPath(self.graph, logs),
        )
        if not are_summable([rows], _MOST_WATCHED_WORK):
            return None
        if not careful:
            free = rough_log_partition(path, self._pool.drawn, rng)
        elif self.network.is_affordable(_MOST_WATCHED_WORK):
            free = LogPartition(self.network.expect(logs, None).objective)
        else:
            free = annealed_log_partition(path, rng)
        clamped = self.clamped(weights, rows, None, None).objective
        return combined(clamped - free, [free])

    def matches_data(
        self, weights: Weights, batches: Sequence[Rows], rng: np.random.Generator
    ) -> bool:
        """Test the states' frequencies, unless named features leave the fit free to miss those."""
        if self.design.names:
            return True
        [batch] = self.minibatches(batches, N_TESTED_ROWS, rng)[0].values()
        assert isinstance(batch, Minibatch)
        path = FieldPath(self.graph, self.design.log_values(weights))
        return keeps_frequencies(path, batch.drawn[batch.chosen], rng)

    def rivals(self, batches: Sequence[Rows], penalty: float) -> list[Weights]:
        """Return the pseudo-likelihood's estimate, where the rows are complete."""
        if any(batch.codes.min() < 0 for batch in batches):
            return []
        zero = np.zeros(self.design.n_weights)
        return [self._quick_fit(self._pseudo, batches, penalty, zero)]

    def choose_penalty(self, batches: Sequence[Rows], rng: np.random.Generator) -> float:
        """Cross-validate the pseudo-likelihood, or with gaps the likelihood if that is cheap."""
        row_weights = np.concatenate([batch.row_weights for batch in batches])
        n_folds = folds_needed(self.design.n_interactions, row_weights.sum())
        if not n_folds:
            return self.penalty
        codes = np.concatenate([batch.codes for batch in batches])
        objective, observed = self._pseudo, 1.0
        if codes.min() < 0 and self.is_affordable(batches, _MOST_TRIAL_WORK):
            objective = self._exact
        elif self.hidden.any():  # filled at random, a hidden variable is worthless
            return self.penalty
        else:
            observed = _fill_independently(codes, rng)
        splits = [
            [
                Rows(self.graph, codes[part > 0], part[part > 0])
                for part in (row_weights - held, held)
            ]
            for held in deal(row_weights, rng)[:n_folds]
            if held.any() and (row_weights > held).any()
        ]
        fits = [self.initial(batches, rng)] * len(splits)

        def score(penalty: float) -> float:
            for fold, (train, _) in enumerate(splits):
                fits[fold] = self._quick_fit(objective, [train], penalty, fits[fold])
            pairs = zip(fits, splits, strict=True)
            return sum(objective(fit, held).objective for fit, (_, held) in pairs)

        # Filling scales a pair's weight by observed², and the best penalty goes as 1 / weight².
        return max(best_penalty(score, self.penalty, row_weights.sum()) * observed**4, self.penalty)

    def is_affordable(self, batches: Sequence[Rows], most_work: float) -> bool:
        """Say whether the exact likelihood takes at most so many clique entries."""
        network = self.network
        return network.is_affordable(most_work) and are_summable(
            batches, most_work - network.tree.work
        )

    def _pseudo(self, weights: Weights, batch: Rows) -> Gradient:
        return self.pseudo_likelihood(weights, batch, None)

    def _exact(self, weights: Weights, batch: Rows) -> Gradient:
        held, free = self.clamped(weights, batch, None, None), self.free(weights, batch, None, None)
        return Gradient(held.statistics - free.statistics, held.objective - free.objective)

    def _quick_fit(
        self,
        objective: Callable[[Weights, Rows], Gradient],
        batches: Sequence[Rows],
        penalty: float,
        start: Weights,
    ) -> Weights:
        def total(weights: Weights) -> Gradient:
            return Gradient(*add_statistics([objective(weights, rows)[:2] for rows in batches]))

        n_rows = sum(map(self.size, batches))
        return maximize_lbfgs(
            total, start, n_rows, penalty=penalty, max_iter=_QUICK_ITERATIONS, tol=_QUICK_TOL
        ).parameters


def _fill_independently(codes: IntArray, rng: np.random.Generator) -> float:
    """Fill each gap with a cell from its column, and return the fraction that was observed."""
    gaps = codes < 0
    for variable in np.flatnonzero(gaps.any(axis=0)):
        column, missing = codes[:, variable], gaps[:, variable]
        column[missing] = rng.choice(column[~missing], np.count_nonzero(missing))
    return 1 - float(gaps.mean())


def _monitored(rows: Rows) -> tuple[IntArray, FloatArray]:
    """Return some rows that are spread evenly over all, and their weights, which sum to 1."""
    ends = rows.row_weights.cumsum()
    marks = (np.arange(_MONITORED_ROWS) + 0.5) * ends[-1] / _MONITORED_ROWS
    chosen, counts = np.unique(np.searchsorted(ends, marks), return_counts=True)
    return chosen, counts / _MONITORED_ROWS


class _Steps(Sequence[Mapping[int, Rows]]):
    """An epoch's minibatches, each made when it is reached."""

    def __init__(self, pool: Minibatch, parts: list[IntArray], row_weight: float) -> None:
        self._pool, self._parts, self._row_weight = pool, parts, row_weight

    def __len__(self) -> int:
        return len(self._parts)

    def __getitem__(self, index: int) -> Mapping[int, Rows]:  # type: ignore[override]
        pool, chosen = self._pool, self._parts[index]
        row_weights = np.full(len(chosen), self._row_weight)
        return {0: Minibatch(pool.graph, pool.codes[chosen], row_weights, pool.drawn, chosen)}


def _epoch_length(batches: Sequence[Rows]) -> int:
    """Return the rows to draw per epoch: as many as the data had, unless weights make that odd."""
    n_distinct, total = (
        sum(len(b.row_weights) for b in batches),
        sum(b.row_weights.sum() for b in batches),
    )
    return int(
        np.clip(round(total), max(n_distinct, _SHORTEST_EPOCH), max(n_distinct, _LONGEST_EPOCH))
    )
