"""Chains learned from measured sources, and the division of a total among them."""
