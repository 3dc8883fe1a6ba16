"""Solvers for the grid form."""
