"""The ways of choosing regions for a factor graph."""

from collections.abc import Collection, Sequence

import numpy as np

from pgm_ext._kernels import tables_region_sets
from pgm_ext._utils.types import IntArray
from pgm_ext.errors import TooLargeError
from pgm_ext.inference.engines.regions import RegionsLike
from pgm_ext.inference.tables.ordering import Elimination, find_elimination
from pgm_ext.inference.tables.regions.layout import Family, Regions, Sets
from pgm_ext.networks.domain import Domain
from pgm_ext.networks.graph import FactorGraph

Choice = str | list[list[int]] | None

_USUAL_ENTRIES = 2**21  # in all the clusters of a join graph
_EXACT_ENTRIES = 2**24  # in those of a junction tree, which needs only one sweep
_MOST_PLAQUETTE_STATES = 6
_SMALLEST_CLUSTER = 64
_LOOPS_PER_FACTOR, _SPARE_LOOPS = 10, 20_000
_STEPS_PER_REGION, _SPARE_STEPS = 200, 10**7


def locate(domain: Domain, regions: RegionsLike) -> Choice:
    """Replace the names in `regions` by positions."""
    if regions is None or isinstance(regions, str):
        return regions
    return [[domain.index(variable) for variable in region] for region in regions]


def choose_regions(
    graph: FactorGraph, choice: Choice, max_size: int | None = None, *, closed: bool = False
) -> Regions:
    """Build the region graph of a graph whose first factors are one over each variable.

    Sets that form a junction tree keep only its separators, which gives the same free energy,
    unless `closed` asks for every intersection.
    """
    scopes = Family(graph.scopes, graph.scope_offsets, graph.cardinalities).sets()
    if choice is None or choice == "join_graph":
        elimination = find_elimination(graph, most_entries=_EXACT_ENTRIES)
        fits = elimination.work <= _EXACT_ENTRIES
        if choice or max_size or fits or not _is_lattice(graph, scopes):
            return _join_graph(graph, scopes, elimination, max_size)
        choice = "plaquettes"
    if choice == "bethe":
        return _bethe(graph, scopes)
    if isinstance(choice, str):
        outer = _maximal(_loops(graph, scopes, chordless=choice == "plaquettes") + scopes)
    else:
        outer = _maximal([*map(frozenset, choice), *scopes])
    edges = None if closed else tables_region_sets.join_tree(outer)
    return _kikuchi(graph, scopes, outer) if edges is None else _joined(graph, scopes, outer, edges)


def _bethe(graph: FactorGraph, scopes: Sets) -> Regions:
    """Make each factor an outer region, and each shared variable an inner one."""
    n_variables, degrees = graph.n_variables, np.diff(graph.incident_offsets) - 1
    outer = scopes[n_variables:] + [scopes[v] for v in np.flatnonzero(degrees == 0).tolist()]
    holders = tables_region_sets.supersets(scopes[:n_variables], outer)
    order = graph.traversal.variables[::-1]
    shared = order[degrees[order] > 1].tolist()
    hosts = [found[0] for found in holders] + list(range(len(scopes) - n_variables))
    inner, parents = [scopes[v] for v in shared], [holders[v] for v in shared]
    return _assemble(graph, hosts, outer, inner, parents, (1 - degrees[shared]).tolist())


def _loops(graph: FactorGraph, scopes: Sets, *, chordless: bool) -> Sets:
    most = _LOOPS_PER_FACTOR * len(scopes) + _SPARE_LOOPS
    loops = tables_region_sets.short_loops(scopes, graph.n_variables, chordless, most)
    if loops is None:
        raise TooLargeError(f'The model has over {most:,} short loops. Use regions="join_graph".')
    return loops


def _is_lattice(graph: FactorGraph, scopes: Sets) -> bool:
    """Say whether small squares tile the graph, so that plaquettes beat larger clusters."""
    n_variables = graph.n_variables
    if graph.largest_arity != 2 or graph.cardinalities.max() > _MOST_PLAQUETTE_STATES:
        return False
    edges = scopes[n_variables:]
    loops = tables_region_sets.short_loops(edges, n_variables, False, len(edges))
    if loops is None or any(len(loop) < 4 for loop in loops):
        return False
    n_squares = np.array([len(found) for found in tables_region_sets.supersets(edges, loops)])
    return bool(n_squares.max() <= 2 and n_squares.mean() >= 1.5)


