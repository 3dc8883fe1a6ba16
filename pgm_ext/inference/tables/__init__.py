"""Solvers for the general form. `regions` builds on them, and `auto` on both."""

from pgm_ext.inference.tables import (  # noqa: F401
    exact,
    gibbs,
    mean_field,
    propagation,
    reweighted,
    structured,
)
