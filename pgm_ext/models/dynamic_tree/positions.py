"""The position-encoding dynamic tree."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import networkx as nx
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pgm_ext._utils.checks import as_floats, check_count, check_memory
from pgm_ext._utils.convergence import warn
from pgm_ext._utils.frames import align
from pgm_ext._utils.parallel import parallel_map
from pgm_ext._utils.types import FloatArray, Kind, Seed, State
from pgm_ext.errors import ApproximationWarning, ImpossibleEvidenceError
from pgm_ext.inference.engines.variational import StructuredMeanField
from pgm_ext.inference.forest.fixed import draw_prior
from pgm_ext.inference.forest.positions import OBSTACLE
from pgm_ext.inference.results import Score
from pgm_ext.learning.em import (
    EngineFactory,
    ExpectationMaximization,
    check_em,
    check_engine,
    weakest_kind,
)
from pgm_ext.models.dynamic_tree.geometry import (
    PositionParameters,
    build_geometry,
    draw_positions,
    least_variance,
    pixel_grid,
    read_positions,
    stated_axes,
)
from pgm_ext.models.dynamic_tree.leaves import find_labels, read_leaves
from pgm_ext.models.dynamic_tree.model import DynamicTree, Sample
from pgm_ext.models.dynamic_tree.position_training import Batch, PositionTraining, pair_batches
from pgm_ext.models.dynamic_tree.training import Training
from pgm_ext.networks.forest_layers import ForestState, repeat_layers
from pgm_ext.networks.forest_positions import PositionedForest


class PositionEncodingDynamicTree(DynamicTree):
    """A `DynamicTree` whose nodes have positions, so that parents move to their children.

    A node lies at N(its parent's position, its layer's covariance), and a root at a broad Gaussian
    (after Storkey and Williams, 2003). The leaves' positions are observed, so a likelihood is a
    density over those as well as a probability of the states. With no position observed, as in
    the model's pgmpy face, it is the plain dynamic tree.

    Wherever a method takes `positions`, they have the model's `shape` and a further axis of D,
    which may be left out if D is 1. NaN or a mask marks a leaf whose position is unknown.

    Parameters
    ----------
    shape, n_states, span, roots, labels, seed
        As in `DynamicTree`.
    positions
        Where the leaves are unless a call says otherwise; by default at their indices, as (row,
        column). They set the scale of the first covariances.

    Attributes
    ----------
    parameters_
        A `PositionParameters`, which adds `covariances`, `root_means` and `root_covariances`.
    trace_, kind_, converged_
        As in `DynamicTree`.

    Examples
    --------
    >>> from pgm_ext.inference import StructuredMeanField
    >>> model = PositionEncodingDynamicTree(shape=(4,), n_states=2)
    >>> posterior = StructuredMeanField(model.given([0, 0, 1, 1])).infer()
    >>> posterior.positions[1].round().tolist()
    [[1.0], [2.0]]
    """

    parameters_: PositionParameters
    _origin: PositionParameters
    _read_only = (*DynamicTree._read_only, "positions")

    def __init__(
        self,
        shape: int | Sequence[int],
        n_states: int = 2,
        *,
        span: int = 2,
        roots: bool = True,
        labels: Iterable[State] | None = None,
        positions: Any = None,
        seed: Seed = 0,
    ) -> None:
        super().__init__(shape, n_states, span=span, roots=roots, labels=labels, seed=seed)
        self._place(positions)

    @classmethod
    def from_parameters(
        cls,
        affinities: Any,
        cpts: Any,
        root_priors: Any,
        covariances: Any = None,
        root_means: Any = None,
        root_covariances: Any = None,
        *,
        positions: Any = None,
        shape: Sequence[int] | None = None,
        labels: Iterable[State] | None = None,
        seed: Seed = 0,
    ) -> Self:
        """Return the model with the given layers and parameters.

        Parameters
        ----------
        affinities, cpts, root_priors, shape, labels, seed
            As in `DynamicTree.from_parameters`.
        covariances
            Of a node about its parent: a variance or a (D, D) matrix, per layer below the top or
            one for all. By default they suit the leaves' positions.
        root_means, root_covariances
            Of a root: (D,), and a variance or (D, D), per layer or one for all. By default those
            of the leaves' positions.
        positions
            As in the constructor.
        """
        model = super().from_parameters(
            affinities, cpts, root_priors, shape=shape, labels=labels, seed=seed
        )
        model._place(
            positions,
            covariances=covariances,
            root_means=root_means,
            root_covariances=root_covariances,
        )
        return model

    def _place(self, positions: Any, **parts: Any) -> None:
        """Add a geometry to the plain tree's parameters."""
        self._stated = {name: as_floats(x, name) for name, x in parts.items() if x is not None}
        n_axes, usual = stated_axes(self._stated), None
        if positions is not None:
            usual = read_positions(positions, self.shape, n_axes)
        elif n_axes in (None, len(self.shape)):
            usual = pixel_grid(self.shape)[None]
        geometry = build_geometry(self.parameters_, usual, self._stated)
        self._origin = self.__dict__["parameters_"] = PositionParameters.of(
            self.parameters_, geometry, None if usual is None else usual[0]
        )

    def fit(
        self,
        images: Any,
        estimator: ExpectationMaximization | None = None,
        *,
        positions: Any = None,
        warm_start: bool = False,
    ) -> Self:
        """Learn the tables, root priors and links' covariances by EM, and return the model.

        The affinities are learned too if the positions differ between images.

        Parameters
        ----------
        images, warm_start
            As in `DynamicTree.fit`.
        estimator
            Its E-step is by default belief propagation. A mean field guarantees progress on a
            bound, but the bound can prefer tables with no dependence at all.
        positions
            One set, which becomes the model's default, or one per image. Unless `warm_start` is
            set, they give the scale of any Gaussians that `from_parameters` did not state.
        """
        check_em(estimator)
        origin = self.parameters_ if warm_start else self._origin
        origin = replace(origin, labels=origin.labels or find_labels(images, origin))
        leaves = read_leaves(images, origin, "images", several=True)
        if positions is None or warm_start:
            places = self._positions(positions, origin, len(leaves))
        else:
            places = read_positions(positions, self.shape, stated_axes(self._stated), len(leaves))
            origin = PositionParameters.of(
                origin, build_geometry(origin, places, self._stated), None
            )
        if shared := np.array_equal(places[:-1], places[1:], equal_nan=True):
            origin = replace(origin, positions=places[0])
        # A floor above the starting point would cost the first step its guarantee of progress.
        floor = np.linalg.eigvalsh(origin.covariances).min(initial=least_variance(places))
        discrete = Training.on(origin, len(leaves), jitter=not warm_start)
        task = PositionTraining(discrete, floor, holds_affinities=shared)
        estimator = estimator or ExpectationMaximization()
        return self._adopt(estimator.run(task, pair_batches(leaves, places), self.seed))

    def given(self, leaves: Any, positions: Any = None) -> PositionedForest:
        """Return the network over every node and choice, given one image and where its leaves are.

        `StructuredMeanField`, `MeanField`, `LoopyBeliefPropagation` and `AutoInference` run on it,
        and their posteriors have `positions` and `position_covariances`. Other engines refuse it.
        """
        index = leaves.index if isinstance(leaves, pd.Series | pd.DataFrame) else None
        places = self._positions(align(positions, index, "positions"), self.parameters_, None)
        return PositionedForest(super().given(leaves), self.parameters_.geometry, places)

    def score(
        self,
        images: Any,
        *,
        positions: Any = None,
        engine: EngineFactory | None = None,
        n_jobs: int | None = None,
    ) -> Score:
        """Return the mean log density of some images and their positions: a float with a `kind`.

        It is not comparable with the score of a `DynamicTree`. By default it is the structured
        lower bound, with an `ApproximationWarning`. `positions` are one set or one per image; the
        other arguments are those of `DynamicTree.score`.
        """
        check_engine(engine)
        leaves = read_leaves(images, self.parameters_, "images", several=True)
        batches = pair_batches(leaves, self._positions(positions, self.parameters_, len(leaves)))
        task = partial(_log_density, self.parameters_, engine or StructuredMeanField)
        totals, kinds = zip(*parallel_map(task, batches, n_jobs, "Images"), strict=True)
        if engine is None:
            warn(f"This score is a lower bound: {OBSTACLE}.", ApproximationWarning)
        return Score(math.fsum(totals) / len(leaves), weakest_kind(kinds))

    def sample(
        self,
        n_images: int,
        seed: Seed = None,
        *,
        return_forests: bool = False,
        return_positions: bool = False,
    ) -> Any:
        """Draw images, as in `DynamicTree.sample`; the nodes of any forests have a `position`.

        With `return_positions`, the result is a tuple of the images, the forests if those are asked
        for, and last the leaves' positions, (n_images, *shape, D). They lie on no grid.
        """
        n_images, parameters = check_count(n_images, "n_images"), self.parameters_
        if not (return_forests or return_positions):
            return super().sample(n_images, seed)
        per_leaf = (2500 if return_forests else 400) + 16 * self.n_states
        per_leaf += 48 * parameters.geometry.n_axes
        check_memory(per_leaf * n_images * math.prod(self.shape), f"{n_images:,} samples")
        rng, layers = np.random.default_rng(seed), repeat_layers(self.prior.layers, n_images)
        state = draw_prior(layers, rng)
        drawn = draw_positions(layers, state.choices, parameters.geometry, rng)
        names = pd.Series(list(parameters.labels or range(self.n_states))).to_numpy()
        images = names[state.states[-1].reshape(n_images, *self.shape)]
        positions = drawn[-1].reshape(*images.shape, -1)
        if not return_forests:
            return images, positions
        forests = [self._forest(state, drawn, index) for index in range(n_images)]
        return (images, forests, positions) if return_positions else Sample(images, forests)

    def _forest(self, state: ForestState, positions: list[FloatArray], index: int) -> nx.DiGraph:
        """Return the graph of one among several images that were drawn as one forest."""
        spans = [slice(index * x.n_nodes, (index + 1) * x.n_nodes) for x in self.prior.layers]

        def own(arrays: Sequence[NDArray[Any]]) -> tuple[NDArray[Any], ...]:
            return tuple(array[span] for array, span in zip(arrays, spans, strict=True))

        graph = self.prior.to_digraph(ForestState(own(state.choices), own(state.states)))
        places = np.vstack(own(positions))
        nx.set_node_attributes(graph, dict(zip(graph, places, strict=True)), "position")
        return graph

    def _positions(
        self, positions: Any, parameters: PositionParameters, n_images: int | None
    ) -> FloatArray:
        """Return the caller's positions, or else the usual ones, as `read_positions` does."""
        if positions is not None:
            return read_positions(positions, self.shape, parameters.geometry.n_axes, n_images)
        if parameters.positions is None:
            raise ValueError(
                "Pass positions=. This model has no default ones, because it was fitted to "
                "positions that differ by image, or its Gaussians do not have the grid's axes."
            )
        return parameters.positions[None]


def _log_density(
    parameters: PositionParameters, engine: EngineFactory, batch: Batch
) -> tuple[float, Kind | None]:
    try:
        result = engine(batch.network(parameters)).infer()
    except ImpossibleEvidenceError:
        return -math.inf, "exact"
    assert result.log_partition is not None  # no sampler runs on this form
    return result.log_partition, result.kind
