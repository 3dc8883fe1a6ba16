"""The ways of choosing regions for a factor graph."""

from collections.abc import Iterable

import numpy as np

from pgm_ext._kernels import regions_sets
from pgm_ext._utils.types import IntArray
from pgm_ext.errors import TooLargeError
from pgm_ext.inference.engines.regions import RegionsLike
from pgm_ext.inference.regions.layout import Family, Regions, Sets
from pgm_ext.inference.tables.ordering import find_elimination
from pgm_ext.networks.domain import Domain
from pgm_ext.networks.graph import FactorGraph

Choice = str | list[list[int]] | None

_USUAL_ENTRIES = 2**22  # in all the clusters of a join graph
_SMALLEST_CLUSTER = 64
_LOOPS_PER_FACTOR, _SPARE_LOOPS = 10, 20_000
_STEPS_PER_REGION, _SPARE_STEPS = 200, 10**7


def locate(domain: Domain, regions: RegionsLike) -> Choice:
    """Replace the names in `regions` by positions."""
    if regions is None or isinstance(regions, str):
        return regions
    return [[domain.index(variable) for variable in region] for region in regions]


def choose_regions(graph: FactorGraph, choice: Choice, max_size: int | None = None) -> Regions:
    """Build the region graph of a graph whose first factors are one over each variable."""
    scopes = Family(graph.scopes, graph.scope_offsets, graph.cardinalities).sets()
    if choice is None or choice == "join_graph":
        return _join_graph(graph, scopes, max_size)
    if choice == "bethe":
        return _bethe(graph, scopes)
    if isinstance(choice, str):
        return _kikuchi(graph, scopes, _loops(graph, scopes, chordless=choice == "plaquettes"))
    return _kikuchi(graph, scopes, map(frozenset, choice))


def _bethe(graph: FactorGraph, scopes: Sets) -> Regions:
    """Make each factor an outer region, and each shared variable an inner one."""
    n_variables, degrees = graph.n_variables, np.diff(graph.incident_offsets) - 1
    outer = scopes[n_variables:] + [scopes[v] for v in np.flatnonzero(degrees == 0).tolist()]
    holders = regions_sets.supersets(scopes[:n_variables], outer)
    order = graph.traversal.variables[::-1]
    shared = order[degrees[order] > 1].tolist()
    hosts = [found[0] for found in holders] + list(range(len(scopes) - n_variables))
    inner, parents = [scopes[v] for v in shared], [holders[v] for v in shared]
    return Regions(graph, outer, inner, parents, (1 - degrees[shared]).tolist(), hosts)


def _loops(graph: FactorGraph, scopes: Sets, *, chordless: bool) -> Sets:
    most = _LOOPS_PER_FACTOR * len(scopes) + _SPARE_LOOPS
    loops = regions_sets.short_loops(scopes, graph.n_variables, chordless, most)
    if loops is None:
        raise TooLargeError(f'The model has over {most:,} short loops. Use regions="join_graph".')
    return loops


def _kikuchi(graph: FactorGraph, scopes: Sets, wanted: Iterable[frozenset[int]]) -> Regions:
    """Close the largest of the wanted sets and the scopes under intersection."""
    candidates = [region for region in dict.fromkeys([*wanted, *scopes]) if region]
    around = regions_sets.supersets(candidates, candidates)
    outer = [region for region, found in zip(candidates, around, strict=True) if len(found) == 1]
    edges = regions_sets.join_tree(outer)
    if edges is not None:
        return _joined(graph, scopes, outer, edges)
    most = _STEPS_PER_REGION * len(outer) + _SPARE_STEPS
    overlaps = regions_sets.intersections(outer, most)
    if overlaps is None:
        raise TooLargeError(
            f"Closing {len(outer):,} regions under intersection would take over {most:,} steps. "
            'Choose regions that overlap less, or regions="join_graph".'
        )
    # A variable that is not itself an intersection gets the number 0, and goes with the others.
    inner = sorted([*overlaps, *scopes[: graph.n_variables]], key=sorted)
    parents = regions_sets.supersets(inner, outer)
    counts = regions_sets.counting_numbers(inner, parents)
    needed = [i for i, region in enumerate(inner) if counts[i] or len(region) > 1]
    return Regions(
        graph,
        outer,
        [inner[i] for i in needed],
        [parents[i] for i in needed],
        [counts[i] for i in needed],
        _hosts(scopes, outer),
    )


def _join_graph(graph: FactorGraph, scopes: Sets, max_size: int | None) -> Regions:
    """Split the buckets of an elimination order into clusters of bounded size."""
    elimination = find_elimination(graph, quick=max_size is None)
    if elimination.cliques is None or elimination.offsets is None:
        order = graph.peripheral_order
    else:
        order = elimination.cliques[elimination.offsets[:-1]]
    if max_size is not None:
        limit = float(max_size)
    elif elimination.work <= _USUAL_ENTRIES:
        limit = np.inf
    else:
        limit = max(_USUAL_ENTRIES / graph.n_variables, _SMALLEST_CLUSTER)
    ranks = np.argsort(order)
    clusters, edges = regions_sets.join_graph(scopes, ranks.tolist(), graph.cardinalities, limit)
    return _joined(graph, scopes, clusters, edges, ranks)


def _joined(
    graph: FactorGraph,
    scopes: Sets,
    outer: Sets,
    edges: dict[tuple[int, int], frozenset[int]],
    ranks: IntArray | None = None,
) -> Regions:
    """Make each edge's separator an inner region."""
    inner, counts = list(edges.values()), [-1] * len(edges)
    return Regions(graph, outer, inner, list(edges), counts, _hosts(scopes, outer), ranks)


def _hosts(scopes: Sets, outer: Sets) -> list[int]:
    return [found[0] for found in regions_sets.supersets(scopes, outer)]
