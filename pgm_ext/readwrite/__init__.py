"""UAI files and bracket notation."""

from pgm_ext.readwrite.bracket import format_bracket, parse_bracket
from pgm_ext.readwrite.uai import read_uai, read_uai_evidence, write_uai

__all__ = ["format_bracket", "parse_bracket", "read_uai", "read_uai_evidence", "write_uai"]
