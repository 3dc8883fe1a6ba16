"""The choice of an engine for a layered forest."""

from pgm_ext.errors import TooLargeError
from pgm_ext.inference.delegate import DelegatingSolver, Plan
from pgm_ext.inference.engines.auto import AutoInference
from pgm_ext.inference.engines.base import Engine
from pgm_ext.inference.engines.exact import ExactInference
from pgm_ext.inference.engines.variational import LoopyBeliefPropagation
from pgm_ext.inference.forest.messages import is_loop_free
from pgm_ext.networks.forest import LayeredForest

_MOST_EXACT_VARIABLES = 2**9
_MOST_EXACT_BYTES = 2**27


def plan_forest(network: LayeredForest, memory_limit: float) -> tuple[type[Engine], str | None]:
    """Return the engine for `network`, and why it is not exact if it is not."""
    if len(network) > _MOST_EXACT_VARIABLES:
        obstacle = f"the forest has more than {_MOST_EXACT_VARIABLES:,} variables"
    else:
        limit = min(memory_limit, _MOST_EXACT_BYTES)
        try:
            ExactInference(network, memory_limit=limit).log_partition()
        except TooLargeError:
            obstacle = f"exact inference needs more than {limit:,.0f} bytes"
        else:
            return ExactInference, None
    return LoopyBeliefPropagation, None if is_loop_free(network.layers) else obstacle


@AutoInference.solves(LayeredForest)
class AutoForest(DelegatingSolver[LayeredForest, AutoInference]):
    """A junction tree while it is small, and then belief propagation."""

    def plan(self) -> Plan:
        """Choose by the number of variables, and the memory that a junction tree needs."""
        engine, obstacle = plan_forest(self.network, self.engine.memory_limit)
        return Plan([engine(self.network)], obstacle)
