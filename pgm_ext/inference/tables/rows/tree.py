"""One junction tree for many rows of evidence."""

import math
from itertools import pairwise
from typing import Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pgm_ext._kernels import tables_rows_single, tables_structure
from pgm_ext._kernels.tables_rows import BLOCK_ROWS, Passes
from pgm_ext._utils.checks import MEMORY_LIMIT, as_floats, check_entries, check_memory, check_shape
from pgm_ext._utils.frames import Codes
from pgm_ext._utils.numerics import offsets_of
from pgm_ext._utils.states import MISSING
from pgm_ext._utils.types import BoolArray, FloatArray, IntArray
from pgm_ext.errors import TooLargeError
from pgm_ext.factors.base import LARGEST_LOG
from pgm_ext.inference.tables.ordering import Elimination, find_elimination
from pgm_ext.inference.tables.rows.layout import Layout, lay_out, lay_out_singly
from pgm_ext.networks.graph import FactorGraph
from pgm_ext.networks.tables import FactorTables

States: TypeAlias = NDArray[np.int32]
_Values = TypeVar("_Values", FloatArray, States)

# Nanoseconds a row, fitted to pgmpy's networks of 27 to 1,041 variables.
_BLOCK_PER_CLIQUE, _BLOCK_PER_ENTRY, _BLOCK_PER_UNCACHED_ENTRY = 4, 0.3, 0.6
_SINGLE_PER_FACTOR, _SINGLE_PER_CLIQUE, _SINGLE_PER_ENTRY = 10, 70, 2
_CACHE_BYTES = 2**25
_N_SAMPLED_ROWS = 32


class RowCounts(NamedTuple):
    """Σ_r w_r P(entry | row r), laid out like `log_values`, and each row's log weight."""

    counts: FloatArray
    log_weights: FloatArray


class RowResults(NamedTuple, Generic[_Values]):
    """A line of `values` for each row, which means nothing where its log weight is -inf."""

    values: _Values
    log_weights: FloatArray


