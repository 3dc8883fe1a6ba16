"""Exact inference on coupled chains: forward-backward and Viterbi, one chain's axis at a time."""

import math
from typing import Any

import numpy as np

from pgm_ext._kernels.chains_exact import LogPass, ScaledPass, ViterbiPass
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.errors import ImpossibleEvidenceError
from pgm_ext.inference.chains.passes import Pass, exact_bytes
from pgm_ext.inference.engines.exact import ExactInference
from pgm_ext.inference.posterior import Posterior
from pgm_ext.inference.solver import Expectations, Solver
from pgm_ext.networks.chains import ChainStatistics, CoupledChains
from pgm_ext.networks.evidence import Evidence

__all__ = ["ExactChains", "exact_bytes"]


@ExactInference.solves(CoupledChains)
class ExactChains(Solver[CoupledChains, ExactInference]):
    """Exact inference over the S joint states, without their S by S transition matrix.

    Time is O(T·S·(ΣK + D)), and memory O(S·√T) on long sequences, which are checkpointed.
    """

    exact = True

    def log_partition(self, evidence: Evidence) -> float:
        """Return log Z from the forward pass alone; -inf if the evidence is impossible."""
        return self._filter(evidence, checkpoints=False).log_mass

    def infer(self, evidence: Evidence) -> Posterior:
        """Return every marginal, and log Z."""
        forward = self._filter(evidence)
        n_steps, n_chains = self.domain.shape
        n_states = int(self.network.parameters.sizes.max())
        beliefs = np.zeros((n_steps * n_chains, n_states))
        _smooth(forward, beliefs.reshape(n_steps, -1), np.arange(n_chains) * n_states)
        return Posterior(
            domain=self.domain,
            beliefs=beliefs,
            log_partition=forward.log_mass,
            kind="exact",
            method=self.method,
        )

    def expect(self, evidence: Evidence, start: Any = None) -> Expectations:
        """Return the `ChainStatistics`, and log Z."""
        forward = self._filter(evidence)
        parameters, output = self.network.parameters, self.network.output
        sizes, n_stacked = parameters.sizes.tolist(), int(parameters.offsets[-1])
        marginals = np.zeros((len(output.values), n_stacked))
        counts = np.zeros((len(sizes), max(sizes), max(sizes)))
        products = np.zeros((len(output.observed), n_stacked, n_stacked))
        residuals, excess = None, None
        if output.variances is not None:
            residuals, excess = np.zeros_like(marginals), np.zeros(n_stacked)
        forward.kernel.write_statistics(counts, products, residuals, excess)
        _smooth(forward, marginals, parameters.offsets)

        products += products.transpose(0, 2, 1)
        transitions = tuple(table[:k, :k] for table, k in zip(counts, sizes, strict=True))
        np.add.at(np.einsum("pii->pi", products), output.pattern, marginals)
        statistics = ChainStatistics(marginals, transitions, products, residuals, excess)
        return Expectations(statistics, forward.log_mass, "exact")

    def decode(self, evidence: Evidence) -> IntArray:
        """Return the most probable path."""
        forward = Pass(ViterbiPass, self.network, evidence, self.engine.memory_limit)
        if forward.log_mass == -math.inf:
            raise ImpossibleEvidenceError
        path = np.empty(self.domain.shape, dtype=np.intp)
        for first, stop, _ in forward.rewind():
            forward.kernel.backward(first, stop, path)
        return path.ravel()

    def _filter(
        self, evidence: Evidence, *, checkpoints: bool = True
    ) -> Pass[ScaledPass] | Pass[LogPass]:
        """Run the quick forward pass, and the one in logs if that lost mass that might matter."""
        problem = self.network, evidence, self.engine.memory_limit
        scaled = Pass(ScaledPass, *problem, checkpoints=checkpoints)
        if scaled.log_mass > -math.inf:
            return scaled
        del scaled  # frees its memory first
        return Pass(LogPass, *problem, checkpoints=checkpoints)


def _smooth(
    forward: Pass[ScaledPass] | Pass[LogPass], marginals: FloatArray, columns: IntArray
) -> None:
    """Run the backward pass, writing the marginal of chain m at marginals[:, columns[m]:]."""
    if forward.log_mass == -math.inf:
        raise ImpossibleEvidenceError
    forward.kernel.write_marginals(marginals, columns)
    message = np.zeros(forward.kernel.width)
    for first, stop, before in forward.rewind():
        forward.kernel.backward(first, stop, before, message)
