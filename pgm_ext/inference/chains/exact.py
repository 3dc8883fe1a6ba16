"""Exact inference on coupled chains: forward-backward and Viterbi, one chain's axis at a time."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pgm_ext._kernels.chains_exact import LogPass, ScaledPass, ViterbiPass
from pgm_ext._utils.checks import check_memory
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.inference.budget import TABLE_BYTES
from pgm_ext.inference.chains.passes import (
    Pass,
    build_kernel,
    exact_bytes,
    run_backward,
    run_forward,
)
from pgm_ext.inference.chains.remainder import FreeChains
from pgm_ext.inference.chains.window import Window
from pgm_ext.inference.engines.exact import ExactInference
from pgm_ext.inference.explanation import Decoding
from pgm_ext.inference.results import Posterior, Score
from pgm_ext.inference.solver import Expectations, Solver
from pgm_ext.networks.chains import ChainStatistics, CoupledChains
from pgm_ext.networks.evidence import Evidence

__all__ = ["ExactChains", "exact_bytes", "expect_joined"]


@ExactInference.solves(CoupledChains)
class ExactChains(Solver[CoupledChains, ExactInference]):
    """Exact inference over the S joint states, without their S by S transition matrix.

    Time is O(T·S·(ΣK + D)), and memory O(S·√T) on long sequences, which are checkpointed.
    """

    exact = True

    def log_partition(self, evidence: Evidence) -> Score:
        """Return log Z from the forward pass alone; -inf if the evidence is impossible."""
        limit = self.engine.memory_limit
        return Score(
            run_forward(self.network, evidence, limit, checkpoints=False).log_mass, "exact"
        )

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

    def expect(self, evidence: Evidence, start: None = None) -> Expectations[ChainStatistics, None]:
        """Return the `ChainStatistics`, and log Z."""
        forward = run_forward(self.network, evidence, self.engine.memory_limit)
        sums = _Sums(self.network, forward.kernel)
        run_backward(forward, sums.marginals, self.network.parameters.offsets)
        return Expectations(sums.statistics(), forward.log_mass, "exact")

    def decode(self, evidence: Evidence) -> IntArray:
        """Return the most probable path."""
        forward = Pass(ViterbiPass, self.network, evidence, self.engine.memory_limit)
        forward.require_mass()
        path = np.empty(self.domain.shape, dtype=np.intp)
        for first, stop, _ in forward.rewind():
            forward.kernel.backward(first, stop, path)
        return path.ravel()

    def rank(self, k: int, evidence: Evidence) -> list[Decoding]:
        """Return the `k` most probable paths, through tables over the chains that are free."""
        chains, what = FreeChains(self.network, evidence), "Ranking the paths of these chains"
        advice = "Raise memory_limit, or let AutoInference approximate."
        check_memory(TABLE_BYTES * chains.n_entries, what, self.engine.memory_limit, advice)
        return replace(self.engine, model=chains.remainder().tables).solver.rank(k, evidence)

    def joint(self, positions: Sequence[int], evidence: Evidence) -> FloatArray:
        """Return the joint of some variables, from one pass and a short one for each branch."""
        if len(positions) == 1:
            return self.marginals(positions, evidence)[0]
        self.joint_shape(positions)
        return Window(self.network, evidence, positions, self.engine.memory_limit).joint()

    def marginal_map(self, positions: Sequence[int], evidence: Evidence) -> Sequence[int]:
        """Return the most probable states of some variables, with the others summed out."""
        return Window(self.network, evidence, positions, self.engine.memory_limit).best_states()


def expect_joined(
    network: CoupledChains, bounds: IntArray
) -> Expectations[ChainStatistics, None] | None:
    """Run exact inference on the independent sequences that lie between the steps `bounds`.

    One call of the kernel covers them all, and holds the messages of the longest. The result is
    None where the quick pass lost mass that might matter; run `ExactInference` on each then.
    """
    longest = int(np.diff(bounds).max())
    kernel, log_scale = build_kernel(ScaledPass, network, None, longest)
    sums = _Sums(network, kernel)
    kernel.write_marginals(sums.marginals, network.parameters.offsets)
    log_mass = log_scale + kernel.smooth_each(bounds)
    return Expectations(sums.statistics(), log_mass, "exact") if log_mass > -math.inf else None


class _Sums:
    """The arrays in which a kernel's backward pass adds up the `ChainStatistics`."""

    def __init__(self, network: CoupledChains, kernel: ScaledPass | LogPass) -> None:
        output, self._sizes = network.output, network.parameters.sizes.tolist()
        n_stacked, widest = sum(self._sizes), max(self._sizes)
        self.marginals = np.zeros((len(output.values), n_stacked))
        self._counts = np.zeros((len(self._sizes), widest, widest))
        self._products = np.zeros((len(output.observed), n_stacked, n_stacked))
        self._residuals, self._excess = None, None
        if output.variances is not None:
            self._residuals, self._excess = np.zeros_like(self.marginals), np.zeros(n_stacked)
        kernel.write_statistics(self._counts, self._products, self._residuals, self._excess)
        self._parameters = network.parameters
        if output.family is not None:
            self._tallies = np.zeros((output.values.shape[1], network.parameters.n_joint_states))
            kernel.write_tallies(output.drivers(), self._tallies)

    def _responses(self) -> FloatArray | None:
        """Work out a discrete output's response in each joint state, and sum it by chain."""
        if (family := self._parameters.family) is None:
            return None
        rest, parts = family.response(self._tallies.T, self._parameters.joint_means()), []
        for size in self._sizes:
            tensor = rest.reshape(size, -1, rest.shape[1])
            parts.append(tensor.sum(axis=1))
            rest = tensor.sum(axis=0)
        return np.concatenate(parts)

    def statistics(self) -> ChainStatistics:
        products = np.maximum(self._products, self._products.transpose(0, 2, 1))  # one is zero
        counts = tuple(table[:k, :k] for table, k in zip(self._counts, self._sizes, strict=True))
        return ChainStatistics(
            self.marginals, counts, products, self._residuals, self._excess, self._responses()
        )
