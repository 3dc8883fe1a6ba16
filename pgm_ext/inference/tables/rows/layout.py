"""An elimination order, written out as the records that the kernel of `RowTree` follows.

A slot holds one table entry for each row of a block. Messages, masks and the rows' own slices of
factors have slots for their values, and slots of the same numbers for their beliefs. A factor that
all rows share is read in place, and has slots for beliefs only, after all the others.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pgm_ext._utils.types import BoolArray, IntArray
from pgm_ext.networks.tables import FactorTables


class Clique(NamedTuple):
    """The elimination of one variable."""

    variable: int
    n_states: int
    first_axis: int  # the separator's variables, in `Layout.axes`
    n_axes: int
    first_input: int  # shared factors come first, and the variable's mask last
    n_shared: int
    n_inputs: int
    first_stride: int  # a line of strides for the variable and for each axis, a column per input
    message: int  # its first slot
    size: int
    is_root: bool
    maximised: bool
    wanted: bool  # on the way from a root to a target


class Input(NamedTuple):
    """A table that a clique multiplies."""

    start: int  # among the log values if it is shared, and else among the slots
    slot: int
    size: int
    wanted: bool


class Lookup(NamedTuple):
    """A factor over some complete columns, which give each row its own slice."""

    factor: int
    start: int
    first_term: int  # the complete columns' variables and strides, in `Layout.terms`
    n_terms: int
    first_entry: int  # where the slice's entries lie from its first, in `Layout.entries`
    size: int
    slot: int  # -1 for a factor over complete columns alone


class Layout(NamedTuple):
    """The records as arrays of integers, with the slot of each variable's mask or -1."""

    cardinalities: IntArray
    cliques: IntArray
    axes: IntArray
    strides: IntArray
    inputs: IntArray
    lookups: IntArray
    terms: IntArray
    entries: IntArray
    masks: IntArray
    n_slots: int
    n_beliefs: int
    most_axes: int


class _Table(NamedTuple):
    strides: dict[int, int]  # by variable
    record: Input


def lay_out(
    network: FactorTables,
    factors: IntArray,
    cliques: Sequence[list[int]],
    targets: BoolArray,
    maximised: bool,
) -> Layout:
    """Lay out the product of some `factors`; each clique starts with the variable it eliminates."""
    builder = _Builder(network, cliques)
    for factor in factors.tolist():
        builder.add_factor(factor)
    for members in cliques:
        is_target = bool(targets[members[0]])
        builder.add_clique(members, is_target, is_target and maximised)
    return builder.finish()


def lay_out_singly(
    network: FactorTables,
    factors: IntArray,
    cliques: Sequence[list[int]],
    targets: BoolArray,
    maximised: bool,
) -> Layout:
    """Lay out the same for rows that each form their own cliques, in the order of these.

    Every factor is a `Lookup` over all of its variables, and a `Clique` holds only what no row
    changes, with its mask's slot for a `message`. A row's messages go after the masks.
    """
    sizes: list[int] = network.domain.cardinalities.tolist()
    lookups: list[Lookup] = []
    terms: list[tuple[int, int]] = []
    for factor in factors.tolist():
        strides = _row_major(network.scope(factor).tolist(), sizes)
        start = network.table_offsets.item(factor)
        lookups.append(Lookup(factor, start, len(terms), len(strides), 0, 0, -1))
        terms += strides.items()
    order: list[Clique] = []
    masks, n_slots = np.full(len(sizes), -1, dtype=np.intp), 0
    for variable, *_ in cliques:
        wanted = bool(targets[variable])
        order.append(
            Clique(
                variable,
                sizes[variable],
                0,
                0,
                0,
                0,
                0,
                0,
                n_slots,
                0,
                True,
                wanted and maximised,
                wanted,
            )
        )
        masks[variable], n_slots = n_slots, n_slots + sizes[variable]
    n_slots += sum(math.prod(sizes[variable] for variable in members[1:]) for members in cliques)
    nothing = np.empty(0, np.intp)
    return Layout(
        cardinalities=np.array(sizes, np.intp),
        cliques=np.array(order, np.intp),
        axes=nothing,
        strides=nothing,
        inputs=nothing,
        lookups=np.array(lookups, np.intp),
        terms=np.array(terms, np.intp),
        entries=nothing,
        masks=masks,
        n_slots=n_slots,
        n_beliefs=n_slots + len(network.log_values),
        most_axes=max(map(len, cliques), default=1) - 1,
    )


