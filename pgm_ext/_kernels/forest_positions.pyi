import numpy as np
from numpy.typing import NDArray

from pgm_ext._utils.types import FloatArray

def weigh_links(
    candidates: NDArray[np.int32],
    whitener: FloatArray,
    log_volume: float,
    above_means: FloatArray,
    above_spreads: FloatArray,
    means: FloatArray,
    spreads: FloatArray | None,
    placed: FloatArray,
    log_prior: FloatArray,
    out: FloatArray,
) -> None: ...
def place(
    candidates: NDArray[np.int32],
    choices: FloatArray,
    link: FloatArray,
    root: FloatArray,
    below: FloatArray,
    root_pull: FloatArray,
    above: FloatArray,
    sums: FloatArray,
    counts: FloatArray,
    placed: FloatArray,
    means: FloatArray,
    precisions: FloatArray,
    spreads: FloatArray,
) -> float: ...
def eliminate(
    candidates: NDArray[np.int32],
    choices: FloatArray,
    link: FloatArray,
    placed: FloatArray,
    moves: FloatArray,
    stiffness: FloatArray,
    forces: FloatArray,
    parents: NDArray[np.int32],
    weights: FloatArray,
) -> None: ...
