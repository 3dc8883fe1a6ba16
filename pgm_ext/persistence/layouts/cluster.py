"""The clusterers and the tracker."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pgm_ext._utils.checks import check_count, check_entries, check_number
from pgm_ext._utils.images import PixelRange
from pgm_ext.cluster import LBG, GaussianMeanShift, GaussianMixture, TreeClustering
from pgm_ext.cluster.gaussians import Choices
from pgm_ext.cluster.lbg import Codebook
from pgm_ext.cluster.mean_shift import MeanShiftParameters
from pgm_ext.cluster.mixture import MixtureParameters
from pgm_ext.cluster.tracking import N_LEVELS, Box, MeanShiftTracker
from pgm_ext.cluster.tracking import PARTS as TRACKED_PARTS
from pgm_ext.cluster.tree import TreeParameters
from pgm_ext.persistence.checks import (
    check_array,
    check_covariances,
    check_distributions,
    check_indices,
    check_reals,
    check_type,
    check_weights,
)
from pgm_ext.persistence.codec import Layout, attributes, estimator, record

_LEARNED = (
    "parameters_ labels_ cluster_centers_ converged_ n_iter_ n_features_in_ feature_names_in_ "
    "_columns"
)
_TRACKER_OPTIONS = "learning_rate scale_rate max_iter tol"


def _clusterer(
    tag: str, cls: type, options: str, learned: str, check: Callable[[Any, int], None]
) -> Layout:
    """Return a clusterer's layout; `check` takes the model and its number of features."""

    def check_fitted(model: Any) -> None:
        n_features = check_count(model.n_features_in_, "n_features_in_")
        n_clusters = _check_points(model.cluster_centers_, "cluster_centers_", n_features)
        check_indices(model.labels_, "labels_", (None,), n_clusters)
        if hasattr(model, "feature_names_in_"):
            check_array(model.feature_names_in_, "feature_names_in_", (n_features,), [object])
        if hasattr(model, "_columns"):
            check_type(model._columns, "columns", list)
        check(model, n_features)

    return estimator(tag, cls, options, f"{_LEARNED} {learned}", check_fitted)


def _check_points(points: Any, name: str, n_features: int) -> int:
    n_points, _ = check_reals(points, name, (None, n_features))
    return check_count(n_points, f"The number of {name}")


def _check_coordinates(fitted: Any, shape: tuple[int, ...]) -> None:
    """Check an origin, and a factor of `shape`: a matrix or its diagonal."""
    check_reals(fitted.origin, "origin", shape[:1])
    check_reals(fitted.factor, "factor", shape)
    diagonal = fitted.factor.diagonal() if len(shape) == 2 else fitted.factor
    check_entries(diagonal, diagonal > 0, "factor", "positive")


def _check_lbg(model: LBG, n_features: int) -> None:
    check_type(model.parameters_, "parameters_", Codebook)
    check_reals(model.parameters_.codewords, "codewords", model.cluster_centers_.shape)


def _check_mean_shift(model: GaussianMeanShift, n_features: int) -> None:
    fitted = model.parameters_
    check_type(fitted, "parameters_", MeanShiftParameters)
    check_count(model.max_iter, "max_iter")
    check_number(model.tol, "tol", minimum=1e-12, maximum=0.1)
    _check_coordinates(fitted, (n_features, n_features))
    n_modes = _check_points(fitted.modes, "modes", n_features)
    check_indices(fitted.clusters, "clusters", (n_modes,), len(model.cluster_centers_))
    if len(np.unique(fitted.clusters)) < len(model.cluster_centers_):
        raise ValueError("modes must hold one for each of cluster_centers_.")
    check_weights(fitted.weights, "weights", (_check_points(fitted.points, "points", n_features),))
    check_number(fitted.weights.max(), "The largest weight", above=0, maximum=1)
    check_entries(fitted.points, abs(fitted.points) < 1e100, "points", "under 1e100 in size")


def _mean_shift_parameters(**fields: Any) -> MeanShiftParameters:
    """Build the parameters; in a file without `clusters`, every mode is one."""
    fields.setdefault("clusters", np.arange(len(fields["modes"])))
    return MeanShiftParameters(**fields)


def _check_mixture(model: GaussianMixture, n_features: int) -> None:
    fitted, shape = model.parameters_, model.cluster_centers_.shape
    check_type(fitted, "parameters_", MixtureParameters)
    check_reals(fitted.means, "means", shape)
    check_distributions(fitted.weights, "weights", shape[:1])
    check_count(fitted.n_free, "n_free")
    if np.ndim(fitted.covariances) == 3:
        check_covariances(fitted.covariances, "covariances", (*shape, n_features))
    else:
        check_reals(fitted.covariances, "covariances", shape)
        check_entries(fitted.covariances, fitted.covariances > 0, "covariances", "positive")


