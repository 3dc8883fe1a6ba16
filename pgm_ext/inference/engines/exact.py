"""The exact engine."""

from dataclasses import dataclass

from pgm_ext._utils.checks import MEMORY_LIMIT, check_number
from pgm_ext.inference.engines.base import Engine


@dataclass(eq=False, repr=False, kw_only=True)
class ExactInference(Engine):
    """Exact marginals, joints, log Z and most probable states.

    Parameters
    ----------
    memory_limit
        The bytes that a query may allocate. One that needs more raises `TooLargeError` first.
    """

    memory_limit: float = MEMORY_LIMIT

    def check_options(self) -> None:
        """Refuse invalid options."""
        super().check_options()
        check_number(self.memory_limit, "memory_limit", above=0)
