import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

from pgm_ext._utils.types import FloatArray, IntArray

@disjoint_base
class Orders:
    def __init__(
        self,
        starts: IntArray,
        candidates: IntArray,
        masks: NDArray[np.uint64],
        scores: FloatArray,
        required: NDArray[np.bool_],
        maximise: bool,
        key: int,
    ) -> None: ...
    def sweep(
        self, orders: IntArray, betas: FloatArray, n_sweeps: int
    ) -> tuple[IntArray, FloatArray]: ...
    def features(self, orders: IntArray) -> tuple[FloatArray, FloatArray]: ...
    def family_probabilities(self, orders: IntArray) -> FloatArray: ...
    def choose(self, orders: IntArray) -> IntArray: ...
