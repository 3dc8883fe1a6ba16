"""Exact inference on a factor graph: plan once, look at the cost, and run on any values."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pgm_ext._kernels import tables_structure
from pgm_ext._kernels.tables_junction_tree import Passes
from pgm_ext._utils.checks import MEMORY_LIMIT, check_memory
from pgm_ext._utils.types import BoolArray, FloatArray, IntArray
from pgm_ext.errors import ImpossibleEvidenceError, TooLargeError
from pgm_ext.inference.tables.ordering import Elimination, find_elimination, follow_order, lean_plan
from pgm_ext.inference.tables.ranking import best_first
from pgm_ext.networks.graph import FactorGraph


class Marginals(NamedTuple):
    """Log Z, and marginals laid out by a graph's `state_offsets` and `table_offsets`."""

    log_partition: float
    variables: FloatArray
    factors: FloatArray | None


class JunctionTree:
    """A plan for exact inference on the structure of a factor graph.

    Planning allocates no table. Each method takes `log_values` laid out like the graph's, by
    default its own, and raises `TooLargeError` if `n_bytes` is over `memory_limit`. Those with no
    answer for values whose product is zero everywhere raise `ImpossibleEvidenceError`. A tree keeps
    nothing from a run, so threads may share it.

    Parameters
    ----------
    graph
        The structure.
    memory_limit
        The bytes that a run may allocate.
    most_work
        The largest `work` to accept.
    maximised
        Flags the variables whose states `decode` seeks, with the others summed out; by default all.
    quick
        Take the first elimination order, however large its cliques.
    ranks, search_work
        Each variable's place in an elimination order to use, with any `maximised` ones last. The
        search for a better one is as long as for a tree of `search_work`.

    Attributes
    ----------
    work
        The entries of all the cliques. A run takes a few nanoseconds for each.
    n_bytes
        The most memory of a run, which holds the factors and the separators but no clique.
    fits
        Whether both are within their limits.

    Examples
    --------
    >>> pair = FactorGraph(*map(np.array, ([2, 2], [0, 1], [0, 2], np.log([1, 2, 3, 4]), [0, 4])))
    >>> tree = JunctionTree(pair)
    >>> tree.marginals().variables.round(2).tolist()
    [0.3, 0.7, 0.4, 0.6]
    >>> tree.decode(np.log([1, 9, 3, 4])).tolist()
    [0, 1]
    """

    def __init__(
        self,
        graph: FactorGraph,
        *,
        memory_limit: float = MEMORY_LIMIT,
        most_work: float = math.inf,
        maximised: BoolArray | None = None,
        quick: bool = False,
        ranks: IntArray | None = None,
        search_work: float = 0,
    ) -> None:
        self.graph, self.memory_limit = graph, memory_limit
        self._stages = None if maximised is None else maximised.astype(np.intp)
        self._n_summed = 0 if maximised is None else int((~maximised).sum())
        n_fixed = 2 * len(graph.log_values)  # the scaled factors, and their marginals
        room = memory_limit / 8 - n_fixed
        if ranks is None:
            quick = quick or (maximised is not None and _joins_over(graph, maximised, room))
            self.elimination = find_elimination(graph, maximised, room, quick, most_work)
        elif maximised is not None:  # checkpoints would move sums past maxima
            self.elimination = follow_order(graph, ranks, math.inf, 0)
        else:
            self.elimination = follow_order(graph, ranks, room, search_work)
        self.work = self.elimination.work
        self.n_bytes = 8 * (n_fixed + self.elimination.n_entries)
        affordable = self.work <= most_work and self.elimination.cliques is not None
        self.fits = affordable and self.n_bytes <= memory_limit

    def check_size(self) -> None:
        """Raise `TooLargeError` unless the tree `fits`."""
        if not self.fits:
            advice = "Raise memory_limit, or let AutoInference approximate."
            if self.elimination.cliques is not None:
                check_memory(self.n_bytes, "The junction tree", self.memory_limit, advice)
                raise TooLargeError(f"The junction tree would need {self.work:.2g} steps.")
            limit = min(self.memory_limit, self.n_bytes / 2)  # no limit makes this one possible
            check_memory(self.n_bytes, "Just a part of the junction tree", limit)

    def log_partition(self, log_values: FloatArray | None = None) -> float:
        """Return log Z, which may be -inf, from one pass."""
        try:
            return self._sum(log_values, lambda passes: True)
        except ImpossibleEvidenceError:
            return -math.inf

    def marginals(
        self, log_values: FloatArray | None = None, *, factors: bool = False
    ) -> Marginals:
        """Return log Z and the marginals of the variables, and if asked those of the `factors`."""
        per_state = np.empty(self.graph.n_states)
        per_entry = np.empty(len(self.graph.log_values)) if factors else None
        log_partition = self._sum(log_values, lambda p: p.distribute(per_state, per_entry))
        return Marginals(log_partition, per_state, per_entry)

    def sample(self, n_samples: int, key: int, log_values: FloatArray | None = None) -> IntArray:
        """Return independent joint states, (n_samples, n), from the random stream `key`."""
        states = np.empty((n_samples, self.graph.n_variables), dtype=np.intp)
        self._sum(log_values, lambda passes: passes.trace_back(states, key))
        return states

    def decode(self, log_values: FloatArray | None = None) -> IntArray:
        """Return the most probable states of the `maximised` variables, and 0 for the others."""
        states = np.zeros((1, self.graph.n_variables), dtype=np.intp)
        self._run(log_values, lambda passes: passes.trace_back(states, None), True, self._n_summed)
        return states[0]

    def rank(self, k: int, log_values: FloatArray | None = None) -> IntArray:
        """Return the `k` most probable joint states as rows, best first; or all possible ones."""
        rows: list[IntArray] = []

        def finish(passes: Passes) -> bool:
            rows.extend(best_first(passes, self.graph, self.elimination.ranks, k))
            return True

        self._run(log_values, finish, True, 0, revisits=True)
        return np.array(rows)

    @cached_property
    def _lean(self) -> Elimination:
        return lean_plan(self.graph, self.elimination, self._stages)

    def _sum(self, log_values: FloatArray | None, finish: Callable[[Passes], bool]) -> float:
        """Sum out every variable in scaled arithmetic, or in logs if that loses anything."""
        n = self.graph.n_variables
        result = self._run(log_values, finish, False, n)
        return self._run(log_values, finish, True, n) if math.isnan(result) else result

    def _run(
        self,
        log_values: FloatArray | None,
        finish: Callable[[Passes], bool],
        logs: bool,
        n_summed: int,
        revisits: bool = False,
    ) -> float:
        """Collect the messages and `finish`; return the log of the total, NaN if out of range.

        A `finish` that `revisits` the messages has them all kept if they fit.
        """
        self.check_size()
        own = self.graph.log_values
        values = np.ascontiguousarray(own if log_values is None else log_values, dtype=float)
        if values.shape != own.shape:
            raise ValueError(f"log_values must have shape {own.shape}, not {values.shape}.")
        plan = self.elimination if revisits else self._lean
        passes = Passes(self.graph, plan, values, logs, n_summed)
        result = passes.collect()
        if result == -math.inf:
            raise ImpossibleEvidenceError
        return result if not math.isnan(result) and finish(passes) else math.nan


