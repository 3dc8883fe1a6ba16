"""The engine that chooses an engine."""

from dataclasses import dataclass

from pgm_ext._utils.checks import MEMORY_LIMIT, check_number
from pgm_ext.inference.engines.base import Engine


@dataclass(eq=False, repr=False, kw_only=True)
class AutoInference(Engine):
    """Exact inference where it fits, and otherwise the best approximation for the network.

    A pgmpy model is simplified by each query's evidence and zeros, and split into its connected
    parts. Each gets a junction tree if that fits the limits, or one for each state of a few
    variables ("CutsetConditioning") if only memory is short. Otherwise belief propagation is kept
    if it passes a check against exact inference on patches. If it does not, a join graph and a
    sampler ("ParallelTempering", or "Gibbs" among many zeros) share the rest of the time, and
    the answer with the lower estimated error wins.

    Coupled chains are solved exactly up to 2**18 joint states, if that fits `memory_limit`. Beyond
    that, `BeamSearch` and annealed `StructuredMeanField` both run, and the higher bound wins; with
    state variances the beam runs alone.

    An approximate answer comes with an `ApproximationWarning`. A posterior's `method` names what
    gave it, and its `kind` is "exact" only if every part was.

    Parameters
    ----------
    time_limit
        About how many seconds a query may take. The clock then stops iterative methods, so results
        may not repeat. None allows a pgmpy model a fixed amount of work, about 30 seconds of one
        core. On the other forms the limit only stops sweeps; see docs/choosing-an-engine.md.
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
