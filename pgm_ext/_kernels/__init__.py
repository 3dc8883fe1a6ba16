"""The compiled kernels.

Scalar ones lie here. The others lie in a folder for each SIMD variant that was built, and come
from the fastest that this CPU runs. The environment variable `PGM_EXT_SIMD` picks another.
"""

import os

from .cpu import supported_variants

AVAILABLE = [v for v in supported_variants() if os.path.isdir(os.path.join(__path__[0], v))]
if not AVAILABLE:
    raise ImportError("pgm_ext was built for another CPU. Install it again on this one.")

VARIANT = os.environ.get("PGM_EXT_SIMD") or "native"
if VARIANT == "native":
    VARIANT = AVAILABLE[-1]
if VARIANT not in AVAILABLE:
    raise ImportError(
        f"PGM_EXT_SIMD is {VARIANT!r}, but on this CPU this build runs only {', '.join(AVAILABLE)}."
    )
__path__.append(os.path.join(__path__[0], VARIANT))
