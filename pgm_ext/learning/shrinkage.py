"""Floors for the noise's covariance, and a prior on it for data with few steps per output."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from pgm_ext._utils.types import BoolArray, FloatArray

# With n steps, the likeliest covariance loses about D / 4n nats per output on new data. From this
# many steps per output that is about 0.01, and there is no prior.
STEPS_PER_OUTPUT = 20

_GRID_STEP_DEVIATIONS = 6  # the most standard deviations of noise in a step of gridded data
_LEAST_FLOOR, _MOST_FLOOR = 1e-10, 1e-2  # of a column's variance
_N_FOLDS = 5
_SAMPLE_WEIGHTS = np.array([0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.97])
_DIAGONAL_WEIGHTS = np.geomspace(1e-8, 4, 60)


class CovariancePrior(NamedTuple):
    """An inverse-Wishart prior: `strength` imagined errors for each real one, with `variances`."""

    strength: float
    variances: FloatArray  # (D,)

    def mode(self, covariance: FloatArray) -> FloatArray:
        """Return the posterior's mode, given the likeliest covariance."""
        return (covariance + self.strength * np.diag(self.variances)) / (1 + self.strength)

    def penalty(self, covariance: FloatArray) -> float:
        """Return minus the log prior per step, up to a constant: strength · KL(prior ‖ noise)."""
        scale = np.sqrt(self.variances)
        root = np.linalg.cholesky(covariance / scale / scale[:, None])
        trace = (lapack.dtrtri(root, lower=True)[0] ** 2).sum()
        return self.strength * float((trace - len(root)) / 2 + np.log(root.diagonal()).sum())


def variance_floors(values: FloatArray) -> FloatArray:
    """Return the least noise variance for each column of the (T, D) `values`.

    Data that lie on a grid would let the noise shrink to nothing, so its standard deviation stays
    above a sixth of the grid's step. The floor lies between 1e-10 and 1e-2 of the column's
    variance, and so follows its units and ignores its origin.
    """
    floors = []
    for column in values.T:
        levels = np.unique(column[~np.isnan(column)])
        if len(levels) == 1:
            floors.append(_LEAST_FLOOR * (levels[0] ** 2 or 1))
        else:
            variance = np.nanvar(column)
            step = np.diff(levels).min()
            floor = (step / _GRID_STEP_DEVIATIONS) ** 2
            floors.append(np.clip(floor, _LEAST_FLOOR * variance, _MOST_FLOOR * variance))
    return np.array(floors)


def raise_to_floors(covariance: FloatArray, floors: FloatArray) -> FloatArray:
    """Return the likeliest covariance that is at least diag(`floors`) every way."""
    scale = np.sqrt(floors)[:, None] * np.sqrt(floors)
    variances, directions = np.linalg.eigh(covariance / scale)
    lifted = covariance + (directions * np.maximum(1 - variances, 0)) @ directions.T * scale
    return (lifted + lifted.T) / 2


def is_scarce(values: FloatArray) -> bool:
    """Say whether the (T, D) `values` are too few for the likeliest covariance."""
    n_outputs = values.shape[1]
    return n_outputs > 1 and bool((~np.isnan(values)).sum() < STEPS_PER_OUTPUT * n_outputs**2)


def choose_prior(
    values: FloatArray, floors: FloatArray, marginals: FloatArray | None = None
) -> CovariancePrior | None:
    """Return the prior that predicts held-out steps best; None if the data are not scarce.

    With S the covariance of the errors left by a regression on the (T, N) `marginals`, the mode is
    a S + b diag(S). Cross-validation picks a and b, so correlations that the data support are kept.
    """
    if not is_scarce(values):
        return None
    heard = ~np.isnan(values).all(axis=1)
    centred = values[heard] - np.nanmean(values, axis=0)
    design = np.ones((len(centred), 1)) if marginals is None else marginals[heard]
    coverage = np.mean(~np.isnan(centred), axis=0)  # makes up for the zeros in missing cells
    folds = np.arange(len(centred)) % _N_FOLDS
    losses = np.zeros((len(_SAMPLE_WEIGHTS), len(_DIAGONAL_WEIGHTS)))
    for fold in range(min(_N_FOLDS, len(centred)) if len(centred) > 1 else 0):
        errors, variances = _errors(centred, design, folds != fold, floors)
        standard = errors / np.sqrt(variances * coverage)
        losses += _held_out_losses(standard[folds != fold], standard[folds == fold])
    row, column = np.unravel_index(losses.argmin(), losses.shape)
    a, b = float(_SAMPLE_WEIGHTS[row]), float(_DIAGONAL_WEIGHTS[column])
    _, variances = _errors(centred, design, folds >= 0, floors)
    return CovariancePrior((1 - a) / a, variances * b / (1 - a))


def _errors(
    centred: FloatArray, design: FloatArray, used: BoolArray, floors: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Regress each column on the `used` steps; return all errors, 0 where missing, and variances.

    A column with too few of those steps to leave an error gets its whole spread as a variance.
    """
    seen, filled = ~np.isnan(centred), np.nan_to_num(centred)
    weights, rows = seen[used], design[used]
    products = np.stack([rows[steps].T @ rows[steps] for steps in weights.T])
    inverses = np.linalg.pinv(products, 1e-10, hermitian=True)
    errors = seen * (filled - design @ np.einsum("dij,jd->id", inverses, rows.T @ filled[used]))
    n_free = weights.sum(axis=0) - np.einsum("dij,dji->d", inverses, products)
    variances = np.nanmean(centred**2, axis=0)
    np.divide((errors[used] ** 2).sum(axis=0), n_free, out=variances, where=n_free > 1.5)
    return errors, np.maximum(variances, floors)


def _held_out_losses(train: FloatArray, test: FloatArray) -> FloatArray:
    """Return -2 log N(test; 0, a S + b I) on the grid of a and b, up to a constant."""
    _, roots, directions = np.linalg.svd(train / np.sqrt(len(train)), full_matrices=False)
    inside = ((test @ directions.T) ** 2).sum(axis=0)
    outside = max((test**2).sum() - inside.sum(), 0)  # in the directions where S is zero
    b = _DIAGONAL_WEIGHTS
    variances = _SAMPLE_WEIGHTS[:, None, None] * roots**2 + b[:, None]
    losses = (len(test) * np.log(variances) + inside / variances).sum(axis=2)
    return np.asarray(losses + len(test) * (test.shape[1] - len(roots)) * np.log(b) + outside / b)
