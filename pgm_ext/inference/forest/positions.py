"""Inference on a forest with positions.

The positions get independent Gaussians. Their expected log densities reweight the choices of
parent, so any sweep over a plain forest can alternate with an update of the Gaussians.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np

from pgm_ext._kernels import forest_sweeps
from pgm_ext._utils.checks import read_only
from pgm_ext._utils.convergence import Convergence, iterate, time_limited, warn, warn_unconverged
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.errors import ApproximationWarning
from pgm_ext.inference.delegate import DelegatingSolver, Plan
from pgm_ext.inference.engines.auto import AutoInference
from pgm_ext.inference.engines.variational import (
    LoopyBeliefPropagation,
    MeanField,
    StructuredMeanField,
    VariationalEngine,
)
from pgm_ext.inference.forest.base import ForestRun, ForestSolver
from pgm_ext.inference.forest.feasible import check_possible
from pgm_ext.inference.forest.gaussians import Positions, Scatter
from pgm_ext.inference.forest.messages import Propagation, Saved, fastest_sum
from pgm_ext.inference.forest.posterior import ForestPosterior
from pgm_ext.inference.forest.variational import Beliefs, MeanFieldRun, StructuredRun
from pgm_ext.inference.results import Posterior
from pgm_ext.inference.solver import DirectSampler, Expectations
from pgm_ext.inference.sweeps import FactorisedSolver, Ring, Run
from pgm_ext.inference.weights import form_log_weight, virtual_log_weight
from pgm_ext.networks.evidence import Evidence
from pgm_ext.networks.forest import LayeredForest
from pgm_ext.networks.forest_layers import ForestStatistics
from pgm_ext.networks.forest_positions import PositionedForest

OBSTACLE = "the hidden positions couple all the choices of parent"

_NARROWING, _MOST_NARROWING_SWEEPS = 1.5, 50
_SWEEPS_PER_SLIDE = 25
# Passes of messages per update of the positions. Those in logs start afresh each time.
_RESUMED_PASSES, _FRESH_PASSES = 5, 200
_MOMENTUM, _PLAIN_SWEEPS = 0.6, 10  # and the sweeps before it, in which the trees take shape
_LONGEST_PUSH = 2.0  # in steps, so that a mean which has arrived is not carried past


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PositionPosterior(ForestPosterior):
    """A `ForestPosterior` that also says where the nodes are.

    Attributes
    ----------
    positions, position_covariances
        Per layer, top first: the layer's shape, and then (D,) or (D, D). An observed leaf has a
        covariance of zero. The Gaussians are independent, so they are narrower than the truth.

    Examples
    --------
    >>> from pgm_ext.inference import StructuredMeanField
    >>> from pgm_ext.models import PositionEncodingDynamicTree
    >>> network = PositionEncodingDynamicTree((2, 2), 2).given([[0, 0], [0, 0]])
    >>> StructuredMeanField(network).infer().positions[0].round(3).tolist()
    [[[0.5, 0.5]]]
    """

    positions: tuple[FloatArray, ...]
    position_covariances: tuple[FloatArray, ...]


class PositionStatistics(NamedTuple):
    """The posterior expectations that learning needs."""

    forest: ForestStatistics
    scatter: Scatter


class _Messages(NamedTuple):
    """The state of belief propagation, and the choices that the positions last heard of."""

    saved: Saved | None
    choices: Sequence[FloatArray]


class Resumption(NamedTuple):
    """The point from which a run resumes: the discrete method's state, and the hidden means."""

    discrete: Beliefs | _Messages
    means: list[FloatArray]


