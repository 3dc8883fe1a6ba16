"""The position-encoding dynamic tree."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self, TypeAlias, TypeVar, cast

import networkx as nx
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from pgm_ext._utils.checks import as_floats, check_count, check_memory
from pgm_ext._utils.frames import align
from pgm_ext._utils.types import FloatArray, IntArray, Seed, State
from pgm_ext.inference.engines.variational import LoopyBeliefPropagation, StructuredMeanField
from pgm_ext.inference.forest.fixed import draw_prior
from pgm_ext.inference.forest.positions import OBSTACLE
from pgm_ext.inference.results import Score
from pgm_ext.learning.em import (
    EngineFactory,
    ExpectationMaximization,
    Fit,
)
from pgm_ext.models.dynamic_tree import queries
from pgm_ext.models.dynamic_tree.geometry import (
    PositionParameters,
    build_geometry,
    draw_positions,
    least_variance,
    pixel_grid,
    read_positions,
    stated_axes,
)
from pgm_ext.models.dynamic_tree.leaves import ImageLike, ImagesLike, is_stack
from pgm_ext.models.dynamic_tree.model import DynamicTree, Sample, choose_estimator
from pgm_ext.models.dynamic_tree.parameters import OutputName, ShapeLike, TablesLike, TreeParameters
from pgm_ext.models.dynamic_tree.position_training import PositionTraining, pair_batches
from pgm_ext.models.dynamic_tree.queries import Images
from pgm_ext.networks.forest_layers import ForestState, repeat_layers
from pgm_ext.networks.forest_positions import PositionedForest

Drawn: TypeAlias = NDArray[np.generic]
_Array = TypeVar("_Array", IntArray, FloatArray)

# The memory per leaf of a sample: with its forest or without, and for each state and axis.
_FOREST_BYTES, _LEAF_BYTES, _STATE_BYTES, _AXIS_BYTES = 2500, 400, 16, 48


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
    shape, n_states, span, roots, tied, output, labels, seed
        As in `DynamicTree`.
    positions
        Where the leaves are unless a call says otherwise; by default at their indices, as (row,
        column). They set the scale of the first covariances.

    Attributes
    ----------
    parameters_
        A `PositionParameters`, which adds `covariances`, `root_means` and `root_covariances`.
    trace_, n_iter_, converged_, kind_
        As in `DynamicTree`.

    References
    ----------
    Storkey, A. J. and Williams, C. K. I. (2003). Image modeling with position-encoding dynamic
    trees. IEEE Transactions on Pattern Analysis and Machine Intelligence, 25(7).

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
    positions: FloatArray | None

    def __init__(
        self,
        shape: ShapeLike,
        n_states: int | Sequence[int] = 2,
        *,
        span: int = 2,
        roots: bool = True,
        tied: bool = True,
        output: OutputName = "categorical",
        labels: Iterable[State] | None = None,
        positions: ArrayLike | None = None,
        seed: Seed = 0,
    ) -> None:
        super().__init__(
            shape,
            n_states,
            span=span,
            roots=roots,
            tied=tied,
            output=output,
            labels=labels,
            seed=seed,
        )
        self._place(positions)

    @classmethod
    def from_parameters(
        cls,
        affinities: Iterable[ArrayLike],
        cpts: TablesLike,
        root_priors: TablesLike,
        covariances: ArrayLike | None = None,
        root_means: ArrayLike | None = None,
        root_covariances: ArrayLike | None = None,
        *,
        output_means: ArrayLike | None = None,
        output_covariances: ArrayLike | None = None,
        positions: ArrayLike | None = None,
        shape: ShapeLike | None = None,
        labels: Iterable[State] | None = None,
        seed: Seed = 0,
    ) -> Self:
        """Return the model with the given layers and parameters.

        Parameters
        ----------
        affinities, cpts, root_priors, output_means, output_covariances, shape, labels, seed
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
            affinities,
            cpts,
            root_priors,
            output_means=output_means,
            output_covariances=output_covariances,
            shape=shape,
            labels=labels,
            seed=seed,
        )
        model._place(
            positions,
            covariances=covariances,
            root_means=root_means,
            root_covariances=root_covariances,
        )
        return model

    def _place(self, positions: ArrayLike | None, **parts: ArrayLike | None) -> None:
        """Add a geometry to the plain tree's parameters."""
        stated = {name: as_floats(x, name) for name, x in parts.items() if x is not None}
        n_axes, usual = stated_axes(stated), None
        if positions is not None:
            usual = read_positions(positions, self.shape, n_axes)
        elif n_axes in (None, len(self.shape)):
            usual = pixel_grid(self.shape)[None]
        geometry = build_geometry(self._origin, usual, stated)
        origin = PositionParameters.of(self._origin, geometry, None if usual is None else usual[0])
        self._begin_at(origin, stated)

    def _begin_at(self, origin: PositionParameters, stated: dict[str, FloatArray]) -> None:
        """Start from a geometry, of which the user chose the `stated` parts."""
        self._origin, self._stated, usual = origin, stated, origin.positions
        self._hold(origin)
        if usual is None or np.array_equal(usual, pixel_grid(self.shape)):
            self.positions = None
        else:
            self.positions = usual.reshape(*self.shape, -1)

    def _rebuilt(self, options: Mapping[str, Any]) -> Self:
        model = super()._rebuilt(options)
        if self.span is None:
            model._place(options["positions"], **self._stated)
        return model

    def fit(
        self,
        images: ImagesLike,
        estimator: ExpectationMaximization | None = None,
        *,
        positions: ArrayLike | None = None,
        warm_start: bool = False,
    ) -> Self:
        """Learn the tables, any output and the links' covariances by EM, and return the model.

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
        estimator = choose_estimator(estimator)
        discrete, leaves = self._training(images, warm_start)
        origin = cast(PositionParameters, discrete.origin)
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
        task = PositionTraining(replace(discrete, origin=origin), floor, holds_affinities=shared)
        fit = estimator.run(task, pair_batches(leaves, places, max(origin.sizes)), self.seed)
        return self.adopt(cast("Fit[TreeParameters]", fit), kind_=fit.kind)

    def given(self, leaves: ImageLike, positions: ArrayLike | None = None) -> PositionedForest:
        """Return the network over every node and choice, given one image and where its leaves are.

        `StructuredMeanField`, `MeanField`, `LoopyBeliefPropagation` and `AutoInference` run on it,
        and their posteriors have `positions` and `position_covariances`. Other engines refuse it.
        """
        places = self._positions(_aligned(positions, leaves), self.parameters_, None)
        return PositionedForest(super().given(leaves), self.parameters_.geometry, places)

    def score(
        self,
        images: ImagesLike,
        *,
        positions: ArrayLike | None = None,
        engine: EngineFactory | None = None,
        n_jobs: int | None = None,
    ) -> Score:
        """Return the mean log density of some images and their positions: a float with a `kind`.

        It is not comparable with the score of a `DynamicTree`. By default it is the structured
        lower bound, with an `ApproximationWarning`. `positions` are one set or one per image; the
        other arguments are those of `DynamicTree.score`.
        """
        return self._score(self._read(images, positions), engine, n_jobs)

    def score_samples(
        self,
        images: ImagesLike,
        *,
        positions: ArrayLike | None = None,
        engine: EngineFactory | None = None,
        n_jobs: int | None = None,
    ) -> FloatArray:
        """Return the log density of each image and its positions, with the options of `score`."""
        read = self._read(images, positions)
        return np.concatenate(self._each(queries.each_score, read, engine, n_jobs))

    def predict_proba(
        self,
        images: ImagesLike,
        *,
        positions: ArrayLike | None = None,
        engine: EngineFactory | None = None,
        n_jobs: int | None = None,
    ) -> FloatArray:
        """Return the posterior of each pixel's state, as (n_images, *shape, K).

        By default it is that of belief propagation, with an `ApproximationWarning`. The other
        arguments are those of `score`.
        """
        return self._marginals(self._read(images, positions), engine, n_jobs)

    def impute(
        self,
        image: ImagesLike,
        *,
        positions: ArrayLike | None = None,
        engine: EngineFactory | None = None,
        n_jobs: int | None = None,
    ) -> Drawn:
        """Fill in missing pixels as `DynamicTree.impute` does, given where the leaves are.

        The options are those of `predict_proba`.
        """
        several = is_stack(image, self.parameters_, "image")
        places = positions if several else _aligned(positions, image)
        filled = self._filled(self._read(image, places, several=several), engine, n_jobs)
        return filled if several else filled[0]

    def sample(  # type: ignore[override]
        self,
        n_images: int,
        seed: Seed = None,
        *,
        return_forests: bool = False,
        return_positions: bool = False,
    ) -> Drawn | Sample | tuple[Drawn, FloatArray] | tuple[Drawn, list[nx.DiGraph], FloatArray]:
        """Draw images, as in `DynamicTree.sample`; the nodes of any forests have a `position`.

        With `return_positions`, the result is a tuple of the images, the forests if those are asked
        for, and last the leaves' positions, (n_images, *shape, D). They lie on no grid.
        """
        n_images, parameters = check_count(n_images, "n_images"), self.parameters_
        if not (return_forests or return_positions):
            return super().sample(n_images, seed)
        per_leaf = (_FOREST_BYTES if return_forests else _LEAF_BYTES) + self._pixel_bytes()
        per_leaf += _STATE_BYTES * max(parameters.sizes)
        per_leaf += _AXIS_BYTES * parameters.geometry.n_axes
        check_memory(per_leaf * n_images * math.prod(self.shape), f"{n_images:,} samples")
        rng, layers = self.generator(seed), repeat_layers(self.prior.layers, n_images)
        state = draw_prior(layers, rng)
        drawn = draw_positions(layers, state.choices, parameters.geometry, rng)
        images = self._draw_pixels(state.states[-1].reshape(n_images, *self.shape), rng)
        positions = drawn[-1].reshape(n_images, *self.shape, -1)
        if not return_forests:
            return images, positions
        forests = [self._forest(state, drawn, index) for index in range(n_images)]
        return (images, forests, positions) if return_positions else Sample(images, forests)

    def _forest(self, state: ForestState, positions: list[FloatArray], index: int) -> nx.DiGraph:
        """Return the graph of one among several images that were drawn as one forest."""
        spans = [slice(index * x.n_nodes, (index + 1) * x.n_nodes) for x in self.prior.layers]

        def own(arrays: Sequence[_Array]) -> tuple[_Array, ...]:
            return tuple(array[span] for array, span in zip(arrays, spans, strict=True))

        graph = self.prior.to_digraph(ForestState(own(state.choices), own(state.states)))
        places = np.vstack(own(positions))
        nx.set_node_attributes(graph, dict(zip(graph, places, strict=True)), "position")
        return graph

    def _read(
        self, images: ImagesLike, positions: ArrayLike | None = None, *, several: bool = True
    ) -> Images:
        plain = super()._read(images, several=several)
        places = self._positions(positions, self.parameters_, len(plain.leaves))
        each = np.broadcast_to(places, (len(plain.leaves), *places.shape[1:]))
        return replace(plain, geometry=self.parameters_.geometry, positions=each)

    def _plan(self, *, scoring: bool = True) -> tuple[EngineFactory, str | None]:
        if scoring:
            return StructuredMeanField, f"This score is a lower bound: {OBSTACLE}."
        return LoopyBeliefPropagation, f"This is an approximation: {OBSTACLE}."

    def _positions(
        self, positions: ArrayLike | None, parameters: PositionParameters, n_images: int | None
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


def _aligned(positions: ArrayLike | None, image: ImagesLike) -> ArrayLike | None:
    """Put one image's positions in the order of its index, if pandas holds both."""
    index = image.index if isinstance(image, pd.Series | pd.DataFrame) else None
    return align(positions, index, "positions")
