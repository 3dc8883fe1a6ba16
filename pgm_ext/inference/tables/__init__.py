"""Solvers for the general form."""
