from collections.abc import Sequence
from typing import final

from typing_extensions import disjoint_base

from pgm_ext._utils.types import FloatArray, IntArray

@disjoint_base
class Trellis:
    def __init__(
        self, tables: Sequence[FloatArray], output: object, penalties: FloatArray, block_length: int
    ) -> None: ...
    @property
    def width(self) -> int: ...
    def forward(self, first: int, stop: int, message: FloatArray) -> float: ...

@disjoint_base
class Smoother(Trellis):
    def write_marginals(self, marginals: FloatArray, columns: IntArray) -> None: ...
    def write_statistics(
        self,
        counts: FloatArray,
        products: FloatArray,
        residuals: FloatArray | None,
        excess: FloatArray | None,
    ) -> None: ...

@final
class ScaledPass(Smoother):
    def smooth_each(self, bounds: IntArray) -> float: ...
    def log_total(self, message: FloatArray) -> float: ...
    def backward(self, first: int, stop: int, before: FloatArray, message: FloatArray) -> None: ...

@final
class LogPass(Smoother):
    def log_total(self, message: FloatArray) -> float: ...
    def backward(self, first: int, stop: int, before: FloatArray, message: FloatArray) -> None: ...

@final
class ViterbiPass(Trellis):
    def log_total(self, message: FloatArray) -> float: ...
    def backward(self, first: int, stop: int, path: IntArray) -> None: ...
