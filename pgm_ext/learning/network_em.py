"""A Bayesian network's tables from rows with empty cells, by EM (Lauritzen, 1995).

With n the expected counts of a family's entries and a their pseudo-counts, the M-step sets
θ = (n + a) / Σ_child (n + a). That raises Σ_r w_r log P(row r) + Σ a log θ, which is the objective.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import networkx as nx
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pgmpy.models import DiscreteBayesianNetwork

from pgm_ext._utils.checks import (
    as_floats,
    as_probabilities,
    check_entries,
    check_memory,
    check_number,
    check_shape,
)
from pgm_ext._utils.convergence import warn_unconverged
from pgm_ext._utils.frames import Codes, Schema, as_row_weights
from pgm_ext._utils.numerics import offsets_of
from pgm_ext._utils.progress import showing_progress
from pgm_ext._utils.states import MISSING
from pgm_ext._utils.types import BoolArray, FloatArray, IntArray, Seed
from pgm_ext.learning.em import EMTask, EngineFactory, ExpectationMaximization, Fit, check_em
from pgm_ext.learning.network_counts import (
    ExpectedCounts,
    IncompleteRows,
    KnownCounts,
    OpenFamilies,
    Rows,
    RowStates,
    count_observed,
)
from pgm_ext.learning.trees import bayesian_network
from pgm_ext.networks.domain import Domain
from pgm_ext.networks.tables import FactorTables

Parents: TypeAlias = Sequence[Sequence[int]]
Tables: TypeAlias = tuple[FloatArray, ...]
_Batch: TypeAlias = KnownCounts | IncompleteRows

# Tuned on alarm, child and asia without their hubs, where a tolerance of 1e-4 stopped on plateaus.
MAX_ITER, _LATENT_STARTS = 1000, 10
_TOTAL_TOL, _TOL_RANGE = 0.05, (1e-8, 1e-5)  # nats over all the rows, and nats a row
BATCH_SIZE = 4096  # rows enough to hide the fixed cost of a pass
_START_COUNT = 1.0  # added to each starting count, since EM is slow to leave a near zero
_BYTES_PER_ENTRY = 100  # of the tables, in all the arrays that a fit holds


def fit_tables(
    codes: Codes,
    cardinalities: ArrayLike,
    parents: Parents,
    *,
    weights: ArrayLike | None = None,
    equivalent_sample_size: float = 1.0,
    start: Sequence[FloatArray | None] | None = None,
    estimator: ExpectationMaximization | None = None,
    seed: Seed = 0,
) -> Fit[Tables]:
    """Return each column's table given its parents, with the axes (child, *parents).

    Parameters
    ----------
    codes
        (n_rows, n_columns): state indices, with -1 for an empty cell. An empty column is latent.
    cardinalities, parents
        Each column's number of states, and the numbers of its parents' columns.
    weights
        One for each row, which count as repetitions.
    equivalent_sample_size
        The mass of each table's BDeu prior; 0 is maximum likelihood.
    start
        A starting table, or None, for each column. Its zeros stay zero.
    estimator
        The engine, stopping rule, starts and workers.
    seed
        The source of random starts.

    Examples
    --------
    >>> codes = np.array([[0, 0], [0, 1], [1, 1], [1, -1]])
    >>> fit = fit_tables(codes, [2, 2], [(), (0,)], equivalent_sample_size=0)
    >>> fit.parameters[1].round(2).tolist()
    [[0.5, 0.0], [0.5, 1.0]]
    """
    check_em(estimator)
    sizes = np.asarray(cardinalities, np.intp)
    check_shape(codes, "codes", (None, len(sizes)))
    if ((codes.min(axis=0) < MISSING) | (codes.max(axis=0) >= sizes)).any():
        check_entries(codes, (codes >= MISSING) & (codes < sizes), "codes", "a state index or -1")
    network = uniform_network(Domain(range(len(sizes)), sizes), parents)
    rows = Rows.of(codes, as_row_weights(weights, codes), pd.RangeIndex(len(codes)))
    problem = NetworkProblem(network, rows, bdeu_counts(network, equivalent_sample_size), start)
    return problem.fit(estimator or problem.default_estimator(), seed)


def to_factor_tables(
    schema: Schema, parents: Parents, tables: Sequence[FloatArray]
) -> FactorTables:
    """Return the network that `fit_tables` fitted, as any engine takes it."""
    network = uniform_network(Domain(schema.columns, schema.cardinalities, schema.states), parents)
    return replace(network, log_values=_log(np.concatenate(tables, axis=None)))


def to_bayesian_network(
    schema: Schema, parents: Parents, tables: Sequence[FloatArray]
) -> DiscreteBayesianNetwork:
    """Return the network that `fit_tables` fitted, as a pgmpy model."""
    return bayesian_network(schema, parents, [table.reshape(len(table), -1) for table in tables])


def uniform_network(domain: Domain, parents: Parents) -> FactorTables:
    """Return the Bayesian network with these `parents` in which all states are equally likely."""
    scopes, cardinalities = [(v, *own) for v, own in enumerate(parents)], domain.cardinalities
    if len(scopes) != len(domain) or any(
        len(set(scope)) < len(scope) or min(scope) < 0 or max(scope) >= len(domain)
        for scope in scopes
    ):
        raise ValueError(
            f"parents must hold, for each of {len(domain)} columns, distinct other columns."
        )
    sizes = [math.prod(cardinalities[list(scope)].tolist()) for scope in scopes]
    largest = domain.variables[sizes.index(max(sizes))]
    check_memory(
        _BYTES_PER_ENTRY * sum(sizes), f"Fitting the CPDs, of which {largest!r} has the largest,"
    )
    return FactorTables(
        domain,
        np.concatenate(scopes, dtype=np.intp),
        offsets_of(np.array([len(scope) for scope in scopes])),
        -np.log(cardinalities).repeat(sizes),
        offsets_of(np.array(sizes)),
        conditional=True,
    )


def bdeu_counts(network: FactorTables, equivalent_sample_size: float) -> FloatArray:
    """Return pseudo-counts that spread this mass evenly over each table."""
    mass = check_number(equivalent_sample_size, "equivalent_sample_size", minimum=0)
    sizes = np.diff(network.table_offsets)
    return np.repeat(mass / sizes, sizes)


@dataclass(frozen=True, eq=False)
class NetworkTask(EMTask[FloatArray, _Batch, FloatArray, RowStates]):
    """EM on the entries of all the tables, in one flat array.

    Attributes
    ----------
    distributions
        The number of each entry's distribution: its family, with one state of the parents.
    allowed
        Flags the entries that may be positive.
    start, drawn
        The starting point, and the entries that a start draws at random instead.
    atol
        The M-step stays where it is unless some entry would move this far.
    """

    distributions: IntArray
    allowed: BoolArray
    start: FloatArray
    drawn: BoolArray
    atol: float = 0.0

    def size(self, batch: _Batch) -> float:
        """Return the weight of a batch's rows."""
        return batch.size

    def initial(self, batches: Sequence[_Batch], rng: np.random.Generator) -> FloatArray:
        """Draw some distributions from a flat Dirichlet."""
        return self.normalized(
            np.where(self.drawn, rng.exponential(size=len(self.start)), self.start)
        )

    def expect(
        self,
        parameters: FloatArray,
        batch: _Batch,
        engine: EngineFactory | None,
        start: RowStates | None,
    ) -> ExpectedCounts:
        """Return a batch's expected counts."""
        return batch.expect(_log(parameters), engine, start)

    def maximize(self, parameters: FloatArray, statistics: FloatArray) -> FloatArray:
        """Normalise the counts."""
        updated = self.normalized(statistics)
        return parameters if abs(updated - parameters).max() < self.atol else updated

    def normalized(self, counts: FloatArray) -> FloatArray:
        """Scale each distribution to a sum of 1; one without counts is uniform where allowed."""
        is_empty = np.bincount(self.distributions, counts) == 0
        counts = np.where(is_empty[self.distributions], 1.0, counts) * self.allowed
        return counts / np.bincount(self.distributions, counts)[self.distributions]


