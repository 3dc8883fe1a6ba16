from collections.abc import Sequence
from typing import final

import numpy as np
from numpy.typing import NDArray

from pgm_ext._utils.types import FloatArray, IntArray

@final
class FamilyScores:
    def __init__(
        self,
        columns: NDArray[np.int16],
        cardinalities: IntArray,
        weights: FloatArray | None,
        unit: float,
        one_hot: bool,
        kind: int,
        sample_size: float,
        most_entries: int,
    ) -> None: ...
    def family(self, child: int, parents: Sequence[int]) -> float: ...
    def extensions(self, child: int, parents: Sequence[int]) -> FloatArray: ...

@final
class OrderSearch:
    def __init__(
        self,
        scores: FamilyScores,
        required: NDArray[np.uint8],
        allowed: NDArray[np.uint8],
        max_parents: int,
        start: Sequence[Sequence[int]],
        order: IntArray,
        key: int,
    ) -> None: ...
    def run(self, patience: int) -> tuple[tuple[int, ...], ...]: ...
