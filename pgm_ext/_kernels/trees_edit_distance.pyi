from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgm_ext._utils.types import FloatArray

def pack(
    parents: list[int],
    labels: list[Any],
    codes: dict[Hashable, int],
    freeze: Callable[[object], Hashable],
) -> NDArray[np.int32]: ...
def distances(
    source: NDArray[np.int32],
    targets: NDArray[np.int32],
    n_targets: int,
    costs: tuple[FloatArray, FloatArray, FloatArray] | None,
    ordered: bool,
    bound: float,
    patience: float,
    check_size: Callable[[int, int, int], None],
    partners: NDArray[np.int32] | None = None,
) -> FloatArray: ...
