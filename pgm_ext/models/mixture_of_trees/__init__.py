"""Mixtures of tree-shaped networks."""

from pgm_ext.models.mixture_of_trees.model import MixtureOfTrees

__all__ = ["MixtureOfTrees"]