class PositionRun(ForestRun):
    """A run whose `layers` have the positions' weights in their priors."""

    def __init__(
        self,
        network: PositionedForest,
        evidence: Evidence,
        engine: VariationalEngine,
        start: Resumption | None,
    ) -> None:
        super().__init__(network.forest, evidence)
        self.engine, self._n_sweeps = engine, 0
        self.positions = Positions(self.layers, network.geometry, network.positions)
        if start is None:
            self._begin(evidence, None)
            self._warm_up(len(network.positions))
            return
        shapes = [means.shape for means in self.positions.means[:-1]]
        if [means.shape for means in start.means] != shapes:
            raise ValueError("start must be the state of a run on these layers with positions.")
        self._begin(evidence, start.discrete)
        self.positions.means[:-1] = start.means
        self._move()

    def sweep(self, beta: float) -> float:
        """Update the choices and states, and then the positions."""
        change = self._sweep_discrete(beta)
        self._n_sweeps += 1
        if not self._n_sweeps % _SWEEPS_PER_SLIDE:
            self.positions.slide(self.choices)
        return max(change, self._move())

    def state(self) -> Resumption:
        """Return what another run needs to go on from here."""
        return Resumption(self._discrete_state(), self.positions.means[:-1])

    @property
    @abstractmethod
    def choices(self) -> Sequence[FloatArray]:
        """Per layer, the (C + 1, n) probabilities of the choices."""

    @abstractmethod
    def _begin(self, evidence: Evidence, state: Beliefs | _Messages | None) -> None:
        """Set up the discrete method, as yet without the positions."""

    @abstractmethod
    def _sweep_discrete(self, beta: float) -> float:
        """Update the choices and states under the priors of `layers`."""

    @abstractmethod
    def _discrete_state(self) -> Beliefs | _Messages:
        """Return what `_begin` resumes from."""

    def _move(self) -> float:
        change = self.positions.update(self.choices)
        self._reweigh()
        return change

    def _reweigh(self) -> None:
        pairs = zip(self.layers, self.positions.log_priors(), strict=True)
        self.layers = tuple(replace(layer, log_prior=logs) for layer, logs in pairs)

    def _warm_up(self, n_images: int) -> None:
        """Start each node amid its children, with links wide enough to reach them, then narrow.

        Under narrow links those children would all become roots at once, and never come back.
        """
        positions, covariances = self.positions, self.positions.geometry.covariances
        positions.pool(self.choices)
        n_links, squares = positions.scatter(self.choices)
        excess = np.linalg.eigvals(np.linalg.solve(covariances, squares)).real.max(axis=1)
        widths = np.maximum(excess / np.maximum(n_links, 1), 1)
        n_sweeps = min(int(math.log(widths.max(initial=1), _NARROWING)), _MOST_NARROWING_SWEEPS)
        first, *schedule = widths ** np.linspace(0, 1, n_sweeps + 1)[::-1, None]
        positions.widen(first)
        positions.update(self.choices)
        positions.nudge(np.random.default_rng(self.engine.seed), n_images)
        self._reweigh()
        for factors in schedule:
            self._sweep_discrete(1.0)
            positions.widen(factors)
            self._move()


class BoundRun(PositionRun):
    """Coordinate ascent on the bound of either mean field."""

    @property
    def choices(self) -> Sequence[FloatArray]:
        """Per layer, the (C + 1, n) probabilities of the choices."""
        return self._run.choices

    def objective(self) -> float:
        """Return the bound on the log density of the evidence and the leaves' positions."""
        return self._run.objective() + self.positions.entropy()

    def statistics(self) -> ForestStatistics:
        """Return the counts, and each layer's marginals."""
        return self._run.statistics()

    def _begin(self, evidence: Evidence, state: Beliefs | _Messages | None) -> None:
        assert isinstance(self.engine, MeanField | StructuredMeanField)
        assert not isinstance(state, _Messages)
        method = MeanFieldRun if isinstance(self.engine, MeanField) else StructuredRun
        self._run = method(self.network, evidence, self.engine, state)

    def _sweep_discrete(self, beta: float) -> float:
        return self._run.sweep(beta)

    def _discrete_state(self) -> Beliefs:
        return self._run.state()

    def _reweigh(self) -> None:
        super()._reweigh()
        self._run.log_priors = [layer.log_prior for layer in self.layers]


class MessageRun(PositionRun):
    """Belief propagation over the choices and states, and mean field over the positions."""

    @property
    def choices(self) -> Sequence[FloatArray]:
        """Per layer, the (C + 1, n) probabilities of the choices."""
        return self._choices

    def objective(self) -> float:
        """Return the Bethe estimate, brought up to date with the positions' last move."""
        new, old = (
            math.fsum(map(forest_sweeps.expectation, self._choices, [x.log_prior for x in layers]))
            for layers in (self.layers, self._heard)
        )
        return self._bethe + (new - old) + self.positions.entropy()

    def statistics(self) -> ForestStatistics:
        """Return the counts, and each layer's marginals."""
        return self._statistics

    def _begin(self, evidence: Evidence, state: Beliefs | _Messages | None) -> None:
        check_possible(self.layers)
        self._saved: Saved | None = None
        self._velocities = [np.zeros(means.shape) for means in self.positions.means[:-1]]
        self._choices: Sequence[FloatArray]
        if state is None:
            self._choices = [forest_sweeps.softmax(layer.log_prior) for layer in self.layers]
        else:
            assert isinstance(state, _Messages)
            self._saved, self._choices = state
        if [x.shape for x in self._choices] != [layer.log_prior.shape for layer in self.layers]:
            raise ValueError("start must be the state of belief propagation on these layers.")

    def _sweep_discrete(self, beta: float) -> float:
        ring = fastest_sum(self.layers)
        messages = Propagation(self.layers, ring, self.engine.damping, self._saved)
        changes = []

        def step() -> float:
            changes.append(messages.sweep())
            return changes[-1]

        n_passes = _RESUMED_PASSES if ring is Ring.SUM_PRODUCT else _FRESH_PASSES
        iterate(step, n_passes, self.engine.tol, "Messages")
        self._statistics, self._bethe = messages.summarise()
        self._saved, self._heard = messages.save(), self.layers
        self._choices = self._statistics.choices
        return changes[-1]

    def _move(self) -> float:
        """Carry on each mean that keeps its direction, by part of its last move.

        A node that children are slowly leaving or joining creeps, and the slowest in an image sets
        the number of sweeps. Momentum keeps the fixed points, but could lower a bound.
        """
        means, before = self.positions.means, self.positions.means[:-1]
        change = self.positions.update(self.choices)
        for depth, velocity in enumerate(
            self._velocities if self._n_sweeps > _PLAIN_SWEEPS else []
        ):
            step = means[depth] - before[depth]
            along, square = (step * velocity).sum(axis=0), (velocity**2).sum(axis=0)
            velocity *= np.clip(_LONGEST_PUSH * along / np.where(square, square, 1), 0, _MOMENTUM)
            means[depth] += velocity
            velocity += step
        self._reweigh()
        return change

    def _discrete_state(self) -> _Messages:
        return _Messages(self._saved, self._choices)


