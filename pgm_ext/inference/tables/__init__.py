"""Solvers for the general form."""

from pgm_ext.inference.tables import auto, exact, mean_field, propagation  # noqa: F401
