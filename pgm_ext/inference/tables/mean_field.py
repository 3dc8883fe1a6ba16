"""Mean field on factor tables."""

import numpy as np
from scipy.special import entr

from pgm_ext._kernels import tables_sweeps
from pgm_ext._utils.numerics import safe_log
from pgm_ext._utils.types import FloatArray
from pgm_ext.inference.engines.variational import MeanField
from pgm_ext.inference.max_product import GUIDING_SWEEPS
from pgm_ext.inference.sweeps import JITTER, ROUGH_TOL, FactorisedSolver, Run
from pgm_ext.inference.tables.annealing import TableSweeps
from pgm_ext.inference.tables.propagation import max_product
from pgm_ext.networks.evidence import Evidence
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
            run = IndependentBeliefs(reduction, reduction.restrict_beliefs(state), damping)
            masses = np.add.reduceat(run.probabilities, run.graph.state_offsets[:-1])
            if np.allclose(masses, 1) and run.objective() > -np.inf:
                return run
        rng = np.random.default_rng(self.engine.seed)
        return IndependentBeliefs(reduction, initial_beliefs(reduction, rng), damping)
