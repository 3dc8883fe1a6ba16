"""A dynamic network over a number of steps, with its variables named ``(variable, step)``."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from pgmpy.models import DynamicBayesianNetwork

from pgm_ext._utils.checks import check_memory
from pgm_ext._utils.numerics import offsets_of, safe_log
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.networks.domain import Domain, LazySequence
from pgm_ext.networks.forms import Form, as_form
from pgm_ext.networks.lazy import ArrayNetwork
from pgm_ext.networks.slices import Cells, Node, Slices, plain_node, read_slices
from pgm_ext.networks.tables import FactorTables

_ENTRY_BYTES, _CELL_BYTES = 48, 200  # with their working copies


class _Nodes(LazySequence[Node]):
    """The names of some cells, which are numbered step by step and listed in ascending order."""

    def __init__(self, slices: Slices, cells: IntArray) -> None:
        self._names, self._cells = slices.names, cells
        self._places = {name: place for place, name in enumerate(slices.names)}

    def __len__(self) -> int:
        return len(self._cells)

    def _item(self, position: int) -> Node:
        step, variable = divmod(int(self._cells[position]), len(self._names))
        return self._names[variable], step

    def index(self, value: object, start: int = 0, stop: int | None = None) -> int:
        """Return the position of a node, in logarithmic time."""
        node = plain_node(value)
        if isinstance(node, tuple) and len(node) == 2 and isinstance(node[1], int | np.integer):
            cell = int(node[1]) * len(self._names) + self._places.get(node[0], -math.inf)
            position = int(self._cells.searchsorted(cell))
            if position < len(self) and self._cells[position] == cell:
                return position
        raise ValueError(f"{value!r} is not a node.")


def _domain(slices: Slices, cells: IntArray) -> Domain:
    variables = cells % len(slices.names)
    states = [slices.states[variable] for variable in variables.tolist()]
    return Domain(_Nodes(slices, cells), np.array(slices.graph.sizes)[variables], states)


def _check_size(n_steps: int, entries_per_step: int, slices: Slices) -> None:
    per_step = _ENTRY_BYTES * entries_per_step + _CELL_BYTES * len(slices.names)
    check_memory(n_steps * per_step, f"A network of {n_steps:,} steps")


@dataclass(frozen=True, eq=False)
class UnrolledTables(FactorTables):
    """The Bayesian network of a dynamic network's first steps, which engines lengthen on demand."""

    slices: Slices = field(kw_only=True)


def unroll(slices: Slices, n_steps: int) -> UnrolledTables:
    """Return the CPDs of `n_steps` steps."""
    graph, n = slices.graph, len(slices.names)
    _check_size(n_steps, int(graph.offsets[-1] - graph.offsets[n]), slices)
    nodes = np.append(np.arange(n), np.tile(np.arange(n, 2 * n), n_steps - 1))
    scopes = [np.array([node, *parents]) for node, parents in enumerate(graph.parents)]
    logs = [np.moveaxis(graph.table(i, safe_log(slices.values)), -1, 0) for i in range(2 * n)]
    later = n * np.arange(n_steps - 1)[:, None] + np.concatenate(scopes[n:])
    values = [*logs[:n], np.tile(np.concatenate(logs[n:], axis=None), n_steps - 1)]
    return UnrolledTables(
        _domain(slices, np.arange(n * n_steps)),
        np.concatenate([*scopes[:n], later], axis=None, dtype=np.intp),
        offsets_of(np.array(list(map(len, scopes)))[nodes]),
        np.concatenate(values, axis=None),
        offsets_of(np.diff(graph.offsets)[nodes]),
        conditional=True,
        slices=slices,
    )


@as_form.register
def _(model: DynamicBayesianNetwork) -> Form:
    return unroll(read_slices(model), 2)


class _Group(NamedTuple):
    """Factors of one shape, each the product of some CPDs at their observed cells."""

    scopes: IntArray  # (n, arity)
    shape: tuple[int, ...]
    sources: IntArray  # where the entries of those CPDs lie among the values of `Slices`
    places: IntArray  # and where among the factors' entries


