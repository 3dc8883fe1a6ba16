"""Inference in dynamic Bayesian networks."""
