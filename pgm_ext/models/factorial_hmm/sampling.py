"""Simulation from a factorial HMM."""

from typing import NamedTuple

import numpy as np

from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.networks.chains import ChainParameters


class Sample(NamedTuple):
    """A simulated sequence."""

    observations: FloatArray  # (T, D)
    states: IntArray  # (T, M)


def draw_sample(parameters: ChainParameters, n_steps: int, rng: np.random.Generator) -> Sample:
    """Draw each chain's path, and then the output."""
    paths = [
        _draw_path(start, transitions, rng.random(n_steps))
        for start, transitions in zip(parameters.start, parameters.transitions, strict=True)
    ]
    signal = np.asarray(sum(w[path] for w, path in zip(parameters.means, paths, strict=True)))
    if parameters.family is not None:
        return Sample(parameters.family.draw(signal, rng), np.column_stack(paths))
    covariance = parameters.covariance
    noise = rng.standard_normal((n_steps, len(covariance))) @ np.linalg.cholesky(covariance).T
    if parameters.state_variances is not None:
        added = sum(v[path] for v, path in zip(parameters.state_variances, paths, strict=True))
        noise[:, 0] *= np.sqrt(1 + added / covariance[0, 0])
    return Sample(signal + noise, np.column_stack(paths))


def _draw_path(start: FloatArray, transitions: FloatArray, uniforms: FloatArray) -> IntArray:
    def invert(distribution: FloatArray, quantiles: FloatArray) -> IntArray:
        cumulative = distribution.cumsum()
        return np.searchsorted(cumulative / cumulative[-1], quantiles, side="right")

    successors = np.column_stack([invert(row, uniforms) for row in transitions])
    successors[0] = invert(start, uniforms[:1])
    return _follow(successors)


def _follow(successors: IntArray) -> IntArray:
    """Return the path with ``path[t] = successors[t, path[t - 1]]``; row 0 is constant.

    Composing the steps in pairs halves the problem, so no loop runs over them.
    """
    path = successors[:, 0].copy()
    if len(path) > 1:
        even, odd = successors[::2], successors[1::2]
        path[1::2] = _follow(np.take_along_axis(odd, even[: len(odd)], axis=1))
        path[2::2] = even[np.arange(1, len(even)), path[1:-1:2]]
    return path