def _check_tree(model: TreeClustering, n_features: int) -> None:
    fitted = model.parameters_
    check_type(fitted, "parameters_", TreeParameters)
    check_type(choices := fitted.choices, "choices", Choices)
    _check_coordinates(fitted, (n_features,) * min(max(np.ndim(fitted.factor), 1), 2))
    n_nodes = _check_points(choices.means, "means", n_features)
    shape = (n_nodes, n_features, n_features)[: max(np.ndim(choices.whiteners), 2)]
    check_reals(choices.whiteners, "whiteners", shape)
    check_reals(choices.log_scales, "log_scales", (n_nodes,), log_zero=True)
    check_indices(fitted.trees, "trees", (n_nodes,), len(model.cluster_centers_))
    check_reals(model.node_positions_, "node_positions_", (n_nodes, n_features))
    check_indices(model.node_parents_, "node_parents_", (n_nodes,), n_nodes, start=-1)
    check_indices(model.parents_, "parents_", model.labels_.shape, n_nodes)


def _describe_tracker(tracker: MeanShiftTracker) -> dict[str, Any]:
    return attributes(_TRACKER_OPTIONS)(tracker) | {
        "frame_shape": tracker._shape,
        "black": tracker._range.black,
        "white": tracker._range.white,
        "window": tracker._window,
        "velocity": tracker._velocity,
        "target": tracker._model,
        "background": tracker._background,
        "boxes": np.array(tracker.boxes, dtype=float),
        "similarities": np.array(tracker.similarities, dtype=float),
    }


def _tracker(**fields: Any) -> MeanShiftTracker:
    # A blank frame lets the constructor check the options.
    options = {name: fields[name] for name in _TRACKER_OPTIONS.split()}
    tracker = MeanShiftTracker(np.zeros((8, 8), np.uint8), (0, 0, 8, 8), **options)
    shape = tuple(check_count(side, "Each of frame_shape") for side in fields["frame_shape"])
    if len(shape) < 2 or shape[2:] not in ((), (1,), (3,), (4,)):
        raise ValueError(f"{shape} is not the shape of a frame.")
    n_channels = min((*shape, 1)[2], 3)
    n_bins = N_LEVELS[n_channels] ** n_channels
    check_reals(fields["window"], "window", (4,))
    check_number(fields["window"][2:].min(), "The window's side", above=0)
    check_reals(fields["velocity"], "velocity", (2,))
    check_weights(fields["target"], "target", (len(TRACKED_PARTS), n_bins))
    check_weights(fields["background"], "background", (n_bins,))
    check_reals(
        fields["similarities"], "similarities", (_check_points(fields["boxes"], "boxes", 4),)
    )
    black = check_number(fields.get("black", 0), "black")
    tracker._range = PixelRange(black, check_number(fields["white"], "white", above=black))
    tracker._shape = shape
    tracker._window, tracker._velocity = fields["window"], fields["velocity"]
    tracker._model, tracker._background = fields["target"], fields["background"]
    tracker.boxes = [Box(*box) for box in fields["boxes"].tolist()]
    tracker.similarities = fields["similarities"].tolist()
    return tracker


PARTS = [
    record("codebook", Codebook, "codewords"),
    Layout(
        "mean_shift_parameters",
        MeanShiftParameters,
        attributes("origin factor points weights modes clusters"),
        _mean_shift_parameters,
    ),
    record("gaussian_mixture_parameters", MixtureParameters, "weights means covariances n_free"),
    record("gaussian_choices", Choices, "means whiteners log_scales"),
    record("tree_clustering_parameters", TreeParameters, "origin factor choices trees"),
]

MODELS = [
    _clusterer(
        "lbg", LBG, "n_clusters distortion max_iter tol", "sizes_ trace_ distortion_", _check_lbg
    ),
    _clusterer(
        "gaussian_mean_shift",
        GaussianMeanShift,
        "bandwidth max_iter tol",
        "bandwidth_",
        _check_mean_shift,
    ),
    _clusterer(
        "gaussian_mixture",
        GaussianMixture,
        "n_components method covariance_type covariance annealing max_iter tol n_init "
        "variance_floor weights_init means_init precisions_init weight_concentration_prior "
        "mean_precision_prior degrees_of_freedom_prior covariance_prior random_state n_jobs",
        "weights_ means_ covariances_ n_components_ trace_ lower_bound_",
        _check_mixture,
    ),
    _clusterer(
        "tree_clustering",
        TreeClustering,
        "bandwidth root_width init max_iter tol n_jobs",
        "parents_ node_parents_ node_positions_ bandwidth_ trace_",
        _check_tree,
    ),
    Layout("mean_shift_tracker", MeanShiftTracker, _describe_tracker, _tracker),
]
