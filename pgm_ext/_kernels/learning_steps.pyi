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
    fast_decay: float,
    n_exempt: int,
) -> None: ...
def contrast(
    weights: NDArray[Any],
    shifted: NDArray[Any],
    centres: NDArray[Any],
    base: NDArray[Any],
    table: NDArray[Any],
    rows: NDArray[Any],
    chains: NDArray[Any],
    resume: bool,
    n_sweeps: int,
    key: int,
    work: NDArray[Any],
    gradient: NDArray[Any],
) -> None: ...
def to_chances(inputs: NDArray[Any], bias: NDArray[Any]) -> None: ...
def to_states(inputs: NDArray[Any], bias: NDArray[Any], key: int) -> None: ...
def softplus_sums(inputs: NDArray[Any], bias: NDArray[Any], scale: float = ...) -> NDArray[Any]: ...
