"""Bayesian network classifiers."""

from pgm_ext.models.classifier.model import BayesianNetworkClassifier

__all__ = ["BayesianNetworkClassifier"]
