"""A network's variables and their states, and the way from names to array positions."""

import itertools
import math
import reprlib
from abc import abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import TypeVar, overload

import numpy as np
import pandas as pd
from pgmpy.factors.discrete import DiscreteFactor

from pgm_ext._utils.internals import shares_lookup, unchecked_factor
from pgm_ext._utils.types import FloatArray, IntArray, State, Variable

_Item = TypeVar("_Item")


class UnknownStateError(ValueError, KeyError):
    """A variable has no state of this name. It is also the `KeyError` that pgmpy raises."""

    __str__ = ValueError.__str__  # a KeyError would quote the message


class Domain:
    """Variables in array order, with their states.

    Parameters
    ----------
    variables
        Their names: a tuple, or a lazy sequence with a quick `index`, such as `Coordinates`.
    cardinalities
        The number of states of each.
    state_names
        The names of each variable's states; by default 0, 1, ...
    shape
        The shape in which marginals, decoded states and array evidence are laid out. It covers
        the first ``prod(shape)`` variables, by default all.
    positions
        The position of each variable, if the caller has worked that out.
    """

    n_counters = 0
    """How many of the last variables are the counters of `CountedTables.chained`."""

    def __init__(
        self,
        variables: Sequence[Variable],
        cardinalities: IntArray,
        state_names: Sequence[Sequence[State]] | None = None,
        shape: tuple[int, ...] | None = None,
        positions: dict[Variable, int] | None = None,
    ) -> None:
        self.variables = variables
        self.cardinalities = cardinalities
        self.state_names = state_names
        self.shape = (len(variables),) if shape is None else shape
        self.n_laid_out = math.prod(self.shape)
        if positions is not None:
            self._positions = positions

    def __len__(self) -> int:
        return len(self.variables)

    def with_counters(self, labels: Sequence[Variable], cardinalities: IntArray) -> "Domain":
        """Return a longer domain, in which only this one's variables can be found by name."""
        domain = Domain(tuple(labels), cardinalities, positions=self._positions)
        domain.n_counters = len(domain) - len(self)
        return domain

    @cached_property
    def _positions(self) -> dict[Variable, int]:
        return {variable: position for position, variable in enumerate(self.variables)}

    def index(self, variable: Variable) -> int:
        """Return the position of `variable`."""
        try:
            if isinstance(self.variables, tuple):
                return self._positions[variable]
            return self.variables.index(variable)
        except (KeyError, TypeError, ValueError):
            n_named = min(7, len(self) - self.n_counters)
            known = reprlib.repr(list(itertools.islice(self.variables, n_named)))
            raise ValueError(f"The model has no variable {variable!r}; it has {known}.") from None

    def states(self, position: int) -> Sequence[State]:
        """Return the state names of the variable at `position`."""
        if self.state_names is None:
            return range(self.cardinalities[position])
        return self.state_names[position]

    def state_index(self, position: int, state: State) -> int:
        """Return the position of `state` among those of the variable at `position`."""
        states = self.states(position)
        try:
            return states.index(state)
        except (TypeError, ValueError):
            raise UnknownStateError(
                f"Variable {self.variables[position]!r} has no state {state!r}; "
                f"its states are {reprlib.repr(list(states))}."
            ) from None

    def factor(self, positions: Sequence[int], values: FloatArray) -> DiscreteFactor:
        """Return `values` as a pgmpy factor over the variables at `positions`."""
        names = {self.variables[i]: list(self.states(i)) for i in positions}
        return unchecked_factor(names, values)

    @cached_property
    def _state_arrays(self) -> list[pd.api.extensions.ExtensionArray]:
        return [pd.Series(list(names)).array for names in self.state_names or ()]

    def frame(self, states: IntArray) -> pd.DataFrame:
        """Return rows of state indices as a frame of state names, with a column per variable."""
        states = states[:, : len(self)]  # a solver's rows go on with any counters
        if self.state_names is None:
            frame = pd.DataFrame(states)
        else:
            columns = {i: names.take(states[:, i]) for i, names in enumerate(self._state_arrays)}
            frame = pd.DataFrame(columns)
        frame.columns = pd.Index(list(self.variables), tupleize_cols=False)
        return frame


