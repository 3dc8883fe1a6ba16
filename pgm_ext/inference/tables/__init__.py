"""Solvers for the general form."""

from pgm_ext.inference.tables import (  # noqa: F401
    auto,
    exact,
    gibbs,
    mean_field,
    propagation,
    regions,
    reweighted,
    structured,
)
