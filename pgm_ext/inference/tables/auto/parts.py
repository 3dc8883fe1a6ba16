"""A query on a graph that is too large for one junction tree, part by connected part."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pgm_ext._utils.numerics import draw_key
from pgm_ext._utils.types import BoolArray, IntArray, Kind
from pgm_ext.errors import TooLargeError
from pgm_ext.inference.budget import Budget, affordable_work
from pgm_ext.inference.explanation import Decoding
from pgm_ext.inference.tables.auto.approximate import Algorithm, Approximation, PartAnswer
from pgm_ext.inference.tables.auto.conditioning import Conditioning
from pgm_ext.inference.tables.auto.diagnostics import restricted
from pgm_ext.inference.tables.junction_tree import JunctionTree, Marginals, TreeCache
from pgm_ext.inference.tables.optimum.schedule import maximise
from pgm_ext.networks.evidence import FREE, Evidence
from pgm_ext.networks.graph import FactorGraph
from pgm_ext.networks.possible import check_possible
from pgm_ext.networks.reduction import Reduction

_EXACT = {JunctionTree: Algorithm.JUNCTION_TREE, Conditioning: Algorithm.CONDITIONING}

_MOST_PARTS = 64  # the smallest components beyond these share one part
_EXACT_SHARE = 0.8  # the most of the budget for one part, while larger ones are still to come


class _Part(NamedTuple):
    """Some components: their variables and factors, their own graph, and a plan for it."""

    variables: BoolArray
    factors: BoolArray
    graph: FactorGraph
    reduction: Reduction
    tree: JunctionTree


class PartwiseQuery:
    """One query, which solves each part exactly if it can and else approximates it.

    Its methods take a graph whose first factors are one over each variable. Unless it may
    `approximate`, they raise `TooLargeError` before any part is solved.

    Attributes
    ----------
    algorithms
        What has run.
    converged, n_iter
        Whether every approximation settled, and the most sweeps that one of them took.
    """

    def __init__(
        self, trees: TreeCache, budget: Budget, rng: np.random.Generator, approximate: bool
    ) -> None:
        self._trees, self._budget, self._rng, self._approximate = trees, budget, rng, approximate
        self.algorithms: set[Algorithm] = set()
        self.converged, self.n_iter = True, 1

    @property
    def exact(self) -> bool:
        """Whether only exact methods have run."""
        return self.algorithms <= set(_EXACT.values())

    @property
    def kind(self) -> Kind:
        """What the sum of the parts' log Z is."""
        return "exact" if self.exact else "estimate"

    @property
    def method(self) -> str:
        """The names of what has run, as one."""
        return " + ".join(sorted(self.algorithms or {Algorithm.JUNCTION_TREE}))

    def require_approximation(self) -> None:
        """Raise `TooLargeError` if the answer must be exact."""
        if not self._approximate:
            raise TooLargeError("A connected part is too large for exact inference.")

    def marginals(
        self, graph: FactorGraph, wanted: IntArray | None = None, *, factors: bool = False
    ) -> Marginals:
        """Return log Z and the marginals, of only the parts that hold a `wanted` variable."""
        total, beliefs = 0.0, np.zeros(graph.n_states)
        entries = np.zeros(len(graph.log_values)) if factors else None
        for part, solver in self._solvers(graph, wanted):
            if isinstance(solver, Approximation):
                answer = solver.answer(factors)
            else:
                answer = _exact_answer(part.reduction, solver, factors)
            self.algorithms.add(answer.algorithm)
            self.converged &= answer.converged
            self.n_iter, total = max(self.n_iter, answer.n_iter), total + answer.log_partition
            beliefs[part.variables.repeat(graph.cardinalities)] = answer.beliefs
            if entries is not None:
                entries[part.factors.repeat(np.diff(graph.table_offsets))] = answer.statistics
        return Marginals(total, beliefs, entries)

    def maximise(self, reduction: Reduction) -> Decoding:
        """Return the most probable joint state that can be found, of all the parts at once."""
        if not self._approximate:
            self._plan(reduction.graph, None)  # a search is begun only if it should end in a proof
        found = maximise(reduction, self._trees, self._budget, draw_key(self._rng))
        if not found.optimal:
            self.require_approximation()
            self.algorithms.add(Algorithm.BRANCHING)
        return found

    def sample(self, graph: FactorGraph, n_samples: int, key: int) -> IntArray:
        """Return independent joint states, in a query that may not approximate."""
        rng = np.random.default_rng(key)
        states = np.empty((n_samples, graph.n_variables), dtype=np.intp)
        for part, solver in self._solvers(graph, None):
            assert not isinstance(solver, Approximation)
            self.algorithms.add(_EXACT[type(solver)])
            found = solver.sample(n_samples, draw_key(rng))
            states[:, part.variables] = part.reduction.expand_states(found)
        return states

    def _plan(
        self, graph: FactorGraph, wanted: IntArray | None
    ) -> tuple[list[tuple[_Part, JunctionTree | Conditioning]], list[_Part]]:
        """Return the parts that can be exact, with their solvers, cheapest first; and the rest."""
        budget, whole = self._budget, self._trees.plan(graph)
        parts = [self._part(graph, whole, variables) for variables in _components(graph)]
        parts.sort(key=lambda part: part.tree.work)
        left, easy, hard = budget.left, [], []
        for part in parts:
            if wanted is not None and not part.variables[wanted].any():
                check_possible(part.reduction.graph)
            elif solver := _exact_solver(
                part.tree, left * (1 if part is parts[-1] else _EXACT_SHARE)
            ):
                left = max(left - solver.work, 0)
                easy.append((part, solver))
            else:
                self.require_approximation()
                hard.append(part)
        return easy, hard

    def _solvers(
        self, graph: FactorGraph, wanted: IntArray | None
    ) -> Iterator[tuple[_Part, JunctionTree | Conditioning | Approximation]]:
        """Yield the exact parts; the others share the budget that those leave."""
        budget, (easy, hard) = self._budget, self._plan(graph, wanted)
        for part, solver in easy:
            budget.spend(solver.work)
            yield part, solver
        for n_done, part in enumerate(hard):
            check_possible(part.reduction.graph)
            share, limit = budget.share(1 / (len(hard) - n_done)), part.tree.memory_limit
            yield part, Approximation(part.reduction, share, limit, self._rng)

    def _part(self, graph: FactorGraph, whole: JunctionTree, variables: BoolArray) -> _Part:
        """Cut out some components. They keep the whole's elimination order, if it has one."""
        factors, graph = restricted(graph, variables)
        reduction = Reduction(graph, Evidence(np.full(graph.n_variables, FREE, dtype=np.intp)))
        if whole.elimination.cliques is not None:
            ranks = whole.elimination.ranks[variables]
            tree = JunctionTree(reduction.graph, memory_limit=whole.memory_limit, ranks=ranks)
        elif variables.all():
            tree = whole  # hopeless, so it never runs
        else:
            most_work = self._budget.left * variables.mean() + 1
            tree = JunctionTree(
                reduction.graph, memory_limit=whole.memory_limit, most_work=most_work
            )
        return _Part(variables, factors, graph, reduction, tree)


def _exact_solver(tree: JunctionTree, work: float) -> JunctionTree | Conditioning | None:
    if tree.n_bytes > tree.memory_limit:
        return Conditioning.plan(tree, work)
    affordable = tree.work <= affordable_work(len(tree.graph.log_values), work)
    return tree if tree.fits and affordable else None


def _exact_answer(
    part: Reduction, solver: JunctionTree | Conditioning, factors: bool
) -> PartAnswer:
    found = solver.marginals(factors=factors)
    return PartAnswer(
        _EXACT[type(solver)],
        part.log_constant + found.log_partition,
        part.expand_beliefs(found.variables),
        None if found.factors is None else part.expand_factor_marginals(found.factors),
    )


def _components(graph: FactorGraph) -> Iterator[BoolArray]:
    """Flag the variables of each connected component, but of the smallest ones together."""
    labels = graph.components
    places = np.argsort(np.argsort(-np.bincount(labels), kind="stable"))
    groups = np.minimum(places, _MOST_PARTS - 1)[labels]
    return (groups == group for group in range(min(len(places), _MOST_PARTS)))
