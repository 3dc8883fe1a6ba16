"""Estimators, which fit a model by calling an engine."""

from pgm_ext.learning.em import ExpectationMaximization

__all__ = ["ExpectationMaximization"]
