"""What a dynamic tree answers about a batch of images, which an engine solves as one forest."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self, TypeVar, cast

import numpy as np

from pgm_ext._utils.convergence import warn_unconverged
from pgm_ext._utils.types import FloatArray
from pgm_ext.errors import ImpossibleEvidenceError
from pgm_ext.inference import ExactInference
from pgm_ext.inference.forest.propagation import PropagationRun
from pgm_ext.inference.results import Score
from pgm_ext.inference.sweeps import Run, SweepSolver
from pgm_ext.learning.em import EngineFactory
from pgm_ext.models.dynamic_tree.leaves import (
    Leaves,
    log_evidence,
    observe,
    pixels_of,
    split_batches,
)
from pgm_ext.models.dynamic_tree.outputs import GaussianOutput
from pgm_ext.networks.evidence import FREE, Evidence
from pgm_ext.networks.forest import LayeredForest
from pgm_ext.networks.forest_layers import ForestLayer
from pgm_ext.networks.forest_positions import Geometry, PositionedForest

_State = TypeVar("_State")


@dataclass(frozen=True, eq=False)
class Images:
    """Images under a prior of `layers`; with a `geometry`, they have (N, n, D) `positions`."""

    layers: Sequence[ForestLayer]
    leaves: Leaves
    output: GaussianOutput | None
    geometry: Geometry | None = None
    positions: FloatArray | None = None

    def network(self) -> LayeredForest | PositionedForest:
        """Return one network that holds a forest for each image."""
        forest = LayeredForest(observe(self.layers, self.leaves, self.output))
        if self.geometry is None or self.positions is None:
            return forest
        return PositionedForest(forest, self.geometry, self.positions)

    def batches(self) -> list[Self]:
        """Cut the images into runs that are worth solving together."""
        return self.split(len(split_batches(self.leaves)[0]))

    def split(self, size: int) -> list[Self]:
        """Cut the images into runs of a given size."""
        runs = (slice(first, first + size) for first in range(0, len(self.leaves), size))
        places = self.positions
        return [
            replace(
                self, leaves=self.leaves[run], positions=None if places is None else places[run]
            )
            for run in runs
        ]


def total_score(engine: EngineFactory, images: Images) -> Score:
    """Return the sum of the images' log-likelihoods."""
    return engine(images.network()).log_partition()


def each_score(engine: EngineFactory, images: Images) -> list[float]:
    """Return each image's log-likelihood, with as much work shared as the engine allows.

    Exact inference puts every image to one engine on the prior. An iterative method sweeps over
    the whole batch. Belief propagation then has each image's objective at hand; the others read it
    off by resuming from the image's part of the run.
    """
    singles = images.split(1)
    built = engine(singles[0].network())
    if isinstance(built, ExactInference):
        prior = LayeredForest(images.layers)
        solver = engine(prior).solver
        return [solver.log_partition(_evidence(prior, single)) for single in singles]
    if isinstance(built.solver, SweepSolver):
        with suppress(ImpossibleEvidenceError):  # the loop below then finds which
            run = _settle(engine, images, None)
            if isinstance(run, PropagationRun):
                return list(run.messages.summarise_copies(len(singles))[1])
            return [
                _settle(engine, single, _part(run.state(), index, len(singles))).objective()
                for index, single in enumerate(singles)
            ]
    return [total_score(engine, single) for single in singles]


def marginals(engine: EngineFactory, images: Images) -> FloatArray:
    """Return the (N, n, K) posterior marginals of the leaves."""
    posterior = engine(images.network()).infer()
    return posterior.marginals.reshape(*images.leaves.shape[:2], -1)


def filled(engine: EngineFactory, images: Images) -> Leaves:
    """Return each pixel's posterior mean under a Gaussian output, or else its likeliest state."""
    beliefs = marginals(engine, images)
    if images.output is None:
        return beliefs.argmax(axis=2).astype(np.int32)
    pixels = pixels_of(images.leaves)
    return images.output.filled(pixels, beliefs.reshape(len(pixels), -1).T)


def _evidence(prior: LayeredForest, image: Images) -> Evidence:
    """Return one image as evidence on the prior, whose first variables are the leaves."""
    states = np.full(len(prior), FREE)
    if image.leaves.ndim == 3:
        logs = log_evidence(image.leaves, prior.n_states, image.output)
        return Evidence(states, dict(enumerate(logs.T.copy())))
    states[: image.leaves.size] = image.leaves[0]
    return Evidence(states)


def _settle(engine: EngineFactory, images: Images, state: object) -> Run:
    """Sweep to convergence, and return the run."""
    network = images.network()
    solver = engine(network).solver
    assert isinstance(solver, SweepSolver)
    run, outcome = solver.solve(Evidence.parse(network.domain), state)
    warn_unconverged(outcome, solver.engine.tol, solver.method)
    return run


def _part(state: _State, index: int, n_images: int) -> _State:
    """Return one image's part of a run's state, in whose arrays the last axis is over nodes."""
    if isinstance(state, np.ndarray):
        n_nodes = state.shape[-1] // n_images
        return cast(_State, state[..., index * n_nodes : (index + 1) * n_nodes].copy())
    if isinstance(state, list | tuple):
        parts = [_part(item, index, n_images) for item in state]
        return cast(_State, getattr(state, "_make", type(state))(parts))
    return state
