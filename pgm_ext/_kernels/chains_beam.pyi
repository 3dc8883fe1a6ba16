import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.networks.chains import ChainOutput

def most_edges(width: int) -> int: ...
def most_nodes(width: int, n_chains: int) -> int: ...
def look_ahead(log_links: FloatArray, guide: FloatArray) -> float: ...

@disjoint_base
class Trellis:
    def __init__(self, first: int, n_steps: int, width: int, n_chains: int) -> None: ...
    @property
    def states(self) -> NDArray[np.uint16]: ...
    @property
    def first(self) -> int: ...
    def smooth(
        self, last: FloatArray, marginals: FloatArray, counts: FloatArray | None
    ) -> FloatArray: ...

@disjoint_base
class Search:
    def __init__(
        self,
        output: ChainOutput,
        offsets: IntArray,
        log_links: FloatArray,
        order: IntArray,
        spread: FloatArray,
        guide: FloatArray | None,
        width: int,
        maximise: bool,
    ) -> None: ...
    def advance(
        self, first: int, n_steps: int, states: NDArray[np.uint16], log_weights: FloatArray
    ) -> tuple[Trellis, NDArray[np.uint16], FloatArray, float]: ...
    def accumulate(
        self,
        trellis: Trellis,
        weights: FloatArray,
        products: FloatArray,
        residuals: FloatArray | None,
        excess: FloatArray | None,
    ) -> None: ...
