import numpy as np
from numpy.typing import NDArray

from pgm_ext._utils.types import FloatArray

def contract(
    candidates: NDArray[np.int32],
    weights: FloatArray | None,
    above: FloatArray | None,
    below: FloatArray | None,
    to_weights: FloatArray | None = ...,
    to_above: FloatArray | None = ...,
    to_below: FloatArray | None = ...,
) -> None: ...
def contract_grid(
    shape: tuple[int, ...],
    weights: FloatArray | None,
    above: FloatArray | None,
    below: FloatArray | None,
    to_weights: FloatArray | None = ...,
    to_above: FloatArray | None = ...,
    to_below: FloatArray | None = ...,
) -> None: ...
def add_affinities(
    candidates: NDArray[np.int32],
    above: FloatArray,
    below: FloatArray,
    weights: FloatArray,
    out: FloatArray,
) -> None: ...
def sum_features(
    candidates: NDArray[np.int32], above: FloatArray, below: FloatArray, weights: FloatArray
) -> FloatArray: ...
def blur(neighbours: NDArray[np.int32], values: FloatArray) -> FloatArray: ...
def lift(table: FloatArray, support: FloatArray) -> FloatArray: ...
def lower(table: FloatArray, support: FloatArray, parents: FloatArray) -> None: ...
