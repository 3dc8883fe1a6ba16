"""Type aliases."""

from collections.abc import Hashable
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

FloatArray: TypeAlias = NDArray[np.float64]
IntArray: TypeAlias = NDArray[np.intp]
BoolArray: TypeAlias = NDArray[np.bool_]
AnyArray: TypeAlias = NDArray[Any]
"""An array of whatever dtype the user gave."""

Variable: TypeAlias = Hashable
State: TypeAlias = Hashable
Seed: TypeAlias = int | np.random.Generator | None
Kind: TypeAlias = Literal["exact", "lower_bound", "upper_bound", "estimate"]
