"""Factors that are described by less than a table: weighted features, counts and parities."""

from pgm_ext.factors.base import named_factor
from pgm_ext.factors.counting import CardinalityFactor, ParityFactor
from pgm_ext.factors.log_linear import Feature, LogLinearFactor

__all__ = [
    "CardinalityFactor",
    "Feature",
    "LogLinearFactor",
    "ParityFactor",
    "named_factor",
]
