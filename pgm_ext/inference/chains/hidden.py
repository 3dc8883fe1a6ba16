"""Exact inference on the chains that are not observed throughout."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pgm_ext._utils.numerics import safe_log
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.errors import ImpossibleEvidenceError
from pgm_ext.inference.chains.layout import ChainLayout
from pgm_ext.inference.engines.exact import ExactInference
from pgm_ext.inference.results import Posterior, Score
from pgm_ext.inference.solver import Expectations, Solver
from pgm_ext.networks.chains import ChainParameters, ChainStatistics, CoupledChains
from pgm_ext.networks.evidence import Evidence


def select_chains(
    network: CoupledChains, evidence: Evidence, chains: IntArray, rest: FloatArray | float
) -> tuple[CoupledChains, Evidence]:
    """Return some chains and their evidence, with the (T, D) output of the `rest` taken off."""
    whole = network.parameters
    parts = whole.start, whole.transitions, whole.means
    start, transitions, means = (tuple(part[m] for m in chains) for part in parts)
    parameters = ChainParameters(tuple(chains), start, transitions, means, whole.covariance)
    kept = np.arange(len(network)).reshape(network.domain.shape)[:, chains].ravel()
    soft = evidence.log_likelihoods
    places = np.flatnonzero(np.isin(kept, list(soft))).tolist()
    given = Evidence(evidence.states[kept], {i: soft[kept[i]] for i in places})
    return CoupledChains(parameters, network.observations - rest), given


class HiddenChains(Solver[CoupledChains, ExactInference]):
    """Forward-backward on the `hidden` chains, for one set of evidence that fixes all the others.

    The model must have shared Gaussian noise, so that known chains can be taken off the output.
    """

    exact = True

    def __init__(
        self, network: CoupledChains, engine: ExactInference, evidence: Evidence, hidden: IntArray
    ) -> None:
        super().__init__(network, engine)
        parameters, self._hidden = network.parameters, hidden
        self._states = states = evidence.states.reshape(self.domain.shape)
        known = np.setdiff1d(np.arange(states.shape[1]), hidden)
        rest = sum(parameters.means[m][states[:, m]] for m in known)
        self.part, self._given = select_chains(network, evidence, hidden, rest)
        self._solver = replace(engine, model=self.part).solver
        self._log_weight = math.fsum(
            logs[evidence.states[position]]
            for position, logs in evidence.log_likelihoods.items()
            if position % states.shape[1] not in hidden
        )
        for m in known:
            path, start, links = states[:, m], parameters.start[m], parameters.transitions[m]
            chances = np.append(start[path[0]], links[path[:-1], path[1:]])
            self._log_weight += float(safe_log(chances).sum())
        if self._log_weight == -math.inf:
            raise ImpossibleEvidenceError

    def log_partition(self, evidence: Evidence) -> Score:
        """Add the log probability of the known paths to the others' log Z."""
        return Score(self._log_weight + self._solver.log_partition(self._given), "exact")

    def infer(self, evidence: Evidence) -> Posterior:
        """Return every marginal, and log Z."""
        found = self._solver.infer(self._given)
        assert found.log_partition is not None
        width = self.network.parameters.sizes.max()
        beliefs = (self._states[..., None] == np.arange(width)).astype(float)
        beliefs[:, self._hidden, : found.marginals.shape[2]] = found.marginals
        return replace(
            found,
            domain=self.domain,
            beliefs=beliefs.reshape(-1, width),
            log_partition=self._log_weight + found.log_partition,
        )

    def expect(self, evidence: Evidence, start: None = None) -> Expectations[ChainStatistics, None]:
        """Return the `ChainStatistics`; a known chain is independent of every other."""
        result = self._solver.expect(self._given)
        found: ChainStatistics = result.statistics
        parameters, layout = self.network.parameters, ChainLayout(self.network, evidence)
        owners = np.arange(len(parameters.sizes)).repeat(parameters.sizes)
        [columns] = np.nonzero(np.isin(owners, self._hidden))
        marginals = (-np.inf < layout.bias.T).astype(float)
        marginals[:, columns] = found.marginals
        products, counts = layout.products(marginals.T), list(layout.transitions(marginals.T))
        products[:, columns[:, None], columns] = found.products
        for chain, own in zip(self._hidden, found.transitions, strict=True):
            counts[chain] = own
        statistics = ChainStatistics(marginals, tuple(counts), products)
        return Expectations(statistics, self._log_weight + result.objective, "exact")

    def decode(self, evidence: Evidence) -> IntArray:
        """Return the most probable path."""
        path = self._states.copy()
        path[:, self._hidden] = self._solver.decode(self._given).reshape(len(path), -1)
        return path.ravel()

    def joint(self, positions: Sequence[int], evidence: Evidence) -> FloatArray:
        """Return the joint of some variables of the hidden chains."""
        return self._solver.joint(self._renamed(positions), self._given)

    def marginal_map(self, positions: Sequence[int], evidence: Evidence) -> Sequence[int]:
        """Return the most probable states of some variables of the hidden chains."""
        return self._solver.marginal_map(self._renamed(positions), self._given)

    def _renamed(self, positions: Sequence[int]) -> list[int]:
        steps, chains = np.divmod(positions, self._states.shape[1])
        return list((steps * len(self._hidden) + np.searchsorted(self._hidden, chains)).tolist())