class _Builder:
    def __init__(self, network: FactorTables, cliques: Sequence[list[int]]) -> None:
        self.network = network
        self.sizes: list[int] = network.domain.cardinalities.tolist()
        self.ranks = {members[0]: rank for rank, members in enumerate(cliques)}
        self.shared: list[list[_Table]] = [[] for _ in cliques]
        self.per_row: list[list[_Table]] = [[] for _ in cliques]
        self.cliques: list[Clique] = []
        self.inputs: list[Input] = []
        self.lookups: list[Lookup] = []
        self.terms: list[tuple[int, int]] = []
        self.axes: list[int] = []
        self.strides: list[int] = []
        self.entries: list[int] = []
        self.masks = np.full(len(self.sizes), -1, dtype=np.intp)
        self.n_slots = 0

    def add_factor(self, factor: int) -> None:
        """Hand a factor to the clique of its first variable to go."""
        scope, start = self.network.scope(factor).tolist(), self.network.table_offsets.item(factor)
        strides = _row_major(scope, self.sizes)
        hidden = [variable for variable in scope if variable in self.ranks]
        if hidden == scope and scope:
            size = math.prod(self.sizes[variable] for variable in scope)
            self.shared[self._bucket(scope)].append(_Table(strides, Input(start, -1, size, False)))
            return
        terms = [term for term in strides.items() if term[0] not in self.ranks]
        entries, slot = [0], -1
        for variable in hidden:
            steps = [state * strides[variable] for state in range(self.sizes[variable])]
            entries = [entry + step for entry in entries for step in steps]
        if hidden:
            table = self._allocate(hidden, wanted=False)
            self.per_row[self._bucket(hidden)].append(table)
            slot = table.record.slot
        self.lookups.append(
            Lookup(
                factor, start, len(self.terms), len(terms), len(self.entries), len(entries), slot
            )
        )
        self.terms += terms
        self.entries += entries

    def add_clique(self, members: list[int], is_target: bool, maximised: bool) -> None:
        """Eliminate the next variable, and hand its message on."""
        variable, *separator = members
        shared, mask = self.shared[len(self.cliques)], self._allocate([variable], is_target)
        tables = [*shared, *self.per_row[len(self.cliques)], mask]
        message = self._allocate(separator, any(table.record.wanted for table in tables))
        if separator:
            self.per_row[self._bucket(separator)].append(message)
        self.masks[variable] = mask.record.slot
        self.cliques.append(
            Clique(
                variable=variable,
                n_states=self.sizes[variable],
                first_axis=len(self.axes),
                n_axes=len(separator),
                first_input=len(self.inputs),
                n_shared=len(shared),
                n_inputs=len(tables),
                first_stride=len(self.strides),
                message=message.record.slot,
                size=message.record.size,
                is_root=not separator,
                maximised=maximised,
                wanted=message.record.wanted,
            )
        )
        self.axes += separator
        self.inputs += [table.record for table in tables]
        self.strides += [table.strides.get(member, 0) for member in members for table in tables]

    def finish(self) -> Layout:
        """Give the shared factors their slots, and return the arrays."""
        n_beliefs = self.n_slots
        for place, record in enumerate(self.inputs):
            if record.slot < 0:
                self.inputs[place] = record._replace(slot=n_beliefs)
                n_beliefs += record.size
        return Layout(
            cardinalities=np.array(self.sizes, np.intp),
            cliques=np.array(self.cliques, np.intp),
            axes=np.array(self.axes, np.intp),
            strides=np.array(self.strides, np.intp),
            inputs=np.array(self.inputs, np.intp),
            lookups=np.array(self.lookups, np.intp),
            terms=np.array(self.terms, np.intp),
            entries=np.array(self.entries, np.intp),
            masks=self.masks,
            n_slots=self.n_slots,
            n_beliefs=n_beliefs,
            most_axes=max((clique.n_axes for clique in self.cliques), default=0),
        )

    def _allocate(self, scope: list[int], wanted: bool) -> _Table:
        first, size = self.n_slots, math.prod(self.sizes[variable] for variable in scope)
        self.n_slots += size
        return _Table(_row_major(scope, self.sizes), Input(first, first, size, wanted))

    def _bucket(self, scope: list[int]) -> int:
        return min(self.ranks[variable] for variable in scope)


def _row_major(scope: list[int], sizes: list[int]) -> dict[int, int]:
    strides, stride = {}, 1
    for variable in reversed(scope):
        strides[variable] = stride
        stride *= sizes[variable]
    return strides
