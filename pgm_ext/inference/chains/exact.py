"""Exact inference on coupled chains: forward-backward and Viterbi, one chain's axis at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pgm_ext._kernels.chains_exact import ViterbiPass
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.inference.chains.passes import Pass, exact_bytes, run_backward, run_forward
from pgm_ext.inference.chains.window import Window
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
        limit = self.engine.memory_limit
        return run_forward(self.network, evidence, limit, checkpoints=False).log_mass

    def infer(self, evidence: Evidence) -> Posterior:
        """Return every marginal, and log Z."""
        forward = run_forward(self.network, evidence, self.engine.memory_limit)
        n_steps, n_chains = self.domain.shape
        n_states = int(self.network.parameters.sizes.max())
        beliefs = np.zeros((n_steps * n_chains, n_states))
        run_backward(forward, beliefs.reshape(n_steps, -1), np.arange(n_chains) * n_states)
        return Posterior(
            domain=self.domain,
            beliefs=beliefs,
            log_partition=forward.log_mass,
            kind="exact",
            method=self.method,
        )

    def expect(self, evidence: Evidence, start: Any = None) -> Expectations:
        """Return the `ChainStatistics`, and log Z."""
        forward = run_forward(self.network, evidence, self.engine.memory_limit)
        parameters, output = self.network.parameters, self.network.output
        sizes, n_stacked = parameters.sizes.tolist(), int(parameters.offsets[-1])
        marginals = np.zeros((len(output.values), n_stacked))
        counts = np.zeros((len(sizes), max(sizes), max(sizes)))
        products = np.zeros((len(output.observed), n_stacked, n_stacked))
        residuals, excess = None, None
        if output.variances is not None:
            residuals, excess = np.zeros_like(marginals), np.zeros(n_stacked)
        forward.kernel.write_statistics(counts, products, residuals, excess)
        run_backward(forward, marginals, parameters.offsets)

        products += np.triu(products, 1).transpose(0, 2, 1)
        transitions = tuple(table[:k, :k] for table, k in zip(counts, sizes, strict=True))
        statistics = ChainStatistics(marginals, transitions, products, residuals, excess)
        return Expectations(statistics, forward.log_mass, "exact")

    def decode(self, evidence: Evidence) -> IntArray:
        """Return the most probable path."""
        forward = Pass(ViterbiPass, self.network, evidence, self.engine.memory_limit)
        forward.require_mass()
        path = np.empty(self.domain.shape, dtype=np.intp)
        for first, stop, _ in forward.rewind():
            forward.kernel.backward(first, stop, path)
        return path.ravel()

    def joint(self, positions: Sequence[int], evidence: Evidence) -> FloatArray:
        """Return the joint of some variables, from one pass and a short one for each branch."""
        if len(positions) == 1:
            return self.marginals(positions, evidence)[0]
        self.joint_shape(positions)
        return Window(self.network, evidence, positions, self.engine.memory_limit).joint()

    def marginal_map(self, positions: Sequence[int], evidence: Evidence) -> Sequence[int]:
        """Return the most probable states of some variables, with the others summed out."""
        return Window(self.network, evidence, positions, self.engine.memory_limit).best_states()
