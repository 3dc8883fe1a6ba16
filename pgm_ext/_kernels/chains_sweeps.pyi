from typing_extensions import disjoint_base

from pgm_ext._utils.types import FloatArray, IntArray

@disjoint_base
class Sweeper:
    def __init__(self, layout: object, width: int) -> None: ...

@disjoint_base
class Beliefs(Sweeper):
    def __init__(self, layout: object, marginals: FloatArray) -> None: ...
    def sweep_chains(
        self,
        beta: float,
        counts: FloatArray,
        path_terms: FloatArray,
        memory: FloatArray | None = None,
        damping: float = 0.0,
    ) -> float: ...
    def sweep_steps(self, beta: float, damping: float) -> float: ...
    def sweep_paths(self, chains: IntArray) -> float: ...
    def expected_log_weight(self) -> float: ...

@disjoint_base
class Paths(Sweeper):
    def __init__(self, layout: object, states: IntArray, width: int) -> None: ...
    def sweep(
        self,
        order: IntArray,
        beta: float,
        key: int,
        sums: FloatArray | None = None,
        maximise: bool = False,
    ) -> None: ...
    def residuals(self) -> FloatArray: ...