class PositionSolver(ForestSolver[VariationalEngine]):
    """A solver whose sweeps add O(ED + nD³) time to those of a plain forest."""

    run_class: type[PositionRun]

    def __init__(self, network: PositionedForest, engine: VariationalEngine) -> None:
        super().__init__(network.forest, engine)
        self.positioned = network

    def start(self, evidence: Evidence, state: Resumption | None = None) -> Run:
        """Begin with each node amid its likely children, or from `state`."""
        return self.run_class(self.positioned, evidence, self.engine, state)

    def weigh(self, states: IntArray, evidence: Evidence) -> float:
        """Return the log weight of a joint state, with the hidden positions integrated out."""
        return form_log_weight(self.positioned, states) + virtual_log_weight(evidence, states)

    def wrap(self, posterior: Posterior, run: Run) -> Posterior:
        """Return a `PositionPosterior`."""
        assert isinstance(run, PositionRun)
        means, covariances = (
            tuple(map(_nodes_first, arrays, [layer.shape for layer in run.layers]))
            for arrays in run.positions.moments(run.choices)
        )
        return PositionPosterior.of(
            posterior, self.network, positions=means, position_covariances=covariances
        )

    def expectations(
        self, run: Run, outcome: Convergence
    ) -> Expectations[PositionStatistics, Resumption]:
        """Add the scatter of the positions to the forest's statistics."""
        assert isinstance(run, PositionRun)
        statistics = PositionStatistics(run.statistics(), run.positions.scatter(run.choices))
        return Expectations(statistics, run.objective(), self.kind, run.state())


@StructuredMeanField.solves(PositionedForest)
class PositionStructuredMeanField(PositionSolver):
    """Independent choices and positions, under which states keep their dependence."""

    kind, run_class = "lower_bound", BoundRun


@MeanField.solves(PositionedForest)
class PositionMeanField(PositionSolver, FactorisedSolver[LayeredForest, VariationalEngine]):
    """Independent choices, positions and states."""

    run_class = BoundRun


@LoopyBeliefPropagation.solves(PositionedForest)
class PositionPropagation(PositionSolver):
    """Independent positions, and messages among the choices and states."""

    kind, run_class = "estimate", MessageRun


@AutoInference.solves(PositionedForest)
class AutoPositions(DelegatingSolver[PositionedForest, AutoInference]):
    """Belief propagation, as no exact method scales past a few nodes."""

    def plan(self) -> Plan:
        """Choose the same engine at every size."""
        return Plan([self.engine.delegate(LoopyBeliefPropagation, self.network)], OBSTACLE)

    def sample(self, n_samples: int, evidence: Evidence, key: int) -> IntArray:
        """Sample the plain forest whose priors are weighted by the positions that a run finds."""
        solver = self._delegate.solver
        assert isinstance(solver, PositionSolver)
        with time_limited(self.engine.time_limit):
            run, outcome = solver.solve(evidence)
        assert isinstance(run, PositionRun)
        warn(f"This is an approximation by {solver.method}: {OBSTACLE}.", ApproximationWarning)
        warn_unconverged(outcome, solver.engine.tol, solver.method)
        plain = replace(self.engine, model=LayeredForest(run.layers, self.network.forest.labels))
        # The run's layers hold the virtual evidence already.
        return cast(DirectSampler, plain.solver).sample(n_samples, Evidence(evidence.states), key)


def _nodes_first(array: FloatArray, shape: tuple[int, ...]) -> FloatArray:
    return read_only(np.moveaxis(array, -1, 0).reshape(*shape, *array.shape[:-1]))
