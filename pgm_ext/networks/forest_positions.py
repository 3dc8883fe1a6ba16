"""The layered forest whose nodes also have Gaussian positions."""

from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from pgm_ext._utils.checks import check_shape, read_only
from pgm_ext._utils.types import FloatArray
from pgm_ext.networks.forest import LayeredForest
from pgm_ext.networks.lazy import ArrayNetwork


@dataclass(frozen=True, eq=False)
class Geometry:
    """Where the nodes of L layers lie in D dimensions, top first.

    Attributes
    ----------
    covariances
        (L - 1, D, D): of a node about its parent, per layer below the top.
    root_means, root_covariances
        (L, D) and (L, D, D): of a node that has no parent.
    """

    covariances: FloatArray
    root_means: FloatArray
    root_covariances: FloatArray

    def __post_init__(self) -> None:
        for array in (self.covariances, self.root_means, self.root_covariances):
            read_only(array)

    @property
    def n_axes(self) -> int:
        """D."""
        return self.root_means.shape[1]


class PositionedForest(ArrayNetwork):
    """The variables of a `LayeredForest`, weighted by the density of its leaves' positions.

    Integrating out the hidden positions couples all the choices of parent, so this network has no
    factors. It holds a `LayeredForest` rather than being one, so that nothing written for that
    form can run here and overlook the positions.

    Parameters
    ----------
    forest
        The choices and states, of one image or of several as in `repeat_layers`.
    geometry
        The Gaussians of the positions.
    positions
        (n_images, n_leaves, D), with NaN where a leaf's position is unknown.
    """

    def __init__(self, forest: LayeredForest, geometry: Geometry, positions: FloatArray) -> None:
        n_layers, n_axes = len(forest.layers), geometry.n_axes
        check_shape(geometry.covariances, "covariances", (n_layers - 1, n_axes, n_axes))
        check_shape(geometry.root_covariances, "root_covariances", (n_layers, n_axes, n_axes))
        check_shape(positions, "positions", (None, None, n_axes))
        if np.prod(positions.shape[:2]) != forest.layers[-1].n_nodes:
            raise ValueError(f"positions must cover the {forest.layers[-1].n_nodes} leaves.")
        self.forest, self.geometry, self.positions = forest, geometry, positions
        super().__init__(forest.domain)

    def factor_scopes(self) -> NoReturn:
        """Refuse, as every engine that works on factor tables must then do."""
        raise TypeError(
            "A forest with positions has no discrete factors. Use StructuredMeanField, MeanField, "
            "LoopyBeliefPropagation or AutoInference of pgm_ext.inference; or, to leave the "
            "positions out, the network's .forest."
        )

    log_tables = factor_scopes
