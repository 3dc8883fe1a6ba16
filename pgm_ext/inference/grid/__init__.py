"""Solvers for grids."""

from pgm_ext.inference.grid import (  # noqa: F401
    auto,
    exact,
    gibbs,
    propagation,
    reweighted,
    variational,
)
