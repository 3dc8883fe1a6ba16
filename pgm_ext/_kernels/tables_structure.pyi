from typing import Any

from typing_extensions import disjoint_base

from pgm_ext._utils.types import BoolArray, FloatArray, IntArray

def index_edges(
    cardinalities: IntArray, scopes: IntArray, scope_offsets: IntArray
) -> tuple[IntArray, IntArray, IntArray, IntArray]: ...
def breadth_first(graph: Any, roots: IntArray | None = None) -> tuple[IntArray, IntArray, int]: ...
def log_weight(graph: Any, states: IntArray) -> float: ...

@disjoint_base
class Constraints:
    def __init__(self, graph: Any, allowed: BoolArray, constraining: BoolArray) -> None: ...
    def prune(self) -> bool: ...
    def search(
        self,
        order: IntArray,
        preference: FloatArray,
        budget: float,
        states: IntArray,
        conflicts: FloatArray,
    ) -> bool | None: ...

def merge_scopes(
    graph: Any, renamed: IntArray, cardinalities: IntArray
) -> tuple[IntArray, IntArray, IntArray, IntArray]: ...
def map_entries(
    graph: Any,
    renamed: IntArray,
    ranks: IntArray,
    targets: IntArray,
    cardinalities: IntArray,
    table_offsets: IntArray,
) -> IntArray: ...
