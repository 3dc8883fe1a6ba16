"""Solvers for layered forests."""

from pgm_ext.inference.forest import (  # noqa: F401
    auto,
    exact,
    gibbs,
    positions,
    propagation,
    variational,
)