class UnrolledNetwork(ArrayNetwork):
    """The Markov network over the empty cells of a sequence, whose Z is the likelihood.

    Where no cell is empty, the first remains as a variable that can only take its observed state.

    Parameters
    ----------
    slices
        The model's CPDs.
    cells
        The sequence.
    index
        A label for each step, which is NaT within a gap.
    """

    def __init__(self, slices: Slices, cells: Cells, index: pd.Index | None = None) -> None:
        self.slices, self.cells, self.index = slices, cells, index
        _check_size(cells.shape[1], 0, slices)
        empty = np.flatnonzero(cells.T < 0)
        self.hidden = empty if len(empty) else np.zeros(1, np.intp)
        super().__init__(_domain(slices, self.hidden))

    def factor_scopes(self) -> list[IntArray]:
        """Return the hidden members of the families, with those that coincide merged."""
        return [group.scopes for group in self._groups]

    def log_tables(self) -> list[FloatArray]:
        """Return the logs of the CPDs at the observed cells."""
        logs = np.append(safe_log(self.slices.values), -np.inf)
        return [
            np.bincount(group.places, logs[group.sources]).astype(float).reshape(-1, *group.shape)
            for group in self._groups
        ]

    def counts(self, marginals: FloatArray) -> FloatArray:
        """Turn the factors' marginals into the expected count of each of the CPDs' entries."""
        counts, start = np.zeros(len(self.slices.values) + 1), 0
        for scopes, shape, sources, places in self._groups:
            counts += np.bincount(sources, marginals[start + places], len(counts))
            start += len(scopes) * math.prod(shape)
        return counts[:-1]

    def chains(self) -> IntArray:
        """Label each variable by its chain, which takes in whatever depends on that chain alone."""
        graph, n = self.slices.graph, len(self.slices.names)
        labels = np.arange(n)
        for v in graph.order.tolist():
            above = {labels[parent % n] for parent in graph.parents[n + v]}
            if len(above) == 1 and v not in graph.interface:
                labels[v] = above.pop()
        return labels[self.hidden % n]

    @cached_property
    def _groups(self) -> list[_Group]:
        by_shape: dict[tuple[int, ...], list[tuple[IntArray, IntArray]]] = {}
        for scopes, sources in self._reduced_cpds():
            by_shape.setdefault(sources.shape[1:], []).append((scopes, sources))
        groups = []
        for shape, parts in by_shape.items():
            scopes, sources = map(np.concatenate, zip(*parts, strict=True))
            distinct, factors = np.unique(scopes, axis=0, return_inverse=True)
            places = math.prod(shape) * factors.reshape(-1, 1) + np.arange(math.prod(shape))
            groups.append(_Group(distinct, shape, sources.ravel(), places.ravel()))
        if (state := self.cells[0, 0]) >= 0 and self.hidden[0] == 0:
            [(scopes, shape, sources, places)] = groups
            others = np.delete(np.arange(shape[0]), state)  # these take the source of a zero
            zeros = np.full(len(others), len(self.slices.values))
            return [_Group(scopes, shape, np.append(sources, zeros), np.append(places, others))]
        return groups

    def _reduced_cpds(self) -> Iterator[tuple[IntArray, IntArray]]:
        """Yield the scopes and sources of each node's CPDs, for each pattern of empty cells."""
        graph, (n, n_steps), n_entries = self.slices.graph, self.cells.shape, 0
        flat = self.cells.T.ravel()
        for node in range(n * min(n_steps, 2)):
            members = n * np.arange(1 if node < n else n_steps - 1)[:, None] + graph.family(node)
            states = flat[members]
            entries = np.arange(*graph.offsets[node : node + 2]).reshape(graph.shape(node))
            origins = states.clip(min=0) @ (np.array(entries.strides) // entries.itemsize)
            patterns = (states < 0) @ (1 << np.arange(entries.ndim))
            for pattern in np.unique(patterns):
                rows = np.flatnonzero(patterns == pattern)
                free = states[rows[0]] < 0
                part = entries[tuple(slice(None) if empty else 0 for empty in free)]
                scopes = self.hidden.searchsorted(members[rows][:, free])
                if not pattern:  # a constant goes to the first variable
                    part = np.full(self.domain.cardinalities[0], part)
                    scopes = np.zeros((len(rows), 1), np.intp)
                n_entries += len(rows) * part.size
                _check_size(n_steps, n_entries // n_steps, self.slices)
                ascending = scopes[0].argsort()
                yield scopes[:, ascending], np.add.outer(origins[rows], part.transpose(ascending))
