import numpy as np
from numpy.typing import NDArray

from pgm_ext._utils.types import FloatArray

def expect(
    points: FloatArray,
    means: FloatArray,
    whiteners: FloatArray,
    log_scales: FloatArray,
    log_totals: FloatArray,
    responsibilities: FloatArray | None = None,
    counts: FloatArray | None = None,
    first: FloatArray | None = None,
    second: FloatArray | None = None,
) -> None: ...
def histograms(
    frame: NDArray[np.uint8],
    window: FloatArray,
    samples: FloatArray,
    n_levels: int,
    out: FloatArray,
) -> None: ...
def pull(
    frame: NDArray[np.uint8],
    window: FloatArray,
    samples: FloatArray,
    n_levels: int,
    wanted: FloatArray,
    found: FloatArray,
) -> tuple[float, float]: ...