def _maximal(sets: Sets) -> Sets:
    """Return the sets that lie in no other."""
    distinct = [region for region in dict.fromkeys(sets) if region]
    around = tables_region_sets.supersets(distinct, distinct)
    return [region for region, found in zip(distinct, around, strict=True) if len(found) == 1]


def _kikuchi(graph: FactorGraph, scopes: Sets, outer: Sets) -> Regions:
    """Close the outer regions under intersection."""
    most = _STEPS_PER_REGION * len(outer) + _SPARE_STEPS
    overlaps = tables_region_sets.intersections(outer, most)
    if overlaps is None:
        raise TooLargeError(
            f"Closing {len(outer):,} regions under intersection would take over {most:,} steps. "
            'Choose regions that overlap less, or regions="join_graph".'
        )
    for found in tables_region_sets.supersets(scopes[: graph.n_variables], outer):
        if len(found) > 1:
            overlaps.add(frozenset.intersection(*map(outer.__getitem__, found)))
    inner = sorted(overlaps, key=sorted)
    parents = tables_region_sets.supersets(inner, outer)
    counts = tables_region_sets.counting_numbers(inner, parents)
    return _assemble(graph, first_supersets(scopes, outer), outer, inner, parents, counts)


def _join_graph(
    graph: FactorGraph, scopes: Sets, elimination: Elimination, max_size: int | None
) -> Regions:
    """Split the buckets of an elimination order into clusters of bounded size."""
    if elimination.cliques is None or elimination.offsets is None:
        order, sizes = graph.peripheral_order, np.full(graph.n_variables, np.inf)
    else:
        order = elimination.cliques[elimination.offsets[:-1]]
        sizes = Family(elimination.cliques, elimination.offsets, graph.cardinalities).sizes
    ranks = np.argsort(order)

    def build(limit: float) -> Regions:
        found = tables_region_sets.join_graph(scopes, ranks.tolist(), graph.cardinalities, limit)
        return _joined(graph, scopes, *found, ranks)

    if max_size is not None or elimination.work <= _EXACT_ENTRIES:
        return build(max_size or np.inf)
    # The limit at which the cliques, cut down to it, share the budget. Split buckets may pass that.
    sizes = np.sort(sizes)
    smaller = np.append(0, sizes[:-1].cumsum())
    limit = ((_USUAL_ENTRIES - smaller) / np.arange(len(sizes), 0, -1)).max()
    regions = build(max(limit, _SMALLEST_CLUSTER))
    excess = regions.outer.sizes.sum() / _USUAL_ENTRIES
    if excess > 2 and limit > _SMALLEST_CLUSTER:
        return build(max(limit / excess, _SMALLEST_CLUSTER))
    return regions


def _joined(
    graph: FactorGraph,
    scopes: Sets,
    outer: Sets,
    edges: dict[tuple[int, int], frozenset[int]],
    ranks: IntArray | None = None,
) -> Regions:
    """Make each edge's separator an inner region."""
    hosts, inner = first_supersets(scopes, outer), list(edges.values())
    return _assemble(graph, hosts, outer, inner, list(edges), [-1] * len(edges), ranks)


def _assemble(
    graph: FactorGraph,
    hosts: list[int],
    outer: Sets,
    inner: Sets,
    parents: Sequence[Collection[int]],
    counts: list[int],
    ranks: IntArray | None = None,
) -> Regions:
    sizes = graph.cardinalities
    factors = Family(graph.scopes, graph.scope_offsets, sizes)
    tables = Family.of(outer, sizes, ranks), Family.of(inner, sizes, ranks)
    return Regions(factors, hosts, *tables, parents, counts)


def first_supersets(parts: Sets, wholes: Sets) -> list[int]:
    """Return the first whole that contains each part, or -1."""
    return [found[0] if found else -1 for found in tables_region_sets.supersets(parts, wholes)]
