"""The model and evidence files of the UAI inference competitions."""

from pgm_ext.readwrite.uai.evidence import read_uai_evidence
from pgm_ext.readwrite.uai.reader import read_uai
from pgm_ext.readwrite.uai.writer import write_uai

__all__ = ["read_uai", "read_uai_evidence", "write_uai"]
