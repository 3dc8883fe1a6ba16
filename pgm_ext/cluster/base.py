"""The base of the clusterers, which keeps what a fit has learned consistent."""

import numpy as np
from sklearn.base import BaseEstimator

from pgm_ext._utils.checks import check_count, check_entries
from pgm_ext._utils.stored import check_reals
from pgm_ext._utils.types import FloatArray

# They describe the training input, and no prediction reads them.
_EDITABLE = ("labels_", "n_features_in_", "feature_names_in_")


class Clusterer(BaseEstimator):
    """An estimator whose fitted attributes are read-only, since all derive from `parameters_`."""

    def __setattr__(self, name: str, value: object) -> None:
        if name.endswith("_") and name not in _EDITABLE and name in vars(self):
            raise AttributeError(
                f"{name} is learned by fit and cannot be assigned. "
                f"Change the options of {type(self).__name__}, and fit again."
            )
        super().__setattr__(name, _locked(name, value))

    def __setstate__(self, state: dict[str, object]) -> None:
        super().__setstate__({name: _locked(name, value) for name, value in state.items()})

    def _learn(self, **attributes: object) -> None:
        """Set fitted attributes, in place of those of an earlier fit."""
        self.__dict__.update({name: _locked(name, value) for name, value in attributes.items()})


def _locked(name: str, value: object) -> object:
    if isinstance(value, np.ndarray) and name.endswith("_") and name not in _EDITABLE:
        value = value.view()
        value.flags.writeable = False
    return value


def check_points(points: FloatArray, name: str, n_features: int | None) -> int:
    """Check at least one row of finite coordinates; return the number of rows."""
    n_points, _ = check_reals(points, name, (None, n_features))
    return check_count(n_points, f"The number of {name}")


def check_coordinates(origin: FloatArray, factor: FloatArray, *, full: bool) -> int:
    """Check an origin and a factor, which is a matrix or its diagonal; return their dimension."""
    [n_features] = check_reals(origin, "origin", (None,))
    check_reals(factor, "factor", (n_features,) * (1 + full))
    diagonal = factor.diagonal() if full else factor
    check_entries(diagonal, diagonal > 0, "factor", "positive")
    return n_features
