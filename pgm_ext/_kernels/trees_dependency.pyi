from typing import final

import numpy as np
from numpy.typing import NDArray

from pgm_ext._utils.types import FloatArray, IntArray

def tally_pairs(
    columns: NDArray[np.int16], offsets: IntArray, weights: FloatArray, counts: FloatArray
) -> None: ...

@final
class Trees:
    def __init__(
        self,
        offsets: IntArray,
        parents: IntArray,
        orders: IntArray,
        log_tables: FloatArray,
        log_evidence: FloatArray,
    ) -> None: ...
    def log_likelihoods(self, rows: NDArray[np.int16]) -> FloatArray: ...
    def beliefs(
        self,
        tree: int,
        rows: NDArray[np.int16],
        weights: FloatArray | None = None,
        covariances: FloatArray | None = None,
    ) -> FloatArray: ...

def draw_rows(
    offsets: IntArray,
    parents: IntArray,
    orders: IntArray,
    tables: FloatArray,
    trees: IntArray,
    key: int,
) -> NDArray[np.int16]: ...
def eliminate_nodes(weights: FloatArray) -> FloatArray: ...
def log_resistances(stars: FloatArray, degrees: FloatArray) -> FloatArray: ...
def draw_spanning_trees(
    weights: FloatArray, stars: FloatArray, degrees: FloatArray, n_trees: int, key: int
) -> IntArray: ...
def softmax_rows(logs: FloatArray, log_normalisers: FloatArray) -> None: ...