def _joins_over(graph: FactorGraph, maximised: BoolArray, n_entries: float) -> bool:
    """Say whether every order that sums first makes a message of over `n_entries`.

    Summing out a connected set of variables leaves a table over all its `maximised` neighbours.
    """
    logs, limit, n = np.log(graph.cardinalities), math.log(max(n_entries, 1)), graph.n_variables
    if logs[maximised].sum() <= limit:
        return False
    summed, n_nodes = ~maximised[graph.scopes], n + len(graph.scope_offsets)
    ends = graph.scopes[summed], n + graph.edge_factors[summed]
    labels = tables_structure.components(n_nodes, *ends)
    sets = labels[n + graph.edge_factors[~summed]]
    sets, neighbours = np.divmod(np.unique(sets * n + graph.scopes[~summed]), n)
    return bool(np.bincount(sets, logs[neighbours]).max(initial=0) > limit)


class TreeCache:
    """The trees of the last few structures. Threads may share it: no entry is ever edited."""

    _SIZE = 8

    def __init__(self, memory_limit: float, most_work: float = math.inf) -> None:
        self._memory_limit, self._most_work = memory_limit, most_work
        self._held: list[dict[tuple[bytes | float, ...], JunctionTree]] = [{}]

    def within(self, most_work: float) -> "TreeCache":
        """Return a cache with another limit on the work, which shares its contents with this."""
        other = TreeCache(self._memory_limit, most_work)
        other._held = self._held
        return other

    def plan(
        self,
        graph: FactorGraph,
        maximised: BoolArray | None = None,
        quick: bool = False,
        ranks: IntArray | None = None,
    ) -> JunctionTree:
        """Return a tree for the graph's structure. It must be run with the graph's values."""
        key = (
            graph.cardinalities.tobytes(),
            graph.scopes.tobytes(),
            graph.scope_offsets.tobytes(),
            b"" if maximised is None else maximised.tobytes(),
            b"" if ranks is None else ranks.tobytes(),
            quick,
            self._most_work,
        )
        tree = self._held[0].get(key)
        if tree is None:
            tree = JunctionTree(
                graph,
                memory_limit=self._memory_limit,
                most_work=self._most_work,
                maximised=maximised,
                quick=quick,
                ranks=ranks,
            )
            trees = self._held[0] | {key: tree}
            if len(trees) > self._SIZE:
                del trees[next(iter(trees))]
            self._held[0] = trees
        return tree