class NetworkProblem:
    """A structure, its rows and its prior, with all that can be counted without inference.

    Attributes
    ----------
    latent
        Flags the variables that no row shows, but which have an observed descendant.
    """

    def __init__(
        self,
        network: FactorTables,
        rows: Rows,
        pseudo_counts: FloatArray,
        start: Sequence[ArrayLike | None] | None = None,
    ) -> None:
        self._network, self._sizes = network, np.diff(network.table_offsets)
        self._given = _flat_start(network, start)
        self._allowed = self._given != 0
        self._prior = pseudo_counts * self._allowed
        self.latent = _latent_variables(network, rows.codes.max(axis=0) > MISSING)
        self._complete = rows.codes.min(axis=0) > MISSING
        has_gaps = rows.codes.min(axis=1) == MISSING
        whole = rows[np.flatnonzero(~has_gaps)] if has_gaps.any() else rows
        self._whole = KnownCounts(
            count_observed(network, whole, self._allowed), whole.weights.sum()
        )
        self._incomplete = rows[np.flatnonzero(has_gaps)].merged()
        self._partial_counts = count_observed(network, self._incomplete, self._allowed)

    def default_estimator(self) -> ExpectationMaximization:
        """Return the stopping rule and the number of starts that suit the problem."""
        # The tolerance shrinks with the rows, as the estimates' sampling error does.
        tol = _TOTAL_TOL / (self._whole.size + self._incomplete.weights.sum())
        return ExpectationMaximization(
            max_iter=MAX_ITER,
            tol=float(np.clip(tol, *_TOL_RANGE)),
            n_init=_LATENT_STARTS if self.latent.any() else 1,
        )

    def fit(
        self,
        estimator: ExpectationMaximization,
        seed: Seed,
        *,
        batch_size: int = BATCH_SIZE,
        atol: float = 0.0,
        random_start: bool = False,
    ) -> Fit[Tables]:
        """Return the best fit among the estimator's starts.

        A table without a given start begins at the counts of the rows that show its whole family.
        It is drawn at random if the family has a latent variable, or with `random_start`. Where
        that leaves nothing to chance, every start but the first draws all such tables.
        """
        network, rows = self._network, self._incomplete
        families = OpenFamilies(network, self._complete, estimator.engine)
        known = self._whole.counts + self._prior + self._partial_counts * ~families.entries
        batches: list[_Batch] = [replace(self._whole, counts=known)]
        batches += [
            IncompleteRows(families, rows[i : i + batch_size])
            for i in range(0, len(rows), batch_size)
        ]

        counted = self._whole.counts + self._partial_counts + self._prior + _START_COUNT
        free = families.entries & np.isnan(self._given)
        start = np.select([free, families.entries], [counted, self._given], known)
        has_latent = np.logical_or.reduceat(self.latent[network.scopes], network.scope_offsets[:-1])
        drawn = free & (has_latent.repeat(self._sizes) | random_start)
        task = NetworkTask(_distributions(network), self._allowed, start, drawn, atol)

        fits, n_random = [], estimator.n_init
        if not drawn.any():
            with showing_progress(estimator.show_progress):
                fits.append(estimator.run_from(task, batches, task.normalized(start)))
            task, n_random = replace(task, drawn=free), n_random - 1
        if n_random and free.any():
            fits += replace(estimator, n_init=n_random).run_starts(task, batches, seed)
        best = max(fits, key=lambda fit: fit.trace[-1])
        warn_unconverged(best.convergence, atol or estimator.tol, "EM")
        tables = tuple(network.table(v, best.parameters) for v in range(network.n_factors))
        return Fit(tables, best.trace, best.kind, best.convergence)


