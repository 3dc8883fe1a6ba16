"""Solvers for the forest form."""
