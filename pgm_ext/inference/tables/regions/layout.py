"""A region graph as the arrays that kernels walk."""

import itertools
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Self

import numpy as np

from pgm_ext._kernels import tables_structure
from pgm_ext._utils.checks import check_memory
from pgm_ext._utils.numerics import offsets_of
from pgm_ext._utils.types import FloatArray, IntArray

Sets = list[frozenset[int]]


def flatten(groups: Sequence[Collection[int]]) -> tuple[IntArray, IntArray]:
    """Return the members of all the groups, and where each group starts."""
    offsets = offsets_of(np.fromiter(map(len, groups), np.intp, len(groups)))
    return np.fromiter(itertools.chain.from_iterable(groups), np.intp, offsets[-1]), offsets


class Family:
    """Sets of variables, with a table over each.

    Attributes
    ----------
    members, offsets
        Set i is ``members[offsets[i]:offsets[i + 1]]``, in the order of its table's axes.
    sizes
        The entries of each table, as floats since they may be too many to hold.
    """

    def __init__(self, members: IntArray, offsets: IntArray, cardinalities: IntArray) -> None:
        self.members, self.offsets, self.cardinalities = members, offsets, cardinalities
        with np.errstate(over="ignore"):
            self.sizes = np.multiply.reduceat(cardinalities[members].astype(float), offsets[:-1])

    @classmethod
    def of(cls, sets: Sets, cardinalities: IntArray, ranks: IntArray | None = None) -> Self:
        """Order each set's axes by `ranks`, or else by the variables' numbers."""
        members, offsets = flatten(sets)
        owners = np.arange(len(sets)).repeat(np.diff(offsets))
        keys = owners * len(cardinalities) + (members if ranks is None else ranks[members])
        return cls(members[np.argsort(keys, kind="stable")], offsets, cardinalities)

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def starts(self) -> IntArray:
        """Where each table starts in an array of them all."""
        return offsets_of(self.sizes.astype(np.intp))

    @property
    def largest(self) -> int:
        """The most entries in one table."""
        return int(self.sizes.max(initial=1))

    def sets(self) -> Sets:
        """Return the sets."""
        members = self.members.tolist()
        return [frozenset(members[a:b]) for a, b in itertools.pairwise(self.offsets.tolist())]


class Regions:
    """Outer regions, which hold the factors, and inner regions, on which they must agree.

    Attributes
    ----------
    outer, inner, factors
        The families of sets. In a junction tree the inner regions run from the leaves to the root.
    counts
        The inner regions' counting numbers. Those of the outer ones are 1.
    parents, parent_offsets
        Inner region i is linked to ``parents[parent_offsets[i]:parent_offsets[i + 1]]``.
    hosts
        The outer region that holds each factor.
    """

    def __init__(
        self,
        factors: Family,
        hosts: Sequence[int],
        outer: Family,
        inner: Family,
        parents: Sequence[Collection[int]],
        counts: Sequence[int],
    ) -> None:
        self.cardinalities = factors.cardinalities
        self.factors, self.outer, self.inner = factors, outer, inner
        self.parents, self.parent_offsets = flatten(parents)
        self.n_parents = np.diff(self.parent_offsets)
        self.counts: FloatArray = np.array(counts, dtype=float)
        self.hosts = np.array(hosts, dtype=np.intp)

    @cached_property
    def message_starts(self) -> IntArray:
        """Where each link's message starts in an array of them all."""
        return offsets_of(np.diff(self.inner.starts).repeat(self.n_parents))

    @property
    def n_scratch(self) -> int:
        """The doubles that the update of one inner region needs."""
        return int((2 * (self.n_parents + 1) * self.inner.sizes).max(initial=1))

    @property
    def n_entries(self) -> float:
        """The doubles that message passing holds."""
        per_inner = (self.n_parents + 1) * self.inner.sizes
        largest = max(self.outer.sizes.max(initial=0), 2 * per_inner.max(initial=0))
        return float(self.outer.sizes.sum() + per_inner.sum() + 2 * largest)

    def check_size(self) -> None:
        """Raise `TooLargeError` if the tables cannot be held."""
        check_memory(8 * self.n_entries, "The regions' tables", advice="Choose smaller regions.")

    @cached_property
    def is_bethe_like(self) -> bool:
        """Whether each inner region only undoes its parents' overcounting, as in a join graph."""
        return bool((self.counts == 1 - self.n_parents).all())

    @cached_property
    def is_tree(self) -> bool:
        """Whether this is a junction tree, or several."""
        n_links, n_nodes = len(self.parents), len(self.outer) + len(self.inner)
        if not n_links or n_links >= n_nodes or not self.is_bethe_like:
            return not n_links
        children = np.arange(len(self.outer), n_nodes).repeat(self.n_parents)
        labels = tables_structure.components(n_nodes, self.parents, children)
        return bool(n_links == n_nodes - (labels.max() + 1))
