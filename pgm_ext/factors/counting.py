"""Factors over any number of binary variables that depend only on how many of them are one."""

import reprlib
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from pgmpy.factors.discrete import DiscreteFactor

from pgm_ext._utils.checks import as_floats, check_count, check_memory, read_only
from pgm_ext._utils.types import FloatArray, IntArray, State, Variable
from pgm_ext.factors.base import LARGEST_LOG, DescribedFactor, named_factor

StateNames = Mapping[Any, Sequence[State]] | None

_DENSE_BYTES = 17  # of an entry: its count, its value, and the copy that pgmpy makes


class CardinalityFactor(DescribedFactor):
    """The factor ``exp(log_weights[number of variables that are one])``.

    A variable is one in its second state. The engines of pgm_ext take the factor at any degree,
    as a chain of small tables. Its own table of 2ⁿ `values` is built only on request, and refused
    with `TooLargeError` if it is too large. Products, marginals and the like are plain factors.

    Parameters
    ----------
    variables
        The n binary variables.
    log_weights
        The natural log of the weight of each count from 0 to n, and -inf for one that is ruled out.
    state_names
        As in `DiscreteFactor`, for any of the variables. The others go by position.

    Examples
    --------
    >>> CardinalityFactor(["a", "b"], np.log([1, 5, 2])).values.round(6).tolist()
    [[1.0, 5.0], [5.0, 2.0]]
    >>> CardinalityFactor.at_most(range(1000), 1)
    <CardinalityFactor over [0, 1, 2, 3, 4, 5, ...]>
    """

    def __init__(
        self, variables: Iterable[Variable], log_weights: ArrayLike, state_names: StateNames = None
    ) -> None:
        self.variables = _listed(variables)
        self._scope = frozenset(self.variables)
        if len(self._scope) < len(self.variables):
            [(twice, _)] = Counter(self.variables).most_common(1)
            raise ValueError(f"variables holds {twice!r} more than once.")
        logs = as_floats(log_weights, "log_weights", (len(self.variables) + 1,), log_zero=True)
        if logs.max() == -np.inf:
            raise ValueError("log_weights rules out every count; at least one must be finite.")
        self._weights = (logs + 0.0).tobytes()  # without -0.0, so that equal weights hash alike
        self.given_names = _checked_names(state_names, self._scope)

    @staticmethod
    def exactly(
        variables: Iterable[Variable], k: int = 1, state_names: StateNames = None
    ) -> "CardinalityFactor":
        """Return the constraint that exactly `k` of the variables are one."""
        return _between(_listed(variables), k, k, k, state_names)

    @staticmethod
    def at_most(
        variables: Iterable[Variable], k: int = 1, state_names: StateNames = None
    ) -> "CardinalityFactor":
        """Return the constraint that at most `k` of the variables are one."""
        return _between(_listed(variables), k, 0, k, state_names)

    @staticmethod
    def at_least(
        variables: Iterable[Variable], k: int = 1, state_names: StateNames = None
    ) -> "CardinalityFactor":
        """Return the constraint that at least `k` of the variables are one."""
        return _between(_listed(variables), k, k, np.inf, state_names)

    @property
    def log_weights(self) -> FloatArray:
        """The log weight of each count, read-only."""
        return np.frombuffer(self._weights)

    @property
    def cardinality(self) -> IntArray:
        """Two states for each variable."""
        return np.full(len(self.variables), 2)

    @property
    def values(self) -> FloatArray:
        """The dense table, built anew and read-only. Assigning to it makes this a plain factor."""
        if abs(peak := self.log_weights.max()) > LARGEST_LOG:
            raise ValueError(
                f"{self!r} has the log weight {peak:g}, which a table of floats cannot hold. Use "
                "pgm_ext's engines, which work in logs, or subtract it from log_weights."
            )
        return read_only(self.dense(np.exp(self.log_weights)))

    @values.setter
    def values(self, values: FloatArray) -> None:
        table = self.to_factor()
        table.variables, table.values = self.variables, values  # pgmpy may be editing that list
        self._become(table)

    def dense(self, by_count: FloatArray, n_copies: int = 1) -> FloatArray:
        """Spread a number for each count over a table, if there is room for `n_copies` of it."""
        n = len(self._scope)
        advice = "The engines of pgm_ext.inference take it without a table."
        others = f" and of {n_copies - 1:,} more like it" if n_copies > 1 else ""
        what = f"The 2^{n} values of {self!r}{others}"
        check_memory(_DENSE_BYTES * n_copies * 2**n, what, advice=advice)
        return by_count[count_ones(n)].reshape((2,) * n)

    @cached_property
    def state_names(self) -> dict[Variable, list[State]]:
        """The two states of each variable."""
        return {v: list(self.given_names.get(v, (0, 1))) for v in self.variables}

    @cached_property
    def name_to_no(self) -> dict[Variable, dict[State, int]]:
        """The position of each state."""
        return {v: {off: 0, on: 1} for v, (off, on) in self.state_names.items()}

    @cached_property
    def no_to_name(self) -> dict[Variable, dict[Any, Any]]:
        """The state at each position. As in pgmpy, an unnamed variable has one lookup for both."""
        return self.name_to_no | {v: dict(enumerate(two)) for v, two in self.given_names.items()}

    def to_factor(self) -> DiscreteFactor:
        """Return the dense table as a plain factor, which pgmpy can multiply with any other."""
        return named_factor(self.variables, self.values, self.given_names)

    def copy(self) -> Self:
        """Return an equal factor."""
        twin = object.__new__(type(self))
        twin.variables, twin.given_names = list(self.variables), dict(self.given_names)
        twin._scope, twin._weights = self._scope, self._weights
        return twin

    def __eq__(self, other: object, atol: float = 1e-8) -> bool:
        if not isinstance(other, DiscreteFactor) or self._scope != frozenset(other.variables):
            return False
        if not isinstance(other, CardinalityFactor):
            return bool(self.to_factor().__eq__(other, atol))
        return self._weights == other._weights and (
            self.given_names == other.given_names or self.state_names == other.state_names
        )

    def __hash__(self) -> int:
        return hash((self._scope, self._weights))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} over {reprlib.repr(self.variables)}>"

    def __str__(self) -> str:
        return f"{self!r} with the log weights {np.array2string(self.log_weights, threshold=12)}"


