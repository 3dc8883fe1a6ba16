"""Which state a table's cell stands for."""

import math
from collections.abc import Hashable, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pgm_ext._utils.types import State

MISSING = -1
"""The code of an empty cell."""

UNKNOWN = -2
"""The code of a cell that is no state, or could be two."""


class StateCodes(dict[Any, int]):
    """The state index of each cell that has been looked up, or `MISSING`, or `UNKNOWN`.

    A cell stands for the state that equals it, so 1.0 for 1. Failing that, text and a number, bool
    or time match if the text spells it, as when `pandas.read_csv` has turned "TRUE" into True.
    """

    def __init__(self, states: Sequence[State]) -> None:
        self.places = {state: place for place, state in enumerate(states)}

    def __missing__(self, cell: Any) -> int:
        if not isinstance(cell, str) and (cell is np.ma.masked or pd.isna(cell) is True):
            return self.setdefault(cell, MISSING)
        matches = [cell] if cell in self.places else self.spelled_alike(cell)
        return self.setdefault(cell, self.places[matches[0]] if len(matches) == 1 else UNKNOWN)

    def spelled_alike(self, cell: Hashable) -> list[State]:
        """Return the states that spell this value, or that this text spells."""
        alike = self._by_reading.get(reading(cell), [])
        return [state for state in alike if isinstance(state, str) != isinstance(cell, str)]

    @cached_property
    def _by_reading(self) -> dict[Hashable, list[State]]:
        groups: dict[Hashable, list[State]] = {}
        for state in self.places:
            groups.setdefault(reading(state), []).append(state)
        return groups


def reading(value: Hashable) -> Hashable:
    """Return the bool, number or ISO time that a text spells, or else the value itself."""
    if not isinstance(value, str):
        return value
    if value.lower() in ("true", "false"):
        return value.lower() == "true"
    for kind in (int, float):
        try:
            number: float = kind(value)
        except ValueError:
            continue
        return number if kind is int or math.isfinite(number) else value
    try:
        return datetime.fromisoformat(value)
    except ValueError:
        return value
