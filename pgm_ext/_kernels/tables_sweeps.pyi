from pgm_ext._utils.types import FloatArray, IntArray

def propagate(
    graph: object,
    order: IntArray,
    log_values: FloatArray,
    values: FloatArray | None,
    messages: FloatArray,
    totals: FloatArray,
    damping: float,
    floor: float,
    weights: FloatArray | None = None,
) -> float: ...
def mean_log_partition(
    graph: object, forests: list[IntArray], log_values: FloatArray, unary: FloatArray
) -> float: ...
def normalise(offsets: IntArray, logs: FloatArray, out: FloatArray) -> FloatArray: ...
def outer_sums(graph: object, per_edge: FloatArray) -> FloatArray: ...
def read_off(
    graph: object, order: IntArray, messages: FloatArray, totals: FloatArray
) -> IntArray: ...
def icm_sweep(graph: object, states: IntArray) -> int: ...
def mean_field(
    graph: object, order: IntArray, beliefs: FloatArray, beta: float, damping: float
) -> float: ...
