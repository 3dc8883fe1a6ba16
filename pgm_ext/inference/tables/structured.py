"""Structured mean field on factor tables."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from pgm_ext._kernels import tables_blocks
from pgm_ext._utils.convergence import Convergence, iterate
from pgm_ext._utils.numerics import safe_log
from pgm_ext._utils.types import FloatArray, IntArray, Kind, Variable
from pgm_ext.errors import ImpossibleEvidenceError
from pgm_ext.inference.engines.variational import StructuredMeanField
from pgm_ext.inference.max_product import DECODING_SWEEPS, GUIDING_SWEEPS
from pgm_ext.inference.sweeps import ROUGH_TOL, Run
from pgm_ext.inference.tables.annealing import TableSweeps
from pgm_ext.inference.tables.blocks import Blocks, block_icm
from pgm_ext.inference.tables.mean_field import (
    IndependentBeliefs,
    independent_run,
    initial_beliefs,
    jittered,
)
from pgm_ext.inference.tables.partition import Ties
from pgm_ext.inference.tables.propagation import Messages, max_product
from pgm_ext.networks.evidence import Evidence
from pgm_ext.networks.reduction import Reduction
from pgm_ext.networks.tables import FactorTables

_GROWTH, _TIGHT_GROWTH = 8, 32  # the limits on a cluster's tables, as in `Ties`
_TRIAL_SWEEPS = 10  # enough to rank the guesses
_GUIDE_DAMPING, _GUIDE_NOISE = 0.3, 0.1  # of the guess from belief propagation


class _State(NamedTuple):
    """The clusters of a finished run, and the marginals of their terms."""

    labels: IntArray
    scopes: IntArray
    cardinalities: IntArray
    masses: FloatArray


class ClusterBeliefs(Run):
    """A distribution per cluster, updated one at a time, in alternating directions."""

    def __init__(
        self, reduction: Reduction, blocks: Blocks, masses: FloatArray, damping: float
    ) -> None:
        self.reduction, self.blocks, self.damping = reduction, blocks, damping
        self.graph, self.masses = reduction.graph, masses.copy()
        self.passes = tables_blocks.Passes(self.graph, blocks)
        self.potentials = np.full(len(masses), -np.inf)
        self.probabilities = np.zeros(self.graph.n_states)
        self.backwards = True

    def sweep(self, beta: float) -> float:
        """Update every cluster."""
        self.backwards, self.probabilities = not self.backwards, np.zeros(self.graph.n_states)
        arrays = self.blocks.places, self.masses, self.potentials, self.probabilities
        return self.passes.mean_field(*arrays, beta, self.damping, self.backwards)

    def shake(self, rng: np.random.Generator) -> None:
        """Jitter the masses, which the next sweep reads and replaces."""
        self.masses = jittered(self.masses, rng)

    def _factor_beliefs(self) -> FloatArray:
        logs = safe_log(self.masses)[self.blocks.places]
        return np.exp(np.bincount(self.blocks.entries, logs))

    def objective(self) -> float:
        """Return the ELBO: the expected log weight plus the clusters' entropies."""
        if not np.isclose(self.probabilities.sum(), self.graph.n_variables, rtol=0, atol=0.5):
            return -np.inf  # some cluster has no possible state
        weights = self._factor_beliefs()
        energy = weights @ np.where(weights > 0, self.graph.log_values, 0)
        entropy = entr(self.passes.joints).sum() - entr(self.passes.rows).sum()
        return float(self.reduction.log_constant + energy + entropy)

    def beliefs(self) -> FloatArray:
        """Return the variables' beliefs."""
        sizes, starts = self.graph.cardinalities, self.graph.state_offsets[:-1]
        totals = np.add.reduceat(self.probabilities, starts).repeat(sizes)
        return self.reduction.expand_beliefs(self.probabilities / totals)

    def statistics(self) -> FloatArray:
        """Return the product of the clusters' marginals over each factor."""
        return self.reduction.expand_factor_marginals(self._factor_beliefs())

    def state(self) -> _State:
        """Return the clusters too, as other ones could not carry on from this bound."""
        return _State(self.blocks.labels, self.graph.scopes, self.graph.cardinalities, self.masses)

    def trial(self, n_sweeps: int) -> float:
        """Return the bound that a copy of this fresh run reaches in `n_sweeps`."""
        twin = ClusterBeliefs(self.reduction, self.blocks, self.masses, self.damping)
        for _ in range(n_sweeps):
            twin.sweep(1.0)
        return twin.objective()


def _independent_masses(blocks: Blocks, probabilities: FloatArray) -> FloatArray:
    """Return the terms' marginals where the variables are independent."""
    graph, (at, edges, states) = blocks.graph, blocks.edge_states
    logs = safe_log(probabilities)[graph.state_offsets[graph.scopes[edges]] + states]
    masses = np.zeros(len(blocks.places))
    masses[blocks.places] = np.exp(np.bincount(at, logs))
    return masses


