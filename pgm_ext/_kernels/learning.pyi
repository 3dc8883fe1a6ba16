from typing import Any

from numpy.typing import NDArray

def ascend(
    weights: NDArray[Any],
    shifted: NDArray[Any] | None,
    squares: NDArray[Any],
    gradient: NDArray[Any],
    scale: float,
    penalty: float,
    novelty: float,
    rate: float,
    fast_rate: float,
    fast_decay: float,
) -> None: ...
