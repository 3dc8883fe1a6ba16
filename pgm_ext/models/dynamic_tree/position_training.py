"""The two steps of EM for a position-encoding dynamic tree.

Beyond the plain tree's steps, a layer's links get the covariance

    Σ q(z_i = c) E[(r_i - r_c)(r_i - r_c)ᵀ] / Σ q(z_i = c),

where r is a position and both sums run over the layer's nodes i and their candidates c.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from pgm_ext._utils.types import FloatArray
from pgm_ext.errors import ImpossibleEvidenceError
from pgm_ext.inference.engines.variational import LoopyBeliefPropagation
from pgm_ext.inference.forest.gaussians import Scatter
from pgm_ext.inference.solver import Expectations, WarmStart
from pgm_ext.learning.em import EngineFactory
from pgm_ext.models.dynamic_tree.geometry import PositionParameters
from pgm_ext.models.dynamic_tree.leaves import Leaves, observe, training_batches
from pgm_ext.models.dynamic_tree.training import E_STEP_TOL, Training, TreeCounts
from pgm_ext.networks.forest import LayeredForest
from pgm_ext.networks.forest_positions import PositionedForest

# Updates of the positions in an E-step, each after several passes of messages.
_RESUMED_SWEEPS, _FRESH_SWEEPS = 2, 10
_FEWEST_LINKS = 1e-9  # expected, from which a layer's covariance is learned


class Batch(NamedTuple):
    """Images that are solved as one forest."""

    leaves: Leaves
    positions: FloatArray  # (N, n, D)

    def network(self, parameters: PositionParameters) -> PositionedForest:
        """Return the network of these images."""
        layers = observe(parameters.layers(), self.leaves, parameters.output)
        forest = LayeredForest(layers, parameters.labels)
        return PositionedForest(forest, parameters.geometry, self.positions)


def pair_batches(leaves: Leaves, positions: FloatArray, n_states: int) -> list[Batch]:
    """Cut images into batches, with the positions of each or one set for all."""
    each = np.broadcast_to(positions, (len(leaves), *positions.shape[1:]))
    return list(map(Batch, training_batches(leaves, n_states), training_batches(each, n_states)))


@dataclass(frozen=True, eq=False)
class PositionTraining:
    """The `EMTask` that adds the links' covariances to what `discrete` learns.

    Attributes
    ----------
    floor
        The least eigenvalue of a covariance.
    holds_affinities
        Whether the affinities stay as they are. Where all images share their positions, learning
        them would only memorise the one tree that explains those best.
    """

    discrete: Training
    floor: float
    holds_affinities: bool

    def size(self, batch: Batch) -> float:
        """Count the leaves."""
        return self.discrete.size(batch.leaves)

    def initial(self, batches: Sequence[Batch], rng: np.random.Generator) -> PositionParameters:
        """Return the origin, with the tables that `discrete` starts from."""
        return cast(PositionParameters, self.discrete.initial([x.leaves for x in batches], rng))

    def expect(
        self,
        parameters: PositionParameters,
        batch: Batch,
        engine: EngineFactory | None,
        start: WarmStart | None,
    ) -> Expectations[tuple[TreeCounts, Scatter], WarmStart]:
        """Run the engine, by default belief propagation, on the batch as one forest."""
        max_iter = _FRESH_SWEEPS if start is None else _RESUMED_SWEEPS
        engine = engine or partial(LoopyBeliefPropagation, max_iter=max_iter, tol=E_STEP_TOL)
        try:
            result = engine(batch.network(parameters)).expect(start=start)
        except ImpossibleEvidenceError as error:
            error.add_note("That is an image's, under the parameters that fit starts from.")
            raise
        forest, scatter = result.statistics
        counts = TreeCounts.of(forest, len(batch.leaves)).with_output(
            parameters, batch.leaves, forest
        )
        state = result.state if self.discrete.resumes else None
        result = result._replace(statistics=(counts, scatter), state=state)
        return self.discrete.penalised(result, parameters, len(batch.leaves))

    def maximize(
        self, parameters: PositionParameters, statistics: tuple[TreeCounts, Scatter]
    ) -> PositionParameters:
        """Give each layer the mean square of its links; clipping keeps that the best allowed."""
        counts, (n_links, squares) = statistics
        covariances, used = parameters.covariances.copy(), n_links > _FEWEST_LINKS
        values, axes = np.linalg.eigh(squares[used] / n_links[used, None, None])
        clipped = (axes * values.clip(self.floor)[:, None]) @ axes.mT
        covariances[used] = (clipped + clipped.mT) / 2
        learned = cast(PositionParameters, self.discrete.maximize(parameters, counts))
        affinities = (parameters if self.holds_affinities else learned).affinities
        return replace(learned, affinities=affinities, covariances=covariances)
