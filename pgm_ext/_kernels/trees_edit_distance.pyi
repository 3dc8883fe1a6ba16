from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from pgm_ext._utils.types import FloatArray, IntArray

def distances(
    source: NDArray[np.int32],
    targets: NDArray[np.int32],
    starts: IntArray,
    costs: tuple[FloatArray, FloatArray, FloatArray] | None,
    ordered: bool,
    bound: float,
    patience: float,
    check_size: Callable[[int, int, int], None],
    partners: NDArray[np.int32] | None = None,
) -> FloatArray: ...
