import numpy as np
from numpy.typing import NDArray

from pgm_ext._utils.types import FloatArray, IntArray

def descend(
    rows: NDArray[np.float32],
    roots: NDArray[np.intc],
    features: NDArray[np.uint8],
    thresholds: NDArray[np.float32],
    children: NDArray[np.intc],
) -> NDArray[np.intc]: ...
def smooth(evidence: FloatArray, links: FloatArray, inputs: IntArray) -> FloatArray: ...
