"""Factorial HMMs, dynamic trees, variational engines and structure search for pgmpy.

The subpackages hold the API: `pgm_ext.inference`, `pgm_ext.models`, `pgm_ext.learning` and so on.
"""

from pgm_ext.errors import ApproximationWarning, ImpossibleEvidenceError, TooLargeError

__all__ = ["ApproximationWarning", "ImpossibleEvidenceError", "TooLargeError"]
__version__ = "0.1.0"
