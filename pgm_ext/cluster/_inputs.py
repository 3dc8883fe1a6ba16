"""What the clusterers share in reading their input."""

from copy import copy

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from pgm_ext._utils.checks import as_floats, check_entries, check_shape
from pgm_ext._utils.types import FloatArray, IntArray

RandomState = int | np.random.RandomState | np.random.Generator | None


def read_points(estimator: BaseEstimator, X: ArrayLike, *, fitting: bool = False) -> FloatArray:
    """Return `X` as C-ordered float64 rows, which may be the caller's own array.

    A fit that then succeeds calls `record_features`; one that fails leaves the estimator as it was.
    """
    if not fitting:
        check_is_fitted(estimator, "parameters_")
    if np.ma.is_masked(X):
        raise ValueError("X has masked entries; drop or impute them first.")
    reader = copy(estimator) if fitting else estimator
    points = validate_data(reader, X, dtype=np.float64, order="C", reset=fitting)
    if max(points.max(), -points.min()) > 1e140:  # squares must not overflow
        check_entries(points, abs(points) <= 1e140, "X", "at most 1e140 in size")
    return points


def record_features(estimator: BaseEstimator, X: ArrayLike, n_features: int) -> None:
    """Set `n_features_in_`, and `feature_names_in_` if `X` has names."""
    validate_data(estimator, X, skip_check_array=True)
    estimator.n_features_in_ = n_features


def read_weights(sample_weight: ArrayLike | None, n_points: int) -> FloatArray:
    """Return a non-negative weight for each point."""
    if sample_weight is None:
        return np.ones(n_points)
    weights = as_floats(np.asarray(sample_weight), "sample_weight", (n_points,))
    check_entries(weights, weights >= 0, "sample_weight", "non-negative")
    if not weights.any():
        raise ValueError("sample_weight must not be all zero.")
    return weights


def read_covariance(value: ArrayLike, name: str, n_features: int) -> FloatArray:
    """Return a positive definite matrix, given one, its diagonal, or one value for that."""
    matrix = as_floats(value, name)
    check_shape(matrix, name, (n_features,) * min(matrix.ndim, 2))
    if matrix.ndim < 2:
        check_entries(matrix, matrix > 0, name, "positive")
        return np.eye(n_features) * matrix
    scales = np.sqrt(abs(matrix.diagonal()))
    symmetric = abs(matrix - matrix.T) <= 1e-6 * np.outer(scales, scales)
    check_entries(matrix, symmetric, name, "symmetric")
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        raise ValueError(f"{name} must be positive definite.") from None
    return matrix


def read_seed(random_state: RandomState) -> np.random.Generator:
    """Return a generator, without drawing from NumPy's global one."""
    if random_state is None or isinstance(random_state, np.random.Generator):
        return np.random.default_rng(random_state)
    return np.random.default_rng(check_random_state(random_state).randint(2**31))


def middle_of(points: FloatArray) -> FloatArray:
    """Return an origin among the bulk of the points, whatever their outliers."""
    return np.median(points[:: 1 + len(points) // 1000], axis=0)


def nearest(points: FloatArray, centres: FloatArray) -> IntArray:
    """Return the index of each point's nearest centre, exactly, however far the origin is."""
    return KDTree(centres).query(points)[1]


def rank_by_mass(centres: FloatArray, masses: FloatArray | IntArray) -> IntArray:
    """Order clusters from the heaviest down, and from left to right where they tie."""
    return np.lexsort((*centres.T[::-1].round(3), -masses))


def whiten(data: FloatArray, origin: FloatArray, factor: FloatArray) -> FloatArray:
    """Return z with data = origin + factor @ z."""
    with np.errstate(over="ignore", invalid="ignore"):
        points = (data - origin) @ np.linalg.inv(factor).T
    check_entries(data, abs(points) < 1e100, "X", "within 1e100 bandwidths of the data's middle")
    return points
