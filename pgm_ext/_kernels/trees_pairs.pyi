import numpy as np
from numpy.typing import NDArray

from pgm_ext._utils.types import FloatArray, IntArray

def add_moments(
    offsets_: IntArray, rows_: NDArray[np.int16], weights_: FloatArray, moments_: FloatArray
) -> None: ...
def latent_classes(
    offsets_: IntArray,
    rows_: NDArray[np.int16],
    weights_: FloatArray,
    start_: FloatArray,
    max_iter: int,
) -> FloatArray: ...
def expand(
    offsets_: IntArray, moments_: FloatArray, prior_: FloatArray | None, counts_: FloatArray
) -> None: ...
def edge_gains(offsets_: IntArray, counts_: FloatArray, gains_: FloatArray) -> None: ...
def maximum_forests(
    gains_: FloatArray, root: int, floor: float, parents_: IntArray, orders_: IntArray
) -> None: ...
def conditional_tables(
    offsets_: IntArray, counts_: FloatArray, parents_: IntArray, tables_: FloatArray
) -> None: ...
def log_likelihood(
    offsets_: IntArray, counts_: FloatArray, parents_: IntArray, tables_: FloatArray
) -> float: ...
