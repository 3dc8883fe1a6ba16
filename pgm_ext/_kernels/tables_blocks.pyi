import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

from pgm_ext._utils.types import FloatArray, IntArray

def interactions(graph: object, depth: float) -> FloatArray: ...

@disjoint_base
class Elimination:
    def __init__(self, graph: object, labels: IntArray, allowances: FloatArray) -> None: ...
    @property
    def costs(self) -> FloatArray: ...
    def cliques(self) -> tuple[IntArray, IntArray]: ...

def project(
    cardinalities: IntArray,
    cliques: IntArray,
    clique_offsets: IntArray,
    hosts: IntArray,
    members: IntArray,
    strides: IntArray,
    starts: IntArray,
    ends: IntArray,
    map_offsets: IntArray,
) -> NDArray[np.int32]: ...
def indicators(graph: object, states: IntArray) -> FloatArray: ...
def swendsen_wang(
    graph: object,
    chances: FloatArray,
    log_excess: FloatArray,
    states: IntArray,
    first: int,
    second: int,
    key: int,
) -> None: ...

@disjoint_base
class Passes:
    conditionals: FloatArray
    joints: FloatArray
    rows: FloatArray
    def __init__(
        self, graph: object, blocks: object, conditionals: FloatArray | None = None
    ) -> None: ...
    def sample(
        self,
        states: IntArray,
        beta: float,
        key: int,
        sums: FloatArray | None = None,
        slots: IntArray | None = None,
    ) -> bool: ...
    def redraw(self, states: IntArray, key: int) -> None: ...
    def maximise(self, states: IntArray) -> None: ...
    def mean_field(
        self,
        places: IntArray,
        masses: FloatArray,
        potentials: FloatArray,
        beliefs: FloatArray,
        beta: float,
        damping: float,
        backwards: bool,
    ) -> float: ...
