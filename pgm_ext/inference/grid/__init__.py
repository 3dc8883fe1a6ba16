"""Solvers for grids."""

from pgm_ext.inference.grid import auto, gibbs, propagation, variational  # noqa: F401
