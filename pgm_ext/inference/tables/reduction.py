"""The reduction of a factor graph by its evidence."""

from pgm_ext.networks.reduction import Reduction

__all__ = ["Reduction"]