@StructuredMeanField.solves(FactorTables)
class TableClusters(TableSweeps[StructuredMeanField]):
    """Coordinate ascent over clusters of variables, with exact inference inside each."""

    kind = "lower_bound"

    def __init__(self, network: FactorTables, engine: StructuredMeanField) -> None:
        super().__init__(network, engine)
        self.labels = None if engine.clusters is None else self._label(engine.clusters)

    def _label(self, clusters: Iterable[Iterable[Variable]]) -> IntArray:
        """Label each variable by the position of its cluster's first variable."""
        labels, seen = np.arange(len(self.domain)), set()
        for cluster in clusters:
            positions = [self.domain.index(variable) for variable in cluster]
            for position in positions:
                if position in seen:
                    variable = self.domain.variables[position]
                    raise ValueError(f"clusters must be disjoint, but {variable!r} comes twice.")
                seen.add(position)
            labels[positions] = min(positions, default=0)
        if n_counters := self.domain.n_counters:  # each goes with a bit of the link that sets it
            graph = self.graph
            links = graph.edge_factors[graph.incident[graph.incident_offsets[-n_counters - 1 : -1]]]
            labels[-n_counters:] = labels[graph.scopes[graph.scope_offsets[links]]]
        return labels

    def _blocks(self, reduction: Reduction) -> Blocks:
        graph = reduction.graph
        if self.labels is not None:
            labels = np.unique(self.labels[reduction.renamed >= 0], return_inverse=True)[1]
            return Blocks(graph, labels)
        ties = Ties(graph, _GROWTH, _TIGHT_GROWTH)
        labels = ties.solved
        if ties.unsolved.any():
            labels = np.where(ties.unsolved, -1 - ties.partition(ties.strengths), labels)
        return Blocks(graph, np.unique(labels, return_inverse=True)[1])

    def start(self, evidence: Evidence, state: _State | None = None) -> Run:
        """Begin from `state` if it still fits, or else from the most promising of a few guesses."""
        reduction, damping = self.reduce(evidence), self.engine.damping or 0.0
        if state is not None and (resumed := self._resume(reduction, state, damping)):
            return resumed
        blocks = self._blocks(reduction)
        if blocks.independent:
            run = ClusterBeliefs(reduction, blocks, np.zeros(len(blocks.places)), 0.0)
            if reduction.graph.has_zeros.any() and run.trial(1) == -np.inf:
                raise ImpossibleEvidenceError
            return run
        runs = (
            ClusterBeliefs(reduction, blocks, _independent_masses(blocks, guess), damping)
            for guess in self._guesses(reduction)
        )
        return max(runs, key=lambda run: run.trial(_TRIAL_SWEEPS))

    def solve(
        self, evidence: Evidence, state: object = None, trace: list[float] | None = None
    ) -> tuple[Run, Convergence]:
        """Keep mean field's answer if it is better: a counter between clusters cannot move."""
        run, outcome = super().solve(evidence, state if isinstance(state, _State) else None, trace)
        assert isinstance(run, ClusterBeliefs)
        reduction = run.reduction
        if run.blocks.independent or not reduction.graph.n_counters:
            return run, outcome
        beliefs = reduction.restrict_beliefs(run.beliefs())
        rival = independent_run(reduction, beliefs, self.engine.damping or 0.0)
        if rival.objective() == -np.inf:
            beliefs[:] = initial_beliefs(reduction, np.random.default_rng(self.engine.seed))
        rival_trace = None if trace is None else list[float]()
        rival_outcome = self.settle(rival, rival_trace)
        if rival.objective() <= run.objective():
            return run, outcome
        if trace is not None:
            trace[:] = rival_trace or []
        return rival, rival_outcome

    def _resume(self, reduction: Reduction, state: _State, damping: float) -> Run | None:
        graph = reduction.graph
        if not (
            np.array_equal(state.scopes, graph.scopes)
            and np.array_equal(state.cardinalities, graph.cardinalities)
        ):
            return None
        blocks = Blocks(graph, state.labels)
        if len(state.masses) != len(blocks.places):
            return None
        run = ClusterBeliefs(reduction, blocks, state.masses, damping)
        return run if not graph.has_zeros.any() or run.trial(1) > -np.inf else None

    def _guesses(self, reduction: Reduction) -> Iterable[FloatArray]:
        """Yield mean field's answer, which the bound can only improve on, and rivals to it."""
        engine = self.engine
        initial = initial_beliefs(reduction, np.random.default_rng(engine.seed))
        factorised = IndependentBeliefs(reduction, initial.copy(), 0.0)
        iterate(lambda: factorised.sweep(1.0), engine.max_iter, engine.tol, "Mean field")
        yield factorised.probabilities
        yield initial
        if not reduction.graph.has_zeros.any():
            messages = Messages(reduction, _GUIDE_DAMPING)
            iterate(lambda: messages.sweep(1.0), GUIDING_SWEEPS, ROUGH_TOL, "Belief propagation")
            # The noise leaves the saddle of a symmetric model.
            yield (1 - _GUIDE_NOISE) * messages.probabilities + _GUIDE_NOISE * initial

    def kind_of(self, run: Run, converged: bool) -> Kind:
        """Say "exact" if no factor that the evidence leaves spans two clusters."""
        exact = isinstance(run, ClusterBeliefs) and run.blocks.independent
        return "exact" if exact else "lower_bound"

    def search(self, evidence: Evidence) -> IntArray:
        """Improve max-product's state a cluster at a time."""
        reduction = self.reduce(evidence)
        graph, blocks = reduction.graph, self._blocks(reduction)
        states = np.zeros(graph.n_variables, dtype=np.intp)
        if not blocks.independent:
            states, _ = max_product(reduction, DECODING_SWEEPS, ROUGH_TOL)
        if block_icm(graph, [tables_blocks.Passes(graph, blocks)], states) == -np.inf:
            raise ImpossibleEvidenceError
        return reduction.expand_states(states)
