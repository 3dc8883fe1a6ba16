"""The region graph as users see it."""

from collections import Counter
from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np

from pgm_ext._kernels import tables_forms, tables_region_sets
from pgm_ext._utils.types import Variable
from pgm_ext.inference.engines.regions import RegionsLike, check_regions
from pgm_ext.inference.tables.regions.layout import flatten
from pgm_ext.inference.tables.regions.recipes import choose_regions, locate
from pgm_ext.networks.forms import as_form
from pgm_ext.networks.graph import FactorGraph
from pgm_ext.networks.tables import FactorTables


def as_tables(model: Any) -> FactorTables:
    """Return the general form of any model that an engine takes."""
    form = as_form(model)
    return form if isinstance(form, FactorTables) else form.to_tables()


class RegionGraph:
    """Sets of variables, with the counting numbers that weigh their entropies.

    The outer regions hold the factors and count once. Given sets, plaquettes and loops are closed
    under intersection, and each intersection's number makes it count once together with the regions
    around it. The inner regions of "bethe" are the shared variables, and those of a join graph its
    separators. Building takes time linear in the regions, where each overlaps a bounded number.

    Parameters
    ----------
    model
        Anything that an engine takes.
    regions, max_region_size
        As for `GeneralizedBeliefPropagation`.

    Examples
    --------
    >>> from pgm_ext.models import GridMRF
    >>> graph = RegionGraph(GridMRF(np.zeros((3, 3, 2)), 0.5), "plaquettes")
    >>> graph
    <RegionGraph of 4 outer and 5 inner regions>
    >>> graph.counting_numbers[frozenset([(1, 1)])], graph.is_valid()
    (1, True)
    """

    def __init__(
        self, model: Any, regions: RegionsLike = None, *, max_region_size: int | None = None
    ) -> None:
        checked = check_regions(regions, max_region_size)
        self.tables = as_tables(model)
        choice = locate(self.tables.domain, checked)
        self.layout = choose_regions(_skeleton(self.tables), choice, max_region_size, closed=True)

    @cached_property
    def _variables(self) -> list[Variable]:
        return list(self.tables.domain.variables)

    def _named(self, region: frozenset[int]) -> frozenset[Variable]:
        return frozenset(map(self._variables.__getitem__, region))

    @cached_property
    def _counts(self) -> dict[frozenset[int], int]:
        """The numbers by position. A set that occurs several times has their sum."""
        layout, counts = self.layout, Counter(self.layout.outer.sets())
        for region, count in zip(layout.inner.sets(), layout.counts.tolist(), strict=True):
            counts[region] += int(count)
        return counts

    @property
    def outer_regions(self) -> list[frozenset[Variable]]:
        """The regions that hold the factors."""
        return [self._named(region) for region in self.layout.outer.sets()]

    @cached_property
    def counting_numbers(self) -> dict[frozenset[Variable], int]:
        """Every region and its number, the outer ones first."""
        return {self._named(region): count for region, count in self._counts.items()}

    def is_valid(self) -> bool:
        """Say whether every variable counts once, and every factor lies in the region it is given.

        Each inner region must also lie in the outer ones that it is linked to.
        """
        layout, outer = self.layout, self.layout.outer.sets()
        members, offsets = flatten(list(self._counts))
        counts = np.repeat(list(self._counts.values()), np.diff(offsets))
        totals = np.bincount(members, counts, minlength=len(layout.cardinalities))
        inner = layout.inner.sets()
        linked = [inner[i] for i in np.arange(len(inner)).repeat(layout.n_parents).tolist()]
        pairs = zip(layout.factors.sets() + linked, [*layout.hosts, *layout.parents], strict=True)
        return bool((totals == 1).all()) and all(part <= outer[whole] for part, whole in pairs)

    def is_junction_tree(self) -> bool:
        """Say whether the regions form a junction tree, on which the free energy is exact."""
        layout, outer = self.layout, self.layout.outer.sets()
        if layout.is_tree or (edges := tables_region_sets.join_tree(outer)) is None:
            return layout.is_tree
        wanted = Counter(outer)
        wanted.subtract(edges.values())
        return wanted == Counter(self._counts)

    def to_networkx(self) -> nx.DiGraph:
        """Return the regions as nodes, with an edge from each to the largest ones inside it.

        A node is a frozenset of variables, and has the attribute ``counting_number``.
        """
        regions, names = list(self._counts), list(self.counting_numbers)
        view = nx.DiGraph()
        view.add_nodes_from((r, {"counting_number": c}) for r, c in self.counting_numbers.items())
        found = tables_region_sets.supersets(regions, regions)
        around = [set(wholes) - {part} for part, wholes in enumerate(found)]
        for part, wholes in enumerate(around):
            nearest = wholes.difference(*(around[whole] for whole in wholes))
            view.add_edges_from((names[whole], names[part]) for whole in sorted(nearest))
        return view

    def __repr__(self) -> str:
        n_outer, n_inner = len(self.layout.outer), len(self.layout.inner)
        return f"<RegionGraph of {n_outer:,} outer and {n_inner:,} inner regions>"


def _skeleton(tables: FactorTables) -> FactorGraph:
    """Return a graph with a factor of ones per variable, and then one per distinct scope."""
    sizes = tables.domain.cardinalities
    scopes, scope_offsets, table_offsets, _ = tables_forms.merge_scopes(
        FactorGraph.of(tables), np.arange(len(sizes)), sizes
    )
    return FactorGraph(sizes, scopes, scope_offsets, np.zeros(table_offsets[-1]), table_offsets)
