"""Beam search on coupled chains."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp, softmax

from pgm_ext._kernels import chains_beam
from pgm_ext._utils.checks import check_memory
from pgm_ext._utils.numerics import safe_log
from pgm_ext._utils.progress import track
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.errors import ImpossibleEvidenceError
from pgm_ext.inference.chains.layout import summed_responses
from pgm_ext.inference.engines.beam import BeamSearch
from pgm_ext.inference.engines.exact import ExactInference
from pgm_ext.inference.explanation import Decoding
from pgm_ext.inference.results import IMPOSSIBLE, Posterior, Score
from pgm_ext.inference.solver import Expectations, Solver
from pgm_ext.networks.chains import ChainStatistics, CoupledChains
from pgm_ext.networks.evidence import Evidence

_NEGLIGIBLE = 1e-18  # a posterior probability that is lost in rounding
_KEPT_BYTES = 2**29  # of trellis; the steps before those are run again from checkpoints


@BeamSearch.solves(CoupledChains)
def _choose_solver(network: CoupledChains, engine: BeamSearch) -> Solver[CoupledChains, BeamSearch]:
    holds_all = engine.width >= network.parameters.n_joint_states
    return (FullBeam if holds_all else PrunedBeam)(network, engine)


class FullBeam(Solver[CoupledChains, BeamSearch]):
    """A beam that holds every joint state, which is exact inference and fastest done as that."""

    def __init__(self, network: CoupledChains, engine: BeamSearch) -> None:
        super().__init__(network, engine)
        self.solver = ExactInference(network).solver

    def infer(self, evidence: Evidence) -> Posterior:
        """Return the exact marginals."""
        return replace(self.solver.infer(evidence), kind="lower_bound", method=self.method)

    def expect(self, evidence: Evidence, start: None = None) -> Expectations[ChainStatistics, None]:
        """Return the exact statistics."""
        return self.solver.expect(evidence)._replace(kind="lower_bound")

    def decode(self, evidence: Evidence) -> IntArray:
        """Return the most probable path."""
        return self.solver.decode(evidence)

    def explain(self, evidence: Evidence) -> Decoding:
        """Return that path, which is proved to be the best."""
        return self.solver.explain(evidence)

    def log_partition(self, evidence: Evidence) -> Score:
        """Return the exact log-likelihood."""
        return Score(self.solver.log_partition(evidence), "lower_bound")


class PrunedBeam(Solver[CoupledChains, BeamSearch]):
    """Forward-backward over the best joint states of each step.

    Evidence is folded into each chain's transitions beforehand. Every state of the beam then leads
    on to all later evidence, so pruning cannot make possible evidence look impossible.
    """

    def __init__(self, network: CoupledChains, engine: BeamSearch) -> None:
        super().__init__(network, engine)
        parameters, width = network.parameters, engine.width
        n_steps, n_outputs = len(network.observations), parameters.means[0].shape[1]
        n_chains, n_states = len(parameters.sizes), int(parameters.sizes.max())
        self.shape = (n_steps, n_chains, n_states)

        # Stretches of √T steps need as many checkpoints, which makes the least of both.
        self.stretch = math.isqrt(n_steps)
        beam_bytes = width * (2 * n_chains + 8)
        stretch_bytes = self.stretch * (beam_bytes + 16 * chains_beam.most_edges(width))
        node_bytes = chains_beam.most_nodes(width, n_chains) * (40 + 8 * n_outputs)
        table_bytes = 8 * width * int(parameters.offsets[-1]) * (2 + n_outputs)
        needed = 2 * stretch_bytes + self.stretch * beam_bytes + node_bytes + table_bytes
        check_memory(needed, f"A beam of width {width:,}", advice="Lower width.")
        self.n_kept = max(1, _KEPT_BYTES // stretch_bytes)

        self.log_links = np.full((n_chains, n_states + 1, n_states), -np.inf)
        for m, size in enumerate(parameters.sizes):
            self.log_links[m, :size, :size] = safe_log(parameters.transitions[m])
            self.log_links[m, -1, :size] = safe_log(parameters.start[m])

    def infer(self, evidence: Evidence) -> Posterior:
        """Return the marginals of the paths that stay in the beam."""
        run = _Run(self, evidence)
        marginals = run.marginals()
        return Posterior(
            domain=self.domain,
            beliefs=marginals.reshape(len(self.domain), -1),
            log_partition=run.log_partition,
            kind="lower_bound",
            method=self.method,
        )

    def decode(self, evidence: Evidence) -> IntArray:
        """Return the best path that stays in the beam."""
        return _Run(self, evidence, maximise=True).marginals().argmax(axis=2).ravel()

    def expect(self, evidence: Evidence, start: None = None) -> Expectations[ChainStatistics, None]:
        """Return the statistics of the paths that stay in the beam."""
        run = _Run(self, evidence)
        return Expectations(run.statistics(), run.log_partition, "lower_bound")

    def log_partition(self, evidence: Evidence) -> Score:
        """Return the bound, from the forward pass alone."""
        try:
            return Score(_Run(self, evidence, keep=False).log_partition, "lower_bound")
        except ImpossibleEvidenceError:
            return IMPOSSIBLE


class _Run:
    """One query: the forward pass, on construction, and then one backward pass."""

    def __init__(
        self, solver: PrunedBeam, evidence: Evidence, *, maximise: bool = False, keep: bool = True
    ) -> None:
        self.solver, self.network = solver, solver.network
        output, offsets = self.network.output, self.network.parameters.offsets
        self.log_partition = self.network.log_constant
        guide = None
        if evidence:
            guide = evidence.log_weights(solver.domain).reshape(solver.shape)
            self.log_partition += chains_beam.look_ahead(solver.log_links, guide)
            if self.log_partition == -math.inf:
                raise ImpossibleEvidenceError
        order, spread = _order_chains(self.network)
        self.search = chains_beam.Search(
            output, offsets, solver.log_links, order, spread, guide, solver.engine.width, maximise
        )

        self.checkpoints: list[tuple[int, int, NDArray[np.uint16], FloatArray]] = []
        self.trellises: deque[chains_beam.Trellis] = deque(maxlen=solver.n_kept if keep else 0)
        log_weights = self._filter()
        self.log_partition += float(logsumexp(log_weights))
        best = np.arange(len(log_weights)) == log_weights.argmax()
        self.last = best.astype(float) if maximise else softmax(log_weights)

    def marginals(self) -> FloatArray:
        """Return the (T, M, K) marginals."""
        marginals = np.zeros(self.solver.shape)
        for _ in self._smooth(marginals):
            pass
        return marginals

    def statistics(self) -> ChainStatistics:
        """Return the expected statistics."""
        n_steps, n_chains, n_states = self.solver.shape
        output, sizes = self.network.output, self.network.parameters.sizes
        n_patterns, n_stacked, _ = output.means.shape
        marginals, counts = np.zeros(self.solver.shape), np.zeros((n_chains, n_states, n_states))
        products = np.zeros((n_patterns, n_stacked, n_stacked))
        residuals = excess = None
        if output.variances is not None:
            residuals, excess = np.zeros((n_steps, n_stacked)), np.zeros(n_stacked)
        responses = None
        if output.family is not None:
            responses, drivers = np.zeros(output.means.shape[1:]), output.drivers()
        for trellis, weights in self._smooth(marginals, counts):
            if responses is not None:
                responses += self._responses(trellis, weights, drivers)
            self.search.accumulate(trellis, weights, products, residuals, excess)
        return ChainStatistics(
            np.ascontiguousarray(marginals[:, np.arange(n_states) < sizes[:, None]]),
            tuple(table[:size, :size] for table, size in zip(counts, sizes, strict=True)),
            products + np.tril(products, -1).transpose(0, 2, 1),
            residuals,
            excess,
            responses,
        )

    def _responses(
        self, trellis: chains_beam.Trellis, weights: FloatArray, drivers: FloatArray
    ) -> FloatArray:
        """Return a smoothed stretch's part of `ChainStatistics.responses`."""
        parameters = self.network.parameters
        steps, ranks = np.nonzero(weights[1:] > _NEGLIGIBLE)
        stacked = np.asarray(trellis.states)[steps + 1, ranks] + parameters.offsets[:-1]
        weighted = drivers[trellis.first + steps] * weights[steps + 1, ranks, None]
        return summed_responses(parameters, stacked, weighted)

    def _filter(self) -> FloatArray:
        """Run forwards, a stretch at a time; return the last beam's log weights."""
        (n_steps, n_chains, _), stretch = self.solver.shape, self.solver.stretch
        states, log_weights = np.zeros((1, n_chains), dtype=np.uint16), np.zeros(1)
        for first in track(range(0, n_steps, stretch), "Beam, forwards"):
            checkpoint = (first, min(stretch, n_steps - first), states, log_weights)
            trellis, states, log_weights, log_factor = self.search.advance(*checkpoint)
            if not len(states) and self.network.parameters.output == "poisson":
                self.network.check_rates()
                raise ValueError(
                    f"By step {first + checkpoint[1] - 1}, every path in the beam has a count at a "
                    "rate of 0. Either the counts are impossible, or the beam needs a larger width."
                )
            if not len(states):
                raise ImpossibleEvidenceError("The output's log density underflows to -inf.")
            self.checkpoints.append(checkpoint)
            self.trellises.append(trellis)
            self.log_partition += log_factor
        return log_weights

    def _smooth(
        self, marginals: FloatArray, counts: FloatArray | None = None
    ) -> Iterator[tuple[chains_beam.Trellis, FloatArray]]:
        """Fill `marginals` and `counts` backwards, yielding each stretch and its posterior."""
        last = self.last
        for checkpoint in track(self.checkpoints[::-1], "Beam, backwards"):
            kept = self.trellises
            trellis = kept.pop() if kept else self.search.advance(*checkpoint)[0]
            weights = trellis.smooth(last, marginals, counts)
            last = weights[0]
            yield trellis, weights
        marginals /= marginals.sum(axis=2, keepdims=True)  # so that a certain state has exactly 1


def _order_chains(network: CoupledChains) -> tuple[IntArray, FloatArray]:
    """Return the chains, loudest first, and the variance of the loudest move after each."""
    means, starts = network.standard_means(), network.parameters.offsets[:-1]
    ranges = np.maximum.reduceat(means, starts, axis=1) - np.minimum.reduceat(means, starts, axis=1)
    loudness = (ranges**2).mean(axis=2).max(axis=0)
    order = np.argsort(-loudness, kind="stable")
    return order, np.append(loudness[order[1:]], 0)
