"""The checks that layouts run on loaded values."""

from pgm_ext._utils.stored import check_indices, check_names, check_reals, check_type

__all__ = ["check_indices", "check_names", "check_reals", "check_type"]
