"""Mean field and structured mean field on coupled chains."""

from abc import abstractmethod

import numpy as np
from scipy.special import entr

from pgm_ext._kernels import chains_sweeps
from pgm_ext._utils.checks import as_floats
from pgm_ext._utils.convergence import Convergence, iterate, warn_unconverged
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.inference.budget import affords_viterbi
from pgm_ext.inference.chains.layout import ChainLayout, noise_to_signal
from pgm_ext.inference.engines.beam import BeamSearch
from pgm_ext.inference.engines.variational import MeanField, MeanFieldEngine, StructuredMeanField
from pgm_ext.inference.max_product import MOST_ICM_SWEEPS
from pgm_ext.inference.sweeps import JITTER, FactorisedSolver, Run, SweepSolver
from pgm_ext.networks.chains import ChainStatistics, CoupledChains
from pgm_ext.networks.evidence import Evidence

# The default beam narrows on long sequences, to hold T × D × N × width to the budget. The widths
# were tuned on the appliances of benchmarks/topics/chains_approximate.py.
_WIDEST_BEAM, _NARROWEST_BEAM = 100, 20
_BEAM_BUDGET = 2 * 10**7


class _ChainRun(Run):
    """Beliefs under which the chains are independent; `marginals` is (N, T)."""

    def __init__(self, layout: ChainLayout, marginals: FloatArray, damping: float = 0) -> None:
        self.layout = layout
        self.marginals = marginals
        self.damping = damping
        self.kernel = chains_sweeps.Beliefs(layout, marginals)

    @abstractmethod
    def transitions(self) -> tuple[FloatArray, ...]:
        """Return each chain's expected transitions."""

    @abstractmethod
    def path_term(self) -> float:
        """Return the entropy plus the expected log probability of the transitions."""

    def objective(self) -> float:
        return self.layout.log_scale + self.kernel.expected_log_weight() + self.path_term()

    def beliefs(self) -> FloatArray:
        return self.layout.padded(self.marginals)

    def statistics(self) -> ChainStatistics:
        products = self.layout.products(self.marginals)
        return ChainStatistics(self.marginals.T.copy(), self.transitions(), products)

    def state(self) -> FloatArray:
        return self.marginals.T


class _StructuredRun(_ChainRun):
    """Each chain is Markov, and is updated whole by forward-backward.

    Damping mixes log-emissions. That moves a chain along the geometric path to its optimum, on
    which the bound only rises.
    """

    def __init__(self, layout: ChainLayout, marginals: FloatArray, damping: float = 0) -> None:
        super().__init__(layout, marginals, damping)
        self._counts = np.zeros_like(layout.links)
        self._path_terms = np.zeros(len(layout.rows))
        self._memory = np.zeros_like(marginals) if damping else None
        self._kept = 0.0  # the first sweep has no log-emissions to keep

    def sweep(self, beta: float) -> float:
        kept, self._kept = self._kept, self.damping
        return self.kernel.sweep_chains(beta, self._counts, self._path_terms, self._memory, kept)

    def transitions(self) -> tuple[FloatArray, ...]:
        return tuple(self._counts[rows, rows].copy() for rows in self.layout.rows)

    def path_term(self) -> float:
        return float(self._path_terms.sum())


class _FactorisedRun(_ChainRun):
    """Every variable is independent. Updates keep a finite bound finite."""

    def sweep(self, beta: float) -> float:
        return self.kernel.sweep_steps(beta, self.damping)

    def transitions(self) -> tuple[FloatArray, ...]:
        return self.layout.transitions(self.marginals)

    def path_term(self) -> float:
        entropy = sum(float(entr(row).sum()) for row in self.marginals)
        return entropy + self.layout.log_links(self.transitions())


