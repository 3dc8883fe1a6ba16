from typing import Any, final

from pgm_ext._utils.types import BoolArray, FloatArray, IntArray

def count(graph: Any, rows: IntArray, shares: FloatArray, counts: FloatArray) -> None: ...
def log_weights(graph: Any, log_values: FloatArray, rows: IntArray) -> FloatArray: ...
def sweep(
    graph: Any,
    log_values: FloatArray,
    rows: IntArray,
    known: IntArray | None,
    n_sweeps: int,
    key: int,
) -> None: ...
def exposed_cells(graph: Any, rows: IntArray) -> BoolArray: ...
def distinct_cells(
    graph: Any, rows: IntArray, shares: FloatArray
) -> tuple[IntArray, FloatArray]: ...
def pseudo_likelihood(
    graph: Any,
    log_values: FloatArray,
    rows: IntArray,
    cells: IntArray,
    shares: FloatArray,
    gradient: FloatArray,
) -> float: ...

@final
class Stacker:
    def __init__(self, graph: Any) -> None: ...
    def measure(self, rows: IntArray, items: IntArray) -> IntArray: ...
    def stack(self, rows: IntArray, items: IntArray) -> tuple[IntArray, ...]: ...
