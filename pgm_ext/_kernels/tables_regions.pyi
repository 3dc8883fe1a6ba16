from typing import Self, final

from pgm_ext._utils.types import FloatArray, IntArray

@final
class Beliefs:
    def __new__(
        cls,
        regions: object,
        tables: FloatArray,
        logs: FloatArray,
        messages: FloatArray,
        floor: float,
        maximize: bool,
    ) -> Self: ...
    def load(self, log_values: FloatArray) -> float: ...
    def sweep(
        self, kept: FloatArray, anchors: FloatArray | None, most_sweeps: int, tolerance: float
    ) -> float: ...
    def correction(self) -> float: ...
    def factor_marginals(self, n_factors: int) -> FloatArray: ...
    def read_off(self) -> IntArray: ...
