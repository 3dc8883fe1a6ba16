"""Dynamic Bayesian networks."""

import pgm_ext.models.factorial_hmm  # noqa: F401 (first, as the two share their reading of time)
from pgm_ext.models.dynamic_network.model import DynamicNetwork

__all__ = ["DynamicNetwork"]
