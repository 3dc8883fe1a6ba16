from collections.abc import Iterable

from typing_extensions import disjoint_base

from pgm_ext._utils.types import FloatArray, IntArray

@disjoint_base
class Kernel:
    beta: float
    damping: float
    def __init__(self, couplings: object, unary: FloatArray) -> None: ...

@disjoint_base
class Checkerboard(Kernel):
    threshold: float
    fine: bool
    @property
    def n_updated(self) -> int: ...
    def sweep_band(self, first: int, stop: int) -> None: ...
    def finish(self, rows: Iterable[int]) -> float: ...

@disjoint_base
class Propagation(Checkerboard):
    def __init__(self, couplings: object, unary: FloatArray, messages: FloatArray) -> None: ...
    def summarise(self, beliefs: FloatArray) -> float: ...

@disjoint_base
class MeanField(Checkerboard):
    def __init__(self, couplings: object, unary: FloatArray, beliefs: FloatArray) -> None: ...
    def coupling(self, vertical: bool) -> float: ...

@disjoint_base
class Sampler(Checkerboard):
    key: int
    n_drawn: int
    maximise: bool
    sums: FloatArray | None
    def __init__(self, couplings: object, unary: FloatArray, states: IntArray) -> None: ...

@disjoint_base
class Columns(Kernel):
    def __init__(
        self,
        couplings: object,
        logs: object,
        unary: FloatArray,
        beliefs: FloatArray,
        fields: FloatArray,
        filtered: FloatArray,
        log_sums: FloatArray,
    ) -> None: ...
    def sweep_lanes(self, parity: int, first: int, stop: int) -> float: ...
