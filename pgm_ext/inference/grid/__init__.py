"""Solvers for grids."""

from pgm_ext.inference.grid import auto, exact, gibbs, propagation, variational  # noqa: F401
