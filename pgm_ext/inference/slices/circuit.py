"""One slice of a dynamic network, compiled to the products that `tables_slices` runs."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pgm_ext._utils.numerics import offsets_of
from pgm_ext._utils.types import IntArray
from pgm_ext.errors import TooLargeError
from pgm_ext.inference.tables.ordering import find_elimination
from pgm_ext.networks.graph import FactorGraph
from pgm_ext.networks.slices import SliceGraph

Scope: TypeAlias = tuple[int, ...]
Clusters: TypeAlias = tuple[Scope, ...]

MOST_WORK = 2**23
"""The most terms in a step. A circuit of this size takes some 200 MB, and 20 ms a step."""

_SHORTEST_RUN = 8  # below this, looking up each entry beats a vector loop
_OWN_TABLE, _SHARED_TABLE = -1, -2  # as in the kernel


class Circuit(NamedTuple):
    """A step's program. The kernel describes the rows of `lookups` and `products`.

    Attributes
    ----------
    sources
        Where each weight lies among the values of `Slices`.
    n_in, n_out, output
        The sizes of the incoming message and of the last product, and where that starts in a row.
    n_probes
        The size of the tables of ones, after the message, whose slopes are the clusters' marginals.
    row_size, n_spare, work
        The entries of a row, the most terms in one sum, and the terms of a whole step.
    """

    lookups: IntArray
    products: IntArray
    indices: NDArray[np.int32]
    sources: IntArray
    n_in: int
    n_out: int
    output: int
    n_probes: int
    row_size: int
    n_spare: int
    work: int


class _Table(NamedTuple):
    scope: Scope
    start: int  # in a row or, for a CPD, among the values
    is_cpd: bool = False


@lru_cache(maxsize=4)
def compile_slices(graph: SliceGraph, clusters: Clusters | None) -> tuple[Circuit, Circuit] | None:
    """Return the circuits of the first step and of the later ones, or None if they are too large.

    The message between steps is a table over the interface, or one over each of its `clusters`.
    """
    try:
        return _Compiler(graph, clusters, False).run(), _Compiler(graph, clusters, True).run()
    except TooLargeError:
        return None


class _Compiler:
    """Variable elimination on the scopes alone, which records each product."""

    def __init__(self, graph: SliceGraph, clusters: Clusters | None, later: bool) -> None:
        n = len(graph.sizes)
        shift, self.sizes = n * later, graph.sizes * (1 + later)
        self.row_size = self.work = self.n_indices = self.n_weights = 0
        self.indices: list[NDArray[np.int32]] = []
        self.sources: list[NDArray[np.int32]] = []
        self.products: list[tuple[int, ...]] = []
        self.lookups: list[tuple[int, ...]] = []
        # A slice's own CPDs may be as large as they like.
        self.most_work = max(MOST_WORK, 4 * int(graph.offsets[-1]))

        incoming = (clusters or (graph.interface,)) if later else ((),)
        self.tables = [self._allot(scope) for scope in incoming]
        self.n_in = self.row_size
        self.tables += [self._allot(tuple(v + shift for v in scope)) for scope in clusters or ()]
        self.n_probes = self.row_size - self.n_in
        self.kept = () if clusters else tuple(v + shift for v in graph.interface)
        self._add_cpds(graph, shift)
        self.uses = Counter(v for table in self.tables for v in table.scope) + Counter(self.kept)

    def run(self) -> Circuit:
        """Eliminate all but the next interface."""
        for variable in self._order():
            if bucket := [table for table in self.tables if variable in table.scope]:
                self.tables = [table for table in self.tables if variable not in table.scope]
                self.tables.append(self._join(bucket))
        result = self._join(self.tables)
        assert result.scope == self.kept
        products = np.array(self.products, np.intp)
        return Circuit(
            np.array(self.lookups, np.intp),
            products,
            np.concatenate(self.indices),
            np.concatenate(self.sources, dtype=np.intp),
            self.n_in,
            self._size(self.kept),
            result.start,
            self.n_probes,
            self.row_size + 1,
            max(*self.sizes, int(products[:, 2].max())),
            self.work,
        )

    def _add_cpds(self, graph: SliceGraph, shift: int) -> None:
        """Add the tables of a slice, with a lookup for each variable: the childless ones first."""
        n, hosts = len(graph.sizes), dict[Scope, _Table]()
        with_children = set(graph.interface).union(*graph.parents[:n])
        for v in sorted(range(n), key=with_children.__contains__):
            cpd = _Table(graph.family(v + shift), int(graph.offsets[v + shift]), True)
            if v not in with_children:
                cell = hosts[cpd.scope[:-1]] = self._allot(cpd.scope[:-1])
                weights = self._store(cpd, (v + shift, *cell.scope))
                self.tables.append(cell)
            elif (v + shift,) in hosts:
                cell, weights = hosts[v + shift,], _SHARED_TABLE
                self.tables.append(cpd)
            else:
                cell, weights = self._allot((v + shift,)), _OWN_TABLE
                self.tables += [cell, cpd]
            self.lookups.append((v, cell.start, self._size(cell.scope), graph.sizes[v], weights))

    def _order(self) -> list[int]:
        scopes = [scope for scope in (self.kept, *(t.scope for t in self.tables)) if scope]
        ends = offsets_of(list(map(len, scopes)))
        members = np.array([v for scope in scopes for v in scope], np.intp)
        graph = FactorGraph(np.array(self.sizes), members, ends, np.empty(0), np.zeros_like(ends))
        last = np.isin(np.arange(len(self.sizes)), self.kept)
        found = find_elimination(graph, last, most_work=self.most_work)
        if found.cliques is None:
            raise TooLargeError
        return [v for v in np.argsort(found.ranks).tolist() if not last[v]]

    def _join(self, bucket: Sequence[_Table]) -> _Table:
        """Multiply tables, the small ones first, and sum out each variable once it is done with."""
        alike: dict[Scope, _Table] = {}
        for table in bucket:
            if not table.is_cpd:
                twin = alike.pop(table.scope, None)
                product = table if twin is None else self._multiply(twin, table)
                while product.scope in alike:
                    product = self._multiply(alike.pop(product.scope), product)
                alike[product.scope] = product
        result, *others = sorted(alike.values(), key=lambda table: self._size(table.scope))
        others += sorted((t for t in bucket if t.is_cpd), key=lambda t: self._size(t.scope))
        for table in others:
            result = self._multiply(result, table, is_last=bucket is self.tables)
        return result

    def _multiply(self, left: _Table, right: _Table, is_last: bool = False) -> _Table:
        self.uses.subtract(left.scope + right.scope)
        union = sorted({*left.scope, *right.scope})
        out = tuple(v for v in union if self.uses[v])
        summed = tuple(v for v in union if not self.uses[v])
        self.uses.update(out)
        self.work += self._size(union)
        if self.work > self.most_work:
            raise TooLargeError
        run = tuple(v for v in out if v in left.scope)
        in_vectors = self._size(run or summed) >= _SHORTEST_RUN and not (run and is_last)
        if right.is_cpd and in_vectors:
            rows = tuple(v for v in out if v not in run)
            shape = self._size(rows), self._size(summed), self._size(run)
            places = self._store(left, summed + run), -1, self._store(right, rows + summed + run)
            out = rows + run
        else:
            shape = 0, self._size(summed), self._size(out)
            first, second = (self._store(table, out + summed) for table in (left, right))
            places = (first, -1, second) if right.is_cpd else (first, second, 0)
        result = self._allot(out)
        aligned = left.scope == right.scope == out and not right.is_cpd
        self.products.append((result.start, *shape, *places, aligned))
        return result

    def _store(self, table: _Table, axes: Scope) -> int:
        """Record where a table's entry lies for each joint state of `axes`; return the start."""
        places = np.array([table.start], np.int32)
        for v in reversed(axes):
            stride = self._size(table.scope[table.scope.index(v) + 1 :]) if v in table.scope else 0
            places = np.add.outer(stride * np.arange(self.sizes[v], dtype=np.int32), places).ravel()
        if table.is_cpd:
            self.sources.append(places)
            self.n_weights += len(places)
            return self.n_weights - len(places)
        self.indices.append(places)
        self.n_indices += len(places)
        return self.n_indices - len(places)

    def _allot(self, scope: Scope) -> _Table:
        start, self.row_size = self.row_size, self.row_size + self._size(scope)
        if self.row_size > 2 * self.most_work:
            raise TooLargeError
        return _Table(scope, start)

    def _size(self, scope: Iterable[int]) -> int:
        return math.prod(self.sizes[v] for v in scope)