class _ChainSolver(SweepSolver[CoupledChains, MeanFieldEngine]):
    """What both approximations share. A `state` is any (T, N) array of stacked marginals.

    Under little noise, leaving a wrong explanation takes a move of several chains at once, which no
    sweep makes. So a second run starts from a beam's best path, and the higher bound wins.
    """

    kind = "lower_bound"

    def __init__(self, network: CoupledChains, engine: MeanFieldEngine) -> None:
        super().__init__(network, engine)
        if not network.parameters.has_shared_noise:
            output = network.parameters.output
            culprit = "state_variances" if output == "gaussian" else f"a {output} output"
            raise ValueError(
                f"{self.method} needs Gaussian noise that is the same in every state, but this "
                f"model has {culprit}. Use ExactInference, BeamSearch, Gibbs or AutoInference."
            )
        self.damping = engine.damping or 0.0

    def hottest(self) -> float:
        """Begin where the noise is as wide as the signal."""
        return noise_to_signal(self.network)

    def decode(self, evidence: Evidence) -> IntArray:
        """Give each chain in turn its Viterbi path, starting from the beliefs, until none moves."""
        run, outcome = super().solve(evidence)
        assert isinstance(run, _ChainRun)
        starts = [run.marginals, *(s.T.copy() for s in self._beam(evidence))]
        paths = [_best_paths(run.layout, marginals) for marginals in starts]
        best = max(paths, key=_FactorisedRun.objective)
        if best is paths[0]:
            warn_unconverged(outcome, self.engine.tol, self.method)
        return best.beliefs().argmax(axis=1)

    def solve(
        self, evidence: Evidence, state: FloatArray | None = None, trace: list[float] | None = None
    ) -> tuple[Run, Convergence]:
        """Resume from `state`, or else keep the better of the plain start and the beam's."""
        if state is not None:
            return super().solve(evidence, state, trace)
        results = []
        for start in (None, *self._beam(evidence)):
            bounds: list[float] = []
            results.append(
                (super().solve(evidence, start, None if trace is None else bounds), bounds)
            )
        best, bounds = max(results, key=lambda result: result[0][0].objective())
        if trace is not None:
            trace.extend(bounds)
        return best

    def _beam(self, evidence: Evidence) -> list[FloatArray]:
        """Return the beam's best path as a `state`; nothing if there is no beam."""
        width = self.engine.beam_width
        width = _default_width(self.network) if width is None else width
        if not width:
            return []
        offsets = self.network.parameters.offsets
        path = BeamSearch(self.network, width=width).solver.decode(evidence)
        state = np.zeros((self.domain.shape[0], offsets[-1]))
        np.put_along_axis(state, path.reshape(self.domain.shape) + offsets[:-1], 1, axis=1)
        return [state]

    def _prior(self, layout: ChainLayout) -> FloatArray:
        """Return the marginals without the output, jittered so that like chains can part."""
        marginals = np.zeros(layout.bias.shape)
        _StructuredRun(layout, marginals).sweep(0)
        rng = np.random.default_rng(self.engine.seed)
        for rows in layout.rows:
            chain = marginals[rows]
            chain *= rng.uniform(1 - JITTER, 1 + JITTER, chain.shape)
            chain /= chain.sum(axis=0)
        return marginals

    def state_from(self, marginals: object) -> FloatArray:
        """Take any (T, N) array of stacked marginals."""
        parameters = self.network.parameters
        state = as_floats(marginals, "start", (self.domain.shape[0], int(parameters.offsets[-1])))
        sums = np.add.reduceat(state, parameters.offsets[:-1], axis=1)
        if state.min() < 0 or not np.allclose(sums, 1):
            raise ValueError(
                "start must hold each chain's probabilities, which sum to 1 at a step."
            )
        return state


def _default_width(network: CoupledChains) -> int:
    """Return a width within the budget, or every joint state where exact Viterbi is as quick."""
    parameters = network.parameters
    size = network.observations.size * int(parameters.offsets[-1])
    width = min(_WIDEST_BEAM, max(_NARROWEST_BEAM, _BEAM_BUDGET // size))
    return parameters.n_joint_states if affords_viterbi(network, width) else width


def _best_paths(layout: ChainLayout, marginals: FloatArray) -> _FactorisedRun:
    """Run ICM over whole chains, in place. The result's objective is its path's log weight."""
    run, chains = _FactorisedRun(layout, marginals), np.arange(len(layout.rows))
    iterate(lambda: run.kernel.sweep_paths(chains), MOST_ICM_SWEEPS, 1e-9, "ICM")
    return run


@StructuredMeanField.solves(CoupledChains)
class StructuredChains(_ChainSolver):
    """Exact inference within each chain, mean field between them: O(TMK(K + D)) a sweep."""

    anneals_by_default = True

    def start(self, evidence: Evidence, state: FloatArray | None = None) -> Run:
        """Begin at `state`, or else at the prior."""
        layout = ChainLayout(self.network, evidence)
        marginals = self._prior(layout) if state is None else state.T.copy()
        return _StructuredRun(layout, marginals, self.damping)


@MeanField.solves(CoupledChains)
class FactorisedChains(_ChainSolver, FactorisedSolver[CoupledChains, MeanFieldEngine]):
    """Mean field over every chain and step: O(TMK(K + D)) a sweep."""

    def start(self, evidence: Evidence, state: FloatArray | None = None) -> Run:
        """Begin at `state` if its bound is finite, or else after one structured sweep."""
        layout = ChainLayout(self.network, evidence)
        if state is None:
            marginals = self._prior(layout)
        else:
            marginals = state.T.copy()
            run = _FactorisedRun(layout, marginals, self.damping)
            if run.objective() > -np.inf:
                return run
        _StructuredRun(layout, marginals).sweep(1)
        run = _FactorisedRun(layout, marginals, self.damping)
        # Independent steps would give weight to any forbidden transition; a single path gives none.
        transitions = self.network.parameters.transitions
        run.kernel.sweep_paths(np.flatnonzero([not table.all() for table in transitions]))
        return run
