import numpy as np
from numpy.typing import NDArray

from pgm_ext._utils.frames import Codes
from pgm_ext._utils.types import FloatArray, IntArray

def score_sets(
    columns: Codes,
    cardinalities: IntArray,
    sets: NDArray[np.int32],
    sample_size: float,
    zeros: NDArray[np.int32],
) -> FloatArray: ...
