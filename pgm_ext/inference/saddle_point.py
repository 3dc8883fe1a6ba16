"""Corrections to mean field for binary pairwise models: the saddle point's curvature, and TAP."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import splu
from scipy.special import entr

from pgm_ext._utils.checks import check_memory
from pgm_ext._utils.convergence import Convergence, iterate, warn_unconverged
from pgm_ext._utils.types import FloatArray, Seed
from pgm_ext.inference.engines.variational import MeanField
from pgm_ext.networks.domain import Domain
from pgm_ext.networks.evidence import Evidence, EvidenceLike
from pgm_ext.networks.graph import FactorGraph
from pgm_ext.networks.reduction import Reduction
from pgm_ext.networks.tables import FactorTables

_MOST_HALVINGS = 30
_SMALLEST_PIVOT = 1e-12


@dataclass(frozen=True, eq=False, kw_only=True)
class SaddlePoint:
    """Three approximations of log Z, from `saddle_point`.

    Attributes
    ----------
    mean_field
        The value at the saddle, which is a lower bound.
    gaussian
        That with the second-order correction: an estimate. None unless the Hessian is positive
        definite, as the Gaussian integral then diverges.
    tap
        The TAP estimate, at its own stationary point.
    marginals, tap_marginals
        The marginals of mean field and of TAP, shaped like those of a `Posterior`.
    tap_is_valid
        Whether Plefka's condition holds for every spin: the sum over its neighbours of
        J² (1 - m²)² is below 1. If not, the couplings are too strong to expand in.
    converged
        Whether both iterations met their tolerance.
    """

    mean_field: float
    gaussian: float | None
    tap: float
    marginals: FloatArray
    tap_marginals: FloatArray
    tap_is_valid: bool
    converged: bool

    @property
    def is_definite(self) -> bool:
        """Whether the Hessian at the saddle is positive definite."""
        return self.gaussian is not None


def saddle_point(
    model: Any,
    evidence: EvidenceLike = None,
    *,
    max_iter: int = 1000,
    tol: float = 1e-8,
    annealing: bool | int | None = None,
    seed: Seed = 0,
) -> SaddlePoint:
    """Approximate log Z of a binary pairwise model by expanding round mean field.

    With spins s = ±1 and log weights h·s + s·Js / 2, Z is a Gaussian integral over fields, whose
    saddle is the mean-field solution m. Its curvature adds ``-log det(I - JD) / 2``, where D holds
    the variances 1 - m². TAP adds the sum of ``J² D D / 2`` over the pairs instead, and solves for
    m again. Mean field errs by O(J²) and both corrections by O(J³). They count one saddle only.

    Sweeps are linear in the model's size. The determinant takes one sparse factorisation.

    Parameters
    ----------
    model
        A discrete pgmpy model or a `GridMRF`. What `evidence` leaves of it must have two states to
        a variable, at most two variables to a factor, and no zeros.
    evidence
        As for `Engine.infer`.
    max_iter, tol, annealing, seed
        As for `MeanField`. The first two also apply to TAP.

    Examples
    --------
    >>> from pgmpy.factors.discrete import DiscreteFactor
    >>> from pgmpy.models import DiscreteMarkovNetwork
    >>> pair = DiscreteMarkovNetwork([("a", "b")])
    >>> pair.add_factors(DiscreteFactor(["a", "b"], [2, 2], [3, 2, 2, 3]))
    >>> result = saddle_point(pair)  # log 10 is 2.303
    >>> round(result.mean_field, 3), round(result.gaussian, 3), round(result.tap, 3)
    (2.282, 2.303, 2.303)
    """
    engine = MeanField(model, max_iter=max_iter, tol=tol, annealing=annealing, seed=seed)
    network = engine.network
    tables = network if isinstance(network, FactorTables) else network.to_tables()
    domain = network.domain
    reduction = Reduction(FactorGraph.of(tables), Evidence.parse(domain, evidence, None))
    _check_binary_pairwise(reduction, domain)
    spins = _Spins.of(reduction)

    posterior = engine.infer(evidence)
    means = np.diff(reduction.restrict_beliefs(posterior.flat()))[::2]
    mean_field, curvature = spins.bound(means), spins.log_determinant(means)
    tap_means, outcome = spins.solve_tap(means, max_iter, tol)
    warn_unconverged(outcome, tol, "TAP")
    tap_beliefs = reduction.expand_beliefs(_probabilities(tap_means))
    return SaddlePoint(
        mean_field=mean_field,
        gaussian=None if curvature is None else mean_field - curvature / 2,
        tap=spins.tap(tap_means),
        marginals=posterior.marginals,
        tap_marginals=replace(posterior, beliefs=tap_beliefs).marginals,
        tap_is_valid=spins.meets_plefka(tap_means),
        converged=posterior.converged and outcome.converged,
    )


def _check_binary_pairwise(reduction: Reduction, domain: Domain) -> None:
    graph, positions = reduction.graph, np.flatnonzero(reduction.renamed >= 0)
    need = "saddle_point needs a binary pairwise model without zeros, but"
    if len(wide := np.flatnonzero(graph.cardinalities > 2)):
        variable = domain.variables[positions[wide[0]]]
        raise ValueError(f"{need} {variable!r} has {graph.cardinalities[wide[0]]} states.")
    arities = np.diff(graph.scope_offsets)
    if len(unfit := np.flatnonzero((arities > 2) | graph.has_zeros)):
        scope = graph.scopes[graph.edge_factors == unfit[0]]
        names = [domain.variables[position] for position in positions[scope]]
        fault = "holds a zero" if len(scope) == 2 else f"has {len(scope)} variables"
        raise ValueError(f"{need} the factor over {names} {fault}.")


def _probabilities(means: FloatArray) -> FloatArray:
    return np.column_stack([1 - means, 1 + means]).ravel() / 2


class _Spins(NamedTuple):
    """Log weights ``constant + fields·s + s·couplings·s / 2``; a first state is the spin -1."""

    constant: float
    fields: FloatArray
    couplings: sparse.csr_array
    squares: sparse.csr_array  # of each coupling

    @classmethod
    def of(cls, reduction: Reduction) -> Self:
        graph, n = reduction.graph, reduction.graph.n_variables
        unary, pairs = graph.log_values[: 2 * n].reshape(n, 2), graph.log_values[2 * n :]
        tables, ends = pairs.reshape(-1, 4), graph.scopes[n:].reshape(-1, 2)
        pulls = tables @ np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]]) / 4
        fields = unary @ [-0.5, 0.5] + np.bincount(ends.ravel(), pulls.ravel(), n)
        upper = sparse.csr_array((tables @ [0.25, -0.25, -0.25, 0.25], tuple(ends.T)), (n, n))
        couplings = sparse.csr_array(upper + upper.T)
        constant = reduction.log_constant + unary.sum() / 2 + tables.sum() / 4
        return cls(float(constant), fields, couplings, couplings.power(2))

    def bound(self, means: FloatArray) -> float:
        """Return the mean-field bound."""
        energy = means @ (self.fields + self.couplings @ means / 2)
        return float(self.constant + energy + entr(_probabilities(means)).sum())

    def tap(self, means: FloatArray) -> float:
        """Return the bound plus Onsager's reaction term."""
        variances = 1 - means**2
        return self.bound(means) + float(variances @ (self.squares @ variances)) / 4

    def meets_plefka(self, means: FloatArray) -> bool:
        """Say whether the expansion in the couplings can be expected to converge."""
        return bool((self.squares @ (1 - means**2) ** 2 < 1).all())

    def solve_tap(
        self, means: FloatArray, max_iter: int, tol: float
    ) -> tuple[FloatArray, Convergence]:
        """Maximise `tap` from `means`, by a backtracking line search along each update."""
        value, length = self.tap(means), 1.0

        def update(at: FloatArray) -> FloatArray:
            reaction = at * (self.squares @ (1 - at**2))
            return np.tanh(self.fields + self.couplings @ at - reaction) - at

        direction = update(means)

        def step() -> float:
            nonlocal means, value, length, direction
            length = min(1.5 * length, 1)
            for _ in range(_MOST_HALVINGS):
                trial = means + length * direction
                reached, onward = self.tap(trial), update(trial)
                # Near the maximum, values differ only by rounding, but an overshoot still shows.
                rises = reached >= value - 1e-12 * (1 + abs(value))
                if rises and onward @ direction >= -0.5 * direction @ direction:
                    break
                length /= 2
            means, value, direction = trial, reached, onward
            return abs(direction).max(initial=0) / 2

        outcome = iterate(step, max_iter, tol, "TAP")
        return means, outcome

    def log_determinant(self, means: FloatArray) -> float | None:
        """Return log det(I - JD), or None unless its symmetric form is positive definite."""
        if not len(means):
            return 0.0
        deviations = sparse.diags_array(np.sqrt(np.maximum(1 - means**2, 0)))
        hessian = sparse.eye_array(len(means)) - deviations @ self.couplings @ deviations
        check_memory(8 * _envelope(sparse.csr_array(hessian)), "Factorising the Hessian")
        try:
            factors = splu(
                sparse.csc_array(hessian),
                permc_spec="MMD_AT_PLUS_A",
                diag_pivot_thresh=0,
                options={"SymmetricMode": True},
            )
        except RuntimeError:  # it is singular
            return None
        # With pivots on the diagonal, they have the signs of the eigenvalues.
        pivots = factors.U.diagonal()
        if (factors.perm_r != factors.perm_c).any() or pivots.min() < _SMALLEST_PIVOT:
            return None
        return float(np.log(pivots).sum())


def _envelope(matrix: sparse.csr_array) -> int:
    """Estimate the entries of a triangular factor by those of a banded ordering, which has more."""
    ranks = np.argsort(reverse_cuthill_mckee(matrix, symmetric_mode=True))
    return int((ranks - np.minimum.reduceat(ranks[matrix.indices], matrix.indptr[:-1])).sum())
