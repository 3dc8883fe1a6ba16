"""Factorial hidden Markov models."""

from pgm_ext.models.factorial_hmm.model import FactorialHMM

__all__ = ["FactorialHMM"]
