"""The Gaussians of a position-encoding tree: the checks on a user's own, defaults, and draws."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from pgm_ext._kernels import forest_sweeps
from pgm_ext._utils.checks import (
    as_covariance,
    as_floats,
    check_count,
    check_entries,
    check_memory,
    check_shape,
    read_only,
)
from pgm_ext._utils.stored import check_array, check_reals
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.inference.forest.gaussians import Positions
from pgm_ext.models.dynamic_tree.parameters import TreeParameters
from pgm_ext.networks.forest_layers import ForestLayer, repeat_layers
from pgm_ext.networks.forest_positions import Geometry

_MOST_SURVEYED_LEAVES, _MOST_SURVEYED_IMAGES = 2**16, 64
_MOST_SPACINGS = 2**10  # measured in one image
_CELL_VARIANCE = 1 / 12  # of a uniform distribution of width 1
_COVARIANCE_COPIES = 4  # the (D, D) matrices that inference holds for each leaf


@dataclass(frozen=True, eq=False, kw_only=True)
class PositionParameters(TreeParameters):
    """`TreeParameters`, with the attributes of a `Geometry` and the leaves' usual place.

    Attributes
    ----------
    positions
        (n_leaves, D): the positions of an image that comes without any; or None.
    """

    covariances: FloatArray
    root_means: FloatArray
    root_covariances: FloatArray
    positions: FloatArray | None

    def __post_init__(self) -> None:
        super().__post_init__()
        for array in (self.covariances, self.root_means, self.root_covariances, self.positions):
            if array is not None:
                read_only(array)

    @classmethod
    def of(cls, tree: TreeParameters, geometry: Geometry, positions: FloatArray | None) -> Self:
        """Join the parts."""
        own = {field.name: getattr(tree, field.name) for field in fields(TreeParameters)}
        return cls(**own, **vars(geometry), positions=positions)

    def check(self) -> None:
        """Refuse invalid Gaussians and positions too."""
        super().check()
        n_layers, n_axes = check_reals(self.root_means, "root_means", (len(self.shapes), None))
        check_count(n_axes, "The number of axes")
        for name, n in (("covariances", n_layers - 1), ("root_covariances", n_layers)):
            check_reals(getattr(self, name), name, (n, n_axes, n_axes))
            as_covariance(getattr(self, name), name, n_axes, stack=(n,))
        if self.positions is not None:
            n_leaves = math.prod(self.shapes[-1])
            check_array(self.positions, "positions", (n_leaves, n_axes), [np.float64])
            read_positions(self.positions, (n_leaves,), n_axes)

    @property
    def geometry(self) -> Geometry:
        """The Gaussians alone."""
        return Geometry(self.covariances, self.root_means, self.root_covariances)


def pixel_grid(shape: tuple[int, ...]) -> FloatArray:
    """Return the (n_leaves, len(shape)) indices of the leaves."""
    return np.indices(shape, dtype=float).reshape(len(shape), -1).T


def read_positions(
    value: ArrayLike, shape: tuple[int, ...], n_axes: int | None, n_images: int | None = None
) -> FloatArray:
    """Return the positions of one image or each of `n_images`, as (1 or n_images, n_leaves, D).

    `n_axes` is D, if that is settled. For D = 1 the last axis may be left out.
    """
    array = as_floats(value, "positions", missing=True)
    layouts = [shape] if n_images is None else [shape, (n_images, *shape)]
    if array.shape in layouts and array.shape[:-1] not in layouts and n_axes in (None, 1):
        array = array[..., None]
    if array.shape[:-1] not in layouts or n_axes not in (None, array.shape[-1]) or not array.size:
        wanted = " or ".join(str((*layout, n_axes or "D")) for layout in layouts).replace("'", "")
        raise ValueError(f"positions must have shape {wanted}, not {array.shape}.")
    n_bytes = 8 * _COVARIANCE_COPIES * math.prod(shape) * array.shape[-1] ** 2
    check_memory(n_bytes, f"The covariances of positions with {array.shape[-1]:,} axes")
    missing = np.isnan(array)
    whole = missing.all(axis=-1, keepdims=True)
    check_entries(array, whole | ~missing, "positions", "missing in all of a leaf's axes or none")
    return array.reshape(-1, math.prod(shape), array.shape[-1])


def build_geometry(
    tree: TreeParameters, positions: FloatArray | None, stated: Mapping[str, FloatArray]
) -> Geometry:
    """Return the `stated` parts of a geometry, with the rest suited to (N, n, D) positions."""
    if positions is not None:
        parts, n_axes = vars(_suited_geometry(tree, positions)), positions.shape[-1]
    elif len(stated) == len(fields(Geometry)):
        parts, n_axes = {}, stated_axes(stated) or 1
    else:
        raise ValueError(
            f"The leaves' grid {tree.shapes[-1]} does not have the {stated_axes(stated)} axes of "
            f"{' and '.join(stated)}. Give positions, or all of covariances, root_means and "
            "root_covariances."
        )
    n_layers = len(tree.shapes)
    readers = {
        "covariances": (_read_covariances, n_layers - 1),
        "root_means": (_read_means, n_layers),
        "root_covariances": (_read_covariances, n_layers),
    }
    own = {
        name: read(stated[name], name, n, n_axes)
        for name, (read, n) in readers.items()
        if name in stated
    }
    return Geometry(**(parts | own))


def stated_axes(stated: Mapping[str, FloatArray]) -> int | None:
    """Return the D that some parts of a geometry imply, if they are more than variances."""
    for name, array in stated.items():
        if array.ndim >= (1 if name == "root_means" else 2):
            return int(array.shape[-1])
    return None


def least_variance(positions: FloatArray) -> float:
    """Return the variance of a cell as wide as the median distance between neighbouring leaves.

    A link narrower than that could thread a row of pixels and earn an unbounded density.
    """
    spacings = [np.zeros(0)]
    for image in _surveyed(positions):
        known = image[~np.isnan(image[:, 0])]
        if len(known) > 1:
            probes = known[:: math.ceil(len(known) / _MOST_SPACINGS)]
            index = KDTree(known, balanced_tree=False, compact_nodes=False)
            spacings.append(index.query(probes, k=[2])[0].ravel())
    distances = np.concatenate(spacings)
    if distances.any():
        return float(np.median(distances[distances > 0]) ** 2 * _CELL_VARIANCE)
    known = positions[~np.isnan(positions[..., 0])]
    extent = np.ptp(known, axis=0).max() / positions.shape[1] if len(known) else 0.0
    return float((extent or 1.0) ** 2 * _CELL_VARIANCE)


def draw_positions(
    layers: Sequence[ForestLayer],
    choices: Sequence[IntArray],
    geometry: Geometry,
    rng: np.random.Generator,
) -> list[FloatArray]:
    """Draw each layer's (n, D) positions, given a forest."""
    drawn: list[FloatArray] = []
    for depth, layer in enumerate(layers):
        noise = rng.standard_normal((layer.n_nodes, geometry.n_axes))
        own = noise @ np.linalg.cholesky(geometry.root_covariances[depth]).T
        own += geometry.root_means[depth]
        if depth:
            parents = layer.parents_of(choices[depth])
            steps = noise @ np.linalg.cholesky(geometry.covariances[depth - 1]).T
            own = np.where(parents[:, None] < 0, own, drawn[-1][parents] + steps)
        drawn.append(own)
    return drawn


