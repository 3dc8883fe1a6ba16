"""Chains learned from measured sources."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from pgm_ext._utils.checks import check_count
from pgm_ext._utils.types import FloatArray, IntArray, Seed
from pgm_ext.inference import ExactInference
from pgm_ext.models.factorial_hmm.observations import Observations, read_sequences
from pgm_ext.models.factorial_hmm.parameters import FactorialParameters, check_names
from pgm_ext.models.factorial_hmm.sources.additive import score_levels, split_by_level
from pgm_ext.models.factorial_hmm.sources.classifier import fit_classifier
from pgm_ext.models.factorial_hmm.sources.levels import level_edges

Frames: TypeAlias = pd.DataFrame | Iterable[pd.DataFrame]
StateCounts: TypeAlias = int | Sequence[int] | Mapping[Hashable, int]

REMAINDER = "remainder"

_REMAINDER_STATES = 8  # it stands for many sources at once
_NOISE_FRACTION = 1e-6  # of the sources' variance: the noise that belongs to no source
_PSEUDO_COUNT = 1.0  # moves added to each state's, so that none is impossible

# The additive model is tried on excerpts of the training data. On real mains it errs by far more.
_N_EXCERPTS, _EXCERPT_STEPS = 20, 64
_TOLERATED_ERROR = 0.04  # of the sources' distance from their medians
_MOST_JOINT_STATES = 2**16


class _Chain(NamedTuple):
    start: FloatArray
    transitions: FloatArray
    means: FloatArray
    variances: FloatArray
    path: IntArray  # -1 where the reading is missing


def learn_sources(
    frames: Frames, n_states: StateCounts, total: Hashable | None, seed: Seed
) -> FactorialParameters:
    """Fit a chain to each source; the arguments are those of `FactorialHMM.from_sources`."""
    names, sequences = _read_sources(frames, total)
    gap = np.full((1, len(names)), np.nan)
    parts = [np.vstack([sequence.values, gap]) for sequence in sequences]
    readings = np.vstack(parts)
    if total is not None:
        readings[:, -1] -= readings[:, :-1].sum(axis=1)
    sizes = _check_sizes(n_states, names)
    if total is not None and not np.iterable(n_states):
        sizes[-1] = max(sizes[-1], _REMAINDER_STATES)
    for name, column in zip(names, readings.T, strict=True):
        if np.isnan(column).all():
            raise ValueError(f"Source {name!r} has no readings.")
    chains = map(_learn_chain, readings.T, sizes)
    start, transitions, means, variances, paths = zip(*chains, strict=True)
    spread = np.nanvar(readings, axis=0).sum() or np.nanmax(readings**2) or 1.0
    parameters = FactorialParameters(
        names,
        start,
        transitions,
        means,
        np.array([[_NOISE_FRACTION * spread]]),
        variances,
        columns=None if total is None else (total,),
        non_negative=tuple(n for n, c in zip(names, readings.T, strict=True) if not (c < 0).any()),
        step=next((sequence.step for sequence in sequences if sequence.step), None),
        open_levels=True,
    )
    if total is None:
        return parameters
    totals, sources = [part[:, -1] for part in parts], readings[:, :-1]
    states, rng = np.column_stack(paths[:-1]), np.random.default_rng(seed)
    classifier, joined = fit_classifier(totals, sources, states, rng), np.concatenate(totals)
    if _levels_suffice(parameters, joined, sources):
        classifier = replace(classifier, level_score=score_levels(parameters, joined))
    return replace(parameters, classifier=classifier)


def _read_sources(
    frames: Frames, total: Hashable | None
) -> tuple[tuple[Hashable, ...], list[Observations]]:
    """Return the chains' names, and sequences of the sources and then any total."""
    single = isinstance(frames, pd.DataFrame) or not np.iterable(frames)
    frames = [frames] if single else list(frames)
    if not frames or not all(isinstance(frame, pd.DataFrame) for frame in frames):
        raise TypeError("from_sources needs a frame with a column per source, or a list of them.")
    names = list(dict.fromkeys(c for frame in frames for c in frame.columns if c != total))
    if not names:
        raise ValueError("There is no column for a source.")
    columns, names = (names, names) if total is None else ([*names, total], [*names, REMAINDER])
    return check_names(names, len(names)), read_sequences(frames, len(columns), columns)


def _levels_suffice(
    parameters: FactorialParameters, total: FloatArray, sources: FloatArray
) -> bool:
    """Tell whether the additive model all but recovers the sources, on excerpts where they work."""
    if parameters.n_joint_states > _MOST_JOINT_STATES:
        return False
    work = np.nan_to_num(abs(sources - np.nanmedian(sources, axis=0))).sum(axis=1)
    marks = (np.arange(_N_EXCERPTS) + 0.5) / _N_EXCERPTS * work.sum()
    blocks = np.unique(np.searchsorted(work.cumsum(), marks) // _EXCERPT_STEPS)
    excerpts = [slice(k * _EXCERPT_STEPS, (k + 1) * _EXCERPT_STEPS) for k in blocks]
    allowance = _TOLERATED_ERROR * sum(work[steps].sum() for steps in excerpts)
    closed = replace(parameters, open_levels=False)
    for steps in excerpts:
        errors = split_by_level(closed, ExactInference, total[steps])[:, :-1] - sources[steps]
        allowance -= np.nansum(abs(errors[~np.isnan(total[steps])]))
        if allowance < 0:
            return False
    return True


def _check_sizes(n_states: StateCounts, names: Sequence[Hashable]) -> list[int]:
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
    path[~seen] = -1
    return _Chain(visits / visits.sum(), transitions, means[:, None], variances, path)
