"""The search for a Bayesian network's structure, on arrays of state indices."""

from pgm_ext.learning.dags.constraints import EdgeConstraints
from pgm_ext.learning.dags.search import search_dag

__all__ = ["EdgeConstraints", "search_dag"]
