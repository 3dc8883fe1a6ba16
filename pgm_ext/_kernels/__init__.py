"""The compiled kernels, loaded from the fastest SIMD variant that this CPU runs.

The environment variable `PGM_EXT_SIMD` picks another variant.
"""

import os

__path__.append(os.path.join(__path__[0], "baseline"))

from .cpu import supported_variants  # noqa: E402

VARIANT = os.environ.get("PGM_EXT_SIMD") or supported_variants()[-1]
if VARIANT not in supported_variants():
    raise ImportError(
        f"PGM_EXT_SIMD is {VARIANT!r}, but this CPU runs only {', '.join(supported_variants())}."
    )
__path__.insert(1, os.path.join(__path__[0], VARIANT))
