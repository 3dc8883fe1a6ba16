from typing import TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from pgm_ext._utils.types import FloatArray, IntArray

_Codes: TypeAlias = NDArray[np.int32]

BLOCK_ROWS: int

@final
class Passes:
    def __init__(
        self, layout: object, log_values: FloatArray, scaled: FloatArray | None, peaks: FloatArray
    ) -> None: ...
    def log_weights(self, codes: _Codes, columns: IntArray, log_weights: FloatArray) -> None: ...
    def marginals(
        self,
        codes: _Codes,
        columns: IntArray,
        log_weights: FloatArray,
        targets: IntArray,
        masks: IntArray,
        out: FloatArray,
    ) -> None: ...
    def expect(
        self,
        codes: _Codes,
        columns: IntArray,
        log_weights: FloatArray,
        weights: FloatArray,
        counts: FloatArray,
    ) -> None: ...
    def complete(
        self,
        codes: _Codes,
        columns: IntArray,
        log_weights: FloatArray,
        targets: IntArray,
        out: _Codes,
        key: int | None,
        first_row: int,
    ) -> None: ...
