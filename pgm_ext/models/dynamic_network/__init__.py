"""Dynamic Bayesian networks."""

from pgm_ext.models.dynamic_network.model import DynamicNetwork

__all__ = ["DynamicNetwork"]
