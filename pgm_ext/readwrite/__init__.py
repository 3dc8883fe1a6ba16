"""UAI files and bracket notation."""

from pgm_ext.readwrite.uai import read_uai, read_uai_evidence, write_uai

__all__ = ["read_uai", "read_uai_evidence", "write_uai"]
