"""The clusterers and the tracker."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pgm_ext._utils.checks import check_count, check_number
from pgm_ext._utils.images import PixelRange
from pgm_ext._utils.stored import check_array, check_indices, check_reals, check_type, check_weights
from pgm_ext.cluster import LBG, GaussianMeanShift, GaussianMixture, TreeClustering
from pgm_ext.cluster.base import check_points
from pgm_ext.cluster.gaussians import Choices
from pgm_ext.cluster.lbg import Codebook
from pgm_ext.cluster.mean_shift import MeanShiftParameters
from pgm_ext.cluster.mixture import MixtureParameters
from pgm_ext.cluster.tracking import N_LEVELS, Box, MeanShiftTracker
from pgm_ext.cluster.tracking import PARTS as TRACKED_PARTS
from pgm_ext.cluster.tree import TreeParameters
from pgm_ext.persistence.codec import Layout, attributes, estimator, record, with_defaults

_LEARNED = (
    "parameters_ labels_ cluster_centers_ converged_ n_iter_ n_features_in_ feature_names_in_ "
    "_columns"
)
_TRACKER_OPTIONS = "learning_rate scale_rate max_iter tol"


def _clusterer(
    tag: str, cls: type, options: str, learned: str, check: Callable[[Any], None]
) -> Layout:
    """Return a clusterer's layout; `check` sees that its parameters suit its other attributes."""

    def check_fitted(model: Any) -> None:
        n_features = check_count(model.n_features_in_, "n_features_in_")
        n_clusters = check_points(model.cluster_centers_, "cluster_centers_", n_features)
        check_indices(model.labels_, "labels_", (None,), n_clusters)
        if hasattr(model, "feature_names_in_"):
            check_array(model.feature_names_in_, "feature_names_in_", (n_features,), [object])
        if hasattr(model, "_columns"):
            check_type(model._columns, "columns", list)
        check(model)

    return estimator(tag, cls, options, f"{_LEARNED} {learned}", check_fitted)


def _check_lbg(model: LBG) -> None:
    check_type(model.parameters_, "parameters_", Codebook)
    check_reals(model.parameters_.codewords, "codewords", model.cluster_centers_.shape)


def _check_mean_shift(model: GaussianMeanShift) -> None:
    fitted = model.parameters_
    check_type(fitted, "parameters_", MeanShiftParameters)
    model._check_options()
    check_reals(fitted.origin, "origin", (model.n_features_in_,))
    if not np.array_equal(np.unique(fitted.clusters), np.arange(len(model.cluster_centers_))):
        raise ValueError("modes must hold one for each of cluster_centers_.")


def _mean_shift_parameters(**fields: Any) -> MeanShiftParameters:
    """Build the parameters; in a file without `clusters`, every mode is one."""
    fields.setdefault("clusters", np.arange(len(fields["modes"])))
    return MeanShiftParameters(**fields)


def _check_mixture(model: GaussianMixture) -> None:
    check_type(model.parameters_, "parameters_", MixtureParameters)
    check_reals(model.parameters_.means, "means", model.cluster_centers_.shape)


def _check_tree(model: TreeClustering) -> None:
    fitted = model.parameters_
    check_type(fitted, "parameters_", TreeParameters)
    [n_features] = check_reals(fitted.origin, "origin", (model.n_features_in_,))
    n_nodes = len(fitted.trees)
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
        fields["similarities"], "similarities", (check_points(fields["boxes"], "boxes", 4),)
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
    with_defaults(
        _clusterer(
            "gaussian_mixture",
            GaussianMixture,
            "n_components method covariance_type covariance annealing max_iter tol n_init "
            "variance_floor shrinkage weights_init means_init precisions_init "
            "weight_concentration_prior "
            "mean_precision_prior degrees_of_freedom_prior covariance_prior random_state n_jobs",
            "weights_ means_ covariances_ n_components_ trace_ lower_bound_",
            _check_mixture,
        ),
        shrinkage=True,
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
