from typing import Self, final

import numpy as np
from numpy.typing import NDArray

from pgm_ext._utils.types import FloatArray, IntArray

@final
class Passes:
    def __new__(cls, circuit: object, weights: FloatArray, ring: int) -> Self: ...
    def forward(
        self,
        cells: NDArray[np.int32],
        first: int,
        stop: int,
        message: FloatArray,
        tape: FloatArray | None = None,
        marginals: FloatArray | None = None,
        columns: IntArray | None = None,
    ) -> tuple[float, int]: ...
    def backward(
        self,
        cells: NDArray[np.int32],
        first: int,
        stop: int,
        message: FloatArray,
        tape: FloatArray,
        marginals: FloatArray | None,
        columns: IntArray | None,
        counts: FloatArray | None,
        path: NDArray[np.int32] | None,
    ) -> bool: ...

def simulate(
    order: IntArray,
    sizes: IntArray,
    parents: IntArray,
    parent_offsets: IntArray,
    values: FloatArray,
    offsets: IntArray,
    cells: NDArray[np.int32],
    key: int,
) -> None: ...