class ParityFactor(CardinalityFactor):
    """The constraint that the number of ones among binary variables is even, or odd.

    Parameters
    ----------
    variables, state_names
        As in `CardinalityFactor`.
    parity
        The sum of the variables modulo 2: 0 or 1.

    Examples
    --------
    >>> ParityFactor(["a", "b"], parity=1).values.tolist()
    [[0.0, 1.0], [1.0, 0.0]]
    """

    def __init__(
        self, variables: Iterable[Variable], parity: int = 0, state_names: StateNames = None
    ) -> None:
        if np.ndim(parity) or parity not in (0, 1):
            raise ValueError(f"parity must be 0 or 1, not {parity!r}.")
        variables = _listed(variables)
        logs = np.zeros(len(variables) + 1)
        logs[1 - int(parity) :: 2] = -np.inf
        super().__init__(variables, logs, state_names)

    @property
    def parity(self) -> int:
        """The sum of the variables modulo 2."""
        return int(self.log_weights[0] < 0)

    def __str__(self) -> str:
        return f"{self!r} with {'odd' if self.parity else 'even'} parity"


def count_ones(n_bits: int) -> np.ndarray[Any, np.dtype[np.uint8]]:
    """Return the number of ones in each of 0, 1, ..., 2^n_bits - 1."""
    counts = np.zeros(1, np.uint8)
    for _ in range(n_bits):
        counts = np.concatenate([counts, counts + 1])
    return counts


def _listed(variables: Iterable[Variable]) -> list[Variable]:
    if isinstance(variables, str) or not isinstance(variables, Iterable):
        raise TypeError(f"variables must be a list, such as [{variables!r}].")
    listed = variables.tolist() if isinstance(variables, np.ndarray) else list(variables)
    if not listed:
        raise ValueError("variables is empty; it must contain at least one variable.")
    for variable in listed:
        if not isinstance(variable, Hashable):
            raise TypeError(f"variables must be a flat list of names, but holds {variable!r}.")
    return listed


def _between(
    variables: list[Variable], k: int, least: float, most: float, state_names: StateNames
) -> CardinalityFactor:
    check_count(k, "k", minimum=0)
    if least > len(variables):
        raise ValueError(f"k is {k}, but there are only {len(variables)} variables.")
    counts = np.arange(len(variables) + 1)
    logs = np.where((least <= counts) & (counts <= most), 0, -np.inf)
    return CardinalityFactor(variables, logs, state_names)


def _checked_names(names: StateNames, scope: frozenset[Variable]) -> dict[Variable, list[State]]:
    """Return the names of the variables in `scope`; as in pgmpy, there may be others."""
    if not isinstance(names, Mapping | None):
        raise TypeError(f"state_names must be a dictionary, not {type(names).__name__}.")
    given = {variable: names[variable] for variable in scope if variable in names} if names else {}
    for variable, states in given.items():
        if not isinstance(states, list | tuple) or len(states) != 2 or states[0] == states[1]:
            raise ValueError(f"Variable {variable!r} needs a list of two states, not {states!r}.")
    return {variable: list(states) for variable, states in given.items()}
