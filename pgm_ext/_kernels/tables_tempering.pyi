from typing import Self, final

from pgm_ext._utils.types import FloatArray, IntArray

N_RUNGS: int

@final
class Replicas:
    def __new__(cls, graph: object, key: int) -> Self: ...
    @property
    def best(self) -> IntArray: ...
    @property
    def all_states(self) -> IntArray: ...
    def run(
        self, ladder: FloatArray, n_sweeps: int
    ) -> tuple[FloatArray, FloatArray, FloatArray]: ...
