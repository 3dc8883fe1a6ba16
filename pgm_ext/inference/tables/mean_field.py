"""Mean field on factor tables."""

import numpy as np
from scipy.special import entr

from pgm_ext._kernels import tables_sweeps
from pgm_ext._utils.numerics import safe_log
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.inference.engines.variational import MeanField
from pgm_ext.inference.max_product import GUIDING_SWEEPS
from pgm_ext.inference.sweeps import JITTER, ROUGH_TOL, FactorisedSolver, Run
from pgm_ext.inference.tables.annealing import TableSweeps
from pgm_ext.inference.tables.count_fields import count_fields
from pgm_ext.inference.tables.propagation import max_product
from pgm_ext.networks.evidence import FREE, Evidence
from pgm_ext.networks.reduction import Reduction
from pgm_ext.networks.tables import FactorTables


class IndependentBeliefs(Run):
    """A distribution per variable, updated one at a time, in alternating directions."""

    def __init__(self, reduction: Reduction, probabilities: FloatArray, damping: float) -> None:
        self.reduction, self.probabilities, self.damping = reduction, probabilities, damping
        self.graph = reduction.graph
        self.order = np.arange(self.graph.n_variables)

    def sweep(self, beta: float) -> float:
        """Update every variable."""
        order, self.order = self.order, self.order[::-1]
        return tables_sweeps.mean_field(self.graph, order, self.probabilities, beta, self.damping)

    def shake(self, rng: np.random.Generator) -> None:
        """Jitter the beliefs."""
        logs = safe_log(jittered(self.probabilities, rng))
        tables_sweeps.normalise(self.graph.state_offsets, logs, self.probabilities)

    def _factor_beliefs(self) -> FloatArray:
        logs = safe_log(self.probabilities)[self.graph.message_states]
        return np.exp(tables_sweeps.outer_sums(self.graph, logs))

    def objective(self) -> float:
        """Return the ELBO: the expected log weight plus the entropy."""
        weights = self._factor_beliefs()
        energy = weights @ np.where(weights > 0, self.graph.log_values, 0)
        return float(self.reduction.log_constant + energy + entr(self.probabilities).sum())

    def beliefs(self) -> FloatArray:
        """Return the variables' beliefs."""
        return self.reduction.expand_beliefs(self.probabilities)

    def statistics(self) -> FloatArray:
        """Return the product of the beliefs over each factor."""
        return self.reduction.expand_factor_marginals(self._factor_beliefs())

    def state(self) -> FloatArray:
        """Return the beliefs."""
        return self.beliefs()


class CountedBeliefs(IndependentBeliefs):
    """The same on a graph with counters, which follow the other variables' beliefs."""

    def __init__(self, reduction: Reduction, probabilities: FloatArray, damping: float) -> None:
        super().__init__(reduction, probabilities, damping)
        graph, n_own = self.graph, self.graph.n_variables - self.graph.n_counters
        self.chains, self.places = count_fields(graph, probabilities)
        # Along the chains, so that each update moves on by one link.
        self.order = np.array([*dict.fromkeys([*self.places, *range(n_own)])], dtype=np.intp)
        self.own_factors = graph.scopes[graph.scope_offsets[1:] - 1] < n_own
        self.own_states = slice(graph.state_offsets[n_own])
        self.driven = graph.select(self.own_factors)  # its unary tables take in the chains' fields

    def sweep(self, beta: float) -> float:
        """Update every variable but the counters."""
        order, self.order = self.order, self.order[::-1]
        for chain in self.chains:
            chain.forget()
        change, graph = 0.0, self.graph
        for variable in order[:, None]:
            own = slice(*graph.state_offsets[variable.item() : variable.item() + 2])
            fields = (chain.field(*at) for chain, *at in self.places.get(variable.item(), ()))
            self.driven.log_values[own] = sum(fields, graph.log_values[own])
            move = tables_sweeps.mean_field(
                self.driven, variable, self.probabilities, beta, self.damping
            )
            change = max(change, move)
        return change

    def objective(self) -> float:
        """Return the ELBO, in which the counters have no entropy."""
        energy = sum(chain.expected_log_weight() for chain in self.chains)
        weights = self._factor_beliefs()
        held = (weights > 0) & self.own_factors.repeat(np.diff(self.graph.table_offsets))
        energy += float(weights[held] @ self.graph.log_values[held])
        entropy = entr(self.probabilities[self.own_states]).sum()
        return float(self.reduction.log_constant + energy + entropy)

    def beliefs(self) -> FloatArray:
        """Return the variables' beliefs, and those that follow for the counters."""
        self.objective()
        return super().beliefs()


def independent_run(reduction: Reduction, probabilities: FloatArray, damping: float) -> Run:
    """Begin mean field from some beliefs, which it goes on to change in place."""
    kind = CountedBeliefs if reduction.graph.n_counters else IndependentBeliefs
    return kind(reduction, probabilities, damping)


def jittered(probabilities: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Return the probabilities with a little noise, which keeps their zeros but not their sum."""
    return probabilities * rng.uniform(1 - JITTER, 1 + JITTER, len(probabilities))


def initial_beliefs(reduction: Reduction, rng: np.random.Generator) -> FloatArray:
    """Return beliefs with a finite ELBO: nearly uniform, or given zeros, on one good state."""
    graph = reduction.graph
    probabilities = np.zeros(graph.n_states)
    if graph.has_zeros.any():
        states, _ = max_product(reduction, GUIDING_SWEEPS, ROUGH_TOL)
        probabilities[graph.state_offsets[:-1] + states] = 1
    else:
        noise = JITTER * rng.random(graph.n_states)
        tables_sweeps.normalise(graph.state_offsets, noise, probabilities)
    return probabilities


@MeanField.solves(FactorTables)
class TableMeanField(TableSweeps[MeanField], FactorisedSolver[FactorTables, MeanField]):
    """Coordinate ascent over the variables."""

    def start(self, evidence: Evidence, state: FloatArray | None = None) -> Run:
        """Begin from `state`, unless new zeros have made it impossible."""
        reduction, damping = self.reduce(evidence), self.engine.damping or 0.0
        if state is not None:
            beliefs = reduction.restrict_beliefs(state)
            run = independent_run(reduction, beliefs, damping)
            masses = np.add.reduceat(beliefs, reduction.graph.state_offsets[:-1])
            if np.allclose(masses, 1) and run.objective() > -np.inf:
                return run
        rng = np.random.default_rng(self.engine.seed)
        return independent_run(reduction, initial_beliefs(reduction, rng), damping)

    def search(self, evidence: Evidence) -> IntArray:
        """Return each variable's mode, and the counters that follow from those."""
        states = super().search(evidence)
        if self.domain.n_counters:
            states[-self.domain.n_counters :] = FREE
            return Reduction(self.graph, Evidence(states)).expand_states(states[:0])
        return states
