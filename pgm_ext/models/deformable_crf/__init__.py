"""The deformable-structure conditional random field."""

from pgm_ext.models.deformable_crf.model import DeformableCRF

__all__ = ["DeformableCRF"]
