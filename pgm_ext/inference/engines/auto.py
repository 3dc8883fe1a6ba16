"""The engine that chooses an engine."""

from dataclasses import dataclass
from typing import Any

from pgm_ext._utils.checks import MEMORY_LIMIT, check_number
from pgm_ext.inference.engines.base import Engine


@dataclass(eq=False, repr=False, kw_only=True)
class AutoInference(Engine):
    """Exact inference where it fits, and otherwise the best approximation for the network.

    Each query is simplified by its evidence, and is exact if what remains fits the limits: on a
    pgmpy model, a grid, coupled chains and a forest alike. An approximation is checked against
    exact inference on patches, and against a rival run. One that fails is replaced by a sampler's
    answer, or has ``converged=False``. docs/choosing-an-engine.md lists the methods in order.

    An approximate answer comes with an `ApproximationWarning`. A posterior's `method` names what
    gave it, and its `kind` is "exact" only if every part was.

    Parameters
    ----------
    time_limit
        About how many seconds a query may take. The clock then stops iterative methods, so results
        may not repeat. None allows a fixed amount of work, about 30 seconds of one core.
    memory_limit
        The bytes that exact inference, or a join graph, may allocate.

    Examples
    --------
    >>> from pgm_ext.inference import AutoInference
    >>> from pgm_ext.models import FactorialHMM
    >>> sticky = [[0.9, 0.1], [0.1, 0.9]]
    >>> model = FactorialHMM.from_parameters([[0.5, 0.5]] * 2, [sticky] * 2, [[0, 1], [0, 5]], 0.01)
    >>> AutoInference(model.given([0.1, 0.9, 6.1])).infer().method
    'ExactInference'
    """

    time_limit: float | None = None
    memory_limit: float = MEMORY_LIMIT

    def check_options(self) -> None:
        """Refuse invalid options."""
        super().check_options()
        check_number(self.memory_limit, "memory_limit", above=0)
        if self.time_limit is not None:
            check_number(self.time_limit, "time_limit", above=0)

    def shared_options(self) -> dict[str, Any]:
        """Return the options that every engine which does the work is given."""
        return {"seed": self.seed, "n_jobs": self.n_jobs}