def _flat_start(network: FactorTables, start: Sequence[ArrayLike | None] | None) -> FloatArray:
    """Return the starting tables' entries, with NaN where there is no table."""
    flat = np.full(len(network.log_values), np.nan)
    if start is None:
        return flat
    if len(start) != network.n_factors:
        raise ValueError(f"start must hold {network.n_factors} tables, not {len(start)}.")
    for child, given in enumerate(start):
        if given is not None:
            table, name = (
                network.table(child, flat),
                f"the starting CPD of {network.domain.variables[child]!r}",
            )
            table.T[...] = as_probabilities(as_floats(given, name, table.shape).T, name)
    return flat


def _latent_variables(network: FactorTables, observed: BoolArray) -> BoolArray:
    """Flag the unobserved ancestors of the `observed` variables; refuse a cycle."""
    graph = nx.DiGraph({v: network.scope(v)[1:].tolist() for v in range(network.n_factors)})
    if not nx.is_directed_acyclic_graph(graph):
        names = [network.domain.variables[v] for v, _ in nx.find_cycle(graph)]
        raise ValueError(f"The network has a cycle through {names}.")
    reached = np.zeros(len(observed), bool)
    for layer in nx.bfs_layers(graph, np.flatnonzero(observed).tolist()):
        reached[layer] = True
    return reached & ~observed


def _distributions(network: FactorTables) -> IntArray:
    """Number the conditional distributions, and return the one to which each entry belongs."""
    cardinalities = network.domain.cardinalities
    firsts = offsets_of(np.diff(network.table_offsets) // cardinalities)
    return np.concatenate(
        [np.tile(np.arange(*firsts[v : v + 2]), size) for v, size in enumerate(cardinalities)]
    )


def _log(probabilities: FloatArray) -> FloatArray:
    with np.errstate(divide="ignore"):
        return np.log(probabilities)
