"""Estimators, which fit a model by calling an engine."""

from pgm_ext.learning.contrastive import ContrastiveDivergence
from pgm_ext.learning.discrete_em import DiscreteEM
from pgm_ext.learning.em import EMTask, ExpectationMaximization, Fit
from pgm_ext.learning.likelihood import MaximumLikelihood, PseudoLikelihood
from pgm_ext.learning.marginal_loss import MarginalLoss
from pgm_ext.learning.task import Gradient, GradientTask

__all__ = [
    "ContrastiveDivergence",
    "DiscreteEM",
    "EMTask",
    "ExpectationMaximization",
    "Fit",
    "Gradient",
    "GradientTask",
    "MarginalLoss",
    "MaximumLikelihood",
    "PseudoLikelihood",
]
