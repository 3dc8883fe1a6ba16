"""Murphy's interface algorithm: a compiled slice, run along a sequence."""

import math
from collections.abc import Callable
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from pgm_ext._kernels import tables_slices
from pgm_ext._utils.checks import check_memory
from pgm_ext._utils.numerics import safe_log
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.errors import ImpossibleEvidenceError
from pgm_ext.inference.slices.circuit import Circuit
from pgm_ext.networks.slices import Cells

_Result = TypeVar("_Result")

_TAPE_ENTRIES = 2**20  # a sequence whose rows fit in this many doubles needs no checkpoints


class Ring(IntEnum):
    """The semirings, as the kernels number them."""

    SUM_PRODUCT = 0
    LOG_SUM = 1
    MAX_SUM = 2


class ImpossibleStepError(ImpossibleEvidenceError):
    """The evidence up to a `step` has probability zero."""

    step: int


class Targets(NamedTuple):
    """Where marginals go: variable v starts at ``columns[v]``, or is left out if that is -1."""

    marginals: FloatArray  # zeros, with a row for each step
    columns: IntArray


class Belief(NamedTuple):
    """All that the steps so far leave: the filtered message over the interface."""

    message: FloatArray
    ring: Ring = Ring.SUM_PRODUCT
    n_steps: int = 0
    log_likelihood: float = 0.0


class _OutOfRangeError(Exception):
    """Plain values left the range of a double, so the pass has to be made in logarithms."""


class SlicePasses:
    """The queries on one set of CPDs. It keeps no state from a query.

    Each pass runs on scaled values, and again in logarithms if anything underflows. Circuits that
    project onto clusters can only `advance`.
    """

    def __init__(self, circuits: tuple[Circuit, Circuit], values: FloatArray) -> None:
        self.circuits, self.values = circuits, values
        later = circuits[1]
        self.origin = Belief(np.ones(max(later.n_in, later.n_out)))
        self._bound: dict[Ring, list[tables_slices.Passes]] = {}

    def advance(self, belief: Belief, cells: Cells, targets: Targets | None = None) -> Belief:
        """Return the belief after further steps, and write their filtered marginals."""
        try:
            return self._advance(belief, cells, targets)
        except _OutOfRangeError:
            logs = belief._replace(message=safe_log(belief.message), ring=Ring.LOG_SUM)
            return self._advance(logs, cells, targets)

    def smooth(self, cells: Cells, targets: Targets) -> float:
        """Write the smoothed marginals; return the log-likelihood."""
        return _in_range(lambda ring: self._sweep(ring, cells, targets=targets))

    def expect(self, sequences: list[Cells]) -> tuple[float, FloatArray]:
        """Return the log-likelihood, and the expected count of each of the CPDs' entries."""

        def run(ring: Ring) -> tuple[float, FloatArray]:
            counts = [np.zeros(len(circuit.sources)) for circuit in self.circuits]
            total = math.fsum(self._sweep(ring, cells, counts=counts) for cells in sequences)
            first, later = (
                np.bincount(circuit.sources, found, len(self.values))
                for circuit, found in zip(self.circuits, counts, strict=True)
            )
            return total, np.add(first, later, dtype=float)

        return _in_range(run)

    def decode(self, cells: Cells) -> Cells:
        """Return the sequence completed with its most probable joint state."""
        path = np.empty_like(cells)
        self._sweep(Ring.MAX_SUM, cells, path=path)
        return path

    def _kernels(self, ring: Ring) -> list[tables_slices.Passes]:
        if ring not in self._bound:
            values = self.values if ring is Ring.SUM_PRODUCT else safe_log(self.values)
            self._bound[ring] = [
                tables_slices.Passes(circuit, values[circuit.sources], ring)
                for circuit in self.circuits
            ]
        return self._bound[ring]

    def _advance(self, belief: Belief, cells: Cells, targets: Targets | None) -> Belief:
        old, ring, n_before, total = belief
        (first, later), message, n_steps = self._kernels(ring), old.copy(), cells.shape[1]
        marginals, columns = targets or (None, None)
        start = int(not n_before)
        if start:
            total += _checked(*first.forward(cells, 0, 1, message, None, marginals, columns))
            marginals = None if marginals is None else marginals[1:]
        value, stop = later.forward(cells, start, n_steps, message, None, marginals, columns)
        return Belief(message, ring, n_before + n_steps, total + _checked(value, n_before + stop))

    def _sweep(
        self,
        ring: Ring,
        cells: Cells,
        targets: Targets | None = None,
        counts: list[FloatArray] | None = None,
        path: Cells | None = None,
    ) -> float:
        """Go forward, keeping a message for each segment, and then back through the segments.

        Segments of about √T steps bound the memory, for the price of a second forward pass
        (Binder, Murphy and Russell, 1997).
        """
        kernels, (first, later), n_steps = self._kernels(ring), self.circuits, cells.shape[1]
        balanced = math.isqrt(n_steps * later.n_in // later.row_size)
        length = min(max(_TAPE_ENTRIES // later.row_size, balanced, 1), n_steps)
        segments = list(pairwise([0, *range(1, n_steps, length), n_steps]))
        n_entries = length * later.row_size + len(segments) * later.n_in
        check_memory(8 * n_entries, f"The checkpoints of {n_steps:,} steps")
        tapes = np.empty(first.row_size), np.empty(length * later.row_size)
        one = float(ring is Ring.SUM_PRODUCT)
        message, checkpoints, total = np.full(later.n_in, one), [], 0.0
        for start, stop in segments:
            checkpoints.append(message.copy())
            tape = tapes[start > 0] if not start or stop == n_steps else None
            total += _checked(*kernels[start > 0].forward(cells, start, stop, message, tape))

        slopes = message if ring is Ring.MAX_SUM else np.full(later.n_in, one)
        for start, stop in reversed(segments):
            which, checkpoint = start > 0, checkpoints.pop()
            if start and stop < n_steps:
                kernels[which].forward(cells, start, stop, checkpoint, tapes[which])
            outputs = (targets.marginals[start:], targets.columns) if targets else (None, None)
            found = counts[which] if counts else None
            if not kernels[which].backward(
                cells, start, stop, slopes, tapes[which], *outputs, found, path
            ):
                raise _OutOfRangeError
        return total


def _in_range(run: Callable[[Ring], _Result]) -> _Result:
    try:
        return run(Ring.SUM_PRODUCT)
    except _OutOfRangeError:
        return run(Ring.LOG_SUM)


def _checked(log_mass: float, step: int) -> float:
    if log_mass > -math.inf:
        return log_mass
    if math.isnan(log_mass):
        raise _OutOfRangeError
    error = ImpossibleStepError(f"The evidence has probability zero from step {step} on.")
    error.step = step
    raise error
