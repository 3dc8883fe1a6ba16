"""Inference on many rows of evidence at once."""

from pgm_ext.inference.tables.rows.tree import RowCounts, RowResults, RowTree

__all__ = ["RowCounts", "RowResults", "RowTree"]
