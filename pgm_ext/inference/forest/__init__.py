"""Solvers for layered forests."""

from pgm_ext.inference.forest import auto, exact, gibbs, propagation, variational  # noqa: F401
