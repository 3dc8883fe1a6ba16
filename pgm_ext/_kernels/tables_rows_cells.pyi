from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

def recode(cells: NDArray[Any], lookup: Mapping[Any, int], out: NDArray[np.int32]) -> None: ...
