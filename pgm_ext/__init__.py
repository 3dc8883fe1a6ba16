"""Factorial HMMs, dynamic trees, variational engines and structure search for pgmpy.

The subpackages hold the API: `pgm_ext.inference`, `pgm_ext.models`, `pgm_ext.learning` and so on.
`pgm_ext.save` and `pgm_ext.load` keep any model in a file.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from pgm_ext.errors import ApproximationWarning, ImpossibleEvidenceError, TooLargeError

__all__ = ["ApproximationWarning", "ImpossibleEvidenceError", "TooLargeError", "load", "save"]
__version__ = "0.2.0"

if TYPE_CHECKING:
    from pgm_ext.persistence import load, save
else:

    def __getattr__(name):
        # These two need every model and so pgmpy, which takes seconds to import.
        if name in ("load", "save"):
            return getattr(import_module("pgm_ext.persistence"), name)
        raise AttributeError(f"module 'pgm_ext' has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})
