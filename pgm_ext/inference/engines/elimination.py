"""The calls of pgmpy's `VariableElimination` that go beyond those of its other engines."""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import wraps
from numbers import Integral
from typing import TYPE_CHECKING, Any, ParamSpec, TypeAlias, TypeVar, cast

import networkx as nx
import numpy as np
from scipy.special import softmax

from pgm_ext._utils.progress import showing_progress, track
from pgm_ext._utils.types import Variable
from pgm_ext.errors import ImpossibleEvidenceError, TooLargeError
from pgm_ext.inference.slices.horizon import over_time
from pgm_ext.inference.solver import MOST_RUNS, Solver
from pgm_ext.networks.counted import CountedTables
from pgm_ext.networks.directed import InterventionLike, find_barren
from pgm_ext.networks.evidence import FREE, Evidence, EvidenceLike
from pgm_ext.networks.graph import FactorGraph
from pgm_ext.networks.tables import FactorTables

if TYPE_CHECKING:
    from pgm_ext.inference.engines.base import Engine

EliminationOrder: TypeAlias = str | Iterable[Variable] | None

_HEURISTICS = ("greedy", "MinFill", "MinNeighbors", "MinWeight", "WeightedMinFill")

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def order_may_come_fourth(
    method: Callable[_Parameters, _Result],
) -> Callable[_Parameters, _Result]:
    """Read a fourth argument that is no flag as `elimination_order`, which pgmpy puts there."""
    loosely: Callable[..., _Result] = method

    @wraps(method)
    def call(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        if len(args) > 4 and not isinstance(args[4], Integral | np.bool_):  # args[0] is the engine
            return loosely(*args[:4], *args[5:], elimination_order=args[4], **kwargs)
        return method(*args, **kwargs)

    return call


class EliminationQueries:
    """The part of `Engine` that lets it stand in for `VariableElimination`."""

    @over_time
    def max_marginal(
        self,
        variables: Iterable[Variable] | None = None,
        evidence: EvidenceLike = None,
        elimination_order: EliminationOrder = None,
        show_progress: bool = True,
        *,
        do: InterventionLike = None,
    ) -> float:
        """Return the peak of a max-marginal, as pgmpy defines it but always normalised.

        Without `variables`, and on any undirected model, that is the probability of the most
        probable joint state given the evidence. For `variables` x of a Bayesian network, it is

            max_x μ(x) / Σ_x μ(x),    μ(x) = max_y P(x, y, evidence)

        where y are the other ancestors of x and of the evidence. If there are any, it takes a
        decoding for each x. The arguments are those of `map_query`.
        """
        engine, known = cast("Engine", self)._given(evidence, None, do)
        positions = [] if variables is None else engine._locate(variables, known, do)
        order = engine._order_of(elimination_order, positions, known)
        network = engine.network
        directed = isinstance(network, FactorTables) and network.conditional and bool(positions)
        if directed:
            barren = find_barren(FactorGraph.of(cast(FactorTables, network)), known, positions)
            engine, known = engine._without(barren, known)
        solver = engine._following(order, positions, known)
        with showing_progress(show_progress):
            if directed and np.count_nonzero(known.states == FREE) > len(positions):
                return float(softmax(_log_max_marginal(solver, positions, known)).max())
            return min(math.exp(_log_peak(solver, known) - solver.log_partition(known)), 1.0)

    def induced_graph(self, elimination_order: Iterable[Variable]) -> nx.Graph:
        """Return the graph of the factors, with the edges that eliminating in this order adds.

        `elimination_order` lists every variable once.
        """
        network = cast("Engine", self).network
        order, names = self._listed(elimination_order), network.domain.variables
        if missing := set(range(len(names))).difference(order):
            raise ValueError(f"elimination_order lacks {names[min(missing)]!r}; list them all.")
        tables = network if isinstance(network, FactorTables) else network.to_tables()
        ranks, graph = np.argsort(order).tolist(), nx.empty_graph(len(names))
        for factor in range(tables.n_factors):
            graph.add_edges_from(itertools.combinations(tables.scope(factor).tolist(), 2))
        for position in order:
            later = sorted(
                (i for i in graph[position] if ranks[i] > ranks[position]), key=ranks.__getitem__
            )
            # The first to go passes the others on in its turn (Tarjan and Yannakakis, 1984).
            graph.add_edges_from((later[0], other) for other in later[1:])
        return nx.relabel_nodes(graph, dict(enumerate(names)))

    def induced_width(self, elimination_order: Iterable[Variable]) -> int:
        """Return the most neighbours that a variable has when its turn to be eliminated comes."""
        names = cast("Engine", self).variables
        order = [names[position] for position in self._listed(elimination_order)]
        graph, width = self.induced_graph(order), 0
        for variable in order:
            width = max(width, len(graph[variable]))
            graph.remove_node(variable)
        return width

    def _get_elimination_order(
        self,
        variables: Collection[Variable],
        evidence: Collection[Variable],
        elimination_order: str | Iterable[Variable],
    ) -> list[Variable] | set[Variable]:
        """Return the variables to eliminate: a list, or a set if the solver is to order them."""
        names, kept = cast("Engine", self).variables, {*variables, *evidence}
        if isinstance(elimination_order, str):
            if elimination_order.lower() not in map(str.lower, _HEURISTICS):
                raise ValueError(
                    f"elimination_order must be a list of variables or one of {_HEURISTICS}, "
                    f"not {elimination_order!r}."
                )
            return set(names) - kept
        order = [names[position] for position in self._listed(elimination_order)]
        if clashes := [variable for variable in order if variable in kept]:
            raise ValueError(
                f"elimination_order holds {clashes[0]!r}, which is queried, observed or "
                "intervened on, and so is not eliminated."
            )
        return order

    def _order_of(
        self, elimination_order: EliminationOrder, positions: Sequence[int], known: Evidence
    ) -> list[Variable] | set[Variable] | None:
        """Validate the `elimination_order` of a query, if it has one."""
        if elimination_order is None:
            return None
        names = cast("Engine", self).variables
        observed = [names[i] for i in np.flatnonzero(known.states != FREE).tolist()]
        queried = [names[i] for i in positions]
        return self._get_elimination_order(queried, observed, elimination_order)

    def _following(
        self,
        order: list[Variable] | set[Variable] | None,
        positions: Sequence[int],
        known: Evidence,
    ) -> Solver[Any, Any]:
        """Return the solver that keeps to a validated order."""
        solver = cast("Engine", self).solver
        if order is None:
            return solver
        listed = None if isinstance(order, set) else list(map(solver.domain.index, order))
        network = cast("Engine", self).network
        if listed is not None and isinstance(network, CountedTables):
            listed = network.with_eliminated(listed)
        return solver.following(listed, positions, known)

    def _listed(self, order: Iterable[Variable]) -> list[int]:
        """Return the positions of the variables in an explicit order."""
        if isinstance(order, str) or not isinstance(order, Iterable):
            raise TypeError(f"elimination_order must be a list of variables, not {order!r}.")
        domain, positions = cast("Engine", self).network.domain, dict[int, None]()
        for variable in order:
            if (position := domain.index(variable)) in positions:
                raise ValueError(f"elimination_order holds {variable!r} twice.")
            positions[position] = None
        return list(positions)


def _log_peak(solver: Solver[Any, Any], evidence: Evidence) -> float:
    """Return the log weight of the most probable joint state."""
    return solver.log_partition(Evidence(solver.decode(evidence)))


def _log_max_marginal(
    solver: Solver[Any, Any], positions: Sequence[int], evidence: Evidence
) -> list[float]:
    """Return log μ(x) for each possible joint state x of some variables."""
    shape = solver.domain.cardinalities[list(positions)].tolist()
    if (n_runs := math.prod(shape)) > MOST_RUNS:
        raise TooLargeError(
            f"A max-marginal over {len(shape)} variables would take {n_runs:,} runs of "
            f"{solver.method}, over the limit of {MOST_RUNS:,}."
        )
    peaks = []
    for states in track(itertools.product(*map(range, shape)), "Max-marginal", n_runs):
        with suppress(ImpossibleEvidenceError):
            peaks.append(_log_peak(solver, evidence.observing(positions, states)))
    if not peaks:
        raise ImpossibleEvidenceError
    return peaks