class LazySequence(Sequence[_Item]):
    """A sequence whose items are made on demand."""

    @abstractmethod
    def _item(self, position: int) -> _Item:
        """Make the item at a position from 0 to below the length."""

    @overload
    def __getitem__(self, position: int) -> _Item: ...

    @overload
    def __getitem__(self, position: slice) -> list[_Item]: ...

    def __getitem__(self, position: int | slice) -> _Item | list[_Item]:
        chosen = range(len(self))[position]
        return list(map(self._item, chosen)) if isinstance(chosen, range) else self._item(chosen)


class Coordinates(LazySequence[tuple[Hashable, ...]]):
    """The tuples of a Cartesian product in row-major order, made on demand.

    With `reverse`, each tuple is written last axis first.

    Examples
    --------
    >>> Coordinates(range(2), range(3)).index((1, 0))
    3
    >>> Coordinates(range(2), "ab", reverse=True)[1]
    ('b', 0)
    """

    def __init__(self, *axes: Sequence[Hashable], reverse: bool = False) -> None:
        self._axes = axes
        self._shape = tuple(map(len, axes))
        self._step = -1 if reverse else 1

    def __len__(self) -> int:
        return math.prod(self._shape)

    def __iter__(self) -> Iterator[tuple[Hashable, ...]]:
        return (name[:: self._step] for name in itertools.product(*self._axes))

    def _item(self, position: int) -> tuple[Hashable, ...]:
        places = np.unravel_index(position, self._shape)
        return tuple(axis[int(i)] for axis, i in zip(self._axes, places, strict=True))[
            :: self._step
        ]

    def index(self, value: object, start: int = 0, stop: int | None = None) -> int:
        """Return the position of the tuple `value`, in constant time."""
        if not isinstance(value, tuple):
            raise ValueError(f"{value!r} is not a tuple.")
        position = 0
        for axis, part in zip(self._axes, value[:: self._step], strict=True):
            # A range finds a Python int at once, but searches for any other number.
            place = axis.index(int(part) if isinstance(part, np.integer) else part)
            position = position * len(axis) + place
        return position


def state_order(variable: Variable, given: Sequence[State], known: Sequence[State]) -> list[int]:
    """Return where each `known` state lies among the names that are `given` to the variable.

    The names 0, 1, ... stand for positions beside names that have nothing in common with them.
    """
    if len(given) == len(known):
        places = {state: place for place, state in enumerate(given)}
        shared = [places[state] for state in known if state in places]
        if len(shared) == len(known):
            return shared
        if not shared and (is_numbered(given) or is_numbered(known)):
            return list(range(len(known)))
    raise ValueError(
        f"Variable {variable!r} has the states {reprlib.repr(list(known))} in one factor "
        f"and {reprlib.repr(list(given))} in another."
    )


def factor_order(factor: DiscreteFactor, variable: Variable, known: Sequence[State]) -> list[int]:
    """Return where each `known` state lies in a factor: by name, or by position if it has none."""
    size = int(factor.values.shape[factor.variables.index(variable)])
    if size == len(known) and not has_names(factor, variable):
        return list(range(size))
    return state_order(variable, factor.state_names.get(variable) or range(size), known)


def label_order(variable: Variable, labels: pd.Index, known: Sequence[State]) -> list[int]:
    """Return where each `known` state lies among the labels of a pandas axis."""
    if isinstance(labels, pd.RangeIndex) and is_numbered(labels) and len(labels) == len(known):
        check_one_reading(variable, known)
        return list(range(len(known)))
    return state_order(variable, labels.tolist(), known)


def has_names(factor: DiscreteFactor, variable: Variable) -> bool:
    """Tell whether a factor was given names for a variable's states, be they 0, 1, ..."""
    states = factor.state_names.get(variable)
    return bool(states) and not (shares_lookup(factor, variable) and is_numbered(states))


def is_numbered(states: Iterable[State]) -> bool:
    """Tell whether the states are 0, 1, ... in order."""
    return all(state == place for place, state in enumerate(states))


def check_one_reading(variable: Variable, known: Sequence[State]) -> None:
    """Refuse to match 0, 1, ... with states that are those numbers in another order."""
    if not is_numbered(known) and set(known) == set(range(len(known))):
        states = reprlib.repr(list(known))
        raise ValueError(
            f"Variable {variable!r} has the states {states}, and values for it are labelled 0, 1, "
            "..., which could be names or mere positions. Label them in the order "
            f"{states}."
        )
