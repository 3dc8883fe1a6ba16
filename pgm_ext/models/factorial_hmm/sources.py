"""Chains learned from measured sources, and the division of a total among them."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pgm_ext._utils.checks import check_count
from pgm_ext._utils.convergence import warn
from pgm_ext._utils.types import FloatArray
from pgm_ext.errors import ApproximationWarning
from pgm_ext.inference import AutoInference
from pgm_ext.learning.em import EngineFactory
from pgm_ext.models.factorial_hmm.levels import level_edges
from pgm_ext.models.factorial_hmm.observations import read_sequences
from pgm_ext.models.factorial_hmm.parameters import FactorialParameters, check_names
from pgm_ext.networks.chains import CoupledChains

REMAINDER = "remainder"

_REMAINDER_STATES = 8  # it stands for many sources at once
_NOISE_SHARE = 1e-6  # of the sources' variance: the noise that belongs to no source
_PSEUDO_COUNT = 1.0  # moves added to each state's, so that none is impossible


class _Chain(NamedTuple):
    start: FloatArray
    transitions: FloatArray
    means: FloatArray
    variances: FloatArray


def learn_sources(frames: Any, n_states: Any, total: Hashable | None) -> FactorialParameters:
    """Fit a chain to each source; the arguments are those of `FactorialHMM.from_sources`."""
    names, readings = _read_sources(frames, total)
    sizes = _check_sizes(n_states, names)
    if total is not None and not np.iterable(n_states):
        sizes[-1] = max(sizes[-1], _REMAINDER_STATES)
    for name, column in zip(names, readings.T, strict=True):
        if np.isnan(column).all():
            raise ValueError(f"Source {name!r} has no readings.")
    start, transitions, means, variances = zip(*map(_learn_chain, readings.T, sizes), strict=True)
    spread = np.nanvar(readings, axis=0).sum() or np.nanmax(readings**2) or 1.0
    return FactorialParameters(
        names,
        start,
        transitions,
        means,
        np.array([[_NOISE_SHARE * spread]]),
        variances,
        columns=None if total is None else (total,),
        non_negative=tuple(n for n, c in zip(names, readings.T, strict=True) if not (c < 0).any()),
    )


def _read_sources(frames: Any, total: Hashable | None) -> tuple[tuple[Hashable, ...], FloatArray]:
    """Return the sources' names, and their readings with a row of NaN after each frame."""
    single = isinstance(frames, pd.DataFrame) or not np.iterable(frames)
    frames = [frames] if single else list(frames)
    if not frames or not all(isinstance(frame, pd.DataFrame) for frame in frames):
        raise TypeError("from_sources needs a frame with a column per source, or a list of them.")
    names = list(dict.fromkeys(c for frame in frames for c in frame.columns if c != total))
    if not names:
        raise ValueError("There is no column for a source.")
    columns = names if total is None else [*names, total]
    gap = np.full((1, len(columns)), np.nan)
    sequences = read_sequences(frames, len(columns), columns)
    readings = np.vstack([part for sequence in sequences for part in (sequence.values, gap)])
    if total is not None:
        readings[:, -1] -= readings[:, :-1].sum(axis=1)
        names.append(REMAINDER)
    return check_names(names, len(names)), readings


def _check_sizes(n_states: Any, names: Sequence[Hashable]) -> list[int]:
    if isinstance(n_states, Mapping):
        if n_states.keys() != set(names):
            raise ValueError(f"n_states must have the keys {list(names)}, not {list(n_states)}.")
        n_states = [n_states[name] for name in names]
    sizes = list(n_states) if np.iterable(n_states) else [n_states] * len(names)
    if len(sizes) != len(names):
        raise ValueError(f"n_states has {len(sizes)} entries for the chains {list(names)}.")
    return [check_count(k, f"n_states of {name!r}") for name, k in zip(names, sizes, strict=True)]


def _learn_chain(readings: FloatArray, n_states: int) -> _Chain:
    """Divide a source's readings into levels, and count the moves between them."""
    seen = ~np.isnan(readings)
    # On a square-root scale, a few spikes do not take the states that common levels need.
    deviations = readings - np.median(readings[seen])
    compressed = np.sign(deviations) * np.sqrt(abs(deviations))
    edges = level_edges(compressed[seen], n_states)
    n_states = len(edges)
    path = np.searchsorted(edges, compressed, side="right") - 1
    states, values = path[seen], readings[seen]

    visits = np.bincount(states)
    means = np.bincount(states, values) / visits
    variances = np.bincount(states, (values - means[states]) ** 2) / visits
    moves = (path[:-1] * n_states + path[1:])[seen[:-1] & seen[1:]]
    prior = _PSEUDO_COUNT / n_states
    counts = prior + np.bincount(moves, minlength=n_states**2).reshape(n_states, -1)
    transitions = counts / counts.sum(axis=1, keepdims=True)
    return _Chain(visits / visits.sum(), transitions, means[:, None], variances)


def split_total(
    parameters: FactorialParameters, engine: EngineFactory, network: CoupledChains
) -> pd.DataFrame:
    """Return the posterior mean of each chain's contribution to a total."""
    built = engine(network)
    expected, _, kind, _ = built.expect()
    if isinstance(built, AutoInference) and kind != "exact":  # it keeps quiet in an E-step
        warn("This is an approximation: exact inference is out of reach.", ApproximationWarning)
    shares = expected.marginals * np.concatenate(parameters.means)[:, 0]
    if parameters.state_variances is not None:
        # Each state takes a part of the residual in proportion to its variance.
        noise = np.sqrt(parameters.covariance[0, 0])
        shares += expected.residuals * (np.concatenate(parameters.state_variances) / noise)
    estimates = np.add.reduceat(shares, parameters.offsets[:-1], axis=1)
    lowest = [0 if name in parameters.non_negative else -np.inf for name in parameters.names]
    return pd.DataFrame(np.maximum(estimates, lowest), network.index, list(parameters.names))
