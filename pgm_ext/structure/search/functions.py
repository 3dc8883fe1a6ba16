"""The two entries to the search."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Literal, cast

import networkx as nx
import numpy as np

from pgm_ext._utils.checks import check_choice, check_memory
from pgm_ext._utils.types import IntArray, Seed
from pgm_ext.inference import LoopyBeliefPropagation, StructuredMeanField
from pgm_ext.inference.forest.feasible import possible_state
from pgm_ext.inference.forest.posterior import ForestPosterior
from pgm_ext.networks.forest import LayeredForest
from pgm_ext.structure.search.forest_annealing import anneal_forest
from pgm_ext.structure.search.forest_space import (
    FlatForest,
    ForestDrawing,
    ForestSpace,
    QMIForestSpace,
)
from pgm_ext.structure.search.loop import search
from pgm_ext.structure.search.options import Options
from pgm_ext.structure.search.result import SearchResult
from pgm_ext.structure.search.space import Metric, PointDistance
from pgm_ext.structure.search.tree_space import Moves, Score, tree_spaces

_VARIATIONAL_SWEEPS = 30  # a start needs the likeliest parents, not converged beliefs
_RECORD_BYTES = 10**8  # that the forests kept under a default budget may fill


def search_forest(
    network: LayeredForest | Sequence[LayeredForest],
    method: str = "annealing",
    seed: Seed = 0,
    *,
    start: Literal["variational", "prior"] | ForestPosterior = "variational",
    proposal: str = "prior",
    screening: bool = False,
    max_evaluations: int | None = None,
    max_seconds: float | None = None,
    n_restarts: int | None = None,
    temperature: float | None = None,
    bandwidth: float | None = None,
    metric: Metric = "parents",
    n_jobs: int | None = None,
) -> SearchResult:
    """Seek the forest Z with the highest log P(Z) + log P(evidence | Z), states summed out.

    A move gives one node another parent, in O(depth K²) for each image. This is local search: it
    returns the best forest that it saw.

    Parameters
    ----------
    network
        The `given` of a dynamic tree or deformable CRF, or a list of them that share one forest.
        Their log-likelihoods add up, and the prior counts once (the mean log prior, if it varies).
    method
        "annealing", "steepest", or the experimental "kernel_ascent" and "kernel_annealing", which
        walk on scores smoothed over the latest 100 forests.
    seed
        The source of randomness.
    start
        Where the first restart begins. "variational" is the better forest of structured mean field
        and belief propagation, after 30 sweeps on the first network. "prior" is a random draw, as
        for the other restarts. A posterior gives its own forest.
    proposal
        How annealing picks a new parent: by its "prior", "uniform", or by the prior and the
        quadratic mutual information over the images ("qmi", experimental).
    screening
        Evaluate only the most promising of 32 proposals, by kernel regression on earlier scores.
    max_evaluations, max_seconds
        The budget for all restarts together. By default a number of evaluations that grows with
        the forest. Results under `max_seconds` do not repeat.
    n_restarts
        The number of walks that share the budget.
    temperature
        Where cooling starts, in nats.
    bandwidth
        The width of the smoothing kernel: 0.4 for ascent, and from 1 down to 0.2 for annealing.
    metric
        The kernel's distance: the number of changed "parents", "edit", or a `TreeMetric`.
    n_jobs
        Workers for the restarts of plain annealing. Results do not depend on it.

    Returns
    -------
    SearchResult
        Its `forest` is laid out as `ForestPosterior.forest` is. The labels are the likeliest joint
        states given that forest, for the first network.

    Raises
    ------
    ImpossibleEvidenceError
        If no forest explains a network's evidence.

    References
    ----------
    Williams and Adams, "DTs: dynamic trees", 1999.
    Kirkpatrick, Gelatt and Vecchi, "Optimization by simulated annealing", 1983.

    Examples
    --------
    >>> from pgm_ext.models import DynamicTree
    >>> result = search_forest(DynamicTree((8,), 2).given([0, 0, 0, 0, 1, 1, 1, 1]))
    >>> list(result.forest.successors("x2_3"))
    ['x3_6', 'x3_7']
    """
    limits = max_evaluations, max_seconds, n_restarts
    options = Options(method, seed, *limits, temperature, bandwidth, screening, n_jobs)
    check_choice(proposal, "proposal", ("prior", "uniform", "qmi"))
    networks = _as_networks(network)
    distance = PointDistance(ForestDrawing(networks[0]), metric)
    flat = FlatForest.of(networks, uniform=proposal == "uniform")
    first = _first_choices(networks, flat, start)
    if method == "annealing" and proposal != "qmi" and not screening:
        result = anneal_forest(flat, distance, first, options)
    else:
        space = (QMIForestSpace if proposal == "qmi" else ForestSpace)(flat, distance, first)
        usual = min(max(5000, 200 * space.n_neighbours), 50_000, _RECORD_BYTES // space.n_nodes)
        n_kept = min(max_evaluations or usual, space.n_structures)
        check_memory(n_kept * space.n_nodes, f"A record of {n_kept:,} forests")
        result = search(space, options, usual)
    if result.log_joint == -np.inf:
        for each in networks:
            possible_state(each.layers)
        raise ValueError(
            "The search met no forest under which all the evidence is possible. If there is one, "
            "a larger max_evaluations may find it."
        )
    return result


def search_trees(
    start: nx.Graph,
    score: Score,
    method: str = "annealing",
    seed: Seed = 0,
    *,
    moves: Moves | Literal["regraft"] | None = None,
    root: Hashable | None = None,
    ordered: bool = False,
    screening: bool = False,
    max_evaluations: int | None = None,
    max_seconds: float | None = None,
    n_restarts: int = 1,
    temperature: float | None = None,
    bandwidth: float | None = None,
    metric: Metric | None = None,
    n_jobs: int | None = None,
) -> SearchResult:
    """Seek the tree with the highest `score`, which is called at most once for each structure.

    Two trees are one structure if they have the same node names, edges and attributes.

    Parameters
    ----------
    start
        A tree or forest with edges from parent to child, or an undirected tree. It is not changed.
    score
        Takes a graph of its own, and returns a number; -inf rules the tree out.
    method, seed, screening, max_seconds, bandwidth
        As in `search_forest`. Screening is for scores that take more than a few milliseconds.
    moves
        ``moves(tree, rng)`` returns one random neighbour, or an iterable of all of them; it may
        edit `tree`. By default a subtree moves to any parent outside it, with the attributes of
        the edge above it, and roots stay roots. If `score` rules out all such moves from `start`,
        moves that keep each node's number of children are used, as for a binary tree; "regraft"
        asks for those from the outset.
    root
        The root of an undirected `start`.
    ordered
        Whether the order of siblings is part of a structure. The default moves then vary it; if
        not, they keep siblings in the preorder of `start`.
    max_evaluations
        The most calls of `score`. By default 30 n² for n nodes, between 1,000 and 20,000.
    n_restarts
        The number of walks, which advance in step and share the budget and the scores.
    temperature
        Where cooling starts, in the units of `score`. By default it follows the recent drops.
    metric
        The kernel's distance: by default "parents", or "edit" if `moves` is a function.
    n_jobs
        Workers for the walks' trees, or an ascent's neighbours. Results do not depend on it.

    References
    ----------
    Kirkpatrick, Gelatt and Vecchi, "Optimization by simulated annealing", 1983.
    Lourenço, Martin and Stützle, "Iterated local search", 2003.

    Examples
    --------
    >>> chain = nx.path_graph("abcde", nx.DiGraph)
    >>> result = search_trees(chain, lambda tree: tree.out_degree("c"))
    >>> result.score, sorted(result.tree.successors("c"))
    (3.0, ['b', 'd', 'e'])
    """
    limits = max_evaluations, max_seconds, n_restarts
    options = Options(method, seed, *limits, temperature, bandwidth, screening, n_jobs)
    check_choice(ordered, "ordered", (True, False))
    if not callable(score):
        raise TypeError(f"score must be a function of a tree, not {score!r}.")
    if isinstance(moves, str):
        check_choice(moves, "moves, unless it is a function,", ("regraft",))
    elif not (moves is None or callable(moves)):
        raise TypeError(f"moves must be a function of a tree and a generator, not {moves!r}.")
    space, *fallbacks = tree_spaces(start, root, score, moves, metric, ordered, n_jobs)
    return search(space, options, min(max(1000, 30 * space.n_nodes**2), 20_000), fallbacks)


def _as_networks(network: LayeredForest | Sequence[LayeredForest]) -> list[LayeredForest]:
    several = isinstance(network, Iterable) and not isinstance(network, nx.Graph)
    networks = list(network) if several else [cast(LayeredForest, network)]
    if not networks:
        raise ValueError("network is an empty list.")
    for number, each in enumerate(networks):
        if not isinstance(each, LayeredForest):
            raise TypeError(
                "network must be the given(...) of a dynamic tree without positions or of a "
                f"deformable CRF, or a list of them; got {type(each).__name__}."
            )
        if each.n_states != networks[0].n_states or not _share_candidates(each, networks[0]):
            raise ValueError(
                f"Network {number} has other nodes, states or candidates than the first."
            )
    return networks


def _share_candidates(one: LayeredForest, other: LayeredForest) -> bool:
    return len(one.layers) == len(other.layers) and all(
        a.shape == b.shape and np.array_equal(a.candidates, b.candidates)
        for a, b in zip(one.layers, other.layers, strict=True)
    )


def _first_choices(
    networks: Sequence[LayeredForest], flat: FlatForest, start: str | ForestPosterior
) -> IntArray | None:
    """Return the forest that the first restart begins at, or None for a draw from the prior."""
    if isinstance(start, ForestPosterior):
        if not _share_candidates(start.network, networks[0]):
            raise ValueError("start is the posterior of a network with other nodes or candidates.")
        posteriors = [start]
    else:
        check_choice(start, "start, unless it is a posterior,", ("variational", "prior"))
        if start == "prior":
            return None
        engines = StructuredMeanField, LoopyBeliefPropagation
        runs = [e(networks[0], max_iter=_VARIATIONAL_SWEEPS, tol=0).infer() for e in engines]
        posteriors = cast(list[ForestPosterior], runs)
    forests = [flat.permitted(np.concatenate(p.forest_state().choices)) for p in posteriors]
    return max(forests, key=lambda choices: flat.walker(choices).score())
