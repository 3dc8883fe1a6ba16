"""The engine that chooses an engine."""

from dataclasses import dataclass

from pgm_ext._utils.checks import MEMORY_LIMIT, check_number
from pgm_ext.inference.engines.base import Engine


@dataclass(eq=False, repr=False, kw_only=True)
class AutoInference(Engine):
    """Exact inference where it fits, and otherwise the best approximation for the network.

    A pgmpy model is solved by a junction tree whenever that fits `memory_limit`, which is decided
    for each query once its evidence is applied, and otherwise by `LoopyBeliefPropagation`.

    Coupled chains are solved exactly up to 2**18 joint states, if that fits `memory_limit`. Beyond
    that, `BeamSearch` and annealed `StructuredMeanField` both run, and the higher bound wins; with
    state variances the beam runs alone.

    An approximate answer comes with an `ApproximationWarning`. A posterior's `method` names the
    engine that gave it.

    Parameters
    ----------
    memory_limit
        The bytes that exact inference may allocate.

    Examples
    --------
    >>> from pgm_ext.inference import AutoInference
    >>> from pgm_ext.models import FactorialHMM
    >>> sticky = [[0.9, 0.1], [0.1, 0.9]]
    >>> model = FactorialHMM.from_parameters([[0.5, 0.5]] * 2, [sticky] * 2, [[0, 1], [0, 5]], 0.01)
    >>> AutoInference(model.given([0.1, 0.9, 6.1])).infer().method
    'ExactInference'
    """

    memory_limit: float = MEMORY_LIMIT

    def check_options(self) -> None:
        """Refuse invalid options."""
        super().check_options()
        check_number(self.memory_limit, "memory_limit", above=0)
