"""Estimators, which fit a model by calling an engine."""

from pgm_ext.learning.contrastive import ContrastiveDivergence
from pgm_ext.learning.em import ExpectationMaximization
from pgm_ext.learning.likelihood import MaximumLikelihood, PseudoLikelihood
from pgm_ext.learning.marginal_loss import MarginalLoss

__all__ = [
    "ContrastiveDivergence",
    "ExpectationMaximization",
    "MarginalLoss",
    "MaximumLikelihood",
    "PseudoLikelihood",
]