class RowTree:
    """Exact inference on many rows, compiled once for a structure and a pattern of columns.

    Every method takes `codes`, (n_rows, n_columns): state indices, with -1 for an empty cell, as
    `encode_table` gives them. Each also takes `log_values`, laid out like the network's and by
    default its own, so that EM swaps the tables without compiling again. A row's log weight is
    log Σ Π_f φ_f over its completions: its log-likelihood in a Bayesian network, and -inf if it
    is impossible. A tree keeps nothing from a run, so threads may share it, and it pickles.

    A run takes the cheaper of two ways through the tree. Blocks of rows visit every entry of every
    clique, with the evidence as masks, in vector loops. A single row forms cliques of its empty
    cells alone, which are far smaller where most cells are observed.

    Parameters
    ----------
    network
        The structure. For the counts of a further set of variables, add a factor of ones over
        them, and leave `conditional` false.
    columns
        The position of each column's variable. A variable without a column is never observed.
    complete
        Flags the columns that have no empty cell, ``codes.min(axis=0) >= 0``. They are cut out of
        the tree, and a factor over these alone is a look-up.
    targets
        The positions of the variables that `marginals`, `decode` and `sample` return; by default
        all, as `expect` needs. A Bayesian network drops what is no ancestor of a target or column.
    maximise
        Compile for `decode` alone, which sums over the other variables and maximises over these.
    memory_limit
        The bytes that a run may allocate, beyond the rows and its result.
    most_work
        The largest `work` to accept.

    Attributes
    ----------
    work
        The entries of all the cliques.
    n_bytes
        The least memory of a run.
    fits
        Whether both are within their limits. If not, every method raises `TooLargeError`.

    Examples
    --------
    >>> from pgm_ext.networks.domain import Domain
    >>> domain = Domain(("a", "b"), np.array([2, 2]))
    >>> table = np.log([[[0.1, 0.3], [0.2, 0.4]]])
    >>> network = FactorTables.from_groups(domain, [np.array([[0, 1]])], [table])
    >>> tree = RowTree(network, columns=[0, 1], complete=[True, False])
    >>> counts, log_weights = tree.expect(np.array([[0, -1], [1, 1]]), weights=[4, 1])
    >>> counts.round(2).tolist(), np.exp(log_weights).round(2).tolist()
    ([1.0, 3.0, 0.0, 1.0], [0.4, 0.4])
    """

    def __init__(
        self,
        network: FactorTables,
        columns: ArrayLike,
        complete: ArrayLike,
        *,
        targets: ArrayLike | None = None,
        maximise: bool = False,
        memory_limit: float = MEMORY_LIMIT,
        most_work: float = math.inf,
    ) -> None:
        n = len(network.domain)
        self.network, self.maximise, self.memory_limit = network, maximise, memory_limit
        self.columns, self.complete = _positions(columns, n, "columns"), np.array(complete, bool)
        check_shape(self.complete, "complete", self.columns.shape)
        self.targets = _positions(range(n) if targets is None else targets, n, "targets")
        graph, is_target = FactorGraph.of(network), np.isin(np.arange(n), self.targets)
        hidden, self._kept = np.ones(n, bool), np.ones(network.n_factors, bool)
        if network.conditional:
            hidden = is_target.copy()
            hidden[self.columns] = True
            tables_structure.flag_ancestors(graph, hidden)
            self._kept = hidden[graph.scopes[graph.scope_offsets[:-1]]]
        hidden[self.columns[self.complete]] = False
        edges = hidden[graph.scopes] & self._kept[graph.edge_factors]
        arities = np.bincount(graph.edge_factors[edges], minlength=network.n_factors)
        self._in_tree = arities > 0
        # A lone target goes last, so that the pass towards it is the only one.
        last = is_target if maximise or len(self.targets) == 1 else None
        found = _eliminate(graph, hidden, edges, arities[self._in_tree], last, most_work)
        # Each message and mask has values and beliefs, and so at worst has each factor.
        n_slots = found.n_entries + graph.n_states + len(network.log_values)
        self.work, self.n_bytes = found.work, 16.0 * n_slots
        self.fits = found.cliques is not None and self.work <= most_work
        self.fits &= self.n_bytes <= memory_limit
        self._is_target, self._layouts = is_target, dict[bool, Layout]()
        if found.cliques is not None and found.offsets is not None:
            self._members, self._offsets = np.flatnonzero(hidden)[found.cliques], found.offsets

    def nanoseconds(self, codes: Codes) -> float:
        """Estimate the time of one pass for each of these rows; infinite unless the tree `fits`."""
        return min(self._costs(codes)) if self.fits else math.inf

    def log_weights(self, codes: Codes, log_values: FloatArray | None = None) -> FloatArray:
        """Return each row's log weight, from one pass."""
        passes, _, cells, log_weights = self._start(codes, log_values)
        passes.log_weights(cells, self.columns, log_weights)
        return log_weights

    def expect(
        self, codes: Codes, log_values: FloatArray | None = None, weights: ArrayLike | None = None
    ) -> RowCounts:
        """Return every factor's expected counts, to which an impossible row adds nothing.

        `weights`, one for each row, count as repetitions.
        """
        if not self._kept.all():
            raise ValueError("Expected counts need the whole network; compile with targets=None.")
        passes, _, cells, log_weights = self._start(codes, log_values)
        shares = np.ones(len(codes))
        if weights is not None:
            shares = as_floats(weights, "weights", (len(codes),))
            check_entries(shares, shares >= 0, "weights", "non-negative")
        unit, counts = shares.max(initial=0) or 1, np.zeros(len(self.network.log_values))
        passes.expect(cells, self.columns, log_weights, shares / unit, counts)
        return RowCounts(counts * unit, log_weights)

    def marginals(
        self, codes: Codes, log_values: FloatArray | None = None
    ) -> RowResults[FloatArray]:
        """Return the targets' marginals side by side, (n_rows, their states together)."""
        passes, layout, cells, log_weights = self._start(codes, log_values)
        out = np.empty((self.network.domain.cardinalities[self.targets].sum(), len(codes)))
        masks = layout.masks[self.targets]
        passes.marginals(cells, self.columns, log_weights, self.targets, masks, out)
        return RowResults(out.T, log_weights)

    def decode(self, codes: Codes, log_values: FloatArray | None = None) -> RowResults[States]:
        """Return the targets' most probable joint state in each row, and that state's weight."""
        return self._complete(codes, log_values, None, 0)

    def sample(
        self, codes: Codes, key: int, log_values: FloatArray | None = None, first_row: int = 0
    ) -> RowResults[States]:
        """Draw the targets in each row, from the stream `key` at the row's place in its table."""
        return self._complete(codes, log_values, key, first_row)

    def _complete(
        self, codes: Codes, log_values: FloatArray | None, key: int | None, first_row: int
    ) -> RowResults[States]:
        passes, _, cells, log_weights = self._start(codes, log_values, maximise=key is None)
        out = np.empty((len(self.targets), len(codes)), np.int32)
        passes.complete(cells, self.columns, log_weights, self.targets, out, key, first_row)
        return RowResults(out.T, log_weights)

    def _costs(self, codes: Codes) -> tuple[float, float]:
        """Return the nanoseconds a row in blocks, and singly."""
        n_cliques, sizes = len(self._offsets) - 1, self.network.domain.cardinalities
        n_bytes = BLOCK_ROWS * self.n_bytes
        per_entry = _BLOCK_PER_ENTRY if n_bytes <= _CACHE_BYTES else _BLOCK_PER_UNCACHED_ENTRY
        in_blocks = _BLOCK_PER_CLIQUE * n_cliques + per_entry * self.work
        in_blocks *= max(BLOCK_ROWS / max(len(codes), 1), 1)
        sample, n_entries, n_own = codes[:: len(codes) // _N_SAMPLED_ROWS + 1], 0.0, 0.0
        if n_cliques and len(sample):  # a row's own cliques are at most what it leaves of these
            open_states = np.tile(sizes.astype(float), (len(sample), 1))
            open_states[:, self.columns] = np.where(sample < 0, sizes[self.columns], 1)
            visited = np.multiply.reduceat(open_states[:, self._members], self._offsets[:-1], 1)
            own = open_states[:, self._members[self._offsets[:-1]]] > 1
            n_entries, n_own = visited[own].sum() / len(sample), own.sum() / len(sample)
        singly = _SINGLE_PER_CLIQUE * n_own + _SINGLE_PER_ENTRY * n_entries
        singly += _SINGLE_PER_FACTOR * int(self._kept.sum())
        return in_blocks if n_bytes <= self.memory_limit else math.inf, singly

    def _layout(self, single: bool) -> Layout:
        if single not in self._layouts:
            members, ends = self._members.tolist(), self._offsets.tolist()
            cliques = [members[first:stop] for first, stop in pairwise(ends)]
            self._layouts[single] = (lay_out_singly if single else lay_out)(
                self.network, self._kept.nonzero()[0], cliques, self._is_target, self.maximise
            )
        return self._layouts[single]

    def _start(
        self, codes: Codes, log_values: FloatArray | None, maximise: bool = False
    ) -> tuple[Passes, Layout, States, FloatArray]:
        """Validate a run's input; return its passes, layout, cells by column, and log weights."""
        if maximise != self.maximise:
            raise ValueError(f"This query needs a tree compiled with maximise={maximise}.")
        if not self.fits:
            check_memory(self.n_bytes, "A junction tree for many rows", self.memory_limit)
            raise TooLargeError(f"The junction tree would need {self.work:.2g} steps a row.")
        own, sizes = self.network.log_values, self.network.domain.cardinalities
        check_shape(codes, "codes", (None, len(self.columns)))
        lowest, limits = np.where(self.complete, 0, MISSING), sizes[self.columns]
        if len(codes) and ((codes.min(axis=0) < lowest) | (codes.max(axis=0) >= limits)).any():
            valid = (codes >= lowest) & (codes < limits)
            check_entries(codes, valid, "codes", "a state index, or -1 in an incomplete column")
        if log_values is not None:
            own = as_floats(log_values, "log_values", own.shape, log_zero=True)
        in_blocks, singly = self._costs(codes)
        single = bool(singly < in_blocks)
        layout = self._layout(single)
        passes = (tables_rows_single.Passes if single else Passes)(layout, own, *self._scaled(own))
        return passes, layout, np.ascontiguousarray(codes.T, np.int32), np.empty(len(codes))

    def _scaled(self, log_values: FloatArray) -> tuple[FloatArray | None, FloatArray]:
        """Return each table over its largest entry, or None if floats cannot, and those logs."""
        offsets = self.network.table_offsets
        peaks = np.maximum.reduceat(log_values, offsets[:-1])
        peaks[peaks == -np.inf] = 0
        shifted = log_values - peaks.repeat(np.diff(offsets))
        if ((shifted < -LARGEST_LOG) & (shifted > -np.inf)).any():
            return None, peaks
        return np.exp(shifted), peaks * self._in_tree


def _positions(given: ArrayLike, n_variables: int, name: str) -> IntArray:
    positions = np.array(given, dtype=np.intp)
    check_shape(positions, name, (None,))
    check_entries(positions, (positions >= 0) & (positions < n_variables), name, "a position")
    if len(np.unique(positions)) < len(positions):
        raise ValueError(f"{name} holds a variable twice.")
    return positions


def _eliminate(
    graph: FactorGraph,
    hidden: BoolArray,
    edges: BoolArray,
    arities: IntArray,
    last: BoolArray | None,
    most_work: float,
) -> Elimination:
    """Order the `hidden` variables, numbered among themselves, as the flagged `edges` join them."""
    if not hidden.any():
        return Elimination(np.empty(0, np.intp), np.zeros(1, np.intp), 0, 0)
    scopes, offsets = (hidden.cumsum() - 1)[graph.scopes[edges]], offsets_of(arities)
    rest = FactorGraph(
        graph.cardinalities[hidden], scopes, offsets, np.empty(0), np.zeros_like(offsets)
    )
    stages = None if last is None or last[hidden].all() else last[hidden]
    return find_elimination(rest, stages, most_work=most_work)
