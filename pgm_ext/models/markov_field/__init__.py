"""Markov random fields that are learned from a frame."""

from pgm_ext.models.markov_field.model import MarkovRandomField

__all__ = ["MarkovRandomField"]
