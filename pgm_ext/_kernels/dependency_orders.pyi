from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

from pgm_ext._utils.types import FloatArray, IntArray

def score_sets(
    columns: NDArray[np.signedinteger[Any]],
    cardinalities: IntArray,
    sets: NDArray[np.int32],
    sample_size: float,
    zeros: NDArray[np.int32],
) -> FloatArray: ...

@disjoint_base
class Orders:
    def __init__(
        self,
        starts: IntArray,
        candidates: IntArray,
        masks: NDArray[np.uint64],
        scores: FloatArray,
        reach: float,
        key: int,
    ) -> None: ...
    def sweep(
        self, orders: IntArray, betas: FloatArray, n_sweeps: int
    ) -> tuple[IntArray, FloatArray]: ...
    def features(self, orders: IntArray) -> tuple[FloatArray, FloatArray]: ...
    def choose(self, orders: IntArray) -> IntArray: ...
