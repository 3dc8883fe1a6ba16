"""Solvers for coupled chains."""

from pgm_ext.inference.chains import auto, beam, exact, gibbs, variational  # noqa: F401
