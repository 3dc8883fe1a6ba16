"""Cutset conditioning: a junction tree for each joint state of a few variables."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
from scipy.special import softmax

from pgm_ext._utils.numerics import draw_key
from pgm_ext._utils.progress import track
from pgm_ext._utils.types import BoolArray, IntArray
from pgm_ext.errors import ImpossibleEvidenceError
from pgm_ext.inference.budget import replanning_work
from pgm_ext.inference.tables.junction_tree import JunctionTree, Marginals
from pgm_ext.networks.evidence import FREE, Evidence
from pgm_ext.networks.graph import FactorGraph
from pgm_ext.networks.reduction import Reduction

_SEARCH_SHARE = 0.15  # of the usual search for an order, after each variable joins the cutset
_HOPEFUL_EXCESS = 2  # that later searches may win back


class Conditioning:
    """Exact inference that trades time for memory. It sums and samples as a `JunctionTree` does.

    Parameters
    ----------
    graph, cutset
        The graph, and the variables to condition on.
    rest
        A tree for the structure that the other variables form.

    Attributes
    ----------
    work
        The cost of all the trees together. Zeros that rule out states of the cutset make it less.
    """

    def __init__(self, graph: FactorGraph, cutset: list[int], rest: JunctionTree) -> None:
        self.graph, self._cutset, self._rest = graph, cutset, rest
        self._shape = graph.cardinalities[cutset].tolist()
        n_passes = 1 if rest.elimination.kept is None else 1.3
        # Writing a message to fresh memory costs about as much again as working it out.
        each = n_passes * rest.work + rest.elimination.n_entries + replanning_work(graph)
        self.work = math.prod(self._shape) * each

    @classmethod
    def plan(cls, tree: JunctionTree, most_work: float) -> "Conditioning | None":
        """Condition until the tree fits its memory limit; None if that takes over `most_work`.

        The tree's graph must be that of a `Reduction`.
        """
        graph, planned = tree.graph, cls(tree.graph, [], tree)
        remaining = np.arange(graph.n_variables)
        while not tree.fits:
            hopeless = tree.elimination.cliques is None or len(remaining) < 2
            if hopeless or planned.work > _HOPEFUL_EXCESS * most_work:
                return None
            kept = np.arange(len(remaining)) != _best_to_cut(tree)
            tree = JunctionTree(
                _structure_of(tree.graph, kept),
                memory_limit=tree.memory_limit,
                ranks=tree.elimination.ranks[kept],
                search_work=_SEARCH_SHARE * min(planned.work, most_work),
            )
            planned = cls(graph, [*planned._cutset, *remaining[~kept].tolist()], tree)
            remaining = remaining[kept]
        return planned if planned.work <= most_work else None

    def marginals(self, *, factors: bool = False) -> Marginals:
        """Return log Z, and the trees' marginals averaged by their shares of Z."""
        graph, total = self.graph, -math.inf
        beliefs = np.zeros(graph.n_states)
        entries = np.zeros(len(graph.log_values)) if factors else None
        for given, tree in self._trees():
            try:
                found = tree.marginals(factors=factors)
            except ImpossibleEvidenceError:
                continue
            weight = given.log_constant + found.log_partition
            total = float(np.logaddexp(total, weight))
            share, given_beliefs = math.exp(weight - total), given.expand_beliefs(found.variables)
            beliefs += share * (given_beliefs - beliefs)
            if entries is not None and found.factors is not None:
                entries += share * (given.expand_factor_marginals(found.factors) - entries)
        if total == -math.inf:
            raise ImpossibleEvidenceError
        return Marginals(total, beliefs, entries)

    def sample(self, n_samples: int, key: int) -> IntArray:
        """Draw each sample's state of the cutset by its share of Z, and the rest from its tree."""
        rng = np.random.default_rng(key)
        weights = [given.log_constant + tree.log_partition() for given, tree in self._trees()]
        if max(weights, default=-math.inf) == -math.inf:
            raise ImpossibleEvidenceError
        counts = rng.multinomial(n_samples, softmax(weights)).tolist()
        draws = [
            given.expand_states(tree.sample(count, draw_key(rng)))
            for (given, tree), count in zip(self._trees(), counts, strict=True)
            if count
        ]
        return rng.permutation(np.concatenate(draws))

    def _trees(self) -> Iterator[tuple[Reduction, JunctionTree]]:
        states = np.full(self.graph.n_variables, FREE, dtype=np.intp)
        cases = itertools.product(*map(range, self._shape))
        for case in track(cases, "Conditioning", math.prod(self._shape)):
            states[self._cutset] = case
            try:
                given = Reduction(self.graph, Evidence(states))
            except ImpossibleEvidenceError:
                continue
            ranks = self._rest.elimination.ranks[given.renamed[states == FREE] >= 0]
            tree = JunctionTree(given.graph, memory_limit=self._rest.memory_limit, ranks=ranks)
            if not tree.fits:  # zeros shrink the cliques, but may also move the checkpoints
                tree = JunctionTree(given.graph, memory_limit=tree.n_bytes, ranks=ranks)
            yield given, tree


def _best_to_cut(tree: JunctionTree) -> int:
    """Return the variable that saves most of the tree's work, for its number of states."""
    cliques, offsets = tree.elimination.cliques, tree.elimination.offsets
    assert cliques is not None
    assert offsets is not None
    n_states = tree.graph.cardinalities
    sizes = np.multiply.reduceat(n_states[cliques].astype(float), offsets[:-1])
    savings = np.bincount(cliques, sizes.repeat(np.diff(offsets))) * (1 - 1 / n_states)
    return int(np.argmax(-np.log1p(-savings / sizes.sum()) / np.log(n_states)))


def _structure_of(graph: FactorGraph, kept: BoolArray) -> FactorGraph:
    """Return the graph that observing the other variables would leave, were there no zeros."""
    ones = graph.scopes, graph.scope_offsets, np.zeros(len(graph.log_values)), graph.table_offsets
    evidence = Evidence(np.where(kept, FREE, 0).astype(np.intp))
    return Reduction(FactorGraph(graph.cardinalities, *ones), evidence).graph
