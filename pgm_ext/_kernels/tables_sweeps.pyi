from typing import Any

from pgm_ext._utils.types import FloatArray, IntArray

def propagate(
    graph: Any,
    order: IntArray,
    log_values: FloatArray,
    values: FloatArray | None,
    messages: FloatArray,
    totals: FloatArray,
    damping: float,
    floor: float,
) -> float: ...
def normalise(offsets: IntArray, logs: FloatArray, out: FloatArray) -> FloatArray: ...
def outer_sums(graph: Any, per_edge: FloatArray) -> FloatArray: ...
def read_off(graph: Any, order: IntArray, messages: FloatArray, totals: FloatArray) -> IntArray: ...
def climb(graph: Any, states: IntArray) -> int: ...
def mean_field(
    graph: Any, order: IntArray, beliefs: FloatArray, beta: float, damping: float
) -> float: ...
