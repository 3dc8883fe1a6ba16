"""Dynamic trees."""

from pgm_ext.models.dynamic_tree.model import DynamicTree

__all__ = ["DynamicTree"]
