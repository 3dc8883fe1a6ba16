from typing import final

import numpy as np
from numpy.typing import NDArray

from pgm_ext._utils.types import FloatArray

@final
class Walker:
    def __init__(
        self,
        targets: NDArray[np.int32],
        log_prior: FloatArray,
        weights: FloatArray,
        depths: NDArray[np.int32],
        evidence: FloatArray,
        tables: FloatArray,
        in_logs: bool,
        choices: NDArray[np.int32],
    ) -> None: ...
    @property
    def best_score(self) -> float: ...
    def score(self) -> float: ...
    def present(self) -> NDArray[np.int32]: ...
    def best(self) -> NDArray[np.int32]: ...
    def go_to(self, choices: NDArray[np.int32]) -> float: ...
    def anneal(self, n_moves: int, temperature: float, key: int) -> None: ...
