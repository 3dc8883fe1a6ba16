from typing_extensions import disjoint_base

from pgm_ext._utils.types import BoolArray, FloatArray, IntArray

def breadth_first(
    graph: object, roots: IntArray | None = None
) -> tuple[IntArray, IntArray, int]: ...
def components(n_nodes: int, tails: IntArray, heads: IntArray) -> IntArray: ...
def cover_by_forests(
    graph: object, strengths: FloatArray, fewest: int
) -> tuple[list[IntArray], FloatArray]: ...
def flag_ancestors(graph: object, flags: BoolArray) -> None: ...
def log_weight(graph: object, states: IntArray) -> float: ...

@disjoint_base
class Constraints:
    def __init__(self, graph: object, allowed: BoolArray, constraining: BoolArray) -> None: ...
    def prune(self) -> bool: ...
    def search(
        self,
        order: IntArray,
        preference: FloatArray,
        budget: float,
        states: IntArray,
        conflicts: FloatArray,
        backtrack: bool = True,
    ) -> bool | None: ...
