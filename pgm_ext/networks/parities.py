"""The linear equations over GF(2) that a graph's zeros imply, and their solution.

A factor over binary variables implies m·x = b if that holds at every entry above zero. With s the
indicator of those entries, that is where its Walsh-Hadamard transform is extreme:

    Σ_x s(x) (-1)^(m·x) = ±Σ_x s(x)

Backtracking takes exponential time on such equations, and Gaussian elimination cubic time. With
the surest variables left free, it is ordered statistics decoding (Fossorier and Lin, 1995).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pgm_ext._utils.progress import track
from pgm_ext._utils.types import BoolArray, FloatArray, IntArray
from pgm_ext.errors import ImpossibleEvidenceError
from pgm_ext.networks.graph import FactorGraph

_STEP_WORDS = 50  # what the interpreter adds to the cost of each sum of two equations
_MOST_BITS = 2**32  # in all the equations together


class Parities(NamedTuple):
    """A state that meets the equations, if one was found, and whether they are all the zeros."""

    states: IntArray | None
    complete: bool


def solve_parities(graph: FactorGraph, preference: FloatArray, most_words: float) -> Parities:
    """Meet the equations, changing the variables whose `preference` is weakest.

    It gives up after adding `most_words` words of 64 bits.

    Raises
    ------
    ImpossibleEvidenceError
        If the equations contradict each other.
    """
    systems, complete = _equations(graph)
    n_equations, n = sum(len(sums) for _, sums in systems), graph.n_variables
    if not 0 < n_equations * n <= _MOST_BITS:
        return Parities(None, False)
    firsts = graph.state_offsets[:-1]
    margins = np.nan_to_num(preference[firsts + 1] - preference[firsts])
    states = (margins > 0).astype(np.intp)
    # The highest bit of an equation is its pivot, and its lowest is the right-hand side.
    sureness = abs(margins)
    sureness[n - graph.n_counters :] = -1  # they follow from the rest
    order = np.argsort(-sureness, kind="stable")
    bits = np.argsort(order) + 1
    pivots: dict[int, int] = {}
    for members, sums in systems:
        residuals = (states[members].sum(axis=1) + sums) % 2
        rows = zip(bits[members].tolist(), residuals.tolist(), strict=True)
        for places, row in track(rows, "Parity equations", len(sums)):
            for place in places:
                row |= 1 << place
            while (top := row.bit_length()) in pivots:
                row ^= pivots[top]
                most_words -= _STEP_WORDS + top // 64
            if row == 1:
                raise ImpossibleEvidenceError
            if most_words < 0:
                return Parities(None, complete)
            if row:
                pivots[top] = row
    changes = 1
    for top in sorted(pivots):
        if (pivots[top] & changes).bit_count() % 2:
            changes |= 1 << (top - 1)
            states[order[top - 2]] ^= 1
    return Parities(states, complete)


def _equations(graph: FactorGraph) -> tuple[list[tuple[IntArray, IntArray]], bool]:
    """Return blocks of variables with their sums, and whether those say all that the zeros do."""
    arities = np.diff(graph.scope_offsets)
    widest = np.maximum.reduceat(graph.cardinalities[graph.scopes], graph.scope_offsets[:-1])
    binary = graph.has_zeros & (widest == 2)
    systems, complete = [], bool((binary == graph.has_zeros).all())
    for arity in np.unique(arities[binary]).tolist():
        [factors] = np.nonzero(binary & (arities == arity))
        scopes = graph.scopes[graph.scope_offsets[factors, None] + np.arange(arity)]
        entries = graph.table_offsets[factors, None] + np.arange(2**arity)
        supports = graph.log_values[entries] > -np.inf
        spectra = _transform(supports)
        holds = abs(spectra) == spectra[:, :1]
        complete &= bool((holds.sum(axis=1) * spectra[:, 0] == 2**arity).all())
        for rows, masks in _bases(holds):
            used = (masks[:, None] >> np.arange(arity - 1, -1, -1)) % 2 == 1
            for length in np.unique(used.sum(axis=1)).tolist():
                alike = used.sum(axis=1) == length
                members = scopes[rows[alike]][used[alike]].reshape(-1, length)
                systems.append((members, (spectra[rows, masks][alike] < 0).astype(np.intp)))
    return systems, complete


def _transform(supports: BoolArray) -> IntArray:
    """Return the Walsh-Hadamard transform of each row."""
    spectra = supports.astype(np.intp)
    for _ in range(supports.shape[1].bit_length() - 1):
        even, odd = spectra[:, ::2], spectra[:, 1::2]
        spectra = np.hstack([even + odd, even - odd])
    return spectra


def _bases(holds: BoolArray) -> Iterator[tuple[IntArray, IntArray]]:
    """Yield rows and masks that span each row's flagged masks: one for each leading bit."""
    for bit in range(holds.shape[1].bit_length() - 1):
        leading = holds[:, 2**bit : 2 ** (bit + 1)]
        [rows] = np.nonzero(leading.any(axis=1))
        yield rows, 2**bit + leading[rows].argmax(axis=1)
