"""Quadratic mutual information, by Euclidean distance (QMI-ED)."""

import math

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from pgm_ext._utils.checks import (
    as_floats,
    as_probabilities,
    check_memory,
    check_number,
    check_shape,
)
from pgm_ext._utils.frames import align
from pgm_ext._utils.types import FloatArray

_BLOCK = 2**20  # entries of a Gram matrix held at once
_CONSTANT = 1e-24  # a squared variance that is only rounding


def quadratic_mutual_information(
    u: ArrayLike,
    v: ArrayLike,
    bandwidth: float | None = None,
    *,
    discrete: bool = False,
    normalize: bool = False,
) -> float:
    """Return ∫∫ (p(u, v) - p(u) p(v))², which is 0 just for independent variables.

    The densities are Gaussian Parzen estimates, whose integral is exact. It takes O(N²) time and
    O(N) memory, or O(N K²) time if `discrete`.

    Parameters
    ----------
    u, v
        N paired samples, each (N,) or (N, D). Two pandas objects are paired by their index.
    bandwidth
        The standard deviation of the Parzen window. By default Silverman's rule for each column.
    discrete
        Read each row as the probabilities of K states, and sum over the states.
    normalize
        Divide by √(QMI(u, u) QMI(v, v)), for a value from 0 to 1; 0 if either is constant.

    References
    ----------
    Principe, "Information Theoretic Learning: Renyi's Entropy and Kernel Perspectives", 2010.

    Examples
    --------
    >>> coin = [[1, 0], [0, 1]]
    >>> quadratic_mutual_information(coin, coin, discrete=True)
    0.25
    >>> round(quadratic_mutual_information([0, 0, 1, 1], [0, 1, 0, 1], 0.5), 12)
    0.0
    """
    v = align(v, u.index if isinstance(u, pd.Series | pd.DataFrame) else None, "v")
    first, second = _samples(u, "u", discrete), _samples(v, "v", discrete)
    check_shape(second, "v", (len(first), None))
    if bandwidth is not None:
        check_number(bandwidth, "bandwidth", above=0)
        if discrete:
            raise ValueError("bandwidth has no meaning for discrete variables.")
    if discrete:
        widths = first.shape[1], second.shape[1]
        n_pairs = max(widths) ** 2 if normalize else math.prod(widths)
        check_memory(16 * n_pairs, f"The covariances of {widths[0]:,} and {widths[1]:,} states")
        measure = normalised_qmi if normalize else _discrete_qmi
        return float(measure(first, second))
    (first, u_peak), (second, v_peak) = (
        _in_windows(first, bandwidth),
        _in_windows(second, bandwidth),
    )
    joint, own_u, own_v = _parzen_qmi(first, second)
    if not normalize:
        return joint * u_peak * v_peak
    return min(1.0, joint / math.sqrt(own_u * own_v)) if min(own_u, own_v) > _CONSTANT else 0.0


def normalised_qmi(u: FloatArray, v: FloatArray) -> FloatArray:
    """Return the normalised QMI between (..., N, K) stacks of probability vectors."""
    own_u, own_v = _discrete_qmi(u, u), _discrete_qmi(v, v)
    varies = np.minimum(own_u, own_v) > _CONSTANT
    return np.where(varies, _discrete_qmi(u, v) / np.sqrt(np.where(varies, own_u * own_v, 1)), 0)


def _discrete_qmi(u: FloatArray, v: FloatArray) -> FloatArray:
    u, v = u - u.mean(axis=-2, keepdims=True), v - v.mean(axis=-2, keepdims=True)
    squares: FloatArray = ((u.swapaxes(-1, -2) @ v / u.shape[-2]) ** 2).sum(axis=(-2, -1))
    return squares


def _samples(values: ArrayLike, name: str, discrete: bool) -> FloatArray:
    array = as_floats(values, name)
    if array.ndim not in (1, 2) or not array.size:
        raise ValueError(f"{name} must be (N,) or (N, D), and not empty; got {array.shape}.")
    if discrete:
        return as_probabilities(array, name, (None, None))
    return array.reshape(len(array), -1)


def _in_windows(samples: FloatArray, bandwidth: float | None) -> tuple[FloatArray, float]:
    """Return samples in units of twice the window, and the peak of two windows convolved."""
    n_samples, n_columns = samples.shape
    samples = samples - samples[0]
    if bandwidth is None:
        spreads = samples.std(axis=0)
        shrinkage = (4 / (n_columns + 2) / n_samples) ** (1 / (n_columns + 4))
        widths = np.where(spreads > 0, spreads, 1) * shrinkage
    else:
        widths = np.full(n_columns, bandwidth)
    return samples / (2 * widths), float(np.prod(1 / (2 * math.sqrt(math.pi) * widths)))


def _parzen_qmi(u: FloatArray, v: FloatArray) -> tuple[float, float, float]:
    """Return the QMI of (u, v), (u, u) and (v, v), for Gram matrices that peak at 1."""
    n_samples, step = len(u), max(1, _BLOCK // len(u))
    products, means = np.zeros((2, 2)), np.empty((2, n_samples))
    for at in range(0, n_samples, step):
        # Centring cancels the 1 that expm1 leaves out, which keeps precision under wide windows.
        grams = np.expm1([-cdist(x[at : at + step], x, "sqeuclidean") for x in (u, v)])
        means[:, at : at + step] = grams.mean(axis=2)
        products += grams.reshape(2, -1) @ grams.reshape(2, -1).T
    overall = means.mean(axis=1)
    values = products / n_samples**2 - 2 * means @ means.T / n_samples + np.outer(overall, overall)
    (own_u, joint), (_, own_v) = values.clip(0).tolist()
    return joint, own_u, own_v
