from collections.abc import Callable
from typing import final

import numpy as np
from numpy.typing import NDArray

from pgm_ext._utils.types import FloatArray, IntArray

@final
class Memory:
    def __init__(self, n_nodes: int, check_size: Callable[[int, int, int], None]) -> None: ...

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