def _suited_geometry(tree: TreeParameters, positions: FloatArray) -> Geometry:
    """Spread roots like all the leaves, and links as if each node lay amid its likely children."""
    known, n_layers = positions[~np.isnan(positions[..., 0])], len(tree.shapes)
    if not len(known):
        raise ValueError("positions are all missing, so they set no scale for the covariances.")
    centre = known[0] + (known - known[0]).mean(axis=0)
    floor = least_variance(positions) * np.eye(len(centre))
    spread = np.tile((known - centre).T @ (known - centre) / len(known) + floor, (n_layers, 1, 1))
    vague = Geometry(spread[1:], np.tile(centre, (n_layers, 1)), spread)
    surveyed = _surveyed(positions)
    layers = repeat_layers(tree.layers(), len(surveyed))
    priors = [forest_sweeps.softmax(layer.log_prior) for layer in layers]
    pooled = Positions(layers, vague, surveyed)
    pooled.pool(priors)
    n_links, squares = pooled.scatter(priors)
    covariances = squares / np.maximum(n_links, 1)[:, None, None] + floor
    # A link is no narrower than those below it, though a node with one child lies right on it.
    for depth in range(n_layers - 3, -1, -1):
        values, axes = np.linalg.eigh(covariances[depth + 1] - covariances[depth])
        covariances[depth] += (axes * values.clip(0)) @ axes.T
    # Distant candidates inflate that guess, and EM widens a link more readily than it narrows one.
    if n_layers > 1:
        covariances *= min(floor.trace() / _CELL_VARIANCE / covariances[-1].trace(), 1)
    return Geometry(covariances, vague.root_means, spread)


def _surveyed(positions: FloatArray) -> FloatArray:
    """Return a few evenly spaced images, which are enough to set a scale."""
    [usable] = np.nonzero(~np.isnan(positions[..., 0]).all(axis=1))
    n_kept = min(math.ceil(_MOST_SURVEYED_LEAVES / positions.shape[1]), _MOST_SURVEYED_IMAGES)
    return positions[usable[:: max(math.ceil(len(usable) / n_kept), 1)]]


def _read_means(array: FloatArray, name: str, n_layers: int, n_axes: int) -> FloatArray:
    check_shape(array, name, (n_layers, n_axes)[2 - min(array.ndim, 2) :])
    return np.broadcast_to(array, (n_layers, n_axes)).copy()


def _read_covariances(array: FloatArray, name: str, n_layers: int, n_axes: int) -> FloatArray:
    """Accept a variance or a matrix, for each layer or for all."""
    stack = (n_layers,) if array.ndim % 2 else ()
    matrices = as_covariance(array, name, n_axes, stack=stack)
    return np.broadcast_to(matrices, (n_layers, n_axes, n_axes)).copy()
