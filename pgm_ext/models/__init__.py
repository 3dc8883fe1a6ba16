"""Models, which hold parameters and turn data into networks."""

from pgm_ext.models.factorial_hmm import FactorialHMM

__all__ = ["FactorialHMM"]
