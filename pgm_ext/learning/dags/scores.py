"""Decomposable scores: a network's is the sum of its families'. The kernel states the formulae."""

from dataclasses import dataclass

import numpy as np

from pgm_ext._kernels.trees_dags import FamilyScores
from pgm_ext._utils.checks import check_choice, check_memory, check_number
from pgm_ext._utils.frames import Codes
from pgm_ext._utils.types import FloatArray, IntArray

MOST_ENTRIES = 2**20
"""The largest CPD that a search considers."""

_NAMES = ("bic", "bdeu", "k2")  # in the kernel's order
_MOST_STATES_PER_COLUMN = 32  # on average; past it, counting cell by cell beats one-hot rows


@dataclass(frozen=True)
class Score:
    """A score by name, with the mass of the prior that BDeu uses."""

    name: str = "bic"
    equivalent_sample_size: float = 1.0

    def __post_init__(self) -> None:
        check_choice(self.name, "score", _NAMES)
        check_number(self.equivalent_sample_size, "equivalent_sample_size", above=0)

    def on(self, codes: Codes, cardinalities: IntArray, weights: FloatArray) -> FamilyScores:
        """Return the scores of families on complete rows, whose weights count as repetitions."""
        n_rows, n = codes.shape
        check_memory(n_rows * (6 * n + 12), f"A search on {n_rows:,} × {n:,} cells")
        equal, n_states = bool(weights.min() == weights.max()), int(cardinalities.sum())
        one_hot = equal and n_states <= _MOST_STATES_PER_COLUMN * n
        return FamilyScores(
            np.ascontiguousarray(codes.T, np.int16),
            cardinalities,
            None if equal else np.ascontiguousarray(weights),
            weights[0] if equal else 1.0,
            one_hot,
            _NAMES.index(self.name),
            self.equivalent_sample_size,
            MOST_ENTRIES,
        )
