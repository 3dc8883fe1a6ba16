from typing_extensions import disjoint_base

from pgm_ext._utils.types import FloatArray, IntArray

BLOCK_SIZE: int

@disjoint_base
class Density:
    grid_values: object
    def __init__(
        self, leaves: FloatArray, leaf_boxes: FloatArray, branch_boxes: FloatArray, tol: float
    ) -> None: ...
    def use_single_precision(self) -> None: ...
    def lay_grid(
        self,
        origin: FloatArray,
        shape: IntArray,
        low: FloatArray,
        high: FloatArray,
        spacing: float,
        error: float,
        pieces: FloatArray,
    ) -> None: ...
    def fill_grid(self, points: FloatArray, weights: FloatArray, taps: FloatArray) -> None: ...
    def step(self, points: FloatArray) -> FloatArray: ...
    def heights(self, points: FloatArray) -> FloatArray: ...

@disjoint_base
class ModeSeeker:
    n_unconverged: int
    most_steps: int
    def __init__(
        self,
        density: Density,
        n_paths: int,
        max_iter: int,
        cell_side: float,
        sketch: Density | None = None,
    ) -> None: ...
    def modes(self) -> FloatArray: ...
    def assign(self, points: FloatArray) -> IntArray: ...
