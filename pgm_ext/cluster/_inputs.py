"""What the clusterers share in reading their input."""

from copy import copy

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.spatial import KDTree
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from pgm_ext._utils.checks import as_floats, check_entries
from pgm_ext._utils.frames import align
from pgm_ext._utils.types import FloatArray, IntArray

RandomState = int | np.random.RandomState | np.random.Generator | None

LARGEST_COORDINATE = 1e140  # whose squares cannot overflow in any sum
LARGEST_WHITENED = 1e100


def read_points(estimator: BaseEstimator, X: ArrayLike, *, fitting: bool = False) -> FloatArray:
    """Return `X` as C-ordered float64 rows, which may be the caller's own array.

    A fit that then succeeds calls `record_features`; one that fails leaves the estimator as it was.
    """
    if not fitting:
        check_is_fitted(estimator, "parameters_")
        X = _in_fitted_order(estimator, X)
    if np.ma.is_masked(X):
        raise ValueError("X has masked entries; drop or impute them first.")
    dtypes = X.dtypes if isinstance(X, pd.DataFrame) else [getattr(X, "dtype", None)]
    if any(getattr(dtype, "kind", "") in ("m", "M") for dtype in dtypes):
        raise ValueError("X holds times or durations; convert them to numbers in a chosen unit.")
    if isinstance(X, list | tuple):  # whose rows may be masked
        X = as_floats(X, "X")
    reader = copy(estimator) if fitting else estimator
    points = validate_data(reader, X, dtype=np.float64, order="C", reset=fitting)
    if max(points.max(), -points.min()) > LARGEST_COORDINATE:
        check_entries(points, abs(points) <= LARGEST_COORDINATE, "X", "at most 1e140 in size")
    return points


def _in_fitted_order(estimator: BaseEstimator, X: ArrayLike) -> ArrayLike:
    """Match a frame's columns by name with those of the fit."""
    names = getattr(estimator, "feature_names_in_", getattr(estimator, "_columns", None))
    if names is None or not isinstance(X, pd.DataFrame) or list(names) == list(X.columns):
        return X
    if len(names) == X.shape[1] == len(set(names)) and set(names) == set(X.columns):
        return X.iloc[:, [list(X.columns).index(name) for name in names]]
    numbered = list(range(len(names)))
    if hasattr(estimator, "feature_names_in_") or numbered in (list(names), list(X.columns)):
        return X  # scikit-learn compares names that are strings
    raise ValueError(f"X has the columns {list(X.columns)}, but the fit had {list(names)}.")


def record_features(estimator: BaseEstimator, X: ArrayLike, n_features: int) -> None:
    """Set `n_features_in_`, and the names of a frame's columns."""
    validate_data(estimator, X, skip_check_array=True)
    estimator.n_features_in_ = n_features
    vars(estimator).pop("_columns", None)
    if isinstance(X, pd.DataFrame) and not hasattr(estimator, "feature_names_in_"):
        estimator._columns = X.columns.tolist()  # scikit-learn keeps strings only


def by_feature(value: ArrayLike, X: ArrayLike, name: str, *, square: bool = False) -> ArrayLike:
    """Order a Series, or a frame's columns and if `square` its rows, as the columns of `X`."""
    columns = X.columns if isinstance(X, pd.DataFrame) else None
    if isinstance(value, pd.DataFrame):
        value = align(value.T, columns, name).T
        return align(value, columns, name) if square else value
    return align(value, columns, name)


def read_weights(sample_weight: ArrayLike | None, X: ArrayLike, n_points: int) -> FloatArray:
    """Return a non-negative weight for each point; a Series is aligned with a frame's index."""
    if sample_weight is None:
        return np.ones(n_points)
    index = X.index if isinstance(X, pd.DataFrame) else None
    weights = as_floats(align(sample_weight, index, "sample_weight"), "sample_weight", (n_points,))
    check_entries(weights, weights >= 0, "sample_weight", "non-negative")
    if not weights.any():
        raise ValueError("sample_weight must not be all zero.")
    return weights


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
    """Return z with data = origin + factor @ z, given the matrix or its diagonal."""
    with np.errstate(over="ignore", invalid="ignore"):
        offsets = data - origin
        points = offsets / factor if factor.ndim == 1 else offsets @ np.linalg.inv(factor).T
    near = abs(points) < LARGEST_WHITENED
    check_entries(data, near, "X", "within 1e100 bandwidths of the data's middle")
    return points
