"""The choice of an engine for coupled chains."""

from pgm_ext.inference.chains.exact import exact_bytes
from pgm_ext.inference.delegate import DelegatingSolver, Plan
from pgm_ext.inference.engines.auto import AutoInference
from pgm_ext.inference.engines.base import Engine
from pgm_ext.inference.engines.beam import BeamSearch
from pgm_ext.inference.engines.exact import ExactInference
from pgm_ext.inference.engines.variational import StructuredMeanField
from pgm_ext.networks.chains import CoupledChains

# Exact inference on this many joint states takes some ten times as long as the default beam.
_MOST_JOINT_STATES = 2**18

# Long sequences get a narrower beam and fewer sweeps, to hold T × D × N times either to these.
_BEAM_BUDGET = 2 * 10**9
_SWEEP_BUDGET = 5 * 10**8
_LEAST_WIDTH = 200
_LEAST_SWEEPS = 50


@AutoInference.solves(CoupledChains)
class AutoChains(DelegatingSolver[CoupledChains, AutoInference]):
    """Exact inference while it is affordable, then the better of a beam and mean field."""

    def plan(self) -> Plan:
        """Choose by the number of joint states, and the memory that they need."""
        network, limit = self.network, self.engine.memory_limit
        if network.parameters.n_joint_states > _MOST_JOINT_STATES:
            obstacle = f"the chains have more than {_MOST_JOINT_STATES:,} joint states"
        elif exact_bytes(network) > limit:
            obstacle = f"exact inference needs more than memory_limit={limit:,.0f} bytes"
        else:
            return Plan([ExactInference(network, memory_limit=limit, n_jobs=self.engine.n_jobs)])
        return Plan(self._approximations(), obstacle)

    def _approximations(self) -> list[Engine]:
        network, seed = self.network, self.engine.seed
        size = network.observations.size * int(network.parameters.sizes.sum())
        width = min(BeamSearch.width, max(_LEAST_WIDTH, _BEAM_BUDGET // size))
        beam = BeamSearch(network, width=width)
        if network.parameters.state_variances is not None:
            return [beam]
        max_iter = min(StructuredMeanField.max_iter, max(_LEAST_SWEEPS, _SWEEP_BUDGET // size))
        return [beam, StructuredMeanField(network, annealing=True, max_iter=max_iter, seed=seed)]
